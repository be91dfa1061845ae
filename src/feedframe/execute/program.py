"""Computing a plan's columns for any rows of a window, and skipping or reporting the bad ones."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from feedframe.columns.parts import Columns
from feedframe.errors import BadRows, DataError, Fault, describe_fault
from feedframe.execute.prepared import Prepared
from feedframe.execute.selection import Selection
from feedframe.expr.binding import Evaluator
from feedframe.expr.context import Occasion, RowContext
from feedframe.plan.steps import Apply
from feedframe.schema import TEXT, Dense, depth_of, item_of
from feedframe.sources.contract import Rows
from feedframe.sources.reads import RowNumbers
from feedframe.workers import Clock

T = TypeVar("T")

CHUNK_BYTES = 4 << 20


class Window(NamedTuple):
    rows: Rows
    numbers: RowNumbers  # of the rows before the plan's stop, which are the first of `rows`
    occasion: Occasion = Occasion()

    def context(self, positions: np.ndarray, selection: Selection | None) -> RowContext:
        """`selection` is the rows that reach the step, if some do not."""
        stored = partial(self.numbers.at, positions)
        ordinals = stored if selection is None else lambda: selection.kept_before(stored())
        return RowContext(len(positions), self.occasion, stored, ordinals)


class Skipped(NamedTuple):
    slots: np.ndarray  # among the positions asked for, rising
    first_reason: str


class Chunk(NamedTuple, Generic[T]):
    value: T
    rows: int  # those asked for, less those skipped
    skipped: Skipped | None = None


class Program:
    def __init__(self, prepared: Prepared, outputs: Sequence[str], clock: Clock) -> None:
        plan = prepared.plan
        self._skips, self._clock, self._outputs = plan.source.traits.skips_bad_rows, clock, list(outputs)
        needed = plan.inputs(outputs)
        self.inputs = list(needed[0])
        self._stages: list[tuple[Apply, Selection | None]] = []
        for number, step in enumerate(plan.steps):
            selection = prepared.upto(number).selection if step.counts_rows else None
            if step.condition and self._skips:
                self._stages.append((partial(_judging_again, Evaluator([step.condition])), selection))
            if apply := step.compile(needed[number]):
                self._stages.append((apply, selection))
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
            columns = window.rows.take(positions, self.inputs, window.occasion)
        with self._clock.timing("compute"):
            for apply, selection in self._stages:
                columns = apply(columns, window.context(positions, selection))
        return {name: columns[name] for name in self._outputs}

    def chunk(self, window: Window, positions: np.ndarray, finish: Callable[[Columns, np.ndarray], T]) -> Chunk[T]:
        """finish(columns, their positions), for the rows that are sound. It too may raise BadRows."""
        slots, first_reason = None, ""
        while True:
            wanted = positions if slots is None else positions[slots]
            try:
                value = finish(self.compute(window, wanted), wanted)
                break
            except BadRows as bad:
                faults = sorted(bad.faults, key=lambda fault: fault.row)
                allowed = window.rows.may_skip(wanted[[f.row for f in faults]]) & (self._skips and bad.skippable)
                if not allowed.all():
                    raise DataError(_describe(window, wanted, faults[int(allowed.argmin())])) from None
                first_reason = first_reason or _describe(window, wanted, faults[0])
                slots = np.delete(np.arange(len(positions)) if slots is None else slots, [f.row for f in bad.faults])
        if slots is None:
            return Chunk(value, len(positions))
        return Chunk(value, len(slots), Skipped(np.setdiff1d(np.arange(len(positions)), slots), first_reason))


def _judging_again(condition: Evaluator, columns: Columns, context: RowContext) -> Columns:
    condition(columns, context)
    return columns


def _describe(window: Window, positions: np.ndarray, fault: Fault) -> str:
    return describe_fault(window.rows.locate(int(positions[fault.row])), fault)
