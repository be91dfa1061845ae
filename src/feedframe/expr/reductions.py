"""Sums, means and extremes within a row.

Every case is brought to runs of a (values, kept positions) array, and each run is folded by itself. NumPy's own `sum`
picks its order of adding by the array's layout, so a row's last bits would depend on the rows beside it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any, Self, SupportsIndex

import numpy as np

from feedframe.columns.parts import Parts, both_known, spread
from feedframe.errors import SchemaError
from feedframe.expr.shapes import as_axes, axes_of
from feedframe.expr.tree import Kernel, Node, expect
from feedframe.schema import ColumnType, Dense, Sparse, depth_of, item_of, nested

Axis = SupportsIndex | Sequence[SupportsIndex] | None

_FUNCTIONS: dict[str, tuple[np.ufunc, str, str]] = {
    "sum": (np.add, "biufcm", "numbers or durations"),
    "mean": (np.add, "biufcm", "numbers or durations"),
    "min": (np.minimum, "biufMm", "real numbers or times"),
    "max": (np.maximum, "biufMm", "real numbers or times"),
    "any": (np.logical_or, "biuf", "bools or real numbers"),
    "all": (np.logical_and, "biuf", "bools or real numbers"),
}
_SLAB = 1 << 18  # values that are widened at a time


def _neutral(function: str, dtype: np.dtype[Any]) -> Any:
    """The value that changes no result, in the dtype that is folded."""
    if function in ("any", "all") or (dtype.kind == "b" and function in ("min", "max")):
        return np.bool_(function in ("all", "min"))
    if function in ("sum", "mean"):
        if dtype.kind in "fc" or (function == "mean" and dtype.kind != "m"):
            return np.result_type(dtype, np.float64).type(0)
        return np.uint64(0) if dtype.kind == "u" else np.int64(0)
    if dtype.kind == "f":
        return dtype.type(np.inf if function == "min" else -np.inf)
    limits = np.iinfo(np.int64 if dtype.kind in "Mm" else dtype)
    return limits.dtype.type(limits.max if function == "min" else limits.min)


def _fold(ufunc: np.ufunc, values: np.ndarray, offsets: np.ndarray, neutral: Any) -> np.ndarray:
    """Of each values[offsets[i]:offsets[i + 1]]."""
    if values.size > _SLAB and values.dtype != neutral.dtype:
        cuts = np.searchsorted(offsets, np.arange(0, len(values), max(_SLAB // values.shape[1], 1)))
        edges = np.unique(np.append(cuts, len(offsets) - 1)).tolist()
        slabs = ((values[offsets[a] : offsets[b]], offsets[a : b + 1] - offsets[a]) for a, b in pairwise(edges))
        return np.concatenate([_fold(ufunc, slab.astype(neutral.dtype), runs, neutral) for slab, runs in slabs])
    values, filled = np.ascontiguousarray(values, neutral.dtype), offsets[1:] > offsets[:-1]
    folded = ufunc.reduceat(values, offsets[:-1][filled], axis=0, dtype=neutral.dtype)
    if len(folded) == len(filled):
        return folded
    result = np.full((len(filled), values.shape[1]), neutral)
    result[filled] = folded
    return result


def _mean_ticks(ticks: np.ndarray, offsets: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Rounded towards 0, as in NumPy. The halves are added apart, since 293 years of nanoseconds wrap around."""
    high, low = (_fold(np.add, half, offsets, np.int64(0)) for half in np.divmod(ticks, 1 << 31))
    high, carried = np.divmod(high, counts)
    low, rest = np.divmod((carried << 31) + low, counts)
    floors = (high << 31) + low
    return floors + ((floors < 0) & (rest > 0))


def bind_reduce(type_: ColumnType, *, function: str, axis: tuple[int, ...] | None) -> tuple[ColumnType, Kernel]:
    ufunc, kinds, what = _FUNCTIONS[function]
    item, depth = item_of(type_), depth_of(type_)
    if not (rank := depth + len(item.shape)):
        raise SchemaError(
            f"{function} works within each row's list or tensor, and {type_} is a single value. For statistics over "
            "the rows, use ff.fit or frame.describe(); for those of several columns, ff.stack them first."
        )
    dtype = np.dtype(expect(type_, kinds, what).dtype)
    axes = list(range(rank)) if axis is None else sorted(axes_of(type_, axis))
    outer = min(axes[0], depth)  # the levels of lists that stay
    if not set(range(outer, depth)) <= set(axes):
        raise SchemaError(f"the lists within axis {outer} differ in length, so their axes must be reduced with it.")
    folded = [number - depth + 1 for number in axes if number >= depth]
    kept = [number for number in range(1, len(item.shape) + 1) if number not in folded]
    shape = tuple(item.shape[number - 1] for number in kept)
    run, width = math.prod(item.shape[number - 1] for number in folded), math.prod(shape)
    neutral, is_time = _neutral(function, dtype), dtype.kind in "Mm"
    result_dtype = dtype if dtype.kind in "fcMm" and function not in ("any", "all") else neutral.dtype
    needs_values = function in ("mean", "min", "max")

    def in_runs(array: np.ndarray) -> np.ndarray:
        return array.transpose(0, *folded, *kept).reshape(len(array) * run, width)

    def kernel(parts: Parts) -> Parts:
        values, known = parts.values, parts.known if run else None
        if is_time:
            values, known = values.view(np.int64), both_known(known, ~np.isnat(values))
        offsets, valid = parts.levels[outer] if outer < depth else (np.arange(len(values) + 1), None)
        for level in parts.levels[outer + 1 :]:
            offsets = level.offsets[offsets]
        offsets = offsets * run
        counts = lengths = (offsets[1:] - offsets[:-1])[:, None]
        if known is not None:
            values = np.where(known, values, values.dtype.type(neutral))
            counts = _fold(np.add, in_runs(known), offsets, np.int64(0))
        if is_time and function == "mean":
            result = _mean_ticks(in_runs(values), offsets, np.maximum(counts, 1))
        else:
            result = _fold(ufunc, in_runs(values), offsets, neutral)
        if isinstance(type_, Sparse):
            result = np.where(lengths < type_.size, ufunc(result, neutral.dtype.type(0)), result)
            counts = counts + (type_.size - lengths)
        if function == "mean" and not is_time:
            result = result / np.maximum(counts, 1)
        # A list of nulls is still a list, but a tensor of nulls is a missing one.
        answered = counts > 0 if needs_values or (outer == depth and run) else None
        answered = both_known(None if answered is None or answered.all() else answered, spread(valid, result.shape))
        whole = (len(result), *shape)
        known = None if answered is None or not width else np.broadcast_to(answered, result.shape).reshape(whole)
        return Parts(result.astype(result_dtype, copy=False).reshape(whole), whole, known, parts.levels[:outer])

    return nested(Dense(result_dtype, shape), outer), kernel


class Reductions(Node):
    def _reduce(self, function: str, axis: Axis) -> Self:
        axes = None if axis is None else as_axes(axis)
        if axes == ():
            raise SchemaError(f"{function} needs an axis to reduce. Leave axis out to reduce them all.")
        return self._call(function, partial(bind_reduce, function=function), axis=axes)

    def sum(self, axis: Axis = None) -> Self:
        """The sum within each row's list, tensor or sparse vector. Nulls in it are skipped, and an empty list gives 0.

        axis: one or several axes of the row, those of its lists first. By default, all of them.

        Bools, integers and durations give 64 bits, and wrap around beyond that. Floats are added in float64, and keep
        their dtype.

        >>> ff.from_arrays({"x": [[1, None, 3], [], None]}).select(y=ff.col("x").sum()).to_arrow().to_pydict()
        {'y': [4, 0, None]}
        """
        return self._reduce("sum", axis)

    def mean(self, axis: Axis = None) -> Self:
        """The mean within the row, over `axis` as in `sum`. Nulls are skipped, and an empty list gives a null.

        >>> ff.from_arrays({"x": [[1, None, 4], []]}).select(y=ff.col("x").mean()).to_arrow().to_pydict()
        {'y': [2.5, None]}
        """
        return self._reduce("mean", axis)

    def min(self, axis: Axis = None) -> Self:
        """The least value within the row, over `axis` as in `sum`. An empty list gives a null. NaN spreads.

        >>> ff.from_arrays({"x": np.array([[[1, 5], [3, 2]]])}).select(y=ff.col("x").min(axis=0)).collect()
        {'y': array([[1, 2]])}
        """
        return self._reduce("min", axis)

    def max(self, axis: Axis = None) -> Self:
        """The greatest value within the row, over `axis` as in `sum`. An empty list gives a null. NaN spreads.

        >>> ff.from_arrays({"x": [[[1, 5], [3]], [[]]]}).select(y=ff.col("x").max(axis=-1)).to_arrow().to_pydict()
        {'y': [[5, 3], [None]]}
        """
        return self._reduce("max", axis)

    def any(self, axis: Axis = None) -> Self:
        """Whether any value within the row is true or not 0, over `axis` as in `sum`. An empty list gives False.

        >>> ff.from_arrays({"x": [[1, 9], [1], []]}).select(y=(ff.col("x") > 5).any()).collect()
        {'y': array([ True, False, False])}
        """
        return self._reduce("any", axis)

    def all(self, axis: Axis = None) -> Self:
        """Whether every value within the row is true or not 0, over `axis` as in `sum`. An empty list gives True.

        >>> ff.from_arrays({"x": [[1, 9], [9, None], []]}).select(y=(ff.col("x") > 5).all()).collect()
        {'y': array([False,  True,  True])}
        """
        return self._reduce("all", axis)
