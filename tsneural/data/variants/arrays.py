"""Genotype matrices and VCF Zarr stores as sources of records."""

import contextlib
import functools
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from tsneural.data.formats import is_path
from tsneural.data.genome import Region
from tsneural.data.variants.records import (
    ABSENT,
    BASE,
    MAX_ALLELES,
    MISSING,
    Records,
    Source,
    describe_letters,
    letters_of,
    records_per_chunk,
)
from tsneural.errors import InputError
from tsneural.optional import import_extra

ANCESTRAL_ARRAYS = ("variant_AA", "ancestral_state", "variant_ancestral_state", "variant_ancestral_allele")
MIN_SNPS_TO_MISS = 10


def open_matrix(genotypes: Any, positions: Any) -> Source:
    """Open allele codes by site and haplotype, or by site, individual and copy. Negative is missing."""
    try:
        genotypes = np.ma.filled(genotypes.astype(int), MISSING) if np.ma.isMA(genotypes) else genotypes
        calls, places = np.asarray(genotypes), np.asarray(positions, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"genotypes and positions must be arrays of numbers: {error}") from None
    if calls.ndim not in (2, 3) or places.shape != calls.shape[:1] or not calls.size:
        raise InputError(
            f"genotypes of shape {calls.shape} do not go with positions of shape {places.shape}; "
            "give one row for each site and one column for each haplotype"
        )
    if calls.dtype.kind not in "biu":
        raise InputError(f"genotypes must be integers, with -1 for a missing call, not {calls.dtype}")
    if not (np.isfinite(places) & (places >= 0)).all():
        raise InputError("positions must be finite and not negative")
    calls = calls.reshape(*calls.shape[:2], -1)
    names = tuple(str(i) for i in range(calls.shape[1]))
    return Source("the genotype matrix", names, functools.partial(_read_matrix, calls, places), "", {}, 0)


def _read_matrix(calls: np.ndarray, places: np.ndarray, chosen: np.ndarray, _: Region) -> Iterator[Records]:
    step = records_per_chunk(calls[0].size)
    for start in range(0, len(places), step):
        chunk = calls[start : start + step, chosen]
        size = len(chunk)
        yield Records(
            [""],
            np.zeros(1, int),
            places[start : start + step],
            np.ones(size, bool),
            np.broadcast_to(np.arange(MAX_ALLELES).astype("U1"), (size, MAX_ALLELES)),
            np.full((size, MAX_ALLELES), BASE, np.int8),
            np.full(size, MISSING, np.int8),
            np.clip(chunk.astype(int), MISSING, MAX_ALLELES - 1).astype(np.int8, order="C"),
            np.zeros(chunk.shape[:2], bool),
        )


@contextlib.contextmanager
def _zarr_errors(name: str) -> Iterator[None]:
    try:
        yield
    except InputError, MemoryError:
        raise
    except Exception as error:  # zarr and its codecs share no base class
        raise InputError(f"cannot read {name} as VCF Zarr: {error!r}; convert the VCF again") from None


def open_zarr(store: Any) -> Source:
    """Open a VCF Zarr store from its path or its open group."""
    zarr = import_extra("zarr", extra="zarr")
    name = os.fspath(store) if is_path(store) else "the Zarr group"
    with _zarr_errors(name):
        group = store
        if is_path(store):
            path = os.path.abspath(store)
            group = zarr.open_group(
                path if os.path.isdir(path) else zarr.storage.ZipStore(path, mode="r"), mode="r"
            )
        for array in ("call_genotype", "variant_position", "variant_allele", "sample_id"):
            if array not in group:
                raise InputError(f"{name} is not VCF Zarr with genotypes: it has no {array} array")
        contigs = _strings(_load(group, "contig_id")).tolist() if "contig_id" in group else []
        lengths = _load(group, "contig_length") if "contig_length" in group else np.zeros(len(contigs))
        ancestral = next((array for array in ANCESTRAL_ARRAYS if array in group), "")
        return Source(
            name,
            tuple(_strings(_load(group, "sample_id")).tolist()),
            functools.partial(_read_zarr, group, name, contigs, ancestral),
            ancestral,
            {contig: max(0.0, float(length)) for contig, length in zip(contigs, lengths, strict=True)},
        )


def _load(group: Any, name: str, *selection: Any) -> np.ndarray:
    return group[name].oindex[selection or slice(None)]


def _read_zarr(
    group: Any, name: str, contigs: list[str], ancestral: str, chosen: np.ndarray, region: Region
) -> Iterator[Records]:
    wanted = np.array([region.holds_contig(contig) for contig in contigs] or [True])
    with _zarr_errors(name):
        genotypes = group["call_genotype"]
        # Whole chunks, and many at once, since each request to zarr is slow.
        step = genotypes.chunks[0] * max(1, records_per_chunk(2 * len(chosen)) // genotypes.chunks[0])
        for start in range(0, genotypes.shape[0], step):
            rows = slice(start, start + step)
            positions = _load(group, "variant_position", rows).astype(float)
            contig = _load(group, "variant_contig", rows) if contigs else np.zeros(len(positions), int)
            if not (wanted[contig] & (positions >= region.start) & (positions < region.end)).any():
                continue
            calls = np.clip(_load(group, "call_genotype", rows, chosen), ABSENT, MAX_ALLELES - 1)
            unphased = np.ones(calls.shape[:2], bool)  # the format's default
            if "call_genotype_phased" in group:
                unphased = ~_load(group, "call_genotype_phased", rows, chosen).astype(bool)
            letters = np.zeros((len(positions), MAX_ALLELES), np.uint8)
            texts = _load(group, "variant_allele", rows)[:, : MAX_ALLELES - 1]
            alleles = letters_of(texts)
            letters[:, : alleles.shape[1]] = alleles
            _check_chunks(name, genotypes, calls, letters)
            states = (
                letters_of(_load(group, ancestral, rows)) if ancestral else np.zeros(len(calls), np.uint8)
            )
            run_starts = np.flatnonzero(np.diff(contig, prepend=-1))
            yield Records(
                [contigs[i] if contigs else "" for i in contig[run_starts]],
                run_starts,
                positions,
                _passed(group, rows, len(positions)),
                *describe_letters(letters, states.reshape(len(positions), -1)[:, 0]),
                calls.astype(np.int8, order="C"),
                np.ascontiguousarray(unphased),
                _no_reads(group, rows, chosen, unphased | (calls[:, :, 1:] == ABSENT).all(axis=2)),
                _reference_span(group, rows, texts),
            )


def _no_reads(group: Any, rows: slice, chosen: np.ndarray, lacks_phase: np.ndarray) -> np.ndarray | None:
    depths = [name for name in ("call_DP", "call_AD") if name in group]
    if not depths or any(f"call_{key}" in group for key in ("DS", "GP", "HDS")):
        return None
    most = [_load(group, name, rows, chosen).reshape(*lacks_phase.shape, -1).max(axis=2) for name in depths]
    return lacks_phase & (np.max(most, axis=0) == 0)


def _reference_span(group: Any, rows: slice, alleles: np.ndarray) -> np.ndarray:
    is_reference = np.isin(_strings(alleles[:, 1:2]), ("", ".", "<*>", "<NON_REF>")).all(axis=1)
    lengths = _load(group, "variant_length", rows) if "variant_length" in group else 1
    return is_reference * np.maximum(lengths, 1, dtype=np.int64)


def _check_chunks(name: str, genotypes: Any, calls: np.ndarray, letters: np.ndarray) -> None:
    """Refuse a partial copy. A lost chunk reads as zeros, though its records list alternate alleles."""
    starts = np.arange(0, len(calls), genotypes.chunks[0])
    is_blank = ~np.logical_or.reduceat(calls.any(axis=(1, 2)), starts)
    num_snps = np.add.reduceat((letters[:, 1] != 0).astype(int), starts)
    if (
        is_blank & (num_snps >= MIN_SNPS_TO_MISS)
    ).any() and genotypes.nchunks_initialized < genotypes.nchunks:
        raise InputError(f"{name} is truncated: it lacks chunks of call_genotype; copy or convert it again")


def _passed(group: Any, rows: slice, size: int) -> np.ndarray:
    if "variant_filter" not in group or "filter_id" not in group:
        return np.ones(size, bool)
    is_failure = _strings(_load(group, "filter_id")) != "PASS"
    return np.logical_not(_load(group, "variant_filter", rows)[:, is_failure].any(axis=1))


def _strings(values: np.ndarray) -> np.ndarray:
    return np.array(values.tolist(), dtype=str)
