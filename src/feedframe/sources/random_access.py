"""Sources that can fetch any row by its number, such as arrays in memory, or a file for each row."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from feedframe.columns.parts import Columns
from feedframe.errors import Location
from feedframe.expr.context import Occasion
from feedframe.order.blocks import BlockTable
from feedframe.order.cutting import even_blocks
from feedframe.sources.contract import BlockSource, Load, Rows
from feedframe.sources.reads import RowNumbers
from feedframe.workers import Workers


class RandomAccessSource(BlockSource):
    """A window holds only numbers, and rows are fetched as batches are made. So most data shuffles as a whole."""

    count: int  # of rows

    @abstractmethod
    def fetch(self, rows: np.ndarray, columns: Sequence[str]) -> Columns:
        """New arrays with those rows, in that order. Raises BadRows."""

    @abstractmethod
    def bytes_of(self, rows: RowNumbers, columns: Sequence[str]) -> int:
        """About what they take once fetched."""

    def locate(self, row: int) -> Location:
        return Location(None, row)

    def block_table(self, size: int, workers: Workers) -> BlockTable:
        return even_blocks(self.count, 0, size)

    def reader(self, size: int, columns: Sequence[str], workers: Workers) -> Load:
        table = self.block_table(size, workers)
        return lambda blocks: _NumberedRows(self, RowNumbers.of(table, blocks), columns)


class _NumberedRows(Rows):
    def __init__(self, source: RandomAccessSource, numbers: RowNumbers, columns: Sequence[str]) -> None:
        self._source = source
        self.count, self.nbytes = len(numbers), source.bytes_of(numbers, columns)
        self._first = int(numbers.firsts[0])
        in_one_range = numbers.at(self.count - 1) == self._first + self.count - 1
        self._numbers = None if in_one_range else numbers.all()

    def _rows(self, positions: np.ndarray) -> np.ndarray:
        if self._numbers is None:
            return positions + self._first if self._first else positions
        return self._numbers[positions]

    def take(self, positions: np.ndarray, columns: Sequence[str], occasion: Occasion) -> Columns:
        return self._source.fetch(self._rows(positions), columns)

    def locate(self, position: int) -> Location:
        return self._source.locate(int(self._rows(np.array([position]))[0]))
