"""Opening whatever holds variants."""

import functools
import os
import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from tsneural.data.formats import Format, format_of, is_path
from tsneural.data.genome import Region
from tsneural.data.variants.arrays import open_matrix, open_zarr
from tsneural.data.variants.records import Records, Source
from tsneural.data.variants.samples import index_of
from tsneural.data.variants.vcf import open_vcf
from tsneural.errors import InputError


def open_source(source: Any) -> Source:
    """Open a path or a list of them, a tree sequence, a Zarr group or a pair of genotypes and positions."""
    kind = format_of(source) if is_path(source) else None
    tskit = sys.modules.get("tskit")  # not imported for the sake of a VCF
    if kind is Format.TREES or (tskit and isinstance(source, tskit.TreeSequence)):
        from tsneural.data.variants.trees import load_trees, open_trees

        return open_trees(load_trees(source), os.fspath(source) if kind else "the tree sequence")
    if kind is Format.ZARR or hasattr(source, "array_keys"):
        return open_zarr(source)
    if kind:
        return open_vcf(os.fspath(source), binary=kind is Format.BCF)
    if isinstance(source, tuple | list) and source and all(map(is_path, source)):
        return _joined([open_source(path) for path in source])
    if isinstance(source, tuple | list) and len(source) == 2:
        return open_matrix(*source)
    raise InputError(
        "the variants must be a VCF, BCF, VCF Zarr or tree sequence, or a pair (genotypes, positions), "
        f"not {type(source).__name__}"
    )


def _joined(parts: list[Source]) -> Source:
    """Return files with the same samples, usually one for each chromosome, as one source."""
    if len(parts) == 1:
        return parts[0]
    if any(part.first_base == 0 for part in parts):
        raise InputError("several inputs must all be VCF, BCF or VCF Zarr; give one tree sequence at a time")
    return replace(
        parts[0],
        name=f"{parts[0].name} and the files after it",
        read=functools.partial(_read_in_turn, parts),
        contig_lengths={name: length for part in parts for name, length in part.contig_lengths.items()},
    )


def _read_in_turn(parts: list[Source], chosen: np.ndarray, region: Region) -> Iterator[Records]:
    names = [parts[0].individuals[i] for i in chosen]
    columns = [index_of(part, names, parts[0].name) for part in parts]
    for part, indices in zip(parts, columns, strict=True):
        yield from part.read(indices, region)
