"""What is kept of a genome: for each site its place, its minor allele count, and who is heterozygous.

No phase can change any of these. Time is measured in the mean pair coalescence time, and distance along the
genome in the mean distance between a pair's differences, so that a pair of age t differs at rate t.
"""

import dataclasses
from collections.abc import Iterable

import numpy as np
import tskit

from tsneural.arg.evidence import biallelic_share, open_mass
from tsneural.arg.study.contigs import commonest_ploidy
from tsneural.data import Variants
from tsneural.data.variants.records import MISSING
from tsneural.errors import InputError

MAX_PAIRS = 32  # others count only in the spectrum
MAX_SITES = 4_000_000  # past this many, stretches are left out evenly
SITES_PER_STRETCH = 2**15
MIN_DIFFERENCES = 200
# In mean distances between sites. Shorter contigs often have no record, so those seen are too diverse.
SHORTEST_CONTIG = 25
MIN_BLOCKS, MAX_BLOCKS, BLOCK_LENGTH = 20, 200, 200


@dataclasses.dataclass(frozen=True)
class Stretch:
    """Consecutive sites. The rates are summed over the spaces before, between and after them."""

    mutations: np.ndarray  # per generation, in the bases that are not masked
    crossovers: np.ndarray
    bases: np.ndarray  # that are not masked
    differs: np.ndarray  # int8 (pairs, sites): 1, 0 or MISSING
    minor: np.ndarray  # copies of the rarer allele
    called: np.ndarray  # genomes
    contig: str
    ploidy: float

    def cells(self) -> np.ndarray:
        """The mutations that each site stands for: those nearer to it than to another site."""
        cells = (self.mutations[:-1] + self.mutations[1:]) / 2
        cells[0] += self.mutations[0] / 2
        cells[-1] += self.mutations[-1] / 2
        return cells


@dataclasses.dataclass(frozen=True)
class Genome:
    stretches: list[Stretch]  # with long gaps closed
    blocks: list[np.ndarray]  # of each site; blocks are long enough to count as independent
    num_blocks: int
    time_unit: float  # generations
    heterozygosity: float  # per base
    num_differences: int  # over all pairs
    gap_bases: float


def stretches_of(
    variants: Variants, ploidy: float, mutation: tskit.RateMap, recombination: tskit.RateMap
) -> list[Stretch]:
    points = np.concatenate([[variants.region[0]], variants.positions, [variants.region[1]]])
    every_base = tskit.RateMap(position=[0, variants.sequence_length], rate=[1])
    mutations, bases = (np.diff(open_mass(rate, variants.masked, points)) for rate in (mutation, every_base))
    mutations *= biallelic_share(variants.positions, bases.sum())
    spaces = np.stack([mutations, np.diff(recombination.get_cumulative_mass(points)), bases])
    spaces[:, SITES_PER_STRETCH:-1:SITES_PER_STRETCH] /= 2  # two stretches share these
    first, second = _pairs(variants)
    stretches = []
    for start in range(0, len(variants.positions), SITES_PER_STRETCH):
        calls = variants.genotypes[start : start + SITES_PER_STRETCH]
        one, other = calls[:, first].T, calls[:, second].T
        differs = np.where((one < 0) | (other < 0), np.int8(MISSING), one ^ other)
        zeros, ones = ((calls == allele).sum(axis=1, dtype=np.int32) for allele in (0, 1))
        mutations, crossovers, bases = spaces[:, start : start + len(calls) + 1].copy()
        counts = np.minimum(zeros, ones), zeros + ones
        stretches.append(
            Stretch(mutations, crossovers, bases, differs.copy(), *counts, variants.contig, ploidy)
        )
    return stretches


def _pairs(variants: Variants) -> np.ndarray:
    """The columns of the two genomes of each diploid, and of the single genomes taken two by two."""
    if variants.ploidy.max() > 2:
        raise InputError(
            "some individuals have more than two genomes, which cannot be paired without phase; "
            "leave them out with samples= (--samples), or phase the data and run infer_arg"
        )
    ploidy = np.repeat(variants.ploidy, variants.ploidy)
    columns = np.argsort(-ploidy, kind="stable")
    pairs = columns[: len(columns) // 2 * 2].reshape(-1, 2)
    return pairs[np.linspace(0, len(pairs) - 1, min(len(pairs), MAX_PAIRS)).round().astype(int)].T


def gather(stretches: Iterable[Stretch]) -> Genome:
    """Keep as many stretches as the limit allows, close their gaps, and measure the unit of time."""
    kept: list[Stretch] = []
    stride, num_sites = 1, 0
    for index, stretch in enumerate(stretches):
        if index % stride == 0:
            kept.append(stretch)
            num_sites += len(stretch.minor)
        if num_sites > MAX_SITES:
            kept, stride = kept[::2], 2 * stride
            num_sites = sum(len(each.minor) for each in kept)
    ploidy = commonest_ploidy([(each.contig, each.ploidy, len(each.minor)) for each in kept])
    kept = [each for each in kept if each.ploidy == ploidy]
    inner = np.concatenate([stretch.mutations[1:-1] for stretch in kept])
    typical = inner[inner <= np.quantile(inner, 0.999)].mean() if len(inner) else 0.0
    kept = [each for each in kept if each.mutations.sum() > SHORTEST_CONTIG * typical > 0]
    num_differences = sum(int(np.count_nonzero(stretch.differs == 1)) for stretch in kept)
    if (count := min(num_differences, int(np.count_nonzero(inner)))) < MIN_DIFFERENCES:
        raise InputError(
            f"a size history needs {MIN_DIFFERENCES} heterozygous sites, on contigs long enough for "
            f"{SHORTEST_CONTIG} sites and where mutation_rate is above zero, but there are {count:,}; "
            "give a longer region"
        )
    closed = [_close_gaps(stretch, typical) for stretch in kept]
    cells = [stretch.cells() for stretch in closed]
    exposure = sum(((each.differs >= 0) @ widths).sum() for each, widths in zip(closed, cells, strict=True))
    time_unit = num_differences / (2 * exposure)
    along = 2 * time_unit * np.cumsum(np.concatenate(cells))
    num_blocks = int(np.clip(along[-1] / BLOCK_LENGTH, MIN_BLOCKS, MAX_BLOCKS))
    block = np.minimum(along / along[-1] * num_blocks, num_blocks - 1).astype(np.uint8)
    bases = sum(stretch.bases.sum() for stretch in closed)
    return Genome(
        stretches=closed,
        blocks=np.split(block, np.cumsum([len(widths) for widths in cells])[:-1]),
        num_blocks=num_blocks,
        time_unit=float(time_unit),
        heterozygosity=float(along[-1] / bases),
        num_differences=num_differences,
        gap_bases=float(sum(stretch.bases.sum() for stretch in kept) - bases),
    )


def _close_gaps(stretch: Stretch, typical: float) -> Stretch:
    """Shorten the spaces that are too long for chance to a typical one.

    One individual's runs of homozygosity can be very long. The hidden Markov model weighs the shorter ones.
    """
    limits = np.full(len(stretch.mutations), typical * (50 + 12_000 / float(stretch.called.max()) ** 2))
    limits[[0, -1]] = np.minimum(limits[0] / 4, 100 * typical)
    share = np.divide(typical, stretch.mutations, out=np.ones(len(limits)), where=stretch.mutations > limits)
    return dataclasses.replace(stretch, mutations=stretch.mutations * share, bases=stretch.bases * share)
