"""CSV files: `layout` finds the table, `container` its rows, `inference` their types, and `payload` decodes them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from feedframe.arguments import OnError, skips_bad_rows
from feedframe.formats.csv.inference import infer_source
from feedframe.formats.csv.layout import find_layouts
from feedframe.formats.csv.options import Options
from feedframe.frame import Frame
from feedframe.io.paths import Paths, find_files
from feedframe.schema import Schema, as_schema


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
    comment_prefix: str | None = None,
    decimal_comma: bool | None = None,
    thousands: str | None = None,
    dayfirst: bool | None = None,
    date_format: str | None = None,
    encoding: str = "utf-8",
    on_error: OnError = "raise",
    storage_options: Mapping[str, Any] | None = None,
) -> Frame:
    """CSV files, plain or gzip, with columns matched by name.

    An option left at None is worked out from the file. Where the file is ambiguous, the error names the option.

    names: the columns' names. They replace the header's, so a file without one needs header=False as well.
    schema, schema_overrides: exactly the columns to read, or the types of some. `Dense(dtype, default=...)` fills gaps.
    null_values: what stands for a missing value in any column. An empty field always does, and NA does among numbers.
    skip_rows, skip_footer: lines above the table, and rows at its end, that are not part of it.
    skip_empty_rows: False makes a line of nothing but delimiters a row of missing values, rather than an empty line.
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
        comment_prefix=comment_prefix,
        decimal_comma=decimal_comma,
        thousands=thousands,
        dayfirst=dayfirst,
        date_format=date_format,
        encoding=encoding,
    )
    given = as_schema(schema) | as_schema(schema_overrides, "schema_overrides")
    files = find_files(paths, storage_options)
    layouts = find_layouts(files, options, list(given) if schema is not None else None)
    skips = skips_bad_rows(on_error)
    return Frame._of(infer_source(files, layouts, options, skips, given, complete=schema is not None))
