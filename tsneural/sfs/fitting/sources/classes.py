"""Two classes of loci that share a history, but not its migration or its effective sizes.

    spectrum = (1 - share) spectrum of the first class + share * spectrum of the second

Barriers to gene flow lower migration at some loci, and linked selection lowers every size by one factor.
Each class has the same mutation rate, so the share is one of sequence, not of SNPs.
"""

import copy
from collections.abc import Sequence
from typing import Self

import demes
import numpy as np

from tsneural.data import Observed
from tsneural.demography.model import Inequalities
from tsneural.errors import InputError
from tsneural.inference.units import PROPORTION, Units
from tsneural.sfs.fitting.sources.base import SpectrumSource, bound_limits, stacked_limits
from tsneural.sfs.fitting.sources.graphs import DemesSource

SUFFIX = "_class2"
SHARE, SIZE_FACTOR = "share" + SUFFIX, "size" + SUFFIX
FIRST_GUESS = 0.3  # of the share, and of each value of the second class over that of the first
MIN_SIZE_FACTOR = 1e-3
MARK = "# Classes: "


class ClassesSource(SpectrumSource):
    """The first class's parameters, then the second's own, its size factor if it has one, and its share."""

    def __init__(self, first: SpectrumSource, differences: str | Sequence[str]) -> None:
        self._first, count = first, len(first.names)
        self._own, ordered, self._is_resized = _parse(first, differences)
        extra = [*[SIZE_FACTOR] * self._is_resized, SHARE]
        self.names = [*first.names, *(first.names[i] + SUFFIX for i in self._own), *extra]
        if len(set(self.names)) < len(self.names):
            raise InputError(f"names that end in {SUFFIX} are those of the second class; rename yours")
        copied, ones = [*range(count), *self._own], np.ones(len(extra))
        self.lower = np.append(first.lower[copied], [*[MIN_SIZE_FACTOR] * self._is_resized, 0])
        self.upper = np.append(first.upper[copied], ones)
        self.values = np.append(first.values[copied], FIRST_GUESS * ones)
        self.samples, self.has_graph = first.samples, first.has_graph
        self.refinement, self.difference_step = first.refinement, first.difference_step
        if first.origins is not None:
            self.origins = np.append(first.origins[copied], 0 * ones)
            self.signs = np.append(np.broadcast_to(first.signs, count)[copied], ones)
        self._second = np.arange(count)  # where the second class finds each of its values
        self._second[self._own] = count + np.arange(len(self._own))
        unit, lowered = np.eye(len(self.names)), self._second[ordered]
        self.values[lowered] -= (1 - FIRST_GUESS) * (self.values - self.lower)[lowered]
        tail = slice(-len(extra), None)
        bounds = bound_limits(extra, self.lower[tail], self.upper[tail], 0 * ones, ones)
        limits, is_own = first.limits, first.limits.matrix[:, self._own].any(axis=1)
        reasons = [f"{reason}, in the second class" for reason in np.compress(is_own, limits.reasons)]
        self.limits = stacked_limits(
            limits._replace(matrix=limits.matrix @ unit[:count]),
            Inequalities(
                limits.offset[is_own],
                limits.matrix[is_own] @ unit[self._second],
                limits.strict[is_own],
                tuple(reasons),
            ),
            bounds._replace(matrix=bounds.matrix @ unit[tail]),
            # Without an order the classes could swap, and every interval would span both.
            Inequalities(
                np.zeros(len(ordered)),
                unit[ordered] - unit[lowered],
                np.zeros(len(ordered), bool),
                tuple(f"{self.names[i]}{SUFFIX} must not be above {self.names[i]}" for i in ordered),
            ),
        )

    def solve(self, values: np.ndarray, directions: np.ndarray, anchor: np.ndarray | None) -> np.ndarray:
        share = values[-1]
        if not 0 <= share <= 1 or (self._is_resized and not values[-2] > 0):
            raise InputError(f"{SHARE} must lie between 0 and 1, and {SIZE_FACTOR} above 0")
        first, second = (self._class(is_second, values, directions, anchor) for is_second in (False, True))
        rows = (1 - share) * first + share * second
        rows[1:] += np.outer(directions[:, -1], second[0] - first[0])
        return rows

    def _class(
        self, is_second: bool, values: np.ndarray, directions: np.ndarray, anchor: np.ndarray | None
    ) -> np.ndarray:
        columns, solve = self._second if is_second else np.arange(len(self._second)), self._first.solve
        if is_second and self._is_resized:
            assert isinstance(self._first, DemesSource)
            columns, solve = np.append(columns, len(values) - 2), self._first.solve_resized
        moves = np.append(True, directions[:, columns].any(axis=1))
        solved = solve(
            values[columns], directions[moves[1:]][:, columns], None if anchor is None else anchor[columns]
        )
        rows = np.zeros((len(moves), solved.shape[1]))
        rows[moves] = solved
        return rows

    def identity(self) -> object:
        return self._first.identity(), self.names

    def units(self, values: np.ndarray, free: np.ndarray, *, relative: bool) -> Units:
        count = len(self._second)
        units = self._first.units(values[:count], free[free < count], relative=relative)
        copied = [*range(count), *self._own]
        stored, shown = (tuple(labels[i] for i in copied) for labels in (units.stored, units.shown))
        units = units._replace(stored=stored, shown=shown, factors=tuple(units.factors[i] for i in copied))
        return units.extended(*["of the first class's"] * self._is_resized, PROPORTION)

    def root_size(self, values: np.ndarray) -> float:
        return self._first.root_size(values[: len(self._second)])

    def graph(self, values: np.ndarray) -> demes.Graph:
        graph = self._first.graph(values[: len(self._second)])
        graph.description = f"{graph.description}\nThis is {self._remark(values)}.".lstrip()
        return graph

    def to_yaml(self, values: np.ndarray) -> str:
        lines = self._first.to_yaml(values[: len(self._second)]).splitlines(keepends=True)
        kept = [line for line in lines if not line.startswith(MARK)]
        return "".join([f"{MARK}this is {self._remark(values)}.\n", *kept])

    def _remark(self, values: np.ndarray) -> str:
        return f"the history of the first of two classes of loci, {1 - values[-1]:.1%} of the sequence"

    def _with_first(self, first: SpectrumSource) -> Self:
        other = copy.copy(self)
        other._first, other.samples, other.refinement = first, first.samples, first.refinement
        return other

    def refined(self) -> Self:
        return self._with_first(self._first.refined())

    def on(self, data: Observed) -> Self:
        return self._with_first(self._first.on(data))

    def has_ties(self, values: np.ndarray) -> bool:
        return any(map(self._first.has_ties, (values[: len(self._second)], values[self._second])))


def _parse(first: SpectrumSource, differences: str | Sequence[str]) -> tuple[list[int], list[int], bool]:
    """Return the parameters that differ, those of them that are lower, and whether all sizes differ."""
    words = [word.strip() for word in differences.split(",")] if isinstance(differences, str) else differences
    if not isinstance(words, Sequence) or not words:
        raise InputError(
            "locus_classes must be 'migration', 'size', or a list of those or of parameter names"
        )
    own, ordered, is_resized = [], [], False
    for word in words:
        if word in first.names:
            own.append(first.names.index(word))
        elif word == "migration":
            ordered = [i for i in first.migration_rates() if first.lower[i] < first.upper[i]]
            if not ordered:
                raise InputError("no parameter is known to be a migration rate; name those that differ")
        elif word == "size":
            if not isinstance(first, DemesSource):
                raise InputError(
                    "a function hides its sizes; name the parameters that differ, or fit a Model"
                )
            is_resized = True
        else:
            raise InputError(
                f"locus_classes names {word!r}; choose from migration, size, {', '.join(first.names)}"
            )
    if fixed := [first.names[i] for i in own if first.lower[i] == first.upper[i]]:
        raise InputError(f"{fixed[0]} is fixed, so it cannot differ between the classes")
    return sorted({*own, *ordered}), ordered if ordered or is_resized else own[:1], is_resized
