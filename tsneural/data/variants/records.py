"""The one form in which every source of variants hands over its records."""

from collections.abc import Callable, Iterator, Sequence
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
    no_reads: np.ndarray | None = None  # the same: a depth of 0, and neither a phase nor a dosage
    reference_span: np.ndarray | None = None  # the bases of a record that lists no other allele, else 0
    effects: np.ndarray | None = None  # int8 (records, MAX_ALLELES), on proteins, if they were asked for

    def runs(self) -> Iterator[tuple[str, slice]]:
        """Yield each run of records on one contig."""
        bounds = [*self.contig_starts.tolist(), len(self.positions)]
        return zip(self.contigs, map(slice, bounds[:-1], bounds[1:], strict=True), strict=True)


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
    guessed_share: float = 0.0  # of the ancestral states, which an inference of trees chose
    has_individuals: bool = True  # False if they are made up, for a source of allele counts
    parts: tuple[Source, ...] = ()  # if it is several files, read in turn
    unsorted: Source | None = None  # the same records as they come, if this source sorts them


def records_per_chunk(num_genomes: int) -> int:
    return min(MAX_RECORDS_PER_CHUNK, max(1, CALLS_PER_CHUNK // max(1, num_genomes)))


def _kinds_of_letters() -> np.ndarray:
    kinds = np.full(256, NOT_A_BASE, np.int8)
    kinds[list(b"ACGTU0123456789")] = BASE  # simulators write alleles as digits
    kinds[ord("*")] = DELETED
    return kinds


_KIND_OF_LETTER = _kinds_of_letters()


def letters_of(values: Sequence | np.ndarray) -> np.ndarray:
    """Return the upper-case code of each string that is one letter, or is like ``t|||``, and 0 for others."""
    codes = np.array(values.tolist() if isinstance(values, np.ndarray) else values, dtype="U2")
    first, second = np.moveaxis(codes[..., None].view(np.uint32), -1, 0)
    is_letter = (first < 128) & (first != ord(".")) & ((second == 0) | (second == ord("|")))
    upper = np.where((first >= ord("a")) & (first <= ord("z")), first - 32, first)
    return np.where(is_letter, upper, 0).astype(np.uint8)


def snp_records(
    contigs: Sequence[str],
    positions: Sequence[float],
    alleles: Sequence,
    calls: np.ndarray,
    unphased: np.ndarray,
) -> Records:
    """Return the rows of a text file. Each has two ``alleles`` and then the ancestral one, or ""."""
    starts = [row for row, contig in enumerate(contigs) if row == 0 or contig != contigs[row - 1]]
    given, letters = letters_of(alleles), np.zeros((len(calls), MAX_ALLELES), np.uint8)
    letters[:, :2] = given[:, :2]
    return Records(
        [contigs[row] for row in starts],
        np.array(starts),
        np.array(positions, dtype=float),
        np.ones(len(calls), bool),
        *describe_letters(letters, given[:, 2]),
        np.ascontiguousarray(calls),
        np.ascontiguousarray(unphased),
    )


def describe_letters(letters: np.ndarray, ancestral: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the ``alleles``, ``kinds`` and ``ancestral`` of Records.

    The arguments are upper-case ASCII codes, with 0 for whatever is not a single letter.
    """
    matches = letters == ancestral[:, None]
    index = np.where(matches.any(axis=1) & (ancestral != 0), matches.argmax(axis=1), MISSING)
    return letters.astype(np.uint32).view("U1"), _KIND_OF_LETTER[letters], index.astype(np.int8)
