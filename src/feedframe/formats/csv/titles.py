"""Telling a title, a header and a row of data apart."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from feedframe.errors import DataError
from feedframe.formats.csv.head import LINE_END, Head, Row

_MOST_TITLE_ROWS = 20
_FIGURES = re.compile(rb"[^a-zA-Z]*\d[^a-zA-Z]*|\s*\d{4}-\d\d-\d\dT.*")  # a number, an amount or a date
_NUMBER = re.compile(rb"[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?")


def _is_number(field: bytes) -> bool:
    return bool(_NUMBER.fullmatch(field.strip()))


def _title_rows(rows: Sequence[Row], width: int, header: bool) -> int:
    """How many rows lie above the table. Only one that is plainly too empty to belong to it counts."""
    reach = max(row.reach for row in rows if len(row.fields) == width)

    def is_title(row: Row) -> bool:
        if not header:
            return len(row.fields) == 1 and width > 2 and not _is_number(row.fields[0])
        return row.reach == 1 < reach or (row.reach < reach - 1 and 2 * row.filled <= reach)

    count = next((number for number, row in enumerate(rows) if not is_title(row)), 0)
    return count if count <= _MOST_TITLE_ROWS else 0


def _is_above_figures(row: Row, rest: Sequence[Row]) -> bool:
    """Whether it has a word where the rows below have figures, as a header has and a row of data has not."""
    for place, field in enumerate(row.fields):
        below = [each.fields[place] for each in rest if place < len(each.fields) and each.fields[place].strip()]
        figures = sum(bool(_FIGURES.fullmatch(other)) for other in below)
        if field.strip() and not _FIGURES.fullmatch(field) and 2 * figures > len(below):
            return True
    return False


def _starts_table(head: Head, title: Row, header: Row, rest: Sequence[Row]) -> bool:
    """Whether the row below a title is plainly a header: it names the columns, and is set off or above figures."""
    if not all(field.strip() for field in header.fields[1 : header.reach]):
        return False
    return len(LINE_END.findall(head.text, title.end, header.start)) > 1 or _is_above_figures(header, rest)


def find_titles(head: Head, rows: Sequence[Row], width: int) -> int:
    titles = _title_rows(rows, width, head.options.header)
    if titles:
        title, header, *rest = rows[titles - 1 :]
        unsure = not _starts_table(head, title, header, rest) and not looks_like_data(header, rest)
    else:  # NumPy writes its header as a comment, and others write a comment above theirs
        unsure = rows[0].fields[0].startswith(b"#") and len(rows) > 2 and _is_above_figures(rows[1], rows[2:])
    if unsure and head.options.header:
        raise DataError(
            f"{head.line_of(rows[0])} could be a title, or the header. Say how many lines are above the header, as in "
            f"skip_rows={titles or 1} or skip_rows=0, and pass delimiter= if there is only one column."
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
    if len(numbers) < max(2, sum(map(_is_number, first.fields))):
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
    numeric = [
        field
        for place, field in enumerate(first.fields)
        if field.strip() and any(place < len(row.fields) and _is_number(row.fields[place]) for row in rest)
    ]
    return bool(numeric) and all(map(_is_number, numeric))
