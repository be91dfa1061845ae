"""From a position to the windows that one rank must read, and the rows it takes from each."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from feedframe.columns.sizes import Sizes
from feedframe.errors import SchemaError, warn
from feedframe.execute.preparing import prepare
from feedframe.execute.program import Window
from feedframe.execute.windows import WindowReader
from feedframe.expr.context import Occasion
from feedframe.feed.position import Position
from feedframe.feed.settings import Settings
from feedframe.order import shares, shuffle
from feedframe.order.blocks import block_size, window_bytes
from feedframe.order.shares import Intervals, Leg, Work
from feedframe.plan import Plan
from feedframe.sources.reads import STREAM_BYTES, consecutive, growing
from feedframe.workers import Workers

_SPARE_BYTES = 48 << 20


class EpochStart(NamedTuple):
    position: Position  # its last leg is the one being run
    work: Work | None  # None: all the rows, however many the filters leave


class Picks(NamedTuple):
    window: Window
    positions: np.ndarray
    weights: Sizes  # of those rows, in that order


class EpochEnd(NamedTuple):
    pass


class Schedule:
    """Making one runs the long passes (index, filter count), so that the caller's thread can be interrupted."""

    def __init__(
        self,
        plan: Plan,
        settings: Settings,
        shard: tuple[int, int],
        start: Position,
        workers: Workers,
        warn: Callable[[str], None],
    ) -> None:
        self._settings, self._warn, self._told_of_memory = settings, warn, False
        self._rank, world_size = shard
        self._leg = Leg(world_size, settings.size, settings.last, 0)
        self._start = start.entering(self._leg)
        self._window_bytes, size = window_bytes(settings.buffer), block_size(settings.buffer)
        counted = world_size > 1 or bool(start.legs)
        prepared = prepare(plan, workers, counted=counted)
        self.reader = WindowReader(prepared, list(plan.schema), size, workers)
        self._kept_before: np.ndarray | None = None  # (blocks + 1,): how many of the plan's rows lie before each
        if settings.shuffle or counted:
            self._table = self.reader.table
        if counted:
            first_rows = self._table.first_rows
            self._kept_before = first_rows if prepared.selection is None else prepared.selection.kept_before(first_rows)

    def __iter__(self) -> Iterator[EpochStart | Picks | EpochEnd]:
        position, settings = self._start, self._settings
        for _ in itertools.count() if settings.epochs is None else range(max(1, settings.epochs - position.lap)):
            work = None
            if self._kept_before is not None:
                work = shares.work_of(int(self._kept_before[-1]), position.legs, self._rank)
            yield EpochStart(position, work)
            rows = 0
            for window, positions in self._shuffled(position, work) if settings.shuffle else self._in_order(work):
                rows += len(positions)
                self._check_memory(window)
                weights = self.reader.program.weights(window)
                weights = weights[positions] if isinstance(weights, np.ndarray) else weights
                yield Picks(window._replace(occasion=Occasion(settings.seed, position.epoch)), positions, weights)
                del window, positions, weights
            least = settings.size if settings.last == "drop" else 1
            empty = not (work.full_batches or work.tail) if work else rows < least
            if empty and settings.epochs is None and not position.steps:
                raise SchemaError("An epoch has no batches, so epochs=None would loop for ever.")
            yield EpochEnd()
            position = position.after(0, finished=True).onward(settings.epochs).entering(self._leg)

    def _shuffled(self, position: Position, work: Work | None) -> Iterator[tuple[Window, np.ndarray]]:
        table = self._table
        before = table.first_rows if self._kept_before is None else self._kept_before
        ranks = position.legs[0].world_size
        epoch = shuffle.EpochOrder(table, before, self._window_bytes, self._settings.seed, position.epoch, ranks)
        for plan in epoch.windows([(0, int(before[-1]))] if work is None else work.intervals):
            self._check_mixing(plan)
            window = self.reader.load(plan.blocks)
            positions = shuffle.shuffled_positions(plan, table, self.reader.kept(window))
            yield window, positions if work is None else _within(positions, plan.start, work.intervals)
            del window, positions

    def _in_order(self, work: Work | None) -> Iterator[tuple[Window, np.ndarray]]:
        most_bytes = min(self._window_bytes, STREAM_BYTES)
        if work is None or self._kept_before is None:
            yield from ((window, self.reader.positions(window)) for window in self.reader.stream(most_bytes))
            return
        before, sizes = self._kept_before, growing(most_bytes)
        for low, high in work.intervals:
            first, last = int(np.searchsorted(before, low, "right")) - 1, int(np.searchsorted(before, high))
            for blocks in consecutive(self._table, first, last, sizes):
                if before[blocks[-1] + 1] > before[blocks[0]]:
                    window = self.reader.load(blocks)
                    yield window, _within(self.reader.positions(window), int(before[blocks[0]]), [(low, high)])
                    del window

    def _check_memory(self, window: Window) -> None:
        buffer, held = self._settings.buffer, window.rows.nbytes
        if 2 * held > buffer + _SPARE_BYTES and not self._told_of_memory:  # a third is in pieces as it is read
            self._told_of_memory = True
            warn(
                f"Reading takes about {(3 * held + buffer // 5) >> 20:,} MiB, more than the buffer: "
                f"{window.rows.count:,} rows from {window.rows.locate(0)} on take {held >> 20:,} MiB, and have to be "
                "read together. The cause is large HDF5 chunks or Parquet row groups, or rows of very uneven size. "
                "Write the data in smaller chunks (feedframe convert IN OUT does), or allow for that much memory."
            )

    def _check_mixing(self, window: shuffle.WindowPlan) -> None:
        if shuffle.mixes_poorly(window, self._table):
            places = shuffle.places_in(window, self._table)
            self._warn(
                f"Each batch draws on only {places} {'place' if places == 1 else 'places'} in the data, because "
                "compressed files, Parquet row groups and HDF5 chunks can only be read from their start. If the rows "
                "are sorted, batches will be poorly mixed. Raise buffer=, or rewrite the data uncompressed, in more "
                "files or in random order: feedframe convert --shuffle IN OUT"
            )


def _within(positions: np.ndarray, start: int, intervals: Intervals) -> np.ndarray:
    """Of rows that have the places from `start` on in the epoch's sequence, those in the intervals."""
    parts = [positions[max(0, low - start) : high - start] for low, high in intervals if high > start]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)
