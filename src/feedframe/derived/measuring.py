"""The pass that measures the inner rows. It is cached by partition: processes share it, and a kill loses little."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np
from isal import isal_zlib

from feedframe import cache
from feedframe.derived.inner import Measurable, computed
from feedframe.digest import digest
from feedframe.execute.program import Window
from feedframe.execute.windows import WindowReader
from feedframe.sources.reads import consecutive, growing, read_tasks
from feedframe.workers import Workers

_PARTITION_BYTES = 32 << 20
_PIECE_BYTES = 1 << 20

Measured = tuple[np.ndarray, np.ndarray]  # the stored numbers of some rows, and their measures


class Measuring:
    def __init__(self, reader: WindowReader, source: Measurable, window_bytes: int, workers: Workers) -> None:
        self._reader, self._source, self._window_bytes, self._workers = reader, source, window_bytes, workers
        self.first_fault = ""  # of the rows that were skipped

    def from_the_front(self) -> Iterator[Measured]:
        """It reads little more than is taken."""
        for window in self._reader.stream(self._window_bytes):
            yield from self._measured([window], self._note)

    def _note(self, fault: Callable[[], str]) -> None:
        self.first_fault = self.first_fault or fault()

    def _measured(self, windows: Iterable[Window], note: Callable[[Callable[[], str]], None]) -> Iterator[Measured]:
        picks = ((window, self._reader.positions(window)) for window in windows)
        for chunk in computed(self._reader, self._source, picks, self._workers):
            if chunk.first_fault:
                note(chunk.first_fault)
            yield chunk.numbers, chunk.measures

    def through_the_cache(self, key: str) -> Iterator[Measured]:
        table = self._reader.table
        parts = read_tasks(table, np.arange(len(table)), _PARTITION_BYTES)
        names = [f"lengths-{digest(key, table.first_rows[[part.start, part.stop]])}" for part in parts]
        helped = 0
        for number, (name, part) in enumerate(zip(names, parts)):
            while (entry := cache.try_cached(name, partial(self._entry, part))) is None:
                if (helped := max(helped, number) + 1) >= len(parts):
                    entry = cache.cached(name, partial(self._entry, part), self._workers.check_open)
                    break
                cache.try_cached(names[helped], partial(self._entry, parts[helped]))  # while another has this one
            yield from self._unpacked(entry)

    def _entry(self, part: slice) -> bytes:
        """The first fault, a zero byte, and the deflated pairs of a step in stored numbers and a measure."""
        reader, faults = self._reader, list[Callable[[], str]]()
        windows = map(reader.load, consecutive(reader.table, part.start, part.stop, growing(self._window_bytes)))
        deflater, pieces, last = isal_zlib.compressobj(), [], 0
        for numbers, measures in self._measured(windows, lambda fault: None if faults else faults.append(fault)):
            pairs, last = np.stack([np.diff(numbers, prepend=last), measures], 1), numbers[-1]
            pieces.append(deflater.compress(pairs.astype("<i8", copy=False)))
        fault = faults[0]().replace("\0", " ").encode(errors="replace") if faults else b""
        return b"".join([fault, b"\0", *pieces, deflater.flush()])

    def _unpacked(self, entry: bytes) -> Iterator[Measured]:
        fault, _, deflated = entry.partition(b"\0")
        self._note(fault.decode)
        inflater, last = isal_zlib.decompressobj(), 0
        while data := inflater.decompress(deflated, _PIECE_BYTES):
            steps, measures = np.frombuffer(data, "<i8").reshape(-1, 2).T
            numbers = last + steps.cumsum()
            deflated, last = inflater.unconsumed_tail, numbers[-1]
            yield numbers, measures
