"""A spectrum and its genomic blocks from variants, in bounded memory.

A site with d derived alleles among c calls adds C(d, k) C(c - d, n - k) / C(c, n) to entry k of n genomes
(Marth et al. 2004, Genetics 166:351). It stands for 1 / sum(1 / i for i < c) of sequence, in units of
1 / theta (Watterson 1975, Theor. Popul. Biol. 7:256), which gives the retained fraction.

The projection, the folding and the blocks depend on all the sites. One pass over the source therefore
reduces each site to a few counts in a temporary file, and a second pass adds those up.
"""

import itertools
import logging
import math
import tempfile
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import numpy as np
from tqdm import tqdm

from tsneural.data.genome import RegionLike, covered_before
from tsneural.data.spectra.contrasts import NUM_PARTS, ContrastTable, pool_sizes
from tsneural.data.spectra.observed import (
    MAX_BLOCK_ENTRIES,
    Observed,
    check_size,
    cleared,
    corners,
    fold,
    hypergeometric,
    parse_pop_ids,
    parse_sizes,
)
from tsneural.data.variants.samples import SampleGroup, group_individuals
from tsneural.data.variants.sites import MULTIALLELIC, REASONS, REPEATED, SiteChunk, SiteStream
from tsneural.data.variants.sources import open_source
from tsneural.errors import InputError, whole_number
from tsneural.jit import jit

logger = logging.getLogger(__name__)

# Recent ancestors and migrants link sites over megabases.
BLOCK_LENGTH = 2_000_000
FEWEST_BLOCKS, MOST_BLOCKS = 20, 100
FEWEST_USEFUL_BLOCKS = 10
# A longer stretch without SNPs is taken for a gap in the data, which must not make empty blocks.
LONGEST_GAP = 100_000
LONGEST_CONTIG_START = 1_000
MIN_POLARISED_FRACTION = 0.5
SPOOL_BYTES = 2**25
BATCH_ENTRIES = 2**20


class _Counts(NamedTuple):
    """All that a spectrum needs of a chunk of sites."""

    distance: np.ndarray  # along the unmasked genome, from the first site
    ancestral_known: np.ndarray
    demes: np.ndarray  # (2, sites, demes): the genomes that are called, and those that are derived
    pools: np.ndarray  # the same for pools of individuals


class _Survey:
    """The first pass: counts are stored in ``spool``, and the totals are kept that decide their use."""

    def __init__(self, stream: SiteStream, groups: list[SampleGroup], spool: IO[bytes]) -> None:
        self._stream, self._spool = stream, spool
        self.pools = [pool_sizes(len(group.individuals)) for group in groups]
        self._pool_sizes = np.concatenate(self.pools)
        self._last_pools = np.cumsum([len(own) for own in self.pools])
        self._last = (-1, 0.0)  # contig and unmasked position
        self._num_chunks = 0
        self.num_sites = self.num_known = self.num_contigs = 0
        self.length = 0.0
        self.sites_by_called = [np.zeros(1, int) for _ in groups]

    def add(self, sites: SiteChunk) -> None:
        num_sites, _, ploidy = sites.genotypes.shape
        genomes = ploidy * self._pool_sizes
        demes = np.zeros((2, num_sites, len(self.pools)), np.int32)
        pools = np.empty((2, num_sites, len(genomes)), np.min_scalar_type(genomes.max()))
        _count_alleles(sites.genotypes.reshape(num_sites, -1), genomes, self._last_pools, demes, pools)
        for deme, earlier in enumerate(self.sites_by_called):
            self.sites_by_called[deme] = np.bincount(demes[0, :, deme], minlength=len(earlier))
            self.sites_by_called[deme][: len(earlier)] += earlier
        distance = self.length + np.cumsum(self._gaps(sites))
        self.length = float(distance[-1])
        self.num_sites += len(distance)
        self.num_known += int(sites.ancestral_known.sum())
        self.num_contigs = len(self._stream.contigs)
        self._num_chunks += 1
        for array in _Counts(distance, sites.ancestral_known, demes, pools):
            np.save(self._spool, array)

    def _gaps(self, sites: SiteChunk) -> np.ndarray:
        positions = sites.positions.copy()
        is_first = np.diff(sites.contig, prepend=self._last[0]) != 0
        bounds = [0, *(np.flatnonzero(is_first[1:]) + 1).tolist(), len(positions)]
        for start, stop in itertools.pairwise(bounds):
            if len(masked := self._stream.mask.intervals(self._stream.contigs[sites.contig[start]])):
                positions[start:stop] -= covered_before(masked, positions[start:stop])
        gaps = np.minimum(np.diff(positions, prepend=self._last[1]), LONGEST_GAP)
        gaps[is_first] = np.minimum(positions[is_first], LONGEST_CONTIG_START)
        if not self.num_sites:
            gaps[0] = 0
        self._last = (sites.contig[-1], positions[-1])
        return gaps

    def counts(self) -> Iterator[_Counts]:
        self._spool.seek(0)
        for _ in range(self._num_chunks):
            yield _Counts(*(np.load(self._spool) for _ in _Counts._fields))


@jit
def _count_alleles(
    genotypes: np.ndarray, genomes: np.ndarray, last_pools: np.ndarray, demes: np.ndarray, pools: np.ndarray
) -> None:
    for site in range(len(genotypes)):
        column = pool = np.uint64(0)  # unsigned, which spares the check for indices from the end
        for deme, last_pool in enumerate(last_pools):
            all_called = all_derived = 0
            while pool < last_pool:
                called = derived = 0
                for _ in range(genomes[pool]):
                    called += genotypes[site, column] >= 0
                    derived += genotypes[site, column] == 1
                    column += np.uint64(1)
                pools[0, site, pool], pools[1, site, pool] = called, derived
                all_called, all_derived, pool = (
                    all_called + called,
                    all_derived + derived,
                    pool + np.uint64(1),
                )
            demes[0, site, deme], demes[1, site, deme] = all_called, all_derived


def build_sfs(
    source: Any,
    demes_of_samples: Any = None,
    *,
    projection: Any = None,
    mask: Any = None,
    region: RegionLike = None,
    ancestral: str = "given",
    folded: bool | None = None,
    pop_ids: Any = None,
    num_blocks: int | None = None,
    progress: bool = False,
) -> Observed:
    """Return the site frequency spectrum of variants, with the genomic blocks that standard errors need.

    Args:
        source: a VCF, BCF, VCF Zarr, tree sequence, ``(genotypes, positions)``, or a list of files.
        demes_of_samples: a sample-to-deme table or dict. Without one, a tree sequence's populations are
            the demes, and other sources are one deme.
        projection: genomes (not individuals) to draw from each deme, as a number, a list or a dict.
            By default, the number that keeps most SNPs.
        mask: a BED file, or rows of ``[start, end)`` in the source's positions, to leave out.
        region: ``"chr1"``, ``"chr1:1000-2000"`` with both ends included, or a half-open ``(start, end)``.
        ancestral: ``"given"`` (by INFO/AA or the tree sequence), ``"ref"`` or ``"unknown"``.
        folded: count the minor allele. By default, unless half the sites have an ancestral state.
        pop_ids: the demes to use, in the order of the axes.
        num_blocks: genomic blocks to keep. By default 20 to 100; 0 keeps none.
        progress: count the SNPs read, on standard error.

    Returns:
        An ``Observed``, which ``fit`` and ``write_sfs`` take. Its ``spectrum`` is a ``moments.Spectrum``.

    Example:
        >>> observed = tsneural.build_sfs("calls.vcf.gz", "demes.tsv", projection={"A": 20, "B": 16})
    """
    if num_blocks is not None:
        whole_number("num_blocks", num_blocks, minimum=0)
    opened = open_source(source)
    groups = group_individuals(opened, demes_of_samples, parse_pop_ids(pop_ids))
    names = tuple(group.deme for group in groups) if groups[0].deme else None
    sizes = None if projection is None else parse_sizes("projection", projection, names, len(groups))
    chosen = np.concatenate([group.individuals for group in groups])
    stream = SiteStream(opened, chosen, region=region, mask=mask, ancestral=ancestral)
    with (
        tempfile.SpooledTemporaryFile(SPOOL_BYTES) as spool,
        tqdm(unit=" SNPs", disable=not progress) as bar,
    ):
        survey = _Survey(stream, groups, spool)
        for sites in stream:
            survey.add(sites)
            shape = (
                [size + 1 for size in sizes] if sizes else [max(2, len(n)) for n in survey.sites_by_called]
            )
            check_size(shape, "the spectrum")
            bar.update(len(sites.positions))
        if not survey.num_sites:
            raise stream.nothing_left()
        sizes = _choose_sizes(survey, groups, sizes)
        folded = _choose_folding(survey, folded, opened.name)
        blocks, contrasts, retained = _add_up(
            survey, stream, sizes, folded, _choose_num_blocks(survey, sizes, num_blocks)
        )
    times = tuple(group.time for group in groups)
    observed = Observed(
        blocks.sum(axis=0),
        corners(blocks.shape[1:]),
        pop_ids=names,
        blocks=blocks if len(blocks) > 1 else None,
        contrasts=contrasts,
        skipped=dict(+stream.skipped),
        polarisation=stream.polarisation(survey.num_known, survey.num_sites),
        retained_fraction=retained,
        sample_times=times if any(times) else None,
    )
    observed = cleared(fold(observed) if folded else observed)
    if not observed.values.any():
        raise InputError(
            f"no SNP of {opened.name} is left with {tuple(sizes)} genomes called; give another projection"
        )
    return observed


def _harmonic(most_genomes: int) -> np.ndarray:
    """Return the expected number of SNPs, in units of theta, in samples of 0 to ``most_genomes``."""
    return np.concatenate([[0, 0], np.cumsum(1 / np.arange(1, max(most_genomes, 1)))])[: most_genomes + 1]


def _choose_sizes(survey: _Survey, groups: list[SampleGroup], asked: list[int] | None) -> list[int]:
    sizes = []
    for deme, (group, sites) in enumerate(zip(groups, survey.sites_by_called, strict=True)):
        most = len(sites) - 1
        if most < (asked[deme] if asked else 1):
            raise InputError(
                f"no site has more than {most} genomes called in {group.deme or 'the samples'}; "
                + ("project to that many or fewer" if most else "leave that deme out")
            )
        sites_with_enough = np.cumsum(sites[::-1])[::-1]
        sizes.append(max(1, int(np.argmax(sites_with_enough * _harmonic(most)))))
    return asked or sizes


def _choose_folding(survey: _Survey, folded: bool | None, name: str) -> bool:
    if folded is None:
        return survey.num_known < MIN_POLARISED_FRACTION * survey.num_sites
    if not folded and not survey.num_known:
        raise InputError(
            f"{name} gives no ancestral states, so its spectrum must be folded; add INFO/AA, or, if the "
            "reference allele is ancestral, set ancestral to 'ref'"
        )
    return bool(folded)


def _choose_num_blocks(survey: _Survey, sizes: list[int], asked: int | None) -> int:
    room = MAX_BLOCK_ENTRIES // math.prod(size + 1 for size in sizes)
    if asked is not None:
        if asked > room:
            raise InputError(f"a spectrum of this size can keep at most {room:,} blocks; ask for fewer")
        return max(asked, 1)
    unlinked = max(int(survey.length // BLOCK_LENGTH), survey.num_contigs, FEWEST_BLOCKS)
    count = min(unlinked, MOST_BLOCKS, room, survey.num_sites)
    if room < FEWEST_USEFUL_BLOCKS:
        logger.warning("the spectrum is too large to keep genomic blocks; project it to fewer genomes")
    return count if count >= FEWEST_USEFUL_BLOCKS else 1


def _add_up(
    survey: _Survey, stream: SiteStream, sizes: list[int], folded: bool, num_blocks: int
) -> tuple[np.ndarray, np.ndarray | None, float]:
    """Return the unfolded blocks and contrasts, and the share of the sequence that their sites stand for."""
    blocks = np.zeros((num_blocks, *(size + 1 for size in sizes)))
    harmonic = _harmonic(sum(len(sites) for sites in survey.sites_by_called))
    whole = retained = 0.0
    table = ContrastTable(survey.pools, sizes)
    has_contrasts = table.is_possible and num_blocks >= NUM_PARTS
    for distance, known, demes, pools in survey.counts():
        called, derived = demes
        is_polarised = known | folded
        has_enough = (called >= sizes).all(axis=1)
        stream.skipped["unknown ancestral state"] += int(np.count_nonzero(~is_polarised))
        stream.skipped["too few calls"] += int(np.count_nonzero(is_polarised & ~has_enough))
        used = is_polarised & has_enough
        # Fewer calls reveal fewer SNPs, so each of those SNPs stands for more sequence.
        bases = 1 / harmonic[called.sum(axis=1)]
        whole += bases.sum()
        retained += bases[used].sum()
        block = np.minimum((distance * (num_blocks / (survey.length or 1))).astype(int), num_blocks - 1)
        is_exact = (called == sizes).all(axis=1)
        exact, drawn = used & is_exact, used & ~is_exact
        np.add.at(
            blocks.reshape(-1), np.ravel_multi_index((block[exact], *derived[exact].T), blocks.shape), 1.0
        )
        _add_projected(blocks, block[drawn], called[drawn], derived[drawn])
        if has_contrasts:
            table.add(block, used, demes, pools)
    lost = stream.skipped[REASONS[MULTIALLELIC]] + stream.skipped[REASONS[REPEATED]] / 2
    share = float(retained / whole * survey.num_sites / (survey.num_sites + lost))
    return blocks, table.contrasts() if has_contrasts else None, share


def _add_projected(blocks: np.ndarray, block: np.ndarray, called: np.ndarray, derived: np.ndarray) -> None:
    """Add each site's outer product of hypergeometric weights, as one matrix product for many sites."""
    shape = blocks.shape[1:]
    middle = len(shape) // 2
    batch = max(1, BATCH_ENTRIES // max(math.prod(shape[:middle]), math.prod(shape[middle:])))
    for start in range(0, len(block), batch):
        rows = slice(start, start + batch)
        halves = [np.ones((len(block[rows]), 1))] * 2
        for deme, length in enumerate(shape):
            base = int(called[rows, deme].max()) + 1
            pairs, inverse = np.unique(
                called[rows, deme] * np.int64(base) + derived[rows, deme], return_inverse=True
            )
            weights = hypergeometric(pairs // base, pairs % base, length - 1)[inverse]
            half = halves[deme >= middle]
            halves[deme >= middle] = (half[:, :, None] * weights[:, None, :]).reshape(len(weights), -1)
        indices, starts = np.unique(block[rows], return_index=True)
        for index, left, right in zip(indices, *(np.split(half, starts[1:]) for half in halves), strict=True):
            blocks[index] += (left.T @ right).reshape(shape)
