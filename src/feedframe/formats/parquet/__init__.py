"""Parquet files, and folders of them as Spark and Hive write them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import unquote

from feedframe.errors import DataError
from feedframe.formats.parquet.footer import StoredColumns, read_footer
from feedframe.formats.parquet.table import ParquetTable
from feedframe.frame import Frame
from feedframe.io.files import File
from feedframe.io.paths import SIDECARS, Paths, find_files
from feedframe.schema import Dense, Schema
from feedframe.sources.tables import TableFiles

_NOT_DATA = rf"(?!\d{{20}}\.json$)(?:{SIDECARS})"  # a Delta table's log is listed, so that it can be refused
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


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

    known: dict[Any, StoredColumns] = {}

    def open_table(file: File) -> ParquetTable:
        return ParquetTable(file, read_footer(file, types, known), partitions[file.path])

    options = list(partitions.values()) if keys else None
    source = TableFiles("read_parquet", "Parquet", files, open_table, schema, schema_overrides, options, columnar=True)
    return Frame._of(source)
