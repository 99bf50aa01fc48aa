"""Making every parent older than its children, while moving the nodes as little as possible.

    minimise the sum of w_i (x_i - ln t_i)^2, such that x_parent > x_child on every edge

This is isotonic regression, solved approximately by pooling adjacent violators as generalised to a partial
order (Burdakov, Grimvall and Hussian 2004).
"""

import heapq

import numpy as np

from tsneural.jit import jit

MIN_LOG_BRANCH = 1e-4


def constrain(log_time: np.ndarray, weight: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return ordered ln times. The last two columns of ``edges`` are the parent and the child.

    Nodes that are out of order are pooled at their weighted mean. Only pushing parents up would not do:
    one wrong node would raise its ancestors, and theirs in other trees, all along the genome.
    """
    parents, children = (np.ascontiguousarray(edges[:, column], np.int64) for column in (-2, -1))
    values = np.array(log_time, np.float64)
    order = _children_first(values, parents, children)
    return _pool(values, np.array(weight, np.float64), order, parents, children)


@jit
def _chain(owners: np.ndarray, num_nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """Linked lists of each node's edges: its first edge, and each edge's next, or -1."""
    first, following = np.full(num_nodes, -1), np.empty(len(owners), np.int64)
    for edge, node in enumerate(owners):
        following[edge], first[node] = first[node], edge
    return first, following


@jit
def _children_first(values: np.ndarray, parents: np.ndarray, children: np.ndarray) -> np.ndarray:
    """The nodes, taking each time the youngest whose children have all been taken."""
    first, following = _chain(children, len(values))
    waiting = np.zeros(len(values), np.int64)
    for parent in parents:
        waiting[parent] += 1
    ready = [(values[node], node) for node in range(len(values)) if waiting[node] == 0]
    heapq.heapify(ready)
    order = np.empty(len(values), np.int64)
    for rank in range(len(values)):
        order[rank] = heapq.heappop(ready)[1]
        edge = first[order[rank]]
        while edge >= 0:
            waiting[parents[edge]] -= 1
            if waiting[parents[edge]] == 0:
                heapq.heappush(ready, (values[parents[edge]], parents[edge]))
            edge = following[edge]
    return order


@jit(inline="always")
def _pool_of(pools: np.ndarray, node: int) -> int:
    while pools[node] != node:
        pools[node] = pools[pools[node]]
        node = pools[node]
    return node


@jit
def _pool(
    values: np.ndarray, weight: np.ndarray, order: np.ndarray, parents: np.ndarray, children: np.ndarray
) -> np.ndarray:
    """Pool adjacent violators, as generalised to a partial order. Overwrites ``values`` and ``weight``."""
    first, following = _chain(parents, len(values))
    pools = np.arange(len(values))
    for node in order:
        while True:
            oldest, last, edge = node, -1, first[node]
            while edge >= 0:
                below = _pool_of(pools, children[edge])
                if below == node and last >= 0:
                    following[last] = following[edge]  # the edge is now inside the pool
                else:
                    last = edge
                    oldest = below if values[below] > values[oldest] else oldest
                edge = following[edge]
            if oldest == node:
                break
            weight[node] += weight[oldest]
            values[node] += (values[oldest] - values[node]) * weight[oldest] / weight[node]
            pools[oldest], following[last] = node, first[oldest]

    result = np.array([values[_pool_of(pools, node)] for node in range(len(values))])
    first, following = _chain(parents, len(values))
    for node in order:
        edge = first[node]
        while edge >= 0:
            result[node] = max(result[node], result[children[edge]] + MIN_LOG_BRANCH)
            edge = following[edge]
    return result
