"""Priors, SVGD and the posterior. This layer sees a log density and its gradient, and knows no engine."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tsneural.inference.likelihood import Likelihood, Series
    from tsneural.inference.optimizers import Adagrad, Adam, RMSprop, SGDMomentum
    from tsneural.inference.posterior import Posterior
    from tsneural.inference.priors import DataPrior, GaussPrior, HalfCauchyPrior, LogGaussPrior, Prior
    from tsneural.inference.sampler import svgd
    from tsneural.inference.schedules import ExpRegularization, ExpStepSize

__all__ = [
    "Adagrad",
    "Adam",
    "DataPrior",
    "ExpRegularization",
    "ExpStepSize",
    "GaussPrior",
    "HalfCauchyPrior",
    "Likelihood",
    "LogGaussPrior",
    "Posterior",
    "Prior",
    "RMSprop",
    "SGDMomentum",
    "Series",
    "svgd",
]


def __getattr__(name: str) -> Any:
    """Load the sampler on first use, so that a fit that needs only standard errors does not."""
    if name in __all__:
        for home in ("priors", "schedules", "optimizers", "likelihood", "posterior", "sampler"):
            module = importlib.import_module(f"{__name__}.{home}")
            if hasattr(module, name):
                return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
