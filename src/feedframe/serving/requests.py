"""Finding the keys' values in a request, and telling one from a batch."""

from __future__ import annotations

import difflib
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from feedframe.columns.parts import Columns
from feedframe.columns.ragged import RaggedArray
from feedframe.errors import DataError
from feedframe.outputs.nests import is_sparse
from feedframe.schema import Schema, Unsupported
from feedframe.serving.values import Key
from feedframe.sources import in_memory

_SCALARS = {bool, int, float, str, bytes, bytearray, type(None)}
_ABSENT = object()


class Request(NamedTuple):
    columns: Columns
    rows: int
    is_batch: bool


def _rank(value: Any, most: int) -> int:
    """Its axes and levels of lists, counted up to `most`."""
    if type(value) in _SCALARS or not most:
        return 0
    if isinstance(value, RaggedArray):
        return 1 + _rank(value.values, most - 1)
    if isinstance(value, pa.Array | pa.ChunkedArray):
        value = value.drop_null()[:1].to_pylist()
    if not isinstance(value, list | tuple):
        if not hasattr(value, "shape") or str(getattr(value, "dtype", "")) != "object":
            return len(value.shape) if is_sparse(value) else np.ndim(value)
        return value.ndim - 1 + _rank(list(np.ravel(value)), most)
    return 1 + (0 if set(map(type, value)) <= _SCALARS else max(_rank(item, most - 1) for item in value))


def _nested(request: Mapping[str, Any], name: str, key: str) -> Any:
    """As the JSON reader names what is inside objects. To it, a member that an object lacks is null."""

    def member(parent: Any, name: str) -> Any:
        if isinstance(parent, list | tuple | np.ndarray):
            return [member(each, name) for each in parent]
        if parent is None:
            return None
        if not isinstance(parent, Mapping):
            raise DataError(f"The request's {key!r} must be inside an object, not a {type(parent).__name__}.")
        value = parent[name] if name in parent else _nested(parent, name, key)
        return None if value is _ABSENT else value

    heads = [mark for mark in re.finditer("[./]", name) if name[: mark.start()] in request]
    return member(request[name[: heads[-1].start()]], name[heads[-1].end() :]) if heads else _ABSENT


def _value(request: Mapping[str, Any], key: Key, row: int | None = None, absent: Any = None) -> Any:
    """`absent` is for a key that has a default."""
    value = request[key.name] if key.name in request else _nested(request, key.name, key.name)
    if value is not _ABSENT:
        return value
    if getattr(key.type, "default", None) is not None:
        return absent
    close = difflib.get_close_matches(key.name, [name for name in request if isinstance(name, str)], 1, 0.8)
    raise DataError(
        f"The request has no key {key.name!r}{'' if row is None else f' in row {row}'}"
        f"{f', but has {close[0]!r}' if close else ''}. For a missing value, pass None. If requests never have it, as "
        "with a label, drop its columns before transform()."
    )


class Intake:
    def __init__(self, inputs: Schema) -> None:
        self._keys = [Key(name, type_) for name, type_ in inputs.items()]

    def __call__(self, request: Any) -> Request:
        with np.errstate(over="raise"):
            if not isinstance(request, Mapping):
                return self._of_list(request) if isinstance(request, list | tuple) else self._of_table(request)
            values = [_value(request, key) for key in self._keys]
            for key, value in zip(self._keys, values):
                if type(value) not in _SCALARS and _rank(value, key.rank + 1) > key.rank:
                    return self._of_columns(request, _length(value), key.name)
            return Request({key.name: key.of_one(value) for key, value in zip(self._keys, values)}, 1, False)

    def _of_list(self, requests: Sequence[Any]) -> Request:
        for row, each in enumerate(requests):
            if not isinstance(each, Mapping):
                raise DataError(f"Each request in a list is a dict, but row {row} is a {type(each).__name__}.")
        columns = {k.name: k.of_all([_value(each, k, row) for row, each in enumerate(requests)]) for k in self._keys}
        return Request(columns, len(requests), True)

    def _of_table(self, table: Any) -> Request:
        if not hasattr(table, "iloc") and not hasattr(table, "__arrow_c_stream__"):
            raise DataError(f"A transform takes a dict, a list of them or a table, not a {type(table).__name__}.")
        source = in_memory.of_table(table)
        usable = [name for name, type_ in source.schema.items() if not isinstance(type_, Unsupported)]
        columns = source.fetch(np.arange(source.count), [key.name for key in self._keys if key.name in usable])
        if hasattr(table, "iloc"):  # which holds objects as dicts
            columns |= {name: table[name].tolist() for name in source.schema if name not in usable and name in table}
        return self._of_columns(dict.fromkeys(usable) | columns, source.count, "")

    def _of_columns(self, request: Mapping[str, Any], rows: int, batched: str) -> Request:
        """`batched` is a key that has a value for each row."""
        columns = {}
        for key in self._keys:
            values = _value(request, key, absent=[None] * rows)
            if not _rank(values, 1) or _length(values) != rows:
                raise DataError(
                    f"The request's {batched!r} is a batch of {rows:,} values, but {key.name!r} is not as long. Give "
                    "each key one value, or one for each row."
                )
            columns[key.name] = key.of_all(values)
        return Request(columns, rows, True)


def _length(values: Any) -> int:
    return values.shape[0] if is_sparse(values) else len(values)
