"""A user's own format."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Self

from feedframe.columns.declared import as_declared
from feedframe.columns.parts import Columns
from feedframe.errors import DataError, Location, SchemaError
from feedframe.frame import Frame
from feedframe.order.blocks import Blocks
from feedframe.schema import as_schema
from feedframe.sources.source import Source


class _Checked(Source):
    """Holds a user's source to its schema and its blocks."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self.schema = as_schema(source.schema)

    def __repr__(self) -> str:
        return repr(self._source)

    def blocks(self, size: int) -> Blocks:
        if not isinstance(table := self._source.blocks(size), Blocks):
            raise SchemaError(f"{self}.blocks must return ff.Blocks, not a {type(table).__name__}.")
        return table

    def open(self) -> Self:
        opened = copy.copy(self)
        opened._source = self._source.open()
        return opened

    def read(self, blocks: Sequence[range], columns: Sequence[str]) -> Columns:
        data, rows = self._source.read(blocks, columns), sum(map(len, blocks))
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
    return Frame._of(_Checked(source))
