"""Casts to and from the units of time that columns do not have."""

from __future__ import annotations

import numpy as np

from feedframe.columns import casting
from feedframe.columns.parts import Parts
from feedframe.expr.tree import Kernel
from feedframe.schema import TEXT, ColumnType, item_of, kind_of, with_dtype


def bind_cast_to_unit(type_: ColumnType, *, dtype: str, unit: str) -> tuple[ColumnType, Kernel]:
    """NumPy's values in `unit`, held as `dtype`."""
    old = item_of(type_).dtype
    casting.check_cast(old, dtype)

    def kernel(parts: Parts) -> Parts:
        if old in TEXT:
            parts = casting.cast(parts, old, dtype if dtype.endswith("[ns]") else "datetime64[us]")
        if kind_of(old) != "i" and np.can_cast(parts.values.dtype, dtype):
            parts = casting.cast(parts, parts.values.dtype.name, dtype)  # which refuses what would wrap around
        if kind_of(old) != "i" and np.datetime_data(unit)[0] in ("ps", "fs", "as"):
            parts = casting.cast(parts, dtype, unit)
        return casting.cast(parts.holding(parts.values.astype(unit)), unit, dtype)

    return with_dtype(type_, dtype), kernel


def bind_count_units(type_: ColumnType, *, dtype: str, counted: str) -> tuple[ColumnType, Kernel]:
    old = item_of(type_).dtype
    return with_dtype(type_, dtype), lambda parts: casting.cast(casting.cast(parts, old, counted), counted, dtype)
