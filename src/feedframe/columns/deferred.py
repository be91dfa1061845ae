"""Users' columns that are left as they lie, because making a Column of one would copy all of it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from feedframe.columns import foreign
from feedframe.columns.parts import Column
from feedframe.columns.rows import take_column
from feedframe.columns.sizes import Sizes, fixed_bytes
from feedframe.schema import ColumnType

_SCAN_BYTES = 4 << 20


class Deferred(ABC):
    type: ColumnType

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def take(self, rows: np.ndarray) -> Column:
        """A copy of those rows, in that order."""

    @abstractmethod
    def is_plain(self) -> bool:
        """Whether all of it would make a NumPy array. Fingerprints rest on that."""

    def sizes(self, rows: slice) -> Sizes:
        return float(fixed_bytes(self.type))

    def _every_part_is_plain(self) -> bool:
        step = max(1, _SCAN_BYTES // max(8, fixed_bytes(self.type)))
        parts = (np.arange(first, min(first + step, len(self))) for first in range(0, len(self), step))
        return all(isinstance(self.take(rows), np.ndarray) for rows in parts)


class Strided(Deferred):
    """A NumPy array with any strides, byte order or mask."""

    def __init__(self, array: np.ndarray) -> None:
        self._array, self.type = array, foreign.from_any(array[:0])[1]

    @staticmethod
    def suits(array: Any) -> bool:
        if not isinstance(array, np.ndarray) or not array.ndim or not array.size or array.dtype.kind in "OTV":
            return False
        if array.dtype.kind in "biufc" and array.dtype.isnative and not np.ma.isMaskedArray(array):
            return not array.flags.c_contiguous
        # What needs converting is quicker done once, unless the result would be far larger than what is held now.
        return isinstance(array, np.memmap) or _span(array)[1] < array.nbytes

    def __len__(self) -> int:
        return len(self._array)

    def take(self, rows: np.ndarray) -> Column:
        array = self._array
        if not np.ma.isMaskedArray(array) and array[:1].flags.c_contiguous:
            return foreign.from_any(take_column(np.asarray(array), rows))[0]
        return foreign.from_any(array[rows].copy() if np.ma.isMaskedArray(array) else _picked(array, rows))[0]

    def is_plain(self) -> bool:
        return (
            self._array.dtype.kind in "biufc" and not np.ma.isMaskedArray(self._array)
        ) or self._every_part_is_plain()

    def sizes(self, rows: slice) -> Sizes:
        return float(max(fixed_bytes(self.type), self._array[:1].nbytes))

    def __reduce__(self) -> tuple[Any, ...]:
        """NumPy would pickle each value of overlapping windows as often as it appears."""
        array = self._array
        before, size = _span(array)
        if size >= array.nbytes or np.ma.isMaskedArray(array):
            return Strided, (array,)
        lowest = array[tuple(slice(-1, None) if stride < 0 else slice(1) for stride in array.strides)]
        memory = as_strided(np.asarray(lowest).reshape(1).view(np.uint8), (size,), (1,))
        return _from_memory, (memory, array.shape, array.dtype, before, array.strides)


def _picked(array: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array[rows])  # np.take would first copy the whole


def _span(array: np.ndarray) -> tuple[int, int]:
    """Of the memory that its values lie in: the bytes before its first value, and all of them."""
    reaches = [stride * (size - 1) for stride, size in zip(array.strides, array.shape)]
    return -sum(reach for reach in reaches if reach < 0), sum(map(abs, reaches)) + array.itemsize


def _from_memory(memory: np.ndarray, shape: Any, dtype: Any, offset: int, strides: Any) -> Strided:
    return Strided(np.ndarray(shape, dtype, memory, offset, strides))
