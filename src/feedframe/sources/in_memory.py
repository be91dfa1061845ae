"""Sources over users' arrays and tables."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from feedframe.arguments import check_choice
from feedframe.columns import arrow, fields, foreign
from feedframe.columns.chunked import Chunked
from feedframe.columns.deferred import Strided
from feedframe.columns.parts import Column
from feedframe.errors import SchemaError, listing, warn
from feedframe.order.cutting import lazy_are_loaded
from feedframe.schema import Unsupported
from feedframe.sources.contract import BlockSource
from feedframe.sources.lazy import ByChunks, ByRows
from feedframe.sources.lazy_array import LazyArray, refuse_closed
from feedframe.sources.memory import Memory


def _source(columns: Iterable[tuple[str, Column, Any]], rows: int | None = None, **options: Any) -> BlockSource:
    """From (name, column, type); an Unsupported column is None."""
    data, schema = {}, {}
    for name, column, type_ in columns:
        if name in schema:
            raise SchemaError(f"Two columns are called {name!r}. Rename one.")
        schema[name] = type_
        if column is not None:
            data[name] = column
            if len(column) != (rows := len(column) if rows is None else rows):
                raise SchemaError(f"Column {name!r} has {len(column):,} rows, but those before it have {rows:,}.")
    if chunk_rows := [column.chunk_rows for column in data.values() if isinstance(column, LazyArray)]:
        by_rows = ByRows(data, schema, rows)
        return by_rows if max(chunk_rows) == 1 else ByChunks(by_rows)
    return Memory(data, schema, rows or 0, **options)


def _named(name: Any, data: Any, lazy: bool | None) -> tuple[str, Column, Any]:
    if not isinstance(name, str):
        raise SchemaError(f"A column's name is a string, not {name!r}.")
    if hasattr(data, "create_group"):
        raise SchemaError(f"{name!r} is a group, not an array. Pass group[{name!r}], or a dict of the arrays you want.")
    refuse_closed(name, data)
    try:
        if LazyArray.suits(data):
            return name, (array := LazyArray(name, data)), array.type
        if hasattr(data, "__dlpack__") and not isinstance(data, pa.Array):  # a tensor, which may be a view too
            data = np.asanyarray(data)
        if lazy is not False and Strided.suits(data):
            return name, (view := Strided(data)), view.type
        if lazy is not False and isinstance(data, pa.ChunkedArray):
            type_ = arrow.type_from_arrow(data.type)
            if not isinstance(type_, Unsupported) and Chunked.suits(data, type_):
                return name, Chunked(data, (name,), type_), type_
        return name, *foreign.from_any(data)
    except SchemaError as error:
        raise SchemaError(f"Column {name!r} cannot be used. {error}") from None


def of_arrays(data: Any, lazy: bool | None = None) -> BlockSource:
    check_choice("lazy", lazy, (None, True, False))
    if hasattr(data, "array_keys") and not isinstance(data, Mapping):  # Zarr lists a group in no fixed order
        data = {name: data[name] for name in sorted(data.keys())}
    if isinstance(data, np.ndarray) and data.dtype.names:
        data = {name: data[name] for name in data.dtype.names}
    if hasattr(data, "columns") and not isinstance(data, Mapping):
        raise SchemaError("This is a table. Use from_pandas or from_arrow, which keep its columns.")
    columns = [_named(*item, lazy) for item in (data if isinstance(data, Mapping) else {"value": data}).items()]
    stored = {name: column for name, column, _ in columns if isinstance(column, LazyArray)}
    loaded = set(itertools.compress(stored, lazy_are_loaded([array.nbytes for array in stored.values()], lazy)))
    for name in stored:
        if name not in loaded:
            stored[name].check_size()
    return _source((name, stored[name].whole() if name in loaded else column, type_) for name, column, type_ in columns)


def of_pandas(df: Any, index: bool = False, nan_is_null: bool | None = None, advice: str = "") -> BlockSource:
    if not hasattr(df, "iloc") or df.ndim != 2:
        raise SchemaError(f"from_pandas takes a pandas DataFrame, not a {type(df).__name__}.")
    check_choice("nan_is_null", nan_is_null, (None, True, False))
    if index:
        df = df.reset_index(allow_duplicates=True)

    def name_of(label: Any) -> str:
        return ".".join(str(part) for part in label if part != "") if isinstance(label, tuple) else str(label)

    def column(name: str, series: Any) -> tuple[str, Column, Any]:
        try:
            return name, *foreign.from_any(series)
        except SchemaError as error:
            return name, None, Unsupported(f"{series.dtype} ({str(error).rstrip('.')})")

    columns = [column(name_of(label), series) for label, series in df.items()]
    if nan_is_null:
        columns = [(name, foreign.nan_as_null(values), type_) for name, values, type_ in columns]
    elif nan_is_null is None and (names := [name for name, values, _ in columns if foreign.has_nan(values)]):
        warn(f"from_pandas, column {listing(names)}: {foreign.NAN_STAYS} {advice}".strip())
    return _source(columns, len(df))


def of_arrow(table: Any) -> BlockSource:
    if not hasattr(table, "__arrow_c_stream__"):
        raise SchemaError(f"from_arrow takes an Arrow table or stream, not a {type(table).__name__}.")
    table = table if isinstance(table, pa.Table) else pa.RecordBatchReader.from_stream(table).read_all()
    columns, unsampled = [], set()
    for field, stored in zip(table.schema, table.columns):
        for leaf in fields.leaves(field):
            columns.append((leaf.name, _leaf_column(stored, leaf), leaf.type))
            if not _is_sampled(field.type, leaf.path[1:]):
                unsampled.add(leaf.name)
    return _source(columns, table.num_rows, arrow_fields=list(table.schema), unsampled=unsampled)


def _leaf_column(stored: pa.ChunkedArray, leaf: fields.Leaf) -> Column:
    if isinstance(leaf.type, Unsupported):
        return None
    if Chunked.suits(stored, leaf.type):
        return Chunked(stored, leaf.path, leaf.type)
    return arrow.from_arrow(fields.member(stored, leaf.path), leaf.type)


def _is_sampled(type_: pa.DataType, path: tuple[str, ...]) -> bool:
    """Saved states know a table by its columns of plain types: not by maps, decimals or most extension types."""
    while arrow.is_list(type_):
        type_ = type_.value_type
    if not pa.types.is_struct(type_):
        return not isinstance(arrow.type_from_arrow(type_), Unsupported)
    return not path or _is_sampled(type_.field(path[0]).type, path[1:])


def of_table(table: Any) -> Any:
    """Of whichever kind it is. An index that has a name, as after a groupby, is among the columns."""
    if hasattr(table, "iloc"):
        index = any(name is not None and name not in table for name in table.index.names)
        return of_pandas(table, index, advice="Give ff.from_pandas(table, nan_is_null=True) in its place, or False.")
    if not isinstance(table, Mapping) and not hasattr(table, "__arrow_c_stream__"):
        raise SchemaError(f"Expected a table, such as ff.read_csv(path) or a DataFrame, not a {type(table).__name__}.")
    return of_arrays(table) if isinstance(table, Mapping) else of_arrow(table)
