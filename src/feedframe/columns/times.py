"""NumPy has many units of time, and multiples of each. Columns have Arrow's few."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from feedframe.errors import SchemaError
from feedframe.schema import dtype_name

_DAYS = "datetime64[D]"  # in a list, Arrow fails on these unless they are its own scalars


def as_held(values: Any) -> Any:
    """A NumPy array or scalar in the dtype that a column has for it, and native-endian."""
    held = values.astype(dtype_name(values.dtype), copy=False)
    if held.dtype.kind in "Mm" and held.dtype.name != values.dtype.name:
        changed = np.ravel((held.astype(values.dtype) != values) & ~np.isnat(values))
        if changed.any():
            raise SchemaError(
                f"{np.ravel(values)[changed][0]} does not fit {held.dtype}, in which a column holds {values.dtype}. "
                f'Convert it first, with .astype("{held.dtype}") to round or .astype("int64") to count.'
            )
    return held


def with_held_times(item: Any) -> Any:
    """The same within lists, for Arrow, which would take ten milliseconds for one."""
    if isinstance(item, list | tuple) or (isinstance(item, np.ndarray) and item.dtype.name in ("object", _DAYS)):
        return list(map(with_held_times, item))
    if isinstance(item, np.datetime64) and item.dtype == _DAYS:
        return pa.array(np.array([item]))[0]
    return as_held(item) if isinstance(item, np.ndarray | np.generic) and item.dtype.kind in "Mm" else item
