"""The likelihood-ratio test of nested models, adjusted for linkage.

    statistic = 2 (ln L_full - ln L_simple) / mean eigenvalue of (H^-1)_tt^-1 (H^-1 J H^-1)_tt

H and J are as in ``inference.godambe``, and t marks the tested parameters. See Rotnitzky and Jewell
(1990), Biometrika 77:485, and for tests at a bound Self and Liang (1987), JASA 82:605.
"""

import dataclasses
import math
from collections.abc import Mapping

import numpy as np

from tsneural.errors import InputError
from tsneural.inference import godambe
from tsneural.sfs.fitting.result import Fit
from tsneural.sfs.fitting.uncertainty import fisher_information, misfit_curvature

SAME_LIKELIHOOD = 0.1


@dataclasses.dataclass(frozen=True)
class RatioTest:
    """``statistic`` is twice the gain in log-likelihood, divided by ``inflation``, the effect of linkage.

    ``host_statistic`` is the same gain as moments' and dadi's ``LRT_adjust`` scale it, for comparison
    with published figures. They count the evidence against the simple model as noise, so it is smaller.
    """

    statistic: float
    p_value: float
    degrees_of_freedom: int
    inflation: float
    method: str
    host_statistic: float | None
    host_p_value: float | None


def likelihood_ratio_test(full: Fit, simple: Fit, *, nested: Mapping[str, float] | None = None) -> RatioTest:
    """Test whether ``full`` fits the same data better than ``simple``, a special case of it.

    Args:
        full: the fit with more free parameters.
        simple: a fit of the same model with more parameters fixed, or of another model whose shared
            parameters have the same names.
        nested: the values, in the graph's units, that turn the full model into the simple one, for
            parameters that the simple one lacks; by default 0.

    Returns:
        A ``RatioTest``, with ``statistic``, ``degrees_of_freedom`` and ``p_value``.

    Example:
        >>> isolation = tsneural.fit(model, data, uL=0.5, fixed={"m": 0})
        >>> tsneural.likelihood_ratio_test(fit, isolation).p_value
    """
    objective = full.objective
    same_data = full.data.values.shape == simple.data.values.shape and np.array_equal(
        objective.likelihood.counts, simple.objective.likelihood.counts
    )
    if not same_data or full.likelihood != simple.likelihood:
        raise InputError("the two fits must be to the same data, and both with uL or both without")
    if unknown := set(nested or ()) - set(full.values):
        raise InputError(f"nested names {unknown.pop()}, which the full model lacks")
    free = np.array(objective.names)[objective.free]
    tested = np.array([name not in simple.values or name in simple.fixed for name in free])
    if not tested.any():
        raise InputError(
            "the first fit frees no parameter that the second does not; give the full model first"
        )
    known = {name: full.values[name] for name in full.fixed} | simple.values | dict(nested or {})
    null = np.array([known.get(name, 0.0) for name in objective.names], dtype=float)
    _require_nesting(full, simple, null)
    gain = full.log_likelihood - simple.log_likelihood
    if gain < -SAME_LIKELIHOOD - full.numerical_error and not objective.limits.broken(null).any():
        raise InputError("the full model fits worse than its special case; fit it again with more starts")

    at_null = null[objective.free][tested]
    on_edge = (at_null <= objective.lower[objective.free][tested]) | (
        at_null >= objective.upper[objective.free][tested]
    )
    count, edges = int(tested.sum()), int(on_edge.sum())
    inflation = _inflation(full, tested)
    statistic = 2 * max(gain, 0) / inflation
    host = _host_inflation(full, null, tested)
    host_statistic = None if host is None else 2 * max(gain, 0) / host
    return RatioTest(
        statistic=statistic,
        p_value=_p_value(statistic, count, edges),
        degrees_of_freedom=count,
        inflation=inflation,
        method=full.error_method,
        host_statistic=host_statistic,
        host_p_value=None if host_statistic is None else _p_value(host_statistic, count, edges),
    )


def _require_nesting(full: Fit, simple: Fit, null: np.ndarray) -> None:
    remedy = "name shared parameters alike, and give the others' values with nested="
    try:
        reached = full.objective.refined().evaluate(null).log_likelihood
    except InputError as error:
        raise InputError(f"the models are not nested: {error}; {remedy}") from None
    if abs(reached - simple.log_likelihood) > SAME_LIKELIHOOD + 10 * (
        full.numerical_error + simple.numerical_error
    ):
        raise InputError(
            f"the models are not nested: at the simple fit's values the full model has a log-likelihood of "
            f"{reached:.2f}, not {simple.log_likelihood:.2f}; {remedy}"
        )


def _inflation(full: Fit, tested: np.ndarray) -> float:
    """Rotnitzky and Jewell's factor: how much linkage widens the tested parameters' variances, on average."""
    uncertainty = full.uncertainty
    if uncertainty.variability is None:
        return 1.0
    kept = tested | ~uncertainty.at_bound
    scale = 1 / np.sqrt(np.maximum(uncertainty.sensitivity.diagonal()[kept], 1e-300))
    sensitivity, variability = (
        matrix[np.ix_(kept, kept)] * np.outer(scale, scale)
        for matrix in (uncertainty.sensitivity, uncertainty.variability)
    )
    inverse = np.linalg.pinv(sensitivity, rtol=1e-10, hermitian=True)
    block = np.ix_(tested[kept], tested[kept])
    ratios = np.linalg.pinv(inverse[block], hermitian=True) @ godambe.sandwich(inverse, variability)[block]
    return float(ratios.trace()) / int(tested.sum()) or 1.0


def _host_inflation(full: Fit, null: np.ndarray, tested: np.ndarray) -> float | None:
    if full.resamples is None or full.resamples.are_blocks:
        return None
    objective = full.objective
    directions = np.diag(full.point.values)[objective.free[tested]]
    try:
        point = objective.evaluate(null, directions)
        observed = fisher_information(point) - misfit_curvature(objective, point, directions)
        ratios = np.linalg.solve(observed, full.resamples.variability(objective, point))
    except InputError, np.linalg.LinAlgError:
        return None
    return float(ratios.trace()) / len(ratios) if ratios.trace() > 0 else None


def _p_value(statistic: float, count: int, edges: int) -> float:
    """A parameter tested at its bound is held there half of the time, which mixes chi-squares."""
    from scipy.special import chdtrc

    tails = [chdtrc(count - held, statistic) if held < count else statistic == 0 for held in range(edges + 1)]
    return float(sum(math.comb(edges, held) * tail for held, tail in enumerate(tails)) / 2**edges)
