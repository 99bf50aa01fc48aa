"""Fitting a demographic model to the pair coalescence times of tree sequences."""

import dataclasses
import inspect
import logging
from collections.abc import Sequence
from concurrent.futures import Executor
from typing import Any

import tskit

from tsneural.demography.sources import as_demography, as_model, simulation_parameters
from tsneural.errors import InputError, positive_number
from tsneural.files import PathLike
from tsneural.inference import Posterior, svgd
from tsneural.parallel import Checkpoint, job_seed
from tsneural.treefit.calibration import Calibration, dated_by, identity_of, method_of
from tsneural.treefit.correction import correct
from tsneural.treefit.pair_fit import PairFit
from tsneural.treefit.samples import read_sampling
from tsneural.treefit.tree_data import load_all, read_tree_data
from tsneural.treefit.verdict import collapsed, on_bounds

_log = logging.getLogger(__name__)


def fit_coalescent(
    model: Any,
    trees: Any,
    *,
    demes_of_samples: Any = None,
    pop_ids: Sequence[str] | None = None,
    ploidy: float | None = None,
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

    Times count by their span, and the spread between blocks of genome sets the uncertainty. Mainspring's
    trees are first inferred again if another version made them, or if the fit uses only some of their
    genomes: those chosen, and at most 100.

    Args:
        model: a ``Model``; a demes graph or ``msprime.Demography``, all of whose numbers are then free; or
            None, for the demography that msprime recorded.
        trees: a tree sequence dated in generations, or its path, or a list of unlinked ones.
        demes_of_samples: a file or dict that gives each individual's deme. By default, its population.
        pop_ids: the demes whose samples to use. By default, all.
        ploidy: genomes in an average individual. By default as Mainspring or msprime recorded, or else 2.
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
    ploidy = _recorded_ploidy(trees) if ploidy is None else positive_number("ploidy", ploidy)
    if ploidy != 2:
        notes.append(f"Sizes count individuals with {ploidy:g} copies; ploidy= (--ploidy) changes that.")
    method = _calibration_for(trees, calibration)
    parallel: dict[str, Any] = {"progress": progress, "num_threads": num_threads, "executor": executor}
    demes = [deme.name for deme in model.history.demes]
    samplings = [
        read_sampling(ts, demes, demes_of_samples, pop_ids, has_gaps=bool(dated_by(ts))) for ts in trees
    ]
    if method is not None:
        for i, ts in enumerate(trees):
            trees[i], samplings[i] = method_of(method).matching(ts, samplings[i], notes, **parallel)
    data = read_tree_data(trees, samplings, num_blocks, **parallel)
    pairs, matrices = PairFit(model, data, ploidy, num_threads), None
    space = pairs.space(options)
    notes.append(f"Adjusted for linkage, with {len(data.table)} blocks of genome.")
    saved = None
    if checkpoint is not None and method is not None:
        saved = Checkpoint(
            checkpoint, model.identity(), data.groups, data.table, ploidy, *identity_of(method)
        )
    seed = job_seed(random_seed, saved)
    failures = []
    if method is not None:
        matrices, length, verdict, flaws = correct(pairs, method, trees, seed, saved, parallel, options)
        notes.append(f"Corrected for the bias of {method.name}, measured on {length:,} simulated bases.")
        notes += flaws
        if not (failures := verdict.failures()):
            notes.append(verdict.describe())
    elif source := next(filter(None, map(dated_by, trees)), None):
        notes.append(f"Times inferred by {source} were taken as true, so the estimates carry its bias.")
    posterior = pairs.fit(matrices).posterior(notes=notes, random_seed=seed, progress=progress, **options)
    failures += collapsed(posterior)
    for failure in failures:
        _log.warning("the posterior is not reliable: %s", failure)
    notes = [*on_bounds(posterior, space), *dict.fromkeys(posterior.notes)]
    return dataclasses.replace(posterior, failures=(*failures, *posterior.failures), notes=tuple(notes))


def _recorded_ploidy(trees: list[tskit.TreeSequence]) -> float:
    found = set()
    for ts in trees:
        ploidy = simulation_parameters(ts).get("ploidy") or 2
        if isinstance(metadata := ts.metadata, dict) and dated_by(ts) == "Mainspring":
            ploidy = metadata.get("tsneural", {}).get("ploidy", ploidy)
        found.add(positive_number("the recorded ploidy", ploidy))
    if len(found) > 1:
        raise InputError(
            f"the tree sequences have {min(found):g} and {max(found):g} copies in an individual, as an X "
            "chromosome and an autosome do; fit them apart, or give one ploidy (--ploidy) if they are alike"
        )
    return found.pop()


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
