"""The compiled parser of BCF 2.2 records. Its indexing is checked, so a damaged record raises IndexError."""

import numpy as np

from tsneural.data.variants.records import ABSENT, MAX_ALLELES, MISSING
from tsneural.data.variants.vcf_parser import HIGHER_PLOIDY, NO_SUCH_ALLELE, PARSED, ancestral_value, upper
from tsneural.jit import jit

LENGTH_BYTES, FIXED_BYTES = 8, 24  # a record's two lengths, and then the fields up to its ID
CHARACTERS = 7
BYTES_OF_TYPE = (0, 1, 2, 4, -1, 4, -1, 1, -1, -1, -1, -1, -1, -1, -1, -1)
LONG_COUNT = 15
PASS = 0

_compiled = jit(boundscheck=True)


@_compiled
def find_records(data: np.ndarray) -> np.ndarray:
    """Return where each whole record starts, and then where the last one ends."""
    starts, count = np.zeros(len(data) // (LENGTH_BYTES + FIXED_BYTES) + 1, np.int64), 0
    while starts[count] + LENGTH_BYTES <= len(data):
        shared, individual = _integer(data, starts[count], 4), _integer(data, starts[count] + 4, 4)
        if shared < FIXED_BYTES or individual < 0:
            raise IndexError
        end = starts[count] + LENGTH_BYTES + shared + individual
        if end > len(data):
            break
        count += 1
        starts[count] = end
    return starts[: count + 1]


@_compiled
def parse_records(
    data: np.ndarray,
    starts: np.ndarray,
    keys: tuple[int, int, int],
    chosen: np.ndarray,
    contigs: np.ndarray,
    positions: np.ndarray,
    passed: np.ndarray,
    letters: np.ndarray,
    ancestral: np.ndarray,
    calls: np.ndarray,
    unphased: np.ndarray,
) -> tuple[int, int]:
    """Fill the arrays, and return the status and the records read.

    ``keys`` holds the header's numbers for AA and GT, and its count of samples.
    """
    ancestral_key, genotype_key, num_samples = keys
    for record in range(len(starts) - 1):
        start = starts[record] + LENGTH_BYTES
        middle = start + _integer(data, starts[record], 4)
        shared, individual = data[start:middle], data[middle : starts[record + 1]]
        contigs[record], positions[record] = _integer(shared, 0, 4), _integer(shared, 4, 4) + 1
        num_info, num_alleles = _integer(shared, 16, 2) & 0xFFFF, _integer(shared, 18, 2) & 0xFFFF
        _, _, _, at = _vector(shared, FIXED_BYTES)
        for allele in range(num_alleles):
            _, count, first, at = _vector(shared, at)
            if count == 1 and allele < MAX_ALLELES - 1:
                letters[record, allele] = upper(shared[first])
        kind, count, first, at = _vector(shared, at)
        passed[record] = count == 0 or (count == 1 and _integer(shared, first, BYTES_OF_TYPE[kind]) == PASS)
        ancestral[record] = 0
        for _ in range(num_info):
            key, at = _number(shared, at)
            kind, count, first, at = _vector(shared, at)
            if key == ancestral_key and kind == CHARACTERS and count:
                ancestral[record] = ancestral_value(shared, first, at)
        key, at = _number(individual, 0) if shared[FIXED_BYTES - 1] else (-2, 0)
        if key != genotype_key:
            calls[record] = MISSING
            continue
        kind, ploidy, first, _ = _vector(individual, at, num_samples)
        if _integer(shared, 20, 4) & 0xFFFFFF != num_samples or not 1 <= kind <= 3:
            raise IndexError
        rest = (ploidy, chosen, num_alleles, calls[record], unphased[record])
        values = individual[first : first + num_samples * ploidy * BYTES_OF_TYPE[kind]]
        if kind == 1:
            status = _genotypes(values.view(np.int8), -(2**7), *rest)
        elif kind == 2:
            status = _genotypes(values.copy().view(np.int16), -(2**15), *rest)
        else:
            status = _genotypes(values.copy().view(np.int32), -(2**31), *rest)
        if status != PARSED:
            return status, record
    return PARSED, len(starts) - 1


@jit(boundscheck=False)  # the lengths have been checked
def _genotypes(
    values: np.ndarray,
    no_value: int,
    ploidy: int,
    chosen: np.ndarray,
    num_alleles: int,
    calls: np.ndarray,
    unphased: np.ndarray,
) -> int:
    """A value is twice one more than the allele, plus one if phased. ``no_value + 1`` pads a short call."""
    highest = 0
    for slot in range(len(chosen)):
        start, is_unphased = np.uint64(chosen[slot] * ploidy), False
        for copy in range(calls.shape[1]):
            value = values[start + np.uint64(copy)] if copy < ploidy else no_value + 1
            is_absent = (value == no_value + 1) & (copy > 0)
            highest = max(highest, value)
            calls[slot, copy] = ABSENT if is_absent else min(max((value >> 1) - 1, MISSING), MAX_ALLELES - 1)
            is_unphased |= (copy > 0) & (value & 1 == 0)
        unphased[slot] = is_unphased
        if ploidy > calls.shape[1] and values[start + np.uint64(calls.shape[1])] != no_value + 1:
            return HIGHER_PLOIDY
    return NO_SUCH_ALLELE if highest >> 1 > num_alleles else PARSED


@_compiled
def _integer(data: np.ndarray, at: int, size: int) -> int:
    value = int(np.int64(np.int8(data[at + size - 1])))
    for byte in range(size - 2, -1, -1):
        value = 256 * value + data[at + byte]
    return value


@_compiled
def _number(data: np.ndarray, at: int) -> tuple[int, int]:
    """Return a typed integer, and where it ends."""
    size = BYTES_OF_TYPE[data[at] & 15]
    if data[at] >> 4 != 1 or size < 1:
        raise IndexError
    return _integer(data, at + 1, size), at + 1 + size


@_compiled
def _vector(data: np.ndarray, at: int, repeats: int = 1) -> tuple[int, int, int, int]:
    """Return the type and the length of a typed vector, and where its values start and end."""
    descriptor = _integer(data, at, 1)
    kind, count, first = descriptor & 15, descriptor >> 4 & 15, at + 1
    if count == LONG_COUNT:
        count, first = _number(data, first)
    end = first + repeats * count * BYTES_OF_TYPE[kind]
    if count < 0 or not first <= end <= len(data):
        raise IndexError
    return kind, count, first, end
