"""Lining up the operands of an elementwise function, row by row.

Tensors broadcast as in NumPy, within the row. A dense value meets every item of its row's list. Lists must be of
equal length. Sparse vectors meet on the union of their indices, with zeros for what one of them lacks.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from feedframe.columns.casting import take_items
from feedframe.columns.parts import Level, Parts, both_known, offsets_of, ranges, spread
from feedframe.errors import BadRows, SchemaError
from feedframe.expr.tree import Scalar
from feedframe.schema import ColumnType, Dense, Ragged, Sparse, depth_of, item_of, nested

Operand = ColumnType | Scalar


def dtype_of(operand: Operand) -> str:
    return operand.type.dtype if isinstance(operand, Scalar) else item_of(operand).dtype


def broadcast_type(operands: Sequence[Operand], dtype: Any) -> ColumnType:
    types = [operand.type if isinstance(operand, Scalar) else operand for operand in operands]
    if sizes := {type_.size for type_ in types if isinstance(type_, Sparse)}:
        size = min(sizes)
        if len(sizes) > 1 or any(isinstance(t, Ragged) or item_of(t).shape not in ((), (size,)) for t in types):
            raise SchemaError(f"a sparse vector goes with a scalar or a vector of its size, not {_and(types)}.")
        return Sparse(dtype, size)
    try:
        shape = np.broadcast_shapes(*(item_of(type_).shape for type_ in types))
    except ValueError:
        raise SchemaError(f"the shapes of {_and(types)} do not broadcast.") from None
    return nested(Dense(dtype, shape), max(map(depth_of, types)))


def _and(types: Sequence[ColumnType]) -> str:
    return " and ".join(map(repr, types))


def row_numbers(level: Level) -> np.ndarray:
    """For each item, the number of its list."""
    return np.repeat(np.arange(len(level.offsets) - 1), np.diff(level.offsets))


def _drop_lists(parts: Parts, depth: int, valid: np.ndarray) -> Parts:
    """Makes null, and so empty, the lists at `depth` that are not `valid`."""
    levels, picks = list(parts.levels[:depth]), None
    for offsets, was_valid in parts.levels[depth:]:
        starts, lengths = offsets[:-1], np.diff(offsets)
        if picks is None:
            lengths, was_valid = lengths * valid, both_known(was_valid, valid)
        else:
            starts, lengths, was_valid = starts[picks], lengths[picks], None if was_valid is None else was_valid[picks]
        levels.append(Level(offsets_of(lengths), was_valid))
        picks = ranges(starts, lengths)
    assert picks is not None
    indices = None if parts.indices is None else parts.indices[picks]
    return replace(take_items(parts, picks), levels=levels, indices=indices)


def _share_null_lists(columns: list[Parts], depth: int) -> list[Parts]:
    """A list that is null in one operand is null in all."""
    masks = [parts.levels[depth].valid for parts in columns if len(parts.levels) > depth]
    valid = reduce(both_known, masks) if len(masks) > 1 else None
    if valid is None:
        return columns
    return [_drop_lists(parts, depth, valid) if len(parts.levels) > depth else parts for parts in columns]


def same_lists(columns: list[Parts]) -> list[Parts]:
    """Checks that the operands' lists are equally long, and repeats the items of shallower operands to fill them."""
    for depth in range(max(len(parts.levels) for parts in columns)):
        columns = _share_null_lists(columns, depth)
        model = next(parts for parts in columns if len(parts.levels) > depth)
        level = model.levels[depth]
        for number, parts in enumerate(columns):
            if len(parts.levels) == depth:
                columns[number] = replace(take_items(parts, row_numbers(level)), levels=model.levels[: depth + 1])
            elif parts is not model and not np.array_equal(parts.levels[depth].offsets, level.offsets):
                unequal = np.flatnonzero(np.diff(parts.levels[depth].offsets) != np.diff(level.offsets))
                raise BadRows.at(np.unique(model.rows_of_items(unequal, depth)), "the lists differ in length.")
    return columns


def _same_indices(columns: list[Parts]) -> list[Parts]:
    columns = _share_null_lists(columns, 0)
    sparse = [parts for parts in columns if parts.indices is not None]
    level, indices = sparse[0].levels[0], sparse[0].indices
    assert indices is not None
    rows, places = row_numbers(level), {}
    if len(sparse) > 1:
        rows = np.concatenate([row_numbers(parts.levels[0]) for parts in sparse])
        indices = np.concatenate([parts.indices for parts in sparse if parts.indices is not None])
        order = np.lexsort((indices, rows))
        new = np.ones(len(order), bool)
        new[1:] = (np.diff(rows[order]) != 0) | (np.diff(indices[order]) != 0)
        place = np.empty_like(order)
        place[order] = np.cumsum(new) - 1
        rows, indices = rows[order[new]], indices[order[new]]
        level = Level(offsets_of(np.bincount(rows, minlength=len(level.offsets) - 1)), level.valid)
        places = dict(zip(map(id, sparse), np.split(place, np.cumsum([parts.shape[0] for parts in sparse])[:-1])))

    def at_indices(parts: Parts) -> Parts:
        if id(parts) in places:
            values, known = np.zeros(len(rows), parts.values.dtype), np.ones(len(rows), bool)
            values[places[id(parts)]] = parts.values
            known[places[id(parts)]] = True if parts.known is None else parts.known
            return Parts.of(values, known)
        if parts.indices is not None:
            return parts
        where = (rows, indices) if len(parts.shape) > 1 else rows
        return Parts.of(parts.values[where], None if parts.known is None else parts.known[where])

    return [replace(at_indices(parts), levels=[level], indices=indices) for parts in columns]


def _expand(parts: Parts, shape: tuple[int, ...]) -> Parts:
    if parts.shape == shape:
        return parts
    padded = (shape[0], *[1] * (len(shape) - len(parts.shape)), *parts.shape[1:])

    def widen(array: np.ndarray) -> np.ndarray:
        return np.broadcast_to(array.reshape(padded), shape)

    if isinstance(parts.values, np.ndarray):
        values = widen(parts.values)
    else:
        values = parts.values.take(widen(np.arange(math.prod(padded))).reshape(-1))
    return replace(parts, values=values, shape=shape, known=None if parts.known is None else widen(parts.known))


def line_up(operands: Sequence[Parts | Scalar]) -> tuple[Parts, list[Any], list[np.ndarray | None]]:
    """The lists and shape that the operands share, and each one's values and `known` in it. Scalars stay so."""
    columns = [operand for operand in operands if isinstance(operand, Parts)]
    if any(parts.indices is not None for parts in columns):
        columns = _same_indices(columns)
    elif len(columns) > 1:
        columns = same_lists(columns)
    indices = columns[0].indices
    scalars = [np.shape(operand.value) for operand in operands if isinstance(operand, Scalar)]
    item_shape = () if indices is not None else np.broadcast_shapes(*scalars, *(p.shape[1:] for p in columns))
    shape = (columns[0].shape[0], *item_shape)
    remaining = iter([_expand(parts, shape) for parts in columns])
    values, knowns = [], []
    for operand in operands:
        if isinstance(operand, Parts):
            operand = next(remaining)
            values.append(operand.values)
            knowns.append(operand.known)
        else:
            by_index = indices is not None and np.ndim(operand.value)
            values.append(operand.value[indices] if by_index else operand.value)
            knowns.append(spread(np.zeros(shape[0], bool), shape) if operand.value is None else None)
    return Parts(None, shape, None, columns[0].levels, indices), values, knowns


def _as_they_are(operands: Sequence[Parts | Scalar]) -> tuple[Parts, list[Any], list[np.ndarray | None]]:
    values, knowns = [], []
    for operand in operands:
        if isinstance(operand, Parts):
            model = operand
        values.append(operand.values if isinstance(operand, Parts) else operand.value)
        knowns.append(operand.known if isinstance(operand, Parts) else None)
    return Parts(None, model.shape, None, model.levels, model.indices), values, knowns


def liner(operands: Sequence[Operand]) -> Callable[..., tuple[Parts, list[Any], list[np.ndarray | None]]]:
    """`line_up`, or something quicker where the types show that these operands are in line as they come."""
    types = [operand for operand in operands if not isinstance(operand, Scalar)]
    shapes = {item_of(type_).shape for type_ in types}
    if len(shapes) != 1 or (len(types) > 1 and any(map(depth_of, types))):
        return line_up
    shape, constants = min(shapes), [operand.value for operand in operands if isinstance(operand, Scalar)]
    fit = all(value is not None and np.shape(value) in ((), shape[-np.ndim(value) :]) for value in constants)
    return _as_they_are if fit else line_up


def elementwise(function: Callable[..., Any], operands: Sequence[Operand] = ()) -> Callable[..., Parts]:
    """A kernel that applies `function` to the lined-up values. A null operand makes a null.

    It is quicker on few rows if it is told the `operands` that it will get.
    """
    lined_up = liner(operands)

    def kernel(*given: Parts | Scalar) -> Parts:
        shell, values, knowns = lined_up(given)
        shell.known = reduce(both_known, knowns)
        return shell.holding(function(*values))

    constants = [operand.value for operand in operands[1:] if isinstance(operand, Scalar)]
    if lined_up is _as_they_are and len(constants) == len(operands) - 1:
        return lambda parts, *_: parts.holding(function(parts.values, *constants))
    return kernel
