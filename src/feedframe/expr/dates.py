"""The functions under `.dt`. Every division rounds down, so that times before 1970 need no case of their own."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from typing import Generic, Self

import numpy as np

from feedframe.columns import casting
from feedframe.columns.parts import Parts, both_known
from feedframe.errors import SchemaError
from feedframe.expr.tree import Kernel, N, Node
from feedframe.schema import ColumnType, item_of, kind_of, with_dtype

_SECOND = 10**9
_DAY = 86400 * _SECOND
_NANOSECONDS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": _SECOND, "m": 60 * _SECOND, "h": 3600 * _SECOND, "d": _DAY}
_NANOSECONDS |= {"w": 7 * _DAY}
_MONTHS = {"mo": 1, "q": 3, "y": 12}
_FIRST_MONDAY = 4  # in days since 1970
_INTERVAL = re.compile(f"([1-9][0-9]{{0,5}})({'|'.join([*_NANOSECONDS, *_MONTHS])})")


def _months(days: np.ndarray) -> np.ndarray:
    return days.view("datetime64[D]").astype("datetime64[M]").view(np.int64)


def _first_days(months: np.ndarray) -> np.ndarray:
    return months.view("datetime64[M]").astype("datetime64[D]").view(np.int64)


# For each field, the unit in which times since 1970 are counted, and how it follows from that count.
_FIELDS: dict[str, tuple[str, Callable[[np.ndarray], np.ndarray]]] = {
    "year": ("d", lambda days: _months(days) // 12 + 1970),
    "month": ("d", lambda days: _months(days) % 12 + 1),
    "day": ("d", lambda days: days - _first_days(_months(days)) + 1),
    "weekday": ("d", lambda days: (days - _FIRST_MONDAY) % 7),
    "hour": ("h", lambda hours: hours % 24),
    "minute": ("m", lambda minutes: minutes % 60),
    "second": ("s", lambda seconds: seconds % 60),
}


def _tick(type_: ColumnType) -> int:
    """The column's unit, in nanoseconds."""
    dtype = item_of(type_).dtype
    if kind_of(dtype) != "M":
        hint = ' Use .cast("datetime64[s]") first, or the unit that it has.' if kind_of(dtype) in "iUS" else ""
        raise SchemaError(f"this needs dates or times, not {type_}.{hint}")
    return _NANOSECONDS[np.datetime_data(dtype)[0].lower()]


def _ticks(parts: Parts) -> tuple[np.ndarray, np.ndarray | None]:
    missing = np.isnat(parts.values)
    return parts.values.view(np.int64), both_known(parts.known, ~missing) if missing.any() else parts.known


def bind_field(type_: ColumnType, *, field: str) -> tuple[ColumnType, Kernel]:
    unit, compute = _FIELDS[field]
    per_unit = _NANOSECONDS[unit] // _tick(type_)  # 0 for the time of day of a date, which is midnight

    def kernel(parts: Parts) -> Parts:
        ticks, known = _ticks(parts)
        return Parts.of(compute(ticks // per_unit) if per_unit else np.zeros_like(ticks), known, parts.levels)

    return with_dtype(type_, "int64"), kernel


def _interval(every: str) -> tuple[int, str]:
    if not (match := isinstance(every, str) and _INTERVAL.fullmatch(every)):
        units = ", ".join([*_NANOSECONDS, *_MONTHS])
        raise SchemaError(f'every is a count below a million and a unit ({units}), such as "15m", not {every!r}.')
    return int(match[1]), match[2]


def bind_truncate(type_: ColumnType, *, every: str) -> tuple[ColumnType, Kernel]:
    (count, unit), tick, dtype = _interval(every), _tick(type_), item_of(type_).dtype
    length = count * (_MONTHS[unit] * 366 * _DAY // 12 if unit in _MONTHS else _NANOSECONDS[unit])
    if length // tick >= 2**62 or (unit not in _MONTHS and length % tick and tick % length):
        raise SchemaError(f"{dtype} cannot count intervals of {every}. Cast it to another unit first.")
    per_day = _DAY // tick

    def floor(ticks: np.ndarray) -> np.ndarray:
        if unit in _MONTHS:
            months = _months(ticks // per_day)
            return _first_days(months - months % (count * _MONTHS[unit])) * per_day
        if unit == "w":
            days = ticks // per_day
            return (days - (days - _FIRST_MONDAY) % (7 * count)) * per_day
        return ticks - ticks % max(length // tick, 1)

    def kernel(parts: Parts) -> Parts:
        ticks, known = _ticks(parts)
        floors, given = floor(ticks), Parts.of(parts.values, known, parts.levels)
        casting.refuse_values(given, floors > ticks, f"is in an interval that starts too early for {dtype}.")
        return given.holding(floors.view(dtype))

    return with_dtype(type_, dtype), kernel


class Dates(Generic[N]):
    """The functions under `expression.dt`. Fields are int64. A null gives a null, and a list gives a list.

    Columns have no time zone: a time that was stored with one is held in UTC, and so its fields are those of UTC.

    >>> ff.from_arrays({"x": np.array(["1969-07-20T20:17"], "M8[s]")}).select(y=ff.col("x").dt.hour()).collect()
    {'y': array([20])}
    """

    def __init__(self, expression: N) -> None:
        self._expression = expression

    def _field(self, field: str) -> N:
        return self._expression._call(f"dt.{field}", partial(bind_field, field=field))

    def year(self) -> N:
        """The year, in the Gregorian calendar even before there was one.

        >>> ff.from_arrays({"x": np.array(["1969-07-20"], "M8[D]")}).select(y=ff.col("x").dt.year()).collect()
        {'y': array([1969])}
        """
        return self._field("year")

    def month(self) -> N:
        """The month, from 1 to 12.

        >>> ff.from_arrays({"x": np.array(["1969-07-20"], "M8[D]")}).select(y=ff.col("x").dt.month()).collect()
        {'y': array([7])}
        """
        return self._field("month")

    def day(self) -> N:
        """The day of the month, from 1.

        >>> ff.from_arrays({"x": np.array(["1969-07-20"], "M8[D]")}).select(y=ff.col("x").dt.day()).collect()
        {'y': array([20])}
        """
        return self._field("day")

    def weekday(self) -> N:
        """From 0 for Monday to 6 for Sunday, as in Python and pandas.

        >>> ff.from_arrays({"x": np.array(["1969-07-20"], "M8[D]")}).select(y=ff.col("x").dt.weekday()).collect()
        {'y': array([6])}
        """
        return self._field("weekday")

    def hour(self) -> N:
        """From 0 to 23. A date gives 0.

        >>> ff.from_arrays({"x": np.array(["1969-07-20T20:17:40"], "M8[s]")}).select(y=ff.col("x").dt.hour()).collect()
        {'y': array([20])}
        """
        return self._field("hour")

    def minute(self) -> N:
        """From 0 to 59. A date gives 0.

        >>> frame = ff.from_arrays({"x": np.array(["1969-07-20T20:17:40"], "M8[s]")})
        >>> frame.select(y=ff.col("x").dt.minute()).collect()
        {'y': array([17])}
        """
        return self._field("minute")

    def second(self) -> N:
        """The whole seconds, from 0 to 59. A date gives 0.

        >>> frame = ff.from_arrays({"x": np.array(["1969-07-20T20:17:40.9"], "M8[ms]")})
        >>> frame.select(y=ff.col("x").dt.second()).collect()
        {'y': array([40])}
        """
        return self._field("second")

    def truncate(self, every: str) -> N:
        """The start of the interval that the time is in, with the same dtype.

        every: a count and a unit, such as "15m". The units are ns, us, ms, s, m (minutes), h, d, w, mo, q and y.

        Intervals are counted from the start of 1970, and weeks from its first Monday.

        >>> frame = ff.from_arrays({"x": np.array(["1969-07-20T20:17:40"], "M8[s]")})
        >>> frame.select(a=ff.col("x").dt.truncate("15m"), b=ff.col("x").dt.truncate("1w"))
        a                    b
        datetime64[s]        datetime64[s]
        1969-07-20T20:15:00  1969-07-14T00:00:00
        """
        _interval(every)
        return self._expression._call("dt.truncate", bind_truncate, every=str(every))


class HasDates(Node):
    @property
    def dt(self) -> Dates[Self]:
        """Functions of dates and times. One that was stored with a time zone is held in UTC. A null gives a null.

        >>> ff.from_arrays({"x": np.array(["2024-02-29"], "M8[D]")}).select(y=ff.col("x").dt.month()).collect()
        {'y': array([2])}
        """
        return Dates(self)
