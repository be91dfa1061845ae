"""Parquet files, and folders of them as Spark and Hive write them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from feedframe.arguments import check_choice
from feedframe.formats.parquet.footer import StoredColumns, read_footer
from feedframe.formats.parquet.logs import refuse_logged_tables
from feedframe.formats.parquet.table import ParquetTable
from feedframe.frame import Frame
from feedframe.io.files import File
from feedframe.io.paths import SIDECARS, Paths, find_files, listed
from feedframe.schema import Schema, as_schema
from feedframe.sources.partitions import Partitions
from feedframe.sources.tables import TableFiles

_NOT_DATA = rf"(?!\d{{20}}\.json$)(?:{SIDECARS})"  # a Delta table's log is listed, so that it can be refused


def read_parquet(
    paths: Paths,
    *,
    index: bool | None = None,
    schema: Schema | None = None,
    schema_overrides: Schema | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Frame:
    """Parquet files. A struct gives a column for each member (`point.x`), and a folder `year=2024` a column `year`.

    A column that a file lacks is null there. A map gives the lists `name.key` and `name.value`, a decimal text.

    paths: a file, a folder, a glob, `name@10`, a URL or a list of these. Finding no file is an error.
    index: whether to add an evenly spaced pandas index, which is not stored as a column. By default it is left out,
        with a warning if it has a name.
    schema, schema_overrides: exactly the columns to read, or the types of some. `Sparse` reads Spark ML's vectors.
    storage_options: fsspec's, for a URL.

    >>> ff.from_arrays({"x": [1, 2]}).write_parquet("sales/year=2024/a.parquet")
    >>> ff.read_parquet("sales").collect()
    {'x': array([1, 2]), 'year': array([2024, 2024])}
    """
    check_choice("index", index, (None, True, False))
    chosen = as_schema(schema) | as_schema(schema_overrides, "schema_overrides")
    files = find_files(paths := listed(paths), storage_options, ignore=_NOT_DATA)
    refuse_logged_tables(files, paths, storage_options)
    partitions, types = (found := Partitions(files, paths)).of_file, found.types

    known: dict[Any, StoredColumns] = {}

    def open_table(file: File) -> ParquetTable:
        return ParquetTable(file, read_footer(file, types, known, chosen), partitions[file.path], index, chosen)

    options = list(partitions.values()) if types else None
    source = TableFiles("read_parquet", "Parquet", files, open_table, schema, schema_overrides, options, columnar=True)
    return Frame._of(source)
