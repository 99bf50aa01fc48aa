"""Which slots of neighbouring trees are the same ancestor."""

import numpy as np

from tsneural.arg.trees.linkage import order_heights
from tsneural.arg.trees.local_trees import LocalTrees
from tsneural.jit import jit

KEY_STEP = 1e-6
# Keys that strayed further from the times would put the graph in an order that no dates fit.
KEY_TOLERANCE = 0.85
KEY_ROOM = 0.005  # left around a new key where possible, for later nodes to fit in


@jit
def name_nodes(
    trees: LocalTrees, spans: np.ndarray, leaf_hashes: np.ndarray, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the node in each slot of each tree, and a key for each node that exceeds its children's.

    A slot takes the last tree's node with the same clade or, failing that, the one that keeps the most
    edges, unless its predicted ln time is further from that node's than ``tolerance`` (less where many pairs
    meet). Keys never change, so no cycle can form.
    """
    num_trees, slots = trees.sizes.shape
    n = (slots + 1) // 2
    nodes = np.empty((num_trees, slots), np.int32)
    capacity = n + num_trees * n
    keys, totals = np.empty(capacity), np.zeros((capacity, 2))  # totals: weight, weighted ln time
    last_parent, last_tree = np.full(capacity, -1, np.int32), np.full(capacity, -2, np.int32)
    keys[:n] = -np.inf
    hashes, ceiling, scale = np.empty(slots, np.int64), np.empty(slots), np.empty(slots)
    pairs = np.zeros(slots)
    hashes[:n] = leaf_hashes
    clades = np.full((8 * n, 2), -1)  # a hash table from the last tree's clades to its nodes
    num_nodes = n
    for tree in range(num_trees):
        children, sizes, node, times = (
            trees.children[tree],
            trees.sizes[tree],
            nodes[tree],
            trees.means[tree, :, 0].astype(np.float64),
        )
        node[:n], node[n:] = np.arange(n), -1
        for slot in range(n, slots):
            a, b = children[slot, 0], children[slot, 1]
            hashes[slot] = hashes[a] ^ hashes[b]
            pairs[slot] = sizes[a] * sizes[b]
            scale[slot] = (pairs[slot] / n) ** 0.3 / tolerance
        order_heights(children, pairs, times)

        ceiling[-1] = np.inf
        for slot in range(slots - 1, n - 1, -1):
            limit = ceiling[slot]
            old = clades[_row_of(clades, hashes[slot]), 1]
            if old >= 0 and keys[old] <= limit and _drift(totals, keys, old, times[slot], scale[slot]) < 1:
                node[slot], last_tree[old], limit = old, tree, keys[old]
            ceiling[children[slot, 0]] = ceiling[children[slot, 1]] = limit - KEY_STEP

        for slot in range(n, slots):
            if node[slot] >= 0:
                continue
            a, b = node[children[slot, 0]], node[children[slot, 1]]
            floor, least = max(keys[a], keys[b]), 1.0
            for old in (last_parent[a], last_parent[b]):
                if old >= 0 and last_tree[old] == tree - 1 and floor < keys[old] <= ceiling[slot]:
                    drift = _drift(totals, keys, old, times[slot], scale[slot])
                    if drift < least:
                        node[slot], least = old, drift
            if node[slot] < 0:
                node[slot], keys[num_nodes] = num_nodes, _new_key(times[slot], floor, ceiling[slot])
                num_nodes += 1
            last_tree[node[slot]] = tree

        clades[:] = -1
        last_parent[node[-1]] = -1
        for slot in range(n, slots):
            a, b = children[slot, 0], children[slot, 1]
            row = _row_of(clades, hashes[slot])
            clades[row, 0] = hashes[slot]
            clades[row, 1] = last_parent[node[a]] = last_parent[node[b]] = node[slot]
            weight = spans[tree] * pairs[slot]
            totals[node[slot], 0] += weight
            totals[node[slot], 1] += weight * times[slot]
    return nodes, keys[:num_nodes]


@jit(inline="always")
def _row_of(table: np.ndarray, key: int) -> int:
    row = key % len(table)
    while table[row, 0] != key and table[row, 0] >= 0:
        row = (row + 1) % len(table)
    return row


@jit(inline="always")
def _drift(totals: np.ndarray, keys: np.ndarray, node: int, log_time: float, scale: float) -> float:
    """How far a predicted time is from a node's, as a share of what is tolerated."""
    return max(
        scale * abs(log_time - totals[node, 1] / totals[node, 0]), abs(log_time - keys[node]) / KEY_TOLERANCE
    )


@jit
def _new_key(wanted: float, floor: float, ceiling: float) -> float:
    """The key nearest to ``wanted`` that is above ``floor`` and at most ``ceiling``."""
    room = min(KEY_ROOM, (ceiling - floor) / 2)
    return min(max(wanted, floor + room), ceiling - room)
