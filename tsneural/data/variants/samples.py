"""Choosing individuals, and grouping them by deme."""

import os
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tsneural.data.formats import is_path
from tsneural.data.tables import Table, listed
from tsneural.data.variants.records import Source
from tsneural.data.variants.sample_table import SAMPLE_HEADING, is_heading, read_sample_table
from tsneural.errors import InputError
from tsneural.files import PathLike

# What tskit calls units that are, or are by custom, generations.
GENERATIONS = ("generations", "ticks", "unknown")


class SampleGroup(NamedTuple):
    """The individuals sampled from one deme at one time."""

    deme: str  # "" if the data name none
    time: float  # generations
    individuals: np.ndarray


def choose_individuals(source: Source, samples: Any) -> np.ndarray:
    """Return the indices of a list of names, of ``"a,b,c"``, of a file of names, or of all for None."""
    if samples is None:
        return index_of(source, source.individuals, source.name)
    if is_path(samples) and os.path.isfile(samples):
        return index_of(source, _read_list(samples, set(source.individuals)), os.fspath(samples))
    if isinstance(samples, os.PathLike):
        raise InputError(f"cannot read the sample list {samples}: there is no such file")
    if isinstance(samples, str):
        names = [name.strip() for name in samples.split(",") if name.strip()]
        return index_of(source, names, "the sample list (which is not the name of a file)")
    if not isinstance(samples, Iterable):
        raise InputError(f"samples must be a list of names or a file of them, not {samples!r}")
    return index_of(source, [str(name) for name in samples], "the sample list")


def index_of(source: Source, names: Sequence[str], origin: str, remedy: str = "leave them out") -> np.ndarray:
    """Return where each name stands among the source's individuals."""
    counts = Counter(source.individuals)
    if unknown := [name for name in names if name not in counts]:
        raise InputError(
            f"{origin} names {listed(unknown)}, which {source.name} lacks (it has "
            f"{listed(source.individuals, 3)}); correct the names or {remedy}"
        )
    if repeated := [name for name, count in Counter(names).items() if count > 1 or counts[name] > 1]:
        raise InputError(f"the samples {listed(repeated)} are named more than once; give each its own name")
    if not names:
        raise InputError(f"{origin} has no samples")
    places = {name: i for i, name in enumerate(source.individuals)}
    return np.array([places[name] for name in names])


def _read_list(path: PathLike, known: set[str]) -> list[str]:
    names: list[str] = []
    for _, cells in Table(path, min_columns=1):
        name = next((cell for cell in [*cells, *cells[0].split()] if cell in known), None)
        is_title = name is None and (" " in cells[0] or is_heading(cells[0], SAMPLE_HEADING))
        if names or not is_title:
            names.append(name or cells[0])
    return names


def group_individuals(
    source: Source, table: Any, pop_ids: Sequence[str] | None, ignore_absent: bool = False
) -> tuple[list[SampleGroup], list[str]]:
    """Return the individuals by deme and time, and the samples that ``ignore_absent`` left out.

    Demes are in the order of ``pop_ids`` or else of the table. ``table`` is a file, a dict from sample to
    deme or from deme to samples, or None for the source's own.
    """
    if table is not None and not source.has_individuals:
        raise InputError(
            f"{source.name} has counts by deme and no samples; choose demes with pop_ids (--pop-ids)"
        )
    origin = os.fspath(table) if is_path(table) else source.name if table is None else "the sample table"
    if table is not None:
        pairs = read_sample_table(table, source) if is_path(table) else _pairs(table)
    elif source.demes:
        pairs = list(zip(source.individuals, source.demes, strict=True))
    elif len(pop_ids or ()) > 1:
        raise InputError(
            f"{origin} does not say which samples belong to {listed(pop_ids or ())}; give a table"
        )
    else:
        pairs = [(name, pop_ids[0] if pop_ids else "") for name in source.individuals]
    members: dict[str, list[str]] = {}
    for sample, deme in pairs if table is None else dict.fromkeys(pairs):
        members.setdefault(deme, []).append(sample)
    spellings = Counter(map(_plain_spelling, members))
    if is_path(table) and (alike := [deme for deme in members if spellings[_plain_spelling(deme)] > 1]):
        raise InputError(
            f"{origin} has demes that are spelt nearly alike, {listed(alike)}; spell them one way"
        )
    if unknown := [deme for deme in pop_ids or () if deme not in members]:
        raise InputError(f"{origin} has no deme {listed(unknown)}; its demes are {listed(members)}")
    members = {deme: members[deme] for deme in pop_ids or members}
    known = set(source.individuals)
    absent = [sample for samples in members.values() for sample in samples if sample not in known]
    if ignore_absent:
        members = {
            deme: [sample for sample in samples if sample in known] for deme, samples in members.items()
        }
        if empty := [deme for deme, samples in members.items() if not samples]:
            raise InputError(
                f"{source.name} has no sample of {listed(empty)}; choose the other demes (--pop-ids)"
            )
    names = [sample for samples in members.values() for sample in samples]
    indices = index_of(source, names, origin, "pass ignore_absent=True (--ignore-absent)")
    times = np.array(source.times) if source.times else np.zeros(len(source.individuals))
    if times[indices].any() and source.time_units not in GENERATIONS:
        raise InputError(f"{source.name} dates its samples in {source.time_units}; rescale it to generations")
    ends = np.cumsum([len(samples) for samples in members.values()])
    groups = [
        SampleGroup(deme, time, individuals[times[individuals] == time])
        for deme, individuals in zip(members, np.split(indices, ends[:-1]), strict=True)
        for time in np.unique(times[individuals]).tolist()
    ]
    return groups, absent


def _plain_spelling(deme: str) -> str:
    return unicodedata.normalize("NFKC", deme).casefold().strip(" .,;:")


def _pairs(table: Any) -> list[tuple[str, str]]:
    if not isinstance(table, Mapping):
        raise InputError("the sample table must be a file, or a dict from each sample's name to its deme")
    if all(isinstance(value, Iterable) and not isinstance(value, str) for value in table.values()):
        return [(str(sample), str(deme)) for deme, samples in table.items() for sample in samples]
    return [(str(sample), str(deme)) for sample, deme in table.items()]
