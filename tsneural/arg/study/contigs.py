"""Cutting a source of variants into contigs, each with its own mask and rates, in one pass."""

import collections
import dataclasses
import itertools
import logging
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tsneural.arg.study.rates import RatesByContig
from tsneural.data.genome import Mask, Region, RegionLike, contig_key, parse_region
from tsneural.data.tables import listed
from tsneural.data.variants.records import Records, Source
from tsneural.errors import InputError

logger = logging.getLogger(__name__)

# Their history is not that of the autosomes.
NOT_AUTOSOMES = ("X", "Y", "Z", "W", "MT", "Mito", "MtDNA", "Pt", "Pltd")
BYTES_PER_RECORD = 64  # beside its calls


def contig_keys(names: str | Iterable[str]) -> set[str]:
    return {contig_key(str(name).strip()) for name in (names.split(",") if isinstance(names, str) else names)}


def commonest_ploidy(parts: Sequence[tuple[str, float, int]]) -> float:
    """The ploidy of most sites, among rows of a contig, its ploidy and sites. Others must be left out."""
    sites = collections.Counter[float]()
    for _, ploidy, count in parts:
        sites[ploidy] += count
    ((commonest, _),) = sites.most_common(1)
    if others := dict.fromkeys(contig or "an input" for contig, ploidy, _ in parts if ploidy != commonest):
        logger.warning("Left out %s, whose ploidy is not the %g of the rest", listed(others), commonest)
    return commonest


class Contig(NamedTuple):
    name: str
    source: Source  # read it before asking for the next contig
    options: dict[str, Any]  # its region and mask
    rates: dict[str, Any]


class Study:
    """The contigs of a source. ``skipped`` gathers those that are left out, with the reason for each."""

    def __init__(
        self,
        source: Source,
        chosen: np.ndarray,
        rates: Mapping[str, Any],
        *,
        region: RegionLike,
        mask: Any,
        skip_contigs: str | Iterable[str],
    ) -> None:
        self.skipped: dict[str, str] = {}
        self._source, self._chosen = source, chosen
        self._region = parse_region(region, source.contig_lengths)
        self._mask = Mask(mask, bed_offset=source.first_base)
        self._rates = {name: RatesByContig(name, rate) for name, rate in rates.items()}
        self._unwanted = contig_keys(skip_contigs)

    def contigs(self, max_bytes: float = math.inf) -> Iterator[Contig]:
        """Yield each contig; in several parts if its records take over ``max_bytes``."""
        headed = [name for name in self._source.contig_lengths if name]
        self._mask.check_names(headed)
        seen: dict[str, None] = {}
        for (name, _), runs in itertools.groupby(self._runs(seen, max_bytes), lambda pair: pair[0]):
            if contig_key(name) in self._unwanted:
                self.skipped[name] = "that is set by skip_contigs (--skip-contigs)"
                continue
            rates = {key: rates.on(name) for key, rates in self._rates.items()}
            if lacking := [self._rates[key].name for key, rate in rates.items() if rate is None]:
                self.skipped[name] = f"{lacking[0]} has no map of it"
                continue
            lengths = self._source.contig_lengths
            source = dataclasses.replace(
                self._source,
                read=_PendingRecords(self._source, name, (records for _, records in runs)).read,
                contig_lengths={name: lengths.get(name) or lengths.get("", 0.0)},
                parts=(),
                unsorted=self._source,
            )
            options = {"region": self._region[1:], "mask": self._mask.intervals(name)}
            yield Contig(name, source, options, rates)
        if not seen:
            where = f" in that region of {self._region.contig}" if self._region.contig else ""
            raise InputError(f"{self._source.name} has no records{where}; its contigs are {listed(headed)}")
        self._mask.check_names([name for name in (*headed, *seen) if name])

    def _runs(self, seen: dict[str, None], max_bytes: float) -> Iterator[tuple[tuple[str, int], Records]]:
        current, size, last = None, 0, 0.0
        for name, records in _runs_in(self._source, self._chosen, self._region):
            if name != current:
                if name in seen:
                    raise InputError(f"the records of {name} lie apart in {self._source.name}; sort them")
                current, size, last, seen[name] = name, 0, 0.0, None
            if records.positions[0] < last:
                raise InputError(f"{self._source.name} is out of order at {name}:{last:.0f}; sort it")
            yield (name, int(size // max_bytes)), records
            size += records.calls.nbytes + BYTES_PER_RECORD * len(records.calls)
            last = records.positions[-1]

    def report(self, num_used: int) -> None:
        """Say which contigs were left out. It is an error if all were."""
        if not num_used:
            name, reason = next(iter(self.skipped.items()))
            if len(self.skipped) == 1:
                raise InputError(f"{name}: {reason}" if name else reason)
            raise InputError(f"none of the {len(self.skipped):,} contigs can be used; {name}: {reason}")
        by_kind = collections.defaultdict(list)
        for name, reason in self.skipped.items():
            logger.info("Left out %s: %s", name, reason)
            by_kind[reason.split()[0]].append(name)
        for names in by_kind.values():
            which = listed(names) + (f"; for {names[0]}," if len(names) > 1 else ":")
            logger.warning("Left out %s %s", which, self.skipped[names[0]])


def _runs_in(source: Source, chosen: np.ndarray, region: Region) -> Iterator[tuple[str, Records]]:
    """Yield the records of the region's contigs, each run on its own."""
    for records in source.read(chosen, region):
        for name, run in records.runs():
            name = name or region.contig
            if region.holds_contig(name):
                yield name, _rows(records, run, name)
                if region.contig and records.positions[run][-1] >= region.end:
                    return


def _rows(records: Records, rows: slice | np.ndarray, contig: str) -> Records:
    fields: list[Any] = [None if field is None else field[rows] for field in records[2:]]
    return Records([contig], np.zeros(1, int), *fields)


class _PendingRecords:
    """Records that are on their way. If the inspection wants them a second time, the file is read again."""

    def __init__(self, source: Source, contig: str, coming: Iterator[Records]) -> None:
        self._source, self._contig = source, contig
        self._span: list[float] = []
        self._coming = self._note_span(coming)

    def _note_span(self, coming: Iterator[Records]) -> Iterator[Records]:
        for records in coming:
            self._span = [*(self._span or records.positions)[:1], records.positions[-1]]
            yield records

    def read(self, chosen: np.ndarray, _: Region) -> Iterator[Records]:
        if not self._span:
            for records in self._coming:
                yield records
            return
        collections.deque(self._coming, 0)
        first, last = self._span
        for _name, records in _runs_in(self._source, chosen, Region(self._contig, first, last + 1)):
            within = (first <= records.positions) & (records.positions <= last)
            if within.any():
                yield _rows(records, within, self._contig)
            if records.positions[-1] >= last:
                return
