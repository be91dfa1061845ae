"""Finding and filling nulls, and choosing between values."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from feedframe.columns import casting
from feedframe.columns.parts import Level, Parts, arrow_scalar_type, both_known
from feedframe.errors import SchemaError
from feedframe.expr.broadcast import Operand, broadcast_type, dtype_of, line_up, liner
from feedframe.expr.tree import Kernel, Node, Scalar, Value, takes_scalars
from feedframe.schema import TEXT, ColumnType, Dense, constant, dtype_name, item_of, kind_of


def bind_is_null(type_: ColumnType) -> tuple[ColumnType, Kernel]:
    def kernel(parts: Parts) -> Parts:
        if parts.levels:
            rows, valid = len(parts.levels[0].offsets) - 1, parts.levels[0].valid
        else:
            rows = parts.shape[0]
            valid = parts.known_items()
        return Parts.of(np.zeros(rows, bool) if valid is None else ~valid)

    return Dense(bool), kernel


def _common_dtype(choices: list[Operand]) -> str:
    given = [choice for choice in choices if not (isinstance(choice, Scalar) and choice.value is None)]
    dtypes = [dtype_of(choice) for choice in given]
    if dtypes and set(dtypes) <= set(TEXT):
        stored = [dtype for choice, dtype in zip(given, dtypes) if not isinstance(choice, Scalar)]
        return "bytes" if "bytes" in (stored or dtypes) else "str"
    try:
        if not set(dtypes) & set(TEXT) and not (
            "uint64" in dtypes and any(kind_of(t) == "i" and not isinstance(c, Scalar) for c, t in zip(given, dtypes))
        ):
            return dtype_name(np.result_type(*(c.value if isinstance(c, Scalar) else t for c, t in zip(given, dtypes))))
    except (TypeError, ValueError):
        pass
    raise SchemaError(f"no dtype holds {' and '.join(dtypes) or 'nothing but None'}.")


def _refuse_rounded(shell: Parts, integers: np.ndarray, rounded: np.ndarray, dtype: str) -> None:
    integers, rounded = (np.broadcast_to(array, shell.shape) for array in (integers, rounded))
    complaint = f'would be rounded as a {dtype}. To accept that, use .cast("{dtype}") first.'
    casting.refuse_values(shell.holding(integers), rounded, complaint)


def _choose(shell: Parts, first: np.ndarray, values: list[Any], knowns: list[Any], dtype: str) -> Parts:
    """values[0] where `first`, else values[1]."""
    if any(known is not None for known in knowns):
        shell = replace(shell, known=np.where(first, *(True if known is None else known for known in knowns)))
    if dtype not in TEXT:
        sides = [np.zeros((), dtype) if side is None else np.asarray(side, dtype) for side in values]
        for number, side in enumerate(values):
            if kind_of(dtype) == "f" and isinstance(side, np.ndarray) and side.dtype in (np.int64, np.uint64):
                rounded = (sides[number].astype(side.dtype) != side) & (~first if number else first)
                _refuse_rounded(shell, side, rounded, dtype)
        first = first if first.shape == shell.shape else np.broadcast_to(first, shell.shape)
        return shell.holding(np.where(first, *sides))
    import pyarrow.compute as pc

    text = arrow_scalar_type(dtype)
    sides = [side.view(text) if isinstance(side, pa.Array) else pa.scalar(side, text) for side in values]
    return shell.holding(pc.if_else(np.broadcast_to(first, shell.shape).reshape(math.prod(shell.shape)), *sides))


@takes_scalars
def bind_where(condition: Operand, then: Operand, otherwise: Operand) -> tuple[ColumnType, Kernel]:
    if dtype_of(condition) != "bool":
        raise SchemaError(f"the condition must be bool, not {dtype_of(condition)}.")
    dtype = _common_dtype([then, otherwise])
    for choice in (then, otherwise):
        if isinstance(choice, Scalar) and choice.value is not None:
            constant(choice.value, dtype)
    lined_up = liner([condition, then, otherwise])

    def kernel(*operands: Parts | Scalar) -> Parts:
        shell, values, knowns = lined_up(operands)
        return _choose(shell, np.asarray(both_known(values[0], knowns[0])), values[1:], knowns[1:], dtype)

    return broadcast_type([condition, then, otherwise], dtype), kernel


@takes_scalars
def bind_fill_null(type_: ColumnType, filler: Operand) -> tuple[ColumnType, Kernel]:
    if isinstance(type_, Scalar):
        raise SchemaError("only a column can be filled.")
    item = item_of(type_)
    if isinstance(filler, Scalar):
        if filler.value is None:
            raise SchemaError("the value to fill with cannot be None.")
        value = constant(filler.value, item.dtype)
        if value.ndim and value.shape != item.shape:
            raise SchemaError(f"a value of shape {value.shape} cannot fill {type_}.")

        def fill(parts: Parts, _: Scalar) -> Parts:
            parts = casting.fill(parts, value)
            return replace(parts, levels=[Level(level.offsets) for level in parts.levels]) if parts.levels else parts

        return type_, fill
    dtype = _common_dtype([type_, filler])
    if kind_of(item.dtype) in "iu" and kind_of(dtype) == "f":
        raise SchemaError(f"filling {item.dtype} from {dtype_of(filler)} would make it a float. Cast one of them.")

    def coalesce(*operands: Parts) -> Parts:
        shell, values, knowns = line_up(operands)
        return _choose(shell, np.asarray(True) if knowns[0] is None else knowns[0], values, knowns, dtype)

    return broadcast_type([type_, filler], dtype), coalesce


class Nulls(Node):
    def is_null(self) -> Self:
        """Whether the row has no value. NaN and an empty list are values.

        >>> ff.from_arrays({"x": [1.0, None, np.nan]}).select(y=ff.col("x").is_null()).collect()
        {'y': array([False,  True, False])}
        """
        return self._call("is_null", bind_is_null)

    def fill_null(self, value: Value) -> Self:
        """With `value`, a constant or an expression, in place of nulls. NaN is not filled: see `nan_to_num`.

        A constant must fit the column's dtype. It fills the nulls within lists, and makes a missing list empty.

        >>> ff.from_arrays({"x": [1, None]}).select(y=ff.col("x").fill_null(-1)).collect()
        {'y': array([ 1, -1])}
        """
        return self._call("fill_null", bind_fill_null, value)
