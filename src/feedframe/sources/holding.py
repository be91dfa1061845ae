"""A window's column, held as it was read. What is larger decoded than stored is decoded only for a batch."""

from __future__ import annotations

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from feedframe.columns import casting
from feedframe.columns import rows as column_rows
from feedframe.columns.arrow import from_arrow
from feedframe.columns.parts import (
    Column,
    Level,
    Parts,
    arrow_type,
    from_parts,
    offsets_of,
    text_array,
    text_buffers,
    to_parts,
)
from feedframe.columns.sizes import Sizes, join_sizes, row_sizes
from feedframe.schema import ColumnType, item_of

# Pieces that are joined are in memory twice for a moment. So those of a large window are joined a shelf at a time.
LARGE_WINDOW_BYTES, _SHELF_BYTES = 128 << 20, 48 << 20


class Piece(NamedTuple):
    """Some rows of a column."""

    values: Column  # it may have dictionaries in it. One row stands for all
    type: ColumnType  # which `casting.convert` turns into the schema's
    rows: int

    @classmethod
    def of(cls, values: Column, type_: ColumnType) -> Piece:
        return cls(values, type_, len(values))

    @property
    def encoding(self) -> pa.DataType | None:
        """Arrow's type for the values, unless they are a plain column."""
        plain = isinstance(self.values, np.ndarray) or self.values.type == arrow_type(self.type)
        return None if plain else self.values.type

    def in_pool(self) -> Piece:
        """To wait for the rest of its window. Left in malloc's aligned blocks, it would pin as much again."""
        moves = not self.encoding and self.values.nbytes > 1 << 18
        return self._replace(values=join_in_pool([self.values], self.type)) if moves else self


class _Shelf(NamedTuple):
    """Pieces of one kind, joined."""

    values: Column
    type: ColumnType
    encoded: bool


def _end_to_end(arrays: list[np.ndarray]) -> np.ndarray:
    shape = (sum(map(len, arrays)), *arrays[0].shape[1:])
    return np.concatenate(arrays, out=column_rows.empty(shape, arrays[0].dtype))


def _join_offsets(offsets: list[np.ndarray]) -> np.ndarray:
    return offsets_of(np.concatenate([np.diff(each) for each in offsets]))


def _join_masks(masks: list[np.ndarray | None], shapes: list[Any]) -> np.ndarray | None:
    if all(mask is None for mask in masks):
        return None
    return np.concatenate([np.ones(shape, bool) if mask is None else mask for mask, shape in zip(masks, shapes)])


def join_in_pool(columns: list[Column], type_: ColumnType) -> Column:
    """Not by Arrow: once malloc has freed a block of a window's size, it keeps twice as much idle for every thread."""
    parts = [to_parts(column, type_) for column in columns]
    first, shapes = parts[0], [each.shape for each in parts]
    if isinstance(first.values, np.ndarray):
        values = _end_to_end([each.values for each in parts])
    else:
        texts = [text_buffers(each.values) for each in parts]
        data = _end_to_end([data[offsets[0] : offsets[-1]] for data, offsets in texts])
        values = text_array(data, _join_offsets([offsets for _, offsets in texts]), item_of(type_).dtype)
    levels = [
        Level(_join_offsets([o for o, _ in each]), _join_masks([v for _, v in each], [len(o) - 1 for o, _ in each]))
        for each in zip(*(each.levels for each in parts))
    ]
    indices = None if first.indices is None else _end_to_end([each.indices for each in parts])  # type: ignore[misc]
    known = _join_masks([each.known for each in parts], shapes)
    return from_parts(Parts(values, (sum(shape[0] for shape in shapes), *first.shape[1:]), known, levels, indices))


class Held:
    def __init__(self, pieces: list[Piece], type_: ColumnType, large: bool) -> None:
        """It empties the list, so that each piece is let go once it is copied."""
        self._type, self._starts = type_, offsets_of([piece.rows for piece in pieces])
        self._steps = np.array([len(piece.values) == piece.rows for piece in pieces], np.int64)
        self._shelf_of, self._firsts = np.zeros((2, len(pieces)), np.int64)
        kinds: dict[Any, list[int]] = defaultdict(list)
        passed: dict[Any, int] = defaultdict(int)
        for number, piece in enumerate(pieces):
            kind = piece.type, piece.encoding, self._steps[number]
            kinds[*kind, passed[kind] // (_SHELF_BYTES if large else 2 * LARGE_WINDOW_BYTES)].append(number)
            passed[kind] += piece.values.nbytes
        values = {number: piece.values for number, piece in enumerate(pieces)}
        pieces.clear()
        self._shelves: list[_Shelf] = []
        for (stored, encoding, *_), numbers in kinds.items():
            self._shelf_of[numbers] = len(self._shelves)
            self._firsts[numbers] = offsets_of([len(values[number]) for number in numbers])[:-1]
            mine = [values.pop(number) for number in numbers]
            joined = column_rows.concat(mine) if encoding or len(mine) == 1 else join_in_pool(mine, stored)
            del mine
            self._shelves.append(_Shelf(joined, stored, encoding is not None))
        self.nbytes = sum(shelf.values.nbytes for shelf in self._shelves)

    @property
    def plain(self) -> Column | None:
        """The whole column, if nothing is left to do to it."""
        (values, stored, encoded), *others = self._shelves
        return None if others or encoded or stored != self._type or not self._steps.all() else values

    def sizes(self) -> Sizes:
        by_shelf = [row_sizes([shelf.values]) for shelf in self._shelves]
        if len(by_shelf) == 1 and self._steps.all():
            return by_shelf[0]

        def of_piece(sizes: Sizes, first: int, step: int, rows: int) -> Sizes:
            if not isinstance(sizes, np.ndarray):
                return sizes
            return sizes[first : first + rows] if step else float(sizes[first])

        pieces = zip(self._shelf_of, self._firsts, self._steps, np.diff(self._starts))
        return join_sizes((of_piece(by_shelf[shelf], first, step, rows), rows) for shelf, first, step, rows in pieces)

    def take(self, positions: np.ndarray) -> Column:
        if len(self._shelves) == 1 and self._steps.all():
            return self._decode(self._shelves[0], positions)
        pieces = np.searchsorted(self._starts, positions, "right") - 1
        picks = self._firsts[pieces] + (positions - self._starts[pieces]) * self._steps[pieces]

        def from_shelf(shelf: int, places: np.ndarray) -> dict[str, Column]:
            return {"values": self._decode(self._shelves[shelf], picks[places])}

        return column_rows.from_owners(self._shelf_of[pieces], from_shelf)["values"]

    def _decode(self, shelf: _Shelf, picks: np.ndarray) -> Column:
        taken = column_rows.take_column(shelf.values, picks)
        return casting.convert(from_arrow(taken, shelf.type) if shelf.encoded else taken, shelf.type, self._type)
