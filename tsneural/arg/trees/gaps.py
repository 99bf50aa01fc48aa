"""Haplotypes that lack calls over a long stretch. Nothing places them there, so the trees leave them out."""

import itertools

import numpy as np

from tsneural.arg.pairs.features import BLOCK
from tsneural.arg.pairs.pair_network import Predictions
from tsneural.arg.sites import allele_counts
from tsneural.data.variants.packed import PackedCalls, row_blocks
from tsneural.data.variants.records import MISSING
from tsneural.jit import jit

MIN_GAP_SITES = 100  # a shorter run of missing calls is filled in from the trees
TWIN_DROP = 0.3  # in ln time


def long_gaps(calls: np.ndarray | PackedCalls) -> np.ndarray:
    """Rows of haplotype, first site and last site + 1, in order."""
    n, length = calls.shape[1], min(MIN_GAP_SITES, len(calls))
    found, since, done = [np.empty((0, 3), int)], np.zeros(n, int), 0
    if np.count_nonzero(allele_counts(calls)[1] < n) >= length:
        for block in itertools.chain(row_blocks(calls), [np.zeros((1, n), np.int8)]):
            found.append(_gaps_that_end(block, done, since, length))
            done += len(block)
    rows = np.concatenate(found)
    return rows[np.argsort(rows[:, 0], kind="stable")]


@jit
def _gaps_that_end(block: np.ndarray, first: int, since: np.ndarray, length: int) -> np.ndarray:
    """Those that end in a block from site ``first`` on. ``since`` is the site after each one's last call."""
    found = [(0, 0, 0)]
    for row, calls in enumerate(block):
        site, longest = first + row, 0
        for haplotype, call in enumerate(calls):
            longest = max(longest, (site - since[haplotype]) * (call != MISSING))
        if longest >= length:
            for haplotype, call in enumerate(calls):
                if call != MISSING and site - since[haplotype] >= length:
                    found.append((haplotype, since[haplotype], site))
        for haplotype, call in enumerate(calls):
            since[haplotype] = site + 1 if call != MISSING else since[haplotype]
    return np.array(found)[1:]


def in_gaps(calls: np.ndarray) -> np.ndarray:
    """Whether each call is in a long gap."""
    inside = np.zeros(calls.shape, bool)
    for haplotype, first, stop in long_gaps(calls):
        inside[first:stop, haplotype] = True
    return inside


def make_twins(calls: np.ndarray, predictions: Predictions) -> None:
    """Give each haplotype in a gap the predictions of one that has calls, so that it bends no one's tree."""
    absent = in_gaps(calls)[::BLOCK]
    if not absent.any():
        return
    n = calls.shape[1]
    first, second = np.triu_indices(n, 1)
    number = np.zeros((n, n), int)
    number[first, second] = number[second, first] = np.arange(len(first))
    changes = 1 + np.flatnonzero((absent[1:] != absent[:-1]).any(axis=1))
    for start, stop in itertools.pairwise([0, *changes, len(absent)]):
        lost, present = np.flatnonzero(absent[start]), np.flatnonzero(~absent[start])
        model = np.arange(n)
        model[lost] = present[lost % len(present)]
        for field in predictions[:3]:
            field[start:stop] = field[start:stop, number[model[first], model[second]]]
        log_time = predictions.log_time[start:stop]
        for pair in np.flatnonzero(model[first] == model[second]):
            twin = model[first[pair]]
            log_time[:, pair] = log_time[:, number[twin, present[present != twin]]].min(axis=1) - TWIN_DROP


def cut_gaps(edges: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """Return the edges (first site, last site + 1, parent, child) without the parts in a child's gap."""
    is_cut = np.isin(edges[:, 3], gaps[:, 0])
    parts, edges = [edges[~is_cut]], edges[is_cut][np.argsort(edges[is_cut, 3], kind="stable")]
    for haplotype in np.unique(gaps[:, 0]):
        own = edges[slice(*np.searchsorted(edges[:, 3], [haplotype, haplotype + 1]))]
        left, right, source = outside(gaps[gaps[:, 0] == haplotype, 1:], own[:, 0], own[:, 1])
        parts.append(np.column_stack([left, right, own[source, 2:]]).astype(edges.dtype))
    return np.concatenate(parts)


def outside(
    holes: np.ndarray, left: np.ndarray, right: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pieces of intervals that lie in no hole, in order: left, right, and which interval each is from."""
    starts, ends = np.concatenate([[-np.inf], holes.ravel(), [np.inf]]).reshape(-1, 2).T
    first = np.searchsorted(ends, left, side="right")
    counts = np.searchsorted(starts, right) - first
    interval = np.repeat(np.arange(len(left)), counts)
    stretch = np.arange(counts.sum()) + np.repeat(first - counts.cumsum() + counts, counts)
    return np.maximum(left[interval], starts[stretch]), np.minimum(right[interval], ends[stretch]), interval
