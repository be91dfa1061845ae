"""From what was fitted, as plain JSON, to expressions."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from feedframe.errors import SchemaError
from feedframe.expr import Expr, as_json, col, where
from feedframe.expr.positions import ending_in, joined, positions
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


def version_of(fitted: Statistics) -> int:
    """The first version of the file that could hold it."""
    if fitted["step"] == "quantile_scale" or "skip" in fitted:
        return 3
    return 1 if "column" in fitted and "positions" not in fitted else 2


def expression(fitted: Statistics, column: Expr | None = None) -> Expr:
    """Of the column that was fitted, or of another."""
    if column is None:
        column = _column(fitted)
    elif fitted["step"] == "standardize":
        column = ending_in(column, np.shape(fitted["mean"]))
    if "positions" not in fitted:
        return _applied(fitted["step"], fitted, column)
    if math.prod(shape := as_shape(fitted["shape"])) != len(fitted["positions"]):
        raise ValueError(f"there must be statistics for each position of {shape}")
    pairs = zip(fitted["positions"], positions(column, shape))
    return joined([_applied(fitted["step"], each, column) for each, column in pairs], shape)


def _skipped(fitted: Statistics, values: Any, instead: float) -> np.ndarray:
    values = np.array(values, np.float64)
    if "skip" in fitted:
        values[..., fitted["skip"]] = instead
    if np.isnan(values).any():
        raise SchemaError("A statistic is missing.")
    return values


def _line(fitted: Statistics) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(start, unit, shift), where x = start + unit * (scaled + shift). A constant has the unit 0."""
    if fitted["step"] == "standardize":
        std = _skipped(fitted, fitted["std"], 1)
        return _skipped(fitted, fitted["mean"], 0), np.where(std > 0, std, 1), np.zeros_like(std)
    low, high = np.array([fitted["low"], fitted["high"]], np.float64)
    return _skipped(fitted, low, 0), _skipped(fitted, high / 2 - low / 2, 1), _skipped(fitted, high > low, 0)


def inverse(fitted: Statistics, column: Expr) -> Expr:
    if fitted["step"] not in ("standardize", "quantile_scale"):
        raise SchemaError(f"{fitted['step']} has no inverse. Only standardize and quantile_scale do.")
    start, unit, shift = _line(fitted)
    return ((ending_in(column, start.shape) + shift) * unit + start).cast(fitted["dtype"])


def _applied(step: str, fitted: Statistics, column: Expr) -> Expr:
    match step:
        case "standardize":
            start, unit, _ = _line(fitted)
            return ((column - start) / unit).cast(fitted["dtype"])
        case "quantile_scale":
            start, unit, shift = _line(fitted)
            scaled = (ending_in(column, start.shape) - start) / np.where(unit > 0, unit, np.inf) - shift
            bound = _skipped(fitted, np.ones_like(unit), np.inf)
            return (scaled.clip(-bound, bound) if fitted["clip"] else scaled).cast(fitted["dtype"])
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
