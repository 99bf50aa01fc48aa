"""The time to the common ancestor of some samples, for batches of parameter values."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tsneural.demography import Timeline
from tsneural.errors import InputError
from tsneural.phasetype.demographic.lineages import Stage, stages
from tsneural.phasetype.demographic.spans import Precision
from tsneural.phasetype.demographic.sweep import PackedStages, pack, sweep, sweep_adjoints

MAX_CACHED_PROGRAMS = 64
NUDGE = 1e-13  # parts times that are equal by chance, where the cut would hide a derivative


class Process:
    """A timeline's coalescent. Its structure is worked out once for each order of events."""

    def __init__(self, timeline: Timeline, ploidy: float) -> None:
        self.timeline, self.ploidy = timeline, ploidy
        self._programs: dict[bytes, tuple[list[Stage], PackedStages]] = {}
        self.structure(timeline.numbers())  # refuses at once a state space past the limit

    def structure(self, numbers: np.ndarray) -> tuple[list[Stage], PackedStages]:
        key = self.timeline.order(numbers)
        if key not in self._programs:
            if len(self._programs) >= MAX_CACHED_PROGRAMS:
                self._programs.clear()
            samples = [np.array([[size]]) for size in self.timeline.sample_sizes]
            parts = stages(self.timeline.slices(numbers), samples)
            self._programs[key] = parts, pack(parts, self.ploidy)
        return self._programs[key]

    def readings(self, points: np.ndarray, knots: np.ndarray, precision: Precision) -> np.ndarray:
        """Return the sweep's readings at ascending times, with NaN for points that give no history."""
        readings = np.full((len(points), len(knots), 4), np.nan)
        for rows, numbers, parts, program in self._groups(points):
            readings[rows] = sweep(program, numbers, _entries(parts, numbers), knots, precision)
        return readings

    def gradients(
        self, points: np.ndarray, knots: np.ndarray, precision: Precision, adjoints: np.ndarray
    ) -> np.ndarray:
        """Map adjoints of each knot's mass and area to adjoints of the parameters."""
        gradients = np.zeros_like(points)
        nudged = points * (1 - NUDGE * np.arange(1, points.shape[1] + 1))
        for rows, numbers, parts, program in self._groups(nudged):
            entries = _entries(parts, numbers)
            by_number, by_entry = sweep_adjoints(program, numbers, entries, knots, precision, adjoints[rows])
            by_logs = np.split(by_entry * entries, program.jump_bounds[1:-1], axis=1)
            for part, by_log_entry in zip(parts, by_logs, strict=True):
                if part.jump.shares:
                    part.jump.add_adjoints(numbers, by_log_entry, by_number)
            gradients[rows] = by_number @ self.timeline.matrix
        return gradients

    def _groups(
        self, points: np.ndarray
    ) -> Iterator[tuple[list[int], np.ndarray, list[Stage], PackedStages]]:
        timeline = self.timeline
        numbers = timeline.offset + points @ timeline.matrix.T
        is_valid: Any = np.ones(len(points), bool)
        if timeline.model is not None:
            is_valid = ~timeline.model.validity.broken(points).any(axis=1)
        groups: dict[bytes, list[int]] = {}
        for row in np.flatnonzero(is_valid).tolist():
            groups.setdefault(timeline.order(numbers[row]), []).append(row)
        for rows in groups.values():
            try:
                structure = self.structure(numbers[rows[0]])
            except InputError:  # such as a sample outside its deme's life
                continue
            yield rows, numbers[rows], *structure


def _entries(parts: list[Stage], numbers: np.ndarray) -> np.ndarray:
    return np.hstack([part.jump.entries(numbers) for part in parts])
