"""Each haplotype as a mosaic of those before it (Li and Stephens 2003; Gunnarsson et al. 2024).

With a change of donor costing 1, the cheapest path up to site x costs

    best(x) = the least, over donors d and starts s, of  best(s) + 1 + the mismatches with d from s to x.

Only a few donors are followed at a time. One that is nominated late looks back for its best start.
"""

from typing import NamedTuple

import numpy as np

from tsneural.arg.threading.bits import (
    ONE,
    WORD,
    bit_of,
    count_carriers,
    leading_zeros,
    to_words,
    trailing_zeros,
    within,
)
from tsneural.arg.threading.pbwt import NOBODY, earlier_neighbours
from tsneural.jit import jit

MAX_DONORS, MAX_KEPT = 48, 16  # followed in a word, and from one word to the next
RARE = 3  # an allele with so few earlier carriers nominates one
IMPUTED = 0.25  # the part of its cost that a mismatch keeps if either call is missing
TILT = 3.0  # a segment's rate of ending, times its length
# Columns of a path.
HAPLOTYPE, START, STOP, DONOR, RIVAL, NUM_TIED = range(6)


class PathTask(NamedTuple):
    """Haplotypes to find paths for, which are the rows from ``first`` on."""

    alleles: np.ndarray
    missing: np.ndarray
    shared: np.ndarray  # the sites with more than one carrier in the whole sample
    first: int
    events: np.ndarray  # at the borders of the sites' cells: the mutation and recombination coordinates' sum
    prices: np.ndarray  # see _price


class Recipient(NamedTuple):
    batch: PathTask
    haplotype: int
    earlier: np.ndarray  # the carriers of each site among the haplotypes before it
    seen: np.ndarray  # the shared sites that have any


class Front(NamedTuple):
    """The donors that are being followed."""

    donors: np.ndarray
    starts: np.ndarray
    costs: np.ndarray


def find_paths(batch: PathTask) -> dict[str, np.ndarray]:
    """Return the ``segments`` in order, and by how much each one's rival is worse than its donor."""
    shared = to_words(count_carriers(batch.alleles) > 1)
    segments, margins = _find_paths(batch, earlier_neighbours(batch.alleles, shared, batch.first))
    return {"segments": segments, "margins": margins}


@jit
def _find_paths(batch: PathTask, neighbours: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    n, num_words = batch.alleles.shape
    earlier, latest = np.zeros(num_words * WORD, np.int32), np.zeros(num_words * WORD, np.int32)
    seen = np.zeros(num_words, np.uint64)
    size = num_words * WORD + 1
    best = Front(np.empty(size, np.int32), np.empty(size, np.int32), np.empty(size))
    rows, margins = [], []
    for haplotype in range(n):
        if haplotype >= batch.first:
            target, near = Recipient(batch, haplotype, earlier, seen), neighbours[haplotype - batch.first]
            cuts, donors = _backtrack(best, _forward(target, near, latest, best), len(batch.events) - 1)
            _centre(target, cuts, donors)
            for index, donor in enumerate(donors):
                rival, tied, margin = _rivals(target, near, donor, cuts[index], cuts[index + 1])
                rows.append((haplotype, cuts[index], cuts[index + 1], donor, rival, tied))
                margins.append(margin)
        for word in range(num_words):
            bits = batch.alleles[haplotype, word] & batch.shared[word]
            seen[word] |= bits
            while bits:
                site = word * WORD + trailing_zeros(bits)
                earlier[site] += 1
                latest[site] = haplotype
                bits &= bits - ONE
    return np.array(rows).astype(np.int32), np.array(margins)


@jit(inline="always")
def _price(prices: np.ndarray, carriers: int, is_carrier: bool, imputed: bool) -> float:
    """The cost of a mismatch: by its allele's earlier carriers if the donor has it, and else the first."""
    return prices[0 if is_carrier else carriers] * (IMPUTED if imputed else 1.0)


@jit
def _forward(target: Recipient, near: np.ndarray, latest: np.ndarray, best: Front) -> np.ndarray:
    """Write the best path after each site that changes it, and return the entry that holds at each site."""
    alleles, missing, prices = target.batch.alleles, target.batch.missing, target.batch.prices
    earlier, seen, own = target.earlier, target.seen, alleles[target.haplotype]
    donors, starts, costs = (
        np.empty(MAX_DONORS, np.int32),
        np.empty(MAX_DONORS, np.int32),
        np.empty(MAX_DONORS),
    )
    differ, unsure = np.empty(MAX_DONORS, np.uint64), np.empty(MAX_DONORS, np.uint64)
    entries, nominees = np.empty(len(own) * WORD + 1, np.int32), np.empty(near.shape[1] + WORD, np.int32)
    least, count, entry, done = best.costs, 0, 0, 0
    least[0], best.donors[0], best.starts[0] = 0.0, near[0, :2].min(), 0
    for word in range(len(own)):
        entries[done : word * WORD + 1], done = entry, word * WORD + 1
        covered, num_nominees = np.uint64(0), 0
        for donor in near[word]:
            if donor != NOBODY:
                nominees[num_nominees] = donor
                num_nominees += 1
                covered |= alleles[donor, word]
        bits = own[word] & seen[word]
        while bits:
            site = word * WORD + trailing_zeros(bits)
            if earlier[site] <= RARE or not covered & bit_of(site):
                nominees[num_nominees] = latest[site]
                num_nominees += 1
                covered |= alleles[latest[site], word]
            bits &= bits - ONE
        for index in range(num_nominees):
            donor, is_new = nominees[index], count < MAX_DONORS
            for slot in range(count):
                is_new &= donors[slot] != donor
            if not is_new:
                continue
            # Walk back over its mismatches for as long as an earlier start could be better.
            cost, start, paid, back = np.inf, 0, 0.0, word
            bits = np.uint64(0)
            while True:
                while not bits and back:
                    back -= 1
                    bits = (own[back] ^ alleles[donor, back]) & seen[back]
                site = back * WORD + WORD - 1 - leading_zeros(bits) if bits else -1
                total = least[entries[site + 1]] + paid + (site >= 0)
                if total <= cost:
                    cost, start = total, site + 1
                if site < 0:
                    break
                bit = bit_of(site)
                imputed = (missing[target.haplotype, back] | missing[donor, back]) & bit != 0
                paid += _price(prices, earlier[site], own[back] & bit != 0, imputed)
                if least[entries[site]] + paid >= cost:
                    break
                bits ^= bit
            donors[count], starts[count], costs[count] = donor, start, cost
            count += 1

        bits = np.uint64(0)
        for slot in range(count):
            differ[slot] = (own[word] ^ alleles[donors[slot], word]) & seen[word]
            unsure[slot] = missing[target.haplotype, word] | missing[donors[slot], word]
            bits |= differ[slot]
        bits |= ONE  # so that the newcomers are compared
        while bits:
            site = word * WORD + trailing_zeros(bits)
            bit, leader = bit_of(site), 0
            price = _price(prices, earlier[site], own[word] & bit != 0, False)
            for slot in range(count):
                if differ[slot] & bit:
                    costs[slot] += price * IMPUTED if unsure[slot] & bit else price
                if costs[slot] < costs[leader]:
                    leader = slot
            for slot in range(count):
                if costs[slot] > costs[leader] + 1:
                    costs[slot], starts[slot] = costs[leader] + 1, site + 1
            entries[done : site + 1], done = entry, site + 1
            entry += 1
            least[entry], best.donors[entry], best.starts[entry] = (
                costs[leader],
                donors[leader],
                starts[leader],
            )
            bits ^= bit

        kept, limit = 0, least[entry] + 1 - 1e-9
        if count > MAX_KEPT:
            limit = min(limit, np.sort(costs[:count])[MAX_KEPT - 1])
        for slot in range(count):
            if costs[slot] < limit or (costs[slot] == limit and kept < MAX_KEPT):
                donors[kept], starts[kept], costs[kept] = donors[slot], starts[slot], costs[slot]
                kept += 1
        count = min(kept, MAX_DONORS // 2)
    entries[done:] = entry
    return entries


@jit
def _backtrack(best: Front, entries: np.ndarray, num_sites: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the borders of the segments, each as early as it can be, and their donors."""
    cuts, donors = [num_sites], [-1]
    while cuts[-1] > 0:
        entry = entries[cuts[-1]]
        if best.donors[entry] == donors[-1]:
            cuts.pop()
            donors.pop()
        cuts.append(np.int64(best.starts[entry]))
        donors.append(np.int64(best.donors[entry]))
    return np.array(cuts)[::-1].copy(), np.array(donors[1:])[::-1].copy()


@jit
def _centre(target: Recipient, cuts: np.ndarray, donors: np.ndarray) -> None:
    """Move each border into the stretch that both donors fit. The longer match takes more of it."""
    alleles, events = target.batch.alleles, target.batch.events
    for index in range(1, len(donors)):
        start, stop = cuts[index], cuts[index + 1] - 1
        end = stop
        for word in range(start // WORD, stop // WORD + 1):
            before, after = alleles[donors[index - 1], word], alleles[donors[index], word]
            lost = (before ^ after) & (before ^ alleles[target.haplotype, word])
            lost &= target.seen[word] & within(word, start, stop)
            if lost:
                end = word * WORD + trailing_zeros(lost)
                break
        overlap = events[end] - events[start]
        left, right = events[end] - events[cuts[index - 1]], events[stop + 1] - events[start]
        tilt = TILT * overlap * (1 / (left + 1e-9) - 1 / (right + 1e-9))
        share = 0.5 if abs(tilt) < 1e-6 else -np.log((1 + np.exp(-tilt)) / 2) / tilt  # the median
        cuts[index] = start + np.searchsorted(events[start:end], events[start] + share * overlap)


@jit
def _cost(target: Recipient, donor: int, start: int, stop: int, limit: float) -> float:
    """Of the mismatches in a stretch, counting no further than ``limit``."""
    alleles, missing, own = target.batch.alleles, target.batch.missing, target.haplotype
    total = 0.0
    for word in range(start // WORD, (stop - 1) // WORD + 1):
        bits = (alleles[own, word] ^ alleles[donor, word]) & target.seen[word] & within(word, start, stop)
        while bits:
            site = word * WORD + trailing_zeros(bits)
            bit = bit_of(site)
            imputed = (missing[own, word] | missing[donor, word]) & bit != 0
            total += _price(target.batch.prices, target.earlier[site], alleles[own, word] & bit != 0, imputed)
            if total >= limit:
                return limit
            bits ^= bit
    return total


@jit
def _rivals(target: Recipient, near: np.ndarray, donor: int, start: int, stop: int) -> tuple[int, int, float]:
    """The next best donor of a segment or -1, how many are as good as its own, and how much worse it is."""
    cost = _cost(target, donor, start, stop, np.inf)
    first, last = start // WORD, max(stop // WORD - 1, start // WORD)
    rival, tied, margin = -1, 0, 3.0
    for other in np.unique(np.concatenate((near[(first + last) // 2], near[last], near[(stop - 1) // WORD]))):
        if other != NOBODY and other != donor:
            excess = _cost(target, np.int64(other), start, stop, cost + 3) - cost
            tied += excess < 1e-6
            if excess < margin - 1e-6:
                rival, margin = np.int64(other), excess
    return rival, tied, margin
