"""Several plans, end to end, as the source of another."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from feedframe.columns.parts import offsets_of
from feedframe.columns.sizes import Sizes, join_sizes
from feedframe.derived.joined import JoinedRows, Part
from feedframe.digest import digest
from feedframe.errors import SchemaError
from feedframe.execute.prepared import Prepared
from feedframe.execute.preparing import prepare
from feedframe.execute.program import Window
from feedframe.execute.windows import WindowReader
from feedframe.order.blocks import BlockTable, join_blocks
from feedframe.plan import Plan
from feedframe.sources.contract import BlockSource, Load, Rows, Traits
from feedframe.workers import Workers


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
            has_episodes=any(plan.source.traits.has_episodes for plan in self.plans),
            drawn=frozenset().union(*(plan.drawn for plan in self.plans)),
            reads_files=any(plan.reads_files for plan in self.plans),
            skips_files=any(plan.skips_files for plan in self.plans),
            split_salts=tuple(salt for plan in self.plans for salt in plan.split_salts),
        )

    def __repr__(self) -> str:
        return f"concat({'; '.join(map(repr, self.plans))})"

    @property
    def arrow_fields(self) -> list[Any]:  # type: ignore[override]
        return list({field.name: field for plan in self.plans[::-1] for field in plan.source.arrow_fields}.values())

    def fingerprint(self) -> str:
        return digest([(plan.source.fingerprint(), plan.fingerprint()) for plan in self.plans])

    def as_released(self) -> Concat:
        plans = [Plan(plan.source.as_released(), plan.steps) for plan in self.plans]
        return self if all(new.source is old.source for new, old in zip(plans, self.plans)) else Concat(plans)

    def cache_key(self) -> str | None:
        identities = [plan.cache_key() for plan in self.plans]
        return None if None in identities else digest(identities)

    def prepare(self, workers: Workers) -> Concat:
        ready = copy.copy(self)
        ready._prepared = [prepare(plan, workers) for plan in self.plans]
        return ready

    def block_table(self, size: int, workers: Workers) -> BlockTable:
        return join_blocks([prepared.block_table(size, workers) for prepared in self._prepared])

    def _parts(self, size: int, columns: Sequence[str], workers: Workers) -> Iterator[tuple[Part, WindowReader]]:
        for number, prepared in enumerate(self._prepared):
            yield Part.of(number, prepared), WindowReader(prepared, columns, size, workers)

    def reader(self, size: int, columns: Sequence[str], workers: Workers) -> Load:
        parts = list(self._parts(size, columns, workers))
        first_blocks = offsets_of([len(reader.table) for _, reader in parts])

        def load(blocks: np.ndarray) -> Rows:
            shares = zip(parts, np.split(blocks, np.searchsorted(blocks, first_blocks[1:-1])), first_blocks)
            return _ConcatRows([(*part, part[1].load(share - first)) for part, share, first in shares if len(share)])

        return load

    def stream(self, size: int, columns: Sequence[str], most_bytes: int, workers: Workers) -> Iterator[Rows]:
        for part, reader in self._parts(size, columns, workers):
            for window in reader.stream(most_bytes):
                yield _ConcatRows([(part, reader, window)])


class _ConcatRows(JoinedRows):
    def __init__(self, windows: list[tuple[Part, WindowReader, Window]]) -> None:
        super().__init__([(part, window) for part, _, window in windows])
        self._readers = [(reader, window) for _, reader, window in windows]
        self._firsts = offsets_of([len(window.numbers) for _, window in self._readers])
        self.count = int(self._firsts[-1])

    def sizes(self) -> Sizes:
        return join_sizes((reader.program.weights(window), len(window.numbers)) for reader, window in self._readers)

    def _owners(self, positions: np.ndarray) -> np.ndarray:
        return self._firsts[1:].searchsorted(positions, "right")

    def _within(self, owner: int, positions: np.ndarray) -> np.ndarray:
        return positions - self._firsts[owner]

    def kept(self) -> np.ndarray | None:
        if all(part.prepared.plan.last_filter is None for part, _ in self._windows):
            return None
        shares = zip(self._readers, self._firsts)
        return np.concatenate([reader.positions(window) + first for (reader, window), first in shares])
