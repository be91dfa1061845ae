"""The contract between a format and the rest, and its implementation for formats that decode as they read."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np

from feedframe.columns import rows as column_rows
from feedframe.columns.layout import Column, Columns, offsets_of
from feedframe.digest import digest
from feedframe.errors import BadRows, DataError, Location, describe_fault
from feedframe.schema import Schema
from feedframe.sources.blocks import Blocks, BlockTable, consecutive, growing
from feedframe.sources.files import File
from feedframe.workers import Workers

_TASK_BYTES = 16 << 20  # of one read, which is in memory twice until it is copied into the window


class Rows(Protocol):
    """Some blocks, in memory. A row is addressed by its position among them."""

    count: int
    nbytes: int

    @property
    def kept(self) -> np.ndarray | None:
        """The rising positions that the source itself keeps; None for all."""

    def take(self, positions: np.ndarray, columns: Sequence[str]) -> Columns:
        """New arrays with those rows, in that order. Raises BadRows."""

    def locate(self, position: int) -> Location: ...


class Reader(Protocol):
    """One pass over a source. It may hold open streams."""

    def load(self, blocks: np.ndarray) -> Rows:
        """`blocks` are rising block numbers."""


class Stored(ABC):
    """What a plan reads from."""

    schema: Schema
    _skips = False  # whether bad rows are skipped
    _filters = False  # whether its Rows have `kept`
    _remote = False
    _in_memory = False
    _split_salts: tuple[str | None, ...] = ()  # of splits that made these rows
    _calls_user = False  # whether a user's function computes its columns

    @abstractmethod
    def fingerprint(self) -> str: ...

    @abstractmethod
    def _table(self, size: int, workers: Workers) -> BlockTable: ...

    @abstractmethod
    def _reader(self, size: int, columns: Sequence[str], workers: Workers) -> Reader: ...

    def _prepare(self, workers: Workers) -> None:  # noqa: B027
        """Called before each pass."""

    def _may_skip(self, rows: Rows, positions: np.ndarray) -> np.ndarray:
        return np.full(len(positions), self._skips)

    def _stored_files(self) -> Sequence[File]:
        return getattr(self, "files", ())

    def _identity(self) -> str | None:
        """A key that changes with anything that could change a value read; None if there is no such key."""
        return None

    def _stream(self, size: int, columns: Sequence[str], most_bytes: int, workers: Workers) -> Iterator[Rows]:
        """All rows, front to back."""
        table, reader = self._table(size, workers), self._reader(size, columns, workers)
        return map(reader.load, consecutive(table, 0, len(table), growing(most_bytes)))


class Source(Stored):
    """A format, for `from_source`. It says what blocks there are and reads them; it knows nothing of shuffling.

    Set `schema`, a dict from names to column types, and write `blocks` and `read`.
    """

    @abstractmethod
    def blocks(self, size: int) -> Blocks:
        """The table of blocks. Shuffling is best when each is about `size` bytes."""

    @abstractmethod
    def read(self, blocks: Sequence[range], columns: Sequence[str]) -> Mapping[str, Any]:
        """An array per column, with the rows of these blocks end to end. Several threads call this at once.

        Each block is given as its range of row numbers, and they come in rising order.
        """

    def open(self) -> Self:
        """What `read` is called on during one pass. Return a copy if reading keeps a position."""
        return self

    def locate(self, row: int) -> Location:
        """Where that row is stored, for error messages and `Frame.locate`."""
        return Location(None, row)

    def fingerprint(self) -> str:
        """Text that tells this data from other data, wherever it is stored. A saved loader state must match it."""
        table = self.blocks(1 << 20)
        return digest(type(self).__name__, table.rows, table.nbytes)

    def __repr__(self) -> str:
        return type(self).__name__

    @cached_property
    def _tables(self) -> dict[int, BlockTable]:
        return {}

    def _table(self, size: int, workers: Workers) -> BlockTable:
        if size not in self._tables:
            blocks = self.blocks(size)
            self._tables[size] = BlockTable(blocks.rows, blocks.nbytes, blocks.continues, lanes=blocks.lanes)
        return self._tables[size]

    def _reader(self, size: int, columns: Sequence[str], workers: Workers) -> Reader:
        return _TableReader(self.open(), self._table(size, workers), columns, workers)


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
        return column_rows.ranges(self.firsts, self.counts)


class TableRows:
    """Rows that are already decoded."""

    kept = None

    def __init__(self, source: Source, columns: Columns, numbers: RowNumbers) -> None:
        self._source, self._columns, self._numbers = source, columns, numbers
        self.count = len(numbers)
        self.nbytes = sum(column.nbytes for column in columns.values())

    def take(self, positions: np.ndarray, columns: Sequence[str]) -> Columns:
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


def split_into_tasks(table: BlockTable, blocks: np.ndarray, task_bytes: int) -> list[slice]:
    """Slices of `blocks` to read in parallel. A run that must be read in order stays in one."""
    weights = table.weights(blocks)
    shares = (np.cumsum(weights) - weights) // max(task_bytes, 1)
    entries = np.flatnonzero(~table.continues[blocks] | (np.diff(blocks, prepend=-2) != 1))
    if table.continues[blocks].any():
        runs = np.searchsorted(table.run_starts, blocks[entries], "right")
        entries = entries[np.diff(runs, prepend=-1) != 0]
    starts = entries[np.diff(shares[entries], prepend=-1) != 0].tolist()
    return [slice(start, end) for start, end in zip(starts, [*starts[1:], len(blocks)])]


class _TableReader:
    def __init__(self, source: Source, table: BlockTable, columns: Sequence[str], workers: Workers) -> None:
        self._source, self._table, self._columns, self._workers = source, table, columns, workers

    def load(self, blocks: np.ndarray) -> Rows:
        numbers = RowNumbers.of(self._table, blocks)
        columns = {name: _Assembly(len(numbers)) for name in self._columns}

        def read(task: slice) -> None:
            start = int(numbers.positions[task.start])
            firsts = numbers.firsts[task]
            try:
                pieces = self._source.read(
                    list(map(range, firsts.tolist(), (firsts + numbers.counts[task]).tolist())), self._columns
                )
            except BadRows as bad:
                place = self._source.locate(int(numbers.at(start + bad.faults[0].row)))
                raise DataError(describe_fault(place, bad.faults[0])) from None
            for name, assembly in columns.items():
                assembly.put(start, pieces[name])

        if columns:
            with self._workers.for_reading(remote=self._source._remote) as workers:
                share = int(self._table.weights(blocks).sum()) // workers.threads + 1
                workers.map(read, split_into_tasks(self._table, blocks, min(_TASK_BYTES, max(share, 1 << 18))))
        return TableRows(self._source, {name: assembly.finish() for name, assembly in columns.items()}, numbers)
