"""Taking the tensors of a column apart into a column for each position, and back.

They may be inside lists, or be the last axes of a larger tensor, such as a window.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from feedframe.arguments import check_integer
from feedframe.columns import casting
from feedframe.columns.parts import Parts
from feedframe.errors import SchemaError
from feedframe.expr.broadcast import same_lists
from feedframe.expr.shapes import bind_stack
from feedframe.expr.tree import Kernel, N
from feedframe.schema import ColumnType, Dense, Sparse, depth_of, item_of, nested


def _axes_before(type_: ColumnType, shape: tuple[int, ...]) -> tuple[int, ...]:
    whole = item_of(type_).shape
    if isinstance(type_, Sparse) or whole[len(whole) - len(shape) :] != shape:
        raise SchemaError(f"{type_} does not have the shape that was fitted, {shape}, as its last axes.")
    return whole[: len(whole) - len(shape)]


def _bind_ending_in(type_: ColumnType, *, shape: tuple[int, ...]) -> tuple[ColumnType, Kernel]:
    _axes_before(type_, shape)
    return type_, lambda parts: parts


def _bind_position(type_: ColumnType, *, shape: tuple[int, ...], index: int) -> tuple[ColumnType, Kernel]:
    before = _axes_before(type_, shape)

    def kernel(parts: Parts) -> Parts:
        flat = casting.reshaped(parts, (math.prod(parts.shape),), [])
        taken = casting.take_items(flat, np.arange(index, flat.shape[0], math.prod(shape)))
        return casting.reshaped(taken, (parts.shape[0], *before), parts.levels)

    return nested(Dense(item_of(type_).dtype, before), depth_of(type_)), kernel


def _bind_joined(*types: ColumnType, shape: tuple[int, ...]) -> tuple[ColumnType, Kernel]:
    if len(types) != math.prod(shape):
        raise SchemaError(f"{len(types)} values do not make the shape {shape}.")
    type_, stack = bind_stack(*types, dtype=None)

    def kernel(*operands: Parts) -> Parts:
        columns = same_lists(list(operands))
        parts = stack(*(casting.reshaped(each, (math.prod(each.shape),), []) for each in columns))
        return casting.reshaped(parts, (*columns[0].shape, *shape), columns[0].levels)

    return nested(Dense(item_of(type_).dtype, (*item_of(types[0]).shape, *shape)), depth_of(type_)), kernel


def ending_in(tensors: N, shape: tuple[int, ...]) -> N:
    """The same, but an error where broadcasting would make another shape fit."""
    return tensors._call("ending_in", _bind_ending_in, shape=shape) if shape else tensors


def position(tensors: N, shape: tuple[int, ...], index: int) -> N:
    index = check_integer("index", index, 0, math.prod(shape) - 1)
    return tensors._call("position", _bind_position, shape=shape, index=index)


def positions(tensors: N, shape: tuple[int, ...]) -> list[N]:
    return [position(tensors, shape, index) for index in range(math.prod(shape))]


def joined(values: Sequence[N], shape: tuple[int, ...]) -> N:
    return values[0]._call("joined", _bind_joined, *values[1:], shape=shape)
