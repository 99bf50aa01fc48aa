"""Spectra from files and objects, and back to files."""

import logging
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tsneural.data.formats import Format, format_of, is_path
from tsneural.data.genome import RegionLike
from tsneural.data.spectra.carrier import origin_of
from tsneural.data.spectra.edits import restored
from tsneural.data.spectra.files import format_spectrum, parse_spectrum_file
from tsneural.data.spectra.observed import (
    MAX_BLOCK_ENTRIES,
    Observed,
    beyond_half,
    checked,
    cleared,
    corners,
    fold,
    halved,
    noting,
    parse_pop_ids,
    parse_sizes,
    project,
    with_axes,
)
from tsneural.data.spectra.repair import doubled_axes, inspected, without_counts
from tsneural.data.tables import listed
from tsneural.errors import InputError
from tsneural.files import PathLike, atomic_path, refuse_overwrite

logger = logging.getLogger(__name__)

SPECTRUM_SUFFIXES = (".fs", ".sfs", ".obs", ".fs.gz", ".sfs.gz", ".obs.gz")
# An unfolded spectrum with this many sites has some in its upper half.
SITES_TO_DOUBT_UNFOLDED = 200


def read_sfs(
    path: PathLike,
    *,
    pop_ids: Any = None,
    sample_sizes: Any = None,
    folded: bool | None = None,
    min_allele_count: int | None = None,
    inbred: bool | None = None,
    mask_counts: Any = None,
) -> Any:
    """Return the spectrum in a file.

    Args:
        path: a dadi or moments ``.fs``, fastsimcoal ``.obs`` or realSFS file.
        pop_ids: names for unnamed axes, or the named axes to keep, in order.
        sample_sizes: genomes in each deme, which give a realSFS file its shape.
        folded: True folds the spectrum; False says that the file is unfolded.
        min_allele_count: the least minor allele count that a filter left in the data; 1 for no filter.
        inbred: whether each individual is one genome, counted twice. By default the spectrum is
            inspected for this and for a filter.
        mask_counts: minor allele counts to mask, such as ``[1]`` for singletons.

    Returns:
        A ``moments.Spectrum``. It remembers the file's retained fraction, sample times and blocks, so
        that a fit to it is the fit to the file.

    Example:
        >>> spectrum = tsneural.read_sfs("two_demes.sfs", pop_ids=["A", "B"], sample_sizes=[20, 16])
    """
    if not is_path(path):
        raise InputError(f"read_sfs takes the path of a file, not {type(path).__name__}")
    if format_of(path) is not Format.OTHER:
        raise InputError(f"{path} holds variants, not a spectrum; use build_sfs or 'tsneural sfs'")
    observed = _load_spectrum(path, parse_pop_ids(pop_ids), sample_sizes, folded, min_allele_count, inbred)
    return _announced(without_counts(observed, mask_counts), path).spectrum


def write_sfs(data: Any, path: PathLike, *, overwrite: bool = False) -> None:
    """Write a spectrum in the format of dadi and moments.

    Args:
        data: a ``Spectrum``, an array of counts, or the result of ``build_sfs``, whose blocks are kept.
        path: the file to write.
        overwrite: replace the file if it exists.

    Returns:
        None.

    Example:
        >>> tsneural.write_sfs(tsneural.build_sfs("calls.vcf.gz"), "calls.fs")
    """
    if os.fspath(path).lower().endswith(".gz"):
        raise InputError(f"dadi and moments cannot read a gzipped spectrum; name {path} without .gz")
    refuse_overwrite(path, overwrite)
    lines = format_spectrum(_from_object(data))
    with atomic_path(path) as partial, open(partial, "w", encoding="utf-8", newline="\n") as stream:
        stream.writelines(f"{line}\n" for line in lines)


def load_observed(
    data: Any,
    *,
    demes_of_samples: Any = None,
    projection: Any = None,
    mask: Any = None,
    region: RegionLike = None,
    ancestral: str = "given",
    folded: bool | None = None,
    pop_ids: Any = None,
    sample_sizes: Any = None,
    num_blocks: int | None = None,
    sites: Any = None,
    mask_counts: Any = None,
    min_allele_count: int | None = None,
    inbred: bool | None = None,
    require_reads: bool | None = None,
    all_sites: bool | None = None,
    ignore_absent: bool = False,
    keep_masked: bool = False,
    progress: bool = False,
) -> Observed:
    """Return any data as a spectrum that is ready to fit.

    Args:
        data: a ``Spectrum``, a spectrum file, an ``Observed``, or any source of ``build_sfs``.
        demes_of_samples: for variants, a sample-to-deme table or dict.
        projection: genomes to draw from each deme.
        mask: for variants, a BED file or rows of ``[start, end)`` to leave out.
        region: for variants, a contig or a part of one.
        ancestral: for variants, ``"given"``, ``"ref"`` or ``"unknown"``.
        folded: True folds the spectrum; False says that it is unfolded.
        pop_ids: the demes to use, in order, or names for unnamed axes.
        sample_sizes: genomes in each deme, which give a realSFS file its shape.
        num_blocks: for variants, the genomic blocks to keep.
        sites: for variants, a class of coding SNPs or a BED file, as in ``build_sfs``.
        mask_counts: minor allele counts to mask, such as ``[1]`` for singletons.
        min_allele_count: the least minor allele count that a filter left in the data; 1 for no filter.
        inbred: whether each individual is one genome, written as a homozygote.
        require_reads: for variants, whether a call of ``0/0`` without reads is missing.
        all_sites: for variants, whether the records give the sequence length. By default the data are
            inspected for each of these four.
        ignore_absent: for variants, go on without the samples of the table that the data lack.
        keep_masked: keep the counts under the mask, in place of zeros.
        progress: count the SNPs read, on standard error.

    Returns:
        An ``Observed``.

    Example:
        >>> observed = tsneural.data.load_observed("calls.fs", projection=10, folded=True)
    """
    for_variants = {
        "demes_of_samples": demes_of_samples,
        "mask": mask,
        "region": region,
        "num_blocks": num_blocks,
        "sites": sites,
        "require_reads": require_reads,
        "all_sites": all_sites,
    }
    is_spectrum = (
        format_of(data) is Format.OTHER if is_path(data) else isinstance(data, Observed | np.ndarray)
    )
    if not is_spectrum:
        from tsneural.data.spectra.build import build_sfs

        if sample_sizes is not None:
            raise InputError("sample_sizes gives the shape of a realSFS file; for variants give projection")
        observed = build_sfs(
            data,
            **for_variants,
            projection=projection,
            ancestral=ancestral,
            folded=folded,
            pop_ids=pop_ids,
            mask_counts=mask_counts,
            min_allele_count=min_allele_count,
            inbred=inbred,
            ignore_absent=ignore_absent,
            progress=progress,
        )
        return observed if keep_masked else cleared(observed)
    unusable = [option for option, value in for_variants.items() if value is not None]
    if unusable := unusable + ["ancestral"] * (ancestral != "given") + ["ignore_absent"] * ignore_absent:
        raise InputError(
            f"{listed(unusable)} can be applied to variants, but the data are already a spectrum"
        )
    observed = _load_spectrum(data, parse_pop_ids(pop_ids), sample_sizes, folded, min_allele_count, inbred)
    if projection is not None:
        observed = project(
            observed, parse_sizes("projection", projection, observed.pop_ids, observed.values.ndim)
        )
    observed = without_counts(observed, mask_counts)
    if not observed.values[~observed.mask].any():
        raise InputError(f"{_name_of(data)} has no variable site outside its mask")
    return _announced(observed if keep_masked else cleared(observed), data)


def _announced(observed: Observed, data: Any) -> Observed:
    """Log the findings that the caller has not been told of."""
    earlier = data if isinstance(data, Observed) else origin_of(data)
    for line in observed.findings:
        if earlier is None or line not in earlier.findings:
            logger.warning("%s", line)
    return observed


def read_bootstraps(bootstraps: Any, like: Observed) -> np.ndarray:
    """Return bootstrap replicates, projected, folded and masked to agree with the data.

    Args:
        bootstraps: a folder, a file, or a list of files or spectra. Axes are matched by name.
        like: the data.

    Returns:
        An array by replicate and then by entry, with zeros under the data's mask.

    Example:
        >>> replicates = tsneural.data.read_bootstraps("bootstraps", tsneural.data.load_observed("calls.fs"))
    """
    if is_path(bootstraps) and os.path.isdir(bootstraps):
        files = [path for path in sorted(Path(bootstraps).iterdir()) if not path.name.startswith(".")]
        items: Any = [path for path in files if path.name.lower().endswith(SPECTRUM_SUFFIXES)]
    else:
        items = [bootstraps] if is_path(bootstraps) or not isinstance(bootstraps, Iterable) else bootstraps
    replicates, is_masked = [], np.zeros(like.mask.shape, bool)
    for item in items:
        name = _name_of(item)
        spectra = (
            _read_file(item, None, like.sample_sizes, None)[0]
            if is_path(item)
            else [_from_object(item, remember=False)]
        )
        for spectrum in spectra:
            replicate = _arranged_like(like, spectrum, name)
            replicates.append(np.where(like.mask, 0.0, replicate.values))
            is_masked |= replicate.mask & ~like.mask
        if len(replicates) * like.values.size > 4 * MAX_BLOCK_ENTRIES:
            raise InputError(f"the bootstraps have over {4 * MAX_BLOCK_ENTRIES:,} entries in all; give fewer")
    if len(replicates) < 2:
        raise InputError(
            f"found {len(replicates)} bootstrap spectra; give a folder of .fs, .sfs or .obs files, or a list"
        )
    # moments' sample() masks the entries where the data are 0. Any other mask leaves the replicates short.
    shortfall = like.values - np.mean(replicates, axis=0)
    is_short = (shortfall > 5 * np.sqrt(like.values / len(replicates))) | (
        shortfall >= np.maximum(like.values, 1)
    )
    if (is_masked & is_short).any():
        raise InputError("the bootstraps mask entries that the data use; give both the same mask")
    return np.array(replicates)


def _arranged_like(like: Observed, replicate: Observed, name: str) -> Observed:
    replicate = cleared(replace(replicate, blocks=None, contrasts=None))
    if like.pop_ids and replicate.pop_ids:
        replicate = with_axes(replicate, like.pop_ids, name)
    if replicate.sample_sizes != like.sample_sizes and (axes := doubled_axes(replicate)):
        replicate = halved(replicate, axes)
    sizes = replicate.sample_sizes
    if len(sizes) != like.values.ndim or np.less(sizes, like.sample_sizes).any():
        raise InputError(f"{name} has {sizes} genomes but the data have {like.sample_sizes}; they must agree")
    return _with_folding(project(replicate, like.sample_sizes), like.folded, name)


def _name_of(data: Any) -> str:
    return os.fspath(data) if is_path(data) else "the spectrum"


def _load_spectrum(
    data: Any,
    pop_ids: tuple[str, ...] | None,
    sample_sizes: Any,
    folded: bool | None,
    min_allele_count: int | None,
    inbred: bool | None,
) -> Observed:
    name = _name_of(data)
    if is_path(data):
        spectra, may_be_summed = _read_file(data, pop_ids, sample_sizes, folded)
        observed = spectra[0]
        if len(spectra) > 1:
            if not may_be_summed:
                raise InputError(
                    f"{name} has {len(spectra)} lines of values, which may be parts of the genome or "
                    "bootstraps; sum the parts into one line, or give the file as bootstraps"
                )
            values = np.sum([spectrum.values for spectrum in spectra], axis=0)
            observed = noting(observed, f"the file's {len(spectra)} observations are summed", values=values)
    else:
        observed = _from_object(data)
    if sample_sizes is not None:
        stated = with_axes(observed, pop_ids, name) if pop_ids else observed
        sizes = tuple(parse_sizes("sample_sizes", sample_sizes, stated.pop_ids, stated.values.ndim))
        if sizes != stated.sample_sizes:
            raise InputError(
                f"{name} has {stated.sample_sizes} genomes, not {sizes}; to use fewer, give projection"
            )
    # A filter's edge is sharp only before any deme is summed out.
    observed = inspected(observed, name, min_allele_count=min_allele_count, inbred=inbred)
    return _with_folding(with_axes(observed, pop_ids, name) if pop_ids else observed, folded, name)


def _with_folding(observed: Observed, folded: bool | None, name: str) -> Observed:
    if folded is not None and not folded and observed.folded:
        raise InputError(f"{name} is folded, so it cannot be used as an unfolded spectrum")
    return fold(observed) if folded and not observed.folded else observed


def _read_file(
    path: PathLike, pop_ids: Sequence[str] | None, sample_sizes: Any, folded: bool | None
) -> tuple[list[Observed], bool]:
    """Return a file's checked spectra, and whether several of them are parts of one."""
    spectra, states_folding, may_be_summed = parse_spectrum_file(
        path, pop_ids=pop_ids, sample_sizes=sample_sizes, folded=folded
    )
    name = os.fspath(path)
    spectra = [checked(spectrum, name) for spectrum in spectra]
    if folded is None and not spectra[0].folded and all(map(_looks_folded, spectra)):
        # Treating unfolded counts as folded loses information; the reverse gives a wrong fit.
        if not states_folding:
            line = "the spectrum has no count in its upper half, so it is taken as folded; "
            line += "folded=False (--unfolded) takes it as unfolded"
            spectra = [checked(noting(spectrum, line, folded=True), name) for spectrum in spectra]
        elif cleared(spectra[0]).values.max() > SITES_TO_DOUBT_UNFOLDED:
            logger.warning("%s is marked unfolded but its upper half is empty; if it is folded, say so", name)
    return spectra, may_be_summed


def _looks_folded(spectrum: Observed) -> bool:
    upper = beyond_half(spectrum.values.shape) & ~corners(spectrum.values.shape)
    return bool(upper.any() and not spectrum.values[upper].any())


def _from_object(data: Any, *, remember: bool = True) -> Observed:
    """Return an Observed, a Spectrum of either host, or a plain array of unfolded counts, checked."""
    origin = origin_of(data) if remember else None
    if not isinstance(data, Observed):
        if not isinstance(data, np.ndarray) or data.dtype.kind not in "fiu":
            raise InputError(f"expected a Spectrum or an array of counts, not {type(data).__name__}")
        pop_ids = getattr(data, "pop_ids", None)
        data = Observed(
            np.array(np.ma.getdata(data), dtype=float),
            np.ma.getmaskarray(data),
            getattr(data, "folded", False) in (True, 1),
            None if pop_ids is None else tuple(map(str, pop_ids)),
        )
    observed = checked(data, "the spectrum")
    return observed if origin is None else restored(observed, origin)
