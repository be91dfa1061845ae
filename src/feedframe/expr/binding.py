"""Expressions checked against a schema, and their evaluation over columns."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from feedframe.columns.parts import Column, Columns, Parts, from_parts, to_parts
from feedframe.columns.sizes import fixed_bytes, item_bytes
from feedframe.errors import BadRows, SchemaError
from feedframe.expr.context import RowContext
from feedframe.expr.tree import Binder, Kernel, Node, Scalar, column_name, walk
from feedframe.schema import TEXT, ColumnType, Schema, depth_of, item_of, type_of


class _Binding(NamedTuple):
    """One node: a column, a literal or a call."""

    type: ColumnType
    column: str | None = None
    scalar: Scalar | None = None
    kernel: Kernel | None = None
    operands: Sequence[str] = ()  # their identities
    takes_scalars: bool = False
    binder: Binder | None = None  # for its marks


class Bound(NamedTuple):
    type: ColumnType
    nodes: dict[str, _Binding]  # by identity, each after its operands, and so the root last

    @property
    def inputs(self) -> list[str]:
        """The columns that it reads."""
        return [node.column for node in self.nodes.values() if node.column is not None]

    @property
    def counts_rows(self) -> bool:
        return any(hasattr(node.binder, "counts_rows") for node in self.nodes.values())

    def draws(self, drawn: Collection[str] = ()) -> bool:
        """Whether it depends on a random draw, given the columns that do."""
        return any(hasattr(node.binder, "draws") or node.column in drawn for node in self.nodes.values())

    @property
    def calls_user(self) -> bool:
        return any(hasattr(node.binder, "calls_user") for node in self.nodes.values())


_MOST_INFLATION = 1024  # about the best that deflate can do


def footprint(expressions: Sequence[Bound]) -> tuple[int, int]:
    """Of their largest steps: the bytes that any row takes, and the bytes made of each one stored."""
    fixed, growth = 0, 1
    for node in (node for bound in expressions for node in bound.nodes.values() if node.kernel):
        fixed, item = max(fixed, fixed_bytes(node.type), getattr(node.kernel, "row_bytes", 0)), item_of(node.type)
        if hasattr(node.binder, "inflates") and (depth_of(node.type) or item.dtype in TEXT):
            growth = max(growth, _MOST_INFLATION)
        elif depth_of(node.type) and item.shape:  # as one-hot vectors are, each from as little as a byte
            growth = max(growth, item_bytes(node.type))
    return fixed, growth


def bind(roots: Sequence[Node], schema: Schema) -> list[Bound]:
    """A subexpression that several roots share is bound once, so a lookup's table is built once."""
    known: dict[str, _Binding] = {}
    results = []
    for root in roots:
        nodes = {}
        for node in walk(root):
            if node._identity not in known:
                known[node._identity] = _bind_node(node, known, schema)
            nodes[node._identity] = known[node._identity]
        results.append(Bound(known[root._identity].type, nodes))
    return results


def _bind_node(node: Node, known: dict[str, _Binding], schema: Schema) -> _Binding:
    if (name := column_name(node)) is not None:
        return _Binding(type_of(schema, name), column=name)
    if (binder := node._binder) is None:
        return _Binding((scalar := Scalar(node._options["value"])).type, scalar=scalar)
    keys = [operand._identity for operand in node._operands]
    operands = [known[key] for key in keys]
    scalars = hasattr(binder, "takes_scalars") and not all(operand.scalar for operand in operands)
    notes = "".join(f" {note}" for operand in operands if (note := getattr(operand.type, "_note", "")))
    try:
        type_, kernel = binder(*(o.scalar if scalars and o.scalar else o.type for o in operands), **node._options)
    except SchemaError as error:
        raise SchemaError(f"In {node}: {error}{notes}") from None
    return _Binding(type_, None, None, partial(_noting, notes, kernel) if notes else kernel, keys, scalars, binder)


def _noting(notes: str, kernel: Kernel, *operands: Any) -> Parts:
    try:
        return kernel(*operands)
    except BadRows as bad:
        raise bad.noting(notes) from None


class _Instruction(NamedTuple):
    """A call, whose arguments and result have slots in a list of values."""

    function: Callable[..., Any]
    arguments: Callable[[Sequence[Any]], Sequence[Any]]
    result: int
    freed: list[int]  # the slots that no later call needs
    expression: int


_COLUMNS, _CONTEXT = 0, 1  # the first slots


def _read(name: str, type_: ColumnType, columns: Columns) -> Parts:
    return to_parts(columns[name], type_)


def _repeat(scalar: Scalar, context: RowContext) -> Parts:
    return scalar.repeated(context.rows)


class Evaluator:
    """From columns to those of some expressions. What they share is computed once, and freed after its last use.

    All that the values do not decide is settled here, since a call may be for a single row.
    """

    def __init__(self, expressions: Sequence[Bound], names: Sequence[str] = ()) -> None:
        """With `names`, a bad row is reported in the first column that needs its value."""
        self._names = names
        self._values: list[Any] = [None, None]  # as each call begins with them: the literals alone
        self._instructions: list[_Instruction] = []
        self._inputs: dict[str, int] = {}  # the slot of each column that is read
        slots: dict[str, int] = {}  # by identity
        last_users: dict[int, _Instruction] = {}  # by slot

        def hold(value: Any) -> int:
            self._values.append(value)
            return len(self._values) - 1

        def call(function: Callable[..., Any], *given: int) -> int:
            arguments = itemgetter(*given) if len(given) > 1 else itemgetter(slice(given[0], given[0] + 1))
            self._instructions.append(last := _Instruction(function, arguments, hold(None), [], len(self._results)))
            last_users.update(dict.fromkeys(given, last))
            return last.result

        def as_parts(key: str) -> int:
            return call(_repeat, slots[key], _CONTEXT) if self._values[slots[key]] else slots[key]

        def add(node: _Binding) -> int:
            if node.column is not None:
                self._inputs[node.column] = call(partial(_read, node.column, node.type), _COLUMNS)
                return self._inputs[node.column]
            if node.kernel is None:
                return hold(node.scalar)
            operands = [slots[key] if node.takes_scalars else as_parts(key) for key in node.operands]
            return call(node.kernel, *[_CONTEXT] * hasattr(node.binder, "takes_context"), *operands)

        self._results: list[int] = []
        for bound in expressions:
            for key, node in bound.nodes.items():
                if key not in slots:
                    slots[key] = add(node)
            self._results.append(call(from_parts, as_parts(next(reversed(bound.nodes)))))
        for slot, user in last_users.items():
            user.freed.append(slot)

    def __call__(self, columns: Columns, context: RowContext) -> list[Column]:
        values = self._values.copy()
        values[_COLUMNS], values[_CONTEXT] = columns, context
        with np.errstate(all="ignore"):
            for function, arguments, result, freed, expression in self._instructions:
                try:
                    values[result] = function(*arguments(values))
                except BadRows as bad:
                    bad.inputs = self._inputs_of(result)
                    raise bad.in_column(self._names[expression]) if self._names else bad from None
                for slot in freed:
                    values[slot] = None
        return [values[slot] for slot in self._results]

    def _inputs_of(self, slot: int) -> list[str]:
        """The columns that went into it."""
        needed = {slot}
        for instruction in reversed(self._instructions):
            if instruction.result in needed:
                needed.update(instruction.arguments(range(len(self._values))))
        return [name for name, read in self._inputs.items() if read in needed]
