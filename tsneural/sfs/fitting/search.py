"""The search for the best optimum: many starts, then a polish at a resolution that the data cannot fault."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tsneural.parallel import Checkpoint
from tsneural.sfs.fitting.objective import Evaluation, Objective
from tsneural.sfs.fitting.scoring import climb
from tsneural.sfs.fitting.starts import SPREAD, draw_start
from tsneural.sfs.fitting.uncertainty import TOUCHING

TIMES_TO_FIND = 3
CLEAR_MAJORITY = 0.75
SAME_OPTIMUM = 0.1  # in log-likelihood
START_TOLERANCE = 1e-3
POLISH_TOLERANCE = 1e-5
# The most log-likelihood that the solver's error may cost by moving the optimum.
HARMLESS_ERROR = 0.005
MAX_REFINEMENT = 3


class Budget(NamedTuple):
    """Starts: at ``first``; at ``least``, unless most of those agree; and at ``most``."""

    first: int
    least: int
    most: int


# By the number of demes. One deme's starts cost milliseconds, and its epochs make the most local optima.
BUDGETS = (Budget(24, 64, 256), Budget(8, 24, 64), Budget(8, 8, 24))


class Search(NamedTuple):
    first: np.ndarray
    random_seed: int
    max_iterations: int
    screen: str | None
    given: Sequence[np.ndarray] = ()  # are climbed before the first guess


class Starts(NamedTuple):
    log_likelihoods: list[float]
    num_best: int  # that reached the optimum


class Optimum(NamedTuple):
    objective: Objective  # at the resolution of the polish
    coarse: Evaluation  # by that objective, with its Jacobian in logs
    point: Evaluation  # one level finer
    numerical_error: float
    converged: bool
    resolved: bool


def _run_start(objective: Objective, search: Search, index: int) -> dict[str, np.ndarray]:
    rng = np.random.default_rng([search.random_seed, index])
    spread = SPREAD * (2 if index >= BUDGETS[-1].first and index % 3 == 2 else 1)
    known = [*search.given, search.first]
    start = (
        known[index] if index < len(known) else draw_start(objective, known[-1], rng, search.screen, spread)
    )
    top = climb(
        objective,
        start,
        tolerance=START_TOLERANCE,
        max_iterations=search.max_iterations,
        needs_jacobian=False,
    ).point
    return {"values": top.values, "log_likelihood": np.array(top.log_likelihood)}


def budget_of(objective: Objective, num_starts: int | None) -> Budget:
    return Budget(*[num_starts] * 3) if num_starts else BUDGETS[min(objective.data.values.ndim, 3) - 1]


def explore(
    objective: Objective,
    search: Search,
    num_starts: int | None,
    run: Callable[..., list],
    checkpoint: Checkpoint | None,
) -> tuple[list[np.ndarray], list[float]]:
    """Return the values and the log-likelihood that each start reached.

    Without ``num_starts``, starts are added until the best optimum has been found again and again.
    """
    budget = budget_of(objective, num_starts)
    ends: list[dict[str, np.ndarray]] = []
    total = max(budget.first, len(search.given))
    while len(ends) < total:
        ends += run(
            functools.partial(_run_start, objective, search),
            range(len(ends), total),
            description=f"starts {len(ends) + 1} to {total}",
            checkpoint=checkpoint.part(len(ends)) if checkpoint else None,
        )
        reached = [float(end["log_likelihood"]) for end in ends]
        found = int(np.sum(np.array(reached) > max(reached) - SAME_OPTIMUM))
        if found < CLEAR_MAJORITY * total and total < budget.least:
            total = budget.least
        elif found < TIMES_TO_FIND:
            total = min(total + budget.first, budget.most)
    return [end["values"] for end in ends], reached


def first_of_the_best(reached: list[float]) -> int:
    """Along a ridge many starts tie; the earliest lies nearest the user's own guess."""
    least = max(reached) - 5 * START_TOLERANCE
    return next(i for i, value in enumerate(reached) if value >= least)


def polish(objective: Objective, values: np.ndarray, max_iterations: int) -> Optimum:
    while True:
        coarse, converged = climb(
            objective, values, tolerance=POLISH_TOLERANCE, max_iterations=max_iterations
        )
        coarse, finer = onto_bounds(objective, coarse), objective.refined()
        values = coarse.values
        fine = finer.evaluate(values)
        resolved = fine.expected @ np.log(coarse.expected / fine.expected) ** 2 / 2 < HARMLESS_ERROR
        if resolved or finer.source.refinement >= MAX_REFINEMENT:
            error = abs(fine.log_likelihood - coarse.log_likelihood)
            return Optimum(objective, coarse, fine, error, converged, bool(resolved))
        objective = finer


def onto_bounds(objective: Objective, point: Evaluation) -> Evaluation:
    """Steps in logarithms end a rounding error or so short of a bound; move to the bound itself."""
    for i in objective.free:
        for bound in (objective.lower[i], objective.upper[i]):
            if 0 < abs(bound - point.values[i]) < TOUCHING * point.values[i]:
                moved = np.where(np.arange(len(point.values)) == i, bound, point.values)
                trial = objective.attempt(moved, np.diag(moved)[objective.free], point.values)
                if trial and trial.log_likelihood > point.log_likelihood - START_TOLERANCE:
                    point = trial
    return point
