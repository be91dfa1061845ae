"""How much memory rows take."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from feedframe.columns.parts import Column
from feedframe.schema import TEXT, ColumnType, Dense, item_of

Sizes = np.ndarray | float  # bytes: float32 for each row, or one number where all are alike

_STRING_BYTES = 64  # a short Python string, and the pointer to it


def item_bytes(type_: ColumnType) -> int:
    item = item_of(type_)
    return math.prod(item.shape) * (_STRING_BYTES if item.dtype in TEXT else np.dtype(item.dtype).itemsize)


def fixed_bytes(type_: ColumnType) -> int:
    """What a row takes in a batch, even if it is missing or empty."""
    return item_bytes(type_) if isinstance(type_, Dense) else 8


def _bytes_before(array: pa.Array, bounds: np.ndarray | slice) -> np.ndarray:
    """At each of these bounds between its items, a running total of their bytes."""
    type_ = array.type
    if pa.types.is_large_list(type_) or pa.types.is_list(type_):
        return _bytes_before(array.values, np.asarray(array.offsets)[bounds].astype(np.int64, copy=False))
    if type_ in (pa.large_string(), pa.large_binary()):
        offsets = np.frombuffer(array.buffers()[1] or bytes(8), np.int64)[array.offset : array.offset + len(array) + 1]
        return offsets[bounds] if isinstance(bounds, slice) else offsets[bounds] + 8 * bounds
    if pa.types.is_dictionary(type_):
        sizes = np.append(np.diff(_bytes_before(array.dictionary, slice(None))), 0)
        return np.append(0, sizes[np.asarray(array.indices.cast(pa.int32()).fill_null(-1))].cumsum())[bounds]
    numbers = np.arange(len(array) + 1)[bounds] if isinstance(bounds, slice) else bounds
    if pa.types.is_fixed_size_list(type_):
        return _bytes_before(array.values, (numbers + array.offset) * type_.list_size)
    return numbers * (16 if type_.num_fields else max(1, type_.bit_width // 8))  # a struct is a sparse entry


def row_sizes(columns: Iterable[Column]) -> Sizes:
    """Of columns with the same rows, which may have dictionaries in them: once those are decoded."""
    total: Sizes = 0.0
    for column in columns:
        if isinstance(column, np.ndarray) or pa.types.is_primitive(column.type) or not len(column):
            total += column.nbytes / max(1, len(column))
        else:
            total += np.diff(_bytes_before(column, slice(None))).astype(np.float32)
    return total


def join_sizes(pieces: Iterable[tuple[Sizes, int]]) -> Sizes:
    """From each piece's sizes and its number of rows."""
    sizes, counts = zip(*pieces)
    if len(sizes) == 1 or (not any(isinstance(each, np.ndarray) for each in sizes) and len(set(sizes)) == 1):
        return sizes[0]
    return np.concatenate([np.broadcast_to(np.float32(each), count) for each, count in zip(sizes, counts)])
