"""The block table: all that the order knows about the data."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from feedframe.columns.parts import offsets_of
from feedframe.errors import SchemaError

# What a window spends on each row besides its data: where it starts and ends, and its place in the order.
ROW_OVERHEAD = 24
MOST_LANES = 64


def window_bytes(buffer: int) -> int:
    """Two windows are in memory at once, and the last fifth of the buffer is for decoded batches."""
    return buffer * 2 // 5


def block_size(buffer: int) -> int:
    return max(1, window_bytes(buffer) // 1024)


DEFAULT_BUFFER = 256 << 20
DEFAULT_BLOCK_SIZE = block_size(DEFAULT_BUFFER)


class Blocks:
    """A source's blocks, in stored order: the `rows` of each, and `nbytes`, what each takes in memory once read.

    `continues[i]` says that block i can be reached only by reading block i - 1, as in a gzip file. Up to `lanes` such
    runs are read side by side. There may be no blocks, but a block with no rows is an error.

    >>> ff.Blocks(rows=[10, 10, 4], nbytes=[80, 80, 32], continues=[False, True, True]).rows.tolist()
    [10, 10, 4]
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

    def before(self, stop: int) -> BlockTable:
        """The blocks of the first `stop` rows. The last keeps its bytes, since it is still read whole."""
        if stop >= self.first_rows[-1]:
            return self
        count = int(np.searchsorted(self.first_rows, stop))
        rows = np.minimum(self.rows[:count], stop - self.first_rows[:count])
        return BlockTable(rows, self.nbytes[:count], self.continues[:count], lanes=self.lanes)


def join_blocks(tables: Sequence[BlockTable]) -> BlockTable:
    if not tables:
        return BlockTable([], [])
    columns = (np.concatenate([getattr(table, name) for table in tables]) for name in ("rows", "nbytes", "continues"))
    return BlockTable(*columns, lanes=min(table.lanes for table in tables))
