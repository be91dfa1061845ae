"""Choosing, joining and making up the rows of columns."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa

from feedframe import _native
from feedframe.columns import lists
from feedframe.columns.parts import (
    Column,
    Columns,
    Level,
    Parts,
    arrow_scalar_type,
    arrow_type,
    as_arrow,
    from_parts,
)
from feedframe.errors import BadRows
from feedframe.schema import TEXT, ColumnType, Sparse, depth_of, item_of

# Arrow's default pool holds on to about as much again as is in use, and to some huge pages for each thread.
ARROW_POOL = pa.system_memory_pool()


def byte_rows(array: np.ndarray) -> np.ndarray:
    """(rows, bytes in a row). It is a view, unless the values of a row are not adjacent."""
    if array.ndim == 1:
        return array[:, None].view(np.uint8)
    flat = array.reshape(len(array), math.prod(array.shape[1:]))
    if flat.shape[1] != 1 and flat.strides[1] != flat.itemsize:
        flat = np.ascontiguousarray(flat)
    return flat.view(np.uint8)


def take(columns: Columns, picks: np.ndarray) -> Columns:
    """A copy of the picked rows, in one call for all NumPy columns and one for all Arrow ones."""
    arrays = {name: column for name, column in columns.items() if isinstance(column, np.ndarray)}
    taken: Columns = dict(zip(arrays, _native.gather(list(arrays.values()), picks))) if arrays else {}
    if len(taken) == len(columns):
        return taken
    for name, column in columns.items():
        if name not in arrays and lists.can_gather(column, len(picks)):
            taken[name] = lists.gather(column, picks)
    if others := {name: column for name, column in columns.items() if name not in taken}:
        import pyarrow.compute as pc

        taken.update(zip(others, pc.take(pa.record_batch(others), as_arrow(picks), memory_pool=ARROW_POOL).columns))
    return taken


def take_column(column: Column, picks: np.ndarray) -> Column:
    return take({"column": column}, picks)["column"]


def concat(pieces: Sequence[Column]) -> Column:
    if len(pieces) == 1:
        return pieces[0]
    if all(isinstance(piece, np.ndarray) for piece in pieces):
        return np.concatenate(pieces)
    return pa.concat_arrays([as_arrow(piece) for piece in pieces], ARROW_POOL)


def by_owner(owners: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """Each distinct number, and the rising places that have it. With none, 0 has no places."""
    return _native.group_places(owners) or [(0, np.arange(0))]


def from_owners(owners: np.ndarray, fetch: Callable[[int, np.ndarray], Columns]) -> Columns:
    """Row i comes from owners[i]. fetch(owner, its places) gives the rows of each, and may raise BadRows."""
    groups, pieces = by_owner(owners), []
    for owner, places in groups:
        try:
            pieces.append(fetch(owner, places))
        except BadRows as bad:
            raise BadRows((f._replace(row=int(places[f.row])) for f in bad.faults), skippable=bad.skippable) from None
    if len(pieces) == 1:
        return pieces[0]
    places_of = [places for _, places in groups]
    merged: Columns = _native.scatter(pieces, places_of)
    columns = {name: [piece[name] for piece in pieces] for name in pieces[0] if name not in merged}
    pieces.clear()
    if columns:
        picks = np.empty(len(owners), np.int64)
        picks[np.concatenate(places_of)] = np.arange(len(owners))
        merged |= take({name: concat(columns.pop(name)) for name in list(columns)}, picks)
    return merged


def nulls(type_: ColumnType, rows: int) -> Column:
    # Not pa.nulls itself, whose buffers all share one piece of memory.
    return pa.concat_arrays([pa.nulls(rows, arrow_type(type_))])


def zeros(type_: ColumnType, rows: int) -> Column:
    """Rows of zeros, empty strings or empty lists."""
    item, depth = item_of(type_), depth_of(type_)
    shape = (0 if depth else rows, *item.shape)
    levels = [Level(np.zeros((0 if inner else rows) + 1, np.int64)) for inner in range(depth)]
    if item.dtype in TEXT:
        values = pa.repeat(pa.scalar("", arrow_scalar_type(item.dtype)), math.prod(shape))
    else:
        values = np.zeros(shape, item.dtype)
    return from_parts(Parts(values, shape, None, levels, np.zeros(0, np.int64) if isinstance(type_, Sparse) else None))


def transposed(array: np.ndarray) -> np.ndarray:
    """With its first two axes swapped, and contiguous."""
    return np.ascontiguousarray(array.swapaxes(0, 1))


def empty(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """As np.empty, but from the native pool, which reuses memory during a pass."""
    return _native.empty(math.prod(shape) * np.dtype(dtype).itemsize).view(dtype).reshape(shape)


@contextmanager
def reusing_memory(most_bytes: int) -> Iterator[None]:
    _native.allow_idle_bytes(most_bytes)
    try:
        yield
    finally:
        _native.allow_idle_bytes(-most_bytes)
