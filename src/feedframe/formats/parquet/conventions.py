"""What pandas and Spark mean by their Parquet and Arrow files, beyond the stored columns."""

from __future__ import annotations

import json
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from feedframe.columns import arrow
from feedframe.columns.parts import Column, Level, Parts, from_parts, to_parts, validity
from feedframe.columns.parts import ranges as expand_ranges
from feedframe.errors import BadRows
from feedframe.schema import Dense, Ragged
from feedframe.sources.holding import Piece

UNNAMED_INDEX = "__index_level_0__"


def range_index(notes: Any, rows: int, stored: Collection[str]) -> dict[str, range]:
    """pandas stores an evenly spaced index as a note alone. Other tools copy the note to files that it does not fit."""
    try:
        (index,) = json.loads(notes[b"pandas"])["index_columns"]
        name, values = index["name"], range(index["start"], index["stop"], index["step"])
    except (TypeError, KeyError, ValueError):
        return {}
    name = UNNAMED_INDEX if name is None else str(name)
    return {name: values} if len(values) == rows and name not in stored else {}


def about_index(implied: Collection[str], index: bool | None) -> dict[str, str]:
    return {
        name: f"pandas' index {name!r} is evenly spaced, so it is not stored as a column. "
        "Pass index=True to read it, or index=False to leave it out."
        for name in implied
        if index is None and name != UNNAMED_INDEX
    }


def unstored(index: range | None, partition: str | None, ranges: Sequence[range]) -> Piece:
    """These rows of an evenly spaced index, or else of the column that a folder's name gives."""
    if index is None:
        return Piece(pa.array([partition], pa.large_string()), Dense("str"), sum(map(len, ranges)))
    rows = np.concatenate([np.arange(part.start, part.stop) for part in ranges])
    return Piece.of(index.start + index.step * rows, Dense("int64"))


def holds_empty_lists(type_: pa.DataType) -> bool:
    inner = type_
    while pa.types.is_list(inner) or pa.types.is_large_list(inner):
        inner = inner.value_type
    return inner != type_ and pa.types.is_null(inner)


def is_period(field: pa.Field) -> bool:
    """Whether or not pandas has registered the type."""
    noted = (field.metadata or {}).get(b"ARROW:extension:name") == b"pandas.period"
    return noted or getattr(field.type, "extension_name", None) == "pandas.period"


def is_vector(type_: pa.DataType) -> bool:
    """Whether it is Spark ML's. A dense row has `values` alone."""
    return pa.types.is_struct(type_) and [each.name for each in type_] == ["type", "size", "indices", "values"]


def sparse_size(chunks: Sequence[Any]) -> int | None:
    """From the chunks of a vector's `size`; None if no row is sparse."""
    known = [stats.max for chunk in chunks if (stats := chunk.statistics) is not None and stats.has_min_max]
    return max(known, default=None)


def read_vectors(vectors: pa.StructArray, size: int) -> Column:
    """Spark's dense and sparse rows, as one sparse column. A dense row's zeros are not stored."""

    def parts_of(array: pa.Array, type_: Any) -> Parts:
        return to_parts(arrow.from_arrow(array, type_), type_)

    kinds, sizes, stored_indices, stored_values = vectors.flatten()
    dense, valid = np.asarray(kinds.fill_null(0)) == 1, validity(vectors)
    given, values = parts_of(stored_indices, Ragged("int64")), parts_of(stored_values, Ragged("float64"))
    offsets = values.levels[0].offsets
    counts = np.diff(offsets)
    lengths = np.where(dense, counts, parts_of(sizes.fill_null(size), Dense("int64")).values)
    if len(bad := np.flatnonzero(lengths != size)):
        raise BadRows.at(bad[:1], f"the vector has size {lengths[bad[0]]}, not {size}. Give Sparse its size.")
    if len(bad := np.flatnonzero(np.diff(given.levels[0].offsets) != counts * ~dense)):
        raise BadRows.at(bad, "the vector's indices and values differ in number.")
    indices, in_dense = expand_ranges(np.zeros_like(counts), counts), np.repeat(dense, counts)
    indices[~in_dense] = given.values
    rising = np.diff(indices, prepend=-1) > 0
    rising[offsets[:-1][counts > 0]] = True
    if (wrong := ~rising | (indices < 0) | (indices >= size)).any():
        raise BadRows.at(values.rows_where(wrong), f"the vector's indices do not rise from 0 to below {size}.")
    kept = ~in_dense | (values.values != 0)
    level = Level(np.append(0, np.cumsum(kept))[offsets], valid)
    known = None if values.known is None else values.known[kept]
    return from_parts(Parts(values.values[kept], (int(kept.sum()),), known, [level], indices[kept]))
