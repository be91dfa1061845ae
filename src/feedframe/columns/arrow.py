"""Arrow's many types, as the few that columns have."""

from __future__ import annotations

import json
import re

import pyarrow as pa

from feedframe import limits
from feedframe.columns.parts import (
    Column,
    Columns,
    Level,
    Parts,
    arrow_type,
    as_arrow,
    from_parts,
    offsets_of,
    simplest,
    to_parts,
)
from feedframe.columns.rows import ARROW_POOL, concat
from feedframe.errors import DataError, SchemaError
from feedframe.schema import (
    ColumnType,
    Dense,
    Ragged,
    Schema,
    Sparse,
    Unsupported,
    depth_of,
    item_of,
    nested,
    type_of,
)

# Arrow has no sparse type, so a sparse column's field carries its size under this key.
_METADATA_KEY = b"feedframe"
_METADATA_VERSION = 1


def _arrow_field(name: str, type_: ColumnType) -> pa.Field:
    note = json.dumps({"version": _METADATA_VERSION, "sparse": type_.size}) if isinstance(type_, Sparse) else None
    return pa.field(name, arrow_type(type_), metadata=note and {_METADATA_KEY: note})


def sparse_size(field: pa.Field) -> int | None:
    if not (note := (field.metadata or {}).get(_METADATA_KEY)):
        return None
    try:
        parsed = json.loads(note)
        if parsed["version"] == _METADATA_VERSION:
            return int(parsed["sparse"])
    except (ValueError, TypeError, KeyError):
        pass
    raise DataError(f"Column {field.name!r} was written by a newer feedframe, or its metadata is damaged.")


def check_nesting(depth: int) -> int:
    if depth > limits.NESTING.value:
        raise SchemaError(f"Its nesting is {limits.NESTING.refusal}")
    return depth


def is_list(type_: pa.DataType) -> bool:
    kinds = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)
    return isinstance(type_, kinds) and not pa.types.is_map(type_)


def type_from_arrow(type_: pa.DataType) -> ColumnType | Unsupported:
    kind, inner, depth = pa.types, type_, 0
    while is_list(inner):
        inner, depth = inner.value_type, check_nesting(depth + 1)
    if isinstance(type_, pa.FixedShapeTensorType) and type_.permutation in (None, list(range(len(type_.shape)))):
        item = type_from_arrow(type_.value_type)
        return Dense(item.dtype, type_.shape) if isinstance(item, Dense) else item
    if isinstance(type_, pa.BaseExtensionType) and type_.extension_name in ("arrow.json", "arrow.uuid"):
        return type_from_arrow(type_.storage_type)
    if kind.is_dictionary(type_):
        return type_from_arrow(type_.value_type)
    if is_list(type_):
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
    return Unsupported(str(type_))


def relisted(lists: pa.Array, items: pa.Array) -> pa.Array:
    """Lists of any of Arrow's kinds as large lists, around what has become of their flattened items."""
    import pyarrow.compute as pc

    offsets = offsets_of(pc.list_value_length(lists).fill_null(0).to_numpy())
    return pa.LargeListArray.from_arrays(offsets, items, mask=lists.is_null())


def _castable(array: pa.Array) -> pa.Array:
    """Arrow cannot cast times of day to durations or flat tensors to shaped ones, and casts list views wrongly."""
    if isinstance(array.type, pa.BaseExtensionType) and isinstance(type_ := type_from_arrow(array.type), Dense):
        return as_arrow(from_arrow(array, type_))
    if pa.types.is_time(array.type):
        return array.view(pa.int32() if array.type.bit_width == 32 else pa.int64()).cast(pa.int64())
    if is_list(array.type) and re.search(r"list_view<|extension<|time\d\d\[", str(array.type)):
        return relisted(array, _castable(array.flatten()))
    return array


def from_arrow(array: pa.Array | pa.ChunkedArray, type_: ColumnType) -> Column:
    """An Arrow array whose type `type_from_arrow` gave as `type_`."""
    if isinstance(array, pa.ChunkedArray):
        chunks = array.chunks or [pa.nulls(0, array.type)]
        if len(chunks) > 1:
            return simplest(concat([from_arrow(chunk, type_) for chunk in chunks]), type_)
        array = chunks[0]
    if isinstance(array.type, pa.FixedShapeTensorType):
        parts = to_parts(from_arrow(array.storage, flat := Dense(type_.dtype, array.storage.type.list_size)), flat)
        shape = (len(array), *item_of(type_).shape)
        known = None if parts.known is None else parts.known.reshape(shape)
        return from_parts(Parts(parts.values.reshape(shape), shape, known))
    if isinstance(array, pa.ExtensionArray):
        array = array.storage
    if pa.types.is_dictionary(array.type):
        import pyarrow.compute as pc

        array = pc.take(as_arrow(from_arrow(array.dictionary, type_)), array.indices, memory_pool=ARROW_POOL)
    array, wanted = _castable(array), arrow_type(type_)
    column = simplest(array if array.type == wanted else array.cast(wanted, memory_pool=ARROW_POOL), type_)
    if isinstance(type_, Ragged) and any(map(_hides_items, to_parts(column, type_).levels)):
        column = _without_hidden_items(column)
    # Arrow's take reads the wrong memory from a slice of matrices. Put together anew, they have no offset.
    return from_parts(to_parts(column, type_)) if len(item_of(type_).shape) > 1 and _is_sliced(column) else column


def _hides_items(level: Level) -> bool:
    """Arrow lets a missing list cover items. In a column it is empty."""
    return level.valid is not None and bool(((level.offsets[1:] > level.offsets[:-1]) & ~level.valid).any())


def _without_hidden_items(array: pa.Array) -> pa.Array:
    return relisted(array, _without_hidden_items(array.flatten())) if isinstance(array, pa.LargeListArray) else array


def _is_sliced(column: Column) -> bool:
    while isinstance(column, pa.Array) and not column.offset and is_list(column.type):
        column = column.values
    return isinstance(column, pa.Array) and column.offset > 0


def as_dictionaries(array: pa.ChunkedArray, type_: ColumnType) -> pa.Array:
    """The same for text that is in dictionaries, but left in one. `from_arrow` decodes any rows taken from it."""

    def coded(plain: pa.DataType) -> pa.DataType:
        if pa.types.is_fixed_size_list(plain):
            return pa.list_(coded(plain.value_type), plain.list_size)
        return pa.large_list(coded(plain.value_type)) if plain.num_fields else pa.dictionary(pa.int32(), plain)

    chunks = [_castable(chunk).cast(coded(arrow_type(type_)), memory_pool=ARROW_POOL) for chunk in array.chunks]
    return pa.concat_arrays(chunks, ARROW_POOL) if _is_sliced(chunks[0]) else concat(chunks)


def as_lists(tensors: pa.Array) -> pa.Array:
    stored = tensors.storage if isinstance(tensors, pa.ExtensionArray) else tensors
    return relisted(stored, pa.concat_arrays([stored.flatten()]))  # a copy, since a slice would keep them all


def arrow_schema(schema: Schema) -> pa.Schema:
    return pa.schema([_arrow_field(name, type_of(schema, name)) for name in schema])


def record_batch(columns: Columns, schema: pa.Schema) -> pa.RecordBatch:
    return pa.record_batch([as_arrow(columns[name]) for name in schema.names], schema=schema)
