"""One pass over a prepared plan: loading its windows, and finding the rows in each that its filters keep."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from feedframe.columns.parts import Column, Columns
from feedframe.execute.prepared import Prepared
from feedframe.execute.program import Program, Window, as_mask
from feedframe.expr.binding import Bound, Evaluator
from feedframe.order.blocks import BlockTable
from feedframe.sources.contract import Load
from feedframe.sources.reads import RowNumbers
from feedframe.workers import Clock, Workers


class _Sieve:
    """A filter whose rows are not known ahead. `before` is the plan up to it."""

    def __init__(self, before: Prepared, condition: Bound) -> None:
        self.program, self._evaluate = Program(before, condition.inputs, Clock(), [condition]), Evaluator([condition])
        self._before = before

    def passing(self, window: Window, positions: np.ndarray) -> np.ndarray:
        def judge(columns: Columns, judged: np.ndarray) -> Column:
            return self._evaluate(columns, window.context(judged, self._before, len(self._before.plan.steps)))[0]

        chunk = self.program.chunk(window, positions, judge)
        mask = as_mask(chunk.value)
        if chunk.skipped is not None:  # a bad row keeps its slot
            slots = chunk.skipped.slots
            mask = np.insert(mask, slots - np.arange(len(slots)), True)
        return positions[mask]


class WindowReader:
    """Its windows hold what the filters need, and what its `program` needs to give `outputs`."""

    def __init__(self, prepared: Prepared, outputs: Sequence[str], block_size: int, workers: Workers) -> None:
        self.prepared, self._block_size, self._workers = prepared, block_size, workers
        self.program = Program(prepared, outputs, workers.clock)
        last_known = max(prepared.selections, default=0)
        self._selection = prepared.selections.get(last_known)
        self._sieves = [
            _Sieve(prepared.upto(number), step.condition)
            for number, step in enumerate(prepared.plan.steps)
            if step.condition and number > last_known
        ]
        programs = (self.program, *(sieve.program for sieve in self._sieves))
        self._inputs = list({name: None for program in programs for name in program.inputs})
        self._table: BlockTable | None = None
        self._load: Load | None = None

    @property
    def table(self) -> BlockTable:
        # Python 3.11's cached_property has one lock for all readers, and finding a table may wait for others' threads.
        if self._table is None:
            self._table = self.prepared.block_table(self._block_size, self._workers)
        return self._table

    def load(self, blocks: np.ndarray) -> Window:
        self._load = self._load or self.prepared.plan.source.reader(self._block_size, self._inputs, self._workers)
        return Window(self._load(blocks), RowNumbers.of(self.table, blocks))

    def stream(self, most_bytes: int) -> Iterator[Window]:
        """Windows from front to back. Record files need no index for this."""
        first, stop = 0, math.inf if self.prepared.stop is None else self.prepared.stop
        pieces = self.prepared.plan.source.stream(self._block_size, self._inputs, most_bytes, self._workers)
        while first < stop and (rows := next(pieces, None)) is not None:
            yield Window(rows, RowNumbers([first], [min(rows.count, stop - first)]))
            first += rows.count
            del rows

    def kept(self, window: Window) -> np.ndarray | None:
        """The rising positions of the rows that pass every filter; None if there is no filter."""
        kept: np.ndarray | None
        if self._selection is not None:
            kept = np.flatnonzero(self._selection.keeps(window.numbers.all()))
        elif (kept := window.rows.kept()) is not None:
            kept = kept[: np.searchsorted(kept, len(window.numbers))]
        for sieve in self._sieves:
            slices = sieve.program.slices(window, np.arange(len(window.numbers)) if kept is None else kept)
            passed = self._workers.map(partial(sieve.passing, window), slices, "filter")
            kept = np.concatenate([np.empty(0, np.int64), *passed])
        return kept

    def positions(self, window: Window) -> np.ndarray:
        kept = self.kept(window)
        return np.arange(len(window.numbers)) if kept is None else kept
