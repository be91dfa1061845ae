"""Decoding JSON rows whose columns are known."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from feedframe import _native
from feedframe.columns import casting
from feedframe.columns.parts import Column, Columns, Level, Parts, from_parts, text_array, to_parts
from feedframe.errors import SKIP_ADVICE, BadRows, Fault, SchemaError, warn
from feedframe.formats.json.container import JsonFiles
from feedframe.formats.json.faults import can_skip, describe_row
from feedframe.formats.json.inference import Field, Keys, Place, fields_of, spelled
from feedframe.formats.text.files import not_utf8
from feedframe.schema import TEXT, Dense, Ragged, Unsupported, depth_of, item_of, kind_of, nested, with_dtype
from feedframe.sources.containers import Records
from feedframe.sources.records import Payload

_DTYPES = ("str", "bytes", "int64", "uint64", "float64", "bool")  # as the native decoder numbers them
_MOST_WARNINGS = 10
_MOST_SHOWN = 8  # columns in a remedy


def _decoded_as(name: str, field: Field) -> tuple[str, int]:
    """The dtype, and how many lists are around it."""
    if not isinstance(field.type, Dense | Ragged) or kind_of(item_of(field.type).dtype) == "c":
        raise SchemaError(f"JSON cannot hold column {name!r} as {field.type}. Declare a Dense or a Ragged of reals.")
    item, stored = item_of(field.type), field.stored and item_of(field.stored).dtype
    depth = depth_of(field.type) + len(item.shape)
    if item.shape and stored and depth_of(field.stored) == 1:  # a flat list
        depth = 1
    kind = kind_of(item.dtype)
    if item.dtype in _DTYPES and not (kind == "b" and stored == "int64"):
        return item.dtype, depth
    return "float64" if kind == "f" else "str" if kind == "M" and stored != "int64" else "int64", depth


def _routes(fields: Mapping[str, Field]) -> Iterator[tuple[str, Keys]]:
    """A name that the sample lacks may have its dots between keys, or within its last one."""
    ends = {field.keys for field in fields.values() if field.keys}
    within = {keys[:stop] for keys in ends for stop in range(1, len(keys))}
    for name, field in fields.items():
        if field.keys:
            yield name, field.keys
            continue
        parts = name.split(".")
        for cut in range(len(parts)):
            keys = (*parts[:cut], ".".join(parts[cut:]))
            outer = {keys[:stop] for stop in range(1, len(keys))}
            if keys not in within and not outer & ends:
                ends.add(keys)
                within |= outer
                yield name, keys


def _as_times(parts: Parts, dtype: str) -> Parts:
    """ISO 8601. A time with a zone becomes UTC."""
    import pyarrow.compute as pc

    def parse(text: pa.Array) -> pa.Array:
        if pc.any(pc.match_substring_regex(text, r"\.\d{7}")).as_py():  # Arrow refuses even zeros past its unit
            text = pc.replace_substring_regex(text, r"(\.\d{6}\d*?)0+(\D|$)", r"\1\2")
        zoned, none = pc.match_substring_regex(text, r":\d\d(\.\d+)?(Z|[-+]\d\d:?\d*)$"), pa.scalar(None, text.type)
        in_utc = pc.if_else(zoned, text, none).cast(pa.timestamp(unit, "UTC")).cast(pa.timestamp(unit))
        return pc.coalesce(in_utc, pc.if_else(zoned, none, text).cast(pa.timestamp(unit)))

    unit = "ns" if dtype == "datetime64[ns]" else "us"
    complaint = f'is not a time such as 2024-01-31T12:00:00, or does not fit {dtype}. Read it as "str".'
    times = casting.convert_text(parts, parse, complaint)
    return casting.cast(parts.holding(to_parts(times, Dense(f"M8[{unit}]")).values), f"datetime64[{unit}]", dtype)


class JsonFields(Payload):
    def __init__(self, files: JsonFiles, sample: Place, fields: Mapping[str, Field], *, complete: bool) -> None:
        self._files, self._sample, self._fields, self._complete = files, sample.without_rows(), fields, complete
        self.schema = {name: field.type for name, field in fields.items()}
        readable = {name: field for name, field in fields.items() if not isinstance(field.type, Unsupported)}
        self._decoded_as = {name: _decoded_as(name, field) for name, field in readable.items()}
        self._routes = [(name, [key.encode() for key in keys]) for name, keys in _routes(fields)]
        self._warned: set[tuple[str, str]] = set()

    def key(self) -> Any:
        return self._routes, self._decoded_as, [field.lenient for field in self._fields.values()]

    def decode(self, rows: Records, positions: np.ndarray, columns: Sequence[str], all_faults: bool) -> Columns:
        names = [name for name in dict.fromkeys(columns) if name in self._decoded_as]
        numbers = {name: number for number, name in enumerate(names)}
        wanted = [
            (_DTYPES.index(self._decoded_as[name][0]), self._decoded_as[name][1], self._fields[name].lenient)
            for name in names
        ]
        routes = [(keys, numbers.get(name, -1)) for name, keys in self._routes]
        decoded, faults, notes = _native.decode_json(rows.for_native(positions), wanted, routes, all_faults)
        if faults:
            fatal = [fault for fault in faults if not can_skip(self._files, rows, positions[fault[0]], fault[2])]
            remedies: dict[int, str] = {}
            described = (self._describe(rows, positions, names, fault, remedies) for fault in fatal[:1] or faults)
            raise BadRows(described, skippable=not fatal)
        for row, column, code, detail in notes:
            name = names[column] if code == "surrogate" else detail.decode()
            self._warn(rows, positions[row], code, name)
        results = {}
        for name, (values, levels) in zip(names, decoded):
            try:
                results[name] = self._column(name, values, levels)
            except BadRows as bad:
                raise bad.in_column(name) from None
        return results

    def _column(self, name: str, data: np.ndarray, native_levels: list[tuple[np.ndarray, Any]]) -> Column:
        type_, dtype = self.schema[name], self._decoded_as[name][0]
        *levels, (offsets, known) = (Level(o, None if v is None else v.view(bool)) for o, v in native_levels)
        values = text_array(data, offsets, dtype) if dtype in TEXT else data.view(dtype)
        parts, item = Parts(values, (len(values),), known, levels), item_of(type_)
        if len(levels) < depth_of(type_) + len(item.shape):
            parts = casting.regroup(parts, item.shape, as_list=isinstance(type_, Ragged))
        while len(parts.levels) > depth_of(type_):
            parts = casting.regroup(parts, item.shape[-len(parts.shape) :], as_list=False)
        is_date = dtype == "str" != item.dtype
        parts = _as_times(parts, item.dtype) if is_date else casting.cast(parts, dtype, item.dtype)
        return from_parts(casting.with_default(parts, type_))

    def _remedy(self, rows: Records, position: int, name: str) -> str | None:
        """The types that would hold both the sample and this row, at or around the column `name`."""
        seen = self._sample.without_rows()
        seen.add(rows, np.array([position]))
        types = {
            other: field.stored
            for other, field in fields_of(seen.without_rows(), {}).items()
            if f"{name}.".startswith(f"{other}.") or other.startswith(f"{name}.")
            if field.stored and (field.stored != self.schema.get(other) or field.type != field.stored or field.lenient)
        }
        if len(types) > _MOST_SHOWN:
            types = {name: nested(Dense("str"), min(map(depth_of, types.values())))}
        return spelled(types) if types else None

    def _describe(
        self,
        rows: Records,
        positions: np.ndarray,
        names: list[str],
        fault: tuple[int, int, str, bytes],
        remedies: dict[int, str],
    ) -> Fault:
        row, column, code, detail = fault
        if column < 0:
            return describe_row(self._files, rows, positions[row], fault)
        name, text = names[column], detail.decode(errors="replace")
        if code == "utf8":
            return Fault(row, not_utf8(detail), name)
        if code == "twice":
            return Fault(row, f"both a key with a dot and a nested key have this name. Rename one.{SKIP_ADVICE}", name)
        if column not in remedies:  # it is slow to work out, and only a column's first is likely to be read
            as_text = spelled({name: nested(Dense("str"), depth_of(self.schema[name]))})
            remedies[column] = self._remedy(rows, positions[row], name) or as_text
        type_ = self.schema[name]
        expected = type_.dtype if isinstance(type_, Dense) and not type_.shape else type_
        problem = f"expected {expected}, but found {text[:60]}{'...' * (len(text) > 60)}"
        return Fault(row, f"{problem}. Pass {remedies[column]}.{SKIP_ADVICE}", name)

    def _warn(self, rows: Records, position: int, code: str, name: str) -> None:
        if (code == "new_key" and self._complete) or (code, name) in self._warned:
            return
        if code == "new_key" and len(self._warned) >= _MOST_WARNINGS:
            return
        self._warned.add((code, name))
        if code == "surrogate":
            problem = "half of a surrogate pair is no character, so it is read as U+FFFD here and in any other row"
            remedy = spelled({name: with_dtype(self.schema[name], "bytes")})
            warn(f"{rows.locate(position)}, column {name!r}: {problem}. To keep it, pass {remedy}.")
        elif remedy_ := self._remedy(rows, position, name):
            problem = f"the key {name!r} was not in the sample that gave the columns, so it is left out"
            warn(f"{rows.locate(position)}: {problem}. To read it, pass {remedy_}; to silence this, schema=.")
