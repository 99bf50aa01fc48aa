"""Standard errors at an optimum, and the parameters for which there are none.

The covariance of the parameters' logarithms is H^-1 for unlinked sites, and otherwise H^-1 J H^-1; see
``inference.godambe``. H is the observed information, within the directions that no limit holds. For a large
spectrum that would cost more than the fit, so directions that are sharply known take the expected one.
"""

import dataclasses
import math

import numpy as np

from tsneural.inference import godambe
from tsneural.sfs.fitting.objective import Evaluation, Objective
from tsneural.sfs.fitting.resamples import Resamples
from tsneural.sfs.fitting.scoring import pushing

Z95 = 1.96
TOUCHING = 1e-3  # the distance from a limit, in logs, at which a parameter sits on it
FLAT = 1e-4  # information, in logs, below which a direction counts as having none
LOOSE = 0.25  # in logs; within less, the observed information is about the expected
# A parameter whose 95% interval, in logs, is wider than tenfold either way is not identified.
MAX_RELATIVE_ERROR = math.log(10) / Z95


@dataclasses.dataclass(frozen=True)
class Uncertainty:
    """The quadratic approximation. Arrays cover the free parameters; matrices are in their logarithms."""

    point: Evaluation
    relative_errors: np.ndarray  # NaN where a limit holds the parameter still
    at_bound: np.ndarray
    touched: tuple[str, ...]  # the limits that the optimum lies on
    sensitivity: np.ndarray
    inverse: np.ndarray  # of the sensitivity, within the directions that are free and that the data see
    variability: np.ndarray | None
    inflation: float  # of variances by linkage, on average over directions

    @property
    def inflations(self) -> np.ndarray:
        """How much linkage widens each parameter's variance."""
        errors, units = self.relative_errors, np.eye(len(self.relative_errors))
        return np.array(
            [
                error**2 / variance if 0 < error < math.inf else self.inflation_of(unit[None])
                for error, variance, unit in zip(errors, self.inverse.diagonal(), units, strict=True)
            ]
        )

    def inflation_of(self, contrasts: np.ndarray) -> float:
        """Return how much linkage widens the variances of these combinations (rows), on average."""
        if self.variability is None:
            return 1.0
        kept = contrasts.any(axis=0) | ~self.at_bound
        scale = 1 / np.sqrt(np.maximum(self.sensitivity.diagonal()[kept], 1e-200))
        sensitivity, variability = (
            matrix[np.ix_(kept, kept)] * np.outer(scale, scale)
            for matrix in (self.sensitivity, self.variability)
        )
        contrasts = contrasts[:, kept] * scale
        contrasts /= np.abs(contrasts).max(axis=1, keepdims=True)
        inverse = np.linalg.pinv(sensitivity, rtol=1e-10, hermitian=True)
        plain, linked = (
            contrasts @ m @ contrasts.T for m in (inverse, godambe.sandwich(inverse, variability))
        )
        ratio = float((np.linalg.pinv(plain, hermitian=True) @ linked).trace()) / len(contrasts)
        return ratio if ratio > 0 else self.inflation


def fisher_information(point: Evaluation) -> np.ndarray:
    return point.jacobian * point.expected @ point.jacobian.T


def score_variability(
    objective: Objective, point: Evaluation, resamples: Resamples | None
) -> np.ndarray | None:
    """Return the score's covariance, or None if it is only Fisher's information.

    Errors in earlier estimates add to it, as in Murphy and Topel (1985), Journal of Business and Economic
    Statistics 3:370.
    """
    own = None if resamples is None else resamples.variability(objective, point)
    if (changes := objective.outside_changes(point)) is None:
        return own
    pulls = point.jacobian @ changes.T
    return (fisher_information(point) if own is None else own) + pulls @ pulls.T


def assess(objective: Objective, point: Evaluation, resamples: Resamples | None) -> Uncertainty:
    """Return the quadratic approximation at an optimum that has its Jacobian in logs."""
    fisher = fisher_information(point)
    normals, touched = _limits_touched(objective, point, fisher)
    squares, axes = np.linalg.eigh(normals.T @ normals)
    movable = axes[:, squares < 1e-9]
    strengths, directions = np.linalg.eigh(movable.T @ fisher @ movable)
    is_flat = strengths < max(FLAT, 1e-12 * fisher.trace())
    flat, seen = movable @ directions[:, is_flat], movable @ directions[:, ~is_flat]

    variability, inflation = score_variability(objective, point, resamples) if seen.size else None, 1.0
    if objective.exact:
        spread = fisher if variability is None else variability
        errors = np.sqrt(np.abs(np.sum(seen * (spread @ seen), axis=0))) / strengths[~is_flat]
        sensitivity = fisher - _misfit_across(*objective.exact, seen[:, Z95 * errors > LOOSE])
    else:
        along_seen = point._replace(jacobian=seen.T @ point.jacobian)
        misfit = misfit_curvature(objective, along_seen, seen.T @ np.diag(point.values)[objective.free])
        sensitivity = fisher - seen @ misfit @ seen.T
    # On a ridge the observed curvature can vanish or turn over; the expected one cannot.
    whitened = seen / np.sqrt(strengths[~is_flat])
    if np.linalg.eigvalsh(whitened.T @ sensitivity @ whitened).min(initial=1) < 0.01:
        sensitivity = fisher
    covariance = inverse = whitened @ np.linalg.solve(whitened.T @ sensitivity @ whitened, whitened.T)
    if variability is not None:
        covariance = godambe.sandwich(inverse, variability)
        inflation = float(np.sum(inverse * variability)) / seen.shape[1] or 1.0

    errors = np.sqrt(np.maximum(covariance.diagonal(), 0))
    errors[(flat**2).sum(axis=1) > FLAT * np.maximum(errors, 0.1) ** 2] = np.inf
    errors[(movable**2).sum(axis=1) < 1e-9] = np.nan
    at_bound = abs(normals).sum(axis=0) > 0
    return Uncertainty(point, errors, at_bound, touched, sensitivity, inverse, variability, inflation)


def _limits_touched(
    objective: Objective, point: Evaluation, fisher: np.ndarray
) -> tuple[np.ndarray, tuple[str, ...]]:
    margins, gradients = objective.log_margins(point.values)
    is_touched = margins < TOUCHING
    normals = list(gradients[is_touched])
    reasons = [str(reason) for reason in np.compress(is_touched, objective.limits.reasons)]
    # Logs never reach zero or infinity: such a parameter still pushes, though it no longer has any effect.
    gradient = objective.gradient(point)
    spent = (fisher.diagonal() < 0.1) & ~gradients[is_touched].any(axis=0)
    for i in np.flatnonzero(pushing(gradient, fisher) & spent):
        normals.append(np.eye(len(gradient))[i])
        name, pull = objective.names[objective.free[i]], gradient[i] * objective.signs[objective.free[i]]
        reasons.append(f"{name} runs {'down to its lower' if pull < 0 else 'up to its upper'} bound")
    return np.reshape(normals, (len(normals), len(gradient))), tuple(reasons)


def misfit_curvature(objective: Objective, point: Evaluation, directions: np.ndarray) -> np.ndarray:
    """Return Fisher's information less the observed one, along the directions of the point's jacobian."""
    residuals = objective.likelihood.counts - point.expected
    here = point.jacobian @ residuals
    rows, step = np.zeros((len(directions), len(directions))), objective.source.difference_step
    for i, direction in enumerate(directions):  # symmetry gives the other half
        nearby = objective.evaluate(point.values + step * direction, directions[: i + 1], point.values)
        rows[i, : i + 1] = (nearby.jacobian @ residuals - here[: i + 1]) / step
    return rows + np.tril(rows, -1).T


def _misfit_across(objective: Objective, point: Evaluation, loose: np.ndarray) -> np.ndarray:
    """Return the part of ``misfit_curvature`` that involves these orthonormal columns, in logs."""
    residuals, step = objective.likelihood.counts - point.expected, objective.source.difference_step
    directions, rows = np.diag(point.values)[objective.free], np.zeros(loose.T.shape)
    for row, move in zip(rows, loose.T @ directions, strict=True):
        nearby = objective.evaluate(point.values + step * move, directions, point.values)
        row[:] = (nearby.jacobian - point.jacobian) @ residuals / step
    half = loose @ (rows - rows @ loose @ loose.T / 2)
    return half + half.T
