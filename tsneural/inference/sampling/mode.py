"""Newton's method for the mode, and the curvature there.

Each step is H^-1 grad ln p, where H is minus the Hessian of ln p, from differences of gradients. At the
mode N(mode, H^-1) is Laplace's approximation (Tierney and Kadane 1986, JASA 81:82).
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tsneural.errors import InputError
from tsneural.inference.target import Target

MAX_ITERATIONS = 200
TOLERANCE = 1e-5  # of the log density
MAX_LOG_STEP = 2.0  # a bounded parameter changes by at most e**2 in one step
MAX_LOG_SD = 10.0
PROBE = 0.05  # in SDs
STEP_LENGTHS = np.array([1, 2, 0.4, 0.1, 1e-2, 1e-3, 1e-5])  # the first three usually suffice


class Mode(NamedTuple):
    """A peak. ``position + y @ axes`` has the covariance of Laplace's approximation if y is N(0, I)."""

    position: np.ndarray
    value: float
    axes: np.ndarray

    @property
    def log_mass(self) -> float:
        return self.value + float(np.linalg.slogdet(self.axes)[1])

    def whiten(self, coordinates: np.ndarray) -> np.ndarray:
        return (coordinates - self.position) @ np.linalg.inv(self.axes)


def find_modes(target: Target, starts: np.ndarray) -> list[Mode]:
    """Return the distinct peaks that these starts lead to, the one with most mass first."""
    usable = np.isfinite(target.value_and_gradient(starts)[0])
    if not usable.any():
        point = ", ".join(f"{value:g}" for value in target.space.points(starts[0]))
        raise InputError(
            f"the log density or its gradient is not finite at the start ({point}); check that the model "
            "can produce the data and that the prior allows these values, or start elsewhere"
        )
    modes: list[Mode] = []
    for start in starts[usable]:
        if mode := climb(target, start, known=modes):
            modes.append(mode)
    return sorted(modes, key=lambda mode: -mode.log_mass)


def climb(
    target: Target, position: np.ndarray, axes: np.ndarray | None = None, *, known: list[Mode] | None = None
) -> Mode | None:
    """Return the peak above ``position``, or None on coming within an SD of one that is ``known``."""
    bounded = target.space.bounded
    if axes is None:
        axes = np.diag(0.01 * np.where(bounded | (position == 0), 1, np.abs(position)))
    for iteration in range(MAX_ITERATIONS):
        if any(np.linalg.norm(mode.whiten(position)) < 1 for mode in known or ()):
            return None
        value, gradient, hessian = curvature(target, position, axes)
        axes, is_scaled = _rescale(axes, hessian, bounded)
        new_value, position = _improve(target, position, value, gradient, axes)
        gain, value = new_value - value, new_value
        if gain < TOLERANCE and (is_scaled or iteration > 20):
            break
    return Mode(position, value, axes)


def _improve(
    target: Target, position: np.ndarray, value: float, gradient: np.ndarray, axes: np.ndarray
) -> tuple[float, np.ndarray]:
    """Return the best value and position along Newton's step or, if a wall blocks that, along the wall."""
    step = _limited_step(axes, gradient, target.space.bounded)
    if gradient @ step < TOLERANCE:
        return value, position
    trials = position + STEP_LENGTHS[:3, None] * step
    values = target.value(trials)
    if values.max() <= value or values[0] == -np.inf:
        steps = [step, *_steps_along_wall(target, position, gradient, axes, step)]
        trials = position + np.vstack([STEP_LENGTHS[:, None] * step for step in steps])
        values = target.value(trials)
    return (values.max(), trials[values.argmax()]) if values.max() > value else (value, position)


def _steps_along_wall(
    target: Target, position: np.ndarray, gradient: np.ndarray, axes: np.ndarray, step: np.ndarray
) -> Iterator[np.ndarray]:
    """Yield Newton's steps with the blocked coordinates held still, or moving as one with another."""
    blocked = target.value(position + np.diag(step)) == -np.inf
    if not blocked.any():
        return
    free = np.eye(len(step))[~blocked]
    partnered = [free + np.outer(unit, blocked) for unit in np.eye(len(free))]
    for basis in (free, np.vstack([free, blocked]), *partnered):
        if len(basis):
            triangle = np.linalg.qr((basis @ np.linalg.inv(axes)).T).R
            yield _limited_step(np.linalg.solve(triangle.T, basis), gradient, target.space.bounded)


def curvature(target: Target, position: np.ndarray, axes: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """Return the value, the gradient, and the negative Hessian along ``axes``, from nearby gradients."""
    values, gradients = target.value_and_gradient(position + PROBE * np.vstack([0 * position, axes, -axes]))
    inside = np.isfinite(values[1:]).reshape(2, -1, 1)
    above, below = np.where(inside, gradients[1:].reshape(2, *axes.shape), gradients[0])
    sides = inside.sum(axis=0)
    hessian = (below - above) @ axes.T / (PROBE * np.maximum(sides, 1))
    hessian += np.diag((sides[:, 0] == 0) / PROBE**2)  # walls on both sides: the axis is too long
    return float(values[0]), gradients[0], (hessian + hessian.T) / 2


def _rescale(axes: np.ndarray, hessian: np.ndarray, bounded: np.ndarray) -> tuple[np.ndarray, bool]:
    """Return axes one SD long, and whether the old ones were near enough for their probes to be trusted."""
    strengths, directions = np.linalg.eigh(hessian)
    axes = directions.T @ axes
    longest = np.abs(axes * bounded).max(axis=1)
    strengths = np.maximum(np.abs(strengths), np.maximum((longest / MAX_LOG_SD) ** 2, 1e-4))
    return axes / np.sqrt(strengths)[:, None], bool((np.abs(np.log(strengths)) < 2).all())


def _limited_step(axes: np.ndarray, gradient: np.ndarray, bounded: np.ndarray) -> np.ndarray:
    """Return Newton's step, damped as Levenberg and Marquardt do until it is short enough."""
    pull, length = axes @ gradient, (axes * bounded) @ (axes * bounded).T
    step, damping = pull @ axes, 1e-3
    while np.abs(step * bounded).max() > MAX_LOG_STEP:
        step = np.linalg.solve(np.eye(len(pull)) + damping * length, pull) @ axes
        damping *= 3
    return step
