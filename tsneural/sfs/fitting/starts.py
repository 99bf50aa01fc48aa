"""Where to start climbing."""

import math

import numpy as np

from tsneural.errors import InputError
from tsneural.sfs.fitting.objective import Objective
from tsneural.sfs.fitting.scoring import constrained_step, step_limits

CLEARANCE = 0.05  # from a strict limit, in logs, for a start that had to be moved
SPREAD = math.log(10)
CANDIDATES = {None: 1, "solver": 16, "neural": 128}
SHORTLIST = 4
MAX_DRAWS = 20  # a candidate may make migrations overlap, or leave a sample outside its deme's life
NUDGE = 1e-4


def first_start(objective: Objective) -> np.ndarray:
    """Return the model's own values, moved if fixed parameters rule them out or two free times tie."""
    values, free = objective.start, objective.free
    if objective.limits.broken(values).any():
        limits = step_limits(objective, values, CLEARANCE, reach=30)
        values = objective.moved(values, constrained_step(np.eye(len(free)), np.zeros(len(free)), *limits))
        if reason := objective.limits.first_broken(values):
            raise InputError(f"the fixed values leave no room for the others: {reason}")
    objective.evaluate(values)
    if objective.source.has_ties(values[: len(objective.source.names)]):
        return perturbed(objective, values, NUDGE, np.random.default_rng(0))
    return values


def perturbed(
    objective: Objective, values: np.ndarray, spread: float, rng: np.random.Generator
) -> np.ndarray:
    """Draw allowed values within ``spread`` of these in logs, each in turn within the room left to it."""
    values = values.copy()
    offset, matrix = objective.limits.offset, objective.limits.matrix
    for i in rng.permutation(objective.free):
        margins, weights = offset + matrix @ values, matrix[:, i]
        low = values[i] - np.min(margins[weights > 0] / weights[weights > 0], initial=np.inf)
        high = values[i] - np.max(margins[weights < 0] / weights[weights < 0], initial=-np.inf)
        low, high = max(low, values[i] * math.exp(-spread)), min(high, values[i] * math.exp(spread))
        values[i] = low * (high / low) ** rng.uniform(0.001, 0.999)
    return values


def draw_start(
    objective: Objective,
    first: np.ndarray,
    rng: np.random.Generator,
    screen: str | None,
    spread: float = SPREAD,
) -> np.ndarray:
    """Return a random start: with ``screen``, the best of many candidates as that engine judges them."""
    for _ in range(MAX_DRAWS):
        candidates = [perturbed(objective, first, spread, rng) for _ in range(CANDIDATES[screen])]
        if screen == "neural":
            candidates = _shortlist(objective, np.array(candidates))
        if points := [point for point in map(objective.attempt, candidates) if point]:
            return max(points, key=lambda point: point.log_likelihood).values
    return first


def _shortlist(objective: Objective, candidates: np.ndarray) -> list[np.ndarray]:
    """Return the candidates that the general network likes best, of those within its domain."""
    source = objective.source
    scores = source.neural_log_likelihoods(candidates[:, : len(source.names)], objective.data, objective.uL)
    if np.isnan(scores).all():
        raise InputError(
            "these starts lie outside the network's domain; leave screen out, to use the solver alone"
        )
    return list(candidates[np.argsort(-scores)[:SHORTLIST]])
