"""Telling which individuals are inbred lines, or haploids written as diploids.

Under random mating, an individual is heterozygous with chance 2 d (c - d) / (c (c - 1)) at a site where d
of its deme's c genomes are derived. Its heterozygous calls over the sum of those chances estimate 1 - F
(Wright 1951, Ann. Eugen. 15:323). Hidden structure and runs of homozygosity raise F too. Unlike those, lines
also differ from their nearest neighbours by far more than their own two copies do.
"""

import numpy as np

from tsneural.data.variants.records import ABSENT
from tsneural.jit import jit

# Columns of the table that ``tally`` fills, by individual.
DIPLOID, HETEROZYGOUS, EXPECTED = range(3)

# Limits on 1 - F. Lines keep some heterozygosity; one individual alone may lack it by chance.
MAX_GROUP_RATIO, MAX_MEMBER_RATIO, MAX_SINGLE_RATIO = 0.2, 0.5, 0.05
MAX_OTHERS_RATIO = 1.25  # with two deep haplotypes, some individuals are homozygous and the rest far above 1
MIN_DISTANCE_RATIO = 0.25  # between lines among outbred individuals, of the deme's diversity
MIN_EXPECTED = 100  # heterozygous calls
MIN_GROUP = 4
MAX_COMPARED = 64
# So many heterozygous calls of one individual, or so many contigs, outlast a run of homozygosity.
MANY_EXPECTED, MANY_CONTIGS = 20_000, 50


@jit
def tally(genotypes: np.ndarray, step: int, ends: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Add every ``step``-th site to ``table``, and return its called and derived genomes in each deme."""
    sites = range(0, len(genotypes), step)
    counts = np.zeros((2, len(sites), len(ends)), np.int32)
    width = genotypes.shape[2]
    for row, site in enumerate(sites):
        calls = genotypes[site].reshape(-1)
        for deme, end in enumerate(ends):
            called = derived = 0
            for call in calls[ends[deme - 1] * width if deme else 0 : end * width]:
                called += call >= 0
                derived += call == 1
            counts[0, row, deme], counts[1, row, deme] = called, derived
        for deme, end in enumerate(ends[: len(ends) * (width > 1)]):
            start = ends[deme - 1] if deme else 0
            called, derived = counts[0, row, deme], counts[1, row, deme]
            if end - start == 1:  # alone in its deme, an individual is held against the whole sample
                called, derived = counts[0, row].sum(), counts[1, row].sum()
            chance = 2 * derived * (called - derived) / max(called * (called - 1), 1)
            for i in range(np.uint64(start), np.uint64(end)):
                first, second = genotypes[site, i, 0], genotypes[site, i, 1]
                if first >= 0 and second >= 0 and (width == 2 or genotypes[site, i, 2] == ABSENT):
                    table[i, DIPLOID] += 1
                    table[i, HETEROZYGOUS] += first != second
                    table[i, EXPECTED] += chance
    return counts


def find_lines(
    table: np.ndarray, calls: np.ndarray, ends: np.ndarray, *, scale: float, num_contigs: int
) -> np.ndarray:
    """Return which individuals are lines. Each site in ``table`` stands for ``scale`` sites.

    ``calls`` has the first two copies of every individual at some of the sites.
    """
    diploid, heterozygous, expected = table.T
    deme = np.searchsorted(ends, np.arange(len(table)), side="right")
    has_company = (np.bincount(deme, diploid > 0)[deme] > 1) & (diploid > 0)
    is_long = (scale * expected >= MANY_EXPECTED) | (
        (expected >= MIN_EXPECTED) & (num_contigs >= MANY_CONTIGS)
    )
    lines = np.zeros(len(table), bool)

    def is_inbred(group: np.ndarray, ratio: float, share: float = 0.0) -> bool:
        return (
            expected[group].sum() >= MIN_EXPECTED
            and heterozygous[group].sum() <= ratio * expected[group].sum()
            and _are_distinct(calls, group, share * expected[group].sum() / diploid[group].sum())
        )

    is_member = (diploid > 0) & (heterozygous <= MAX_MEMBER_RATIO * expected + 3)
    is_single = has_company & (heterozygous < MAX_SINGLE_RATIO * expected)
    for group in [np.ones(len(table), bool), *(deme == index for index in range(len(ends)))]:
        judged = group & has_company
        is_large = judged.sum() - len(set(deme[judged])) >= MIN_GROUP - 1 or is_long[judged].any()
        singles, others = judged & is_single, judged & ~is_single
        if is_large and is_inbred(judged, MAX_GROUP_RATIO):
            lines |= group & is_member
        elif (
            singles.sum() >= max(MIN_GROUP, judged.sum() / 4)
            and heterozygous[others].sum() <= MAX_OTHERS_RATIO * expected[others].sum()
            and is_inbred(singles, MAX_SINGLE_RATIO, MIN_DISTANCE_RATIO)
        ):
            lines |= singles
    if is_inbred(diploid > 0, 0):
        return diploid > 0
    singles = is_single & is_long
    return lines | singles if is_inbred(singles, MAX_SINGLE_RATIO, MIN_DISTANCE_RATIO) else lines


def _are_distinct(calls: np.ndarray, group: np.ndarray, least: float) -> bool:
    """Whether a few of the group, or all of a small one, differ far more than they are heterozygous.

    They must also differ at the share ``least`` of the sites.
    """
    members = np.flatnonzero(group)
    first, second = calls[:, members[:: 1 + len(members) // MAX_COMPARED]].T
    dosages = np.where((first >= 0) & (second >= 0), first + second, -9)
    heterozygous = (dosages == 1).sum(axis=1)
    apart: list[int] = []
    for i in np.argsort(heterozygous, kind="stable").tolist():
        opposite = (np.abs(dosages[apart] - dosages[i]) == 2).sum(axis=1)
        if (opposite > max(3 * heterozygous.mean() + 2, least * len(calls))).all():
            apart.append(i)
        if len(apart) >= min(MIN_GROUP, len(members)):
            return True
    return False


@jit
def keep_one_genome(
    genotypes: np.ndarray, positions: np.ndarray, lines: np.ndarray, draw: bool
) -> np.ndarray:
    """Make the calls of ``lines`` haploid, and return which sites still vary.

    With ``draw``, a heterozygous call gives either allele, by a hash that every format of the data shares.
    Setting it to missing would lose rare alleles more often than common ones.
    """
    varies = np.empty(len(genotypes), np.bool_)
    for site, position in enumerate(positions):
        for i in lines:
            first, second = genotypes[site, i, 0], genotypes[site, i, 1]
            if draw and min(first, second) >= 0 and first != second:
                genotypes[site, i, 0] = (int(position) * 2654435761 + i * 2246822519) >> 19 & 1
            elif draw:
                genotypes[site, i, 0] = max(first, second)
            for copy in range(1, genotypes.shape[2]):
                genotypes[site, i, copy] = ABSENT
        has_ancestral = has_derived = False
        for call in genotypes[site].reshape(-1):
            has_ancestral |= call == 0
            has_derived |= call == 1
        varies[site] = has_ancestral and has_derived
    return varies
