"""What an engine hands to the sampler."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

Values = Callable[[np.ndarray], np.ndarray]
ValuesAndGradients = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


class Series(NamedTuple):
    """One set of observations, as its distribution function on a grid.

    ``predict`` maps a batch of parameter vectors to the model's distribution functions on that grid.
    """

    label: str
    grid: np.ndarray
    observed: np.ndarray
    predict: Values


@dataclasses.dataclass(frozen=True)
class Likelihood:
    """A log-likelihood in NumPy. Its functions take a batch of points (rows), in the parameters' own units.

    Args:
        value_and_gradient: returns values and gradients, with -inf for a point that is not allowed.
        value: a cheaper way to the values alone.
        exact: judges values that are approximate.
        linkage: maps one point to the sensitivity matrix and the covariance of the score, for observations
            that are not independent.
        moment_gaps: maps points and a number of moments to the model's less the data's, in standard errors.
        series: lists the observations for a predictive check.
        temper: if False, linkage flattens the likelihood only as far as its least linked direction needs,
            and the posterior keeps the shape that it has near its peak.

    Example:
        >>> likelihood = Likelihood(lambda x: (-0.5 * (x**2).sum(axis=1), -x))
        >>> posterior = tsneural.svgd(likelihood, [1.0])
    """

    value_and_gradient: ValuesAndGradients
    value: Values | None = None
    exact: Values | None = None
    linkage: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]] | None = None
    moment_gaps: Callable[[np.ndarray, int], np.ndarray] | None = None
    series: Callable[[], Sequence[Series]] | None = None
    temper: bool = True

    def __call__(self, point: Sequence[float] | np.ndarray) -> tuple[float, np.ndarray]:
        """Return the log-likelihood at one point, and its gradient."""
        values, gradients = self.value_and_gradient(np.array(point, dtype=float, ndmin=2))
        return float(values[0]), gradients[0]
