"""Selection and dominance along one deme's axis, with tangents.

With fitnesses 1, 1 + 2hs and 1 + 2s a frequency moves at s x (1 - x) (1 - (1 - 2h) (1 - 2x)) a generation
(Ewens 2004, Mathematical Population Genetics, chapter 5). In the basis of ``basis``, with U the product with
1 - 2x, that adds A c = s S c - s (1 - 2h) S U c to dc/dt, where

    (S c)_j = (j (j + 1) c_{j+1} - (j - 2) (j - 1) c_{j-1}) / (2 (2j - 1))

So A has five bands. With t the substep, D the decay by drift and u mutation, an implicit Euler substep solves
(1 + t D - t A) c = c_old + t u. Migration takes its own substep: any scheme that is not a product of such
Markov operators blows up under strong selection.
"""

import numpy as np

from tsneural.jit import jit
from tsneural.sfs.solver.basis import closure, frequency_stencil
from tsneural.sfs.solver.lanes import WIDTH, aligned_lanes, load, spread, store
from tsneural.sfs.solver.rates import ADDITIVE, DOMINANT, DRIFT, FLOWS, MUTATION, drift_rates, fill_rates

# Balancing selection can hold this many times the neutral diversity before rounding shows in it.
MAX_DIVERSITY = 1e10

_compile = jit(error_model="numpy")

# What the elimination keeps for each moment.
_SCALE, _ONE_ABOVE, _TWO_ABOVE, _ONE_BELOW, _TWO_BELOW, _NUM_FACTORS = range(6)


@_compile
def fill_bands(bands: np.ndarray) -> None:
    """Fill row j with the weights of c_{j-2} to c_{j+2}: those of S at odd distances, of S U at even ones."""
    degree = len(bands) - 1
    for j in range(1, degree + 1):
        up, down = j * (j + 1) / (4 * j - 2), (j - 2) * (j - 1) / (4 * j - 2)
        lower, upper = frequency_stencil(j - 1, degree + 2), frequency_stencil(j + 1, degree + 2)
        bands[j, 0], bands[j, 1], bands[j, 2] = -down * lower[0], -down, up * upper[0] - down * lower[2]
        bands[j, 3], bands[j, 4] = up, up * upper[2]
        for k in range(max(degree + 1, j + 1), j + 3):
            bands[j, k - j] += closure(k - 1) * bands[j, k - j + 2]
            bands[j, k - j + 2] = 0


@_compile
def selection_scratch(count: int) -> np.ndarray:
    """Return the working memory of ``select``, for an axis of up to ``count`` moments."""
    return aligned_lanes((_NUM_FACTORS + 2) * (count + 4))


@_compile
def _factorise(factors: np.ndarray, bands: np.ndarray, rates: np.ndarray) -> None:
    """Eliminate from the highest moment down. Drift dominates there, so no pivoting is needed."""
    drift, additive, dominant = load(rates, DRIFT), load(rates, ADDITIVE), load(rates, DOMINANT)
    one_below = two_below = earlier_one_below = earlier_two_below = spread(0.0)
    for j in range(len(bands) - 1, 0, -1):
        two_above = bands[j, 4] * dominant
        one_above = -bands[j, 3] * additive - two_above * earlier_one_below
        diagonal = 1.0 + j * (j - 1) * drift + bands[j, 2] * dominant - two_above * earlier_two_below
        scale = 1.0 / (diagonal - one_above * one_below)
        earlier_one_below, earlier_two_below = one_below, two_below
        one_below = scale * (-bands[j, 1] * additive - one_above * two_below)
        two_below = scale * (bands[j, 0] * dominant)
        at = _NUM_FACTORS * j
        store(factors, at + _SCALE, scale)
        store(factors, at + _ONE_ABOVE, scale * one_above)
        store(factors, at + _TWO_ABOVE, scale * two_above)
        store(factors, at + _ONE_BELOW, one_below)
        store(factors, at + _TWO_BELOW, two_below)


@_compile
def select(
    work: np.ndarray,
    scratch: np.ndarray,
    bands: np.ndarray,
    rates: np.ndarray,
    size: int,
    stride: int,
) -> None:
    """One substep of drift, selection and mutation along the axis with this stride, in each lane and row."""
    rows, columns, count = rates.shape[0], rates.shape[1], len(bands)
    _factorise(scratch, bands, rates)
    # After the factors lie two lines: the solve's own, and the new values, which tangents need.
    line = _NUM_FACTORS * (count + 4)
    after, zero = line + count + 6, spread(0.0)
    for j in (-1, 0, count, count + 1):
        store(scratch, after + j, zero)
    for block in range(0, size, count * stride):
        for first in range(block, block + stride):
            for row in range(rows):
                own = row * size + first
                by_drift = load(rates, row * columns + DRIFT)
                by_additive = load(rates, row * columns + ADDITIVE)
                by_dominant = load(rates, row * columns + DOMINANT)
                mutation = load(rates, row * columns + MUTATION) if first == 0 else zero
                near = far = zero
                for j in range(count - 1, 0, -1):
                    at, target = _NUM_FACTORS * j, load(work, own + j * stride) + mutation
                    if row:
                        new = load(scratch, after + j)
                        odd = bands[j, 1] * load(scratch, after + j - 1)
                        odd = odd + bands[j, 3] * load(scratch, after + j + 1)
                        even = bands[j, 0] * load(scratch, after + j - 2) + bands[j, 2] * new
                        even = even + bands[j, 4] * load(scratch, after + j + 2)
                        target = target - j * (j - 1) * by_drift * new
                        target = target + by_additive * odd - by_dominant * even
                    target = load(scratch, at + _SCALE) * target - load(scratch, at + _TWO_ABOVE) * far
                    near, far = target - load(scratch, at + _ONE_ABOVE) * near, near
                    store(scratch, line + j, near)
                near = far = zero
                for j in range(1, count):
                    at = _NUM_FACTORS * j
                    target = load(scratch, line + j) - load(scratch, at + _TWO_BELOW) * far
                    near, far = target - load(scratch, at + _ONE_BELOW) * near, near
                    store(work, own + j * stride, near)
                    if row == 0 and rows > 1:
                        store(scratch, after + j, near)


@_compile
def selected_equilibrium(numbers: np.ndarray, count: int, deme: np.ndarray) -> tuple[np.ndarray, bool]:
    """Return one deme's steady state, by one endless substep, and whether rounding has spared it."""
    rows, no_flows = len(numbers), np.empty((0, 0), np.int64)
    rates, drift, duration = np.empty((rows, FLOWS, WIDTH)), np.empty(rows), np.zeros(rows)
    drift_rates(numbers, 0, 0, deme, 0.0, drift)
    duration[0] = 1e60 / drift[0]
    for lane in range(WIDTH):
        fill_rates(rates, lane, numbers, duration, 1.0, drift, deme, no_flows)
    bands, work = np.empty((count, 5)), aligned_lanes(rows * count)
    fill_bands(bands)
    select(work, selection_scratch(count), bands, rates, count, 1)
    state = np.zeros((rows, count))
    for row in range(rows):
        for j in range(2, count):  # moment 1 counts all that ever fixed
            state[row, j] = work[WIDTH * (row * count + j)]
    return state, 0 < 2 * drift[0] * state[0, 2] < MAX_DIVERSITY
