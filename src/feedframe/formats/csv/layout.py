"""Finding the table in a CSV file from its first lines: the delimiter, any title above it, and the header."""

from __future__ import annotations

import codecs
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from feedframe import _native, limits
from feedframe.errors import DataError, SchemaError, listing
from feedframe.formats.csv.options import Options, code_of
from feedframe.sources import magic
from feedframe.sources.files import File, any_remote
from feedframe.sources.streams import Recoded, Stream, open_stream
from feedframe.workers import map_files

_DELIMITERS = ",;\t|"
_HEAD_BYTES = 1 << 15
_HEAD_ROWS = 40
_MOST_TITLE_ROWS = 20
_LINE_END = re.compile(rb"\r\n|\r|\n")
_SEP_LINE = re.compile(rb'(?i)"?sep=([^\r\n"])"?[,;\t]*(\r\n|\r|\n)')
_FIGURES = re.compile(rb"\s*[-+]?\d")
_NUMBER = re.compile(rb"[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?")


class Dialect(NamedTuple):
    """As the native scanner takes it."""

    delimiter: int
    quote: int
    comment: int
    trim: bool
    skip_empty_rows: bool
    all_quoted: bool = False


class Layout(NamedTuple):
    dialect: Dialect
    start: int  # the offset of the first row of data
    names: tuple[str, ...]
    spare: int = 0  # empty fields that trailing delimiters add to a row


class _Row(NamedTuple):
    start: int
    end: int
    fields: list[bytes]

    @property
    def filled(self) -> int:
        return sum(bool(field.strip()) for field in self.fields)

    @property
    def reach(self) -> int:
        """The number of fields, less the empty ones at the end."""
        return max((number + 1 for number, field in enumerate(self.fields) if field.strip()), default=0)


def open_text(file: File, encoding: str) -> Stream:
    stream = open_stream(file)
    return stream if encoding == "utf-8" else Recoded(file, stream, encoding)


def find_layouts(files: Sequence[File], options: Options, schema_names: list[str] | None) -> list[Layout]:
    layouts = map_files(lambda file: _find_layout(file, options, schema_names), files, remote=any_remote(files))
    shared: dict[tuple[str, ...], tuple[str, ...]] = {}  # ten thousand files need not each hold their own names
    layouts = [layout._replace(names=shared.setdefault(layout.names, layout.names)) for layout in layouts]
    spellings: dict[str, str] = {}
    for file, layout in zip(files, layouts):
        for name in layout.names if shared.pop(layout.names, None) else ():
            if (other := spellings.setdefault(name.casefold(), name)) != name and other not in layout.names:
                raise DataError(f"{file} has a column {name!r} where another file has {other!r}. Pass names=.")
    (first, names), *others = [(f, set(layout.names)) for f, layout in zip(files, layouts) if layout.names] or [
        (files[0], set())
    ]
    for file, other_names in others:
        if names.isdisjoint(other_names):
            raise DataError(
                f"{file} has no column in common with {first}. If it is not data, leave it out with a glob."
            )
    return layouts


class _Head:
    """The first lines of a file."""

    def __init__(self, file: File, options: Options) -> None:
        self.file, self.options = file, options
        self._stream = open_text(file, options.encoding)
        self.text = self._stream.read(_HEAD_BYTES).tobytes()
        self.final = len(self.text) < _HEAD_BYTES
        magic.refuse_other_format(file, self.text[: magic.HEAD_BYTES], "csv")
        if self.text.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in self.text[:4]:
            raise DataError(f'{file} is not UTF-8 text. If it is "Unicode text" from Windows, pass encoding="utf-16".')
        self.start = len(codecs.BOM_UTF8) * self.text.startswith(codecs.BOM_UTF8)
        for _ in range(options.skip_rows or 0):
            while (
                not (end := _LINE_END.search(self.text, self.start, len(self.text) - (not self.final))) and self.grow()
            ):
                pass
            self.start = end.end() + (self.text[end.start() : end.end() + 1] == b"\r\n") if end else len(self.text)
        self.declared_delimiter = None
        if line := _SEP_LINE.match(self.text, self.start):
            self.declared_delimiter, self.start = line[1].decode("latin-1"), line.end()

    def grow(self) -> bool:
        if self.final:
            return False
        if len(self.text) > 2 * limits.CSV_ROW_BYTES.value + _HEAD_BYTES:
            raise DataError(
                f"{self.file}: a row at the start, perhaps with an unclosed quote, is {limits.CSV_ROW_BYTES.refusal}"
            )
        more = self._stream.read(len(self.text)).tobytes()
        self.final, self.text = len(more) < len(self.text), self.text + more
        return True

    def dialect(self, delimiter: str, trim: bool) -> Dialect:
        options = self.options
        marks = code_of(options.quote_char), code_of(options.comment_prefix)
        return Dialect(ord(delimiter), *marks, trim, options.skip_empty_rows is not False)

    def rows(self, dialect: Dialect, *, patient: bool = True) -> list[_Row]:
        """The first rows that have anything in them."""
        while True:
            data = np.frombuffer(self.text, np.uint8)
            starts, ends, _, _ = _native.split_csv(data, np.array([self.start, len(data)]), self.final, dialect)
            enough = len(starts) >= (8 if len(data) < 1 << 22 else 1)
            if enough or not patient or not self.grow():
                break
        spans = list(zip(starts[:_HEAD_ROWS].tolist(), ends[:_HEAD_ROWS].tolist()))
        for start, end in spans:
            if (
                end - start > limits.COLUMNS.value
                and self.text.count(dialect.delimiter, start, end) > 100 * limits.COLUMNS.value
            ):
                raise DataError(f"{self.file}: the number of fields in a row is {limits.COLUMNS.refusal}")
        rows = [_Row(start, end, _native.csv_fields(data[start:end], dialect) or [b'"']) for start, end in spans]
        return [row for row in rows if any(field.strip() for field in row.fields)]

    def line_of(self, row: _Row) -> str:
        return f"{self.file}, line {len(_LINE_END.findall(self.text, 0, row.start)) + 1}"


def _usual_width(rows: Sequence[_Row]) -> tuple[int, float]:
    """The commonest number of fields (of tables, if there is one among the lines), and the share of rows with it."""
    widths = Counter(len(row.fields) for row in rows)
    last = len(rows[-1].fields) if rows else 1
    width = max(widths, key=lambda width: (widths[width] + (width == last) * 0.5, width), default=1)
    if width == 1 and last > 1 and widths[last] > 1 and all(len(r.fields) == last for r in rows[-widths[last] :]):
        width = last  # more lines of title than of table
    return width, widths[width] / max(1, len(rows))


def _find_delimiter(head: _Head) -> str:
    if delimiter := head.options.delimiter or head.declared_delimiter:
        return delimiter
    head.rows(head.dialect(",", True))  # reads enough of the file
    scores = {}
    for delimiter in _DELIMITERS:
        if delimiter.encode() in head.text:
            rows = head.rows(head.dialect(delimiter, True), patient=False)
            width, share = _usual_width(rows)
            if width > 1:  # the right delimiter also leaves the fewest stray quotes in the fields
                scores[delimiter] = (share, -sum(field.count(b'"') for row in rows for field in row.fields))
    best = [delimiter for delimiter in scores if scores[delimiter] == max(scores.values())]
    if len(best) > 1:
        raise DataError(f"{head.file} could be separated by any of {listing(best)}. Pass delimiter=.")
    return best[0] if best else ","


def _find_dialect(head: _Head) -> Dialect:
    delimiter, trim = _find_delimiter(head), head.options.skip_initial_space
    if trim is None:
        rows = head.rows(head.dialect(delimiter, False))
        spaced = [field.startswith(b" ") for row in (rows[1:] or rows) for field in row.fields[1:] if field]
        trim = bool(spaced) and sum(spaced) >= 0.9 * len(spaced)
    return head.dialect(delimiter, trim)


def _is_number(field: bytes) -> bool:
    return bool(_NUMBER.fullmatch(field.strip()))


def _title_rows(rows: Sequence[_Row], width: int, header: bool) -> int:
    """How many rows lie above the table. Only one that is plainly too empty to belong to it counts."""
    reach = max(row.reach for row in rows if len(row.fields) == width)

    def is_title(row: _Row) -> bool:
        if not header:
            return len(row.fields) == 1 and width > 2 and not _is_number(row.fields[0])
        return row.reach == 1 < reach or (row.reach < reach - 1 and 2 * row.filled <= reach)

    count = next((number for number, row in enumerate(rows) if not is_title(row)), 0)
    return count if count <= _MOST_TITLE_ROWS else 0


def _is_set_off(head: _Head, title: _Row, header: _Row, rest: Sequence[_Row]) -> bool:
    """Whether an empty line sets the table off, or it has figures, by which a row of data would be told."""
    if len(_LINE_END.findall(head.text, title.end, header.start)) > 1:
        return True
    return any(_FIGURES.match(field) for row in [header, *rest] for field in row.fields)


def _looks_like_data(first: _Row, rest: Sequence[_Row]) -> bool:
    numbers = [field for field in first.fields if _is_number(field)]
    if len(numbers) > 1 and all(n.strip().isdigit() for n in numbers):
        steps = set(np.diff([int(n[:18]) for n in numbers]).tolist())
        if len(steps) == 1 and (steps.pop() > 0) and (int(numbers[0][:18]) == 0 or len(numbers) < first.filled):
            return False  # pandas' 0, 1, 2, or years beside a name
    numeric = [
        field
        for place, field in enumerate(first.fields)
        if field.strip() and any(place < len(row.fields) and _is_number(row.fields[place]) for row in rest)
    ]
    return bool(numeric) and all(map(_is_number, numeric))


def _header_names(head: _Head, header: _Row, count: int) -> list[str]:
    try:
        return [field.decode().strip() or f"column_{number + 1}" for number, field in enumerate(header.fields[:count])]
    except UnicodeDecodeError:
        raise DataError(f'{head.line_of(header)}: the header is not UTF-8. Pass encoding=, such as "cp1252".') from None


def _find_layout(file: File, options: Options, schema_names: list[str] | None) -> Layout:
    head = _Head(file, options)
    dialect = _find_dialect(head)
    if not (rows := head.rows(dialect)):
        return Layout(dialect, head.start, options.names or ())
    width, _ = _usual_width(rows)
    titles = 0 if options.skip_rows is not None else _title_rows(rows, width, options.header)
    if titles and options.header and not _is_set_off(head, rows[titles - 1], rows[titles], rows[titles + 1 :]):
        raise DataError(
            f"{head.line_of(rows[0])} could be a title, or the header. Say how many lines are above the header, as in "
            f"skip_rows={titles} or skip_rows=0, and pass delimiter= if there is only one column."
        )
    first, *rest = rows = rows[titles:]
    reach = max(row.reach for row in rows if len(row.fields) == width or row is first)
    if options.header:
        if options.skip_rows is None and _looks_like_data(first, rest):
            raise DataError(
                f"{head.line_of(first)} looks like data, not a header. If the file has none, pass header=False. "
                f"If it has one, say how many lines are above it, as in skip_rows=0."
            )
        names = _header_names(head, first, min(len(first.fields), max(reach, first.reach)))
    else:
        names = [f"column_{number + 1}" for number in range(width)]
    # An empty last column is a trailing delimiter if the names that were given say so.
    wanted = options.names or (
        schema_names if not options.header and not set(schema_names or ()) <= set(names) else None
    )
    if wanted:
        if not min(reach, len(names)) <= len(wanted) <= max(width, len(first.fields)):
            argument = "names" if options.names else "schema, which stands for the names,"
            raise SchemaError(f"{argument} has {len(wanted)} columns, but {head.line_of(first)} has {len(names)}.")
        names = list(wanted)
    if len(names) > limits.COLUMNS.value:
        raise DataError(f"{file}: the number of columns is {limits.COLUMNS.refusal}")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise DataError(f"{head.line_of(first)}: more than one column is called {repeated[0]!r}. Pass other names=.")
    spare = max(0, width - len(names)) if reach <= len(names) else 0
    start = first.end if options.header else first.start if titles else head.start
    quote = (options.quote_char or "\n").encode()
    all_quoted = len(names) > 1 and all(head.text.count(quote, row.start, row.end) >= 2 * len(names) for row in rows)
    return Layout(dialect._replace(all_quoted=all_quoted), start, tuple(names), spare)
