"""The tables that describe a slice to the kernels, and the rates of a substep, with their tangents.

Drift acts at 1 / 4N, with N from ``demography.sizes``. Tables hold indices into the numbers.
"""

import math

import numpy as np

from tsneural.demography.sizes import log_size_partials, size_between
from tsneural.jit import jit

# The columns of a slice's table of demes and of its table of flows.
AXIS, START_TIME, END_TIME, START_SIZE, END_SIZE, LINEAR, SELECTION, DOMINANCE, DEME_COLUMNS = range(9)
DEST, SOURCE, RATE, FLOW_COLUMNS = range(4)
NEUTRAL = -1  # in the column SELECTION
# The columns of a table of rates, each times the substep: 1, 1 / 4N, the deme's total inflow, s, s (1 - 2h),
# then each flow's rate. Its first axis has the values and their tangents, and its last the lanes.
MUTATION, DRIFT, INFLOW, ADDITIVE, DOMINANT, FLOWS = range(6)

_compile = jit(error_model="numpy")
_size_between = jit(size_between, inline="always")
_log_size_partials = jit(log_size_partials, inline="always")


@_compile
def drift_rates(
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
def fill_rates(
    rates: np.ndarray,
    lane: int,
    numbers: np.ndarray,
    duration: np.ndarray,
    share: float,
    drift: np.ndarray,
    deme: np.ndarray,
    flows: np.ndarray,
) -> None:
    """Fill one lane of a table of rates, for a substep of this share of the ``duration``."""
    substep = share * duration[0]
    for row in range(len(numbers)):
        longer = share * duration[row] if row else 0.0
        rates[row, MUTATION, lane] = longer if row else substep
        rates[row, DRIFT, lane] = substep * drift[row] + longer * drift[0]
        inflow = 0.0
        for f in range(len(flows)):
            if flows[f, DEST] == deme[AXIS]:
                rate = flows[f, RATE]
                rates[row, FLOWS + f, lane] = substep * numbers[row, rate] + longer * numbers[0, rate]
                inflow += rates[row, FLOWS + f, lane]
        rates[row, INFLOW, lane] = inflow
        if deme[SELECTION] != NEUTRAL:
            additive = substep * numbers[row, deme[SELECTION]] + longer * numbers[0, deme[SELECTION]]
            rates[row, ADDITIVE, lane] = additive
            by_dominance = 2 * rates[0, ADDITIVE, lane] * numbers[row, deme[DOMINANCE]] if row else 0.0
            rates[row, DOMINANT, lane] = additive * (1 - 2 * numbers[0, deme[DOMINANCE]]) - by_dominance


@jit(inline="always")
def steepest_selection(s: float, h: float) -> float:
    """The larger gap in fitness between the heterozygote and a homozygote."""
    return 2 * abs(s) * max(abs(h), abs(1 - h))
