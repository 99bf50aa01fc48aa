"""Multiplying a vector by the exponential of a sparse generator, and the gradient of that.

    v exp(Q) = exp(-q) sum over k of v (Q + q I)^k / k!,    q = the largest total weight out of a state

This is uniformisation (Jensen 1953).

The generator is a list of edges, each with a weight (a rate times the length of the step), and the
total weight that ``leaves`` each state. Every term is positive, so each entry keeps
its relative accuracy. A stiff step of a small chain squares a dense matrix instead.
"""

import math

import numpy as np

from tsneural.jit import jit

TOLERANCE = 1e-13
MAX_JUMPS = 64.0  # expected in one series, whose terms grow to exp(this)
MAX_TERMS = 800  # by which they have underflowed
MAX_STIFFNESS = 1e11  # expected jumps in a step; rounding errors grow in proportion
MAX_OPERATIONS = 5e10
MAX_DENSE_STATES = 1500


@jit(error_model="numpy")
def _series(
    vector: np.ndarray,
    sources: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    leaves: np.ndarray,
    jumps: float,
    share: float,
    terms: np.ndarray,
) -> int:
    """Advance ``vector`` by ``share`` of the step. Return the number of terms, kept in turn in ``terms``."""
    size, order, is_done = len(vector), 0, False
    old, new = 1, 0  # rows are indexed, not sliced: a slice costs more than a small chain's whole term
    for i in range(size):
        terms[0, i] = vector[i]
    while not is_done and order < MAX_TERMS:
        order, old, new = order + 1, new, new + 1 if new + 1 < len(terms) else 0
        for i in range(size):
            terms[new, i] = terms[old, i] * (jumps - leaves[i])
        for edge in range(len(weights)):
            terms[new, targets[edge]] += terms[old, sources[edge]] * weights[edge]
        is_done, factor = True, share / order
        for i in range(size):
            terms[new, i] *= factor
            vector[i] += terms[new, i]
            is_done &= terms[new, i] <= TOLERANCE * vector[i]
    decay = math.exp(-jumps * share)
    for i in range(size):
        vector[i] *= decay
    return order


@jit(error_model="numpy")
def _series_adjoints(
    vector: np.ndarray,
    adjoints: np.ndarray,
    sources: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    leaves: np.ndarray,
    jumps: float,
    share: float,
    weight_adjoints: np.ndarray,
    leave_adjoints: np.ndarray,
) -> None:
    """Turn ``adjoints`` by the result into adjoints of ``vector``, which is spoilt, and add to the others."""
    size = len(vector)
    terms, direct, later = np.empty((MAX_TERMS + 1, size)), np.empty(size), np.empty(size)
    decay = math.exp(-jumps * share)
    for i in range(size):
        direct[i] = adjoints[i] = adjoints[i] * decay
    for order in range(_series(vector, sources, targets, weights, leaves, jumps, share, terms), 0, -1):
        factor = share / order
        for i in range(size):
            later[i] = adjoints[i] * factor
            leave_adjoints[i] -= terms[order - 1, i] * later[i]
            adjoints[i] = direct[i] + later[i] * (jumps - leaves[i])
        for edge in range(len(weights)):
            weight_adjoints[edge] += terms[order - 1, sources[edge]] * later[targets[edge]]
            adjoints[sources[edge]] += weights[edge] * later[targets[edge]]


@jit(error_model="numpy")
def _plan(weights: np.ndarray, leaves: np.ndarray) -> tuple[float, int, int]:
    """Return the expected jumps, the number of series (0 if that is too much work) and of squarings."""
    size, jumps = len(leaves), 0.0
    for leaving in leaves:
        jumps = leaving if not leaving <= jumps else jumps
    if not jumps < MAX_STIFFNESS:
        return jumps, 0, 0
    squarings = int(math.log2(jumps + 1))
    sparse_cost = 2 * jumps * (len(weights) + size)
    dense_cost = size * (25.0 * (len(weights) + size) + 0.2 * squarings * size * size)
    if dense_cost < sparse_cost and size <= MAX_DENSE_STATES:
        return jumps, 1, squarings
    return jumps, int(jumps / MAX_JUMPS) + 1 if sparse_cost < MAX_OPERATIONS else 0, 0


@jit(error_model="numpy")
def _add_product(result: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    for i in range(left.shape[0]):
        for k in range(left.shape[1]):
            if left[i, k] != 0:
                for j in range(right.shape[1]):
                    result[i, j] += left[i, k] * right[k, j]


@jit(error_model="numpy")
def _squares(
    sources: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    leaves: np.ndarray,
    jumps: float,
    count: int,
) -> np.ndarray:
    size = len(leaves)
    squares, terms = np.zeros((count + 1, size, size)), np.empty((2, size))
    for i in range(size):
        squares[0, i, i] = 1
        _series(squares[0, i], sources, targets, weights, leaves, jumps, 0.5**count, terms)
    for level in range(count):
        _add_product(squares[level + 1], squares[level], squares[level])
    return squares


@jit(error_model="numpy")
def advance(
    vector: np.ndarray, sources: np.ndarray, targets: np.ndarray, weights: np.ndarray, leaves: np.ndarray
) -> np.ndarray:
    """Return the row ``vector`` times the exponential of the generator, or NaN if that is too much work."""
    jumps, num_series, squarings = _plan(weights, leaves)
    if squarings:
        product = np.zeros((1, len(vector)))
        square = _squares(sources, targets, weights, leaves, jumps, squarings)[squarings]
        _add_product(product, vector.reshape(1, -1), square)
        return product[0]
    result, terms = vector.copy(), np.empty((2, len(vector)))
    for _ in range(num_series):
        _series(result, sources, targets, weights, leaves, jumps, 1 / num_series, terms)
    if not num_series:
        result.fill(np.nan)
    return result


@jit(error_model="numpy")
def advance_adjoints(
    vector: np.ndarray,
    adjoints: np.ndarray,
    sources: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    leaves: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Map adjoints of the result of ``advance`` to adjoints of its vector, weights and ``leaves``."""
    size = len(vector)
    by_vector, by_weight, by_leaving = adjoints.copy(), np.zeros(len(weights)), np.zeros(size)
    jumps, num_series, squarings = _plan(weights, leaves)
    if squarings:
        squares = _squares(sources, targets, weights, leaves, jumps, squarings)
        by_square, column = np.zeros((size, size)), np.zeros((size, 1))
        _add_product(by_square, vector.reshape(-1, 1), adjoints.reshape(1, -1))
        _add_product(column, squares[squarings], adjoints.reshape(-1, 1))
        for level in range(squarings - 1, -1, -1):
            transposed, by_root = squares[level].T.copy(), np.zeros((size, size))
            _add_product(by_root, by_square, transposed)
            _add_product(by_root, transposed, by_square)
            by_square = by_root
        for i in range(size):
            unit, share = np.zeros(size), 0.5**squarings
            unit[i] = 1
            _series_adjoints(
                unit, by_square[i], sources, targets, weights, leaves, jumps, share, by_weight, by_leaving
            )
        return column.reshape(-1), by_weight, by_leaving
    starts, share = [vector.copy()], 1 / max(num_series, 1)
    for _ in range(num_series - 1):
        starts.append(starts[-1].copy())
        _series(starts[-1], sources, targets, weights, leaves, jumps, share, np.empty((2, size)))
    for i in range(num_series - 1, -1, -1):
        _series_adjoints(
            starts[i], by_vector, sources, targets, weights, leaves, jumps, share, by_weight, by_leaving
        )
    return by_vector, by_weight, by_leaving
