"""One pass over a plan: loading windows, finding the rows that its filters keep, and computing their columns."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from feedframe.columns.parts import Columns, both_known, to_parts
from feedframe.errors import BadRows, DataError, Fault, describe_fault
from feedframe.order.blocks import BlockTable
from feedframe.plan.steps import Filter, Names, Plan, WithIndex
from feedframe.schema import TEXT, Dense, depth_of, item_of
from feedframe.sources.contract import Load, Rows
from feedframe.sources.reads import RowNumbers
from feedframe.workers import Clock, Workers

CHUNK_BYTES = 4 << 20


class Window(NamedTuple):
    rows: Rows
    numbers: RowNumbers  # of the rows before the plan's stop, which are the first of `rows`


class Skipped(NamedTuple):
    slots: np.ndarray  # among the positions asked for, rising
    first_reason: str


class Chunk(NamedTuple):
    columns: Columns
    rows: int  # in the columns: those asked for, less those skipped
    skipped: Skipped | None = None


class Program:
    """Computes some of a plan's columns for any rows of a window."""

    def __init__(self, plan: Plan, outputs: Sequence[str], clock: Clock) -> None:
        self._plan, self._clock, self.outputs = plan, clock, list(outputs)
        self._needed = plan.inputs(outputs)
        self.inputs = list(self._needed[0])
        # Lists of small integers grow as they are decoded, and lists of lists, such as images, far more.
        types = [plan.schema[name] for name in outputs]
        self._growth = max([1, *(16 if depth_of(type_) > 1 else 4 for type_ in types if depth_of(type_))])
        items = [item_of(type_) for type_ in types if isinstance(type_, Dense)]
        self._fixed_bytes = sum(
            math.prod(i.shape) * (64 if i.dtype in TEXT else np.dtype(i.dtype).itemsize) for i in items
        )

    def row_bytes(self, window: Window) -> float:
        """An estimate of what one row takes while it is computed."""
        return max(16, self._fixed_bytes, self._growth * window.rows.nbytes / window.rows.count)

    def slices(self, window: Window, positions: np.ndarray) -> list[np.ndarray]:
        step = max(1, int(CHUNK_BYTES / self.row_bytes(window)))
        return [positions[start : start + step] for start in range(0, len(positions), step)]

    def compute(self, window: Window, positions: np.ndarray) -> Columns:
        """Raises BadRows."""
        with self._clock.timing("decode"):
            columns = window.rows.take(positions, self.inputs)
        with self._clock.timing("compute"):
            for number in range(1, len(self._needed)):
                step, outputs = self._plan.steps[number], self._needed[number]
                if isinstance(step, WithIndex) and step.name in outputs:
                    columns[step.name] = self._index(number, window.numbers.at(positions))
                elif isinstance(step, Filter) and self._plan.source.traits.skips_bad_rows:
                    step.condition(columns, len(positions))
                columns = step.apply(columns, outputs, len(positions))
        return {name: columns[name] for name in self.outputs}

    def _index(self, step: int, rows: np.ndarray) -> np.ndarray:
        last = self._plan.upto(step).last_filter
        selection = None if last is None else self._plan.steps[last].selection
        return rows if selection is None else selection.kept_before(rows)

    def run(
        self, window: Window, positions: np.ndarray, finish: Callable[[Columns, int], Columns | None] | None = None
    ) -> Chunk:
        """Computes the rows, skipping or reporting bad ones. `finish` may check or replace the columns."""
        slots, first_reason = None, ""
        while True:
            wanted = positions if slots is None else positions[slots]
            try:
                columns = self.compute(window, wanted)
                columns = (finish and finish(columns, len(wanted))) or columns
                break
            except BadRows as bad:
                faults = sorted(bad.faults, key=lambda fault: fault.row)
                allowed = (
                    window.rows.may_skip(wanted[[f.row for f in faults]])
                    & bad.skippable
                    & self._plan.source.traits.skips_bad_rows
                )
                if not allowed.all():
                    raise DataError(_describe(window, wanted, faults[int(allowed.argmin())])) from None
                first_reason = first_reason or _describe(window, wanted, faults[0])
                slots = np.delete(np.arange(len(positions)) if slots is None else slots, [f.row for f in bad.faults])
        if slots is None:
            return Chunk(columns, len(positions))
        return Chunk(columns, len(slots), Skipped(np.setdiff1d(np.arange(len(positions)), slots), first_reason))


def _describe(window: Window, positions: np.ndarray, fault: Fault) -> str:
    return describe_fault(window.rows.locate(int(positions[fault.row])), fault)


class Reading:
    """`passes.prepare` must have seen the plan. `block_size` decides the table of blocks."""

    def __init__(self, plan: Plan, outputs: Sequence[str], block_size: int, workers: Workers) -> None:
        self.plan, self._block_size, self._workers = plan, block_size, workers
        self.program = Program(plan, outputs, workers.clock)
        self._stop = plan.stop
        known = [number for number, step in enumerate(plan.steps) if step.selection is not None]
        self._selection = plan.steps[known[-1]].selection if known else None
        self._filters = [
            (step, Program(plan.upto(number), step.condition.inputs, Clock()))
            for number, step in enumerate(plan.steps)
            if isinstance(step, Filter) and number > max(known, default=0)
        ]
        names: Names = {}
        for program in (self.program, *(program for _, program in self._filters)):
            names |= dict.fromkeys(program.inputs)
        self.inputs = list(names)

    @cached_property
    def table(self) -> BlockTable:
        """The source's blocks, up to the plan's stop."""
        table = self.plan.source.block_table(self._block_size, self._workers)
        return table if self._stop is None else table.before(self._stop)

    @cached_property
    def _load(self) -> Load:
        return self.plan.source.reader(self._block_size, self.inputs, self._workers)

    def load(self, blocks: np.ndarray) -> Window:
        return Window(self._load(blocks), RowNumbers.of(self.table, blocks))

    def stream(self, most_bytes: int) -> Iterator[Window]:
        """Windows from front to back. Record files need no index for this."""
        first, stop = 0, math.inf if self._stop is None else self._stop
        pieces = self.plan.source.stream(self._block_size, self.inputs, most_bytes, self._workers)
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
        for step, program in self._filters:
            slices = program.slices(window, np.arange(len(window.numbers)) if kept is None else kept)
            passed = self._workers.map(partial(_passing, step, program, window), slices, "filter")
            kept = np.concatenate([np.empty(0, np.int64), *passed])
        return kept

    def positions(self, window: Window) -> np.ndarray:
        kept = self.kept(window)
        return np.arange(len(window.numbers)) if kept is None else kept


def _passing(step: Filter, program: Program, window: Window, positions: np.ndarray) -> np.ndarray:
    chunk = program.run(window, positions, lambda columns, rows: {"": step.condition(columns, rows)})
    answer = to_parts(chunk.columns[""], Dense(bool))
    mask = both_known(answer.values, answer.known)
    assert mask is not None
    if chunk.skipped is not None:  # a bad row keeps its slot
        slots = chunk.skipped.slots
        mask = np.insert(mask, slots - np.arange(len(slots)), True)
    return positions[mask]
