"""A user's own format."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Self

from feedframe.columns.declared import as_declared
from feedframe.columns.parts import Columns
from feedframe.digest import digest
from feedframe.errors import DataError, Location, SchemaError
from feedframe.frame import Frame
from feedframe.order.blocks import Blocks, BlockTable
from feedframe.schema import Schema, as_schema
from feedframe.sources.decoded import DecodedSource, Read


class Source(ABC):
    """A format, for `from_source`. It says what blocks there are and reads them; it knows nothing of shuffling.

    Set `schema`, a dict from names to column types, and write `blocks` and `read`.
    """

    schema: Schema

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


class _Adapter(DecodedSource):
    """Holds a user's source to its schema and its blocks."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self.schema = as_schema(source.schema)

    def __repr__(self) -> str:
        return repr(self._source)

    def find_blocks(self, size: int) -> BlockTable:
        if not isinstance(blocks := self._source.blocks(size), Blocks):
            raise SchemaError(f"{self}.blocks must return ff.Blocks, not a {type(blocks).__name__}.")
        return BlockTable(blocks.rows, blocks.nbytes, blocks.continues, lanes=blocks.lanes)

    def open(self) -> Read:
        return partial(self._read, self._source.open())

    def _read(self, opened: Source, blocks: Sequence[range], columns: Sequence[str]) -> Columns:
        data, rows = opened.read(blocks, columns), sum(map(len, blocks))
        for name in columns:
            if name not in data:
                raise DataError(f"{self}.read did not return the column {name!r}.")
        return {name: as_declared(data[name], self.schema[name], rows, f"{self}.read", name, False) for name in columns}

    def locate(self, row: int) -> Location:
        return self._source.locate(row)

    def fingerprint(self) -> str:
        return self._source.fingerprint()


def from_source(source: Source) -> Frame:
    """A frame over your own format: an instance of a subclass of `Source`."""
    if not isinstance(source, Source) or not hasattr(source, "schema"):
        raise SchemaError("from_source takes an instance of a subclass of ff.Source that has a `schema`.")
    return Frame._of(_Adapter(source))
