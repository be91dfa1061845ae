"""Columns that are stored as the names of folders, `key=value`, as Spark and Hive write them."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from feedframe.arguments import check_choice
from feedframe.columns import casting
from feedframe.columns.parts import Columns
from feedframe.columns.rows import take_column
from feedframe.errors import BadRows, DataError, listing, printable, warn
from feedframe.io.files import File
from feedframe.schema import ColumnType, Dense, Schema
from feedframe.sources.containers import Records
from feedframe.sources.records import Payload, RecordSource

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def _names_in(path: str) -> list[str]:
    """A URL's query is no part of its path, and often holds a signature."""
    return (path.partition("?")[0] if re.match("https?://", path) else path).split("/")


def _type_of(values: set[str | None]) -> Dense:
    for dtype, pattern in [("int64", r"0|-?[1-9]\d{0,17}"), ("datetime64[D]", r"\d{4}-\d\d-\d\d")]:
        if all(value is None or re.fullmatch(pattern, value) for value in values):
            return Dense(dtype)
    return Dense("str")


class Partitions:
    """Those of each file, except folders that every path the user gave goes through."""

    def __init__(self, files: Sequence[File], given: Sequence[str]) -> None:
        shared = set.intersection(*(set(_names_in(path)) for path in given))
        self.of_file: dict[str, dict[str, str | None]] = {}
        for file in files:
            pairs = [name.split("=", 1) for name in _names_in(file.path)[:-1] if "=" in name[1:] and name not in shared]
            self.of_file[file.path] = {unquote(k): None if v == _HIVE_NULL else unquote(v) for k, v in pairs}
        keys = dict.fromkeys(key for found in self.of_file.values() for key in found)
        self.types = {key: _type_of({found.get(key) for found in self.of_file.values()}) for key in keys}

    def around(
        self, read: Callable[[Schema], RecordSource], given: Schema, wanted: bool | None, *, complete: bool
    ) -> RecordSource:
        """read(the types that are given for the files' own columns), with these columns if they are `wanted`."""
        check_choice("partitions", wanted, (None, True, False))
        keys = [key for key in self.types if key in given or not complete]
        if not wanted:
            source = read(given)
            if wanted is None and (missed := [key for key in keys if key not in source.schema]):
                warn(
                    f"The files lie in folders named key=value, for {listing(missed)}, which they have no column for. "
                    "To read the folders' names as columns, pass partitions=True; to silence this, False."
                )
            return source
        source = read({name: type_ for name, type_ in given.items() if name not in keys})
        if own := [key for key in keys if key in source.schema and key in given]:  # a file's own column comes first
            source = read({name: type_ for name, type_ in given.items() if name not in keys or name in own})
        types = {key: given.get(key, self.types[key]) for key in keys if key not in source.schema}
        values = {key: [self.of_file[file.path].get(key) for file in source.container.files] for key in types}
        return source.with_payload(_WithColumns(source.payload, types, values)) if types else source


class _WithColumns(Payload):
    """Another payload, and columns that have a value for each file."""

    def __init__(self, inner: Payload, types: dict[str, ColumnType], values: dict[str, list[str | None]]) -> None:
        self._inner, self._values, self.schema = inner, values, {**inner.schema, **types}
        self._columns = {}
        for key, type_ in types.items():
            casting.check_conversion(key, Dense("str"), type_)
            try:
                self._columns[key] = casting.convert(pa.array(values[key], pa.large_string()), Dense("str"), type_)
            except BadRows as bad:
                raise DataError(f"In the folders named {printable(key)}=..., {bad.faults[0].message}") from None

    def key(self) -> Any:
        return self._inner.key(), self._values

    def outside_files(self) -> Any:
        return self._values

    def decode(self, records: Records, positions: np.ndarray, columns: Sequence[str], all_faults: bool) -> Columns:
        decoded = self._inner.decode(
            records, positions, [name for name in columns if name not in self._columns], all_faults
        )
        files = np.asarray(records.origins.files, np.int64)[records.origin_of(positions)]
        return decoded | {name: take_column(self._columns[name], files) for name in columns if name in self._columns}
