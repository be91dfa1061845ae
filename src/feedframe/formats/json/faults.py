"""The words for a row that is no JSON object."""

from __future__ import annotations

import json

from feedframe.errors import SKIP_ADVICE, Fault
from feedframe.formats.json.container import JsonFiles
from feedframe.formats.text.files import not_utf8
from feedframe.sources.containers import Records

_VALUES = {b"[": "a list", b'"': "text", b"n": "null", b"t": "true", b"f": "false"}


def can_skip(files: JsonFiles, rows: Records, position: int, code: str) -> bool:
    """Broken syntax may have taken in other rows, unless each is a line."""
    return code != "syntax" or files.layout(rows.origins.files[rows.origin_of(position)]).kind == "lines"


def describe_row(files: JsonFiles, rows: Records, position: int, fault: tuple[int, int, str, bytes]) -> Fault:
    row, _, code, detail = fault
    if code == "utf8":
        return Fault(row, f"the key {not_utf8(detail)}")
    record = rows.data[rows.starts[position] : rows.ends[position]].tobytes().strip().removeprefix(b"\xef\xbb\xbf")
    if code == "not_object":
        found = _VALUES.get(record[:1], "a number")
        remedy = 'Write objects, as pandas does with to_json(orient="records"), or use read_text.'
        return Fault(row, f"a row must be an object, but this is {found}. {remedy}{SKIP_ADVICE}")
    reason = ""
    try:
        json.loads(record.decode(errors="replace"))
    except json.JSONDecodeError as error:
        place = f"character {error.colno:,}" + f" of its line {error.lineno:,}" * (error.lineno > 1)
        near = error.doc[max(0, error.pos - 20) : error.pos + 20]
        reason = f" ({error.msg.removesuffix(' at')} at {place}, in {near!r})"
    except (RecursionError, ValueError):  # its own limits, on nesting and on digits
        pass
    remedy = f"Mend it.{SKIP_ADVICE}" if can_skip(files, rows, position, code) else "Mend it."
    return Fault(row, f"the row is not valid JSON{reason}. {remedy}")
