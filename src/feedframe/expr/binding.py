"""Expressions checked against a schema, and their evaluation over columns."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import partial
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


class Evaluator:
    """From columns to those of some expressions. What they share is computed once, and freed after its last use."""

    def __init__(self, expressions: Sequence[Bound], names: Sequence[str] = ()) -> None:
        """With `names`, a bad row is reported in the first column that needs its value."""
        self._names = names
        self._nodes: dict[str, _Binding] = {}
        self._work: list[tuple[list[str], str]] = []  # for each expression: the nodes that are new in it, and its root
        self._last_user: dict[str, str | int] = {}  # a call's identity, or the number of an expression
        for number, bound in enumerate(expressions):
            new = [key for key, node in bound.nodes.items() if key not in self._nodes and not node.scalar]
            self._nodes |= bound.nodes
            self._work.append((new, root := next(reversed(bound.nodes))))
            self._last_user |= {operand: key for key in new for operand in self._nodes[key].operands} | {root: number}

    def __call__(self, columns: Columns, context: RowContext) -> list[Column]:
        nodes, results = self._nodes, []
        live: dict[str, Parts] = {}

        def value(key: str, as_scalar: bool = False) -> Parts | Scalar:
            scalar = nodes[key].scalar
            return live[key] if scalar is None else scalar if as_scalar else scalar.repeated(context.rows)

        def compute(node: _Binding) -> Parts:
            if node.kernel is None:
                return to_parts(columns[node.column], node.type)  # type: ignore[index]
            operands = [value(key, node.takes_scalars) for key in node.operands]
            return node.kernel(context, *operands) if hasattr(node.binder, "takes_context") else node.kernel(*operands)

        def release(keys: Sequence[str], user: str | int) -> None:
            for key in keys:
                if self._last_user[key] == user:
                    live.pop(key, None)

        try:
            with np.errstate(all="ignore"):
                for number, (new, root) in enumerate(self._work):
                    for key in new:
                        live[key] = compute(nodes[key])
                        release(nodes[key].operands, key)
                    results.append(from_parts(value(root)))  # type: ignore[arg-type]
                    release([root], number)
        except BadRows as bad:
            raise bad.in_column(self._names[len(results)]) if self._names else bad from None
        return results
