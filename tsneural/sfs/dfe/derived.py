"""95% intervals of a function q of a fit's parameters, such as a mean or a share.

    ends = least and greatest q, subject to  2 (ln L at the optimum - ln L) <= 1.96^2 k

As for a parameter's profile, k is the factor by which linkage and the demography inflate q's variance. A q
in units of 2Ns also moves with the root's size N. That error is correlated with the parameters', and
it can cancel some of theirs, which lowers k; what it adds is added in quadrature.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from tsneural.sfs.fitting.objective import Objective
from tsneural.sfs.fitting.profile import Intervals
from tsneural.sfs.fitting.scoring import constrained_step
from tsneural.sfs.fitting.uncertainty import Z95, Uncertainty, fisher_information

Quantity = Callable[[np.ndarray, float], float]  # of the values, and of N over its estimate

STEP = 1e-6
MAX_LOG_MOVE = 20.0
MAX_LOG_ERROR, MAX_SHARE_ERROR = 2.0, 0.3  # the first step in a direction that the data cannot see
NUM_SIZES = 9
MIN_MOVE = 1e-4
MAX_ITERATIONS = 60
OVERSHOOT = 1.02  # of the drop, which SLSQP nears from either side


class ReferenceSize(NamedTuple):
    """N, the change in ln N with each of the demography's errors, and its lowest and highest far change."""

    value: float
    errors: np.ndarray
    reach: np.ndarray


class DerivedIntervals:
    """Its coordinates are parameters with an upper bound, which may vanish, and the others' logarithms."""

    def __init__(
        self, objective: Objective, uncertainty: Uncertainty, intervals: Intervals, size: ReferenceSize
    ) -> None:
        self._met = intervals.met
        self._objective, self._uncertainty, self._size = objective, uncertainty, size
        self._top, free = uncertainty.point, objective.free
        self._changes = objective.outside_changes(self._top)
        self._is_log = np.isinf(objective.upper[free])
        self._estimates = self._top.values[free]
        self._units = np.where(self._is_log, 1.0, objective.upper[free])
        self._rules = objective.limits.matrix[~objective.limits.strict]
        self._offsets = objective.limits.offset[~objective.limits.strict]
        self._information = fisher_information(
            objective.evaluate(self._top.values, self._chain(self._top.values))
        )

    def _values(self, move: np.ndarray) -> np.ndarray:
        values, growth = self._top.values.copy(), np.exp(move.clip(-MAX_LOG_MOVE, MAX_LOG_MOVE))
        values[self._objective.free] = np.where(
            self._is_log, self._estimates * growth, self._estimates + self._units * move
        )
        return values

    def _move(self, values: np.ndarray) -> np.ndarray:
        free = values[self._objective.free]
        return np.where(self._is_log, np.log(free / self._estimates), (free - self._estimates) / self._units)

    def _allowed(self, move: np.ndarray) -> np.ndarray:
        """Return the values after a move, drawn back towards the estimates as far as the rules ask."""
        top, values = self._top.values, self._values(move).clip(self._objective.lower, self._objective.upper)
        here, there = (self._offsets + self._rules @ each for each in (top, values))
        share = np.min(here[there < 0] / (here - there)[there < 0], initial=1.0)
        return values if share == 1 else top + (1 - 1e-9) * share * (values - top)

    def _chain(self, values: np.ndarray) -> np.ndarray:
        """Return the derivative of the values in each coordinate (rows)."""
        free = self._objective.free
        return np.eye(len(values))[free] * np.where(self._is_log, values[free], self._units)[:, None]

    def _slope(self, quantity: Quantity, values: np.ndarray) -> np.ndarray:
        here = quantity(values, 1.0)
        return np.array([quantity(values + STEP * row, 1.0) - here for row in self._chain(values)]) / STEP

    def ends(self, quantity: Quantity) -> tuple[float, float]:
        """Return the interval of a quantity that is on a scale where errors are roughly even."""
        values = self._top.values
        here, slope = quantity(values, 1.0), self._slope(quantity, values)
        inflation, added = self._inflation(
            quantity, slope * np.where(self._is_log, 1, self._estimates / self._units)
        )
        near = Z95**2 * self._size.errors @ self._size.errors
        shifts = np.sqrt(added * near + np.maximum(self._size.reach**2 - near, 0))
        factors = np.exp(np.linspace(-shifts[0], shifts[1], NUM_SIZES))  # a share may peak in between
        by_size = np.array([quantity(values, factor) - here for factor in factors])
        low, high = (
            here
            + side * math.hypot(self._furthest(quantity, side, slope, inflation), max(0, *(side * by_size)))
            for side in (-1, 1)
        )
        return low, high

    def _inflation(self, quantity: Quantity, slope: np.ndarray) -> tuple[float, float]:
        """Return k, and the share of N's variance that is left to add. The slope is in logs."""
        uncertainty, values = self._uncertainty, self._top.values
        inflation = uncertainty.inflation_of(slope[None]) if slope.any() else uncertainty.inflation
        by_size = (quantity(values, 1 + STEP) - quantity(values, 1 - STEP)) / (2 * STEP) * self._size.errors
        if not by_size.any() or self._changes is None or uncertainty.variability is None:
            return inflation, 1.0
        weights, pulls = uncertainty.inverse @ slope, self._changes @ self._top.jacobian.T
        own, extra = (
            weights @ uncertainty.variability @ weights,
            by_size @ (by_size - 2 * pulls[: len(by_size)] @ weights),
        )
        if extra < 0:
            return inflation * max(1 + extra / own, 1e-6), 0.0
        return inflation, extra / (by_size @ by_size)

    def _furthest(self, quantity: Quantity, side: int, slope: np.ndarray, inflation: float) -> float:
        """Return how far the quantity can move to one side."""
        objective, top = self._objective, self._top
        if not len(objective.free):
            return 0.0
        reach = np.where(self._is_log, MAX_LOG_ERROR, MAX_SHARE_ERROR)
        curvature = self._information / inflation + np.diag(reach**-2)
        # The region is about the unit ball in these.
        axes = Z95 * np.linalg.inv(np.linalg.cholesky(curvature))
        scale = max(float(np.linalg.norm(axes @ slope)), MIN_MOVE)
        here, allowed, reached = quantity(top.values, 1.0), Z95**2 * inflation / 2, [0.0]

        @functools.cache
        def visit(*position: float) -> tuple[float, np.ndarray, float, np.ndarray]:
            """Return the loss and the room that is left, each with its gradient."""
            values = self._allowed(np.array(position) @ axes)
            moved = side * (quantity(values, 1.0) - here)
            loss = -moved / scale, -side * axes @ self._slope(quantity, values) / scale
            if (point := objective.attempt(values, axes @ self._chain(values))) is None:
                return *loss, -1e3, np.zeros(len(axes))
            drop = (top.log_likelihood - point.log_likelihood) / allowed
            reached.append(moved * (drop < OVERSHOOT))
            # Its root is nearly straight, so a step from far off lands near the edge.
            root = math.sqrt(max(drop, 0) + 0.01)
            return *loss, math.sqrt(1.01) - root, objective.gradient(point) / (2 * root * allowed)

        rules = {
            "type": "ineq",
            "fun": lambda x: self._offsets + self._rules @ self._values(x @ axes),
            "jac": lambda x: self._rules @ (axes @ self._chain(self._values(x @ axes))).T,
        }
        likely = {"type": "ineq", "fun": lambda x: visit(*x)[2], "jac": lambda x: visit(*x)[3]}
        search = functools.partial(
            minimize,
            lambda x: visit(*x)[:2],
            jac=True,
            method="SLSQP",
            constraints=[likely, *[rules] * bool(len(self._rules))],
            options={"ftol": 1e-3, "maxiter": MAX_ITERATIONS},
        )
        start = side * axes @ slope / scale
        if len(self._rules):  # past a limit the gradients mislead, so start at the nearest allowed point
            matrix = self._rules @ (axes @ self._chain(top.values)).T
            start = constrained_step(
                np.eye(len(axes)), start, matrix, -self._offsets - self._rules @ top.values
            )
        search(start)
        # The parameters' profiles may have found another peak or a plateau.
        others = [
            (side * (quantity(v, 1.0) - here), v) for v, drop in self._met if drop < OVERSHOOT * allowed
        ]
        moved, values = max(others, key=lambda other: other[0])
        if moved > max(reached):
            reached.append(moved)
            search(np.linalg.solve(axes.T, self._move(values)))
        return max(reached)
