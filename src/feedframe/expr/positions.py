"""Taking the tensors of a column apart into a column for each position, and back. They may be inside lists."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from feedframe.columns import casting
from feedframe.columns.parts import Parts
from feedframe.errors import SchemaError
from feedframe.expr.shapes import bind_stack
from feedframe.expr.tree import Kernel, N
from feedframe.schema import ColumnType, Dense, Sparse, depth_of, item_of, nested


def _bind_position(type_: ColumnType, *, shape: tuple[int, ...], index: int) -> tuple[ColumnType, Kernel]:
    if isinstance(type_, Sparse) or item_of(type_).shape != shape:
        raise SchemaError(f"{type_} does not have the shape that was fitted, {shape}.")

    def kernel(parts: Parts) -> Parts:
        flat = casting.reshaped(parts, (math.prod(parts.shape),), [])
        return replace(casting.take_items(flat, np.arange(index, flat.shape[0], math.prod(shape))), levels=parts.levels)

    return nested(Dense(item_of(type_).dtype), depth_of(type_)), kernel


def _bind_joined(*types: ColumnType, shape: tuple[int, ...]) -> tuple[ColumnType, Kernel]:
    type_, stack = bind_stack(*types, dtype=None)

    def kernel(*operands: Parts) -> Parts:
        parts = stack(*operands)
        return casting.reshaped(parts, (parts.shape[0], *shape), parts.levels)

    return nested(Dense(item_of(type_).dtype, shape), depth_of(type_)), kernel


def positions(tensors: N, shape: tuple[int, ...]) -> list[N]:
    return [tensors._call("position", _bind_position, shape=shape, index=index) for index in range(math.prod(shape))]


def joined(values: Sequence[N], shape: tuple[int, ...]) -> N:
    return values[0]._call("joined", _bind_joined, *values[1:], shape=shape)
