"""Choosing, joining and making up the rows of columns."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa

from feedframe import _native
from feedframe.columns.parts import Column, Columns, Level, Parts, arrow_scalar_type, arrow_type, as_arrow, from_parts
from feedframe.schema import TEXT, ColumnType, Sparse, depth_of, item_of


def byte_rows(array: np.ndarray) -> np.ndarray:
    """(rows, bytes in a row). It is a view, unless the values of a row are not adjacent."""
    flat = array.reshape(len(array), math.prod(array.shape[1:]))
    if flat.shape[1] != 1 and flat.strides[1] != flat.itemsize:
        flat = np.ascontiguousarray(flat)
    return flat.view(np.uint8)


def take(columns: Columns, picks: np.ndarray) -> Columns:
    """A copy of the picked rows, in one call for all NumPy columns and one for all Arrow ones."""
    arrays = {name: column for name, column in columns.items() if isinstance(column, np.ndarray)}
    taken: Columns = {}
    gathered = _native.gather([byte_rows(array) for array in arrays.values()], picks) if arrays else []
    for (name, array), data in zip(arrays.items(), gathered):
        taken[name] = data.view(array.dtype).reshape(len(picks), *array.shape[1:])
    if others := {name: column for name, column in columns.items() if name not in arrays}:
        taken.update(zip(others, pa.record_batch(others).take(as_arrow(picks)).columns))
    return taken


def take_column(column: Column, picks: np.ndarray) -> Column:
    return take({"column": column}, picks)["column"]


def concat(pieces: Sequence[Column]) -> Column:
    if len(pieces) == 1:
        return pieces[0]
    if all(isinstance(piece, np.ndarray) for piece in pieces):
        return np.concatenate(pieces)
    return pa.concat_arrays([as_arrow(piece) for piece in pieces])


def nulls(type_: ColumnType, rows: int) -> Column:
    # Not pa.nulls itself, whose buffers all share one piece of memory.
    return pa.concat_arrays([pa.nulls(rows, arrow_type(type_))])


def zeros(type_: ColumnType, rows: int) -> Column:
    """Rows of zeros, empty strings or empty lists."""
    item, depth = item_of(type_), depth_of(type_)
    shape = (0 if depth else rows, *item.shape)
    levels = [Level(np.zeros((0 if inner else rows) + 1, np.int64)) for inner in range(depth)]
    if item.dtype in TEXT:
        values = pa.repeat(pa.scalar("", arrow_scalar_type(item.dtype)), math.prod(shape))
    else:
        values = np.zeros(shape, item.dtype)
    return from_parts(Parts(values, shape, None, levels, np.zeros(0, np.int64) if isinstance(type_, Sparse) else None))


def ranges(starts: np.ndarray, lengths: np.ndarray, dtype: type = np.int64) -> np.ndarray:
    """arange(start, start + length) for each, end to end."""
    numbers = np.repeat((starts - (np.cumsum(lengths) - lengths)).astype(dtype), lengths)
    numbers += np.arange(len(numbers), dtype=dtype)
    return numbers


def transposed(array: np.ndarray) -> np.ndarray:
    """With its first two axes swapped, and contiguous."""
    return np.ascontiguousarray(array.swapaxes(0, 1))


def empty(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """As np.empty, but from the native pool, which reuses memory during a pass."""
    return _native.empty(math.prod(shape) * np.dtype(dtype).itemsize).view(dtype).reshape(shape)


@contextmanager
def reusing_memory(most_bytes: int) -> Iterator[None]:
    _native.allow_idle_bytes(most_bytes)
    try:
        yield
    finally:
        _native.allow_idle_bytes(-most_bytes)
