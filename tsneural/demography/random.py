"""Random demographies, for training networks and for testing engines against each other."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any

import demes
import numpy as np

from tsneural.demography.slices import Birth, Pulse, Slice

ROOT_SIZE = 10_000.0


@dataclasses.dataclass(frozen=True)
class Ranges:
    """Log-uniform ranges in the root's units (N / N0, generations / 2 N0, 2 N0 m), and chances."""

    size: tuple[float, float] = (0.01, 100.0)
    duration: tuple[float, float] = (0.001, 3.0)
    migration: tuple[float, float] = (0.02, 20.0)
    growth_chance: float = 0.5
    linear_chance: float = 0.0  # of an epoch that grows
    migration_chance: float = 0.7  # of each direction in each slice
    pulse_chance: float = 0.0  # of each slice
    admixture_chance: float = 0.0  # of each new deme


def log_uniform(rng: np.random.Generator, limits: tuple[float, float]) -> float:
    return math.exp(rng.uniform(math.log(limits[0]), math.log(limits[1])))


def random_graph(rng: np.random.Generator, *, num_demes: int, num_slices: int, ranges: Ranges) -> demes.Graph:
    """Draw a graph of demes ``d0, d1, ...`` that all reach the present, with this many finite slices."""
    durations = [2 * ROOT_SIZE * log_uniform(rng, ranges.duration) for _ in range(num_slices)]
    times = [*np.cumsum(durations)[::-1].tolist(), 0.0]
    births = np.sort(rng.choice(num_slices, num_demes - 1, replace=False)).tolist()
    living: list[dict[str, Any]] = [
        {"name": "d0", "epochs": [{"end_time": times[0], "start_size": ROOT_SIZE}]}
    ]
    migrations, pulses = [], []
    for i, (start, end) in enumerate(itertools.pairwise(times)):
        names = [deme["name"] for deme in living]
        if i in births:
            living.append({"name": f"d{len(living)}", "start_time": start, **_ancestry(rng, names, ranges)})
        elif len(names) > 1 and rng.random() < ranges.pulse_chance:
            source, dest = rng.choice(names, 2, replace=False).tolist()
            pulses.append({"sources": [source], "dest": dest, "time": start, "proportions": [rng.uniform()]})
        for deme in living:
            deme.setdefault("epochs", []).append({"end_time": end, **_sizes(rng, ranges)})
        for source, dest in itertools.permutations([deme["name"] for deme in living], 2):
            if rng.random() < ranges.migration_chance:
                rate = log_uniform(rng, ranges.migration) / (2 * ROOT_SIZE)
                migrations.append(
                    {"source": source, "dest": dest, "rate": rate, "start_time": start, "end_time": end}
                )
    return demes.Graph.fromdict(
        {"time_units": "generations", "demes": living, "migrations": migrations, "pulses": pulses}
    )


def _ancestry(rng: np.random.Generator, names: list[str], ranges: Ranges) -> dict[str, Any]:
    if len(names) > 1 and rng.random() < ranges.admixture_chance:
        share = rng.uniform(0.01, 0.99)
        return {"ancestors": rng.choice(names, 2, replace=False).tolist(), "proportions": [share, 1 - share]}
    return {"ancestors": [str(rng.choice(names))]}


def _sizes(rng: np.random.Generator, ranges: Ranges) -> dict[str, Any]:
    sizes: dict[str, Any] = {"start_size": ROOT_SIZE * log_uniform(rng, ranges.size)}
    if rng.random() < ranges.growth_chance:
        sizes["end_size"] = ROOT_SIZE * log_uniform(rng, ranges.size)
        sizes["size_function"] = "linear" if rng.random() < ranges.linear_chance else "exponential"
    return sizes


def redraw(
    rng: np.random.Generator, slices: Sequence[Slice], numbers: np.ndarray, *, count: int, ranges: Ranges
) -> np.ndarray:
    """Return ``count`` rows of fresh numbers for the slices of a ``random_graph``.

    This is far quicker than drawing as many graphs.
    """

    def draw(limits: tuple[float, float]) -> np.ndarray:
        return np.exp(rng.uniform(np.log(limits[0]), np.log(limits[1]), count))

    rows = np.tile(numbers, (count, 1))
    for piece in reversed(slices):
        for event in piece.events:
            if isinstance(event, Pulse):
                rows[:, event.proportions[0]] = rng.uniform(size=count) ** rng.choice([1, 3], count)
            elif isinstance(event, Birth) and len(event.sources) == 2:
                share = rng.uniform(0.01, 0.99, count)
                rows[:, event.proportions] = np.column_stack([share, 1 - share])
        if piece.start is None:
            break
        rows[:, piece.start] = rows[:, piece.end] + 2 * ROOT_SIZE * draw(ranges.duration)
        for epoch in piece.epochs:
            rows[:, epoch.start_size] = ROOT_SIZE * draw(ranges.size)
            rows[:, epoch.end_size] = ROOT_SIZE * draw(ranges.size)
        for flow in piece.flows:
            rows[:, flow.rate] = draw(ranges.migration) / (2 * ROOT_SIZE)
    return rows
