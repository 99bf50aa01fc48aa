"""Acting on a spectrum for what the inspection finds, and inspecting one that comes without its calls."""

import numbers
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from tsneural.data.inspection import frequencies
from tsneural.data.spectra.observed import Observed, beyond_half, halved, minor_totals, noting, rarer_than
from tsneural.data.tables import listed, true_or_false
from tsneural.errors import InputError, whole_number

MAX_ODD_SHARE = 0.05  # of the sites at even counts, if the samples are homozygous
MIN_EVEN_SITES = 15  # at each of the minor counts 2 and 4
_REMEDY = "min_allele_count=1 (--min-allele-count 1)"


def inspected(
    observed: Observed, name: str, *, min_allele_count: int | None, inbred: bool | None
) -> Observed:
    """Return a spectrum with one genome for each line, and with what a frequency filter touched masked."""
    is_new, observed = not observed.inspected, replace(observed, inspected=True)
    if true_or_false("inbred", inbred) or (inbred is None and is_new):
        observed = _one_genome_each(observed, name, bool(inbred))
    if min_allele_count is not None:
        count = max(whole_number("min_allele_count", min_allele_count, minimum=0), 1)
        if count < observed.min_allele_count:
            observed = _unmasked_from(observed, name, count)
        return without_rare(observed, name, count, frequencies.stated_sign(count))
    if not is_new:
        return observed
    entries = np.flatnonzero(observed.values > 0)
    derived = np.column_stack(np.unravel_index(entries, observed.values.shape)).astype(np.int32)
    called = np.broadcast_to(np.array(observed.sample_sizes, np.int32), derived.shape)
    sites = frequencies.minor_counts(called, derived, observed.values.flat[entries])
    count, sign = frequencies.find_filter(sites)
    # Under a mask that was chosen, zeros say nothing.
    is_new = count > 1 and (rarer_than(observed.mask.shape, count) & ~observed.mask).any()
    return without_rare(observed, name, count, sign) if is_new else observed


def _unmasked_from(observed: Observed, name: str, count: int) -> Observed:
    shape = observed.mask.shape
    entries = rarer_than(shape, observed.min_allele_count) & ~rarer_than(shape, count)
    if not observed.values[entries].any():
        raise InputError(
            f"{name} has no counts under its mask of minor counts below {observed.min_allele_count}; "
            "give min_allele_count (--min-allele-count) with the data that it was made from"
        )
    mask = observed.mask & ~(entries & ~(beyond_half(shape) & observed.folded))
    findings = tuple(line for line in observed.findings if _REMEDY not in line)
    return replace(observed, mask=mask, min_allele_count=1, findings=findings)


def without_rare(observed: Observed, name: str, count: int, sign: str) -> Observed:
    """Mask the entries whose minor allele count, over all demes, is below ``count``."""
    if count <= observed.min_allele_count:
        return observed
    mask = observed.mask | rarer_than(observed.mask.shape, count)
    if np.count_nonzero(~mask) < 2:
        raise InputError(
            f"{name}: {sign}, which leaves too little of a spectrum of {observed.sample_sizes} genomes to "
            f"fit; use calls from before the filter, or more genomes; {_REMEDY} takes the data as they are"
        )
    line = f"{sign}, so the entries with a minor count below {count} are masked; {_REMEDY} masks none"
    return noting(observed, line, mask=mask, min_allele_count=count)


def without_counts(observed: Observed, counts: Any) -> Observed:
    """Mask the entries whose minor allele count, over all demes, is one of ``counts``."""
    if counts is None:
        return observed
    counts = (
        [counts] if isinstance(counts, numbers.Number | str) or not isinstance(counts, Iterable) else counts
    )
    counts = [whole_number("mask_counts", count) for count in counts]
    if max(counts, default=0) > (most := sum(observed.sample_sizes) // 2):
        raise InputError(
            f"mask_counts are counts of the minor allele, at most {most} here, not {max(counts)}"
        )
    mask = observed.mask | np.isin(minor_totals(observed.mask.shape), counts)
    return noting(
        observed, f"the entries with a minor count of {listed(counts)} are masked, as asked", mask=mask
    )


def doubled_axes(observed: Observed) -> list[int]:
    """Return the axes on which nearly every count is even, as when each individual is a homozygote."""
    axes, is_plain = [], False
    for axis, size in enumerate(observed.sample_sizes):
        margin = observed.values.sum(axis=tuple(set(range(observed.values.ndim)) - {axis}))
        margin = margin + margin[::-1]
        odd, even = margin[1::2], margin[2:-1:2]
        if size % 2 == 0 and odd.sum() < MAX_ODD_SHARE * even.sum():
            # A few deep branches make tall spikes at some even counts. Lines fill the lowest ones.
            least = min(even[:2])
            is_plain |= size >= 8 and least >= MIN_EVEN_SITES and odd[1] <= 4 * MAX_ODD_SHARE * least
            axes.append(axis)
    return axes if is_plain else []


def _one_genome_each(observed: Observed, name: str, as_asked: bool) -> Observed:
    axes = list(range(observed.values.ndim)) if as_asked else doubled_axes(observed)
    if not axes:
        return observed
    if any(observed.sample_sizes[axis] % 2 for axis in axes):
        raise InputError(
            f"{name} has {observed.sample_sizes} genomes, which are not diploids; leave out inbred"
        )
    where = listed(observed.pop_ids[axis] if observed.pop_ids else f"axis {axis + 1}" for axis in axes)
    cause = (
        "are taken as inbred, as asked" if as_asked else "are nearly all homozygous, as odd counts are empty"
    )
    line = f"the individuals of {where} {cause}, so each counts as one genome; "
    line += "inbred=False (--no-inbred) counts two"
    return noting(halved(observed, axes), line)
