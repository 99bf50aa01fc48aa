"""The account of an inference that a tree sequence carries in its metadata."""

import dataclasses
from typing import Any, Self

import numpy as np
import tskit

from tsneural.data.variants.trees import coordinates_of
from tsneural.errors import InputError
from tsneural.nn import Weights

FORMAT_VERSION = 2
# Raise this with any change to the code that makes the same weights give other trees.
ALGORITHM_VERSION = 5
KEY = "tsneural"
# For records from before these fields. Only trees of the present algorithm need the last four.
DEFAULTS = {
    "findings": [],
    "singletons_phased": False,
    "ploidy": 2,
    "paired": 0,
    "num_haplotypes": 0,
    "signs": [],
    "biallelic_share": 1,
}


@dataclasses.dataclass(frozen=True, eq=False)
class Record:
    """What Mainspring was given, what it did with that, and which version of it ran."""

    contig: str
    mutation_rate: float  # the mean over the bases that are not masked
    recombination_rate: float
    time_unit: float  # the sample's mean pair coalescence time, in generations
    masked: np.ndarray  # rows of [start, end) that were no evidence: the mask, long gaps and empty flanks
    polarisation: str
    polarised: float  # the share of sites whose ancestral allele was given
    num_repolarised: int  # sites at which the trees overruled it
    num_imputed: int  # missing calls, which the trees fill in
    skipped: dict[str, int]  # records by reason
    too_sparse: str | None  # why there are no dates
    weights_checksum: str  # of the arrays alone
    algorithm_version: int
    maps: dict[str, dict[str, list[float]]]  # the position and rate of each rate that was not uniform
    findings: list[str]  # what was found in the calls, and done about it
    first_base: int  # the position of the contig's first base, which is 1 if the positions are a VCF's
    singletons_phased: bool  # as the user said
    ploidy: float  # copies of the contig in an average individual: Ne is the mean pair time over this
    paired: float  # the share of haplotypes whose singletons were read as their person's
    num_haplotypes: int
    signs: list[float]  # of flaws: the mean of ``Topology.signs``, and the extra mutations per site
    biallelic_share: float  # of the mutations: those at sites that are expected to keep to two alleles

    @property
    def site_rate(self) -> float:
        """The rate of the mutations that can be seen."""
        return self.mutation_rate * self.biallelic_share

    def to_metadata(self) -> dict[str, Any]:
        return {KEY: {"format_version": FORMAT_VERSION, **vars(self), "masked": self.masked.tolist()}}

    @classmethod
    def of(cls, ts: tskit.TreeSequence) -> Self:
        metadata = ts.metadata
        try:
            stored = metadata[KEY]
            newer = stored["format_version"] > FORMAT_VERSION
            if stored["format_version"] == 1:
                stored |= {"algorithm_version": 1, "maps": {}}
            if not newer:
                stored = DEFAULTS | {"first_base": coordinates_of(ts)[1]} | stored
                values = {field.name: stored[field.name] for field in dataclasses.fields(cls)}
                values["masked"] = np.array(stored["masked"], float).reshape(-1, 2)
                return cls(**values)
        except KeyError, TypeError, ValueError:
            raise InputError(
                "this tree sequence was not written by Mainspring; pass it to infer_arg (tsneural arg) first"
            ) from None
        raise InputError("this tree sequence was written by a newer tsneural; upgrade tsneural to read it")

    def is_by(self, weights: Weights) -> bool:
        """Whether today's algorithm with these weights is the method that made the trees."""
        # Format 1 holds the checksum of the whole weights file.
        same_weights = self.weights_checksum in (weights.arrays_checksum, weights.checksum)
        return same_weights and self.algorithm_version == ALGORITHM_VERSION

    def require_dates(self) -> None:
        if self.too_sparse:
            raise InputError(f"these trees have no dates, because {self.too_sparse}; use sequence data")

    def describe(self) -> list[str]:
        """Lines that say what was done with the input."""
        polarisation = self.polarisation[:1].upper() + self.polarisation[1:]
        lines = [line.rstrip(".") + "." for line in (polarisation, *self.findings)]
        if self.num_repolarised:
            lines.append(f"The trees overruled the given ancestral allele at {self.num_repolarised:,} sites.")
        if self.num_imputed:
            lines.append(f"The trees fill in {self.num_imputed:,} missing or unphased calls.")
        if self.ploidy != 2:
            lines.append(
                f"Sizes count individuals with {self.ploidy:g} copies; ploidy= (--ploidy) changes that."
            )
        if len(self.masked):
            lines.append(
                f"No evidence (mask, long gaps, empty flanks): {np.diff(self.masked).sum():,.0f} bases."
            )
        return lines + [f"Records skipped ({reason}): {count:,}." for reason, count in self.skipped.items()]
