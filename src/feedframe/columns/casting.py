"""Changing a column's dtype or shape. What would not survive the change raises BadRows."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa

from feedframe import _native
from feedframe.columns.parts import (
    Column,
    Level,
    Parts,
    arrow_from_parts,
    arrow_scalar_type,
    both_known,
    from_parts,
    offsets_of,
    ranges,
    spread,
    text_buffers,
    to_parts,
)
from feedframe.columns.rows import empty
from feedframe.errors import BadRows, Fault, SchemaError
from feedframe.schema import TEXT, ColumnType, Dense, Sparse, constant, depth_of, item_of, kind_of


def flat_arrow(parts: Parts) -> pa.Array:
    """The values as one flat Arrow array, with their nulls."""
    size = math.prod(parts.shape)
    return arrow_from_parts(Parts(parts.values, (size,), parts.known))


def refuse_values(parts: Parts, bad: np.ndarray, complaint: str) -> None:
    """Raises for each row with a value, not null, that is `bad`. The message is "<the value> <complaint>"."""
    if parts.known is not None:
        bad = bad.reshape(parts.shape) & parts.known
    if not np.count_nonzero(bad):
        return
    places = np.flatnonzero(bad)
    rows, first = np.unique(parts.rows_of_items(places // math.prod(parts.shape[1:])), return_index=True)
    if isinstance(parts.values, np.ndarray):
        shown = [str(value) for value in parts.values.reshape(-1)[places[first]]]
    else:
        shown = [repr(value[:60]) for value in parts.values.take(places[first]).to_pylist()]
    raise BadRows(Fault(int(row), f"{value} {complaint}") for row, value in zip(rows, shown))


def convert_text(parts: Parts, convert: Callable[[pa.Array], pa.Array], complaint: str) -> pa.Array:
    """Runs an Arrow kernel that names no row when it fails, and finds those rows by halving."""
    array = flat_arrow(parts)
    try:
        return convert(array)
    except pa.ArrowInvalid:
        bad = np.zeros(len(array), bool)
    pending, found = [(0, len(array))], 0
    while pending and found < 1000:
        start, count = pending.pop()
        try:
            convert(array.slice(start, count))
        except pa.ArrowInvalid:
            if count == 1:
                bad[start] = True
                found += 1
            else:
                pending += [(start + count // 2, count - count // 2), (start, count // 2)]
    refuse_values(parts, bad, complaint)
    raise AssertionError("a kernel failed on an array but on none of its values")


def check_cast(old: str, new: str) -> None:
    kinds = kind_of(old) + kind_of(new)
    same_family = kinds[0] == kinds[1] or set(kinds) <= set("biuf") or (kinds[1] == "c" and kinds[0] in "biuf")
    by_text = (kinds[0] in "US" and kinds[1] in "USbiufM") or (kinds[1] in "US" and kinds[0] in "biufM")
    if not (same_family or by_text or kinds in ("iM", "im", "Mi", "mi")):
        raise SchemaError(f"{old} cannot be cast to {new}.")


def cast(parts: Parts, old: str, new: str) -> Parts:
    """Floats round to the nearest; any other change of value is refused."""
    if old == new:
        return parts
    with np.errstate(all="ignore"):
        return caster(old, new)(parts)


@cache
def caster(old: str, new: str) -> Callable[[Parts], Parts]:
    """`cast`, with what the dtypes decide settled ahead, for a caller that has silenced NumPy's warnings."""
    if old == new:
        return lambda parts: parts
    if old in TEXT or new in TEXT:
        return partial(_cast_text, old, new)
    if np.can_cast(old, new) and kind_of(new) not in "Mm":
        return lambda parts: parts.holding(parts.values.astype(new))
    if kind_of(new) in "fc":
        return partial(_round_to, np.dtype(new))
    if old == "int64" and kind_of(new) in "iu" and new != "uint64":  # all that TFRecord holds, and often too wide
        return partial(_narrow, new)
    return partial(_cast_exactly, old, new)


def _round_to(new: np.dtype, parts: Parts) -> Parts:
    result = parts.values.astype(new)
    if np.count_nonzero(infinite := np.isinf(result)):
        refuse_values(parts, infinite & np.isfinite(parts.values), f"is too large for {new}.")
    return parts.holding(result)


def _narrow(new: str, parts: Parts) -> Parts:
    result = empty(parts.values.shape, new)
    if _native.narrow(parts.values.ravel(), result.reshape(-1).view(np.uint8), kind_of(new) == "i"):
        return parts.holding(result)
    return _cast_exactly("int64", new, parts)


def _cast_exactly(old: str, new: str, parts: Parts) -> Parts:
    values, remedy = parts.values, "Apply round, floor or clip first, or use another type."
    if values.dtype.kind in "Mm":
        parts = replace(parts, known=both_known(parts.known, ~np.isnat(values)))
        remedy = "Use another type, or .dt.truncate first."
    result = values.astype(new)
    changed = result.astype(old) != values
    if values.dtype.kind in "iuf" and result.dtype.kind in "iuf":
        changed |= result != values
    refuse_values(parts, changed, f"does not fit {new}. {remedy}")
    return parts.holding(result)


def _cast_text(old: str, new: str, parts: Parts) -> Parts:
    if old not in TEXT:
        return parts.holding(flat_arrow(parts).cast(pa.large_string()).cast(arrow_scalar_type(new)))
    if new == "bytes" or (new == "str" and text_buffers(parts.values)[0].max(initial=0) < 0x80):
        return parts.holding(parts.values.view(arrow_scalar_type(new)))

    def parse(array: pa.Array) -> pa.Array:
        return array.cast(pa.large_string()).cast(arrow_scalar_type(new))

    complaint = 'is not UTF-8 text. Read the column as "bytes".' if new == "str" else f"is not a valid {new}."
    return parts.holding(to_parts(convert_text(parts, parse, complaint), Dense(new)).values)


def fill(parts: Parts, value: np.ndarray) -> Parts:
    """Puts `value`, which broadcasts over an item, in place of nulls."""
    if parts.known is None:
        return parts
    if isinstance(parts.values, np.ndarray):
        return Parts(np.where(parts.known, parts.values, value), parts.shape, None, parts.levels, parts.indices)
    size = math.prod(parts.shape)
    pool = pa.concat_arrays([parts.values, pa.array(value.reshape(-1), parts.values.type)])
    picks = np.where(
        parts.known, np.arange(size).reshape(parts.shape), size + np.arange(value.size).reshape(value.shape)
    )
    return replace(parts, values=pool.take(picks.reshape(-1)), known=None)


def take_items(parts: Parts, picks: np.ndarray) -> Parts:
    """The picked items, outside any list."""
    shape = (len(picks), *parts.shape[1:])
    known = None if parts.known is None else parts.known[picks]
    if isinstance(parts.values, np.ndarray):
        return Parts(parts.values[picks], shape, known)
    width = math.prod(shape[1:])
    return Parts(parts.values.take(ranges(picks * width, np.full(len(picks), width))), shape, known)


def reshaped(parts: Parts, shape: tuple[int, ...], levels: list[Level]) -> Parts:
    values = parts.values.reshape(shape) if isinstance(parts.values, np.ndarray) else parts.values
    return Parts(values, shape, None if parts.known is None else parts.known.reshape(shape), levels)


def regroup(parts: Parts, shape: tuple[int, ...], *, as_list: bool) -> Parts:
    """Gives the values of each innermost list (or of each dense row) a shape, or makes them a list of that shape."""
    old_width, width = math.prod(parts.shape[1:]), math.prod(shape)
    if parts.levels:
        *outer, (offsets, valid) = parts.levels
    else:
        outer, offsets, valid = [], np.arange(parts.shape[0] + 1), None
        if as_list and (valid := parts.known_items()) is not None:
            parts, offsets = take_items(parts, np.flatnonzero(valid)), offsets_of(valid)
    counts = np.diff(offsets) * old_width
    bad = counts % max(width, 1) != 0 if as_list else counts != width
    if valid is not None:
        bad &= valid
    if bad.any():
        lists = np.flatnonzero(bad)
        wanted = (-1, *shape) if as_list else shape
        raise BadRows(
            Fault(int(row), f"{count} values do not make the shape {wanted}.")
            for row, count in zip(parts.rows_of_items(lists, len(outer)), counts[lists])
        )
    if as_list:
        offsets = offsets * old_width // max(width, 1)
        return reshaped(parts, (int(offsets[-1]), *shape), [*outer, Level(offsets, valid)])
    if valid is None:
        return reshaped(parts, (len(counts), *shape), outer)
    present = reshaped(parts, (int(valid.sum()), *shape), [])
    picks = pa.array(np.cumsum(valid) - 1, mask=~valid)
    result = to_parts(arrow_from_parts(present).take(picks), Dense(_dtype_of(parts), shape))
    return replace(result, known=both_known(result.known, spread(valid, result.shape)), levels=outer)


def _dtype_of(parts: Parts) -> Any:
    if isinstance(parts.values, np.ndarray):
        return parts.values.dtype
    return "str" if parts.values.type == pa.large_string() else "bytes"


def check_conversion(name: str, old: ColumnType, new: ColumnType) -> None:
    """Whether a column stored as `old` can be read as `new`."""
    old_item, new_item = item_of(old), item_of(new)
    depths = depth_of(old), depth_of(new)
    if isinstance(old, Sparse) or isinstance(new, Sparse):
        possible = isinstance(old, Sparse) and isinstance(new, Sparse) and old.size == new.size
    elif depths == (0, 0):
        possible = math.prod(old_item.shape) == math.prod(new_item.shape)
    else:
        possible = depths[0] - depths[1] in (0, 1) or depths == (0, 1)
    if not possible:
        raise SchemaError(f"Column {name!r} is stored as {old}, which cannot be read as {new}.")
    check_cast(old_item.dtype, new_item.dtype)


def convert(column: Column, old: ColumnType, new: ColumnType) -> Column:
    """A stored column as the type that the schema gives it, defaults included."""
    if old == new:
        return column
    old_item, new_item = item_of(old), item_of(new)
    parts = to_parts(column, old)
    if old_item.shape != new_item.shape or depth_of(old) != depth_of(new):
        parts = regroup(parts, new_item.shape, as_list=depth_of(new) >= max(depth_of(old), 1))
    return from_parts(with_default(cast(parts, old_item.dtype, new_item.dtype), new))


def with_default(parts: Parts, type_: ColumnType) -> Parts:
    if not isinstance(type_, Dense) or type_.default is None or parts.known is None:
        return parts
    default = constant(type_.default, type_.dtype)
    return fill(parts, default.reshape(type_.shape) if default.ndim else default)
