"""Arrow's structs, maps and extension types, taken apart into columns and put together again."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from feedframe import limits
from feedframe.columns import arrow
from feedframe.columns.parts import offsets_of, validity
from feedframe.errors import DataError
from feedframe.schema import ColumnType, Dense, Sparse, Unsupported, depth_of, item_of, nested, with_dtype

# Parquet has no times in seconds, so a field that is stored in milliseconds for that reason says so.
IN_SECONDS = {b"feedframe.unit": b"s"}

Path = tuple[str, ...]


class Leaf(NamedTuple):
    """One of a field's columns."""

    path: Path
    type: ColumnType | Unsupported
    stored: pa.DataType  # of its innermost values
    whole: Path | None = None  # of the map or extension type that it is in, which Arrow reads only whole
    counted_as: str = ""  # in orders and states, where all the columns of a map are one

    @property
    def name(self) -> str:
        return ".".join(self.path)


def _is_wrapper(type_: pa.DataType) -> bool:
    """Arrow gives the storage of an extension type that no module has registered, so we do for those that one has."""
    return isinstance(type_, pa.BaseExtensionType) and not isinstance(type_, pa.FixedShapeTensorType)


def _entries(map_: pa.DataType) -> pa.DataType:
    return pa.struct([("key", map_.key_type), ("value", map_.item_type)])


def leaves(field: pa.Field) -> Iterator[Leaf]:
    """A column for each member of a struct, inside lists too. A map is a list of structs of `key` and `value`."""
    if (size := arrow.sparse_size(field)) is not None:
        values = arrow.type_from_arrow(field.type.value_type.field(1).type)
        type_ = Sparse(values.dtype, size) if isinstance(values, Dense) else values
        yield Leaf((field.name,), type_, field.type, None, field.name)
        return

    def walk(path: Path, type_: Any, depth: int, whole: Path | None, counted_as: str) -> Iterator[Leaf]:
        sizes: list[int | None] = []  # of the lists around it, where they have one
        while len(path) + depth + len(sizes) <= limits.NESTING.value:
            is_map = pa.types.is_map(type_)
            if is_map or _is_wrapper(type_):
                whole = whole or path
                if is_map or type_.extension_name.startswith("arrow."):
                    counted_as = counted_as or ".".join(path)
                type_ = pa.list_(_entries(type_)) if is_map else type_.storage_type
            elif arrow.is_list(type_):
                sizes.append(getattr(type_, "list_size", None))
                type_ = type_.value_type
            elif pa.types.is_struct(type_):
                for each in type_:
                    yield from walk((*path, each.name), each.type, depth + len(sizes), whole, counted_as)
                return
            else:
                found = _leaf_type(type_, sizes, depth)
                if pa.types.is_timestamp(type_) and IN_SECONDS.items() <= (field.metadata or {}).items():
                    found = with_dtype(found, "datetime64[s]")
                yield Leaf(path, found, type_, whole, counted_as or ".".join(path))
                return
        raise DataError(f"The nesting of column {field.name!r} is {limits.NESTING.refusal}")

    yield from walk((field.name,), field.type, 0, None, "")


def _leaf_type(stored: pa.DataType, sizes: list[int | None], depth: int) -> Any:
    type_ = pa.large_string() if pa.types.is_decimal(stored) else stored  # only text keeps every digit
    for size in reversed(sizes):
        type_ = pa.large_list(type_) if size is None else pa.list_(type_, size)
    found = arrow.type_from_arrow(type_)
    return found if isinstance(found, Unsupported) else nested(item_of(found), depth_of(found) + depth)


def member(column: pa.ChunkedArray, path: Path) -> pa.ChunkedArray:
    """The values of one of a field's `leaves`, for `from_arrow`."""
    if len(path) == 1 and not _has_wrapper(column.type):
        return column
    return pa.chunked_array([_member(chunk, path[1:]) for chunk in column.chunks or [pa.nulls(0, column.type)]])


def _has_wrapper(type_: pa.DataType) -> bool:
    return _has_wrapper(type_.value_type) if arrow.is_list(type_) else _is_wrapper(type_)


def _member(array: pa.Array, path: Path) -> pa.Array:
    type_ = array.type
    if _is_wrapper(type_):
        return _member(array.storage, path)
    if not path and not _has_wrapper(type_):
        return array
    if pa.types.is_struct(type_):
        return _member(array.flatten()[type_.get_field_index(path[0])], path[1:])
    if pa.types.is_map(type_):
        lists = pa.Array.from_buffers(
            pa.list_(array.values.type), len(array), array.buffers()[:2], offset=array.offset, children=[array.values]
        )
        return arrow.relisted(lists, _member(lists.flatten().flatten()[path[0] == "value"], path[1:]))
    return arrow.relisted(array, _member(array.flatten(), path))


def maps_in(fields: Iterable[pa.Field]) -> dict[str, list[str]]:
    """The columns of each map."""
    maps: dict[str, list[str]] = {}
    for leaf in (leaf for field in fields for leaf in leaves(field) if leaf.counted_as != leaf.name):
        maps.setdefault(leaf.counted_as, []).append(leaf.name)
    return maps


def assemble(type_: pa.DataType, columns: Sequence[pa.Array]) -> pa.Array:
    """An array of that type, or the nearest, from its `leaves`. A struct is null where all its members are."""
    first = columns[0]
    if isinstance(type_, pa.FixedShapeTensorType):
        return pa.ExtensionArray.from_storage(type_, _flat_tensors(first, type_.storage_type))
    if _is_wrapper(type_):
        return pa.ExtensionArray.from_storage(type_, assemble(type_.storage_type, columns).cast(type_.storage_type))
    if pa.types.is_struct(type_):
        ends = offsets_of([len(list(leaves(each))) for each in type_])
        members = [assemble(each.type, columns[start:stop]) for each, start, stop in zip(type_, ends, ends[1:])]
        absent = np.logical_and.reduce([np.asarray(each.is_null()) for each in members])
        return pa.StructArray.from_arrays(members, [each.name for each in type_], mask=pa.array(absent, pa.bool_()))
    if pa.types.is_map(type_) or arrow.is_list(type_):
        return _assemble_lists(type_, columns)
    if pa.types.is_time(type_):
        return first.cast(pa.int64()).cast(f"int{type_.bit_width}").view(type_)
    if pa.types.is_dictionary(type_):
        return assemble(type_.value_type, columns)
    return pa.nulls(len(first)) if pa.types.is_null(type_) and first.null_count == len(first) else first.cast(type_)


def _assemble_lists(type_: pa.DataType, columns: Sequence[pa.Array]) -> pa.Array:
    lengths = [column.value_lengths().fill_null(0) for column in map(_as_large_lists, columns)]
    if any(each != lengths[0] for each in lengths):
        raise pa.ArrowInvalid("the lists of its members differ in length")
    offsets, items = offsets_of(lengths[0].to_numpy()), [column.flatten() for column in columns]
    absent = columns[0].is_null()
    if pa.types.is_map(type_):
        keys, values = assemble(_entries(type_), items).flatten()
        return pa.MapArray.from_arrays(pa.array(offsets, pa.int32()), keys, values, mask=absent)
    values = assemble(type_.value_type, items)
    if pa.types.is_list(type_):
        return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), values, mask=absent)
    lists = pa.LargeListArray.from_arrays(offsets, values, mask=absent)
    return lists.cast(pa.list_(values.type, type_.list_size)) if pa.types.is_fixed_size_list(type_) else lists


def _as_large_lists(lists: pa.Array) -> pa.Array:
    return lists if pa.types.is_large_list(lists.type) else arrow.relisted(lists, lists.flatten())


def _flat_tensors(tensors: pa.Array, storage: pa.DataType) -> pa.Array:
    values = tensors
    while pa.types.is_fixed_size_list(values.type):
        size = values.type.list_size
        values = values.values.slice(values.offset * size, len(values) * size)
    absent = None if (valid := validity(tensors)) is None else pa.array(~valid)
    return pa.FixedSizeListArray.from_arrays(values, type=storage, mask=absent)
