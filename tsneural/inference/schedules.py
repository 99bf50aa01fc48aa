"""Numbers that change over the iterations of SVGD."""

import math
import numbers
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from tsneural.errors import InputError, positive_number

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Schedule = float | Callable[[int], float]


class _Decay:
    label = ""

    def __init__(self, first: float, last: float, tau: float) -> None:
        self.first, self.last = value_at(first, 0, self.label), value_at(last, 0, self.label)
        self.tau = positive_number("tau", tau)

    def __call__(self, iteration: int) -> float:
        return self.last + (self.first - self.last) * math.exp(-iteration / self.tau)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.first:g}, {self.last:g}, tau={self.tau:g})"

    def plot(self, n_iterations: int | None = None, *, ax: "Axes | None" = None) -> "Axes":
        """Draw the schedule.

        Args:
            n_iterations: how far to draw it; by default five times ``tau``.
            ax: matplotlib axes to draw on; by default new ones.

        Returns:
            The axes.

        Example:
            >>> tsneural.ExpStepSize().plot(100)
        """
        import matplotlib.pyplot as plt

        ax = ax or plt.subplots(figsize=(4.5, 3), layout="constrained")[1]
        iterations = np.unique(np.linspace(0, n_iterations or math.ceil(5 * self.tau), 500).astype(int))
        ax.plot(iterations, [self(i) for i in iterations])
        ax.set(xlabel="iteration", ylabel=self.label)
        return ax


class ExpStepSize(_Decay):
    """A learning rate that decays exponentially.

    Args:
        first_step: the rate at the first iteration, in posterior SDs.
        last_step: the rate that it tends to.
        tau: iterations in which the gap between the two shrinks by a factor of e.

    Example:
        >>> graph.svgd(times, learning_rate=tsneural.ExpStepSize(0.2, 0.02, tau=30))
    """

    label = "step size"

    def __init__(self, first_step: float = 0.2, last_step: float = 0.02, tau: float = 50.0) -> None:
        super().__init__(first_step, last_step, tau)


class ExpRegularization(_Decay):
    """A weight of the moment penalty that decays exponentially.

    Args:
        first_reg: the weight at the first iteration.
        last_reg: the weight that it tends to.
        tau: iterations in which the gap between the two shrinks by a factor of e.

    Example:
        >>> graph.svgd(times, regularization=tsneural.ExpRegularization(1, 0, tau=10))
    """

    label = "regularization"

    def __init__(self, first_reg: float = 1.0, last_reg: float = 0.0, tau: float = 20.0) -> None:
        super().__init__(first_reg, last_reg, tau)


def value_at(schedule: Schedule, iteration: int, name: str) -> float:
    """Return a constant's or a schedule's value, refusing one that is negative or not finite."""
    value = schedule(iteration) if callable(schedule) else schedule
    if hasattr(value, "shape") and value.shape == ():  # as optax's schedules return
        value = float(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 <= value < math.inf:
        raise InputError(f"the {name} must be a finite number, 0 or more, or a schedule, not {value!r}")
    return float(value)
