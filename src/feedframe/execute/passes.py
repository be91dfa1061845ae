"""Passes over all of a plan's rows, in stored order."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator, Sequence
from functools import partial
from typing import TypeVar

import numpy as np

from feedframe.columns import rows as column_rows
from feedframe.columns.parts import Columns
from feedframe.errors import Location, warn
from feedframe.execute.prepared import Prepared
from feedframe.execute.preparing import prepare
from feedframe.execute.program import Chunk
from feedframe.execute.windows import WindowReader
from feedframe.order.blocks import DEFAULT_BLOCK_SIZE
from feedframe.plan import Plan
from feedframe.progress import Progress
from feedframe.schema import type_of
from feedframe.sources.reads import STREAM_BYTES, consecutive, growing
from feedframe.workers import Workers

T = TypeVar("T")


def count(plan: Plan, workers: Workers, block_size: int | None = None) -> int:
    prepared = prepare(plan, workers, counted=True, size=block_size)
    reader = WindowReader(prepared, [], block_size or DEFAULT_BLOCK_SIZE, workers)
    if prepared.stop is not None:  # the rest of the data need not be indexed
        with workers.clock.counting():
            return sum(len(reader.positions(window)) for window in reader.stream(STREAM_BYTES))
    return int(reader.table.first_rows[-1]) if prepared.selection is None else prepared.selection.count()


def locate(plan: Plan, index: int, workers: Workers) -> Location:
    prepared = prepare(plan, workers, counted=True)
    row = index if prepared.selection is None else prepared.selection.row_of(index)
    reader = WindowReader(prepared, [], DEFAULT_BLOCK_SIZE, workers)
    block = int(np.searchsorted(reader.table.first_rows, row, "right")) - 1
    return reader.load(np.array([block])).rows.locate(row - int(reader.table.first_rows[block]))


def scan(
    plan: Plan | Prepared,
    names: Sequence[str],
    work: Callable[[Columns, int], T],
    *,
    title: str = "Reading",
    threads: int | None = None,
    blocks: range | None = None,
) -> Generator[T, None, None]:
    """work(columns, rows) for each chunk, on worker threads, in order. The chunks do not depend on `threads`.

    `work` may raise BadRows, which become an error that names the file. With `blocks`, only those are read.
    """
    for name in names:
        type_of((plan if isinstance(plan, Plan) else plan.plan).schema, name)
    skipped, first_reason = 0, ""
    with Workers(threads) as workers, Progress(title) as bar, column_rows.reusing_memory(STREAM_BYTES):
        prepared = prepare(plan, workers) if isinstance(plan, Plan) else plan
        reader = WindowReader(prepared, names, DEFAULT_BLOCK_SIZE, workers)
        if blocks is None:
            windows = reader.stream(STREAM_BYTES)
        else:
            windows = map(reader.load, consecutive(reader.table, blocks.start, blocks.stop, growing(STREAM_BYTES)))

        def tasks() -> Iterator[Callable[[], Chunk[T]]]:
            for window in windows:
                for positions in reader.program.slices(window, reader.positions(window)):
                    yield partial(reader.program.chunk, window, positions, lambda c, sound: work(c, len(sound)))

        for chunk in workers.stream(lambda task: task(), tasks()):
            if chunk.skipped:
                skipped, first_reason = skipped + len(chunk.skipped.slots), first_reason or chunk.skipped.reasons[0]()
            bar.advance(chunk.rows)
            yield chunk.value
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
