"""Sources that decode as they read, so that a window holds columns."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from feedframe.columns import rows as column_rows
from feedframe.columns.parts import Column, Columns
from feedframe.errors import BadRows, DataError, Location, describe_fault
from feedframe.expr.context import Occasion
from feedframe.order.blocks import BlockTable
from feedframe.sources.contract import BlockSource, Load, Rows
from feedframe.sources.reads import RowNumbers, read_tasks
from feedframe.workers import Workers

_TASK_BYTES = 16 << 20  # of one read, which is in memory twice until it is copied into the window
_GROUP_BYTES = 3 << 20


Read = Callable[[Sequence[range], Sequence[str]], Columns]  # these blocks' rows end to end, of these columns


class DecodedSource(BlockSource):
    reads_by_column = False  # whether some of a block's columns cost only their share

    @abstractmethod
    def find_blocks(self, size: int) -> BlockTable: ...

    @abstractmethod
    def open(self) -> Read:
        """For one pass. Several threads call the result at once, each with rising ranges of row numbers."""

    def locate(self, row: int) -> Location:
        return Location(None, row)

    @cached_property
    def _tables(self) -> dict[int, BlockTable]:
        return {}

    def block_table(self, size: int, workers: Workers) -> BlockTable:
        if size not in self._tables:
            self._tables[size] = self.find_blocks(size)
        return self._tables[size]

    def reader(self, size: int, columns: Sequence[str], workers: Workers) -> Load:
        return _DecodingReader(self, self.block_table(size, workers), columns, workers).load


class _DecodedRows(Rows):
    def __init__(self, source: DecodedSource, columns: Columns, numbers: RowNumbers) -> None:
        self._source, self._columns, self._numbers = source, columns, numbers
        self.count = len(numbers)
        self.nbytes = sum(column.nbytes for column in columns.values())

    def take(self, positions: np.ndarray, columns: Sequence[str], occasion: Occasion) -> Columns:
        return column_rows.take({name: self._columns[name] for name in columns}, positions)

    def locate(self, position: int) -> Location:
        return self._source.locate(int(self._numbers.at(position)))


class _Assembly:
    """One column of a window, put together from reads that finish in any order."""

    def __init__(self, rows: int) -> None:
        self._rows = rows
        self._whole: dict[None, np.ndarray] = {}
        self._pieces: dict[int, Column] = {}

    def put(self, start: int, piece: Column) -> None:
        if isinstance(piece, np.ndarray) and len(piece) < self._rows:
            if not self._whole:  # of two threads that get here, the first to store its array wins
                self._whole.setdefault(None, column_rows.empty((self._rows, *piece.shape[1:]), piece.dtype))
            place = self._whole[None][start : start + len(piece)]
            place[:] = piece
            piece = place
        self._pieces[start] = piece

    def finish(self) -> Column:
        pieces = [self._pieces.pop(start) for start in sorted(self._pieces)]
        whole = self._whole.pop(None, None)
        in_place = whole is not None and all(isinstance(piece, np.ndarray) for piece in pieces)
        return whole if in_place else column_rows.concat(pieces)


class _DecodingReader:
    def __init__(self, source: DecodedSource, table: BlockTable, columns: Sequence[str], workers: Workers) -> None:
        self._source, self._table, self._columns, self._workers = source, table, columns, workers
        self._read = source.open()
        self._by_column = source.reads_by_column and not table.continues.any()  # or each group would keep a position

    def _column_groups(self, blocks: np.ndarray) -> list[Sequence[str]]:
        """Large blocks are read a few columns at a time where that is no more work, to keep less in memory twice."""
        count = int(self._table.nbytes[blocks].max()) // _GROUP_BYTES + 1 if self._by_column else 1
        step = -(-len(self._columns) // count)
        return [self._columns[first : first + step] for first in range(0, len(self._columns), step)]

    def load(self, blocks: np.ndarray) -> Rows:
        numbers = RowNumbers.of(self._table, blocks)
        columns = {name: _Assembly(len(numbers)) for name in self._columns}

        def read(task: slice) -> None:
            start, firsts = int(numbers.positions[task.start]), numbers.firsts[task]
            ranges = list(map(range, firsts.tolist(), (firsts + numbers.counts[task]).tolist()))
            for names in self._column_groups(blocks[task]):
                try:
                    pieces = self._read(ranges, names)
                except BadRows as bad:
                    place = self._source.locate(int(numbers.at(start + bad.faults[0].row)))
                    raise DataError(describe_fault(place, bad.faults[0])) from None
                for name in names:
                    columns[name].put(start, pieces.pop(name))

        if columns:
            with self._workers.for_io(remote=self._source.traits.remote) as workers:
                share = int(self._table.weights(blocks).sum()) // workers.threads + 1
                workers.map(read, read_tasks(self._table, blocks, min(_TASK_BYTES, max(share, 1 << 18))))
        return _DecodedRows(self._source, {name: assembly.finish() for name, assembly in columns.items()}, numbers)
