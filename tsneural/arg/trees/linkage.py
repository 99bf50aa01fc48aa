"""One local tree: building it by average linkage under constraints, and placing mutations on it.

The two closest clusters A and B merge, and then d(A + B, C) = (|A| d(A, C) + |B| d(B, C)) / (|A| + |B|),
as in UPGMA (Sokal and Michener 1958).

A tree of n haplotypes has 2n - 1 slots: the leaves, then the merges in order, the root last.
``children[slot]`` holds a merge's two slots.
"""

import numpy as np

from tsneural.arg.trees.site_check import count_shared
from tsneural.data.variants.records import MISSING
from tsneural.jit import jit

MAX_CONSTRAINTS = 64
PRIORITY = np.float32(16)  # more than any difference of ln times
FORBIDDEN = np.float32(2000)
# Rows of a cluster's masks, which have a bit for each constraint: it has only carriers, going by the nearest
# relative where a call is missing; it has some carriers but not all; it has a haplotype that is no carrier.
INSIDE, PARTIAL, OUTSIDE = range(3)
MIN_RISE = 0.02


@jit(inline="always")
def _conflict(bits: np.ndarray, site: int, other: int) -> bool:
    """Whether the carriers of two sites overlap with neither set inside the other."""
    return (
        count_shared(bits, site, 1, other, 1) > 0
        and count_shared(bits, site, 1, other, 0) > 0
        and count_shared(bits, site, 0, other, 1) > 0
    )


@jit
def choose_constraints(
    bits: np.ndarray, binding: np.ndarray, site: int, ahead: int, behind: int
) -> np.ndarray:
    """The binding sites from ``site`` on, and then before it, that no nearer one conflicts with."""
    seen = np.empty(ahead + behind, np.int64)
    chosen = np.empty(ahead + behind, np.int64)
    num_seen = num_chosen = 0
    for step in range(ahead + behind):
        other = site + step if step < ahead else site - 1 - (step - ahead)
        if 0 <= other < len(bits) and binding[other]:
            clash = False
            for nearer in seen[:num_seen]:
                clash = clash or _conflict(bits, other, nearer)
            seen[num_seen] = other
            num_seen += 1
            if not clash:
                chosen[num_chosen] = other
                num_chosen += 1
    return chosen[: min(num_chosen, MAX_CONSTRAINTS)]


@jit(inline="always")
def _count_bits(word: np.uint64) -> np.uint64:
    """Written in the form that the compiler turns into one instruction."""
    word -= (word >> np.uint64(1)) & np.uint64(0x5555555555555555)
    word = (word & np.uint64(0x3333333333333333)) + ((word >> np.uint64(2)) & np.uint64(0x3333333333333333))
    word = (word + (word >> np.uint64(4))) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return (word * np.uint64(0x0101010101010101)) >> np.uint64(56)


@jit
def _merge_costs(distance: np.ndarray, masks: np.ndarray, a: int, active: int, costs: np.ndarray) -> None:
    """The cost of joining cluster ``a`` to each other. Inner clades come first, and none is broken."""
    inside, partial, outside = masks[INSIDE, a], masks[PARTIAL, a], masks[OUTSIDE, a]
    for b in range(active):
        breaks = (partial & masks[OUTSIDE, b]) | (outside & masks[PARTIAL, b]) != 0
        depth = np.float32(_count_bits(inside & masks[INSIDE, b]))
        costs[b] = distance[a, b] + FORBIDDEN * np.float32(breaks) - PRIORITY * depth
    costs[a] = np.inf


@jit(inline="always")
def _first_least(values: np.ndarray, count: int) -> int:
    """``values[:count].argmin()``, as one minimum of integers, which the compiler vectorises."""
    bits, least = values.view(np.int32), 2**63 - 1
    for index in range(count):
        word = int(np.int64(bits[index]))
        least = min(least, (word ^ (word >> 31 & 0x7FFFFFFF)) << 32 | index)
    return least & 0x7FFFFFFF


@jit(inline="always")
def _set_cluster(distance: np.ndarray, a: int, active: int, values: np.ndarray) -> None:
    row = np.uint32(a)
    for j in range(np.uint32(active)):
        distance[row, j] = values[j]
    for j in range(np.uint32(active)):
        distance[j, row] = values[j]


@jit
def _leaf_masks(distance: np.ndarray, constraints: np.ndarray) -> np.ndarray:
    n = len(distance)
    masks = np.zeros((3, n), np.uint64)
    for k in range(len(constraints)):
        calls = constraints[k]
        for i in range(n):
            nearest = i
            if calls[i] == MISSING:
                for j in range(n):
                    if calls[j] != MISSING and (nearest == i or distance[i, j] < distance[i, nearest]):
                        nearest = j
            masks[INSIDE, i] |= np.uint64(calls[nearest] == 1) << np.uint64(k)
            masks[PARTIAL, i] |= np.uint64(calls[i] == 1) << np.uint64(k)
            masks[OUTSIDE, i] |= np.uint64(calls[i] == 0) << np.uint64(k)
    return masks


@jit
def link(
    distance: np.ndarray, constraints: np.ndarray, children: np.ndarray, height: np.ndarray
) -> np.ndarray:
    """Fill ``children`` and ``height`` with a tree in which each row of calls in ``constraints`` is a clade.

    Return which slots are those clades. ``distance`` is overwritten: the clusters that remain are kept in
    its first rows and columns.
    """
    n = len(distance)
    masks = _leaf_masks(distance, constraints)
    carriers = np.ascontiguousarray(constraints.T == 1).astype(np.int32)
    totals = carriers.sum(axis=0)
    slot, size, pairs = np.arange(n), np.ones(n, np.float32), np.zeros(2 * n - 1)
    partner, best, costs = np.full(n, -1), np.empty(n, np.float32), np.empty(n, np.float32)
    required = np.zeros(2 * n - 1, np.bool_)
    for active in range(n, 1, -1):
        for i in range(active):
            if partner[i] < 0:
                _merge_costs(distance, masks, i, active, costs)
                partner[i] = _first_least(costs, active)
                best[i] = costs[partner[i]]
        a = _first_least(best, active)
        a, b = min(a, partner[a]), max(a, partner[a])
        merge, last = 2 * n - active, active - 1
        children[merge, 0], children[merge, 1] = slot[a], slot[b]
        height[merge], pairs[merge] = distance[a, b], size[a] * size[b]

        share = size[a] / (size[a] + size[b])
        for j in range(active):
            costs[j] = share * distance[a, j] + (1 - share) * distance[b, j]
        _set_cluster(distance, a, active, costs)
        slot[a], size[a] = merge, size[a] + size[b]
        masks[INSIDE, a] &= masks[INSIDE, b]
        masks[OUTSIDE, a] |= masks[OUTSIDE, b]
        unfinished, masks[PARTIAL, a] = masks[PARTIAL, a] | masks[PARTIAL, b], 0
        for k in range(len(constraints)):
            carriers[a, k] += carriers[b, k]
            carriers[b, k] = carriers[last, k]
            masks[PARTIAL, a] |= np.uint64(0 < carriers[a, k] < totals[k]) << np.uint64(k)
        required[merge] = unfinished != masks[PARTIAL, a]

        _set_cluster(distance, b, last, distance[last])
        for kind in range(3):
            masks[kind, b] = masks[kind, last]
        slot[b], size[b], partner[b], best[b] = slot[last], size[last], partner[last], best[last]
        _merge_costs(distance, masks, a, last, costs)
        for i in range(last):
            old, nearer = partner[i], costs[i] <= best[i]
            kept = -1 if (i == a) | (old == a) | (old == b) else b if old == last else old
            best[i], partner[i] = min(costs[i], best[i]), a if nearer else kept
    order_heights(children, pairs, height)
    return required


@jit
def order_heights(children: np.ndarray, pairs: np.ndarray, height: np.ndarray) -> None:
    """Where a constraint put a child above its parent, move the one with fewer pairs more."""
    merges = range((len(children) + 1) // 2, len(children))
    height[: merges.start] = -99
    for slot in merges:
        for side in range(2):
            child = children[slot, side]
            height[slot] += max(height[child] - height[slot], 0) * pairs[child] / (pairs[child] + pairs[slot])
    for slot in range(merges.stop - 1, merges.start - 1, -1):
        for side in range(2):
            height[children[slot, side]] = min(height[children[slot, side]], height[slot] - MIN_RISE)


@jit
def lay_out(children: np.ndarray, first: np.ndarray, size: np.ndarray, leaves: np.ndarray) -> None:
    """Order the leaves so that those below a slot are ``leaves[first[slot]:][:size[slot]]``."""
    n = len(leaves)
    size[:n] = 1
    for slot in range(n, 2 * n - 1):
        size[slot] = size[children[slot, 0]] + size[children[slot, 1]]
    first[-1] = 0
    for slot in range(2 * n - 2, n - 1, -1):
        first[children[slot, 0]] = first[slot]
        first[children[slot, 1]] = first[slot] + size[children[slot, 0]]
    for leaf in range(n):
        leaves[first[leaf]] = leaf


@jit
def count_changes(calls: np.ndarray, children: np.ndarray, changes: np.ndarray) -> None:
    """Fill ``changes[slot, allele]`` with the fewest mutations needed below a slot that has the allele."""
    n = len(calls)
    for leaf in range(n):
        changes[leaf, 0], changes[leaf, 1] = n * (calls[leaf] == 1), n * (calls[leaf] == 0)
    for slot in range(n, 2 * n - 1):
        a, b = children[slot, 0], children[slot, 1]
        for allele in range(2):
            changes[slot, allele] = min(changes[a, allele], changes[a, 1 - allele] + 1) + min(
                changes[b, allele], changes[b, 1 - allele] + 1
            )
