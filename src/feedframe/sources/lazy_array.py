"""Users' arrays that are read from storage when they are indexed: those of Zarr and h5py."""

from __future__ import annotations

import contextlib
import math
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from itertools import pairwise, product
from typing import Any

import numpy as np

from feedframe import limits
from feedframe.columns import foreign
from feedframe.columns.deferred import Deferred
from feedframe.columns.parts import Column
from feedframe.columns.rows import concat, empty, take_column
from feedframe.columns.sizes import Sizes, fixed_bytes
from feedframe.errors import DataError, SchemaError, reason_of
from feedframe.io.files import spread_sample
from feedframe.lru import Lru
from feedframe.workers import awaited_at_exit

KEPT_BYTES = 16 << 20  # of chunks that a read took only a part of
_READ_BYTES = 4 << 20
_NARROW_BYTES = 2048  # HDF5 selects wider rows quicker one by one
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
        self._dtype, self._is_chunked = array.dtype, bool(array.chunks)
        self.type = foreign.from_any(np.empty((0, *self._shape[1:]), array.dtype))[1]
        self._chunks = tuple(array.chunks or (1, *self._shape[1:]))
        self.chunk_rows = min(self._chunks[0], len(self))  # that are decoded together
        self.row_bytes = array.dtype.itemsize * math.prod(self._shape[1:])
        self.nbytes, self._keeping = self.row_bytes * len(self), threading.Lock()

    @staticmethod
    def suits(array: Any) -> bool:
        """Not objects, whose type depends on their values, nor times, which must all be checked."""
        chunks = getattr(array, "chunks", None)
        if not _is_hdf5(array) and not (isinstance(chunks, tuple) and all(isinstance(n, int) for n in chunks)):
            return False
        return bool(array.shape) and 0 not in array.shape and array.dtype.kind in "biufcSU"

    def check_size(self) -> None:
        """A row is read whole, and so is a chunk."""
        if max(self.row_bytes, self._dtype.itemsize * math.prod(self._chunks)) > limits.RECORD_BYTES.value:
            raise DataError(f"A row or a chunk of column {self._name!r} is {limits.RECORD_BYTES.refusal}")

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
                shape = tuple(array.shape)
                if isinstance(rows, range):
                    key = slice(rows.start, rows.stop)
                    values = np.asarray(array[(key, *within) if within else key])
                else:
                    values = getattr(array, "oindex", array)[rows]
        except Exception as error:  # each store and codec has its own
            refuse_closed(self._name, array)
            raise DataError(f"{place} cannot be read: {reason_of(error)}.") from error
        if len(values) != len(rows) or shape[1:] != self._shape[1:]:
            raise DataError(f"{place} have changed shape since the frame was made. Call from_arrays again.")
        return values

    def take(self, rows: np.ndarray) -> Column:
        if not len(rows):
            return foreign.from_any(np.empty((0, *self._shape[1:]), self._dtype))[0]
        rising, places = np.unique(rows, return_inverse=True)
        cuts = [0, *(np.flatnonzero(np.diff(rising) > 1) + 1).tolist(), len(rising)]
        parts: Iterable[Any] = (range(rising[first], rising[last - 1] + 1) for first, last in pairwise(cuts))
        if len(cuts) > 2 and hasattr(self._array, "oindex"):
            parts = [rising]
        elif 8 * len(cuts) > len(rising) and self.row_bytes <= _NARROW_BYTES and not self._is_chunked:
            # With chunks, HDF5 would visit all those between the rows.
            parts = (rising[first : first + _POINTS_AT_ONCE] for first in range(0, len(rising), _POINTS_AT_ONCE))
        return take_column(foreign.from_any(concat([self._read(part) for part in parts]))[0], places)

    def is_plain(self) -> bool:
        return self._dtype.kind not in "SU"

    def sizes(self, rows: slice) -> Sizes:
        return float(max(fixed_bytes(self.type), self.row_bytes))

    def whole(self) -> Column:
        return foreign.from_any(self._read(range(len(self))))[0]

    def sample(self) -> list[np.ndarray]:
        """A few values, from the middle of their rows, since a whole row may lie in hundreds of chunks."""
        firsts = [size // 2 // step * step for size, step in zip(self._shape[1:], self._chunks[1:])]
        middle = tuple(slice(first, first + step) for first, step in zip(firsts, self._chunks[1:]))
        return [self._read(range(row, row + 1), middle) for row in spread_sample(len(self), 4)]

    def empty(self, rows: int) -> np.ndarray:
        return empty((rows, *self._shape[1:]), self._dtype)

    @cached_property
    def _tile(self) -> list[int]:
        """The shape of one read: whole chunks, and few, since they are in memory twice until they are copied."""
        tile = list(self._shape)
        for axis, chunk in enumerate(self._chunks):
            slab = self._dtype.itemsize * math.prod(tile) // tile[axis] * chunk
            tile[axis] = min(tile[axis], max(1, _READ_BYTES // max(1, slab)) * chunk)
        return tile

    def reads(self, rows: range, out: np.ndarray, kept: Lru) -> Iterator[Callable[[], None]]:
        """Calls that together put these rows in `out`. Small chunks that reach beyond them are `kept` for the next."""
        (step, *steps), chunk = self._tile, self.chunk_rows
        cuts = {rows.start, *range(rows.start // step * step + step, rows.stop, step), rows.stop}
        if keeps := chunk * self.row_bytes <= KEPT_BYTES // 2:
            cuts |= {cut for cut in (-(-rows.start // chunk) * chunk, rows.stop // chunk * chunk) if cut in rows}
        sides = [[slice(n, n + side) for n in range(0, size, side)] for size, side in zip(self._shape[1:], steps)]
        for start, stop in pairwise(sorted(cuts)):
            part, place = range(start, stop), out[start - rows.start : stop - rows.start]
            if keeps and (start % chunk or stop - start < min(chunk, len(self) - start)):
                yield partial(self._fill_from_kept, place, part, kept)
            else:
                yield from (partial(self._fill, place, part, within) for within in product(*sides))

    def _fill(self, out: np.ndarray, rows: range, within: tuple[slice, ...]) -> None:
        out[:, *within] = self._read(rows, within)

    def _fill_from_kept(self, out: np.ndarray, rows: range, kept: Lru) -> None:
        first = rows.start // self.chunk_rows * self.chunk_rows
        with self._keeping:  # or two threads would read it
            if (values := kept.take((self._name, first))) is None:
                values = self._read(range(first, min(first + self.chunk_rows, len(self))))
            kept.keep((self._name, first), values, values.nbytes)
        out[:] = values[rows.start - first : rows.stop - first]
