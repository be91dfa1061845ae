"""A frame as a sequence: the windows that hold some intervals of its epoch, and the rows to take from each."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from feedframe.digest import digest
from feedframe.errors import warn
from feedframe.execute import passes
from feedframe.execute.preparing import prepare
from feedframe.execute.program import Window
from feedframe.execute.windows import WindowReader
from feedframe.expr.context import Occasion
from feedframe.feed.position import Position
from feedframe.feed.sequence import Dataset, Picks, RowSequence
from feedframe.feed.settings import Settings
from feedframe.order import shuffle
from feedframe.order.blocks import block_size, window_bytes
from feedframe.order.shares import Intervals
from feedframe.plan import Plan
from feedframe.sources.reads import STREAM_BYTES, consecutive, growing
from feedframe.workers import Workers

_SPARE_BYTES = 48 << 20


class FrameDataset(Dataset):
    def __init__(self, plan: Plan) -> None:
        self.plan = plan

    def __repr__(self) -> str:
        return repr(self.plan.source)

    def count(self, buffer: int, workers: Workers) -> int:
        return passes.count(self.plan, workers, block_size(buffer))

    def sequence(
        self, settings: Settings, workers: Workers, warn: Callable[[str], None], *, counted: bool
    ) -> RowSequence:
        return FrameSequence(self.plan, settings, workers, warn, counted=counted)

    def identity(self) -> dict[str, Any]:
        return {"data": self.plan.source.fingerprint(), "plan": self.plan.fingerprint()}

    def blocks(self, buffer: int, workers: Workers) -> str:
        table = prepare(self.plan, workers).block_table(block_size(buffer), workers)
        return digest(table.rows, table.nbytes, table.continues, table.lanes if table.continues.any() else None)


class FrameSequence(RowSequence):
    def __init__(
        self, plan: Plan, settings: Settings, workers: Workers, warn: Callable[[str], None], *, counted: bool
    ) -> None:
        self._settings, self._warn, self._told_of_memory = settings, warn, False
        self._window_bytes, size = window_bytes(settings.buffer), block_size(settings.buffer)
        prepared = prepare(plan, workers, counted=counted)
        self._reader = WindowReader(prepared, list(plan.schema), size, workers)
        self.program, self.rows = self._reader.program, None
        self._kept_before: np.ndarray | None = None  # (blocks + 1,): how many of the plan's rows lie before each
        if settings.shuffle or counted:
            self._table = self._reader.table
        if counted:
            first_rows = self._table.first_rows
            self._kept_before = first_rows if prepared.selection is None else prepared.selection.kept_before(first_rows)
            self.rows = int(self._kept_before[-1])

    def picks(self, position: Position, intervals: Intervals | None) -> Iterator[Picks]:
        settings = self._settings
        for window, positions in self._shuffled(position, intervals) if settings.shuffle else self._in_order(intervals):
            self._check_memory(window)
            weights = self.program.weights(window)
            weights = weights[positions] if isinstance(weights, np.ndarray) else weights
            yield Picks(window._replace(occasion=Occasion(settings.seed, position.epoch)), positions, weights)
            del window, positions, weights

    def _shuffled(self, position: Position, intervals: Intervals | None) -> Iterator[tuple[Window, np.ndarray]]:
        table = self._table
        before = table.first_rows if self._kept_before is None else self._kept_before
        ranks = position.legs[0].world_size
        epoch = shuffle.EpochOrder(table, before, self._window_bytes, self._settings.seed, position.epoch, ranks)
        for plan in epoch.windows([(0, int(before[-1]))] if intervals is None else intervals):
            self._check_mixing(plan)
            window = self._reader.load(plan.blocks)
            positions = shuffle.shuffled_positions(plan, table, self._reader.kept(window))
            yield window, positions if intervals is None else _within(positions, plan.start, intervals)
            del window, positions

    def _in_order(self, intervals: Intervals | None) -> Iterator[tuple[Window, np.ndarray]]:
        most_bytes = min(self._window_bytes, STREAM_BYTES)
        if intervals is None or self._kept_before is None:
            yield from ((window, self._reader.positions(window)) for window in self._reader.stream(most_bytes))
            return
        before, sizes = self._kept_before, growing(most_bytes)
        for low, high in intervals:
            first, last = int(np.searchsorted(before, low, "right")) - 1, int(np.searchsorted(before, high))
            for blocks in consecutive(self._table, first, last, sizes):
                if before[blocks[-1] + 1] > before[blocks[0]]:
                    window = self._reader.load(blocks)
                    yield window, _within(self._reader.positions(window), int(before[blocks[0]]), [(low, high)])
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
