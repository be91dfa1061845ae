"""Arrow's IPC files and streams, Feather, and the folders of Hugging Face's `datasets`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from feedframe.arguments import check_choice
from feedframe.errors import DataError
from feedframe.formats.arrow.contents import MESSAGE, Contents, read_file, read_stream
from feedframe.formats.arrow.feather import read_feather
from feedframe.formats.arrow.nodes import Nodes
from feedframe.formats.arrow.saved import CACHED, saved_files
from feedframe.formats.arrow.table import ArrowColumns, ArrowTable
from feedframe.frame import Frame
from feedframe.io import magic
from feedframe.io.files import File
from feedframe.io.paths import SIDECARS, Paths, find_files, listed
from feedframe.schema import Schema, as_schema
from feedframe.sources.partitions import Partitions
from feedframe.sources.tables import TableFiles


def _contents(file: File, known: dict[Any, Nodes]) -> Contents:
    head = file.read(0, magic.HEAD_BYTES).tobytes()
    if not head:
        return Contents(pa.schema([]), Nodes([], []), np.zeros(0, MESSAGE))
    if head.startswith(b"ARROW1"):
        return read_file(file, known)
    if head.startswith(b"FEA1\0"):
        return read_feather(file)
    try:
        return read_stream(file, known)  # an old one has no signature
    except (ValueError, pa.ArrowException):
        if head.startswith(b"\xff" * 4):
            raise
    magic.refuse_other_format(file, head, "arrow")
    raise DataError(f"{file} is not an Arrow or Feather file, or is damaged. It starts with {head[:40]!r}.")


def read_arrow(
    paths: Paths,
    *,
    index: bool | None = None,
    schema: Schema | None = None,
    schema_overrides: Schema | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Frame:
    """Arrow IPC files and streams, Feather, or a folder from `datasets.save_to_disk`, with `read_parquet`'s columns.

    A record batch of any size is read by ranges of rows, unless it is compressed.

    paths: a file, a folder, a glob, `name@10`, a URL or a list of these. Finding no file is an error.
    index: whether to add an evenly spaced pandas index, which is not stored as a column. By default it is left out,
        with a warning if it has a name.
    schema, schema_overrides: exactly the columns to read, or the types of some.
    storage_options: fsspec's, for a URL.

    >>> import pandas as pd
    >>> pd.DataFrame({"x": [1, 2]}).to_feather("a.feather")
    >>> ff.read_arrow("a.feather").collect()
    {'x': array([1, 2])}
    """
    check_choice("index", index, (None, True, False))
    chosen = as_schema(schema) | as_schema(schema_overrides, "schema_overrides")
    files = find_files(paths := listed(paths), storage_options, ignore=f"{SIDECARS}|{CACHED}", manifest=saved_files)
    partitions, types = (found := Partitions(files, paths)).of_file, found.types
    known: dict[Any, Nodes] = {}
    shared: dict[Nodes, ArrowColumns] = {}

    def open_table(file: File) -> ArrowTable:
        stored, nodes, *_ = contents = _contents(file, known)
        columns = shared.get(nodes) or shared.setdefault(nodes, ArrowColumns(file, stored, types))
        return ArrowTable(file, contents, columns, partitions[file.path], index, chosen)

    options = list(partitions.values()) if types else None
    return Frame._of(TableFiles("read_arrow", "Arrow", files, open_table, schema, schema_overrides, options))
