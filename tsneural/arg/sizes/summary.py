"""What the size-history decoder reads: pair coalescence times, the folded spectrum and signs of flaws.

Each contig gives a ``Tally``. Tallies add up, and ``summarise`` puts their sum in the decoder's units.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
import tskit

from tsneural.arg.pairs.topology import NUM_SIGNS
from tsneural.arg.record import Record
from tsneural.data.genome import covered_before

MAX_HAPLOTYPES = 100  # a larger sample is represented by this many
LOG_TIME_GRID = np.linspace(np.log(0.003), np.log(8), 24)  # in mean pair coalescence times
FINE_LOG_TIMES = np.linspace(-10, 25, 1401)  # in generations, for before that unit is known
NUM_FREQUENCY_BINS = 8
# The parts of Summary.statistics. The last sign is the extra mutations per site.
PAIR_TIMES = slice(0, len(LOG_TIME_GRID))
SPECTRUM = slice(PAIR_TIMES.stop, PAIR_TIMES.stop + NUM_FREQUENCY_BINS)
SIGNS = slice(SPECTRUM.stop, SPECTRUM.stop + NUM_SIGNS + 1)
NUM_SETTINGS = 5
RARE_BINS = np.array([1, 2, 3, 4, 6, 9, 14, 21, 32, 48, 72, 108, 162, 243])  # their first numbers of carriers


class Summary(NamedTuple):
    """A batch has one more axis in front."""

    statistics: np.ndarray  # the share of pairs at each time, the spectrum over a constant size's, the signs
    setting: np.ndarray  # see setting_of
    amount: np.ndarray  # the differences expected between two haplotypes


@dataclasses.dataclass(frozen=True)
class _Sums:
    def __add__(self, other: Self) -> Self:
        return type(self)(*(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True)))


@dataclasses.dataclass(frozen=True)
class RareAlleles(_Sums):
    """Those of all the haplotypes of a large sample, summed as in a ``Tally``."""

    mass: float = 0.0
    haplotypes: float = 0.0
    counts: Any = 0  # of the sites in RARE_BINS
    sites: int = 0
    extra_mutations: int = 0


@dataclasses.dataclass(frozen=True)
class Tally(_Sums):
    """Sums over a stretch of genome, in which each base counts by its mutation rate."""

    mass: float  # the bases at which a pair has a tree
    differences: float  # between two haplotypes, on average
    pair_times: np.ndarray  # on FINE_LOG_TIMES
    spectrum: np.ndarray  # (2, bins): the sites found, and those that a constant size gives for theta = 1
    signs: np.ndarray
    setting: np.ndarray
    rare: RareAlleles = RareAlleles()


class Inference(NamedTuple):
    """What a tally needs to know of how the trees were inferred. ``Record`` explains the fields."""

    masked: np.ndarray
    site_rate: float
    recombination_rate: float
    polarised: float
    paired: float
    num_haplotypes: int
    signs: Sequence[float]


def spread_over(grid: np.ndarray, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A histogram in which each value is shared between the two nearest points of the grid."""
    place = np.interp(values, grid, np.arange(len(grid)))
    below = np.minimum(place.astype(int), len(grid) - 2)
    upper = weights * (place - below)
    return np.bincount(below, weights - upper, len(grid)) + np.bincount(below + 1, upper, len(grid))


def _binned(spectrum: np.ndarray, theta: float = 1.0) -> np.ndarray:
    """Fold and bin the sites with 1 to n - 1 carriers, and those that a constant size gives."""
    n = len(spectrum) + 1
    carriers = np.arange(1, n)
    grid = np.linspace(0, np.log(max(n / 2, 2)), NUM_FREQUENCY_BINS)
    minor = np.log(np.minimum(carriers, n - carriers))
    return np.array([spread_over(grid, minor, counts) for counts in (spectrum, theta / carriers)])


def _ratio(found: np.ndarray, constant: np.ndarray) -> np.ndarray:
    return np.divide(found, constant, out=np.ones(len(found)), where=constant > 1e-9 * constant.max())


def relative_spectrum(spectrum: np.ndarray) -> np.ndarray:
    """Fold and bin the sites with 1 to n - 1 carriers per pair difference, relative to a constant size."""
    return _ratio(*_binned(spectrum))


def setting_of(n: int, num_inferred: int, ratio: float, polarised: float, paired: float) -> np.ndarray:
    """For ``n`` of the haplotypes of an inference, with this ``ratio`` of recombination to mutation."""
    others = max(min(num_inferred, MAX_HAPLOTYPES) / n, 1)
    return np.array([np.log(n / 24), np.log(np.clip(ratio, 0.02, 8)), polarised, paired, np.log(others)])


def mean_signs(signs: np.ndarray, num_mutations: int, num_sites: int) -> list[float]:
    """The signs of flaws in an inference, from those of the pair network's blocks."""
    return [*signs.mean(axis=0).tolist(), num_mutations / num_sites - 1]


def without_masked(ts: tskit.TreeSequence, masked: np.ndarray) -> tskit.TreeSequence:
    """The bare trees with the masked bases cut out."""
    tables = tskit.TableCollection(ts.sequence_length)
    left, right = (np.round(end - covered_before(masked, end), 4) for end in (ts.edges_left, ts.edges_right))
    right = np.minimum(right, ts.sequence_length)
    keep = left < right
    tables.edges.set_columns(left[keep], right[keep], ts.edges_parent[keep], ts.edges_child[keep])
    tables.nodes.set_columns(flags=ts.nodes_flags, time=ts.nodes_time)
    return tables.tree_sequence()


def node_log_times(ts: tskit.TreeSequence) -> np.ndarray:
    """The posterior mean of each node's ln time in generations, from its ``mn`` and ``vr``."""
    mean, variance = np.array([[node.metadata["mn"], node.metadata["vr"]] for node in ts.nodes()]).T
    mean, variance = np.maximum(mean, 1e-9), np.maximum(variance, 1e-30)
    return torch.from_numpy(mean**2 / variance).digamma().numpy() + np.log(variance / mean)


def tally_trees(ts: tskit.TreeSequence, samples: Sequence[int] | np.ndarray | None = None) -> Tally:
    """Tally the sample nodes ``samples``, by default all, of trees that Mainspring dated."""
    record = Record.of(ts)
    record.require_dates()
    inference = Inference(*(getattr(record, name) for name in Inference._fields))
    samples = np.asarray(ts.samples() if samples is None else samples)
    tally = tally_nodes(ts, node_log_times(ts), samples, inference)
    if len(samples) <= MAX_HAPLOTYPES:
        return tally
    borders, present = _samples_present(ts, samples)
    masses = (present > 1) * record.site_rate * np.diff(borders - covered_before(record.masked, borders))
    spectrum = ts.allele_frequency_spectrum([samples], polarised=True, span_normalise=False).cumsum()
    counts = np.diff(spectrum[(RARE_BINS - 1).clip(max=len(samples))])
    rare = RareAlleles(masses.sum(), masses @ present, counts, ts.num_sites, ts.num_mutations - ts.num_sites)
    return dataclasses.replace(tally, rare=rare)


def tally_nodes(
    ts: tskit.TreeSequence, log_times: np.ndarray, samples: np.ndarray, inference: Inference
) -> Tally:
    """Tally trees whose nodes have these ``log_times``."""
    samples = samples[np.linspace(0, len(samples) - 1, min(len(samples), MAX_HAPLOTYPES)).round().astype(int)]
    borders, present = _samples_present(ts, samples)
    spectra = ts.allele_frequency_spectrum([samples], windows=borders, polarised=True, span_normalise=False)
    masses = inference.site_rate * np.diff(borders - covered_before(inference.masked, borders))
    ratio = inference.recombination_rate / inference.site_rate
    differences, spectrum, setting = 0.0, np.zeros((2, NUM_FREQUENCY_BINS)), np.zeros(NUM_SETTINGS)
    for n in np.unique(present[present > 1]).tolist():
        sites, mass, carriers = spectra[present == n, 1:n].sum(0), masses[present == n].sum(), np.arange(1, n)
        differences += sites @ (2 * carriers * (n - carriers)) / (n * (n - 1))
        spectrum += _binned(sites, mass)
        setting += mass * setting_of(
            n, inference.num_haplotypes, ratio, inference.polarised, inference.paired
        )
    mass = masses[present > 1].sum()
    # Counting nodes would be wrong: old ones are many and narrow.
    weights = without_masked(ts, inference.masked).pair_coalescence_counts([samples], span_normalise=False)
    pair_times = spread_over(FINE_LOG_TIMES, log_times, weights * mass / max(weights.sum(), 1e-300))
    return Tally(mass, differences, pair_times, spectrum, mass * np.array(inference.signs), setting)


def _samples_present(ts: tskit.TreeSequence, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The borders of the stretches in which as many of the samples are in the trees, and that number."""
    own = np.isin(ts.edges_child, samples)
    ends = np.concatenate([ts.edges_left[own], ts.edges_right[own], [0, ts.sequence_length]])
    borders, place = np.unique(ends, return_inverse=True)
    steps = np.bincount(place, np.repeat([1, -1, 0], [int(own.sum())] * 2 + [2])).astype(int)
    changes = np.union1d(np.flatnonzero(steps), [0, len(borders) - 1])
    return borders[changes], steps.cumsum()[changes[:-1]]


def summarise(tally: Tally, time_unit: float | None = None) -> tuple[Summary, float]:
    """Return the summary, and its unit of time in generations: by default, the one that diversity gives."""
    mass = max(tally.mass, 1e-30)  # with no trees the amount is nothing, which callers refuse
    if time_unit is None:
        time_unit = max(tally.differences, 1e-9) / (2 * mass)
    pairs = spread_over(LOG_TIME_GRID, FINE_LOG_TIMES - np.log(time_unit), tally.pair_times / mass)
    spectrum = _ratio(tally.spectrum[0], 2 * time_unit * tally.spectrum[1])
    statistics = np.concatenate([pairs, spectrum, tally.signs / mass])
    return Summary(statistics, tally.setting / mass, np.array(2 * time_unit * mass)), time_unit
