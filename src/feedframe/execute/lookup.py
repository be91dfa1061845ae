"""The small side of a join: a plan's rows, held in memory and found by a key."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from feedframe.columns.parts import Columns, as_arrow, simplest
from feedframe.errors import DataError, no_such_column
from feedframe.execute import passes
from feedframe.plan import Plan


def _as_text(key: Any) -> str:
    return key.decode() if isinstance(key, bytes) else str(key)


class Lookup:
    """Keys are compared as text. A null one matches nothing, and a repeated one is an error."""

    def __init__(self, plan: Plan, on: str) -> None:
        if on not in plan.schema:
            raise no_such_column(on, plan.schema)
        self._schema, self._columns = plan.schema, passes.gather(plan)[0]
        self._rows: dict[str, int] = {}
        for row, key in enumerate(as_arrow(self._columns.pop(on)).to_pylist()):
            if key is not None and self._rows.setdefault(_as_text(key), row) != row:
                raise DataError(f"{key!r} is in column {on!r} more than once.")

    def rows_for(self, keys: Iterable[Any]) -> pa.Array:
        """The number of each key's row, or a null."""
        return pa.array([self._rows.get(_as_text(key)) for key in keys], pa.int64())

    def take(self, rows: pa.Array) -> Columns:
        """Every column but the key."""
        return {name: simplest(as_arrow(c).take(rows), self._schema[name]) for name, c in self._columns.items()}
