"""What an Arrow file or stream holds: its schema, and where its batches and dictionaries are."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from feedframe import cache
from feedframe.errors import DataError, warn
from feedframe.formats.arrow.batch import Batch, Header, check_size
from feedframe.formats.arrow.flat import Flat
from feedframe.formats.arrow.nodes import Ids, Nodes
from feedframe.io.files import File, FileObject, LocalFile, identify_files

RECORDS = -1  # in place of a dictionary's id
MESSAGE = np.dtype(
    [(name, "<i8") for name in ("start", "body", "end", "rows", "bytes", "dictionary")]
    + [("is_delta", "?"), ("is_compressed", "?")]
)
_SCHEMA, _DICTIONARY, _BATCH = 1, 2, 3
_MARKER = b"\xff" * 4  # before each length, since Arrow 0.15
_PAIR, _BLOCK = np.dtype(("<i8", 2)), np.dtype([("start", "<i8"), ("head", "<i4"), ("", "<i4"), ("body", "<i8")])
_MOST_HEAD_BYTES = 1 << 28
_LEAST_CACHED_BYTES = 1 << 22
_CUT = "it is cut short or damaged. Copy or write it again"


class Contents(NamedTuple):
    schema: pa.Schema
    nodes: Nodes
    messages: np.ndarray  # of MESSAGE. A dictionary comes before the batches that use it
    headers: list[Header] | None = None  # of the messages, where the file has none of Arrow's


def remembered(file: File, what: object, build: Callable[[], bytes]) -> bytes:
    """For what takes reads all over the file."""
    is_small = isinstance(file, LocalFile) and file.size < _LEAST_CACHED_BYTES
    return build() if is_small or not (key := identify_files([file], what)) else cache.cached(f"arrow-{key}", build)


def footer_of(file: File, signature: bytes) -> Flat:
    end = file.size - len(signature) - 4
    tail = file.read(max(0, end)).tobytes()
    if tail[4:] != signature or (length := int.from_bytes(tail[:4], "little")) > min(end, _MOST_HEAD_BYTES):
        raise ValueError(_CUT)
    return Flat(file.read(end - length, length).tobytes())


def header_of(head: bytes, body: int) -> Header:
    """From a message's bytes, up to its body, which is at that offset."""
    message = Flat(head[8 if head.startswith(_MARKER) else 4 :])
    batch = message.table(2).table(1) if message.number(1, "B") == _DICTIONARY else message.table(2)
    codec = ("lz4", "zstd")[batch.table(3).number(0, "B")] if batch.has(3) else None
    return Header(
        batch.number(0, "q"),
        batch.array(1, _PAIR),
        np.add(batch.array(2, _PAIR), (body, 0)),
        codec,
        batch.array(4, "<i8"),
    )


class _Messages:
    def __init__(self, file: File) -> None:
        self._file = file
        self._stream = io.BufferedReader(FileObject(file), 1 << (12 if isinstance(file, LocalFile) else 17))

    def at(self, start: int) -> tuple[bytes, Flat | None]:
        """A message up to its body, and its table; None for the mark that ends a stream."""
        self._stream.seek(start)
        prefix = self._stream.read(4)
        prefix += self._stream.read(4 * (prefix == _MARKER))
        length = int.from_bytes(prefix[-4:], "little")
        if len(prefix) % 4 or length > min(self._file.size - start - len(prefix), _MOST_HEAD_BYTES):
            raise ValueError(_CUT)
        table = self._stream.read(length)
        return prefix + table, Flat(table) if length else None

    def describe(self, start: int, nodes: Nodes, head: bytes, message: Flat | None) -> tuple[Any, ...]:
        if message is None or (kind := message.number(1, "B")) not in (_DICTIONARY, _BATCH):
            raise ValueError(f"at byte {start:,} it has no record batch")
        body, id_, is_delta = start + len(head), RECORDS, 0
        end, header = body + message.number(3, "q"), header_of(head, body)
        offsets, sizes = header.buffers.T
        if not body <= end <= self._file.size or ((offsets < body) | (sizes < 0) | (sizes > end - offsets)).any():
            raise ValueError(_CUT)
        if kind == _DICTIONARY:
            id_, is_delta = message.table(2).number(0, "q"), message.table(2).number(2, "B")
            nodes = nodes.dictionaries[id_]
        nbytes = Batch(self._file, header, nodes).stated_bytes()
        if header.codec:
            check_size(self._file, "a compressed batch", nbytes)
        elif max(nbytes, header.rows) > 64 * (end - body) + (1 << 31):  # a column of nulls is only a count
            raise ValueError(f"the batch at byte {start:,} claims far more rows than it holds")
        if min(header.rows, header.nodes.min(initial=0), header.view_buffers.min(initial=0)) < 0:
            raise ValueError(_CUT)
        return start, body, end, header.rows, nbytes, id_, is_delta, bool(header.codec)

    def from_(self, start: int, nodes: Nodes) -> Iterator[tuple[Any, ...]]:
        while start < self._file.size:
            head, message = self.at(start)
            if message is None:
                if start + len(head) < self._file.size:
                    raise ValueError(f"other bytes follow its end, at byte {start:,}. Give each stream a file")
                return
            yield (described := self.describe(start, nodes, head, message))
            start = described[2]


def _ids(field: Flat) -> Ids:
    return field.table(4).number(0, "q") if field.has(4) else RECORDS, [_ids(child) for child in field.tables(5)]


def _nodes(file: File, schema: pa.Schema, stored: Flat, known: dict[Any, Nodes]) -> Nodes:
    if stored.number(0, "h"):
        raise DataError(f"{file} was written on a big-endian machine. Read it with pyarrow, and write it again.")
    ids = [_ids(field) for field in stored.tables(1)]
    key = schema.remove_metadata().serialize().to_pybytes(), repr(ids)
    return known.get(key) or known.setdefault(key, Nodes(schema.types, ids))


def read_file(file: File, known: dict[Any, Nodes]) -> Contents:
    """`known` has the nodes of the files before it, so that files which are alike share them."""
    footer, messages = footer_of(file, b"ARROW1"), _Messages(file)
    schema = pa.ipc.open_file(FileObject(file), options=pa.ipc.IpcReadOptions(use_threads=False)).schema
    nodes = _nodes(file, schema, footer.table(1), known)

    def build() -> bytes:
        starts = [start for field in (2, 3) for start in footer.array(field, _BLOCK)["start"].tolist()]
        if len(set(starts)) < len(starts):
            raise ValueError(_CUT)
        return np.fromiter((messages.describe(at, nodes, *messages.at(at)) for at in starts), MESSAGE).tobytes()

    return Contents(schema, nodes, np.frombuffer(remembered(file, "messages", build), MESSAGE))


def read_stream(file: File, known: dict[Any, Nodes]) -> Contents:
    messages = _Messages(file)
    head, first = messages.at(0)
    if first is None or first.number(1, "B") != _SCHEMA:
        raise ValueError("it does not start with a schema")
    schema = pa.ipc.read_schema(pa.py_buffer(head))
    nodes = _nodes(file, schema, first.table(2), known)
    listed = remembered(file, "messages", lambda: np.fromiter(messages.from_(len(head), nodes), MESSAGE).tobytes())
    found = np.frombuffer(listed, MESSAGE)
    if found["end"].max(initial=len(head)) == file.size:
        warn(f"{file} lacks the mark that ends an Arrow stream, so rows may be missing. Write or copy it again.")
    return Contents(schema, nodes, found)
