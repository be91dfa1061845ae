"""A frame as a sequence: the windows that hold some intervals of its epoch, and the rows to take from each."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from feedframe.digest import digest
from feedframe.execute import passes
from feedframe.execute.preparing import Verdicts, prepare
from feedframe.execute.program import Window
from feedframe.execute.windows import WindowReader
from feedframe.expr.context import Occasion
from feedframe.feed.cautions import Cautions
from feedframe.feed.position import Position
from feedframe.feed.sequence import Dataset, Picks, RowSequence
from feedframe.feed.settings import Settings
from feedframe.feed.state import check_blocks
from feedframe.order import shuffle
from feedframe.order.blocks import BlockTable, block_size, window_bytes
from feedframe.order.shares import Intervals
from feedframe.plan import Plan
from feedframe.sources.reads import STREAM_BYTES, consecutive, growing
from feedframe.workers import Workers


def table_digest(table: BlockTable) -> str:
    return digest(table.rows, table.nbytes, table.continues, table.lanes if table.continues.any() else None)


class FrameDataset(Dataset):
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._digests: dict[int, str] = {}  # of its tables, by buffer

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

    def as_released(self) -> Dataset:
        source = self.plan.source.as_released()
        return self if source is self.plan.source else _AsReleased(Plan(source, self.plan.steps))

    def _blocks(self, buffer: int, workers: Workers) -> str:
        if buffer not in self._digests:
            self._digests[buffer] = table_digest(prepare(self.plan, workers).block_table(block_size(buffer), workers))
        return self._digests[buffer]

    def progress(self, position: Position, settings: Settings, workers: Workers) -> dict[str, Any]:
        return {"blocks": self._blocks(settings.buffer, workers)} if settings.shuffle and position.steps else {}

    def resumed(self, state: Mapping[str, Any], position: Position, settings: Settings, workers: Workers) -> Dataset:
        check_blocks(state, lambda: self._blocks(settings.buffer, workers))
        return self


class _AsReleased(FrameDataset):
    """Its states keep the identity that it was resumed from, and so its order."""

    @cached_property
    def _identity(self) -> dict[str, Any]:
        return super().identity()

    def identity(self) -> dict[str, Any]:
        return self._identity

    def progress(self, position: Position, settings: Settings, workers: Workers) -> dict[str, Any]:
        return self._identity | super().progress(position, settings, workers)


class FrameSequence(RowSequence):
    def __init__(
        self, plan: Plan, settings: Settings, workers: Workers, warn: Callable[[str], None], *, counted: bool
    ) -> None:
        self._settings, self._cautions = settings, Cautions(settings.buffer, warn)
        self._window_bytes, size = window_bytes(settings.buffer), block_size(settings.buffer)
        prepared = prepare(plan, workers, counted=counted, size=size)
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
            self._cautions.of_memory([window.rows])
            weights = self._reader.program.weights(window)
            weights = weights[positions] if isinstance(weights, np.ndarray) else weights
            yield Picks(window._replace(occasion=Occasion(settings.seed, position.epoch)), positions, weights)
            del window, positions, weights

    def _shuffled(self, position: Position, intervals: Intervals | None) -> Iterator[tuple[Window, np.ndarray]]:
        table = self._table
        before = table.first_rows if self._kept_before is None else self._kept_before
        ranks = position.legs[0].world_size
        epoch = shuffle.EpochOrder(table, before, self._window_bytes, self._settings.seed, position.epoch, ranks)
        verdicts = Verdicts(self._reader.prepared, table)
        for plan in epoch.windows([(0, int(before[-1]))] if intervals is None else intervals):
            if shuffle.mixes_poorly(plan, table):
                episodes = self._reader.prepared.plan.source.traits.has_episodes and not table.continues.any()
                (self._cautions.of_episodes if episodes else self._cautions.of_mixing)(shuffle.places_in(plan, table))
            window = self._reader.load(plan.blocks)
            verdicts.add(plan.blocks, kept := self._reader.kept(window))
            positions = shuffle.shuffled_positions(plan, table, kept)
            yield window, positions if intervals is None else _within(positions, plan.start, intervals)
            del window, kept, positions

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


def _within(positions: np.ndarray, start: int, intervals: Intervals) -> np.ndarray:
    """Of rows that have the places from `start` on in the epoch's sequence, those in the intervals."""
    parts = [positions[max(0, low - start) : high - start] for low, high in intervals if high > start]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)
