"""Finding rows by their keys, for joins and vocabularies."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedframe import _native
from feedframe.columns.parts import Parts, both_known, text_buffers

_ALL = np.empty(0, np.uint8)
_NO_OFFSETS = np.empty(0, np.int64)


def _exactly(values: np.ndarray, dtype: np.dtype[Any]) -> tuple[np.ndarray, np.ndarray]:
    """As `dtype`, and which are the same in it."""
    with np.errstate(all="ignore"):
        converted = values.astype(dtype)
        same = converted.astype(values.dtype) == values
        return converted, same if dtype.kind in "Mm" else same & (converted == values)


class KeyIndex:
    """Each value of the columns is a row's key. It takes 6 bytes a row, besides the columns, which it does not copy.

    Numbers and times match by value, whatever their dtypes. A null or NaN matches nothing.
    """

    def __init__(self, columns: Sequence[Parts]) -> None:
        self._dtypes = [getattr(parts.values, "dtype", None) for parts in columns]
        self._held = self._keys(columns)
        self._slots, repeated = _native.index_keys(self._held)
        self.repeated = None if repeated < 0 else repeated  # the first row whose key an earlier one has

    def find(self, columns: Sequence[Parts]) -> np.ndarray:
        """For each key, flat, the first row that has it, or -1."""
        return _native.find_keys(self._slots, self._held, self._keys(columns)).view(np.int64)  # not longlong

    def _keys(self, columns: Sequence[Parts]) -> Any:
        keys, usable = [], None
        for parts, dtype in zip(columns, self._dtypes):
            values, usable = parts.values, both_known(usable, parts.known)
            if dtype is None:
                keys.append((*text_buffers(values), 0))
                continue
            if values.dtype != dtype:
                values, same = _exactly(values, dtype)
                usable = both_known(usable, same)
            if dtype.kind in "fcMm":
                usable = both_known(usable, values == values)
            if dtype.kind in "fc":
                values = values + 0  # makes -0.0 the same bytes as 0.0
            keys.append((values.ravel().view(np.uint8), _NO_OFFSETS, dtype.itemsize))
        return keys, _ALL if usable is None else usable.ravel().view(np.uint8), math.prod(columns[0].shape)
