"""Passes over all of a plan's rows, in stored order."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator, Sequence
from functools import partial
from typing import TypeVar

import numpy as np

from feedframe import cache
from feedframe.columns import rows as column_rows
from feedframe.columns.parts import Columns
from feedframe.errors import Location, warn
from feedframe.order.blocks import DEFAULT_BLOCK_SIZE
from feedframe.plan.reading import Chunk, Reading, Window
from feedframe.plan.selection import Selection, SelectionBuilder
from feedframe.plan.steps import Limit, Plan, WithIndex
from feedframe.progress import Progress
from feedframe.schema import type_of
from feedframe.sources.reads import STREAM_BYTES
from feedframe.workers import Workers

T = TypeVar("T")


def prepare(plan: Plan, workers: Workers) -> None:
    """Works out, once, what steps need to know about the rows before them."""
    plan.source.prepare(workers)
    for number, step in enumerate(plan.steps):
        if isinstance(step, Limit) and step.stop is None:
            step.stop = _stop_after(plan.upto(number), step.rows, workers)
        elif isinstance(step, WithIndex):
            _select(plan.upto(number), workers)


def _stop_after(plan: Plan, rows: int, workers: Workers) -> int:
    """The stored row before which the plan gives `rows` rows, or all it has."""
    if plan.last_filter is None or rows == 0:
        return rows
    reading, stop = Reading(plan, [], DEFAULT_BLOCK_SIZE, workers), 0
    for window in reading.stream(STREAM_BYTES):
        positions = reading.positions(window)
        if len(positions) >= rows:
            return stop + int(positions[rows - 1]) + 1
        rows, stop = rows - len(positions), stop + len(window.numbers)
    return stop


def _select(plan: Plan, workers: Workers) -> Selection | None:
    if plan.last_filter is None:
        return None
    plan = plan.upto(plan.last_filter + 1)

    def build() -> bytes:
        reading, builder = Reading(plan, [], DEFAULT_BLOCK_SIZE, workers), SelectionBuilder()
        with Progress("Filtering") as bar, column_rows.reusing_memory(STREAM_BYTES):
            for window in reading.stream(STREAM_BYTES):
                mask = np.zeros(len(window.numbers), bool)
                mask[reading.positions(window)] = True
                builder.add(mask)
                bar.advance(len(mask))
        return builder.finish()

    if plan.steps[-1].selection is None:
        key = plan.cache_key()
        plan.steps[-1].selection = Selection(
            cache.cached(f"filter-{key}", build, workers.check_open) if key else build()
        )
    return plan.steps[-1].selection


def selection(plan: Plan, workers: Workers) -> Selection | None:
    """The stored rows that the plan's filters keep, found by one pass over their columns; None with no filter."""
    prepare(plan, workers)
    return _select(plan, workers)


def kept_before_blocks(plan: Plan, block_size: int, workers: Workers) -> np.ndarray:
    """(blocks + 1,): how many of the plan's rows lie before each block. The last is their number."""
    kept = selection(plan, workers)
    first_rows = Reading(plan, [], block_size, workers).table.first_rows
    return first_rows if kept is None else kept.kept_before(first_rows)


def count(plan: Plan, workers: Workers, block_size: int = DEFAULT_BLOCK_SIZE) -> int:
    kept = selection(plan, workers)
    reading = Reading(plan, [], block_size, workers)
    if plan.stop is not None:  # the rest of the data need not be indexed
        return sum(len(reading.positions(window)) for window in reading.stream(STREAM_BYTES))
    return int(reading.table.first_rows[-1]) if kept is None else kept.count()


def locate(plan: Plan, index: int, workers: Workers) -> Location:
    kept = selection(plan, workers)
    row = index if kept is None else kept.row_of(index)
    reading = Reading(plan, [], DEFAULT_BLOCK_SIZE, workers)
    block = int(np.searchsorted(reading.table.first_rows, row, "right")) - 1
    return reading.load(np.array([block])).rows.locate(row - int(reading.table.first_rows[block]))


def scan(
    plan: Plan,
    names: Sequence[str],
    work: Callable[[Columns, int], T],
    *,
    title: str = "Reading",
    threads: int | None = None,
    windows: Callable[[Reading], Iterator[Window]] = lambda reading: reading.stream(STREAM_BYTES),
) -> Generator[T, None, None]:
    """work(columns, rows) for each chunk, on worker threads, in order. The chunks do not depend on `threads`.

    `work` may raise BadRows, which become an error that names the file.
    """
    for name in names:
        type_of(plan.schema, name)
    skipped, first_reason = 0, ""
    with Workers(threads) as workers, Progress(title) as bar, column_rows.reusing_memory(STREAM_BYTES):
        prepare(plan, workers)
        reading = Reading(plan, names, DEFAULT_BLOCK_SIZE, workers)

        def tasks() -> Iterator[Callable[[], Chunk]]:
            for window in windows(reading):
                for positions in reading.program.slices(window, reading.positions(window)):
                    yield partial(reading.program.run, window, positions, lambda *chunk: {"": work(*chunk)})

        for chunk in workers.stream(lambda task: task(), tasks()):
            if chunk.skipped:
                skipped, first_reason = skipped + len(chunk.skipped.slots), first_reason or chunk.skipped.first_reason
            bar.advance(chunk.rows)
            yield chunk.columns[""]
    if skipped:
        warn(f"Skipped {skipped:,} bad {'row' if skipped == 1 else 'rows'}. The first: {first_reason}")


def gather(plan: Plan, check: Callable[[Columns], object] = lambda columns: None) -> tuple[Columns, int]:
    """Every column, whole, and the number of rows."""
    pieces: dict[str, list[object]] = {name: [] for name in plan.schema}
    total = 0
    for _, columns, rows in scan(plan, list(pieces), lambda columns, rows: (check(columns), columns, rows)):
        total += rows
        for name, column in columns.items():
            pieces[name].append(column)
    schema = plan.schema
    return {
        name: column_rows.concat(pieces.pop(name) or [column_rows.zeros(schema[name], 0)]) for name in schema
    }, total
