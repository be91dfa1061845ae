"""What a plan asks of the data that it reads."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np

from feedframe.columns.parts import Columns
from feedframe.errors import Location
from feedframe.io.files import File
from feedframe.order.blocks import BlockTable
from feedframe.schema import Schema
from feedframe.sources.reads import consecutive, growing
from feedframe.workers import Workers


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
