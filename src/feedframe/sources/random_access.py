"""Sources that can fetch any row by its number, such as arrays in memory, or a file for each row."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from feedframe.columns.parts import Columns
from feedframe.columns.sizes import Sizes, join_sizes
from feedframe.errors import Location
from feedframe.expr.context import Occasion
from feedframe.order.blocks import BlockTable
from feedframe.order.cutting import even_blocks
from feedframe.sources.contract import BlockSource, Load, Locator, Rows
from feedframe.sources.reads import RowNumbers
from feedframe.workers import Workers


class RandomAccessSource(BlockSource):
    """A window holds only numbers, and rows are fetched as batches are made. So most data shuffles as a whole."""

    count: int  # of rows

    @abstractmethod
    def fetch(self, rows: np.ndarray, columns: Sequence[str]) -> Columns:
        """New arrays with those rows, in that order. Raises BadRows."""

    @abstractmethod
    def sizes_of(self, rows: slice, columns: Sequence[str]) -> Sizes:
        """What they take once fetched."""

    def locate(self, row: int) -> Location:
        return Location(None, row)

    def block_table(self, size: int, workers: Workers) -> BlockTable:
        return even_blocks(self.count, 0, size)

    def reader(self, size: int, columns: Sequence[str], workers: Workers) -> Load:
        table = self.block_table(size, workers)
        return lambda blocks: NumberedRows(self, RowNumbers.of(table, blocks), columns)


class NumberedRows(Rows):
    def __init__(self, source: RandomAccessSource, numbers: RowNumbers, columns: Sequence[str]) -> None:
        self._source, self._columns = source, columns
        self.count, self.nbytes = len(numbers), 0
        self._first = int(numbers.firsts[0])
        in_one_range = numbers.at(self.count - 1) == self._first + self.count - 1
        self._numbers = None if in_one_range else numbers.all()
        self._ranges = [(self._first, self.count)] if in_one_range else list(zip(numbers.firsts, numbers.counts))

    def sizes(self) -> Sizes:
        sizes_of = self._source.sizes_of
        return join_sizes((sizes_of(slice(first, first + rows), self._columns), rows) for first, rows in self._ranges)

    def _rows(self, positions: np.ndarray) -> np.ndarray:
        if self._numbers is None:
            return positions + self._first if self._first else positions
        return self._numbers[positions]

    def take(self, positions: np.ndarray, columns: Sequence[str], occasion: Occasion) -> Columns:
        return self._source.fetch(self._rows(positions), columns)

    def locator(self, positions: np.ndarray) -> Locator:
        source, rows = self._source, self._rows(positions)
        return lambda place: source.locate(int(rows[place]))
