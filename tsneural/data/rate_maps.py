"""Rates along a contig: numbers, RateMap objects and genetic map files."""

import logging
import math
import numbers
import os
from typing import Any

import numpy as np
import tskit

from tsneural.data.formats import is_path
from tsneural.data.genome import covered_before
from tsneural.data.map_files import MapFile
from tsneural.data.tables import parse_decimal
from tsneural.errors import InputError, positive_number

logger = logging.getLogger(__name__)

MIN_COVERED_FRACTION = 0.5
# Maps end a little short of the outermost sites; that is not worth a warning.
QUIET_COVERED_FRACTION = 0.99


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
        edges, rates = MapFile(rate).rates_on(contig, is_genetic=name != "mutation_rate")
        name = os.fspath(rate)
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
