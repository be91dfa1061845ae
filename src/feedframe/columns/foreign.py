"""Bringing in other libraries' arrays: Arrow's many types, NumPy, SciPy, lists and tensors."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from feedframe import limits
from feedframe.columns.layout import Column, Level, Parts, arrow_type, as_arrow, join, simplest, split, with_nulls
from feedframe.columns.ragged import RaggedArray
from feedframe.errors import DataError, SchemaError, reason_of
from feedframe.schema import ColumnType, Dense, Ragged, Sparse, Unsupported, depth_of, dtype_name, item_of, nested

# Arrow has no sparse type, so a sparse column's field carries its size under this key.
_METADATA_KEY = b"feedframe"
_METADATA_VERSION = 1


def arrow_field(name: str, type_: ColumnType) -> pa.Field:
    note = json.dumps({"version": _METADATA_VERSION, "sparse": type_.size}) if isinstance(type_, Sparse) else None
    return pa.field(name, arrow_type(type_), metadata=note and {_METADATA_KEY: note})


def _sparse_size(field: pa.Field) -> int | None:
    if not (note := (field.metadata or {}).get(_METADATA_KEY)):
        return None
    try:
        parsed = json.loads(note)
        if parsed["version"] == _METADATA_VERSION:
            return int(parsed["sparse"])
    except (ValueError, TypeError, KeyError):
        pass
    raise DataError(f"Column {field.name!r} was written by a newer feedframe, or its metadata is damaged.")


def _is_list(type_: pa.DataType) -> bool:
    kinds = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)
    return isinstance(type_, kinds) and not pa.types.is_map(type_)


def type_from_arrow(type_: pa.DataType) -> ColumnType | Unsupported:
    kind = pa.types
    if isinstance(type_, pa.FixedShapeTensorType) and type_.permutation in (None, list(range(len(type_.shape)))):
        item = type_from_arrow(type_.value_type)
        return Dense(item.dtype, type_.shape) if isinstance(item, Dense) else item
    if isinstance(type_, pa.BaseExtensionType) and type_.extension_name in ("arrow.json", "arrow.uuid"):
        return type_from_arrow(type_.storage_type)
    if kind.is_dictionary(type_):
        return type_from_arrow(type_.value_type)
    if _is_list(type_):
        inner = type_from_arrow(type_.value_type)
        if isinstance(inner, Unsupported):
            return Unsupported(str(type_))
        if kind.is_fixed_size_list(type_) and isinstance(inner, Dense):
            return Dense(inner.dtype, (type_.list_size, *inner.shape))
        return nested(item_of(inner), depth_of(inner) + 1)
    if kind.is_string(type_) or kind.is_large_string(type_) or kind.is_string_view(type_):
        return Dense("str")
    if any(
        is_(type_) for is_ in (kind.is_binary, kind.is_large_binary, kind.is_fixed_size_binary, kind.is_binary_view)
    ):
        return Dense("bytes")
    if kind.is_null(type_):
        return Dense("float64")
    if kind.is_date(type_):
        return Dense("datetime64[D]")
    if kind.is_timestamp(type_):
        return Dense(f"datetime64[{type_.unit}]")
    if kind.is_duration(type_) or kind.is_time(type_):
        return Dense(f"timedelta64[{type_.unit}]")
    if kind.is_boolean(type_):
        return Dense("bool")
    if kind.is_integer(type_) or kind.is_floating(type_):
        letter = "f" if kind.is_floating(type_) else "u" if kind.is_unsigned_integer(type_) else "i"
        return Dense(f"{letter}{type_.byte_width}")
    if kind.is_decimal(type_):
        return Unsupported(str(type_), ', or read it as "float64" or "str" with schema_overrides=')
    return Unsupported(str(type_))


def leaves(field: pa.Field) -> Iterator[tuple[tuple[str, ...], ColumnType | Unsupported]]:
    """A field's columns, by path: each member of a struct, inside lists too, is a column of its own."""
    if (size := _sparse_size(field)) is not None:
        values = type_from_arrow(field.type.value_type.field(1).type)
        yield (field.name,), Sparse(values.dtype, size) if isinstance(values, Dense) else values
        return
    pending = [((field.name,), field.type, 0)]
    while pending:
        path, type_, depth = pending.pop()
        inner, lists = type_, 0
        while _is_list(inner):
            inner, lists = inner.value_type, lists + 1
        if len(path) + depth + lists > limits.NESTING.value:
            raise DataError(f"The nesting of column {field.name!r} is {limits.NESTING.refusal}")
        if pa.types.is_struct(inner):
            pending += [((*path, member.name), member.type, depth + lists) for member in reversed(list(inner))]
        elif isinstance(found := type_from_arrow(type_), Unsupported):
            yield path, found
        else:
            yield path, nested(item_of(found), depth_of(found) + depth)


def leaf(column: pa.ChunkedArray, path: tuple[str, ...], type_: ColumnType) -> Column:
    """One of the columns that `leaves` found in a field."""
    return from_arrow(member(column, path), type_)


def member(column: pa.ChunkedArray, path: tuple[str, ...]) -> pa.ChunkedArray:
    """The same, in its stored type."""
    chunks = column.chunks or [pa.nulls(0, column.type)]
    return column if len(path) == 1 else pa.chunked_array([_member(chunk, path[1:]) for chunk in chunks])


def _member(array: pa.Array, path: tuple[str, ...]) -> pa.Array:
    if not path:
        return array
    if pa.types.is_struct(array.type):
        return _member(array.flatten()[array.type.get_field_index(path[0])], path[1:])
    array = pa.concat_arrays([array.cast(pa.large_list(array.type.value_type))])  # from_arrays takes no slice
    return pa.LargeListArray.from_arrays(array.offsets, _member(array.values, path), mask=array.is_null())


def from_arrow(array: pa.Array | pa.ChunkedArray, type_: ColumnType) -> Column:
    """An Arrow array whose type `type_from_arrow` gave as `type_`."""
    if isinstance(array, pa.ChunkedArray):
        chunks = array.chunks or [pa.nulls(0, array.type)]
        if len(chunks) > 1:
            return simplest(pa.concat_arrays([as_arrow(from_arrow(chunk, type_)) for chunk in chunks]), type_)
        array = chunks[0]
    if isinstance(array.type, pa.FixedShapeTensorType):
        parts = split(from_arrow(array.storage, flat := Dense(type_.dtype, array.storage.type.list_size)), flat)
        shape = (len(array), *item_of(type_).shape)
        known = None if parts.known is None else parts.known.reshape(shape)
        return join(Parts(parts.values.reshape(shape), shape, known))
    if isinstance(array, pa.ExtensionArray):
        array = array.storage
    if pa.types.is_dictionary(array.type):
        array = as_arrow(from_arrow(array.dictionary, type_)).take(array.indices)
    if pa.types.is_time(array.type):
        array = array.view(pa.int32() if array.type.bit_width == 32 else pa.int64()).cast(pa.int64())
    wanted = arrow_type(type_)
    return simplest(array if array.type == wanted else array.cast(wanted), type_)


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
        if not isinstance(data.dtype, np.dtype) or data.dtype == object:
            return _from_typed_arrow(_infer_arrow(data.to_arrow() if hasattr(data, "to_arrow") else data))
        data = data.to_numpy()
    return _from_numpy(np.asanyarray(data))


def _infer_arrow(items: Any) -> pa.Array:
    try:
        return items if isinstance(items, pa.Array | pa.ChunkedArray) else pa.array(items)
    except (pa.ArrowException, OverflowError) as error:
        raise SchemaError(f"Its values are not of one type: {reason_of(error)}.") from None


def _from_typed_arrow(array: pa.Array | pa.ChunkedArray) -> tuple[Column, ColumnType]:
    type_ = type_from_arrow(array.type)
    if isinstance(type_, Unsupported):
        raise SchemaError(f"No batch can hold values of type {type_.stored}.")
    return from_arrow(array, type_), type_


def _from_list(items: Any) -> tuple[Column, ColumnType]:
    if len(items) and all(isinstance(item, np.ndarray) and item.ndim for item in items):
        if len({item.shape for item in items}) == 1:
            return _from_numpy(np.stack(items))
        if len({item.shape[1:] for item in items}) > 1:
            raise SchemaError("Its arrays may differ in their first dimension only.")
        return _from_ragged(RaggedArray(np.concatenate(items), np.cumsum([0, *map(len, items)])))
    column, type_ = _from_typed_arrow(_infer_arrow(items))
    # Lists that all have one length are a tensor, as NumPy would have it.
    parts = split(column, type_)
    lengths = [np.unique(np.diff(level.offsets)) for level in parts.levels]
    if not lengths or any(
        len(n) != 1 or not n[0] or level.valid is not None for n, level in zip(lengths, parts.levels)
    ):
        return column, type_
    shape = (len(items), *(int(n[0]) for n in lengths))
    known = None if parts.known is None else parts.known.reshape(shape)
    return join(Parts(parts.values, shape, known).holding(parts.values)), Dense(item_of(type_).dtype, shape[1:])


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
            column, type_ = from_arrow(pa.array(flat, arrow_type(text := Dense(array.dtype))), text), text
        elif array.ndim == 1 and len(flat) and all(isinstance(item, np.ndarray) and item.ndim > 1 for item in flat):
            return _from_list(flat)
        else:
            column, type_ = _from_typed_arrow(_infer_arrow(flat))
        if array.ndim == 1:
            return column, type_
        if not isinstance(type_, Dense):
            raise SchemaError("An array of lists must have one dimension.")
        parts = split(column, type_)
        known = None if parts.known is None else parts.known.reshape(array.shape)
        return join(Parts(parts.values, array.shape, known).holding(parts.values)), Dense(type_.dtype, array.shape[1:])
    type_ = Dense(dtype_name(array.dtype), array.shape[1:])
    array = array.astype(type_.dtype, copy=False)  # also makes it native-endian
    if array.ndim > 1 and len(array) and not array[0].flags.c_contiguous:
        array = np.ascontiguousarray(array)
    return join(with_nulls(array) if array.dtype.kind in "Mm" and known is None else Parts.of(array, known)), type_


def _from_ragged(array: RaggedArray) -> tuple[Column, ColumnType]:
    inner, inner_type = from_any(array.values)
    offsets = array.offsets
    if offsets.ndim != 1 or not len(offsets) or offsets[0] or offsets[-1] != len(inner) or (np.diff(offsets) < 0).any():
        raise SchemaError(f"The offsets of a RaggedArray must rise from 0 to its number of values, {len(inner)}.")
    if array.valid is not None and (np.shape(array.valid) != (len(array),) or np.diff(offsets)[~array.valid].any()):
        raise SchemaError("A RaggedArray's `valid` has a bool for each list, and a missing list is empty.")
    parts = split(inner, inner_type)
    type_ = Ragged(inner_type) if isinstance(inner_type, Ragged) else nested(item_of(inner_type), 1)
    return join(replace(parts, levels=[Level(offsets, array.valid), *parts.levels])), type_


def _from_scipy(matrix: Any) -> tuple[Column, ColumnType]:
    if matrix.ndim != 2:
        raise SchemaError("A sparse array must have two dimensions: rows and size.")
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    levels = [Level(matrix.indptr.astype(np.int64))]
    parts = Parts(matrix.data, matrix.data.shape, None, levels, matrix.indices.astype(np.int64))
    return join(parts), Sparse(matrix.dtype, matrix.shape[1])
