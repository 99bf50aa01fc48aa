"""The simulations of a training run, made in batches on an executor."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import demes
import msprime
import numpy as np

from tsneural.arg.training.histories import random_demography
from tsneural.arg.training.simulation import Simulation, simulate
from tsneural.demography import Timeline, load_graph
from tsneural.errors import InputError, whole_number
from tsneural.files import PathLike
from tsneural.parallel import map_tasks

SIMULATIONS_PER_TASK = 25
NUM_SITES = (600, 2200)
MAX_GENOMES = 1000


@dataclasses.dataclass(frozen=True)
class _Task:
    seed: tuple[int, ...]
    count: int
    graph: demes.Graph | None
    samples: dict[str, int] | None


def resolve_target(
    graph: demes.Graph | PathLike | None, samples: Mapping[str, int] | int | None
) -> tuple[demes.Graph | None, dict[str, int] | None]:
    """Check a graph to fine-tune on. A number of genomes, by default 64, is shared among the living demes."""
    if graph is None:
        if samples is not None:
            raise InputError("samples are for fine-tuning; give a demes graph too")
        return None, None
    graph = load_graph(graph).in_generations()
    living = [deme.name for deme in graph.demes if deme.end_time == 0]
    if not isinstance(samples, Mapping):
        total = whole_number("samples", 64 if samples is None else samples, minimum=2)
        samples = {name: (total + index) // len(living) for index, name in enumerate(living)}
    if unknown := set(samples) - set(living):
        raise InputError(f"{min(unknown)!r} is not a deme of the present; choose among {', '.join(living)}")
    counts = {name: whole_number(f"samples of {name}", count, minimum=0) for name, count in samples.items()}
    if not 2 <= sum(counts.values()) <= MAX_GENOMES:
        raise InputError(f"samples must come to between 2 and {MAX_GENOMES} genomes")
    Timeline(
        graph, samples={name: count for name, count in counts.items() if count}
    )  # refuses what cannot coalesce
    try:
        msprime.Demography.from_demes(graph)
    except ValueError as error:
        raise InputError(f"msprime cannot simulate this graph: {error}") from None
    return graph, counts


def simulate_corpus(
    count: int, random_seed: int, graph: demes.Graph | None, samples: dict[str, int] | None, **parallel: Any
) -> list[Simulation]:
    """Simulate from random demographies, or from ``samples`` (genomes by deme) of a graph."""
    tasks = [
        _Task((random_seed, 0, first), min(SIMULATIONS_PER_TASK, count - first), graph, samples)
        for first in range(0, count, SIMULATIONS_PER_TASK)
    ]
    batches = map_tasks(_simulate_batch, tasks, holds_gil=True, description="simulating", **parallel)
    return [
        Simulation(*(batch[f"{field}{index}"] for field in Simulation._fields))
        for task, batch in zip(tasks, batches, strict=True)
        for index in range(task.count)
    ]


def _simulate_batch(task: _Task) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(task.seed)
    arrays: dict[str, np.ndarray] = {}
    counts: list[tuple[Any, int]]
    for index in range(task.count):
        if task.graph is not None and task.samples is not None:
            demography, counts = msprime.Demography.from_demes(task.graph), list(task.samples.items())
        else:
            demography = random_demography(rng)
            n = rng.choice([32, 64, 160], p=[0.4, 0.5, 0.1])
            shares = rng.dirichlet(np.full(demography.num_populations, 4))
            counts = list(enumerate(rng.multinomial(n, shares)))
        samples = [msprime.SampleSet(int(size), population=deme, ploidy=1) for deme, size in counts if size]
        num_sites = int(rng.integers(*NUM_SITES))
        while len((simulation := simulate(demography, samples, num_sites, rng)).positions) < 2:
            pass  # two haplotypes can be alike all along
        arrays |= {f"{field}{index}": array for field, array in simulation._asdict().items()}
    return arrays
