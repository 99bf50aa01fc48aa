"""Fitting resampled data again, for intervals that follow a curved likelihood."""

import functools
from concurrent.futures import Executor

import numpy as np

from tsneural.files import PathLike
from tsneural.inference.sampling.linkage import matrix_power
from tsneural.parallel import Checkpoint, map_tasks
from tsneural.sfs.fitting.objective import Objective
from tsneural.sfs.fitting.resamples import Resamples
from tsneural.sfs.fitting.scoring import climb
from tsneural.sfs.fitting.search import START_TOLERANCE
from tsneural.sfs.fitting.uncertainty import FLAT, fisher_information

MAX_ITERATIONS = 200


def _refit(
    objective: Objective,
    values: np.ndarray,
    resamples: Resamples,
    tilts: np.ndarray,
    random_seed: int,
    index: int,
) -> dict[str, np.ndarray]:
    spectra, rng = resamples.spectra, np.random.default_rng([random_seed, index])
    if resamples.are_blocks:
        picks = rng.integers(len(spectra), size=len(spectra))
        counts = np.tensordot(np.bincount(picks, minlength=len(spectra)), spectra, 1)
    else:
        counts = spectra[index].copy()
    counts.flat[objective.likelihood.entries] *= np.exp(rng.normal(size=len(tilts)) @ tilts)
    end = climb(
        objective.with_counts(counts), values, tolerance=START_TOLERANCE, max_iterations=MAX_ITERATIONS
    )
    return {"values": end.point.values}


def _tilts(objective: Objective, values: np.ndarray, resamples: Resamples) -> np.ndarray:
    """Return changes to ln counts (rows) that add the variation which resampling lacks."""
    point = objective.in_logs(values)
    changes = objective.outside_changes(point)
    outside = point.jacobian[:0] if changes is None else changes / point.expected
    if not resamples.are_blocks or not len(objective.free):
        return outside
    strengths, directions = np.linalg.eigh(fisher_information(point))
    seen = strengths > FLAT
    point = point._replace(jacobian=(directions[:, seen] / np.sqrt(strengths[seen])).T @ point.jacobian)
    return np.vstack(
        [matrix_power(resamples.unseen_by_resampling(objective, point), 0.5) @ point.jacobian, outside]
    )


def refit(
    objective: Objective,
    values: np.ndarray,
    resamples: Resamples,
    count: int,
    *,
    random_seed: int,
    executor: Executor | None,
    num_threads: int | None,
    progress: bool,
    checkpoint: PathLike | None,
) -> np.ndarray:
    """Return the optimum of each of ``count`` resampled spectra (rows), climbing from ``values``."""
    tilts = _tilts(objective, values, resamples)
    job = (*objective.identity(), values, resamples.spectra, tilts, random_seed)
    ends = map_tasks(
        functools.partial(_refit, objective, values, resamples, tilts, random_seed),
        range(count),
        executor=executor,
        num_threads=num_threads,
        progress=progress,
        description="bootstraps",
        checkpoint=Checkpoint(checkpoint, *job) if checkpoint else None,
    )
    return np.array([end["values"] for end in ends])
