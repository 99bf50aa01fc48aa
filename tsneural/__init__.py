"""Fast demographic fits, genealogies and posteriors for demes, tskit, moments and dadi."""

import importlib
from typing import Any

from tsneural.errors import InputError
from tsneural.version import __version__

# Names load on first use, so that importing the package loads no framework.
_HOMES = {
    "demography": ["Model"],
    "data": ["build_sfs", "read_sfs", "write_sfs"],
    "inference": [
        "DataPrior",
        "GaussPrior",
        "HalfCauchyPrior",
        "LogGaussPrior",
        "Posterior",
        "Adam",
        "Adagrad",
        "RMSprop",
        "SGDMomentum",
        "ExpRegularization",
        "ExpStepSize",
        "svgd",
    ],
    "phasetype": ["fit_coalescent"],
    "arg": ["Mainspring", "infer_arg", "infer_size_history"],
    "sfs.expected": ["expected_sfs"],
    "sfs.solver": ["Solver"],
    "sfs.fitting": ["Fit", "fit", "likelihood_ratio_test"],
    "sfs.swap": ["load_swap_in", "swap_in"],
    "sfs.balance_wheel": ["BalanceWheel"],
    "plot.fit": ["plot_fit"],
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names}

__all__ = ["InputError", "__version__"]
__all__ += sorted(_HOME_OF)


def __getattr__(name: str) -> Any:
    if name not in _HOME_OF:
        raise AttributeError(f"module 'tsneural' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"tsneural.{_HOME_OF[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
