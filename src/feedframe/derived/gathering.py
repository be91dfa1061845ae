"""Derived sources whose rows are gathered from the inner rows' own values: `explode` and `windows`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from feedframe.columns import rows as column_rows
from feedframe.columns.parts import Column, Columns, offsets_of
from feedframe.columns.sizes import Sizes, fixed_bytes, join_sizes, row_sizes
from feedframe.derived.concat import Concat
from feedframe.derived.deriving import Derived, Holder
from feedframe.io.files import spread_sample
from feedframe.plan import Plan
from feedframe.schema import ColumnType, Unsupported
from feedframe.sources.holding import join_in_pool
from feedframe.sources.random_access import RandomAccessSource

_SHELF_BYTES = 12 << 20


class Shelves:
    """A column of a window. Its pieces are joined a few at a time, so little of it is ever in memory twice."""

    def __init__(self, type_: ColumnType) -> None:
        self._type = type_
        self.shelves: list[Column] = []
        self._loose: list[Column] = []
        self.nbytes = self._loose_bytes = 0

    def add(self, piece: Column) -> None:
        self._loose.append(piece)
        self.nbytes, self._loose_bytes = self.nbytes + piece.nbytes, self._loose_bytes + piece.nbytes
        if self._loose_bytes >= _SHELF_BYTES:
            self.close()

    def close(self) -> None:
        if loose := self._loose:
            self.shelves.append(loose[0] if len(loose) == 1 else join_in_pool(loose, self._type))
        self._loose, self._loose_bytes = [], 0
        self.starts = offsets_of(list(map(len, self.shelves)))

    def take(self, places: np.ndarray) -> Column:
        if len(self.shelves) == 1:
            return column_rows.take_column(self.shelves[0], places)

        def from_shelf(shelf: int, own: np.ndarray) -> Columns:
            return column_rows.take({"": self.shelves[shelf]}, places[own] - self.starts[shelf])

        return column_rows.from_owners(np.searchsorted(self.starts, places, "right") - 1, from_shelf)[""]

    def sizes(self, places: Callable[[], np.ndarray]) -> Sizes:
        """Of the rows at those places, which are worked out only if rows differ."""
        if not self.starts[-1]:
            return 0.0
        sizes = join_sizes((row_sizes([shelf]), len(shelf)) for shelf in self.shelves)
        return sizes[places()] if isinstance(sizes, np.ndarray) else sizes


class Shelving(Holder):
    def __init__(self, types: Mapping[str, ColumnType], cut: Callable[[str, Column], Column]) -> None:
        """It holds what `cut` makes of each of these columns."""
        self.columns, self._cut = {name: Shelves(type_) for name, type_ in types.items()}, cut

    def add(self, columns: Columns) -> None:
        for name, shelves in self.columns.items():
            shelves.add(self._cut(name, columns[name]))

    def closed(self) -> dict[str, Shelves]:
        for shelves in self.columns.values():
            shelves.close()
        return self.columns


def _fetched_bytes(plan: Plan) -> int:
    """What a row takes, by a sample, in a source whose blocks weigh nothing because it fetches rows one by one."""
    if isinstance(source := plan.source, Concat):
        return max(map(_fetched_bytes, source.plans))
    if not isinstance(source, RandomAccessSource) or not source.count:
        return 0
    stored = plan.inputs(name for name, type_ in plan.schema.items() if not isinstance(type_, Unsupported))[0]
    sizes = [np.sum(source.sizes_of(slice(row, row + 1), list(stored))) for row in spread_sample(source.count, 64)]
    return sum(map(int, sizes)) // len(sizes)


class Gathering(Derived):
    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self.traits = replace(self.traits, has_episodes=plan.source.traits.has_episodes)

    @cached_property
    def _fetched(self) -> int:
        return _fetched_bytes(self.plan)

    def bytes_as_stored(self, stored: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return np.where(stored > 0, stored, rows * self._fetched)

    def fixed_bytes(self, names: Sequence[str]) -> int:
        types = (self.plan.schema[name] for name in names)
        return sum(fixed_bytes(type_) for type_ in types if not isinstance(type_, Unsupported))
