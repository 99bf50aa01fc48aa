"""Starting one model from the optimum of another."""

import copy
import itertools
from collections.abc import Mapping

import numpy as np

from tsneural.errors import InputError
from tsneural.sfs.fitting.objective import Objective
from tsneural.sfs.fitting.starts import SPREAD, first_start, perturbed

VANISHING = 1e-4  # of a first guess


def allowed(objective: Objective, known: Mapping[str, float]) -> np.ndarray | None:
    """Return the model's guesses with these values put in by name, and moved to within its limits."""
    moved, free = copy.copy(objective), objective.free
    values = np.array([known.get(*pair) for pair in zip(objective.names, objective.start, strict=True)])
    values = np.where(values > 0, values, VANISHING * objective.start)  # fits move in logarithms
    moved.start = objective.start.copy()
    moved.start[free] = np.clip(values, objective.lower, objective.upper)[free]
    try:
        return first_start(moved)
    except InputError:
        return None


def carried(objective: Objective, donor: Mapping[str, float]) -> np.ndarray | None:
    """Return the values at which a model comes nearest to a fitted one: the same, if that is nested in it.

    Shared names keep their values. Each other parameter in turn vanishes, keeps its guess, or equals one of
    the donor's that has the same initial, whichever fits best.
    """
    new = [i for i in objective.free if objective.names[i] not in donor]
    kin = {i: _kin(objective.names[i], donor) for i in new}
    guesses = {objective.names[i]: donor[names[0]] for i, names in kin.items() if names}
    values = allowed(objective, {**guesses, **donor})
    if values is None or (best := objective.attempt(values)) is None:
        return None
    for i in new:
        near_kin = [donor[name] * factor for name in kin[i] for factor in (0.9999, 0.3)]
        for option in (objective.start[i], VANISHING * objective.start[i], *near_kin):
            values = best.values.copy()
            values[i] = np.clip(option, objective.lower[i], objective.upper[i])
            tryout = objective.attempt(values)
            if tryout and tryout.log_likelihood > best.log_likelihood + 1e-3:
                best = tryout
    return best.values


def shaken(
    objective: Objective, values: np.ndarray, donor: Mapping[str, float], rng: np.random.Generator
) -> np.ndarray:
    """Return these values with fresh ones for the parameters that the donor lacks."""
    part = copy.copy(objective)
    part.free = np.array([i for i in objective.free if objective.names[i] not in donor], dtype=int)
    vanished = {objective.names[i] for i in part.free if values[i] < 2 * VANISHING * objective.start[i]}
    kept = {name: value for name, value in zip(objective.names, values, strict=True) if name not in vanished}
    start = allowed(objective, kept)
    return values if start is None else perturbed(part, start, SPREAD, rng)


def _kin(name: str, donor: Mapping[str, float]) -> list[str]:
    """Return the donor's names that begin like this one, with the most alike first."""
    shared = {
        other: len(list(itertools.takewhile(bool, map(str.__eq__, name, other, strict=False))))
        for other in donor
    }
    return sorted((other for other in donor if shared[other]), key=lambda other: -shared[other])[:4]
