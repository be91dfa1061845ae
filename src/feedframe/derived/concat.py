"""Several plans, end to end, as the source of another."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from feedframe.columns import rows as column_rows
from feedframe.columns.parts import Columns, offsets_of
from feedframe.digest import digest
from feedframe.errors import BadRows, Location, SchemaError
from feedframe.execute.prepared import Prepared
from feedframe.execute.preparing import prepare
from feedframe.execute.program import Program, Window
from feedframe.execute.windows import WindowReader
from feedframe.expr.context import Occasion
from feedframe.order.blocks import BlockTable, join_blocks
from feedframe.plan import Plan
from feedframe.sources.contract import BlockSource, Load, Rows, Traits
from feedframe.workers import Clock, Workers


class Concat(BlockSource):
    _prepared: Sequence[Prepared]  # on the copy that `prepare` gives

    def __init__(self, plans: Sequence[Plan]) -> None:
        # A concat of concats is flattened, so that building one in a loop does not nest.
        self.plans: list[Plan] = [
            part
            for plan in plans
            for part in (plan.source.plans if isinstance(plan.source, Concat) and len(plan.steps) == 1 else [plan])
        ]
        self.schema = plans[0].schema
        for number, plan in enumerate(plans):
            for name in {**self.schema, **plan.schema}:
                types = [schema.get(name, "missing") for schema in (self.schema, plan.schema)]
                if types[0] != types[1]:
                    raise SchemaError(
                        f"Column {name!r} is {types[0]} in frame 0 but {types[1]} in frame {number}. "
                        "Make them agree with select, assign or cast."
                    )
        self.traits = Traits(
            files=[file for plan in self.plans for file in plan.source.traits.files],
            skips_bad_rows=any(plan.source.traits.skips_bad_rows for plan in self.plans),
            drops_rows=any(plan.last_filter is not None for plan in self.plans),
            calls_user=any(plan.calls_user for plan in self.plans),
            split_salts=tuple(salt for plan in self.plans for salt in plan.split_salts),
        )

    def __repr__(self) -> str:
        return f"concat({'; '.join(map(repr, self.plans))})"

    def fingerprint(self) -> str:
        return digest([(plan.source.fingerprint(), plan.fingerprint()) for plan in self.plans])

    def cache_key(self) -> str | None:
        identities = [plan.cache_key() for plan in self.plans]
        return None if None in identities else digest(identities)

    def prepare(self, workers: Workers) -> Concat:
        ready = copy.copy(self)
        ready._prepared = [prepare(plan, workers) for plan in self.plans]
        return ready

    def block_table(self, size: int, workers: Workers) -> BlockTable:
        return join_blocks([prepared.block_table(size, workers) for prepared in self._prepared])

    def _parts(self, size: int, columns: Sequence[str], workers: Workers) -> Iterator[_Part]:
        for number, prepared in enumerate(self._prepared):
            yield _Part(number, WindowReader(prepared, columns, size, workers), _programs_of(prepared))

    def reader(self, size: int, columns: Sequence[str], workers: Workers) -> Load:
        parts = list(self._parts(size, columns, workers))
        first_blocks = offsets_of([len(part.reader.table) for part in parts])

        def load(blocks: np.ndarray) -> Rows:
            shares = zip(parts, np.split(blocks, np.searchsorted(blocks, first_blocks[1:-1])), first_blocks)
            return _ConcatRows([(part, part.reader.load(share - first)) for part, share, first in shares if len(share)])

        return load

    def stream(self, size: int, columns: Sequence[str], most_bytes: int, workers: Workers) -> Iterator[Rows]:
        for part in self._parts(size, columns, workers):
            for window in part.reader.stream(most_bytes):
                yield _ConcatRows([(part, window)])


def _programs_of(prepared: Prepared) -> Callable[[tuple[str, ...]], Program]:
    """By the columns asked for, which differ between the batches and each later filter."""
    return cache(lambda columns: Program(prepared, columns, Clock()))


class _Part(NamedTuple):
    """One of the frames, during a pass."""

    number: int
    reader: WindowReader
    program_for: Callable[[tuple[str, ...]], Program]


class _ConcatRows(Rows):
    def __init__(self, windows: list[tuple[_Part, Window]]) -> None:
        self._windows = windows
        self._firsts = offsets_of([len(window.numbers) for _, window in windows])
        self.count = int(self._firsts[-1])
        self.nbytes = int(sum(part.reader.program.row_bytes(window) * len(window.numbers) for part, window in windows))

    def _by_part(self, positions: np.ndarray) -> Iterator[tuple[_Part, Window, np.ndarray, np.ndarray]]:
        """Each part that has some of these: its window, their places in `positions`, and their positions in it."""
        owners = np.searchsorted(self._firsts, positions, "right") - 1
        for owner in np.unique(owners).tolist() or [0]:
            (part, window), places = self._windows[owner], np.flatnonzero(owners == owner)
            yield part, window, places, positions[places] - self._firsts[owner]

    def kept(self) -> np.ndarray | None:
        if all(part.reader.prepared.plan.last_filter is None for part, _ in self._windows):
            return None
        shares = zip(self._windows, self._firsts)
        return np.concatenate([part.reader.positions(window) + first for (part, window), first in shares])

    def take(self, positions: np.ndarray, columns: Sequence[str], occasion: Occasion) -> Columns:
        pieces, order = [], []
        for part, window, places, within in self._by_part(positions):
            window = window._replace(occasion=occasion._replace(parts=(*occasion.parts, part.number)))
            try:
                pieces.append(part.program_for(tuple(columns)).compute(window, within))
            except BadRows as bad:
                faults = [fault._replace(row=int(places[fault.row])) for fault in bad.faults]
                raise BadRows(faults, skippable=bad.skippable) from None
            order.append(places)
        if len(pieces) == 1:
            return pieces[0]
        joined = {name: column_rows.concat([piece[name] for piece in pieces]) for name in columns}
        picks = np.empty(len(positions), np.int64)
        picks[np.concatenate(order)] = np.arange(len(positions))
        return column_rows.take(joined, picks)

    def may_skip(self, positions: np.ndarray) -> np.ndarray:
        """Only the rows of a frame that asked for it."""
        allowed = np.zeros(len(positions), bool)
        for part, window, places, within in self._by_part(positions):
            allowed[places] = window.rows.may_skip(within) & part.reader.prepared.plan.source.traits.skips_bad_rows
        return allowed

    def locate(self, position: int) -> Location:
        _, window, _, within = next(self._by_part(np.array([position])))
        return window.rows.locate(int(within[0]))
