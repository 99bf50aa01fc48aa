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
from tsneural.data.variants.haps import open_haps
from tsneural.data.variants.records import Records, Source
from tsneural.data.variants.samples import index_of
from tsneural.data.variants.snp_table import open_snp_table
from tsneural.data.variants.sorting import in_order
from tsneural.data.variants.vcf import open_vcf
from tsneural.errors import InputError


def open_source(source: Any, *, effects: bool = False) -> Source:
    """Open a path or a list of them, a tree sequence, a Zarr group or a pair of genotypes and positions.

    With ``effects`` the records say what each allele does to a protein.
    """
    if isinstance(source, Source):
        return source
    if isinstance(source, tuple | list) and source and all(map(is_path, source)):
        return _joined([open_source(path, effects=effects) for path in source])
    kind = format_of(source) if is_path(source) else None
    if effects and kind not in (Format.VCF, Format.BCF):
        raise InputError(
            "annotations are read from VCF and BCF files; for other data give the sites as a BED file"
        )
    tskit = sys.modules.get("tskit")  # not imported for the sake of a VCF
    if kind is Format.TREES or (tskit and isinstance(source, tskit.TreeSequence)):
        from tsneural.data.variants.trees import load_trees, open_trees

        return open_trees(load_trees(source), os.fspath(source) if kind else "the tree sequence")
    if kind is Format.ZARR or hasattr(source, "array_keys"):
        return open_zarr(source)
    if kind is Format.HAPS:
        return open_haps(os.fspath(source))
    if kind is Format.SNP_TABLE:
        return open_snp_table(os.fspath(source))
    if kind:
        return open_vcf(os.fspath(source), binary=kind is Format.BCF, effects=effects)
    if isinstance(source, tuple | list) and len(source) == 2:
        return open_matrix(*source)
    raise InputError(
        "the variants must be a VCF, BCF, VCF Zarr, .haps file or tree sequence, or a pair "
        f"(genotypes, positions), not {type(source).__name__}"
    )


def _joined(parts: list[Source]) -> Source:
    """Return files with the same samples, usually one for each chromosome, as one source."""
    if len(parts) == 1:
        return parts[0]
    if any(part.first_base == 0 or "" in part.contig_lengths or not part.has_individuals for part in parts):
        raise InputError(
            "several inputs must name their contigs; give one tree sequence or SNP table at a time"
        )
    return replace(
        parts[0],
        name=f"{parts[0].name} and the files after it",
        read=functools.partial(_read_in_turn, parts),
        contig_lengths={name: length for part in parts for name, length in part.contig_lengths.items()},
        guessed_share=sum(part.guessed_share for part in parts) / len(parts),
        parts=tuple(parts),
    )


def sorted_source(source: Source) -> Source:
    """Return a source whose records come in order. Each file is sorted alone, so an overlap still shows."""
    if source.parts:
        return replace(_joined([sorted_source(part) for part in source.parts]), unsorted=source)
    return replace(
        source,
        read=lambda chosen, region: in_order(source.read(chosen, region), source.name),
        unsorted=source,
    )


def _read_in_turn(parts: list[Source], chosen: np.ndarray, region: Region) -> Iterator[Records]:
    names = [parts[0].individuals[i] for i in chosen]
    columns = [index_of(part, names, parts[0].name) for part in parts]
    for part, indices in zip(parts, columns, strict=True):
        yield from part.read(indices, region)
