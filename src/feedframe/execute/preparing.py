"""The passes that come before reading: where each limit stops, and which rows the filters keep."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from feedframe import cache
from feedframe.columns.rows import reusing_memory
from feedframe.digest import digest
from feedframe.execute.prepared import Prepared
from feedframe.execute.program import Window
from feedframe.execute.selection import Selection, SelectionBuilder, empty_bitmap, mark
from feedframe.execute.sweeps import Sweep
from feedframe.execute.windows import WindowReader
from feedframe.order.blocks import DEFAULT_BLOCK_SIZE, BlockTable
from feedframe.plan import Plan
from feedframe.plan.steps import Step
from feedframe.progress import Progress
from feedframe.sources.reads import STREAM_BYTES, RowNumbers
from feedframe.workers import Workers


class _Found(NamedTuple):
    selection: Selection
    stop: float  # the stored row up to which it is known


# A step belongs to one plan and to those that extend it, so they share what was found for as long as it lives.
_STOPS: WeakKeyDictionary[Step, int] = WeakKeyDictionary()
_SELECTIONS: WeakKeyDictionary[Step, _Found] = WeakKeyDictionary()


def prepare(plan: Plan, workers: Workers, *, counted: bool = False, size: int | None = None) -> Prepared:
    """Runs only the passes that the steps need; with `counted`, also the one that `Prepared.selection` does.

    Limits come first, so that the other passes end where they do. `size` is that of the blocks that will be read, if
    any: the passes use the same index, and find the same with any.
    """
    prepared = Prepared(replace(plan, source=plan.source.prepare(workers)))
    for number, step in enumerate(plan.steps):
        if step.most_rows is not None:
            if step not in _STOPS:
                _STOPS[step] = _stop_after(prepared.upto(number), step.most_rows, workers)
            prepared = replace(prepared, stops={**prepared.stops, number: _STOPS[step]})
    if prepared.stop is not None:
        prepared = replace(prepared, plan=replace(plan, source=prepared.plan.source.until(prepared.stop)))
    prepared = _counting(prepared, len(plan.steps), workers, size)
    return _selecting(prepared, plan.last_filter, workers, size) if counted else prepared


def _reach(prepared: Prepared) -> float:
    return math.inf if prepared.stop is None else prepared.stop


def _counting(prepared: Prepared, steps: int, workers: Workers, size: int | None = None) -> Prepared:
    """With what is known already, and what those of the first `steps` that count rows need."""
    plan = prepared.plan
    found = {number: _SELECTIONS[step] for number, step in enumerate(plan.steps) if step in _SELECTIONS}
    known = {number: each.selection for number, each in found.items() if each.stop >= _reach(prepared)}
    prepared = replace(prepared, selections=known)
    for number, step in enumerate(plan.steps[:steps]):
        if step.counts_rows:
            prepared = _selecting(prepared, plan.upto(number).last_filter, workers, size)
    return prepared


def _sift(prepared: Prepared, workers: Workers, most_kept: float = math.inf) -> tuple[bytes, int]:
    """The bitmap of the rows that are kept, and the stored row where it ends: at the plan's end or `most_kept`."""
    reader, builder, stop = WindowReader(prepared, [], DEFAULT_BLOCK_SIZE, workers), SelectionBuilder(), 0
    with Progress("Filtering") as bar, reusing_memory(STREAM_BYTES), workers.clock.counting():
        for window in reader.stream(STREAM_BYTES):
            positions, mask = reader.positions(window), np.zeros(len(window.numbers), bool)
            mask[positions] = True
            if enough := len(positions) >= most_kept:
                mask = mask[: positions[int(most_kept) - 1] + 1]
            builder.add(mask)
            bar.advance(len(mask))
            stop, most_kept = stop + len(mask), most_kept - len(positions)
            if enough:
                break
    return builder.finish(), stop


def _sift_windows(reader: WindowReader, windows: Iterator[Window]) -> bytes:
    builder = SelectionBuilder()
    for window in windows:
        mask = np.zeros(len(window.numbers), bool)
        mask[reader.positions(window)] = True
        builder.add(mask)
        del window
    return builder.finish()


def _sift_partitions(prepared: Prepared, key: str | None, size: int, workers: Workers) -> bytes:
    new_reader = partial(WindowReader, prepared, [], size, workers)
    sweep = Sweep(prepared.block_table(size, workers), new_reader, STREAM_BYTES // 2, workers)
    bitmaps: dict[int, bytes] = {}

    def build() -> bytes:
        builder = SelectionBuilder()
        with reusing_memory(STREAM_BYTES), workers.clock.counting():
            sweep.run("Filtering", key if is_cut else None, _sift_windows, bitmaps.__setitem__)
        for partition, rows in enumerate(sweep.rows):
            builder.extend(bitmaps.pop(partition), len(rows))
        return builder.finish()

    if not (is_cut := len(sweep.rows) > 1):
        return cache.cached(key, build, workers.check_open) if key else build()
    bitmap = build()
    if key:  # whole too, for one request and any size of block
        cache.try_cached(key, lambda: bitmap)
    return bitmap


def _bitmap(prepared: Prepared, size: int | None, workers: Workers) -> bytes:
    def from_the_front() -> bytes:
        return _sift(prepared, workers)[0]

    key = (plan_key := prepared.plan.cache_key()) and f"filter-{digest(plan_key, prepared.stop)}"
    # Partitions need the index. That is wasted past a limit, and on a single file that is only being counted.
    if prepared.stop is not None or len(prepared.plan.source.traits.files) < (1 if size else 2):
        return cache.cached(key, from_the_front, workers.check_open) if key else from_the_front()
    return (key and cache.look_up(key)) or _sift_partitions(prepared, key, size or DEFAULT_BLOCK_SIZE, workers)


def _stop_after(prepared: Prepared, rows: int, workers: Workers) -> int:
    """The stored row before which the plan gives `rows` rows, or all it has."""
    if (last := prepared.plan.last_filter) is None or rows == 0:
        return rows
    bitmap, stop = _sift(_counting(prepared, last + 1, workers), workers, rows)
    _remember(prepared.plan.steps[last], _Found(Selection(bitmap), stop))
    return stop


def _remember(step: Step, found: _Found) -> None:
    if step not in _SELECTIONS or _SELECTIONS[step].stop < found.stop:
        _SELECTIONS[step] = found


class Verdicts:
    """Notes what the filters keep as an epoch goes by. Once it has seen every block, they need not run again."""

    def __init__(self, prepared: Prepared, table: BlockTable) -> None:
        last = prepared.plan.last_filter
        head = None if last is None or last in prepared.selections else prepared.plan.upto(last + 1)
        self._step = head.steps[-1] if head and head.cache_key() else None  # without a key, rows could change unseen
        self._table, self._stop, self._unseen = table, _reach(prepared), table.rows > 0
        self._bitmap = empty_bitmap(int(table.first_rows[-1]) if self._step else 0)

    def add(self, blocks: np.ndarray, kept: np.ndarray | None) -> None:
        if self._step is None:
            return
        numbers = RowNumbers.of(self._table, blocks).all()
        mark(self._bitmap, numbers if kept is None else numbers[kept])
        self._unseen[blocks] = False
        if not self._unseen.any():
            _remember(self._step, _Found(Selection(self._bitmap.tobytes()), self._stop))


def _selecting(prepared: Prepared, number: int | None, workers: Workers, size: int | None) -> Prepared:
    """With the rows that are left after that step, as far as the whole plan reads."""
    if number is None or number in prepared.selections:
        return prepared
    head = replace(prepared.upto(number + 1), stops=prepared.stops)
    _remember(head.plan.steps[-1], found := _Found(Selection(_bitmap(head, size, workers)), _reach(head)))
    return replace(prepared, selections={**prepared.selections, number: found.selection})
