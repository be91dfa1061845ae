"""What a kernel may know of its rows besides their values."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from feedframe.columns.parts import Parts
from feedframe.expr.tree import Kernel, Node, counts_rows
from feedframe.schema import ColumnType, Dense


class Occasion(NamedTuple):
    """With a row's stored number, this tells one use of a row from any other, on any ranks, threads or batches.

    A filter always sees the defaults, since the rows of a frame are the same in every epoch.
    """

    seed: int = 0  # outside a loader, the seed and the epoch are 0
    epoch: int | np.ndarray = 0  # in a mixture, for each row, the number of its frame's pass
    parts: tuple[int, ...] = ()  # the rows' frame in each mixture or concat around the step, outermost first


class RowContext(NamedTuple):
    """The arrays are worked out only for a kernel that asks."""

    rows: int
    occasion: Occasion
    stored_numbers: Callable[[], np.ndarray]  # in the plan's source
    ordinals: Callable[[], np.ndarray]  # among the rows that reach this step


@counts_rows
def _bind_row_number() -> tuple[ColumnType, Kernel]:
    return Dense("int64"), lambda context: Parts.of(context.ordinals())


def row_number() -> Node:
    return Node("row_number", _bind_row_number, (), {})
