"""Solves time slices: chooses the resolution, runs the interpreter, and checks a solve with selection."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tsneural.demography import Sample, Slice
from tsneural.errors import InputError
from tsneural.sfs.solver import interpreter
from tsneural.sfs.solver.assembler import Assembly
from tsneural.sfs.solver.degrees import (
    BURN_IN_START,
    MAX_ENTRIES,
    Gathering,
    Inflows,
    PlannedStep,
    choose_plan,
    peak_entries,
)
from tsneural.sfs.solver.inbreeding import inbred
from tsneural.sfs.solver.strength import Strengths, plan_strengths, with_selection
from tsneural.sfs.spectra import rms_error

WORKING_BYTES = 1_000_000_000  # tangents go in groups that fit
BYTES_PER_ENTRY = 64
MAX_CACHED_PLANS = 64

# With selection, a solve stands once it is this near to the one a level coarser.
TOLERANCE = 1e-3
MAX_LEVEL = 5
MAX_BURN_IN_LEVEL = 3  # each level doubles the burn-in too
MAX_WORK = 10_000_000  # moments, doubled for each level
MAX_DEGREE_ALONE = 50_000
MAX_DEGREE = 3_000  # beside other demes, where a split takes dense matrices
ANCHOR_REACH = 1.3  # the most that selection may exceed the anchor's, if that is to set the degrees
BURN_IN = 16  # of several roots with selection, in mean coalescence times

_NO_STATE = np.empty((0, 0))


class _Needs(NamedTuple):
    """What one row of numbers asks of the degrees."""

    gathering: Gathering
    selected: frozenset[int] = frozenset()
    strengths: Sequence[Strengths] = ()
    burn_in: float = 0.0


class _Resolution(NamedTuple):
    assembly: Assembly
    level: int
    burn_in: float = 0.0


class Program:
    """The solve of one cut into slices, for any numbers that keep its order of events.

    Each level of ``refinement`` doubles the time steps and raises the degrees by a quarter.
    """

    def __init__(self, slices: Sequence[Slice], sample_sizes: Sequence[int], refinement: int = 0) -> None:
        self.shape = tuple(n + 1 for n in sample_sizes)
        self._sample_sizes, self._refinement = sample_sizes, refinement
        self._roots = roots = slices[0]
        self._selection = {e.selection for piece in slices for e in piece.epochs if e.selection is not None}
        self._inbred = [
            event
            for piece in slices
            for event in piece.events
            if isinstance(event, Sample) and event.inbreeding is not None
        ]
        # Selection ties all moments together, so several roots reach their steady state by running.
        self._burns_in = len(roots.demes) > 1 and any(e.selection is not None for e in roots.epochs)
        if self._burns_in:
            slices = [roots._replace(events=()), roots._replace(start=BURN_IN_START), *slices[1:]]
        self._slices = slices
        self._plans: dict[tuple[int, Gathering], list[PlannedStep]] = {}
        self._inflows = Inflows(self._plan(0, ()), sample_sizes)
        self._assemblies: dict[object, Assembly] = {}
        self._neutral: tuple[Gathering, _Resolution] | None = None
        self._last_check: tuple[object, _Resolution] | None = None

    def solve(self, numbers: np.ndarray, anchor: np.ndarray | None = None) -> np.ndarray:
        """Return the flat spectrum per unit of mutation rate, then its tangents, one to a row.

        ``numbers`` has the values in row 0, then their tangents. Time steps and degrees suit the values or,
        to keep them fixed so that the result is smooth, the numbers in the single row of ``anchor``.
        """
        anchor = numbers[:1] if anchor is None else anchor
        if self._selection and (selected := frozenset(i for i in self._selection if numbers[:, i].any())):
            counts = self._solve_selected(numbers, anchor, selected)
        else:
            gathering, last = self._inflows.gathering(anchor), self._neutral
            if last is None or last[0] != gathering:
                last = self._neutral = gathering, self._resolution(self._refinement, _Needs(gathering))
            counts = self._run(last[1], numbers, anchor)
        if counts is None:
            raise InputError(
                "the solver cannot handle values this extreme; check the model's units, and look for "
                "sizes near zero or for very fast migration over a very long time"
            )
        for axis, _, index in self._inbred:
            if numbers[:, index].any():
                spectra = inbred(counts.reshape(-1, *self.shape), axis, numbers[:, index])
                counts = np.ascontiguousarray(spectra).reshape(len(counts), -1)
                interpreter.apply_floor(counts)
        return counts

    def _run(self, resolution: _Resolution, numbers: np.ndarray, anchor: np.ndarray) -> np.ndarray | None:
        assembly, level, burn_in = resolution
        at_once = max(2, WORKING_BYTES // (BYTES_PER_ENTRY * assembly.peak_entries))
        if len(numbers) > at_once:
            result = np.empty((len(numbers), math.prod(self.shape)))
            for first in range(1, len(numbers), at_once - 1):
                rows = [0, *range(first, min(first + at_once - 1, len(numbers)))]
                if (part := self._run(resolution, numbers[rows], anchor)) is None:
                    return None
                result[rows] = part
            return result
        state = _NO_STATE
        if len(self._roots.demes) > 1:
            from tsneural.sfs.solver.equilibrium import joint_equilibrium  # loads scipy.sparse

            lengths = assembly.first_shape[: len(self._roots.demes)]
            state = joint_equilibrium(self._roots, lengths, sum(self._sample_sizes), numbers)
            numbers, anchor = self._with_burn_in(numbers, burn_in), self._with_burn_in(anchor, burn_in)
        counts, solved = interpreter.run(
            assembly.code, assembly.pool, assembly.first_shape, state, numbers, anchor, 2.0**level
        )
        return assembly.in_sample_order(counts) if solved else None

    def _with_burn_in(self, numbers: np.ndarray, duration: float) -> np.ndarray:
        extended = np.column_stack([numbers, numbers[:, self._roots.end]])
        extended[0, BURN_IN_START] += duration
        return np.ascontiguousarray(extended)

    def _solve_selected(
        self, numbers: np.ndarray, anchor: np.ndarray, selected: frozenset[int]
    ) -> np.ndarray | None:
        needs = self._needs(numbers[:1], selected)
        is_anchored = not np.array_equal(anchor, numbers[:1])
        if is_anchored:
            anchored = self._needs(anchor, selected)
            is_anchored = all(
                strength <= ANCHOR_REACH * theirs.get(deme, 0)
                for own, theirs in zip(needs.strengths, anchored.strengths, strict=True)
                for deme, strength in own.items()
            )
            anchor, needs = (anchor, anchored) if is_anchored else (numbers[:1], needs)
        key, last = (anchor.tobytes(), selected), self._last_check
        if last and last[0] == key:
            return self._run(last[1], numbers, anchor)
        resolution, counts = self._check(anchor, needs)
        if self._refinement:
            resolution = self._resolution(resolution.level + self._refinement, needs)
        self._last_check = key, resolution
        if self._refinement or is_anchored or len(numbers) > 1:
            return self._run(resolution, numbers, anchor)
        return counts

    def _needs(self, row: np.ndarray, selected: frozenset[int]) -> _Needs:
        gathering, burn_in = self._inflows.gathering(row), 0.0
        if self._burns_in:
            from tsneural.sfs.solver.equilibrium import longest_pair_time

            burn_in = BURN_IN * longest_pair_time(self._roots, row)
            row = self._with_burn_in(row, burn_in)
        strengths = plan_strengths(self._plan(0, ()), sum(self._sample_sizes), row[0].tolist(), selected)
        return _Needs(gathering, selected, strengths, burn_in)

    def _check(self, row: np.ndarray, needs: _Needs) -> tuple[_Resolution, np.ndarray]:
        """Return the first resolution whose spectrum agrees with the level below, and that spectrum."""
        coarse = None
        for level in range((MAX_BURN_IN_LEVEL if self._burns_in else MAX_LEVEL) + 1):
            resolution = self._resolution(level, needs, MAX_WORK >> level)
            if level == 0:
                coarse = self._run(self._resolution(-1, needs), row, row)
            fine = self._run(resolution, row, row)
            if fine is not None and coarse is not None and rms_error(coarse[0], fine[0]) < TOLERANCE:
                return resolution, fine
            coarse = fine
        raise InputError(
            "selection is too strong for the solver to resolve: its solves do not converge, as when it "
            "keeps alleles polymorphic almost for ever; use weaker selection, or h between 0 and 1"
        )

    def _plan(self, level: int, gathering: Gathering) -> list[PlannedStep]:
        plan = self._plans.get((level, gathering))
        if plan is None:
            if len(self._plans) >= MAX_CACHED_PLANS:
                self._plans.clear()
            plan = self._plans[level, gathering] = choose_plan(
                self._slices, self._sample_sizes, level, gathering
            )
        return plan

    def _resolution(self, level: int, needs: _Needs, limit: int = MAX_ENTRIES) -> _Resolution:
        plan = self._plan(max(level, 0), needs.gathering)
        if needs.selected:
            plan = with_selection(plan, needs.strengths, level)
            _require_affordable(plan, limit)
        key = needs.selected, *(degree for step in plan for degree in step.degrees.values())
        assembly = self._assemblies.get(key)
        if assembly is None:
            if len(self._assemblies) > MAX_LEVEL:
                self._assemblies.clear()
            assembly = self._assemblies[key] = Assembly(plan, self._sample_sizes, needs.selected)
        return _Resolution(assembly, level, needs.burn_in * 2.0**level)


def _require_affordable(plan: Sequence[PlannedStep], limit: int) -> None:
    is_alone = all(len(step.degrees) == 1 for step in plan)
    highest = max(max(step.degrees.values()) for step in plan)
    if peak_entries(plan) > limit or highest > (MAX_DEGREE_ALONE if is_alone else MAX_DEGREE):
        raise InputError(
            f"selection is too strong for the solver to resolve in this model: it needs "
            f"{peak_entries(plan):,} moments, up to degree {highest:,}; use weaker selection (what counts is "
            "2 N s in the largest deme), fewer demes at once or smaller samples"
        )
