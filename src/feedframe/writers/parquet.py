"""Writing Parquet files."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Literal, get_args

import pyarrow as pa

from feedframe.arguments import check_choice
from feedframe.columns import arrow, fields
from feedframe.columns.parts import Columns, as_arrow
from feedframe.columns.rows import zeros
from feedframe.errors import DataError, listing, reason_of, warn
from feedframe.order.blocks import ROW_OVERHEAD
from feedframe.schema import Schema, Sparse, item_of
from feedframe.writers.commit import Place

ParquetCompression = Literal["snappy", "zstd", "gzip", "lz4", "brotli"]

# A row group is shuffled as one block. At this size, the default buffer mixes more than twenty.
_GROUP_BYTES = 4 << 20


def has_struct(type_: pa.DataType) -> bool:
    while arrow.is_list(type_):
        type_ = type_.value_type
    return pa.types.is_struct(getattr(type_, "storage_type", type_))


def _has_no_plain_form(field: pa.Field) -> bool:
    """Whether it is a map, a decimal or a list of tensors."""
    leaf = next(fields.leaves(field))
    listed_tensors = isinstance(leaf.stored, pa.FixedShapeTensorType) and leaf.stored != field.type
    return not has_struct(field.type) and (len(leaf.path) > 1 or pa.types.is_decimal(leaf.stored) or listed_tensors)


def _to_restore(schema: Schema, read_from: Sequence[pa.Field], nested: bool | None) -> list[tuple[pa.Field, list[str]]]:
    """The fields to write as they were read, and the columns of each."""
    intact = []
    for field in read_from if nested is not False else ():
        leaves = list(fields.leaves(field))
        names = [leaf.name for leaf in leaves]
        same = all(schema.get(leaf.name) == leaf.type and not isinstance(leaf.type, Sparse) for leaf in leaves)
        if names and same and (field.name in names or field.name not in schema):
            intact.append((field, names))
    if nested:
        return intact
    if structs := [field.name for field, _ in intact if has_struct(field.type)]:
        warn(
            f"The members of {listing(structs)} are written as separate columns. "
            "Pass nested=True to write them as they were read, or nested=False for flat columns throughout, "
            "with maps split too and decimals as text."
        )
    return [(field, names) for field, names in intact if _has_no_plain_form(field)]


class ParquetFormat:
    suffix = ".parquet"

    def __init__(
        self,
        schema: Schema,
        compression: ParquetCompression | None,
        read_from: Sequence[pa.Field] = (),
        nested: bool | None = None,
    ) -> None:
        check_choice("compression", compression, (None, *get_args(ParquetCompression)))
        check_choice("nested", nested, (None, True, False))
        self._compression, flat = compression, arrow.arrow_schema(schema)
        self._restored = {field.name: (field, names) for field, names in _to_restore(schema, read_from, nested)}
        owners = {name: owner for owner, (_, names) in self._restored.items() for name in names}
        written = []
        for name in dict.fromkeys(owners.get(name, name) for name in schema):
            if name in self._restored:
                field, names = self._restored[name]
                type_ = self._array(name, {each: zeros(schema[each], 0) for each in names}).type
                field = pa.field(name, type_, metadata=field.metadata)
            else:
                field = flat.field(name)
            in_seconds = name in schema and item_of(schema[name]).dtype == "datetime64[s]"
            written.append(field.with_metadata(fields.IN_SECONDS) if in_seconds else field)
        self._schema = pa.schema(written)

    def _array(self, name: str, columns: Columns) -> pa.Array:
        if name not in self._restored:
            return as_arrow(columns[name])
        field, names = self._restored[name]
        try:
            return fields.assemble(field.type, [as_arrow(columns[each]) for each in names])
        except pa.ArrowException as error:
            reason = reason_of(error)
            raise DataError(f"Column {name!r} cannot be written as it was read: {reason}. Pass nested=False.") from None

    def encode(self, columns: Columns, rows: int) -> pa.RecordBatch:
        return pa.record_batch([self._array(name, columns) for name in self._schema.names], schema=self._schema)

    def open(self, path: Place) -> ParquetSink:
        return ParquetSink(path, self._schema, self._compression)


class ParquetSink:
    def __init__(self, path: Place, schema: pa.Schema, compression: ParquetCompression | None) -> None:
        import pyarrow.parquet as pq

        with ExitStack() as stack:
            # A file that pyarrow opens itself is written without the GIL.
            file = path if isinstance(path, Path) else stack.enter_context(path.open("wb"))
            self._writer = pq.ParquetWriter(file, schema, compression=compression or "none", write_page_checksum=True)
            self._opened = stack.pop_all()
        self._pending: list[pa.RecordBatch] = []
        self._weight = 0

    def write(self, encoded: pa.RecordBatch, start: int, stop: int) -> None:
        row_bytes = encoded.nbytes / max(1, len(encoded)) + ROW_OVERHEAD
        while start < stop:
            rows = min(stop - start, int((_GROUP_BYTES - self._weight) / row_bytes) + 1)
            self._pending.append(encoded[start : start + rows])
            start, self._weight = start + rows, self._weight + int(rows * row_bytes) + 1
            if self._weight >= _GROUP_BYTES:
                self._flush()

    def _flush(self) -> None:
        pending, self._pending, self._weight = self._pending, [], 0
        if pending:
            self._writer.write_table(pa.Table.from_batches(pending))

    def close(self) -> None:
        with self._opened, self._writer:
            self._flush()
