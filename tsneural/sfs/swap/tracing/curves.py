"""Cuts sizes and rates that are any functions of time into spans that the solver knows.

Rates are those of migration, and coefficients of selection and dominance. A span ends where ln N(t), or a
rate as a share of its highest, leaves its chord by more than ``TOLERANCE`` (Douglas and Peucker 1973,
Can. Cartogr. 10:112).
"""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

_PROBES = np.linspace(0, 1, 129)  # closer than the hosts' own time steps usually are
GLANCE = 0.382
EXACT = 1e-10
TOLERANCE = 3e-4  # in log size, and in a rate as a share of its highest
MAX_RATE_CHANGE = 0.02  # within a span, as a share of the highest rate
LAST_HALVINGS = 4  # a spectrum follows strong selection at once, so the last spans are the shortest
MAX_HALVINGS = 18
MAX_POINTS = 4000

Curve = Callable[[Any], Sequence[Any]]  # from a time to every size, then every rate


class Span(NamedTuple):
    duration: float
    start_sizes: Sequence[float]
    end_sizes: Sequence[float]
    linear: Sequence[bool]
    rates: Sequence[float]


def tabulate(curve: Curve, times: np.ndarray) -> np.ndarray:
    """Return a row for each of the curve's values, in one call if the curve takes arrays."""
    checked = [0, len(times) // 3, -1]
    singles = np.array([curve(time) for time in times[checked].tolist()], dtype=float).T
    table = np.empty((len(singles), len(times)))
    with contextlib.suppress(TypeError, ValueError, IndexError):
        for row, values in zip(table, curve(times.copy()), strict=True):
            row[:] = values
        if (abs(table[:, checked] - singles) <= EXACT * abs(singles)).all():
            return table
    return np.array([curve(time) for time in times.tolist()], dtype=float).T


def glanced_span(curve: Curve, num_demes: int, start: float, end: float) -> Span | None:
    """Return the one span that a curve seems to be at three times, if it seems to be one."""
    first, inner, last = (curve(start + (end - start) * share) for share in (0.0, GLANCE, 1.0))
    if not first[num_demes:] == inner[num_demes:] == last[num_demes:]:
        return None
    linear = []
    for a, b, c in zip(first[:num_demes], inner, last, strict=False):
        linear.append(abs(a * (c / a) ** GLANCE - b) > EXACT * b)
        if linear[-1] and abs(a + (c - a) * GLANCE - b) > EXACT * b:
            return None
    return Span(end - start, first[:num_demes], last[:num_demes], linear, first[num_demes:])


def spans(curve: Curve, num_demes: int, start: float, end: float) -> Iterator[Span]:
    """Yield one span if sizes are exponential or linear and rates constant, else as many as needed."""
    times = start + (end - start) * _PROBES
    table = tabulate(curve, times)
    sizes, rates = table[:num_demes], table[num_demes:]
    if not (sizes.min() > 0 and np.isfinite(table).all()):
        raise ValueError("sizes must be positive and finite")
    is_exponential = _is_straight(np.log(sizes), 1.0)
    is_simple = is_exponential.all() or (is_exponential | _is_straight(sizes, sizes.max(axis=1))).all()
    if is_simple and (rates == rates[:, :1]).all():
        first, last = table[:, 0].tolist(), sizes[:, -1].tolist()
        yield Span(end - start, first[:num_demes], last, (~is_exponential).tolist(), first[num_demes:])
        return
    highest = np.maximum(abs(rates).max(axis=1, keepdims=True), 1e-300)

    def straighten(table: np.ndarray) -> np.ndarray:
        return np.vstack([np.log(table[:num_demes]), table[num_demes:] / highest])

    times, points = _refine(lambda times: straighten(tabulate(curve, times)), times, straighten(table))
    for left, right in _corners(times, points):
        change = points[:, right] - points[:, left]
        duration = times[right] - times[left]
        is_jump = duration < (end - start) * 2.0**-MAX_HALVINGS
        parts = 1 if is_jump else int(np.abs(change[num_demes:]).max(initial=0) / MAX_RATE_CHANGE) + 1
        edges = np.linspace(0, 1, parts + 1).tolist()
        if right == len(times) - 1 and change[num_demes:].any():
            edges[-1:-1] = [1 - 0.5**i / parts for i in range(1, LAST_HALVINGS + 1)]
        for low, high in itertools.pairwise(edges):
            before, middle, after = (points[:, left] + change * at for at in (low, (low + high) / 2, high))
            first, last = np.exp(before[:num_demes]).tolist(), np.exp(after[:num_demes]).tolist()
            mean_rates = (middle[num_demes:] * highest[:, 0]).tolist()
            yield Span(duration * (high - low), first, last, [False] * num_demes, mean_rates)


def _is_straight(rows: np.ndarray, scale: np.ndarray | float) -> np.ndarray:
    return abs(rows - rows[:, :1] - (rows[:, -1:] - rows[:, :1]) * _PROBES).max(axis=1) <= EXACT * scale


def _refine(
    measure: Callable[[np.ndarray], np.ndarray], times: np.ndarray, points: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Halve the intervals whose midpoints lie off their chords; this also closes in on jumps."""
    unsure = np.arange(len(times) - 1)
    for _ in range(MAX_HALVINGS):
        if not len(unsure):
            break
        middles = (times[unsure] + times[unsure + 1]) / 2
        found = measure(middles)
        is_off = abs(found - (points[:, unsure] + points[:, unsure + 1]) / 2).max(axis=0) > TOLERANCE
        places = unsure[is_off] + 1
        times, points = (
            np.insert(times, places, middles[is_off]),
            np.insert(points, places, found[:, is_off], axis=1),
        )
        if len(times) > MAX_POINTS or not np.isfinite(found).all():
            raise ValueError("sizes or rates change too wildly to follow")
        added = places + np.arange(len(places))
        unsure = np.sort(np.concatenate([added - 1, added]))
    return times, points


def _corners(times: np.ndarray, points: np.ndarray) -> Iterator[tuple[int, int]]:
    """Yield, in order, the ends of chords that pass within the tolerance of all points between them."""
    waiting = [(0, len(times) - 1)]
    while waiting:
        left, right = waiting.pop()
        shares = (times[left : right + 1] - times[left]) / (times[right] - times[left])
        chord = points[:, [left]] + (points[:, [right]] - points[:, [left]]) * shares
        gaps = abs(points[:, left : right + 1] - chord).max(axis=0)
        if gaps.max() <= TOLERANCE:
            yield left, right
        else:
            worst = left + int(gaps.argmax())
            waiting += [(worst, right), (left, worst)]
