"""Columns that are already in memory, or mapped into it. Any may be `Deferred`."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa

from feedframe.columns.casting import flat_arrow
from feedframe.columns.deferred import Deferred
from feedframe.columns.parts import Column, Columns, to_parts
from feedframe.columns.rows import take
from feedframe.columns.sizes import Sizes, row_sizes
from feedframe.digest import digest
from feedframe.io.files import spread_sample
from feedframe.schema import Schema
from feedframe.sources.contract import Traits
from feedframe.sources.random_access import RandomAccessSource


class Memory(RandomAccessSource):
    def __init__(
        self,
        columns: Columns,
        schema: Schema,
        rows: int,
        split_salts: tuple[str | None, ...] = (),
        *,
        arrow_fields: Sequence[pa.Field] = (),
        unsampled: Collection[str] = (),
        computed: frozenset[str] = frozenset(),
    ) -> None:
        """`arrow_fields` are those that the columns came from. The fingerprint leaves out the `unsampled` columns."""
        self.columns, self.schema, self.count = columns, schema, rows
        self.arrow_fields, self._unsampled = arrow_fields, unsampled
        self.traits = Traits(split_salts=split_salts, rows_in_memory=rows, computed=computed)

    def __repr__(self) -> str:
        return f"memory({self.count:,} rows)"

    def fingerprint(self) -> str:
        sampled = {name: column for name, column in self.columns.items() if name not in self._unsampled}
        sample = self.fetch(np.array(spread_sample(self.count, 16), np.int64), list(sampled))
        contents = []
        for name in sorted(sampled, key=lambda name: not _is_plain(sampled[name])):  # as released
            parts = to_parts(sample[name], self.schema[name])
            if not isinstance(parts.values, np.ndarray):
                contents.append(flat_arrow(parts).to_pylist())
            else:
                contents.append(parts.values if parts.known is None else parts.values[parts.known])
        return digest(self.count, contents)

    def fetch(self, rows: np.ndarray, columns: Sequence[str]) -> Columns:
        deferred = {name: each.take(rows) for name in columns if isinstance(each := self.columns[name], Deferred)}
        return take({name: self.columns[name] for name in columns if name not in deferred}, rows) | deferred

    def sizes_of(self, rows: slice, columns: Sequence[str]) -> Sizes:
        chosen = [self.columns[name] for name in columns]
        held = row_sizes(column[rows] for column in chosen if not isinstance(column, Deferred))
        return sum((column.sizes(rows) for column in chosen if isinstance(column, Deferred)), held)


def _is_plain(column: Column) -> bool:
    return column.is_plain() if isinstance(column, Deferred) else isinstance(column, np.ndarray)
