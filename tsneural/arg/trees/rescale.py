"""Stretching time so that the branches are as long as their mutations say.

Each node's time is a best guess on a log scale. Such guesses are too alike, so their trees have long tips
and short deep branches. A piecewise linear, increasing function g of time mends that. It minimises

    the mean over pairs of (ln g(t) - ln t)^2  +  the sum over statistics of (ln expected - ln seen)^2 / s^2

where the statistics are diversity, the number of mutations, and that number in each bin of the spectrum.
"""

import numpy as np

KNOTS = np.array([0, 0.01, 0.03, 0.1, 0.25, 0.5, 1, 1.6, 2.5, 4, np.inf])  # in mean pair coalescence times
# The misfit s that is worth a squared error of 1: for diversity, all mutations, and the bins together.
TOLERANCES = (0.15, 0.2, 1.5)
ENOUGH_MUTATIONS = 100  # a statistic that rests on so few has half the weight
SMOOTHNESS = 0.03  # of the ln slopes, which holds them where there are no nodes
NUM_STEPS = 12
_GRID = np.linspace(-8, 3, 111)


def rescale(time: np.ndarray, pairs: np.ndarray, spans: np.ndarray, spectrum: np.ndarray) -> np.ndarray:
    """Return the stretched times, of which the mean over pairs is about 1.

    Args:
        time: of each node, in mean pair coalescence times.
        pairs: each node's weight in pairs and span.
        spans: (nodes, bins): the mutations that each unit of a node's time adds to each bin.
        spectrum: the mutations seen in each bin.
    """
    parts, shares, total = _parts(time), pairs / pairs.sum(), spectrum.sum()
    binned = spans.T @ parts
    used = (spectrum > 0) & (binned.sum(axis=1) > 0)
    statistics = np.vstack([shares @ parts, binned.sum(axis=0) / total, binned[used] / spectrum[used, None]])
    counts = np.array([total, total, *spectrum[used]])
    weights = np.array([*TOLERANCES[:2], *TOLERANCES[2] * np.sqrt(total / spectrum[used])]) ** -2
    weights *= counts / (counts + ENOUGH_MUTATIONS)

    histogram = np.histogram(np.log(time + 1e-9).clip(*_GRID[[0, -1]]), _GRID, weights=shares)[0]
    middles = np.exp(_GRID[1:] + _GRID[:-1]) ** 0.5
    # Every row, times the slopes, should come to 1.
    rows = np.vstack([statistics.clip(0) + 1e-9, _parts(middles) / middles[:, None]])
    weights = np.concatenate([weights, histogram])
    bends = SMOOTHNESS * np.diff(np.eye(len(KNOTS) - 1), axis=0)
    log_slopes = np.zeros(len(KNOTS) - 1)
    for _ in range(NUM_STEPS):  # of Gauss and Newton
        terms = rows * np.exp(log_slopes)
        sums = terms.sum(axis=1)
        jacobian = terms / sums[:, None]
        curvature = jacobian.T * weights @ jacobian + bends.T @ bends
        gradient = jacobian.T @ (weights * np.log(sums)) + bends.T @ bends @ log_slopes
        log_slopes -= np.linalg.solve(curvature, gradient).clip(-0.5, 0.5)
    return parts @ np.exp(log_slopes)


def _parts(time: np.ndarray) -> np.ndarray:
    """How much of each time lies between each two knots."""
    return np.clip(time[:, None] - KNOTS[:-1], 0, np.diff(KNOTS))
