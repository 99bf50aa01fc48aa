"""Measuring how a method of inference distorts coalescence times, on simulations of the fitted model."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import demes
import numpy as np
import tskit

from tsneural.demography.sources import provenances
from tsneural.errors import InputError, positive_number
from tsneural.parallel import resolve_threads
from tsneural.treefit.pair_times import Group, covered_span, mean_time, pair_classes, tabulate

BLOCKS_PER_SIMULATION = 4
NUM_POSITIONS = 1000
PAIRS_PER_POSITION = 3
LINEAR_PIECES = 16
MAX_MIGRANTS = 50.0  # 2 N m; more is as good as one deme, and slow to simulate
OTHER_METHODS = ("tsdate", "tsinfer", "relate", "singer", "threads", "argweaver", "arg-needle", "polegon")

Infer = Callable[[tskit.TreeSequence], tskit.TreeSequence]


@dataclasses.dataclass(frozen=True)
class Calibration:
    """How a tree sequence was inferred, so that the same can be done to simulations.

    Args:
        infer: maps a simulated tree sequence with mutations to the one inferred from its genotypes, with
            the samples in the same order.
        mutation_rate: per base and generation.
        recombination_rate: per base and generation.
        length: bases to simulate; more narrows the intervals a little. By default twice the data's, up to
            400,000 sites.
        name: tells this method's saved simulations from another's.

    Example:
        >>> method = tsneural.Calibration(my_pipeline, mutation_rate=1.25e-8, recombination_rate=1e-8)
        >>> posterior = tsneural.fit_coalescent(model, ts, calibration=method)
    """

    infer: Infer
    mutation_rate: float
    recombination_rate: float
    length: float | None = None
    name: str = "the given method"

    def __post_init__(self) -> None:
        positive_number("mutation_rate", self.mutation_rate)
        positive_number("recombination_rate", self.recombination_rate)
        if self.length is not None:
            positive_number("the length of a calibration", self.length)

    def identity(self) -> tuple[object, ...]:
        return self.name, self.mutation_rate, self.recombination_rate, self.length

    def matching(
        self, trees: list[tskit.TreeSequence], notes: list[str], **parallel: Any
    ) -> list[tskit.TreeSequence]:
        """Return ``trees`` as ``infer`` makes them, on ``parallel`` workers. A change adds to ``notes``."""
        return trees

    @contextlib.contextmanager
    def running(self, num_genomes: int, num_threads: int | None) -> Iterator[int | None]:
        """Prepare to simulate ``num_genomes``, and yield how many of ``num_threads`` to use."""
        yield num_threads

    @staticmethod
    def of_mainspring(
        *trees: tskit.TreeSequence, weights: Any = None, length: float | None = None
    ) -> Calibration:
        """Return the calibration for Mainspring's output, at the rates that it records.

        Args:
            trees: tree sequences from ``infer_arg``.
            weights: a ``Mainspring`` or a weights file. By default, the file that the provenance names if
                it is still there, and otherwise the shipped weights. The fit infers trees of any other
                weights again.
            length: bases to simulate. By default twice the trees', up to 400,000 sites.
        """
        from tsneural.arg.network import resolve_model
        from tsneural.arg.record import ALGORITHM_VERSION, Record
        from tsneural.arg.stored import recorded_weights

        records, shares = [Record.of(ts) for ts in trees], [ts.num_sites for ts in trees]
        weights = recorded_weights(trees[0]) if weights is None else weights
        version = f"{ALGORITHM_VERSION}.{resolve_model(weights, None).weights().arrays_checksum[:8]}"
        rates = []
        for record, ts in zip(records, trees, strict=True):
            # Trees bridge short masked stretches, which thins the mutations but not the recombination.
            is_open = (ts.sequence_length - np.diff(record.masked).sum()) / covered_span(ts)
            rates.append(
                (record.mutation_rate * min(is_open, 1), record.recombination_rate, record.polarised)
            )
        mutation, recombination, polarised = np.average(rates, axis=0, weights=shares).tolist()
        infer = functools.partial(_run_mainspring, weights, mutation, recombination, polarised)
        name = f"Mainspring (version {version}, {polarised:.0%} of sites polarised)"
        return _OfMainspring(infer, mutation, recombination, length, name, weights)


@dataclasses.dataclass(frozen=True)
class _OfMainspring(Calibration):
    weights: Any = None

    def matching(
        self, trees: list[tskit.TreeSequence], notes: list[str], **parallel: Any
    ) -> list[tskit.TreeSequence]:
        from tsneural.arg.stored import INFERRED_AGAIN, up_to_date

        fresh = [up_to_date(ts, self.weights, **parallel) for ts in trees]
        if any(new is not old for new, old in zip(fresh, trees, strict=True)):
            notes.append(INFERRED_AGAIN)
        return fresh

    @contextlib.contextmanager
    def running(self, num_genomes: int, num_threads: int | None) -> Iterator[int | None]:
        from tsneural.arg.infer import DEFAULT_MEMORY_BYTES
        from tsneural.arg.segments import segment_bytes
        from tsneural.nn.devices import torch_threads

        fitting = max(1, int(DEFAULT_MEMORY_BYTES // segment_bytes(num_genomes, 4)))
        with torch_threads(1):  # or threads that each set and restore it could leave it changed
            yield num_threads or min(resolve_threads(None), fitting)


def _run_mainspring(
    weights: Any, mutation_rate: float, recombination_rate: float, polarised: float, ts: tskit.TreeSequence
) -> tskit.TreeSequence:
    from tsneural.arg import infer_arg
    from tsneural.data import read_variants

    variants = read_variants(ts)
    is_known = np.random.default_rng(0).random(len(variants.positions)) < polarised
    return infer_arg(
        dataclasses.replace(variants, ancestral_known=is_known),
        mutation_rate=mutation_rate,
        recombination_rate=recombination_rate,
        model=weights,
        check_density=False,
        num_threads=1,
        record_provenance=False,
    )


def dated_by(ts: tskit.TreeSequence) -> str | None:
    """Return the method that inferred a tree sequence's times, or None if nothing says that one did."""
    for name, parameters in provenances(ts):
        if name == "tsneural" and parameters.get("command") == "infer_arg":
            return "Mainspring"
        if any(method in name.lower() for method in OTHER_METHODS):
            return name
    metadata = ts.metadata
    return "Mainspring" if isinstance(metadata, dict) and "tsneural" in metadata else None


class Trial(NamedTuple):
    """One simulation, to be inferred and compared with its truth. ``mean_time`` is the data's."""

    calibration: Calibration
    graph: demes.Graph
    groups: list[Group]
    ploidy: int
    length: int
    mean_time: float
    random_seed: int


def run_trial(trial: Trial) -> dict[str, np.ndarray]:
    """Return the tables of true and inferred times, and both times of some pairs of each class.

    Methods shrink times towards what is typical of their input, so all times are rescaled until the
    inferred mean is the data's. What is measured then depends little on the simulated parameters.
    """
    import msprime

    calibration, groups = trial.calibration, trial.groups
    seeds = np.random.default_rng(trial.random_seed).integers(1, 2**31, 3).tolist()
    truth = msprime.sim_ancestry(
        [msprime.SampleSet(size, deme, time, ploidy=1) for deme, time, size in groups],
        demography=msprime.Demography.from_demes(_simulable(trial.graph)),
        sequence_length=trial.length,
        recombination_rate=calibration.recombination_rate,
        ploidy=trial.ploidy,
        random_seed=seeds[0],
    )
    truth = msprime.sim_mutations(truth, calibration.mutation_rate, random_seed=seeds[1])
    inferred = calibration.infer(truth)
    if not isinstance(inferred, tskit.TreeSequence) or inferred.num_samples != truth.num_samples:
        raise InputError("a calibration's infer must return a tree sequence of the samples that it was given")
    cuts = np.cumsum([group.size for group in groups])[:-1]
    true_nodes, nodes = (np.split(ts.samples(), cuts) for ts in (truth, inferred))
    # The truth is compared where there are inferred trees, block for block.
    left, right = inferred.edges_left.min(), min(inferred.edges_right.max(), trial.length)
    blocks = np.linspace(left, right, BLOCKS_PER_SIMULATION + 1)
    scale = trial.mean_time / mean_time(tabulate(inferred, nodes, groups, blocks), groups)
    return {
        "true": tabulate(truth, true_nodes, groups, blocks, scale),
        "inferred": tabulate(inferred, nodes, groups, blocks, scale),
        "pairs": scale * _paired_times(truth, inferred, groups, np.random.default_rng(seeds[2])),
    }


def _simulable(graph: demes.Graph) -> demes.Graph:
    """Return the graph in a form that msprime takes, and simulates quickly."""
    document = graph.in_generations().asdict()
    sizes = {deme.name: min(min(e.start_size, e.end_size) for e in deme.epochs) for deme in graph.demes}
    for migration in document["migrations"]:
        migration["rate"] = min(migration["rate"], MAX_MIGRANTS / (2 * sizes[migration["dest"]]))
    for deme in document["demes"]:
        epochs, start = [], deme["start_time"]
        for epoch in deme["epochs"]:
            first, last = epoch["start_size"], epoch["end_size"]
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
