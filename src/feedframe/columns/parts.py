"""Taking a column apart into NumPy arrays, and putting it together again. Neither copies the values."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from feedframe.errors import SchemaError
from feedframe.schema import TEXT, ColumnType, Dense, Sparse, depth_of, dtype_name, item_of, kind_of

Column = Any  # np.ndarray | pa.Array
Columns = dict[str, Column]


class Level(NamedTuple):
    """One level of lists."""

    offsets: np.ndarray  # (lists + 1,) int64, from 0
    valid: np.ndarray | None = None  # (lists,); None if no list is null


@dataclass(slots=True)
class Parts:
    values: Any  # numbers: an array of `shape`; text: a flat Arrow array
    shape: tuple[int, ...]  # (items, *item shape)
    known: np.ndarray | None = None  # of `shape`, False where null; None if nothing is
    levels: list[Level] = field(default_factory=list)  # outermost first
    indices: np.ndarray | None = None  # of a sparse column, one per item

    @classmethod
    def of(cls, values: np.ndarray, known: np.ndarray | None = None, levels: list[Level] | None = None) -> Parts:
        return cls(values, values.shape, known, levels or [])

    def holding(self, values: Any) -> Parts:
        """The same lists and nulls around other values."""
        if isinstance(values, np.ndarray) and values.shape != self.shape:
            values = values.reshape(self.shape)
        return Parts(values, self.shape, self.known, self.levels, self.indices)

    def known_items(self) -> np.ndarray | None:
        """Which items are not null; None if all. A tensor is null when nothing in it is known."""
        return None if self.known is None else np.asarray(self.known.any(axis=tuple(range(1, len(self.shape)))))

    def rows_of_items(self, items: np.ndarray, depth: int | None = None) -> np.ndarray:
        """The row that each item is in. With `depth`, the items are lists that many levels down."""
        for level in reversed(self.levels[:depth]):
            items = np.searchsorted(level.offsets, items, side="right") - 1
        return items

    def rows_where(self, mask: np.ndarray) -> np.ndarray:
        """The rows with a value for which `mask` is true."""
        return np.unique(self.rows_of_items(np.flatnonzero(mask) // max(1, math.prod(self.shape[1:]))))


def offsets_of(lengths: Any) -> np.ndarray:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def ranges(starts: np.ndarray, lengths: np.ndarray, dtype: type = np.int64) -> np.ndarray:
    """arange(start, start + length) for each, end to end."""
    numbers = np.repeat((starts - (np.cumsum(lengths) - lengths)).astype(dtype), lengths)
    numbers += np.arange(len(numbers), dtype=dtype)
    return numbers


def both_known(first: np.ndarray | None, second: np.ndarray | None) -> np.ndarray | None:
    return second if first is None else first if second is None else first & second


def spread(mask: np.ndarray | None, shape: tuple[int, ...]) -> np.ndarray | None:
    """A mask over the leading axes, as one over all of `shape`."""
    return None if mask is None else np.broadcast_to(mask.reshape(mask.shape + (1,) * (len(shape) - mask.ndim)), shape)


@cache
def arrow_scalar_type(dtype: str) -> pa.DataType:
    if dtype in TEXT:
        return pa.large_string() if dtype == "str" else pa.large_binary()
    if kind_of(dtype) == "c":
        raise SchemaError(f"{dtype} can only be in a dense column without nulls, and Arrow has no type for it.")
    return pa.from_numpy_dtype(np.dtype(dtype))


def arrow_type(type_: ColumnType) -> pa.DataType:
    item = item_of(type_)
    result = arrow_scalar_type(item.dtype)
    for size in reversed(item.shape):
        result = pa.list_(result, size)
    if isinstance(type_, Sparse):
        result = pa.struct([("index", pa.int64()), ("value", result)])
    for _ in range(depth_of(type_)):
        result = pa.large_list(result)
    return result


def _bits(buffer: pa.Buffer, start: int, count: int) -> np.ndarray:
    covering = np.frombuffer(buffer, np.uint8)[start // 8 : (start + count + 7) // 8]
    return np.unpackbits(covering, bitorder="little")[start % 8 : start % 8 + count].view(bool)


def _bitmap(mask: np.ndarray | None) -> pa.Buffer | None:
    return None if mask is None else pa.py_buffer(np.packbits(mask, axis=None, bitorder="little"))


def validity(array: Column) -> np.ndarray | None:
    """Which rows are not null; None if all."""
    if isinstance(array, np.ndarray) or not array.null_count:
        return None
    return _bits(array.buffers()[0], array.offset, len(array))


def _numbers(array: pa.Array, dtype: str, extra: int = 0) -> np.ndarray:
    count = len(array) + extra
    if not len(array):
        return np.zeros(count, dtype)
    buffer = array.buffers()[1]
    if dtype == "bool":
        return _bits(buffer, array.offset, count)
    if dtype == "datetime64[D]":
        return _numbers(array, "int32").astype(dtype)
    return np.frombuffer(buffer, dtype, count, array.offset * np.dtype(dtype).itemsize)


def text_buffers(array: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The bytes and the offsets of a text array."""
    _, offsets, data = array.buffers()
    bounds = np.frombuffer(offsets, np.int64, len(array) + 1, 8 * array.offset) if len(array) else np.zeros(1, np.int64)
    return np.frombuffer(data or b"", np.uint8), bounds


def text_array(data: np.ndarray, offsets: np.ndarray, dtype: str = "bytes") -> pa.Array:
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(arrow_scalar_type(dtype), len(offsets) - 1, buffers)


def to_parts(column: Column, type_: ColumnType) -> Parts:
    if isinstance(column, np.ndarray):
        return Parts(column, column.shape, None, [])
    if isinstance(type_, Dense) and not type_.shape:
        values = column if type_.dtype in TEXT else _numbers(column, type_.dtype)
        return Parts(values, (len(column),), validity(column), [])
    levels = []
    for _ in range(depth_of(type_)):
        offsets = _numbers(column, "int64", extra=1)
        levels.append(Level(offsets - offsets[0] if offsets[0] else offsets, validity(column)))
        column = column.values.slice(offsets[0], offsets[-1] - offsets[0])
    indices = None
    if isinstance(type_, Sparse):
        indices, column = _numbers(column.field(0), "int64"), column.field(1)
    item = item_of(type_)
    shape = (len(column), *item.shape)
    known = None
    for axis in range(len(shape)):
        if axis:
            column = column.values.slice(column.offset * shape[axis], len(column) * shape[axis])
        if (present := validity(column)) is not None:
            known = both_known(known, spread(present.reshape(shape[: axis + 1]), shape))
    values = column if item.dtype in TEXT else _numbers(column, item.dtype).reshape(shape)
    return Parts(values, shape, known, levels, indices)


def _flat_array(values: Any, known: np.ndarray | None) -> pa.Array:
    if not isinstance(values, np.ndarray):
        if known is None and not values.null_count:
            return values
        data, offsets = text_buffers(values)
        buffers = [_bitmap(known), pa.py_buffer(offsets), pa.py_buffer(data)]
        return pa.Array.from_buffers(values.type, len(values), buffers)
    type_ = arrow_scalar_type(dtype_name(values.dtype))
    if values.dtype.kind in "Mm":
        known = both_known(known, ~np.isnat(values))
        values = np.asarray(values).view(np.int64).astype(np.int32 if type_ == pa.date32() else np.int64, copy=False)
    buffer = _bitmap(values) if values.dtype == bool else pa.py_buffer(np.ascontiguousarray(values).reshape(-1))
    return pa.Array.from_buffers(type_, values.size, [_bitmap(known), buffer])


def arrow_from_parts(parts: Parts) -> pa.Array:
    shape, array = parts.shape, _flat_array(parts.values, parts.known)
    for axis in range(len(shape) - 1, 0, -1):
        valid = parts.known_items() if axis == 1 and 0 not in shape else None
        type_ = pa.list_(array.type, shape[axis])
        array = pa.Array.from_buffers(type_, math.prod(shape[:axis]), [_bitmap(valid)], children=[array])
    if parts.indices is not None:
        array = pa.StructArray.from_arrays([_flat_array(parts.indices, None), array], ["index", "value"])
    for offsets, valid in reversed(parts.levels):
        buffers = [_bitmap(valid), pa.py_buffer(np.ascontiguousarray(offsets))]
        array = pa.Array.from_buffers(pa.large_list(array.type), len(offsets) - 1, buffers, children=[array])
    return array


def from_parts(parts: Parts) -> Column:
    if parts.known is not None and parts.known.all():
        parts = replace(parts, known=None)
    if isinstance(parts.values, np.ndarray) and parts.known is None and not parts.levels:
        return parts.values
    return arrow_from_parts(parts)


def as_arrow(column: Column) -> pa.Array:
    return arrow_from_parts(Parts.of(column)) if isinstance(column, np.ndarray) else column


def simplest(column: Column, type_: ColumnType) -> Column:
    """The column as a NumPy array, where it can be one."""
    if isinstance(column, np.ndarray) or not isinstance(type_, Dense) or type_.dtype in TEXT or column.null_count:
        return column
    parts = to_parts(column, type_)
    return parts.values if parts.known is None else column
