"""How much of each rate acts over a span of time, in steps of constant rates, and the gradient of that.

Changing sizes take fourth-order commutator-free Magnus steps: two constant halves, each a weighted
mean of the rates at two Gauss points.
"""

import math
from typing import NamedTuple

import numpy as np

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


@jit(error_model="numpy")
def _size(channel: np.ndarray, numbers: np.ndarray, time: float) -> tuple[float, float]:
    """Return a deme's size, and the share of its epoch that has elapsed."""
    start, end = numbers[channel[1]], numbers[channel[2]]
    if channel[0] == CONSTANT:
        return start, 0.0
    elapsed = (numbers[channel[3]] - time) / (numbers[channel[3]] - numbers[channel[4]])
    return (
        start + elapsed * (end - start) if channel[0] == LINEAR else start * (end / start) ** elapsed
    ), elapsed


@jit(error_model="numpy")
def rate(channel: np.ndarray, numbers: np.ndarray, time: float, ploidy: float) -> float:
    if channel[0] == CLOCK:
        return 1.0
    if channel[0] == MIGRATION:
        return numbers[channel[1]]
    return 1 / (ploidy * _size(channel, numbers, time)[0])


@jit(error_model="numpy")
def _add_rate_slopes(
    channel: np.ndarray, numbers: np.ndarray, time: float, ploidy: float, slope: float, by_number: np.ndarray
) -> float:
    """Add a slope by a channel's rate to those by the numbers, and return the slope by ``time``."""
    if channel[0] == MIGRATION:
        by_number[channel[1]] += slope
    if channel[0] < CONSTANT:
        return 0.0
    size, elapsed = _size(channel, numbers, time)
    by_size, start, end = -slope / (ploidy * size * size), numbers[channel[1]], numbers[channel[2]]
    is_linear = channel[0] == LINEAR
    by_number[channel[1]] += by_size * (1 - elapsed) * (1 if is_linear else size / start)
    by_number[channel[2]] += by_size * elapsed * (1 if is_linear else size / end)
    if channel[0] == CONSTANT:
        return 0.0
    by_elapsed = by_size * (end - start if is_linear else size * math.log(end / start))
    by_time = -by_elapsed / (numbers[channel[3]] - numbers[channel[4]])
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
def add_exposure_slopes(
    channels: np.ndarray,
    numbers: np.ndarray,
    start: float,
    end: float,
    ploidy: float,
    slopes: np.ndarray,
    by_number: np.ndarray,
) -> tuple[float, float]:
    """Add slopes by ``exposures`` to those by the numbers, and return the slopes by the span's two ends."""
    steps, by_start, by_end = len(slopes) // 2, 0.0, 0.0
    own, other = _mixture(steps)
    for row in range(len(slopes)):
        place = _node(steps, row)
        time = start + place * (end - start)
        for i in range(len(channels)):
            slope = own * slopes[row, i] + other * slopes[row ^ 1 if steps else row, i]
            by_length = slope * rate(channels[i], numbers, time, ploidy)
            by_time = _add_rate_slopes(channels[i], numbers, time, ploidy, slope * (end - start), by_number)
            by_start += by_time * (1 - place) - by_length
            by_end += by_time * place + by_length
    return by_start, by_end
