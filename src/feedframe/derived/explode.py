"""A row for each item of some lists."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from feedframe.columns.parts import Column, Columns, offsets_of, ranges
from feedframe.columns.sizes import Sizes, fixed_bytes
from feedframe.derived.deferring import Deferred, deferred, inputs_of, is_itemwise
from feedframe.derived.deriving import DerivedRows, Spans, Tally, refuse_draws
from feedframe.derived.gathering import Gathering, Shelving
from feedframe.derived.inner import InnerRows
from feedframe.derived.lengths import common_lengths, item_type, items_of, list_names
from feedframe.errors import SchemaError, listing
from feedframe.expr.binding import bind
from feedframe.expr.context import Occasion
from feedframe.expr.names import column_names
from feedframe.expr.tensors import outer_shape
from feedframe.expr.tree import Node, walk
from feedframe.plan import Plan
from feedframe.plan.steps import Project
from feedframe.schema import Dense, Ragged, Schema

_ROW_BYTES = 64  # that a window spends on each inner row, besides its values


def exploded(plan: Plan, columns: Sequence[Any]) -> Plan:
    names = list_names(
        [each for name in column_names(columns) for each in _named(name, plan.schema)], plan.schema, "explode"
    )
    state = deferred(plan)
    state = state.settling([name for name in names if name in state.late and not _commutes(state, name, plan)])
    lists = [stored for name in names for stored in (_lists_in(state, name) if name in state.late else [name])]
    refuse_draws(state.plan, state.plan.schema, "explode")
    rows = Plan.of(Explode(state.plan, lists))
    return rows.then(Project(rows.schema, {name: state.late.get(name, name) for name in plan.schema}, False))


def _named(name: str, schema: Schema) -> list[str]:
    members = [each for each in schema if each.startswith(name)] if name.endswith(("/", ".")) else []
    if (
        not members
        and name not in schema
        and (marks := [m for m in "/." if any(c.startswith(name + m) for c in schema)])
    ):
        raise SchemaError(f"There is no column {name!r}. For all that start so, write {name + marks[0]!r}.")
    return members or [name]


def _lists_in(state: Deferred, name: str) -> list[str]:
    def holds_items(type_: Any) -> bool:  # any other tensor, such as a crop's box, is the whole row's
        return isinstance(type_, Ragged) or (isinstance(type_, Dense) and type_.dtype == "bytes" and bool(type_.shape))

    return [each for each in inputs_of(state.late[name]) if holds_items(state.plan.schema[each])]


def _commutes(state: Deferred, name: str, plan: Plan) -> bool:
    """Whether the column's items are what its expression gives for the items of the lists that it is made from."""
    expression: Node = state.late[name]
    lists, schema = _lists_in(state, name), state.plan.schema
    if not lists or any(
        n._operands and set(inputs_of(n)) & set(lists) and not is_itemwise(n) for n in walk(expression)
    ):
        return False
    wholes = [(expression, plan.schema[name])]
    # Crops and flips line up from the first axis, so those that have it must lose it with their images.
    for node in walk(expression):
        for role, operand in zip(node._options.get("given", ()), node._operands[1:]):
            if len(outer_shape(type_ := bind([operand], schema)[0].type)) > (role == "crop"):
                wholes.append((operand, type_))
    items = {**schema, **{each: item_type(schema[each]) for each in lists}}
    try:
        return all(bind([node], items)[0].type == item_type(whole) for node, whole in wholes)
    except SchemaError:
        return False


class Explode(Gathering):
    """A row's measure is the length of its lists."""

    def __init__(self, plan: Plan, lists: list[str]) -> None:
        super().__init__(plan)
        self.deciding, self.traits = lists, replace(self.traits, has_episodes=True)
        self.schema = {name: item_type(type_) if name in lists else type_ for name, type_ in plan.schema.items()}

    def __repr__(self) -> str:
        return f"explode({self.plan}; {listing(self.deciding)})"

    def key(self) -> Any:
        return "explode", sorted(self.deciding)

    measure_key = key

    def measure(self, columns: Columns, rows: int) -> np.ndarray:
        return common_lengths(columns, self.deciding)

    def tally(self, measures: np.ndarray, state: int, final: bool) -> Tally:
        count = len(measures)
        return Tally(measures.clip(0), np.arange(1, count + 1), np.zeros(count + 1, np.int64), count)

    def weigh(self, stored: np.ndarray, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        row_bytes = _ROW_BYTES + self.fixed_bytes([name for name in self.schema if name not in self.deciding])
        item_bytes = sum(fixed_bytes(self.schema[name]) for name in self.deciding)
        return self.bytes_as_stored(stored, rows) + rows * row_bytes + items * item_bytes

    def inputs(self, columns: Sequence[str]) -> Sequence[str]:
        return list(dict.fromkeys([*self.deciding, *columns]))

    def holder(self, columns: Sequence[str]) -> Shelving:
        def cut(name: str, column: Column) -> Column:
            return items_of(column, self.schema[name]) if name in self.deciding else column

        return Shelving({name: self.schema[name] for name in columns}, cut)

    def rows(self, inner: InnerRows, held: Shelving, spans: Spans) -> DerivedRows:
        return _Items(self.deciding, inner, held, spans)


class _Items(DerivedRows):
    def __init__(self, lists: Sequence[str], inner: InnerRows, held: Shelving, spans: Spans) -> None:
        super().__init__(inner, spans)
        self._lists, self._columns = lists, held.closed()
        self._owners = ranges(spans.firsts, spans.stops - spans.firsts)
        self._bounds = offsets_of(inner.measures[self._owners].clip(0))
        self._shifts = offsets_of(inner.arrived.clip(0))[inner.order[self._owners]] - self._bounds[:-1]
        self.nbytes = sum(shelves.nbytes for shelves in self._columns.values())

    def _found(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The inner row of each, and its place among the items."""
        owners = np.searchsorted(self._bounds, positions, "right") - 1
        return self._owners[owners], positions + self._shifts[owners]

    def stands_for(self, positions: np.ndarray) -> np.ndarray:
        return self._found(positions)[0]

    def sizes(self) -> Sizes:
        lengths = np.diff(self._bounds)

        def items() -> np.ndarray:
            return ranges(self._shifts + self._bounds[:-1], lengths)

        def rows() -> np.ndarray:
            return self._inner.slots[self._owners].repeat(lengths)

        return sum((each.sizes(items if name in self._lists else rows) for name, each in self._columns.items()), 0.0)

    def take(self, positions: np.ndarray, columns: Sequence[str], occasion: Occasion) -> Columns:
        rows, items = self._found(positions)
        self._inner.refuse_faults(columns, rows)
        slots = self._inner.slots[rows]
        return {name: self._columns[name].take(items if name in self._lists else slots) for name in columns}
