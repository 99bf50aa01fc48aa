"""The stream of sites that spectra and genealogies read: it inspects the calls, and acts on what it finds."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tsneural.data.genome import Mask, complement, merge_intervals
from tsneural.data.inspection import frequencies, inbreeding
from tsneural.data.inspection.coverage import CalledBases
from tsneural.data.tables import listed, true_or_false
from tsneural.data.variants.records import MISSING, Records, Source
from tsneural.data.variants.sites import INVARIANT, KEPT, REASONS, SiteChunk, SiteStream
from tsneural.errors import InputError, whole_number

# After so many sites every second one is inspected, then every third, and so on.
SITES_PER_STEP = 8_000
SITES_TO_COMPARE, CALLS_TO_COMPARE = 3_000, 2**22  # kept, to compare individuals with each other
# Without reads a caller can only write 0/0. So many other genotypes, and such a share, were imputed.
MIN_IMPUTED_CALLS, MIN_IMPUTED_SHARE = 20, 0.05
# For the look at the samples that were not chosen.
MAX_INDIVIDUALS_TO_PREVIEW, SITES_TO_PREVIEW, MAX_CHUNKS_TO_PREVIEW = 5_000, 3_000, 64


@dataclass(frozen=True)
class Treatment:
    """What to do to the calls. Where a field is None, the inspection decides."""

    min_allele_count: int | None = None
    inbred: bool | None = None
    require_reads: bool | None = None
    all_sites: bool | None = None
    lines: tuple[bool, ...] | None = None  # which individuals an earlier reading found to be inbred

    def __post_init__(self) -> None:
        if self.min_allele_count is not None:
            whole_number("min_allele_count", self.min_allele_count, minimum=0)
        for name in ("inbred", "require_reads", "all_sites"):
            true_or_false(name, getattr(self, name))

    def keywords(self) -> dict[str, Any]:
        """Return what a user chose, as keywords of ``read_variants``."""
        return {name: np.array(value).item() for name, value in vars(self).items() if name != "lines"}


class InspectedStream(SiteStream):
    """The sites of ``groups`` of individuals, each a deme's. ``options`` are those of ``SiteStream``.

    With ``as_haplotypes`` a line keeps its first copy, and the called bases are kept and not only counted.
    Only those ``within`` some intervals count, if given.
    """

    def __init__(
        self,
        source: Source,
        groups: Sequence[np.ndarray],
        treatment: Treatment,
        *,
        as_haplotypes: bool = False,
        within: Mask | None = None,
        **options: Any,
    ) -> None:
        super().__init__(source, np.concatenate(groups), **options)
        self._treatment, self._as_haplotypes, self._within = treatment, as_haplotypes, within
        self._ends = np.cumsum([len(group) for group in groups])
        self._table = np.zeros((len(self.chosen), 3))
        self._sample = np.empty((0, len(self.chosen), 2), np.int8)
        self._counts: list[np.ndarray] = []
        self._num_sites = self._num_tallied = self._unread_reference = self._unread_other = 0
        self._requires_reads = treatment.require_reads
        self.lines = None if treatment.lines is None else np.array(treatment.lines)
        if treatment.inbred is not None:
            self.lines = np.full(len(self.chosen), treatment.inbred)
        self.called = CalledBases(self.region, self._left_out, treatment.all_sites, keep=as_haplotypes)

    def __iter__(self) -> Iterator[SiteChunk]:
        for sites in super().__iter__():
            step = 1 + self._num_sites // SITES_PER_STEP
            counts = inbreeding.tally(sites.genotypes, step, self._ends, self._table)
            self._num_sites += len(sites.positions)
            self._num_tallied += counts.shape[1]
            if sites.genotypes.shape[2] > 1 and len(self._sample) < min(
                SITES_TO_COMPARE, CALLS_TO_COMPARE // len(self.chosen)
            ):
                thinned = sites.genotypes[:: 1 + len(sites.positions) // SITES_TO_COMPARE, :, :2]
                self._sample = np.concatenate([self._sample, thinned])
            if self.lines is None:  # a guess from the first chunk, which usually spares a second reading
                self.lines = np.full(len(self.chosen), self._found_lines().mean() > 0.5)
            if self.lines.any() and sites.genotypes.shape[2] > 1:
                sites = self._one_genome_each(sites, np.flatnonzero(self.lines))
                counts = inbreeding.tally(sites.genotypes, step, self._ends, np.zeros_like(self._table))
            self._counts.append(counts)
            if len(sites.positions):
                yield sites

    def _sites(self, records: Records, contig: np.ndarray, verdicts: np.ndarray) -> SiteChunk:
        if records.no_reads is not None and records.no_reads.any():
            self._judge_unread(records.calls, records.no_reads, verdicts == KEPT)
        sites = super()._sites(records, contig, verdicts)
        self.called.add(records, verdicts)
        return sites

    def _judge_unread(self, calls: np.ndarray, no_reads: np.ndarray, is_used: np.ndarray) -> None:
        sites, people = np.divmod(np.flatnonzero(no_reads), calls.shape[1])
        copies = np.moveaxis(calls, 2, 0)
        highest = functools.reduce(np.maximum, (copy[sites, people] for copy in copies))
        counted = highest[is_used[sites]]
        self._unread_reference += int(np.count_nonzero(counted == 0))
        self._unread_other += int(np.count_nonzero(counted > 0))
        if self._requires_reads is None:
            self._requires_reads = not self._looks_imputed()
        if self._requires_reads:
            places = sites[highest == 0], people[highest == 0]
            for copy in copies:
                copy[places] = np.minimum(copy[places], MISSING)

    def _looks_imputed(self) -> bool:
        return self._unread_other >= max(MIN_IMPUTED_CALLS, MIN_IMPUTED_SHARE * self._unread_reference)

    def _one_genome_each(self, sites: SiteChunk, lines: np.ndarray) -> SiteChunk:
        if self._as_haplotypes:  # the first copy of an unphased call belongs to neither haplotype
            calls = sites.genotypes[:, lines]
            is_doubtful = sites.unphased[:, lines] & (calls[:, :, 0] != calls[:, :, 1])
            sites.genotypes[:, lines, 0] = np.where(is_doubtful, MISSING, calls[:, :, 0])
        varies = inbreeding.keep_one_genome(sites.genotypes, sites.positions, lines, not self._as_haplotypes)
        if varies.all():
            return sites
        self.skipped[REASONS[INVARIANT]] += int(np.count_nonzero(~varies))
        return SiteChunk(*(field[varies] for field in sites))

    def _found_lines(self) -> np.ndarray:
        scale = self._num_sites / max(self._num_tallied, 1)
        return inbreeding.find_lines(
            self._table, self._sample, self._ends, scale=scale, num_contigs=len(self.contigs)
        )

    def _left_out(self, contig: str) -> np.ndarray:
        masked = self.mask.intervals(contig)
        if self._within is None:
            return masked
        return merge_intervals(np.vstack([masked, complement(self._within.intervals(contig))]))

    def better_treatment(self) -> Treatment | None:
        """Return how to read the source again, if all of it overturns what its start suggested."""
        asked = self._treatment
        if asked.require_reads is None and self._requires_reads == self._looks_imputed():
            return replace(asked, require_reads=not self._requires_reads)
        if asked.inbred is None and asked.lines is None and self.lines is not None:
            found = self._found_lines()
            if (found != self.lines)[self._table[:, inbreeding.DIPLOID] > 0].any():
                return replace(asked, lines=tuple(found.tolist()))
        return None

    def findings(self) -> list[str]:
        """Return a line for each thing that was done to the calls. A filter is the caller's to act on."""
        lines = []
        if self._unread_reference and self._requires_reads:
            lines.append(
                f"{self._unread_reference:,} calls of 0/0 have no reads, so they count as missing; "
                "require_reads=False (--no-require-reads) keeps them"
            )
        elif self._unread_reference and self._treatment.require_reads is None:
            lines.append(
                "calls without reads carry both alleles, so they are kept as imputed; "
                "require_reads=True (--require-reads) makes those of 0/0 missing"
            )
        if self.lines is not None and len(
            halved := self.chosen[self.lines & (self._table[:, inbreeding.DIPLOID] > 0)]
        ):
            names = listed((self.source.individuals[i] for i in halved), 3)
            cause = "are taken as inbred, as asked" if self._treatment.inbred else "are nearly all homozygous"
            lines.append(
                f"{len(halved):,} of {len(self.chosen):,} individuals ({names}) {cause}, so each counts as "
                "one genome; inbred=False (--no-inbred) counts two"
            )
        return lines

    def frequency_filter(self, *, only_sharp: bool = False) -> tuple[int, str]:
        """Return the least minor allele count that is whole, and the sign that rarer ones are not."""
        if (asked := self._treatment.min_allele_count) is not None:
            return max(asked, 1), frequencies.stated_sign(asked)
        if (count := self._edge_among_all()) > 1:
            return count, f"{frequencies.edge_sign(count)} among all {len(self.source.individuals):,} samples"
        if only_sharp:
            count = frequencies.find_edge(self._minor_counts())
            return count, frequencies.edge_sign(count)
        return frequencies.find_filter(self._minor_counts())

    def _minor_counts(self) -> frequencies.MinorCounts:
        called, derived = np.concatenate(self._counts, axis=1)
        return frequencies.minor_counts(called, derived, np.ones(len(called)))

    def _edge_among_all(self) -> int:
        """A filter on all of a file's samples leaves no edge among some of them, so look at its start."""
        everyone = np.arange(len(self.source.individuals))
        if not len(self.chosen) < len(everyone) <= MAX_INDIVIDUALS_TO_PREVIEW:
            return 1
        treatment = Treatment(inbred=self._treatment.inbred, require_reads=False, all_sites=False)
        source = self.source.unsorted or self.source
        preview = InspectedStream(source, [everyone], treatment, ancestral="unknown", order="any")
        with contextlib.suppress(InputError):  # a fault in the other samples is no fault in ours
            for _ in itertools.islice(preview, MAX_CHUNKS_TO_PREVIEW):
                sites = preview._minor_counts()
                if len(sites.minor) >= SITES_TO_PREVIEW or frequencies.lowest_counts(sites)[1] == 1:
                    break
        return frequencies.find_edge(preview._minor_counts()) if preview._counts else 1


def read_inspected[Result](
    consume: Callable[[InspectedStream], Result],
    source: Source,
    groups: Sequence[np.ndarray],
    treatment: Treatment,
    **options: Any,
) -> tuple[InspectedStream, Result]:
    """Return a stream and what ``consume`` made of it, once the calls have had the right treatment."""
    while True:
        stream = InspectedStream(source, groups, treatment, **options)
        result = consume(stream)
        if (better := stream.better_treatment()) is None:
            return stream, result
        treatment = better
        del result
