"""Some rows of a record batch, read by ranges of bytes. Arrow's own reader takes a batch only whole."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from feedframe import limits
from feedframe.columns.parts import offsets_of
from feedframe.columns.rows import ARROW_POOL, empty
from feedframe.errors import DataError
from feedframe.formats.arrow.nodes import Node, Nodes
from feedframe.io.files import File

STEP_ITEMS = 1 << 15  # measured at a time
_INLINE_BYTES = 12  # the longest text that lies in its view
_GAP_BYTES = 64  # between texts that are still read as one


class Header(NamedTuple):
    rows: int
    nodes: np.ndarray  # (items, nulls) of each
    buffers: np.ndarray  # (offset in the file, bytes) of each
    codec: str | None = None
    view_buffers: np.ndarray = np.zeros(0, np.int64)


class Dictionary(NamedTuple):
    values: pa.Array
    sizes: np.ndarray


def check_size(file: File, what: str, nbytes: int) -> None:
    """For what is read whole, and may take far more than it does in the file."""
    if nbytes > limits.RECORD_BYTES.value:
        raise DataError(f"{file}: {what}, of {nbytes:,} bytes, is {limits.RECORD_BYTES.refusal}")


def _require(condition: object, what: str) -> None:
    if not condition:
        raise ValueError(f"it is damaged: {what}")


def _require_within(starts: np.ndarray, counts: np.ndarray, length: int) -> None:
    _require(((starts >= 0) & (counts >= 0) & (counts <= length - starts)).all(), "an offset leads outside its array")


def _gather(data: np.ndarray, starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    parts = [data[start : start + size] for start, size in zip(starts.tolist(), sizes.tolist())]
    return parts[0] if len(parts) == 1 else np.concatenate([data[:0], *parts])


def _packed(bits: np.ndarray | None) -> pa.Buffer | None:
    return None if bits is None else pa.py_buffer(np.packbits(bits, bitorder="little"))


class Batch:
    """Items are asked for as ranges: `counts` of them from each of `starts`. Lists and text come as the large kinds."""

    def __init__(
        self,
        file: File,
        header: Header,
        nodes: Nodes,
        dictionary: Callable[[int], Dictionary] | None = None,
        held: tuple[int, np.ndarray] | None = None,
    ) -> None:
        """`dictionary` gives one by its id. `held` is an offset and the bytes from there on, if it was read whole."""
        self._file, self._header, self._nodes, self._dictionary, self._held = file, header, nodes, dictionary, held
        self.rows, self._extra = header.rows, offsets_of(header.view_buffers).tolist()
        self._inflated: dict[int, np.ndarray] = {}
        shape = len(header.nodes), len(header.view_buffers), len(header.buffers)
        _require(
            shape == (nodes.count, nodes.views, nodes.buffers + self._extra[-1]), "a batch lacks the schema's form"
        )
        _require(all(header.nodes[root.number, 0] == header.rows for root in nodes.roots), "columns differ in length")

    def _buffer(self, node: Node, which: int) -> int:
        return node.buffer + self._extra[node.views] + which

    def _dictionary_of(self, node: Node) -> Dictionary:
        assert self._dictionary is not None
        return self._dictionary(node.dictionary)

    def _stored(self, offsets: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        if self._held:
            return _gather(self._held[1], offsets - self._held[0], sizes)
        if len(out := empty((int(sizes.sum()),), np.uint8)):
            self._file.read_ranges(offsets, sizes, out)
        return out

    def _inflate(self, buffer: int) -> np.ndarray:
        if buffer not in self._inflated:
            data = self._stored(*self._header.buffers[buffer, :, None].copy())
            size, data = int.from_bytes(data[:8].tobytes(), "little", signed=True), data[8:]
            if size > 0:  # -1 is for one that was left as it is
                check_size(self._file, "a compressed batch", size)
                data = np.frombuffer(pa.decompress(data, size, self._header.codec, memory_pool=ARROW_POOL), np.uint8)
            self._inflated[buffer] = data
        return self._inflated[buffer]

    def _bytes(self, buffer: int, starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        if self._header.codec:
            _require_within(starts, sizes, len(data := self._inflate(buffer)))
            return _gather(data, starts, sizes)
        offset, length = self._header.buffers[buffer]
        _require_within(starts, sizes, length)
        return self._stored(offset + starts, sizes)

    def _items(self, node: Node, which: int, width: int, starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
        return self._bytes(self._buffer(node, which), starts * width, counts * width)

    def _bits(self, node: Node, which: int, starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
        sizes = (starts + counts + 7) // 8 - starts // 8
        bits = np.unpackbits(self._bytes(self._buffer(node, which), starts // 8, sizes), bitorder="little")
        return _gather(bits.view(bool), 8 * offsets_of(sizes)[:-1] + starts % 8, counts)

    def _valid(self, node: Node, starts: np.ndarray, counts: np.ndarray) -> np.ndarray | None:
        return self._bits(node, 0, starts, counts) if self._header.nodes[node.number, 1] else None

    def _integers(self, node: Node, which: int, starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Offsets, lengths or indexes into a dictionary."""
        if node.kind == "coded":
            dtype = np.dtype(str(node.type.index_type))
        else:
            dtype = np.dtype(np.int64 if str(node.type).startswith("large") else np.int32)
        return self._items(node, which, dtype.itemsize, starts, counts).view(dtype).astype(np.int64, copy=False)

    def _of_valid(self, node: Node, which: int, starts: np.ndarray, counts: np.ndarray, null: int) -> np.ndarray:
        """What a null holds may be anything."""
        values, valid = self._integers(node, which, starts, counts), self._valid(node, starts, counts)
        return values if valid is None else np.where(valid, values, null)

    def _views(self, node: Node, starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """(items, 4): a length, and then the text itself, or else its start, a buffer and an offset."""
        views = self._items(node, 1, 16, starts, counts).view(np.int32).reshape(-1, 4)
        views = views.copy() if (valid := self._valid(node, starts, counts)) is None else views * valid[:, None]
        _require(views[:, 0].min(initial=0) >= 0, "a length is negative")
        return views

    def _viewed_text(self, node: Node, views: np.ndarray) -> list[pa.Buffer]:
        """Reads the text that lies outside these views, and points them to it."""
        buffers: list[pa.Buffer] = []
        long = np.flatnonzero(views[:, 0] > _INLINE_BYTES)
        long = long[np.argsort(views[long, 2].astype(np.int64) << 32 | views[long, 3], kind="stable")]
        for mine in np.split(long, np.flatnonzero(np.diff(views[long, 2])) + 1) if len(long) else ():
            which, starts = int(views[mine[0], 2]), views[mine, 3].astype(np.int64)
            _require(0 <= which < self._header.view_buffers[node.views], "a text is in no buffer")
            reach = np.maximum.accumulate(starts + views[mine, 0])
            is_first = np.append(True, starts[1:] > reach[:-1] + _GAP_BYTES)
            firsts = starts[is_first]
            sizes = reach[np.append(is_first[1:], True)] - firsts
            views[mine, 2] = len(buffers)
            views[mine, 3] = starts + (offsets_of(sizes)[:-1] - firsts)[np.cumsum(is_first) - 1]
            buffers.append(pa.py_buffer(self._bytes(self._buffer(node, 2 + which), firsts, sizes)))
        return buffers

    def _extents(self, node: Node, starts: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Of lists or texts: their offsets from 0, and the ranges of what they hold."""
        if node.kind == "list view":
            lengths = self._of_valid(node, 2, starts, counts, 0)
            return offsets_of(lengths), self._integers(node, 1, starts, counts), lengths
        offsets, ends = self._integers(node, 1, starts, counts + 1), offsets_of(counts + 1)
        lengths = np.diff(offsets) if len(starts) < 2 else np.delete(np.diff(offsets), ends[1:-1] - 1)
        _require(lengths.min(initial=0) >= 0, "a length is negative")
        return offsets_of(lengths), offsets[ends[:-1]], offsets[ends[1:] - 1] - offsets[ends[:-1]]

    def read(self, root: Node, starts: np.ndarray, counts: np.ndarray) -> pa.Array:
        array = self._array(root, starts, counts)
        self._inflated.clear()
        return array

    def _array(self, node: Node, starts: np.ndarray, counts: np.ndarray) -> pa.Array:
        starts, counts = starts[counts != 0], counts[counts != 0]
        _require_within(starts, counts, self._header.nodes[node.number, 0])
        kind, type_, count = node.kind, node.type, int(counts.sum())
        if kind in ("null", "other"):
            return pa.nulls(count)
        valid = _packed(self._valid(node, starts, counts))
        if kind in ("text", "view"):
            return self._text(node, starts, counts, valid)
        if kind == "coded":
            import pyarrow.compute as pc

            indexes = pa.py_buffer(self._integers(node, 1, starts, counts))
            picks = pa.Array.from_buffers(pa.int64(), count, [valid, indexes])
            return pc.take(self._dictionary_of(node).values, picks, memory_pool=ARROW_POOL)
        buffers, children = [valid], []
        if kind == "bool":
            buffers.append(_packed(self._bits(node, 1, starts, counts)))
        elif kind == "fixed":
            buffers.append(pa.py_buffer(self._items(node, 1, node.width, starts, counts)))
        elif kind == "struct":
            children = [self._array(child, starts, counts) for child in node.children]
            type_ = pa.struct([(field.name, child.type) for field, child in zip(type_, children)])
        elif kind == "tensor":
            children = [self._array(node.children[0], starts * type_.list_size, counts * type_.list_size)]
            type_ = pa.list_(children[0].type, type_.list_size)
        else:
            offsets, *inner = self._extents(node, starts, counts)
            items = self._array(node.children[0], *inner)
            if pa.types.is_map(type_):  # whose writer may have named its members otherwise
                items = pa.StructArray.from_arrays(items.flatten(), ["key", "value"])
            type_, buffers, children = pa.large_list(items.type), [valid, pa.py_buffer(offsets)], [items]
        array = pa.Array.from_buffers(type_, count, buffers, children=children)
        if isinstance(node.extension, pa.FixedShapeTensorType):
            return pa.ExtensionArray.from_storage(node.extension, array.cast(node.extension.storage_type))
        return array

    def _text(self, node: Node, starts: np.ndarray, counts: np.ndarray, valid: pa.Buffer | None) -> pa.Array:
        large = pa.large_string() if "string" in str(node.type) else pa.large_binary()
        if node.kind == "view":
            first = self._views(node, starts, counts)
            texts = self._viewed_text(node, first)
        else:
            first, *inner = self._extents(node, starts, counts)
            texts = [pa.py_buffer(self._items(node, 2, 1, *inner))]
        type_ = node.type if node.kind == "view" else large
        array = pa.Array.from_buffers(type_, int(counts.sum()), [valid, pa.py_buffer(first), *texts])
        array.validate(full=True)
        return array if type_ == large else array.cast(large, memory_pool=ARROW_POOL)

    def stated_bytes(self) -> int:
        """What its header shows of its weight. Dictionaries and views can make it far more."""
        texts = [self._buffer(node, 2) for node in self._nodes.all if node.kind == "text"]
        for node in (node for node in self._nodes.all if node.kind == "view"):
            texts += range(first := self._buffer(node, 2), first + self._header.view_buffers[node.views])
        offsets, sizes = self._header.buffers[texts].T
        if self._header.codec:
            offsets, sizes = offsets[sizes >= 8], sizes[sizes >= 8]
            inflated = self._stored(offsets, np.full(len(offsets), 8)).view(np.int64)
            sizes = np.where(inflated < 0, sizes - 8, inflated)
        items = self._header.nodes[:, 0].tolist()
        return sum(sizes.tolist()) + sum(node.width * items[node.number] for node in self._nodes.all)

    def sizes(self, start: int, stop: int) -> np.ndarray:
        """The bytes that each of these rows takes once it is read."""
        bounds = np.arange(start, stop + 1)
        return sum((np.diff(self._before(root, bounds)) for root in self._nodes.roots), np.zeros(stop - start, int))

    def _before(self, node: Node, bounds: np.ndarray) -> np.ndarray:
        """At each of these rising bounds between items, a running total of their bytes."""
        _require_within(bounds[:-1], np.diff(bounds), self._header.nodes[node.number, 0])
        totals = bounds * node.width
        if node.kind in ("struct", "tensor"):
            inner = bounds * (node.type.list_size if node.kind == "tensor" else 1)
            return sum((self._before(child, inner) for child in node.children), totals)
        if node.kind in ("null", "bool", "fixed", "other"):
            return totals
        passed = 0
        for start in range(bounds[0], bounds[-1], STEP_ITEMS):  # a few lists may hold millions of items
            count = min(STEP_ITEMS, bounds[-1] - start)
            running = offsets_of(self._sizes_within(node, np.array([start]), np.array([count])))
            low, high = np.searchsorted(bounds, [start, start + count], "right")
            totals[low:high] += passed + running[bounds[low:high] - start]
            passed += running[-1]
        return totals

    def _sizes_within(self, node: Node, start: np.ndarray, count: np.ndarray) -> np.ndarray:
        if node.kind == "view":
            return self._views(node, start, count)[:, 0]
        if node.kind == "coded":
            sizes, picks = self._dictionary_of(node).sizes, self._of_valid(node, 1, start, count, -1)
            _require(picks.min() >= -1 and picks.max() < len(sizes), "an index is outside its dictionary")
            return np.where(picks < 0, 0, sizes[picks]) if len(sizes) else np.zeros_like(picks)
        offsets, firsts, lengths = self._extents(node, start, count)
        if node.kind == "text":
            return np.diff(offsets)
        if node.kind == "list":
            return np.diff(self._before(node.children[0], offsets + firsts[0]))
        bounds, places = np.unique([firsts, firsts + lengths], return_inverse=True)
        return np.diff(self._before(node.children[0], bounds)[places.reshape(2, -1)], axis=0)[0]
