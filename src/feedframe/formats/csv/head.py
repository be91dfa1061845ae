"""The first lines of a CSV file, and the dialect that they are written in."""

from __future__ import annotations

import codecs
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from feedframe import _native, limits
from feedframe.errors import DataError, listing
from feedframe.formats.csv.options import BLANKS, Options, code_of
from feedframe.io import magic
from feedframe.io.files import File
from feedframe.io.streams import open_text

_DELIMITERS = ",;\t|"
_HEAD_BYTES = 1 << 15
_HEAD_ROWS = 40
LINE_END = re.compile(rb"\r\n|\r|\n")
_SEP_LINE = re.compile(rb'(?i)"?sep=([^\r\n"])"?[,;\t]*(\r\n|\r|\n)')
_NUMBER = re.compile(rb"[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?")
UNKNOWN_ESCAPE, _NO_ESCAPE = -1, -2
_UNREADABLE = [b'"']  # the fields of a row whose quotes are wrong


def is_number(field: bytes) -> bool:
    return bool(_NUMBER.fullmatch(field.strip()))


class Dialect(NamedTuple):
    """As the native scanner takes it."""

    delimiter: int
    quote: int
    comment: int
    trim: bool
    skip_empty_rows: bool
    all_quoted: bool = False
    escape: int = _NO_ESCAPE
    repeat: int = 1  # of the delimiter; 0 for any run of spaces and tabs
    merges: bool = True  # text after a closing quote, rather than finding fault with it


class Row(NamedTuple):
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


class Head:
    """The first lines of a file."""

    def __init__(self, file: File, options: Options) -> None:
        self.file, self.options = file, options
        self.warnings: dict[str, str] = {}  # by kind, so that many files give one of each
        self._stream = open_text(file, options.encoding)
        self.text = self._stream.read(_HEAD_BYTES).tobytes()
        self.final = len(self.text) < _HEAD_BYTES
        magic.refuse_other_format(file, self.text[: magic.HEAD_BYTES], "csv")
        if self.text.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in self.text[:4]:
            raise DataError(f'{file} is not UTF-8 text. If it is "Unicode text" from Windows, pass encoding="utf-16".')
        self.start = len(codecs.BOM_UTF8) * self.text.startswith(codecs.BOM_UTF8)
        for _ in range(options.skip_rows or 0):
            while (
                not (end := LINE_END.search(self.text, self.start, len(self.text) - (not self.final))) and self.grow()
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
        mark, repeat = (" ", 0) if delimiter == BLANKS else (delimiter[0], len(delimiter))
        escape = _NO_ESCAPE if options.escape_char in (None, options.quote_char) else code_of(options.escape_char)
        return Dialect(ord(mark), *marks, trim, options.skip_empty_rows is not False, escape=escape, repeat=repeat)

    def rows(self, dialect: Dialect, *, patient: bool = True) -> list[Row]:
        """The first rows that have anything in them."""
        while True:
            data = np.frombuffer(self.text, np.uint8)
            starts, ends, _, _ = _native.find_csv_rows(data, np.array([self.start, len(data)]), self.final, dialect)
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
        rows = [Row(start, end, _native.csv_fields(data[start:end], dialect) or _UNREADABLE) for start, end in spans]
        return [row for row in rows if any(field.strip() for field in row.fields)]

    def lines_above(self, row: Row) -> int:
        return len(LINE_END.findall(self.text, 0, row.start))

    def line_of(self, row: Row) -> str:
        return f"{self.file}, line {self.lines_above(row) + 1}"


def usual_width(rows: Sequence[Row]) -> tuple[int, float]:
    """The commonest number of fields (of tables, if there is one among the lines), and the share of rows with it."""
    widths = Counter(len(row.fields) for row in rows)
    last = len(rows[-1].fields) if rows else 1
    width = max(widths, key=lambda width: (widths[width] + (width == last) * 0.5, width), default=1)
    if width == 1 and last > 1 and widths[last] > 1 and all(len(r.fields) == last for r in rows[-widths[last] :]):
        width = last  # more lines of title than of table
    return width, widths[width] / max(1, len(rows))


def _find_delimiter(head: Head) -> str:
    if delimiter := head.options.delimiter or head.declared_delimiter:
        return delimiter
    head.rows(head.dialect(",", True))  # reads enough of the file
    scores = {}
    for delimiter in _DELIMITERS:
        if delimiter.encode() in head.text:
            rows = head.rows(head.dialect(delimiter, True), patient=False)
            width, share = usual_width(rows)
            if width > 1:  # the right delimiter also leaves the fewest stray quotes in the fields
                scores[delimiter] = (share, -sum(field.count(b'"') for row in rows for field in row.fields))
    best = [delimiter for delimiter in scores if scores[delimiter] == max(scores.values())]
    if len(best) > 1:
        choices = " or ".join(f"delimiter={delimiter!r}" for delimiter in best)
        raise DataError(f"{head.file} could be separated by any of {listing(best)}. Pass {choices}.")
    found = best[0] if best else ","
    if (not best or scores[found][0] < 1) and (other := _other_delimiter(head)):
        remedy = f"To split it there, pass delimiter={other!r}; if it is not, delimiter={found!r}."
        head.warnings["delimiter"] = (
            f"{head.file} seems separated by {'spaces' if other == BLANKS else other}. {remedy}"
        )
    return found


def _other_delimiter(head: Head) -> str | None:
    """One that is only ever suggested, since a single column of text may look the same."""
    for delimiter in ("::", BLANKS):
        rows = head.rows(head.dialect(delimiter, False), patient=False)
        if rows and head.text.startswith((b"#", b'"'), rows[0].start):
            rows = rows[1:]  # NumPy's header has a field more, and R's one less
        width, share = usual_width(rows)
        columns = ([field for field in each if field != b"NA"] for each in zip(*(r.fields for r in rows[1:] or rows)))
        if width > 1 and share == 1 and (delimiter == "::" or any(all(map(is_number, each)) for each in columns)):
            return delimiter
    return None


def _soundness(head: Head, dialect: Dialect) -> tuple[int, float]:
    rows = head.rows(dialect._replace(merges=False), patient=False)
    return -sum(row.fields == _UNREADABLE for row in rows), usual_width(rows)[1]


def find_dialect(head: Head) -> Dialect:
    delimiter, trim = _find_delimiter(head), head.options.skip_initial_space
    if trim is None:
        rows = head.rows(head.dialect(delimiter, False))
        spaced = [field.startswith(b" ") for row in (rows[1:] or rows) for field in row.fields[1:] if field]
        trim = bool(spaced) and sum(spaced) >= 0.9 * len(spaced)
    dialect = head.dialect(delimiter, trim)
    if head.options.escape_char or not head.options.quote_char:
        return dialect
    if b'\\"' in head.text:  # as Spark writes, if the rows make more sense so
        escaped = dialect._replace(escape=ord("\\"))
        if (sound := _soundness(head, escaped)) > _soundness(head, dialect) and sound[0] == 0:
            return escaped
    return dialect._replace(escape=UNKNOWN_ESCAPE)
