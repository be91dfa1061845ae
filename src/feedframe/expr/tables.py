"""Looking rows up, by number, in a column that is held in memory."""

from __future__ import annotations

import numpy as np

from feedframe.columns import casting
from feedframe.columns.parts import Column, Parts, to_parts
from feedframe.columns.rows import take_column
from feedframe.expr.tree import Kernel, N
from feedframe.schema import ColumnType


def _bind_rows_of(_: ColumnType, *, column: Column, type_: ColumnType) -> tuple[ColumnType, Kernel]:
    def kernel(numbers: Parts) -> Parts:
        casting.refuse_values(numbers, (numbers.values < 0) | (numbers.values >= len(column)), "is not a known key.")
        return to_parts(take_column(column, np.ascontiguousarray(numbers.values, np.int64)), type_)

    return type_, kernel


def rows_of(column: Column, type_: ColumnType, numbers: N) -> N:
    return numbers._call("rows_of", _bind_rows_of, column=column, type_=type_)
