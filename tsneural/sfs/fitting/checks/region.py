"""How far a function q of the parameters can move while the likelihood stays near its optimum.

    ends = least and greatest q, subject to  2 (ln L at the optimum - ln L) <= 1.96^2 k

This is the profile likelihood of q (Bates and Watts 1988, as in ``profile``). As for a parameter,
k is the factor by which linkage inflates q's variance.
"""

import functools
import math
from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize

from tsneural.sfs.fitting.objective import Objective
from tsneural.sfs.fitting.profile import Intervals
from tsneural.sfs.fitting.scoring import STRICT_MARGIN, constrained_step
from tsneural.sfs.fitting.uncertainty import Z95, Uncertainty, fisher_information

OfValues = Callable[[np.ndarray], float]

STEP = 1e-6
MAX_LOG_MOVE = 20.0
MAX_LOG_ERROR, MAX_SHARE_ERROR = 2.0, 0.3  # the first step in a direction that the data cannot see
MIN_MOVE = 1e-4
MAX_ITERATIONS = 60
OVERSHOOT = 1.02  # of the drop, which SLSQP nears from either side


class LikelihoodRegion:
    """Its coordinates are the logarithms of the free parameters, or shares of any finite ``spans``.

    A parameter that may vanish needs a span, since its logarithm could neither reach 0 nor leave it.
    """

    def __init__(
        self, objective: Objective, uncertainty: Uncertainty, intervals: Intervals, spans: np.ndarray
    ) -> None:
        self._objective, self._met, self._top = objective, intervals.met, uncertainty.point
        values, limits = self._top.values, objective.limits
        self._is_log, self._estimates = np.isinf(spans), values[objective.free]
        self._units = np.where(self._is_log, 1.0, spans)
        # Sizes and rates differ by ten orders of magnitude, so each rule is put on its own scale.
        scales = np.abs(limits.offset) + np.abs(limits.matrix) @ (values + self._chain(values).sum(axis=0))
        self._rules = limits.matrix / scales[:, None]
        room = limits.offset / scales + self._rules @ values
        self._offsets = limits.offset / scales - limits.strict * np.minimum(STRICT_MARGIN, room / 2)
        self._information = fisher_information(objective.evaluate(values, self._chain(values)))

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
        objective, top = self._objective, self._top.values
        values, free = self._values(move), objective.free
        values[free] = values[free].clip(objective.lower[free], objective.upper[free])
        here, there = (self._offsets + self._rules @ each for each in (top, values))
        is_broken = there < np.minimum(here, -1e-14)
        share = np.min(here[is_broken] / (here - there)[is_broken], initial=1.0)
        return values if share == 1 else top + (1 - 1e-9) * share * (values - top)

    def _chain(self, values: np.ndarray) -> np.ndarray:
        """Return the derivative of the values in each coordinate (rows)."""
        free = self._objective.free
        return np.eye(len(values))[free] * np.where(self._is_log, values[free], self._units)[:, None]

    def _slope(self, quantity: OfValues, values: np.ndarray) -> np.ndarray:
        here, slope = quantity(values), []
        for row in self._chain(values):
            step = -STEP if self._objective.limits.broken(values + STEP * row).any() else STEP
            slope.append((quantity(values + step * row) - here) / step)
        return np.array(slope)

    def log_slope(self, quantity: OfValues) -> np.ndarray:
        """Return a quantity's derivatives at the optimum, in the logarithms of the free parameters."""
        return self._slope(quantity, self._top.values) * np.where(
            self._is_log, 1, self._estimates / self._units
        )

    def furthest(self, quantity: OfValues, side: int, inflation: float) -> tuple[float, np.ndarray]:
        """Return how far a quantity can move down (side -1) or up (1), and the values that take it there.

        The quantity should be on a scale where errors are roughly even, and of order 1 at most.
        """
        objective, top = self._objective, self._top
        reached = [(0.0, top.values)]
        if not len(objective.free):
            return reached[0]
        reach = np.where(self._is_log, MAX_LOG_ERROR, MAX_SHARE_ERROR)
        curvature = self._information / inflation + np.diag(reach**-2)
        # The region is about the unit ball in these.
        axes = Z95 * np.linalg.inv(np.linalg.cholesky(curvature))
        slope = axes @ self._slope(quantity, top.values)
        scale = max(float(np.linalg.norm(slope)), MIN_MOVE)
        here, allowed = quantity(top.values), Z95**2 * inflation / 2

        @functools.cache
        def visit(*position: float) -> tuple[float, np.ndarray, float, np.ndarray]:
            """Return the loss and the room that is left, each with its gradient."""
            values = self._allowed(np.array(position) @ axes)
            if (point := objective.attempt(values, axes @ self._chain(values))) is None:
                return 0.0, -side * slope / scale, -1e3, np.zeros(len(axes))
            moved = side * (quantity(values) - here)
            loss = -moved / scale, -side * axes @ self._slope(quantity, values) / scale
            drop = (top.log_likelihood - point.log_likelihood) / allowed
            if drop < OVERSHOOT:
                reached.append((moved, values))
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
        # Past a limit the gradients mislead, so start at the nearest point within them all.
        matrix = self._rules @ (axes @ self._chain(top.values)).T
        floor = -self._offsets - self._rules @ top.values
        search(constrained_step(np.eye(len(axes)), side * slope / scale, matrix, floor))
        # The parameters' profiles may have found another peak or a plateau.
        others = [(side * (quantity(v) - here), v) for v, drop in self._met if drop < OVERSHOOT * allowed]
        if (other := _greatest(others))[0] > _greatest(reached)[0]:
            reached.append(other)
            search(np.linalg.solve(axes.T, self._move(other[1])))
        return _greatest(reached)


def _greatest(pairs: list[tuple[float, np.ndarray]]) -> tuple[float, np.ndarray]:
    return max(pairs, key=lambda pair: pair[0])
