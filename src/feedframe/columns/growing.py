"""A column that is put together from pieces without ever being in memory twice."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np

from feedframe.columns.parts import Column, Level, Parts, from_parts, text_array, text_buffers, to_parts
from feedframe.schema import TEXT, ColumnType, Sparse, depth_of, item_of


class Growing:
    """Each of its buffers is a bytearray, which the system extends by mapping pages rather than by copying."""

    def __init__(self, type_: ColumnType) -> None:
        self._type, self._item = type_, item_of(type_)
        self._buffers: defaultdict[Any, bytearray] = defaultdict(bytearray)
        self._flags: defaultdict[Any, int] = defaultdict(int)  # in each mask, whose buffer is made at its first null
        self._items = 0

    def _append(self, key: Any, array: np.ndarray) -> None:
        self._buffers[key] += array.ravel().view(np.uint8).data

    def _append_offsets(self, key: Any, offsets: np.ndarray) -> None:
        self._append(key, offsets[1:] - offsets[0] + self._offsets(key)[-1])

    def _append_mask(self, key: Any, mask: np.ndarray | None, size: int) -> None:
        if mask is not None and key not in self._buffers:
            self._append(key, np.ones(self._flags[key], bool))
        if key in self._buffers:
            self._append(key, np.ones(size, bool) if mask is None else mask)
        self._flags[key] += size

    def _offsets(self, key: Any) -> np.ndarray:
        return np.frombuffer(self._buffers.setdefault(key, bytearray(8)), np.int64)

    def _mask(self, key: Any, shape: Any = -1) -> np.ndarray | None:
        return np.frombuffer(self._buffers[key], bool).reshape(shape) if key in self._buffers else None

    def add(self, piece: Column) -> None:
        parts = to_parts(piece, self._type)
        self._items += parts.shape[0]
        for depth, (offsets, valid) in enumerate(parts.levels):
            self._append_offsets(depth, offsets)
            self._append_mask(("valid", depth), valid, len(offsets) - 1)
        self._append_mask("known", parts.known, int(np.prod(parts.shape)))
        if parts.indices is not None:
            self._append("indices", parts.indices)
        if isinstance(values := parts.values, np.ndarray):
            return self._append("values", values)
        data, offsets = text_buffers(values)
        self._append("values", data[offsets[0] : offsets[-1]])
        self._append_offsets("text", offsets)

    def whole(self) -> Column:
        dtype, shape = self._item.dtype, (self._items, *self._item.shape)
        data = np.frombuffer(self._buffers["values"], np.uint8)
        values = text_array(data, self._offsets("text"), dtype) if dtype in TEXT else data.view(dtype).reshape(shape)
        levels = [Level(self._offsets(depth), self._mask(("valid", depth))) for depth in range(depth_of(self._type))]
        indices = np.frombuffer(self._buffers["indices"], np.int64) if isinstance(self._type, Sparse) else None
        return from_parts(Parts(values, shape, self._mask("known", shape), levels, indices))
