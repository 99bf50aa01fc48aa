"""Passes along the trees, changing only the edges that change (Kelleher, Etheridge and McVean 2016)."""

from typing import NamedTuple

import numpy as np

from tsneural.arg.threading.bits import ONE, WORD, trailing_zeros
from tsneural.arg.threading.graph import LEFT, RIGHT
from tsneural.jit import jit

# Columns of the sums over each node's span.
SPAN, LOG_SIZE, PAIRS = range(3)


def changes_of(edges: np.ndarray) -> np.ndarray:
    """Rows of site, +1 for an edge that begins or -1 for one that ends, parent and child, in order."""
    sites, signs = edges[:, [RIGHT, LEFT]].T.ravel(), np.repeat(np.int32([-1, 1]), len(edges))
    return np.column_stack([sites, signs, np.tile(edges[:, 2:], (2, 1))])[np.argsort(sites, kind="stable")]


@jit
def measure(
    changes: np.ndarray, num_nodes: int, bins: np.ndarray, mutation: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sums for each node, and its ``spans`` as ``rescale`` takes them.

    ``bins`` has the spectrum's bin for each number of descendants, from none to all.
    """
    n = len(bins) - 1
    sums, spans = np.zeros((num_nodes, 3)), np.zeros((num_nodes, bins.max() + 1), np.float32)
    parents, since = np.full(num_nodes, -1, np.int32), np.zeros(num_nodes)
    sizes, squares = (
        np.zeros(num_nodes, np.int64),
        np.zeros(num_nodes, np.int64),
    )  # the latter of its children
    sizes[:n] = squares[:n] = 1
    logs = np.log(np.maximum(np.arange(n + 1), 1))
    for site, sign, parent, child in changes:
        node, step = child, sign * sizes[child]
        growth = step * sizes[child]
        while node >= 0:
            span, size, above = mutation[site] - since[node], sizes[node], parents[node]
            if span > 0 and size:
                sums[node, SPAN] += span
                sums[node, LOG_SIZE] += span * logs[size]
                sums[node, PAIRS] += span * (size * size - squares[node]) / 2
                if above >= 0:
                    spans[above, bins[size]] += span / 2
                    spans[node, bins[size]] -= span / 2
            since[node] = mutation[site]
            if node == child:
                parents[child], node = parent if sign > 0 else -1, parent
            else:
                sizes[node] += step
                squares[node] += growth
                node, growth = above, (size + step) ** 2 - size * size
    return sums, spans


class Links(NamedTuple):
    """One tree."""

    parents: np.ndarray
    eldest: np.ndarray  # a node's first child
    siblings: np.ndarray  # (nodes, 2): the one before, and the one after
    degrees: np.ndarray


@jit
def _apply(tree: Links, change: np.ndarray) -> None:
    sign, parent, child = change[1], change[2], change[3]
    tree.degrees[parent] += sign
    if sign > 0:
        after = tree.eldest[parent]
        tree.parents[child], tree.eldest[parent] = parent, child
        tree.siblings[child, 0], tree.siblings[child, 1] = -1, after
        if after >= 0:
            tree.siblings[after, 0] = child
        return
    before, after = tree.siblings[child, 0], tree.siblings[child, 1]
    tree.parents[child] = -1
    if before >= 0:
        tree.siblings[before, 1] = after
    else:
        tree.eldest[parent] = after
    if after >= 0:
        tree.siblings[after, 0] = before


@jit
def place_mutations(
    changes: np.ndarray, num_nodes: int, alleles: np.ndarray, missing: np.ndarray, num_sites: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the fewest mutations (Sankoff 1975), and the roots' alleles.

    The rows are site, node, new allele and the node's parent, with parents before children. Only the
    ancestors of carriers and of missing calls are visited.
    """
    n = len(alleles)
    tree = Links(
        np.full(num_nodes, -1, np.int32),
        np.full(num_nodes, -1, np.int32),
        np.full((num_nodes, 2), -1, np.int32),
        np.zeros(num_nodes, np.int32),
    )
    parents, roots, done = tree.parents, np.zeros(num_sites, np.int8), 0
    found = []
    visited, waiting = np.full(num_nodes, -1, np.int32), np.zeros(num_nodes, np.int32)
    costs, states = np.zeros((num_nodes, 2), np.int32), np.zeros(num_nodes, np.int8)
    leaves, num_leaves = np.empty((WORD, 2 * n), np.int32), np.zeros(WORD, np.int64)
    for site in range(num_sites):
        word, place = divmod(site, WORD)
        if place == 0:
            num_leaves[:] = 0
            for leaf in range(n):
                bits = alleles[leaf, word] | missing[leaf, word]
                while bits:
                    bit = trailing_zeros(bits)
                    leaves[bit, num_leaves[bit]] = leaf
                    num_leaves[bit] += 1
                    bits &= bits - ONE
        while changes[done, 0] <= site:
            _apply(tree, changes[done])
            done += 1
        queue, count = leaves[place], num_leaves[place]
        for leaf in queue[:count]:
            is_missing = missing[leaf, word] >> np.uint64(place) & ONE
            visited[leaf], costs[leaf, 0], costs[leaf, 1] = site, 0 if is_missing else n, 0
            node = parents[leaf]
            while node >= 0:
                waiting[node] += 1
                if visited[node] == site:
                    break
                visited[node], costs[node, 0], costs[node, 1] = site, 0, tree.degrees[node]
                node = parents[node]
        index = 0
        while index < count:
            node, above = queue[index], parents[queue[index]]
            index += 1
            if above >= 0:
                costs[above, 0] += min(costs[node, 0], costs[node, 1] + 1)
                costs[above, 1] += min(costs[node, 1], costs[node, 0] + 1) - 1
                waiting[above] -= 1
                if waiting[above] == 0:
                    queue[count] = above
                    count += 1
        for node in queue[:count][::-1]:
            above = parents[node]
            inherited = states[above] if above >= 0 else 0
            switches = costs[node, 1 - inherited] + (above >= 0) < costs[node, inherited]
            states[node] = inherited ^ switches
            if above < 0:
                roots[site] = states[node]
            elif switches:
                found.append((site, np.int64(node), np.int64(states[node]), np.int64(above)))
            child = tree.eldest[node] if states[node] else -1
            while child >= 0:
                if visited[child] != site:
                    found.append((site, np.int64(child), 0, np.int64(node)))
                child = tree.siblings[child, 1]
    return np.array(found).astype(np.int32), roots
