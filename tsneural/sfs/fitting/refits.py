"""Fitting resampled data again, for intervals that follow a curved likelihood."""

import functools
from concurrent.futures import Executor

import numpy as np

from tsneural.files import PathLike
from tsneural.parallel import Checkpoint, map_tasks
from tsneural.sfs.fitting.objective import Objective
from tsneural.sfs.fitting.scoring import climb
from tsneural.sfs.fitting.search import START_TOLERANCE
from tsneural.sfs.fitting.uncertainty import Resamples

MAX_ITERATIONS = 200


def _refit(
    objective: Objective, values: np.ndarray, resamples: Resamples, random_seed: int, index: int
) -> dict[str, np.ndarray]:
    spectra = resamples.spectra
    if resamples.are_blocks:
        picks = np.random.default_rng([random_seed, index]).integers(len(spectra), size=len(spectra))
        counts = np.tensordot(np.bincount(picks, minlength=len(spectra)), spectra, 1)
    else:
        counts = spectra[index]
    end = climb(
        objective.with_counts(counts), values, tolerance=START_TOLERANCE, max_iterations=MAX_ITERATIONS
    )
    return {"values": end.values}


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
    job = (*objective.identity(), values, resamples.spectra, random_seed)
    ends = map_tasks(
        functools.partial(_refit, objective, values, resamples, random_seed),
        range(count),
        executor=executor,
        num_threads=num_threads,
        progress=progress,
        description="bootstraps",
        checkpoint=Checkpoint(checkpoint, *job) if checkpoint else None,
    )
    return np.array([end["values"] for end in ends])
