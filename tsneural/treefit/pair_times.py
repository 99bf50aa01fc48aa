"""The coalescence times of all pairs of genomes in a tree sequence, by span, in blocks of genome."""

import itertools
import math
from typing import NamedTuple

import numpy as np
import tskit

from tsneural.data.genome import merge_intervals

# One grid for all tree sequences, so that their tables add up, in generations.
CELLS_PER_DOUBLING = 32
EDGES = np.concatenate([[0], 2.0 ** np.arange(-20, 36, 1 / CELLS_PER_DOUBLING), [np.inf]])
CENTRES = np.append((EDGES[:-2] + EDGES[1:-1]) / 2, EDGES[-2])
EDGE_MARGIN = 1.4
LEVELS = np.concatenate(
    [[0.002, 0.005, 0.01, 0.02, 0.04, 0.07], np.linspace(0.1, 0.9, 13), [0.95, 0.98, 0.995]]
)


class Group(NamedTuple):
    """Genomes from one deme at one time, in generations."""

    deme: str
    time: float
    size: int


def pair_classes(groups: list[Group]) -> list[tuple[int, int]]:
    """Return the pairs of groups, within and between, that have a pair of genomes."""
    pairs = itertools.combinations_with_replacement(range(len(groups)), 2)
    return [(i, j) for i, j in pairs if i != j or groups[i].size > 1]


def num_pairs(groups: list[Group], i: int, j: int) -> int:
    return math.comb(groups[i].size, 2) if i == j else groups[i].size * groups[j].size


def covered_intervals(ts: tskit.TreeSequence) -> np.ndarray:
    """Return the stretches of genome that have trees, as rows of ``[start, end)``."""
    return merge_intervals(np.column_stack([ts.edges_left, ts.edges_right]))


def covered_span(ts: tskit.TreeSequence) -> float:
    return float(np.diff(covered_intervals(ts)).sum())


def recombination_length(ts: tskit.TreeSequence) -> float:
    """Return about how many independent genealogies a pair has: the breakpoints over Watterson's factor."""
    return (ts.num_trees - 1) / float(np.sum(1 / np.arange(1, ts.num_samples)))


def tabulate(
    ts: tskit.TreeSequence, nodes: list[np.ndarray], groups: list[Group], bounds: np.ndarray
) -> np.ndarray:
    """Return the span over which a pair coalesces in each cell of time, for each block and class of pairs."""
    classes, windows = pair_classes(groups), np.union1d(bounds, [0, ts.sequence_length])
    sets = [np.sort(members).astype(np.int32) for members in nodes]
    table = ts.pair_coalescence_counts(sets, classes, windows, time_windows=EDGES, span_normalise=False)
    table = np.maximum(table[windows.searchsorted(bounds[:-1])], 0)
    return table / np.array([num_pairs(groups, *pair) for pair in classes])[:, None]


def mean_time(table: np.ndarray, groups: list[Group]) -> float:
    """Return the mean coalescence time of all the pairs in a table."""
    pairs = [num_pairs(groups, *pair) for pair in pair_classes(groups)]
    return float(np.average(CENTRES, weights=pairs @ table.sum(axis=0)))


def quantile_knots(histogram: np.ndarray) -> np.ndarray:
    """Return knots, on edges of the grid, that follow a histogram's quantiles.

    Times may begin abruptly, as at a split. The first knot then stays well past that edge, since
    a bin that only just holds anything has an estimate that is far from normal.
    """
    cells = (np.cumsum(histogram) / histogram.sum()).searchsorted([1e-6, 0.25, *LEVELS]) + 1
    earliest, quartile, *quantiles = EDGES[np.minimum(cells, len(EDGES) - 2)]
    first = min(EDGES[EDGES.searchsorted(EDGE_MARGIN * earliest)], quartile)
    return np.unique([0, *np.maximum(quantiles, first)])
