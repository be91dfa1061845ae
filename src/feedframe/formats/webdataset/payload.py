"""A sample's members as columns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from feedframe import _native
from feedframe.columns import casting
from feedframe.columns.decoded import parts_of
from feedframe.columns.parts import Columns, from_parts
from feedframe.errors import SKIP_ADVICE, BadRows, Fault, SchemaError
from feedframe.schema import TEXT, Dense, Schema
from feedframe.sources.containers import Records
from feedframe.sources.records import Payload

KEY = "__key__"

_IGNORED, _BYTES, _TRIMMED = range(3)
_MESSAGES = {
    "header": "the header {} bytes into the sample is damaged, or this is no tar archive." + SKIP_ADVICE,
    "cut": "the archive ends within this sample, so it was cut short." + SKIP_ADVICE,
    "repeated": "the sample has {!r} twice. Give each sample a key of its own." + SKIP_ADVICE,
    "link": "{!r} is a link, and holds no data. Pack it with `tar --dereference --hard-dereference`." + SKIP_ADVICE,
    "partial": "{!r} is stored in parts. Pack it without --sparse or --multi-volume." + SKIP_ADVICE,
    "new": "the extension {0!r} is not in the schema. Add it with schema_overrides={{{0!r}: {1!r}}}, or pass schema=.",
}


def name_of(extension: bytes) -> str:
    return extension.decode(errors="backslashreplace")


def dtype_of(name: str) -> str:
    return {"cls": "int64", "txt": "str"}.get(name.rpartition(".")[2], "bytes")


class Members(Payload):
    def __init__(self, schema: Schema, extensions: Mapping[str, bytes], *, strict: bool) -> None:
        """`extensions` are by column, where they are known. If `strict`, one without a column is a fault."""
        self.schema, self._strict = schema, strict
        self._extensions = {name: extensions.get(name, name.encode()) for name in schema if name != KEY}
        for name, type_ in schema.items():
            if not isinstance(type_, Dense) or type_.shape:
                raise SchemaError(f'Column {name!r} holds one value in a row, and not {type_}. Read it as "bytes".')
            casting.check_cast("bytes", type_.dtype)

    def key(self) -> Any:
        return self._strict

    def decode(self, records: Records, positions: np.ndarray, columns: Sequence[str], all_faults: bool) -> Columns:
        uses = {name: _BYTES if self.schema[name].dtype in TEXT else _TRIMMED for name in columns}
        wanted = [(extension, uses.get(name, _IGNORED)) for name, extension in self._extensions.items()]
        decoded, faults = _native.decode_tar(records.for_native(positions), wanted, self._strict, all_faults)
        if faults:
            details = ((row, code, name_of(detail)[:300]) for row, _, code, detail in faults)
            raise BadRows(Fault(row, _MESSAGES[code].format(text, dtype_of(text))) for row, code, text in details)
        stored, results = dict(zip([KEY, *self._extensions], decoded)), {}
        for name in uses:
            try:
                column = from_parts(parts_of(stored[name], "bytes"))
                results[name] = casting.convert(column, Dense("bytes"), self.schema[name])
            except BadRows as bad:
                remedy = f" To keep what is stored, pass schema_overrides={{{name!r}: 'bytes'}}."
                raise bad.noting(remedy).in_column(name) from None
        return results
