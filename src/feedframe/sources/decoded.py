"""Sources that decode as they read, so that a window holds columns."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np

from feedframe.columns import rows as column_rows
from feedframe.columns.parts import Columns
from feedframe.columns.sizes import Sizes
from feedframe.errors import BadRows, DataError, Location, describe_fault
from feedframe.expr.context import Occasion
from feedframe.order.blocks import BlockTable
from feedframe.sources.assembly import Assembly
from feedframe.sources.contract import BlockSource, Load, Locator, Rows
from feedframe.sources.holding import Held, Piece
from feedframe.sources.reads import RowNumbers, read_tasks
from feedframe.workers import Workers

_READ_BYTES = 4 << 20  # the most in one read, which is in memory twice until it is copied into the window
_GROUP_BYTES = 3 << 20
# Decoding text and lists leaves some tens of megabytes idle in malloc for each thread. Giving them back costs page
# faults, so it is done only where the buffer is too small to cover them.
_SMALL_WINDOW_BYTES = 80 << 20


# The pieces of each of these columns, by name, for these blocks' rows end to end.
Read = Callable[[Sequence[range], Sequence[str]], Iterable[tuple[str, Piece]]]


class DecodedSource(BlockSource):
    reads_by_column = False  # whether some of a block's columns cost only their share

    @abstractmethod
    def find_blocks(self, size: int) -> BlockTable: ...

    @abstractmethod
    def open(self, size: int) -> Read:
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
        return _DecodingReader(self, size, columns, workers).load

    def as_pieces(self, columns: Columns) -> Iterable[tuple[str, Piece]]:
        """For columns that have the schema's types."""
        return ((name, Piece.of(column, self.schema[name])) for name, column in columns.items())


class _DecodedRows(Rows):
    def __init__(self, source: DecodedSource, columns: dict[str, Held], numbers: RowNumbers) -> None:
        self._source, self._columns, self._numbers = source, columns, numbers
        self._plain = {name: column for name, held in columns.items() if (column := held.plain) is not None}
        self.count, self.nbytes = len(numbers), sum(held.nbytes for held in columns.values())

    def sizes(self) -> Sizes:
        return sum((held.sizes() for held in self._columns.values()), 0.0)

    def take(self, positions: np.ndarray, columns: Sequence[str], occasion: Occasion) -> Columns:
        taken = column_rows.take({name: self._plain[name] for name in columns if name in self._plain}, positions)
        for name in columns:
            try:
                taken[name] = taken[name] if name in taken else self._columns[name].take(positions)
            except BadRows as bad:
                raise bad.in_column(name) from None
        return taken

    def locator(self, positions: np.ndarray) -> Locator:
        source, rows = self._source, self._numbers.at(positions)
        return lambda place: source.locate(int(rows[place]))


class _DecodingReader:
    def __init__(self, source: DecodedSource, size: int, columns: Sequence[str], workers: Workers) -> None:
        self._source, self._columns, self._workers = source, columns, workers
        self._table = table = source.block_table(size, workers)
        self._read, self._thrifty = source.open(size), 1024 * size < _SMALL_WINDOW_BYTES
        self._by_column = source.reads_by_column and not table.continues.any()  # or each group would keep a position

    def _column_groups(self, blocks: np.ndarray) -> list[Sequence[str]]:
        """Large blocks are read a few columns at a time where that is no more work, to keep less in memory twice."""
        count = int(self._table.nbytes[blocks].max()) // _GROUP_BYTES + 1 if self._by_column else 1
        step = -(-len(self._columns) // count)
        return [self._columns[first : first + step] for first in range(0, len(self._columns), step)]

    def load(self, blocks: np.ndarray) -> Rows:
        numbers = RowNumbers.of(self._table, blocks)
        weights, schema = self._table.weights(blocks), {name: self._source.schema[name] for name in self._columns}
        assembly = Assembly(len(numbers), schema, int(weights.sum()))

        def read(first: int, last: int) -> None:
            start, firsts = int(numbers.positions[first]), numbers.firsts[first:last]
            ranges = list(map(range, firsts.tolist(), (firsts + numbers.counts[first:last]).tolist()))
            for names in self._column_groups(blocks):
                try:
                    arrow_bytes = assembly.add(start, self._read(ranges, names))
                except BadRows as bad:
                    place = self._source.locate(int(numbers.at(start + bad.faults[0].row)))
                    raise DataError(describe_fault(place, bad.faults[0])) from None
                if self._thrifty and arrow_bytes > 1 << 20:
                    column_rows.ARROW_POOL.release_unused()

        def read_task(task: slice) -> None:  # a run is one task, however long
            shares = (np.cumsum(weights[task]) - weights[task]) // read_bytes
            firsts = (task.start + np.flatnonzero(np.diff(shares, prepend=-1))).tolist()
            for first, last in pairwise([*firsts, task.stop]):
                read(first, last)

        if schema:
            with self._workers.for_io(remote=self._source.traits.remote) as workers:
                read_bytes = min(_READ_BYTES, max(int(weights.sum()) // (3 * workers.threads), 1 << 18))
                workers.map(read_task, read_tasks(self._table, blocks, read_bytes))
        return _DecodedRows(self._source, assembly.finish(), numbers)
