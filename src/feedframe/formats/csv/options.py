"""The arguments of `read_csv`, checked."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from feedframe.arguments import check_choice, check_integer
from feedframe.errors import SchemaError
from feedframe.io.streams import checked_encoding

BLANKS = r"\s+"  # as a delimiter

# Missing, in a column that is not text. In a text column they are words like any other.
NULL_WORDS = (
    "NA", "N/A", "n/a", "na", "Na", "n.a.", "N.A.", "#N/A", "#NA", "<NA>", "NULL", "null", "Null", "None", "none",
    "NaT", "\\N", "?", "nan", "NaN",
)  # fmt: skip


@dataclass(frozen=True)
class Options:
    header: bool
    names: Any
    delimiter: str | None
    null_values: Any
    skip_rows: int | None
    skip_footer: int | None
    skip_empty_rows: bool | None
    skip_initial_space: bool | None
    quote_char: str | None
    escape_char: str | None
    comment_prefix: str | None
    decimal_comma: bool | None
    thousands: str | None
    dayfirst: bool | None
    date_format: str | None
    encoding: str

    @classmethod
    def checked(cls, **arguments: Any) -> Options:
        options = cls(**arguments)
        if not isinstance(options.header, bool):
            raise SchemaError(f"header is True or False, not {options.header!r}. To skip lines, pass skip_rows=.")
        for name in ("skip_empty_rows", "skip_initial_space", "decimal_comma", "dayfirst"):
            check_choice(name, arguments[name], (True, False, None))
        for name in ("skip_rows", "skip_footer"):
            if arguments[name] is not None:
                check_integer(name, arguments[name], 0, 1_000_000)
        for name in ("delimiter", "quote_char", "escape_char", "comment_prefix", "thousands"):
            pattern, others = r"(?![\r\n])[\0-\x7f]", ""
            if name == "delimiter":
                pattern, others = rf"({pattern})\1*|\\s\+", f", perhaps repeated, or {BLANKS!r}"
            if (mark := arguments[name]) is not None and not (isinstance(mark, str) and re.fullmatch(pattern, mark)):
                raise SchemaError(f"{name} must be one ASCII character{others}, not {mark!r}.")
        if options.escape_char and not options.quote_char:
            raise SchemaError("escape_char is for quotes, and so needs a quote_char.")
        if options.thousands == "." and options.decimal_comma is None:
            options = replace(options, decimal_comma=True)
        if options.thousands == ("," if options.decimal_comma else "."):
            raise SchemaError("thousands cannot be the decimal mark.")
        nulls = _as_list(options.null_values or ())
        names = None if options.names is None else tuple(_as_list(options.names))
        if isinstance(options.names, str) or not all(isinstance(text, str) for text in (*nulls, *(names or ()))):
            raise SchemaError("names and null_values are lists of strings.")
        if names and len(set(names)) < len(names):
            raise SchemaError("names must differ from each other.")
        if not isinstance(options.date_format, str | None):
            raise SchemaError(f"date_format is text such as '%d/%m/%y', not {options.date_format!r}.")
        return replace(options, null_values=tuple(nulls), names=names, encoding=checked_encoding(options.encoding))

    def changes_to_values(self) -> list[tuple[str, Any]]:
        """For saved states. Only what is set is named, so that an option can be added without outdating them."""
        values = {
            "null_values": sorted(self.null_values),
            "thousands": self.thousands,
            "dayfirst": self.dayfirst,
            "date_format": self.date_format,
            "comment_prefix": self.comment_prefix,
            "quote_char": [] if self.quote_char == '"' else [self.quote_char],
            "escape_char": None if self.escape_char == self.quote_char else self.escape_char,
            "delimiter": self.delimiter if len(self.delimiter or "") > 1 else None,
        }
        return [(name, value) for name, value in values.items() if value not in (None, [])]

    def with_nulls(self, words: Iterable[str]) -> str:
        """The argument that makes these missing too."""
        return f"null_values={list(dict.fromkeys([*self.null_values, *words]))}"

    def spelling(self) -> tuple[int, int, tuple[str, ...], tuple[str, ...]]:
        """As the native decoder takes it."""
        decimal = ord("," if self.decimal_comma else ".")
        return decimal, code_of(self.thousands), self.null_values, NULL_WORDS


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def code_of(mark: str | None) -> int:
    return -1 if mark is None else ord(mark)
