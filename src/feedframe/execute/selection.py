"""Which stored rows a filter keeps, at a bit for each."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from feedframe.columns.parts import offsets_of

_LINE_BITS = 512  # kept rows are counted ahead for each line of this many
_SLICE = 1 << 16


class Selection:
    def __init__(self, bitmap: bytes) -> None:
        """`bitmap` comes from a SelectionBuilder."""
        self._bytes = np.frombuffer(bitmap, np.uint8)
        self._lines = self._bytes.view(np.uint64).reshape(-1, _LINE_BITS // 64)

    def __reduce__(self) -> tuple[type[Selection], tuple[bytes]]:
        return Selection, (self._bytes.tobytes(),)

    @cached_property
    def _before_line(self) -> np.ndarray:
        return offsets_of(np.bitwise_count(self._lines).sum(axis=1, dtype=np.int64))

    def count(self) -> int:
        return int(self._before_line[-1])

    def keeps(self, rows: np.ndarray) -> np.ndarray:
        return (self._bytes[rows >> 3] >> (rows & 7).astype(np.uint8) & 1).view(bool)

    def kept_before(self, rows: np.ndarray) -> np.ndarray:
        """How many rows are kept before each of these."""
        counts = np.empty(len(rows), np.int64)
        for start in range(0, len(rows), _SLICE):
            lines, bits = np.divmod(rows[start : start + _SLICE], _LINE_BITS)
            in_word = (bits[:, None] - np.arange(0, _LINE_BITS, 64)).clip(0, 64).astype(np.uint64)
            words = self._lines[lines] & ~(np.uint64(2**64 - 1) << in_word)  # NumPy's shift by 64 gives 0
            counts[start : start + _SLICE] = self._before_line[lines] + np.bitwise_count(words).sum(1, np.int64)
        return counts

    def row_of(self, number: int) -> int:
        """The stored row that is the number-th kept one."""
        line = int(np.searchsorted(self._before_line, number, "right")) - 1
        bits = np.unpackbits(self._lines[line].view(np.uint8), bitorder="little")
        return line * _LINE_BITS + int(np.flatnonzero(bits)[number - self._before_line[line]])


def mark(bitmap: np.ndarray, rows: np.ndarray) -> None:
    """`rows` are distinct, so adding their bits sets them, and NumPy adds in place far faster than it ORs."""
    places = rows >> 3
    np.add.at(bitmap, places, np.uint8(1) << (rows & 7).astype(np.uint8) & ~bitmap[places])


def empty_bitmap(rows: int) -> np.ndarray:
    return np.zeros((rows // _LINE_BITS + 1) * _LINE_BITS // 8, np.uint8)


class SelectionBuilder:
    def __init__(self) -> None:
        self._bitmap = bytearray()
        self._spare = np.zeros(0, bool)  # fewer than eight

    def add(self, mask: np.ndarray) -> None:
        mask = np.concatenate([self._spare, mask])
        whole = len(mask) // 8 * 8
        self._bitmap += np.packbits(mask[:whole], bitorder="little").tobytes()
        self._spare = mask[whole:]

    def extend(self, bitmap: bytes, rows: int) -> None:
        """By the first rows of what another has built."""
        for start in range(0, rows, 8 * _SLICE):
            piece = np.frombuffer(bitmap, np.uint8)[start // 8 :][:_SLICE]
            self.add(np.unpackbits(piece, bitorder="little")[: rows - start].view(bool))

    def finish(self) -> bytes:
        """Padded to whole lines, past the last row."""
        self.add(np.zeros(_LINE_BITS - (8 * len(self._bitmap) + len(self._spare)) % _LINE_BITS, bool))
        return bytes(self._bitmap)
