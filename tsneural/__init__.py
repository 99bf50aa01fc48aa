"""Fast demographic fits, genealogies and posteriors for demes, tskit, moments and dadi."""

from tsneural.errors import InputError
from tsneural.optional import lazy_exports
from tsneural.version import __version__

# Names load on first use, so that importing the package loads no framework.
_HOMES = {
    ".demography": ["Model"],
    ".data": ["build_sfs", "read_sfs", "write_sfs"],
    ".inference": [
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
    ".treefit": ["Calibration", "fit_coalescent"],
    ".arg": ["Mainspring", "infer_arg", "infer_args", "infer_size_history"],
    ".sfs.expected": ["expected_sfs"],
    ".sfs.solver": ["Solver"],
    ".sfs.fitting": ["Fit", "fit", "likelihood_ratio_test"],
    ".sfs.choice": ["Ranking", "compare", "named_models", "search"],
    ".sfs.dfe": ["DfeFit", "fit_dfe"],
    ".sfs.swap": ["load_swap_in", "swap_in"],
    ".sfs.balance_wheel": ["BalanceWheel"],
    ".plot.dfe": ["plot_dfe"],
    ".plot.fit": ["plot_fit"],
    ".plot.ranking": ["plot_ranking"],
}
__getattr__, __dir__ = lazy_exports(__name__, _HOMES)
__all__ = ["InputError", "__version__"]
__all__ += sorted(name for names in _HOMES.values() for name in names)
