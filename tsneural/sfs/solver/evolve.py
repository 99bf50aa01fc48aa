"""Drift, migration, mutation and selection through one slice, for any number of demes, with tangents.

Row 0 of ``state`` and of ``numbers`` holds values and each further row a derivative. Time is in
generations and the mutation rate is 1. Along the axis of a deme of size N, with m_b its rate of
migration from deme b, m their sum, and U_b the product with 1 - 2x along axis b:

    dc_j/dt = -(j (j - 1) / 4N + j m) c_j + (m l_{j-2} - sum_b m_b U_b l_{j-1}) / 2 + mutation

These are the moments, in the basis of ``basis``, of the diffusion equation of Gutenkunst et al. (2009),
doi:10.1371/journal.pgen.1000695. They are triangular in j, so an implicit Euler substep along one axis is a
single sweep. A step runs 1, 2, ..., 6 substeps from the same state and extrapolates to order 6 (Hairer and
Wanner, Solving Ordinary Differential Equations II, section IV.9). The six runs share four SIMD lanes.
In a deme with selection, the sweep does migration alone, and ``selection`` the rest.
"""

import math

import numpy as np

from tsneural.jit import jit
from tsneural.sfs.solver.basis import frequency_stencil
from tsneural.sfs.solver.lanes import WIDTH, aligned_lanes, load, spread, store
from tsneural.sfs.solver.mesh import time_mesh
from tsneural.sfs.solver.rates import (
    AXIS,
    DEST,
    DRIFT,
    END_SIZE,
    FLOWS,
    INFLOW,
    MUTATION,
    NEUTRAL,
    SELECTION,
    SOURCE,
    START_SIZE,
    drift_rates,
    fill_rates,
)
from tsneural.sfs.solver.selection import fill_bands, select, selection_scratch

ORDER = 6
# The run that each lane works on in each round; lane 3 idles at first.
_RUNS = np.array([[6, 1, 2, 0], [6, 5, 2, 0], [6, 5, 4, 0], [6, 5, 4, 3], [6, 5, 4, 3], [6, 5, 4, 3]])
_LENGTHS = np.where(_RUNS > 0, 1 / np.maximum(_RUNS, 1), 0.0)
_ENDS = (
    np.array(
        [
            [(_RUNS[: i + 1, lane] == run).sum() for lane, run in enumerate(runs)]
            for i, runs in enumerate(_RUNS)
        ]
    )
    * _LENGTHS
)
_WEIGHTS = np.array([math.prod(k / (k - i) for i in range(1, ORDER + 1) if i != k) for k in range(ORDER + 1)])

_compile = jit(error_model="numpy")


@_compile
def stride_of(shape: np.ndarray, axis: int) -> int:
    stride = 1
    for later in range(axis + 1, len(shape)):
        stride *= shape[later]
    return stride


@_compile
def _drift_exactly(
    state: np.ndarray, shape: np.ndarray, numbers: np.ndarray, start: int, end: int, deme: np.ndarray
) -> None:
    """Constant size and no migration have a closed form, and such demes can go one at a time."""
    count, stride = shape[deme[AXIS]], stride_of(shape, deme[AXIS])
    rates = np.empty(len(numbers))
    drift_rates(numbers, start, end, deme, 0.0, rates)
    duration = numbers[0, start] - numbers[0, end]
    for j in range(1, count):
        z = j * (j - 1) * rates[0] * duration
        decay = math.exp(-z) if z < 200 else 0.0  # subnormal numbers are slow
        surviving = -math.expm1(-z) / z if z > 0 else 1.0
        surviving_by_z = (decay - surviving) / z if z > 1e-5 else z / 3 - 0.5
        for row in range(len(state) - 1, -1, -1):  # tangents need the values from before
            longer = numbers[row, start] - numbers[row, end]
            dz = j * (j - 1) * (rates[row] * duration + rates[0] * longer) if row else 0.0
            for block in range(j * stride, state.shape[1], count * stride):
                for i in range(block, block + stride):
                    state[row, i] = decay * (state[row, i] - dz * state[0, i])
            state[row, j * stride] += longer * surviving + duration * surviving_by_z * dz


@_compile
def _slab_tables(
    shape: np.ndarray, demes: np.ndarray, flows: np.ndarray, width: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A slab holds the entries that share an index on a deme's axis.

    Return where slab 0 of each deme lies in the state and, for each flow, the stencil of U at each
    entry of its destination's slab, and the distance to that entry's neighbours.
    """
    size = stride_of(shape, -1)
    places = np.empty((len(demes), width), np.int64)
    stencils = np.empty((len(flows), width, 3))
    distances = np.empty(len(flows), np.int64)
    for d in range(len(demes)):
        axis = demes[d, AXIS]
        stride, entry = stride_of(shape, axis), 0
        for block in range(0, size, shape[axis] * stride):
            for i in range(block, block + stride):
                places[d, entry] = i
                entry += 1
        for f in range(len(flows)):
            source = flows[f, SOURCE]
            if flows[f, DEST] != axis:
                continue
            distances[f] = stride_of(shape, source) // (shape[axis] if source < axis else 1)
            for k in range(shape[source]):
                below, here, above = frequency_stencil(k, shape[source] - 1)
                for block in range(k * distances[f], entry, shape[source] * distances[f]):
                    for i in range(block, block + distances[f]):
                        stencils[f, i, 0], stencils[f, i, 1], stencils[f, i, 2] = below, here, above
    return places, stencils, distances


@jit(error_model="numpy")
def _sweep(
    work: np.ndarray,
    legendre: np.ndarray,
    rates: np.ndarray,
    shape: np.ndarray,
    d: int,
    axis: int,
    flows: np.ndarray,
    tables: tuple[np.ndarray, np.ndarray, np.ndarray],
    whole: float,
) -> None:
    """One implicit substep along the axis of deme ``d``, in every lane. With ``whole`` 0, of migration alone.

    ``legendre`` holds two slabs for each row, l_{j-1} and l_{j-2}, with a slab's margin at both ends.
    """
    places, stencils, distances = tables
    rows, columns, width = rates.shape[0], rates.shape[1], places.shape[1]
    count, stride, size = shape[axis], stride_of(shape, axis), stride_of(shape, -1)
    entries = np.uint64(size // count)  # unsigned indices skip the check for negative ones
    for row in range(rows):
        for i in range(entries):
            first = load(work, row * size + places[d, i])
            store(legendre, (2 * row + 1) * width + i, first)
            store(legendre, (2 * row + 2) * width + i, first)
    for j in range(1, count):
        newer, older = (2 - j % 2) * width, (1 + j % 2) * width
        to_legendre = 2.0 * (2 * j - 1)
        inflow = load(rates, INFLOW)
        keep = 1.0 / (1.0 + whole * j * (j - 1) * load(rates, DRIFT) + j * inflow)
        for row in range(rows):
            slab, own = row * size + j * stride, 2 * row * width
            store(work, slab, load(work, slab) + whole * load(rates, row * columns + MUTATION))
            for f in range(len(flows)):
                if flows[f, DEST] != axis:
                    continue
                # A tangent has both terms of the product rule.
                for term in range(2 if row and rates[row, FLOWS + f, 0] != 0 else 1):
                    rate = 0.5 * load(rates, term * row * columns + FLOWS + f)
                    centre = (1 - term) * own + newer
                    left, right = centre - distances[f], centre + distances[f]
                    for i in range(entries):
                        product = (
                            stencils[f, i, 0] * load(legendre, left + i)
                            + stencils[f, i, 1] * load(legendre, centre + i)
                            + stencils[f, i, 2] * load(legendre, right + i)
                        )
                        place = slab + places[d, i]
                        store(work, place, load(work, place) - rate * product)
            # The value's slab is already new, so its l_{j-2} is recovered from l_j and c_j.
            by_legendre = 0.5 * load(rates, row * columns + INFLOW)
            by_moment = (j - 1) * (2.0 * by_legendre - whole * j * load(rates, row * columns + DRIFT))
            half_inflow = 0.5 * inflow
            for i in range(entries):
                place, previous = places[d, i], load(legendre, own + older + i)
                total = load(work, slab + place) + half_inflow * previous
                if row:
                    total = total + by_legendre * load(legendre, older + i)
                    total = total + by_moment * load(work, j * stride + place)
                store(work, slab + place, keep * total)
                store(legendre, own + older + i, previous - to_legendre * (keep * total))


@_compile
def _has_inflow(axis: int, flows: np.ndarray) -> bool:
    found = False
    for f in range(len(flows)):
        found |= flows[f, DEST] == axis
    return found


@_compile
def evolve(
    state: np.ndarray,
    shape: np.ndarray,
    numbers: np.ndarray,
    anchor: np.ndarray,
    step_factor: float,
    start: int,
    end: int,
    demes: np.ndarray,
    flows: np.ndarray,
) -> bool:
    """Advance ``state`` through a slice, on the mesh that suits ``anchor``. False if that is too fine."""
    rows, size = state.shape
    is_exact, width = len(flows) == 0, 1
    for deme in demes:
        is_exact &= deme[START_SIZE] == deme[END_SIZE] and deme[SELECTION] == NEUTRAL
        width = max(width, size // shape[deme[AXIS]])
    if is_exact:
        for deme in demes:
            _drift_exactly(state, shape, numbers, start, end, deme)
        return True

    edges = time_mesh(anchor, start, end, demes, flows, step_factor)
    tables = _slab_tables(shape, demes, flows, width)
    work, legendre = aligned_lanes(rows * size), aligned_lanes((2 * rows + 2) * width)
    rates, drift = np.empty((rows, FLOWS + len(flows), WIDTH)), np.empty(rows)
    moments, early_runs = state.reshape(rows * size), np.empty(rows * size)
    duration = np.empty(rows)
    for row in range(rows):
        duration[row] = numbers[row, start] - numbers[row, end]
    longest = 0
    for deme in demes:
        if deme[SELECTION] != NEUTRAL:
            longest = max(longest, shape[deme[AXIS]])
    bands, scratch = np.empty((len(demes), longest, 5)), selection_scratch(longest)
    for d in range(len(demes)):
        if demes[d, SELECTION] != NEUTRAL:
            fill_bands(bands[d, : shape[demes[d, AXIS]]])
    for step in range(len(edges) - 1):
        length = edges[step + 1] - edges[step]
        for i in range(rows * size):
            store(work, i, spread(moments[i]))
            early_runs[i] = 0
        for turn in range(ORDER):
            for d in range(len(demes)):
                for lane in range(WIDTH):
                    elapsed = edges[step] + length * _ENDS[turn, lane]
                    drift_rates(numbers, start, end, demes[d], elapsed, drift)
                    share = length * _LENGTHS[turn, lane]
                    fill_rates(rates, lane, numbers, duration, share, drift, demes[d], flows)
                axis, is_neutral = demes[d, AXIS], demes[d, SELECTION] == NEUTRAL
                if is_neutral or _has_inflow(axis, flows):
                    _sweep(work, legendre, rates, shape, d, axis, flows, tables, 1.0 if is_neutral else 0.0)
                if not is_neutral:
                    select(work, scratch, bands[d, : shape[axis]], rates, size, stride_of(shape, axis))
            if turn < 2:  # runs 1 and 2 end here, and lanes 1 and 2 start again
                for i in range(rows * size):
                    early_runs[i] += _WEIGHTS[turn + 1] * work[WIDTH * i + turn + 1]
                    work[WIDTH * i + turn + 1] = moments[i]
        for i in range(rows * size):
            total = early_runs[i]
            for lane in range(WIDTH):
                total += _WEIGHTS[ORDER - lane] * work[WIDTH * i + lane]
            moments[i] = total if abs(total) > 1e-100 else 0.0  # subnormal numbers are slow
    return len(edges) > 0
