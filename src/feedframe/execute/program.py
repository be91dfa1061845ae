"""Computing a plan's columns for any rows of a window, and skipping or reporting the bad ones."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from feedframe.columns import rows as column_rows
from feedframe.columns.parts import Column, Columns, to_parts
from feedframe.columns.sizes import Sizes, fixed_bytes
from feedframe.errors import SKIP_ADVICE, BadRows, DataError, Fault, describe_fault
from feedframe.execute import file_reads
from feedframe.execute.prepared import Prepared
from feedframe.expr.binding import Bound, Evaluator, footprint
from feedframe.expr.context import Occasion, RowContext
from feedframe.expr.files import reads_files
from feedframe.plan.steps import Apply
from feedframe.schema import TEXT, ColumnType, Dense, depth_of, item_of
from feedframe.sources.contract import Locator, Rows
from feedframe.sources.reads import RowNumbers
from feedframe.workers import Clock

T = TypeVar("T")

_CHUNK_BYTES = 4 << 20


class Window(NamedTuple):
    rows: Rows
    numbers: RowNumbers  # of the rows before the plan's stop, which are the first of `rows`
    occasion: Occasion = Occasion()

    def context(self, positions: np.ndarray, prepared: Prepared, step: int) -> RowContext:
        stored = partial(self.numbers.at, positions)

        def ordinals() -> np.ndarray:
            selection = prepared.upto(step).selection
            return stored() if selection is None else selection.kept_before(stored())

        return RowContext(len(positions), self.occasion, stored, ordinals)


class Skipped(NamedTuple):
    slots: np.ndarray  # among the positions asked for, rising
    reasons: list[Callable[[], str]]  # for each. They are seldom asked for, and finding a line can be slow


class Chunk(NamedTuple, Generic[T]):
    value: T
    rows: int  # those asked for, less those skipped
    skipped: Skipped | None = None

    @property
    def slots(self) -> int:
        return self.rows + (len(self.skipped.slots) if self.skipped else 0)


class Chunker(Protocol):
    """What batches are made with: a Program, or whatever has run one already."""

    def chunk(self, window: Window, positions: np.ndarray, finish: Callable[[Columns, np.ndarray], T]) -> Chunk[T]: ...


def join_chunks(chunks: Sequence[Chunk[Columns]]) -> Chunk[Columns]:
    columns = {name: column_rows.concat([chunk.value[name] for chunk in chunks]) for name in chunks[0].value}
    slots, reasons, passed = [], [], 0
    for chunk in chunks:
        if chunk.skipped:
            slots.append(chunk.skipped.slots + passed)
            reasons += chunk.skipped.reasons
        passed += chunk.slots
    return Chunk(columns, sum(c.rows for c in chunks), Skipped(np.concatenate(slots), reasons) if slots else None)


def weighed_slices(positions: np.ndarray, weights: Sizes) -> list[np.ndarray]:
    """Into chunks, given the weights of those rows."""
    if not isinstance(weights, np.ndarray):
        step = max(1, int(_CHUNK_BYTES / weights))
        return [positions[start : start + step] for start in range(0, len(positions), step)]
    totals = weights.cumsum(dtype=np.float64) // _CHUNK_BYTES
    return np.split(positions, np.flatnonzero(totals[1:] != totals[:-1]) + 1) if len(positions) else []


class Program:
    def __init__(self, prepared: Prepared, outputs: Sequence[str], clock: Clock, then: Sequence[Bound] = ()) -> None:
        """`then` is what the caller goes on to compute from each chunk."""
        plan, self._prepared = prepared.plan, prepared
        self._skips, self._clock, self._outputs = plan.source.traits.skips_bad_rows, clock, list(outputs)
        needed = plan.inputs(outputs)
        self.inputs = list(needed[0])
        self._stages: list[tuple[Apply, int]] = []  # with the number of its step
        expressions, judged = list(then), []
        for number, step in enumerate(plan.steps):
            expressions += step.expressions(needed[number])
            if step.condition and plan.upto(number + 1).skips_rows:
                self._stages.append((partial(_judging_again, Evaluator([step.condition])), number))
                judged.append(step.condition)
            if apply := step.compile(needed[number]):
                self._stages.append((apply, number))
        types = [plan.schema[name] for name in outputs]
        decoded = plan.source.schema if self._skips else self.inputs
        stored = [type_ for name in decoded if isinstance(type_ := plan.source.schema[name], ColumnType)]
        fixed, growth = footprint(expressions)
        self._fixed_bytes = max(16, fixed, sum(map(fixed_bytes, types)), sum(map(fixed_bytes, stored)))
        # Lists of small integers grow as they are decoded, and lists of lists more.
        self._growth = max([growth, *(16 if depth_of(type_) > 1 else 4 for type_ in types if depth_of(type_))])
        self._reads_files = plan.source.traits.reads_files or reads_files(expressions + judged)
        # Files are let go piece by piece, unless they or their like are the result, or are read by the caller.
        unsized = any(item_of(type_).dtype in TEXT or depth_of(type_) for type_ in types)
        self._then = Evaluator(then) if self._reads_files and (unsized or reads_files(then)) else None

    def weights(self, window: Window) -> Sizes:
        """An estimate of what each row takes while it is computed: one number, unless some take far more."""
        sizes = window.rows.sizes()
        if isinstance(sizes, np.ndarray):
            sizes = sizes[: len(window.numbers)]
            mean = max(self._fixed_bytes, self._growth * float(sizes.mean()))
            even = self._growth * sizes.max() <= 2 * mean
            return mean if even else np.maximum(self._growth * sizes, self._fixed_bytes)
        return max(self._fixed_bytes, self._growth * sizes)

    def slices(self, window: Window, positions: np.ndarray) -> Iterable[np.ndarray]:
        """Into chunks."""
        weights = self.weights(window)
        slices = weighed_slices(positions, weights[positions] if isinstance(weights, np.ndarray) else weights)
        if (then := self._then) is None:
            return slices

        def compute(rows: np.ndarray) -> None:
            then(self._compute(window, rows), window.context(rows, self._prepared, len(self._prepared.plan.steps)))

        return (part for rows in slices for part in file_reads.weighed(compute, rows))

    def compute(self, window: Window, positions: np.ndarray) -> Columns:
        """Raises BadRows."""
        compute = partial(self._compute, window)
        return file_reads.in_pieces(compute, positions) if self._reads_files else compute(positions)

    def _compute(self, window: Window, positions: np.ndarray) -> Columns:
        with self._clock.timing("decode"):
            columns = window.rows.take(positions, self.inputs, window.occasion)
        with self._clock.timing("compute"):
            try:
                for apply, step in self._stages:
                    columns = apply(columns, window.context(positions, self._prepared, step))
            except BadRows as bad:
                if self._prepared.plan.skips_files:  # and so those that cannot be decoded too
                    bad.faults = [f._replace(forgiven=f.forgiven or SKIP_ADVICE in f.message) for f in bad.faults]
                raise
        return {name: columns[name] for name in self._outputs}

    def chunk(self, window: Window, positions: np.ndarray, finish: Callable[[Columns, np.ndarray], T]) -> Chunk[T]:
        """finish(columns, their positions), for the rows that are sound. It too may raise BadRows."""
        slots: np.ndarray | None = None
        reasons: dict[int, Callable[[], str]] = {}  # by slot
        while True:
            wanted = positions if slots is None else positions[slots]
            try:
                value = finish(self.compute(window, wanted), wanted)
                break
            except BadRows as bad:
                faults = sorted(bad.faults, key=lambda fault: fault.row)
                if self._prepared.plan.skips_rows or not self._prepared.plan.source.traits.can_skip:
                    faults = [fault._replace(message=fault.message.removesuffix(SKIP_ADVICE)) for fault in faults]
                rows = [fault.row for fault in faults]
                allowed = window.rows.may_skip(wanted[rows]) & (self._skips and bad.skippable)
                allowed |= [fault.forgiven for fault in faults]
                locator = window.rows.locator(wanted[rows])
                if not allowed.all():
                    raise DataError(_describe(locator, first := int(allowed.argmin()), faults[first])) from None
                slots = np.arange(len(positions)) if slots is None else slots
                for place, fault in enumerate(faults):
                    reasons.setdefault(int(slots[fault.row]), partial(_describe, locator, place, fault))
                slots = np.delete(slots, rows)
        if slots is None:
            return Chunk(value, len(positions))
        skipped = sorted(reasons)
        return Chunk(value, len(slots), Skipped(np.array(skipped), [reasons[slot] for slot in skipped]))


def as_mask(answers: Column) -> np.ndarray:
    """Where a condition is true, and so not null."""
    parts = to_parts(answers, Dense(bool))
    return parts.values if parts.known is None else parts.values & parts.known


def _judging_again(condition: Evaluator, columns: Columns, context: RowContext) -> Columns:
    """A row that the filter could not judge has kept its slot. If it can be judged by now, it may not pass."""
    if not (passed := as_mask(condition(columns, context)[0])).all():
        message = "it could not be read when the rows were counted, and fails a filter."
        raise BadRows(Fault(row, message, forgiven=True) for row in np.flatnonzero(~passed).tolist())
    return columns


def _describe(locator: Locator, place: int, fault: Fault) -> str:
    return describe_fault(locator(place), fault)
