"""The block table: all that the order knows about the data."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from feedframe.columns.parts import offsets_of
from feedframe.columns.rows import ranges
from feedframe.errors import SchemaError

# What a window spends on each row besides its data: where it starts and ends, and its place in the order.
ROW_OVERHEAD = 24
MOST_LANES = 64
STREAM_BYTES = 32 << 20  # the most in one window when reading front to back


def window_bytes(buffer: int) -> int:
    """Two windows are in memory at once, and the last fifth of the buffer is for decoded batches."""
    return buffer * 2 // 5


def block_size(buffer: int) -> int:
    return max(1, window_bytes(buffer) // 1024)


DEFAULT_BUFFER = 256 << 20
DEFAULT_BLOCK_SIZE = block_size(DEFAULT_BUFFER)


class Blocks:
    """A source's blocks, in stored order: the `rows` of each, and the bytes they take in memory once read.

    `continues[i]` says that block i can be reached only by reading block i - 1, as in a gzip file. Up to `lanes` such
    runs are read side by side.
    """

    def __init__(self, rows: Any, nbytes: Any, continues: Any = None, *, lanes: int = MOST_LANES) -> None:
        self.rows = np.asarray(rows, np.int32)
        self.nbytes = np.asarray(nbytes, np.int64)
        self.continues = np.zeros(len(self.rows), bool) if continues is None else np.asarray(continues, bool)
        self.lanes = lanes
        if not (self.rows.shape == self.nbytes.shape == self.continues.shape == (len(self.rows),)) or lanes < 1:
            raise SchemaError("Blocks takes lists of equal length, with an item for each block.")
        if len(self.rows) and (self.rows.min() < 1 or self.nbytes.min() < 0 or self.continues[0]):
            raise SchemaError("Every block has at least one row, and the first block continues no other.")


class BlockTable(Blocks):
    """The same, with what the order derives from it."""

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def first_rows(self) -> np.ndarray:
        """(blocks + 1,): the last is the number of rows."""
        return offsets_of(self.rows)

    @cached_property
    def run_starts(self) -> np.ndarray:
        """The blocks at which the data can be entered."""
        return np.flatnonzero(~self.continues)

    def weights(self, blocks: Any = slice(None)) -> np.ndarray:
        """The bytes that these blocks take in a window."""
        return self.nbytes[blocks] + ROW_OVERHEAD * self.rows[blocks].astype(np.int64)

    @cached_property
    def total_weight(self) -> int:
        return int(self.nbytes.sum()) + ROW_OVERHEAD * int(self.rows.sum(dtype=np.int64))


def even_blocks(rows: int, row_bytes: float, size: int, *, multiple: int = 1) -> BlockTable:
    """Blocks of about `size` bytes over rows of equal size. `multiple` is the rows that must be read together."""
    step = max(1, int(size // (row_bytes + ROW_OVERHEAD)) // multiple) * multiple
    counts = np.minimum(step, rows - np.arange(0, rows, step))
    return BlockTable(counts, np.ceil(counts * row_bytes))


def join_blocks(tables: Sequence[BlockTable]) -> BlockTable:
    if not tables:
        return BlockTable([], [])
    columns = (np.concatenate([getattr(table, name) for table in tables]) for name in ("rows", "nbytes", "continues"))
    return BlockTable(*columns, lanes=min(table.lanes for table in tables))


def growing(most: int) -> Iterator[int]:
    """Sizes for reading front to back: small at first, so that the first rows come at once."""
    size = 1 << 18
    while True:
        yield min(size, most)
        size = min(size * 4, most)


def consecutive(table: BlockTable, start: int, end: int, sizes: Iterator[int]) -> Iterator[np.ndarray]:
    """The blocks from start to end, in runs that each weigh at most the next of `sizes`, or are one block."""
    while start < end:
        weights = np.cumsum(table.weights(slice(start, min(end, start + 4096))))
        count = max(1, int(np.searchsorted(weights, next(sizes), "right")))
        yield np.arange(start, start + count)
        start += count


def read_tasks(table: BlockTable, blocks: np.ndarray, task_bytes: int) -> list[slice]:
    """Slices of `blocks` to read in parallel. A run that must be read in order stays in one."""
    weights = table.weights(blocks)
    shares = (np.cumsum(weights) - weights) // max(task_bytes, 1)
    entries = np.flatnonzero(~table.continues[blocks] | (np.diff(blocks, prepend=-2) != 1))
    if table.continues[blocks].any():
        runs = np.searchsorted(table.run_starts, blocks[entries], "right")
        entries = entries[np.diff(runs, prepend=-1) != 0]
    starts = entries[np.diff(shares[entries], prepend=-1) != 0].tolist()
    return [slice(start, end) for start, end in zip(starts, [*starts[1:], len(blocks)])]


class RowNumbers:
    """The numbers, in the whole source, of rows that lie in runs."""

    def __init__(self, firsts: Any, counts: Any) -> None:
        self.firsts, self.counts = np.asarray(firsts, np.int64), np.asarray(counts, np.int64)
        self.positions = offsets_of(self.counts)

    @classmethod
    def of(cls, table: BlockTable, blocks: np.ndarray) -> RowNumbers:
        return cls(table.first_rows[blocks], table.rows[blocks])

    def __len__(self) -> int:
        return int(self.positions[-1])

    def at(self, positions: Any) -> np.ndarray:
        runs = np.searchsorted(self.positions, positions, "right") - 1
        return self.firsts[runs] + (positions - self.positions[runs])

    def all(self) -> np.ndarray:
        return ranges(self.firsts, self.counts)
