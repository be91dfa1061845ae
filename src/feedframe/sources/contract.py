"""What a plan asks of the data that it reads."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from feedframe.columns.parts import Columns
from feedframe.columns.sizes import Sizes
from feedframe.errors import Location
from feedframe.expr.context import Occasion
from feedframe.io.files import File, any_remote
from feedframe.order.blocks import BlockTable
from feedframe.schema import Schema
from feedframe.sources.reads import consecutive, growing
from feedframe.workers import Workers


@dataclass(frozen=True)
class Traits:
    files: Sequence[File] = ()
    skips_bad_rows: bool = False
    can_skip: bool = False  # its reader takes on_error=
    drops_rows: bool = False  # its Rows have `kept`
    calls_user: bool = False  # a user's function computes its columns
    has_episodes: bool = False  # its rows are the items of other rows, which are read whole
    drawn: frozenset[str] = frozenset()  # its columns that depend on a random draw
    computed: frozenset[str] = frozenset()  # those that a plan computed before they were held in memory
    reads_files: bool = False  # `read_file` computes its columns
    skips_files: bool = False  # and was told to skip
    split_salts: tuple[str | None, ...] = ()  # of the splits that made these rows
    rows_in_memory: int | None = None  # None if they are stored elsewhere

    @cached_property
    def remote(self) -> bool:
        return any_remote(self.files)


Locator = Callable[[int], Location]  # from a place among some positions. It may be slow


class Rows(ABC):
    """Some blocks, in memory. A row is addressed by its position among them."""

    count: int
    nbytes: int  # that are held for them
    origins = 1  # how many separate calls a `take` may need

    @abstractmethod
    def sizes(self) -> Sizes:
        """The bytes that a row is made from, which chunks are sized by."""

    @abstractmethod
    def take(self, positions: np.ndarray, columns: Sequence[str], occasion: Occasion) -> Columns:
        """New arrays with those rows, in that order. Raises BadRows. Several threads call this at once."""

    @abstractmethod
    def locator(self, positions: np.ndarray) -> Locator:
        """It must not keep these rows in memory."""

    def locate(self, position: int) -> Location:
        return self.locator(np.array([position]))(0)

    def kept(self) -> np.ndarray | None:
        """The rising positions that the source itself keeps; None for all."""
        return None

    def may_skip(self, positions: np.ndarray) -> np.ndarray:
        """Of a source that skips bad rows, which of these that goes for."""
        return np.ones(len(positions), bool)


Load = Callable[[np.ndarray], Rows]  # from rising block numbers


class BlockSource(ABC):
    """Rows in blocks. `size` is always the bytes that a block should take, and so chooses the table of blocks."""

    schema: Schema
    traits = Traits()
    arrow_fields: Sequence[pa.Field] = ()  # that its columns were read from

    @abstractmethod
    def fingerprint(self) -> str:
        """Text that tells this data from other data, wherever it is stored. Saved states hold it."""

    @abstractmethod
    def block_table(self, size: int, workers: Workers) -> BlockTable: ...

    @abstractmethod
    def reader(self, size: int, columns: Sequence[str], workers: Workers) -> Load:
        """For one pass, on one thread. It may hold open streams."""

    def prepare(self, workers: Workers) -> BlockSource:
        """The source to read from: this one, or for one that is made of plans, a copy with those prepared."""
        return self

    def until(self, stop: int) -> BlockSource:
        """Of a prepared source, one whose blocks may end anywhere after that many rows."""
        return self

    def as_released(self) -> BlockSource:
        """The same rows, in the order and with the fingerprint that states of the first release have."""
        return self

    def cache_key(self) -> str | None:
        """Text that changes with anything that could change a value read; None if there is no such text."""
        return None

    def stream(self, size: int, columns: Sequence[str], most_bytes: int, workers: Workers) -> Iterator[Rows]:
        """All rows, front to back."""
        table, load = self.block_table(size, workers), self.reader(size, columns, workers)
        return map(load, consecutive(table, 0, len(table), growing(most_bytes)))
