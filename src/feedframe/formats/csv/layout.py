"""Where the table is in each CSV file, and what its columns are called."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from feedframe import limits
from feedframe.errors import DataError, SchemaError, warn
from feedframe.formats.csv.head import Dialect, Head, Row, find_dialect, usual_width
from feedframe.formats.csv.options import Options
from feedframe.formats.csv.titles import find_titles, looks_like_data
from feedframe.io.files import File, any_remote
from feedframe.workers import map_files


class Layout(NamedTuple):
    dialect: Dialect
    start: int  # the offset of the first row of data
    names: tuple[str, ...]
    spare: int = 0  # empty fields that trailing delimiters add to a row
    header: bytes = b""  # as it is written; empty if a row of data could be the same


def find_layouts(files: Sequence[File], options: Options, schema_names: list[str] | None) -> list[Layout]:
    def find(file: File) -> tuple[Layout, dict[str, str]]:
        head = Head(file, options)
        return _find_layout(head, schema_names), head.warnings

    found = map_files(find, files, remote=any_remote(files))
    for message in {kind: text for _, warnings in reversed(found) for kind, text in warnings.items()}.values():
        warn(message)
    shared: dict[tuple[str, ...], tuple[str, ...]] = {}  # ten thousand files need not each hold their own names
    layouts = [layout._replace(names=shared.setdefault(layout.names, layout.names)) for layout, _ in found]
    _check_names_agree(files, layouts)
    return layouts


def _check_names_agree(files: Sequence[File], layouts: Sequence[Layout]) -> None:
    first_files: dict[tuple[str, ...], File] = {}
    for file, layout in zip(files, layouts):
        if layout.names:
            first_files.setdefault(layout.names, file)
    spellings: dict[str, str] = {}
    for names, file in first_files.items():
        for name in names:
            if (other := spellings.setdefault(name.casefold(), name)) != name and other not in names:
                raise DataError(f"{file} has a column {name!r} where another file has {other!r}. Pass names=.")
        first_names, first = next(iter(first_files.items()))
        if set(first_names).isdisjoint(names):
            remedy = "If it is not data, leave it out with a glob."
            raise DataError(f"{file} has no column in common with {first}. {remedy}")


def _header_names(head: Head, header: Row, count: int) -> list[str]:
    try:
        return [field.decode().strip() or f"column_{number + 1}" for number, field in enumerate(header.fields[:count])]
    except UnicodeDecodeError:
        raise DataError(f'{head.line_of(header)}: the header is not UTF-8. Pass encoding=, such as "cp1252".') from None


def _told_apart(head: Head, header: Row, names: list[str]) -> list[str]:
    """With pandas' suffixes: a, a.1, a.2."""
    written, suffixes, result = set(names), dict[str, int](), []
    for name in names:
        new = name
        while name in suffixes and new in written:
            suffixes[name] += 1
            new = f"{name}.{suffixes[name]}"
        suffixes.setdefault(name, 0)
        result.append(new)
        if new != name and "names" not in head.warnings:
            problem = f"more than one column is called {name!r}, so the second is {new!r}"
            head.warnings["names"] = f"{head.line_of(header)}: {problem}. To name the columns yourself, pass names=."
    return result


def _find_layout(head: Head, schema_names: list[str] | None) -> Layout:
    file, options = head.file, head.options
    dialect = find_dialect(head)
    if not (rows := head.rows(dialect)):
        return Layout(dialect, head.start, options.names or ())
    width, _ = usual_width(rows)
    titles = 0 if options.skip_rows is not None else find_titles(head, rows, width)
    first, *rest = rows = rows[titles:]
    reach = max(row.reach for row in rows if len(row.fields) == width or row is first)
    if options.header:
        if options.skip_rows is None and looks_like_data(first, rest):
            raise DataError(
                f"{head.line_of(first)} looks like data, not a header. If the file has none, pass header=False. "
                f"If it has one, say how many lines are above it, as in skip_rows={head.lines_above(first)}."
            )
        if not dialect.repeat and first.fields[0] == b"#" and len(first.fields) == width + 1:
            first = first._replace(fields=first.fields[1:])  # NumPy's header
        elif (
            head.text.startswith(b'"', first.start)
            and chr(dialect.delimiter) in " \t"
            and {row.reach for row in rest} == {len(first.fields) + 1}
        ):
            first = first._replace(fields=[b"", *first.fields])  # R's, which leaves out the column of row names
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
    names = _told_apart(head, first, names)
    spare = max(0, width - len(names)) if reach <= len(names) else 0
    start = first.end if options.header else first.start if titles else head.start
    header = head.text[first.start : first.end] if options.header and len(names) > 1 else b""
    quote = (options.quote_char or "\n").encode()
    all_quoted = len(names) > 1 and all(head.text.count(quote, row.start, row.end) >= 2 * len(names) for row in rows)
    return Layout(dialect._replace(all_quoted=all_quoted), start, tuple(names), spare, header)
