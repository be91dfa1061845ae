"""Bringing in users' arrays: NumPy, SciPy, pandas, lists and tensors."""

from __future__ import annotations

import contextlib
import itertools
import re
import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from feedframe.columns.arrow import check_nesting, from_arrow, type_from_arrow
from feedframe.columns.parts import Column, Level, Parts, arrow_type, both_known, from_parts, to_parts
from feedframe.columns.ragged import RaggedArray
from feedframe.columns.times import as_held, with_held_times
from feedframe.errors import SchemaError, reason_of
from feedframe.schema import ColumnType, Dense, Ragged, Sparse, Unsupported, counts_months, dtype_name, item_of, nested

_NESTS = (list, tuple, dict, set, np.ndarray)
_children = itertools.chain.from_iterable

NAN_STAYS = (
    "pandas' missing floats are NaN, which here is a value that fill_null and is_null pass over. "
    "Pass nan_is_null=True to make them nulls, or nan_is_null=False to keep them."
)


def from_any(data: Any) -> tuple[Column, ColumnType]:
    """A user's array as a column. NumPy data is shared, not copied, where its layout allows."""
    sparse = sys.modules.get("scipy.sparse")
    if sparse and sparse.issparse(data):
        return _from_scipy(sparse.csr_array(data))
    if isinstance(data, RaggedArray):
        return _from_ragged(data)
    if isinstance(data, pa.Array | pa.ChunkedArray):
        return _from_typed_arrow(data)
    if isinstance(data, list | tuple):
        return _from_list(data)
    if type(data).__module__.partition(".")[0] in ("pandas", "polars") and getattr(data, "ndim", 1) == 1:
        if not isinstance(data.dtype, np.dtype) or (
            data.dtype == object and not all(isinstance(item, np.ndarray) for item in data)
        ):
            return _from_typed_arrow(_infer_arrow(data.to_arrow() if hasattr(data, "to_arrow") else data))
        data = data.to_numpy()
    return _from_numpy(np.asanyarray(data))


def _refuse_deep_nests(items: Any) -> None:
    """Arrow takes memory by the square of the depth, and recurses without limit."""
    level, depth = [items], 0
    while any(issubclass(kind, _NESTS) for kind in set(map(type, _children(level)))):
        inner = {id(item): item for item in _children(level) if isinstance(item, _NESTS)}.values()
        level = [item.values() if isinstance(item, dict) else item for item in inner if _may_nest(item)]
        depth = check_nesting(depth + 1)


def _may_nest(item: Any) -> bool:
    return not isinstance(item, np.ndarray) or (item.dtype == object and item.ndim > 0)


def _as_arrow(items: Any) -> pa.Array:
    if not isinstance(items, list | tuple | np.ndarray):
        return pa.array(items)
    with contextlib.suppress(pa.ArrowException, TypeError):  # as for a unit of time that it lacks
        if not re.search("timestamp|duration|date", str((array := pa.array(items)).type)):
            return array
    return pa.array(with_held_times(items))


def _infer_arrow(items: Any) -> pa.Array:
    if isinstance(items, list | tuple) or getattr(items, "dtype", None) == np.dtype(object):
        _refuse_deep_nests(items)
    try:
        array = items if isinstance(items, pa.Array | pa.ChunkedArray) else _as_arrow(items)
        if (
            array is not items
            and pa.types.is_date(array.type)
            and any(hasattr(item, "hour") and item == item for item in items)
        ):
            raise SchemaError("It has both dates and times of day.")
        return array
    except (pa.ArrowException, OverflowError) as error:
        raise SchemaError(f"Its values are not of one type: {reason_of(error)}.") from None


def _from_typed_arrow(array: pa.Array | pa.ChunkedArray) -> tuple[Column, ColumnType]:
    type_ = type_from_arrow(array.type)
    if isinstance(type_, Unsupported):
        raise SchemaError(f"No batch can hold values of type {type_.stored}.")
    return from_arrow(array, type_), type_


def _of_one_dtype(arrays: Any) -> Any:
    """An empty array's dtype, which is often an accident, has no say."""
    if len({array.dtype for array in arrays}) == 1:
        return arrays
    dtypes = {array.dtype for array in arrays if array.size} or {arrays[0].dtype}
    kinds = {dtype.kind for dtype in dtypes}
    if len(kinds) == 1 or kinds <= set("biuf"):
        converted = [array.astype(np.result_type(*dtypes)) for array in arrays]
        if len(kinds) == 1 or all(
            new.tolist() == old.tolist() for new, old in zip(converted, arrays) if old.dtype.kind in "iu"
        ):
            return converted
    raise SchemaError(f"No dtype holds its arrays of {' and '.join(sorted(map(str, dtypes)))} exactly.")


def _from_list(items: Any) -> tuple[Column, ColumnType]:
    if len(items) and all(isinstance(item, np.ndarray) and item.ndim for item in items):
        items = _of_one_dtype(items)
        library: Any = np.ma if any(isinstance(item, np.ma.MaskedArray) for item in items) else np
        if len({item.shape for item in items}) == 1:
            return _from_numpy(library.stack(items))
        if len({item.shape[1:] for item in items}) > 1:
            raise SchemaError("Its arrays may differ in their first dimension only.")
        return _from_ragged(RaggedArray(library.concatenate(items), np.cumsum([0, *map(len, items)])))
    column, type_ = _from_typed_arrow(_infer_arrow(items))
    # Lists that all have one length are a tensor, as NumPy would have it.
    parts = to_parts(column, type_)
    lengths = [np.unique(np.diff(level.offsets)) for level in parts.levels]
    if not lengths or any(
        len(n) != 1 or not n[0] or level.valid is not None for n, level in zip(lengths, parts.levels)
    ):
        return column, type_
    shape = (len(items), *(int(n[0]) for n in lengths))
    known = None if parts.known is None else parts.known.reshape(shape)
    return from_parts(Parts(parts.values, shape, known).holding(parts.values)), Dense(item_of(type_).dtype, shape[1:])


def _from_numpy(array: np.ndarray) -> tuple[Column, ColumnType]:
    if array.ndim == 0:
        raise SchemaError(f"Expected one value per row, but got the single value {array.item()!r}.")
    known = ~np.ma.getmaskarray(array) if isinstance(array, np.ma.MaskedArray) else None
    array = np.asarray(array)
    if array.dtype.kind in "OUST":
        flat = array.reshape(-1).astype(object)
        if known is not None:
            flat[~known.reshape(-1)] = None
        if array.dtype.kind != "O":
            type_: ColumnType = Dense(array.dtype)
            column = pa.array(flat, arrow_type(type_))
        elif array.ndim == 1 and len(flat) and all(isinstance(item, np.ndarray) and item.ndim for item in flat):
            return _from_list(flat)
        else:
            column, type_ = _from_typed_arrow(_infer_arrow(flat))
        if array.ndim == 1:
            return column, type_
        if not isinstance(type_, Dense):
            raise SchemaError("An array of lists must have one dimension.")
        parts = to_parts(column, type_)
        known = None if parts.known is None else parts.known.reshape(array.shape)
        return from_parts(Parts(parts.values, array.shape, known).holding(parts.values)), Dense(
            type_.dtype, array.shape[1:]
        )
    type_ = Dense(dtype_name(array.dtype), array.shape[1:])
    array = as_held(array)
    if array.ndim > 1 and len(array) and not array[0].flags.c_contiguous:
        array = np.ascontiguousarray(array)
    return from_parts(
        Parts.of(array, both_known(known, ~np.isnat(array)) if array.dtype.kind in "Mm" else known)
    ), type_


def _from_ragged(array: RaggedArray) -> tuple[Column, ColumnType]:
    items: Any = array
    depth = 0
    while isinstance(items, RaggedArray):
        items, depth = items.values, check_nesting(depth + 1)
    inner, inner_type = from_any(array.values)
    offsets = array.offsets
    if offsets.ndim != 1 or not len(offsets) or offsets[0] or offsets[-1] != len(inner) or (np.diff(offsets) < 0).any():
        raise SchemaError(f"The offsets of a RaggedArray must rise from 0 to its number of values, {len(inner)}.")
    if array.valid is not None and (np.shape(array.valid) != (len(array),) or np.diff(offsets)[~array.valid].any()):
        raise SchemaError("A RaggedArray's `valid` has a bool for each list, and a missing list is empty.")
    parts = to_parts(inner, inner_type)
    type_ = Ragged(inner_type) if isinstance(inner_type, Ragged) else nested(item_of(inner_type), 1)
    return from_parts(replace(parts, levels=[Level(offsets, array.valid), *parts.levels])), type_


def _from_scipy(matrix: Any) -> tuple[Column, ColumnType]:
    if matrix.ndim != 2:
        raise SchemaError("A sparse array must have two dimensions: rows and size.")
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    levels = [Level(matrix.indptr.astype(np.int64))]
    parts = Parts(matrix.data, matrix.data.shape, None, levels, matrix.indices.astype(np.int64))
    return from_parts(parts), Sparse(matrix.dtype, matrix.shape[1])


def about_periods(name: str) -> str:
    return (
        f"{name!r} holds pandas' periods, which are read as their numbers since 1970. Store .dt.to_timestamp() "
        f'instead, or accept the numbers with schema_overrides={{{name!r}: "int64"}}.'
    )


def has_nan(column: Column) -> bool:
    return isinstance(column, np.ndarray) and column.dtype.kind == "f" and bool(np.isnan(column).any())


def nan_as_null(column: Column) -> Column:
    return from_parts(Parts.of(column, ~np.isnan(column))) if has_nan(column) else column


def numpy_leaves(dtype: np.dtype[Any], shape: tuple[int, ...]) -> Iterator[tuple[tuple[str, ...], Dense | Unsupported]]:
    """The columns in an array of (rows, *shape), by path: each field of a record type is a column of its own."""
    base, shape = dtype.base, (*shape, *dtype.shape)
    for name in base.names or ():
        yield from (((name, *path), type_) for path, type_ in numpy_leaves(base[name], shape))
    if not base.names:
        usable = base.kind in "biufcMmSU" and base.char not in "gG" and not counts_months(base)
        yield (), Dense(dtype_name(base), shape) if usable else Unsupported(str(base))


def numpy_member(array: np.ndarray, path: tuple[str, ...]) -> np.ndarray:
    for name in path:
        array = array[name]
    return array
