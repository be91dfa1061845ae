"""`x[...]`: NumPy's indexing within each row, one axis after another.

A key is held as plain values, since fingerprints and saved files have it: a slice as a tuple, and Ellipsis as "...".
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from types import EllipsisType
from typing import Any, ClassVar, Self, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike

from feedframe import _native
from feedframe.arguments import check_integer
from feedframe.columns import casting
from feedframe.columns.parts import Level, Parts, both_known, offsets_of, ranges, spread, text_array, text_buffers
from feedframe.errors import BadRows, Fault, SchemaError
from feedframe.expr.broadcast import same_lists
from feedframe.expr.shapes import rearranged
from feedframe.expr.sparsity import bind_choose
from feedframe.expr.tree import Kernel, Node
from feedframe.schema import TEXT, ColumnType, Dense, Sparse, depth_of, item_of, nested

Index = SupportsIndex | slice | EllipsisType | ArrayLike
_Entry = int | slice | np.ndarray

_LEAST = -(2**63) + 1


def _plain(entry: Any) -> Any:
    if entry is Ellipsis:
        return "..."
    if isinstance(entry, Node):
        raise SchemaError("A mask stands alone in its brackets. Take the other axes afterwards, as in x[mask][:, 0].")
    if isinstance(entry, slice):
        bounds = (entry.start, entry.stop, entry.step)
        plain = tuple(None if n is None else check_integer("Each bound of a slice", n, _LEAST) for n in bounds)
        if plain[2] == 0:
            raise SchemaError("A slice's step cannot be 0.")
        return plain
    try:
        array = np.asarray(entry)
    except ValueError:
        array = np.asarray(None)
    if array.ndim == 0 and array.dtype.kind in "iu":
        return check_integer("An index", array.item(), _LEAST)
    if array.ndim == 1 and array.dtype.kind == "b":
        return array.copy()
    if array.ndim == 1 and (not len(array) or (array.dtype.kind in "iu" and array.max() < 2**63)):
        return array.astype(np.int64)
    hint = " To add an axis, use .reshape()." if entry is None else ""
    raise SchemaError(
        f"An index is an integer, a slice, ..., a flat list of integers or bools, or a mask, not {entry!r:.80}.{hint}"
    )


def _plain_key(key: Any) -> tuple[Any, ...]:
    entries = tuple(map(_plain, key if isinstance(key, tuple) else (key,)))
    letters = "".join({int: "i", np.ndarray: "L", tuple: ":", str: "."}[type(entry)] for entry in entries)
    if letters.count(".") > 1:
        raise SchemaError("An index can have only one ellipsis.")
    # NumPy pairs two lists up, and moves a list's axis to the front if a slice parts it from an integer.
    parted = set(letters.strip(":.")) & set(":.") and set(letters.partition("L")[0]) & set(":.")
    if letters.count("L") > 1 or ("L" in letters and parted):
        raise SchemaError("Give this list of positions brackets of its own, as in x[0][:, [1, 2]].")
    return entries


def as_written(key: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(slice(*e) if isinstance(e, tuple) else Ellipsis if isinstance(e, str) else e for e in key)


def _spelled(entry: Any) -> str:
    if isinstance(entry, tuple):
        return ":".join("" if n is None else str(n) for n in (entry[:2] if entry[2] is None else entry))
    if isinstance(entry, np.ndarray):
        return str(entry.tolist()) if len(entry) <= 8 else f"<{len(entry)} values>"
    return str(entry)


def _take(parts: Parts, depth: int, picks: np.ndarray) -> Parts:
    """Of what lies `depth` levels down, lists or items, the picked ones."""
    levels = []
    for offsets, valid in parts.levels[depth:]:
        starts = offsets[picks]
        lengths = offsets[picks + 1] - starts
        levels.append(Level(offsets_of(lengths), None if valid is None else valid[picks]))
        picks = ranges(starts, lengths)
    return _within(levels, casting.take_items(parts, picks))


def _within(levels: list[Level], parts: Parts) -> Parts:
    return Parts(parts.values, parts.shape, parts.known, [*levels, *parts.levels])


def _scattered(values: np.ndarray, present: np.ndarray) -> np.ndarray:
    result = np.zeros((len(present), *values.shape[1:]), values.dtype)
    result[present] = values
    return result


def _with_gaps(parts: Parts, present: np.ndarray) -> Parts:
    """Its lists or items in the places that are `present`, and nulls in the others."""
    if present.all():
        return parts
    if parts.levels:
        (offsets, valid), *inner = parts.levels
        valid = present if valid is None else _scattered(valid, present)
        return replace(parts, levels=[Level(offsets_of(_scattered(np.diff(offsets), present)), valid), *inner])
    shape = (len(present), *parts.shape[1:])
    known = spread(present, shape) if parts.known is None else _scattered(parts.known, present)
    if isinstance(parts.values, np.ndarray):
        return Parts(_scattered(parts.values, present), shape, known)
    data, offsets = text_buffers(parts.values)
    lengths = _scattered(np.diff(offsets).reshape(parts.shape), present).reshape(-1)
    return Parts(text_array(data, offsets[0] + offsets_of(lengths)).view(parts.values.type), shape, known)


def _slice_lists(parts: Parts, axis: int, entry: slice) -> Parts:
    offsets, valid = parts.levels[axis]
    lengths, step = offsets[1:] - offsets[:-1], entry.step or 1
    least, most = (0, lengths) if step > 0 else (-1, lengths - 1)

    def bound(given: int | None, default: Any) -> Any:
        return (
            default if given is None else np.minimum(given, most) if given >= 0 else np.maximum(given + lengths, least)
        )

    first, stop = bound(entry.start, least if step > 0 else most), bound(entry.stop, most if step > 0 else least)
    starts, counts = offsets[:-1] + first, np.maximum(-((first - stop) // step), 0) + np.zeros_like(lengths)
    levels = [*parts.levels[:axis], Level(kept := offsets_of(counts), valid)]
    values, are_numbers = parts.values, axis + 1 == len(parts.levels) and isinstance(parts.values, np.ndarray)
    if step == 1 and are_numbers and parts.known is None and values.size:  # which spares an index for each item
        data = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
        copied = _native.gather_ranges([data], len(data) // len(values), starts, counts)
        return Parts.of(copied.view(values.dtype).reshape(kept[-1], *values.shape[1:]), None, levels)
    picks = np.repeat(starts - step * kept[:-1], counts) + step * np.arange(kept[-1])
    return _within(levels, _take(parts, axis + 1, picks))


def _pick_from_lists(parts: Parts, axis: int, entry: int | np.ndarray) -> Parts:
    offsets, valid = parts.levels[axis]
    starts, lengths, levels = offsets[:-1], offsets[1:] - offsets[:-1], parts.levels[:axis]
    if isinstance(entry, int):
        places = lengths + entry if entry < 0 else np.full_like(lengths, entry)
    else:
        listed = np.ones(len(lengths), bool) if valid is None else valid
        if entry.dtype == bool:
            if len(bad := np.flatnonzero(listed & (lengths != len(entry)))):
                rows, first = np.unique(parts.rows_of_items(bad, axis), return_index=True)
                raise BadRows(
                    Fault(int(row), f"the list has {length} items, but the mask has {len(entry)}.")
                    for row, length in zip(rows, lengths[bad[first]])
                )
            entry = np.flatnonzero(entry)
        levels = [*levels, Level(offsets_of(listed * len(entry)), valid)]
        starts, lengths = starts[listed, None], lengths[listed, None]
        places = entry + (entry < 0) * lengths
    present = (places >= 0) & (places < lengths)
    return _within(levels, _with_gaps(_take(parts, axis + 1, (starts + places)[present]), present.reshape(-1)))


def _checked(entry: _Entry, size: int) -> _Entry:
    """For an axis of a known size. Bools become positions, and none is negative."""
    if isinstance(entry, slice):
        return entry
    if isinstance(entry, np.ndarray) and entry.dtype == bool:
        if len(entry) != size:
            raise SchemaError(f"the axis has {size} items, but the mask has {len(entry)}.")
        return np.flatnonzero(entry)
    if len(outside := np.extract((entry < -size) | (entry >= size), entry)):
        raise SchemaError(f"an axis of {size} items has no item {outside[0]}.")
    return entry + (entry < 0) * size


def _rank(type_: ColumnType) -> int:
    item = item_of(type_)
    if not (rank := depth_of(type_) + len(item.shape)):
        hint = "For characters, use .str.slice()." if item.dtype in TEXT else "To choose rows, use filter or limit."
        raise SchemaError(f"x[...] works within each row's list or tensor, and {type_} is a single value. {hint}")
    return rank


def bind_index(type_: ColumnType, *, key: tuple[Any, ...]) -> tuple[ColumnType, Kernel]:
    item, depth, rank = item_of(type_), depth_of(type_), _rank(type_)
    if (given := sum(not isinstance(entry, str) for entry in key)) > rank:
        raise SchemaError(f"a row of {type_} takes at most {rank} indices, not {given}. There is none for the rows.")
    whole = [slice(None)] * (rank - given)
    entries: list[_Entry] = [e for entry in as_written(key) for e in (whole if entry is Ellipsis else [entry])]
    entries += whole[: rank - len(entries)]
    if isinstance(type_, Sparse):
        return bind_choose(type_, _checked(entries[0], type_.size))

    steps: list[Callable[[Parts], Parts]] = []
    axis = 0
    for entry in entries[:depth]:
        if not isinstance(entry, slice):
            steps.append(partial(_pick_from_lists, axis=axis, entry=entry))
        elif entry != slice(None):
            steps.append(partial(_slice_lists, axis=axis, entry=entry))
        axis += not isinstance(entry, int)

    inner = list(map(_checked, entries[depth:], item.shape))
    # The integers and slices make a view, from which the one list, if any, then takes.
    basic = (slice(None), *(slice(None) if isinstance(entry, np.ndarray) else entry for entry in inner))
    left = [(entry, size) for entry, size in zip(inner, item.shape) if not isinstance(entry, int)]
    shape = tuple(len(range(size)[entry] if isinstance(entry, slice) else entry) for entry, size in left)
    listed = [(entry, place) for place, (entry, _) in enumerate(left, 1) if isinstance(entry, np.ndarray)]
    if listed:
        steps.append(partial(rearranged, function=lambda array: array[basic].take(*listed[0])))
    elif any(entry != slice(None) for entry in inner):
        steps.append(partial(rearranged, function=lambda array: array[basic]))

    def kernel(parts: Parts) -> Parts:
        for step in steps:
            parts = step(parts)
        return parts if math.prod(shape) else replace(parts, known=None)

    return nested(Dense(item.dtype, shape), axis), kernel


def _as_lists(parts: Parts, depth: int) -> Parts:
    """With the first axes of its tensors as lists, down to `depth` levels."""
    while len(parts.levels) < depth:
        items = casting.regroup(replace(parts, levels=[]), parts.shape[2:], as_list=True)
        parts = _within(parts.levels, items)
    return parts


def bind_mask(type_: ColumnType, mask: ColumnType) -> tuple[ColumnType, Kernel]:
    if isinstance(type_, Sparse) or isinstance(mask, Sparse):
        raise SchemaError("a sparse vector is cut by a constant, and is no mask. Use ff.where, or .to_dense() first.")
    item, rank, axes = item_of(type_), _rank(type_), depth_of(mask) + len(item_of(mask).shape)
    if item_of(mask).dtype != "bool" or not axes:
        raise SchemaError(f"an expression in brackets must be a list of bools in each row, not {mask}.")
    sizes = [[None] * depth_of(each) + list(item_of(each).shape) for each in (type_, mask)]
    if axes > rank or any(None not in pair and pair[0] != pair[1] for pair in zip(*sizes)):
        raise SchemaError(f"a mask of {mask} does not fit {type_}.")
    if 0 in sizes[0] + sizes[1]:
        raise SchemaError("a tensor with no values cannot be masked.")

    def kernel(parts: Parts, bools: Parts) -> Parts:
        parts = _as_lists(parts, axes)
        places = Parts.of(np.arange(parts.levels[axes - 1].offsets[-1]), None, parts.levels[:axes])
        places, bools = same_lists([places, _as_lists(bools, axes)])
        kept = np.flatnonzero(both_known(bools.values, bools.known))  # type: ignore[arg-type]
        *outer, (offsets, valid) = places.levels
        levels = [*outer, Level(np.searchsorted(kept, offsets), valid)]
        return _within(levels, _take(parts, axes, places.values[kept]))

    depth = max(depth_of(type_), axes)
    return nested(Dense(item.dtype, item.shape[depth - depth_of(type_) :]), depth), kernel


class Indexing(Node):
    __iter__: ClassVar[None] = None  # or Python would iterate by x[0], x[1], ... for ever

    def __getitem__(self, key: Index | tuple[Index, ...] | Node) -> Self:
        """NumPy's indexing, within each row's list, tensor or sparse vector. A place that a list lacks gives a null.

        `key` may also be an expression with a bool for each item, which keeps those where it is true.

        >>> x = ff.col("x")
        >>> ff.from_arrays({"x": [[1, 2, 3], []]}).select(last=x[-1], tail=x[-2:], odd=x[x % 2 == 1])
        last   tail         odd
        int64  list[int64]  list[int64]
        3      [2, 3]       [1, 3]
        null   []           []
        """
        if isinstance(key, Node):
            return self._call("mask", bind_mask, key)
        return self._call("index", bind_index, key=_plain_key(key))

    def _spell(self) -> str:
        if self._name not in ("index", "mask"):
            return super()._spell()
        key = self._operands[1]._text if self._name == "mask" else ", ".join(map(_spelled, self._options["key"]))
        return f"{self._operands[0]._text}[{key}]"
