"""The sample as it is threaded: packed, with missing calls imputed, and with the scaffold first."""

from typing import NamedTuple

import numpy as np

from tsneural.arg.sites import Sites
from tsneural.arg.threading.bits import count_carriers, planes_of, sum_by_row, to_words
from tsneural.arg.threading.pbwt import impute

SCAFFOLD_SIZES = ((200, 1000), (56, 100))  # haplotypes in the sample, and in its scaffold
OUTLIERS = 0.08  # the most of the scaffold that goes to people who are unlike the rest of it
UNLIKE = 3.0  # such a person has so many times the usual number of alleles that the scaffold lacks
ALTERNATE = np.uint64(0x5555555555555555)


class Panel(NamedTuple):
    alleles: np.ndarray  # (haplotypes, words)
    missing: np.ndarray
    counts: np.ndarray  # of each site's called carriers
    flipped: np.ndarray  # the sites at which 0 is what the input calls 1
    partners: np.ndarray
    columns: np.ndarray  # the input's column for each haplotype
    traded: np.ndarray  # the singletons that were moved from one partner to the other
    size: int  # of the scaffold


def scaffold_size(n: int) -> int:
    return 2 * round(np.interp(np.log(n), np.log(SCAFFOLD_SIZES[0]), SCAFFOLD_SIZES[1]) / 2)


def arrange(sites: Sites, wanted: int) -> Panel:
    """Begin with a scaffold of about so many haplotypes.

    The result depends neither on the input's order nor on the phase of unphased singletons.
    """
    alleles, missing = planes_of(sites.calls)
    n, num_sites = len(alleles), len(sites)
    counts, called = count_carriers(alleles)[:num_sites], n - count_carriers(missing)[:num_sites]
    flipped = (2 * counts > called) & (~sites.polarised | (counts == called - 1))
    alleles ^= to_words(flipped) & ~missing
    counts = np.where(flipped, called - counts, counts)

    lone = to_words(counts == 1) & ~(missing | missing[sites.partners])
    lone &= alleles | alleles[sites.partners]
    columns = _shuffle(alleles | lone, missing, sites.partners, num_sites)
    alleles, missing, lone = alleles[columns], missing[columns], lone[columns]
    partners = np.argsort(columns)[sites.partners[columns]]
    # A person's singletons go to the two haplotypes in turn.
    turns = np.select(
        [partners > np.arange(n), partners < np.arange(n)], [ALTERNATE, ~ALTERNATE], ~np.uint64(0)
    )
    lone &= alleles ^ turns[:, None]
    alleles ^= lone
    traded = count_carriers(lone)[:num_sites] > 0
    del lone
    if missing.any():
        impute(alleles, missing, to_words(counts > 1))
    order, size = _scaffold_first(alleles, missing, partners, counts, wanted)
    partners = np.argsort(order)[partners[order]]
    return Panel(alleles[order], missing[order], counts, flipped, partners, columns[order], traded, size)


def _shuffle(alleles: np.ndarray, missing: np.ndarray, partners: np.ndarray, num_sites: int) -> np.ndarray:
    """People in the order of a hash of their calls, which is as good as random."""
    salt = np.random.default_rng(0).integers(2**64, size=(2, num_sites), dtype=np.uint64)
    own = sum_by_row(alleles, salt[0]) + sum_by_row(missing, salt[1])
    person, name = own + own[partners], np.minimum(partners, np.arange(len(partners)))
    order = np.lexsort((own, name, person))
    # Clones would follow one another, and could fill the scaffold. Each copy gets a place of its own.
    is_new = np.diff(name[order], prepend=-1) != 0
    number = is_new.cumsum()
    copy = number - number[np.searchsorted(person[order], person[order])]
    mixed = (person[order] + copy.astype(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
    return order[np.argsort(mixed, kind="stable")]


def _scaffold_first(
    alleles: np.ndarray, missing: np.ndarray, partners: np.ndarray, counts: np.ndarray, wanted: int
) -> tuple[np.ndarray, int]:
    """A new order, and the scaffold's size.

    The scaffold is a random sample, as the pair network expects, but it takes in lineages that are far from
    all of it. Haplotypes that lack many calls come last, so that few others copy from them.
    """
    n = len(alleles)
    lacking = np.bitwise_count(missing).sum(axis=1) / len(counts)
    lacking += lacking[partners]
    order = np.argsort(np.where(lacking > 2 * np.median(lacking) + 0.02, lacking, 0), kind="stable")
    chosen = np.zeros(n, bool)
    for haplotype in order[: round(wanted * (1 - OUTLIERS))]:
        chosen[[haplotype, partners[haplotype]]] = True
    shared = to_words(counts > 1)
    while chosen.sum() < wanted - 1:
        differs = (alleles ^ alleles[chosen][0]) & ~np.bitwise_or.reduce(alleles[chosen] ^ alleles[chosen][0])
        novelty = np.bitwise_count(differs & shared).sum(axis=1)
        if (alleles[chosen] == alleles[chosen][0]).all():  # the pair network needs a site
            haplotype = differs.any(axis=1).argmax()
        elif novelty.max() > UNLIKE * (np.quantile(novelty, 0.9) + 5):
            haplotype = novelty.argmax()
        else:
            break
        chosen[[haplotype, partners[haplotype]]] = True
    for haplotype in order:
        if chosen.sum() >= wanted - 1:
            break
        chosen[[haplotype, partners[haplotype]]] = True
    return order[np.argsort(~chosen[order], kind="stable")], int(chosen.sum())
