"""Holding what a user's code returns to the types it was declared, or first seen, to have."""

from __future__ import annotations

from typing import Any

import numpy as np

from feedframe.columns import casting
from feedframe.columns.foreign import from_any
from feedframe.columns.layout import Column
from feedframe.columns.rows import nulls, take
from feedframe.errors import BadRows, DataError, SchemaError
from feedframe.schema import ColumnType, item_of, without_default


def as_declared(data: Any, type_: ColumnType, rows: int, author: str, name: str, may_round: bool) -> Column:
    """A copy of `data`, which its author may reuse, as a column of `type_`."""
    try:
        column, found = from_any(data)
        if len(column) != rows:
            raise SchemaError(f"It has {len(column)} rows in place of {rows}.")
        if not isinstance(column, np.ndarray) and column.null_count == rows:
            return casting.convert(nulls(type_, rows), without_default(type_), type_)
        old, new = item_of(found).dtype, item_of(type_).dtype
        casting.check_conversion(name, found, type_)
        if not (may_round or old == new or (np.can_cast(old, new) and np.dtype(old).kind == np.dtype(new).kind)):
            raise SchemaError(f"It is {found}, and the schema has {type_}. Return that type, or declare another.")
        return casting.convert(take({name: column}, np.arange(rows))[name], found, type_)
    except SchemaError as error:
        raise DataError(f"{author} returned a column {name!r} that cannot be used. {error}") from None
    except BadRows as bad:
        raise bad.in_column(name) from None
