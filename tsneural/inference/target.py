"""The log posterior in free coordinates."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tsneural.errors import InputError
from tsneural.inference.autodiff import Differentiated
from tsneural.inference.likelihood import Likelihood
from tsneural.inference.priors import Prior, PriorLike, wide_prior
from tsneural.inference.progress import StageBar
from tsneural.inference.space import Space, parameter_index

MAX_BATCH = 512  # bounds the memory of an engine's intermediate arrays


def priors_by_position(prior: PriorLike, names: Sequence[str]) -> list[Any]:
    """Return each parameter's own prior, or None where it has none."""
    if isinstance(prior, Mapping):
        chosen = {parameter_index(names, key): entry for key, entry in prior.items()}
        entries = [chosen.get(i) for i in range(len(names))]
    elif isinstance(prior, Sequence) and not isinstance(prior, str):
        entries = list(prior)
        if len(entries) != len(names):
            raise InputError(f"prior lists {len(entries)} entries, but there are {len(names)} parameters")
    else:
        entries = [None if is_joint(prior) else prior] * len(names)
    for entry in entries:
        if entry is not None and not callable(entry):
            raise InputError(f"a prior must be like LogGaussPrior(ci=[1, 10]), or a function, not {entry!r}")
    return entries


def is_joint(prior: PriorLike) -> bool:
    """Return whether a prior is one function of the whole parameter vector."""
    return callable(prior) and not isinstance(prior, Prior)


class JointPrior:
    """The priors of all free parameters. Those without one get a wide one around ``guess``, if given."""

    def __init__(self, prior: PriorLike, space: Space, guess: np.ndarray | None) -> None:
        self._named: list[tuple[int, Prior]] = []
        self._functions: list[Differentiated] = []
        if callable(prior) and is_joint(prior):
            self._functions.append(Differentiated(prior))
            return
        entries = priors_by_position(prior, space.names)
        for i, group, lower, upper in zip(space.free, space.spread, space.lower, space.upper, strict=True):
            entry = next((entries[j] for j in np.flatnonzero(group) if entries[j] is not None), None)
            if isinstance(entry, Prior):
                self._named.append((i, entry))
            elif entry is not None:
                self._functions.append(Differentiated(_OfOne(entry, i)))
            elif guess is not None:
                self._named.append((i, wide_prior(guess[i], lower, upper)))

    def __call__(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, gradients = np.zeros(len(points)), np.zeros_like(points)
        for i, prior in self._named:
            values += prior.log_density(points[:, i])
            gradients[:, i] = prior.derivative(points[:, i])
        for function in self._functions:
            value, gradient = function.value_and_gradient(points)
            values, gradients = values + value, gradients + gradient
        return values, gradients


@dataclasses.dataclass(frozen=True)
class _OfOne:
    function: Callable[[Any], Any]
    index: int

    def __call__(self, point: Any) -> Any:
        return self.function(point[self.index])


@dataclasses.dataclass(frozen=True)
class Target:
    """The prior times the likelihood to the power ``weight``. Points that are not allowed get -inf.

    With ``exact``, values come from the exact likelihood and gradients from the approximate one.
    Without ``jacobian`` the density is that of the parameters, not of their coordinates.
    """

    likelihood: Likelihood
    prior: JointPrior
    space: Space
    allows: Callable[[np.ndarray], np.ndarray] | None = None
    weight: float = 1.0
    exact: bool = False
    jacobian: bool = True
    bar: StageBar = dataclasses.field(default_factory=StageBar)

    def value(self, coordinates: np.ndarray) -> np.ndarray:
        return self._evaluate(coordinates, with_gradient=False)[0]

    def value_and_gradient(self, coordinates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._evaluate(coordinates, with_gradient=True)

    def allowed(self, coordinates: np.ndarray) -> np.ndarray:
        allowed = self.space.in_range(coordinates)
        if self.allows is not None:
            allowed[allowed] = self.allows(self.space.points(coordinates[allowed]))
        return allowed

    def _evaluate(self, coordinates: np.ndarray, with_gradient: bool) -> tuple[np.ndarray, np.ndarray]:
        values, gradients = np.full(len(coordinates), -np.inf), np.zeros_like(coordinates)
        allowed = np.flatnonzero(self.allowed(coordinates))
        for first in range(0, len(allowed), MAX_BATCH):
            rows = allowed[first : first + MAX_BATCH]
            with np.errstate(all="ignore"):  # wild points overflow, and are then dropped
                values[rows], gradients[rows] = self._batch(coordinates[rows], with_gradient)
            self.bar.update(len(rows))
        self.bar.update(len(coordinates) - len(allowed))
        failed = ~(np.isfinite(values) & np.isfinite(gradients).all(axis=1))
        values[failed], gradients[failed] = -np.inf, 0
        return values, gradients

    def _batch(self, coordinates: np.ndarray, with_gradient: bool) -> tuple[np.ndarray, np.ndarray]:
        points = self.space.points(coordinates)
        values, gradients = self.prior(points)
        if self.weight:
            value_alone = self.likelihood.exact if self.exact else self.likelihood.value
            if with_gradient or value_alone is None:
                likelihoods, scores = self.likelihood.value_and_gradient(points)
                gradients = gradients + self.weight * scores
            if value_alone is not None and (self.exact or not with_gradient):
                likelihoods = value_alone(points)
            values = values + self.weight * likelihoods
        derivatives, log_derivatives = self.space.stretch(coordinates)
        gradients = gradients @ self.space.spread.T * derivatives
        if self.jacobian:
            return values + np.log(np.abs(derivatives)).sum(axis=1), gradients + log_derivatives
        return values, gradients
