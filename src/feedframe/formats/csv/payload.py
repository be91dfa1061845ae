"""Decoding the fields of CSV rows whose types are known."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from feedframe import _native
from feedframe.columns import casting
from feedframe.columns.decoded import NativeColumn, parts_of
from feedframe.columns.parts import Column, Columns, Parts, from_parts
from feedframe.errors import BadRows, DataError, Fault, SchemaError, warn
from feedframe.formats.csv.container import CsvFiles
from feedframe.formats.csv.dates import Dates, parse_column
from feedframe.formats.csv.head import UNKNOWN_ESCAPE
from feedframe.formats.csv.layout import Layout
from feedframe.formats.csv.options import NULL_WORDS
from feedframe.schema import Dense, Schema, kind_of
from feedframe.sources.containers import Records
from feedframe.sources.records import Payload

# The native FieldType, and the dtype it gives. The second of a pair is for inferred columns, and refuses ids.
_FIELD_TYPES = ("bytes", "int64", "int64", "uint64", "float32", "float64", "float64", "bool")
_UNWANTED, _SPARE = -1, -2
_BACKSLASH = r"escape_char='\\'"


def _field_type(name: str, type_: Any, inferred: bool) -> int:
    if not isinstance(type_, Dense) or type_.shape or kind_of(type_.dtype) in "cm":
        raise SchemaError(f"A CSV field cannot hold column {name!r} as {type_}. Read it as text, or use ff.stack.")
    if kind_of(type_.dtype) in "USM":
        return 0
    if type_.dtype in _FIELD_TYPES:
        return _FIELD_TYPES.index(type_.dtype) + (inferred and type_.dtype in ("int64", "float64"))
    return _FIELD_TYPES.index("float64" if type_.dtype == "float16" else "int64")


class CsvFields(Payload):
    def __init__(self, files: CsvFiles, schema: Schema, dates: Mapping[str, Dates], inferred: Collection[str]) -> None:
        self._files, self.options, self.schema, self._dates = files, files.options, schema, dates
        self._field_types = {name: _field_type(name, type_, name in inferred) for name, type_ in schema.items()}
        shapes: dict[Layout, int] = {}
        self._shape_of_file = np.array(
            [shapes.setdefault(each._replace(start=0), len(shapes)) for each in files.layouts]
        )
        self._shapes = list(shapes)
        found = {name: _FIELD_TYPES[code] for name, code in self._field_types.items()}
        self._plain = {name: np.dtype(dtype) for name, dtype in found.items() if dtype == schema[name].dtype != "bytes"}

    def key(self) -> Any:
        return repr(self.options), self._shapes, self._dates, self._field_types

    def decode_fields(
        self, rows: Records, positions: np.ndarray, columns: Sequence[str], all_faults: bool, skips: bool
    ) -> tuple[list[Any], list[Fault]]:
        """A column is a NativeColumn; or an array, if it needs no conversion."""
        numbers, shapes = {name: number for number, name in enumerate(columns)}, self._shapes
        if len(shapes) > 1:
            used, shape_of_origin = np.unique(self._shape_of_file[rows.origins.files], return_inverse=True)
            shapes = [shapes[number] for number in used]
        targets = [[numbers.get(name, _UNWANTED) for name in s.names] + [_SPARE] * s.spare for s in shapes]
        shape_of = shape_of_origin[rows.origin_of(positions)] if len(shapes) > 1 else np.empty(0, np.int64)
        types = [self._field_types[name] for name in columns]
        records, spelling, merges = rows.for_native(positions), self.options.spelling(), self._files.merges
        layouts = [(s.dialect._replace(merges=merges), each, s.header) for s, each in zip(shapes, targets)]
        plain = tuple(map(self._plain.get, columns))
        decoded, faults = _native.decode_csv(records, layouts, shape_of, types, spelling, all_faults, plain)
        described = []
        for row, column, code, detail in faults:
            layout, position = shapes[shape_of[row] if len(shape_of) else 0], positions[row]
            record = rows.data[rows.starts[position] : rows.ends[position]].tobytes()
            if code in ("quote", "fields") and layout.dialect.escape == UNKNOWN_ESCAPE and b'\\"' in record:
                code = "escape"
            if code == "merge" and not rows.is_guess:
                self._allow_merging(rows, position)
                return self.decode_fields(rows, positions, columns, all_faults, skips)
            if code in ("quote", "escape") and skips and not rows.is_guess:
                _refuse_swallowed_lines(rows, position, record, code)
            described.append(self._describe(row, column, code, detail, columns, layout))
        return decoded, described

    def _allow_merging(self, rows: Records, position: int) -> None:
        warned, self._files.merges = self._files.merges, True
        if not warned:
            problem = "text follows a closing quote, and is joined to the field without the quotes"
            remedy = "To keep quotes as text, pass quote_char=None."
            if not self.options.escape_char:
                remedy += f" To silence this, pass escape_char={self.options.quote_char!r}."
            warn(f"{rows.locate(position)}: {problem}. {remedy}")

    def decode(self, rows: Records, positions: np.ndarray, columns: Sequence[str], all_faults: bool) -> Columns:
        decoded, faults = self.decode_fields(rows, positions, columns, all_faults, skips=all_faults)
        if faults:
            raise BadRows(faults)
        results = {}
        for name, column in zip(columns, decoded):
            try:
                results[name] = self._column(name, column) if isinstance(column, tuple) else column
            except BadRows as bad:
                raise bad.in_column(name) from None
        return results

    def _column(self, name: str, decoded: NativeColumn) -> Column:
        type_, found = self.schema[name], _FIELD_TYPES[self._field_types[name]]
        parts = parts_of(decoded, found)
        if kind_of(type_.dtype) in "UM":
            parts, found = as_text(parts), "str"
        if name in self._dates:
            parts, found = parse_column(parts, self._dates[name], type_.dtype, NULL_WORDS), type_.dtype
        return from_parts(casting.with_default(casting.cast(parts, found, type_.dtype), type_))

    def _describe(
        self, row: int, column: int, code: str, detail: bytes, columns: Sequence[str], layout: Layout
    ) -> Fault:
        if code == "escape":
            return Fault(row, f"a quote has a backslash before it, as Spark writes. Pass {_BACKSLASH}.")
        if code in ("quote", "merge"):
            return Fault(row, "a quote opens and does not close. If quotes are plain text here, pass quote_char=None.")
        if code == "header":
            return Fault(row, 'the header is repeated here. Read the files that were joined, or pass on_error="skip".')
        text = detail.decode(errors="replace")
        if code == "fields":
            remedy = 'Quote fields that hold the delimiter, or pass delimiter=, skip_footer= or on_error="skip".'
            return Fault(row, f"expected {len(layout.names)} fields, but found {text}. {remedy}")
        name, dtype = columns[column], self.schema[columns[column]].dtype
        fractional = re.fullmatch(r"[-+]?\d*\.?\d*(e[-+]?\d+)?(?<![-+.])", text) and not re.fullmatch(r"-?\d+", text)
        wider = "float64" if kind_of(dtype) in "iu" and fractional else "str"
        nulls = self.options.with_nulls([text])
        remedy = f"Pass schema_overrides={{{name!r}: {wider!r}}}; or {nulls}, if it means missing."
        return Fault(row, f"expected {dtype}, but found {text!r}. {remedy}", name)


def _refuse_swallowed_lines(rows: Records, position: int, record: bytes, code: str) -> None:
    """Skipping such a record would lose sound rows, and count them as one."""
    if lines := len(record.splitlines()) - 1:
        problem = f"a quote opens and takes in the next {lines:,} {'line' if lines == 1 else 'lines'}"
        remedy = _BACKSLASH if code == "escape" else "quote_char=None"
        raise DataError(f"{rows.locate(position)}: {problem}, which skipping would lose. Mend it, or pass {remedy}.")


def as_text(parts: Parts) -> Parts:
    try:
        return casting.cast(parts, "bytes", "str")
    except BadRows as bad:
        remedy = 'Pass the file\'s encoding, as in encoding="cp1252".'
        raise BadRows(f._replace(message=f"{f.message.rpartition(' Read ')[0]} {remedy}") for f in bad.faults) from None
