"""How much of each rate acts over a span of time, in steps of constant rates, and the gradient of that.

    p(t + h) = p(t) exp(h (c Q1 + d Q2)) exp(h (d Q1 + c Q2)),    c, d = 1/4 +- sqrt(3) / 6

with Q1 and Q2 the generators at the earlier and the later Gauss point (Blanes and Moan 2006).

Changing sizes take fourth-order commutator-free Magnus steps: two constant halves, each a weighted
mean of the rates at two Gauss points.
"""

import math
from typing import NamedTuple

import numpy as np

from tsneural.demography.sizes import log_size_partials, size_between
from tsneural.jit import jit
from tsneural.phasetype.demographic.lineages import CLOCK, CONSTANT, EXPONENTIAL, LINEAR, MIGRATION

GAUSS_OFFSET = math.sqrt(3) / 6
MAX_CHANGE = 0.2  # of the log of a size in one step, which keeps both halves' rates positive


class Precision(NamedTuple):
    """Steps are added until their estimated ``error`` is reached, or they change a log size by ``finest``."""

    error: float
    finest: float
    max_steps: int


FOR_DENSITIES = Precision(1e-5, 2e-5, 500_000)
FOR_MOMENTS = Precision(1e-3, 2e-3, 20_000)
FOR_FITS = Precision(0.2, 5e-2, 1_000)

_size_between, _log_size_partials = (jit(f, inline="always") for f in (size_between, log_size_partials))


@jit(error_model="numpy")
def _size(channel: np.ndarray, numbers: np.ndarray, time: float) -> tuple[float, float]:
    """Return a deme's size, and the share of its epoch that has elapsed."""
    start, end = numbers[channel[1]], numbers[channel[2]]
    if channel[0] == CONSTANT:
        return start, 0.0
    elapsed = (numbers[channel[3]] - time) / (numbers[channel[3]] - numbers[channel[4]])
    return _size_between(start, end, elapsed, channel[0] == LINEAR), elapsed


@jit(error_model="numpy")
def rate(channel: np.ndarray, numbers: np.ndarray, time: float, ploidy: float) -> float:
    if channel[0] == CLOCK:
        return 1.0
    if channel[0] == MIGRATION:
        return numbers[channel[1]]
    return 1 / (ploidy * _size(channel, numbers, time)[0])


@jit(error_model="numpy")
def _add_rate_adjoints(
    channel: np.ndarray,
    numbers: np.ndarray,
    time: float,
    ploidy: float,
    adjoint: float,
    by_number: np.ndarray,
) -> float:
    """Add an adjoint of a channel's rate to those of the numbers, and return the adjoint of ``time``."""
    if channel[0] == MIGRATION:
        by_number[channel[1]] += adjoint
    if channel[0] < CONSTANT:
        return 0.0
    size, elapsed = _size(channel, numbers, time)
    by_log_size, start, end = -adjoint / (ploidy * size), numbers[channel[1]], numbers[channel[2]]
    if channel[0] == CONSTANT:
        by_number[channel[1]] += by_log_size / size
        return 0.0
    by_start, by_end, by_elapsed = _log_size_partials(
        start, end, elapsed, channel[0] == LINEAR, size, math.log(end / start)
    )
    by_number[channel[1]] += by_log_size * by_start
    by_number[channel[2]] += by_log_size * by_end
    by_time = -by_log_size * by_elapsed / (numbers[channel[3]] - numbers[channel[4]])
    by_number[channel[3]] -= by_time * (1 - elapsed)
    by_number[channel[4]] -= by_time * elapsed
    return by_time


@jit(error_model="numpy")
def count_steps(
    channels: np.ndarray,
    reach: np.ndarray,
    numbers: np.ndarray,
    start: float,
    end: float,
    ploidy: float,
    extra_jumps: float,
    precision: Precision,
) -> int:
    """Return the number of Magnus steps for a span, or 0 if all sizes are constant."""
    jumps, change, is_constant = extra_jumps, 0.0, True
    for i in range(len(channels)):
        first, last = rate(channels[i], numbers, start, ploidy), rate(channels[i], numbers, end, ploidy)
        jumps += reach[i] * max(first, last) * (end - start)
        ratio = max(first / last, last / first)
        if channels[i, 0] >= EXPONENTIAL:
            change = max(change, ratio - 1 if channels[i, 0] == LINEAR else math.log(ratio))
            is_constant = False
    if is_constant:
        return 0
    # The error of Gauss's rule, and that of rates that do not commute.
    needed = max(change, (jumps**3 * change) ** 0.25) / precision.error**0.25
    steps = max(min(needed, change / precision.finest), change / MAX_CHANGE)
    return int(steps) + 1 if steps < precision.max_steps else precision.max_steps


@jit(error_model="numpy")
def _node(steps: int, index: int) -> float:
    """Return a Gauss point's place in a span, from 0 to 1."""
    return (index // 2 + 0.5 + GAUSS_OFFSET * (2 * (index % 2) - 1)) / steps if steps else 0.5


@jit(error_model="numpy")
def _mixture(steps: int) -> tuple[float, float]:
    """Return the shares of a span for which a half-step takes its own Gauss point's rates and the other's."""
    return ((0.25 + GAUSS_OFFSET) / steps, (0.25 - GAUSS_OFFSET) / steps) if steps else (0.5, 0.5)


@jit(error_model="numpy")
def exposures(
    channels: np.ndarray, numbers: np.ndarray, start: float, end: float, ploidy: float, steps: int
) -> np.ndarray:
    """Return each channel's rate times the time for which it acts, a row for each constant step."""
    result, (own, other) = np.zeros((max(2 * steps, 1), len(channels))), _mixture(steps)
    for row in range(len(result)):
        time = start + _node(steps, row) * (end - start)
        for i in range(len(channels)):
            exposure = (end - start) * rate(channels[i], numbers, time, ploidy)
            result[row, i] += own * exposure
            result[row ^ 1 if steps else row, i] += other * exposure
    return result


@jit(error_model="numpy")
def add_exposure_adjoints(
    channels: np.ndarray,
    numbers: np.ndarray,
    start: float,
    end: float,
    ploidy: float,
    adjoints: np.ndarray,
    by_number: np.ndarray,
) -> tuple[float, float]:
    """Add adjoints of ``exposures`` to those of the numbers, and return those of the span's two ends."""
    steps, by_start, by_end = len(adjoints) // 2, 0.0, 0.0
    own, other = _mixture(steps)
    for row in range(len(adjoints)):
        place = _node(steps, row)
        time = start + place * (end - start)
        for i in range(len(channels)):
            adjoint = own * adjoints[row, i] + other * adjoints[row ^ 1 if steps else row, i]
            by_length = adjoint * rate(channels[i], numbers, time, ploidy)
            by_time = _add_rate_adjoints(
                channels[i], numbers, time, ploidy, adjoint * (end - start), by_number
            )
            by_start += by_time * (1 - place) - by_length
            by_end += by_time * place + by_length
    return by_start, by_end
