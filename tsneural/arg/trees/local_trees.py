"""A binary tree for each short run of sites, which follows the predictions and fits the trusted sites."""

from typing import NamedTuple

import numpy as np

from tsneural.arg.pairs.features import BLOCK
from tsneural.arg.trees.linkage import choose_constraints, count_changes, lay_out, link
from tsneural.arg.trees.site_check import unfold
from tsneural.jit import jit

SITES_AHEAD, SITES_BEHIND = 4, 7  # a new tree also fits these, as far as they agree
SLACK = 0.1  # a pair keeps its ln time from the last tree while the prediction is this close
# The share of a difference that a pair follows in one block: at least the first number, and more by the
# second for each unit of the chance that its ancestor changed.
FORWARD_PULL = (0.6, 5.0)
BACKWARD_PULL = (0.1, 3.5)


class LocalTrees(NamedTuple):
    """Arrays of (trees, slots, ...), with slots as in ``linkage``."""

    starts: np.ndarray  # the first site of each tree, and then the number of sites
    children: np.ndarray
    sizes: np.ndarray  # the number of descendants
    means: np.ndarray  # over the pairs that meet there: predicted ln time, its square, and its variance
    required: np.ndarray  # whether a nearby site has this clade


@jit
def build_trees(
    calls: np.ndarray,
    bits: np.ndarray,
    binding: np.ndarray,
    log_time: np.ndarray,
    variance: np.ndarray,
    change: np.ndarray,
) -> LocalTrees:
    """Build a tree at each block, and at each binding site that does not fit the last one."""
    num_sites, n = calls.shape
    shape = (num_sites, 2 * n - 1)
    starts, children = np.empty(num_sites + 1, np.int64), np.zeros((*shape, 2), np.int32)
    sizes, means = np.empty(shape, np.int32), np.zeros((*shape, 3), np.float32)
    required = np.empty(shape, np.bool_)
    changes, height = np.empty((2 * n - 1, 2), np.int64), np.empty(2 * n - 1)
    distance = np.zeros((n, n), np.float32)
    target = _look_ahead(log_time, change)
    pair_height = target[0].copy()
    tree = 0
    for site in range(num_sites):
        if site % BLOCK:
            if not binding[site]:
                continue
            count_changes(calls[site], children[tree - 1], changes)
            if changes[-1, 0] <= 1:
                continue
        block = site // BLOCK
        _follow(pair_height, target[block], change[block])
        unfold(pair_height, distance)
        constraints = calls[choose_constraints(bits, binding, site, SITES_AHEAD, SITES_BEHIND)]
        required[tree] = link(distance, constraints, children[tree], height)
        _measure(
            children[tree], height, log_time[block], variance[block], pair_height, sizes[tree], means[tree]
        )
        starts[tree] = site
        tree += 1
    starts[tree] = num_sites
    return LocalTrees(starts[: tree + 1], children[:tree], sizes[:tree], means[:tree], required[:tree])


@jit
def _look_ahead(log_time: np.ndarray, change: np.ndarray) -> np.ndarray:
    """Smooth each pair's time from right to left, as far as its ancestor is likely to last."""
    smooth = log_time.copy()
    for block in range(len(smooth) - 2, -1, -1):
        for pair in range(smooth.shape[1]):
            kept = max(1 - BACKWARD_PULL[0] - BACKWARD_PULL[1] * change[block + 1, pair], 0)
            smooth[block, pair] += kept * (smooth[block + 1, pair] - smooth[block, pair])
    return smooth


@jit
def _follow(pair_height: np.ndarray, target: np.ndarray, change: np.ndarray) -> None:
    """Move each pair from its height in the last tree towards the target, ignoring small differences."""
    for pair in range(len(target)):
        step = target[pair] - pair_height[pair]
        step -= min(max(step, -SLACK), SLACK)
        pair_height[pair] += step * min(FORWARD_PULL[0] + FORWARD_PULL[1] * change[pair], 1.0)


@jit
def _measure(
    children: np.ndarray,
    height: np.ndarray,
    log_time: np.ndarray,
    variance: np.ndarray,
    pair_height: np.ndarray,
    sizes: np.ndarray,
    means: np.ndarray,
) -> None:
    """Fill the last three arrays for a new tree."""
    n = (len(children) + 1) // 2
    first, leaves = np.empty(len(children), np.int64), np.empty(n, np.int64)
    lay_out(children, first, sizes, leaves)
    for slot in range(n, len(children)):
        middle, end = first[children[slot, 1]], first[slot] + sizes[slot]
        total = squares = spread = 0.0
        for a in range(first[slot], middle):
            for b in range(middle, end):
                i, j = min(leaves[a], leaves[b]), max(leaves[a], leaves[b])
                pair = i * (2 * n - i - 3) // 2 + j - 1
                total += log_time[pair]
                squares += log_time[pair] ** 2
                spread += variance[pair]
                pair_height[pair] = height[slot]
        pairs = (middle - first[slot]) * (end - middle)
        means[slot, 0], means[slot, 1], means[slot, 2] = total / pairs, squares / pairs, spread / pairs
