"""CSV files: `layout` finds the table, `container` its rows, `inference` their types, and `payload` decodes them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from feedframe.arguments import OnError, skips_bad_rows
from feedframe.formats.csv.inference import infer_source
from feedframe.formats.csv.layout import find_layouts
from feedframe.formats.csv.options import Options
from feedframe.frame import Frame
from feedframe.io.paths import Paths, find_files, listed
from feedframe.schema import Schema, as_schema
from feedframe.sources.partitions import Partitions
from feedframe.sources.records import RecordSource


def read_csv(
    paths: Paths,
    *,
    header: bool = True,
    names: Sequence[str] | None = None,
    delimiter: str | None = None,
    schema: Schema | None = None,
    schema_overrides: Schema | None = None,
    null_values: str | Sequence[str] = (),
    skip_rows: int | None = None,
    skip_footer: int | None = None,
    skip_empty_rows: bool | None = None,
    skip_initial_space: bool | None = None,
    quote_char: str | None = '"',
    escape_char: str | None = None,
    comment_prefix: str | None = None,
    decimal_comma: bool | None = None,
    thousands: str | None = None,
    dayfirst: bool | None = None,
    date_format: str | None = None,
    encoding: str = "utf-8",
    partitions: bool | None = None,
    on_error: OnError = "raise",
    storage_options: Mapping[str, Any] | None = None,
) -> Frame:
    r"""CSV files, plain or compressed, with columns matched by name. An empty field is null.

    An option left at None is worked out from the file. Doubt about the rows is an error that names the option, and a
    doubtful column is text, with a warning. Types come from a sample; a later field that does not fit is a DataError.

    paths: a file, a folder, a glob, `name@10`, a URL or a list of these. Finding no file is an error.
    header: False if the first row is data. The columns are then `column_1`, `column_2` and so on.
    names: the columns' names. They replace the header's, so a file without one needs header=False as well.
    delimiter: one ASCII character, which may be repeated as in "::"; or r"\s+" for any run of spaces and tabs.
    quote_char, comment_prefix: one ASCII character each. With quote_char=None, quotes are plain text.
    escape_char: what comes before a quote within quotes: "\\" as Spark writes, or '"' as most others do.
    schema, schema_overrides: exactly the columns to read, or the types of some. `Dense(dtype, default=...)` fills gaps.
    null_values: what stands for a missing value in any column. NA and the like always do, outside text columns.
    skip_rows, skip_footer: lines above the table, and rows at its end, that are not part of it.
    skip_empty_rows: False makes a line of nothing but delimiters a row of missing values, rather than an empty line.
    skip_initial_space: whether the space after a delimiter is left out.
    decimal_comma, thousands: whether 1,5 is one and a half, and the mark between groups of digits.
    dayfirst, date_format: whether 01/02/2024 is in February, or a format such as "%d/%m/%y".
    encoding: any text encoding that Python knows.
    partitions: whether a folder `year=2024` gives a column `year`. By default it does not, and that is warned of.
    on_error: "skip" leaves out rows that do not fit, and reports them.
    storage_options: fsspec's, for a URL.

    >>> ff.read_csv("houses.csv", schema_overrides={"area": "int16"}).head(2)
    name     area   price
    str      int16  float64
    house 0  40     0.1
    house 1  41     1.1
    """
    options = Options.checked(
        header=header,
        names=names,
        delimiter=delimiter,
        null_values=null_values,
        skip_rows=skip_rows,
        skip_footer=skip_footer,
        skip_empty_rows=skip_empty_rows,
        skip_initial_space=skip_initial_space,
        quote_char=quote_char,
        escape_char=escape_char,
        comment_prefix=comment_prefix,
        decimal_comma=decimal_comma,
        thousands=thousands,
        dayfirst=dayfirst,
        date_format=date_format,
        encoding=encoding,
    )
    files, skips = find_files(paths := listed(paths), storage_options, keep_notes=True), skips_bad_rows(on_error)
    complete = schema is not None

    def read(given: Schema) -> RecordSource:
        layouts = find_layouts(files, options, list(given) if complete else None)
        return infer_source(files, layouts, options, skips, given, complete=complete)

    given = as_schema(schema) | as_schema(schema_overrides, "schema_overrides")
    return Frame._of(Partitions(files, paths).around(read, given, partitions, complete=complete))
