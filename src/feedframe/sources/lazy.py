"""Sources that have lazy arrays among their columns."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from feedframe.columns import foreign
from feedframe.columns.parts import Columns
from feedframe.columns.rows import take_column
from feedframe.columns.sizes import Sizes
from feedframe.digest import digest
from feedframe.errors import warn
from feedframe.expr.context import Occasion
from feedframe.io.files import merged
from feedframe.lru import Lru
from feedframe.order.blocks import ROW_OVERHEAD, BlockTable
from feedframe.order.cutting import lazy_blocks
from feedframe.sources.contract import BlockSource, Load, Rows, Traits
from feedframe.sources.lazy_array import KEPT_BYTES, LazyArray
from feedframe.sources.memory import Memory
from feedframe.sources.random_access import NumberedRows
from feedframe.sources.reads import RowNumbers
from feedframe.workers import Workers


class ByChunks(BlockSource):
    """A window holds its rows of the lazy arrays. The other columns stay where they are until a batch is made."""

    def __init__(self, memory: Memory) -> None:
        self._memory, self.schema, self._warned = memory, memory.schema, False
        self._arrays = {name: column for name, column in memory.columns.items() if isinstance(column, LazyArray)}

    def __repr__(self) -> str:
        return f"arrays({self._memory.count:,} rows, by chunks)"

    def fingerprint(self) -> str:
        others = {name: column for name, column in self._memory.columns.items() if name not in self._arrays}
        stored = [(array.chunk_rows, array.row_bytes, array.sample()) for array in self._arrays.values()]
        return digest(stored, Memory(others, self.schema, self._memory.count).fingerprint())

    def as_released(self) -> BlockSource:
        return _LoadedWhole(self._memory.columns, self.schema, self._memory.count)

    def block_table(self, size: int, workers: Workers) -> BlockTable:
        return lazy_blocks(self._memory.count, [(a.chunk_rows, a.row_bytes) for a in self._arrays.values()], size)

    def reader(self, size: int, columns: Sequence[str], workers: Workers) -> Load:
        arrays = {name: self._arrays[name] for name in columns if name in self._arrays}
        table, kept, loaded = self.block_table(size, workers), Lru(KEPT_BYTES), itertools.count()

        def load(blocks: np.ndarray) -> Rows:
            if next(loaded) == 1:  # not for a glance at the first rows
                self._warn_of_rereading(arrays, int(table.rows.max()))
            numbers = RowNumbers.of(table, blocks)
            held = {name: array.empty(len(numbers)) for name, array in arrays.items()}
            spans = merged(list(map(range, numbers.firsts.tolist(), (numbers.firsts + numbers.counts).tolist())))
            ends = np.cumsum(list(map(len, spans)))
            reads = (
                read
                for name, array in arrays.items()
                for rows, out in zip(spans, np.split(held[name], ends))
                for read in array.reads(rows, out, kept)
            )
            workers.map(operator.call, reads)
            return _ChunkRows(self._memory, numbers, [name for name in columns if name not in held], held)

        return load

    def _warn_of_rereading(self, arrays: dict[str, LazyArray], block_rows: int) -> None:
        read = {name: array.row_bytes * array.chunk_rows / block_rows for name, array in arrays.items()}
        if self._warned or max(read.values(), default=0) <= 1.9 * sum(a.row_bytes for a in arrays.values()):
            return
        self._warned, rows = True, arrays[name := max(read, key=read.__getitem__)].chunk_rows
        needed = 4 * rows * sum(array.row_bytes + ROW_OVERHEAD for array in self._arrays.values())
        warn(
            f"A chunk of column {name!r} spans {rows:,} rows, which is more than the buffer has room for, so each is "
            f"read up to {-(-rows // block_rows):,} times. Store the array in chunks of a few whole rows, or give "
            f'batches buffer="{(needed >> 20) + 1}MiB".'
        )


class _ChunkRows(NumberedRows):
    def __init__(self, memory: Memory, numbers: RowNumbers, others: Sequence[str], held: Columns) -> None:
        super().__init__(memory, numbers, others)
        self._held, self.nbytes = held, sum(values.nbytes for values in held.values())

    def sizes(self) -> Sizes:
        return super().sizes() + self.nbytes / self.count

    def take(self, positions: np.ndarray, columns: Sequence[str], occasion: Occasion) -> Columns:
        held = {n: foreign.from_any(take_column(self._held[n], positions))[0] for n in columns if n in self._held}
        return held | super().take(positions, [name for name in columns if name not in held], occasion)


class ByRows(Memory):
    """Where each row can be read alone, lazy arrays have the order and the fingerprint of arrays in memory."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.traits = Traits()

    def __repr__(self) -> str:
        return f"arrays({self.count:,} rows)"


class _LoadedWhole(ByRows):
    """That order wants rows from every chunk in every batch. Nothing is loaded to check a fingerprint."""

    @cached_property
    def _loaded(self) -> Memory:
        columns = {name: each.whole() if isinstance(each, LazyArray) else each for name, each in self.columns.items()}
        return Memory(columns, self.schema, self.count)

    def reader(self, size: int, columns: Sequence[str], workers: Workers) -> Load:
        return self._loaded.reader(size, columns, workers)
