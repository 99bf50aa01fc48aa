"""Genotypes in compressed blocks of bits, for samples too large to hold at a byte a call."""

import itertools
from collections.abc import Iterable, Iterator
from compression import zstd
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

CALLS_AT_ONCE = 2**22
ROW_MULTIPLE = 64


@dataclass(frozen=True, eq=False)
class PackedCalls:
    """A matrix of sites by haplotypes that gives its rows as 0, 1 and -1 for missing when it is indexed."""

    blocks: list[bytes]  # each of (sites, 2, bytes): the calls that are 1, and those that are missing
    borders: np.ndarray  # the first row of each block, and then the number of rows
    counts: np.ndarray  # (2, sites): the 1s, and the calls
    num_columns: int

    @classmethod
    def of(cls, calls: np.ndarray | Self) -> Self:
        return cls.from_blocks(row_blocks(calls)) if isinstance(calls, np.ndarray) else calls

    @classmethod
    def from_blocks(cls, parts: Iterable[np.ndarray]) -> Self:
        """Pack the rows of one matrix after another. There must be at least one."""
        blocks, sums = [], []
        for calls in parts:
            bits = np.stack([np.packbits(calls == 1, axis=1), np.packbits(calls < 0, axis=1)], 1)
            blocks.append(zstd.compress(bits.tobytes(), 1))
            sums.append(np.bitwise_count(bits).sum(axis=2, dtype=int))
        ones, missing = np.concatenate(sums).T
        n = calls.shape[1]
        return cls(blocks, np.cumsum([0, *map(len, sums)]), np.array([ones, n - missing]), n)

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        """The rows of several matrices that are equally wide."""
        sizes = np.concatenate([[0], *(np.diff(part.borders) for part in parts)])
        blocks = list(itertools.chain.from_iterable(part.blocks for part in parts))
        return cls(blocks, sizes.cumsum(), np.hstack([part.counts for part in parts]), parts[0].num_columns)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.num_columns

    def __len__(self) -> int:
        return int(self.borders[-1])

    def __getitem__(self, rows: Any) -> np.ndarray:
        rows = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else self._numbers(rows)
        if not rows.size:
            return np.empty((*rows.shape, self.num_columns), np.int8)
        first, last = np.searchsorted(self.borders, [rows.min(), rows.max()], side="right") - 1
        bits = np.frombuffer(b"".join(map(zstd.decompress, self.blocks[first : last + 1])), np.uint8)
        bits = bits.reshape(-1, 2, -(-self.num_columns // 8))[rows - self.borders[first]]
        planes = np.unpackbits(bits, axis=-1, count=self.num_columns).view(np.int8)
        return planes[..., 0, :] - planes[..., 1, :]

    def _numbers(self, rows: Any) -> np.ndarray:
        if isinstance(rows, int | np.integer):
            return np.array(range(len(self))[rows])
        return np.arange(len(self))[rows]

    def take(self, rows: np.ndarray) -> Self:
        """Some rows, by their increasing numbers, still packed."""
        return self.from_blocks(self[rows[part]] for part in _slices(len(rows), self.num_columns))


def _slices(num_rows: int, num_columns: int) -> Iterator[slice]:
    step = max(CALLS_AT_ONCE // max(num_columns, 1) // ROW_MULTIPLE, 1) * ROW_MULTIPLE
    return (slice(start, start + step) for start in range(0, max(num_rows, 1), step))


def row_blocks(calls: np.ndarray | PackedCalls) -> Iterator[np.ndarray]:
    """The rows in order, a few megabytes at a time. Only the last block is not a multiple of 64 rows."""
    return (calls[part] for part in _slices(*calls.shape))
