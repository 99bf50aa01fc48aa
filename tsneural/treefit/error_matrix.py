"""The chance that a true coalescence time is inferred in each bin, estimated from simulations.

    inferred histogram = true histogram M

M starts as a local regression on simulated pairs, and iterative proportional fitting (Deming and Stephan
1940) then makes the equation hold at the simulated parameters.

A method that takes its scale of time from its input also moves all its times with their true mean, which
errors that depend on a pair's own time cannot show. So M gains the term (time - mean) v, which is zero at
the simulated parameters, with the v for which stretching the true times stretches the inferred ones alike.
"""

from typing import NamedTuple

import numpy as np

from tsneural.phasetype.demographic.binning import bin_matrix, tally
from tsneural.treefit.pair_times import CENTRES, EDGES

KNOT_STRIDE = 16  # cells of the grid: two knots to a doubling
BANDWIDTH = 0.25  # in log time
MIN_NEIGHBOURS = 0.02  # share of the simulated pairs that inform each true time
BALANCING_ROUNDS = 200
STRETCH = 6  # cells of the grid, either way, over which a derivative by the scale of time is taken


class ErrorMatrix(NamedTuple):
    """``matrix`` takes true bins with peaks at ``knots`` to observed bins.

    ``residuals`` holds, for each simulated block, its inferred histogram less that predicted from its true
    one, as shares of all the simulated span.
    """

    knots: np.ndarray
    matrix: np.ndarray
    residuals: np.ndarray


def measure_errors(
    observed_knots: np.ndarray, true: np.ndarray, inferred: np.ndarray, pairs: np.ndarray, is_scale_free: bool
) -> ErrorMatrix:
    """Return the error matrix of one class of pairs, from tables by block and from paired times.

    The paired times give its shape, smoothly. It is then balanced so that it takes the whole true
    histogram exactly to the inferred one: at the simulated parameters no bias is left.
    """
    low, high = EDGES.searchsorted([observed_knots[1] / 4, 8 * observed_knots[-1]])
    knots = np.append(0, EDGES[max(low, 1) : min(high + KNOT_STRIDE, len(EDGES) - 1) : KNOT_STRIDE])
    matrix = _smooth_matrix(knots, observed_knots, *np.log(pairs[(pairs > 0).all(axis=1)]).T)
    source, aim = (table.sum(axis=0) for table in _binned(knots, observed_knots, true, inferred))
    # A bin that the simulations hardly reached keeps the smooth estimate.
    cushion = 1e-4 * aim.sum()
    aim = (aim + cushion * (source @ matrix) / (source @ matrix + cushion)).clip(1e-12 * cushion)
    for _ in range(BALANCING_ROUNDS):
        matrix *= aim / (source @ matrix)
        matrix /= matrix.sum(axis=1, keepdims=True)
    if is_scale_free:
        slopes = [_stretch(table.sum(axis=0)) for table in (true, inferred)]
        by_true, by_inferred = (
            slopes[0] @ bin_matrix(knots, CENTRES),
            slopes[1] @ bin_matrix(observed_knots, CENTRES),
        )
        excess = (knots - source @ knots / source.sum()) / (by_true @ knots)
        matrix += np.outer(excess, by_inferred - by_true @ matrix)
    return ErrorMatrix(knots, matrix, residuals_of(knots, matrix, observed_knots, true, inferred))


def _stretch(table: np.ndarray) -> np.ndarray:
    """Return the change in each cell's share as all times grow alike."""
    return (np.roll(table, STRETCH) - np.roll(table, -STRETCH)) / table.sum()


def residuals_of(
    knots: np.ndarray, matrix: np.ndarray, observed_knots: np.ndarray, true: np.ndarray, inferred: np.ndarray
) -> np.ndarray:
    """Return what an error matrix leaves unexplained in each simulated block, as ``ErrorMatrix`` holds it."""
    true, inferred = _binned(knots, observed_knots, true, inferred)
    return (inferred - true @ matrix) / inferred.sum()


def _binned(
    knots: np.ndarray, observed_knots: np.ndarray, true: np.ndarray, inferred: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    true, inferred = true @ bin_matrix(knots, CENTRES), inferred @ bin_matrix(observed_knots, CENTRES)
    return true * (inferred.sum(axis=1) / true.sum(axis=1))[:, None], inferred  # a method may leave holes


def _smooth_matrix(
    knots: np.ndarray, observed_knots: np.ndarray, true: np.ndarray, inferred: np.ndarray
) -> np.ndarray:
    """Each true time borrows the errors of simulated pairs near it, shifted along the regression line."""
    slope = np.clip(np.cov(true, inferred)[0, 1] / true.var(), 0, 1) if true.var() else 1.0
    rows = []
    for time in np.log(np.maximum(knots, knots[1] / 2)):
        distances = np.abs(true - time)
        is_near = distances <= max(BANDWIDTH, np.quantile(distances, MIN_NEIGHBOURS))
        rows.append(tally(observed_knots, np.exp(inferred[is_near] + slope * (time - true[is_near]))))
    matrix = np.array(rows)
    return matrix / matrix.sum(axis=1, keepdims=True) + 1e-6
