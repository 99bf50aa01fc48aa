"""Fitting a demographic model to the pair coalescence times of tree sequences."""

import inspect
import math
from collections.abc import Sequence
from concurrent.futures import Executor
from typing import Any

import numpy as np
import tskit

from tsneural.demography.sources import as_demography, as_model, simulation_parameters
from tsneural.errors import InputError, whole_number
from tsneural.files import PathLike
from tsneural.inference import Posterior, svgd
from tsneural.parallel import Checkpoint, job_seed, map_tasks
from tsneural.treefit.calibration import Calibration, Trial, dated_by, run_trial
from tsneural.treefit.error_matrix import ErrorMatrix, measure_errors
from tsneural.treefit.pair_fit import PairFit
from tsneural.treefit.pair_times import covered_span
from tsneural.treefit.tree_data import load_all, read_tree_data

# Each round simulates at the last one's estimate. The first only finds the way, and is then set aside.
ROUND_SHARES = (0.25, 0.25, 0.5)
SIMULATED_PER_OBSERVED = 2.0
SITES_PER_TRIAL = 6_000
MAX_SIMULATED_SITES = 400_000
MIN_TRIALS = 8


def fit_coalescent(
    model: Any,
    trees: Any,
    *,
    demes_of_samples: Any = None,
    pop_ids: Sequence[str] | None = None,
    ploidy: int | None = None,
    num_blocks: int | None = None,
    calibration: Calibration | bool = True,
    random_seed: int | None = None,
    progress: bool = False,
    num_threads: int | None = None,
    executor: Executor | None = None,
    checkpoint: PathLike | None = None,
    **options: Any,
) -> Posterior:
    """Fit a demographic model to the pair coalescence times of tree sequences, within and between demes.

    Times count by their span, and the spread between blocks of genome sets the uncertainty. Trees that
    another version of Mainspring made are first inferred again.

    Args:
        model: a ``Model``; a demes graph or ``msprime.Demography``, all of whose numbers are then free; or
            None, for the demography that msprime recorded.
        trees: a tree sequence dated in generations, or its path, or a list of unlinked ones.
        demes_of_samples: a file or dict that gives each individual's deme. By default, its population.
        pop_ids: the demes whose samples to use. By default, all.
        ploidy: genomes in an individual. By default that of an msprime simulation, or else 2.
        num_blocks: blocks of genome from which to measure linkage. By default 20, or more if it is long.
        calibration: True measures the bias of Mainspring's times on simulations, and corrects it. Give a
            ``Calibration`` for another method, or False to take the times as true.
        random_seed: the seed of the simulations and draws. By default one is drawn, and recorded.
        progress: whether to show progress bars.
        num_threads: local cores to use. By default, all.
        executor: a ``concurrent.futures.Executor`` to run the simulations on instead.
        checkpoint: a folder that keeps finished simulations, which a repeated call skips.
        options: keywords of ``tsneural.svgd``, such as ``prior`` and ``fixed``.

    Returns:
        A ``Posterior``, in the model's own units.

    Example:
        >>> posterior = tsneural.fit_coalescent(model, ["chr1.trees", "chr2.trees"], random_seed=1)
        >>> print(posterior.summary())
    """
    inspect.signature(svgd).bind_partial(**options)  # a misspelt option fails before the long work
    trees, notes = load_all(trees), []
    if model is None:
        model = trees[0]
        notes.append("The model is the one that msprime recorded, with every number free.")
    model = as_model(as_demography(model))
    if ploidy is None:
        ploidy = simulation_parameters(trees[0]).get("ploidy") or 2
    method = _calibration_for(trees, calibration)
    parallel: dict[str, Any] = {"progress": progress, "num_threads": num_threads, "executor": executor}
    if method is not None:
        trees = method.matching(trees, notes, **parallel)
    demes = [deme.name for deme in model.history.demes]
    data = read_tree_data(trees, demes, demes_of_samples, pop_ids, num_blocks, **parallel)
    pairs, matrices = PairFit(model, data, whole_number("ploidy", ploidy), num_threads), None
    notes.append(f"Adjusted for linkage, with {len(data.table)} blocks of genome.")
    saved = None
    if checkpoint is not None and method is not None:
        saved = Checkpoint(checkpoint, model.identity(), data.groups, data.table, ploidy, method.identity())
    seed = job_seed(random_seed, saved)
    if method is not None:
        matrices, length = _calibrate(pairs, method, trees, seed, saved, parallel, options)
        notes.append(f"Corrected for the bias of {method.name}, measured on {length:,} simulated bases.")
    elif source := next(filter(None, map(dated_by, trees)), None):
        notes.append(f"Times inferred by {source} were taken as true, so the estimates carry its bias.")
    return pairs.fit(matrices).posterior(notes=notes, random_seed=seed, progress=progress, **options)


def _calibration_for(trees: list[tskit.TreeSequence], calibration: Calibration | bool) -> Calibration | None:
    if not isinstance(calibration, Calibration | bool):
        raise InputError(f"calibration must be a Calibration, True or False, not {calibration!r:.80}")
    if calibration is not True:
        return calibration or None
    methods = {dated_by(ts) for ts in trees}
    if methods == {"Mainspring"}:
        return Calibration.of_mainspring(*trees)
    if methods != {None}:
        raise InputError(
            f"times inferred by {min(filter(None, methods))} are biased, and only a set of trees that are "
            "all Mainspring's is corrected. Pass them to infer_arg (tsneural arg), give a Calibration that "
            "repeats their inference, or accept the bias with calibration=False (--no-calibration)"
        )
    return None


def _calibrate(
    pairs: PairFit,
    method: Calibration,
    trees: list[tskit.TreeSequence],
    seed: int,
    checkpoint: Checkpoint | None,
    parallel: dict[str, Any],
    options: dict[str, Any],
) -> tuple[list[ErrorMatrix], int]:
    """Return the error matrices at the corrected estimate, and the number of bases that were simulated."""
    length, num_trials = _trial_sizes(method, trees)
    # Samples left out of the fit still helped the inference.
    factor = trees[0].num_samples / sum(group.size for group in pairs.data.groups)
    groups = [g._replace(size=round(g.size * factor)) if g.size > 1 else g for g in pairs.data.groups]
    rng, matrices = np.random.default_rng(seed), None
    rounds: list[list[dict[str, np.ndarray]]] = []
    for share in ROUND_SHARES:
        values = pairs.fit(matrices).estimate(**options)
        graph, seeds = pairs.model.graph(values), rng.integers(2**62, size=math.ceil(share * num_trials))
        trials = [
            Trial(method, graph, groups, pairs.ploidy, length, pairs.mean_time, s) for s in seeds.tolist()
        ]
        saved = checkpoint and checkpoint.part((values.tolist(), seeds.tolist()))
        description = f"simulations, round {len(rounds) + 1} of {len(ROUND_SHARES)}"
        with method.running(trees[0].num_samples, parallel["num_threads"]) as num_threads:
            settings: dict[str, Any] = parallel | {"num_threads": num_threads, "description": description}
            rounds.append(map_tasks(run_trial, trials, checkpoint=saved, **settings))
        matrices = _error_matrices(pairs, [result for results in rounds[1:] or rounds for result in results])
    assert matrices is not None
    return matrices, length * sum(map(len, rounds))


def _error_matrices(pairs: PairFit, results: list[dict[str, np.ndarray]]) -> list[ErrorMatrix]:
    true, inferred = (
        np.vstack([each[key] for each in results]).swapaxes(0, 1) for key in ("true", "inferred")
    )
    times = np.hstack([each["pairs"] for each in results])
    return [measure_errors(*parts) for parts in zip(pairs.knots, true, inferred, times, strict=True)]


def _trial_sizes(method: Calibration, trees: list[tskit.TreeSequence]) -> tuple[int, int]:
    """Return the length of one simulation, and their number."""
    spans = [covered_span(ts) for ts in trees]
    bases_per_site = sum(spans) / max(sum(ts.num_sites for ts in trees), 1)
    total = method.length or min(SIMULATED_PER_OBSERVED * sum(spans), MAX_SIMULATED_SITES * bases_per_site)
    length = math.ceil(min(SITES_PER_TRIAL * bases_per_site, np.average(spans, weights=spans)))
    return length, max(MIN_TRIALS, round(total / length))
