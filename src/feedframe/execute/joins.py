"""A join, as steps that look each row's key up in a table that is read into memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args
from weakref import WeakKeyDictionary, WeakValueDictionary

from feedframe.arguments import check_choice
from feedframe.columns.growing import Growing
from feedframe.columns.parts import Columns
from feedframe.errors import SchemaError, listing
from feedframe.execute import passes
from feedframe.expr import col
from feedframe.expr.joining import Table, check_keys, joined_row, joined_value
from feedframe.expr.names import column_names, first_repeated
from feedframe.plan import Plan
from feedframe.plan.steps import Filter, Project
from feedframe.schema import type_of

How = Literal["left", "inner", "semi", "anti"]

# So that frames which join the same one share its table, for as long as any of them lives.
_tables: WeakKeyDictionary[Plan, WeakValueDictionary[Any, Table]] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False, repr=False)
class _Join(Project):
    table: Table

    def __repr__(self) -> str:
        return f"join {self.table}: {listing(self.columns)}"


def _columns(plan: Plan, names: Sequence[str]) -> Columns:
    """A copy, even of what is in memory: counts are cached by the table's content, so that must never change."""
    growing = {name: Growing(plan.schema[name]) for name in names}
    for chunk in passes.scan(plan, names, lambda chunk, _: chunk):
        for name, piece in chunk.items():
            growing[name].add(piece)
    return {name: each.whole() for name, each in growing.items()}


def _table(plan: Plan, on: Sequence[str], others: Sequence[str]) -> Table:
    known, names = _tables.setdefault(plan, WeakValueDictionary()), (*on, *others)
    if (table := known.get(key := (len(on), names))) is None:
        schema = {name: type_of(plan.schema, name) for name in names}
        plan.warn_of_fixed_draws()
        table = known[key] = Table(_columns(plan, names), schema, on)
    return table


def joined(plan: Plan, other: Plan, on: Any, how: How, suffix: str) -> Plan:
    check_choice("how", how, get_args(How))
    if isinstance(on, dict) or not (on := column_names([on])) or first_repeated(on):
        raise SchemaError("on takes the key's columns, each once. Where their names differ, rename them in one frame.")
    for name in on:
        if name in plan.schema and name not in other.schema:
            raise SchemaError(f"The table to join has no column {name!r}, but {listing(other.schema)}. Rename one.")
    check_keys(on, *([type_of(each.schema, name) for name in on] for each in (plan, other)))
    others = [name for name in other.schema if name not in on and how in ("left", "inner")]
    names = [f"{name}{suffix}" if name in plan.schema else name for name in others]
    if (repeated := first_repeated([*plan.schema, *names])) is not None:
        raise SchemaError(f"Two columns would be called {repeated!r}. Pass another suffix, or drop one.")
    table, keys = _table(other, on, others), list(map(col, on))
    if how in ("left", "inner"):
        table.refuse_repeats()
    if how != "left":
        unmatched = joined_row(keys, table, False).is_null()
        plan = plan.then(Filter(plan.schema, unmatched if how == "anti" else ~unmatched))
    row = joined_row(keys, table, how == "inner")
    columns = {name: joined_value(row, table, old) for name, old in zip(names, others)}
    return plan.then(_Join(plan.schema, columns, True, table)) if columns else plan
