"""Genotypes at two bits a call, for samples too large to hold at a byte."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

CALLS_AT_ONCE = 2**22
ROW_MULTIPLE = 64


@dataclass(frozen=True, eq=False)
class PackedCalls:
    """A matrix of sites by haplotypes that gives its rows as 0, 1 and -1 for missing when it is indexed."""

    bits: np.ndarray  # (sites, 2, bytes): the calls that are 1, and those that are missing
    num_columns: int

    @classmethod
    def of(cls, calls: np.ndarray | Self) -> Self:
        if not isinstance(calls, np.ndarray):
            return calls
        return cls(
            np.stack([np.packbits(calls == 1, axis=1), np.packbits(calls < 0, axis=1)], 1), calls.shape[1]
        )

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.bits), self.num_columns

    def __len__(self) -> int:
        return len(self.bits)

    def __getitem__(self, rows: Any) -> np.ndarray:
        planes = np.unpackbits(self.bits[rows], axis=-1, count=self.num_columns).view(np.int8)
        return planes[..., 0, :] - planes[..., 1, :]

    def counts(self) -> tuple[np.ndarray, np.ndarray]:
        """The number of 1s and of calls at each site."""
        sums = [np.bitwise_count(block).sum(axis=2, dtype=int) for block in row_blocks(self.bits)]
        ones, missing = np.concatenate(sums).T
        return ones, self.num_columns - missing

    def is_missing(self, column: int) -> np.ndarray:
        return self.bits[:, 1, column // 8] & (128 >> column % 8) > 0

    def columns_with_gaps(self, length: int) -> np.ndarray:
        """Columns among which are all that lack ``length`` calls in a row."""
        half = (length + 1) // 2
        blocks = self.bits[: len(self) // half * half, 1].reshape(-1, half, self.bits.shape[2])
        return np.flatnonzero(np.unpackbits(np.bitwise_or.reduce(np.bitwise_and.reduce(blocks, axis=1))))


def row_blocks(calls: np.ndarray | PackedCalls) -> Iterator[np.ndarray]:
    """The rows in order, a few megabytes at a time. Only the last block is not a multiple of 64 rows."""
    step = max(CALLS_AT_ONCE // max(calls.shape[-1], 1) // ROW_MULTIPLE, 1) * ROW_MULTIPLE
    return (calls[start : start + step] for start in range(0, max(len(calls), 1), step))
