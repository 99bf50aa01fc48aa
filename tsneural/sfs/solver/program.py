"""Compiles time slices into a program for the interpreter, and runs it."""

import math
from collections.abc import Container, Sequence

import numpy as np

from tsneural.demography.slices import Slice
from tsneural.errors import InputError
from tsneural.sfs.solver import basis, interpreter
from tsneural.sfs.solver.degrees import Degrees, Mix, PlannedStep, plan_degrees, sample_label

MAX_SAMPLE_SIZE = 20_000
MAX_ENTRIES = 30_000_000  # of the spectrum, and of the moments held at any time
# Larger models plan for fewer lineages moving between demes, as long as that shrinks them.
COMFORTABLE_ENTRIES = 250_000
MOVED_SHARES = (1.0, 0.7, 0.5, 0.35, 0.25)
BOOST_PER_REFINEMENT = 1.25
WORKING_BYTES = 1_000_000_000  # tangents go in groups that fit
BYTES_PER_ENTRY = 64

_NO_STATE = np.empty((0, 0))


def _entries(degrees: Degrees) -> int:
    return math.prod(degree + 1 for degree in degrees.values())


def _peak_entries(plan: Sequence[PlannedStep]) -> int:
    return max(_entries(stage.degrees) for stage in plan)


def _choose_plan(slices: Sequence[Slice], sample_sizes: Sequence[int], refinement: int) -> list[PlannedStep]:
    if max(sample_sizes) > MAX_SAMPLE_SIZE or math.prod(n + 1 for n in sample_sizes) > MAX_ENTRIES:
        raise InputError(
            f"a spectrum of {' x '.join(map(str, sample_sizes))} genomes is too large: the limits are "
            f"{MAX_SAMPLE_SIZE:,} genomes a deme and {MAX_ENTRIES:,} entries; project to smaller samples"
        )
    plans: dict[float, list[PlannedStep]] = {}
    for share in MOVED_SHARES:
        plans[share] = plan_degrees(slices, sample_sizes, moved_share=share, boost=1)
        if _peak_entries(plans[share]) <= COMFORTABLE_ENTRIES:
            break
    moved_share, plan = min(plans.items(), key=lambda item: _peak_entries(item[1]))
    if _peak_entries(plan) > MAX_ENTRIES:
        widest = max((step.degrees for step in plan), key=_entries)
        raise InputError(
            f"this model is too large for memory: {len(widest)} demes and samples at once need "
            f"{_entries(widest):,} moments, over the limit of {MAX_ENTRIES:,}; use smaller samples, or fewer "
            "demes at once (unsampled ones count)"
        )
    for level in range(refinement, 0, -1):
        boost = BOOST_PER_REFINEMENT**level
        finer = plan_degrees(slices, sample_sizes, moved_share=min(moved_share * boost, 1), boost=boost)
        if _peak_entries(finer) <= MAX_ENTRIES:
            return finer
    return plan


class Program:
    """The solve of one cut into slices, for any numbers that keep its order of events.

    Each level of ``refinement`` doubles the time steps and raises the degrees by a quarter.
    """

    def __init__(self, slices: Sequence[Slice], sample_sizes: Sequence[int], refinement: int = 0) -> None:
        plan = _choose_plan(slices, sample_sizes, refinement)
        self.shape = tuple(n + 1 for n in sample_sizes)
        self._step_factor = 2**refinement
        self._roots = slices[0] if len(slices[0].demes) > 1 else None
        assembler = _Assembler(plan, sample_sizes)
        self._code = np.array(assembler.code, dtype=np.int64)
        self._pool = np.concatenate(assembler.pool)
        self._first_shape = np.array(assembler.first_shape, dtype=np.int64)
        self._rows_at_once = max(2, WORKING_BYTES // (BYTES_PER_ENTRY * assembler.peak_entries))
        held = sorted(range(len(sample_sizes)), key=lambda axis: assembler.axis_of[sample_label(axis)])
        self._held_shape = (-1, *(self.shape[axis] for axis in held))
        self._transposition = None if held == sorted(held) else (0, *(np.argsort(held) + 1).tolist())

    def solve(self, numbers: np.ndarray, anchor: np.ndarray | None = None) -> np.ndarray:
        """Return the flat spectrum per unit of mutation rate, then its tangents, one to a row.

        ``numbers`` has the values in row 0, then their tangents. The time steps suit the values or, to
        keep them fixed so that the result is smooth, the numbers in the single row of ``anchor``.
        """
        if len(numbers) > self._rows_at_once:
            result = np.empty((len(numbers), math.prod(self.shape)))
            for first in range(1, len(numbers), self._rows_at_once - 1):
                rows = [0, *range(first, min(first + self._rows_at_once - 1, len(numbers)))]
                result[rows] = self.solve(numbers[rows], anchor)
            return result
        state = _NO_STATE
        if self._roots is not None:
            from tsneural.sfs.solver.equilibrium import joint_equilibrium  # loads scipy.sparse

            lengths = self._first_shape[: len(self._roots.demes)]
            state = joint_equilibrium(self._roots, lengths, sum(self.shape) - len(self.shape), numbers)
        anchor = numbers[:1] if anchor is None else anchor
        counts, solved = interpreter.run(
            self._code, self._pool, self._first_shape, state, numbers, anchor, self._step_factor
        )
        if not solved:
            raise InputError(
                "the solver cannot handle values this extreme; check the model's units, and look for "
                "sizes near zero or for very fast migration over a very long time"
            )
        if self._transposition is None:
            return counts
        return counts.reshape(self._held_shape).transpose(self._transposition).reshape(len(counts), -1)


class _Assembler:
    """Walks the plan forward, giving each deme an axis and writing the instructions."""

    def __init__(self, plan: Sequence[PlannedStep], sample_sizes: Sequence[int]) -> None:
        self.code: list[int] = []
        self.pool: list[np.ndarray] = []
        self._offsets: dict[int, tuple[int, np.ndarray]] = {}  # holding an array keeps its id unique
        self._pool_size = 0
        roots, degrees = plan[0]
        assert isinstance(roots, Slice)
        self.axis_of = {deme: axis for axis, deme in enumerate(roots.demes)}
        self._lengths = [degrees[deme] + 1 for deme in roots.demes]
        self._lengths += [1] * (max(len(stage.degrees) for stage in plan) - len(roots.demes))
        self.first_shape = list(self._lengths)
        self.peak_entries = math.prod(self._lengths)
        if len(roots.demes) == 1:
            self._emit(interpreter.ROOT, 0, self._lengths[0], roots.epochs[0].start_size)
        for step, degrees in plan[1:]:
            if isinstance(step, Mix):
                self._mix(step, degrees)
            else:
                self._evolve(step, degrees)
        self._keep_only([sample_label(axis) for axis in range(len(sample_sizes))])
        for axis, sample_size in enumerate(sample_sizes):
            label = sample_label(axis)
            self._transform(label, basis.to_counts(self._degree(label), sample_size))

    def _degree(self, label: int) -> int:
        return self._lengths[self.axis_of[label]] - 1

    def _emit(self, kind: int, *arguments: int) -> None:
        self.code += [kind, len(arguments) + 2, *arguments]

    def _pooled(self, array: np.ndarray) -> int:
        if id(array) not in self._offsets:
            self._offsets[id(array)] = self._pool_size, array
            self._pool_size += array.size
            self.pool.append(array.reshape(-1))
        return self._offsets[id(array)][0]

    def _set_length(self, label: int, length: int) -> None:
        self._lengths[self.axis_of[label]] = length
        self.peak_entries = max(self.peak_entries, math.prod(self._lengths))

    def _transform(self, label: int, matrix: np.ndarray) -> None:
        self._emit(interpreter.TRANSFORM, self.axis_of[label], len(matrix), self._pooled(matrix))
        self._set_length(label, len(matrix))

    def _resize(self, label: int, degree: int) -> None:
        if degree != self._degree(label):
            self._transform(label, basis.resize(self._degree(label), degree))

    def _keep_only(self, labels: Container[int]) -> None:
        for label in [label for label in self.axis_of if label not in labels]:
            self._resize(label, 0)
            del self.axis_of[label]

    def _evolve(self, piece: Slice, degrees: Degrees) -> None:
        assert piece.start is not None
        self._keep_only(degrees)
        for label, degree in degrees.items():
            self._resize(label, degree)
        arguments = [piece.start, piece.end, len(piece.demes)]
        for deme, epoch in zip(piece.demes, piece.epochs, strict=True):
            arguments += [self.axis_of[deme], epoch.start_time or 0, *epoch[1:]]
        for dest, source, rate in piece.flows:
            arguments += [self.axis_of[dest], self.axis_of[source], rate]
        self._emit(interpreter.EVOLVE, *arguments)

    def _mix(self, mix: Mix, degrees: Degrees) -> None:
        dest, source, proportions = mix
        self._keep_only({source, *degrees} - (set() if proportions else {dest}))
        if not proportions and source not in degrees:
            self.axis_of[dest] = self.axis_of.pop(source)
            return
        if not proportions:
            self.axis_of[dest] = min(set(range(len(self._lengths))) - set(self.axis_of.values()))
        dest_nodes = degrees[dest] if proportions else 0
        source_nodes = degrees[dest] + degrees.get(source, 0)
        if proportions:
            self._transform(dest, basis.to_point_masses(self._degree(dest), dest_nodes))
        self._transform(source, basis.to_point_masses(self._degree(source), source_nodes))
        nodes = [self._pooled(basis.gauss_nodes(degree)[0]) for degree in (dest_nodes, source_nodes)]
        axes = self.axis_of[dest], self.axis_of[source]
        self._emit(interpreter.MIX, *axes, degrees[dest] + 1, *nodes, *proportions)
        self._set_length(dest, degrees[dest] + 1)
        self._transform(source, basis.from_point_masses(source_nodes, degrees.get(source, 0)))
