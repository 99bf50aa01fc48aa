"""A model's log-likelihood on one spectrum, as a function of its parameters."""

import copy
import dataclasses
import numbers
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tsneural.data import Observed
from tsneural.demography.model import Inequalities
from tsneural.errors import InputError
from tsneural.inference.units import PROPORTION, Units
from tsneural.sfs.fitting.sources import SpectrumSource
from tsneural.sfs.fitting.sources.base import stacked_limits
from tsneural.sfs.likelihood import PoissonLikelihood

MISID = "p_misid"
MISID_GUESS = 0.02
MAX_MISID = 0.5
MAX_JACOBIAN_ENTRIES = 200_000_000


class Evaluation(NamedTuple):
    """The model at ``values``: its expected counts, and the derivatives of their logarithms (rows)."""

    values: np.ndarray
    log_likelihood: float
    expected: np.ndarray
    jacobian: np.ndarray
    uL: float


class Objective:
    """Values are the source's, then the misidentified share if ``misid`` is not None.

    Without ``uL`` each spectrum is scaled to the data's total, which gives the multinomial likelihood.
    """

    # If Jacobians are approximate: an objective whose are not, and its evaluation near the optimum.
    exact: tuple[Objective, Evaluation] | None = None

    def __init__(
        self,
        source: SpectrumSource,
        data: Observed,
        *,
        uL: float | None,
        misid: float | None,
        fixed: Mapping[str, float],
    ) -> None:
        self.source, self.data, self.uL = source, data, uL
        self.likelihood = PoissonLikelihood(data)
        self.names, self.lower, self.upper = list(source.names), source.lower, source.upper
        self.start, limits, self._count = source.values.copy(), source.limits, len(source.names)
        if misid is not None:
            check_misid_is_visible(data)
            if MISID in self.names:
                raise InputError(f"{MISID} is the name of the misidentified share; rename that parameter")
            self.names.append(MISID)
            self.start = np.append(self.start, misid)
            self.lower, self.upper = np.append(self.lower, 0), np.append(self.upper, MAX_MISID)
            limits = _with_misid(limits)
        for name, value in fixed.items():
            if name not in self.names:
                raise InputError(f"cannot fix {name}: the parameters are {', '.join(self.names)}")
            place = self.names.index(name)
            is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
            self.start[place] = self.inner(np.full(len(self.names), value if is_number else np.nan))[place]
            if not 0 <= self.start[place] < np.inf:
                raise InputError(f"{name} must be fixed at a finite number, 0 or more, not {value!r}")
        if misid is not None and not (0 <= self.start[-1] <= 1 if MISID in fixed else 0 < misid < MAX_MISID):
            raise InputError(f"the misidentified share must lie between 0 and {MAX_MISID}")
        self.free = np.array([i for i, name in enumerate(self.names) if name not in fixed], dtype=int)
        movable = limits.matrix[:, self.free].any(axis=1)
        self.limits = Inequalities(*(np.asarray(part)[movable] for part in limits))  # type: ignore[arg-type]
        if len(self.names) * data.values.size > MAX_JACOBIAN_ENTRIES:
            raise InputError(
                f"{len(self.names)} parameters times {data.values.size:,} entries is over the limit of "
                f"{MAX_JACOBIAN_ENTRIES:,} for a fit; project the spectrum to smaller samples"
            )

    def identity(self) -> tuple[object, ...]:
        """Return all that the log-likelihood and its limits depend on."""
        data = self.data.values, self.data.mask, self.data.folded
        return self.source.identity(), *data, self.uL, self.start, self.free

    def shown(self, values: np.ndarray) -> np.ndarray:
        """Return values (along the last axis) as the user knows them, which may be negative."""
        return self.source.shown(values)

    def inner(self, values: np.ndarray) -> np.ndarray:
        return self.source.inner(values)

    @property
    def signs(self) -> np.ndarray:
        """The derivative of each shown value in ours."""
        return np.sign(np.diff(self.shown(np.outer([0, 1], np.ones(len(self.names)))), axis=0)[0])

    def units(self, values: np.ndarray) -> Units:
        free = self.free[self.free < self._count]
        units = self.source.units(values[: self._count], free, relative=self.uL is None)
        return units.extended(*[PROPORTION] * (len(values) - self._count))

    def refined(self) -> Objective:
        """Return this objective at the next level of resolution."""
        finer = copy.copy(self)
        finer.source = self.source.refined()
        return finer

    def beyond(self, index: int, side: int, values: np.ndarray) -> Objective:
        """Return this objective with one parameter kept at or above (side 1) or below (-1) its value."""
        other = copy.copy(self)
        other.lower, other.upper = self.lower.copy(), self.upper.copy()
        (other.lower if side > 0 else other.upper)[index] = values[index]
        row = side * np.eye(len(values))[[index]]
        other.limits = _with_rows(self.limits, [-side * values[index]], row, ["held for a profile"])
        return other

    def with_counts(self, counts: np.ndarray) -> Objective:
        """Return this objective on another spectrum of the same shape, mask and folding."""
        other = copy.copy(self)
        other.data = dataclasses.replace(self.data, values=counts, blocks=None, contrasts=None)
        other.likelihood = PoissonLikelihood(other.data)
        return other

    def on(self, data: Observed) -> Objective:
        """Return this objective on a projection of its data."""
        other = copy.copy(self)
        other.source, other.data, other.likelihood = self.source.on(data), data, PoissonLikelihood(data)
        return other

    def evaluate(
        self, values: np.ndarray, directions: np.ndarray | None = None, anchor: np.ndarray | None = None
    ) -> Evaluation:
        """Solve at ``values``, with derivatives along the rows of ``directions``. Invalid values raise."""
        count = self._count
        directions = np.empty((0, len(values))) if directions is None else directions
        rows = self.source.solve(
            values[:count], directions[:, :count], None if anchor is None else anchor[:count]
        )
        return self.score(values, rows, directions)

    def score(self, values: np.ndarray, rows: np.ndarray, directions: np.ndarray) -> Evaluation:
        """Score a flat spectrum per unit of uL (row 0) and its derivatives along ``directions``."""
        has_misid = len(values) > self._count
        visible = self.likelihood.visible(rows, values[-1] if has_misid else 0.0)
        expected, jacobian = visible[0], visible[1:]
        if has_misid and len(jacobian):
            jacobian += np.outer(directions[:, -1], self.likelihood.flipped(rows[0]))
        uL = self.uL
        drift = 0.0 if uL else jacobian.sum(axis=1, keepdims=True) / expected.sum()
        uL = uL or self.likelihood.total / expected.sum()
        jacobian = jacobian / expected - drift
        expected = uL * expected
        return Evaluation(values, float(self.likelihood(expected)), expected, jacobian, uL)

    def attempt(
        self, values: np.ndarray, directions: np.ndarray | None = None, anchor: np.ndarray | None = None
    ) -> Evaluation | None:
        """Evaluate, or return None for values that are not allowed or cannot be solved."""
        if self.limits.broken(values).any():
            return None
        try:
            return self.evaluate(values, directions, anchor)
        except InputError:
            return None

    def in_logs(self, values: np.ndarray, anchor: np.ndarray | None = None) -> Evaluation:
        """Evaluate with derivatives in the logarithms of the free parameters."""
        return self.evaluate(values, np.diag(values)[self.free], anchor)

    def gradient(self, point: Evaluation) -> np.ndarray:
        return point.jacobian @ (self.likelihood.counts - point.expected)

    def outside_changes(self, point: Evaluation) -> np.ndarray | None:
        """Return the change in the expected counts (rows) with each of the source's outside errors."""
        values = point.values
        if (errors := self.source.outside_errors(values[: self._count])) is None:
            return None
        return point.uL * self.likelihood.visible(errors, values[-1] if len(values) > self._count else 0.0)

    def moved(self, values: np.ndarray, log_step: np.ndarray) -> np.ndarray:
        """Return the values after a step in the logarithms of the free ones, clipped to their bounds."""
        moved, free = values.copy(), self.free
        moved[free] = np.clip(values[free] * np.exp(log_step), self.lower[free], self.upper[free])
        return moved

    def log_margins(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each limit as ln(positive terms / negative terms), with gradients in the logs.

        Bounds and orderings are exactly linear in this form. A limit with no negative term is infinite.
        """
        terms = np.column_stack([self.limits.matrix * values, self.limits.offset])
        positive, negative = np.maximum(terms, 0), np.maximum(-terms, 0)
        with np.errstate(divide="ignore", invalid="ignore"):
            above, below = positive.sum(axis=1, keepdims=True), negative.sum(axis=1, keepdims=True)
            return np.log(above / below)[:, 0], (positive / above - negative / below)[:, self.free]


def check_misid_is_visible(data: Observed) -> None:
    if data.folded:
        raise InputError("a folded spectrum says nothing of ancestral misidentification; do not fit it")


def _with_misid(limits: Inequalities) -> Inequalities:
    matrix = np.pad(limits.matrix, ((0, 0), (0, 1)))
    rows = np.outer([1, -1], np.eye(matrix.shape[1])[-1])
    reasons = [f"{MISID} must not be negative", f"{MISID} must not be above {MAX_MISID}"]
    return _with_rows(limits._replace(matrix=matrix), [0, MAX_MISID], rows, reasons)


def _with_rows(
    limits: Inequalities, offset: list[float], rows: np.ndarray, reasons: list[str]
) -> Inequalities:
    return stacked_limits(
        limits, Inequalities(np.array(offset), rows, np.zeros(len(rows), bool), (*reasons,))
    )
