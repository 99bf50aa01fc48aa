"""The time steps of a slice.

The edges lie at (1 - cos(pi i / n)) / 2 of its length, so steps are short at both ends. The count n comes
from the rates times the length, by a rule that was fitted to the errors on random models.
"""

import math

import numpy as np

from tsneural.jit import jit
from tsneural.sfs.solver.rates import (
    AXIS,
    DEST,
    DOMINANCE,
    LINEAR,
    NEUTRAL,
    RATE,
    SELECTION,
    drift_rates,
    steepest_selection,
)

MAX_STEPS = 100_000
SWEEP_STEP, SWEEP_LENGTH = 1.0, 15.0  # in units of 1 / s


@jit(error_model="numpy")
def time_mesh(
    numbers: np.ndarray, start: int, end: int, demes: np.ndarray, flows: np.ndarray, step_factor: float
) -> np.ndarray:
    """Return the steps' edges as shares of the slice, or none if it needs more than MAX_STEPS."""
    duration = numbers[0, start] - numbers[0, end]
    mixing = exchange = drift = growth = selection = advantage = 0.0
    # How far before and after the slice a linear change would reach size zero, as shares of the slice.
    zero_before = zero_after = np.inf
    first, last = np.empty(1), np.empty(1)
    for deme in demes:
        drift_rates(numbers, start, end, deme, 0.0, first)
        drift_rates(numbers, start, end, deme, 1.0, last)
        inflow = 0.0
        for flow in flows:
            if flow[DEST] == deme[AXIS]:
                inflow += numbers[0, flow[RATE]]
        exchange = max(exchange, min(mixing, duration * inflow))  # the second largest
        mixing = max(mixing, duration * inflow)
        drift = max(drift, 2 * duration * max(first[0], last[0]))
        growth = max(growth, abs(math.log(first[0] / last[0])))
        if deme[SELECTION] != NEUTRAL:
            s, h = numbers[0, deme[SELECTION]], numbers[0, deme[DOMINANCE]]
            selection = max(selection, duration * steepest_selection(s, h))
            advantage = max(advantage, min(2 * duration * max(h * s, (1 - h) * s), 1e12))
        if deme[LINEAR] and first[0] > last[0]:
            zero_before = min(zero_before, max(last[0] / (first[0] - last[0]), 1e-12))
        elif deme[LINEAR] and first[0] < last[0]:
            zero_after = min(zero_after, max(first[0] / (last[0] - first[0]), 1e-12))
    wanted = 1 + math.sqrt(mixing) + 0.75 * (mixing * drift) ** 0.25 + 0.3 * growth + 0.75 * math.log1p(drift)
    wanted += 0.8 * exchange  # the axes take turns, which biases two demes that both mix within a step
    if selection > 0:
        wanted += 0.75 * math.log1p(selection) + 0.5 * (mixing * selection) ** 0.25
        zero_after = min(zero_after, max(4 / selection, 1e-12))  # selection forgets all but the last steps
    # The bias grows with the ratio of the two rates, since the faster deme is then only passed through.
    evenly = min(0.5 * mixing**0.6 * exchange**0.4, 1.5 * mixing**0.25 * exchange**0.75)
    if not max(wanted, evenly) <= MAX_STEPS:
        return np.empty(0)
    count = math.ceil(step_factor * math.ceil(wanted if len(demes) > 1 else 2 * wanted))  # one deme is cheap
    edges, filled = np.zeros(count + math.ceil((evenly + 200) * step_factor)), 0
    ratio = 2 ** (1 / step_factor)  # the most that a linear size may change in a step
    for i in range(1, count + 1):
        target = (1 - math.cos(math.pi * i / count)) / 2
        while edges[filled] < target:
            now = edges[filled]
            longest = min((ratio - 1) * (zero_before + now), (1 - 1 / ratio) * (zero_after + 1 - now))
            if evenly > 1:
                longest = min(longest, 1 / (evenly * step_factor))
            if advantage > 1:  # sweeps that are still under way at the end must be followed
                reach = max(SWEEP_STEP, (advantage * (1 - now) - SWEEP_LENGTH) / 2)
                longest = min(longest, reach / (advantage * step_factor))
            filled += 1
            edges[filled] = min(now + longest, target)
    return edges[: filled + 1]
