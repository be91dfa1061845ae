"""Columns that are already in memory."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from feedframe.columns.casting import flat_arrow
from feedframe.columns.parts import Columns, to_parts
from feedframe.columns.rows import take
from feedframe.digest import digest
from feedframe.errors import Location
from feedframe.io.files import spread_sample
from feedframe.order.blocks import BlockTable
from feedframe.order.cutting import even_blocks
from feedframe.schema import Schema
from feedframe.sources.contract import Reader, Rows, Stored
from feedframe.sources.reads import RowNumbers
from feedframe.workers import Workers


class Memory(Stored):
    """A window copies nothing, so it takes only the room of its order, and most tables shuffle as a whole."""

    _in_memory = True

    def __init__(self, columns: Columns, schema: Schema, rows: int, split_salts: tuple[str | None, ...] = ()) -> None:
        self.columns, self.schema, self.rows, self._split_salts = columns, schema, rows, split_salts

    def __repr__(self) -> str:
        return f"memory({self.rows:,} rows)"

    def fingerprint(self) -> str:
        sample = take(self.columns, np.array(spread_sample(self.rows, 16), np.int64))
        contents = []
        for name, column in sample.items():
            parts = to_parts(column, self.schema[name])
            if not isinstance(parts.values, np.ndarray):
                contents.append(flat_arrow(parts).to_pylist())
            else:
                contents.append(parts.values if parts.known is None else parts.values[parts.known])
        return digest(self.rows, contents)

    def _table(self, size: int, workers: Workers) -> BlockTable:
        return even_blocks(self.rows, 0, size)

    def _reader(self, size: int, columns: Sequence[str], workers: Workers) -> Reader:
        return _MemoryReader(self, self._table(size, workers), columns)


class _MemoryReader:
    def __init__(self, source: Memory, table: BlockTable, columns: Sequence[str]) -> None:
        self._source, self._table = source, table
        self._row_bytes = sum(source.columns[name].nbytes for name in columns) / max(source.rows, 1)

    def load(self, blocks: np.ndarray) -> Rows:
        return _MemoryRows(self._source.columns, RowNumbers.of(self._table, blocks), self._row_bytes)


class _MemoryRows:
    kept = None

    def __init__(self, columns: Columns, numbers: RowNumbers, row_bytes: float) -> None:
        self._columns = columns
        self.count, self.nbytes = len(numbers), int(len(numbers) * row_bytes)
        self._first = int(numbers.firsts[0])
        in_one_run = numbers.at(self.count - 1) == self._first + self.count - 1
        self._numbers = None if in_one_run else numbers.all()

    def _rows(self, positions: np.ndarray) -> np.ndarray:
        if self._numbers is None:
            return positions + self._first if self._first else positions
        return self._numbers[positions]

    def take(self, positions: np.ndarray, columns: Sequence[str]) -> Columns:
        return take({name: self._columns[name] for name in columns}, self._rows(positions))

    def locate(self, position: int) -> Location:
        return Location(None, int(self._rows(np.array([position]))[0]))
