"""Merging states that no parameter value can tell apart.

States i and j merge if they earn the same reward and, for every class C of the partition,

    sum over k in C of q(i, k) = sum over k in C of q(j, k)

at all parameters. This is ordinary lumpability (Kemeny and Snell 1960, Finite Markov Chains).
"""

from typing import NamedTuple

import numpy as np

from tsneural.errors import InputError
from tsneural.phasetype.graphs.exploration import StateSpace

TOLERANCE = 1e-13  # sums of the same coefficients differ by rounding alone


class Chain(NamedTuple):
    """Transient states, and absorption as one more, numbered last.

    An edge's rate is its ``multiple`` of the rate of its ``row`` of coefficients. ``depth`` is the
    fewest jumps that lead from the start to absorption.
    """

    start: np.ndarray
    rewards: np.ndarray
    sources: np.ndarray
    targets: np.ndarray
    rows: np.ndarray
    multiples: np.ndarray
    depth: int

    @property
    def size(self) -> int:
        return len(self.rewards)


def jumps_from(seeds: np.ndarray, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the fewest edges that lead from any state marked in ``seeds`` to each state, or -1."""
    order = sources.argsort()
    bounds, targets = np.searchsorted(sources[order], np.arange(len(seeds) + 1)), targets[order]
    jumps, frontier = np.where(seeds, 0, -1), np.flatnonzero(seeds)
    while len(frontier):
        degrees = bounds[frontier + 1] - bounds[frontier]
        edges = np.arange(degrees.sum()) + np.repeat(bounds[frontier] - np.cumsum(degrees) + degrees, degrees)
        reached, distance = targets[edges], jumps[frontier[0]] + 1
        frontier = np.unique(reached[jumps[reached] < 0])
        jumps[frontier] = distance
    return jumps


def jumps_to_absorption(space: StateSpace) -> np.ndarray:
    """Return each state's fewest jumps to a state without edges, refusing a graph that may never end."""
    is_absorbing = np.bincount(space.sources, minlength=len(space.states)) == 0
    jumps = jumps_from(is_absorbing, space.targets, space.sources)
    if jumps.min() < 0:
        raise InputError(
            f"state {space.states[jumps.argmin()].tolist()} can never reach an absorbing state; "
            "the callback must return no transitions for the states at which the process ends"
        )
    return jumps


def lump(
    space: StateSpace, jumps: np.ndarray, rows: np.ndarray, features: np.ndarray, rewards: np.ndarray
) -> Chain:
    """Return the smallest chain in which the accumulated reward has the same distribution.

    ``rows`` gives each edge's row of ``features``. Groups of states are split until all members of
    each have the same summed features into every other group.
    """
    rng = np.random.default_rng(0)
    groups = _split(jumps, np.where(jumps > 0, rewards, 0), np.zeros(len(jumps)))
    columns = [column[rows] for column in features.T]
    count = 0
    while count < (count := groups.max() + 1) < len(groups):
        entered = groups[space.targets]
        leaves = entered != groups[space.sources]
        for column in columns * 2:  # two random sums each, as one can agree by chance
            terms = rng.uniform(1, 2, count)[entered] * leaves * column
            sums, sizes = (np.bincount(space.sources, values, len(groups)) for values in (terms, abs(terms)))
            groups = _split(groups, sums, TOLERANCE * sizes)
    count = groups.max() + 1
    groups = count - 1 - groups  # the absorbing states had the lowest number
    examples = np.empty(count, int)
    examples[groups] = np.arange(len(groups))
    sources, targets = groups[space.sources], groups[space.targets]
    kept = (examples[sources] == space.sources) & (sources != targets)
    edges, multiples = np.unique(
        np.array([sources[kept], targets[kept], rows[kept]]), axis=1, return_counts=True
    )
    start, depth = np.bincount(groups, space.start, count), int(jumps[space.start > 0].max())
    return Chain(start, rewards[examples[:-1]], edges[0], edges[1], edges[2], multiples.astype(float), depth)


def _split(groups: np.ndarray, values: np.ndarray, tolerances: np.ndarray) -> np.ndarray:
    order = np.lexsort((values, groups))
    differs = (np.diff(groups[order]) != 0) | (np.diff(values[order]) > tolerances[order][1:])
    split = np.zeros(len(groups), int)
    split[order[1:]] = np.cumsum(differs)
    return split
