"""An observed spectrum, and the operations that keep its mask and blocks in step with it."""

import math
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tsneural.data.inspection.frequencies import projected_count
from tsneural.data.sampling import hypergeometric
from tsneural.data.spectra.carrier import carrying
from tsneural.data.tables import listed
from tsneural.errors import InputError, whole_number
from tsneural.optional import import_moments

MAX_ENTRIES = 2**23
MAX_BLOCK_ENTRIES = 2**24  # all blocks together, and all contrasts


@dataclass(frozen=True, eq=False)
class Observed:
    """A site frequency spectrum with what is known of how it was made.

    Attributes:
        values: the number of sites in each entry, with one axis for each deme.
        mask: True for the entries to leave out.
        folded: whether the minor allele is counted.
        pop_ids: the deme of each axis.
        blocks: the spectra of equal stretches of genome, which sum to ``values``.
        skipped: the records left out, by reason.
        polarisation: a sentence on where the ancestral states came from.
        retained_fraction: the share of the sequence whose SNPs could be used. ``fit`` scales ``uL`` by it.
        sample_times: generations ago, for each axis, or None if all are 0.
        contrasts: by part of the genome and pool of individuals, what that pool adds to the spectrum.
        findings: a line for each thing that the inspection of the data found, and what it did about it.
        inspected: whether the inspection has been made or overruled, so that it is not made again.
        min_allele_count: the entries with a lower minor count are masked, because a filter touched them.
        sequence_length: the bases called, if an all-sites VCF gave them. ``uL`` is the rate times this.
        projected: whether any count is an expectation over draws of fewer genomes.

    Example:
        >>> observed = tsneural.build_sfs("calls.vcf.gz", "demes.tsv")
        >>> observed.spectrum.Fst(), observed.retained_fraction
    """

    values: np.ndarray
    mask: np.ndarray
    folded: bool = False
    pop_ids: tuple[str, ...] | None = None
    blocks: np.ndarray | None = None
    skipped: dict[str, int] = field(default_factory=dict)
    polarisation: str = ""
    retained_fraction: float = 1.0
    sample_times: tuple[float, ...] | None = None
    contrasts: np.ndarray | None = None
    findings: tuple[str, ...] = ()
    inspected: bool = False
    min_allele_count: int = 1
    sequence_length: float | None = None
    projected: bool = False

    @property
    def sample_sizes(self) -> tuple[int, ...]:
        """The number of genomes on each axis."""
        return tuple(length - 1 for length in self.values.shape)

    @property
    def spectrum(self) -> Any:
        """A fresh ``moments.Spectrum``, from which ``fit`` and ``write_sfs`` recover the rest of this."""
        pop_ids = list(self.pop_ids) if self.pop_ids else None
        spectrum = import_moments().Spectrum(
            self.values.copy(), mask=self.mask.copy(), data_folded=self.folded, pop_ids=pop_ids
        )
        return carrying(spectrum, self)


def noting(observed: Observed, line: str, **fields: Any) -> Observed:
    """Return ``observed`` with one more finding, and with other ``fields``."""
    return replace(observed, findings=tuple(dict.fromkeys((*observed.findings, line))), **fields)


def check_size(shape: Sequence[int], name: str) -> None:
    if not len(shape) or min(shape) < 2:
        raise InputError(f"{name} needs at least one genome on every axis, but its shape is {tuple(shape)}")
    if math.prod(shape) > MAX_ENTRIES:
        raise InputError(
            f"{name} would have {' x '.join(map(str, shape[:30]))} entries, over the limit of "
            f"{MAX_ENTRIES:,}; choose fewer demes (pop_ids) or project to fewer genomes (projection)"
        )


def beyond_half(shape: Sequence[int]) -> np.ndarray:
    """Return the entries that a folded spectrum cannot have."""
    return _excess(shape) > 0


def _excess(shape: Sequence[int]) -> np.ndarray:
    """Return by how many copies the counted allele outnumbers the other in each entry."""
    return np.asarray(sum(np.ix_(*(2 * np.arange(length) - (length - 1) for length in shape))))


def minor_totals(shape: Sequence[int]) -> np.ndarray:
    """Return the copies of the rarer allele, over all demes, in each entry."""
    return (sum(shape) - len(shape) - np.abs(_excess(shape))) // 2


def rarer_than(shape: Sequence[int], count: int) -> np.ndarray:
    return minor_totals(shape) < count


def corners(shape: Sequence[int]) -> np.ndarray:
    mask = np.zeros(shape, bool)
    mask.flat[[0, -1]] = True
    return mask


def _own_mask(observed: Observed) -> np.ndarray:
    """Return what is masked by choice, as it would be in the unfolded spectrum."""
    mask = observed.mask & ~corners(observed.mask.shape)
    if observed.folded:
        mask &= ~beyond_half(mask.shape)
        return mask | np.flip(mask)
    return mask


def checked(observed: Observed, name: str) -> Observed:
    """Return ``observed`` with finite values and with every entry masked that holds no information."""
    values = observed.values
    check_size(values.shape, name)
    mask = observed.mask | corners(values.shape)
    if observed.folded:
        mask |= beyond_half(values.shape) & ~(values > 0)
    is_bad = ~(np.isfinite(values) & (values >= 0))
    if (is_bad & ~mask).any():
        entry = tuple(np.argwhere(is_bad & ~mask)[0].tolist())
        raise InputError(f"{name} has {values[entry]} at entry {entry}; counts are finite and not negative")
    if observed.pop_ids is not None and len(observed.pop_ids) != values.ndim:
        raise InputError(f"{name} has {values.ndim} axes but the names {listed(observed.pop_ids)}")
    observed = replace(observed, values=np.where(is_bad, 0.0, values), mask=mask)
    if not observed.folded:
        return observed
    # Other programs choose the minor allele by other rules; folding again brings them all to one form.
    is_void = mask & beyond_half(values.shape)
    return fold(replace(observed, values=np.where(is_void, 0.0, observed.values)))


def _transformed(observed: Observed, change: Callable[[np.ndarray], np.ndarray], **fields: Any) -> Observed:
    """Apply a linear ``change`` to the last axes of the counts, and of all that has their shape."""
    for name in ("values", "blocks", "contrasts"):
        if (array := getattr(observed, name)) is not None:
            fields[name] = np.ascontiguousarray(change(array), np.result_type(array, 1.0))
    return replace(observed, **fields)


def cleared(observed: Observed) -> Observed:
    """Return ``observed`` with zeros under its mask."""
    return _transformed(observed, lambda values: np.where(observed.mask, 0.0, values))


def fold(observed: Observed) -> Observed:
    """Count the minor allele, sharing ties equally, as moments and dadi do."""
    shape = observed.values.shape
    excess = _excess(shape)
    share = (1 - np.sign(excess)) / 2
    axes = tuple(range(-len(shape), 0))

    def folded(values: np.ndarray) -> np.ndarray:
        return values * share + np.flip(values, axes) * share

    mask = _own_mask(observed)
    mask = mask | np.flip(mask) | corners(shape) | (excess > 0)
    return _transformed(observed, folded, mask=mask, folded=True)


def project(observed: Observed, sizes: Sequence[int]) -> Observed:
    """Return the expected spectrum of fewer genomes. An axis projected to 0 is summed out."""
    if any(size > whole for size, whole in zip(sizes, observed.sample_sizes, strict=True)):
        raise InputError(
            f"cannot project {observed.sample_sizes} genomes up to {tuple(sizes)}; ask for fewer"
        )

    def projected(values: np.ndarray) -> np.ndarray:
        for axis, size, whole in zip(range(-len(sizes), 0), sizes, observed.sample_sizes, strict=True):
            if size < whole:
                weights = hypergeometric(np.full(whole + 1, whole), np.arange(whole + 1), size)
                values = _along(values, axis, weights)
        return values.squeeze(tuple(axis - len(sizes) for axis, size in enumerate(sizes) if size == 0))

    def kept(labels: tuple | None) -> tuple | None:
        return labels and tuple(label for label, size in zip(labels, sizes, strict=True) if size)

    # What a filter removed reaches only the entries that it would have given a noticeable share.
    mask = _own_mask(observed) & ~rarer_than(observed.mask.shape, observed.min_allele_count)
    mask = projected(mask.astype(float)) > 0
    count = projected_count(observed.min_allele_count, observed.sample_sizes, sizes)
    is_drawn = any(0 < size < whole for size, whole in zip(sizes, observed.sample_sizes, strict=True))
    result = _transformed(
        observed,
        projected,
        mask=mask | rarer_than(mask.shape, count),
        min_allele_count=count,
        projected=observed.projected or is_drawn,
        folded=False,
        pop_ids=kept(observed.pop_ids),
        sample_times=kept(observed.sample_times),
    )
    return fold(result) if observed.folded else result


def halved(observed: Observed, axes: Sequence[int]) -> Observed:
    """Return the spectrum of one genome from each homozygote. An odd count has one heterozygote."""

    def change(values: np.ndarray) -> np.ndarray:
        for axis in axes:
            size = observed.sample_sizes[axis]
            weights = np.maximum(1 - np.abs(np.arange(size + 1)[:, None] / 2 - np.arange(size // 2 + 1)), 0)
            values = _along(values, axis - observed.values.ndim, weights)
        return values

    evens = tuple(slice(None, None, 1 + (axis in axes)) for axis in range(observed.values.ndim))
    mask = _own_mask(observed)[evens]
    result = _transformed(
        replace(observed, contrasts=None), change, mask=mask | corners(mask.shape), folded=False
    )
    return fold(result) if observed.folded else result


def _along(values: np.ndarray, axis: int, weights: np.ndarray) -> np.ndarray:
    return np.moveaxis(np.moveaxis(values, axis, -1) @ weights, -1, axis)


def with_axes(observed: Observed, pop_ids: tuple[str, ...], name: str) -> Observed:
    """Choose and order axes by name, or name them in order if they have none of these names."""
    own = observed.pop_ids or ()
    if own == pop_ids or (not set(own) & set(pop_ids) and len(pop_ids) == observed.values.ndim):
        return replace(observed, pop_ids=pop_ids)
    if not set(pop_ids) <= set(own):
        has = f"the demes {listed(own)}" if own else f"{observed.values.ndim} unnamed axes"
        raise InputError(f"{name} has {has}, which do not match {listed(pop_ids)}; correct the names")
    return select_axes(
        observed, [axis for deme in pop_ids for axis, label in enumerate(own) if label == deme]
    )


def select_axes(observed: Observed, axes: Sequence[int]) -> Observed:
    """Return the spectrum of these axes, in this order, with the others summed out."""
    observed = project(observed, [size * (axis in axes) for axis, size in enumerate(observed.sample_sizes)])
    order = [sorted(axes).index(axis) for axis in axes]
    names, times, last = observed.pop_ids, observed.sample_times, range(-len(order), 0)
    return _transformed(
        observed,
        lambda values: np.moveaxis(values, [last[axis] for axis in order], last),
        mask=observed.mask.transpose(order).copy(),
        pop_ids=names and tuple(names[axis] for axis in order),
        sample_times=tuple(times[axis] for axis in order) if times and any(times) else None,
    )


def parse_pop_ids(pop_ids: Any) -> tuple[str, ...] | None:
    """Return a list of deme names, or ``"A,B"``, as a tuple."""
    if pop_ids is None:
        return None
    names = [name.strip() for name in pop_ids.split(",")] if isinstance(pop_ids, str) else pop_ids
    names = tuple(names) if isinstance(names, Iterable) else ()
    if not names or not all(isinstance(name, str) and name for name in names) or len(set(names)) < len(names):
        raise InputError(f"pop_ids must be a list of different deme names, not {pop_ids!r}")
    return tuple(map(str, names))


def parse_sizes(option: str, sizes: Any, pop_ids: Sequence[str] | None, num_axes: int | None) -> list[int]:
    """Return numbers of genomes, given in the order of the axes, by deme name, or as one for all."""
    if isinstance(sizes, Mapping):
        if set(sizes) != set(pop_ids or ()) or not sizes:
            raise InputError(f"{option} names {listed(sizes)}, but the demes are {listed(pop_ids or ())}")
        sizes = [sizes[deme] for deme in pop_ids or ()]
    elif isinstance(sizes, numbers.Number | str) or not isinstance(sizes, Iterable):
        sizes = [sizes] * (num_axes or 1)
    sizes = [whole_number(option, size) for size in sizes]
    if not sizes or len(sizes) != (num_axes or len(sizes)):
        raise InputError(f"{option} gives {len(sizes)} numbers for {num_axes} demes; give one for each")
    return sizes
