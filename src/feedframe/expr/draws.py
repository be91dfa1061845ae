"""Random numbers that belong to a row."""

from __future__ import annotations

import math

import numpy as np

from feedframe.columns.parts import Parts
from feedframe.errors import SchemaError
from feedframe.expr.context import RowContext
from feedframe.expr.tree import Binder, Kernel, takes_context
from feedframe.order.draws import row_keys, uniform_draws
from feedframe.schema import ColumnType, Dense


def draws(binder: Binder) -> Binder:
    """Marks a binder whose kernel calls `uniform`, and so gets a RowContext before its operands."""
    binder.draws = True  # type: ignore[attr-defined]
    return takes_context(binder)


def check_name(name: object) -> None:
    if not isinstance(name, str):
        raise SchemaError(f'A draw has a name, such as "flip", and equal names draw alike. {name!r} is no text.')


def uniform(context: RowContext, name: str, shape: tuple[int, ...]) -> np.ndarray:
    """(rows, *shape) float32 in [0, 1)."""
    seed, epoch, parts = context.occasion
    keys = row_keys(context.stored_numbers(), parts)
    return uniform_draws(seed, epoch, name, keys, math.prod(shape)).reshape(context.rows, *shape)


@draws
def bind_random(*, name: str, shape: tuple[int, ...]) -> tuple[ColumnType, Kernel]:
    return Dense("float32", shape), lambda context: Parts.of(uniform(context, name, shape))
