"""Sources whose rows are made from consecutive rows of another plan, as `order/deriving.py` describes."""

from __future__ import annotations

import copy
import itertools
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from feedframe.columns.parts import Columns, offsets_of, ranges
from feedframe.columns.rows import reusing_memory
from feedframe.derived.inner import BAD, Computed, InnerRows, RangeReader, computed
from feedframe.derived.measuring import Measured, Measuring
from feedframe.digest import digest
from feedframe.errors import DataError, SchemaError, listing, warn
from feedframe.execute.prepared import Prepared
from feedframe.execute.preparing import prepare
from feedframe.execute.program import Window
from feedframe.execute.selection import Selection, empty_bitmap, mark
from feedframe.execute.windows import WindowReader
from feedframe.order.blocks import DEFAULT_BLOCK_SIZE, BlockTable
from feedframe.order.deriving import DerivedBlocks, Owners, derived_blocks
from feedframe.plan import Plan
from feedframe.progress import Progress
from feedframe.sources.contract import BlockSource, Load, Locator, Rows, Traits
from feedframe.sources.reads import STREAM_BYTES, growing
from feedframe.workers import Workers

_ROW_BYTES = 128  # about what it takes to lay out an inner row


class Tally(NamedTuple):
    """What comes of some consecutive inner rows. The arrays have an item for each."""

    outputs: np.ndarray  # the rows that belong to it
    reach: np.ndarray  # the place after the last inner row that those need
    states: np.ndarray  # one more, for the row that comes next
    done: int  # how many, from the first, are settled whatever comes next


class Spans(NamedTuple):
    """Ranges of the inner rows of a window. Each gives the first `outputs` rows that come of it alone."""

    firsts: np.ndarray
    stops: np.ndarray
    states: np.ndarray
    outputs: np.ndarray


class Holder(Protocol):
    def add(self, columns: Columns) -> None:
        """Those of the next chunk."""


class DerivedRows(Rows):
    def __init__(self, inner: InnerRows, spans: Spans) -> None:
        self._inner, self.count = inner, int(spans.outputs.sum())

    @abstractmethod
    def stands_for(self, positions: np.ndarray) -> np.ndarray:
        """The inner row that each is reported as."""

    def locator(self, positions: np.ndarray) -> Locator:
        return self._inner.locator(self.stands_for(positions))

    def may_skip(self, positions: np.ndarray) -> np.ndarray:
        return self._inner.may_skip[self.stands_for(positions)]


def refuse_draws(plan: Plan, columns: Iterable[str], verb: str) -> None:
    if drawn := plan.drawn.intersection(columns):
        raise SchemaError(
            f"A random draw cannot decide a frame's rows, but {listing(sorted(drawn))} depends on one and is needed "
            f"before {verb}. Assign it afterwards."
        )


class _Index(NamedTuple):
    blocks: DerivedBlocks
    bad: np.ndarray  # for each block, the inner rows that were skipped
    first_fault: str
    selections: dict[int, Selection]  # of the inner plan, so that a window need not judge its rows again


class Derived(BlockSource):
    """A window holds the inner rows computed, each once, and rows are made from them as batches are."""

    deciding: Sequence[str]  # the columns that `measure` needs
    if_nothing = ""  # a warning, for when there are inner rows and nothing comes of them
    _prepared: Prepared  # on the copy that `prepare` gives
    _stop: int | None = None

    def __init__(self, plan: Plan) -> None:
        self.plan, inner = plan, plan.source.traits
        skips, salts = plan.skips_files, plan.split_salts
        self.traits = Traits(inner.files, inner.skips_bad_rows, inner.can_skip, skips_files=skips, split_salts=salts)
        # A manifest's rows weigh little as stored, whatever their files do.
        self._cuts_blocks: bool = plan.reads_files or (isinstance(plan.source, Derived) and plan.source._cuts_blocks)
        self._indexes: dict[tuple[int, int | None], _Index] = {}  # by block size and stop. Copies share it

    @abstractmethod
    def key(self) -> Any:
        """Every option. Saved states hold it."""

    @abstractmethod
    def measure_key(self) -> Any:
        """The options that decide the measures."""

    @abstractmethod
    def measure(self, columns: Columns, rows: int) -> np.ndarray: ...

    @abstractmethod
    def tally(self, measures: np.ndarray, state: int, final: bool) -> Tally:
        """The first row's state is 0. `final`: no more rows follow."""

    @abstractmethod
    def weigh(self, stored: np.ndarray, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        """The order rests on it."""

    @abstractmethod
    def holder(self, columns: Sequence[str]) -> Holder:
        """For the values that these need, in one window."""

    @abstractmethod
    def rows(self, inner: InnerRows, held: Any, spans: Spans) -> DerivedRows:
        """`held` is what `holder` gave."""

    def group(self, inner: BlockTable, size: int) -> int:
        """The stored blocks to a block, each of which may also read the start of the next."""
        return 1

    def made_from(self, column: str) -> Sequence[str]:
        """The inner columns whose values it holds."""
        return [column]

    def inputs(self, columns: Sequence[str]) -> Sequence[str]:
        """The inner columns that these need, the deciding ones among them."""
        return self.deciding

    def fingerprint(self) -> str:
        return digest(self.plan.source.fingerprint(), self.plan.fingerprint(), self.key())

    def cache_key(self) -> str | None:
        return (inner := self.plan.cache_key()) and digest(inner, self.key())

    def prepare(self, workers: Workers) -> Self:
        ready = copy.copy(self)
        ready._prepared = prepare(self.plan, workers)
        return ready

    def until(self, stop: int) -> Self:
        shorter = copy.copy(self)
        shorter._stop = stop
        return shorter

    def block_table(self, size: int, workers: Workers) -> BlockTable:
        return self._index(size, workers).blocks.table

    def _index(self, size: int, workers: Workers) -> _Index:
        if (size, self._stop) not in self._indexes:
            self._indexes[size, self._stop] = self._build_index(size, workers)
        return self._indexes[size, self._stop]

    def _build_index(self, size: int, workers: Workers) -> _Index:
        inner, bad = self._prepared.block_table(size, workers), [0]
        key = self.plan.cache_key() if self._stop is None else None
        reader = WindowReader(self._prepared, self.deciding, DEFAULT_BLOCK_SIZE if key else size, workers)
        measuring = Measuring(reader, self, min(STREAM_BYTES // 2, 512 * size), workers)
        measured = measuring.through_the_cache(digest(key, self.measure_key())) if key else measuring.from_the_front()
        last_filter, stored_rows = self.plan.last_filter, int(inner.first_rows[-1])
        kept = empty_bitmap(0 if last_filter is None else stored_rows)

        reached = 0

        def watched() -> Iterator[Measured]:
            nonlocal reached
            for numbers, measures in measured:
                if last_filter is not None:
                    mark(kept, numbers)
                bar.advance(int(numbers[-1]) + 1 - reached)
                reached = int(numbers[-1]) + 1
                yield numbers, measures

        with Progress("Counting", stored_rows) as bar, reusing_memory(STREAM_BYTES), workers.clock.counting():
            owners, group = self._owners(watched(), bad), self.group(inner, size)
            blocks = derived_blocks(inner, owners, self.weigh, size, group, cuts=self._cuts_blocks)
        if self.if_nothing and reached and self._stop != 0 and not len(blocks.table):
            warn(self.if_nothing)
        if bad[0]:
            warn(f"Skipped {bad[0]:,} bad {'row' if bad[0] == 1 else 'rows'}. The first: {measuring.first_fault}")
        selections = {} if last_filter is None else {last_filter: Selection(kept.tobytes())}
        by_block = np.diff(blocks.bad_before[1:], prepend=0, append=bad[0])
        return _Index(blocks, by_block, measuring.first_fault, selections)

    def _owners(self, measured: Iterable[Measured], bad: list[int]) -> Iterator[Owners]:
        """Up to the stop. It leaves the number of bad rows in `bad`."""
        numbers = measures = np.empty(0, np.int64)
        state, totals = 0, np.zeros((4, 1), np.int64)
        for piece in itertools.chain(measured, [None]):
            if piece is not None:
                numbers, measures = np.append(numbers, piece[0]), np.append(measures, piece[1])
            if not len(numbers):
                continue
            outputs, reach, states, done = self.tally(measures, state, piece is None)
            amounts = outputs, measures == BAD, np.ones_like(measures), measures.clip(0)
            before = totals + np.stack([offsets_of(amount) for amount in amounts])
            if last := self._stop is not None and before[0, done] >= self._stop:
                done = int(np.searchsorted(before[0], self._stop))
            owners = np.flatnonzero(outputs[:done])
            ends, bad[0] = reach[owners], int(before[1, done])
            through = numbers[ends - 1] + 1, before[0, owners + 1], *before[2:, ends]
            yield Owners(numbers[owners], states[owners], *before[:, owners], *through)
            if last:
                return
            numbers, measures, state, totals = numbers[done:], measures[done:], int(states[done]), before[:, [done]]

    def reader(self, size: int, columns: Sequence[str], workers: Workers) -> Load:
        (index, bad, first_fault, selections), inputs = self._index(size, workers), self.inputs(columns)
        prepared = replace(self._prepared, selections={**selections, **self._prepared.selections})
        reading = RangeReader(lambda: WindowReader(prepared, inputs, size, workers), size)

        def load(blocks: np.ndarray) -> Rows:
            firsts, stops = index.firsts[blocks], index.stops[blocks]
            left_out = ~np.isin(blocks + 1, blocks) & (blocks + 1 < len(index.firsts))
            nexts = np.where(left_out, index.firsts[(blocks + 1) % len(index.firsts)], np.iinfo(np.int64).max)

            def wanted(window: Window) -> tuple[Window, np.ndarray]:
                lows, highs = window.numbers.before(np.stack([np.maximum(firsts, np.append(0, stops[:-1])), stops]))
                positions, kept = ranges(lows, highs - lows), reading.reader.kept(window)
                return window, positions if kept is None else np.intersect1d(positions, kept, assume_unique=True)

            picks = map(wanted, reading.windows(firsts, stops, nexts))
            held, chunks = self.holder(columns), []
            for chunk in computed(reading.reader, self, picks, workers):
                held.add(chunk.columns)
                chunks.append(chunk._replace(columns={}))
            if not chunks:
                raise self._changed()
            inner = InnerRows(chunks)
            del chunks, chunk
            starts, ends = np.searchsorted(inner.numbers, [firsts, stops])
            items = offsets_of(inner.measures.clip(0))
            if not np.array_equal(items[ends] - items[starts], index.items[blocks]):
                raise self._changed()
            workers.clock.note_skipped(int(bad[blocks].sum()), first_fault)
            return self.rows(inner, held, Spans(starts, ends, index.states[blocks], index.table.rows[blocks]))

        return load

    def _changed(self) -> DataError:
        return DataError(
            f"The rows of {self} are not as they were when counted. A function must give the same for a row each time, "
            "and one that has changed needs a new key=."
        )

    def stream(self, size: int, columns: Sequence[str], most_bytes: int, workers: Workers) -> Iterator[Rows]:
        reader = WindowReader(self._prepared, self.inputs(columns), size, workers)
        chunks: list[Computed] = []
        first = state = 0  # of the rows in the chunks, the first that is not settled
        nothing = None  # whether that is what has come of the rows, once there are some
        for arrived in itertools.chain(self._arrivals(reader, most_bytes // 2, workers), [[]]):
            if not (chunks := chunks + arrived):
                break
            rows, done, state = self._settled(chunks, first, state, columns, final=not arrived)
            first, nothing = first + done, nothing is not False and not rows
            arrived.clear()
            while chunks and len(chunks[0].numbers) <= first:
                first -= len(chunks.pop(0).numbers)
            while rows:
                yield rows.pop()
        if nothing and self.if_nothing:
            warn(self.if_nothing)

    def _settled(
        self, chunks: list[Computed], first: int, state: int, columns: Sequence[str], *, final: bool
    ) -> tuple[list[Rows], int, int]:
        """The rows, if any, that are settled from `first` on; how many inner rows that is; and the state after them."""
        inner = InnerRows(chunks)
        outputs, reach, states, done = self.tally(inner.measures[first:], state, final)
        if not (count := outputs[:done].sum()):
            return [], done, int(states[done])
        held, stop = self.holder(columns), first + reach[np.flatnonzero(outputs[:done])[-1]]
        for chunk in chunks:
            held.add(chunk.columns)
        return [self.rows(inner, held, Spans(*np.array([[first], [stop], [state], [count]])))], done, int(states[done])

    def _arrivals(self, reader: WindowReader, most_bytes: int, workers: Workers) -> Iterator[list[Computed]]:
        """All the inner rows, in lists of one or more chunks."""
        sizes, first_fault = growing(most_bytes), ""
        for window in reader.stream(most_bytes):
            chunks, room = [], next(sizes)
            for chunk in computed(reader, self, [(window, reader.positions(window))], workers):
                if chunk.first_fault and not first_fault:
                    warn(f"Skipping bad rows. The first: {(first_fault := chunk.first_fault())}")
                workers.clock.note_skipped(int((chunk.measures == BAD).sum()), first_fault)
                chunks.append(chunk)
                if (room := room - _ROW_BYTES * len(chunk.numbers) - sum(c.nbytes for c in chunk.columns.values())) < 0:
                    yield chunks
                    chunks, room = [], next(sizes)
            window = chunk = None  # type: ignore[assignment]
            if chunks:
                yield chunks
