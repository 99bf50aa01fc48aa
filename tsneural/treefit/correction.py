"""Finding the bias of inferred times at the parameters that the data came from, which are unknown.

A method adapts to its input, so its bias changes with the parameters, and an estimate that is corrected
for the bias somewhere else overshoots by up to as much as that place was off. Rounds that each start from
the last estimate can then run away. Here the first round simulates at the spectrum's fit, and all rounds
are pooled, which averages the overshoots out (Mann 1953, Proceedings of the AMS 4:506). From the third
on, a round first tests the estimate that it was simulated at.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
import tskit

from tsneural.demography import Model
from tsneural.parallel import Checkpoint, map_tasks
from tsneural.treefit.anchor import fit_spectrum
from tsneural.treefit.calibration import Calibration, method_of
from tsneural.treefit.error_matrix import ErrorMatrix, measure_errors
from tsneural.treefit.pair_fit import PairFit
from tsneural.treefit.pair_times import covered_span
from tsneural.treefit.trials import Method, Outcome, Trial, run_trial
from tsneural.treefit.verdict import Verdict, judge

MEASURING_ROUNDS, MAX_ROUNDS = 2, 5
SIMULATED_PER_OBSERVED = 2.0  # in the measuring rounds
DIFFERENCES_PER_TRIAL = 2_000  # between two haplotypes; a count of sites would shorten large samples' trials
MAX_SIMULATED_SITES = 400_000
MIN_BLOCKS_PER_TRIAL = 4
MIN_TRIALS, MIN_BLOCKS = 2, 16  # in a round


class Correction(NamedTuple):
    """The ``matrices``, the bases on which they were ``measured``, and the ``verdict`` of their last test.

    ``flaws`` says what was wrong with the calls in that test.
    """

    matrices: list[ErrorMatrix]
    measured: int
    verdict: Verdict
    flaws: list[str]


def correct(
    pairs: PairFit,
    calibration: Calibration,
    trees: list[tskit.TreeSequence],
    seed: int,
    checkpoint: Checkpoint | None,
    parallel: dict[str, Any],
    options: dict[str, Any],
) -> Correction:
    method, rng = method_of(calibration).flawed_like(trees), np.random.default_rng(seed)
    length, num_trials = _trial_sizes(calibration.length, trees)
    # Samples left out of the fit still helped an inference that was not repeated without them.
    factor = trees[0].num_samples / sum(group.size for group in pairs.data.groups)
    groups = [g._replace(size=round(g.size * factor)) if g.size > 1 else g for g in pairs.data.groups]
    shares = [method.diploid_share(trees[0], nodes) for nodes in pairs.data.nodes[0]]
    num_blocks = max(MIN_BLOCKS_PER_TRIAL, math.ceil(MIN_BLOCKS / num_trials))

    def simulate(method: Method, values: np.ndarray, number: int) -> tuple[list[Outcome], np.ndarray]:
        graph, seeds = pairs.model.graph(values), rng.integers(2**62, size=num_trials).tolist()
        places = (np.arange(num_trials) + rng.random()) / num_trials
        trials = [
            Trial(
                method.pipeline(length, place), graph, groups, shares, pairs.ploidy, length, num_blocks, own
            )
            for place, own in zip(places, seeds, strict=True)
        ]
        saved = checkpoint and checkpoint.part((values.tolist(), seeds))
        with method.running(trees[0].num_samples, parallel["num_threads"]) as num_threads:
            settings: dict[str, Any] = parallel | {"num_threads": num_threads, "checkpoint": saved}
            results = map_tasks(run_trial, trials, description=f"simulations, round {number}", **settings)
        return list(map(Outcome.of, results)), np.mean([each["signs"] for each in results], axis=0)

    measure = functools.partial(measure_errors, is_scale_free=method.is_scale_free)
    pool: list[Outcome] = []
    values = _rounded(pairs.model, fit_spectrum(pairs, trees, calibration.mutation_rate, options))
    fresh, signs = simulate(method, values, 1)
    for number in range(2, MAX_ROUNDS + 1):
        pool += [each.rescaled(pairs.mean_time, groups) for each in fresh] if method.is_scale_free else fresh
        matrices = list(map(measure, pairs.knots, *Outcome.pooled(pool), strict=True))
        values = _rounded(pairs.model, pairs.fit(matrices).estimate(**options))
        method = method.after(signs)
        fresh, signs = simulate(method, values, number)
        if number > MEASURING_ROUNDS:
            verdict = judge(pairs, matrices, values, Outcome.pooled(fresh), options)
            if not verdict.is_biased:
                break
    return Correction(matrices, length * len(pool), verdict, method.describe_flaws())


def _rounded(model: Model, values: np.ndarray) -> np.ndarray:
    """The last digit of an estimate would change a whole simulation, and which saved ones are found."""
    rounded = np.array([float(f"{value:.4g}") for value in values])
    return rounded if model.allows(rounded[None]).all() else values


def _trial_sizes(wanted: float | None, trees: list[tskit.TreeSequence]) -> tuple[int, int]:
    """Return the length of one simulation, and their number in a round."""
    spans = [covered_span(ts) for ts in trees]
    bases_per_site = sum(spans) / max(sum(ts.num_sites for ts in trees), 1)
    total = wanted or min(SIMULATED_PER_OBSERVED * sum(spans), MAX_SIMULATED_SITES * bases_per_site)
    differences = sum(float(ts.diversity(span_normalise=False)) for ts in trees)
    longest = DIFFERENCES_PER_TRIAL * sum(spans) / max(differences, 1)
    length = math.ceil(min(longest, np.average(spans, weights=spans)))
    return length, max(MIN_TRIALS, round(total / MEASURING_ROUNDS / length))
