"""Gathering rows from the chunks of an Arrow column where they lie. Arrow's own take first joins them all."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from feedframe import _native
from feedframe.columns import arrow, fields
from feedframe.columns.deferred import Deferred
from feedframe.columns.parts import Column, arrow_type, offsets_of, ranges
from feedframe.columns.rows import ARROW_POOL
from feedframe.columns.sizes import Sizes, fixed_bytes
from feedframe.errors import DataError
from feedframe.schema import TEXT, ColumnType, Dense

_ROWS_AT_ONCE = 1 << 16
_INLINE_BYTES = 12  # a string view holds text up to this length itself


class Runs(NamedTuple):
    """Ranges of items, each within a chunk."""

    chunks: np.ndarray
    starts: np.ndarray
    counts: np.ndarray

    @classmethod
    def of_single(cls, chunks: np.ndarray, places: np.ndarray) -> Runs:
        return cls(chunks, places, np.ones(len(places), np.int64))

    def owners(self) -> np.ndarray:
        """The chunk of each item."""
        return np.repeat(self.chunks, self.counts)

    def after(self, shifts: Any) -> Runs:
        return self._replace(starts=self.starts + shifts)


class _Buffers:
    """The same buffer of every chunk."""

    def __init__(self, buffers: Sequence[pa.Buffer | None]) -> None:
        self._arrays = np.fromiter((np.frombuffer(each or b"", np.uint8) for each in buffers), object, len(buffers))
        self._sizes = np.array([len(array) for array in self._arrays], np.int64)

    def read(self, runs: Runs, width: int) -> np.ndarray:
        """The bytes of the runs, whose items have this width."""
        chunks, starts, counts = runs if runs.counts.all() else (each[runs.counts != 0] for each in runs)
        if ((starts < 0) | (counts < 0) | ((starts + counts) * width > self._sizes[chunks])).any():
            raise DataError("The Arrow table is damaged: it points outside its buffers.")
        touched, firsts = np.zeros(len(self._sizes), bool), np.empty_like(self._sizes)
        touched[chunks] = True
        firsts[touched] = offsets_of(self._sizes[touched] // max(1, width))[:-1]
        return _native.gather_ranges(self._arrays[touched].tolist(), width, firsts[chunks] + starts, counts)

    def numbers(self, runs: Runs, dtype: str) -> np.ndarray:
        return self.read(runs, np.dtype(dtype).itemsize).view(dtype).astype(np.int64, copy=False)

    def bits(self, runs: Runs) -> np.ndarray:
        """All are set in a chunk that lacks the buffer."""
        stored = self._sizes[runs.chunks] > 0
        chunks, starts, counts = (each[stored] for each in runs)
        sizes = (starts + counts + 7) // 8 - starts // 8
        covering = np.unpackbits(self.read(Runs(chunks, starts // 8, sizes), 1), bitorder="little")
        bits = np.ones(int(runs.counts.sum()), bool)
        bits[np.repeat(stored, runs.counts)] = covering[ranges(8 * offsets_of(sizes)[:-1] + starts % 8, counts)]
        return bits


def _bitmap(bits: np.ndarray | None) -> pa.Buffer | None:
    return None if bits is None else pa.py_buffer(np.packbits(bits, bitorder="little"))


class _Node:
    """One level of a column's type, in every chunk. This class is for values of one width."""

    children: Sequence[_Node] = ()

    def __init__(self, chunks: Sequence[pa.Array], path: fields.Path) -> None:
        self.type, self._shifts = chunks[0].type, np.array([chunk.offset for chunk in chunks], np.int64)
        buffers = [chunk.buffers() for chunk in chunks]
        bitmaps = [each[0] if chunk.null_count else None for chunk, each in zip(chunks, buffers)]
        self._validity = _Buffers(bitmaps) if any(bitmap is not None for bitmap in bitmaps) else None
        self._own = [_Buffers([each[n] for each in buffers]) for n in range(1, self.type.num_buffers)]
        self._descend(chunks, path)

    def _descend(self, chunks: Sequence[pa.Array], path: fields.Path) -> None:
        pass

    def may_have_nulls(self) -> bool:
        own = self._validity is not None or pa.types.is_null(self.type)
        return own or any(child.may_have_nulls() for child in self.children)

    def _stored(self, runs: Runs) -> Runs:
        return runs.after(self._shifts[runs.chunks])

    def _valid(self, runs: Runs) -> np.ndarray | None:
        return None if self._validity is None else self._validity.bits(self._stored(runs))

    def take(self, runs: Runs) -> pa.Array:
        """In the stored type, but with 64-bit offsets, no dictionaries, and only the struct members on the path."""
        count = int(runs.counts.sum())
        if pa.types.is_null(self.type):
            return pa.nulls(count)
        if pa.types.is_boolean(self.type):
            values = _bitmap(self._own[0].bits(self._stored(runs)))
        else:
            values = pa.py_buffer(self._own[0].read(self._stored(runs), self.type.byte_width))
        return pa.Array.from_buffers(self.type, count, [_bitmap(self._valid(runs)), values])

    def sizes(self, runs: Runs) -> np.ndarray:
        """The bytes of each run, once it is taken."""
        return runs.counts * (8 if pa.types.is_null(self.type) else max(1, self.type.bit_width // 8))


def _totals(sizes: np.ndarray, runs: Runs) -> np.ndarray:
    """From the size of each item, that of each run."""
    return np.diff(offsets_of(sizes)[offsets_of(runs.counts)])


class _Offsets(_Node):
    """Lists and text. Their items are in another node or buffer."""

    def _numbers(self, buffer: int, runs: Runs) -> np.ndarray:
        return self._own[buffer].numbers(self._stored(runs), "i8" if str(self.type).startswith("large") else "i4")

    def _items(self, runs: Runs) -> Runs:
        """Those of each list or text."""
        starts = self._numbers(0, runs)
        is_view = isinstance(self.type, pa.ListViewType | pa.LargeListViewType)
        counts = self._numbers(1, runs) if is_view else self._numbers(0, runs.after(1)) - starts
        return Runs(runs.owners(), starts, counts if (valid := self._valid(runs)) is None else counts * valid)


class _Text(_Offsets):
    def _bytes(self, items: Runs) -> np.ndarray:
        return self._own[1].read(items, 1)

    def take(self, runs: Runs) -> pa.Array:
        items, type_ = self._items(runs), pa.large_string() if "string" in str(self.type) else pa.large_binary()
        buffers = [_bitmap(self._valid(runs)), *map(pa.py_buffer, (offsets_of(items.counts), self._bytes(items)))]
        return pa.Array.from_buffers(type_, len(items.counts), buffers)

    def sizes(self, runs: Runs) -> np.ndarray:
        return _totals(self._items(runs).counts + 8, runs)


class _TextViews(_Text):
    def _descend(self, chunks: Sequence[pa.Array], path: fields.Path) -> None:
        buffers = [chunk.buffers()[1:] for chunk in chunks]  # the views, and then any number with text
        self._texts = _Buffers([buffer for each in buffers for buffer in each])
        self._firsts = offsets_of([len(each) for each in buffers])

    def _bytes(self, items: Runs) -> np.ndarray:
        return self._texts.read(items, 1)

    def _items(self, runs: Runs) -> Runs:
        stored = self._stored(runs)
        counts, _, buffers, starts = self._own[0].read(stored, 16).view("i4").reshape(-1, 4).T.astype(np.int64)
        counts = counts if (valid := self._valid(runs)) is None else counts * valid
        inline, places = counts <= _INLINE_BYTES, ranges(stored.starts, stored.counts)
        buffers = self._firsts[runs.owners()] + np.where(inline, 0, buffers + 1)
        return Runs(buffers, np.where(inline, 16 * places + 4, starts), counts)


class _Lists(_Offsets):
    def _descend(self, chunks: Sequence[pa.Array], path: fields.Path) -> None:
        items = [chunk.values for chunk in chunks]
        if pa.types.is_map(self.type):  # whose members may have other names
            items = [pa.StructArray.from_arrays(each.flatten(), ["key", "value"]) for each in items]
        self.children = [_node(items, path)]

    def take(self, runs: Runs) -> pa.Array:
        items = self._items(runs)
        values = self.children[0].take(items)
        buffers = [_bitmap(self._valid(runs)), pa.py_buffer(offsets_of(items.counts))]
        return pa.Array.from_buffers(pa.large_list(values.type), len(items.counts), buffers, children=[values])

    def sizes(self, runs: Runs) -> np.ndarray:
        return _totals(self.children[0].sizes(self._items(runs)) + 8, runs)


class _FixedLists(_Node):
    def _descend(self, chunks: Sequence[pa.Array], path: fields.Path) -> None:
        self.children = [_node([chunk.values for chunk in chunks], path)]

    def _items(self, runs: Runs) -> Runs:
        return Runs(runs.chunks, self._stored(runs).starts * self.type.list_size, runs.counts * self.type.list_size)

    def take(self, runs: Runs) -> pa.Array:
        values = self.children[0].take(self._items(runs))
        type_ = pa.list_(values.type, self.type.list_size)
        return pa.Array.from_buffers(type_, int(runs.counts.sum()), [_bitmap(self._valid(runs))], children=[values])

    def sizes(self, runs: Runs) -> np.ndarray:
        return self.children[0].sizes(self._items(runs))


class _Structs(_Node):
    def _descend(self, chunks: Sequence[pa.Array], path: fields.Path) -> None:
        self._names = list(path[:1]) or [field.name for field in self.type]
        self.children = [_node([chunk.field(name) for chunk in chunks], path[1:]) for name in self._names]

    def take(self, runs: Runs) -> pa.Array:
        absent = None if (valid := self._valid(runs)) is None else pa.array(~valid)
        return pa.StructArray.from_arrays([child.take(runs) for child in self.children], self._names, mask=absent)

    def sizes(self, runs: Runs) -> np.ndarray:
        return np.sum([child.sizes(runs) for child in self.children], axis=0)


class _Dictionaries(_Node):
    def _descend(self, chunks: Sequence[pa.Array], path: fields.Path) -> None:
        self.children = [_node([chunk.dictionary for chunk in chunks], path)]

    def _entries(self, runs: Runs) -> Runs:
        """One for each item, and none for a null."""
        indices = self._own[0].numbers(self._stored(runs), str(self.type.index_type))
        entries = Runs.of_single(runs.owners(), indices)
        return entries if (valid := self._valid(runs)) is None else Runs(entries.chunks, indices * valid, 1 * valid)

    def take(self, runs: Runs) -> pa.Array:
        import pyarrow.compute as pc

        values, counts = self.children[0].take(entries := self._entries(runs)), entries.counts
        if counts.all():
            return values
        return pc.take(values, pa.array(counts.cumsum() - 1, mask=counts == 0), memory_pool=ARROW_POOL)

    def sizes(self, runs: Runs) -> np.ndarray:
        return _totals(self.children[0].sizes(self._entries(runs)), runs)


class _Tensors(_FixedLists):
    def __init__(self, chunks: Sequence[pa.Array], path: fields.Path) -> None:
        super().__init__([chunk.storage for chunk in chunks], path)
        self._shape = chunks[0].type.shape

    def take(self, runs: Runs) -> pa.Array:
        flat = super().take(runs)
        return pa.ExtensionArray.from_storage(pa.fixed_shape_tensor(flat.type.value_type, self._shape), flat)


def _node(chunks: Sequence[pa.Array], path: fields.Path) -> _Node:
    type_, kind = chunks[0].type, pa.types
    if isinstance(type_, pa.FixedShapeTensorType):
        return _Tensors(chunks, path)
    if isinstance(type_, pa.BaseExtensionType):
        return _node([chunk.storage for chunk in chunks], path)
    for fits, node in (
        (kind.is_dictionary(type_), _Dictionaries),
        (kind.is_struct(type_), _Structs),
        (kind.is_fixed_size_list(type_), _FixedLists),
        (arrow.is_list(type_) or kind.is_map(type_), _Lists),
        (type_ in (pa.string_view(), pa.binary_view()), _TextViews),
        (type_ in (pa.string(), pa.binary(), pa.large_string(), pa.large_binary()), _Text),
    ):
        if fits:
            return node(chunks, path)
    return _Node(chunks, path)


class Chunked(Deferred):
    """One of the `fields.leaves` of a column, by its path."""

    def __init__(self, stored: pa.ChunkedArray, path: fields.Path, type_: ColumnType) -> None:
        self._stored, self._path, self.type = stored, path, type_

    @staticmethod
    def suits(stored: pa.ChunkedArray, type_: ColumnType) -> bool:
        """Memory that Arrow may not write is mapped or lent. One chunk of a column's own type needs no copy."""
        if not len(stored) or (stored.num_chunks == 1 and stored.type == arrow_type(type_)):
            return False
        ends = stored.chunk(0), stored.chunk(stored.num_chunks - 1)
        return any(buffer and not buffer.is_mutable for chunk in ends for buffer in chunk.buffers())

    def __len__(self) -> int:
        return len(self._stored)

    def __reduce__(self) -> tuple[Any, ...]:
        return Chunked, (self._stored, self._path, self.type)

    @cached_property
    def _root(self) -> _Node:
        return _node(self._stored.chunks, self._path[1:])

    @cached_property
    def _first_rows(self) -> np.ndarray:
        return offsets_of([len(chunk) for chunk in self._stored.iterchunks()])

    def _runs(self, rows: np.ndarray) -> Runs:
        chunks = np.searchsorted(self._first_rows, rows, "right") - 1
        return Runs.of_single(chunks, rows - self._first_rows[chunks])

    def _longest_runs(self, rows: np.ndarray) -> Runs:
        if not len(rows) or rows[-1] - rows[0] != len(rows) - 1 or (np.diff(rows) != 1).any():
            return self._runs(rows)
        low, high = np.searchsorted(self._first_rows, [rows[0], rows[-1]], "right")
        firsts = np.append(rows[0], self._first_rows[low:high])
        return self._runs(firsts)._replace(counts=np.diff(firsts, append=rows[-1] + 1))

    def take(self, rows: np.ndarray) -> Column:
        taken = pa.chunked_array([self._root.take(self._longest_runs(rows))])
        return arrow.from_arrow(fields.member(taken, self._path), self.type)

    def _is_numbers(self) -> bool:
        return isinstance(self.type, Dense) and self.type.dtype not in TEXT

    def is_plain(self) -> bool:
        return self._is_numbers() and (not self._root.may_have_nulls() or self._every_part_is_plain())

    def sizes(self, rows: slice) -> Sizes:
        if self._is_numbers():
            return float(fixed_bytes(self.type))
        firsts = range(rows.start, rows.stop, _ROWS_AT_ONCE)
        parts = (np.arange(first, min(first + _ROWS_AT_ONCE, rows.stop)) for first in firsts)
        return np.concatenate([self._root.sizes(self._runs(part)).astype(np.float32) for part in parts])
