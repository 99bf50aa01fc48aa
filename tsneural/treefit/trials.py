"""Simulating a model, inferring trees from the simulation, and comparing their times with the truth."""

import abc
import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import demes
import numpy as np
import tskit

from tsneural.errors import InputError
from tsneural.treefit.pair_times import CELLS_PER_DOUBLING, Group, mean_time, pair_classes, tabulate
from tsneural.treefit.samples import Sampling

NUM_POSITIONS = 1000
PAIRS_PER_POSITION = 3
LINEAR_PIECES = 16
MAX_SMC_GENOMES = 2000
MAX_MIGRANTS = 50.0  # 2 N m; more is as good as one deme, and slow to simulate


class Pipeline(NamedTuple):
    """The rates of one simulation, as numbers or msprime's maps, and the way from it to inferred trees.

    ``signs`` reads from those trees what they show of flaws in the calls.
    """

    infer: Callable[[tskit.TreeSequence, np.random.Generator], tskit.TreeSequence]
    mutation_rate: Any
    recombination_rate: Any
    signs: Callable[[tskit.TreeSequence], np.ndarray] | None = None


class Method(abc.ABC):
    """A way of inferring trees that can be repeated on simulations."""

    is_scale_free: ClassVar[bool] = False  # whether it is known to have no scale of time of its own

    @abc.abstractmethod
    def pipeline(self, length: int, place: float) -> Pipeline:
        """Return the pipeline for ``length`` bases like those that begin a share ``place`` into the data."""

    def identity(self) -> tuple[object, ...]:
        return ()

    def matching(
        self, ts: tskit.TreeSequence, sampling: Sampling, notes: list[str], **parallel: Any
    ) -> tuple[tskit.TreeSequence, Sampling]:
        """Return trees that the simulations can stand for, and their sampling. A change adds to ``notes``."""
        return ts, sampling

    def diploid_share(self, ts: tskit.TreeSequence, nodes: np.ndarray) -> float:
        """Return the share of these samples whose person has another genome."""
        people = self.people(ts)
        return float(np.mean(np.bincount(people[ts.samples()])[people[nodes]] > 1))

    def people(self, ts: tskit.TreeSequence) -> np.ndarray:
        """Return a number for the person of each node. A node without an individual stands alone."""
        owners = ts.nodes_individual
        return np.where(owners == tskit.NULL, ts.num_individuals + np.arange(ts.num_nodes), owners)

    def flawed_like(self, trees: list[tskit.TreeSequence]) -> Self:
        """Return this with a first guess at the flaws of the calls that ``trees`` came from."""
        return self

    def after(self, signs: np.ndarray) -> Self:
        """Return this with a better guess, from the mean ``signs`` of a round of its simulations."""
        return self

    def describe_flaws(self) -> list[str]:
        return []

    @contextlib.contextmanager
    def running(self, num_genomes: int, num_threads: int | None) -> Iterator[int | None]:
        """Prepare to simulate ``num_genomes``, and yield how many of ``num_threads`` to use."""
        yield num_threads


class Trial(NamedTuple):
    """One simulation. ``diploid_shares`` has the share of each group's genomes that come in pairs."""

    pipeline: Pipeline
    graph: demes.Graph
    groups: list[Group]
    diploid_shares: list[float]
    ploidy: float
    length: int
    num_blocks: int
    random_seed: int


class Outcome(NamedTuple):
    """Tables of ``true`` and ``inferred`` times by class, block and cell, and both times of ``pairs``."""

    true: np.ndarray
    inferred: np.ndarray
    pairs: np.ndarray

    @classmethod
    def of(cls, result: dict[str, np.ndarray]) -> Self:
        return cls(*(result[name] for name in cls._fields))

    @classmethod
    def pooled(cls, outcomes: Sequence[Self]) -> Self:
        return cls(*map(np.hstack, zip(*outcomes, strict=True)))

    def rescaled(self, mean: float, groups: list[Group]) -> Outcome:
        """Return this with all times multiplied alike, so that the inferred ones have about this ``mean``.

        For a method without a scale of time of its own, that is the outcome of a model on the data's scale.
        """
        cells = round(CELLS_PER_DOUBLING * math.log2(mean / mean_time(self.inferred.swapaxes(0, 1), groups)))
        true, inferred = (np.roll(table, cells, axis=2) for table in (self.true, self.inferred))
        return Outcome(true, inferred, self.pairs * 2 ** (cells / CELLS_PER_DOUBLING))


def run_trial(trial: Trial) -> dict[str, np.ndarray]:
    """Return the fields of the trial's ``Outcome``, and its ``signs``."""
    import msprime

    pipeline, groups = trial.pipeline, trial.groups
    seeds = np.random.default_rng(trial.random_seed).integers(1, 2**31, 4).tolist()
    samples = []
    for (deme, time, size), share in zip(groups, trial.diploid_shares, strict=True):
        diploids = min(round(share * size / 2), size // 2)
        samples += [msprime.SampleSet(n, deme, time, k) for k, n in ((2, diploids), (1, size - 2 * diploids))]
    # The time of SMC' grows as the square of the sample, and Hudson's as that of the length.
    truth = msprime.sim_ancestry(
        samples,
        demography=msprime.Demography.from_demes(_simulable(trial.graph, trial.ploidy)),
        sequence_length=trial.length,
        recombination_rate=pipeline.recombination_rate,
        model=msprime.SMCK(1) if sum(group.size for group in groups) <= MAX_SMC_GENOMES else "hudson",
        random_seed=seeds[0],
    )
    truth = msprime.sim_mutations(truth, pipeline.mutation_rate, random_seed=seeds[1])
    inferred = pipeline.infer(truth, np.random.default_rng(seeds[2]))
    if not isinstance(inferred, tskit.TreeSequence) or inferred.num_samples != truth.num_samples:
        raise InputError("a calibration's infer must return a tree sequence of the samples that it was given")
    cuts = np.cumsum([group.size for group in groups])[:-1]
    # The truth is compared where there are inferred trees, block for block.
    left, right = inferred.edges_left.min(), min(inferred.edges_right.max(), trial.length)
    blocks = np.linspace(left, right, trial.num_blocks + 1)
    true, seen = (tabulate(ts, np.split(ts.samples(), cuts), groups, blocks) for ts in (truth, inferred))
    pairs = _paired_times(truth, inferred, groups, np.random.default_rng(seeds[3]))
    signs = pipeline.signs(inferred) if pipeline.signs else np.empty(0)
    return Outcome(true.swapaxes(0, 1), seen.swapaxes(0, 1), pairs)._asdict() | {"signs": signs}


def _simulable(graph: demes.Graph, ploidy: float = 2) -> demes.Graph:
    """Return the graph in a form that msprime takes, and simulates quickly. Its sizes count diploids."""
    document = graph.in_generations().asdict()
    sizes = {deme.name: min(min(e.start_size, e.end_size) for e in deme.epochs) for deme in graph.demes}
    for migration in document["migrations"]:
        migration["rate"] = min(migration["rate"], MAX_MIGRANTS / (ploidy * sizes[migration["dest"]]))
    for deme in document["demes"]:
        epochs, start = [], deme["start_time"]
        for epoch in deme["epochs"]:
            first, last = epoch["start_size"] * ploidy / 2, epoch["end_size"] * ploidy / 2
            epoch |= {"start_size": first, "end_size": last}
            if epoch.pop("size_function") == "linear" and not math.isclose(first, last):
                steps = np.geomspace(first, last, LINEAR_PIECES + 1)
                ends = start + (steps - first) / (last - first) * (epoch["end_time"] - start)
                for i in range(1, LINEAR_PIECES):
                    epochs.append({"start_size": steps[i - 1], "end_size": steps[i], "end_time": ends[i]})
                epoch["start_size"] = steps[-2]
            epochs.append(epoch)
            start = epoch["end_time"]
        deme["epochs"] = epochs
    return demes.Graph.fromdict(document)


def _paired_times(
    truth: tskit.TreeSequence, inferred: tskit.TreeSequence, groups: Sequence[Group], rng: np.random.Generator
) -> np.ndarray:
    """Return an array of class, draw, and (true, inferred), with NaN where the inferred pair is apart."""
    starts = np.cumsum([0, *(group.size for group in groups)])
    shape, chosen = (NUM_POSITIONS, PAIRS_PER_POSITION), []
    for i, j in pair_classes(list(groups)):
        one = rng.integers(groups[i].size, size=shape)
        other = (one + rng.integers(int(i == j), groups[j].size, size=shape)) % groups[j].size
        chosen.append(np.stack([starts[i] + one, starts[j] + other], axis=-1))
    positions = (np.arange(NUM_POSITIONS) + 0.5) * truth.sequence_length / NUM_POSITIONS
    times = []
    for ts in (truth, inferred):
        tree, ancestors = ts.first(), []
        for position, pairs in zip(positions, ts.samples()[np.hstack(chosen)].tolist(), strict=True):
            tree.seek(min(position, ts.sequence_length * (1 - 1e-12)))
            ancestors.append([tree.mrca(*pair) for pair in pairs])
        times.append(np.append(ts.nodes_time, np.nan)[np.array(ancestors)])
    by_class = np.stack(times, axis=-1).reshape(NUM_POSITIONS, len(chosen), -1, 2).swapaxes(0, 1)
    return by_class.reshape(len(chosen), -1, 2)
