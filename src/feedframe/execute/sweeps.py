"""A pass that finds something out about each partition of a plan, on all threads and through the cache."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from feedframe.cache.sharing import share
from feedframe.digest import digest
from feedframe.execute.program import Window
from feedframe.execute.windows import WindowReader
from feedframe.order.blocks import BlockTable
from feedframe.progress import Progress
from feedframe.sources.reads import consecutive, read_tasks
from feedframe.workers import Workers

_PARTITION_BYTES = 32 << 20


class Sweep:
    """A plain file may be cut anywhere, and a run stays whole. The partitions depend on the table alone."""

    def __init__(
        self, table: BlockTable, new_reader: Callable[[], WindowReader], window_bytes: int, workers: Workers
    ) -> None:
        """`window_bytes` is for all the partitions that are under way."""
        self._table, self._new_reader, self._window_bytes, self._workers = table, new_reader, window_bytes, workers
        self._blocks = read_tasks(table, np.arange(len(table)), _PARTITION_BYTES)
        self.rows: Sequence[range] = [range(*table.first_rows[[part.start, part.stop]]) for part in self._blocks]
        # Each holds a block at least, and in a run a decoder.
        fitting = window_bytes // int(table.weights().max(initial=1))
        lanes = table.lanes if table.continues.any() else fitting
        self.at_once = max(1, min(workers.threads, len(self.rows), fitting, lanes))

    def run(
        self,
        title: str,
        key: str | None,
        find: Callable[[WindowReader, Iterator[Window]], bytes],
        take: Callable[[int, bytes], None],
    ) -> None:
        """take(partition, find(reader, its windows)), in any order."""
        idle: list[WindowReader] = []
        reported = [0] * len(self.rows)

        def report(partition: int, rows: int) -> None:
            bar.advance(rows - reported[partition])
            reported[partition] = rows

        def windows(reader: WindowReader, partition: int) -> Iterator[Window]:
            part, sizes = self._blocks[partition], itertools.repeat(self._window_bytes // self.at_once)
            for blocks in consecutive(self._table, part.start, part.stop, sizes):
                self._workers.check_open()
                yield reader.load(blocks)
                report(partition, int(self._table.first_rows[blocks[-1] + 1]) - self.rows[partition].start)

        def build(partition: int) -> bytes:
            try:
                reader = idle.pop()
            except IndexError:
                reader = self._new_reader()
            found = find(reader, windows(reader, partition))
            idle.append(reader)
            return found

        def taken(partition: int, found: bytes) -> None:
            report(partition, len(self.rows[partition]))
            take(partition, found)

        keys = [key and f"{key}-{digest(rows.start, rows.stop)}" for rows in self.rows]
        with Progress(title, int(self._table.first_rows[-1])) as bar:
            share(keys, build, taken, self.at_once, self._workers)
