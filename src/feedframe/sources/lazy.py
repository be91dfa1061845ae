"""Users' arrays that are read from storage when they are indexed: those of Zarr and h5py."""

from __future__ import annotations

import contextlib
import math
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np

from feedframe.columns import foreign
from feedframe.columns.deferred import Deferred
from feedframe.columns.parts import Column, Columns
from feedframe.columns.rows import concat, take_column
from feedframe.columns.sizes import Sizes, fixed_bytes
from feedframe.digest import digest
from feedframe.errors import DataError, SchemaError, reason_of
from feedframe.expr.context import Occasion
from feedframe.io.files import merged, spread_sample
from feedframe.lru import Lru
from feedframe.order.blocks import BlockTable
from feedframe.order.cutting import lazy_blocks
from feedframe.sources.contract import BlockSource, Load, Locator, Rows, Traits
from feedframe.sources.decoded import DecodedSource, Read
from feedframe.sources.holding import Piece
from feedframe.sources.memory import Memory
from feedframe.sources.random_access import NumberedRows
from feedframe.sources.reads import RowNumbers
from feedframe.workers import Workers, awaited_at_exit

_KEPT_BYTES = 16 << 20  # of chunks that a read took only a part of
_POINTS_AT_ONCE = 128  # HDF5 takes time by the square of the rows in a selection


def _is_hdf5(array: Any) -> bool:
    return "h5py" in sys.modules and isinstance(array, sys.modules["h5py"].Dataset)


def refuse_closed(name: str, array: Any) -> None:
    if _is_hdf5(array) and not array:
        raise DataError(
            f"Column {name!r} is in an HDF5 file that has been closed. Keep the file open while the frame is in use, "
            "or read it with ff.read_hdf(path), or load it while it is open with from_arrays(..., lazy=False)."
        ) from None


class LazyArray(Deferred):
    def __init__(self, name: str, array: Any) -> None:
        self._name, self._array, self._shape = name, array, tuple(array.shape)
        self.type = foreign.from_any(np.empty((0, *self._shape[1:]), array.dtype))[1]
        self._chunks = tuple(array.chunks or (1, *self._shape[1:]))
        self.chunk_rows = min(self._chunks[0], len(self))  # that are decoded together
        self.row_bytes = array.dtype.itemsize * math.prod(self._shape[1:])
        self.nbytes = self.row_bytes * len(self)

    @staticmethod
    def suits(array: Any) -> bool:
        """Not objects, whose type depends on their values, nor times, which must all be checked."""
        chunks = getattr(array, "chunks", None)
        if not _is_hdf5(array) and not (isinstance(chunks, tuple) and all(isinstance(n, int) for n in chunks)):
            return False
        return bool(array.shape) and 0 not in array.shape and array.dtype.kind in "biufcSU"

    def __len__(self) -> int:
        return self._shape[0]

    def __reduce__(self) -> tuple[Any, ...]:
        if _is_hdf5(self._array):
            raise SchemaError(
                f"Column {self._name!r} is in an open HDF5 file, which cannot be sent to another process. Read it "
                "with ff.read_hdf(path), or load it with from_arrays(..., lazy=False)."
            )
        return LazyArray, (self._name, self._array)

    def _read(self, rows: range | np.ndarray, within: tuple[slice, ...] = ()) -> np.ndarray:
        """The rows rise."""
        array, place = self._array, f"Rows {rows[0]:,} to {rows[-1]:,} of column {self._name!r}"
        try:
            with awaited_at_exit() if _is_hdf5(array) else contextlib.nullcontext():  # for h5py's lock
                if isinstance(rows, range):
                    key = slice(rows.start, rows.stop)
                    values = np.asarray(array[(key, *within) if within else key])
                else:
                    values = getattr(array, "oindex", array)[rows]
        except Exception as error:  # each store and codec has its own
            refuse_closed(self._name, array)
            raise DataError(f"{place} cannot be read: {reason_of(error)}.") from error
        if len(values) != len(rows) or (not within and values.shape[1:] != self._shape[1:]):
            raise DataError(f"{place} have changed shape since the frame was made. Call from_arrays again.")
        return values

    def take(self, rows: np.ndarray) -> Column:
        if not len(rows):
            return foreign.from_any(np.empty((0, *self._shape[1:]), self._array.dtype))[0]
        rising, places = np.unique(rows, return_inverse=True)
        cuts = [0, *(np.flatnonzero(np.diff(rising) > 1) + 1).tolist(), len(rising)]
        parts: Iterable[Any] = (range(rising[first], rising[last - 1] + 1) for first, last in pairwise(cuts))
        if len(cuts) > 2 and hasattr(self._array, "oindex"):
            parts = [rising]
        elif 8 * len(cuts) > len(rising) and not self._array.chunks:  # with chunks, HDF5 would visit all between
            parts = (rising[first : first + _POINTS_AT_ONCE] for first in range(0, len(rising), _POINTS_AT_ONCE))
        return take_column(foreign.from_any(concat([self._read(part) for part in parts]))[0], places)

    def is_plain(self) -> bool:
        return self._array.dtype.kind not in "SU"

    def sizes(self, rows: slice) -> Sizes:
        return float(max(fixed_bytes(self.type), self.row_bytes))

    def whole(self) -> Column:
        return foreign.from_any(self._read(range(len(self))))[0]

    def sample(self) -> list[np.ndarray]:
        """A few values, from the middle of their rows, since a whole row may lie in hundreds of chunks."""
        firsts = [size // 2 // step * step for size, step in zip(self._shape[1:], self._chunks[1:])]
        middle = tuple(slice(first, first + step) for first, step in zip(firsts, self._chunks[1:]))
        return [self._read(range(row, row + 1), middle) for row in spread_sample(len(self), 4)]

    def parts(self, rows: range, kept: Lru) -> Iterator[np.ndarray]:
        """These rows. Chunks that reach beyond them are `kept` for the next read, if they are small."""
        step, start = self.chunk_rows, rows.start
        worth_keeping = step * self.row_bytes <= _KEPT_BYTES // 2
        while start < rows.stop:
            band = range(first := start // step * step, min(first + step, len(self)))
            if worth_keeping and (band.start < start or band.stop > rows.stop):
                values = kept.take((self._name, first))
                values = self._read(band) if values is None else values
                kept.keep((self._name, first), values, values.nbytes)
                stop = min(band.stop, rows.stop)
                yield values[start - first : stop - first].copy()
            else:
                stop = rows.stop // step * step if worth_keeping and rows.stop < len(self) else rows.stop
                yield self._read(range(start, stop))
            start = stop


class _Chunks(DecodedSource):
    def __init__(self, arrays: Mapping[str, LazyArray], rows: int) -> None:
        self._arrays, self._rows = arrays, rows
        self.schema = {name: array.type for name, array in arrays.items()}

    def fingerprint(self) -> str:
        return digest([(array.chunk_rows, array.row_bytes, array.sample()) for array in self._arrays.values()])

    def find_blocks(self, size: int) -> BlockTable:
        return lazy_blocks(self._rows, [(array.chunk_rows, array.row_bytes) for array in self._arrays.values()], size)

    def open(self, size: int) -> Read:
        return partial(self._read, Lru(_KEPT_BYTES))

    def _read(self, kept: Lru, blocks: Sequence[range], columns: Sequence[str]) -> Iterator[tuple[str, Piece]]:
        for name in columns:
            for rows in merged(list(blocks)):
                for values in self._arrays[name].parts(rows, kept):
                    yield name, Piece.of(*foreign.from_any(values))
                    del values


class ByChunks(BlockSource):
    """A window holds whole chunks of the lazy arrays. The other columns stay where they are until a batch is made."""

    def __init__(self, memory: Memory) -> None:
        self._memory, self.schema, self.traits = memory, memory.schema, Traits()
        arrays = {name: column for name, column in memory.columns.items() if isinstance(column, LazyArray)}
        self._chunks = _Chunks(arrays, memory.count)

    def __repr__(self) -> str:
        return f"arrays({self._memory.count:,} rows, by chunks)"

    def fingerprint(self) -> str:
        others = {name: column for name, column in self._memory.columns.items() if name not in self._chunks.schema}
        return digest(self._chunks.fingerprint(), Memory(others, self.schema, self._memory.count).fingerprint())

    def as_released(self) -> BlockSource:
        return _LoadedWhole(self._memory.columns, self.schema, self._memory.count)

    def block_table(self, size: int, workers: Workers) -> BlockTable:
        return self._chunks.block_table(size, workers)

    def reader(self, size: int, columns: Sequence[str], workers: Workers) -> Load:
        stored = [name for name in columns if name in self._chunks.schema]
        others = [name for name in columns if name not in stored]
        table, load = self.block_table(size, workers), self._chunks.reader(size, stored, workers)
        return lambda blocks: _Beside(
            load(blocks), NumberedRows(self._memory, RowNumbers.of(table, blocks), others), stored
        )


class _Beside(Rows):
    def __init__(self, held: Rows, others: Rows, names: Sequence[str]) -> None:
        self._held, self._others, self._names = held, others, set(names)
        self.count, self.nbytes = held.count, held.nbytes

    def sizes(self) -> Sizes:
        return self._held.sizes() + self._others.sizes()

    def take(self, positions: np.ndarray, columns: Sequence[str], occasion: Occasion) -> Columns:
        held = self._held.take(positions, [name for name in columns if name in self._names], occasion)
        return held | self._others.take(positions, [name for name in columns if name not in self._names], occasion)

    def locator(self, positions: np.ndarray) -> Locator:
        return self._others.locator(positions)


class ByRows(Memory):
    """Where each row can be read alone, lazy arrays have the order and the fingerprint of arrays in memory."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.traits = Traits()

    def __repr__(self) -> str:
        return f"arrays({self.count:,} rows)"


class _LoadedWhole(ByRows):
    """That order wants rows from every chunk in every batch. Nothing is loaded to check a fingerprint."""

    @cached_property
    def _loaded(self) -> Memory:
        columns = {name: each.whole() if isinstance(each, LazyArray) else each for name, each in self.columns.items()}
        return Memory(columns, self.schema, self.count)

    def reader(self, size: int, columns: Sequence[str], workers: Workers) -> Load:
        return self._loaded.reader(size, columns, workers)
