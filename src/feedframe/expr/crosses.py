"""One id for a combination of values."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from feedframe import _native
from feedframe.columns.parts import text_buffers
from feedframe.errors import SchemaError
from feedframe.expr.broadcast import broadcast_type, elementwise
from feedframe.expr.tree import Kernel
from feedframe.schema import ColumnType, Sparse, item_of, kind_of

_NO_TEXT = np.empty(0, np.uint8)


def bind_cross(*types: ColumnType, n: int) -> tuple[ColumnType, Kernel]:
    for type_ in types:
        if isinstance(type_, Sparse):
            raise SchemaError("a sparse column cannot be crossed. Use .to_dense() first.")
        if kind_of(item_of(type_).dtype) not in "biuUS":
            raise SchemaError(
                f"this needs text, integers or bools, not {type_}. Use .bucketize(), .dt or .cast() first."
            )

    def ids(*columns: np.ndarray | pa.Array) -> np.ndarray:
        keys = [
            (False, _NO_TEXT, np.ascontiguousarray(values, np.int64).reshape(-1))
            if isinstance(values, np.ndarray)
            else (True, *text_buffers(values))
            for values in columns
        ]
        is_text, _, numbers = keys[0]
        return _native.cross(keys, len(numbers) - is_text, n)

    return broadcast_type(types, "int64"), elementwise(ids)
