"""From the records of any source to polarised biallelic sites, a chunk at a time."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import numpy as np

from tsneural.data.genome import Mask, RegionLike, locate, parse_region
from tsneural.data.tables import listed
from tsneural.data.variants.effects import effect_between
from tsneural.data.variants.records import ABSENT, DELETED, MAX_ALLELES, MISSING, NOT_A_BASE, Records, Source
from tsneural.errors import InputError
from tsneural.jit import jit

KEPT, OUTSIDE, MASKED, FILTERED, UNCALLED, INVARIANT, NOT_SNP, MULTIALLELIC, REPEATED = range(9)
REASONS = {
    MASKED: "masked",
    FILTERED: "failed a filter",
    UNCALLED: "no calls",
    INVARIANT: "not variable",
    NOT_SNP: "not a SNP",
    MULTIALLELIC: "more than two alleles",
    REPEATED: "repeated position",
}
ANCESTRAL_CHOICES = ("given", "ref", "unknown")


class TooFewSites(InputError):
    """The data are sound, but too short to use."""


class OutOfOrder(InputError):
    """The positions of a contig fall, or its records lie apart."""


class SiteChunk(NamedTuple):
    """Biallelic sites that vary among the chosen individuals."""

    contig: np.ndarray  # index in SiteStream.contigs
    positions: np.ndarray
    alleles: np.ndarray  # str (sites, 2), the ancestral one first where it is known
    ancestral_known: np.ndarray
    genotypes: np.ndarray  # int8 (sites, individuals, ploidy): 0, 1, MISSING or ABSENT
    unphased: np.ndarray  # bool (sites, individuals)
    effects: np.ndarray  # int8: on a protein, if the source was asked for them


class SiteStream:
    """The usable sites of a source. ``contigs`` and ``skipped`` fill as it is iterated over.

    If the ``order`` is "trusted", reading stops at the region's end. If it is "checked", all records are
    read, since a later one may lie in the region. If it is "any", it is not looked at.
    """

    def __init__(
        self,
        source: Source,
        chosen: np.ndarray,
        *,
        region: RegionLike = None,
        mask: Any = None,
        ancestral: str,
        order: Literal["trusted", "checked", "any"] = "trusted",
    ) -> None:
        if not isinstance(ancestral, str) or ancestral not in ANCESTRAL_CHOICES:
            raise InputError(f"ancestral must be one of {listed(ANCESTRAL_CHOICES)}, not {ancestral!r}")
        self.source = source
        self.region = parse_region(region, source.contig_lengths)
        self.mask = mask if isinstance(mask, Mask) else Mask(mask, bed_offset=source.first_base)
        self.contigs: list[str] = []
        self.skipped: Counter[str] = Counter()
        self.chosen = chosen
        self.num_lost = 0  # mutations at the sites that were skipped for having several
        self._ancestral, self._order = ancestral, order
        self._seen: dict[str, None] = {}  # every contig met so far, in the region or not
        self._index_of: dict[str, int] = {}
        self._last_position: dict[str, float] = {}
        self._is_past_region = False

    def __iter__(self) -> Iterator[SiteChunk]:
        # A chunk waits for the next one, whose first site may repeat its last position.
        waiting = None
        with contextlib.closing(self.source.read(self.chosen, self.region)) as chunks:  # type: ignore[type-var]
            for records in chunks:
                sites = self._sites(records, *self._place_all(records))
                if len(sites.positions):
                    repeats = _repeats(sites)
                    if waiting is not None:
                        earlier, earlier_repeats = waiting
                        if (earlier.contig[-1], earlier.positions[-1]) == (
                            sites.contig[0],
                            sites.positions[0],
                        ):
                            earlier_repeats[-1] = repeats[0] = True
                        yield from self._without(*waiting)
                    waiting = sites, repeats
                if self._is_past_region and self._order == "trusted":
                    break
        if waiting is not None:
            yield from self._without(*waiting)
        if self.region.contig and not self.contigs:
            raise InputError(
                f"{self.source.name} has no records in that region of {self.region.contig}; "
                f"its contigs are {listed(self._seen or self.source.contig_lengths)}"
            )
        self.mask.check_names([name for name in {**self.source.contig_lengths, **self._seen} if name])

    def polarisation(self, num_known: int, num_sites: int) -> str:
        """Return a sentence on where the ancestral states came from."""
        if self._ancestral == "ref":
            return "the reference allele was taken as ancestral, as asked"
        if num_known == 0:
            return "no ancestral state is known"
        return (
            f"{self.source.ancestral_origin} gave the ancestral state of {num_known:,} of {num_sites:,} sites"
        )

    def nothing_left(self) -> InputError:
        """Return the error for a source with no usable site."""
        reasons = ", ".join(f"{reason}: {count:,}" for reason, count in self.skipped.most_common())
        cause = f"all were skipped ({reasons})" if reasons else "there are no records"
        return TooFewSites(
            f"{self.source.name} has no usable site: {cause}; "
            "give SNPs that pass the filters and vary among the samples, in the region and not masked"
        )

    def _without(self, sites: SiteChunk, repeats: np.ndarray) -> Iterator[SiteChunk]:
        if repeats.any():
            self.skipped[REASONS[REPEATED]] += int(repeats.sum())
            # A copy of a record is not another mutation.
            later = 1 + np.flatnonzero(repeats[:-1] & repeats[1:])
            is_copy = sites.positions[later] == sites.positions[later - 1]
            for field in (sites.alleles, sites.genotypes.reshape(len(repeats), -1)):
                is_copy &= (field[later] == field[later - 1]).all(axis=1)
            self.num_lost += int(repeats.sum() - is_copy.sum())
            sites = SiteChunk(*(field[~repeats] for field in sites))
        if len(sites.positions):
            yield sites

    def _place_all(self, records: Records) -> tuple[np.ndarray, np.ndarray]:
        """Return each record's contig, and the verdict on it before its calls are seen."""
        verdicts = np.where(records.passed, KEPT, FILTERED)
        contig = np.empty(len(verdicts), np.int64)
        for name, run in records.runs():
            contig[run] = self._place(name or self.region.contig, records.positions[run], verdicts[run])
        return contig, verdicts

    def _sites(self, records: Records, contig: np.ndarray, verdicts: np.ndarray) -> SiteChunk:
        """Return the usable sites, and complete the ``verdicts``."""
        ancestral = records.ancestral
        if self._ancestral != "given":
            ancestral = np.full_like(ancestral, 0 if self._ancestral == "ref" else MISSING)
        pairs = np.empty((len(verdicts), 2), np.int64)
        genotypes = np.empty_like(records.calls)
        flat = len(verdicts), -1
        self.num_lost += _recode(
            records.calls.reshape(flat), records.kinds, ancestral, verdicts, pairs, genotypes.reshape(flat)
        )
        counts = np.bincount(verdicts, minlength=REPEATED + 1)
        self.skipped.update({reason: int(counts[code]) for code, reason in REASONS.items() if counts[code]})
        kept = np.flatnonzero(verdicts == KEPT)
        pairs = pairs[: len(kept)]
        effects = np.zeros(len(kept), np.int8)
        if records.effects is not None:
            effects = effect_between(records.effects[kept], pairs)
        return SiteChunk(
            contig[kept],
            records.positions[kept],
            records.alleles[kept[:, None], pairs],
            pairs[:, 0] == ancestral[kept],
            genotypes[: len(kept)],
            records.unphased[kept],
            effects,
        )

    def _place(self, contig: str, positions: np.ndarray, verdicts: np.ndarray) -> int:
        """Mark a contig's records that lie outside the region or under the mask, and return its index."""
        self._seen[contig] = None
        if not self.region.holds_contig(contig):
            verdicts[:] = OUTSIDE
            return -1
        falls = positions[1:][positions[1:] < positions[:-1]]
        has_returned = contig in self._index_of and contig != self.contigs[-1] and not self.source.parts
        if self._order != "any" and (
            len(falls) or has_returned or positions[0] < self._last_position.get(contig, 0)
        ):
            place = f"{contig}:" * bool(contig) + f"{falls[0] if len(falls) else positions[0]:.15g}"
            remedy = "sort it (bcftools sort)"
            if self.source.parts and self.source.unsorted:
                remedy = "give files that do not overlap, in the order of their positions"
            raise OutOfOrder(f"{self.source.name} is out of order at {place}; {remedy}")
        self._last_position[contig] = positions[-1]
        if contig not in self._index_of:
            self._index_of[contig] = len(self.contigs)
            self.contigs.append(contig)
        if len(intervals := self.mask.intervals(contig)):
            verdicts[locate(intervals, positions) % 2 == 1] = MASKED
        if positions[0] < self.region.start or positions[-1] >= self.region.end:
            verdicts[(positions < self.region.start) | (positions >= self.region.end)] = OUTSIDE
            self._is_past_region = bool(self.region.contig) and positions[-1] >= self.region.end
        return self._index_of[contig]


def _repeats(sites: SiteChunk) -> np.ndarray:
    """Mark SNPs that share a position: they are one site with more than two alleles, or a copy."""
    same = (np.diff(sites.positions) == 0) & (np.diff(sites.contig) == 0)
    return np.append(same, False) | np.append(False, same)


@jit
def _recode(
    calls: np.ndarray,
    kinds: np.ndarray,
    ancestral: np.ndarray,
    verdicts: np.ndarray,
    pairs: np.ndarray,
    genotypes: np.ndarray,
) -> int:
    """Judge records by the alleles that the calls carry, and pack the kept ones' alleles and genotypes.

    Return the fewest mutations that explain the records with more than two alleles.
    """
    row = num_lost = 0
    for record in range(len(calls)):
        if verdicts[record] != KEPT:
            continue
        carried = 0
        for column in range(calls.shape[1]):
            carried |= 1 << ((calls[record, column] - ABSENT) & 15)
        num_carried = num_bases = first = second = 0
        has_other = False
        for allele in range(MAX_ALLELES):
            if carried >> (allele - ABSENT) & 1:
                num_carried += 1
                if kinds[record, allele] == NOT_A_BASE:
                    has_other = True
                elif kinds[record, allele] != DELETED:
                    num_bases += 1
                    first, second = second, allele
        if num_carried < 2:
            verdicts[record] = INVARIANT if num_carried else UNCALLED
        elif has_other or num_bases < 2:
            verdicts[record] = NOT_SNP
        elif num_bases > 2:
            verdicts[record] = MULTIALLELIC
            num_lost += num_bases - 1
        else:
            if ancestral[record] == second:
                first, second = second, first
            pairs[row, 0], pairs[row, 1] = first, second
            for column in range(calls.shape[1]):
                call = calls[record, column]
                genotypes[row, column] = 0 if call == first else 1 if call == second else min(call, MISSING)
            row += 1
    return num_lost
