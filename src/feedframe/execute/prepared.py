"""A plan, with what passes over its data found out. It can be pickled, so other processes need not repeat them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from feedframe.execute.selection import Selection
from feedframe.order.blocks import BlockTable
from feedframe.plan import Plan
from feedframe.workers import Workers


@dataclass(frozen=True, eq=False)
class Prepared:
    plan: Plan  # over its source's `prepare`
    stops: Mapping[int, int] = field(default_factory=dict)  # by the number of a limit: the stored row that it ends at
    selections: Mapping[int, Selection] = field(default_factory=dict)  # by step: the rows kept, where that is known

    def upto(self, count: int) -> Prepared:
        stops = {number: stop for number, stop in self.stops.items() if number < count}
        return Prepared(self.plan.upto(count), stops, {n: kept for n, kept in self.selections.items() if n < count})

    @property
    def stop(self) -> int | None:
        return min(self.stops.values(), default=None)

    @property
    def selection(self) -> Selection | None:
        """The stored rows that all the filters keep; None with no filter. It needs `prepare(counted=True)`."""
        return None if (last := self.plan.last_filter) is None else self.selections[last]

    def block_table(self, size: int, workers: Workers) -> BlockTable:
        """The source's blocks, up to the stop."""
        table = self.plan.source.block_table(size, workers)
        return table if self.stop is None else table.before(self.stop)
