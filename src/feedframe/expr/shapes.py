"""Stacking, reshaping, measuring and padding."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, Self, SupportsIndex

import numpy as np
import pyarrow as pa

from feedframe import _native
from feedframe.arguments import check_integer
from feedframe.columns import casting
from feedframe.columns.parts import Level, Parts, offsets_of, ranges
from feedframe.columns.ragged import pad_lists
from feedframe.columns.rows import byte_rows, empty, transposed
from feedframe.errors import SchemaError
from feedframe.expr.broadcast import same_lists
from feedframe.expr.tree import Constant, Kernel, Node
from feedframe.schema import TEXT, ColumnType, Dense, Ragged, Sparse, as_shape, constant, depth_of, item_of, nested

OpenShape = SupportsIndex | Sequence[SupportsIndex | None] | None

_FEW_ROWS = 512  # fewer are copied twice by NumPy sooner than they are handed to native code


def _lossless_dtype(dtypes: set[str]) -> str:
    if len(dtypes) == 1:
        return min(dtypes)
    if all(np.dtype(dtype).kind in "biuf" for dtype in dtypes):
        common = np.result_type(*dtypes)
        if common.kind != "f" or not dtypes & {"int64", "uint64"}:
            return common.name
    raise SchemaError(f'no dtype holds {" and ".join(sorted(dtypes))} exactly. Choose one, as in dtype="float32".')


def _side_by_side(arrays: list[np.ndarray]) -> np.ndarray:
    first = arrays[0]
    if len(first) < _FEW_ROWS:
        return transposed(np.array(arrays))
    out = empty((len(first), len(arrays), *first.shape[1:]), first.dtype)
    _native.interleave(list(map(byte_rows, arrays)), out.reshape(-1).view(np.uint8))
    return out


def bind_stack(*types: ColumnType, dtype: str | None) -> tuple[ColumnType, Kernel]:
    items = [item_of(type_) for type_ in types]
    if len({(depth_of(t), item.shape) for t, item in zip(types, items)}) > 1 or any(
        isinstance(t, Sparse) for t in types
    ):
        raise SchemaError(
            f"the columns must have one shape and not be sparse, but they are {sorted(set(map(repr, types)))}."
        )
    result = dtype or _lossless_dtype({item.dtype for item in items})
    for item in items:
        casting.check_cast(item.dtype, result)
    casts = [casting.caster(item.dtype, result) for item in items]

    def kernel(*operands: Parts) -> Parts:
        columns = [cast(parts) for cast, parts in zip(casts, same_lists(list(operands)))]
        shape = columns[0].shape
        known = _side_by_side(knowns) if (knowns := _knowns(columns)) else None
        if result in TEXT:
            places = np.arange(len(columns) * math.prod(shape)).reshape(len(columns), *shape).swapaxes(0, 1)
            values = pa.concat_arrays([parts.values for parts in columns]).take(places.reshape(-1))
        else:
            values = _side_by_side([parts.values for parts in columns])
        return Parts(values, (shape[0], len(columns), *shape[1:]), known, columns[0].levels)

    return nested(Dense(result, (len(types), *items[0].shape)), depth_of(types[0])), kernel


def _knowns(columns: list[Parts]) -> list[np.ndarray]:
    """Each one's `known`, or none if nothing is null."""
    if all(parts.known is None for parts in columns):
        return []
    return [np.ones(parts.shape, bool) if parts.known is None else parts.known for parts in columns]


def _end_to_end(columns: list[Parts], shape: tuple[int, ...] | None) -> Parts:
    """Each row's vectors and lists as one list, or as one vector of `shape`."""
    bounds = [p.levels[0].offsets if p.levels else np.arange(p.shape[0] + 1) * p.shape[1] for p in columns]
    offsets = np.array(bounds) + offsets_of([each[-1] for each in bounds])[:-1, None]
    lengths = offsets[:, 1:] - offsets[:, :-1]
    values, knowns = [parts.values for parts in columns], _knowns(columns)
    pool = np.concatenate(values, axis=None) if isinstance(values[0], np.ndarray) else pa.concat_arrays(values)
    flat = Parts(pool, (len(pool),), np.concatenate(knowns, axis=None) if knowns else None)
    taken = casting.take_items(flat, ranges(offsets[:, :-1].T.ravel(), lengths.T.ravel()))
    if shape is None:
        return replace(taken, levels=[Level(offsets_of(lengths.sum(axis=0)))])
    return casting.reshaped(taken, (lengths.shape[1], *shape), [])


def bind_hstack(*types: ColumnType, dtype: str | None) -> tuple[ColumnType, Kernel]:
    items = [item_of(type_) for type_ in types]
    for type_, item in zip(types, items):
        if isinstance(type_, Sparse) or depth_of(type_) + len(item.shape) > 1:
            remedy = ".to_dense()" if isinstance(type_, Sparse) else ".reshape(-1)"
            raise SchemaError(f"the columns must be scalars, vectors or flat lists, not {type_}. Use {remedy} first.")
    result = dtype or _lossless_dtype({item.dtype for item in items})
    for item in items:
        casting.check_cast(item.dtype, result)
    shape = None if any(map(depth_of, types)) else (sum(math.prod(item.shape) for item in items),)
    # Neighbouring scalars of one dtype are stacked first, and so cast in one call.
    scalars = [not (depth_of(type_) or item.shape) for type_, item in zip(types, items)]
    runs: list[tuple[slice, Kernel | None]] = []
    for _, members in groupby(range(len(types)), lambda n: items[n].dtype if scalars[n] else n):
        first, *others = members
        run = slice(first, first + 1 + len(others))
        runs.append((run, bind_stack(*types[run], dtype=None)[1] if scalars[first] else None))

    def kernel(*operands: Parts) -> Parts:
        columns = [
            casting.cast(stack(*operands[run]) if stack else operands[run.start], items[run.start].dtype, result)
            for run, stack in runs
        ]
        if shape is None or result in TEXT:
            return _end_to_end(columns, shape)
        knowns = _knowns(columns)
        values = np.concatenate([parts.values for parts in columns], axis=1)
        return Parts.of(values, np.concatenate(knowns, axis=1) if knowns else None)

    return Ragged(result) if shape is None else Dense(result, shape), kernel


def as_axes(axes: Any) -> tuple[int, ...]:
    given = axes if isinstance(axes, list | tuple | range) or np.ndim(axes) else (axes,)
    return tuple(check_integer("An axis", axis, -64, 63) for axis in given)


def axes_of(type_: ColumnType, axes: Sequence[int]) -> list[int]:
    """Counted from 0. A row's axes are those of its lists, and then those of its tensors."""
    rank = depth_of(type_) + len(item_of(type_).shape)
    for axis in axes:
        if not -rank <= axis < rank:
            raise SchemaError(f"{type_} has no axis {axis}. Axes are counted within the row, from 0.")
    if len(set(counted := [axis % rank for axis in axes])) < len(counted):
        raise SchemaError("an axis is named twice.")
    return counted


def rearranged(parts: Parts, function: Callable[[np.ndarray], np.ndarray]) -> Parts:
    """With the values of each tensor where `function` puts them. It gets an array of (items, *shape)."""
    known = None if parts.known is None else function(parts.known)
    if isinstance(parts.values, np.ndarray):
        # Not a view, since NumPy rounds some functions differently on other strides.
        return Parts.of(np.array(function(parts.values), order="C"), known, parts.levels)
    places = function(np.arange(len(parts.values)).reshape(parts.shape))
    return Parts(parts.values.take(places.reshape(-1)), places.shape, known, parts.levels)


def bind_transpose(type_: ColumnType, *, axes: tuple[int, ...] | None) -> tuple[ColumnType, Kernel]:
    item, depth = item_of(type_), depth_of(type_)
    rank = depth + len(item.shape)
    order = list(range(rank))[::-1] if axes is None else axes_of(type_, axes)
    if len(order) != rank:
        raise SchemaError(f"a row of {type_} has {rank} axes, and each must be named once.")
    if order[:depth] != list(range(depth)):
        raise SchemaError(f"the lists of {type_} differ in length, so their axes must stay first. Use .pad() first.")
    if rank < 2:
        return type_, lambda parts: parts
    moved = [axis - depth + 1 for axis in order[depth:]]
    result = nested(Dense(item.dtype, [item.shape[axis - 1] for axis in moved]), depth)
    return result, lambda parts: rearranged(parts, lambda array: array.transpose(0, *moved))


def bind_reshape(type_: ColumnType, *, shape: tuple[int, ...]) -> tuple[ColumnType, Kernel]:
    item, depth = item_of(type_), depth_of(type_)
    if isinstance(type_, Sparse):
        raise SchemaError("a sparse column cannot be reshaped. Use .to_dense() first.")
    if not depth:
        try:
            shape = np.broadcast_to(False, item.shape).reshape(shape).shape
        except ValueError:
            raise SchemaError(f"{type_} does not have the values for shape {shape}.") from None
    as_list = shape[:1] == (-1,)
    if -1 in shape[as_list:]:
        raise SchemaError("in the shape for a list, only the first size can be -1.")
    shape = shape[as_list:]
    result = nested(Dense(item.dtype, shape), max(depth - (not as_list), 0))
    return result, lambda parts: casting.regroup(parts, shape, as_list=as_list)


def bind_len(type_: ColumnType) -> tuple[ColumnType, Kernel]:
    if isinstance(type_, Dense) and not type_.shape:
        hint = " For text, use .str.len_chars() or .str.len_bytes()." if type_.dtype in TEXT else ""
        raise SchemaError(f"{type_} is no list.{hint}")

    def kernel(parts: Parts) -> Parts:
        if parts.levels:
            return Parts.of(np.diff(parts.levels[0].offsets), parts.levels[0].valid)
        known = parts.known_items()
        return Parts.of(np.full(parts.shape[0], parts.shape[1]), known)

    return Dense("int64"), kernel


def bind_get(type_: ColumnType, *, index: int) -> tuple[ColumnType, Kernel]:
    if not isinstance(type_, Dense) or not type_.shape or not -type_.shape[0] <= index < type_.shape[0]:
        raise SchemaError(f"{type_} has no item {index}." + f" Use x[{index}]." * (not isinstance(type_, Dense)))
    width, rest = type_.shape[0], type_.shape[1:]

    def kernel(parts: Parts) -> Parts:
        items = casting.reshaped(parts, (parts.shape[0] * width, *rest), [])
        return casting.take_items(items, np.arange(index % width, items.shape[0], width))

    return Dense(type_.dtype, rest), kernel


def padding_value(value: Any, dtype: str) -> np.ndarray:
    """What fills a list. The usual 0 stands for the empty string too."""
    result = constant("" if dtype in TEXT and value == 0 else value, dtype)
    if result.ndim:
        raise SchemaError(f"Lists are padded with a single value, not {value!r}.")
    return result


def bind_pad(type_: ColumnType, *, length: int, value: Any) -> tuple[ColumnType, Kernel]:
    if not isinstance(type_, Ragged):
        raise SchemaError(f"only lists can be padded, not {type_}.")
    item = item_of(type_)
    filler = padding_value(value, item.dtype)

    def kernel(parts: Parts) -> Parts:
        *outer, (offsets, _) = parts.levels
        shape = (len(offsets) - 1, length, *item.shape)

        def padded(items: np.ndarray, fill: Any) -> np.ndarray:
            return pad_lists(items, offsets, np.full(shape[0], length), fill).reshape(shape)

        if item.dtype in TEXT:
            pool = pa.concat_arrays([parts.values, pa.array([filler.item()], parts.values.type)])
            values = pool.take(padded(np.arange(len(pool) - 1).reshape(parts.shape), len(pool) - 1).reshape(-1))
        else:
            values = padded(parts.values, filler)
        known = None if parts.known is None else padded(parts.known, True)
        return replace(parts, values=values, shape=shape, known=known, levels=outer)

    return nested(Dense(item.dtype, (length, *item.shape)), depth_of(type_) - 1), kernel


def as_open_shape(shape: Any) -> tuple[int, ...]:
    """A shape in which -1 or None stands for "as many as there are"."""
    sizes = shape if isinstance(shape, list | tuple) else (shape,)
    return tuple(-1 if size is None or size == -1 else as_shape(size)[0] for size in sizes)


class Shapes(Node):
    def reshape(self, *shape: OpenShape) -> Self:
        """Each row, or each innermost list, in another `shape`, given as sizes or as one tuple.

        One size may be -1. For a list that can only be the first, and it then stays a list. A list whose length does
        not fit is a DataError.

        >>> ff.from_arrays({"x": [[1, 2, 3, 4], [5, 6]]}).select(y=ff.col("x").reshape(-1, 2))
        y
        list[int64[2]]
        [[1, 2], [3, 4]]
        [[5, 6]]
        """
        return self._call("reshape", bind_reshape, shape=as_open_shape(shape[0] if len(shape) == 1 else shape))

    def transpose(self, *axes: SupportsIndex | Sequence[SupportsIndex] | None) -> Self:
        """Each row with its `axes` in that order, given as numbers or as one tuple. By default they are reversed.

        In a list of tensors the list is axis 0, and must stay so.

        >>> ff.from_arrays({"x": np.zeros((1, 32, 24, 3))}).select(y=ff.col("x").transpose(2, 0, 1)).schema["y"]
        Dense('float64', shape=(3, 32, 24))
        """
        given = axes[0] if len(axes) == 1 else axes or None
        return self._call("transpose", bind_transpose, axes=None if given is None else as_axes(given))

    def get(self, index: int) -> Self:
        """Item `index` along the first axis of each row's tensor; a negative one counts from the end.

        `x[index]` is the same, and also takes lists and sparse vectors.

        >>> ff.from_arrays({"x": np.array([[1, 2], [3, 4]])}).select(y=ff.col("x").get(-1)).collect()
        {'y': array([2, 4])}
        """
        return self._call("get", bind_get, index=check_integer("index", index, -(2**31)))

    def len(self) -> Self:
        """The length of the row's list or first axis; for a sparse vector, how many values it stores.

        A missing list gives a null. For text, use `.str.len_chars()`.

        >>> ff.from_arrays({"x": [[7, 8], []]}).select(y=ff.col("x").len()).collect()
        {'y': array([2, 0])}
        """
        return self._call("len", bind_len)

    def pad(self, length: int, value: Constant = 0) -> Self:
        """Each innermost list cut, or filled with `value`, to exactly `length` items.

        A missing list is filled like an empty one. For text, the default 0 stands for the empty string.

        >>> ff.from_arrays({"x": [[1, 2, 3], [4], None]}).select(y=ff.col("x").pad(2, -1))
        y
        int64[2]
        [1, 2]
        [4, -1]
        [-1, -1]
        """
        return self._call("pad", bind_pad, length=check_integer("length", length, 1, 2**31 - 1), value=value)
