"""Edges as rows of first site, last site + 1, parent and child: making them from threads, and pruning."""

import numpy as np

from tsneural.arg.threading.paths import DONOR, HAPLOTYPE, START, STOP
from tsneural.jit import jit

LEFT, RIGHT, PARENT, CHILD = range(4)
SITES_AT_ONCE = 2048
TOP = -1  # the parent of a root


def attach(edges: np.ndarray, rows: np.ndarray, log_time: np.ndarray) -> np.ndarray:
    """Add the threads ``rows`` to a scaffold's ``edges``. Their nodes are the last of ``log_time``."""
    edges, nodes = squash(edges), np.arange(len(log_time) - len(rows), len(log_time), dtype=np.int32)
    starts = range(0, edges[:, RIGHT].max(), SITES_AT_ONCE)
    parts, heads = [], np.full(len(log_time), -1, np.int32)
    for start, own, new in zip(
        starts, _by_block(edges[:, :2]), _by_block(rows[:, START : STOP + 1]), strict=True
    ):
        stop = start + SITES_AT_ONCE
        parts.append(squash(_attach(edges[own], rows[new], nodes[new], log_time, start, stop, heads)))
    return squash(np.concatenate(parts))


def _by_block(intervals: np.ndarray) -> list[np.ndarray]:
    """The rows that reach into each block of sites, in order."""
    first, last = intervals[:, 0] // SITES_AT_ONCE, (intervals[:, 1] - 1) // SITES_AT_ONCE
    counts = last - first + 1
    rows = np.repeat(np.arange(len(intervals)), counts)
    blocks = np.arange(len(rows)) + np.repeat(first - counts.cumsum() + counts, counts)
    return np.split(rows[np.argsort(blocks, kind="stable")], np.bincount(blocks).cumsum()[:-1])


def squash(edges: np.ndarray) -> np.ndarray:
    """Sort by child and position, and join the edges that continue one another."""
    edges = edges[np.argsort(edges[:, CHILD].astype(np.int64) << 32 | edges[:, LEFT])]
    goes_on = (edges[1:, 2:] == edges[:-1, 2:]).all(axis=1) & (edges[1:, LEFT] == edges[:-1, RIGHT])
    joined = edges[np.concatenate([[True], ~goes_on])]
    joined[:, RIGHT] = edges[np.concatenate([~goes_on, [True]]), RIGHT]
    return joined


@jit
def _link(pool: list, heads: np.ndarray, left: int, right: int, parent: int, child: int) -> None:
    """Put an edge at the head of its child's list, unless it is empty."""
    if left < right:
        pool.append((left, right, parent, child, np.int64(heads[child])))
        heads[child] = len(pool) - 1


@jit
def _attach(
    edges: np.ndarray,
    rows: np.ndarray,
    nodes: np.ndarray,
    log_time: np.ndarray,
    start: int,
    stop: int,
    heads: np.ndarray,
) -> np.ndarray:
    """Each thread climbs from its donor to the branches that span its time, and cuts them there."""
    pool = [(0, 0, 0, 0, 0)]
    wide = edges.astype(np.int64)
    for index, (left, right, parent, child) in enumerate(wide):
        is_first = index == 0 or wide[index - 1, CHILD] != child
        _link(pool, heads, start if is_first else wide[index - 1, RIGHT], left, np.int64(TOP), child)
        _link(pool, heads, max(left, start), min(right, stop), parent, child)
        if index + 1 == len(wide) or wide[index + 1, CHILD] != child:
            _link(pool, heads, right, stop, np.int64(TOP), child)
    for parent in wide[:, PARENT]:
        if heads[parent] < 0:
            _link(pool, heads, start, stop, np.int64(TOP), parent)
    for index, row in enumerate(rows.astype(np.int64)):
        node, first, last = np.int64(nodes[index]), max(row[START], start), min(row[STOP], stop)
        _link(pool, heads, first, last, node, row[HAPLOTYPE])
        climbs = [(row[DONOR], first, last)]
        while climbs:
            child, first, last = climbs.pop()
            edge = np.int64(heads[child])
            while edge >= 0:
                left, right, parent, _, following = pool[edge]
                low, high = max(left, first), min(right, last)
                if low < high and parent != TOP and log_time[parent] <= log_time[node]:
                    climbs.append((parent, low, high))
                elif low < high:
                    pool[edge] = (low, high, node, child, following)
                    _link(pool, heads, left, low, parent, child)
                    _link(pool, heads, high, right, parent, child)
                    _link(pool, heads, low, high, parent, node)
                edge = following
    result, count = np.empty((len(pool), 4), np.int32), 0
    for left, right, parent, child, _ in pool[1:]:
        heads[child] = -1
        result[count] = left, right, parent, child
        count += parent != TOP
    return result[:count]


def first_edges(edges: np.ndarray, num_nodes: int) -> np.ndarray:
    """Where each child's edges begin, among edges that are sorted by child and position."""
    return np.searchsorted(edges[:, CHILD], np.arange(num_nodes + 1))


@jit
def edge_at(edges: np.ndarray, first: np.ndarray, child: int, site: int) -> int:
    """The first of a child's edges that ends after a site."""
    return first[child] + np.searchsorted(edges[first[child] : first[child + 1], RIGHT], site, side="right")


def without_nodes(edges: np.ndarray, dropped: np.ndarray) -> np.ndarray:
    """Give the children of ``dropped`` nodes, none of which is ever a root, to their parents."""
    return squash(_bypass(edges, first_edges(edges, len(dropped)), dropped))


@jit
def _bypass(edges: np.ndarray, first: np.ndarray, dropped: np.ndarray) -> np.ndarray:
    found = []
    waiting = [
        (edge[LEFT], edge[RIGHT], edge[PARENT], edge[CHILD]) for edge in edges if not dropped[edge[CHILD]]
    ]
    while waiting:
        left, right, parent, child = waiting.pop()
        if not dropped[parent]:
            found.append((left, right, parent, child))
            continue
        for above in edges[edge_at(edges, first, parent, left) : first[parent + 1]]:
            if above[LEFT] >= right:
                break
            waiting.append((max(left, above[LEFT]), min(right, above[RIGHT]), above[PARENT], child))
    return np.array(found)
