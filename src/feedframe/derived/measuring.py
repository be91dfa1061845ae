"""The pass that measures the inner rows. It is cached by partition: processes share it, and a kill loses little."""

from __future__ import annotations

import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np
from isal import isal_zlib

from feedframe.derived.inner import Measurable, computed
from feedframe.execute.program import Window
from feedframe.execute.sweeps import Sweep
from feedframe.execute.windows import WindowReader
from feedframe.order.blocks import DEFAULT_BLOCK_SIZE
from feedframe.workers import Workers

_PIECE_BYTES = 1 << 20
_MOST_HELD_BYTES = 16 << 20  # of entries, which take a byte or two for each row

Measured = tuple[np.ndarray, np.ndarray]  # the stored numbers of some rows, and their measures


class Measuring:
    def __init__(self, reader: WindowReader, source: Measurable, window_bytes: int, workers: Workers) -> None:
        self._reader, self._source, self._window_bytes, self._workers = reader, source, window_bytes, workers
        self.first_fault = ""  # of the rows that were skipped

    def from_the_front(self) -> Iterator[Measured]:
        """It reads little more than is taken."""
        for window in self._reader.stream(self._window_bytes):
            yield from self._measured(self._reader, [window], self._note)

    def _note(self, fault: Callable[[], str]) -> None:
        self.first_fault = self.first_fault or fault()

    def _measured(
        self, reader: WindowReader, windows: Iterable[Window], note: Callable[[Callable[[], str]], None]
    ) -> Iterator[Measured]:
        picks = ((window, reader.positions(window)) for window in windows)
        for chunk in computed(reader, self._source, picks, self._workers):
            if chunk.first_fault:
                note(chunk.first_fault)
            yield chunk.numbers, chunk.measures

    def through_the_cache(self, key: str) -> Iterator[Measured]:
        prepared, workers = self._reader.prepared, self._workers
        new_reader = partial(WindowReader, prepared, self._source.deciding, DEFAULT_BLOCK_SIZE, workers)
        sweep, lock = Sweep(self._reader.table, new_reader, self._window_bytes, workers), threading.Lock()
        places: dict[int, tuple[int, int]] = {}
        # Entries come in any order, and there may be more of them than fit in memory.
        with tempfile.SpooledTemporaryFile(_MOST_HELD_BYTES) as held:

            def take(partition: int, entry: bytes) -> None:
                with lock:
                    places[partition] = held.tell(), held.write(entry)

            sweep.run("Measuring", f"lengths-{key}", partial(self._entry, sweep.at_once), take)
            for _, (start, size) in sorted(places.items()):
                held.seek(start)
                yield from self._unpacked(held.read(size))

    def _entry(self, at_once: int, reader: WindowReader, windows: Iterator[Window]) -> bytes:
        """The first fault, a zero byte, and the deflated pairs of a step in stored numbers and a measure."""
        faults: list[Callable[[], str]] = []
        deflater, pieces, last = isal_zlib.compressobj(), [], 0
        # Other partitions keep the threads busy, and working ahead in each would hold many windows.
        for group in [windows] if at_once == 1 else ([window] for window in windows):
            for numbers, measures in self._measured(reader, group, lambda one: None if faults else faults.append(one)):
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
