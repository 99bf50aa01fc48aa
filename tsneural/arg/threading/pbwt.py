"""Likely close relatives, from the positional Burrows-Wheeler transform (Durbin 2014).

With haplotypes sorted by their alleles read backwards from a site, the longest matches that end there are
neighbours. The order is needed only once a word, which takes eight counting sorts.
"""

import numpy as np

from tsneural.arg.threading.bits import WORD, count_ones
from tsneural.jit import jit

NUM_NEIGHBOURS = 4  # on each side
NOBODY = 2**16 - 1
NUM_SOURCES, MAX_REACH = 6, 200  # on each side: relatives to impute from, and places to look for them
FLANK = 3  # words on each side over which they are compared


@jit
def _advance(order: np.ndarray, column: np.ndarray) -> np.ndarray:
    """The order after one more word of each haplotype."""
    spare, used = np.empty_like(order), np.uint64(0)
    for bits in column:
        used |= bits
    for shift in range(0, WORD, 8):
        if (used >> np.uint64(shift)) & np.uint64(255):
            octets = (column >> np.uint64(shift)).astype(np.uint8)
            places = np.zeros(257, np.int32)
            for octet in octets:
                places[octet + 1] += 1
            places = np.cumsum(places)
            for haplotype in order:
                spare[places[octets[haplotype]]] = haplotype
                places[octets[haplotype]] += 1
            order, spare = spare, order
    return order


@jit
def earlier_neighbours(alleles: np.ndarray, shared: np.ndarray, first: int) -> np.ndarray:
    """For each haplotype from ``first`` on and each word, its neighbours among those before it.

    Only the ``shared`` sites are sorted by.
    """
    n, num_words = alleles.shape
    found = np.empty((n - first, num_words, 2 * NUM_NEIGHBOURS), np.uint16)
    order, links = np.arange(n).astype(np.int32), np.empty((2, n + 1), np.int32)
    for word in range(num_words):
        order = _advance(order, alleles[:, word] & shared[word])
        previous = n  # stands for both ends
        for haplotype in order:
            links[0, haplotype], links[1, previous] = previous, haplotype
            previous = haplotype
        links[1, previous] = links[0, n] = links[1, n] = n
        for haplotype in range(n - 1, first - 1, -1):
            for side in range(2):
                other = haplotype
                for step in range(NUM_NEIGHBOURS):
                    other = links[side, other]
                    found[haplotype - first, word, 2 * step + side] = other if other < n else NOBODY
            above, below = links[0, haplotype], links[1, haplotype]
            links[1, above], links[0, below] = below, above
            links[0, n] = links[1, n] = n
    return found


@jit
def impute(alleles: np.ndarray, missing: np.ndarray, shared: np.ndarray) -> None:
    """Fill each missing call at a ``shared`` site from the neighbour that matches best around it."""
    n, num_words = alleles.shape
    order = np.arange(n).astype(np.int32)
    sources, distances = np.empty(2 * NUM_SOURCES, np.int64), np.empty(2 * NUM_SOURCES)
    for word in range(num_words):
        for place, haplotype in enumerate(order):
            wanted = missing[haplotype, word] & shared[word]
            if not wanted:
                continue
            count = 0
            for side in range(2):
                enough = count + NUM_SOURCES
                for step in range(1, MAX_REACH):
                    beside = place + step * (2 * side - 1)
                    if count == enough or not 0 <= beside < n:
                        break
                    other = order[beside]
                    if wanted & ~missing[other, word]:
                        sources[count], distances[count] = other, step / MAX_REACH
                        for near in range(max(word - FLANK, 0), min(word + FLANK + 1, num_words)):
                            known = shared[near] & ~missing[haplotype, near]
                            differ = known & (alleles[haplotype, near] ^ alleles[other, near])
                            weight = FLANK + 1 - abs(near - word)
                            distances[count] += weight * count_ones(differ & ~missing[other, near])
                            distances[count] += weight * count_ones(known & missing[other, near]) / 50
                        count += 1
            while wanted and count:
                best = np.argmin(distances[:count])
                alleles[haplotype, word] |= (
                    wanted & alleles[sources[best], word] & ~missing[sources[best], word]
                )
                wanted &= missing[sources[best], word]
                count -= 1
                sources[best], distances[best] = sources[count], distances[count]
        order = _advance(order, alleles[:, word] & shared[word])
