"""Turns a plan into instructions for the interpreter."""

import math
from collections.abc import Container, Sequence

import numpy as np

from tsneural.demography import Epoch, Slice
from tsneural.sfs.solver import basis, interpreter
from tsneural.sfs.solver.degrees import Degrees, Mix, PlannedStep, sample_label
from tsneural.sfs.solver.rates import NEUTRAL


class Assembly:
    """Walks the plan forward, giving each deme an axis and writing the instructions.

    Selection acts in the epochs whose coefficient has its index in ``selected``.
    """

    def __init__(
        self, plan: Sequence[PlannedStep], sample_sizes: Sequence[int], selected: Container[int]
    ) -> None:
        self._selected = selected
        self._code: list[int] = []
        self._pool: list[np.ndarray] = []
        self._offsets: dict[int, tuple[int, np.ndarray]] = {}  # holding an array keeps its id unique
        self._pool_size = 0
        roots, degrees = plan[0]
        assert isinstance(roots, Slice)
        self._axis_of = {deme: axis for axis, deme in enumerate(roots.demes)}
        self._lengths = [degrees[deme] + 1 for deme in roots.demes]
        self._lengths += [1] * (max(len(stage.degrees) for stage in plan) - len(roots.demes))
        self.first_shape = np.array(self._lengths, dtype=np.int64)
        self.peak_entries = math.prod(self._lengths)
        if len(roots.demes) == 1:
            self._emit(interpreter.ROOT, self._lengths[0], *self._row(roots.demes[0], roots.epochs[0]))
        for step, degrees in plan[1:]:
            if isinstance(step, Mix):
                self._mix(step, degrees)
            else:
                self._evolve(step, degrees)
        self._keep_only([sample_label(axis) for axis in range(len(sample_sizes))])
        for axis, sample_size in enumerate(sample_sizes):
            label = sample_label(axis)
            self._truncate(label, min(self._degree(label), sample_size))
            self._transform(label, basis.to_counts(self._degree(label), sample_size))
        self.code, self.pool = np.array(self._code, dtype=np.int64), np.concatenate(self._pool)
        self._offsets, self._pool = {}, []
        held = sorted(range(len(sample_sizes)), key=lambda axis: self._axis_of[sample_label(axis)])
        self._held_shape = (-1, *(sample_sizes[axis] + 1 for axis in held))
        self._transposition = None if held == sorted(held) else (0, *(np.argsort(held) + 1).tolist())

    def in_sample_order(self, counts: np.ndarray) -> np.ndarray:
        """Return the interpreter's flat spectra with their axes in the order of the samples."""
        if self._transposition is None:
            return counts
        return counts.reshape(self._held_shape).transpose(self._transposition).reshape(len(counts), -1)

    def _row(self, deme: int, epoch: Epoch) -> list[int]:
        is_selected = epoch.selection in self._selected
        coefficients = (epoch.selection or 0, epoch.dominance or 0) if is_selected else (NEUTRAL, NEUTRAL)
        return [self._axis_of[deme], epoch.start_time or 0, *epoch[1:5], *coefficients]

    def _degree(self, label: int) -> int:
        return self._lengths[self._axis_of[label]] - 1

    def _emit(self, kind: int, *arguments: int) -> None:
        self._code += [kind, len(arguments) + 2, *arguments]

    def _pooled(self, array: np.ndarray) -> int:
        if id(array) not in self._offsets:
            self._offsets[id(array)] = self._pool_size, array
            self._pool_size += array.size
            self._pool.append(array.reshape(-1))
        return self._offsets[id(array)][0]

    def _set_length(self, label: int, length: int) -> None:
        self._lengths[self._axis_of[label]] = length
        self.peak_entries = max(self.peak_entries, math.prod(self._lengths))

    def _transform(self, label: int, matrix: np.ndarray) -> None:
        self._emit(interpreter.TRANSFORM, self._axis_of[label], len(matrix), self._pooled(matrix))
        self._set_length(label, len(matrix))

    def _truncate(self, label: int, degree: int) -> None:
        assert degree <= self._degree(label)  # degrees never fall back in time
        if degree < self._degree(label):
            self._emit(interpreter.TRUNCATE, self._axis_of[label], degree + 1)
            self._set_length(label, degree + 1)

    def _keep_only(self, labels: Container[int]) -> None:
        for label in [label for label in self._axis_of if label not in labels]:
            self._truncate(label, 0)
            del self._axis_of[label]

    def _evolve(self, piece: Slice, degrees: Degrees) -> None:
        assert piece.start is not None
        self._keep_only(degrees)
        for label, degree in degrees.items():
            self._truncate(label, degree)
        arguments = [piece.start, piece.end, len(piece.demes)]
        for deme, epoch in zip(piece.demes, piece.epochs, strict=True):
            arguments += self._row(deme, epoch)
        for dest, source, rate in piece.flows:
            arguments += [self._axis_of[dest], self._axis_of[source], rate]
        self._emit(interpreter.EVOLVE, *arguments)

    def _mix(self, mix: Mix, degrees: Degrees) -> None:
        dest, source, proportions = mix
        self._keep_only({source, *degrees} - (set() if proportions else {dest}))
        if not proportions and source not in degrees:
            self._axis_of[dest] = self._axis_of.pop(source)
            return
        if not proportions:
            self._axis_of[dest] = min(set(range(len(self._lengths))) - set(self._axis_of.values()))
        dest_nodes = degrees[dest] if proportions else 0
        source_nodes = degrees[dest] + degrees.get(source, 0)
        if proportions:
            self._transform(dest, basis.to_point_masses(self._degree(dest), dest_nodes))
        self._transform(source, basis.to_point_masses(self._degree(source), source_nodes))
        nodes = [self._pooled(basis.gauss_nodes(degree)[0]) for degree in (dest_nodes, source_nodes)]
        axes = self._axis_of[dest], self._axis_of[source]
        self._emit(interpreter.MIX, *axes, degrees[dest] + 1, *nodes, *proportions)
        self._set_length(dest, degrees[dest] + 1)
        self._transform(source, basis.from_point_masses(source_nodes, degrees.get(source, 0)))
