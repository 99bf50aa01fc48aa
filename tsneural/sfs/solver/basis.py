"""The eigenbasis of drift, in which the solver stores the moments of the allele-frequency density.

With P_j the Legendre polynomial at 1 - 2x: q_0 = 1, q_1 = x, q_j = (P_{j-2} - P_j) / (2 (2j - 1)).
They are the Gegenbauer eigenfunctions of Kimura (1955), doi:10.1073/pnas.41.3.144, times x (1 - x).
The state is c[j_1, ..., j_d], the integral of q_{j_1}(x_1) ... q_{j_d}(x_d) against the density.
Its Legendre moments along one axis are l_{-1} = l_0 = c_0 and l_j = l_{j-2} - 2 (2j - 1) c_j.
"""

import functools
from collections.abc import Callable

import numpy as np
from numpy.polynomial import legendre

from tsneural.jit import jit

MAX_CACHED_ENTRIES = 300_000  # of one matrix


@jit(inline="always")
def closure(degree: int) -> float:
    """The ratio of c_{K+1} to c_{K-1} at equilibrium, which stands in for the moment not stored."""
    return (degree - 1) * (degree - 2) / ((degree + 1) * degree)


@jit(inline="always")
def frequency_stencil(k: int, degree: int) -> tuple[float, float, float]:
    """The weights of c_{k-1}, c_k and c_{k+1} in moment k of (1 - 2x) times the density."""
    if k == 0:
        return 0.0, 1.0, -2.0
    below, here = ((k - 2) / (2 * k - 1), 0.0) if k > 1 else (0.0, -1.0)
    above = (k + 1) / (2 * k - 1)
    if k == degree:
        return below + above * closure(degree), here, 0.0
    return below, here, above


@jit(error_model="numpy")
def evaluate(points: np.ndarray, count: int) -> np.ndarray:
    """Return q_j and its derivative, P_{j-1}, at each point: shape (2, count, points)."""
    table = np.zeros((2, count, len(points)))
    for j in range(count):
        rise, fall, scale = (2 * j - 3) / max(j - 1, 1), (j - 2) / max(j - 1, 1), 1 / (2 * j) if j else 0.0
        for p in range(len(points)):
            y = 1 - 2 * points[p]
            if j < 2:
                table[0, j, p], table[1, j, p] = (points[p], 1.0) if j else (1.0, 0.0)
            else:
                table[1, j, p] = rise * y * table[1, j - 1, p] - fall * table[1, j - 2, p]
                table[0, j, p] = scale * (table[1, j - 1, p] - y * table[1, j, p])
    return table


@functools.lru_cache(maxsize=256)
def gauss_nodes(degree: int) -> tuple[np.ndarray, np.ndarray]:
    """Return degree + 1 frequencies and their weights, which sum to 1.

    This is Newton's method on the Legendre polynomial, as NumPy's rule takes cubic time.
    """
    n = degree + 1
    y = -np.cos(np.pi * (np.arange(n) + 0.75) / (n + 0.5))
    for _ in range(5):
        below, value = evaluate((1 - y) / 2, n + 2)[1, -2:]
        derivative = n * (below - y * value) / (1 - y * y)
        y = y - value / derivative
    return (1 - y) / 2, 1 / ((1 - y * y) * derivative**2)


def _cached_if_small(function: Callable[[int, int], np.ndarray]) -> Callable[[int, int], np.ndarray]:
    cached = functools.lru_cache(maxsize=64)(function)
    return lambda old, new: (cached if old * new <= MAX_CACHED_ENTRIES else function)(old, new)


@_cached_if_small
def to_point_masses(old: int, new: int) -> np.ndarray:
    """The matrix from moments to masses at ``gauss_nodes(new)`` with those moments, or their closure."""
    nodes, weights = gauss_nodes(new)
    moments = np.eye(new + 1, old + 1)
    for k in range(max(old, 1), new):
        moments[k + 1] = closure.py_func(k) * moments[k - 1]
    for j in range(1, new + 1):
        moments[j] = moments[max(j - 2, 0)] - 2 * (2 * j - 1) * moments[j]
    polynomials = legendre.legvander(1 - 2 * nodes, new) * (2 * np.arange(new + 1) + 1)
    return weights[:, None] * polynomials @ moments


@_cached_if_small
def from_point_masses(old: int, new: int) -> np.ndarray:
    """The matrix from masses at ``gauss_nodes(old)`` to their moments."""
    return evaluate(gauss_nodes(old)[0], new + 1)[0]


@functools.lru_cache(maxsize=16)
def to_counts(degree: int, sample_size: int) -> np.ndarray:
    """The matrix from moments to the expected sites at each count in a sample."""
    # means[k, i + 1] is the mean of P_k under Beta(i + 1, n - i); these are Hahn polynomials in i.
    n = sample_size
    means = np.zeros((min(degree, n), n + 2))
    means[0, 1:-1] = 1
    centred = n + 1 - 2 * np.arange(n + 2)
    for k in range(len(means) - 1):
        means[k + 1] = ((2 * k + 1) * centred * means[k] - k * (n - k) * means[k - 1]) / (
            (k + 1) * (n + k + 1)
        )
    matrix = np.zeros((n + 1, degree + 1))
    matrix[0, 0] = 1
    matrix[:, 1 : len(means) + 1] = -np.diff(means, axis=1).T * (2 * np.arange(len(means)) + 1)
    return matrix
