"""The block-counting coalescent, whose rewards give the site frequency spectrum."""

import numpy as np

from tsneural.errors import InputError, whole_number
from tsneural.phasetype.graphs.exploration import MAX_STATES, with_ipv
from tsneural.phasetype.graphs.graph import Graph

MAX_SAMPLES = 100  # far past any limit on states; counts must fit a byte


def block_counting(num_samples: int, *, max_states: int = MAX_STATES) -> Graph:
    """Build the standard coalescent, whose states count at ``i`` the lineages with ``i + 1`` descendants.

    Args:
        num_samples: the number of genomes.
        max_states: the number of states past which the graph is refused.

    Returns:
        A ``Graph`` whose one parameter is the coalescence rate of a pair.

    Example:
        >>> graph = block_counting(10)
        >>> graph.expectation(graph.states().T[:-1])  # the branch lengths of the spectrum
    """
    whole_number("num_samples", num_samples, minimum=2)
    if num_samples > MAX_SAMPLES or _num_partitions(num_samples) > whole_number("max_states", max_states):
        raise InputError(
            f"{num_samples} samples need more than the limit of {max_states:,} states; use fewer, raise "
            "max_states, or use from_demes, whose spectrum needs no such graph"
        )
    start = np.zeros(num_samples, np.int8)
    start[0] = num_samples
    return Graph(with_ipv(start, vectorized=True)(_mergers), max_states=max_states)


def _num_partitions(total: int) -> int:
    ways = [1] + [0] * total
    for part in range(1, total + 1):
        for value in range(part, total + 1):
            ways[value] += ways[value - part]
    return ways[total]


def _mergers(states: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    length = states.shape[1]
    cells = np.flatnonzero(states != 0)
    rows, kinds, counts = cells // length, cells % length, states.ravel()[cells].astype(float)
    # Pair each occupied cell with the later ones in its row, and with itself if it holds two.
    first_partner = np.arange(len(cells)) + (counts == 1)
    num_partners = np.cumsum(np.bincount(rows))[rows] - first_partner
    one = np.repeat(np.arange(len(cells)), num_partners)
    other = np.arange(len(one)) + (first_partner - np.cumsum(num_partners) + num_partners)[one]
    sources, i, j = rows[one], kinds[one], kinds[other]
    next_states = states.take(sources, axis=0)
    entries, offsets = next_states.ravel(), np.arange(0, next_states.size, length)
    entries[offsets + i] -= 1
    entries[offsets + j] -= 1
    entries[offsets + i + j + 1] += 1
    partners = counts[other]
    return sources, next_states, counts[one] * np.where(one == other, (partners - 1) / 2, partners)
