"""Which sites are one mutation on the local tree, which are the wrong way round, and which are neither."""

import numpy as np
import torch
from torch import nn

from tsneural.arg.pairs.features import BLOCK
from tsneural.arg.pairs.pair_network import Predictions
from tsneural.arg.sites import Sites, allele_counts
from tsneural.jit import jit

AS_GIVEN, SWAPPED, NEITHER = range(3)
NEIGHBOURS = 24  # sites on either side that a site is compared with
NUM_FEATURES = 34
DOUBT = 0.5  # a site shapes the trees unless it is at least this likely to be neither
WELL_TRAINED = 100  # haplotypes. With more, the network doubts true sites too readily


class SiteCheck(nn.Sequential):
    """From ``site_features`` to the logits of AS_GIVEN, SWAPPED and NEITHER."""

    def __init__(self) -> None:
        super().__init__(
            nn.Linear(NUM_FEATURES, 48), nn.GELU(), nn.Linear(48, 48), nn.GELU(), nn.Linear(48, 3)
        )

    @torch.inference_mode()
    def judge(self, sites: Sites, predictions: Predictions) -> tuple[np.ndarray, np.ndarray]:
        """Return which sites to swap, and which to trust."""
        features = torch.from_numpy(site_features(sites, predictions)).to(next(self.parameters()).device)
        chance = self(features).softmax(-1).cpu().numpy()
        doubt = 1 - (1 - DOUBT) * min(WELL_TRAINED / sites.num_haplotypes, 1) ** 2
        swapped = chance[:, SWAPPED] > chance[:, AS_GIVEN]
        swapped[sites.unphased_singletons()[0]] = False  # turned round, their phase would shape the trees
        return swapped, chance[:, NEITHER] < doubt


def allele_bits(calls: np.ndarray) -> np.ndarray:
    """The carriers of each allele as bit sets: (sites, 2, words)."""
    padded = np.pad(calls, ((0, 0), (0, -calls.shape[1] % 64)), constant_values=-1)
    return np.packbits(np.stack([padded == 0, padded == 1], axis=1), axis=2).view(np.uint64)


def site_features(sites: Sites, predictions: Predictions) -> np.ndarray:
    """How each site sits in the predicted times and among its neighbours, and how the others do."""
    calls = sites.with_singletons_on(both=False)
    fit = _fit_to_times(calls, predictions.log_time)
    conflicts = _conflicts(allele_bits(calls), sites.recombination[1:-1])
    derived, called = allele_counts(calls)
    n = sites.num_haplotypes
    own = [
        np.log(derived) - 1,
        np.log(called - derived) - 2,
        2 * derived / called - 1,
        sites.polarised,
        4 - 4 * called / n,
        np.repeat(predictions.variance.mean(axis=1), BLOCK)[: len(sites)],
    ]
    shared = [
        np.log(n / 24),
        np.clip(np.log(sites.crossovers_per_mutation), -4, 4),
        np.log(len(sites) / 800).clip(-4, 0),
        *(np.log(np.mean(fit[:, 6] > limit) + 0.003) + 3 for limit in (0.3, 1.0)),
        np.log(np.mean(sites.polarised & (fit[:, 3] > fit[:, 0] + 1) & (fit[:, 3] > 0.3)) + 0.003) + 4,
    ]
    return np.column_stack([fit, conflicts, *own, np.tile(shared, (len(sites), 1))]).astype(np.float32)


@jit
def unfold(condensed: np.ndarray, square: np.ndarray) -> None:
    """Write a value for each pair into both halves of a square, leaving its diagonal alone."""
    pair = 0
    for i in range(len(square)):
        for j in range(i + 1, len(square)):
            square[i, j] = square[j, i] = condensed[pair]
            pair += 1


@jit(fastmath=True)
def _fit_to_times(calls: np.ndarray, log_time: np.ndarray) -> np.ndarray:
    """For each allele, how far its carriers are from being a clade; then the most misplaced haplotypes."""
    num_sites, n = calls.shape
    result = np.zeros((num_sites, 10), np.float32)
    square = np.zeros((n, n), np.float32)
    total, nearest = np.empty((2, n), np.float32), np.empty((2, n), np.float32)
    for site in range(num_sites):
        if site % BLOCK == 0:
            unfold(log_time[site // BLOCK], square)
        row = calls[site]
        total[:], nearest[:] = 0, 3
        for i in range(n):
            if row[i] >= 0:
                sums, least = total[row[i]], nearest[row[i]]
                own = least[i]
                for j in range(n):
                    sums[j] += square[i, j]
                    least[j] = min(least[j], square[i, j])
                least[i] = own
        counts = (np.sum(row == 0), np.sum(row == 1))
        for allele in range(2):
            inside, outside = -5.0, 3.0
            for i in range(n):
                if row[i] == allele and counts[allele] > 1:
                    inside = max(inside, total[allele, i] / (counts[allele] - 1))
                elif row[i] == 1 - allele:
                    outside = min(outside, total[allele, i] / counts[allele])
            result[site, 3 * allele] = max(inside - outside, -2.0)
            result[site, 3 * allele + 1] = inside / 2
            result[site, 3 * allele + 2] = outside / 2
        worst = second = -2.0
        for i in range(n):
            if row[i] >= 0 and counts[row[i]] > 1:
                misplaced = nearest[row[i], i] - nearest[1 - row[i], i]
                second = max(second, min(worst, misplaced))
                if misplaced > worst:
                    worst = misplaced
                    result[site, 8], result[site, 9] = nearest[1 - row[i], i] / 2, row[i]
        result[site, 6], result[site, 7] = worst, second
    return result


@jit(inline="always")
def count_shared(bits: np.ndarray, site: int, allele: int, other: int, other_allele: int) -> int:
    """How many haplotypes carry both alleles, counting no further than two."""
    count = 0
    for word in range(bits.shape[2]):
        both = bits[site, allele, word] & bits[other, other_allele, word]
        count += (both != 0) + (both & (both - np.uint64(1)) != 0)
    return min(count, 2)


@jit
def _conflicts(bits: np.ndarray, recombination: np.ndarray) -> np.ndarray:
    """On each side: neighbours that conflict in four ways or agree exactly, and the way to the first."""
    result = np.zeros((len(bits), 2, 6), np.float32)
    for site in range(len(bits)):
        for side in range(2):
            found = result[site, side]
            found[5] = 2
            for distance in range(1, NEIGHBOURS + 1):
                other = site + (2 * side - 1) * distance
                if not 0 <= other < len(bits):
                    break
                neither, only_other = (
                    count_shared(bits, site, 0, other, 0),
                    count_shared(bits, site, 0, other, 1),
                )
                only_site, both = count_shared(bits, site, 1, other, 0), count_shared(bits, site, 1, other, 1)
                rarest = min(neither, only_other, only_site, both)
                weight = 3 / (distance + 3)
                found[0] += weight * (rarest == 1)
                found[1] += weight * (rarest == 2)
                found[2] += weight * (neither == 0 and min(only_other, only_site, both) > 0)
                found[3] += weight * (only_other == 0 and min(neither, only_site, both) > 0)
                found[4] += weight * (only_other + only_site == 0 or neither + both == 0)
                if rarest and found[5] == 2:
                    found[5] = min(np.log(abs(recombination[other] - recombination[site]) + 0.02) / 2, 1.9)
    return result.reshape(len(bits), -1)
