"""Functions of text, under `.str`. They take "str" columns, and "bytes" columns that hold UTF-8."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any, Generic, Self, TypeVar

import pyarrow as pa

from feedframe.arguments import check_integer
from feedframe.columns import casting
from feedframe.columns.arrow import from_arrow, type_from_arrow
from feedframe.columns.parts import Parts, arrow_scalar_type, to_parts
from feedframe.errors import SchemaError, reason_of
from feedframe.expr.tree import Kernel, Node, expect
from feedframe.schema import ColumnType, Dense, Ragged, depth_of, item_of, nested

E = TypeVar("E", bound=Node)

_ON_RAW_BYTES = ("binary_length", "starts_with", "ends_with", "match_substring")


def bind_text(type_: ColumnType, *, kernel: str, **options: Any) -> tuple[ColumnType, Kernel]:
    """Runs the Arrow kernel of that name on every string."""
    import pyarrow.compute as pc

    item = expect(type_, "US", "text")
    dtype = item.dtype if kernel in _ON_RAW_BYTES else "str"
    function = partial(getattr(pc, kernel), **options)
    try:
        result = type_from_arrow(function(pa.array(["a"], arrow_scalar_type(dtype))).type)
    except (pa.ArrowException, TypeError) as error:
        raise SchemaError(f"{reason_of(error)}.") from None
    assert isinstance(result, Dense | Ragged)
    if isinstance(result, Ragged) and item.shape:
        raise SchemaError(f"the strings of {type_} cannot each become a list.")

    def run(parts: Parts) -> Parts:
        parts = casting.cast(parts, item.dtype, dtype)
        array = function(casting.flat_arrow(parts))
        found = to_parts(from_arrow(array, result), result)
        if found.levels:
            return replace(found, levels=[*parts.levels, *found.levels])
        return parts.holding(found.values)

    return nested(Dense(item_of(result).dtype, item.shape), depth_of(type_) + depth_of(result)), run


class Strings(Generic[E]):
    """The functions under `expression.str`. Patterns are plain text unless `regex=True`, and then RE2's."""

    def __init__(self, expression: E) -> None:
        self._expression = expression

    def _call(self, name: str, kernel: str, **options: Any) -> E:
        return self._expression._call(f"str.{name}", partial(bind_text, kernel=kernel), **options)

    def lower(self) -> E:
        """In lower case."""
        return self._call("lower", "utf8_lower")

    def upper(self) -> E:
        """In upper case."""
        return self._call("upper", "utf8_upper")

    def strip(self, characters: str | None = None) -> E:
        """Without white space, or without any of `characters`, at either end."""
        if characters is None:
            return self._call("strip", "utf8_trim_whitespace")
        return self._call("strip", "utf8_trim", characters=characters)

    def len_chars(self) -> E:
        """The number of characters."""
        return self._call("len_chars", "utf8_length")

    def len_bytes(self) -> E:
        """The number of bytes."""
        return self._call("len_bytes", "binary_length")

    def starts_with(self, prefix: str) -> E:
        """Whether it starts with `prefix`."""
        return self._call("starts_with", "starts_with", pattern=prefix)

    def ends_with(self, suffix: str) -> E:
        """Whether it ends with `suffix`."""
        return self._call("ends_with", "ends_with", pattern=suffix)

    def contains(self, pattern: str, *, regex: bool = False) -> E:
        """Whether `pattern` is anywhere in it."""
        suffix = "_regex" if regex else ""
        return self._call(f"contains{suffix}", f"match_substring{suffix}", pattern=pattern)

    def replace(self, pattern: str, replacement: str, *, regex: bool = False) -> E:
        """With every match of `pattern` replaced."""
        if not pattern:
            raise SchemaError("The pattern to replace cannot be empty.")
        suffix = "_regex" if regex else ""
        return self._call(f"replace{suffix}", f"replace_substring{suffix}", pattern=pattern, replacement=replacement)

    def slice(self, start: int, stop: int | None = None) -> E:
        """The characters [start:stop], as in Python."""
        end = 2**31 - 1 if stop is None else check_integer("stop", stop, -(2**31))
        return self._call("slice", "utf8_slice_codeunits", start=check_integer("start", start, -(2**31)), stop=end)

    def split(self, separator: str = " ") -> E:
        """A list of the pieces between separators."""
        return self._call("split", "split_pattern", pattern=separator)


class HasStrings(Node):
    @property
    def str(self) -> Strings[Self]:
        """Functions of text, such as `.str.lower()`."""
        return Strings(self)
