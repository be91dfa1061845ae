"""The arguments of `Frame.batches`, checked."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

from feedframe.arguments import check_choice, check_integer
from feedframe.columns.ragged import Side
from feedframe.errors import SchemaError
from feedframe.expr import Expr, as_expr
from feedframe.expr.binding import bind
from feedframe.expr.shapes import padding_value
from feedframe.schema import Ragged, Schema, Sparse, item_of, kind_of, type_of

Last = Literal["short", "drop", "fill"]
Auto = Literal["auto"]

MOST_RANKS = 1 << 20


def check_shard(shard: Any) -> tuple[int, int]:
    if not isinstance(shard, tuple | list) or len(shard) != 2:
        raise SchemaError(f'shard must be (rank, world_size) or "auto", not {shard!r}.')
    world_size = check_integer("world_size", shard[1], 1, MOST_RANKS)
    return check_integer("rank", shard[0], 0, world_size - 1), world_size


def _padding(pad: Any, schema: Schema) -> dict[str, Any]:
    if not isinstance(pad, Mapping):
        raise SchemaError('pad maps columns to the values to pad them with, as in pad={"ids": 0}.')
    values = {}
    for name, value in pad.items():
        if not isinstance(type_ := type_of(schema, name), Ragged):
            raise SchemaError(f"Only ragged columns are padded, and {name!r} is {type_}.")
        values[name] = padding_value(value, item_of(type_).dtype)[()]
    return values


def _bucket_key(by: Any, schema: Schema) -> Expr:
    if not isinstance(by, str | Expr):
        raise SchemaError(f"bucket_by takes a column's name or an expression, not {by!r}.")
    (bound,) = bind([key := as_expr(by)], schema)
    if bound.draws():
        raise SchemaError("bucket_by cannot draw random numbers itself. Assign them to a column first.")
    if isinstance(bound.type, Ragged | Sparse):
        return key.len()
    if bound.type.shape or kind_of(bound.type.dtype) not in "iu":
        raise SchemaError(f"bucket_by needs a list or one integer for each row, but {key} is {bound.type}.")
    return key


@dataclass(frozen=True)
class Settings:
    size: int
    shuffle: bool
    seed: int
    epochs: int | None
    last: Last
    pad: Mapping[str, Any]
    shard: tuple[int, int] | Auto | None
    buffer: int
    threads: int | None
    pad_side: Side = "right"
    pad_multiple: int = 1
    bucket_by: Any = None  # once checked, an expression of integers

    def checked(self, schema: Schema) -> Settings:
        """The same, as plain values; or an error."""
        for name in schema:
            type_of(schema, name)
        check_choice("shuffle", self.shuffle, (True, False))
        check_choice("last", self.last, get_args(Last))
        pad = _padding(self.pad, schema)
        check_choice("pad_side", self.pad_side, get_args(Side))
        multiple = check_integer("pad_multiple", self.pad_multiple, 1, 1 << 20)
        if not pad and (self.pad_side, multiple) != ("right", 1):
            raise SchemaError('pad_side and pad_multiple are for the columns in pad. Name them, as in pad={"ids": 0}.')
        for added in [f"{name}_length" for name in pad] + ["valid"] * (self.last == "fill"):
            if added in schema:
                raise SchemaError(f"The loader adds a column {added!r}, but the frame has one. Rename it.")
        return replace(
            self,
            size=check_integer("The batch size", self.size, 1, 2**31 - 1),
            shuffle=bool(self.shuffle),
            seed=check_integer("seed", self.seed, 0, 2**64 - 1),
            epochs=None if self.epochs is None else check_integer("epochs", self.epochs, 1),
            pad=pad,
            pad_multiple=multiple,
            bucket_by=None if self.bucket_by is None else _bucket_key(self.bucket_by, schema),
            shard=self.shard if self.shard is None or self.shard == "auto" else check_shard(self.shard),
            threads=None if self.threads is None else check_integer("threads", self.threads, 1, 1024),
        )
