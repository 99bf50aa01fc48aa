"""A spectrum and its genomic blocks from variants, in bounded memory.

A site called in c genomes adds its hypergeometric expectation to the spectrum. It stands for
1 / sum(1 / i for i < c) of sequence, in units of 1 / theta (Watterson 1975, Theor. Popul. Biol. 7:256),
which gives the retained fraction.

The projection, the folding and the blocks depend on all the sites. One pass over the source therefore
reduces each site to a few counts in a temporary file, and a second pass adds those up.
"""

import logging
import math
import os
import tempfile
from dataclasses import replace
from typing import Any

import numpy as np
from tqdm import tqdm

from tsneural.data.formats import is_path
from tsneural.data.genome import Mask, RegionLike
from tsneural.data.inspection.frequencies import projected_count
from tsneural.data.inspection.stream import InspectedStream, Treatment, read_inspected
from tsneural.data.sampling import hypergeometric
from tsneural.data.spectra.contrasts import NUM_PARTS, ContrastTable
from tsneural.data.spectra.observed import (
    MAX_BLOCK_ENTRIES,
    Observed,
    check_size,
    cleared,
    corners,
    fold,
    noting,
    parse_pop_ids,
    parse_sizes,
)
from tsneural.data.spectra.repair import without_counts, without_rare
from tsneural.data.spectra.survey import Survey
from tsneural.data.tables import listed
from tsneural.data.variants.effects import CLASSES
from tsneural.data.variants.samples import SampleGroup, group_individuals
from tsneural.data.variants.sites import OutOfOrder
from tsneural.data.variants.sources import open_source, sorted_source
from tsneural.errors import InputError, whole_number

logger = logging.getLogger(__name__)

# Recent ancestors and migrants link sites over megabases.
BLOCK_LENGTH = 2_000_000
FEWEST_BLOCKS, MOST_BLOCKS = 20, 100
FEWEST_USEFUL_BLOCKS = 10
MIN_POLARISED_FRACTION = 0.5
MAX_UNMENTIONED_GUESSES = 0.01
SPOOL_BYTES = 2**25
BATCH_ENTRIES = 2**20
FEW_CALLS_QUANTILE = 0.05  # projecting from few calls dilutes a filter the least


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
    sites: Any = None,
    mask_counts: Any = None,
    min_allele_count: int | None = None,
    inbred: bool | None = None,
    require_reads: bool | None = None,
    all_sites: bool | None = None,
    ignore_absent: bool = False,
    progress: bool = False,
) -> Observed:
    """Return the site frequency spectrum of variants, with the genomic blocks that standard errors need.

    Args:
        source: a VCF, BCF, VCF Zarr, ``.haps`` file, dadi SNP table, tree sequence,
            ``(genotypes, positions)``, or a list of files.
        demes_of_samples: a sample-to-deme table or dict. Without one, a tree sequence's populations are
            the demes, and other sources are one deme.
        projection: genomes (not individuals) to draw from each deme, as a number, a list or a dict.
            By default, the number that keeps most SNPs.
        mask: a BED file, or rows of ``[start, end)`` in the source's positions, to leave out.
        region: ``"chr1"``, ``"chr1:1000-2000"`` with both ends included, or a half-open ``(start, end)``.
        ancestral: ``"given"`` (by INFO/AA or the tree sequence), ``"ref"`` or ``"unknown"``.
        folded: count the minor allele. By default, unless half the sites have an ancestral state. Those
            that ``infer_arg`` had to guess do not count.
        pop_ids: the demes to use, in the order of the axes.
        num_blocks: genomic blocks to keep. By default 20 to 100; 0 keeps none.
        sites: count only the ``"synonymous"``, ``"nonsynonymous"`` or ``"missense"`` SNPs, by VEP's or
            SnpEff's annotation, or only those in a BED file. The inspection, the default projection and
            the blocks still follow from all sites, so that the spectra of two classes agree in them.
        mask_counts: minor allele counts to mask, such as ``[1]`` for singletons.
        min_allele_count: the least minor allele count that a filter left in the data; 1 for no filter.
        inbred: whether each individual is one genome, written as a homozygote.
        require_reads: whether a call of ``0/0`` without reads is missing.
        all_sites: whether the records give the sequence length. By default the calls are inspected for
            each of these four, and what is done is logged and kept in ``findings``.
        ignore_absent: go on without the samples of the table that the data lack.
        progress: count the SNPs read, on standard error.

    Returns:
        An ``Observed``, which ``fit`` and ``write_sfs`` take. Its ``spectrum`` is a ``moments.Spectrum``.

    Example:
        >>> observed = tsneural.build_sfs("calls.vcf.gz", "demes.tsv", projection={"A": 20, "B": 16})
    """
    if num_blocks is not None:
        whole_number("num_blocks", num_blocks, minimum=0)
    treatment = Treatment(min_allele_count, inbred, require_reads, all_sites)
    effects = CLASSES.get(sites.lower().replace("-", "")) if isinstance(sites, str) else None
    if sites is not None and not effects and not (is_path(sites) and os.path.exists(sites)):
        raise InputError(f"sites must be one of {listed(CLASSES)}, or a BED file that exists, not {sites!r}")
    opened = open_source(source, effects=bool(effects))
    within = None if sites is None or effects else Mask(sites, bed_offset=opened.first_base)
    groups, absent = group_individuals(opened, demes_of_samples, parse_pop_ids(pop_ids), ignore_absent)
    names = tuple(group.deme for group in groups) if groups[0].deme else None
    sizes = None if projection is None else parse_sizes("projection", projection, names, len(groups))
    members = [group.individuals for group in groups]
    options = {"region": region, "mask": mask, "ancestral": ancestral, "within": within, "order": "checked"}
    with (
        tempfile.SpooledTemporaryFile(SPOOL_BYTES) as spool,
        tqdm(unit=" SNPs", disable=not progress) as bar,
    ):

        def first_pass(stream: InspectedStream) -> Survey:
            survey = Survey(stream, members, spool, effects or within)
            for chunk in stream:
                survey.add(chunk)
                most = sizes or [max(1, len(counts) - 1) for counts in survey.sites_by_called]
                check_size([size + 1 for size in most], "the spectrum")
                bar.update(len(chunk.positions))
            return survey

        try:
            stream, survey = read_inspected(first_pass, opened, members, treatment, **options)
        except OutOfOrder:
            stream, survey = read_inspected(first_pass, sorted_source(opened), members, treatment, **options)
        if not survey.num_sites:
            raise stream.nothing_left()
        if not survey.num_selected:
            raise InputError(
                f"none of the {survey.num_sites:,} SNPs of {opened.name} is among the sites {sites}"
            )
        sizes = _choose_sizes(survey, stream, groups, sizes)
        guessed = opened.guessed_share if ancestral == "given" and not folded else 0.0
        folded = _choose_folding(survey, folded, guessed, opened.name)
        observed = _add_up(survey, stream, sizes, folded, _choose_num_blocks(survey, sizes, num_blocks))
    times = tuple(group.time for group in groups)
    findings = [f"the data lack {listed(absent)}, which the table lists; they are left out"] * bool(absent)
    if guessed > MAX_UNMENTIONED_GUESSES:
        findings.append(_describe_guesses(guessed, folded))
    observed = replace(
        observed,
        pop_ids=names,
        sample_times=times if any(times) else None,
        findings=(*findings, *stream.findings()),
    )
    observed = _act_on_inspection(
        cleared(fold(observed) if folded else observed), survey, stream, bool(effects)
    )
    observed = without_counts(observed, mask_counts)
    if not observed.values[~observed.mask].any():
        raise InputError(
            f"no SNP of {opened.name} is left with {tuple(sizes)} genomes called; give another projection"
        )
    for line in observed.findings:
        logger.warning("%s", line)
    return observed


def _act_on_inspection(
    observed: Observed, survey: Survey, stream: InspectedStream, by_effect: bool
) -> Observed:
    """Mask what a frequency filter touched, and add the sequence length if the records give it."""
    count, sign = stream.frequency_filter()
    if count > 1:
        called = []
        for size, sites in zip(observed.sample_sizes, survey.sites_by_called, strict=True):
            used = np.cumsum(sites[size:])
            called.append(size + int(np.searchsorted(used, FEW_CALLS_QUANTILE * used[-1])))
        count = projected_count(count, called, observed.sample_sizes)
        observed = without_rare(observed, stream.source.name, count, sign)
    if (
        stream.called.is_known and not by_effect
    ):  # an annotation does not say which bases could give its effect
        line = (
            f"the file has all sites, and calls {stream.called.length:,.0f} bases, so uL is the mutation "
            "rate times that; all_sites=False (--no-all-sites) records no length"
        )
        observed = noting(observed, line, sequence_length=stream.called.length)
    return observed


def _harmonic(most_genomes: int) -> np.ndarray:
    """Return the expected number of SNPs, in units of theta, in samples of 0 to ``most_genomes``."""
    return np.concatenate([[0, 0], np.cumsum(1 / np.arange(1, max(most_genomes, 1)))])[: most_genomes + 1]


def _choose_sizes(
    survey: Survey, stream: InspectedStream, groups: list[SampleGroup], asked: list[int] | None
) -> list[int]:
    sizes = []
    for deme, (group, sites) in enumerate(zip(groups, survey.sites_by_called, strict=True)):
        most = len(sites) - 1
        if most < (asked[deme] if asked else 1):
            raise InputError(
                f"no site has more than {most} genomes called in {group.deme or 'the samples'}; "
                + ("project to that many or fewer" if most else "leave that deme out")
                + "".join(f"; {line}" for line in stream.findings())
            )
        sites_with_enough = np.cumsum(sites[::-1])[::-1]
        sizes.append(max(1, int(np.argmax(sites_with_enough * _harmonic(most)))))
    return asked or sizes


def _choose_folding(survey: Survey, folded: bool | None, guessed: float, name: str) -> bool:
    if folded is None:
        return survey.num_known * (1 - guessed) < MIN_POLARISED_FRACTION * survey.num_sites
    if not folded and not survey.num_known:
        raise InputError(
            f"{name} gives no ancestral states, so its spectrum must be folded; add INFO/AA, or, if the "
            "reference allele is ancestral, set ancestral to 'ref'"
        )
    return bool(folded)


def _describe_guesses(share: float, folded: bool) -> str:
    remedy = (
        "the spectrum is folded; folded=False (--unfolded) takes them as true"
        if folded
        else "some are wrong; use folded=True (--folded), or fit_ancestral_misid=True (--fit-ancestral-misid)"
    )
    return f"{share:.0%} of the ancestral states were guessed when the trees were inferred, so {remedy}"


def _choose_num_blocks(survey: Survey, sizes: list[int], asked: int | None) -> int:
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
    survey: Survey, stream: InspectedStream, sizes: list[int], folded: bool, num_blocks: int
) -> Observed:
    """Return the unfolded spectrum, with the share of the sequence that its sites stand for."""
    blocks = np.zeros((num_blocks, *(size + 1 for size in sizes)))
    harmonic = _harmonic(sum(len(sites) for sites in survey.sites_by_called))
    whole, retained, is_projected = 0.0, 0.0, False
    table = ContrastTable(survey.pools, sizes)
    has_contrasts = table.is_possible and num_blocks >= NUM_PARTS and stream.source.has_individuals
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
        is_projected |= bool(drawn.any())
        if has_contrasts:
            table.add(block, used, demes, pools)
    stream.skipped["not among the chosen sites"] += survey.num_sites - survey.num_selected
    return Observed(
        blocks.sum(axis=0),
        corners(blocks.shape[1:]),
        blocks=blocks if len(blocks) > 1 else None,
        contrasts=table.contrasts() if has_contrasts else None,
        skipped=dict(+stream.skipped),
        polarisation=stream.polarisation(survey.num_known, survey.num_sites),
        retained_fraction=float(retained / whole * survey.num_sites / (survey.num_sites + stream.num_lost)),
        inspected=True,
        projected=is_projected,
    )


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
