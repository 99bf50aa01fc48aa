"""Contig names, regions and masks."""

import array
import math
import os
import re
from collections import defaultdict
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from tsneural.data.formats import is_path
from tsneural.data.tables import WHOLE, Table, listed, parse_position
from tsneural.errors import InputError
from tsneural.files import PathLike

BEYOND_ANY_POSITION = 1e16

RegionLike = str | tuple[float, float] | None


def contig_key(name: str) -> str:
    """Return a form of a contig's name in which ``chr4``, ``Chr4`` and ``4`` are equal."""
    key = name.lower().removeprefix("chr")
    return "mt" if key == "m" else key


class Region(NamedTuple):
    """The positions from ``start`` up to but not including ``end``, on ``contig`` or on any if it is ""."""

    contig: str = ""
    start: float = 0.0
    end: float = math.inf

    def holds_contig(self, name: str) -> bool:
        return not self.contig or contig_key(name) == contig_key(self.contig)


def parse_region(region: RegionLike, contigs: Collection[str]) -> Region:
    """Return ``"chr1"``, ``"chr1:1,000-2,000"`` (both ends included) or ``(start, end)`` as a Region."""
    if region is None:
        return Region()
    if isinstance(region, str):
        parsed = Region(region) if region in contigs else _parse_region_text(region.strip())
    else:
        try:
            start, end = region
            parsed = Region("", float(start), float(end))
        except TypeError, ValueError:
            parsed = None
    if parsed is None or not 0 <= parsed.start < parsed.end:
        raise InputError(
            f"cannot use the region {region!r}; write chr1, or chr1:1000-2000 with the start first"
        )
    return parsed


def _parse_region_text(text: str) -> Region | None:
    contig, colon, span = text.rpartition(":")
    if not colon and not re.fullmatch(r"[\d,.e]+-[\d,.e]*", text):
        return Region(text) if text else None
    first, dash, last = (part.strip() for part in span.replace("\u2013", "-").partition("-"))
    start = parse_position(first)
    end = parse_position(last) if last else math.inf
    if start is None or end is None or not dash:
        return None
    return Region(contig.strip(), start, end + 1)


class Mask:
    """Intervals to leave out, from a BED file or from an array of ``[start, end)`` rows.

    ``bed_offset`` is what the data add to a BED coordinate: 1 for VCF, which counts from 1.
    """

    def __init__(self, mask: Any, *, bed_offset: int) -> None:
        self._name = os.fspath(mask) if is_path(mask) else "the mask"
        self._everywhere = np.empty((0, 2))
        self._by_contig: dict[str, np.ndarray] = {}
        if is_path(mask):
            self._by_contig = {
                key: merge_intervals(rows + bed_offset) for key, rows in _read_bed(mask).items()
            }
        elif mask is not None:
            self._everywhere = merge_intervals(_interval_array(mask))

    def intervals(self, contig: str) -> np.ndarray:
        """Return a contig's sorted, disjoint intervals."""
        if contig or not self._by_contig:
            return self._by_contig.get(contig_key(contig), self._everywhere)
        if len(self._by_contig) > 1:
            raise InputError(
                f"{self._name} covers several contigs and the data name none; give the contig as the region"
            )
        return next(iter(self._by_contig.values()))

    def check_names(self, contigs: Collection[str]) -> None:
        """Refuse a BED file that names none of the data's contigs, since it would mask nothing."""
        if self._by_contig and contigs and not self._by_contig.keys() & set(map(contig_key, contigs)):
            raise InputError(
                f"{self._name} names contigs {listed(self._by_contig)} but the data have {listed(contigs)}; "
                "use the same names in both"
            )


def locate(intervals: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return how many interval ends lie at or before each position: an odd number inside an interval."""
    return np.searchsorted(intervals.reshape(-1), positions, side="right")


def covered_before(intervals: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return the length that ``intervals`` cover to the left of each position."""
    if not len(intervals):
        return np.zeros(np.shape(positions))
    covered = np.concatenate([[0], np.cumsum(intervals[:, 1] - intervals[:, 0])])
    return np.interp(positions, intervals.reshape(-1), np.repeat(covered, 2)[1:-1])


def _read_bed(path: PathLike) -> dict[str, np.ndarray]:
    bounds: dict[str, array.array] = defaultdict(lambda: array.array("d"))
    first_title = None
    table = Table(path, min_columns=3)
    for number, cells in table:
        if cells[0] in ("track", "browser"):
            continue
        start, end = (parse_position(cells[1]), parse_position(cells[2])) if len(cells) > 2 else (None, None)
        if start is None or end is None or end < start:
            if bounds or any(parse_position(cell) is not None for cell in cells[1:3]):
                raise _bad_bed_line(path, number, cells)
            first_title = first_title or _bad_bed_line(path, number, cells)
            continue
        rows = table.take_alike(len(cells), 0, ((1, WHOLE), (2, WHOLE)))
        if len(rows) and len(reversed_rows := np.flatnonzero(rows[:, 1] < rows[:, 0])):
            row = int(reversed_rows[0])
            raise _bad_bed_line(path, number + 1 + row, [cells[0], *(f"{end:.0f}" for end in rows[row])])
        bounds[contig_key(cells[0])].extend((start, end))
        bounds[contig_key(cells[0])].frombytes(rows.tobytes())
    if not bounds:
        raise first_title or InputError(f"{path} has no intervals; if nothing is to be masked, give no mask")
    return {key: np.array(values).reshape(-1, 2) for key, values in bounds.items()}


def _bad_bed_line(path: PathLike, number: int, cells: list[str]) -> InputError:
    return InputError(
        f"{path}, line {number}: expected a contig, a start and an end at or after it, in whole bases, "
        f"but found {listed(cells, 3)}"
    )


def _interval_array(mask: Any) -> np.ndarray:
    problem = InputError("mask must be a BED file, or rows of (start, end) with no end before its start")
    try:
        rows = np.array(mask, dtype=float, ndmin=2)
    except TypeError, ValueError:
        raise problem from None
    if rows.size == 0:
        return np.empty((0, 2))
    if rows.shape[1:] != (2,) or not np.isfinite(rows).all() or (rows[:, 1] < rows[:, 0]).any():
        raise problem
    return rows


def merge_intervals(rows: np.ndarray) -> np.ndarray:
    """Return the union of ``[start, end)`` rows as sorted, disjoint rows."""
    rows = rows[rows[:, 0] < rows[:, 1]]
    if not len(rows):
        return rows
    rows = rows[np.argsort(rows[:, 0], kind="stable")]
    reach = np.maximum.accumulate(rows[:, 1])
    breaks = np.flatnonzero(rows[1:, 0] > reach[:-1])
    return np.column_stack([rows[np.r_[0, breaks + 1], 0], reach[np.r_[breaks, -1]]])


def complement(intervals: np.ndarray) -> np.ndarray:
    """Return what sorted, disjoint intervals leave of a contig of any length."""
    return merge_intervals(np.concatenate([[0], intervals.reshape(-1), [BEYOND_ANY_POSITION]]).reshape(-1, 2))
