"""Linkage that reaches across blocks of genome.

A recent migrant or a close relative marks one haplotype over megabases, which the spread between
blocks cannot see. It shows as a haplotype whose scores differ from its group's in many blocks alike.
"""

import numpy as np
import tskit

from tsneural.jit import jit

# In a block. A cluster of many haplotypes needs fewer positions for the same precision.
MOST_POSITIONS, LEAST_POSITIONS, HAPLOTYPE_POSITIONS = 128, 8, 2**16
MAX_CLUSTERS = 16  # in each group; larger groups' haplotypes are pooled
NUM_CELLS = 96


def time_grid(trees: list[tskit.TreeSequence]) -> np.ndarray:
    """Return times, evenly spaced in their logarithm, that span all ancestors."""
    times = [ts.nodes_time[ts.edges_parent] for ts in trees]
    high = max(each.max(initial=1e-6) for each in times)
    low = min(each[each > 0].min(initial=high) for each in times)
    return np.geomspace(max(low, 1e-6 * high), high, NUM_CELLS)


def haplotype_table(
    ts: tskit.TreeSequence, nodes: list[np.ndarray], bounds: np.ndarray, grid: np.ndarray
) -> np.ndarray:
    """Return the span over which each group's clusters of haplotypes meet each group, at each time.

    The axes are group, cluster, block, other group and time. Each cluster's share of its group's
    total is taken out, and the rest is scaled so that its squares estimate variances.
    """
    samples = np.concatenate(nodes).astype(np.int32)
    groups = np.repeat(np.arange(len(nodes)), [len(members) for members in nodes])
    clusters = np.concatenate([np.arange(len(members)) % MAX_CLUSTERS for members in nodes])
    cells = np.sqrt(grid[1:] * grid[:-1]).searchsorted(ts.nodes_time)
    table = np.zeros((len(bounds) - 1, len(nodes), clusters.max() + 1, len(nodes), len(grid)))
    below, tree = np.zeros((ts.num_nodes, len(nodes)), np.int32), ts.first()
    parents = tree.parent_array  # a view, which follows the tree
    count = int(np.clip(HAPLOTYPE_POSITIONS // len(samples), LEAST_POSITIONS, MOST_POSITIONS))
    for block, left, width in zip(table, bounds, np.diff(bounds), strict=False):
        for position in left + width * (np.arange(count) + 0.5) / count:
            tree.seek(position)
            _add_meetings(parents, samples, groups, clusters, cells, below, block)
        block *= width / count
    table = np.moveaxis(table, 0, 2)
    for group, own in enumerate(table):
        size = len(nodes[group])
        shares = np.bincount(clusters[groups == group], minlength=len(own)) / size
        own -= shares[:, None, None, None] * own.sum(axis=0)
        own /= np.sqrt(1 - shares @ shares) or 1
        own[:, :, group] *= (size - 1) / max(size - 2, 1)  # a haplotype is also among its partners' partners
    return table.astype(np.float32)


@jit(error_model="numpy")
def _add_meetings(
    parents: np.ndarray,
    samples: np.ndarray,
    groups: np.ndarray,
    clusters: np.ndarray,
    cells: np.ndarray,
    below: np.ndarray,
    table: np.ndarray,
) -> None:
    _count_below(parents, samples, groups, below, 1)
    for i in range(len(samples)):
        node, own = samples[i], table[groups[i], clusters[i]]
        while parents[node] != tskit.NULL:
            parent = parents[node]
            for other in range(below.shape[1]):
                own[other, cells[parent]] += below[parent, other] - below[node, other]
            node = parent
    _count_below(parents, samples, groups, below, -1)


@jit(error_model="numpy")
def _count_below(
    parents: np.ndarray, samples: np.ndarray, groups: np.ndarray, below: np.ndarray, change: int
) -> None:
    for i in range(len(samples)):
        node = samples[i]
        while node != tskit.NULL:
            below[node, groups[i]] += change
            node = parents[node]
