"""The bases that were called, where a VCF has a record for each base and not only for the variants."""

from collections.abc import Callable

import numpy as np

from tsneural.data.genome import Region, complement, covered_before, merge_intervals
from tsneural.data.variants.records import Records
from tsneural.data.variants.sites import INVARIANT, KEPT, MULTIALLELIC, OUTSIDE

MIN_REFERENCE_BASES = 100

_IS_CALLED = np.isin(np.arange(16), (KEPT, INVARIANT, MULTIALLELIC))


class CalledBases:
    """Adds up the bases in ``region`` and outside ``left_out(contig)`` that pass the filters and have a call.

    ``all_sites`` is None to let the records show whether the source is of this kind.
    """

    def __init__(
        self, region: Region, left_out: Callable[[str], np.ndarray], all_sites: bool | None, *, keep: bool
    ) -> None:
        self._region, self._left_out, self._all_sites = region, left_out, all_sites
        self._intervals: list[np.ndarray] | None = [] if keep else None
        self._last = ("", 0.0)  # the contig, and how far it has been counted
        self._listed = self._reference = self._adjacent = 0.0
        self.length = 0.0

    @property
    def is_known(self) -> bool:
        """Whether most of the listed bases have no other allele, and follow another listed base."""
        if self._all_sites is not None:
            return self._all_sites
        return (
            self._reference >= MIN_REFERENCE_BASES and 2 * min(self._reference, self._adjacent) > self._listed
        )

    def uncalled(self) -> np.ndarray:
        """Return the rest of the one contig that was read, as rows of ``[start, end)``."""
        return complement(merge_intervals(np.vstack([np.empty((0, 2)), *(self._intervals or [])])))

    def add(self, records: Records, verdicts: np.ndarray) -> None:
        starts = records.positions
        spans = np.zeros(len(starts), int) if records.reference_span is None else records.reference_span
        if self._all_sites is False or not (self._all_sites or self._reference or spans.any()):
            self._listed += np.count_nonzero(verdicts != OUTSIDE)
            return
        is_called = _IS_CALLED[verdicts]
        blocks = np.flatnonzero(spans > 1)  # a gVCF block may start under the mask or before the region
        is_called[blocks] = records.passed[blocks] & (records.calls[blocks] >= 0).any(axis=(1, 2))
        ends = starts + np.maximum(spans, 1)
        for contig, run in records.runs():
            if contig and not self._region.holds_contig(contig):
                continue
            listed = float((ends[run] - starts[run]).sum())
            self._listed += listed
            self._reference += spans[run].sum()
            self._adjacent += listed - 1 - np.count_nonzero(starts[run][1:] != ends[run][:-1])
            self._count(contig or self._region.contig, starts[run][is_called[run]], ends[run][is_called[run]])

    def _count(self, contig: str, starts: np.ndarray, ends: np.ndarray) -> None:
        if not len(starts):
            return
        # Joining neighbours first leaves few rows to merge.
        breaks = np.flatnonzero(starts[1:] != ends[:-1])
        rows = np.column_stack([starts[np.r_[0, breaks + 1]], ends[np.r_[breaks, -1]]])
        counted = self._last[1] if contig == self._last[0] else 0.0
        rows = merge_intervals(np.clip(rows, max(counted, self._region.start), self._region.end))
        if len(rows):
            self._last = (contig, rows[-1, 1])
            self.length += float(np.diff(rows - covered_before(self._left_out(contig), rows)).sum())
            if self._intervals is not None:
                self._intervals.append(rows)
