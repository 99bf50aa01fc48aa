"""Which pairs of a large sample the network reads in one window.

In a local tree, two haplotypes that are far apart meet where their close relatives do. So it is enough to
read the pairs of close relatives, and all pairs of some landmarks that are spread over the sample.
"""

from typing import NamedTuple

import numpy as np

from tsneural.arg.pairs.features import CONTEXT
from tsneural.arg.sites import Sites, allele_counts
from tsneural.data.variants.records import MISSING
from tsneural.jit import jit

MAX_FULL_HAPLOTYPES = 100  # up to here every pair is read
NUM_LANDMARKS = 64
PAIRS_PER_HAPLOTYPE = 12
PART = 64  # sites over which a haplotype is taken to keep its relatives
REACH = 48  # sites beyond a part, over which the weight of a difference falls by e


class Choice(NamedTuple):
    """The listed pairs. A cluster is a landmark with the haplotypes that are nearest to it."""

    members: np.ndarray  # (pairs, 2)
    number: np.ndarray  # (n, n): each pair's place in the list, or -1
    landmarks: np.ndarray
    cluster: np.ndarray  # of each haplotype
    between: np.ndarray  # (clusters, clusters): the pair that stands for theirs; -1 within a lone landmark
    unlisted: np.ndarray  # (n, clusters): how many of a haplotype's pairs with each are left out


def num_pairs_read(n: int) -> int:
    """The same for all windows, because torch compiles a convolution for each shape."""
    if n <= MAX_FULL_HAPLOTYPES:
        return n * (n - 1) // 2
    return NUM_LANDMARKS * (NUM_LANDMARKS - 1) // 2 + PAIRS_PER_HAPLOTYPE * n


def choose_pairs(sites: Sites, start: int, stop: int) -> Choice:
    """Choose for the sites from ``start`` up to ``stop``."""
    n = sites.num_haplotypes
    distances = _distances(sites, start, min(stop, len(sites)))
    landmarks = _spread_landmarks(distances, NUM_LANDMARKS)
    to_landmarks = distances[:, :, landmarks]
    overall = to_landmarks.sum(axis=0)
    overall[landmarks, np.arange(NUM_LANDMARKS)] = -np.inf
    cluster = overall.argmin(axis=1)

    listed = np.eye(n, dtype=np.bool_)
    listed[np.ix_(landmarks, landmarks)] = True
    listed[np.arange(n), landmarks[np.vstack([cluster, to_landmarks.argmin(axis=2)])]] = True
    listed |= listed.T
    _add_relatives(listed, distances, num_pairs_read(n))
    members = np.ascontiguousarray(np.argwhere(np.triu(listed, 1)))
    number = np.full((n, n), -1)
    number[tuple(members.T)] = number[tuple(members.T[::-1])] = np.arange(len(members))

    between = number[np.ix_(landmarks, landmarks)]
    for index, landmark in enumerate(landmarks):
        inside = np.flatnonzero(cluster == index)
        between[index, index] = number[landmark, inside[overall[inside, index].argsort()[len(inside) // 2]]]
    unlisted = ~listed @ np.eye(NUM_LANDMARKS, dtype=np.float32)[cluster]
    return Choice(members, number, landmarks, cluster, between, unlisted)


def _distances(sites: Sites, start: int, stop: int) -> np.ndarray:
    """(parts, n, n) expected differences in and around each part. Singletons show no kinship."""
    first = max(start - CONTEXT, 0)
    calls = sites.calls[first : stop + CONTEXT]
    derived, called = allele_counts(calls)
    shared = np.flatnonzero(np.minimum(derived, called - derived) > 1)
    alleles = np.where(calls == MISSING, (derived / called)[:, None], calls)[shared].astype(np.float32)
    cuts = np.linspace(start, stop, -((start - stop) // PART) + 1)[:, None] - first
    beyond = np.maximum(cuts[:-1] - shared, shared - cuts[1:]).clip(0)
    weights = np.exp(-beyond / REACH, dtype=np.float32)
    distances, own = (alleles.T * (-2 * weights)[:, None]) @ alleles, weights @ alleles
    distances += own[:, :, None]
    distances += own[:, None]
    return distances


@jit(fastmath=True)
def _spread_landmarks(distances: np.ndarray, count: int) -> np.ndarray:
    """Add, one by one, the haplotype that most shortens everyone's way to a landmark."""
    parts, n, _ = distances.shape
    least = np.full((parts, n), distances[:, 0].max() + 1, np.float32)
    gains = np.full(n, 1e30, np.float32)  # they can only fall, so only the leader's is brought up to date
    landmarks = np.empty(count, np.int64)
    for index in range(count):
        best = -1
        while gains.argmax() != best:
            best, gain = int(gains.argmax()), np.float32(0)
            for part in range(parts):
                for i in range(n):
                    gain += max(least[part, i] - distances[part, best, i], np.float32(0))
            gains[best] = gain
        landmarks[index], gains[best] = best, -1
        least = np.minimum(least, distances[:, best])
    return landmarks


def _add_relatives(listed: np.ndarray, distances: np.ndarray, total: int) -> None:
    """List everyone's nearest in each part, then their second nearest, until there are ``total`` pairs."""
    n = len(listed)
    # With its haplotype in the low digits, a distance sorts faster, and ties fall the same on any processor.
    keys = distances.clip(0).view(np.int32)
    low = (1 << n.bit_length()) - 1
    keys &= ~low
    keys |= np.arange(n, dtype=np.int32)
    keys.sort(axis=2)
    _list_in_turn(listed, keys & low, total - (int(listed.sum()) - n) // 2)


@jit
def _list_in_turn(listed: np.ndarray, ranking: np.ndarray, wanted: int) -> None:
    for rank in range(len(listed)):
        for part in range(len(ranking)):
            for i in range(len(listed)):
                if wanted <= 0:
                    return
                j = ranking[part, i, rank]
                wanted -= not listed[i, j]
                listed[i, j] = listed[j, i] = True
