"""RaggedArray: how a NumPy batch holds lists of different lengths."""

from __future__ import annotations

import operator
from itertools import pairwise
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from feedframe import _native
from feedframe.arguments import check_integer
from feedframe.columns.parts import ranges
from feedframe.columns.rows import byte_rows
from feedframe.errors import SchemaError
from feedframe.schema import constant

Side = Literal["right", "left"]


class RaggedArray:
    """Lists of different lengths, as a batch holds them. It has a length, and takes an index or a slice.

    Row i is `values[offsets[i]:offsets[i + 1]]`, where `values` is an ndarray or another RaggedArray, and `offsets`
    rise from 0. A missing list is empty, and False in `valid`, which is None when no list is missing.

    >>> ids = ff.RaggedArray([7, 8, 9], [0, 2, 2, 3])
    >>> len(ids), ids[0], ids[1:].to_list()
    (3, array([7, 8]), [[], [9]])
    """

    __slots__ = ("offsets", "valid", "values")

    def __init__(self, values: Any, offsets: ArrayLike, valid: np.ndarray | None = None) -> None:
        self.values = np.asarray(values) if isinstance(values, list | tuple) else values
        self.offsets = np.asarray(offsets, np.int64)
        self.valid = valid

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int | slice) -> Any:
        if not isinstance(row, slice):
            row = range(len(self))[operator.index(row)]
            return self._items(self.offsets[row], self.offsets[row + 1])
        start, stop, step = row.indices(len(self))
        if step != 1:
            raise IndexError("A RaggedArray is sliced without a step.")
        offsets = self.offsets[start : max(start, stop) + 1]
        valid = None if self.valid is None else self.valid[row]
        return type(self)(self._items(offsets[0], offsets[-1]), offsets - offsets[0], valid)

    def _items(self, start: int, stop: int) -> Any:
        return self.values[start:stop]

    def _on_host(self) -> Any:
        """The values as an ndarray or a RaggedArray, though a framework may hold them."""
        return self.values if isinstance(self.values, RaggedArray) else np.asarray(self.values)

    def __repr__(self) -> str:
        return f"RaggedArray(values={self.values!r}, offsets={self.offsets!r})"

    def to_list(self) -> list[Any]:
        """Python lists, with None for a missing one.

        >>> ff.from_arrays({"ids": [[7, 8], [], None]}).collect()["ids"].to_list()
        [[7, 8], [], None]
        """
        values = self._on_host()
        items = values.to_list() if isinstance(values, RaggedArray) else values.tolist()
        rows = [items[start:end] for start, end in pairwise(self.offsets.tolist())]
        return rows if self.valid is None else [row if valid else None for row, valid in zip(rows, self.valid)]

    def to_padded(self, value: Any = 0, length: int | None = None) -> np.ndarray:
        """An array of (rows, longest, ...), with every level of lists filled up with `value`.

        `length` takes the place of the longest. Nothing is cut: a longer list is an error.

        >>> ff.RaggedArray([7, 8, 9], [0, 2, 2, 3]).to_padded(-1).tolist()
        [[7, 8], [-1, -1], [9, -1]]
        """
        longest = int(np.diff(self.offsets).max(initial=0))
        if length is not None and check_integer("length", length, 0) < longest:
            raise SchemaError(f"A list has {longest} items, more than length={length}.")
        return self._padded(value, length)

    def _padded(self, value: Any, length: int | None = None, side: Side = "right", multiple: int = 1) -> np.ndarray:
        """`side` is for every level of lists, and `multiple` for the innermost."""
        items, offsets = self._on_host(), np.asarray(self.offsets, np.int64)
        if isinstance(items, RaggedArray):
            items, multiple = items._padded(value, None, side, multiple), 1
        width = rounded_up(int(np.diff(offsets).max(initial=0)), multiple) if length is None else length
        flat = pad_lists(items, offsets, np.full(len(self), width), value, side)
        return flat.reshape(len(self), width, *items.shape[1:])


def rounded_up(width: Any, multiple: int) -> Any:
    return width if multiple == 1 else width + -width % multiple


def pad_lists(
    items: np.ndarray, offsets: np.ndarray, widths: np.ndarray, value: Any, side: Side = "right"
) -> np.ndarray:
    """Each list filled to its width, end to end: (sum of widths, *item shape). On the right it may also be cut."""
    if side == "left":  # each list's padding then follows the list before it, and the first's an empty one
        lengths = np.diff(offsets)
        offsets, widths = np.append(offsets[0], offsets), np.append(0, lengths) + np.append(widths - lengths, 0)
    shape = (int(widths.sum()), *items.shape[1:])
    if items.dtype == object:
        padded = np.full(shape, value, object)
        kept = np.minimum(np.diff(offsets), widths)
        padded[ranges(np.cumsum(widths) - widths, kept)] = items[ranges(offsets[:-1], kept)]
        return padded
    filler = np.full((1, *items.shape[1:]), constant(value, items.dtype.name))
    data = _native.pad_lists(byte_rows(items).reshape(-1), offsets, widths, byte_rows(filler).reshape(-1))
    return data.view(items.dtype).reshape(shape)
