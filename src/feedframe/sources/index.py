"""The index of record files: the blocks that one scan finds in each, kept in the cache."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from feedframe import cache
from feedframe.columns.parts import offsets_of
from feedframe.io.files import File, LocalFile, any_remote, identify_files
from feedframe.order.blocks import BlockTable
from feedframe.progress import Progress
from feedframe.workers import Workers

_LEAST_CACHED_BYTES = 1 << 18  # a smaller local file is scanned faster than it is looked up


class FileIndex(NamedTuple):
    enterable: bool
    offsets: np.ndarray  # (blocks + 1,), in the uncompressed content
    rows: np.ndarray  # (blocks,)

    def to_bytes(self) -> bytes:
        return np.concatenate([[self.enterable], self.offsets, self.rows], dtype=np.int64).tobytes()

    @classmethod
    def from_bytes(cls, payload: bytes) -> FileIndex:
        numbers = np.frombuffer(payload, np.int64)
        middle = len(numbers) // 2 + 1
        return cls(bool(numbers[0]), numbers[1:middle], numbers[middle:])


class Index(NamedTuple):
    table: BlockTable
    offsets: np.ndarray  # per block, in its file
    first_blocks: np.ndarray  # (files + 1,)
    enterable: list[bool]  # per file


def build_index(
    files: Sequence[File],
    options_of: Callable[[int], Any],
    scan: Callable[[int, Callable[[int], None]], FileIndex],
    workers: Workers,
) -> Index:
    """`scan(file, report)` indexes one file, and reports how far into it it is."""

    def index_file(number: int, wait: bool) -> FileIndex | None:
        file, reported = files[number], 0

        def report(position: int) -> None:
            nonlocal reported
            bar.advance(position - reported)
            reported = position

        def build() -> bytes:
            return scan(number, report).to_bytes()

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
    table = BlockTable(
        np.concatenate([index.rows for index in indexes]),
        np.concatenate([np.diff(index.offsets) for index in indexes]),
        np.concatenate(continues),
    )
    offsets = np.concatenate([index.offsets[:-1] for index in indexes])
    return Index(table, offsets, offsets_of([len(index.rows) for index in indexes]), [i.enterable for i in indexes])
