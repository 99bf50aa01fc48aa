"""From predicted pair times to a sequence of trees that share nodes and edges."""

from typing import NamedTuple

import numpy as np

from tsneural.arg.pairs.pair_network import Predictions
from tsneural.arg.sites import Sites, allele_counts, cell_bounds
from tsneural.arg.trees.linkage import count_changes
from tsneural.arg.trees.local_trees import LocalTrees, build_trees
from tsneural.arg.trees.node_identity import name_nodes
from tsneural.arg.trees.site_check import allele_bits
from tsneural.jit import jit

NUM_SPECTRUM_BINS = 8
MIN_SUPPORT = 0.22  # in ln time, the mean length of branch that shows an ancestor with no mutation
# Columns of Genealogy.node_sums. The first three are summed over span, the rest over span and pairs.
SPAN, LOG_DESCENDANTS, ROOT, PAIRS, LOG_TIME, LOG_TIME_SQUARED, VARIANCE = range(7)


class Genealogy(NamedTuple):
    """Trees whose coordinates are site indices. Parents have higher numbers than their children."""

    edges: np.ndarray  # (edges, 4): first site, last site + 1, parent, child
    edge_spans: np.ndarray  # (edges, spectrum bins): mutation coordinate covered, by the child's descendants
    node_sums: np.ndarray
    mutations: np.ndarray  # (mutations, 4): site, edge, new allele, spectrum bin; parents before children
    root_alleles: np.ndarray
    edge_mutations: np.ndarray  # the number on each edge, with unphased singletons shared between two


def assemble(sites: Sites, trusted: np.ndarray, predictions: Predictions) -> Genealogy:
    """Build trees in which the carriers of each trusted site are a clade."""
    n = sites.num_haplotypes
    binding = trusted & (allele_counts(sites.calls)[0] > 1)
    trees = build_trees(sites.calls, allele_bits(sites.calls), binding, *predictions[:3])
    spans = np.maximum(np.diff(cell_bounds(sites.mutation)[trees.starts]), 1e-6)
    nodes, keys = name_nodes(trees, spans, leaf_hashes(n), _drift_tolerance(sites))
    mutations, root_alleles = _place_mutations(sites.calls, trees)

    # An ancestor that nothing supports is left out, which makes a polytomy.
    kept = _is_supported(trees, nodes, len(keys))
    tree_of, slot_of = np.searchsorted(trees.starts, mutations[:, 0], side="right") - 1, mutations[:, 1]
    kept[nodes[tree_of, slot_of]] = True
    number = np.full(len(keys), -1, np.int32)
    number[np.flatnonzero(kept)[np.argsort(keys[kept], kind="stable")]] = np.arange(kept.sum())

    bins = spectrum_bins(n)
    edges, edge_above, node_sums = _join(trees, number[nodes], spans, kept.sum())
    mutations[:, 3], mutations[:, 1] = bins[trees.sizes[tree_of, slot_of]], edge_above[tree_of, slot_of]
    edge_spans = _edge_spans(trees, edge_above, spans, bins, len(edges))

    rows, *carriers = sites.unphased_singletons()
    leaves = edge_above[np.searchsorted(trees.starts, rows, side="right") - 1, carriers]
    lengths = np.exp(node_sums[edges[leaves, 2], LOG_TIME] / node_sums[edges[leaves, 2], PAIRS])
    counts = np.bincount(mutations[~np.isin(mutations[:, 0], rows), 1], minlength=len(edges))
    counts = counts + np.bincount(leaves.ravel(), (lengths / lengths.sum(axis=0)).ravel(), len(edges))
    return Genealogy(edges, edge_spans, node_sums, mutations, root_alleles, counts)


def _drift_tolerance(sites: Sites) -> float:
    """Nodes last longer where crossovers are rare, and in large samples, whose branches are short."""
    return float(
        np.clip(0.24 * (sites.num_haplotypes / 50) ** 0.6 / sites.crossovers_per_mutation**0.4, 0.12, 0.8)
    )


def leaf_hashes(n: int) -> np.ndarray:
    """Random words, so that their exclusive or names a clade."""
    return np.random.default_rng(0).integers(1, 2**63, n)


def spectrum_bins(n: int) -> np.ndarray:
    """The bin of each number of descendants from 0 to ``n``, about even on a log scale."""
    return (NUM_SPECTRUM_BINS * np.log(np.arange(n + 1).clip(1)) / np.log(n + 0.5)).astype(np.int64)


@jit
def _place_mutations(calls: np.ndarray, trees: LocalTrees) -> tuple[np.ndarray, np.ndarray]:
    """Return the fewest mutations, as rows of site, slot, new allele and 0, and the roots' alleles."""
    slots = trees.sizes.shape[1]
    changes, allele = np.empty((slots, 2), np.int64), np.empty(slots, np.int64)
    root_alleles = np.empty(len(calls), np.int8)
    found = []
    for tree, children in enumerate(trees.children):
        for site in range(trees.starts[tree], trees.starts[tree + 1]):
            count_changes(calls[site], children, changes)
            allele[-1] = root_alleles[site] = changes[-1, 1] < changes[-1, 0]
            for slot in range(slots - 1, slots // 2, -1):
                for side in range(2):
                    child, inherited = np.int64(children[slot, side]), allele[slot]
                    allele[child] = inherited
                    if changes[child, 1 - inherited] + 1 < changes[child, inherited]:
                        allele[child] = 1 - inherited
                        found.append((site, child, 1 - inherited, 0))
    return np.array(found), root_alleles


@jit
def _is_supported(trees: LocalTrees, nodes: np.ndarray, num_nodes: int) -> np.ndarray:
    """Whether each node is a leaf or a root, or is mostly well below its parent or shown by a nearby site."""
    slots = nodes.shape[1]
    evidence = np.zeros(num_nodes)
    evidence[: slots // 2 + 1] = np.inf
    for tree, children in enumerate(trees.children):
        length = trees.starts[tree + 1] - trees.starts[tree]
        evidence[nodes[tree, -1]] = np.inf
        for slot in range(slots // 2 + 1, slots):
            for side in range(2):
                child = children[slot, side]
                if child > slots // 2:
                    rise = trees.means[tree, slot, 0] - trees.means[tree, child, 0]
                    evidence[nodes[tree, child]] += length * (
                        rise - MIN_SUPPORT + trees.required[tree, child] / 2
                    )
    return evidence > 0


@jit
def _join(
    trees: LocalTrees, nodes: np.ndarray, spans: np.ndarray, num_nodes: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the edges, the edge above each slot, and the sums for each node. Node -1 is left out."""
    slots = nodes.shape[1]
    edges, edge_above = np.empty((nodes.size, 4), np.int32), np.full(nodes.shape, -1, np.int32)
    sums, latest = np.zeros((num_nodes, 7)), np.full(num_nodes, -1)
    num_edges = 0
    for tree, children in enumerate(trees.children):
        span, sizes, owner = spans[tree], trees.sizes[tree], nodes[tree].copy()
        sums[owner[-1], ROOT] += span
        for slot in range(slots - 1, slots // 2, -1):
            parent = owner[slot]
            weight = span * sizes[children[slot, 0]] * sizes[children[slot, 1]]
            sums[parent, PAIRS] += weight
            for column in range(3):
                sums[parent, LOG_TIME + column] += weight * trees.means[tree, slot, column]
            if nodes[tree, slot] >= 0:
                sums[parent, SPAN] += span
                sums[parent, LOG_DESCENDANTS] += span * np.log(sizes[slot])
            for side in range(2):
                child = owner[children[slot, side]]
                if child < 0:
                    owner[children[slot, side]] = parent
                    continue
                edge = latest[child]
                if edge < 0 or edges[edge, 1] != trees.starts[tree] or edges[edge, 2] != parent:
                    edge = latest[child] = num_edges
                    edges[edge, 0], edges[edge, 2], edges[edge, 3] = trees.starts[tree], parent, child
                    num_edges += 1
                edges[edge, 1], edge_above[tree, children[slot, side]] = trees.starts[tree + 1], edge
    return edges[:num_edges].copy(), edge_above, sums


@jit
def _edge_spans(
    trees: LocalTrees, edge_above: np.ndarray, spans: np.ndarray, bins: np.ndarray, num_edges: int
) -> np.ndarray:
    result = np.zeros((num_edges, NUM_SPECTRUM_BINS), np.float32)
    for tree in range(len(edge_above)):
        for slot, edge in enumerate(edge_above[tree]):
            if edge >= 0:
                result[edge, bins[trees.sizes[tree, slot]]] += spans[tree]
    return result
