"""A frame over other frames."""

from __future__ import annotations

from collections.abc import Iterable

from feedframe.derived.concat import Concat
from feedframe.errors import SchemaError
from feedframe.formats.mixture import NOT_A_FRAME, Mixture
from feedframe.frame import Frame


def concat(frames: Iterable[Frame]) -> Frame:
    """The rows of each of `frames` in turn. They need the same columns and types, in any order; none is an error.

    >>> ff.concat([ff.from_arrays({"x": [1, 2]}), ff.from_arrays({"x": [3]})]).collect()
    {'x': array([1, 2, 3])}
    """
    items = list(frames) if isinstance(frames, Iterable) and not isinstance(frames, Frame | Mixture) else []
    if any(isinstance(frame, Mixture) for frame in items):
        raise SchemaError(NOT_A_FRAME)
    if not items or not all(isinstance(frame, Frame) for frame in items):
        raise SchemaError("concat takes a list of one or more frames.")
    return Frame._of(Concat([frame._plan for frame in items]))
