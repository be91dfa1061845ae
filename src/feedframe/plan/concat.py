"""Several plans, end to end, as the source of another."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from feedframe.columns import rows as column_rows
from feedframe.columns.parts import Columns, offsets_of
from feedframe.digest import digest
from feedframe.errors import BadRows, Location, SchemaError
from feedframe.order.blocks import BlockTable, join_blocks
from feedframe.plan import passes
from feedframe.plan.reading import Program, Reading, Window
from feedframe.plan.steps import Plan
from feedframe.sources.contract import BlockSource, Load, Rows, Traits
from feedframe.workers import Clock, Workers


class Concat(BlockSource):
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
        return f"concat({'; '.join(' -> '.join(map(repr, plan.steps)) for plan in self.plans)})"

    def fingerprint(self) -> str:
        return digest([(plan.source.fingerprint(), plan.fingerprint()) for plan in self.plans])

    def cache_key(self) -> str | None:
        identities = [plan.cache_key() for plan in self.plans]
        return None if None in identities else digest(identities)

    def prepare(self, workers: Workers) -> BlockSource:
        for plan in self.plans:
            passes.prepare(plan, workers)
        return self

    def _readings(self, size: int, columns: Sequence[str], workers: Workers) -> list[Reading]:
        return [Reading(plan, columns, size, workers) for plan in self.plans]

    def block_table(self, size: int, workers: Workers) -> BlockTable:
        return join_blocks([reading.table for reading in self._readings(size, [], workers)])

    def reader(self, size: int, columns: Sequence[str], workers: Workers) -> Load:
        return _ConcatReader(self._readings(size, columns, workers)).load

    def stream(self, size: int, columns: Sequence[str], most_bytes: int, workers: Workers) -> Iterator[Rows]:
        for reading in self._readings(size, columns, workers):
            for window in reading.stream(most_bytes):
                yield _ConcatRows([_Part(reading, window)])


class _Part(NamedTuple):
    reading: Reading
    window: Window


class _ConcatReader:
    def __init__(self, readings: list[Reading]) -> None:
        self._readings = readings
        self._first_blocks = offsets_of([len(reading.table) for reading in readings])

    def load(self, blocks: np.ndarray) -> Rows:
        shares = np.split(blocks, np.searchsorted(blocks, self._first_blocks[1:-1]))
        parts = zip(self._readings, shares, self._first_blocks)
        return _ConcatRows([_Part(r, r.load(share - first)) for r, share, first in parts if len(share)])


class _ConcatRows(Rows):
    def __init__(self, parts: list[_Part]) -> None:
        self._parts = parts
        self._firsts = offsets_of([len(part.window.numbers) for part in parts])
        self.count = int(self._firsts[-1])
        self.nbytes = int(sum(reading.program.row_bytes(window) * len(window.numbers) for reading, window in parts))

    def kept(self) -> np.ndarray | None:
        if all(part.reading.plan.last_filter is None for part in self._parts):
            return None
        return np.concatenate(
            [part.reading.positions(part.window) + first for part, first in zip(self._parts, self._firsts)]
        )

    def take(self, positions: np.ndarray, columns: Sequence[str]) -> Columns:
        owners = np.searchsorted(self._firsts, positions, "right") - 1
        pieces = []
        for owner in np.unique(owners).tolist() or [0]:
            (reading, window), mine = self._parts[owner], np.flatnonzero(owners == owner)
            try:
                program = Program(reading.plan, columns, Clock())
                pieces.append(program.compute(window, positions[mine] - self._firsts[owner]))
            except BadRows as bad:
                faults = [fault._replace(row=int(mine[fault.row])) for fault in bad.faults]
                raise BadRows(faults, skippable=bad.skippable) from None
        if len(pieces) == 1:
            return pieces[0]
        joined = {name: column_rows.concat([piece[name] for piece in pieces]) for name in columns}
        return column_rows.take(joined, np.argsort(np.argsort(owners, kind="stable")))

    def may_skip(self, positions: np.ndarray) -> np.ndarray:
        """Only the rows of a frame that asked for it."""
        owners, allowed = np.searchsorted(self._firsts, positions, "right") - 1, np.zeros(len(positions), bool)
        for owner, (reading, window) in enumerate(self._parts):
            mine = owners == owner
            allowed[mine] = reading.plan.source.traits.skips_bad_rows & window.rows.may_skip(
                positions[mine] - self._firsts[owner]
            )
        return allowed

    def locate(self, position: int) -> Location:
        owner = int(np.searchsorted(self._firsts, position, "right")) - 1
        return self._parts[owner].window.rows.locate(position - int(self._firsts[owner]))
