"""The index of record files: the blocks that one scan finds in each, kept in the cache."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from feedframe import cache
from feedframe.columns.parts import offsets_of
from feedframe.io.files import File, LocalFile, any_remote, identify_files
from feedframe.io.streams import Stream
from feedframe.order.blocks import BlockTable
from feedframe.order.cutting import compressed_lanes
from feedframe.progress import Progress
from feedframe.sources.decoders import Decoders
from feedframe.workers import Workers

_LEAST_CACHED_BYTES = 1 << 18  # a smaller local file is scanned faster than it is looked up


class FileIndex(NamedTuple):
    enterable: bool
    offsets: np.ndarray  # (blocks + 1,), in the uncompressed content
    rows: np.ndarray  # (blocks,)
    history: int = 0  # of its stream

    def to_bytes(self) -> bytes:
        kind = 1 if self.enterable else -self.history
        return np.concatenate([[kind], self.offsets, self.rows], dtype=np.int64).tobytes()

    @classmethod
    def from_bytes(cls, payload: bytes) -> FileIndex:
        numbers = np.frombuffer(payload, np.int64)
        middle = len(numbers) // 2 + 1
        return cls(bool(numbers[0] > 0), numbers[1:middle], numbers[middle:], max(0, -int(numbers[0])))


class Index(NamedTuple):
    table: BlockTable
    offsets: np.ndarray  # per block, in its file
    first_blocks: np.ndarray  # (files + 1,)
    enterable: list[bool]  # per file
    has_large_decoders: bool

    @property
    def open_streams(self) -> int:
        """How many a reader may keep. One wave of lanes ends as the next begins, unless they take `turns`."""
        return self.table.lanes * (1 if self.has_large_decoders else 2)

    def turns(self, blocks: np.ndarray, files: np.ndarray) -> list[set[int]]:
        """The files of these blocks, in groups to read one after another: those that end make room for the others."""
        ending = set(files[blocks + 1 == self.first_blocks[files + 1]].tolist()) if self.has_large_decoders else set()
        return [group for group in (ending, set(files.tolist()) - ending) if group]


def build_index(
    files: Sequence[File],
    options_of: Callable[[int], Any],
    scan: Callable[[int, Callable[[Stream], None]], FileIndex],
    size: int,
    workers: Workers,
) -> Index:
    """`scan(file, report)` indexes one file, and reports its stream after each read. `size` is a block's."""
    decoders = Decoders(size)

    def index_file(number: int, wait: bool) -> FileIndex | None:
        file, reported = files[number], 0

        def report(position: int) -> None:
            nonlocal reported
            bar.advance(position - reported)
            reported = position

        def build() -> bytes:
            streams = set()

            def follow(stream: Stream) -> None:
                streams.add(stream)
                report(stream.stored_position)
                watch(stream)

            with decoders.watching(file) as watch:
                index = scan(number, follow)
                return index._replace(history=streams.pop().history if streams else 0).to_bytes()

        small = isinstance(file, LocalFile) and file.size < _LEAST_CACHED_BYTES
        if small or (key := identify_files([file], options_of(number))) is None:
            payload: bytes | None = build()
        elif wait:
            payload = cache.cached(f"index-{key}", build, workers.check_open)
        elif (payload := cache.try_cached(f"index-{key}", build)) is None:
            return None
        report(file.size)
        return FileIndex.from_bytes(payload or b"")

    total = sum(file.size for file in files)
    with Progress("Indexing", total, "bytes") as bar, workers.for_io(remote=any_remote(files)) as readers:
        # Files that another process is scanning are passed over at first, so that the processes share the work.
        first_try = readers.map(lambda number: index_file(number, False), range(len(files)), "index")
        indexes: list[Any] = [found or index_file(number, True) for number, found in enumerate(first_try)]
    continues = [(np.arange(len(index.rows)) > 0) & (not index.enterable) for index in indexes]
    for file, index in zip(files, indexes):
        decoders.check(file, index.history, index.history)
    history = max(index.history for index in indexes)
    table = BlockTable(
        np.concatenate([index.rows for index in indexes]),
        np.concatenate([np.diff(index.offsets) for index in indexes]),
        np.concatenate(continues),
        lanes=compressed_lanes(history, size),
    )
    offsets = np.concatenate([index.offsets[:-1] for index in indexes])
    first_blocks = offsets_of([len(index.rows) for index in indexes])
    return Index(table, offsets, first_blocks, [index.enterable for index in indexes], history > 0)
