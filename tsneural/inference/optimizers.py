"""Rules that turn the Stein direction into a step. Steps are in units of the posterior's own SD."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from tsneural.errors import InputError
from tsneural.inference.autodiff import double_precision
from tsneural.inference.schedules import Schedule

DEFAULT_LEARNING_RATE = 0.15
DEFAULT_MOMENTUM = 0.7

Stepper = Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclasses.dataclass(frozen=True)
class Optimizer(abc.ABC):
    """An optax optimiser whose ``learning_rate`` is a number or a schedule."""

    learning_rate: Schedule

    @abc.abstractmethod
    def _transformation(self, optax: Any) -> Any:
        """Return the optax transformation, at a learning rate of 1."""


@dataclasses.dataclass(frozen=True)
class Adam(Optimizer):
    """Adam: the running mean of the direction, over its running root mean square.

    Args:
        learning_rate: a number or a schedule, in posterior SDs.
        beta1: the share of the running mean that each step keeps.
        beta2: the same for the running mean square.
        epsilon: added to the divisor, to keep it from zero.

    Example:
        >>> graph.svgd(times, optimizer=tsneural.Adam(0.05))
    """

    learning_rate: Schedule = 0.05
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8

    def _transformation(self, optax: Any) -> Any:
        return optax.adam(1.0, b1=self.beta1, b2=self.beta2, eps=self.epsilon)


@dataclasses.dataclass(frozen=True)
class SGDMomentum(Optimizer):
    """Steps along the direction, with momentum.

    Args:
        learning_rate: a number or a schedule, in posterior SDs.
        momentum: the share of the last step that the next one keeps.

    Example:
        >>> graph.svgd(times, optimizer=tsneural.SGDMomentum(0.1, momentum=0.5))
    """

    learning_rate: Schedule = DEFAULT_LEARNING_RATE
    momentum: float = DEFAULT_MOMENTUM

    def _transformation(self, optax: Any) -> Any:
        return optax.sgd(1.0, momentum=self.momentum)


@dataclasses.dataclass(frozen=True)
class RMSprop(Optimizer):
    """RMSprop: the direction, over its running root mean square.

    Args:
        learning_rate: a number or a schedule, in posterior SDs.
        decay: the share of the running mean square that each step keeps.
        epsilon: added to the divisor, to keep it from zero.

    Example:
        >>> graph.svgd(times, optimizer=tsneural.RMSprop(0.01))
    """

    learning_rate: Schedule = 0.01
    decay: float = 0.99
    epsilon: float = 1e-8

    def _transformation(self, optax: Any) -> Any:
        return optax.rmsprop(1.0, decay=self.decay, eps=self.epsilon)


@dataclasses.dataclass(frozen=True)
class Adagrad(Optimizer):
    """Adagrad: the direction, over the root of its summed squares.

    Args:
        learning_rate: a number or a schedule, in posterior SDs.
        epsilon: added to the divisor, to keep it from zero.

    Example:
        >>> graph.svgd(times, optimizer=tsneural.Adagrad(0.1))
    """

    learning_rate: Schedule = 0.1
    epsilon: float = 1e-8

    def _transformation(self, optax: Any) -> Any:
        return optax.adagrad(1.0, eps=self.epsilon)


def start(optimizer: Any, particles: np.ndarray) -> tuple[Stepper, Schedule]:
    """Return a function from particles and their direction to a step, and the rate to multiply it by."""
    if optimizer is None:
        return _momentum(particles), DEFAULT_LEARNING_RATE
    import jax
    import optax

    if isinstance(optimizer, Optimizer):
        transformation, rate = optimizer._transformation(optax), optimizer.learning_rate
    elif isinstance(optimizer, optax.GradientTransformation):
        transformation, rate = optimizer, 1.0
    else:
        raise InputError(f"optimizer must be like Adam(0.05), or an optax optimiser, not {optimizer!r}")
    update = jax.jit(transformation.update)
    with double_precision():
        state = transformation.init(jax.numpy.asarray(particles))

    def step(particles: np.ndarray, direction: np.ndarray) -> np.ndarray:
        nonlocal state
        with double_precision():
            change, state = update(-direction, state, particles)  # optax descends
        return np.asarray(change)

    return step, rate


def _momentum(particles: np.ndarray) -> Stepper:
    """The default, in NumPy: loading optax would take longer than most fits."""
    velocity = np.zeros_like(particles)

    def step(_: np.ndarray, direction: np.ndarray) -> np.ndarray:
        velocity[:] = DEFAULT_MOMENTUM * velocity + direction
        return velocity

    return step
