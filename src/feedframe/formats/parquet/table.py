"""Reading rows from one Parquet file."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from feedframe.columns import arrow, casting, fields, foreign
from feedframe.columns.parts import offsets_of, to_parts
from feedframe.columns.rows import ARROW_POOL
from feedframe.columns.sizes import fixed_bytes
from feedframe.errors import BadRows
from feedframe.formats.parquet import conventions
from feedframe.formats.parquet.footer import Footer, open_reader, weight_of
from feedframe.formats.parquet.numbers import place_of, read_numbers
from feedframe.io.files import File, FileObject, LocalFile, merged
from feedframe.order.blocks import BlockTable
from feedframe.order.cutting import parquet_blocks
from feedframe.schema import ColumnType, Dense, Schema, item_of
from feedframe.sources.holding import Piece
from feedframe.sources.tables import Cursors, Table

_STEP_BYTES = 1 << 20  # decoded at a time, of a row group that is read bit by bit; also about a page
_CHUNK_FOOTER_BYTES = 1 << 10  # what a parsed footer takes for each column of each row group


class ParquetTable(Table):
    def __init__(
        self, file: File, footer: Footer, partitions: Mapping[str, Any], index: bool | None, given: Collection[str]
    ) -> None:
        """`given` are the columns whose types the user gave."""
        self._file, self._footer, self._columns, self._partitions = file, footer, footer.columns, partitions
        self.schema, self.rows = footer.columns.schema, sum(footer.group_rows)
        self.untyped, self.arrow_fields = footer.columns.untyped, footer.columns.fields
        if added := {name: Dense("int64") for name in footer.range_index if index or name in given}:
            self.schema = self.schema | added
        self.decimals = footer.columns.decimals
        self.implied = footer.range_index.keys() - added
        self.doubts = conventions.about_index(self.implied, index) | {
            f"{name}.values": f"{name!r} holds Spark's vectors, and {name + '.values'!r} lacks the zeros of the sparse "
            f'ones. Read it as one column with schema_overrides={{{name!r}: ff.Sparse("float64", {size})}}.'
            for name, size in footer.sparse_vectors.items()
            if f"{name}.indices" not in given
        }
        self.doubts |= {name: foreign.about_periods(name) for name in footer.columns.periods if name not in given}

    def blocks(self, size: int) -> BlockTable:
        return parquet_blocks(zip(self._footer.group_rows, self._footer.group_bytes), self._columns.count, size)

    def read(self, ranges: list[range], wanted: Schema, cursors: Cursors) -> Iterator[tuple[str, Piece]]:
        for name in wanted.keys() - self._columns.paths.keys():
            yield name, conventions.unstored(self._footer.range_index.get(name), self._partitions.get(name), ranges)
        stamps = [name for name in wanted if name in self._columns.int96]
        numbers = self._numbers(ranges, wanted, cursors)
        names = [name for name in wanted if name in self._columns.paths and name not in stamps and name not in numbers]
        yield from ((name, Piece.of(numbers.pop(name), self.schema[name])) for name in list(numbers))
        if names:
            passed = 0
            for table in _joined(self._tables(ranges, names, "", cursors)):
                for name in names:
                    try:
                        yield name, self._piece(table, name)
                    except BadRows as bad:
                        raise bad.in_column(name).after(passed) from None
                passed += len(table)
        if stamps:
            coarse, fine = (pa.concat_tables(self._tables(ranges, stamps, unit, cursors)) for unit in ("us", "ns"))
            for name in stamps:
                yield name, _exact_int96(self._piece(coarse, name), self._piece(fine, name), wanted[name])
        self._file.read(0, 1 if isinstance(self._file, LocalFile) else 0)  # raises if it has changed

    def _numbers(self, ranges: list[range], wanted: Schema, cursors: Cursors) -> dict[str, np.ndarray]:
        """The columns that need no pyarrow. That takes whole row groups of a local file."""
        columns = {name: plain for name in wanted if (plain := self._columns.numbers.get(name))}
        firsts = offsets_of(self._footer.group_rows)
        groups = (firsts.searchsorted([rows.start for rows in ranges], "right") - 1).tolist()
        whole = all(len(rows) == self._footer.group_rows[group] for rows, group in zip(ranges, groups))
        if not (columns and whole and isinstance(self._file, LocalFile)):
            return {}
        metadata = self._metadata(cursors)
        return read_numbers(self._file, [metadata.row_group(group) for group in groups], columns)

    def _metadata(self, cursors: Cursors) -> Any:
        if (metadata := cursors.metadata.take(id(self))) is None:
            metadata = self._open(None, "")[0].metadata
        self._keep(metadata, cursors)
        return metadata

    def _keep(self, metadata: Any, cursors: Cursors) -> None:
        nbytes = _CHUNK_FOOTER_BYTES * metadata.num_columns * (len(self._footer.group_rows) + 1)
        cursors.metadata.keep(id(self), metadata, nbytes)

    def _piece(self, table: Any, name: str) -> Piece:
        path = self._columns.paths[name]
        if name in self._columns.vectors:
            vectors = self.schema[name]
            return Piece.of(conventions.read_vectors(table[name].combine_chunks(), vectors.size), vectors)
        array, type_ = fields.member(table[path[0]], path), self.schema[name]
        as_listed = name in self._footer.absent_tensors and name not in self._columns.decimals
        if as_listed or name in self._columns.int96:
            type_ = arrow.type_from_arrow(array.type)
        coded = self._columns.leaves[name][0] in self._footer.dictionary_leaves
        return Piece.of((arrow.as_dictionaries if coded else arrow.from_arrow)(array, type_), type_)

    def _tables(self, ranges: list[range], names: list[str], unit: str, cursors: Cursors) -> Iterator[Any]:
        """`unit` is that of INT96 times, if these columns are such."""
        leaves = sorted({leaf for name in names for leaf in self._columns.leaves[name]})
        absent = [name for name in names if name in self._footer.absent_tensors]
        group_rows, firsts = self._footer.group_rows, offsets_of(self._footer.group_rows)
        reader, handle = self._open(cursors.metadata.take(id(self)), unit)
        self._keep(metadata := reader.metadata, cursors)
        for rows in merged(ranges):
            for group in range(np.searchsorted(firsts, rows.start, "right") - 1, np.searchsorted(firsts, rows.stop)):
                part = range(max(rows.start - firsts[group], 0), min(rows.stop, firsts[group + 1]) - firsts[group])
                if not part:
                    continue
                whole, step = len(part) == group_rows[group], self._step(metadata.row_group(group), names)
                if whole and step >= len(part) and not absent:
                    _prefetch(handle, metadata.row_group(group), leaves)
                    yield reader.read_row_groups([group], column_indices=leaves, use_threads=False)
                    continue
                cursor = cursors.positions.take(key := (id(self), group, unit))
                if cursor is None or cursor.position > part.start:
                    if not whole:
                        step = min(step, max(1, group_rows[group] * _STEP_BYTES // self._footer.group_bytes[group]))
                    cursor = self._cursor(metadata, group, leaves, unit, absent, step, whole)
                yield from cursor.take(part)
                if part.stop < group_rows[group]:
                    cursors.positions.keep(key, cursor, min(self._footer.group_bytes[group], _STEP_BYTES * len(leaves)))

    def _step(self, group: Any, names: list[str]) -> int:
        """How many rows to decode at a time: text and lists take several times their size while they are built."""
        most = 1
        for name in self._columns.built.intersection(names):
            absent_bytes = group.num_rows * fixed_bytes(self.schema[name]) if name in self._footer.absent_tensors else 0
            most = max(most, absent_bytes, weight_of(group.column(self._columns.leaves[name][0])))
        return max(1, group.num_rows * _STEP_BYTES // most)

    def _open(self, metadata: Any, unit: str, **options: Any) -> tuple[Any, Any]:
        coded = self._footer.dictionary_leaves
        return open_reader(self._file, metadata, unit or "us", read_dictionary=coded, **options)

    def _cursor(
        self, metadata: Any, group: int, leaves: list[int], unit: str, absent: list[str], step: int, whole: bool
    ) -> _Cursor:
        pool = pa.default_memory_pool() if absent else ARROW_POOL  # malloc reuses no aligned block between small ones
        reader, handle = self._open(metadata, unit, pool=pool, buffer_size=1 << 18)
        if whole:
            _prefetch(handle, metadata.row_group(group), leaves)
        batches = reader.iter_batches(step, [group], column_indices=leaves, use_threads=False)
        return _Cursor(reader, (_without_room_for(absent, batch) for batch in batches))


def _joined(tables: Iterator[Any]) -> Iterator[Any]:
    """Small ones together, since each column of each table has a cost of its own."""
    pending, nbytes = [], 0
    for table in tables:
        pending.append(table)
        if (nbytes := nbytes + table.get_total_buffer_size()) >= _STEP_BYTES // 2:
            yield pa.concat_tables(pending)
            pending, nbytes = [], 0
    if pending:
        yield pa.concat_tables(pending)


def _without_room_for(absent: list[str], batch: Any) -> Any:
    """A null tensor takes as much room as any other, and a null list none."""
    for name in absent:
        batch = batch.set_column(batch.schema.get_field_index(name), name, arrow.as_lists(batch[name]))
    return batch


class _Cursor:
    """A place within a row group."""

    def __init__(self, reader: Any, batches: Iterator[Any]) -> None:
        self._reader, self._batches = reader, batches  # the batches need the reader alive
        self._batch: Any = None  # starts at `position`
        self.position = 0

    def take(self, rows: range) -> Iterator[Any]:
        while self.position < rows.stop:
            batch = self._batch if self._batch is not None and len(self._batch) else next(self._batches)
            count = min(len(batch), rows.stop - self.position)
            if self.position + count > rows.start:
                yield pa.Table.from_batches([batch[max(0, rows.start - self.position) : count]])
            self._batch, self.position = batch[count:], self.position + count


def _prefetch(handle: Any, group: Any, leaves: list[int]) -> None:
    if isinstance(handle, FileObject):
        handle.prefetch([place_of(group.column(leaf)) for leaf in leaves])


def _exact_int96(micro: Piece, nano: Piece, wanted: ColumnType) -> Piece:
    """INT96 has more range than 64 bits of nanoseconds and more digits than microseconds, and Arrow checks neither."""
    coarse, fine = to_parts(micro.values, micro.type), to_parts(nano.values, nano.type)
    micros, nanos = coarse.values.view(np.int64), fine.values.view(np.int64)
    if item_of(wanted).dtype == "datetime64[ns]":
        casting.refuse_values(coarse, nanos // 1000 != micros, 'does not fit nanoseconds. Read it as "datetime64[us]".')
        return nano
    casting.refuse_values(
        fine, micros * 1000 != nanos, 'has nanoseconds. Read it as "datetime64[ns]" with schema_overrides=.'
    )
    return micro
