"""Priors, SVGD and the posterior. This layer sees a log density and its gradient, and knows no engine."""

from typing import TYPE_CHECKING

from tsneural.optional import lazy_exports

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


# Names load on first use, so that a fit that needs only standard errors does not load the sampler.
__getattr__, __dir__ = lazy_exports(
    __name__,
    {
        ".likelihood": ["Likelihood", "Series"],
        ".optimizers": ["Adagrad", "Adam", "RMSprop", "SGDMomentum"],
        ".posterior": ["Posterior"],
        ".priors": ["DataPrior", "GaussPrior", "HalfCauchyPrior", "LogGaussPrior", "Prior"],
        ".sampler": ["svgd"],
        ".schedules": ["ExpRegularization", "ExpStepSize"],
    },
)
