"""What the size-history decoder reads: pair coalescence times, the folded spectrum and the amount of data."""

from typing import NamedTuple

import numpy as np
import tskit

from tsneural.data.genome import covered_before

MAX_HAPLOTYPES = 100  # a larger sample is represented by this many
LOG_TIME_GRID = np.linspace(np.log(0.003), np.log(8), 24)  # in mean pair coalescence times
NUM_FREQUENCY_BINS = 8
NUM_STATISTICS = len(LOG_TIME_GRID) + NUM_FREQUENCY_BINS


class Summary(NamedTuple):
    """A batch has one more axis in front."""

    statistics: np.ndarray  # the share of pairs at each time, then the spectrum over that of a constant size
    setting: np.ndarray  # ln haplotypes, ln crossovers per mutation, the share of sites that were polarised
    amount: np.ndarray  # the differences expected between two haplotypes


def spread_over(grid: np.ndarray, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A histogram in which each value is shared between the two nearest points of the grid."""
    place = np.interp(values, grid, np.arange(len(grid)))
    below = np.minimum(place.astype(int), len(grid) - 2)
    upper = weights * (place - below)
    return np.bincount(below, weights - upper, len(grid)) + np.bincount(below + 1, upper, len(grid))


def relative_spectrum(spectrum: np.ndarray) -> np.ndarray:
    """Fold and bin the sites with 1 to n - 1 carriers per pair difference, relative to a constant size."""
    n = len(spectrum) + 1
    carriers = np.arange(1, n)
    grid = np.linspace(0, np.log(max(n / 2, 2)), NUM_FREQUENCY_BINS)
    minor = np.log(np.minimum(carriers, n - carriers))
    found, constant = (spread_over(grid, minor, counts) for counts in (spectrum, 1 / carriers))
    return np.divide(found, constant, out=np.ones(len(grid)), where=constant > 1e-9)


def setting_of(n: int, crossovers_per_mutation: float, polarised: float) -> np.ndarray:
    return np.array([np.log(n / 24), np.log(np.clip(crossovers_per_mutation, 0.02, 8)), polarised])


def without_masked(ts: tskit.TreeSequence, masked: np.ndarray) -> tskit.TreeSequence:
    """The bare trees with the masked bases cut out."""
    tables = tskit.TableCollection(ts.sequence_length)
    left, right = (np.round(end - covered_before(masked, end), 4) for end in (ts.edges_left, ts.edges_right))
    right = np.minimum(right, ts.sequence_length)
    keep = left < right
    tables.edges.set_columns(left[keep], right[keep], ts.edges_parent[keep], ts.edges_child[keep])
    tables.nodes.set_columns(flags=ts.nodes_flags, time=ts.nodes_time)
    return tables.tree_sequence()


def summarise(
    ts: tskit.TreeSequence,
    masked: np.ndarray,
    mutation_rate: float,
    recombination_rate: float,
    polarised: float,
) -> tuple[Summary, float]:
    """Return the summary of dated trees, and its unit of time in generations."""
    n = min(ts.num_samples, MAX_HAPLOTYPES)
    samples = ts.samples()[np.linspace(0, ts.num_samples - 1, n).round().astype(int)]
    # Counting nodes would be wrong: old ones are many and narrow.
    weights = without_masked(ts, masked).pair_coalescence_counts([samples], span_normalise=False)
    bases = weights.sum() / (n * (n - 1) / 2)
    spectrum = ts.allele_frequency_spectrum([samples], polarised=True, span_normalise=False)[1:-1]
    carriers = np.arange(1, n)
    amount = max(spectrum @ (2 * carriers * (n - carriers)) / (n * (n - 1)), 1e-9)
    time_unit = amount / (2 * mutation_rate * bases)
    pairs = spread_over(
        LOG_TIME_GRID, np.log(np.maximum(ts.nodes_time / time_unit, 1e-9)), weights / weights.sum()
    )
    statistics = np.concatenate([pairs, relative_spectrum(spectrum / amount)])
    return Summary(
        statistics, setting_of(n, recombination_rate / mutation_rate, polarised), np.array(amount)
    ), time_unit
