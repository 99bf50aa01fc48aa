"""Segregating sites in the units that the networks use."""

import dataclasses
from typing import Any, Self

import numpy as np

from tsneural.data.variants.packed import PackedCalls
from tsneural.data.variants.records import MISSING

MAX_UNTHREADED = 100  # haplotypes. Up to here the pair network reads them all


@dataclasses.dataclass(frozen=True)
class Sites:
    """Biallelic sites along a stretch of genome.

    Time is measured in the sample's mean pair coalescence time, so that one network serves every species.
    The three coordinates have an entry for the start of the stretch, one for each site and one for the end.
    """

    # (sites, haplotypes) int8: 1 derived, 0 ancestral, or MISSING. A sample that is to be threaded has
    # PackedCalls, which threading itself sorts and turns round.
    calls: Any
    polarised: np.ndarray  # where False, 1 is only the minor allele
    position: np.ndarray  # bases
    mutation: np.ndarray  # differences expected between two haplotypes that coalesce at time 1
    recombination: np.ndarray  # crossovers expected between them
    # For each haplotype, the other one of its person; itself if it has none or its phase is trusted.
    partners: np.ndarray

    def __len__(self) -> int:
        return len(self.calls)

    @property
    def num_haplotypes(self) -> int:
        return self.calls.shape[1]

    @property
    def crossovers_per_mutation(self) -> float:
        return float((np.ptp(self.recombination) + 1e-3) / (np.ptp(self.mutation) + 1e-3))

    @property
    def paired(self) -> float:
        """The share of the haplotypes that have a partner."""
        return float(np.mean(self.partners != np.arange(self.num_haplotypes)))

    def cut(self, start: int, stop: int) -> Self:
        """The sites from ``start`` up to ``stop``, with the genome that is nearest to them."""
        start, stop = max(start, 0), min(stop, len(self))

        def part(coordinate: np.ndarray) -> np.ndarray:
            values = coordinate[start : stop + 2].copy()
            if start > 0:
                values[0] = (values[0] + values[1]) / 2
            if stop < len(self):
                values[-1] = (values[-2] + values[-1]) / 2
            return values

        coordinates = part(self.position), part(self.mutation), part(self.recombination)
        is_packed = isinstance(self.calls, PackedCalls)
        calls = self.calls.take(np.arange(start, stop)) if is_packed else self.calls[start:stop]
        return type(self)(calls, self.polarised[start:stop], *coordinates, self.partners)

    def unphased_singletons(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The sites whose one derived allele may be on either of a person's haplotypes, and those two."""
        rows = np.flatnonzero(np.count_nonzero(self.calls == 1, axis=1) == 1)
        carriers = self.calls[rows].argmax(axis=1)
        others = self.partners[carriers]
        unphased = self.calls[rows, others] == 0
        return rows[unphased], np.minimum(carriers, others)[unphased], np.maximum(carriers, others)[unphased]

    def with_singletons_on(self, *, both: bool) -> np.ndarray:
        """The calls with each unphased singleton on its person's first haplotype, or on both."""
        rows, first, second = self.unphased_singletons()
        calls = self.calls.copy()
        calls[rows, first], calls[rows, second] = 1, both
        return calls


def cell_bounds(coordinate: np.ndarray) -> np.ndarray:
    """The borders of the cells of genome that are nearest to each site."""
    bounds = (coordinate[:-1] + coordinate[1:]) / 2
    bounds[0], bounds[-1] = coordinate[0], coordinate[-1]
    return bounds


def allele_counts(calls: np.ndarray | PackedCalls) -> tuple[np.ndarray, np.ndarray]:
    """The number of derived alleles and of calls at each site."""
    if isinstance(calls, PackedCalls):
        return calls.counts[0], calls.counts[1]
    return np.count_nonzero(calls == 1, axis=1), np.count_nonzero(calls != MISSING, axis=1)


def pair_differences(calls: np.ndarray | PackedCalls) -> float:
    """The mean number of differences between two haplotypes."""
    derived, called = allele_counts(calls)
    return float(np.sum(2 * derived * (called - derived) / np.maximum(called * (called - 1), 1)))


def swap_alleles(calls: np.ndarray, where: np.ndarray) -> np.ndarray:
    """Return the calls with 0 and 1 exchanged at some sites."""
    return calls ^ (where[:, None] & (calls != MISSING))


def minor_as_derived(calls: np.ndarray, polarised: np.ndarray) -> np.ndarray:
    """Which sites to swap so that 1 is the minor allele wherever the ancestral one is unknown."""
    derived, called = allele_counts(calls)
    return ~polarised & (2 * derived > called)
