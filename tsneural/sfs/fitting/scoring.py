"""Fisher scoring in the logarithms of the parameters, damped, within linear limits.

    step = argmax over s of  g.s - s.(F + damping I).s / 2,  subject to A s >= b

With D the Jacobian of ln(model), the gradient is g = D (data - model), and Fisher's information is
F = D diag(model) D'. The damping follows Marquardt (1963), SIAM Journal on Applied Mathematics 11:431;
the limits, Lawson and Hanson (1974), Solving Least Squares Problems, chapter 23.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tsneural.sfs.fitting.objective import Evaluation, Objective

MAX_LOG_STEP = 1.0
STRICT_MARGIN = 1e-6  # keeps the two sides of a strict inequality apart, in logs
MIN_DAMPING = 1e-7
MAX_CORRECTIONS = 3
MAX_STALLS = 4
PUSHING_GAIN = 0.01
# A climb is nearly there after a gain this small, if the next should be smaller still, on a peak this sharp.
LAST_GAIN, LEFT_OVER, SHARP = 0.5, 0.01, 4.0
MAX_LEAP, SMALL = 10.0, 1e-4  # no time or rate that is this small is slow


class Climb(NamedTuple):
    point: Evaluation  # with its Jacobian in logs
    converged: bool


def constrained_step(
    curvature: np.ndarray, gradient: np.ndarray, matrix: np.ndarray, floor: np.ndarray
) -> np.ndarray:
    """Maximise ``gradient @ s - s @ curvature @ s / 2`` subject to ``matrix @ s >= floor``."""
    step = np.linalg.solve(curvature, gradient)
    shortfall = floor - matrix @ step
    if shortfall.max() <= 0:
        return step
    from scipy.optimize import nnls  # slow to import, and many fits never meet a limit

    # Lawson and Hanson's least-distance problem, scaled so that its solution is of order 1.
    whitening = np.linalg.inv(np.linalg.cholesky(curvature)).T
    normals = matrix @ whitening
    lengths = np.linalg.norm(normals, axis=1)
    scale = (shortfall / lengths).max()
    system = np.vstack([normals.T, shortfall / scale]) / lengths
    target = np.eye(len(system))[-1]
    residual = system @ nnls(system, target, maxiter=30 * len(floor))[0] - target
    if residual[-1] > -1e-14:  # the limits contradict each other
        return np.zeros_like(step)
    return step - scale * whitening @ residual[:-1] / residual[-1]


def step_limits(
    objective: Objective, values: np.ndarray, margin: float, reach: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the ``matrix`` and ``floor`` that keep a step within the limits, and within ``reach``."""
    margins, gradients = objective.log_margins(values)
    near = np.isfinite(margins) & (margins < 2 * reach) & gradients.any(axis=1)
    box, floor = _box(len(objective.free)), (margin * objective.limits.strict - margins)[near]
    return np.concatenate([gradients[near], box]), np.concatenate([floor, [-reach] * len(box)])


@functools.cache
def _box(count: int) -> np.ndarray:
    return np.vstack([np.eye(count), -np.eye(count)])


def climb(
    objective: Objective,
    start: np.ndarray | Evaluation,
    *,
    tolerance: float,
    max_iterations: int,
    suffices: Callable[[float, float], bool] | None = None,
    needs_jacobian: bool = True,
) -> Climb:
    """Climb until the gain that a further step promises, or can be made to give, is under ``tolerance``.

    ``suffices`` may end the climb sooner, given the log-likelihood and the last step's gain. Unless it
    ``needs_jacobian``, a climb onto a sharp peak ends without the one that would only confirm the top.
    """
    point = start if isinstance(start, Evaluation) else objective.in_logs(start)
    if not len(objective.free):
        return Climb(point, True)
    damping, best, stalls, last_gain = None, point, 0, 0.0
    for _ in range(max_iterations):
        # Counts far above the model's curve the likelihood more than Fisher's weights know.
        information = point.jacobian * ((point.expected + objective.likelihood.counts) / 2) @ point.jacobian.T
        least = max(MIN_DAMPING, 1e-13 * information.trace())
        if damping is None:
            damping = 1e-3 * np.abs(objective.gradient(point)).max()
        better, damping = _improve(objective, point, information, max(damping, least), least, tolerance)
        better = better or _leap(objective, point, information, tolerance)
        if better is None:
            return Climb(point, True)
        gain = better.log_likelihood - point.log_likelihood
        is_nearly_there = not needs_jacobian and gain < LAST_GAIN and gain**2 < LEFT_OVER * last_gain
        if is_nearly_there and np.linalg.eigvalsh(information)[0] > max(SHARP, 10 * damping):
            return Climb(better, True)
        last_gain = gain
        # The step was judged on the old point's time steps. On a plateau its gain may be their error alone.
        reached = objective.attempt(better.values, np.diag(better.values)[objective.free])
        if reached and reached.log_likelihood > best.log_likelihood + tolerance / 10:
            if suffices and suffices(reached.log_likelihood, reached.log_likelihood - best.log_likelihood):
                return Climb(reached, False)
            best, stalls = reached, 0
        elif reached is None or (stalls := stalls + 1) > MAX_STALLS:
            return Climb(best, reached is not None)
        point = reached
    return Climb(point, False)


def _improve(
    objective: Objective,
    point: Evaluation,
    information: np.ndarray,
    damping: float,
    least: float,
    tolerance: float,
) -> tuple[Evaluation | None, float]:
    """Return a better point, if a step can find one, and the damping to use next."""
    gradient, unit = objective.gradient(point), np.eye(len(information))
    limits = step_limits(objective, point.values, STRICT_MARGIN, MAX_LOG_STEP)
    may_relax = is_first = True
    while True:
        curvature = information + damping * unit
        step = constrained_step(curvature, gradient, *limits)
        promised = gradient @ step - step @ information @ step / 2
        if not promised > tolerance:
            if not may_relax or damping <= least:
                return None, least
            if is_first:  # at the top no lesser damping promises more, so try the least at once
                boldest = constrained_step(information + least * unit, gradient, *limits)
                if not gradient @ boldest - boldest @ information @ boldest / 2 > tolerance:
                    return None, least
            damping, is_first = max(damping / 10, least), False
            continue
        best = point
        for _ in range(1 + MAX_CORRECTIONS):
            trial = objective.attempt(objective.moved(point.values, step), anchor=point.values)
            if trial is None:
                break
            best = max(best, trial, key=lambda candidate: candidate.log_likelihood)
            if best.log_likelihood - point.log_likelihood > 0.75 * promised:
                return best, damping / 5
            # Spectra cost far less than Jacobians, so follow a curved valley with the old Jacobian.
            pull = point.jacobian @ (objective.likelihood.counts - trial.expected)
            step = constrained_step(curvature, pull + information @ step, *limits)
        gained = best.log_likelihood - point.log_likelihood
        if gained > 0.1 * promised:
            return best, damping * (1 if gained > 0.3 * promised else 2)
        may_relax = False
        damping = max(4 * damping, 0.3 * promised / (step @ step + 1e-300))


def pushing(gradient: np.ndarray, information: np.ndarray) -> np.ndarray:
    """Return which parameters would gain by moving alone, on whatever scale suits them."""
    return gradient**2 > 2 * PUSHING_GAIN * information.diagonal()


def _leap(
    objective: Objective, point: Evaluation, information: np.ndarray, tolerance: float
) -> Evaluation | None:
    """Near zero or infinity a parameter has no gradient in logs, so step in itself or in its reciprocal."""
    gradient = objective.gradient(point)
    for i in np.flatnonzero(pushing(gradient, information)):
        step = np.zeros_like(gradient)
        step[i] = np.sign(gradient[i]) * min(np.log1p(abs(gradient[i]) / max(information[i, i], 1e-300)), 20)
        # Vast times and rates are slow to solve, so leaps past the first guess are short.
        j = objective.free[i]
        step[i] = min(step[i], np.log(MAX_LEAP * max(max(objective.start[j], SMALL) / point.values[j], 1)))
        trial = objective.attempt(objective.moved(point.values, step))
        if trial and trial.log_likelihood > point.log_likelihood + tolerance:
            return trial
    return None
