"""From the Python values of one key to the column that a reader would have given."""

from __future__ import annotations

import contextlib
import datetime
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from feedframe.columns.declared import as_declared
from feedframe.columns.foreign import from_any
from feedframe.columns.parts import Column, Level, Parts, arrow_type, from_parts, to_parts
from feedframe.columns.rows import concat
from feedframe.errors import BadRows, DataError, SchemaError, reason_of
from feedframe.outputs.nests import is_sparse
from feedframe.schema import ColumnType, Dense, Ragged, Sparse, depth_of, item_of, kind_of, with_dtype

# By a column's kind: the Python types that need no look at their values, and the other kinds that may fit.
_PLAIN: dict[str, set[type]] = {"b": {bool}, "i": {int}, "u": {int}, "f": {float, int}, "U": {str}}
_PLAIN["S"] = {str, bytes, bytearray}
_FITTING = {"U": "US", "S": "US", "M": "MU", "m": "m", "c": "iufc", "b": "biuf"} | dict.fromkeys("iuf", "iuf")


class Key:
    """Its callers have NumPy raise on overflow."""

    def __init__(self, name: str, type_: ColumnType) -> None:
        self.name, self.type, self._item = name, type_, item_of(type_)
        self._kind, self.rank = kind_of(self._item.dtype), depth_of(type_) + len(self._item.shape)
        self._plain = _PLAIN.get(self._kind, set())
        self._arrow = arrow_type(self._item) if self._kind in "US" else None

    def of_one(self, value: Any, row: int | None = None) -> Column:
        """`row` is its place in a batch."""
        if value is None:
            return self._missing.copy() if isinstance(self._missing, np.ndarray) else self._missing
        if not self.rank:
            column = self._plainly((value,))
            return self._strictly([value], row) if column is None else column
        is_flat_list = self.rank == 1 and isinstance(self.type, Ragged) and type(value) is list
        if is_flat_list and (items := self._plainly(value)) is not None:
            return from_parts(Parts(items, (len(items),), None, [Level(np.array([0, len(items)]))]))
        if is_sparse(value):
            return self._strictly(value.reshape(1, -1), row)
        return self._strictly([np.asarray(value) if hasattr(value, "shape") else value], row)

    def of_all(self, values: Any) -> Column:
        if type(values) not in (list, tuple) or not values:
            return self._strictly(values)
        if not self.rank and (column := self._plainly(values)) is not None:
            return column
        # Among times, Arrow takes a number for one, and among floats a bool.
        if len(types := set(map(type, values))) == 1 or (self._kind not in "Mm" and bool not in types):
            with contextlib.suppress(DataError):
                return self._strictly(values)
        return concat([self.of_one(value, row) for row, value in enumerate(values)])

    @cached_property
    def _missing(self) -> Column:
        return self._strictly([None])

    def _plainly(self, items: Any) -> Column | None:
        if set(map(type, items)) <= self._plain:
            try:
                return np.array(items, self._item.dtype) if self._arrow is None else pa.array(items, self._arrow)
            except (ArithmeticError, ValueError):  # the slow way words the error
                pass
        return None

    def _strictly(self, values: Any, row: int | None = None) -> Column:
        try:
            return self._converted(values)
        except BadRows as bad:
            row, problem = bad.faults[0].row or row, bad.faults[0].message.partition(". ")[0].rstrip(".")
        except (SchemaError, DataError, TypeError, ValueError, ArithmeticError) as error:
            problem = reason_of(error).rpartition("cannot be used. ")[2]
        place = "" if row is None else f" in row {row}"
        raise DataError(f"The request's {self.name!r}{place} must be {self.type}. {problem}.")

    def _with_times(self, value: Any) -> Any:
        """Each time in these lists is read as it would be alone."""
        if not isinstance(value, list | tuple) and str(getattr(value, "dtype", "")) != "object":
            return value
        if len(value) and all(isinstance(item, str | datetime.date) for item in value):
            return list(Key(self.name, Dense(self._item.dtype)).of_all(list(value)))
        return [
            self._with_times([item])[0] if isinstance(item, str | datetime.date) else self._with_times(item)
            for item in value
        ]

    def _converted(self, values: Any) -> Column:
        if self._kind == "M" and self.rank:
            values = self._with_times(values)
        if isinstance(self.type, Ragged) and type(values) in (list, tuple):
            values = np.fromiter(values, object, len(values))  # or lists of one length would be taken for tensors
        column, found = from_any(values)
        if not len(column):
            return column
        parts = to_parts(column, found)
        if 0 not in parts.shape and (parts.known is None or parts.known.any()):
            self._check(found)
            if depth_of(found) > depth_of(self.type):  # tensors look like lists when one is missing
                values = column.cast(arrow_type(with_dtype(self.type, item_of(found).dtype)))
            elif self._kind == "M" and not self.rank:
                values = self._times(column, found)
        return as_declared(values, self.type, len(column), "", self.name, True)

    def _check(self, found: ColumnType) -> None:
        """A reader may reshape, and take text for numbers. A request that needs that is more likely wrong."""
        item = item_of(found)
        if (
            kind_of(item.dtype) not in _FITTING[self._kind]
            or depth_of(found) + len(item.shape) != self.rank
            or any(given != wanted for given, wanted in zip(item.shape[::-1], self._item.shape[::-1]))
            or isinstance(found, Sparse) != isinstance(self.type, Sparse)
        ):
            raise SchemaError(f"It is {found}")

    def _times(self, column: Column, found: ColumnType) -> Column:
        """In UTC, and without digits that are finer than the column's unit."""
        import pyarrow.compute as pc

        unit, digits = ("ns", 9) if "ns" in self._item.dtype else ("us", 6)
        for zone in ("UTC", None) if found == Dense("str") else ():
            with contextlib.suppress(pa.ArrowException):
                text = pc.replace_substring_regex(column, rf"(\.\d{{{digits}}})\d+", r"\1")
                column, found = from_any(text.cast(pa.timestamp(unit, zone)))
                break
        if found.dtype == "str" or np.can_cast(found.dtype, self._item.dtype):
            return column
        return from_parts((parts := to_parts(column, found)).holding(parts.values.astype(self._item.dtype)))
