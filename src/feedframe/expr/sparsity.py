"""To and from sparse vectors, and choosing their positions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np

from feedframe import _native
from feedframe.columns import casting
from feedframe.columns.parts import Level, Parts, both_known, offsets_of, ranges, spread
from feedframe.errors import BadRows, Fault, SchemaError
from feedframe.expr.broadcast import row_numbers, same_lists
from feedframe.expr.tree import Constant, Kernel, Node, expect
from feedframe.schema import ColumnType, Dense, Sparse, constant, depth_of, item_of


def _as_lists(parts: Parts) -> Parts:
    """Lists that all had one length in the sample were inferred as dense."""
    return parts if parts.levels else casting.regroup(parts, (), as_list=True)


def _lengths(parts: Parts) -> np.ndarray:
    return np.diff(parts.levels[0].offsets)


def bind_sparse(indices: ColumnType, values: ColumnType, *, size: int) -> tuple[ColumnType, Kernel]:
    index_dtype = expect(indices, "iu", "integers as indices").dtype
    for type_ in (indices, values):
        if isinstance(type_, Sparse) or depth_of(type_) + len(item_of(type_).shape) > 1:
            raise SchemaError(f"indices and values are each a flat list in every row, not {type_}.")

    def kernel(index_parts: Parts, value_parts: Parts) -> Parts:
        index_parts, value_parts = _as_lists(casting.cast(index_parts, index_dtype, "int64")), _as_lists(value_parts)
        counts = _lengths(index_parts), _lengths(value_parts)
        if len(unequal := np.flatnonzero(counts[0] != counts[1])):
            raise BadRows(
                Fault(int(r), f"there are {counts[0][r]} indices but {counts[1][r]} values.") for r in unequal
            )
        index_parts, value_parts = same_lists([index_parts, value_parts])
        if index_parts.known is not None and not index_parts.known.all():
            raise BadRows.at(index_parts.rows_where(~index_parts.known), "an index is missing.")
        places, level = np.ascontiguousarray(index_parts.values), index_parts.levels[0]
        if not _native.lists_are_sorted(places, level.offsets, size):
            casting.refuse_values(index_parts, (places < 0) | (places >= size), f"is no index into a size of {size}.")
            rows = row_numbers(level)
            order = np.lexsort((places, rows))
            places, value_parts = places[order], casting.take_items(value_parts, order)
            repeated = np.append(False, (np.diff(places) == 0) & (np.diff(rows) == 0))
            casting.refuse_values(index_parts.holding(places), repeated, "appears twice among the indices.")
        return replace(value_parts, levels=[level], indices=places)

    return Sparse(item_of(values).dtype, size), kernel


def bind_to_sparse(type_: ColumnType, *, strip: Any) -> tuple[ColumnType, Kernel]:
    if not isinstance(type_, Dense) or len(type_.shape) != 1:
        raise SchemaError(f"only a dense vector becomes sparse, not {type_}. For lists, use ff.sparse.")
    result, stripped = Sparse(type_.dtype, type_.shape[0]), constant(strip, type_.dtype)

    def kernel(parts: Parts) -> Parts:
        keep = parts.values != stripped if stripped == stripped else ~np.isnan(parts.values)
        valid = parts.known_items()
        if parts.known is not None:
            keep = both_known(keep | ~parts.known, spread(valid, parts.shape))
        stored = Parts.of(parts.values[keep], None if parts.known is None else parts.known[keep])
        return replace(stored, levels=[Level(offsets_of(keep.sum(axis=1)), valid)], indices=np.nonzero(keep)[1])

    return result, kernel


def bind_to_dense(type_: ColumnType, *, fill: Any) -> tuple[ColumnType, Kernel]:
    if not isinstance(type_, Sparse):
        raise SchemaError(f"only a sparse column becomes dense, not {type_}. For lists, use .pad().")
    filler = constant(fill, type_.dtype)

    def kernel(parts: Parts) -> Parts:
        (level,) = parts.levels
        places, shape = (row_numbers(level), parts.indices), (len(level.offsets) - 1, type_.size)
        values, known = np.full(shape, filler), None
        values[places] = parts.values
        if parts.known is not None:
            known = np.ones(shape, bool)
            known[places] = parts.known
        return Parts.of(values, both_known(known, spread(level.valid, shape)))

    return Dense(type_.dtype, (type_.size,)), kernel


_Places = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]  # from indices to which are kept, and their new ones


def _places_in_range(chosen: range) -> _Places:
    def places(indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        steps = (indices - chosen.start) // chosen.step
        picks = np.flatnonzero((steps >= 0) & (steps < len(chosen)) & (steps * chosen.step + chosen.start == indices))
        return picks, steps[picks]

    return places


def _places_in_list(chosen: np.ndarray) -> _Places:
    order = np.argsort(chosen, kind="stable")
    rising = chosen[order]
    # A table of the low bits spares most indices the search, and its size does not depend on the vector's.
    likely = np.zeros(1 << (16 * len(chosen)).bit_length(), bool)
    likely[chosen & (len(likely) - 1)] = True

    def places(indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        picks = np.flatnonzero(likely[indices & (len(likely) - 1)])
        first = np.searchsorted(rising, indices[picks])
        uses = np.searchsorted(rising, indices[picks], "right") - first
        return np.repeat(picks, uses), order[ranges(first, uses)]

    return places


def bind_choose(type_: Sparse, entry: int | slice | np.ndarray) -> tuple[ColumnType, Kernel]:
    """One position as a scalar, or several as a sparse vector. None is negative or out of range."""
    chosen: Any = range(type_.size)[entry] if isinstance(entry, slice) else np.atleast_1d(entry)
    if not len(chosen):
        raise SchemaError("this chooses nothing, and a sparse vector needs at least one position.")
    places = _places_in_range(chosen) if isinstance(chosen, range) else _places_in_list(chosen)
    in_order = chosen.step > 0 if isinstance(chosen, range) else (chosen[1:] >= chosen[:-1]).all()

    def kernel(parts: Parts) -> Parts:
        assert parts.indices is not None
        picks, indices = places(parts.indices)
        level = Level(np.searchsorted(picks, parts.levels[0].offsets), parts.levels[0].valid)
        if not in_order:
            order = np.lexsort((indices, row_numbers(level)))
            picks, indices = picks[order], indices[order]
        return replace(casting.take_items(parts, picks), levels=[level], indices=indices)

    if not isinstance(entry, int):
        return Sparse(type_.dtype, len(chosen)), kernel
    to_dense = bind_to_dense(Sparse(type_.dtype, 1), fill=0)[1]
    return Dense(type_.dtype), lambda parts: casting.reshaped(one := to_dense(kernel(parts)), one.shape[:1], [])


class Sparsity(Node):
    def to_sparse(self, strip: Constant = 0) -> Self:
        """A dense vector as a sparse one that stores every value but `strip`, which may be NaN.

        >>> ff.from_arrays({"x": np.array([[0, 5, 0], [0, 0, 0]])}).select(y=ff.col("x").to_sparse())
        y
        sparse int64[3]
        [1: 5]
        []
        """
        return self._call("to_sparse", bind_to_sparse, strip=strip)

    def to_dense(self, fill: Constant = 0) -> Self:
        """A sparse vector as a dense one, with `fill` where nothing is stored. A missing vector gives a null.

        >>> frame = ff.from_arrays({"at": [[2], []], "value": [[5], []]})
        >>> frame.select(y=ff.sparse("at", "value", 3).to_dense(-1))
        y
        int64[3]
        [-1, -1, 5]
        [-1, -1, -1]
        """
        return self._call("to_dense", bind_to_dense, fill=fill)
