"""Tree sequences as a source of records."""

import functools
import itertools
import os
import zipfile
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tskit

from tsneural.data.genome import Region
from tsneural.data.variants.records import (
    ABSENT,
    BASE,
    MAX_ALLELES,
    NOT_A_BASE,
    Records,
    Source,
    records_per_chunk,
)
from tsneural.data.variants.samples import group_individuals
from tsneural.errors import InputError
from tsneural.files import PathLike

NAME_KEYS = ("name", "variant_data_sample_id", "sample_id")
# Any state of a tree sequence counts as a base, since simulators name them freely.
_KINDS = np.array([BASE] * (MAX_ALLELES - 1) + [NOT_A_BASE], np.int8)


def load_trees(source: tskit.TreeSequence | PathLike) -> tskit.TreeSequence:
    """Return a tree sequence as it is, or load it from a file.

    Args:
        source: a tree sequence, or the path of a tskit or tszip file.

    Returns:
        A ``tskit.TreeSequence``.

    Example:
        >>> ts = tsneural.data.load_trees("chr20.tsz")
    """
    if isinstance(source, tskit.TreeSequence):
        return source
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"expected a tree sequence or its path, not {type(source).__name__}")
    load = tskit.load
    if zipfile.is_zipfile(source):
        import tszip  # slow to import, so only for the files that need it

        load = tszip.decompress
    try:
        return load(os.fspath(source))
    except MemoryError:
        raise
    except OSError as error:
        raise InputError(f"cannot read {source}: {error.strerror or error}") from None
    except Exception as error:  # tskit, tszip, zarr and their codecs share no base class
        raise InputError(
            f"{source} is not a tree sequence, or is truncated or damaged ({error or type(error).__name__})"
        ) from None


def group_samples(ts: tskit.TreeSequence) -> tuple[tuple[str, ...], list[list[int]]]:
    """Return the name and the sample nodes of each individual; a node without one stands alone."""
    groups: dict[int, list[int]] = {}
    owners = ts.nodes_individual
    for node in ts.samples().tolist():
        groups.setdefault(int(owners[node]) if owners[node] != tskit.NULL else -1 - node, []).append(node)
    names = [_name(ts.individual(owner).metadata) if owner >= 0 else None for owner in groups]
    if None in names or len(set(names)) < len(names):
        # As in the VCF that tskit writes, which numbers individuals by their rows.
        spare = itertools.count(ts.num_individuals)
        names = [f"tsk_{owner if owner >= 0 else next(spare)}" for owner in groups]
    return tuple(map(str, names)), list(groups.values())


def _name(metadata: Any) -> str | None:
    if not isinstance(metadata, dict):
        return None
    return next((str(metadata[key]) for key in NAME_KEYS if metadata.get(key) is not None), None)


def _population_name(ts: tskit.TreeSequence, population: int) -> str:
    if population == tskit.NULL:
        return "unassigned"
    return _name(ts.population(population).metadata) or f"pop_{population}"


def _record(ts: tskit.TreeSequence) -> dict[str, Any]:
    """Return what Mainspring recorded of its inference, which is nothing for other trees."""
    record = ts.metadata.get("tsneural") if isinstance(ts.metadata, dict) else None
    return record if isinstance(record, dict) else {}


def _guessed_share(ts: tskit.TreeSequence) -> float:
    given = _record(ts).get("polarised")
    return 1.0 - given if isinstance(given, int | float) and 0 <= given <= 1 else 0.0


def coordinates_of(ts: tskit.TreeSequence) -> tuple[str, int]:
    """Return the contig's name, or "", and the position of its first base.

    Trees that were inferred from a VCF keep its positions, which count from 1.
    """
    record = _record(ts)
    if isinstance(contig := record.get("contig"), str):
        return contig, int(bool(record.get("first_base", contig)))
    metadata = ts.individual(0).metadata if ts.num_individuals else None
    return "", int(isinstance(metadata, dict) and "variant_data_sample_id" in metadata)  # tsinfer's


def open_trees(ts: tskit.TreeSequence, name: str) -> Source:
    names, nodes = group_samples(ts)
    first_nodes = np.array([group[0] for group in nodes], dtype=int)
    populations = ts.nodes_population[first_nodes].tolist()
    deme_of = {population: _population_name(ts, population) for population in set(populations)}
    contig, first_base = coordinates_of(ts)
    return Source(
        name,
        names,
        functools.partial(_read, ts, contig, nodes),
        "the tree sequence",
        {contig: ts.sequence_length},
        first_base=first_base,
        demes=None if set(populations) == {tskit.NULL} else tuple(map(deme_of.__getitem__, populations)),
        times=tuple(ts.nodes_time[first_nodes].tolist()),
        time_units=ts.time_units,
        guessed_share=_guessed_share(ts),
    )


def sample_nodes_by_deme(
    ts: tskit.TreeSequence, demes_of_samples: Any = None, *, pop_ids: Sequence[str] | None = None
) -> list[tuple[str, float, np.ndarray]]:
    """Return the sample nodes of each group that a spectrum would give an axis.

    Args:
        ts: the tree sequence.
        demes_of_samples: a sample-to-deme table or dict. By default the populations are the demes.
        pop_ids: the demes to use, in order.

    Returns:
        A list of (deme, time in generations, nodes). The deme is "" if nothing names one.

    Example:
        >>> [(deme, time, nodes)] = tsneural.data.sample_nodes_by_deme(ts, pop_ids=["CEU"])
    """
    _, nodes = group_samples(ts)
    groups, _ = group_individuals(open_trees(ts, "the tree sequence"), demes_of_samples, pop_ids)
    return [(deme, time, np.concatenate([nodes[i] for i in members])) for deme, time, members in groups]


def _read(
    ts: tskit.TreeSequence, contig: str, nodes: list[list[int]], chosen: np.ndarray, region: Region
) -> Iterator[Records]:
    ploidy = np.array([len(nodes[i]) for i in chosen])
    is_present = np.arange(ploidy.max()) < ploidy[:, None]
    variant = tskit.Variant(ts, samples=np.concatenate([nodes[i] for i in chosen]))
    positions = ts.sites_position
    first, last = np.searchsorted(positions, [region.start, region.end]).tolist()
    step = records_per_chunk(is_present.size)
    for start in range(first, last, step):
        size = min(step, last - start)
        alleles, genotypes = _decode(variant, range(start, start + size))
        calls = np.full((size, *is_present.shape), ABSENT, np.int8)
        calls[:, is_present] = genotypes
        yield Records(
            [contig],
            np.zeros(1, int),
            positions[start : start + size],
            np.ones(size, bool),
            alleles,
            np.tile(_KINDS, (size, 1)),
            np.zeros(size, np.int8),
            calls,
            np.zeros((size, len(chosen)), bool),
        )


def _decode(variant: tskit.Variant, sites: range) -> tuple[np.ndarray, np.ndarray]:
    """Return the alleles and the genotypes of consecutive sites."""
    genotypes = np.empty((len(sites), len(variant.samples)), np.int32)
    distinct: dict[tuple, int] = {}  # lists of alleles are few, and slow to put in an array
    indices = []
    for row, site in enumerate(sites):
        variant.decode(site)
        genotypes[row] = variant.genotypes
        indices.append(distinct.setdefault(variant.alleles, len(distinct)))
    padded = [[state or "" for state in (*states, *[""] * MAX_ALLELES)[:MAX_ALLELES]] for states in distinct]
    return np.array(padded)[indices], np.minimum(genotypes, MAX_ALLELES - 1)
