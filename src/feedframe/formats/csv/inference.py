"""The types of CSV columns, from a sample. What could be read in two ways is an error that names the way out."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from feedframe import _native
from feedframe.columns import casting
from feedframe.columns.decoded import parts_of
from feedframe.columns.layout import offsets_of, split, text_buffers
from feedframe.errors import BadRows, DataError, Fault, Location, describe_fault, listing, no_such_column, warn
from feedframe.formats.csv import dates
from feedframe.formats.csv.layout import Layout
from feedframe.formats.csv.options import Options
from feedframe.formats.csv.source import CsvSource, as_text
from feedframe.schema import Dense, Schema, kind_of
from feedframe.sources.files import File
from feedframe.sources.records import RecordRows
from feedframe.sources.sampling import sample_records

_NULL, _NULL_WORD, _INTEGER, _HUGE_INTEGER, _ZERO_PADDED, _REAL, _TRUTH, _WORD = range(8)  # the native FieldClass

_SPACE = r"[ \x{a0}\x{202f}]"
_GROUPED = (
    rf"\d{{1,3}}(?:(?:,\d{{3}})+(?:\.\d+)?|(?:(?:\.|'|’|{_SPACE})\d{{3}})+(?:,\d+)?|(?:(?:'|’|{_SPACE})\d{{3}})+\.\d+)"
)
_AMOUNT = rf"(?:{_GROUPED}|\d+(?:[.,]\d+)?)"
_SIGN = "[-+−]?"
_CURRENCY = "(?:[$€£¥₹]|USD|EUR|GBP|CHF)"
# A number with something on it: thousands marks, a currency, a unit, brackets or a minus at the end.
_UNIT = rf"(?P<unit>%|{_CURRENCY}|[\pL°µ][\pL/²³]{{0,7}}|-)"
_DRESSED = rf"^ *\(?{_SIGN}(?:{_CURRENCY}{_SPACE}?)?{_SIGN}{_AMOUNT}{_SPACE}?{_UNIT}?\)? *$"
_ORDINAL = {"st", "nd", "rd", "th"}
_TOTAL = re.compile(rb"(?i)\s*(grand |sub-?)?(totals?|sum|summe|gesamt)\s*:?\s*")


class _Sample:
    """The sampled fields of every column, as bytes."""

    def __init__(self, source: CsvSource) -> None:
        self._pieces: list[tuple[RecordRows, np.ndarray]] = []
        self.last_rows: dict[int, tuple[RecordRows, int]] = {}  # by file
        self.empty_row: Location | None = None
        names = list(source.schema)
        arrays: list[list[pa.Array]] = [[] for _ in names]
        for rows in sample_records(source, _resync):
            positions = np.arange(rows.count)
            decoded, faults = source.decode_fields(rows, positions, names, True)
            if faults:
                if rows.is_guess:
                    continue
                if not source._skips:
                    raise DataError(describe_fault(rows.locate(faults[0].row), faults[0]))
                positions = np.delete(positions, [fault.row for fault in faults])
                decoded, _ = source.decode_fields(rows, positions, names, True)
            self.empty_row = self.empty_row or _find_empty_row(source, rows)
            self._pieces.append((rows, positions))
            self.last_rows[rows.origins.files[0]] = rows, rows.count - 1
            for pieces, column in zip(arrays, decoded):
                pieces.append(casting.flat_arrow(parts_of(column, "bytes")))
        self.columns = {
            name: pa.concat_arrays(a or [pa.array([], pa.large_binary())]) for name, a in zip(names, arrays)
        }
        self._firsts = offsets_of([len(positions) for _, positions in self._pieces])

    def error(self, row: int, name: str, message: str) -> DataError:
        piece = int(np.searchsorted(self._firsts, row, "right")) - 1
        rows, positions = self._pieces[piece]
        return DataError(describe_fault(rows.locate(positions[row - self._firsts[piece]]), Fault(row, message, name)))


def _find_empty_row(source: CsvSource, rows: RecordRows) -> Location | None:
    """A line of nothing but delimiters, which the scan has passed over."""
    file, gaps = rows.origins.files[0], np.append(rows.starts[1:], len(rows.data)) - rows.ends
    line = re.compile(rb"[\r\n]( *%b)+ *(?=[\r\n])" % re.escape(bytes([source.layouts[file].dialect.delimiter])))
    for row in np.flatnonzero(gaps > 2)[-1000:]:
        if found := line.search(rows.data.data, rows.ends[row], rows.ends[row] + min(gaps[row], 1 << 16)):
            return source.location(file, None, rows.origins.shifts[0] + found.start() + 1)
    return None


def _resync(head: RecordRows, data: np.ndarray) -> int | None:
    """After the next line end, unless the file has line ends within quotes."""
    text = head.data[: head.ends[-1]]
    ends = np.flatnonzero((text == ord("\n")) | (text == ord("\r")))
    records = np.searchsorted(head.starts, ends, "right") - 1
    if ((records >= 0) & (ends < head.ends[records])).any():
        return None
    found = re.search(rb"[\r\n]", data.data)
    return found and found.end()


class _Column:
    def __init__(self, sample: _Sample, name: str, options: Options, skips: bool) -> None:
        self.sample, self.name, self._skips = sample, name, skips
        self.fields = sample.columns[name]
        self.classify(options)

    def classify(self, options: Options) -> None:
        self.classes = _native.classify_fields(*text_buffers(self.fields), options.spelling())
        self.counts = np.bincount(self.classes, minlength=_WORD + 1)
        self.numbers = int(self.counts[[_INTEGER, _HUGE_INTEGER, _REAL]].sum())
        self.present = len(self.classes) - int(self.counts[[_NULL, _NULL_WORD]].sum())

    def of_class(self, *classes: int) -> tuple[np.ndarray, pa.Array]:
        """The rows with such fields, and their text."""
        rows = np.flatnonzero(np.isin(self.classes, classes))
        return rows, self.fields.take(rows).view(pa.large_string())

    def matches(self, pattern: str, *classes: int) -> np.ndarray:
        import pyarrow.compute as pc

        return pc.match_substring_regex(self.of_class(*classes)[1], pattern).to_numpy(zero_copy_only=False)

    def first(self, *classes: int) -> tuple[int, str]:
        row = int(np.flatnonzero(np.isin(self.classes, classes))[0])
        return row, self.fields[row].as_py().decode(errors="replace")

    def refuse(self, row: int, problem: str, remedy: str) -> DataError:
        as_text = f"schema_overrides={{{self.name!r}: 'str'}}"
        return self.sample.error(row, self.name, f"{problem}. {remedy}; or read it as text, with {as_text}.")

    def check_text(self) -> None:
        try:
            as_text(split(self.fields, Dense("bytes")))
        except BadRows as bad:
            if not self._skips:
                raise self.sample.error(bad.faults[0].row, self.name, bad.faults[0].message) from None
            self.classes[[fault.row for fault in bad.faults]] = _NULL

    def dtype(self) -> str:
        counts = self.counts
        if not self.present:
            return "str" if counts[_NULL_WORD] else "float64"
        if counts[_TRUTH] == self.present:
            return "bool"
        if self.numbers < self.present:
            self._check_not_numbers()
            return "str"
        if counts[_REAL]:
            return "float64"
        if counts[_HUGE_INTEGER]:
            values = [
                int(text) if len(text) < 30 else -1 for text in self.of_class(_INTEGER, _HUGE_INTEGER)[1].to_pylist()
            ]
            return "uint64" if min(values) >= 0 and max(values) < 2**64 else "str"
        return "int64"

    def _check_not_numbers(self) -> None:
        import pyarrow.compute as pc

        if self.counts[_ZERO_PADDED] or not self.counts[_WORD]:
            return
        rows, words = self.of_class(_WORD)
        row, word = self.first(_WORD)
        if re.search(r"\d", word):
            matches = pc.extract_regex(words, _DRESSED)
            dressed = matches.drop_null()
            units = set(dressed.field("unit").unique().to_pylist()) - {""}
            if (
                len(dressed)
                and len(dressed) + self.numbers >= 0.95 * self.present
                and len(units) <= 2
                and not units & _ORDINAL
            ):
                first = pc.index(matches.is_valid(), True).as_py()
                row, word = int(rows[first]), words[first].as_py()
                remedy = "For thousands marks, pass thousands= and, with a decimal comma, decimal_comma=True"
                raise self.refuse(row, f"{word!r} is a number with a unit or a mark in it", remedy)
        typed = max(self.numbers, self.counts[_TRUTH])
        distinct = words.unique().to_pylist()
        if typed >= max(3, len(words)) and (len(distinct) <= 3 or typed >= 0.95 * self.present):
            kind = "numbers" if typed == self.numbers else "true and false"
            remedy = f"If it means missing, pass null_values=[{listing(distinct, 1 << 30)[:200]}]"
            raise self.refuse(row, f"found {word!r} in a column of {kind}", remedy)


def _settle_decimal_mark(columns: Sequence[_Column], options: Options, semicolons: bool) -> bool:
    """Whether the files have decimal commas. 1,234 and 1.234 could each be a thousand or one and a bit."""
    grouped = r"^ *[-+]?[1-9]\d{0,2}[.,]\d{3} *$"
    commas = [
        column
        for column in columns
        if column.counts[_WORD] and not column.counts[_REAL] and "," in column.first(_WORD)[1]
        and column.matches(r"^ *[-+]?\d*,\d+([eE][-+]?\d+)? *$", _WORD).all()
    ]  # fmt: skip
    points = [c for c in columns if c.counts[_REAL] and not c.counts[_WORD] and (commas or semicolons)]
    points = [column for column in points if column.matches(r"\.", _REAL).any()]
    sure_of_commas = any(not column.matches(grouped, _WORD).all() for column in commas)
    sure_of_points = any(not column.matches(grouped, _REAL).all() for column in points)
    if commas and (points or not sure_of_commas):
        column, kind = (points[0], _REAL) if sure_of_commas and not sure_of_points else (commas[0], _WORD)
        row, text = column.first(kind)
        remedy = "For a decimal comma, pass decimal_comma=True; for thousands marks, thousands=',' or thousands='.'"
        raise column.refuse(row, f"the mark in {text!r} could be a decimal mark or not", remedy)
    if points and not sure_of_points:
        row, text = points[0].first(_REAL)
        remedy = "For a decimal point, pass decimal_comma=False; for a thousands mark, thousands='.'"
        raise points[0].refuse(row, f"the point in {text!r} could be a decimal point or a thousands mark", remedy)
    return bool(commas)


def _date_spellings(column: _Column, options: Options, declared: bool) -> tuple[list[dates.Dates], bool]:
    """The ways in which all of the column reads as dates, and whether it has times of day."""
    rows, text = column.of_class(_INTEGER, _ZERO_PADDED, _REAL, _WORD)
    orders = {True: ["day first"], False: ["month first"], None: ["day first", "month first"]}[options.dayfirst]
    plain = [spelling for spelling in dates.PATTERNS if spelling not in ("day first", "month first")]
    candidates = [dates.Dates((*plain[:1], order, *plain[1:])) for order in orders]
    if not len(rows):
        return [dates.Dates(tuple(plain), options.date_format)] * declared, False
    firsts = [value.strip() for value in text[:5].to_pylist()]
    if (
        options.date_format
        and not np.isnat(dates.read_dates(text[:5], custom := dates.Dates((), options.date_format))).all()
    ):
        candidates = [custom]
    elif not declared and not any(re.match(pattern, value) for pattern in dates.PATTERNS.values() for value in firsts):
        if all(map(dates.TWO_DIGIT_YEAR.fullmatch, firsts)):
            raise column.refuse(
                rows[0], f"{firsts[0]!r} has a two-digit year", "Pass its form, as in date_format='%d/%m/%y'"
            )
        return [], False
    readings = [dates.read_dates(text, candidate) for candidate in candidates]
    failures = [np.flatnonzero(np.isnat(reading)) for reading in readings]
    fewest = min(failures, key=len)
    if len(fewest) and not declared:
        if 2 * len(fewest) > len(rows) and options.dayfirst is None:
            return [], False
        remedy = "If it means missing, pass null_values=; for another spelling, dayfirst= or date_format="
        raise column.refuse(rows[fewest[0]], f"found {text[fewest[0]].as_py()!r} in a column of dates", remedy)
    fitting = [candidate for candidate, failed in zip(candidates, failures) if len(failed) == len(fewest)]
    if len(fitting) > 1 and not (column.matches(dates.PATTERNS["day first"], _WORD)).any():
        fitting = [dates.Dates(tuple(plain))]  # no such date is in the sample, so a later one will be an error
    timed = column.matches(r"\d:\d\d", _WORD).any() or bool(
        fitting[0].format and re.search("%[HIMSf]", fitting[0].format)
    )
    return fitting, bool(timed)


def _settle_dates(columns: Sequence[_Column], options: Options, given: Schema) -> dict[str, tuple[dates.Dates, str]]:
    """By name, the spelling and the dtype. One column that shows whether the day is first settles it for all."""
    found = {}
    for column in columns:
        declared = column.name in given
        if declared or column.counts[_WORD] or (options.date_format and column.present):
            fitting, timed = _date_spellings(column, options, declared)
            if fitting:
                found[column] = fitting, "datetime64[us]" if timed else "datetime64[D]"
    settled = {fitting[0] for fitting, _ in found.values() if len(fitting) == 1}
    results = {}
    for column, (fitting, dtype) in found.items():
        if len(fitting) > 1 and len(fitting := [dates for dates in fitting if dates in settled]) != 1:
            row, text = column.first(_WORD)
            raise column.refuse(
                row, f"{text!r} could have its day or its month first", "Pass dayfirst=True or dayfirst=False"
            )
        results[column.name] = fitting[0], dtype
    return results


def _check_no_total_row(source: CsvSource, sample: _Sample) -> None:
    for file, (rows, position) in sample.last_rows.items():
        record = rows.data[rows.starts[position] : rows.ends[position]]
        fields = [field for field in _native.csv_fields(record, source.layouts[file].dialect) or () if field.strip()]
        if fields and _TOTAL.fullmatch(fields[0]):
            problem = f"the last row, {fields[0].decode()!r}, looks like a total"
            raise DataError(f"{rows.locate(position)}: {problem}. To leave it out, pass skip_footer=1; to keep it, 0.")


def infer_source(
    files: Sequence[File], layouts: Sequence[Layout], options: Options, on_error: str, given: Schema, *, complete: bool
) -> CsvSource:
    """`given` holds some of the types or, if `complete`, all that are wanted."""
    stored = dict.fromkeys(name for names in dict.fromkeys(layout.names for layout in layouts) for name in names)
    for name, type_ in given.items():
        if name not in stored and stored and getattr(type_, "default", None) is None:
            raise no_such_column(name, stored)
    names = list(given if complete else {**stored, **given})
    CsvSource(files, layouts, options, on_error, given, {}, ())  # refuses types that no field can hold
    untyped = [name for name in names if name not in given or kind_of(given[name].dtype) in "fM"]
    raw = CsvSource(files, layouts, options, on_error, dict.fromkeys(untyped, Dense("bytes")), {}, ())
    sample = _Sample(raw)
    if options.skip_empty_rows is None and sample.empty_row:
        remedy = "To keep them as rows of missing values, pass skip_empty_rows=False; to silence this, True."
        warn(f"{sample.empty_row} has nothing but delimiters, and such lines are left out. {remedy}")
    if options.skip_footer is None:
        _check_no_total_row(raw, sample)
    columns = [_Column(sample, name, options, raw._skips) for name in untyped]
    for column in columns:
        if column.counts[_WORD]:
            column.check_text()
    semicolons = any(layout.dialect.delimiter == ord(";") for layout in layouts)
    if (
        options.decimal_comma is None
        and options.thousands != ","
        and _settle_decimal_mark(columns, options, semicolons)
    ):
        options = replace(options, decimal_comma=True)
        for column in columns:
            column.classify(options)
    columns = [column for column in columns if column.name not in given or kind_of(given[column.name].dtype) == "M"]
    found = _settle_dates(columns, options, given)
    inferred = {
        c.name: Dense(found[c.name][1] if c.name in found else c.dtype()) for c in columns if c.name not in given
    }
    schema = {name: given[name] if name in given else inferred[name] for name in names}
    spellings = {name: spelling for name, (spelling, _) in found.items()}
    return CsvSource(files, layouts, options, on_error, schema, spellings, inferred)
