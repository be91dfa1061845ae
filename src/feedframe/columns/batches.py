"""From a chunk of columns to NumPy batches."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from feedframe import _native
from feedframe.columns.casting import flat_arrow
from feedframe.columns.parts import Columns, Level, Parts, ranges, text_buffers, to_parts
from feedframe.columns.ragged import RaggedArray, Side, pad_lists, rounded_up
from feedframe.errors import BadRows
from feedframe.schema import ColumnType, Schema, Sparse, item_of, kind_of

Batch = dict[str, Any]
_Own = Callable[[np.ndarray], np.ndarray]

_LONG_TEXT_BYTES = 512  # on average. Arrow makes shorter strings sooner


def refuse_null_integers(columns: Columns, schema: Schema) -> None:
    """NumPy has no null for integers and bools."""
    for name, column in columns.items():
        if isinstance(column, np.ndarray) or kind_of(dtype := item_of(schema[name]).dtype) not in "biu":
            continue
        parts = to_parts(column, schema[name])
        if parts.known is not None:
            remedy = f".assign(**{{{name!r}: ff.col({name!r}).fill_null({'False' if dtype == 'bool' else 0})}})"
            message = f"the value is missing, and a batch of {dtype} cannot hold a null. Fill it, as in {remedy}."
            message += " Or leave such rows out, with a filter on is_null."
            raise BadRows.at(parts.rows_where(~parts.known)[:1], message, skippable=False).in_column(name)


class _Owner:
    """Hands out arrays that are writable, contiguous and not shared between columns."""

    def __init__(self) -> None:
        self._addresses: set[int] = set()
        self._arrays: list[np.ndarray] = []  # kept alive, so that no address is used twice

    def __call__(self, array: np.ndarray) -> np.ndarray:
        address, read_only = array.__array_interface__["data"]
        if read_only or address in self._addresses or not array.flags.c_contiguous:
            return array.copy()
        self._addresses.add(address)
        self._arrays.append(array)
        return array


def _items(parts: Parts, own: _Own) -> np.ndarray:
    if not isinstance(parts.values, np.ndarray):
        data, offsets = text_buffers(parts.values)
        is_long = offsets[-1] - offsets[0] > _LONG_TEXT_BYTES * len(offsets)
        if is_long and parts.known is None and parts.values.type == pa.large_string():
            return np.fromiter(_native.make_strings(data, offsets), object).reshape(parts.shape)
        return own(flat_arrow(parts).to_numpy(zero_copy_only=False)).reshape(parts.shape)
    if parts.known is None:
        return own(parts.values)
    return np.where(
        parts.known, parts.values, np.array("NaT" if parts.values.dtype.kind in "Mm" else "nan", parts.values.dtype)
    )


def _cut_level(level: Level, bounds: np.ndarray) -> list[Level]:
    """Each batch's lists, with offsets from 0."""
    counts = np.diff(bounds) + 1
    offsets = level.offsets[ranges(bounds[:-1], counts)] - np.repeat(level.offsets[bounds[:-1]], counts)
    levels = []
    for number, (start, end) in enumerate(pairwise(bounds.tolist())):
        valid = None if level.valid is None or level.valid[start:end].all() else level.valid[start:end].copy()
        levels.append(Level(offsets[start + number : end + number + 1], valid))
    return levels


def _cut_lists(items: np.ndarray, levels: list[Level], bounds: np.ndarray) -> list[Any]:
    if not levels:
        return [items[start:end] for start, end in pairwise(bounds.tolist())]
    inner = _cut_lists(items, levels[1:], levels[0].offsets[bounds])
    return [RaggedArray(values, *level) for values, level in zip(inner, _cut_level(levels[0], bounds))]


def _cut_sparse(parts: Parts, size: int, bounds: np.ndarray, own: _Own) -> list[Any]:
    from scipy.sparse import csr_array

    assert parts.indices is not None
    places = parts.levels[0].offsets[bounds]
    pieces = (_cut_lists(array, [], places) for array in (_items(parts, own), own(parts.indices)))
    matrices, blank = [], functools.cache(lambda rows: csr_array((rows, size), dtype=parts.values.dtype))
    for data, indices, level in zip(*pieces, _cut_level(parts.levels[0], bounds)):
        # The usual constructor is slow, copies the arrays, and narrows the indices of some batches but not others.
        matrix = copy.copy(blank(len(level.offsets) - 1))
        matrix.data, matrix.indices, matrix.indptr = data, indices, level.offsets
        matrices.append(matrix)
    return matrices


def _cut_padded(
    parts: Parts, value: Any, side: Side, multiple: int, bounds: np.ndarray, own: _Own
) -> tuple[list[Any], list[Any]]:
    items, offsets = _items(parts, own), parts.levels[0].offsets
    lengths = np.diff(offsets)
    if len(parts.levels) > 1:
        padded = [lists._padded(value, None, side, multiple) for lists in _cut_lists(items, parts.levels, bounds)]
        return padded, _cut_lists(lengths, [], bounds)
    sizes = np.diff(bounds)
    widths = rounded_up(np.where(sizes > 0, np.maximum.reduceat(np.append(lengths, 0), bounds[:-1]), 0), multiple)
    flat = pad_lists(items, offsets, np.repeat(widths, sizes), value, side)
    padded, start = [], 0
    for size, width in zip(sizes.tolist(), widths.tolist()):
        padded.append(flat[start : start + size * width].reshape(size, width, *items.shape[1:]))
        start += size * width
    return padded, _cut_lists(lengths, [], bounds)


def copied(parts: Parts, type_: ColumnType) -> Any:
    """A whole column as a batch would hold it, in memory of its own."""
    own, edges = np.ndarray.copy, np.array([0, len(parts.levels[0].offsets) - 1 if parts.levels else parts.shape[0]])
    if isinstance(type_, Sparse):
        return _cut_sparse(parts, type_.size, edges, own)[0]
    return _cut_lists(_items(parts, own), parts.levels, edges)[0]


def cut(
    columns: Columns,
    schema: Schema,
    bounds: Sequence[int],
    pad: Mapping[str, Any] | None = None,
    *,
    pad_side: Side = "right",
    pad_multiple: int = 1,
) -> list[Batch]:
    """The batches [bounds[i]:bounds[i + 1]], which cover the chunk. They take over its memory."""
    own, edges = _Owner(), np.array(bounds, np.int64)
    slices = [slice(start, end) for start, end in pairwise(bounds)]
    pieces: dict[str, list[Any]] = {}
    for name, column in columns.items():
        if isinstance(column, np.ndarray):
            pieces[name] = list(map(own(column).__getitem__, slices))
            continue
        parts = to_parts(column, type_ := schema[name])
        if isinstance(type_, Sparse):
            pieces[name] = _cut_sparse(parts, type_.size, edges, own)
        elif pad and name in pad:
            pieces[name], pieces[f"{name}_length"] = _cut_padded(parts, pad[name], pad_side, pad_multiple, edges, own)
        else:
            pieces[name] = _cut_lists(_items(parts, own), parts.levels, edges)
    return [dict(zip(pieces, values)) for values in zip(*pieces.values())] if pieces else [{} for _ in slices]
