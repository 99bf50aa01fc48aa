"""Asking the teacher: where, and in parallel."""

import dataclasses
import functools
import math
import warnings
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any, NamedTuple

import numpy as np

from tsneural.parallel import Checkpoint, map_tasks
from tsneural.sfs.swap.surrogate.box import Box

SOFT_FLOOR = 1e-10  # of the total; entries below it are rounding noise, whose logarithm is rough
TASKS = 64


class Focus(NamedTuple):
    """An optimum in the box's coordinates, Fisher's information there, and how far round it to look."""

    centre: np.ndarray
    information: np.ndarray
    radii: tuple[float, float] = (0.05, 2.0)
    temperatures: tuple[float, float] = (1.0, 1e6)


@dataclasses.dataclass(frozen=True)
class Workers:
    executor: Executor | None = None
    num_threads: int | None = None
    progress: bool = False
    checkpoint: Checkpoint | None = None

    def map(
        self, function: Callable[[Any], dict[str, np.ndarray]], tasks: Any, description: str
    ) -> list[Any]:
        return map_tasks(
            function,
            tasks,
            executor=self.executor,
            num_threads=self.num_threads,
            holds_gil=True,
            progress=self.progress,
            description=description,
            checkpoint=self.checkpoint.part(description) if self.checkpoint else None,
        )


class Teacher(NamedTuple):
    """``spectrum`` maps values to a masked array, with ``mask`` as its mask. It may raise."""

    spectrum: Callable[[np.ndarray], Any]
    box: Box
    mask: np.ndarray

    def log_spectrum(self, coordinates: np.ndarray) -> np.ndarray:
        """Return the logarithms of the unmasked entries, or NaN where the teacher fails."""
        try:
            with warnings.catch_warnings(action="ignore"):
                entries = np.ma.getdata(self.spectrum(self.box.values(coordinates)))[~self.mask]
                logs = np.log(entries + SOFT_FLOOR * entries.sum())
            if np.isfinite(logs).all():
                return logs
        except Exception:  # a model function may refuse values in any way
            pass
        return np.full(np.count_nonzero(~self.mask), np.nan)

    def examples(
        self, points: np.ndarray, reference: np.ndarray | float, workers: Workers, description: str
    ) -> np.ndarray:
        """Return the log spectra at these coordinates, less ``reference``, in float32."""
        chunks = np.array_split(points, min(TASKS, len(points)))
        parts = workers.map(functools.partial(_answer, self, reference), chunks, description)
        return np.concatenate([part["logs"] for part in parts])


def _answer(teacher: Teacher, reference: np.ndarray | float, points: np.ndarray) -> dict[str, np.ndarray]:
    return {"logs": np.array([teacher.log_spectrum(point) - reference for point in points], dtype=np.float32)}


def across_box(box: Box, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw coordinates, a little more densely next to the walls, where a network has least to go by."""
    return box.low + (box.high - box.low) * rng.beta(0.8, 0.8, (count, len(box.low)))


def round_optimum(box: Box, focus: Focus, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw coordinates at all scales, most of them along the valleys in which the data allow a good fit."""
    centre, information, *ranges = focus
    strengths, directions = np.linalg.eigh(information)
    radii, temperatures = (low * (high / low) ** rng.random((count, 1)) for low, high in ranges)
    spreads = (np.maximum(strengths, 0) / temperatures + len(centre) / radii**2) ** -0.5
    return box.reflect(centre + (spreads * rng.standard_normal(spreads.shape)) @ directions.T)


def next_to_optimum(box: Box, centre: np.ndarray, radius: float, rng: np.random.Generator) -> np.ndarray:
    """Draw twice the coordinates that fix a quadratic."""
    count = 2 * math.comb(len(centre) + 2, 2)
    return box.reflect(centre + radius / math.sqrt(len(centre)) * rng.standard_normal((count, len(centre))))
