"""What a TFRecord file's records hold: Examples, or any bytes."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from feedframe import _native
from feedframe.columns import casting
from feedframe.columns.decoded import NativeColumn, parts_of
from feedframe.columns.parts import Column, Columns, from_parts
from feedframe.errors import BadRows, Fault, SchemaError
from feedframe.schema import TEXT, Dense, Ragged, depth_of, item_of, kind_of
from feedframe.sources.containers import Records
from feedframe.sources.records import Payload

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


class RawBytes(Payload):
    def __init__(self) -> None:
        self.schema = {"record": Dense("bytes")}

    def decode(self, records: Records, positions: np.ndarray, columns: Sequence[str], all_faults: bool) -> Columns:
        decoded, faults = _native.decode_payloads(records.for_native(positions), all_faults)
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


class Examples(Payload):
    def __init__(self, features: Mapping[str, Feature], *, sequence: bool = False, strict: bool = False) -> None:
        self._features, self._sequence, self._strict = features, sequence, strict
        self.schema = {name: feature.type for name, feature in features.items()}
        self._specs = {}
        self._plain = {}  # the dtype of a row, for numbers that need no conversion: by far the most common columns
        self._requests: dict[tuple[str, ...], tuple[Any, Any, Any]] = {}  # by the columns asked for
        for name, feature in features.items():
            feature.check(name)
            width = math.prod(item_of(feature.type).shape) if feature.is_fixed else -1
            self._specs[name] = (feature.key, feature.in_lists, STORED_DTYPES.index(feature.stored_dtype), width)
            if isinstance(type_ := feature.type, Dense) and type_.dtype == feature.stored_dtype != "bytes":
                self._plain[name] = np.dtype((type_.dtype, type_.shape))

    def key(self) -> Any:
        return self._specs, self._sequence, self._strict

    def _request(self, columns: tuple[str, ...]) -> tuple[Any, Any, Any]:
        if (request := self._requests.get(columns)) is None:
            wanted = dict.fromkeys(columns)
            specs = [self._specs[name] for name in wanted]
            specs += [(*spec[:2], 0, 0) for name, spec in self._specs.items() if name not in wanted]
            request = self._requests[columns] = wanted, specs, tuple(map(self._plain.get, wanted))
        return request

    def decode(self, records: Records, positions: np.ndarray, columns: Sequence[str], all_faults: bool) -> Columns:
        wanted, specs, plain = self._request(tuple(columns))
        decoded, faults = _native.decode_examples(
            records.for_native(positions), specs, self._sequence, self._strict, all_faults, plain
        )
        if faults:
            raise BadRows(self._describe(fault, columns) for fault in faults)
        results = dict(zip(wanted, decoded))
        for name, column in zip(wanted, decoded) if tuple in map(type, results.values()) else ():
            if not isinstance(column, tuple):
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
