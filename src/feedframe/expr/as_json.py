"""An expression as plain JSON: a list of calls, each after its operands.

Reading one makes the public calls again, with their checks, so a file can do no more than a program's expression can.
"""

from __future__ import annotations

import base64
import contextlib
import datetime
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedframe.columns.arrow import check_nesting
from feedframe.errors import SchemaError
from feedframe.expr import Expr, col, cross, hstack, lit, sparse, stack, where
from feedframe.expr.indexing import as_written
from feedframe.expr.joining import Table, joined_row, joined_value
from feedframe.expr.positions import ending_in, joined, position
from feedframe.expr.tokenizer_copy import TokenizerCopy, copy_from_json
from feedframe.expr.tree import Node, walk
from feedframe.schema import ColumnType, Dense, Schema, Sparse, as_shape, constant, depth_of, item_of, nested

_TIMES: dict[str, Any] = {"datetime": datetime.datetime, "date": datetime.date}
_MOST_PADDING = 1 << 12  # bytes, after the longest text of an array


def to_json(expression: Expr) -> list[dict[str, Any]]:
    return all_to_json([expression], "cannot be saved with a fit. Make it a column with assign, and fit on that.")[0]


def from_json(calls: list[dict[str, Any]]) -> Expr:
    return all_from_json(calls)[-1]


def all_to_json(roots: Sequence[Node], refusal: str) -> tuple[list[dict[str, Any]], list[int]]:
    """The calls, of which those that are shared come once, and the number of each root. Each is read back first."""
    calls: list[dict[str, Any]] = []
    numbers: dict[str, int] = {}
    built: list[Expr] = []
    for node in (node for root in roots for node in walk(root) if node._identity not in numbers):
        with contextlib.suppress(TypeError, ValueError, LookupError):
            options = {"column": node._options["column"]} if node._name == "joined_value" else node._options
            operands = [numbers[operand._identity] for operand in node._operands]
            calls.append(
                {"call": node._name, "operands": operands, "options": {k: _encode(v) for k, v in options.items()}}
            )
            if (again := _read(calls[-1], built))._identity == node._identity:
                numbers[node._identity] = len(built)
                built.append(again)
                continue
        raise SchemaError(f"{node} {refusal}")
    return calls, [numbers[root._identity] for root in roots]


def all_from_json(calls: list[dict[str, Any]]) -> list[Expr]:
    built: list[Expr] = []
    for call in calls:
        built.append(_read(call, built))
    return built


def schema_to_json(schema: Schema) -> dict[str, Any]:
    def spelled(type_: ColumnType) -> dict[str, Any]:
        if isinstance(type_, Sparse):
            return {"dtype": type_.dtype, "size": type_.size}
        item, given = item_of(type_), getattr(type_, "default", None)
        try:
            default = _encode(given)
        except TypeError:  # such as a timedelta, or one of pandas' times
            held = constant(given, item.dtype)
            default = _encode(tuple(held) if held.ndim else held[()])
        return {"dtype": item.dtype, "shape": list(item.shape), "lists": depth_of(type_), "default": default}

    return {name: spelled(type_) for name, type_ in schema.items()}


def schema_from_json(content: Any) -> dict[str, ColumnType]:
    def read(each: Any) -> ColumnType:
        if "size" in each:
            return Sparse(**each)
        return nested(Dense(each["dtype"], each["shape"], _decode(each["default"])), check_nesting(each["lists"]))

    return {name: read(each) for name, each in content.items()}


def _read(call: dict[str, Any], built: Sequence[Expr]) -> Expr:
    options = {key: _decode(value) for key, value in call["options"].items()}
    return _call(call["call"], [built[number] for number in call["operands"]], options)


def _call(name: str, operands: list[Expr], options: dict[str, Any]) -> Expr:
    match name, operands:
        case "col", []:
            return col(**options)
        case "lit", []:
            return lit(**options)
        case "joined_row", _:
            return joined_row(operands, **options)
        case "joined_value", [row]:
            return joined_value(row, row._options["table"], **options)
        case "where", _:
            return where(*operands)
        case "stack", _:
            return stack(operands, **options)
        case "sparse", [indices, values]:
            return sparse(indices, values, **options)
        case "negative" | "invert", [x]:
            return -x if name == "negative" else ~x
        case "clip", [x, *bounds]:
            sides = dict(zip(options["sides"], bounds))
            return x.clip(sides.get("<"), sides.get(">"))
        case "cast", [x]:
            return x.cast(options.get("unit", options["dtype"]))
        case "ending_in", [x]:
            return ending_in(x, options["shape"])
        case "position", [x]:
            return position(x, as_shape(options["shape"]), options["index"])
        case "joined", _:
            return joined(operands, as_shape(options["shape"]))
        case "reshape", [x]:
            return x.reshape(options["shape"])
        case "hstack" | "cross", _:
            return hstack(operands, **options) if name == "hstack" else cross(operands, **options)
        case "index", [x]:
            return x[as_written(options["key"])]
        case "mask", [x, mask]:
            return x[mask]
        case "transpose", [x]:
            return x.transpose(options["axes"])
        case _, [x] if name.startswith("dt."):
            return _method(x.dt, name[3:])(**options)
        case "bucketize", [x]:
            return x.bucketize(options["edges"] if options["exact"] else list(options["edges"]), right=options["right"])
        case "decode_image", [x, *given]:
            named: dict[str, Any] = dict(zip(options.pop("given", ()), given))
            return x.decode_image(**named, **options)
        case _, [left, right] if "symbol" in options:
            return left._operator(name, right)
        case _, [x] if name.startswith("str."):
            regex = {"regex": True} if name.endswith("_regex") else {}
            return _method(x.str, name[4:].removesuffix("_regex"))(*options.values(), **regex)
    return _method(operands[0], name)(*operands[1:], **options)


def _method(owner: object, name: str) -> Any:
    if name.startswith("_") or name == "read_file" or not hasattr(owner, name):  # a file may not name others to read
        raise ValueError(f"there is no function {name!r}")
    return getattr(owner, name)


def _encode(value: Any) -> Any:
    """What JSON lacks is a list that starts with its kind."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.char not in "gG":  # Python has no such floats
        items = np.ravel(value).astype("int64") if value.dtype.kind in "Mm" else np.ravel(value)
        shape = list(value.shape) if isinstance(value, np.ndarray) else None
        return ["numpy", value.dtype.str, shape, list(map(_encode, items.tolist()))]
    if isinstance(value, tuple):
        return ["tuple", *map(_encode, value)]
    if isinstance(value, TokenizerCopy):
        return ["tokenizer", value.json, value.splits_special_tokens]
    if isinstance(value, Table):
        return ["table", value.on, schema_to_json(value.schema), base64.b64encode(value.to_ipc()).decode()]
    if isinstance(value, bytes):
        return ["bytes", value.hex()]
    if isinstance(value, complex) or (isinstance(value, float) and not math.isfinite(value)):
        return [type(value).__name__, repr(value)]
    if type(value) in _TIMES.values():
        return [type(value).__name__, value.isoformat()]
    if isinstance(value, str | int | float | None):
        return value
    raise TypeError


def _decode(value: Any) -> Any:
    match value:
        case ["numpy", dtype, shape, items]:
            width = np.dtype(dtype).itemsize
            if width > _MOST_PADDING and width > _MOST_PADDING + 4 * max(len(str(item)) for item in ["", *items]):
                raise ValueError(f"{dtype} is far wider than its values")
            array = np.fromiter(map(_decode, items), object, len(items)).astype(dtype)
            return array[0] if shape is None else array.reshape(shape)
        case ["tuple", *items]:
            return tuple(map(_decode, items))
        case ["tokenizer", str(text), bool(splits_special_tokens)]:
            return copy_from_json(text, splits_special_tokens)
        case ["table", on, schema, text]:
            return Table.from_ipc(base64.b64decode(text), schema_from_json(schema), on)
        case ["bytes", digits]:
            return bytes.fromhex(digits)
        case ["float" | "complex" as kind, text]:
            return float(text) if kind == "float" else complex(text)
        case [kind, text]:
            return _TIMES[kind].fromisoformat(text)
    return value
