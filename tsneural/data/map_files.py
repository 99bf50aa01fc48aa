"""Genetic map files: cumulative distances at points, or rates over intervals."""

import array
import itertools
import re
from typing import NamedTuple

import numpy as np

from tsneural.data.genome import contig_key
from tsneural.data.tables import DECIMAL, WHOLE, Table, listed, parse_decimal, parse_position
from tsneural.errors import InputError
from tsneural.files import PathLike

CENTIMORGAN, CENTIMORGAN_PER_MB = 1e-2, 1e-8
MAX_TITLE_ROWS = 20
# Where no heading gives the unit, the mean rate must: per base it is tiny, and in cM/Mb it is about 1.
MAX_RATE_PER_BASE, MIN_CENTIMORGANS_PER_MB = 1e-5, 0.05
MAX_CENTIMORGANS = 1000


class _Columns(NamedTuple):
    contig: int | None
    position: int  # or the start of an interval
    value: int  # the cumulative distance, or the interval's rate
    end: int | None = None
    unit: float | None = None  # of the value, in Morgans or in Morgans per base


class MapFile:
    """A map of one contig or many, parsed once."""

    def __init__(self, path: PathLike) -> None:
        self._path = path
        self._columns, rows_of = _read_rows(path)
        self._names, self._rows = list(rows_of), dict[str, array.array]()
        for name, rows in rows_of.items():
            self._rows.setdefault(contig_key(name), array.array("d")).extend(rows)
        self.names_contigs = self._names != [""]

    def _rows_on(self, contig: str) -> array.array | None:
        if len(self._names) == 1 and not (contig and self.names_contigs):
            return next(iter(self._rows.values()))
        key = contig_key(contig)
        return self._rows.get(key) or (self._rows.get("23") if key == "x" else None)  # as PLINK numbers X

    def has(self, contig: str) -> bool:
        return self._rows_on(contig) is not None

    def rates_on(self, contig: str, *, is_genetic: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return positions on a contig and the rates per base between them, which are NaN where unknown."""
        if not self.has(contig):
            remedy = (
                f"the data are on {contig}; give its map"
                if contig
                else "give the data's contig as the region"
            )
            raise InputError(f"{self._path} maps {listed(self._names)}, but {remedy}")
        rows = np.array(self._rows_on(contig)).reshape(-1, 2 + (self._columns.end is not None))
        if (np.diff(rows[:, 0]) <= 0).any():
            rows = rows[np.lexsort((rows[:, -1], rows[:, 0]))]
        if self._columns.end is None:
            return _between_points(self._path, rows, self._columns.unit)
        return _over_intervals(self._path, rows, self._columns.unit, is_genetic)


def _between_points(path: PathLike, rows: np.ndarray, unit: float | None) -> tuple[np.ndarray, np.ndarray]:
    positions, distances = rows.T
    if (falls := np.diff(distances) < 0).any():
        raise InputError(
            f"{path}: the distance in cM falls at position {positions[1:][falls][0]:.0f}; "
            "give the cumulative map of one contig"
        )
    positions, first = np.unique(positions, return_index=True)
    if len(positions) < 2 or distances[-1] == distances[0]:
        raise InputError(f"{path} needs at least two positions with different distances in cM")
    if unit is None and 1e6 * np.ptp(distances) / np.ptp(positions) < MIN_CENTIMORGANS_PER_MB:
        raise InputError(
            f"{path} spans only {np.ptp(distances):.3g} over {np.ptp(positions):,.0f} bases, which may be "
            "Morgans; give the columns the headings 'pos' and 'cM' or 'Morgans'"
        )
    return positions, (unit or CENTIMORGAN) * np.diff(distances[first]) / np.diff(positions)


def _over_intervals(
    path: PathLike, rows: np.ndarray, unit: float | None, is_genetic: bool
) -> tuple[np.ndarray, np.ndarray]:
    starts, ends, rates = rows.T
    bounds = rows[:, :2].reshape(-1)
    if (faults := np.diff(bounds) < 0).any() or rates.min() < 0 or bounds[0] == bounds[-1]:
        place = bounds[1:][faults][0] if faults.any() else starts[np.argmin(rates)]
        raise InputError(
            f"{path}: at {place:.0f} an interval overlaps, is reversed or has a negative rate; mend it"
        )
    if unit is None:
        mean = np.average(rates, weights=ends - starts)
        is_cumulative = len(rates) > 3 and (np.diff(rates) >= 0).all() and rates[-1] > rates[0]
        if mean > MAX_RATE_PER_BASE and (mean < MIN_CENTIMORGANS_PER_MB or is_cumulative or not is_genetic):
            raise InputError(
                f"{path}: cannot tell the unit of its last column, whose mean is {mean:.3g}; give the "
                "columns the headings 'start', 'end' and 'rate_per_bp' or 'cM/Mb'"
            )
        unit = 1.0 if mean <= MAX_RATE_PER_BASE else CENTIMORGAN_PER_MB
    with_gaps = np.column_stack([unit * rates, np.full(len(rates), np.nan)]).reshape(-1)[:-1]
    has_length = np.diff(bounds) > 0
    return np.append(bounds[:-1][has_length], bounds[-1]), with_gaps[has_length]


def _read_rows(path: PathLike) -> tuple[_Columns, dict[str, array.array]]:
    """Return the layout, and for each contig its rows of a position, maybe an end, and a value."""
    table, titles = Table(path, min_columns=3), []
    rows = iter(table)
    for number, cells in itertools.islice(rows, MAX_TITLE_ROWS + 1):  # noqa: B007 (used below)
        if sum(parse_decimal(cell) is not None for cell in cells) >= 2:
            break
        titles.append(cells)
    else:
        raise InputError(f"{path} is not a genetic map: it has no rows of positions and distances in cM")
    columns = (_named_columns(path, titles[-1], cells) if titles else None) or _unnamed_columns(path, cells)
    places = [columns.position] if columns.end is None else [columns.position, columns.end]
    kinds = (*((column, WHOLE) for column in places), (columns.value, DECIMAL))
    width = 1 + max(*places, columns.value, columns.contig or 0)
    rows_of: dict[str, array.array] = {}
    for line, row in itertools.chain([(number, cells)], rows):
        if titles and row == titles[-1]:
            continue  # the headings again, where the maps of several contigs were joined
        padded = row + [""] * width
        values = [
            *(parse_position(padded[column]) for column in places),
            parse_decimal(padded[columns.value]),
        ]
        if None in values or len(row) < width:
            raise InputError(
                f"{path}, line {line}: expected {width} columns with positions in whole bases and a "
                f"distance or a rate, but found {listed(row)}"
            )
        own = rows_of.setdefault("" if columns.contig is None else row[columns.contig], array.array("d"))
        own.extend(value or 0.0 for value in values)
        own.frombytes(table.take_alike(len(row), columns.contig, kinds).tobytes())
    return columns, rows_of


def _named_columns(path: PathLike, headings: list[str], row: list[str]) -> _Columns | None:
    if len(headings) != len(row):
        return None
    found: dict[str, tuple[int, float | None]] = {}
    for column, heading in enumerate(headings):
        kind, unit = _meaning(heading.lower())
        found.setdefault(kind, (column, unit))
    contig = found["contig"][0] if "contig" in found else None
    if "start" in found and "end" in found:
        if "rate" not in found:
            raise InputError(f"{path} has intervals but no rate; head that column 'cM/Mb' or 'rate_per_bp'")
        return _Columns(contig, found["start"][0], found["rate"][0], found["end"][0], found["rate"][1])
    if "position" in found and "distance" in found:
        return _Columns(contig, found["position"][0], found["distance"][0], None, found["distance"][1])
    return None


def _meaning(heading: str) -> tuple[str, float | None]:
    """Return what a column holds, and its unit if the heading gives one."""
    heading, unit = re.sub(r"(?<![a-z])c[ _.]m(?![a-z])", "cm", heading), None  # as R's janitor splits cM
    if "cm" in heading or "centim" in heading:
        unit = CENTIMORGAN
    elif re.search(r"morgan|(?<![a-z])m(?![a-z])", heading):
        unit = 1.0
    if per := re.search(r"(?:/|per|cm)[ _.]*(mb|kb|bp|base)", heading):
        bases = {"mb": 1e6, "kb": 1e3}.get(per[1], 1.0)
        return "rate", (unit or 1.0) / bases if unit or bases == 1 else None
    if re.search(r"rate|/|^(r|rec|recomb\w*|value|score)$", heading):
        return "rate", None
    if unit or re.search(r"map|gen(?!om)|^g_?pos", heading):
        return "distance", unit
    for kind, pattern in (
        ("start", "start|begin|left"),
        ("end", "end|stop|right"),
        ("position", "pos|bp"),
        ("contig", "chr|contig|scaffold"),
    ):
        if re.search(pattern, heading):
            return kind, None
    return "", None


def _unnamed_columns(path: PathLike, row: list[str]) -> _Columns:
    whole = [parse_position(cell) for cell in row]
    for column in range(2, len(row)) if len(row) == 4 and row[1].isdecimal() else ():
        # R writes round positions as 2e+05, but beside a plain position 2.0 is a rate or a distance.
        if not row[column].isdecimal() and (whole[column] or 0) < MAX_CENTIMORGANS:
            whole[column] = None
    start, end = whole[-3:-1] if len(row) in (3, 4) else (None, None)
    is_interval = start is not None and end is not None and end > start
    if len(row) == 4 and parse_position(row[1]) is None and whole[3] is not None:
        return _Columns(0, 3, 2)  # PLINK: contig, marker, cM, position
    if len(row) == 4 and is_interval:
        return _Columns(0, 1, 3, 2)  # bedGraph
    if len(row) == 4 and whole[1] is not None and not whole[3]:
        return _Columns(0, 1, 3, None, CENTIMORGAN)  # HapMap: contig, position, rate, cM
    if is_interval and (parse_decimal(row[2]) or 0) <= MAX_RATE_PER_BASE:
        return _Columns(None, 0, 2, 1)  # pyrho: start, end, rate per base
    raise InputError(
        f"{path}: cannot tell what its columns hold; give them the headings 'pos' and 'cM' for cumulative "
        "distances, or 'start', 'end' and 'cM/Mb' or 'rate_per_bp' for intervals"
    )
