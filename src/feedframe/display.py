"""A frame's first rows as text or HTML. Whatever comes from a file is escaped."""

from __future__ import annotations

import html
import shutil
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from feedframe.columns.parts import Columns, as_arrow
from feedframe.errors import printable
from feedframe.schema import Dense, Ragged, Sparse, depth_of, item_of

_CELL_WIDTH = 36
NOT_TYPESET = "tex2jax_ignore mathjax_ignore"  # or a notebook typesets text between dollar signs


def type_label(type_: Any) -> str:
    """A short form: float32, uint8[28, 28], list[int64]."""
    if isinstance(type_, Sparse):
        return f"sparse {type_.dtype}[{type_.size}]"
    if not isinstance(type_, Dense | Ragged):
        return f"unsupported {printable(type_.stored)}"
    item, depth = item_of(type_), depth_of(type_)
    return "list[" * depth + item.dtype + (str(list(item.shape)) if item.shape else "") + "]" * depth


def _spell(scalar: Any, room: int) -> str:
    """No more of an Arrow scalar than fits: a row may hold a whole image."""
    import pyarrow as pa

    if not scalar.is_valid:
        return "null"
    if isinstance(scalar, pa.StructScalar):
        return f"{scalar['index']}: {_spell(scalar['value'], room)}"
    if isinstance(scalar, pa.ListScalar):
        text = ""
        for item in scalar.values:
            text += (", " if text else "") + _spell(item, room - len(text))
            if len(text) > room:
                break
        return f"[{text}]"
    if pa.types.is_floating(scalar.type):
        return str(np.dtype(f"f{scalar.type.byte_width}").type(scalar.as_py()))
    if pa.types.is_temporal(scalar.type):
        return str(pa.array([scalar]).to_numpy(zero_copy_only=False)[0])
    value = scalar.as_py()
    return repr(value[: max(room, 1)]) if isinstance(value, bytes) else printable(str(value)[: max(room, 1) + 1])


def number(value: float) -> str:
    return f"{value:,.0f}" if float(value).is_integer() and abs(value) < 1e15 else f"{value:.5g}"


def shorten(text: str, width: int = _CELL_WIDTH) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."


def cells(schema: Mapping[str, Any], columns: Columns, rows: int) -> list[list[str]]:
    """Per column: its name, its type and its values."""

    def values(name: str) -> list[str]:
        if name not in columns or item_of(schema[name]).dtype.startswith("complex"):
            return [shorten(str(value)) for value in columns.get(name, [""] * rows)]
        return [shorten(_spell(scalar, _CELL_WIDTH)) for scalar in as_arrow(columns[name])]

    return [[shorten(printable(name)), shorten(type_label(type_)), *values(name)] for name, type_ in schema.items()]


def text_table(columns: Sequence[Sequence[str]], width: int | None = None) -> str:
    """Columns that do not fit the terminal's width go on below."""
    width = width or shutil.get_terminal_size((120, 24)).columns
    bands: list[list[str]] = []
    for column in columns:
        padded = [cell.ljust(max(map(len, column))) for cell in column]
        if bands and len(bands[-1][0]) + 2 + len(padded[0]) <= width:
            bands[-1] = [f"{line}  {cell}" for line, cell in zip(bands[-1], padded)]
        else:
            bands.append(padded)
    return "\n\n".join("\n".join(line.rstrip() for line in band) for band in bands)


def html_table(columns: Sequence[Sequence[str]]) -> str:
    def row(cells: Sequence[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    rows = list(zip(*columns))
    head, body = "".join(row(r, "th") for r in rows[:2]), "".join(row(r, "td") for r in rows[2:])
    return f'<table class="{NOT_TYPESET}"><thead>{head}</thead><tbody>{body}</tbody></table>'
