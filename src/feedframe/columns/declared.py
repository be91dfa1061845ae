"""Holding what a user's code returns to the types it was declared, or first seen, to have."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from feedframe.columns import casting
from feedframe.columns.foreign import from_any
from feedframe.columns.parts import Column, Level, arrow_type, as_arrow, from_parts, to_parts
from feedframe.columns.rows import nulls, take_column
from feedframe.errors import BadRows, DataError, SchemaError
from feedframe.schema import (
    TEXT,
    ColumnType,
    Dense,
    Ragged,
    Schema,
    Sparse,
    depth_of,
    item_of,
    kind_of,
    nested,
    without_default,
)


class _Typed(NamedTuple):
    column: Column
    type: ColumnType


def _typed(data: Any) -> tuple[Column, ColumnType]:
    return data if isinstance(data, _Typed) else from_any(data)


def with_its_nulls(returned: Any, column: Column, type_: ColumnType) -> Any:
    """For the very array that a function was given for `column`: a batch hides missing floats and sparse rows.

    A null that the function has filled in place stays filled.
    """
    if isinstance(column, np.ndarray) or not (isinstance(type_, Sparse) or kind_of(item_of(type_).dtype) == "f"):
        return returned
    new, found = from_any(returned)
    before, after = to_parts(column, type_), to_parts(new, found)
    if found != type_ or before.shape != after.shape:
        return returned
    if before.known is not None:
        after = replace(after, known=before.known | ~np.isnan(after.values))
    if isinstance(type_, Sparse) and (valid := before.levels[0].valid) is not None:
        offsets = after.levels[0].offsets
        after = replace(after, levels=[Level(offsets, valid | (np.diff(offsets) > 0))])
    return _Typed(from_parts(after), found)


def _holds_no_value(column: Column, type_: ColumnType) -> bool:
    """If so, its dtype was made up."""
    parts = to_parts(column, type_)
    return 0 in parts.shape or (parts.known is not None and not parts.known.any())


def types_returned(results: Mapping[str, Any], rows: int, before: Schema) -> dict[str, ColumnType]:
    """The schema of what a function returned for a sample whose schema is `before`."""
    types = {}
    for name, data in results.items():
        try:
            column, types[name] = _typed(data)
            if len(column) != rows:
                raise SchemaError(f"It has {len(column)} rows in place of {rows}. To drop rows, use filter.")
        except SchemaError as error:
            raise SchemaError(f"The function returned a column {name!r} that cannot be used. {error}") from None
        if name in before and item_of(before[name]).dtype in TEXT and _holds_no_value(column, types[name]):
            types[name] = before[name]
    return types


def _as_lists(column: Column, found: ColumnType, wanted: Ragged) -> tuple[Column, ColumnType]:
    """Lists that happen to be of one length look like a tensor, and those with nothing in them like anything."""
    if _holds_no_value(column, found):
        with contextlib.suppress(pa.ArrowException):
            return pa.array(as_arrow(column).to_pylist(), arrow_type(wanted)), wanted
    while depth_of(found) < depth_of(wanted) and len((item := item_of(found)).shape) > len(item_of(wanted).shape):
        found = nested(Dense(item.dtype, item.shape[1:]), depth_of(found) + 1)
        column = as_arrow(column).cast(arrow_type(found))
    return column, found


def as_declared(data: Any, type_: ColumnType, rows: int, author: str, name: str | None, may_round: bool) -> Column:
    """A copy of `data`, which its author may reuse, as a column of `type_`."""
    try:
        column, found = _typed(data)
        if len(column) != rows:
            raise SchemaError(f"It has {len(column)} rows in place of {rows}.")
        if not isinstance(column, np.ndarray) and column.null_count == rows:
            return casting.convert(nulls(type_, rows), without_default(type_), type_)
        if isinstance(type_, Ragged) and not isinstance(found, Sparse):
            column, found = _as_lists(column, found, type_)
        old, new = item_of(found).dtype, item_of(type_).dtype
        casting.check_conversion(name or "result", found, type_)
        if not (may_round or old == new or (np.can_cast(old, new) and np.dtype(old).kind == np.dtype(new).kind)):
            raise SchemaError(f"It is {found}, and the schema has {type_}. Return that type, or declare another.")
        return casting.convert(take_column(column, np.arange(rows)), found, type_)
    except SchemaError as error:
        what = "a column" if name is None else f"a column {name!r}"
        raise DataError(f"{author} returned {what} that cannot be used. {error}") from None
    except BadRows as bad:
        raise bad if name is None else bad.in_column(name) from None


def as_first_seen(data: Any, schema: Schema, rows: int, author: str, name: str) -> Column:
    """The same for a schema that a sample gave, so that the fault may be the schema's."""
    type_ = schema[name]
    try:
        column, found = _typed(data)
    except SchemaError as error:
        raise DataError(f"{author} returned a column {name!r} that cannot be used. {error}") from None
    if found == type_ or len(column) != rows:
        return as_declared(_Typed(column, found), type_, rows, author, name, False)

    def advice() -> str:
        wider = {**schema, name: _holding_both(type_, found)}
        spelled = repr(wider) if len(wider) <= 12 else f"{{{name!r}: {wider[name]}, ...}}"
        spelled = re.sub(r"\b(Dense|Ragged|Sparse)\(", r"ff.\1(", spelled)
        return f" The first rows made it {type_}. Give map_batches the types: schema={spelled}."

    try:
        old, new = item_of(type_).shape, item_of(found).shape
        if len(old) == len(new) > 1 and old != new:  # which would be reshaped, if the sizes allowed
            raise DataError(f"{author} returned a column {name!r} that is {found}.")
        return as_declared(_Typed(column, found), type_, rows, author, name, False)
    except DataError as error:
        raise DataError(f"{error}{advice()}") from None
    except BadRows as bad:
        raise bad.noting(advice()) from None


def _holding_both(first: ColumnType, later: ColumnType) -> ColumnType:
    if isinstance(first, Sparse) or isinstance(later, Sparse):
        return later
    old, new = item_of(first), item_of(later)
    numbers = {kind_of(old.dtype), kind_of(new.dtype)} <= set("biufc")
    sizes = [(-1,) * depth_of(type_) + item_of(type_).shape for type_ in (first, later)]
    varying = [axis + 1 for axis, (a, b) in enumerate(zip(*sizes)) if a != b]
    depth = max([depth_of(later), *varying])
    return nested(Dense(np.result_type(old.dtype, new.dtype) if numbers else new.dtype, sizes[1][depth:]), depth)
