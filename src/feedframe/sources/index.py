"""The index of record files: the blocks that one scan finds in each, kept in the cache."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from feedframe.cache.sharing import share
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
    decoders, reported = Decoders(size), [0] * len(files)
    indexes: list[Any] = [None] * len(files)

    def key_of(number: int, file: File) -> str | None:
        is_small = isinstance(file, LocalFile) and file.size < _LEAST_CACHED_BYTES
        return None if is_small or not (key := identify_files([file], options_of(number))) else f"index-{key}"

    def report(number: int, position: int) -> None:
        bar.advance(position - reported[number])
        reported[number] = position

    def build(number: int) -> bytes:
        streams = set()

        def follow(stream: Stream) -> None:
            streams.add(stream)
            report(number, stream.stored_position)
            watch(stream)

        with workers.clock.timing("index"), decoders.watching(files[number]) as watch:
            index = scan(number, follow)
            return index._replace(history=streams.pop().history if streams else 0).to_bytes()

    def take(number: int, payload: bytes) -> None:
        report(number, files[number].size)
        indexes[number] = FileIndex.from_bytes(payload)

    total = sum(file.size for file in files)
    with Progress("Indexing", total, "bytes") as bar, workers.for_io(remote=any_remote(files)) as readers:
        share([key_of(number, file) for number, file in enumerate(files)], build, take, readers.threads, workers)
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
