"""Fitting resampled or simulated data again, for intervals that follow a curved likelihood."""

import functools
from concurrent.futures import Executor

import numpy as np

from tsneural.errors import InputError, whole_number
from tsneural.files import PathLike
from tsneural.inference.sampling.linkage import matrix_power
from tsneural.parallel import Checkpoint, map_tasks
from tsneural.sfs.fitting.checks.simulation import poisson_counts
from tsneural.sfs.fitting.objective import Objective
from tsneural.sfs.fitting.resamples import Resamples
from tsneural.sfs.fitting.scoring import climb
from tsneural.sfs.fitting.search import START_TOLERANCE
from tsneural.sfs.fitting.uncertainty import FLAT, fisher_information

MAX_ITERATIONS = 200
NUM_REPLICATES, MAX_REPLICATES = 200, 100_000


def _refit(
    objective: Objective,
    values: np.ndarray,
    resamples: Resamples | None,
    tilts: np.ndarray,
    random_seed: int,
    index: int,
) -> dict[str, np.ndarray]:
    rng = np.random.default_rng([random_seed, index])
    if resamples is None:
        counts = poisson_counts(objective, objective.evaluate(values).expected, rng)
    elif resamples.are_blocks:
        spectra = resamples.spectra
        picks = rng.integers(len(spectra), size=len(spectra))
        counts = np.tensordot(np.bincount(picks, minlength=len(spectra)), spectra, 1)
    else:
        counts = resamples.spectra[index].copy()
    counts.flat[objective.likelihood.entries] *= np.exp(rng.normal(size=len(tilts)) @ tilts)
    end = climb(
        objective.with_counts(counts), values, tolerance=START_TOLERANCE, max_iterations=MAX_ITERATIONS
    )
    return {"values": end.point.values}


def _tilts(
    objective: Objective, values: np.ndarray, resamples: Resamples | None, parametric: bool
) -> np.ndarray:
    """Return changes to ln counts (rows) that add the variation which resampling, or Poisson's, lacks."""
    point = objective.in_logs(values)
    changes = objective.outside_changes(point)
    outside = point.jacobian[:0] if changes is None else changes / point.expected
    if resamples is None or not (resamples.are_blocks or parametric) or not len(objective.free):
        return outside
    strengths, directions = np.linalg.eigh(fisher_information(point))
    seen = strengths > FLAT
    point = point._replace(jacobian=(directions[:, seen] / np.sqrt(strengths[seen])).T @ point.jacobian)
    if parametric:
        unseen = resamples.variability(objective, point) - np.eye(len(point.jacobian))
    else:
        unseen = resamples.unseen_by_resampling(objective, point)
    return np.vstack([matrix_power(unseen, 0.5) @ point.jacobian, outside])


def refit(
    objective: Objective,
    values: np.ndarray,
    resamples: Resamples | None,
    count: int | None,
    *,
    parametric: bool = False,
    random_seed: int,
    executor: Executor | None,
    num_threads: int | None,
    progress: bool,
    checkpoint: PathLike | None,
) -> np.ndarray:
    """Return the optimum of each of ``count`` new spectra (rows), climbing from ``values``."""
    if resamples is None and not parametric:
        raise InputError(
            "these data have no blocks to resample; fit a VCF or a tree sequence, give bootstraps, or pass "
            "parametric=True to draw unlinked sites from the model"
        )
    drawn = None if parametric else resamples
    given = len(drawn.spectra) if drawn and not drawn.are_blocks else None
    count, most = (given or NUM_REPLICATES) if count is None else count, given or MAX_REPLICATES
    if whole_number("num_replicates", count) > most:
        raise InputError(f"num_replicates must be at most {most:,}, not {count:,}")
    tilts = _tilts(objective, values, resamples, parametric)
    job = (*objective.identity(), values, drawn and drawn.spectra, tilts, random_seed)
    ends = map_tasks(
        functools.partial(_refit, objective, values, drawn, tilts, random_seed),
        range(count),
        executor=executor,
        num_threads=num_threads,
        progress=progress,
        description="bootstraps",
        checkpoint=Checkpoint(checkpoint, *job) if checkpoint else None,
    )
    return np.array([end["values"] for end in ends])
