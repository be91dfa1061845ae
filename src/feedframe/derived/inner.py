"""The rows that a derived source is made from: computing them, and holding those of a window."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from feedframe.columns.parts import Columns, offsets_of, ranges
from feedframe.execute.program import Window
from feedframe.execute.windows import WindowReader
from feedframe.lru import Lru
from feedframe.order.deriving import block_of, runs_of
from feedframe.sources.contract import Locator
from feedframe.workers import Workers

BAD = -1  # the measure of a row that was skipped

# A number from 0 up for each row, such as its length, which is all that decides the derived rows. Raises BadRows.
Measure = Callable[[Columns], np.ndarray]

_READ_BYTES = 8 << 20  # of stored rows at a time, which are let go once they are computed


class Computed(NamedTuple):
    """A chunk of the rows that the inner filters keep."""

    numbers: np.ndarray  # in the inner source, rising
    measures: np.ndarray
    columns: Columns  # of those that are not bad
    locator: Locator
    may_skip: np.ndarray
    first_fault: Callable[[], str] | None


def computed(
    reader: WindowReader, measure: Measure, picks: Iterable[tuple[Window, np.ndarray]], workers: Workers
) -> Iterator[Computed]:
    """Those positions of each window, in order."""

    def compute(window: Window, positions: np.ndarray) -> Computed:
        chunk = reader.program.chunk(window, positions, lambda columns, _: (columns, measure(columns)))
        (columns, measures), reason = chunk.value, None
        if chunk.skipped:
            slots, reason = chunk.skipped.slots, chunk.skipped.reasons[0]
            measures = np.insert(measures, slots - np.arange(len(slots)), BAD)
        rows, numbers = window.rows, window.numbers.at(positions)
        return Computed(numbers, measures, columns, rows.locator(positions), rows.may_skip(positions), reason)

    slices = reader.program.slices
    tasks = (partial(compute, window, part) for window, positions in picks for part in slices(window, positions))
    return workers.stream(lambda task: task(), tasks)


class InnerRows:
    """What some chunks hold besides their columns. A row is addressed by its place among them, in stored order."""

    def __init__(self, chunks: Sequence[Computed]) -> None:
        numbers = np.concatenate([chunk.numbers for chunk in chunks])
        self.arrived = np.concatenate([chunk.measures for chunk in chunks])  # the measures, as the chunks came
        self.order = np.argsort(numbers, kind="stable")  # where each row is in that
        self.numbers, self.measures = numbers[self.order], self.arrived[self.order]
        self._locators = [chunk.locator for chunk in chunks]
        self._starts = offsets_of([len(chunk.numbers) for chunk in chunks])
        self.may_skip = np.concatenate([chunk.may_skip for chunk in chunks])[self.order]

    def locator(self, rows: np.ndarray) -> Locator:
        places, locators = self.order[rows], self._locators
        chunks = np.searchsorted(self._starts, places, "right") - 1
        places = places - self._starts[chunks]
        return lambda place: locators[chunks[place]](int(places[place]))


class RangeReader:
    """The windows that hold ranges of stored rows, for one pass. A compressed run is still read only once."""

    def __init__(self, open_reader: Callable[[], WindowReader], size: int) -> None:
        self._open_reader, self.reader = open_reader, open_reader()
        self._read_bytes = min(_READ_BYTES, 256 * size)
        self._ahead = Lru(1024 * size, 4)  # by block: what was read of a run, and the next range in it will need

    def windows(self, firsts: np.ndarray, stops: np.ndarray, nexts: np.ndarray) -> Iterator[Window]:
        """A later call may ask for a range that starts at one of `nexts`."""
        table = self.reader.table
        lows = block_of(table, firsts)
        counts = block_of(table, stops - 1) + 1 - lows
        blocks = ranges(lows, counts)
        runs = runs_of(table, blocks)
        at_home = (runs < 0) | (runs == runs_of(table, lows).repeat(counts))
        ahead = set(blocks[at_home & (runs >= 0) & (blocks >= block_of(table, nexts).repeat(counts))].tolist())
        found = {block: kept for block in np.unique(blocks[runs >= 0]).tolist() if (kept := self._ahead.take(block))}
        alone = sorted(ahead | found.keys())

        yield from self._in_groups(self.reader, np.setdiff1d(blocks[at_home], alone))
        for block in alone:
            window = found.pop(block, None) or self.reader.load(np.array([block]))
            if block in ahead:
                self._ahead.keep(block, window, window.rows.nbytes)
            yield window
        # The start of the next run has a reader of its own, or a lane that is far into that run would lose its place.
        if len(abroad := np.setdiff1d(blocks[~at_home], [*blocks[at_home], *alone])):
            yield from self._in_groups(self._open_reader(), abroad)

    def _in_groups(self, reader: WindowReader, blocks: np.ndarray) -> Iterator[Window]:
        weights = reader.table.weights(blocks)
        groups = (weights.cumsum() - weights) // self._read_bytes
        return map(reader.load, np.split(blocks, np.flatnonzero(np.diff(groups)) + 1) if len(blocks) else [])
