"""Fitting a demographic model to the pair coalescence times of tree sequences."""

import dataclasses
import inspect
import logging
from collections.abc import Sequence
from concurrent.futures import Executor
from typing import Any

import tskit

from tsneural.demography.sources import as_demography, as_model, simulation_parameters
from tsneural.errors import InputError, whole_number
from tsneural.files import PathLike
from tsneural.inference import Posterior, svgd
from tsneural.parallel import Checkpoint, job_seed
from tsneural.treefit.calibration import Calibration, dated_by, identity_of, method_of
from tsneural.treefit.correction import correct
from tsneural.treefit.pair_fit import PairFit
from tsneural.treefit.tree_data import load_all, read_tree_data
from tsneural.treefit.verdict import on_bounds

_log = logging.getLogger(__name__)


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
        trees = method_of(method).matching(trees, notes, **parallel)
    demes = [deme.name for deme in model.history.demes]
    data = read_tree_data(trees, demes, demes_of_samples, pop_ids, num_blocks, **parallel)
    pairs, matrices = PairFit(model, data, whole_number("ploidy", ploidy), num_threads), None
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
        matrices, length, verdict = correct(pairs, method, trees, seed, saved, parallel, options)
        notes.append(f"Corrected for the bias of {method.name}, measured on {length:,} simulated bases.")
        if not (failures := verdict.failures()):
            notes.append(verdict.describe())
    elif source := next(filter(None, map(dated_by, trees)), None):
        notes.append(f"Times inferred by {source} were taken as true, so the estimates carry its bias.")
    posterior = pairs.fit(matrices).posterior(notes=notes, random_seed=seed, progress=progress, **options)
    for failure in failures:
        _log.warning("the posterior is not reliable: %s", failure)
    notes = [*on_bounds(posterior, space), *posterior.notes]
    return dataclasses.replace(posterior, failures=(*failures, *posterior.failures), notes=tuple(notes))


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
