"""What a fit needs of a model: its parameters, and from their values a spectrum and its Jacobian."""

import abc
from collections.abc import Sequence
from typing import Any, Self

import demes
import numpy as np

from tsneural.data import Observed
from tsneural.demography.model import Inequalities
from tsneural.errors import InputError
from tsneural.inference.units import Units


class SpectrumSource(abc.ABC):
    """An expected spectrum as a function of parameters. Fits move in logarithms, so none is negative.

    A parameter that the user knows as negative is held as its distance from one of its bounds.
    """

    names: list[str]
    values: np.ndarray  # the first guess, all above 0
    lower: np.ndarray
    upper: np.ndarray
    limits: Inequalities  # every rule on the values, the bounds included
    samples: dict[str, int]  # genomes on each of the data's axes, by name
    refinement: int = 0
    origins: np.ndarray | None = None  # the user's values are origins + signs * values
    signs: np.ndarray | float = 1.0
    difference_step = 1e-5  # in logs, across which Jacobians differ by more than their noise
    has_graph = True

    @abc.abstractmethod
    def solve(self, values: np.ndarray, directions: np.ndarray, anchor: np.ndarray | None) -> np.ndarray:
        """Return the flat, unfolded spectrum per unit of uL, then its derivative along each direction.

        Solves that share an ``anchor`` must differ smoothly. Values that cannot be solved raise
        ``InputError``.
        """

    @abc.abstractmethod
    def identity(self) -> object:
        """Return all that the spectrum depends on, with a stable ``repr``, for checkpoints."""

    @abc.abstractmethod
    def units(self, values: np.ndarray, free: np.ndarray, *, relative: bool) -> Units:
        """Return the parameters' units. They are ``relative`` in a fit without uL."""

    @abc.abstractmethod
    def root_size(self, values: np.ndarray) -> float:
        """Return the size that theta refers to."""

    @abc.abstractmethod
    def graph(self, values: np.ndarray) -> demes.Graph: ...

    def to_yaml(self, values: np.ndarray) -> str:
        return demes.dumps(self.graph(values))

    @property
    def model(self) -> Any:
        """What ``Fit.model`` and ``Posterior.model`` hold."""
        return ShownModel(self)

    def shown(self, values: np.ndarray) -> np.ndarray:
        """Return values (along the last axis) as the user knows them. Any past our own stay as they are."""
        if self.origins is None:
            return values
        own, others = np.split(values, [len(self.names)], axis=-1)
        return np.concatenate([self.origins + self.signs * own, others], axis=-1)

    def inner(self, values: np.ndarray) -> np.ndarray:
        """Return the inverse of ``shown``."""
        if self.origins is None:
            return values
        own, others = np.split(values, [len(self.names)], axis=-1)
        return np.concatenate([self.signs * (own - self.origins) + 0.0, others], axis=-1)

    def refined(self) -> Self:
        """Return this source at the next level of resolution; an exact one returns itself."""
        return self

    def on(self, data: Observed) -> Self:
        """Return this source for a projection of its data."""
        raise InputError("this model cannot be projected")

    def outside_errors(self, values: np.ndarray) -> np.ndarray | None:
        """Return the spectrum's change (rows) with each independent error in estimates that it rests on."""
        return None

    def migration_rates(self) -> list[int]:
        """Return the parameters that are known to be rates of migration."""
        return []

    def has_ties(self, values: np.ndarray) -> bool:
        """Return whether a derivative is hidden at exactly these values, so that a start must be nudged."""
        return False

    def neural_log_likelihoods(self, values: np.ndarray, data: Observed, uL: float | None) -> np.ndarray:
        """Return a network's log-likelihood at each row of values, and NaN outside its domain."""
        return np.full(len(values), np.nan)


class ShownModel:
    """The part of a ``Model`` that results use, for any source, in the user's values."""

    def __init__(self, source: SpectrumSource) -> None:
        self._source, self.names, self.values = source, source.names, source.shown(source.values)
        self.lower, self.upper = np.sort(source.shown(np.array([source.lower, source.upper])), axis=0)

    def allows(self, values: np.ndarray) -> Any:
        return ~self._source.limits.broken(self._source.inner(values)).any(axis=-1)

    def graph(self, values: np.ndarray) -> demes.Graph:
        return self._source.graph(self._source.inner(np.asarray(values, dtype=float)))

    def to_yaml(self, values: np.ndarray) -> str:
        return self._source.to_yaml(self._source.inner(np.asarray(values, dtype=float)))


def stacked_limits(*parts: Inequalities) -> Inequalities:
    offsets, matrices, strict, reasons = zip(*parts, strict=True)
    return Inequalities(
        np.concatenate(offsets), np.vstack(matrices), np.concatenate(strict), sum(map(tuple, reasons), ())
    )


def bound_limits(
    names: Sequence[str], lower: np.ndarray, upper: np.ndarray, origins: np.ndarray, signs: np.ndarray
) -> Inequalities:
    """Return the limits that bounds alone set, worded in the user's values."""
    rows = []
    for name, unit, origin, sign, *ends in zip(
        names, np.eye(len(names)), origins, signs, lower, upper, strict=True
    ):
        for side, bound in zip((1, -1), ends, strict=True):
            if bound < np.inf:
                which = "below its lower" if side * sign > 0 else "above its upper"
                reason = f"{name} must not be {which} bound, {origin + sign * bound:g}"
                rows.append((-side * bound, side * unit, reason))
    offset, matrix, reasons = zip(*rows, strict=True) if rows else ((), (), ())
    return Inequalities(
        np.array(offset), np.reshape(matrix, (len(rows), len(names))), np.zeros(len(rows), bool), reasons
    )
