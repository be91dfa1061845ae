"""Writing Parquet files."""

from __future__ import annotations

from pathlib import Path
from typing import Literal, get_args

import pyarrow as pa

from feedframe.arguments import check_choice
from feedframe.columns.arrow import arrow_schema, record_batch
from feedframe.columns.parts import Columns
from feedframe.order.blocks import ROW_OVERHEAD
from feedframe.schema import Schema

ParquetCompression = Literal["snappy", "zstd", "gzip", "lz4", "brotli"]

# A row group is shuffled as one block. At this size, the default buffer mixes more than twenty.
_GROUP_BYTES = 4 << 20


class ParquetFormat:
    suffix = ".parquet"

    def __init__(self, schema: Schema, compression: ParquetCompression | None) -> None:
        check_choice("compression", compression, (None, *get_args(ParquetCompression)))
        self._schema, self._compression = arrow_schema(schema), compression

    def encode(self, columns: Columns, rows: int) -> pa.RecordBatch:
        return record_batch(columns, self._schema)

    def open(self, path: Path) -> ParquetSink:
        return ParquetSink(path, self._schema, self._compression)


class ParquetSink:
    def __init__(self, path: Path, schema: pa.Schema, compression: ParquetCompression | None) -> None:
        import pyarrow.parquet as pq

        self._writer = pq.ParquetWriter(path, schema, compression=compression or "none", write_page_checksum=True)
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
        with self._writer:
            self._flush()
