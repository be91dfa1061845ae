"""A table that is held in memory, and the expressions that find its rows by key and take their values."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from feedframe.columns.casting import flat_arrow
from feedframe.columns.keys import KeyIndex
from feedframe.columns.parts import Column, Columns, Parts, arrow_type, as_arrow, simplest, text_buffers, to_parts
from feedframe.columns.rows import take_column
from feedframe.digest import digest
from feedframe.errors import BadRows, DataError, Fault, SchemaError, listing
from feedframe.expr.tree import Held, Kernel, N, Node, rebuilt, walk
from feedframe.schema import ColumnType, Dense, Schema, kind_of

_DIGEST_ROWS = 1 << 16  # part of the fingerprint
_FAMILIES = {"U": "text", "S": "text", "b": "bool", "M": "times", "m": "spans"} | dict.fromkeys("iuf", "numbers")


def check_keys(on: Sequence[str], types: Sequence[ColumnType], in_table: Sequence[ColumnType]) -> None:
    for name, *both in zip(on, types, in_table, strict=True):
        for type_ in both:
            if not isinstance(type_, Dense) or type_.shape or kind_of(type_.dtype) not in _FAMILIES:
                raise SchemaError(f"A key has one value in each row, and {name!r} is {type_}. Explode it first.")
        if len({_FAMILIES[kind_of(type_.dtype)] for type_ in both}) > 1:
            raise SchemaError(
                f"The key {name!r} is {both[0].dtype} here and {both[1].dtype} in the table to join, so nothing would "
                "match. Cast one of them."
            )


def _contents(parts: Parts) -> Iterator[np.ndarray]:
    """The same for equal columns, however they are held."""
    for offsets, valid in parts.levels:
        yield from (offsets, np.flatnonzero([] if valid is None else ~valid))
    if parts.indices is not None:
        yield parts.indices
    yield np.flatnonzero([] if parts.known is None else ~parts.known)
    if isinstance(parts.values, np.ndarray):
        yield parts.values if parts.known is None else parts.values[parts.known]
    else:
        data, offsets = text_buffers(parts.values if parts.known is None else flat_arrow(parts).drop_null())
        yield from (np.diff(offsets), data[offsets[0] : offsets[-1]])


def _content_digest(column: Column, type_: ColumnType) -> str:
    hashed = hashlib.sha256()
    for start in range(0, len(column), _DIGEST_ROWS):
        for array in _contents(to_parts(column[start : start + _DIGEST_ROWS], type_)):
            hashed.update(b"%d " % array.size)
            hashed.update(array.ravel().view(np.uint8).data)
    return hashed.hexdigest()


def _spelled(keys: Sequence[Parts], row: int) -> str:
    def one(parts: Parts) -> str:
        if parts.known is not None and not parts.known[row]:
            return "null"
        return str(parts.values[row]) if isinstance(parts.values, np.ndarray) else repr(parts.values[row].as_py()[:60])

    return ", ".join(map(one, keys)).join("()" if len(keys) > 1 else ("", ""))


class Table(Held):
    def __init__(self, columns: Columns, schema: Schema, on: Sequence[str], fingerprint: str | None = None) -> None:
        self.columns, self.schema, self.on = columns, dict(schema), list(on)
        self.index, self.rows = KeyIndex([to_parts(columns[name], schema[name]) for name in on]), len(columns[on[0]])
        self.identity = self.cache_key = self.fingerprint = fingerprint or digest(
            self.on, [(name, repr(type_), _content_digest(columns[name], type_)) for name, type_ in schema.items()]
        )

    def refuse_repeats(self) -> None:
        if (row := self.index.repeated) is not None:
            keys = [to_parts(self.columns[name][row : row + 1], self.schema[name]) for name in self.on]
            raise DataError(
                f"The key {_spelled(keys, 0)} is in {listing(self.on)} more than once, in rows "
                f"{self.index.find(keys)[0]:,} and {row:,} of the table to join. Leave it one row for each key; or "
                'to keep only the rows that have a match, pass how="semi".'
            )

    def to_ipc(self) -> bytes:
        """An Arrow stream of one batch."""
        batch = pa.record_batch({name: as_arrow(self.columns[name]) for name in self.schema})
        with pa.ipc.new_stream(sink := pa.BufferOutputStream(), batch.schema) as writer:
            writer.write_batch(batch)
        return sink.getvalue()

    @classmethod
    def from_ipc(cls, data: bytes, schema: Schema, on: Sequence[str]) -> Table:
        (batch,) = pa.ipc.open_stream(data)
        if batch.schema.types != list(map(arrow_type, schema.values())):
            raise ValueError("a table does not have the types that it names")
        batch.validate(full=True)
        return cls({name: simplest(batch[name], type_) for name, type_ in schema.items()}, schema, on)

    def __reduce__(self) -> tuple[Any, ...]:
        return Table, (self.columns, self.schema, self.on, self.fingerprint)

    def __repr__(self) -> str:
        return f"<{self.rows:,} rows by {listing(self.on)}>"


def _bind_row(*types: ColumnType, table: Table, required: bool) -> tuple[ColumnType, Kernel]:
    check_keys(table.on, types, [table.schema[name] for name in table.on])

    def kernel(*keys: Parts) -> Parts:
        rows = table.index.find(keys)
        if rows.min(initial=0) >= 0:
            return Parts.of(rows)
        if required:
            advice = 'has no row in the table of an inner join. To give it nulls, join with how="left".'
            raise BadRows(Fault(row, f"{_spelled(keys, row)} {advice}") for row in np.flatnonzero(rows < 0).tolist())
        return Parts.of(rows, rows >= 0)

    return Dense("int64"), kernel


def _bind_value(_: ColumnType, *, table: Table, column: str) -> tuple[ColumnType, Kernel]:
    values, type_ = table.columns[column], table.schema[column]

    def kernel(rows: Parts) -> Parts:
        if rows.known is None:
            return to_parts(take_column(values, rows.values), type_)
        found = take_column(values, rows.values[rows.known])
        places = flat_arrow(Parts.of(np.cumsum(rows.known) - 1, rows.known))
        return to_parts(as_arrow(found).take(places), type_)

    kernel.row_bytes = values.nbytes // max(1, table.rows)  # type: ignore[attr-defined]
    return type_, kernel


def joined_row(keys: Sequence[N], table: Table, required: bool) -> N:
    """The number of the key's row, or a null. With `required`, a key that has none is a bad row."""
    return keys[0]._call("joined_row", _bind_row, *keys[1:], table=table, required=required)


def joined_value(row: N, table: Table, column: str) -> N:
    return row._call("joined_value", _bind_value, table=table, column=column)


def without_unused_columns(roots: Sequence[Node]) -> list[Node]:
    """The same expressions, over tables that hold only their keys and what these take from them."""
    used: dict[Table, set[str]] = {}
    for node in (node for root in roots for node in walk(root) if "table" in node._options):
        names = used.setdefault(table := node._options["table"], set(table.on))
        if "column" in node._options:
            names.add(node._options["column"])
    narrow = {
        table: Table(table.columns, {name: type_ for name, type_ in table.schema.items() if name in names}, table.on)
        for table, names in used.items()
        if len(names) < len(table.schema)
    }

    def change(node: Node, operands: tuple[Node, ...]) -> Node:
        options = {key: narrow.get(value, value) if key == "table" else value for key, value in node._options.items()}
        return Node(node._name, node._binder, operands, options)

    return [rebuilt(root, change) for root in roots] if narrow else list(roots)
