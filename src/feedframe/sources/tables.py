"""A source made of files that each know their own rows and types: Parquet, Arrow, HDF5, NumPy."""

from __future__ import annotations

import copy
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from feedframe import limits
from feedframe.columns import casting
from feedframe.columns import rows as column_rows
from feedframe.columns.parts import offsets_of
from feedframe.columns.sizes import fixed_bytes, item_bytes
from feedframe.digest import digest
from feedframe.errors import BadRows, DataError, Location, warn
from feedframe.io.files import File, blaming, describe_files, fingerprint_files, identify_files
from feedframe.lru import Lru
from feedframe.order.blocks import BlockTable, join_blocks
from feedframe.schema import ColumnType, Dense, Schema, Unsupported, choose_schema, item_of, with_dtype, without_default
from feedframe.sources.contract import Rows, Traits
from feedframe.sources.decoded import DecodedSource, Read
from feedframe.sources.holding import Piece
from feedframe.workers import Workers, map_files

_KEPT_BYTES = 16 << 20


class Cursors(NamedTuple):
    """What one pass keeps between reads."""

    positions: Lru  # within runs. Losing one costs a read from its run's start
    metadata: Lru


class Table(ABC):
    """One file. It is made from the file's metadata, and can be pickled."""

    rows: int
    schema: dict[str, Any]  # None for a column of nothing but nulls, whose type the other files decide
    untyped: Collection[str] = ()  # columns of lists that have no items, and so a made-up dtype
    implied: Collection[str] = ()  # integer columns that it does not store, but can give if another file has them
    decimals: Collection[str] = ()  # columns of text that are stored as numbers
    doubts: Mapping[str, str] = {}  # a warning for each column that may not be what its writer meant
    arrow_fields: Sequence[pa.Field] = ()  # that its columns come from
    measures = False  # whether `blocks` may read all over the file

    @abstractmethod
    def blocks(self, size: int) -> BlockTable: ...

    @abstractmethod
    def read(self, ranges: list[range], wanted: Schema, cursors: Cursors) -> Iterable[tuple[str, Piece]]:
        """These rows, which are whole blocks, of these columns: in their stored types, or in any closer to `wanted`."""


def _common_type(first: Any, second: Any) -> Any:
    """A type that holds both exactly, or None."""
    if first == second or second is None or isinstance(first, Unsupported):
        return first
    if first is None or isinstance(second, Unsupported):
        return second
    dtypes = [np.dtype(item_of(type_).dtype) for type_ in (first, second)]
    if dtypes[0].kind == dtypes[1].kind and with_dtype(first, "int8") == with_dtype(second, "int8"):
        return with_dtype(first, np.result_type(*dtypes))
    return None


def _grows(stored: ColumnType, wanted: ColumnType) -> bool:
    """If so, it is converted only for a batch."""
    return fixed_bytes(wanted) > fixed_bytes(stored) or item_bytes(wanted) > item_bytes(stored)


class TableFiles(DecodedSource):
    def __init__(
        self,
        name: str,
        format_name: str,
        files: Sequence[File],
        open_table: Callable[[File], Table],
        schema: Schema | None,
        overrides: Schema | None,
        options: Any = None,
        *,
        columnar: bool = False,
    ) -> None:
        """`name` is the function that users call, and `options` those of its arguments that decide the values."""
        self._name, self._format, self.files, self._options = name, format_name, files, options
        self.traits = Traits(files)
        self.reads_by_column = columnar and not self.traits.remote  # where each request has a price of its own

        def table_of(file: File) -> Table:
            with blaming(file, format_name):
                return open_table(file)

        self._parts = map_files(table_of, files, remote=self.traits.remote)
        self._first_rows = offsets_of([table.rows for table in self._parts])
        given = {*(schema or ()), *(overrides or ())}
        self.schema = choose_schema(self._stored_schema(lambda n: n not in given and schema is None), schema, overrides)
        for name, stored in {(name, t) for table in self._parts for name, t in table.schema.items() if name in given}:
            if isinstance(stored, ColumnType):
                casting.check_conversion(name, stored, self.schema[name])
            elif stored is not None:
                raise stored.refusal(name)
        self._warn(all_columns=schema is None)
        fields = {field.name: field for table in self._parts[::-1] for field in table.arrow_fields}
        self.arrow_fields = [field for name, field in fields.items() if name not in given]

    def _warn(self, *, all_columns: bool) -> None:
        """Once, however many files and columns have the same cause."""
        for file, table in zip(self.files, self._parts):
            for name, doubt in table.doubts.items():
                if (all_columns and name not in self.schema) if name in table.implied else name in self.schema:
                    return warn(f"{file}: {doubt}")
        return None

    def _stored_schema(self, must_agree: Callable[[str], bool]) -> dict[str, Any]:
        stored: dict[str, Any] = {}
        origins: dict[str, File] = {}
        filled = [(file, table) for file, table in zip(self.files, self._parts) if table.rows]
        typed = {
            name for _, table in filled for name, type_ in table.schema.items() if type_ and name not in table.untyped
        }
        for file, table in filled or zip(self.files, self._parts):  # an empty part may have made its types up
            for name, type_ in table.schema.items():
                type_ = None if name in table.untyped and name in typed else type_
                if (common := _common_type(old := stored.get(name), type_)) is None and type_ and must_agree(name):
                    places = f"{old} in {origins[name]} but {type_} in {file}"
                    if not any(name in each.decimals for each in self._parts):
                        raise DataError(f"Column {name!r} is {places}. Choose a type with schema_overrides=.")
                    common = Unsupported("decimals in only some files", ", or choose a type with schema_overrides=")
                stored[name] = common or old
                if old is None:
                    origins[name] = file
        if len(stored) > limits.COLUMNS.value:
            raise DataError(f"{describe_files(self.files)}: the number of columns is {limits.COLUMNS.refusal}")
        return {name: type_ or Dense("float64") for name, type_ in stored.items()}

    def __repr__(self) -> str:
        return f"{self._name}({describe_files(self.files)})"

    def find_blocks(self, size: int) -> BlockTable:
        def blocks_of(number: int) -> BlockTable:
            with blaming(self.files[number], self._format):
                return self._parts[number].blocks(size)

        filled = [number for number, table in enumerate(self._parts) if table.rows]
        return join_blocks(map_files(blocks_of, filled, remote=self.traits.remote and self._parts[0].measures))

    def _of_files(self, numbers: slice) -> TableFiles:
        part = copy.copy(self)
        part.files, part._parts, part._tables = self.files[numbers], self._parts[numbers], {}
        part._first_rows = offsets_of([table.rows for table in part._parts])
        return part

    def stream(self, size: int, columns: Sequence[str], most_bytes: int, workers: Workers) -> Iterator[Rows]:
        if size in self._tables or not self._parts[0].measures:
            return super().stream(size, columns, most_bytes, workers)
        # Ever more files at a time, so that the first rows do not wait until all are measured.
        parts = (self._of_files(slice(2**n - 1, 2 ** (n + 1) - 1)) for n in range(len(self.files).bit_length()))
        return (rows for part in parts for rows in DecodedSource.stream(part, size, columns, most_bytes, workers))

    def open(self, size: int) -> Read:
        # The order gives a wave of lanes half a window, or two lanes; and one wave ends as the next begins.
        return partial(self._read, Cursors(Lru(1024 * size + _KEPT_BYTES, 4), Lru(_KEPT_BYTES)))

    def _file_of(self, row: Any) -> Any:
        return np.searchsorted(self._first_rows, row, "right") - 1

    def _read(self, cursors: Cursors, blocks: Sequence[range], columns: Sequence[str]) -> Iterator[tuple[str, Piece]]:
        passed = 0
        owners = self._file_of([block.start for block in blocks]).tolist()
        for number, group in itertools.groupby(zip(owners, blocks), key=lambda pair: pair[0]):
            first = int(self._first_rows[number])
            ranges = [range(block.start - first, block.stop - first) for _, block in group]
            try:
                yield from self._read_file(number, ranges, columns, cursors)
            except BadRows as bad:
                raise bad.after(passed) from None
            passed += sum(map(len, ranges))

    def _can_give(self, table: Table, name: str) -> bool:
        if name in table.implied:
            return self.schema[name] == Dense("int64")
        return table.schema.get(name) is not None

    def _read_file(
        self, number: int, ranges: list[range], columns: Sequence[str], cursors: Cursors
    ) -> Iterator[tuple[str, Piece]]:
        table, rows = self._parts[number], sum(map(len, ranges))
        wanted = {name: self.schema[name] for name in columns if self._can_give(table, name)}
        passed = dict.fromkeys(columns, 0)
        lacking = (
            (name, Piece(column_rows.nulls(self.schema[name], 1), without_default(self.schema[name]), rows))
            for name in columns
            if name not in wanted
        )
        with blaming(self.files[number], self._format):
            for name, piece in itertools.chain(table.read(ranges, wanted, cursors) if wanted else (), lacking):
                if passed[name] + piece.rows > rows:
                    break
                if piece.type != (type_ := self.schema[name]) and not piece.encoding and not _grows(piece.type, type_):
                    try:
                        piece = Piece(casting.convert(piece.values, piece.type, type_), type_, piece.rows)
                    except BadRows as bad:
                        raise bad.in_column(name).after(passed[name]) from None
                passed[name] += piece.rows
                yield name, piece
        for name in (name for name in columns if passed[name] != rows):
            raise DataError(f"{self.files[number]} is damaged: column {name!r} has the wrong number of rows.")

    def locate(self, row: int) -> Location:
        number = int(self._file_of(row))
        return Location(self.files[number].path, row - int(self._first_rows[number]))

    def fingerprint(self) -> str:
        return digest(fingerprint_files(self.files), self._options)

    def cache_key(self) -> str | None:
        return identify_files(self.files, self._name, self._options, self.schema)


def check_row_size(file: File, name: str, row_bytes: int) -> None:
    if row_bytes > limits.RECORD_BYTES.value:
        raise DataError(f"{file}: a row or a chunk of {name!r} is {limits.RECORD_BYTES.refusal}")


def read_raw_rows(file: File, start: int, row_bytes: int, ranges: Sequence[range]) -> np.ndarray:
    """The bytes of these rows of an array that is stored as it is, from `start` on."""
    firsts, counts = np.array([(part.start, len(part)) for part in ranges], np.int64).T
    data = column_rows.empty((int(counts.sum()) * row_bytes,), np.uint8)
    file.read_ranges(start + firsts * row_bytes, counts * row_bytes, data)
    return data
