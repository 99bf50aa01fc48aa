"""Telling from counts of minor alleles that rare ones were removed, and how far that reaches.

In a deme of any history of size, the expected number of sites does not rise with the count (Sargsyan and
Wakeley 2008, Theor. Popul. Biol. 74:104). So a filter shows as a sharp edge with no site below it or, if
samples were dropped or projected afterwards, as a rise. If the filter removed the counts below m, and the
spectrum falls as 1 / k, then entry k of a subsample lacks the share P(k or more of m - 1 copies are drawn).
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tsneural.data.sampling import hypergeometric

MIN_SITES_MISSED = 12  # below a sharp edge
MAX_RISE_RATIO = 0.7  # of the rarest classes to as many above them
MIN_RISE_SCORE = 4.0  # in standard deviations
MIN_CLASSES_FOR_RISE = 5
MAX_SHARE_LOST = 0.005  # of an entry that is left unmasked


class MinorCounts(NamedTuple):
    """Sites, or the entries of a spectrum."""

    called: np.ndarray  # genomes in all demes
    minor: np.ndarray  # copies of the rarer allele among them
    varies_within: np.ndarray  # differences fixed between demes pile up at a few counts, whatever is below
    weights: np.ndarray


def minor_counts(called: np.ndarray, derived: np.ndarray, weights: np.ndarray) -> MinorCounts:
    """Summarise the sites that vary, given their called and derived genomes by site and deme."""
    total, count = called.sum(axis=1), derived.sum(axis=1)
    minor = np.minimum(count, total - count)
    varies_within = ((derived > 0) & (derived < called)).any(axis=1)
    used = (minor > 0) & (weights > 0)
    return MinorCounts(*(field[used] for field in (total, minor, varies_within, weights)))


def lowest_counts(sites: MinorCounts) -> tuple[np.ndarray, int]:
    """Return the least count that the strictest possible filter lets through, at each site and at all."""
    edges = np.ceil((sites.minor / sites.called).min() * sites.called - 1e-9).astype(int)
    edges = np.maximum(edges, sites.minor.min())
    return edges, int(np.quantile(edges, 1 - MAX_SHARE_LOST, method="higher"))


def find_edge(sites: MinorCounts) -> int:
    """Return the least minor count that a filter on count or frequency left whole, or 1 without one."""
    if not len(sites.minor):
        return 1
    edges, highest = lowest_counts(sites)
    telling = (edges > 1) & sites.varies_within
    if not telling.any():
        return 1
    edge = int(np.median(edges[telling]))
    width = min(max(2, edge - 1), int(np.median(sites.called[telling])) // 2 - edge + 1)
    if width < 2:
        return 1
    above = np.bincount((sites.minor - edges)[telling], sites.weights[telling], width)[:width]
    missed = (edge - 1) * np.quantile(above, 0.5, method="lower")
    return highest if missed >= MIN_SITES_MISSED else 1


def find_rise(sites: MinorCounts) -> int:
    """Return the least minor count above those that are too few to be whole, or 1 if none are."""
    counts = np.bincount(sites.minor[sites.varies_within], sites.weights[sites.varies_within])[1:]
    if len(counts) < MIN_CLASSES_FOR_RISE:
        return 1
    # Linkage makes a spectrum rough, and by as much it can make a rise.
    local_means = np.convolve(counts[1:], [1, 4, 1], "valid")
    dispersion = max(1.0, np.square(np.diff(counts[1:], 2)).sum() / max(local_means.sum(), 1))
    sums = np.cumsum(counts)
    rare, next_rarest = sums[: len(sums) // 2], sums[1::2] - sums[: len(sums) // 2]
    noise = np.sqrt(dispersion * (rare + next_rarest))
    rises = (rare < MAX_RISE_RATIO * next_rarest) & (next_rarest - rare > MIN_RISE_SCORE * noise)
    if not rises.any():
        return 1
    end = 2 * (1 + int(np.flatnonzero(rises)[-1]))
    peak = 1 + int(np.argmax(counts[:end]))
    if 2 * peak > len(counts) + 1:  # a few deep branches, not a spectrum that falls above the filter
        return 1
    return min(end + 1, peak + math.ceil(1.5 * math.sqrt(peak)))


def find_filter(sites: MinorCounts) -> tuple[int, str]:
    """Return the least minor count that is whole, and the sign that rarer ones are not."""
    if (count := find_edge(sites)) > 1:
        return count, edge_sign(count)
    count = find_rise(sites)
    return count, "the rarest alleles are fewer than commoner ones, as after a frequency filter"


def edge_sign(count: int) -> str:
    return f"rare variants are missing: a frequency filter left no minor allele count below {count}"


def stated_sign(count: int) -> str:
    return f"sites with a minor allele count below {count} were removed, as stated"


def projected_count(count: int, called: Sequence[int], sizes: Sequence[int]) -> int:
    """Return the least minor count that is whole among ``sizes`` genomes, if ``count`` is among ``called``.

    The copies of a removed site may all lie in one deme, or be spread over all.
    """
    highest = 0
    for whole, size in [*zip(called, sizes, strict=True), (sum(called), sum(sizes))]:
        chances = hypergeometric(np.array([whole]), np.array([min(count - 1, whole)]), size)[0]
        highest = max(highest, int(np.count_nonzero(np.cumsum(chances[::-1]) > MAX_SHARE_LOST)))
    return highest


def share_removed(count: int, num_genomes: int, share_chosen: float) -> float:
    """Return the share of a sample's sites that a filter took, at a constant size.

    The sample is ``share_chosen`` of the genomes among which the counts below ``count`` were removed.
    """
    copies = np.arange(1, count)
    removed = ((1 - (1 - share_chosen) ** copies) / copies).sum()
    return float(removed / (1 / np.arange(1, max(num_genomes, 2))).sum())
