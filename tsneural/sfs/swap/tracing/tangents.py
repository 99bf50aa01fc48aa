"""The derivatives of a traced function f(x) = g(x, S(n(x))), by the chain rule.

n maps parameters to the numbers of each history, S is the solver, and g is whatever the function then does
with the spectra. The solver's tangents are exact. n and g are cheap and free of the solver's error, so
their differences are good to about seven digits.
"""

import contextlib
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tsneural.sfs.swap.tracing.recording import Cut
from tsneural.sfs.swap.tracing.runs import TracedRun, Untraceable

STEP = 2.0**-22
NUDGE = 4 * STEP

Run = Callable[[np.ndarray, TracedRun], np.ndarray]  # from values to a flat spectrum


class Trace(NamedTuple):
    """One run: each history that it solved, their spectra, and its result."""

    cuts: list[Cut]
    numbers: list[np.ndarray]
    spectra: list[np.ndarray]
    result: np.ndarray

    @property
    def is_bare(self) -> bool:
        """Whether the result is one history's spectrum as it is."""
        return len(self.cuts) == 1 and np.array_equal(self.result[1:-1], self.spectra[0][1:-1])


class _Branched(Untraceable):
    """Nearby values describe another kind of history."""


def trace(run: Run, values: np.ndarray, anchor: Trace | None = None, level: int = 0) -> Trace:
    """Run on the solver, with the anchor's time steps wherever the histories are alike."""

    def answer(i: int, cut: Cut, numbers: np.ndarray) -> np.ndarray:
        return cut.solve(numbers[None], _mesh(anchor, i, cut), level)[0]

    return _answered(run, values, answer)


def histories(run: Run, values: np.ndarray) -> Trace:
    """Run without solving, on flat spectra."""
    return _answered(run, values, lambda _, cut, __: np.ones(math.prod(n + 1 for n in cut.sample_sizes)))


def _mesh(anchor: Trace | None, i: int, cut: Cut) -> np.ndarray | None:
    return anchor.numbers[i][None] if anchor and anchor.cuts[i : i + 1] == [cut] else None


def _answered(
    run: Run, values: np.ndarray, answer: Callable[[int, Cut, np.ndarray], np.ndarray], glances: bool = False
) -> Trace:
    found = Trace([], [], [], values)

    def solve(cut: Cut, numbers: np.ndarray) -> np.ndarray:
        found.spectra.append(answer(len(found.cuts), cut, numbers))
        found.cuts.append(cut)
        found.numbers.append(numbers)
        return found.spectra[-1].copy()

    return found._replace(result=run(values, TracedRun(solve, glances)))


def _replayed(run: Run, values: np.ndarray, cuts: list[Cut], spectra: list[np.ndarray]) -> Trace:
    def answer(i: int, cut: Cut, _: np.ndarray) -> np.ndarray:
        if cuts[i : i + 1] != [cut]:
            raise _Branched
        return spectra[i]

    for glances in (True, False):
        with contextlib.suppress(_Branched):
            if len((found := _answered(run, values, answer, glances)).cuts) == len(cuts):
                return found
    raise _Branched


def steps_along(directions: np.ndarray, scales: np.ndarray, step: float) -> np.ndarray:
    """Return how far to go along each direction for no value to move by over ``step`` times its scale."""
    return step / np.maximum(np.abs(directions / scales).max(axis=1, initial=0), 1e-100)


def linearised(
    run: Run, values: np.ndarray, directions: np.ndarray, scales: np.ndarray, anchor: Trace | None, level: int
) -> np.ndarray:
    """Return the flat spectrum, then its derivative along each direction.

    A rate of exactly zero, or two equal sizes, make a history of their own kind, which has no tangent for
    leaving it. The derivatives are then those of a point next to these values.
    """
    try:
        return _linearised(run, values, directions, scales, anchor, level)
    except _Branched:
        uneven = np.sqrt(np.arange(2, len(values) + 2)) * directions.any(axis=0)
        return _linearised(run, values + NUDGE * scales * uneven, directions, scales, anchor, level)


def _linearised(
    run: Run, values: np.ndarray, directions: np.ndarray, scales: np.ndarray, anchor: Trace | None, level: int
) -> np.ndarray:
    base, moving = trace(run, values, anchor, level), np.flatnonzero(directions.any(axis=1))
    rows = np.zeros((1 + len(directions), len(base.result)))
    rows[0] = base.result
    if not len(moving):
        return rows
    directions = directions[moving]
    steps, moved, is_bare = steps_along(directions, scales, STEP), [], base.is_bare
    for i, direction in enumerate(directions):
        try:
            nearby = _replayed(run, values + steps[i] * direction, base.cuts, base.spectra)
        except ValueError:  # past the edge of what the function takes, such as a proportion of 1
            steps[i] = -steps[i]
            nearby = _replayed(run, values + steps[i] * direction, base.cuts, base.spectra)
        moved.append(nearby.numbers)
        is_bare = is_bare and nearby.is_bare
    tangents = []
    for i, (cut, numbers) in enumerate(zip(base.cuts, base.numbers, strict=True)):
        derivatives = (np.array([each[i] for each in moved]) - numbers) / steps[:, None]
        tangents.append(cut.solve(np.vstack([numbers, derivatives]), _mesh(anchor, i, cut), level)[1:])
    if is_bare:
        rows[1 + moving] = tangents[0]
        return rows
    for i, (direction, step) in enumerate(zip(directions, steps, strict=True)):
        spectra = [spectrum + step * each[i] for spectrum, each in zip(base.spectra, tangents, strict=True)]
        nearby = _replayed(run, values + step * direction, base.cuts, spectra)
        if not all(map(np.array_equal, nearby.numbers, moved[i], strict=True)):
            raise Untraceable("builds one history from the spectrum of another")
        rows[1 + moving[i]] = (nearby.result - base.result) / step
    return rows
