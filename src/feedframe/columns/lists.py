"""Gathering rows of lists and of long text into the native pool.

Arrow's own take makes an index of eight bytes for every number in a list, and its allocators keep tens of megabytes for
each thread that takes much.
"""

from __future__ import annotations

import math

import numpy as np
import pyarrow as pa

from feedframe import _native
from feedframe.columns.parts import offsets_of, ranges, text_buffers

_TEXT = pa.LargeStringArray | pa.LargeBinaryArray
_LEAST_TEXT_BYTES = 1 << 19  # less is left to Arrow, which takes many columns in one call


def can_gather(column: pa.Array, rows: int) -> bool:
    """Text; or lists, at any depth, of text, numbers or tensors, where no number is null or a bit."""
    if isinstance(column, _TEXT):
        return rows * column.nbytes > _LEAST_TEXT_BYTES * len(column) > 0
    items = column
    while isinstance(items, pa.LargeListArray):
        items = items.values
    if items is column or not len(items) or isinstance(items, _TEXT):
        return items is not column and len(items) > 0
    while isinstance(items, pa.FixedSizeListArray) and not items.null_count and not items.offset:
        items = items.values
    return pa.types.is_primitive(items.type) and items.type != pa.bool_() and len(items) > 0 and not items.null_count


def gather(column: pa.Array, picks: np.ndarray) -> pa.Array:
    if isinstance(column, _TEXT):
        data, offsets = text_buffers(column)
        data, bounds = _native.gather_lists(data, 1, offsets, picks)
        buffers = [_validity(column, picks), pa.py_buffer(bounds), pa.py_buffer(data)]
        return pa.Array.from_buffers(column.type, len(picks), buffers)
    offsets, items = np.asarray(column.offsets), column.values
    if isinstance(items, pa.LargeListArray | _TEXT):
        starts = offsets[picks]
        lengths = offsets[picks + 1] - starts
        taken, bounds = gather(items, ranges(starts, lengths)), offsets_of(lengths)
    else:
        taken, bounds = _gather_numbers(items, offsets, picks)
    buffers = [_validity(column, picks), pa.py_buffer(bounds)]
    return pa.Array.from_buffers(column.type, len(picks), buffers, children=[taken])


def _gather_numbers(items: pa.Array, offsets: np.ndarray, picks: np.ndarray) -> tuple[pa.Array, np.ndarray]:
    sizes: list[int] = []  # of an item, innermost first
    while isinstance(items, pa.FixedSizeListArray):
        items, sizes = items.values, [items.type.list_size, *sizes]
    width = items.type.byte_width
    data = np.frombuffer(items.buffers()[1], np.uint8)[items.offset * width :]
    data, bounds = _native.gather_lists(data, width * math.prod(sizes), offsets, picks)
    taken = pa.Array.from_buffers(items.type, len(data) // width, [None, pa.py_buffer(data)])
    for size in sizes:
        taken = pa.FixedSizeListArray.from_arrays(taken, size)
    return taken, bounds


def _validity(column: pa.Array, picks: np.ndarray) -> pa.Buffer | None:
    if not column.null_count:
        return None
    places = picks + column.offset
    present = np.frombuffer(column.buffers()[0], np.uint8)[places >> 3] >> (places & 7) & 1
    return pa.py_buffer(np.packbits(present.astype(bool), bitorder="little"))
