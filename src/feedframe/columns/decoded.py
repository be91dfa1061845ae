"""What the native decoders return, as Parts."""

from __future__ import annotations

import math

import numpy as np

from feedframe.columns.parts import Level, Parts, spread, text_array

# values (bytes), then the offsets of strings, steps and rows, then which rows are not null. Unused ones are None.
NativeColumn = tuple[np.ndarray, np.ndarray | None, np.ndarray | None, np.ndarray | None, np.ndarray | None]


def parts_of(column: NativeColumn, dtype: str, shape: tuple[int, ...] = ()) -> Parts:
    """`shape` is that of an item, and holds at least one value."""
    data, text_offsets, step_offsets, row_offsets, present = column
    values = data.view(dtype) if text_offsets is None else text_array(data, text_offsets)
    valid = None if present is None else present.view(bool)
    full_shape = (len(values) // math.prod(shape), *shape) if shape else (len(values),)
    if text_offsets is None:
        values = values.reshape(full_shape)
    if row_offsets is None:
        return Parts(values, full_shape, spread(valid, full_shape))
    steps = [] if step_offsets is None else [Level(step_offsets)]
    return Parts(values, full_shape, None, [Level(row_offsets, valid), *steps])
