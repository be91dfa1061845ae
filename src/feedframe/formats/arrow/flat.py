"""Reading FlatBuffers, which Arrow's metadata is written in. A field is known by its number in the format's schema."""

from __future__ import annotations

import struct
from typing import Any

import numpy as np


class Flat:
    """A table. An offset that leads outside the data raises."""

    def __init__(self, data: bytes, pointer: int = 0) -> None:
        self._data = data
        self._start = pointer + self._at("<I", pointer)
        slots = self._start - self._at("<i", self._start)
        self._slots = struct.unpack_from(f"<{self._at('<H', slots) // 2 - 2}H", data, slots + 4)

    def _at(self, code: str, place: int) -> int:
        if not 0 <= place <= len(self._data) - struct.calcsize(code):
            raise ValueError("its metadata is damaged")
        return struct.unpack_from(code, self._data, place)[0]

    def _place(self, field: int) -> int:
        """0 if it is absent."""
        return self._start + self._slots[field] if field < len(self._slots) and self._slots[field] else 0

    def has(self, field: int) -> bool:
        return bool(self._place(field))

    def number(self, field: int, code: str) -> int:
        return self._at(f"<{code}", place) if (place := self._place(field)) else 0

    def table(self, field: int) -> Flat:
        if not (place := self._place(field)):
            raise ValueError("its metadata is damaged")
        return Flat(self._data, place)

    def _vector(self, field: int) -> tuple[int, int]:
        """Its length, and where its items start."""
        if not (place := self._place(field)):
            return 0, 0
        place += self._at("<I", place)
        return self._at("<I", place), place + 4

    def array(self, field: int, dtype: Any) -> np.ndarray:
        return np.frombuffer(self._data, dtype, *self._vector(field))

    def tables(self, field: int) -> list[Flat]:
        count, start = self._vector(field)
        return [Flat(self._data, start + 4 * number) for number in range(count)]
