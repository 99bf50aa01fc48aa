"""Jacobians at full size for the price of a projection's, near a point where both are known.

    D(x) ~ T(x) D(x0),    T(x) = the regression of d(x) on d(x0)

D and d are the Jacobians of ln(model) at full size and on the projection. Most of a Jacobian's change is a
change of parameters, as along a curved ridge, and that is the same at every sample size. Only directions
are approximate: every spectrum and likelihood is solved at full size. Far along a ridge they would lead
astray and cut intervals short, so there Jacobians are exact too.
"""

import copy
import math

import numpy as np

from tsneural.sfs.fitting.objective import Evaluation, Objective
from tsneural.sfs.fitting.scoring import climb
from tsneural.sfs.fitting.search import HARMLESS_ERROR, MAX_REFINEMENT, Optimum, onto_bounds
from tsneural.sfs.fitting.uncertainty import LOOSE, fisher_information

TOLERANCE = 0.005  # a tenth of a standard error, in the worst direction
RIDGE = 1e-8  # on correlations: what the projection cannot see keeps the derivative that it had
ERROR_RATIO = 16  # the least by which a level of resolution divides the cost of the solver's error


class TransportedObjective(Objective):
    """``objective`` with the Jacobian of ``origin`` carried along, and with the error of ``fine`` only.

    ``origin`` is its evaluation with the Jacobian in logs, and ``fine`` that of ``finer`` at the same values.
    """

    reach = math.inf  # in logs; further from the origin, Jacobians are exact

    def __init__(
        self, objective: Objective, origin: Evaluation, small: Objective, finer: Objective, fine: Evaluation
    ) -> None:
        vars(self).update(vars(objective))
        self._plain, self._small, self._finer = objective, small, finer
        self._correction, self._rescaling = fine.expected / origin.expected, fine.uL / origin.uL
        self.origin = fine._replace(jacobian=origin.jacobian)
        self.exact = objective, self.origin
        self._last: Evaluation | None = origin._replace(jacobian=origin.jacobian[:0])
        known = small.in_logs(origin.values)
        lengths = np.sqrt(fisher_information(known).diagonal())[:, None] + 1e-150
        scaled = known._replace(jacobian=known.jacobian / lengths)
        information = fisher_information(scaled) + RIDGE * np.eye(len(lengths))
        self._known = known.jacobian
        self._regression = np.linalg.solve(information, scaled.jacobian * known.expected) / lengths

    def refined(self) -> Objective:
        return self._finer

    def with_counts(self, counts: np.ndarray) -> Objective:
        other = copy.copy(self)
        other._plain = self._plain.with_counts(counts)
        other.data, other.likelihood, other._last = other._plain.data, other._plain.likelihood, None
        return other

    def evaluate(
        self, values: np.ndarray, directions: np.ndarray | None = None, anchor: np.ndarray | None = None
    ) -> Evaluation:
        ratios = values[self.free] / self.origin.values[self.free]
        is_near = math.exp(-self.reach) <= ratios.min() and ratios.max() <= math.exp(self.reach)
        point = self._last  # a climb asks for a step's value, and then for its Jacobian
        if directions is not None and not is_near:
            point = self._plain.evaluate(values, directions, anchor)
        elif point is None or not np.array_equal(point.values, values):
            point = self._last = self._plain.evaluate(values, None, anchor)
        expected, jacobian = point.expected * self._correction, point.jacobian
        if self.uL is None:
            expected = self.likelihood.scaled(expected)
        if directions is not None and len(directions) and is_near:
            in_logs = (directions / np.maximum(self.origin.values, 1e-300))[:, self.free]
            change = self._small.evaluate(values, directions, anchor).jacobian - in_logs @ self._known
            jacobian = (in_logs + change @ self._regression.T) @ self.origin.jacobian
        log_likelihood = float(self.likelihood(expected))
        return Evaluation(values, log_likelihood, expected, jacobian, point.uL * self._rescaling)


def polish_large(objective: Objective, small: Objective, values: np.ndarray, max_iterations: int) -> Optimum:
    """Climb on transported Jacobians, until an exact one finds no further to go."""
    finer = objective.refined()
    for _ in range(max_iterations):
        origin = objective.in_logs(values)
        fine, coarser = finer.evaluate(values), origin
        while not (resolved := _is_resolved(origin, coarser, fine)):
            if finer.source.refinement >= MAX_REFINEMENT:
                break
            finer = finer.refined()
            fine, coarser = finer.evaluate(values), fine
        near = TransportedObjective(objective, origin, small, finer, fine)
        top, converged = climb(near, near.origin, tolerance=TOLERANCE, max_iterations=max_iterations)
        values = top.values
        if top.log_likelihood < fine.log_likelihood + 10 * TOLERANCE:
            break
    else:
        converged = False
    top, near.reach = onto_bounds(near, top), 2 * LOOSE
    return Optimum(near, top, top, abs(fine.log_likelihood - coarser.log_likelihood), converged, resolved)


def _is_resolved(origin: Evaluation, coarser: Evaluation, fine: Evaluation) -> bool:
    """Judge the error of ``fine`` by what that of a coarser solve would cost, by moving the optimum."""
    pull = origin.jacobian @ (fine.expected - coarser.expected)
    cost = pull @ np.linalg.lstsq(fisher_information(origin), pull, rcond=1e-12)[0] / 2
    return bool(cost < ERROR_RATIO * HARMLESS_ERROR)
