"""The rows that a derived source is made from: computing them, and holding those of a window."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple, Protocol

import numpy as np

from feedframe.columns import rows as column_rows
from feedframe.columns.parts import Column, Columns, offsets_of, ranges
from feedframe.errors import BadRows, Fault
from feedframe.execute.program import Program, Window
from feedframe.execute.windows import WindowReader
from feedframe.lru import Lru
from feedframe.order.deriving import block_of, runs_of
from feedframe.sources.contract import Locator
from feedframe.workers import Clock, Workers

BAD = -1  # the measure of a row that was skipped


class Measurable(Protocol):
    deciding: Sequence[str]

    def measure(self, columns: Columns, rows: int) -> np.ndarray:
        """A number from 0 up for each row, which is all that decides the derived rows. Raises BadRows."""


Reason = Callable[[], str]

_READ_BYTES = 8 << 20  # of stored rows at a time, which are let go once they are computed


class Computed(NamedTuple):
    """A chunk of the rows that the inner filters keep."""

    numbers: np.ndarray  # in the inner source, rising
    measures: np.ndarray
    columns: Columns  # of those that are not bad
    locator: Locator
    may_skip: np.ndarray
    first_fault: Reason | None  # of the bad rows
    faults: dict[str, dict[int, Reason]]  # by column and number: other values that could not be computed, and are 0


def computed(
    reader: WindowReader, source: Measurable, picks: Iterable[tuple[Window, np.ndarray]], workers: Workers
) -> Iterator[Computed]:
    """Those positions of each window, in order."""

    def with_measures(columns: Columns, sound: np.ndarray) -> tuple[Columns, np.ndarray]:
        return columns, source.measure(columns, len(sound))

    def compute(window: Window, positions: np.ndarray) -> Computed:
        (columns, measures), _, skipped = reader.program.chunk(window, positions, with_measures)
        faults: dict[str, dict[int, Reason]] = {}
        if skipped and len(columns) > len(source.deciding):  # the fault may be in a column that decides nothing
            deciding = Program(reader.prepared, source.deciding, workers.clock)
            names = list(columns)
            (columns, measures), _, skipped = deciding.chunk(window, positions, with_measures)
            sound = np.delete(positions, skipped.slots) if skipped else positions
            for name in names:
                if name not in columns:
                    columns[name], faults[name] = _patched(reader, name, window, sound)
        if skipped:
            measures = np.insert(measures, skipped.slots - np.arange(len(skipped.slots)), BAD)
        rows, numbers, reason = window.rows, window.numbers.at(positions), skipped.reasons[0] if skipped else None
        return Computed(numbers, measures, columns, rows.locator(positions), rows.may_skip(positions), reason, faults)

    def tasks() -> Iterator[Callable[[], Computed]]:
        for window, positions in picks:
            for part in reader.program.slices(window, positions):
                yield partial(compute, window, part)
            del window  # before the next is loaded

    return workers.stream(lambda task: task(), tasks())


def _patched(
    reader: WindowReader, name: str, window: Window, positions: np.ndarray
) -> tuple[Column, dict[int, Reason]]:
    column, rows, skipped = Program(reader.prepared, [name], Clock()).chunk(window, positions, lambda c, _: c[name])
    if not skipped:
        return column, {}
    column = column_rows.concat([column, column_rows.zeros(reader.prepared.plan.schema[name], 1)])
    picks = np.insert(np.arange(rows), skipped.slots - np.arange(len(skipped.slots)), rows)
    numbers = window.numbers.at(positions[skipped.slots]).tolist()
    return column_rows.take_column(column, picks), dict(zip(numbers, skipped.reasons))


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

        self.faults: dict[str, dict[int, Reason]] = {}
        for name, faults in (pair for chunk in chunks for pair in chunk.faults.items() if pair[1]):
            self.faults.setdefault(name, {}).update(faults)

    @cached_property
    def slots(self) -> np.ndarray:
        """Where each row's values are, among those of the chunks."""
        sound = self.arrived != BAD
        return self.order if sound.all() else (sound.cumsum() - 1)[self.order]

    def refuse_faults(self, columns: Sequence[str], rows: np.ndarray) -> None:
        """Raises BadRows where a derived row needs a value that is bad. `rows` has an item, or several, for each."""
        for reasons in filter(None, map(self.faults.get, columns)):
            numbers = self.numbers[rows if rows.ndim > 1 else rows[:, None]]
            if len(found := np.argwhere(np.isin(numbers, list(reasons)))):
                needed = dict(zip(found[:, 0].tolist(), numbers[*found.T].tolist()))
                said = {number: f"it needs a bad value. {reasons[number]()}" for number in set(needed.values())}
                # Whoever left the value out, a reader or read_file, was told to skip.
                raise BadRows(Fault(row, said[number], forgiven=True) for row, number in needed.items())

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
