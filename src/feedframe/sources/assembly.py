"""Putting a window's columns together, from reads that finish in any order."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Mapping

import numpy as np

from feedframe import _native
from feedframe.columns import rows as column_rows
from feedframe.schema import Schema
from feedframe.sources.holding import LARGE_WINDOW_BYTES, Held, Piece

_MOST_BUNDLED = 16


class _Bundle:
    """Where plain arrays go at once. Several lie side by side, so that a shuffled row misses the cache once for all."""

    def __init__(self, rows: int, samples: Mapping[str, np.ndarray]) -> None:
        layout = np.dtype([("", each.dtype, each.shape[1:]) for each in samples.values()])
        room = column_rows.empty((rows * layout.itemsize + 64,), np.uint8)  # pages that none fills cost nothing
        self._bytes = room[-room.ctypes.data % 64 :][: len(room) - 64].reshape(rows, layout.itemsize)  # on a cache line
        records = np.ndarray(rows, layout, self._bytes)
        self.columns = {name: records[field] for name, field in zip(samples, layout.names or ())}
        self.filled: list[int] = []

    def fill(self, rows: slice, arrays: list[np.ndarray]) -> None:
        if len(arrays) > 1:
            _native.interleave(list(map(column_rows.byte_rows, arrays)), self._bytes[rows].reshape(-1))
        else:
            next(iter(self.columns.values()))[rows] = arrays[0]
        self.filled.append(len(arrays[0]))


class Assembly:
    def __init__(self, rows: int, schema: Schema, weight: int) -> None:
        self._rows, self._schema, self._large = rows, schema, weight > LARGE_WINDOW_BYTES
        # A bundle that some rows stay out of is in memory twice while its columns are joined.
        self._most_bundled = min(_MOST_BUNDLED, max(1, weight // (3 * 8 * rows)))
        self._pieces: dict[str, dict[int, Piece]] = {name: {} for name in schema}
        self._bundles: dict[str, _Bundle] = {}
        self._lock = threading.Lock()

    def add(self, start: int, pieces: Iterable[tuple[str, Piece]]) -> int:
        """One read. Returns how many of its bytes were Arrow's."""
        places: dict[str, int] = {}
        scalars: dict[str, np.ndarray] = {}  # all of the rows `waiting`
        waiting, arrow_bytes = slice(0), 0
        for name, piece in pieces:
            first, values = places.get(name, start), piece.values
            places[name] = first + piece.rows
            rows, plain = slice(first, places[name]), isinstance(values, np.ndarray)
            if not (plain and len(values) == piece.rows < self._rows and piece.type == self._schema[name]):
                arrow_bytes += 0 if plain else values.nbytes
                self._pieces[name][first] = piece.in_pool() if piece.rows < self._rows else piece
            elif values.ndim > 1:
                self._place(rows, {name: values})
            else:
                if rows != waiting:
                    self._place(waiting, scalars)
                scalars[name], waiting = values, rows
            del piece, values
        self._place(waiting, scalars)
        return arrow_bytes

    def _place(self, rows: slice, arrays: dict[str, np.ndarray]) -> None:
        """It empties `arrays`. Columns that first come together share a bundle, which takes all of them or none."""
        with self._lock:
            new = [name for name in arrays if name not in self._bundles]
            for first in range(0, len(new), self._most_bundled):
                some = {name: arrays[name] for name in new[first : first + self._most_bundled]}
                self._bundles |= dict.fromkeys(some, _Bundle(self._rows, some))
        for bundle in {self._bundles[name] for name in arrays}:
            if bundle.columns.keys() <= arrays.keys():
                bundle.fill(rows, [arrays.pop(name) for name in bundle.columns])
                for name, column in bundle.columns.items():
                    self._pieces[name][rows.start] = Piece.of(column[rows], self._schema[name])
        for name in list(arrays):
            self._pieces[name][rows.start] = Piece.of(arrays.pop(name), self._schema[name]).in_pool()

    def finish(self) -> dict[str, Held]:
        return {name: Held(self._take_pieces(name), type_, self._large) for name, type_ in self._schema.items()}

    def _take_pieces(self, name: str) -> list[Piece]:
        pieces, bundle = self._pieces.pop(name), self._bundles.pop(name, None)
        if bundle and sum(bundle.filled) == self._rows:
            return [Piece.of(bundle.columns[name], self._schema[name])]
        return [pieces[start] for start in sorted(pieces)]
