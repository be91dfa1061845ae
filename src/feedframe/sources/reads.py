"""Which blocks are read together, and the numbers of their rows. None of this changes the order."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from feedframe.columns.parts import offsets_of, ranges
from feedframe.order.blocks import BlockTable

STREAM_BYTES = 32 << 20  # the most in one window when reading front to back


def growing(most: int) -> Iterator[int]:
    """Sizes for reading front to back: small at first, so that the first rows come at once."""
    size = 1 << 18
    while True:
        yield min(size, most)
        size = min(size * 4, most)


def consecutive(table: BlockTable, start: int, end: int, sizes: Iterator[int]) -> Iterator[np.ndarray]:
    """The blocks from start to end, in groups that each weigh at most the next of `sizes`, or are one block."""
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
    """The numbers, in the whole source, of rows that lie in ranges."""

    def __init__(self, firsts: Any, counts: Any) -> None:
        self.firsts, self.counts = np.asarray(firsts, np.int64), np.asarray(counts, np.int64)
        self.positions = offsets_of(self.counts)

    @classmethod
    def of(cls, table: BlockTable, blocks: np.ndarray) -> RowNumbers:
        return cls(table.first_rows[blocks], table.rows[blocks])

    def __len__(self) -> int:
        return int(self.positions[-1])

    def at(self, positions: Any) -> np.ndarray:
        spans = np.searchsorted(self.positions, positions, "right") - 1
        return self.firsts[spans] + (positions - self.positions[spans])

    def before(self, numbers: np.ndarray) -> np.ndarray:
        """How many of the rows have a lower number than each of these."""
        spans = (np.searchsorted(self.firsts, numbers, "right") - 1).clip(0)
        return self.positions[spans] + (numbers - self.firsts[spans]).clip(0, self.counts[spans])

    def all(self) -> np.ndarray:
        return ranges(self.firsts, self.counts)
