"""Dates and times, as people spell them. Times with a zone become UTC."""

from __future__ import annotations

import datetime
import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from feedframe.columns import casting
from feedframe.columns.parts import Parts, to_parts
from feedframe.schema import Dense

_MONTHS = "january february march april may june july august september october november december".split()
_MONTH_NAME = "|".join([*_MONTHS, "sept", *(month[:3] for month in _MONTHS)])
_DAY = r"(?P<day>\d{1,2})(?:st|nd|rd|th)?"
_TIME = (
    r"(?:(?:t|,? +)(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,9}))?)?"
    r" ?(?P<half>[ap]m)? ?(?:z|utc|gmt)?(?:(?P<sign>[-+])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)?)?"
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_DATES = {
    "year first": r"(?P<year>\d{4})[-/.](?P<month>\d{1,2})[-/.](?P<day>\d{1,2})",
    "day first": r"(?P<day>\d{1,2})[-/.](?P<month>\d{1,2})[-/.](?P<year>\d{4})",
    "month first": r"(?P<month>\d{1,2})[-/.](?P<day>\d{1,2})[-/.](?P<year>\d{4})",
    "day, named month": rf"{_WEEKDAY}{_DAY}\.?[- /](?P<month>{_MONTH_NAME})\.?,?[- /](?P<year>\d{{4}})",
    "named month, day": rf"{_WEEKDAY}(?P<month>{_MONTH_NAME})\.?[- ]{_DAY},?[- ](?P<year>\d{{4}})",
}
PATTERNS = {spelling: f"(?i)^ *{date}{_TIME} *$" for spelling, date in _DATES.items()}
TWO_DIGIT_YEAR = re.compile(
    rf"(?i) *(?:\d\d?/\d\d?/|\d\d-\d\d-|\d\d\.\d\d\.|\d\d?[- ](?:{_MONTH_NAME})[- ])\d\d{_TIME} *"
)
_CLOCKS = ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%H:%M:%S%z", "%I:%M %p", "%I:%M:%S %p", "%I:%M%p")


class Dates(NamedTuple):
    """How a column's dates are written: in any of these PATTERNS, or in a strptime format."""

    spellings: tuple[str, ...]
    format: str | None = None


def _numbers(text: pa.Array) -> np.ndarray:
    import pyarrow.compute as pc

    return to_parts(pc.utf8_lpad(text.fill_null(""), 1, "0").cast(pa.int64()), Dense("int64")).values


def _is(text: pa.Array, word: str) -> np.ndarray:
    import pyarrow.compute as pc

    return to_parts(pc.equal(pc.utf8_lower(text), word).fill_null(False), Dense(bool)).values


def read_spelling(text: pa.Array, spelling: str, unit: str) -> np.ndarray:
    """datetime64 in "us" or "ns", with NaT for what is not such a date."""
    import pyarrow.compute as pc

    match = pc.extract_regex(text, PATTERNS[spelling])
    fields = dict(zip([field.name for field in match.type], match.flatten()))
    if "named" in spelling:
        short = pc.utf8_slice_codeunits(pc.utf8_lower(fields["month"]), 0, 3)
        fields["month"] = pc.add(pc.index_in(short, pa.array([month[:3] for month in _MONTHS])), 1).cast(pa.string())
    fields["fraction"] = pc.utf8_rpad(fields["fraction"], 9, "0")
    year, month, day, hour, minute, second, nanos, zone_hour, zone_minute = (
        _numbers(fields[name])
        for name in ("year", "month", "day", "hour", "minute", "second", "fraction", "zone_hour", "zone_minute")
    )
    morning, evening = _is(fields["half"], "am"), _is(fields["half"], "pm")
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + (day - 1)
    sound = (month >= 1) & (month <= 12) & (days.astype(months.dtype) == months)
    sound &= nanos % 1000 == 0 if unit == "us" else (year > 1677) & (year < 2262)
    sound &= (hour < np.where(morning | evening, 13, 24)) & (minute < 60) & (second < 60)
    hour = np.where(morning | evening, hour % 12 + 12 * evening, hour)
    minutes = hour * 60 + minute - np.where(_is(fields["sign"], "-"), -1, 1) * (zone_hour * 60 + zone_minute)
    moments = days + ((minutes * 60 + second) * 10**9 + nanos).astype("m8[ns]").astype(f"m8[{unit}]")
    return np.where(sound, moments, np.datetime64("NaT"))


def read_dates(text: pa.Array, dates: Dates, unit: str = "us") -> np.ndarray:
    """datetime64, with NaT for what does not fit."""
    import pyarrow.compute as pc

    if dates.format is not None:
        return _read_format(text, dates.format)
    if "year first" in dates.spellings:
        try:  # ISO 8601 without a zone, which Arrow reads quickly
            return pc.cast(text, pa.timestamp(unit)).to_numpy(zero_copy_only=False, writable=True)
        except pa.ArrowInvalid:
            pass
    moments = np.full(len(text), "NaT", f"datetime64[{unit}]")
    for spelling in dates.spellings:
        if np.isnat(moments).sum() > text.null_count:
            moments = np.where(np.isnat(moments), read_spelling(text, spelling, unit), moments)
    return moments


def _read_format(text: pa.Array, format_: str) -> np.ndarray:
    """With Python's strptime, once for each distinct value: Arrow's lets 30 February pass."""

    def moment(value: str) -> datetime.datetime | None:
        try:
            parsed = datetime.datetime.strptime(value.strip(), format_)
        except (ValueError, re.error):
            return None
        return parsed.astimezone(datetime.UTC).replace(tzinfo=None) if parsed.tzinfo else parsed

    coded = text.dictionary_encode()
    moments = np.array([*map(moment, coded.dictionary.to_pylist()), None], "datetime64[us]")
    return moments[coded.indices.fill_null(-1).to_numpy()]


def short_year_formats(text: pa.Array) -> list[str]:
    """The strptime formats that read values like TWO_DIGIT_YEAR."""
    first = text[0].as_py().strip()
    mark = next(character for character in first if character in "-/. ")
    orders = ("%m %d %y", "%d %m %y", "%y %m %d", "%d %b %y", "%d %B %y")
    times = ["", *(gap + clock for gap in (" ", ", ", "T") for clock in _CLOCKS)]
    formats = [order.replace(" ", mark) + time for order in orders for time in times]
    distinct = text.unique()
    for values in (distinct[:1], distinct[:: 1 + len(distinct) // 5000]):  # strptime is slow
        formats = [each for each in formats if not np.isnat(_read_format(values, each)).any()]
    return formats


def parse_column(parts: Parts, dates: Dates, dtype: str, null_words: tuple[str, ...]) -> Parts:
    """Text as `dtype`. Raises BadRows."""
    import pyarrow.compute as pc

    text = casting.flat_arrow(parts)
    missing = to_parts(pc.is_in(text, pa.array([None, "", *null_words], text.type)), Dense(bool)).values
    parts = Parts(text, parts.shape, ~missing)
    moments = read_dates(casting.flat_arrow(parts), dates, "ns" if dtype == "datetime64[ns]" else "us")
    remedy = 'Pass dayfirst= or date_format=, or read the column as "str" with schema_overrides=.'
    casting.refuse_values(parts, np.isnat(moments), f"is not a date like the others. {remedy}")
    result = moments.astype(dtype)
    changed = result.astype(moments.dtype) != moments
    casting.refuse_values(parts, changed, f'does not fit {dtype}. Read it as "datetime64[us]" with schema_overrides=.')
    return parts.holding(result)
