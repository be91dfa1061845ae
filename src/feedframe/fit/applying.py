"""From what was fitted, as plain JSON, to expressions."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from feedframe.expr import Expr, as_json, col, where
from feedframe.expr.positions import joined, positions
from feedframe.schema import as_shape

Statistics = dict[str, Any]  # plain JSON


def to_json(value: Any) -> Any:
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value


def _from_json(value: Any) -> Any:
    return value.encode(errors="surrogateescape") if isinstance(value, str) else value


def _column(fitted: Statistics) -> Expr:
    return as_json.from_json(fitted["expression"]) if "expression" in fitted else col(fitted["column"])


def spelled(fitted: Statistics) -> str:
    return repr(fitted["column"] if "column" in fitted else _column(fitted))


def expression(fitted: Statistics) -> Expr:
    if "positions" not in fitted:
        return _applied(fitted["step"], fitted, _column(fitted))
    if math.prod(shape := as_shape(fitted["shape"])) != len(fitted["positions"]):
        raise ValueError(f"there must be statistics for each position of {shape}")
    pairs = zip(fitted["positions"], positions(_column(fitted), shape))
    return joined([_applied(fitted["step"], each, column) for each, column in pairs], shape)


def _applied(step: str, fitted: Statistics, column: Expr) -> Expr:
    match step:
        case "standardize":
            std = np.array(fitted["std"], np.float64)
            return ((column - np.array(fitted["mean"], np.float64)) / np.where(std > 0, std, 1)).cast(fitted["dtype"])
        case "quantile_bins":
            return column.bucketize(np.array(fitted["edges"][1:-1], np.float64), right=True)
        case "fill":
            value = _from_json(fitted["value"])
            return (where(column != column, value, column) if isinstance(value, float) else column).fill_null(value)
        case "vocabulary":
            values, unknown = list(map(_from_json, fitted["values"])), fitted["unknown"]
            if unknown is None or not 0 <= unknown < len(values):
                return column.lookup(values, unknown=unknown)
            ids = column.lookup(values, unknown=-1)
            return where(ids < 0, unknown, ids + (ids >= unknown))
    raise ValueError(f"there is no step {step!r}")
