"""Which of a record batch's arrays and buffers belong to each field. They are stored depth first."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import pyarrow as pa

from feedframe.columns.arrow import check_nesting

Kind = Literal["null", "bool", "fixed", "text", "view", "list", "list view", "tensor", "struct", "coded", "other"]
Ids = tuple[int, Sequence["Ids"]]  # of a field's dictionary, if it has one, and its children's


class Node(NamedTuple):
    kind: Kind
    type: Any  # Arrow's, less any extension type
    number: int
    buffer: int  # its first, were there no views before it
    views: int  # how many are before it. Each has a further number of buffers, which differs by batch
    children: Sequence[Node]
    dictionary: int
    extension: Any

    @property
    def width(self) -> int:
        """The bytes that each item weighs in the order, besides its text and its children."""
        if self.kind == "fixed":
            return self.type.byte_width
        return {"bool": 1, "tensor": 0, "struct": 0, "other": 0}.get(self.kind, 8)

    def walk(self) -> Iterator[Node]:
        yield self
        for child in self.children:
            yield from child.walk()


def _kind_of(type_: pa.DataType) -> tuple[Kind, int]:
    """And its number of buffers."""
    is_ = pa.types
    if type_ in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
        return "text", 3
    if is_.is_string_view(type_) or is_.is_binary_view(type_):
        return "view", 2
    if is_.is_list(type_) or is_.is_large_list(type_) or is_.is_map(type_):
        return "list", 2
    if is_.is_list_view(type_) or is_.is_large_list_view(type_):
        return "list view", 3
    if is_.is_fixed_size_list(type_):
        return "tensor", 1
    if is_.is_struct(type_):
        return "struct", 1
    if is_.is_dictionary(type_):
        return "coded", 2
    if is_.is_union(type_):
        return "other", 1 + (type_.mode == "dense")
    if is_.is_run_end_encoded(type_):
        return "other", 0
    if is_.is_null(type_):
        return "null", 0
    return "bool" if is_.is_boolean(type_) else "fixed", 2


class Nodes:
    """Of a record batch, or of a dictionary, which is stored as a batch of one field."""

    def __init__(self, types: Sequence[pa.DataType], ids: Sequence[Ids]) -> None:
        self.count = self.buffers = self.views = 0
        self.dictionaries: dict[int, Nodes] = {}
        self.roots = [self._add(type_, each, 0) for type_, each in zip(types, ids, strict=True)]
        self.all = [node for root in self.roots for node in root.walk()]

    def _add(self, type_: Any, ids: Ids, depth: int) -> Node:
        extension = type_ if isinstance(type_, pa.BaseExtensionType) else None
        type_ = type_ if extension is None else type_.storage_type
        (kind, buffers), place = _kind_of(type_), (self.count, self.buffers, self.views)
        self.count, self.buffers, self.views = self.count + 1, self.buffers + buffers, self.views + (kind == "view")
        if kind == "coded":
            self.dictionaries[ids[0]] = inner = Nodes([type_.value_type], [(-1, ids[1])])
            self.dictionaries |= inner.dictionaries
        children = [
            self._add(type_.field(n).type, ids[1][n], check_nesting(depth) + 1) for n in range(type_.num_fields)
        ]
        return Node(kind, type_, *place, children, ids[0], extension)
