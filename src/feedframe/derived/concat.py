"""Several plans, end to end, as the source of another."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from feedframe.columns import rows as column_rows
from feedframe.columns.parts import Columns, offsets_of
from feedframe.columns.sizes import Sizes, join_sizes
from feedframe.digest import digest
from feedframe.errors import SchemaError
from feedframe.execute.prepared import Prepared
from feedframe.execute.preparing import prepare
from feedframe.execute.program import Program, Window
from feedframe.execute.windows import WindowReader
from feedframe.expr.context import Occasion
from feedframe.order.blocks import BlockTable, join_blocks
from feedframe.plan import Plan
from feedframe.sources.contract import BlockSource, Load, Locator, Rows, Traits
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
            can_skip=all(plan.source.traits.can_skip for plan in self.plans),
            skips_bad_rows=any(plan.source.traits.skips_bad_rows for plan in self.plans),
            drops_rows=any(plan.last_filter is not None for plan in self.plans),
            calls_user=any(plan.calls_user for plan in self.plans),
            split_salts=tuple(salt for plan in self.plans for salt in plan.split_salts),
        )

    def __repr__(self) -> str:
        return f"concat({'; '.join(map(repr, self.plans))})"

    @property
    def arrow_fields(self) -> list[Any]:  # type: ignore[override]
        return list({field.name: field for plan in self.plans[::-1] for field in plan.source.arrow_fields}.values())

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
        self.nbytes = sum(window.rows.nbytes for _, window in windows)
        self.origins = sum(window.rows.origins for _, window in windows)

    def sizes(self) -> Sizes:
        return join_sizes((part.reader.program.weights(window), len(window.numbers)) for part, window in self._windows)

    def _owners(self, positions: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._firsts, positions, "right") - 1

    def kept(self) -> np.ndarray | None:
        if all(part.reader.prepared.plan.last_filter is None for part, _ in self._windows):
            return None
        shares = zip(self._windows, self._firsts)
        return np.concatenate([part.reader.positions(window) + first for (part, window), first in shares])

    def take(self, positions: np.ndarray, columns: Sequence[str], occasion: Occasion) -> Columns:
        names = tuple(columns)

        def from_part(owner: int, places: np.ndarray) -> Columns:
            part, window = self._windows[owner]
            window = window._replace(occasion=occasion._replace(parts=(*occasion.parts, part.number)))
            return part.program_for(names).compute(window, positions[places] - self._firsts[owner])

        return column_rows.from_owners(self._owners(positions), from_part)

    def may_skip(self, positions: np.ndarray) -> np.ndarray:
        """Only the rows of a frame that asked for it."""
        allowed = np.zeros(len(positions), bool)
        for owner, places in column_rows.by_owner(self._owners(positions)):
            (part, window), within = self._windows[owner], positions[places] - self._firsts[owner]
            allowed[places] = window.rows.may_skip(within) & part.reader.prepared.plan.source.traits.skips_bad_rows
        return allowed

    def locator(self, positions: np.ndarray) -> Locator:
        found: dict[int, tuple[Locator, int]] = {}
        for owner, places in column_rows.by_owner(self._owners(positions)):
            locator = self._windows[owner][1].rows.locator(positions[places] - self._firsts[owner])
            found |= {place: (locator, within) for within, place in enumerate(places.tolist())}
        return lambda place: found[place][0](found[place][1])
