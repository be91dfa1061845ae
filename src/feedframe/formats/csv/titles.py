"""Telling a title, a header and a row of data apart."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

import numpy as np

from feedframe.errors import DataError
from feedframe.formats.csv.head import LINE_END, Head, Row, is_number
from feedframe.formats.csv.options import NULL_WORDS

_MOST_TITLE_ROWS = 20
_FIGURES = re.compile(rb"[^a-zA-Z]*\d[^a-zA-Z]*")
_DATE = re.compile(rb"\d{1,4}([-/.])\d\d?\1\d{1,4}([T ].*)?")
_MISSING = {b"", b"inf", b"-inf", *(word.encode() for word in NULL_WORDS)}
_HEX_ID = re.compile(rb"(?=.*\d)[0-9a-fA-F]{6,}")


def _title_rows(rows: Sequence[Row], width: int, header: bool) -> int:
    """How many rows lie above the table. Only one that is plainly too empty to belong to it counts."""
    reach = max(row.reach for row in rows if len(row.fields) == width)

    def is_title(row: Row) -> bool:
        if not header:
            return len(row.fields) == 1 and width > 2 and not is_number(row.fields[0])
        return row.reach == 1 < reach or (row.reach < reach - 1 and 2 * row.filled <= reach)

    count = next((number for number, row in enumerate(rows) if not is_title(row)), 0)
    return count if count <= _MOST_TITLE_ROWS else 0


def _kind(field: bytes) -> str:
    if is_number(field):
        return "number"
    return "date" if _DATE.fullmatch(field.strip()) else "figures" if _FIGURES.fullmatch(field) else "word"


def _columns(row: Row, rest: Sequence[Row]) -> Iterator[tuple[str, list[str]]]:
    """The kind of each of the row's fields, and those of the fields below it. Missing values and ids have no say."""
    for place, field in enumerate(row.fields):
        if field.strip() not in _MISSING and (is_number(field) or not _HEX_ID.fullmatch(field.strip())):
            below = [each.fields[place] for each in rest if place < len(each.fields)]
            if is_number(field) or field not in below:  # nor has a word that is among the values
                yield _kind(field), [_kind(other) for other in below if other.strip() not in _MISSING]


def _is_above_figures(row: Row, rest: Sequence[Row]) -> bool:
    """Whether it has a word where the rows below have figures, as a header has and a row of data has not."""
    return any(kind == "word" and 2 * below.count("word") < len(below) for kind, below in _columns(row, rest))


def _starts_table(head: Head, title: Row, header: Row, rest: Sequence[Row]) -> bool:
    """Whether the row below a title is plainly a header: it names the columns, and is set off or above figures."""
    if not all(field.strip() for field in header.fields[1 : header.reach]):
        return False
    return len(LINE_END.findall(head.text, title.end, header.start)) > 1 or _is_above_figures(header, rest)


def find_titles(head: Head, rows: Sequence[Row], width: int) -> int:
    """How many of the rows lie above the table."""
    titles = _title_rows(rows, width, head.options.header)
    if not head.options.header:
        if titles:
            remedy = f"To silence this, pass skip_rows={head.lines_above(rows[titles])}."
            head.warnings["title"] = f"{head.line_of(rows[0])} is left out as a title. {remedy}"
        return titles
    header, *rest = rows[titles:]
    unsure = titles and not _starts_table(head, rows[titles - 1], header, rest) and not looks_like_data(header, rest)
    if rest and (titles or header.fields[0].startswith(b"#")):  # a title or a comment may be as wide as the table
        unsure = unsure or (_is_above_figures(rest[0], rest[1:]) and {*map(_kind, rest[0].fields)} == {"word"})
    if unsure:
        above = head.lines_above(header if titles else rest[0])
        raise DataError(
            f"{head.line_of(rows[0])} could be a title, or the header. Say how many lines are above the header, as in "
            f"skip_rows={above} or skip_rows=0, and pass delimiter= if there is only one column."
        )
    return titles


def _whole_numbers(row: Row) -> list[int]:
    return [int(field) for field in row.fields if field.strip().isdigit() and len(field) < 19]


def _are_labels(first: Row, rest: Sequence[Row]) -> bool:
    """Whether the row's numbers are pandas' 0, 1, 2, or years or months beside a name, and those below are not."""

    def are_years(numbers: list[int]) -> bool:
        return numbers == sorted(set(numbers)) and all(1800 <= number <= 2200 for number in numbers)

    def are_counting(numbers: list[int]) -> bool:
        return set(np.diff(numbers).tolist()) == {1}

    numbers, below = _whole_numbers(first), _whole_numbers(rest[0]) if rest else []
    if len(numbers) < max(2, sum(map(is_number, first.fields))):
        return False
    named, all_whole = len(numbers) < first.filled, len(below) >= len(numbers)
    if named and are_years(numbers):
        return not (all_whole and are_years(sorted(set(below))))
    if not are_counting(numbers) or not (named or numbers[0] == 0):
        return False
    return not all_whole or not first.fields[0] or (len(numbers) >= 5 and not are_counting(below))


def looks_like_data(first: Row, rest: Sequence[Row]) -> bool:
    if _are_labels(first, rest):
        return False
    # A word above more words is no sign of a header, even if some of them happen to be all digits.
    columns = (each for each in _columns(first, rest) if each[0] != "word" or 2 * each[1].count("word") <= len(each[1]))
    typed = [(kind, found) for kind, below in columns if (found := {"number", "date"} & set(below))]
    return bool(typed) and all(kind in found for kind, found in typed)
