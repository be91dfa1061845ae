"""Writing TFRecord files."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal, get_args

import numpy as np

from feedframe import _native
from feedframe.arguments import check_choice
from feedframe.columns import casting
from feedframe.columns.parts import Columns, Parts, spread, text_buffers, to_parts
from feedframe.errors import BadRows, SchemaError
from feedframe.schema import TEXT, ColumnType, Dense, Ragged, Schema, Sparse, depth_of, item_of, kind_of, type_of
from feedframe.writers.commit import Place

Record = Literal["example", "sequence_example", "bytes"]
TFRecordCompression = Literal["gzip", "zlib"]

_NONE = np.empty(0, np.int64)
_NO_BYTES = np.empty(0, np.uint8)
_SPARSE_KEYS = ("indices", "values", "dense_shape")

Encoded = tuple[np.ndarray, np.ndarray]  # bytes, and the offsets of the records


def _stored_values(parts: Parts, dtype: str) -> tuple[int, np.ndarray, np.ndarray]:
    """The field number of the Feature's list, its values as bytes, and the offsets of strings."""
    if dtype in TEXT:
        return 1, *text_buffers(parts.values)
    stored = "float32" if kind_of(dtype) == "f" else "int64"
    with np.errstate(over="ignore"):
        values = np.ascontiguousarray(parts.values, stored)
    if dtype == "float64":
        remedy = 'would be rounded, since TFRecord holds float32. To accept that, use .cast("float32").'
        casting.refuse_values(parts, (values != parts.values) & (values == values), remedy)
    elif dtype == "uint64":
        casting.refuse_values(parts, values < 0, 'is too large for TFRecord\'s int64. To keep it, use .cast("str").')
    return 2 if stored == "float32" else 3, values.reshape(-1).view(np.uint8), _NONE


def _feature(key: str, parts: Parts, dtype: str, in_lists: bool) -> tuple[Any, ...]:
    """As the native encoder takes a column."""
    levels, width = parts.levels, math.prod(parts.shape[1:])
    valid = levels[0].valid if levels else None
    if parts.known is not None:
        valid = valid if levels else parts.known_items()
        holes = ~parts.known if levels else ~parts.known & spread(valid, parts.shape)
        if holes.any():
            raise BadRows.at(parts.rows_where(holes), "an Example cannot hold a null within a list. Use fill_null.")
    if len(levels) > 1 and levels[1].valid is not None:
        rows = np.unique(parts.rows_of_items(np.flatnonzero(~levels[1].valid), 1))
        raise BadRows.at(rows, "a feature list cannot hold a missing step. Use fill_null.")
    offsets = [level.offsets for level in levels]
    if len(levels) > in_lists:
        offsets[-1], width = offsets[-1] * width if width != 1 else offsets[-1], -1
    row_offsets, step_offsets = [*offsets, _NONE, _NONE][:2]
    kind, values, text_offsets = _stored_values(parts, dtype)
    present = _NO_BYTES if valid is None else np.ascontiguousarray(valid).view(np.uint8)
    return (key, in_lists, kind, width), values, text_offsets, step_offsets, row_offsets, present


class TFRecordFormat:
    def __init__(self, schema: Schema, record: Record, compression: TFRecordCompression | None) -> None:
        check_choice("record", record, get_args(Record))
        check_choice("compression", compression, (None, *get_args(TFRecordCompression)))
        self._schema, self._record, self._compression = schema, record, compression
        self.suffix = ".tfrecord" + {None: "", "gzip": ".gz", "zlib": ".zlib"}[compression]
        if record == "bytes" and list(schema.values()) not in ([Dense("bytes")], [Dense("str")]):
            raise SchemaError('record="bytes" writes a frame of one column, of bytes or text.')
        for name in schema:
            type_ = type_of(schema, name)
            if kind_of(item_of(type_).dtype) in "cMm":
                raise SchemaError(f'TFRecord cannot hold column {name!r}, of {type_}. For dates, use .cast("int64").')
            if depth_of(type_) > 1 + (record == "sequence_example"):
                remedy = 'pass record="sequence_example"' if depth_of(type_) == 2 else "use write_parquet"
                raise SchemaError(f"An Example cannot hold column {name!r}, of {type_}. For that, {remedy}.")
            if isinstance(type_, Sparse) and any(f"{name}_{key}" in schema for key in _SPARSE_KEYS):
                raise SchemaError(f"Sparse column {name!r} is written as {name}_indices and so on, which are taken.")

    def _features(self, name: str, parts: Parts, type_: ColumnType, rows: int) -> Iterator[tuple[Any, ...]]:
        if not isinstance(type_, Sparse):
            yield _feature(name, parts, item_of(type_).dtype, self._record != "example" and isinstance(type_, Ragged))
            return
        yield _feature(f"{name}_indices", replace(parts, values=parts.indices, known=None), "int64", False)
        yield _feature(f"{name}_values", parts, type_.dtype, False)
        yield _feature(f"{name}_dense_shape", Parts.of(np.full(rows, type_.size)), "int64", False)

    def encode(self, columns: Columns, rows: int) -> Encoded:
        features: list[Any] = []
        for name, type_ in self._schema.items():
            parts = to_parts(columns[name], type_)
            try:
                if self._record == "bytes":
                    if parts.known is not None:
                        raise BadRows.at(parts.rows_where(~parts.known), "a record cannot be missing. Use fill_null.")
                    return _native.encode_payloads(*text_buffers(parts.values))
                features += self._features(name, parts, type_, rows)
            except BadRows as bad:
                bad.skippable = False  # on_error is about bad input, and these rows are sound
                raise bad.in_column(name) from None
        return _native.encode_examples(features, rows)

    def open(self, path: Place) -> TFRecordSink:
        return TFRecordSink(path, self._compression)


class TFRecordSink:
    def __init__(self, path: Place, compression: str | None) -> None:
        from isal import isal_zlib

        self._file = path.open("wb")
        self._packer = compression and isal_zlib.compressobj(2, wbits=31 if compression == "gzip" else 15)

    def write(self, encoded: Encoded, start: int, stop: int) -> None:
        data, offsets = encoded
        records = data[offsets[start] : offsets[stop]].data
        self._file.write(self._packer.compress(records) if self._packer else records)

    def close(self) -> None:
        with self._file:
            if self._packer:
                self._file.write(self._packer.flush())
