"""Drift, migration and mutation through one slice, for any number of demes, with tangents.

Row 0 of ``state`` and of ``numbers`` holds values and each further row a derivative. Time is in
generations and the mutation rate is 1. Along the axis of a deme of size N, with m_b its rate of
migration from deme b, m their sum, and U_b the product with 1 - 2x along axis b:

    dc_j/dt = -(j (j - 1) / 4N + j m) c_j + (m l_{j-2} - sum_b m_b U_b l_{j-1}) / 2 + mutation

These are the moments, in the basis of ``basis``, of the diffusion equation of Gutenkunst et al. (2009),
doi:10.1371/journal.pgen.1000695. They are triangular in j, so an implicit Euler substep along one axis is a
single sweep. A step runs 1, 2, ..., 6 substeps from the same state and extrapolates to order 6 (Hairer and
Wanner, Solving Ordinary Differential Equations II, section IV.9). The six runs share four SIMD lanes.
"""

import math

import numpy as np

from tsneural.demography.sizes import log_size_partials, size_between
from tsneural.jit import jit
from tsneural.sfs.solver.basis import frequency_stencil
from tsneural.sfs.solver.lanes import WIDTH, load, spread, store

# The columns of a slice's table of demes and of its table of flows.
AXIS, START_TIME, END_TIME, START_SIZE, END_SIZE, LINEAR = range(6)
DEST, SOURCE, RATE = range(3)

MAX_STEPS = 100_000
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
_size_between = jit(size_between, inline="always")
_log_size_partials = jit(log_size_partials, inline="always")


@_compile
def stride_of(shape: np.ndarray, axis: int) -> int:
    stride = 1
    for later in range(axis + 1, len(shape)):
        stride *= shape[later]
    return stride


@_compile
def _drift_rates(
    numbers: np.ndarray, start: int, end: int, deme: np.ndarray, elapsed: float, rates: np.ndarray
) -> None:
    """Fill ``rates`` with 1 / 4N and its tangents, once the share ``elapsed`` of the slice has passed."""
    first, last = deme[START_SIZE], deme[END_SIZE]
    start_size, end_size = numbers[0, first], numbers[0, last]
    if first == last:
        rates[0] = 0.25 / start_size
        for row in range(1, len(numbers)):
            rates[row] = -rates[0] * numbers[row, first] / start_size
        return
    older, younger = deme[START_TIME], deme[END_TIME]
    span = max(numbers[0, older] - numbers[0, younger], 1e-300)
    share = (numbers[0, older] - (1 - elapsed) * numbers[0, start] - elapsed * numbers[0, end]) / span
    share = min(max(share, 0.0), 1.0)
    size = _size_between(start_size, end_size, share, deme[LINEAR])
    rates[0] = 0.25 / size
    if len(rates) == 1:
        return
    by_start, by_end, by_share = _log_size_partials(
        start_size, end_size, share, deme[LINEAR], size, math.log(end_size / start_size)
    )
    for row in range(1, len(numbers)):
        now = (1 - elapsed) * numbers[row, start] + elapsed * numbers[row, end]
        shift = ((1 - share) * numbers[row, older] + share * numbers[row, younger] - now) / span
        rates[row] = -rates[0] * (
            by_start * numbers[row, first] + by_end * numbers[row, last] + by_share * shift
        )


@_compile
def _mesh(
    numbers: np.ndarray, start: int, end: int, demes: np.ndarray, flows: np.ndarray, step_factor: int
) -> np.ndarray:
    """Return the steps' edges as shares of the slice, or none if it needs more than MAX_STEPS."""
    duration = numbers[0, start] - numbers[0, end]
    mixing = exchange = drift = growth = 0.0
    # How far before and after the slice a linear change would reach size zero, as shares of the slice.
    zero_before = zero_after = np.inf
    first, last = np.empty(1), np.empty(1)
    for deme in demes:
        _drift_rates(numbers, start, end, deme, 0.0, first)
        _drift_rates(numbers, start, end, deme, 1.0, last)
        inflow = 0.0
        for flow in flows:
            if flow[DEST] == deme[AXIS]:
                inflow += numbers[0, flow[RATE]]
        exchange = max(exchange, min(mixing, duration * inflow))  # the second largest
        mixing = max(mixing, duration * inflow)
        drift = max(drift, 2 * duration * max(first[0], last[0]))
        growth = max(growth, abs(math.log(first[0] / last[0])))
        if deme[LINEAR] and first[0] > last[0]:
            zero_before = min(zero_before, max(last[0] / (first[0] - last[0]), 1e-12))
        elif deme[LINEAR] and first[0] < last[0]:
            zero_after = min(zero_after, max(first[0] / (last[0] - first[0]), 1e-12))
    wanted = 1 + math.sqrt(mixing) + 0.75 * (mixing * drift) ** 0.25 + 0.3 * growth + 0.75 * math.log1p(drift)
    wanted += 0.8 * exchange  # the axes take turns, which biases two demes that both mix within a step
    if not wanted <= MAX_STEPS:
        return np.empty(0)
    count = step_factor * math.ceil(wanted if len(demes) > 1 else 2 * wanted)  # one deme costs little
    edges, filled = np.zeros(count + 100 * step_factor), 0
    ratio = 2 ** (1 / step_factor)  # the most that a linear size may change in a step
    for i in range(1, count + 1):
        target = (1 - math.cos(math.pi * i / count)) / 2
        while edges[filled] < target:
            now = edges[filled]
            longest = min((ratio - 1) * (zero_before + now), (1 - 1 / ratio) * (zero_after + 1 - now))
            filled += 1
            edges[filled] = min(now + longest, target)
    return edges[: filled + 1]


@_compile
def _drift_exactly(
    state: np.ndarray, shape: np.ndarray, numbers: np.ndarray, start: int, end: int, deme: np.ndarray
) -> None:
    """Constant size and no migration have a closed form, and such demes can go one at a time."""
    count, stride = shape[deme[AXIS]], stride_of(shape, deme[AXIS])
    rates = np.empty(len(numbers))
    _drift_rates(numbers, start, end, deme, 0.0, rates)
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


@_compile
def _aligned_lanes(rows: int) -> np.ndarray:
    """Lanes that straddle cache lines load at half speed."""
    memory = np.zeros((rows + 1) * WIDTH)
    skip = (-(np.int64(memory.ctypes.data) // 8)) % WIDTH
    return memory[skip : skip + rows * WIDTH]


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
) -> None:
    """One implicit substep along the axis of deme ``d``, in every lane.

    ``rates[row]`` holds, times the substep: 1, this deme's 1 / 4N, its total inflow, then each flow's rate.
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
        inflow = load(rates, 2)
        keep = 1.0 / (1.0 + j * (j - 1) * load(rates, 1) + j * inflow)
        for row in range(rows):
            slab, own = row * size + j * stride, 2 * row * width
            store(work, slab, load(work, slab) + load(rates, row * columns))
            for f in range(len(flows)):
                if flows[f, DEST] != axis:
                    continue
                # A tangent has both terms of the product rule.
                for term in range(2 if row and rates[row, 3 + f, 0] != 0 else 1):
                    rate = 0.5 * load(rates, term * row * columns + 3 + f)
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
            by_legendre = 0.5 * load(rates, row * columns + 2)
            by_moment = (j - 1) * (2.0 * by_legendre - j * load(rates, row * columns + 1))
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
def evolve(
    state: np.ndarray,
    shape: np.ndarray,
    numbers: np.ndarray,
    anchor: np.ndarray,
    step_factor: int,
    start: int,
    end: int,
    demes: np.ndarray,
    flows: np.ndarray,
) -> bool:
    """Advance ``state`` through a slice, on the mesh that suits ``anchor``. False if that is too fine."""
    rows, size = state.shape
    is_exact, width = len(flows) == 0, 1
    for deme in demes:
        is_exact &= deme[START_SIZE] == deme[END_SIZE]
        width = max(width, size // shape[deme[AXIS]])
    if is_exact:
        for deme in demes:
            _drift_exactly(state, shape, numbers, start, end, deme)
        return True

    edges = _mesh(anchor, start, end, demes, flows, step_factor)
    tables = _slab_tables(shape, demes, flows, width)
    work, legendre = _aligned_lanes(rows * size), _aligned_lanes((2 * rows + 2) * width)
    rates, drift = np.empty((rows, 3 + len(flows), WIDTH)), np.empty(rows)
    moments, early_runs = state.reshape(rows * size), np.empty(rows * size)
    for step in range(len(edges) - 1):
        length = edges[step + 1] - edges[step]
        for i in range(rows * size):
            store(work, i, spread(moments[i]))
            early_runs[i] = 0
        for turn in range(ORDER):
            for d in range(len(demes)):
                for lane in range(WIDTH):
                    _drift_rates(
                        numbers, start, end, demes[d], edges[step] + length * _ENDS[turn, lane], drift
                    )
                    _fill_rates(
                        rates,
                        lane,
                        numbers,
                        start,
                        end,
                        length * _LENGTHS[turn, lane],
                        drift,
                        demes[d, AXIS],
                        flows,
                    )
                _sweep(work, legendre, rates, shape, d, demes[d, AXIS], flows, tables)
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


@_compile
def _fill_rates(
    rates: np.ndarray,
    lane: int,
    numbers: np.ndarray,
    start: int,
    end: int,
    share: float,
    drift: np.ndarray,
    axis: int,
    flows: np.ndarray,
) -> None:
    """Fill one lane of the table that ``_sweep`` reads, for a substep of this share of the slice."""
    substep = share * (numbers[0, start] - numbers[0, end])
    for row in range(len(numbers)):
        longer = share * (numbers[row, start] - numbers[row, end]) if row else 0.0
        rates[row, 0, lane] = longer if row else substep
        rates[row, 1, lane] = substep * drift[row] + longer * drift[0]
        inflow = 0.0
        for f in range(len(flows)):
            if flows[f, DEST] == axis:
                rate = flows[f, RATE]
                rates[row, 3 + f, lane] = substep * numbers[row, rate] + longer * numbers[0, rate]
                inflow += rates[row, 3 + f, lane]
        rates[row, 2, lane] = inflow
