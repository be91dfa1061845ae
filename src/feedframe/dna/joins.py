"""Columns that the reader adds to the records: all contigs as one vector, and what is known of each sample."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from feedframe.columns.parts import Level, Parts, offsets_of, ranges, simplest
from feedframe.errors import DataError, SchemaError
from feedframe.execute import passes
from feedframe.expr import Expr, col
from feedframe.expr.tables import rows_of
from feedframe.expr.tree import Kernel
from feedframe.formats.arrays import from_arrays
from feedframe.frame import Frame
from feedframe.schema import ColumnType, Sparse
from feedframe.sources import in_memory


def bind_genome(*types: Sparse, starts: list[int], size: int) -> tuple[ColumnType, Kernel]:
    """The contigs' vectors end to end, each moved to its first key. `starts` rise."""

    def kernel(*contigs: Parts) -> Parts:
        lengths = np.array([np.diff(parts.levels[0].offsets) for parts in contigs])  # (contigs, rows)
        offsets = offsets_of(lengths.sum(axis=0))
        indices, values = np.empty(offsets[-1], np.int64), np.empty(offsets[-1], types[0].dtype)
        known = None if all(parts.known is None for parts in contigs) else np.ones(len(values), bool)
        for parts, start, counts, before in zip(contigs, starts, lengths, lengths.cumsum(axis=0) - lengths):
            assert parts.indices is not None
            places = ranges(offsets[:-1] + before, counts)
            indices[places], values[places] = parts.indices + start, parts.values
            if known is not None and parts.known is not None:
                known[places] = parts.known
        return replace(Parts.of(values, known, [Level(offsets)]), indices=indices)

    return Sparse(types[0].dtype, size), kernel


def by_key(table: Frame, on: str, wanted: list[Any]) -> dict[str, Expr]:
    """Each other column of `table`, for the record whose key is k, from the row in which `on` is wanted[k]."""
    if len(set(wanted)) < len(wanted):
        raise DataError('Some samples have the same id. Give the table their keys, and pass on="key".')
    ids = from_arrays({on: [each.decode() if isinstance(each, bytes) else str(each) for each in wanted]})
    table = table.assign({on: table[on].cast("str")}).materialize()
    rows = ids.join(table, on, how="left").drop(on)
    if not ids.join(table, on, how="semi").count():
        raise DataError(
            f"Column {on!r} has none of the samples, which are {wanted[:3]} and so on. Name the column of ids with on=."
        )
    # Held by key, and so with no search for each record. Saved states rest on that form.
    columns = {name: simplest(column, rows.schema[name]) for name, column in passes.gather(rows._plan)[0].items()}
    return {name: rows_of(column, rows.schema[name], col("key")) for name, column in columns.items()}


def as_frame(table: Any) -> Frame:
    if isinstance(table, Frame):
        return table
    if isinstance(table, str):
        raise SchemaError("phenotypes is a table, such as ff.read_csv(path) or a pandas DataFrame.")
    return Frame._of(in_memory.of_table(table))
