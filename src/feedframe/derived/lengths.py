"""Columns that are taken as lists side by side. A tensor is a list along its first axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from feedframe.columns.parts import Column, Columns, simplest, validity
from feedframe.errors import BadRows, Fault, SchemaError
from feedframe.expr.names import column_names, first_repeated
from feedframe.schema import Dense, Ragged, Schema, Sparse, type_of


def list_names(columns: Any, schema: Schema, verb: str) -> list[str]:
    names = column_names([columns])
    if not names or first_repeated(names) is not None:
        raise SchemaError(f"{verb} takes one or more columns, each once.")
    for name in names:
        if isinstance(type_ := type_of(schema, name), Sparse) or (isinstance(type_, Dense) and not type_.shape):
            hint = " Tokenize it first." if verb == "pack" and type_.dtype == "str" else ""
            raise SchemaError(f"{verb} takes columns of lists, and {name!r} is {type_}.{hint}")
    return names


def item_type(type_: Dense | Ragged) -> Dense | Ragged:
    if isinstance(type_, Dense):
        return Dense(type_.dtype, type_.shape[1:])
    return type_.dtype if isinstance(type_.dtype, Ragged) else Dense(type_.dtype, type_.shape)


def items_of(column: Column, item: Dense | Ragged) -> Column:
    """Those of all the rows, end to end."""
    if isinstance(column, np.ndarray):
        return column.reshape(column.shape[0] * column.shape[1], *column.shape[2:])
    return simplest(column.flatten(), item)


def _lengths(column: Column) -> np.ndarray:
    if isinstance(column, pa.LargeListArray):
        lengths = np.diff(np.asarray(column.offsets)) if len(column) else np.empty(0, np.int64)
    else:
        lengths = np.full(len(column), column.shape[1] if isinstance(column, np.ndarray) else column.type.list_size)
    return lengths if (present := validity(column)) is None else lengths * present


def common_lengths(columns: Columns, names: Sequence[str]) -> np.ndarray:
    """A missing list has none. Raises BadRows where the columns disagree."""
    (first, lengths), *others = ((name, _lengths(columns[name])) for name in names)
    for name, other in others:
        if len(rows := np.flatnonzero(other != lengths)):
            said = "the list has {:,} items, but that of {!r} has {:,}."
            raise BadRows(Fault(row, said.format(other[row], first, lengths[row]), name) for row in rows.tolist())
    return lengths
