"""Framing TFRecord files, and decoding their Examples into columns."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from feedframe import _native, limits
from feedframe.columns import casting
from feedframe.columns.decoded import NativeColumn, parts_of
from feedframe.columns.parts import Column, Columns, from_parts
from feedframe.errors import BadRows, DataError, Fault, SchemaError
from feedframe.io import magic
from feedframe.io.files import File
from feedframe.io.streams import Stream, open_stream
from feedframe.schema import TEXT, Dense, Ragged, depth_of, item_of, kind_of, without_default
from feedframe.sources.records import RecordRows, RecordSource, Spans

STORED_DTYPES = ("none", "bytes", "float32", "int64")  # by the field number of a Feature's list

_SKIP = ' To read on past it, pass on_error="skip".'
_MESSAGES = {
    "length_crc": "the record's length fails its CRC, so the file is damaged here." + _SKIP,
    "payload_crc": "the record fails its CRC, so the file is damaged here." + _SKIP,
    "cut": "the file ends within this record, so it was cut short." + _SKIP,
    "malformed": 'the record is not a valid Example ({}). For other messages, pass record="bytes".',
    "sequence": 'the record has feature lists, which an Example would lose. Pass record="sequence_example".',
    "new_key": "the key {0!r} is not in the schema. Add it with schema_overrides={{{0!r}: ...}}, or pass schema=.",
    "new_list": "the feature list {0!r} is not in the schema. Add it as Ragged(Ragged(...)) with schema_overrides=.",
}


def describe_faults(faults: Sequence[tuple[int, int, str, bytes]]) -> list[Fault]:
    """For faults that belong to no column."""
    return [
        Fault(row, _MESSAGES[code].format(detail.decode(errors="replace")[:200])) for row, _, code, detail in faults
    ]


class TFRecordSource(RecordSource):
    name = "read_tfrecord"
    limit = limits.RECORD_BYTES

    def __init__(self, files: Sequence[File], on_error: str) -> None:
        super().__init__(files, on_error)
        self.schema = {"record": Dense("bytes")}

    def open(self, file: int) -> Stream:
        stored = self.files[file]
        on_damage = b"\xff" * 16 if self.traits.skips_bad_rows else None  # reads as one damaged record
        head = open_stream(stored, on_damage).read(magic.HEAD_BYTES).tobytes()
        if magic.kind_of_content(head) != "tfrecord":
            magic.refuse_other_format(stored, head, "tfrecord")
            if magic.is_text(head) and head != on_damage:
                raise DataError(f"{stored} is text, not a TFRecord file. It starts with {head[:40]!r}.")
        return open_stream(stored, on_damage)

    def split(self, file: int, data: np.ndarray, bounds: np.ndarray, final: bool) -> Spans:
        return _native.find_tfrecords(data, bounds, final)

    def pending_size(self, data: np.ndarray) -> int:
        sound = len(data) >= 12 and _native.find_header(data[:12]) == 0
        return min(int.from_bytes(data[:8].tobytes(), "little"), 2**63 - 1) if sound else 0

    def framing(self, file: int) -> Any:
        return None

    def decoding(self) -> Any:
        return "bytes"

    def decode(self, rows: RecordRows, positions: np.ndarray, columns: Sequence[str]) -> Columns:
        decoded, faults = _native.decode_payloads(rows.records(positions), self.traits.skips_bad_rows)
        if faults:
            raise BadRows(describe_faults(faults))
        return {"record": from_parts(parts_of(decoded[0], "bytes"))}


class Feature(NamedTuple):
    """Where a column is in the Example, and what it is read as."""

    key: str
    type: Dense | Ragged
    in_lists: bool = False

    @property
    def stored_dtype(self) -> str:
        dtype = item_of(self.type).dtype
        return "bytes" if dtype in TEXT else "float32" if kind_of(dtype) == "f" else "int64"

    @property
    def is_fixed(self) -> bool:
        """Whether each row, or each step of a feature list, has the same number of values."""
        return depth_of(self.type) == self.in_lists

    def check(self, name: str) -> None:
        type_ = self.type
        if not isinstance(type_, Dense | Ragged) or kind_of(item_of(type_).dtype) == "c" or 0 in item_of(type_).shape:
            hint = "" if isinstance(type_, Dense | Ragged) else " Read its indices and values, then use ff.sparse."
            raise SchemaError(f"An Example cannot hold column {name!r} as {type_}.{hint}")
        if depth_of(type_) - self.in_lists not in (0, 1):
            needs = "Ragged(...) or Ragged(Ragged(...))" if self.in_lists else "Dense(...) or Ragged(...)"
            raise SchemaError(f"Column {name!r} is a feature{' list' * self.in_lists}, so its type is {needs}.")

    def column(self, decoded: NativeColumn) -> Column:
        item = item_of(self.type)
        parts = parts_of(decoded, self.stored_dtype, item.shape if self.is_fixed else ())
        if item.shape and not self.is_fixed:
            parts = casting.regroup(parts, item.shape, as_list=True)
        return from_parts(casting.with_default(casting.cast(parts, self.stored_dtype, item.dtype), self.type))


class ExampleSource(TFRecordSource):
    def __init__(
        self,
        files: Sequence[File],
        on_error: str,
        features: Mapping[str, Feature],
        *,
        sequence: bool = False,
        strict: bool = False,
    ) -> None:
        super().__init__(files, on_error)
        self._features, self._sequence, self._strict = features, sequence, strict
        self.schema = {name: feature.type for name, feature in features.items()}
        self._specs = {}
        self._plain_dtypes = {}  # of scalars that need no conversion, by far the most common columns
        for name, feature in features.items():
            feature.check(name)
            width = math.prod(item_of(feature.type).shape) if feature.is_fixed else -1
            self._specs[name] = (feature.key, feature.in_lists, STORED_DTYPES.index(feature.stored_dtype), width)
            if feature.stored_dtype != "bytes" and without_default(feature.type) == Dense(feature.stored_dtype):
                self._plain_dtypes[name] = np.dtype(feature.stored_dtype)

    def decoding(self) -> Any:
        return self._specs, self._sequence, self._strict

    def decode(self, rows: RecordRows, positions: np.ndarray, columns: Sequence[str]) -> Columns:
        wanted = dict.fromkeys(columns)
        specs = [self._specs[name] for name in wanted]
        specs += [(*spec[:2], 0, 0) for name, spec in self._specs.items() if name not in wanted]
        decoded, faults = _native.decode_examples(
            rows.records(positions), specs, self._sequence, self._strict, self.traits.skips_bad_rows
        )
        if faults:
            raise BadRows(self._describe(fault, columns) for fault in faults)
        results = {}
        for name, column in zip(wanted, decoded):
            if column[-1] is None and name in self._plain_dtypes:
                results[name] = column[0].view(self._plain_dtypes[name])
                continue
            try:
                results[name] = self._features[name].column(column)
            except BadRows as bad:
                raise bad.in_column(name) from None
        return results

    def _describe(self, fault: tuple[int, int, str, bytes], columns: Sequence[str]) -> Fault:
        row, column, code, detail = fault
        if column < 0:
            return describe_faults([fault])[0]
        name = columns[column]
        feature, found = self._features[name], detail.decode()
        if code == "kind":
            problem = f"expected {feature.stored_dtype} values, but found {found}"
            return Fault(row, f'{problem}. Correct its type with schema_overrides=, or pass on_error="skip".', name)
        ragged = Ragged(item_of(feature.type).dtype)
        remedy = f"schema_overrides={{{name!r}: ff.{f'Ragged(ff.{ragged})' if feature.in_lists else ragged}}}"
        problem = f"expected {self._specs[name][3]} {'values in each step' if feature.in_lists else 'values'}"
        return Fault(row, f"{problem}, but found {found}. For lists of any length, pass {remedy}.", name)
