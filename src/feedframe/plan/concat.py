"""Several plans, end to end, as the source of another."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from feedframe.columns import rows as column_rows
from feedframe.columns.parts import Columns, offsets_of
from feedframe.digest import digest
from feedframe.errors import BadRows, Location, SchemaError
from feedframe.io.files import File
from feedframe.order.blocks import BlockTable, join_blocks
from feedframe.plan import passes
from feedframe.plan.reading import Program, Reading, Window
from feedframe.plan.steps import Plan
from feedframe.sources.contract import Reader, Rows, Stored
from feedframe.workers import Clock, Workers


class Concat(Stored):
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
        self._skips = any(plan.source._skips for plan in self.plans)
        self._filters = any(plan.last_filter is not None for plan in self.plans)
        self._split_salts = tuple(salt for plan in self.plans for salt in plan.split_salts)
        self._calls_user = any(plan.calls_user for plan in self.plans)

    def __repr__(self) -> str:
        return f"concat({'; '.join(' -> '.join(map(repr, plan.steps)) for plan in self.plans)})"

    def fingerprint(self) -> str:
        return digest([(plan.source.fingerprint(), plan.fingerprint()) for plan in self.plans])

    def _identity(self) -> str | None:
        identities = [plan.identity() for plan in self.plans]
        return None if None in identities else digest(identities)

    def _stored_files(self) -> Sequence[File]:
        return [file for plan in self.plans for file in plan.source._stored_files()]

    def _may_skip(self, rows: Rows, positions: np.ndarray) -> np.ndarray:
        assert isinstance(rows, _ConcatRows)
        return rows.may_skip(positions)

    def _prepare(self, workers: Workers) -> None:
        for plan in self.plans:
            passes.prepare(plan, workers)

    def _readings(self, size: int, columns: Sequence[str], workers: Workers) -> list[Reading]:
        return [Reading(plan, columns, size, workers) for plan in self.plans]

    def _table(self, size: int, workers: Workers) -> BlockTable:
        return join_blocks([reading.table for reading in self._readings(size, [], workers)])

    def _reader(self, size: int, columns: Sequence[str], workers: Workers) -> Reader:
        return _ConcatReader(self._readings(size, columns, workers))

    def _stream(self, size: int, columns: Sequence[str], most_bytes: int, workers: Workers) -> Iterator[Rows]:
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


class _ConcatRows:
    def __init__(self, parts: list[_Part]) -> None:
        self._parts = parts
        self._firsts = offsets_of([len(part.window.numbers) for part in parts])
        self.count = int(self._firsts[-1])
        self.nbytes = int(sum(reading.program.row_bytes(window) * len(window.numbers) for reading, window in parts))

    @property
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
            allowed[mine] = reading.plan.source._may_skip(window.rows, positions[mine] - self._firsts[owner])
        return allowed

    def locate(self, position: int) -> Location:
        owner = int(np.searchsorted(self._firsts, position, "right")) - 1
        return self._parts[owner].window.rows.locate(position - int(self._firsts[owner]))
