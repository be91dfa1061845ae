"""From a chunk of columns to NumPy batches."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from feedframe import _native
from feedframe.columns.casting import flat_arrow
from feedframe.columns.parts import Columns, Level, Parts, text_buffers, to_parts
from feedframe.columns.ragged import RaggedArray, Side
from feedframe.errors import BadRows
from feedframe.schema import ColumnType, Schema, Sparse, constant, item_of, kind_of

Batch = dict[str, Any]
_Own = Callable[[np.ndarray], np.ndarray]

_LONG_TEXT_BYTES = 512  # on average. Arrow makes shorter strings sooner


def _may_have_nulls(array: pa.Array) -> bool:
    if array.null_count:
        return True
    if isinstance(array, pa.StructArray):  # of a sparse column
        return _may_have_nulls(array.field(1))
    return hasattr(array, "values") and _may_have_nulls(array.values)


def refuse_null_integers(columns: Columns, schema: Schema) -> None:
    """NumPy has no null for integers and bools."""
    for name, column in columns.items():
        if isinstance(column, np.ndarray) or not _may_have_nulls(column):
            continue
        if kind_of(dtype := item_of(schema[name]).dtype) not in "biu":
            continue
        parts = to_parts(column, schema[name])
        if parts.known is not None:
            remedy = f".assign(**{{{name!r}: ff.col({name!r}).fill_null({'False' if dtype == 'bool' else 0})}})"
            message = f"the value is missing, and a batch of {dtype} cannot hold a null. Fill it, as in {remedy}."
            message += " Or leave such rows out, with a filter on is_null."
            raise BadRows.at(parts.rows_where(~parts.known)[:1], message, skippable=False).in_column(name)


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
    offsets, levels = level.offsets, []
    for start, end in pairwise(bounds.tolist()):
        valid = None if level.valid is None or level.valid[start:end].all() else level.valid[start:end].copy()
        levels.append(Level(offsets[start : end + 1] - offsets[start], valid))
    return levels


def _cut_lists(items: np.ndarray, levels: list[Level], bounds: np.ndarray) -> list[Any]:
    if not levels:
        return [items[start:end] for start, end in pairwise(bounds.tolist())]
    inner = _cut_lists(items, levels[1:], levels[0].offsets[bounds])
    return [RaggedArray(values, *level) for values, level in zip(inner, _cut_level(levels[0], bounds))]


@functools.lru_cache(16)
def _blank_matrix(rows: int, size: int) -> Any:
    from scipy.sparse import csr_array

    blank = csr_array((rows, size))
    blank.indptr = None  # which could be large
    return blank


def _cut_sparse(parts: Parts, size: int, bounds: np.ndarray, own: _Own) -> list[Any]:
    assert parts.indices is not None
    places = parts.levels[0].offsets[bounds]
    pieces = (_cut_lists(array, [], places) for array in (_items(parts, own), own(parts.indices)))
    matrices = []
    for data, indices, level in zip(*pieces, _cut_level(parts.levels[0], bounds)):
        # The usual constructor is slow, copies the arrays, and narrows the indices of some batches but not others.
        blank = _blank_matrix(len(level.offsets) - 1, size)
        matrix = object.__new__(type(blank))
        vars(matrix).update(vars(blank), data=data, indices=indices, indptr=level.offsets)
        matrices.append(matrix)
    return matrices


@functools.lru_cache(64, typed=True)
def _filler(value: Any, spelling: str, dtype: np.dtype) -> bytes:
    """`spelling` tells -0.0 from 0.0."""
    return constant(value, dtype.name).tobytes()


def _cut_padded(
    parts: Parts, value: Any, side: Side, multiple: int, bounds: np.ndarray, own: _Own
) -> tuple[list[Any], np.ndarray]:
    """The batches, and the lengths of all the rows."""
    offsets = parts.levels[0].offsets
    if len(parts.levels) > 1 or not isinstance(parts.values, np.ndarray) or not np.isscalar(value):
        lists = _cut_lists(_items(parts, own), parts.levels, bounds)
        return [each._padded(value, None, side, multiple) for each in lists], np.diff(offsets)
    items = _items(parts, np.ascontiguousarray)
    filler = _filler(value, repr(value), items.dtype) * math.prod(items.shape[1:])
    return _native.pad_batches(items, offsets, bounds, filler, multiple, side == "left")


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
    own, edges = functools.partial(_native.claim, {}), np.array(bounds, np.int64)
    pieces: dict[str, np.ndarray | list[Any]] = {}  # a column, or its batches
    for name, column in columns.items():
        if isinstance(column, np.ndarray):
            pieces[name] = own(column)
            continue
        parts = to_parts(column, type_ := schema[name])
        if isinstance(type_, Sparse):
            pieces[name] = _cut_sparse(parts, type_.size, edges, own)
        elif pad and name in pad:
            pieces[name], pieces[f"{name}_length"] = _cut_padded(parts, pad[name], pad_side, pad_multiple, edges, own)
        else:
            items = _items(parts, own)
            pieces[name] = _cut_lists(items, parts.levels, edges) if parts.levels else items
    return _native.cut_batches(pieces, edges)
