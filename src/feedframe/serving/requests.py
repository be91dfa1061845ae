"""From a request's Python values to the columns that a reader would have given."""

from __future__ import annotations

import contextlib
import difflib
import re
import sys
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from feedframe.columns.declared import as_declared
from feedframe.columns.foreign import from_any
from feedframe.columns.parts import Column, Columns, Level, Parts, arrow_type, from_parts, to_parts
from feedframe.columns.ragged import RaggedArray
from feedframe.columns.rows import concat
from feedframe.errors import BadRows, DataError, SchemaError, reason_of
from feedframe.schema import ColumnType, Dense, Ragged, Schema, Sparse, depth_of, item_of, kind_of, with_dtype

# By a column's kind: the Python types that need no look at their values, and the other kinds that may fit.
_PLAIN: dict[str, set[type]] = {"b": {bool}, "i": {int}, "u": {int}, "f": {float, int}, "U": {str}, "S": {str, bytes}}
_FITTING = {"U": "US", "S": "US", "M": "MU", "m": "m", "c": "iufc"} | dict.fromkeys("biuf", "biuf")
_SCALARS = {bool, int, float, str, bytes, type(None)}
_ABSENT = object()


class Request(NamedTuple):
    columns: Columns
    rows: int
    is_batch: bool


def _is_sparse(value: Any) -> bool:
    return (sparse := sys.modules.get("scipy.sparse")) is not None and sparse.issparse(value)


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
            return len(value.shape) if _is_sparse(value) else np.ndim(value)
        return value.ndim - 1 + _rank(list(np.ravel(value)), most)
    return 1 + (0 if set(map(type, value)) <= _SCALARS else max(_rank(item, most - 1) for item in value))


def _found(request: Any, name: str) -> Any:
    """As the JSON reader names what is inside objects."""
    if request is None:
        return None
    if isinstance(request, list):
        items = [_found(item, name) for item in request if item is None or isinstance(item, Mapping)]
        return _ABSENT if len(items) < len(request) or any(item is _ABSENT for item in items) else items
    if not isinstance(request, Mapping):
        return _ABSENT
    if name in request:
        return request[name]
    inner = (
        _found(request[head], name[m.end() :])
        for m in re.finditer("[./]", name)
        if (head := name[: m.start()]) in request
    )
    return next((value for value in inner if value is not _ABSENT), _ABSENT)


class _Key:
    def __init__(self, name: str, type_: ColumnType) -> None:
        self.name, self.type, self._item = name, type_, item_of(type_)
        self._kind, self.rank = kind_of(self._item.dtype), depth_of(type_) + len(self._item.shape)
        self._plain = _PLAIN.get(self._kind, set())
        self._arrow = arrow_type(self._item) if self._kind in "US" else None

    def value_in(self, request: Mapping[str, Any]) -> Any:
        if self.name in request:
            return request[self.name]
        if (value := _found(request, self.name)) is not _ABSENT:
            return value
        if getattr(self.type, "default", None) is not None:
            return _ABSENT
        close = difflib.get_close_matches(self.name, [key for key in request if isinstance(key, str)], 1, 0.8)
        raise DataError(
            f"The request has no key {self.name!r}{f', but has {close[0]!r}' if close else ''}. For a missing value, "
            "pass None. If requests never have it, as with a label, drop its columns before transform()."
        )

    def _plainly(self, items: Any) -> Column | None:
        if set(map(type, items)) <= self._plain:
            try:
                return np.array(items, self._item.dtype) if self._arrow is None else pa.array(items, self._arrow)
            except (ArithmeticError, ValueError):  # the slow way words the error
                pass
        return None

    @cached_property
    def _missing(self) -> Column:
        return self.of_all([None])

    def of_one(self, value: Any) -> Column:
        if value is None or value is _ABSENT:
            return self._missing.copy() if isinstance(self._missing, np.ndarray) else self._missing
        if not self.rank:
            return self.of_all((value,))
        if self.rank == 1 and isinstance(self.type, Ragged) and type(value) is list:  # noqa: SIM102
            if (items := self._plainly(value)) is not None:
                return from_parts(Parts(items, (len(items),), None, [Level(np.array([0, len(items)]))]))
        if _is_sparse(value):
            return self.of_all(value.reshape(1, -1))
        return self.of_all([np.asarray(value) if hasattr(value, "shape") else value])

    def of_all(self, values: Any) -> Column:
        if not self.rank and type(values) in (list, tuple) and (column := self._plainly(values)) is not None:
            return column
        try:
            return self._converted(values)
        except BadRows as bad:
            row, problem, _, _ = bad.faults[0]
            problem = f"In row {row}, {problem}" if row else problem
        except (SchemaError, DataError, TypeError, ValueError, ArithmeticError) as error:
            problem = reason_of(error).rpartition("cannot be used. ")[2] + "."
        raise DataError(f"The request's {self.name!r} must be {self.type}. {problem}")

    def _converted(self, values: Any) -> Column:
        if self._kind in "Mm" and not self.rank and type(values) in (list, tuple) and len(set(map(type, values))) > 1:
            return concat([self.of_one(value) for value in values])  # or Arrow takes a number among them for a time
        column, found = from_any(values)
        if not len(column):
            return column
        parts = to_parts(column, found)
        if 0 not in parts.shape and (parts.known is None or parts.known.any()):
            values = self._checked(values, column, found)
        return as_declared(values, self.type, len(column), "", self.name, True)

    def _checked(self, values: Any, column: Column, found: ColumnType) -> Any:
        """A reader may reshape, and take text for numbers. A request that needs that is more likely wrong."""
        item = item_of(found)
        if (
            kind_of(item.dtype) not in _FITTING[self._kind]
            or depth_of(found) + len(item.shape) != self.rank
            or any(given != wanted for given, wanted in zip(item.shape[::-1], self._item.shape[::-1]))
            or isinstance(found, Sparse) != isinstance(self.type, Sparse)
        ):
            raise SchemaError(f"It is {found}")
        if depth_of(found) > depth_of(self.type):  # tensors look like lists when one is missing
            return column.cast(arrow_type(with_dtype(self.type, item.dtype)))
        if self._kind == "M" and found == Dense("str"):
            with contextlib.suppress(pa.ArrowException):  # times with an offset, which columns hold in UTC
                return column.cast(pa.timestamp("ns" if "ns" in self._item.dtype else "us", "UTC"))
        return values


class Intake:
    def __init__(self, inputs: Schema) -> None:
        self._keys = [_Key(name, type_) for name, type_ in inputs.items()]

    def __call__(self, request: Any) -> Request:
        with np.errstate(over="raise"):
            if isinstance(request, list | tuple) and all(isinstance(each, Mapping) for each in request):
                return self._of_requests(request)
            if hasattr(request, "columns") and not isinstance(request, Mapping):
                request = {name: request[name] for name in getattr(request, "column_names", request.columns)}
            if not isinstance(request, Mapping):
                raise DataError(f"A transform takes a dict, a list of them or a table, not a {type(request).__name__}.")
            values = [key.value_in(request) for key in self._keys]
            for key, value in zip(self._keys, values):
                if type(value) not in _SCALARS and _rank(value, key.rank + 1) > key.rank:
                    return self._of_columns(values, key)
            return Request({key.name: key.of_one(value) for key, value in zip(self._keys, values)}, 1, False)

    def _of_requests(self, requests: Sequence[Mapping[str, Any]]) -> Request:
        columns = {}
        for key in self._keys:
            values = [key.value_in(request) for request in requests]
            columns[key.name] = key.of_all([None if value is _ABSENT else value for value in values])
        return Request(columns, len(requests), True)

    def _of_columns(self, values: Sequence[Any], deep: _Key) -> Request:
        """`deep` is a key with a value for each row."""

        def length(value: Any) -> int | None:
            return None if not _rank(value, 1) else value.shape[0] if _is_sparse(value) else len(value)

        rows, columns = length(values[self._keys.index(deep)]) or 0, {}
        for key, value in zip(self._keys, values):
            if value is not _ABSENT and length(value) != rows:
                raise DataError(
                    f"The request's {deep.name!r} is a batch of {rows:,} values of {deep.type}, but {key.name!r} is "
                    "not as long. Give each key one value, or one for each row."
                )
            columns[key.name] = key.of_all([None] * rows if value is _ABSENT else value)
        return Request(columns, rows, True)
