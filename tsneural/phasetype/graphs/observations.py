"""The likelihood of observed times or counts under a graph. Its cost does not grow with their number.

    sum over i of log f(t_i) = sum over nodes j of w_j log f(x_j)

where w_j sums the Lagrange polynomial of Chebyshev node x_j over the observations (Trefethen 2013,
Approximation Theory and Approximation Practice).
"""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tsneural.errors import InputError
from tsneural.inference import Likelihood, Series
from tsneural.inference.autodiff import central_differences
from tsneural.phasetype.graphs.distribution import Distribution

NODES = 12
PANEL_WIDTH = 1.0  # in the logarithm of time
FINE_PANEL_WIDTH = 0.25
MAX_SCORED_ROWS = 5_000
MAX_COUNT = 10**7
GRID_POINTS = 41
TOO_STIFF = (
    "the fastest rate times the longest time is too large to integrate over this many states; "
    "check the units, or use fewer samples"
)


def as_numbers(name: str, values: Any) -> np.ndarray:
    """Return an array of floats, refusing anything else."""
    try:
        return np.asarray(values, dtype=float)
    except TypeError, ValueError:
        raise InputError(f"{name} must be numbers, not {values!r:.80}") from None


def as_observations(observed: Any, num_columns: int) -> np.ndarray:
    """Return a table with a column for each feature, in which NaN marks a missing value."""
    table = as_numbers("the observations", observed)
    table = table[:, None] if table.ndim == 1 else table
    if table.ndim != 2 or table.shape[1] != num_columns:
        wanted = (
            "a list of numbers" if num_columns == 1 else f"a table of {num_columns} columns, one a reward"
        )
        raise InputError(f"the observations must be {wanted}, but their shape is {np.shape(observed)}")
    if (bad := (table < 0) | np.isinf(table)).any():
        row = int(bad.any(axis=1).argmax())
        raise InputError(f"observation {row} is {table[bad][0]:g}; observations must be finite and 0 or more")
    if np.isnan(table).all(axis=0).any():
        raise InputError("there are no observations" + " of one of the rewards" * (num_columns > 1))
    return table


def summed(terms: Iterable[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    """Add up values, and their gradients."""
    values, gradients = zip(*terms, strict=True)
    return np.sum(values, axis=0), np.sum(gradients, axis=0)


def compress(times: np.ndarray, width: float) -> tuple[np.ndarray, np.ndarray]:
    """Return ascending nodes, and weights with which they give the sum of any smooth function over ``times``.

    The function is interpolated in log time, by Chebyshev polynomials on panels of this width.
    """
    times, counts = np.unique(times, return_counts=True)
    zeros = int(times[0] == 0)
    nodes, weights, logs = [times[:zeros]], [counts[:zeros]], np.log(times[zeros:])
    angles = np.pi * (np.arange(NODES, 0, -1) - 0.5) / NODES
    cardinal = np.cos(np.outer(np.arange(NODES), angles)) * 2 / NODES
    cardinal[0] /= 2
    cuts = np.flatnonzero(np.diff(np.floor(logs / width))) + 1
    for panel, exact, tally in zip(
        *(np.split(x, cuts) for x in (logs, times[zeros:], counts[zeros:])), strict=True
    ):
        if len(panel) <= NODES or panel[-1] == panel[0]:
            nodes.append(exact)
            weights.append(tally)
            continue
        middle, half = (panel[-1] + panel[0]) / 2, (panel[-1] - panel[0]) / 2
        nodes.append(np.exp(middle + half * np.cos(angles)))
        weights.append(
            tally @ np.polynomial.chebyshev.chebvander((panel - middle) / half, NODES - 1) @ cardinal
        )
    return np.concatenate(nodes), np.concatenate(weights, dtype=float)


class Observations:
    """Columns of observations, each of its own distribution. Values that share a row may be dependent."""

    def __init__(self, distributions: Sequence[Distribution], observed: Any) -> None:
        self._distributions = distributions
        self._table = as_observations(observed, len(distributions))
        self._columns = [column[~np.isnan(column)] for column in self._table.T]
        self._are_counts = distributions[0].mutation_rate is not None
        if self._are_counts and any((c % 1).any() or c.max() > MAX_COUNT for c in self._columns):
            raise InputError(f"with a mutation_rate, observations must be whole numbers up to {MAX_COUNT:,}")
        self._nodes = self._compressed(PANEL_WIDTH)
        self._sample_moments: dict[int, np.ndarray] = {}

    def likelihood(self) -> Likelihood:
        is_exact = all(
            np.isin(nodes, c).all() for (nodes, _), c in zip(self._nodes, self._columns, strict=True)
        )
        shares_rows = ((~np.isnan(self._table)).sum(axis=1) > 1).any()
        return Likelihood(
            self.value_and_gradient,
            value=self.value,
            exact=None if is_exact else self._fine_value,
            linkage=self._linkage if shares_rows else None,
            moment_gaps=self.moment_gaps,
            series=self._series,
        )

    def value_and_gradient(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        pairs = zip(self._distributions, self._nodes, strict=True)
        return summed(distribution.log_likelihood(points, *nodes) for distribution, nodes in pairs)

    def value(
        self, points: np.ndarray, nodes: list[tuple[np.ndarray, np.ndarray]] | None = None
    ) -> np.ndarray:
        totals = np.zeros(len(points))
        with np.errstate(invalid="ignore"):
            for distribution, (values, counts) in zip(self._distributions, nodes or self._nodes, strict=True):
                totals += distribution.log_density(points, values, with_atom=True) @ counts
        return np.where(np.isfinite(totals), totals, -np.inf)

    def moment_gaps(self, points: np.ndarray, count: int) -> np.ndarray:
        """Return the logs of the model's moments over the data's, in standard errors."""
        if count not in self._sample_moments:
            self._sample_moments[count] = np.hstack([self._moments_of(c, count) for c in self._columns])
        means, errors = self._sample_moments[count]
        moments = np.hstack([distribution.moments(points, count) for distribution in self._distributions])
        with np.errstate(all="ignore"):
            return np.where(means > 0, np.log(moments / means) * means / errors, 0)

    def _moments_of(self, column: np.ndarray, count: int) -> np.ndarray:
        powers = np.cumprod(column[:, None] - self._are_counts * np.arange(count), axis=1)
        means = powers.mean(axis=0)
        return np.array([means, np.maximum(powers.std(axis=0), 0.1 * means) / np.sqrt(len(column))])

    def _compressed(self, width: float) -> list[tuple[np.ndarray, np.ndarray]]:
        if self._are_counts:
            return [np.unique(column, return_counts=True) for column in self._columns]
        return [compress(column, width) for column in self._columns]

    @functools.cached_property
    def _fine_nodes(self) -> list[tuple[np.ndarray, np.ndarray]]:
        return self._compressed(FINE_PANEL_WIDTH)

    def _fine_value(self, points: np.ndarray) -> np.ndarray:
        return self.value(points, self._fine_nodes)

    def _linkage(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Features of one genealogy are correlated, so each row is one independent block."""
        chosen = np.random.default_rng(0).permutation(len(self._table))[:MAX_SCORED_ROWS]
        scores = np.zeros((len(self._columns), len(chosen), len(point)))
        for distribution, column, score in zip(
            self._distributions, self._table[chosen].T, scores, strict=True
        ):
            values, inverse = np.unique(column[~np.isnan(column)], return_inverse=True)
            logs = functools.partial(distribution.log_density, values=values, with_atom=True)
            score[~np.isnan(column)] = central_differences(logs, point[None])[0][inverse]
        factor, rows = len(self._table) / len(chosen), scores.sum(axis=0)
        return factor * (scores.mT @ scores).sum(axis=0), factor * rows.T @ rows

    def _series(self) -> list[Series]:
        series = []
        for i, (distribution, column) in enumerate(zip(self._distributions, self._columns, strict=True)):
            grid = np.linspace(0, np.quantile(column, 0.995) or 1, GRID_POINTS)
            label = "mutations" if self._are_counts else "observed value"
            if self._are_counts:
                grid = np.append(-0.5, np.unique(np.ceil(grid)) + 0.5)
            observed = np.sort(column).searchsorted(grid, side="right") / len(column)
            predict = functools.partial(_cdf_on, distribution, grid)
            series.append(
                Series(f"{label} {i}" if len(self._columns) > 1 else label, grid, observed, predict)
            )
        return series


def _cdf_on(distribution: Distribution, grid: np.ndarray, points: np.ndarray) -> np.ndarray:
    return distribution.cdf(points, np.maximum(grid, 0)) * (grid >= 0)


def at_times(function: Any, times: Any, *, before_zero: float, at_infinity: float) -> Any:
    """Apply a function of ascending, finite times of 0 or more to any number or array, keeping its shape."""
    array = as_numbers("times", times)
    if np.isnan(array).any():
        raise InputError("times must not be NaN")
    result, usable = np.where(array < 0, before_zero, at_infinity), (array >= 0) & (array < np.inf)
    if usable.any():
        distinct, inverse = np.unique(array[usable], return_inverse=True)
        result[usable] = function(distinct)[inverse]
    if np.isnan(result).any():
        raise InputError(TOO_STIFF)
    return result[()]
