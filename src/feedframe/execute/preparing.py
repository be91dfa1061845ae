"""The passes that come before reading: where each limit stops, and which rows the filters keep."""

from __future__ import annotations

from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from feedframe import cache
from feedframe.columns.rows import reusing_memory
from feedframe.execute.prepared import Prepared
from feedframe.execute.selection import Selection, SelectionBuilder
from feedframe.execute.windows import WindowReader
from feedframe.order.blocks import DEFAULT_BLOCK_SIZE
from feedframe.plan import Plan
from feedframe.plan.steps import Step
from feedframe.progress import Progress
from feedframe.sources.reads import STREAM_BYTES
from feedframe.workers import Workers

# A step belongs to one plan and to those that extend it, so they share what was found for as long as it lives.
_STOPS: WeakKeyDictionary[Step, int] = WeakKeyDictionary()
_SELECTIONS: WeakKeyDictionary[Step, Selection] = WeakKeyDictionary()


def prepare(plan: Plan, workers: Workers, *, counted: bool = False) -> Prepared:
    """Runs only the passes that the steps need; with `counted`, also the one that `Prepared.selection` does."""
    known = {number: _SELECTIONS[step] for number, step in enumerate(plan.steps) if step in _SELECTIONS}
    prepared = Prepared(replace(plan, source=plan.source.prepare(workers)), {}, known)
    for number, step in enumerate(plan.steps):
        if step.counts_rows:
            prepared = _selecting(prepared, plan.upto(number).last_filter, workers)
        if step.most_rows is not None:
            if step not in _STOPS:
                _STOPS[step] = _stop_after(prepared.upto(number), step.most_rows, workers)
            prepared = replace(prepared, stops={**prepared.stops, number: _STOPS[step]})
    return _selecting(prepared, plan.last_filter, workers) if counted else prepared


def _stop_after(prepared: Prepared, rows: int, workers: Workers) -> int:
    """The stored row before which the plan gives `rows` rows, or all it has."""
    if prepared.plan.last_filter is None or rows == 0:
        return rows
    reader, stop = WindowReader(prepared, [], DEFAULT_BLOCK_SIZE, workers), 0
    for window in reader.stream(STREAM_BYTES):
        positions = reader.positions(window)
        if len(positions) >= rows:
            return stop + int(positions[rows - 1]) + 1
        rows, stop = rows - len(positions), stop + len(window.numbers)
    return stop


def _selecting(prepared: Prepared, number: int | None, workers: Workers) -> Prepared:
    """With the rows that are left after that step."""
    if number is None or number in prepared.selections:
        return prepared
    head = prepared.upto(number + 1)

    def build() -> bytes:
        reader, builder = WindowReader(head, [], DEFAULT_BLOCK_SIZE, workers), SelectionBuilder()
        with Progress("Filtering") as bar, reusing_memory(STREAM_BYTES):
            for window in reader.stream(STREAM_BYTES):
                mask = np.zeros(len(window.numbers), bool)
                mask[reader.positions(window)] = True
                builder.add(mask)
                bar.advance(len(mask))
        return builder.finish()

    key = head.plan.cache_key()
    selection = Selection(cache.cached(f"filter-{key}", build, workers.check_open) if key else build())
    _SELECTIONS[head.plan.steps[-1]] = selection
    return replace(prepared, selections={**prepared.selections, number: selection})
