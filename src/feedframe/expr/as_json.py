"""An expression as plain JSON: a list of calls, each after its operands.

Reading one makes the public calls again, with their checks, so a file can do no more than a program's expression can.
"""

from __future__ import annotations

import datetime
import math
from typing import Any

import numpy as np

from feedframe.errors import SchemaError
from feedframe.expr import Expr, col, lit, sparse, stack, where
from feedframe.expr.positions import ending_in
from feedframe.expr.tokenizer_copy import TokenizerCopy, copy_from_json
from feedframe.expr.tree import numbered

_TIMES: dict[str, Any] = {"datetime": datetime.datetime, "date": datetime.date}


def to_json(expression: Expr) -> list[dict[str, Any]]:
    try:
        calls = [
            {
                "call": node._name,
                "operands": operands,
                "options": {key: _encode(value) for key, value in node._options.items()},
            }
            for node, operands in numbered(expression)
        ]
        if from_json(calls)._identity == expression._identity:
            return calls
    except (TypeError, ValueError):
        pass
    raise SchemaError(f"{expression} cannot be saved with a fit. Make it a column with assign, and fit on that.")


def from_json(calls: list[dict[str, Any]]) -> Expr:
    built: list[Expr] = []
    for call in calls:
        options = {key: _decode(value) for key, value in call["options"].items()}
        built.append(_call(call["call"], [built[number] for number in call["operands"]], options))
    return built[-1]


def _call(name: str, operands: list[Expr], options: dict[str, Any]) -> Expr:
    match name, operands:
        case "col", []:
            return col(**options)
        case "lit", []:
            return lit(**options)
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
        case "reshape", [x]:
            return x.reshape(options["shape"])
        case "bucketize", [x]:
            return x.bucketize(options["edges"] if options["exact"] else list(options["edges"]), right=options["right"])
        case _, [left, right] if "symbol" in options:
            return left._operator(name, right)
        case _, [x] if name.startswith("str."):
            regex = {"regex": True} if name.endswith("_regex") else {}
            return _method(x.str, name[4:].removesuffix("_regex"))(*options.values(), **regex)
    return _method(operands[0], name)(*operands[1:], **options)


def _method(owner: object, name: str) -> Any:
    if name.startswith("_") or not hasattr(owner, name):
        raise ValueError(f"there is no function {name!r}")
    return getattr(owner, name)


def _encode(value: Any) -> Any:
    """What JSON lacks is a list that starts with its kind."""
    if isinstance(value, np.ndarray | np.generic):
        items = np.ravel(value).astype("int64") if value.dtype.kind in "Mm" else np.ravel(value)
        shape = list(value.shape) if isinstance(value, np.ndarray) else None
        return ["numpy", value.dtype.str, shape, list(map(_encode, items.tolist()))]
    if isinstance(value, tuple):
        return ["tuple", *map(_encode, value)]
    if isinstance(value, TokenizerCopy):
        return ["tokenizer", value.json, value.splits_special_tokens]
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
            array = np.fromiter(map(_decode, items), object, len(items)).astype(dtype)
            return array[0] if shape is None else array.reshape(shape)
        case ["tuple", *items]:
            return tuple(map(_decode, items))
        case ["tokenizer", str(text), bool(splits_special_tokens)]:
            return copy_from_json(text, splits_special_tokens)
        case ["bytes", digits]:
            return bytes.fromhex(digits)
        case ["float" | "complex" as kind, text]:
            return float(text) if kind == "float" else complex(text)
        case [kind, text]:
            return _TIMES[kind].fromisoformat(text)
    return value
