"""One contig's genotypes, whole and in memory."""

import functools
import logging
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tsneural.data.genome import RegionLike, merge_intervals
from tsneural.data.inspection.frequencies import share_removed
from tsneural.data.inspection.stream import Treatment, read_inspected
from tsneural.data.tables import listed
from tsneural.data.variants.packed import PackedCalls
from tsneural.data.variants.records import ABSENT, MISSING
from tsneural.data.variants.samples import choose_individuals
from tsneural.data.variants.sites import SiteStream
from tsneural.data.variants.sources import open_source
from tsneural.errors import InputError

logger = logging.getLogger(__name__)

MAX_GENOTYPES = 2**31
MAX_PACKED_GENOTYPES = 2**37
# Above this share of heterozygous calls, unphased calls are more than a few.
MAX_UNPHASED_FRACTION = 0.1
MAX_SHARE_REMOVED = 0.03  # of the sites, by a filter on many more samples than are read


@dataclass(frozen=True, eq=False)
class Variants:
    """The biallelic SNPs of one contig that vary among the chosen individuals.

    Attributes:
        positions: increasing floats, in bases, as the source gives them.
        genotypes: by site and haplotype, 0 or 1 for a column of ``alleles``, or -1 if missing. If they are
            ``packed``, indexing by site gives such rows.
        alleles: two for each site, the ancestral one first where it is known.
        ancestral_known: for each site, whether it is.
        individuals: their names.
        ploidy: the number of haplotypes of each individual, whose columns are in this order.
        contig: its name, or "" if the source names none.
        sequence_length: in bases.
        region: the ``[start, end)`` that was read.
        masked: sorted, disjoint rows of ``[start, end)``, in the coordinates of ``positions``: the mask,
            and the bases that an all-sites VCF does not call.
        polarisation: a sentence on where the ancestral states came from.
        skipped: the records left out, by reason.
        num_unphased: heterozygous calls that were set to missing.
        first_base: the position of the contig's first base: 1 in a VCF, 0 in a simulation.
        findings: a line for each thing that the inspection did to the calls.
        frequency_filter: the sign that a filter removed many of these individuals' sites, or None.
        inbred: whether some individuals are inbred lines, each read as one genome.

    Example:
        >>> derived_counts = (tsneural.data.read_variants("chr20.vcf.gz").genotypes == 1).sum(axis=1)
    """

    positions: np.ndarray
    genotypes: Any
    alleles: np.ndarray
    ancestral_known: np.ndarray
    individuals: tuple[str, ...]
    ploidy: np.ndarray
    contig: str
    sequence_length: float
    region: tuple[float, float]
    masked: np.ndarray
    polarisation: str
    skipped: dict[str, int]
    num_unphased: int
    first_base: int = 0
    findings: tuple[str, ...] = ()
    frequency_filter: str | None = None
    inbred: bool = False


def read_variants(
    source: Any,
    *,
    region: RegionLike = None,
    samples: Any = None,
    mask: Any = None,
    ancestral: str = "given",
    require_phase: bool = True,
    min_allele_count: int | None = None,
    inbred: bool | None = None,
    require_reads: bool | None = None,
    all_sites: bool | None = None,
    packed: bool = False,
) -> Variants:
    """Return the SNPs of one contig, whole and in memory.

    Args:
        source: a VCF, BCF, VCF Zarr, ``.haps`` file, tree sequence or ``(genotypes, positions)``.
        region: ``"chr1"``, ``"chr1:1000-2000"`` with both ends included, or a half-open ``(start, end)``.
        samples: the individuals to use, as a list of names or a file of them.
        mask: a BED file, or rows of ``[start, end)`` in the source's positions, to leave out.
        ancestral: ``"given"`` (by INFO/AA or the tree sequence), ``"ref"`` or ``"unknown"``.
        require_phase: count a few unphased heterozygous calls as missing, and refuse more.
        min_allele_count: the least minor allele count that a filter left in the data; 1 for no filter.
        inbred: whether each individual is one genome, written as a homozygote.
        require_reads: whether a call of ``0/0`` without reads is missing.
        all_sites: whether the bases without a called record are masked. By default the calls are
            inspected for each of these four.
        packed: whether to hold the genotypes compressed, at well under a bit a call.

    Returns:
        ``Variants``.

    Example:
        >>> variants = tsneural.data.read_variants("calls.vcf.gz", region="chr20", samples=["a", "b"])
    """
    treatment = Treatment(min_allele_count, inbred, require_reads, all_sites)
    if isinstance(source, Variants):
        has_options = any(option is not None for option in (region, samples, mask))
        if has_options or ancestral != "given" or treatment != Treatment():
            raise InputError("these variants are already read; give the options to read_variants instead")
        return source
    opened = open_source(source)
    if not opened.has_individuals:
        raise InputError(f"{opened.name} has allele counts but no genotypes; it can only give a spectrum")
    chosen = choose_individuals(opened, samples)
    individuals = tuple(opened.individuals[i] for i in chosen)
    stream, (chunks, ploidy, heterozygous, unphased) = read_inspected(
        functools.partial(
            _gather, require_phase=require_phase, limit=MAX_PACKED_GENOTYPES if packed else MAX_GENOTYPES
        ),
        opened,
        [chosen],
        treatment,
        as_haplotypes=True,
        region=region,
        mask=mask,
        ancestral=ancestral,
    )
    if unphased.sum() > MAX_UNPHASED_FRACTION * heterozygous:
        culprits = listed((individuals[i] for i in np.argsort(-unphased, kind="stable") if unphased[i]), 3)
        raise InputError(
            f"{opened.name} is not phased: {unphased.sum():,} of {heterozygous:,} heterozygous calls use '/' "
            f"(in {culprits}); phase it, for example with SHAPEIT or Beagle, or leave those samples out"
        )
    if not chunks:
        raise stream.nothing_left()
    positions, alleles, known = (
        np.concatenate([getattr(chunk, field) for chunk in chunks])
        for field in ("positions", "alleles", "ancestral_known")
    )
    genotypes = PackedCalls.joined([_haplotypes(chunk.calls, ploidy) for chunk in chunks])
    if unphased.any():
        ones, called = genotypes.counts
        varies = (ones > 0) & (ones < called)
        stream.skipped["varies only in unphased calls"] += int(np.count_nonzero(~varies))
        positions, alleles, known = (a[varies] for a in (positions, alleles, known))
        genotypes = genotypes.take(np.flatnonzero(varies))
        if not len(positions):
            raise stream.nothing_left()
    contig = stream.contigs[0]
    length = opened.contig_lengths.get(contig) or opened.contig_lengths.get("", 0.0)
    if length <= positions[-1]:
        length = float(np.floor(positions[-1]) + 1)
    masked, findings = stream.mask.intervals(contig), stream.findings()
    if stream.called.is_known:
        uncalled = stream.called.uncalled()
        length = max(length, uncalled[-1, 0])
        masked = merge_intervals(np.vstack([masked, uncalled]))
        findings.append(
            f"the file has all sites, and calls {stream.called.length:,.0f} bases, so the rest are masked; "
            "all_sites=False (--no-all-sites) leaves them in"
        )
    for line in findings:
        logger.warning("%s", line)
    count, sign = stream.frequency_filter(only_sharp=True)
    is_harmed = (
        share_removed(count, genotypes.shape[1], len(chosen) / len(opened.individuals)) > MAX_SHARE_REMOVED
    )
    return Variants(
        positions=positions,
        genotypes=genotypes if packed else genotypes[:],
        alleles=alleles,
        ancestral_known=known,
        individuals=individuals,
        ploidy=ploidy,
        contig=contig,
        sequence_length=length,
        region=(stream.region.start, min(stream.region.end, length)),
        masked=np.minimum(masked[masked[:, 0] < length], length),
        polarisation=stream.polarisation(int(known.sum()), len(known)),
        skipped=dict(+stream.skipped),
        num_unphased=int(unphased.sum()),
        first_base=opened.first_base,
        findings=tuple(findings),
        frequency_filter=sign if is_harmed else None,
        inbred=stream.lines is not None and bool(stream.lines.any()),
    )


class _Chunk(NamedTuple):
    positions: np.ndarray
    alleles: np.ndarray
    ancestral_known: np.ndarray
    calls: PackedCalls  # with as many columns for each individual


def _gather(
    stream: SiteStream, require_phase: bool, limit: int
) -> tuple[list[_Chunk], np.ndarray, int, np.ndarray]:
    """Return the chunks, each individual's ploidy, all heterozygous calls and each one's unphased ones."""
    chunks = []
    ploidy, widest, unphased = np.zeros((3, len(stream.chosen)), int)
    heterozygous = size = 0
    for sites in stream:
        _check_one_contig(stream)
        size += sites.genotypes.size
        if size > limit:
            raise InputError(
                f"{stream.source.name} has over {limit:,} genotypes, the limit for one contig; "
                "choose a region or fewer samples"
            )
        copies = np.moveaxis(sites.genotypes, 2, 0).copy()
        highest = copies.max(axis=0)
        widths = (copies != ABSENT).sum(axis=0, dtype=np.min_scalar_type(len(copies)))
        np.maximum(widest, widths.max(axis=0), out=widest)
        np.maximum(ploidy, (widths * (highest >= 0)).max(axis=0), out=ploidy)
        if require_phase:
            differs = ((copies != highest) & (copies != ABSENT)).any(axis=0)
            heterozygous += int(np.count_nonzero(differs))
            doubtful = differs & sites.unphased
            if doubtful.any():
                unphased += doubtful.sum(axis=0)
                sites.genotypes[doubtful] = MISSING
        calls = PackedCalls.of(sites.genotypes.reshape(len(sites.genotypes), -1))
        chunks.append(_Chunk(sites.positions, sites.alleles, sites.ancestral_known, calls))
    _check_one_contig(stream)
    # Callers write "./." for haploids and "." for diploids, so missing calls count only as a last resort.
    return chunks, np.where(ploidy > 0, ploidy, np.maximum(widest, 1)), heterozygous, unphased


def _check_one_contig(stream: SiteStream) -> None:
    if len(stream.contigs) > 1:
        raise InputError(
            f"{stream.source.name} has several contigs, among them {listed(stream.contigs)}; "
            "choose one as the region"
        )


def _haplotypes(calls: PackedCalls, ploidy: np.ndarray) -> PackedCalls:
    """A chunk with ``ploidy`` columns for each individual. The copies that a call lacks are missing."""
    width = calls.num_columns // len(ploidy)
    if np.all(ploidy == width):
        return calls
    individual = np.repeat(np.arange(len(ploidy)), ploidy)
    copy = np.arange(len(individual)) - (ploidy.cumsum() - ploidy)[individual]
    rows = calls[:].take(individual * width + np.minimum(copy, width - 1), axis=1)
    rows[:, copy >= width] = MISSING
    return PackedCalls.of(rows)
