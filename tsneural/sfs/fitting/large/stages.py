"""Starts on the smallest projection, then the best of their optima on each larger one."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tsneural.parallel import Checkpoint
from tsneural.sfs.fitting.large.penalty import PenalisedObjective
from tsneural.sfs.fitting.objective import Objective
from tsneural.sfs.fitting.scoring import climb
from tsneural.sfs.fitting.search import TIMES_TO_FIND, Budget, Optimum, Search, Starts
from tsneural.sfs.fitting.starts import SPREAD, draw_start

BUDGET = Budget(8, 16, 48)
NEAR = math.log(3)  # with many parameters, most starts within tenfold end on absurd, slow histories
TOLERANCE, SAME_PEAK = 0.02, 0.5  # the next projection moves the optimum by far more
PATIENCE = 15  # a climb is given up if this many steps like its last would not reach the best so far
MAX_PROMOTED = 4
HOPELESS = 2.0  # in log-likelihood for each parameter


class _Peak(NamedTuple):
    values: np.ndarray
    log_likelihood: float
    num_starts: int = 1


def climb_projections(
    objective: Objective,
    projected: Sequence[Objective],
    search: Search,
    num_starts: int | None,
    run: Callable[..., list],
    checkpoint: Checkpoint | None,
) -> tuple[list[np.ndarray], list[float], Starts]:
    """Return the optima that are left, their log-likelihoods at full size, and how the starts fared."""
    smallest, known = PenalisedObjective(projected[0]), [*search.given, search.first]
    budget = Budget(*[num_starts] * 3) if num_starts else BUDGET
    ends: list[_Peak] = []

    def stage(function: Callable[..., dict], tasks: Sequence, description: str) -> list[_Peak]:
        saved = checkpoint and checkpoint.part(description)
        tops = run(function, tasks, description=description, checkpoint=saved)
        return [_Peak(top["values"], float(top["log_likelihood"])) for top in tops]

    total = len(known)
    while len(ends) < total:
        best = max(ends, key=lambda end: end.log_likelihood, default=_Peak(search.first, -math.inf))
        start = functools.partial(_run_start, smallest, search, best)
        ends += stage(start, range(len(ends), total), f"starts {len(ends) + 1} to {total}")
        if total < budget.least or _promising(ends, objective)[0].num_starts < TIMES_TO_FIND:
            total = min((total // BUDGET.first + 1) * BUDGET.first, budget.most)
    peaks = _promising(ends, objective)
    for level in [*map(PenalisedObjective, projected[1:-1]), *projected[1:][-1:]]:
        step = functools.partial(_climbed, level, search.max_iterations, -math.inf)
        tops = stage(step, [peak.values for peak in peaks], f"{max(level.data.sample_sizes)} genomes a deme")
        pairs = zip(tops, peaks, strict=True)
        peaks = _promising([top._replace(num_starts=peak.num_starts) for top, peak in pairs], objective)
    reached = [objective.evaluate(peak.values).log_likelihood for peak in peaks]
    starts = Starts([end.log_likelihood for end in ends], peaks[np.argmax(reached)].num_starts)
    return [peak.values for peak in peaks], reached, starts


def _run_start(objective: Objective, search: Search, best: _Peak, index: int) -> dict[str, np.ndarray]:
    known, rng = [*search.given, search.first], np.random.default_rng([search.random_seed, index])
    if index < len(known):
        start = known[index]
    else:  # the first guess may be far off, so some start from the best so far
        centre = best.values if index % 4 == 2 else search.first
        start = draw_start(objective, centre, rng, search.screen, SPREAD if index % 4 == 0 else NEAR)
    return _climbed(objective, search.max_iterations, best.log_likelihood, start)


def _climbed(
    objective: Objective, max_iterations: int, rival: float, start: np.ndarray
) -> dict[str, np.ndarray]:
    top = climb(
        objective,
        start,
        tolerance=TOLERANCE,
        max_iterations=max_iterations,
        suffices=lambda reached, gain: reached + PATIENCE * gain < rival - 2 * SAME_PEAK,
    ).point
    return {"values": top.values, "log_likelihood": np.array(top.log_likelihood)}


def _promising(tops: Sequence[_Peak], objective: Objective) -> list[_Peak]:
    """Return the best distinct peaks. A lower one may be the highest in a larger sample."""
    peaks: list[_Peak] = []
    for top in sorted(tops, key=lambda top: -top.log_likelihood):
        if peaks and peaks[-1].log_likelihood - top.log_likelihood < SAME_PEAK:
            peaks[-1] = peaks[-1]._replace(num_starts=peaks[-1].num_starts + top.num_starts)
        else:
            peaks.append(top)
    least = peaks[0].log_likelihood - HOPELESS * len(objective.free)
    return [peak for peak in peaks[:MAX_PROMOTED] if peak.log_likelihood >= least]


def rivals_of(
    optimum: Optimum, ends: list[np.ndarray], reached: list[float]
) -> list[tuple[np.ndarray, float]]:
    """Return the other optima that may be as good at full size, each with its drop in log-likelihood."""
    objective, rivals = optimum.objective, []
    for peak in _promising(list(map(_Peak, ends, reached, strict=True)), objective)[1:]:
        top = _climbed(objective, PATIENCE, optimum.coarse.log_likelihood, peak.values)
        rivals.append((top["values"], optimum.coarse.log_likelihood - float(top["log_likelihood"])))
    return rivals
