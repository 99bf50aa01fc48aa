"""Haplotypes as rows of 64-bit words, with site s at bit s % 64 of word s // 64."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from tsneural.data.variants.packed import PackedCalls, row_blocks
from tsneural.jit import jit

WORD = 64
ONE, ALL = np.uint64(1), np.uint64(2**WORD - 1)


def to_words(rows: np.ndarray) -> np.ndarray:
    """Pack booleans along the last axis."""
    packed = np.zeros((*rows.shape[:-1], -(-rows.shape[-1] // WORD) * 8), np.uint8)
    packed[..., : -(-rows.shape[-1] // 8)] = np.packbits(rows, axis=-1, bitorder="little")
    return packed.view(np.uint64)


def from_words(words: np.ndarray, count: int) -> np.ndarray:
    """The first ``count`` bits along the last axis, as 0 and 1."""
    octets = np.ascontiguousarray(words).view(np.uint8)
    return np.unpackbits(octets, axis=-1, count=count, bitorder="little").view(np.int8)


def _counter(instruction: str) -> Any:
    @intrinsic
    def count(context: Any, word: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            zero_is_undefined = (
                () if instruction == "ctpop" else (context.get_constant(types.boolean, False),)
            )
            return getattr(builder, instruction)(arguments[0], *zero_is_undefined)

        return types.int64(types.uint64), generate

    return count


count_ones, trailing_zeros, leading_zeros = map(_counter, ("ctpop", "cttz", "ctlz"))


@jit
def bit_of(site: int) -> np.uint64:
    return ONE << np.uint64(site & (WORD - 1))


@jit
def within(word: int, start: int, stop: int) -> np.uint64:
    """The bits of a word that are sites from ``start`` up to ``stop``."""
    low, high = max(start - word * WORD, 0), min(stop - word * WORD, WORD)
    return (ALL >> np.uint64(WORD - high + low)) << np.uint64(low) if low < high else np.uint64(0)


@jit
def count_carriers(rows: np.ndarray) -> np.ndarray:
    """How many rows have each bit."""
    counts = np.zeros(rows.shape[1] * WORD, np.int32)
    for row in rows:
        for word, bits in enumerate(row):
            while bits:
                counts[word * WORD + trailing_zeros(bits)] += 1
                bits &= bits - ONE
    return counts


@jit
def count_between(row: np.ndarray, mask: np.ndarray, start: int, stop: int) -> int:
    """The sites of a stretch that are set in both."""
    total = 0
    for word in range(start // WORD, (stop - 1) // WORD + 1):
        total += count_ones(row[word] & mask[word] & within(word, start, stop))
    return total


def planes_of(calls: np.ndarray | PackedCalls) -> tuple[np.ndarray, np.ndarray]:
    """Turn sites by haplotypes into the words of each haplotype: its calls of 1, and its missing ones."""
    alleles, missing = (np.empty((calls.shape[1], -(-len(calls) // WORD)), np.uint64) for _ in range(2))
    done = 0
    for block in row_blocks(calls):
        _transpose(np.ascontiguousarray(block), alleles, missing, done)
        done += len(block) // WORD
    return alleles, missing


@jit
def _transpose(block: np.ndarray, alleles: np.ndarray, missing: np.ndarray, first_word: int) -> None:
    for start in range(0, len(block), WORD):
        ones, unknown = np.zeros(len(alleles), np.uint64), np.zeros(len(alleles), np.uint64)
        for site in range(start, min(start + WORD, len(block))):
            shift, row = np.uint64(site - start), block[site]
            for haplotype in range(len(row)):
                ones[haplotype] |= np.uint64(row[haplotype] > 0) << shift
                unknown[haplotype] |= np.uint64(row[haplotype] < 0) << shift
        for haplotype in range(len(ones)):
            alleles[haplotype, first_word + start // WORD] = ones[haplotype]
            missing[haplotype, first_word + start // WORD] = unknown[haplotype]


@jit
def sum_by_row(rows: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each row, the sum of the ``values`` of the sites that it has set."""
    sums = np.zeros(len(rows), np.uint64)
    for index, row in enumerate(rows):
        for word, bits in enumerate(row):
            while bits:
                sums[index] += values[word * WORD + trailing_zeros(bits)]
                bits &= bits - ONE
    return sums
