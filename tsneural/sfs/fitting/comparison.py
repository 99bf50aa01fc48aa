"""The likelihood-ratio test of nested models, adjusted for linkage.

    statistic = 2 (ln L_full - ln L_simple) / mean eigenvalue of (H^-1)_tt^-1 (H^-1 J H^-1)_tt

H and J are as in ``inference.godambe``, and t marks the tested parameters. See Rotnitzky and Jewell
(1990), Biometrika 77:485, and for tests at a bound Self and Liang (1987), JASA 82:605.
"""

import dataclasses
import math
import numbers
from collections.abc import Mapping

import numpy as np

from tsneural.errors import InputError
from tsneural.sfs.fitting.objective import Objective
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


def likelihood_ratio_test(
    full: Fit, simple: Fit, *, nested: Mapping[str, float | str] | None = None
) -> RatioTest:
    """Test whether ``full`` fits the same data better than ``simple``, a special case of it.

    Args:
        full: the fit with more free parameters.
        simple: a fit of the same model with more parameters fixed, or of another model whose shared
            parameters have the same names.
        nested: the values, in the graph's units, that turn the full model into the simple one, for
            parameters that the simple one lacks; by default 0. A name in place of a value ties two
            parameters, as ``{"m1": "m0"}`` does to test for symmetric migration.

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
    null, ties = _special_case(full, simple, nested or {})
    if not ties:
        raise InputError(
            "the first fit frees no parameter that the second does not; give the full model first"
        )
    _require_nesting(full, simple, null)
    gain = full.log_likelihood - simple.log_likelihood
    if gain < -SAME_LIKELIHOOD - full.numerical_error and not objective.limits.broken(null).any():
        raise InputError("the full model fits worse than its special case; fit it again with more starts")

    contrasts = np.zeros((len(ties), len(null)))
    for row, (i, partner) in zip(contrasts, ties.items(), strict=True):
        row[i] = 1
        if partner is not None:
            row[partner] = -1
    count, edges = len(ties), sum(_is_on_edge(objective, null, *tie) for tie in ties.items())
    inflation = full.uncertainty.inflation_of((contrasts * full.point.values)[:, objective.free])
    statistic = 2 * max(gain, 0) / inflation
    host = _host_inflation(full, null, list(ties))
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


def _special_case(
    full: Fit, simple: Fit, nested: Mapping[str, float | str]
) -> tuple[np.ndarray, dict[int, int | None]]:
    """Return the simple fit as values of the full model, and each tested parameter's partner in a tie."""
    names = full.objective.names
    known = {name: full.values[name] for name in full.fixed} | simple.values
    groups = {name: {name} for name in (*names, *simple.values)}
    for name, value in nested.items():
        if name not in names:
            raise InputError(f"nested names {name}, which the full model lacks")
        if isinstance(value, str) and value in groups:
            merged = groups[name] | groups[value]
            groups |= dict.fromkeys(merged, merged)
        elif isinstance(value, numbers.Real) and math.isfinite(value):
            known[name] = float(value)
        else:
            raise InputError(f"nested must give {name} a number or the name of a parameter, not {value!r}")
    null, ties = np.zeros(len(names)), dict[int, int | None]()
    fitted = set(simple.values) - set(simple.fixed)
    for i, name in enumerate(names):
        group = groups[name]
        values = {known[member] for member in group if member in known}
        if len(group) > 1 and len(values) != 1:
            raise InputError(
                f"nested ties {' and '.join(sorted(group))}, so the simple fit needs one parameter for them "
                "all; list all their places under one name in its options"
            )
        null[i] = values.pop() if values else 0.0
        leader = next(j for j, other in enumerate(names) if other in group) if group & fitted else None
        if name not in full.fixed and leader != i:
            ties[i] = leader
    return full.objective.inner(null), ties


def _is_on_edge(objective: Objective, null: np.ndarray, i: int, partner: int | None) -> bool:
    """Return whether the full model can leave its special case on one side only."""
    if partner is None:
        return not objective.lower[i] < null[i] < objective.upper[i]
    offset, matrix = objective.limits.offset, objective.limits.matrix
    return bool(((offset == 0) & (matrix[:, i] * matrix[:, partner] < 0)).any())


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


def _host_inflation(full: Fit, null: np.ndarray, tested: list[int]) -> float | None:
    if full.resamples is None or full.resamples.are_blocks:
        return None
    objective = full.objective
    directions = np.diag(full.point.values)[tested]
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
