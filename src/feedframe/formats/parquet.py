"""Parquet files, and folders of them as Spark and Hive write them."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from feedframe.columns import arrow, casting
from feedframe.columns.parts import Column, offsets_of, to_parts
from feedframe.errors import DataError
from feedframe.frame import Frame
from feedframe.io import magic
from feedframe.io.files import File, FileObject, LocalFile, merged
from feedframe.io.paths import SIDECARS, Paths, find_files
from feedframe.order.blocks import BlockTable
from feedframe.order.cutting import parquet_blocks, parquet_column_bytes
from feedframe.schema import ColumnType, Dense, Schema, Unsupported, item_of, nested
from feedframe.sources.tables import Cursors, TableFiles

_STEP_BYTES = 1 << 20  # decoded at a time, of a row group that is read bit by bit
_NOT_DATA = rf"(?!\d{{20}}\.json$)(?:{SIDECARS})"  # a Delta table's log is listed, so that it can be refused
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def _decoded_bytes(chunk: Any) -> int:
    stats = chunk.statistics if chunk.physical_type.endswith("BYTE_ARRAY") else None
    extremes = len(stats.min_raw) + len(stats.max_raw) if stats is not None and stats.has_min_max else 0
    return parquet_column_bytes(chunk.physical_type, chunk.num_values, chunk.total_uncompressed_size, extremes)


def _open(file: File, metadata: Any = None, int96_unit: str = "us", buffer_size: int = 0) -> tuple[Any, Any]:
    """The Parquet reader, and the file object under it."""
    import pyarrow.parquet as pq

    handle = pa.OSFile(file.absolute) if isinstance(file, LocalFile) else FileObject(file)
    options = {"coerce_int96_timestamp_unit": int96_unit, "buffer_size": buffer_size, "pre_buffer": False}
    reader = pq.ParquetReader(pa.system_memory_pool())  # the default pool holds on to about another window's worth
    reader.open(handle, metadata=metadata, page_checksum_verification=True, **options)
    return reader, handle


def _holds_empty_lists(type_: pa.DataType) -> bool:
    inner = type_
    while pa.types.is_list(inner) or pa.types.is_large_list(inner):
        inner = inner.value_type
    return inner != type_ and pa.types.is_null(inner)


def _is_within(path: Sequence[str], stored_path: Sequence[str]) -> bool:
    """Stored paths also name the wrappers of lists."""
    steps = iter(stored_path[1:])
    return path[0] == stored_path[0] and all(step in steps for step in path[1:])


class _ParquetTable:
    def __init__(self, file: File, partitions: Mapping[str, Any], partition_types: Mapping[str, Dense]) -> None:
        self._file, self._partitions = file, partitions
        self.schema: dict[str, Any] = {}
        self._paths: dict[str, tuple[str, ...]] = {}
        self._group_rows: list[int] = []
        self.untyped: Collection[str] = ()
        if file.size:
            self._read_footer()
        self.rows = sum(self._group_rows)
        self.schema |= {name: type_ for name, type_ in partition_types.items() if name not in self.schema}

    def _read_footer(self) -> None:
        try:
            reader, _ = _open(self._file)
        except (pa.ArrowException, OSError):
            magic.refuse_other_format(self._file, self._file.read(0, magic.HEAD_BYTES).tobytes(), "parquet")
            raise
        for field in reader.schema_arrow:
            for path, type_ in arrow.leaves(field):
                if (name := ".".join(path)) in self.schema:
                    raise DataError(f"{self._file} has two columns called {name!r}.")
                self.schema[name], self._paths[name] = None if pa.types.is_null(field.type) else type_, path
        self.untyped = {field.name for field in reader.schema_arrow if _holds_empty_lists(field.type)}
        by_field: dict[str, list[tuple[int, Any]]] = {}
        for number, stored in enumerate(reader.column_paths):
            by_field.setdefault(stored[0], []).append((number, stored))
        self._leaves = {n: [i for i, s in by_field[p[0]] if _is_within(p, s)] for n, p in self._paths.items()}
        self._int96 = [
            n for n, leaves in self._leaves.items() if reader.metadata.schema.column(leaves[0]).physical_type == "INT96"
        ]
        groups = [reader.metadata.row_group(number) for number in range(reader.num_row_groups)]
        self._group_rows = [group.num_rows for group in groups]
        self._group_bytes = [sum(_decoded_bytes(g.column(i)) for i in range(g.num_columns)) for g in groups]

    def blocks(self, size: int) -> BlockTable:
        return parquet_blocks(zip(self._group_rows, self._group_bytes), len(self._leaves), size)

    def read(self, ranges: list[range], wanted: Schema, cursors: Cursors) -> dict[str, tuple[Column, ColumnType]]:
        rows = sum(map(len, ranges))
        results: dict[str, tuple[Column, ColumnType]] = {}
        for name in wanted.keys() - self._paths.keys():
            column = pa.repeat(pa.scalar(self._partitions.get(name), pa.large_string()), rows)
            results[name] = column, Dense("str")
        names = [name for name in wanted if name in self._paths]
        table = self._read_rows(ranges, names, "us", cursors) if names else None
        for name in names:
            results[name] = self._column(table, name)
        if stamps := [name for name in names if name in self._int96]:
            table = self._read_rows(ranges, stamps, "ns", cursors)
            for name in stamps:
                results[name] = _exact_int96(results[name], self._column(table, name), wanted[name])
        self._file.read(0, 1 if isinstance(self._file, LocalFile) else 0)  # raises if it has changed
        return results

    def _column(self, table: Any, name: str) -> tuple[Column, ColumnType]:
        array = arrow.member(table[self._paths[name][0]], self._paths[name])
        type_ = self.schema[name] if name not in self._int96 else arrow.type_from_arrow(array.type)
        if isinstance(type_, Unsupported):  # a decimal that the schema gives a type: its digits are exact
            array, depth, inner = array.combine_chunks(), 0, array.type
            while inner.num_fields:
                depth, inner = depth + 1, inner.value_type
            type_ = nested(Dense("str"), depth)
        return arrow.from_arrow(array, type_), type_

    def _read_rows(self, ranges: list[range], names: list[str], unit: str, cursors: Cursors) -> Any:
        leaves = sorted({leaf for name in names for leaf in self._leaves[name]})
        firsts, tables = offsets_of(self._group_rows), []
        reader, handle = _open(self._file, cursors.pop(self._file.path, None), unit)
        cursors[self._file.path] = reader.metadata
        for rows in merged(ranges):
            for group in range(np.searchsorted(firsts, rows.start, "right") - 1, np.searchsorted(firsts, rows.stop)):
                start, stop = max(rows.start - firsts[group], 0), min(rows.stop, firsts[group + 1]) - firsts[group]
                if stop - start < self._group_rows[group]:
                    tables.append(self._read_part(reader.metadata, group, leaves, unit, range(start, stop), cursors))
                elif stop > start:
                    if isinstance(handle, FileObject):
                        handle.prefetch(_byte_ranges(reader.metadata.row_group(group), leaves))
                    tables.append(reader.read_row_groups([group], column_indices=leaves, use_threads=False))
        return pa.concat_tables(tables)

    def _read_part(self, metadata: Any, group: int, leaves: list[int], unit: str, rows: range, cursors: Cursors) -> Any:
        key = (id(self), group, unit)
        cursor = cursors.pop(key, None)
        if cursor is None or cursor.position > rows.start:
            reader, _ = _open(self._file, metadata, unit, buffer_size=1 << 18)
            batch_rows = max(1, self._group_rows[group] * _STEP_BYTES // max(_STEP_BYTES, self._group_bytes[group]))
            cursor = _Cursor(reader, reader.iter_batches(batch_rows, [group], column_indices=leaves, use_threads=False))
        table = cursor.take(rows)
        if rows.stop < self._group_rows[group]:
            cursors[key] = cursor
        return table


class _Cursor:
    """A place within a row group."""

    def __init__(self, reader: Any, batches: Iterator[Any]) -> None:
        self._reader, self._batches = reader, batches  # the batches need the reader alive
        self._batch: Any = None  # starts at `position`
        self.position = 0

    def take(self, rows: range) -> Any:
        taken = []
        while self.position < rows.stop:
            batch = self._batch if self._batch is not None and len(self._batch) else next(self._batches)
            count = min(len(batch), rows.stop - self.position)
            if self.position + count > rows.start:
                taken.append(batch[max(0, rows.start - self.position) : count])
            self._batch, self.position = batch[count:], self.position + count
        return pa.Table.from_batches(taken)


def _byte_ranges(group: Any, leaves: list[int]) -> list[range]:
    chunks = [group.column(leaf) for leaf in leaves]
    starts = [min(filter(None, (chunk.dictionary_page_offset, chunk.data_page_offset))) for chunk in chunks]
    return [range(start, start + chunk.total_compressed_size) for start, chunk in zip(starts, chunks)]


def _exact_int96(micro: tuple[Column, ColumnType], nano: tuple[Column, ColumnType], wanted: ColumnType) -> Any:
    """INT96 has more range than 64 bits of nanoseconds and more digits than microseconds, and Arrow checks neither."""
    coarse, fine = to_parts(*micro), to_parts(*nano)
    micros, nanos = coarse.values.view(np.int64), fine.values.view(np.int64)
    if item_of(wanted).dtype == "datetime64[ns]":
        casting.refuse_values(coarse, nanos // 1000 != micros, 'does not fit nanoseconds. Read it as "datetime64[us]".')
        return nano
    casting.refuse_values(
        fine, micros * 1000 != nanos, 'has nanoseconds. Read it as "datetime64[ns]" with schema_overrides=.'
    )
    return micro


def _partitions(file: File, given: Sequence[str]) -> dict[str, str | None]:
    """From folders named key=value, except those that every path the user gave goes through."""
    folders = [name for name in file.path.split("/")[:-1] if not all(name in path.split("/") for path in given)]
    pairs = [name.partition("=")[::2] for name in folders if "=" in name[1:]]
    return {unquote(key): None if value == _HIVE_NULL else unquote(value) for key, value in pairs}


def _partition_type(values: set[str | None]) -> Dense:
    for dtype, pattern in [("int64", r"0|-?[1-9]\d{0,17}"), ("datetime64[D]", r"\d{4}-\d\d-\d\d")]:
        if all(value is None or re.fullmatch(pattern, value) for value in values):
            return Dense(dtype)
    return Dense("str")


def read_parquet(
    paths: Paths,
    *,
    schema: Schema | None = None,
    schema_overrides: Schema | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Frame:
    """Parquet files. A struct gives a column for each member (`point.x`), and a folder `year=2024` a column `year`.

    A column that a file lacks is null there. Maps and decimals are an error only if they are used.

    paths: a file, a folder, a glob, `name@10`, a URL or a list of these. Finding no file is an error.
    schema, schema_overrides: exactly the columns to read, or the types of some.
    storage_options: fsspec's, for a URL.

    >>> ff.from_arrays({"x": [1, 2]}).write_parquet("sales/year=2024/a.parquet")
    >>> ff.read_parquet("sales").collect()
    {'x': array([1, 2]), 'year': array([2024, 2024])}
    """
    given = [os.fspath(paths)] if isinstance(paths, str | os.PathLike) else list(paths)
    files = find_files(given if isinstance(paths, Iterator) else paths, storage_options, ignore=_NOT_DATA)
    if any("/_delta_log/" in file.path for file in files):
        raise DataError("This is a Delta table, whose folder also holds deleted rows. Pass the list of its live files.")
    partitions = {file.path: _partitions(file, list(map(str, given))) for file in files}
    keys = dict.fromkeys(key for found in partitions.values() for key in found)
    types = {key: _partition_type({found.get(key) for found in partitions.values()}) for key in keys}

    def open_table(file: File) -> _ParquetTable:
        return _ParquetTable(file, partitions[file.path], types)

    options = list(partitions.values()) if keys else None
    source = TableFiles("read_parquet", "Parquet", files, open_table, schema, schema_overrides, options, columnar=True)
    return Frame._of(source)
