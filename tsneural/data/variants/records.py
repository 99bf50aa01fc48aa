"""The one form in which every source of variants hands over its records."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tsneural.data.genome import Region

# Calls that are not the index of an allele.
MISSING = -1
ABSENT = -2  # fills the row of an individual of lower ploidy

# Kinds of allele.
BASE = 0
DELETED = 1  # VCF's "*": the base lies inside a deletion
NOT_A_BASE = 2

# Later alleles of a record share the last index, which is never a base.
MAX_ALLELES = 8
MAX_PLOIDY = 16
CALLS_PER_CHUNK = 2**21
MAX_RECORDS_PER_CHUNK = 2**15


class Records(NamedTuple):
    """Consecutive records of a source, for the chosen individuals."""

    contigs: list[str]  # one for each run of records on the same contig
    contig_starts: np.ndarray  # the first record of each run
    positions: np.ndarray  # float64
    passed: np.ndarray  # bool: no filter failed
    alleles: np.ndarray  # str (records, MAX_ALLELES)
    kinds: np.ndarray  # int8 (records, MAX_ALLELES)
    ancestral: np.ndarray  # int8: the index of the ancestral allele, or MISSING
    calls: np.ndarray  # int8 (records, individuals, ploidy)
    unphased: np.ndarray  # bool (records, individuals)


@dataclass(frozen=True)
class Source:
    """An opened source. ``read`` takes the indices of individuals and may go beyond the region."""

    name: str
    individuals: tuple[str, ...]
    read: Callable[[np.ndarray, Region], Iterator[Records]]
    ancestral_origin: str  # where ancestral states come from, for messages
    contig_lengths: dict[str, float] = field(default_factory=dict)  # 0 where unknown
    first_base: int = 1  # the position of a contig's first base
    demes: tuple[str, ...] | None = None  # of each individual, if the source says
    times: tuple[float, ...] | None = None  # at which each individual was sampled
    time_units: str = "generations"


def records_per_chunk(num_genomes: int) -> int:
    return min(MAX_RECORDS_PER_CHUNK, max(1, CALLS_PER_CHUNK // max(1, num_genomes)))


def _kinds_of_letters() -> np.ndarray:
    kinds = np.full(256, NOT_A_BASE, np.int8)
    kinds[list(b"ACGTU0123456789")] = BASE  # simulators write alleles as digits
    kinds[ord("*")] = DELETED
    return kinds


_KIND_OF_LETTER = _kinds_of_letters()


def describe_letters(letters: np.ndarray, ancestral: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the ``alleles``, ``kinds`` and ``ancestral`` of Records.

    The arguments are upper-case ASCII codes, with 0 for whatever is not a single letter.
    """
    matches = letters == ancestral[:, None]
    index = np.where(matches.any(axis=1) & (ancestral != 0), matches.argmax(axis=1), MISSING)
    return letters.astype(np.uint32).view("U1"), _KIND_OF_LETTER[letters], index.astype(np.int8)
