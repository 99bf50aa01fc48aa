"""Fitting a demographic model to the pair coalescence times of tree sequences."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from concurrent.futures import Executor
from typing import Any

import numpy as np
import tskit
from scipy.special import ndtri, stdtrit

from tsneural.demography import Model, Timeline
from tsneural.errors import InputError, whole_number
from tsneural.files import PathLike
from tsneural.inference import Posterior
from tsneural.inference.godambe import block_variability
from tsneural.parallel import Checkpoint, map_tasks
from tsneural.phasetype.binning import Bins, Histogram, bin_matrix
from tsneural.phasetype.blur import Blur, measure_blur
from tsneural.phasetype.calibration import Calibration, Trial, dated_by, run_trial
from tsneural.phasetype.histogram_fit import HistogramFit
from tsneural.phasetype.pair_times import (
    CENTRES,
    Group,
    covered_span,
    num_pairs,
    pair_classes,
    quantile_knots,
)
from tsneural.phasetype.process import Process
from tsneural.phasetype.sources import as_demography, as_model, simulation_parameters
from tsneural.phasetype.tree_data import TreeData, load_all, read_tree_data
from tsneural.seeds import resolve_seed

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
    """Return the posterior of a model's parameters, from pair coalescence times within and between demes.

    ``trees`` is a tree sequence or a path, or a list of unlinked ones. ``model`` is a ``Model``; a
    graph or an ``msprime.Demography``, all of whose numbers are then free; or None, for the demography
    that msprime recorded. ``demes_of_samples`` is a file or a dict that gives each individual's deme,
    and ``pop_ids`` chooses among demes. ``ploidy`` is that of an msprime simulation, or else 2.

    Times count by their span, and the spread between blocks of genome sets the uncertainty. The bias
    of Mainspring's times is measured on simulations and corrected; for another method give a
    ``Calibration``, or False to take the times as true. Finished simulations are kept in the folder
    ``checkpoint``. ``options`` go to ``tsneural.inference.svgd``.
    """
    seed, trees = resolve_seed(random_seed), load_all(trees)
    notes = (
        [] if model is not None else ["The model is the one that msprime recorded, with every number free."]
    )
    model = as_model(as_demography(trees[0] if model is None else model))
    ploidy = whole_number(
        "ploidy", simulation_parameters(trees[0]).get("ploidy") or 2 if ploidy is None else ploidy
    )
    method = _calibration_for(trees, calibration)
    parallel: dict[str, Any] = {"progress": progress, "num_threads": num_threads, "executor": executor}
    demes = [deme.name for deme in model.history.demes]
    data = read_tree_data(trees, demes, demes_of_samples, pop_ids and list(pop_ids), num_blocks, **parallel)
    pairs = PairFit(model, data, ploidy)
    notes.append(f"Adjusted for linkage by the spread between {len(data.table)} blocks of genome.")
    blurs = None
    if method is not None:
        blurs, length = _calibrate(pairs, method, trees, seed, checkpoint, parallel, options)
        notes.append(f"Corrected for the bias of {method.name}, measured on {length:,} simulated bases.")
    elif source := next(filter(None, map(dated_by, trees)), None):
        notes.append(f"Times inferred by {source} were taken as true, so the estimates carry its bias.")
    return pairs.fit(blurs).posterior(notes=notes, random_seed=seed, progress=progress, **options)


class PairFit:
    """A model, and the histograms of each class of pairs."""

    def __init__(self, model: Model, data: TreeData, ploidy: int) -> None:
        self.model, self.data, self.ploidy = model, data, ploidy
        groups, classes = data.groups, pair_classes(data.groups)
        names = [_sample_name(model, group) for group in groups]
        samples = [{names[i]: 2} if i == j else {names[i]: 1, names[j]: 1} for i, j in classes]
        self._labels = [f"generations, {' and '.join(sample)}" for sample in samples]
        self._processes = [Process(Timeline(model, sample), ploidy) for sample in samples]
        # Pairs share their genealogy, so what a class tells grows far more slowly than its number of pairs.
        weights = np.sqrt([num_pairs(groups, *pair) for pair in classes])
        tables = data.table.swapaxes(0, 1) * (data.information / data.table[:, 0].sum() / weights.mean())
        self.knots = [quantile_knots(table.sum(axis=0)) for table in tables]
        self._counts = [
            w * t @ bin_matrix(k, CENTRES) for w, t, k in zip(weights, tables, self.knots, strict=True)
        ]

    def fit(self, blurs: list[Blur] | None) -> HistogramFit:
        histograms = []
        for i, (label, process, knots) in enumerate(
            zip(self._labels, self._processes, self.knots, strict=True)
        ):
            bins = Bins(process, knots) if blurs is None else Bins(process, blurs[i].knots, blurs[i].matrix)
            histograms.append(Histogram(label, knots, self._counts[i].sum(axis=0), bins))
        return HistogramFit(self.model, histograms, functools.partial(self._variability, blurs))

    def _variability(self, blurs: list[Blur] | None, scores: list[np.ndarray]) -> np.ndarray:
        residuals = [c - np.outer(c.sum(axis=1), c.sum(axis=0) / c.sum()) for c in self._counts]
        variability = _cautious_variability(residuals, scores)
        if blurs is not None:
            errors = [blur.errors * counts.sum() for blur, counts in zip(blurs, self._counts, strict=True)]
            variability += _cautious_variability(errors, scores)
        return variability


def _cautious_variability(residuals: list[np.ndarray], scores: list[np.ndarray]) -> np.ndarray:
    """Few blocks give a noisy variance, so it is widened from the normal's 95% limits to Student's."""
    by_block = np.sum([residual @ score for residual, score in zip(residuals, scores, strict=True)], axis=0)
    return block_variability(by_block) * (stdtrit(len(by_block) - 1, 0.975) / ndtri(0.975)) ** 2


def _sample_name(model: Model, group: Group) -> str:
    """Return the name by which a timeline knows a group's deme and time."""
    time = group.time * model.history.generation_time
    if math.isclose(time, model.graph()[group.deme].end_time, rel_tol=1e-9):
        return group.deme
    return f"{group.deme}_sampled_{np.format_float_positional(time, trim='-').replace('.', '_')}"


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
    folder: PathLike | None,
    parallel: dict[str, Any],
    options: dict[str, Any],
) -> tuple[list[Blur], int]:
    """Return the blurs at the corrected estimate, and the number of bases that were simulated."""
    length, num_trials = _trial_sizes(method, trees)
    # Samples left out of the fit still helped the inference.
    factor = trees[0].num_samples / sum(group.size for group in pairs.data.groups)
    groups = [g._replace(size=round(g.size * factor)) if g.size > 1 else g for g in pairs.data.groups]
    rng, simulated = np.random.default_rng(seed), 0
    blurs, kept = None, []
    for step, share in enumerate(ROUND_SHARES):
        values = pairs.fit(blurs).estimate(**options)
        graph = pairs.model.graph(values)
        seeds = rng.integers(2**62, size=math.ceil(share * num_trials)).tolist()
        trials = [Trial(method, graph, groups, pairs.ploidy, length, each) for each in seeds]
        identity = dataclasses.replace(method, infer=repr), str(graph), groups, pairs.ploidy, length, seeds
        saved = None if folder is None else Checkpoint(folder, *identity)
        description = f"simulations, round {step + 1} of {len(ROUND_SHARES)}"
        results = map_tasks(run_trial, trials, checkpoint=saved, description=description, **parallel)
        kept, simulated = kept * (step > 1) + results, simulated + length * len(trials)
        true, inferred = (
            np.concatenate([r[key] for r in kept]).swapaxes(0, 1) for key in ("true", "inferred")
        )
        times = np.hstack([result["pairs"] for result in kept])
        blurs = [measure_blur(*parts) for parts in zip(pairs.knots, true, inferred, times, strict=True)]
    assert blurs is not None
    return blurs, simulated


def _trial_sizes(method: Calibration, trees: list[tskit.TreeSequence]) -> tuple[int, int]:
    """Return the length of one simulation, and their number."""
    spans = [covered_span(ts) for ts in trees]
    bases_per_site = sum(spans) / max(sum(ts.num_sites for ts in trees), 1)
    total = method.length or min(SIMULATED_PER_OBSERVED * sum(spans), MAX_SIMULATED_SITES * bases_per_site)
    length = math.ceil(min(SITES_PER_TRIAL * bases_per_site, np.average(spans, weights=spans)))
    return length, max(MIN_TRIALS, round(total / length))
