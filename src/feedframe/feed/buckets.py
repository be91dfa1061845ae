"""Batches of rows that are alike in length. A pool is computed once, held, and dealt as `order/pools.py` says."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NoReturn, TypeVar

import numpy as np

from feedframe.columns import batches
from feedframe.columns import rows as column_rows
from feedframe.columns.parts import Columns, to_parts
from feedframe.columns.sizes import Sizes, row_sizes
from feedframe.execute.program import Chunk, Skipped, Window, join_chunks, weighed_slices
from feedframe.expr.binding import Evaluator, bind
from feedframe.expr.context import Occasion, RowContext
from feedframe.feed.position import Position
from feedframe.feed.sequence import Picks, RowSequence
from feedframe.feed.settings import Settings
from feedframe.order import pools
from feedframe.order.shares import Intervals
from feedframe.plan import Plan
from feedframe.sources.contract import Rows
from feedframe.sources.reads import RowNumbers
from feedframe.workers import Workers

T = TypeVar("T")

Keyed = tuple[Chunk[Columns], np.ndarray]  # rows, and the keys of those that are sound


class Bucketed(RowSequence):
    def __init__(self, inner: RowSequence, plan: Plan, settings: Settings, workers: Workers) -> None:
        self._inner, self._plan, self._settings, self._workers = inner, plan, settings, workers
        (self._key,) = bind([settings.bucket_by], plan.schema)
        self._evaluate = Evaluator([self._key])
        self.rows, self.program = inner.rows, _FromPools()

    def picks(self, position: Position, intervals: Intervals | None) -> Iterator[Picks]:
        settings, leg = self._settings, position.legs[0]
        if intervals is None or self.rows is None:
            full, wide = pools.POOL_BATCHES * leg.size, None
            coming: Iterator[pools.Pool] = (pools.Pool(n * full, (n + 1) * full, n) for n in itertools.count())
        else:
            coming = pools.pools_in(wide := pools.widened(intervals, self.rows, leg), self.rows, leg)
        draw = (settings.seed, position.epoch) if settings.shuffle else (0, 0)
        tasks = self._tasks(self._inner.picks(position, wide), coming)
        wanted = deque(intervals or [])
        for pool, pieces in _by_pool(self._workers.stream(lambda task: task(), tasks)):
            keys, held = np.concatenate([keys for _, keys in pieces]), _Pool(join_chunks([c for c, _ in pieces]))
            pieces.clear()
            if pool.number is None:
                order = np.arange(held.count)
            else:
                order = pools.regrouped(keys, held.places >= 0, leg.size, (*draw, pool.number))
            positions = order if intervals is None else _take_wanted(order, pool, wanted)
            sizes = held.sizes()
            window = Window(held, RowNumbers([0], [held.count]))
            yield Picks(window, positions, sizes[positions] if isinstance(sizes, np.ndarray) else sizes)
            del window, held

    def _tasks(
        self, picks: Iterator[Picks], coming: Iterator[pools.Pool]
    ) -> Iterator[Callable[[], tuple[pools.Pool, Keyed]]]:
        room, most_rows = 0, self._settings.size if self._plan.calls_user else None  # as map_batches is promised
        for window, positions, weights in picks:
            for rows in weighed_slices(positions, weights):
                while len(rows):
                    if not room:
                        pool = next(coming)
                        room = pool.stop - pool.start
                    count = min(room, most_rows or room, len(rows))
                    yield partial(self._compute, pool, window, rows[:count])
                    rows, room = rows[count:], room - count
            del window, positions, weights

    def _compute(self, pool: pools.Pool, window: Window, positions: np.ndarray) -> tuple[pools.Pool, Keyed]:
        def with_keys(columns: Columns, sound: np.ndarray) -> tuple[Columns, np.ndarray]:
            batches.refuse_null_integers(columns, self._plan.schema)
            numbers = partial(window.numbers.at, sound)
            (answers,) = self._evaluate(columns, RowContext(len(sound), window.occasion, numbers, numbers))
            parts = to_parts(answers, self._key.type)
            return columns, parts.values if parts.known is None else parts.values * parts.known

        (columns, keys), rows, skipped = self._inner.program.chunk(window, positions, with_keys)
        return pool, (Chunk(columns, rows, skipped), keys)


def _by_pool(computed: Iterator[tuple[pools.Pool, Keyed]]) -> Iterator[tuple[pools.Pool, list[Keyed]]]:
    """Each as soon as it is whole. Of rows that were not counted, the last is short."""
    pieces: list[Keyed] = []
    for pool, piece in computed:
        pieces.append(piece)
        if sum(chunk.slots for chunk, _ in pieces) == pool.stop - pool.start:
            yield pool, pieces
            pieces = []
    if pieces:
        yield pool, pieces


def _take_wanted(order: np.ndarray, pool: pools.Pool, wanted: deque[tuple[int, int]]) -> np.ndarray:
    """It drops the intervals that end in the pool."""
    overlapping = list(itertools.takewhile(lambda interval: interval[0] < pool.stop, wanted))
    while wanted and wanted[0][1] <= pool.stop:
        wanted.popleft()
    return np.concatenate([order[max(0, low - pool.start) : high - pool.start] for low, high in overlapping])


class _Pool(Rows):
    """Rows that are computed already, and those that were skipped in their slots."""

    def __init__(self, chunk: Chunk[Columns]) -> None:
        self._columns, self.count = chunk.value, chunk.slots
        self.nbytes = sum(column.nbytes for column in chunk.value.values())
        self.reasons = dict(zip(chunk.skipped.slots.tolist(), chunk.skipped.reasons)) if chunk.skipped else {}
        self.places = np.full(self.count, -1)  # in the columns
        self.places[np.delete(np.arange(self.count), list(self.reasons))] = np.arange(chunk.rows)

    def sizes(self) -> Sizes:
        sizes = row_sizes(self._columns.values()) + 16
        return np.append(sizes, 16)[self.places] if isinstance(sizes, np.ndarray) else sizes

    def take(self, positions: np.ndarray, columns: Sequence[str] = (), occasion: Occasion | None = None) -> Columns:
        return column_rows.take(self._columns, self.places[positions])

    def locator(self, positions: np.ndarray) -> NoReturn:
        raise NotImplementedError("Faults are found, and located, as a pool is computed.")


class _FromPools:
    def chunk(self, window: Window, positions: np.ndarray, finish: Callable[[Columns, np.ndarray], T]) -> Chunk[T]:
        pool = window.rows
        assert isinstance(pool, _Pool)
        slots = np.flatnonzero(pool.places[positions] < 0)
        sound, reasons = np.delete(positions, slots), [pool.reasons[row] for row in positions[slots].tolist()]
        return Chunk(finish(pool.take(sound), sound), len(sound), Skipped(slots, reasons) if reasons else None)
