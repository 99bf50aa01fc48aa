"""Training the three perceptrons of threading, each on the output of the one before."""

import dataclasses
from typing import Any, NamedTuple

import msprime
import numpy as np
import torch
from torch import Tensor

from tsneural.arg import segments
from tsneural.arg.network import Mainspring
from tsneural.arg.sites import MAX_UNTHREADED
from tsneural.arg.threading import stages, sweeps
from tsneural.arg.threading.bits import planes_of
from tsneural.arg.threading.graph import CHILD, LEFT, PARENT, RIGHT
from tsneural.arg.threading.mosaic import Mosaic, find_mosaic
from tsneural.arg.threading.networks import Perceptron, ThreadingNetworks
from tsneural.arg.threading.nodes import mutation_features, node_features
from tsneural.arg.threading.panel import arrange
from tsneural.arg.threading.paths import DONOR, HAPLOTYPE, START, STOP
from tsneural.arg.threading.scaffold import Scaffold, subsample, widen
from tsneural.arg.threading.times import NUM_SETTINGS, Cohort
from tsneural.arg.training.examples import Example, draw_example
from tsneural.arg.training.flaws import draw_flaws, draw_partners
from tsneural.arg.training.histories import EPOCH_STARTS, demography_of, random_demography, random_sizes
from tsneural.arg.training.simulation import LENGTH, Simulation, simulate
from tsneural.nn.batches import Batch
from tsneural.nn.training import Step

SAMPLE_SIZES = (MAX_UNTHREADED + 20, 3000)
SCAFFOLD_SIZES = (32, 64)  # smaller than in use, as they are most of the cost
NUM_SITES = 2000
CHANCE_OF_GROWTH = 0.3
MAX_REPHASED = 200  # haplotypes; the imitation of statistical phasing is quadratic
NUM_PROBES = 32
BATCH = 1024
SETTING_NOISE = 0.25  # each example has one setting, by which a network could otherwise know it

Arrays = dict[str, np.ndarray]


class Truth(NamedTuple):
    """The true trees at a few sites, with the samples in the order of threading."""

    probes: np.ndarray
    leaves: np.ndarray  # (probes, haplotypes): the true node of each
    parents: np.ndarray  # (probes, nodes)
    log_time: np.ndarray
    log_ages: np.ndarray  # of each site's mutation; NaN at a false site


class Lessons(NamedTuple):
    """Rows for a perceptron to learn."""

    features: np.ndarray
    weight: np.ndarray
    shift: np.ndarray  # the mean of the true ln time, less the one to correct
    square: np.ndarray  # and its mean square
    real: np.ndarray  # for a node, the share of its span over which its clade is true


def _draw(rng: np.random.Generator) -> Example:
    n = 2 * int(np.exp(rng.uniform(*np.log(SAMPLE_SIZES))) / 2)
    demography, num_sites = random_demography(rng), NUM_SITES
    if rng.random() < CHANCE_OF_GROWTH:
        onset, rise = np.exp(rng.uniform(np.log(100), np.log(1500))), rng.uniform(2, 6)
        sizes = random_sizes(rng) * np.exp(rise * np.maximum(1 - EPOCH_STARTS / onset, 0))
        demography, num_sites = demography_of([sizes.clip(max=1e7)], np.empty(0)), 2 * NUM_SITES
    counts = 2 * rng.multinomial(n // 2, rng.dirichlet(np.full(demography.num_populations, 4)))
    samples = [
        msprime.SampleSet(int(size), population=deme, ploidy=1) for deme, size in enumerate(counts) if size
    ]
    partners = draw_partners(n, rng)
    flaws = draw_flaws(partners, rng, thinned=False)
    # Calls are better in large samples, or their errors would outnumber the sites.
    scale = min(MAX_REPHASED / n, 1) ** rng.uniform(0.5, 1)
    flaws = flaws._replace(
        rephased=flaws.rephased * (n <= MAX_REPHASED),
        switches=scale * (flaws.switches + 0.004 * bool(flaws.rephased)),
        false_heterozygotes=scale * flaws.false_heterozygotes / 2,
        missed_heterozygotes=scale * flaws.missed_heterozygotes,
        wrong_calls=scale * flaws.wrong_calls,
    )
    return draw_example(simulate(demography, samples, num_sites, rng), partners, flaws, rng)


def thread_example(model: Mainspring, _: Any, rng: np.random.Generator) -> Arrays:
    """Simulate a large sample, and do all that needs none of the perceptrons."""
    example = _draw(rng)
    sites, simulation = example.sites, example.simulation
    panel = arrange(sites, int(rng.integers(*SCAFFOLD_SIZES)))
    part = subsample(sites, panel)
    read = (
        part.sites if model.reads_people else dataclasses.replace(part.sites, partners=np.arange(panel.size))
    )
    scaffold = widen(segments.decode_all(model, read, num_threads=1), part, sites, panel)
    mosaic = find_mosaic(sites, panel, scaffold, num_threads=1)

    positions = LENGTH - sites.position[1:-1] if example.reverse else sites.position[1:-1]
    probes = np.linspace(0, len(sites) - 1, NUM_PROBES + 2)[1:-1].astype(int)
    nearest = np.searchsorted(simulation.positions, positions - 1e-6).clip(max=len(simulation.positions) - 1)
    ages = np.where(
        abs(simulation.positions[nearest] - positions) < 1e-6, _draw_ages(simulation, rng)[nearest], np.nan
    )
    truth = Truth(
        probes,
        example.haplotypes[probes][:, panel.columns].astype(np.int32),
        np.array([_parents(simulation.edges, len(simulation.times), x) for x in positions[probes]]),
        np.log(np.maximum(simulation.times / example.time_unit, 1e-6)),
        np.log(np.maximum(ages / example.time_unit, 1e-6)),
    )
    arrays = {"segments": mosaic.segments, "margins": mosaic.margins}
    for record in (mosaic.sample, scaffold, truth):
        arrays |= {f"{type(record).__name__}.{name}": np.asarray(x) for name, x in record._asdict().items()}
    return arrays


def _draw_ages(simulation: Simulation, rng: np.random.Generator) -> np.ndarray:
    """An age for each site's mutation, on its true branch."""
    ends = np.searchsorted(simulation.positions, simulation.edges[:, :2]).astype(np.int32)
    changes = sweeps.changes_of(np.hstack([ends, simulation.edges[:, 2:]])[ends[:, 0] < ends[:, 1]])
    calls = np.unpackbits(simulation.genotypes, axis=1, count=simulation.num_haplotypes).view(np.int8)
    mutations, _ = sweeps.place_mutations(changes, len(simulation.times), *planes_of(calls), len(calls))
    low, high = simulation.times[mutations[:, 1::2]].T
    return low + (high - low) * rng.random(len(calls))


def _restore(arrays: Arrays) -> tuple[Mosaic, Truth]:
    def read(kind: Any) -> Any:
        return kind(*(arrays[f"{kind.__name__}.{name}"][()] for name in kind._fields))

    return Mosaic(read(Cohort), read(Scaffold), arrays["segments"], arrays["margins"]), read(Truth)


def _parents(edges: np.ndarray, num_nodes: int, position: float) -> np.ndarray:
    parents = np.full(num_nodes, -1, np.int32)
    present = edges[(edges[:, LEFT] <= position) & (position < edges[:, RIGHT])]
    parents[present[:, CHILD]] = present[:, PARENT]
    return parents


def _meeting_times(truth: Truth, probes: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The true ln coalescence time of each pair at its probe. Parents have the higher numbers."""
    a, b = truth.leaves[probes, first], truth.leaves[probes, second]
    apart = np.flatnonzero(a != b)
    while len(apart):
        a[apart], b[apart] = (
            np.maximum(a[apart], b[apart]),
            truth.parents[probes[apart], np.minimum(a[apart], b[apart])],
        )
        apart = apart[a[apart] != b[apart]]
    return truth.log_time[a]


def _clades(parents: np.ndarray, leaves: np.ndarray, names: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each node, the sum of its haplotypes' names, and one of those haplotypes."""
    sums, member = np.zeros(len(parents), np.int64), np.zeros(len(parents), int)
    nodes, haplotypes = leaves, np.arange(len(leaves))
    while len(nodes):
        np.add.at(sums, nodes, names[haplotypes])
        member[nodes] = haplotypes
        goes_on = parents[nodes] >= 0
        nodes, haplotypes = parents[nodes[goes_on]], haplotypes[goes_on]
    return sums, member


def _averaged(
    features: np.ndarray, rows: np.ndarray, weight: np.ndarray, shift: np.ndarray, real: Any = 0
) -> Lessons:
    """One lesson for each of the ``rows`` that was probed."""
    used, place = np.unique(rows, return_inverse=True)
    total = np.bincount(place, weight)
    means = (np.bincount(place, weight * values) / total for values in (shift, shift**2, real))
    return Lessons(features[used], total / total.sum(), *means)


def _importance(haplotypes: np.ndarray) -> np.ndarray:
    """The first threads are few, but many pairs meet through them."""
    return haplotypes**-0.25


def segment_lessons(arrays: Arrays, networks: ThreadingNetworks) -> Lessons:
    mosaic, truth = _restore(arrays)
    rows, _, features = stages.date(mosaic, networks)
    row, probe = np.nonzero((rows[:, [START]] <= truth.probes) & (truth.probes < rows[:, [STOP]]))
    own = rows[row, HAPLOTYPE]
    shift = (
        _meeting_times(truth, probe, own, rows[row, DONOR]) - mosaic.sample.log_tau[own] - features[row, 0]
    )
    return _averaged(features, row, _importance(own), shift)


def node_lessons(arrays: Arrays, networks: ThreadingNetworks) -> Lessons:
    mosaic, truth = _restore(arrays)
    draft, n = stages.draft_of(mosaic, networks), truth.leaves.shape[1]
    names, found = np.random.default_rng(0).integers(1, 2**50, (n,)), []
    for probe in range(0, NUM_PROBES, 2):
        parents = _parents(draft.edges, len(draft.times), truth.probes[probe])
        sums, member = _clades(parents, np.arange(n), names)
        children = np.flatnonzero(parents >= len(mosaic.scaffold.times))
        first, second = children[np.argsort(parents[children])].reshape(-1, 2).T
        real = np.isin(sums[parents[first]], _clades(truth.parents[probe], truth.leaves[probe], names)[0])
        found.append([parents[first], np.full(len(first), probe), member[first], member[second], real])
    nodes, probes, first, second, real = np.concatenate(found, axis=1)
    shift = _meeting_times(truth, probes, first, second) - draft.times[nodes, 0]
    features = node_features(draft, mosaic.sample)
    return _averaged(features, nodes, _importance(draft.owners[nodes - draft.threads.start]), shift, real)


def mutation_lessons(arrays: Arrays, networks: ThreadingNetworks) -> Lessons:
    mosaic, truth = _restore(arrays)
    draft = stages.draft_of(mosaic, networks)
    nodes = node_features(draft, mosaic.sample)
    features, middles = mutation_features(
        draft, mosaic.sample, nodes, stages.review(draft, nodes, networks)[0]
    )
    sites = draft.mutations[:, 0]
    rows = np.flatnonzero(np.isfinite(truth.log_ages[sites]))
    weight = 1 / np.bincount(sites)[sites[rows]]
    return _averaged(features, rows, weight, truth.log_ages[sites[rows]] - middles[rows])


LESSONS = {"segments": segment_lessons, "nodes": node_lessons, "mutations": mutation_lessons}


def prepare(networks: ThreadingNetworks, name: str, examples: list[Arrays]) -> Lessons:
    """Set the ranges of a perceptron, and return its lessons with the weights summed up to each row."""
    lessons = [LESSONS[name](example, networks) for example in examples]
    whole = Lessons(*(np.concatenate(column) for column in zip(*lessons, strict=True)))
    getattr(networks, name).ranges[:] = torch.tensor(
        np.quantile(whole.features[::7], [2e-4, 1 - 2e-4], axis=0)
    )
    return whole._replace(weight=whole.weight.cumsum() / len(lessons))


def draw_lessons(lessons: Lessons, scale: int, rng: np.random.Generator, _: float) -> Batch:
    rows = np.searchsorted(lessons.weight[:-1], np.sort(rng.random(scale * BATCH)))
    batch = {name: column[rows].astype(np.float32) for name, column in lessons._asdict().items()}
    batch["features"][:, -NUM_SETTINGS:] += rng.normal(0, SETTING_NOISE, (len(rows), NUM_SETTINGS))
    return batch


def perceptron_loss(network: Perceptron, step: Step) -> Tensor:
    """The normal deviance of ln time, and for nodes the cross-entropy of their being real."""
    features, _, shift, square, real = (step.batch[name] for name in Lessons._fields)
    mean, log_variance, *logit = network(features).T
    loss = ((square - 2 * mean * shift + mean**2) * (-log_variance).exp() + log_variance).mean() / 2
    return loss + 2 * torch.nn.functional.binary_cross_entropy_with_logits(logit[0], real) if logit else loss
