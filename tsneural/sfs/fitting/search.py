"""The search for the best optimum: many starts, then a polish at a resolution that the data cannot fault."""

import functools
from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np

from tsneural.parallel import Checkpoint, map_tasks
from tsneural.sfs.fitting.objective import Evaluation, Objective
from tsneural.sfs.fitting.scoring import climb
from tsneural.sfs.fitting.starts import draw_start
from tsneural.sfs.fitting.uncertainty import TOUCHING

STARTS_PER_ROUND = 8
MAX_ROUNDS = 3
SAME_OPTIMUM = 0.1  # in log-likelihood
START_TOLERANCE = 1e-3
POLISH_TOLERANCE = 1e-5
# The most log-likelihood that the solver's error may cost by moving the optimum.
HARMLESS_ERROR = 0.005
MAX_REFINEMENT = 3


class Search(NamedTuple):
    first: np.ndarray
    random_seed: int
    max_iterations: int
    screen: str | None


class Optimum(NamedTuple):
    objective: Objective  # at the resolution of the polish
    point: Evaluation  # one level finer
    numerical_error: float
    converged: bool
    resolved: bool


def _run_start(objective: Objective, search: Search, index: int) -> dict[str, np.ndarray]:
    rng = np.random.default_rng([search.random_seed, index])
    start = draw_start(objective, search.first, rng, search.screen) if index else search.first
    values, log_likelihood, _ = climb(
        objective, start, tolerance=START_TOLERANCE, max_iterations=search.max_iterations
    )
    return {"values": values, "log_likelihood": np.array(log_likelihood)}


def times_found(log_likelihoods: list[float]) -> int:
    best = max(log_likelihoods)
    return sum(value > best - SAME_OPTIMUM for value in log_likelihoods)


def explore(
    objective: Objective,
    search: Search,
    num_starts: int | None,
    *,
    executor: Executor | None,
    num_threads: int | None,
    progress: bool,
    checkpoint: Checkpoint | None,
) -> tuple[np.ndarray, list[float]]:
    """Return the best values, and the log-likelihood that each start reached.

    Without ``num_starts``, rounds of starts go on until two agree on the best optimum.
    """
    ends: list[dict[str, np.ndarray]] = []
    for round_index in range(1 if num_starts else MAX_ROUNDS):
        ends += map_tasks(
            functools.partial(_run_start, objective, search),
            range(len(ends), len(ends) + (num_starts or STARTS_PER_ROUND)),
            executor=executor,
            num_threads=num_threads,
            progress=progress,
            description="starts",
            checkpoint=checkpoint.part(round_index) if checkpoint else None,
        )
        reached = [float(end["log_likelihood"]) for end in ends]
        if times_found(reached) > 1:
            break
    # Along a ridge many starts tie; the earliest lies nearest the user's own guess.
    best = next(i for i, value in enumerate(reached) if value >= max(reached) - 5 * START_TOLERANCE)
    return ends[best]["values"], reached


def polish(objective: Objective, values: np.ndarray, max_iterations: int) -> Optimum:
    while True:
        values, _, converged = climb(
            objective, values, tolerance=POLISH_TOLERANCE, max_iterations=max_iterations
        )
        values = _onto_bounds(objective, values)
        finer = objective.refined()
        coarse, fine = objective.evaluate(values), finer.evaluate(values)
        resolved = fine.expected @ np.log(coarse.expected / fine.expected) ** 2 / 2 < HARMLESS_ERROR
        if resolved or finer.solver.refinement >= MAX_REFINEMENT:
            error = abs(fine.log_likelihood - coarse.log_likelihood)
            return Optimum(objective, fine, error, converged, bool(resolved))
        objective = finer


def _onto_bounds(objective: Objective, values: np.ndarray) -> np.ndarray:
    """Steps in logarithms end a rounding error or so short of a bound; return the bound itself."""
    for i in objective.free:
        for bound in (objective.lower[i], objective.upper[i]):
            if 0 < abs(bound - values[i]) < TOUCHING * values[i]:
                moved = np.where(np.arange(len(values)) == i, bound, values)
                least = objective.evaluate(values).log_likelihood - START_TOLERANCE
                if (trial := objective.attempt(moved, anchor=values)) and trial.log_likelihood > least:
                    values = moved
    return values
