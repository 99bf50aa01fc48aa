"""Rates along a contig: numbers, RateMap objects and genetic map files."""

import array
import logging
import math
import numbers
import os
from typing import Any, NamedTuple

import numpy as np
import tskit

from tsneural.data.formats import is_path
from tsneural.data.genome import contig_key, covered_before
from tsneural.data.tables import DECIMAL, WHOLE, Table, listed, parse_decimal, parse_position
from tsneural.errors import InputError, positive_number
from tsneural.files import PathLike

logger = logging.getLogger(__name__)

MIN_COVERED_FRACTION = 0.5
# Maps end a little short of the outermost sites; that is not worth a warning.
QUIET_COVERED_FRACTION = 0.99
CENTIMORGAN = 0.01
MAX_TITLE_ROWS = 20


class _Columns(NamedTuple):
    contig: int | None
    position: int
    centimorgans: int


def read_rate_map(
    rate: Any,
    *,
    sequence_length: float,
    contig: str = "",
    region: tuple[float, float] | None = None,
    name: str = "recombination_rate",
) -> tskit.RateMap:
    """Return a rate as a map of the whole contig, with no unknown part.

    Args:
        rate: a number per base and generation, a ``RateMap`` of tskit or msprime, or a genetic map's path.
        sequence_length: the contig's length in bases.
        contig: its name, which chooses among the contigs of a file.
        region: the ``(start, end)`` where the data lie, in bases. A map must cover half of it, and the
            rest takes the map's mean rate.
        name: what to call the rate in messages.

    Returns:
        A ``tskit.RateMap`` of ``[0, sequence_length)``, per base and generation.

    Example:
        >>> rates = tsneural.data.read_rate_map("chr20.gmap.gz", sequence_length=63e6, contig="20")
    """
    length = positive_number("sequence_length", sequence_length)
    if isinstance(rate, str) and not os.path.exists(rate) and (number := parse_decimal(rate)) is not None:
        rate = number
    if isinstance(rate, numbers.Real) and not isinstance(rate, bool):
        if not 0 <= float(rate) < math.inf:
            raise InputError(f"{name} must be finite and not negative, not {rate!r}")
        return tskit.RateMap(position=[0, length], rate=[float(rate)])
    if is_path(rate):
        name = os.fspath(rate)
        edges, rates = _read_map_file(rate, contig)
    elif hasattr(rate, "position") and hasattr(rate, "rate"):
        edges, rates = np.asarray(rate.position, float), np.asarray(rate.rate, float)
    else:
        raise InputError(f"{name} must be a number, a RateMap or the path of a map, not {rate!r}")
    if np.isinf(rates).any():
        raise InputError(f"{name} has an infinite rate")
    known = ~np.isnan(rates)
    intervals = np.column_stack([edges[:-1], edges[1:]])[known]
    _check_coverage(name, intervals, region or (0, length))
    mean = np.average(rates[known], weights=np.diff(edges)[known])
    padded = np.concatenate([[mean], np.where(known, rates, mean), [mean]])
    position = np.concatenate([[0], edges[(edges > 0) & (edges < length)], [length]])
    return tskit.RateMap(position=position, rate=padded[np.searchsorted(edges, position[:-1], side="right")])


def _check_coverage(name: str, intervals: np.ndarray, region: tuple[float, float]) -> None:
    start, end = region[0], max(region[1], region[0] + 1)
    covered = np.diff(covered_before(intervals, np.array([start, end])))[0] / (end - start)
    message = f"{name} covers {covered:.0%} of the data's positions, {start:,.0f} to {end:,.0f}"
    if covered < MIN_COVERED_FRACTION:
        raise InputError(f"{message}; give a map of this contig and assembly, a smaller region, or one rate")
    if covered < QUIET_COVERED_FRACTION:
        logger.warning("%s; the rest takes its mean rate", message)


def _read_map_file(path: PathLike, contig: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions of a contig's rows and the rates between them, from the cumulative column."""
    points: dict[str, array.array] = {}
    columns = None
    titles: list[list[str]] = []
    table = Table(path, min_columns=3)
    for number, cells in table:
        if columns is None:
            if sum(parse_decimal(cell) is not None for cell in cells) < 2:
                titles.append(cells)
                if len(titles) > MAX_TITLE_ROWS:
                    break
                continue
            columns = _named_columns(titles[-1], cells) if titles else None
            columns = columns or _unnamed_columns(path, cells)
            width = 1 + max(column for column in columns if column is not None)
        elif titles and cells == titles[-1]:
            continue  # the headings again, where the maps of several contigs were joined
        position = parse_position(cells[columns.position]) if len(cells) >= width else None
        distance = parse_decimal(cells[columns.centimorgans]) if position is not None else None
        if position is None or distance is None:
            raise InputError(
                f"{path}, line {number}: expected {width} columns with a position in whole bases and a "
                f"distance in cM, but found {listed(cells)}"
            )
        name = "" if columns.contig is None else cells[columns.contig]
        if name not in points:
            points[name] = array.array("d")
        points[name].extend((position, distance))
        kinds = ((columns.position, WHOLE), (columns.centimorgans, DECIMAL))
        points[name].frombytes(table.take_alike(len(cells), columns.contig, kinds).tobytes())
    positions, distances = np.array(_points_of(path, points, contig)).reshape(-1, 2).T
    if (np.diff(positions) <= 0).any():
        order = np.lexsort((distances, positions))
        positions, distances = positions[order], distances[order]
    if (falls := np.diff(distances) < 0).any():
        raise InputError(
            f"{path}: the distance in cM falls at position {positions[1:][falls][0]:.0f}; "
            "give the cumulative map of one contig"
        )
    positions, first = np.unique(positions, return_index=True)
    if len(positions) < 2 or distances[-1] == distances[0]:
        raise InputError(f"{path} needs at least two positions with different distances in cM")
    return positions, CENTIMORGAN * np.diff(distances[first]) / np.diff(positions)


def _named_columns(headings: list[str], row: list[str]) -> _Columns | None:
    if len(headings) != len(row):
        return None
    found: dict[str, int] = {}
    for column, heading in enumerate(heading.lower() for heading in headings):
        if "rate" in heading or "/" in heading:
            continue
        if "cm" in heading or "map" in heading or "gen" in heading:
            found.setdefault("centimorgans", column)
        elif "pos" in heading or "bp" in heading:
            found.setdefault("position", column)
        elif "chr" in heading or "contig" in heading:
            found.setdefault("contig", column)
    if "position" in found and "centimorgans" in found:
        return _Columns(found.get("contig"), found["position"], found["centimorgans"])
    return None


def _unnamed_columns(path: PathLike, row: list[str]) -> _Columns:
    if len(row) == 4 and parse_position(row[1]) is None and row[3].isdecimal():
        return _Columns(0, 3, 2)  # PLINK: contig, marker, cM, position
    if len(row) == 4 and row[1].isdecimal() and not (row[3].isdecimal() and int(row[3]) > 0):
        return _Columns(0, 1, 3)  # HapMap: contig, position, rate, cM
    raise InputError(
        f"{path}: cannot tell which columns hold positions and cumulative distances; "
        "give them the headings 'pos' and 'cM'"
    )


def _points_of(path: PathLike, points: dict[str, array.array], contig: str) -> array.array:
    if not points:
        raise InputError(f"{path} is not a genetic map: it has no rows of positions and distances in cM")
    if len(points) == 1 and (not contig or "" in points):
        return next(iter(points.values()))
    wanted = [contig_key(contig), *["23"] * (contig_key(contig) == "x")]  # PLINK and Eagle number X
    matches = [values for name, values in points.items() if contig_key(name) in wanted]
    if not matches:
        remedy = (
            f"the data are on {contig}; give its map" if contig else "give the data's contig as the region"
        )
        raise InputError(f"{path} maps {listed(points)}, but {remedy}")
    return sum(matches[1:], matches[0])
