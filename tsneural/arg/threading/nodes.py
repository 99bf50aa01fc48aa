"""What the finished graph says of each node and each mutation.

A thread's time was guessed from the haplotypes before it. By now its branches carry their mutations, and
the later haplotypes have joined above and below it.
"""

from typing import NamedTuple

import numpy as np

from tsneural.arg.threading.graph import CHILD, LEFT, PARENT, RIGHT
from tsneural.arg.threading.sweeps import LOG_SIZE, SPAN
from tsneural.arg.threading.times import NUM_FEATURES, NUM_SETTINGS, Cohort

NUM_NODE_FEATURES, NUM_MUTATION_FEATURES = 22 + NUM_FEATURES, 33 + NUM_SETTINGS


class Draft(NamedTuple):
    """The threaded graph, with binary trees and each thread's first time."""

    edges: np.ndarray  # sorted by child and position
    times: np.ndarray  # (nodes, 2): the mean and the variance of ln time
    owners: np.ndarray  # the haplotype of each thread
    features: np.ndarray  # from which its time came
    sums: np.ndarray  # from ``measure``
    mutations: np.ndarray  # from ``place_mutations``
    root_alleles: np.ndarray

    @property
    def threads(self) -> slice:
        """Their nodes, which follow the samples and the scaffold's."""
        return slice(len(self.times) - len(self.owners), None)


def _edge_counts(draft: Draft, sample: Cohort) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each mutation's edge, the edge that its person's partner has there, and the mutations on each edge."""
    edges, (site, node) = draft.edges, draft.mutations[:, :2].T
    keys, n = edges[:, CHILD].astype(np.int64) << 32 | edges[:, RIGHT], len(sample.partners)
    other = np.where((node < n) & (sample.counts[site] == 1), sample.partners[np.minimum(node, n - 1)], node)
    own, beside = (
        np.searchsorted(keys, each.astype(np.int64) << 32 | site, "right") for each in (node, other)
    )
    lengths = np.exp(draft.times[edges[[own, beside], PARENT], 0])
    shares = lengths / lengths.sum(axis=0) / np.bincount(site)[site]
    return own, beside, np.bincount(np.concatenate([own, beside]), shares.ravel(), len(edges))


def node_features(draft: Draft, sample: Cohort) -> np.ndarray:
    """Rows for all nodes, of which the samples' mean nothing."""
    edges, n, total = draft.edges, len(sample.partners), len(draft.times)
    log_time, variance = np.maximum(draft.times[:, 0], -20), draft.times[:, 1]
    parent, child, time = edges[:, PARENT], edges[:, CHILD], np.exp(draft.times[:, 0])
    span, crossing = (
        x[edges[:, RIGHT]] - x[edges[:, LEFT]] + 1e-9 for x in (sample.mutation, sample.recombination)
    )
    seen, expected = _edge_counts(draft, sample)[2], (time[parent] - time[child]) * span / 2
    rise = np.minimum(log_time[parent] - log_time[child], 3)
    own_span, owners = draft.sums[:, SPAN] + 1e-9, np.pad(draft.owners, (draft.threads.start, 0), "edge")
    columns = [
        (log_time - sample.log_tau[owners]) / 2,
        log_time / 3 + 1,
        np.log(variance + 0.01) + 1,
        np.log(own_span * time + 1e-3) / 2,
        draft.sums[:, LOG_SIZE] / own_span / 2 - 1,
        (draft.sums[:, LOG_SIZE] / own_span - np.log(n / owners)) / 2,
    ]
    for end, other in ((child, parent), (parent, child)):  # the branch above, then those below
        length, count, wanted = (np.bincount(end, x, total) for x in (span, seen, expected))
        columns += [
            np.log1p(count),
            np.log(wanted + 0.05) / 2,
            np.log1p(np.bincount(end, minlength=total)) - 1,
            np.log(np.bincount(end, crossing, total) * time + 1e-3) / 2,
            np.bincount(end, span * rise, total) / (length + 1e-9),
            np.bincount(end, span * np.exp(-4 * rise), total) / (length + 1e-9),
            np.bincount(end, span * variance[other], total) / (length + 1e-9),
            np.bincount(end, span * (np.bincount(child, seen, total) > 0)[other], total) / (length + 1e-9),
        ]
    table = _table(columns, total, NUM_NODE_FEATURES)
    table[draft.threads, len(columns) :] = draft.features
    return table


def mutation_features(
    draft: Draft, sample: Cohort, nodes: np.ndarray, times: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """From the nodes' features and final ``times``. Also return ln of the middle of each one's branch."""
    (site, below, allele, above), edges, n = draft.mutations.T, draft.edges, len(sample.partners)
    own, beside, seen = _edge_counts(draft, sample)
    time, count = np.exp(times[:, 0]), np.maximum(sample.counts[site], 1)
    tops = time[edges[[own, beside], PARENT]]
    top = np.square(tops).sum(axis=0) / tops.sum(axis=0)  # an unphased singleton is likelier on the longer
    middle = np.log((top + time[below]) / 2)
    span = sample.mutation[edges[:, RIGHT]] - sample.mutation[edges[:, LEFT]]
    usual = sample.log_tau[np.clip(n // count - 1, 1, n - 1)]
    is_inner = below >= n
    columns = [
        middle / 3 + 1,
        below >= draft.threads.start,
        (middle - usual) / 2,
        np.log(count) / 2 - 1,
        np.log(count / n) / 3 + 1,
        time[below] / top,
        np.log(time[below] / top + 0.01) / 2,
        np.log(tops.max(axis=0) / top),
        times[below, 1],
        times[edges[[own, beside], PARENT], 1].mean(axis=0),
        is_inner,
        own != beside,
        allele,
        np.log(np.bincount(site)[site]),
        np.log1p(seen[own] + seen[beside]) - 1,
        np.log((span[own] + span[beside]) * top + 0.01) / 2,
        *(is_inner[:, None] * nodes[below[:, None], [3, 4, 6, 7, 8, 9, 10, 14, 15, 17, 18]]).T,
        *(is_inner[:, None] * nodes[above[:, None], [3, 4, 6, 10, 14, 15]]).T,
        *sample.setting,
    ]
    return _table(columns, len(site), NUM_MUTATION_FEATURES), middle


def _table(columns: list, num_rows: int, width: int) -> np.ndarray:
    table = np.zeros((num_rows, width), np.float32)
    for index, column in enumerate(columns):
        table[:, index] = column
    return table
