"""The types of CSV columns, from a sample. What could be read in two ways is text, with a warning."""

from __future__ import annotations

import datetime
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from feedframe.columns.parts import text_buffers
from feedframe.errors import listing, no_such_column, warn
from feedframe.formats.csv import dates
from feedframe.formats.csv.container import CsvFiles
from feedframe.formats.csv.fields import INTEGER, REAL, WORD, ZERO_PADDED, SampledColumn
from feedframe.formats.csv.layout import Layout
from feedframe.formats.csv.options import Options
from feedframe.formats.csv.payload import CsvFields
from feedframe.formats.csv.sample import Sample
from feedframe.io.files import File
from feedframe.schema import Dense, Schema, kind_of, noted
from feedframe.sources.records import RecordSource

_MOST_DOUBTS = 10  # in the warning


def _settle_decimal_mark(columns: Sequence[SampledColumn], delimiters: set[int]) -> bool:
    """Whether the files have decimal commas. 1,234 and 1.234 could each be a thousand or one and a bit."""
    grouped, semicolons = r"^ *[-+]?[1-9]\d{0,2}[.,]\d{3} *$", ord(";") in delimiters
    commas = [
        column
        for column in columns
        if column.counts[WORD] and not column.counts[REAL] and "," in column.first(WORD)[1]
        and column.matches(r"^ *[-+]?\d*,\d+([eE][-+]?\d+)? *$", WORD).all()
    ]  # fmt: skip
    points = [c for c in columns if c.counts[REAL] and not c.counts[WORD] and (commas or semicolons)]
    points = [column for column in points if column.matches(r"\.", REAL).any()]
    sure_of_commas = any(not column.matches(grouped, WORD).all() for column in commas)
    if ord(",") in delimiters:  # where "4,17" may as well be a list
        sure_of_commas &= any(c.declared or c.matches(r"^ *[-,]|,0\d", WORD).any() for c in commas)
    sure_of_points = any(not column.matches(grouped, REAL).all() for column in points)
    decimal_comma = sure_of_commas and not sure_of_points
    for column in () if decimal_comma else commas:
        row, text = column.first(WORD)
        column.doubt(row, f"the mark in {text!r} could be a decimal mark or not", column.for_marks())
    for column in points if not sure_of_points and (semicolons or decimal_comma) else ():
        row, text = column.first(REAL)
        remedy = "For a decimal point, pass decimal_comma=False; for a thousands mark, thousands='.'"
        column.doubt(row, f"the point in {text!r} could be a decimal point or a thousands mark", remedy)
    return decimal_comma


def _numbers_are_dates(text: pa.Array, format_: str) -> bool:
    """Whether they are as long as the format writes them. A year alone, though, could be any number."""
    length = len(datetime.datetime(2001, 11, 21, 10).strftime(format_))
    return format_.count("%") > 1 and bool((np.diff(text_buffers(text)[1]) == length).all())


def _date_spellings(column: SampledColumn, options: Options) -> tuple[list[dates.Dates], str]:
    """The ways in which all of the column reads as dates, and its dtype."""
    declared = column.declared
    rows, text = column.of_class(INTEGER, ZERO_PADDED, REAL, WORD)
    orders = {True: ["day first"], False: ["month first"], None: ["day first", "month first"]}[options.dayfirst]
    plain = tuple(spelling for spelling in dates.PATTERNS if spelling not in ("day first", "month first"))
    if not len(rows):
        return [dates.Dates(plain, options.date_format)] if declared else [], ""
    firsts, custom = [value.strip() for value in text[:5].to_pylist()], dates.Dates((), options.date_format)
    if custom.format and not (declared or column.counts[WORD] or _numbers_are_dates(text, custom.format)):
        return [], ""
    candidates = [dates.Dates((plain[0], order, *plain[1:])) for order in orders]
    if custom.format and not np.isnat(dates.read_dates(text[:5], custom)).all():
        candidates = [custom]
    elif not declared and not any(re.match(pattern, value) for pattern in dates.PATTERNS.values() for value in firsts):
        if all(map(dates.TWO_DIGIT_YEAR.fullmatch, firsts)):
            ways = " or ".join(f"date_format={each!r}" for each in dates.short_year_formats(text))
            remedy = f"For dates from 1969 to 2068, pass {ways}" if ways else "No usual date_format= reads them all"
            column.doubt(rows[0], f"{firsts[0]!r} has a two-digit year", remedy)
        return [], ""
    unit = "ns" if column.matches(r"\d[.,]\d{6}0*[1-9]", WORD).any() else "us"
    readings = [dates.read_dates(text, candidate, unit) for candidate in candidates]
    failures = [np.flatnonzero(np.isnat(reading)) for reading in readings]
    fewest = min(failures, key=len)
    if len(fewest) and not declared:
        if 2 * len(fewest) <= len(rows) or options.dayfirst is not None:
            remedy = column.if_missing(text.take(fewest), "For another spelling, pass dayfirst= or date_format=")
            column.doubt(rows[fewest[0]], f"found {text[fewest[0]].as_py()!r} in a column of dates", remedy)
        return [], ""
    fitting = [candidate for candidate, failed in zip(candidates, failures) if len(failed) == len(fewest)]
    if len(fitting) > 1 and not (column.matches(dates.PATTERNS["day first"], WORD)).any():
        fitting = [dates.Dates(plain)]  # no such date is in the sample, so a later one will be an error
    timed = column.matches(r"\d:\d\d", WORD).any() or re.search("%[HIMSf]", fitting[0].format or "")
    return fitting, f"datetime64[{unit if timed else 'D'}]"


def _date_mark(column: SampledColumn) -> str:
    """The slash, point or dash in its first date."""
    found = re.search(r"[-/.]", column.first(WORD)[1]) if column.counts[WORD] else None
    return found[0] if found else ""


def _settle_dates(columns: Sequence[SampledColumn], options: Options) -> dict[str, tuple[dates.Dates, str]]:
    """By name, the spelling and the dtype. A column that shows whether the day is first settles it for its likes."""
    found = {}
    for column in columns:
        if not column.doubted and (column.declared or column.counts[WORD] or (options.date_format and column.present)):
            fitting, dtype = _date_spellings(column, options)
            if fitting:
                found[column] = fitting, dtype
    settled = {(fitting[0], _date_mark(column)) for column, (fitting, _) in found.items() if len(fitting) == 1}
    results = {}
    for column, (fitting, dtype) in found.items():
        if len(fitting) > 1:
            fitting = [each for each in fitting if (each, _date_mark(column)) in settled]
        if len(fitting) == 1:
            results[column.name] = fitting[0], dtype
        else:
            row, text = column.first(WORD)
            remedy = "For dates, pass dayfirst=True or dayfirst=False"
            column.doubt(row, f"{text!r} could have its day or its month first", remedy)
    return results


def infer_source(
    files: Sequence[File], layouts: Sequence[Layout], options: Options, skips: bool, given: Schema, *, complete: bool
) -> RecordSource:
    """`given` holds some of the types or, if `complete`, all that are wanted."""
    stored = dict.fromkeys(name for names in dict.fromkeys(layout.names for layout in layouts) for name in names)
    for name, type_ in given.items():
        if name not in stored and stored and getattr(type_, "default", None) is None:
            raise no_such_column(name, stored)
    names = list(given if complete else {**stored, **given})
    CsvFields(container := CsvFiles(files, layouts, options), given, {}, ())  # refuses types that no field can hold
    untyped = [name for name in names if name not in given or kind_of(given[name].dtype) in "fM"]
    sample = Sample(container, untyped, skips)
    if options.skip_empty_rows is None and sample.empty_row:
        remedy = (
            "To keep them as rows of missing values, pass skip_empty_rows=False; to silence this, skip_empty_rows=True."
        )
        warn(f"{sample.empty_row} has nothing but delimiters, and such lines are left out. {remedy}")
    columns = [SampledColumn(sample, name, options, skips, name in given) for name in untyped]
    for column in columns:
        if column.counts[WORD]:
            column.check_text()
    delimiters = {layout.dialect.delimiter for layout in layouts}
    if options.decimal_comma is None and options.thousands != "," and _settle_decimal_mark(columns, delimiters):
        options = container.options = replace(options, decimal_comma=True)
        for column in columns:
            column.classify(options)
    columns = [column for column in columns if column.name not in given or kind_of(given[column.name].dtype) == "M"]
    found = _settle_dates(columns, options)
    dtypes = {c: found[c.name][1] if c.name in found else c.dtype() for c in columns if not c.declared}
    inferred = {column.name: noted(Dense(dtype), column.doubted) for column, dtype in dtypes.items()}
    if doubts := [column.doubted for column in dtypes if column.doubted]:
        others = [column.name for column in dtypes if column.doubted][_MOST_DOUBTS:]
        warn("\n".join(doubts[:_MOST_DOUBTS] + [f"There is doubt about {listing(others)} too."] * bool(others)))
    schema = {name: given[name] if name in given else inferred[name] for name in names}
    spellings = {name: spelling for name, (spelling, _) in found.items()}
    return RecordSource("read_csv", container, CsvFields(container, schema, spellings, inferred), skips)
