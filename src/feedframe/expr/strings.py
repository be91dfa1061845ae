"""Functions of text, under `.str`. They take "str" columns, and "bytes" columns that hold UTF-8."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any, Generic, Self, TypeVar

import numpy as np
import pyarrow as pa

from feedframe.arguments import check_integer
from feedframe.columns import casting
from feedframe.columns.arrow import from_arrow, type_from_arrow
from feedframe.columns.parts import Parts, arrow_scalar_type, to_parts
from feedframe.errors import SchemaError, reason_of
from feedframe.expr.broadcast import Operand, broadcast_type, dtype_of, elementwise
from feedframe.expr.tree import Kernel, Node, Scalar, expect
from feedframe.schema import ColumnType, Dense, Ragged, constant, depth_of, item_of, nested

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


def bind_concatenate(left: Operand, right: Operand) -> tuple[ColumnType, Kernel]:
    """`+` on text. It is bytes if a column is, and a constant takes the column's dtype."""
    import pyarrow.compute as pc

    sides = (left, right)
    dtype = "bytes" if any(dtype_of(side) == "bytes" and not isinstance(side, Scalar) for side in sides) else "str"
    if any(isinstance(side, Scalar) and np.ndim(side.value) for side in sides):
        raise SchemaError("text is joined with one constant, not with several.")
    text = arrow_scalar_type(dtype)
    fixed = [pa.scalar(constant(s.value, dtype).item(), text) if isinstance(s, Scalar) else None for s in sides]
    nothing = pa.scalar("", text)

    def joined(*values: Any) -> pa.Array:
        pieces = [value.view(text) if scalar is None else scalar for value, scalar in zip(values, fixed)]
        return pc.call_function("binary_join_element_wise", [*pieces, nothing])

    return broadcast_type(sides, dtype), elementwise(joined)


class Strings(Generic[E]):
    """The functions under `expression.str`. They take "str" columns, and "bytes" columns that hold UTF-8.

    A null gives a null, and in a list they apply to each item. Patterns are plain text unless `regex=True`.

    >>> ff.from_arrays({"x": [" Oslo", None]}).select(y=ff.col("x").str.strip().str.lower()).collect()
    {'y': array(['oslo', None], dtype=object)}
    """

    def __init__(self, expression: E) -> None:
        self._expression = expression

    def _call(self, name: str, kernel: str, **options: Any) -> E:
        return self._expression._call(f"str.{name}", partial(bind_text, kernel=kernel), **options)

    def lower(self) -> E:
        """In lower case, in any script.

        >>> ff.from_arrays({"x": ["ÅRE"]}).select(y=ff.col("x").str.lower()).collect()
        {'y': array(['åre'], dtype=object)}
        """
        return self._call("lower", "utf8_lower")

    def upper(self) -> E:
        """In upper case, in any script.

        >>> ff.from_arrays({"x": ["åre"]}).select(y=ff.col("x").str.upper()).collect()
        {'y': array(['ÅRE'], dtype=object)}
        """
        return self._call("upper", "utf8_upper")

    def strip(self, characters: str | None = None) -> E:
        """Without white space, or without any of `characters`, at either end.

        >>> ff.from_arrays({"x": ["$5 ", "$$"]}).select(y=ff.col("x").str.strip("$ ")).collect()
        {'y': array(['5', ''], dtype=object)}
        """
        if characters is None:
            return self._call("strip", "utf8_trim_whitespace")
        return self._call("strip", "utf8_trim", characters=characters)

    def len_chars(self) -> E:
        """The number of Unicode code points.

        >>> ff.from_arrays({"x": ["Åre", ""]}).select(y=ff.col("x").str.len_chars()).collect()
        {'y': array([3, 0])}
        """
        return self._call("len_chars", "utf8_length")

    def len_bytes(self) -> E:
        """The number of bytes, in UTF-8. It works on any bytes too.

        >>> ff.from_arrays({"x": ["Åre", ""]}).select(y=ff.col("x").str.len_bytes()).collect()
        {'y': array([4, 0])}
        """
        return self._call("len_bytes", "binary_length")

    def starts_with(self, prefix: str) -> E:
        """Whether it starts with `prefix`. Everything starts with the empty string.

        >>> ff.from_arrays({"x": ["chr1", "MT"]}).select(y=ff.col("x").str.starts_with("chr")).collect()
        {'y': array([ True, False])}
        """
        return self._call("starts_with", "starts_with", pattern=prefix)

    def ends_with(self, suffix: str) -> E:
        """Whether it ends with `suffix`. Everything ends with the empty string.

        >>> ff.from_arrays({"x": ["a.jpg", "b.JPG"]}).select(y=ff.col("x").str.ends_with(".jpg")).collect()
        {'y': array([ True, False])}
        """
        return self._call("ends_with", "ends_with", pattern=suffix)

    def contains(self, pattern: str, *, regex: bool = False) -> E:
        """Whether `pattern` is anywhere in it. With `regex`, that is a regular expression in RE2's syntax.

        >>> ff.from_arrays({"x": ["a1", "b"]}).select(y=ff.col("x").str.contains("[0-9]", regex=True)).collect()
        {'y': array([ True, False])}
        """
        suffix = "_regex" if regex else ""
        return self._call(f"contains{suffix}", f"match_substring{suffix}", pattern=pattern)

    def replace(self, pattern: str, replacement: str, *, regex: bool = False) -> E:
        """With `replacement` for every match of `pattern`, which cannot be empty.

        With `regex`, the pattern is a regular expression in RE2's syntax.

        >>> ff.from_arrays({"x": ["1,234,567"]}).select(y=ff.col("x").str.replace(",", "")).collect()
        {'y': array(['1234567'], dtype=object)}
        """
        if not pattern:
            raise SchemaError("The pattern to replace cannot be empty.")
        suffix = "_regex" if regex else ""
        return self._call(f"replace{suffix}", f"replace_substring{suffix}", pattern=pattern, replacement=replacement)

    def slice(self, start: int, stop: int | None = None) -> E:
        """The characters from `start` to before `stop`. As in Python, either may be negative or past the end.

        >>> ff.from_arrays({"x": ["2024-01", "7"]}).select(y=ff.col("x").str.slice(-2)).collect()
        {'y': array(['01', '7'], dtype=object)}
        """
        end = 2**31 - 1 if stop is None else check_integer("stop", stop, -(2**31))
        return self._call("slice", "utf8_slice_codeunits", start=check_integer("start", start, -(2**31)), stop=end)

    def split(self, separator: str = " ") -> E:
        """A list of the pieces between each `separator`. Empty pieces are kept, so the empty string gives one.

        >>> frame = ff.from_arrays({"x": ["a,,b", ""]})
        >>> frame.select(y=ff.col("x").str.split(",")).collect()["y"].to_list()
        [['a', '', 'b'], ['']]
        """
        return self._call("split", "split_pattern", pattern=separator)


class HasStrings(Node):
    @property
    def str(self) -> Strings[Self]:
        """Functions of text, for "str" columns and for "bytes" columns that hold UTF-8. A null gives a null.

        >>> ff.from_arrays({"x": [b"Oslo", None]}).select(y=ff.col("x").str.upper()).collect()
        {'y': array(['OSLO', None], dtype=object)}
        """
        return Strings(self)
