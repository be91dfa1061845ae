"""Surveying a sample of the rows, and telling a table that was saved as one object from a row."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable

import numpy as np

from feedframe import limits
from feedframe.errors import SKIP_ADVICE, DataError, describe_fault, warn
from feedframe.formats.json.container import JsonFiles
from feedframe.formats.json.faults import can_skip, describe_row
from feedframe.formats.json.inference import Place
from feedframe.formats.text.files import name_of
from feedframe.io.files import File
from feedframe.sources.sampling import sample_records

_SLICE_ROWS = 1 << 16  # which bounds the faults that are held
_AS_RECORDS = 'to_json(path, orient="records", lines=True)'


def survey(files: JsonFiles, skips: bool, complete: bool) -> Place:
    """With a `complete` schema it only has to find the given columns, so it may stop early."""
    root, places, first_fault = Place(), 0, ""
    counts: Counter[int] = Counter()
    for rows in sample_records(files):
        counts[rows.origins.files[0]] += rows.count
        for start in range(0, rows.count, _SLICE_ROWS):
            new, faults = root.add(rows, np.arange(start, min(rows.count, start + _SLICE_ROWS)))
            for fault in [] if rows.is_guess else faults:
                position = start + fault[0]
                stops = not skips or not can_skip(files, rows, position, fault[2])
                if stops or not first_fault:
                    first_fault = describe_fault(rows.locate(position), describe_row(files, rows, position, fault))
                if stops:
                    raise DataError(first_fault)
            if (places := places + new) > limits.COLUMNS.value or "too many keys" in root.kinds:
                if complete:
                    return root
                remedy = f"Or choose columns with schema=. If pandas wrote it, use {_AS_RECORDS}."
                raise DataError(f"{rows.locate(start)}: the number of keys is {limits.COLUMNS.refusal} {remedy}")
    if first_fault and not root.kinds and not complete:
        raise DataError(first_fault.removesuffix(SKIP_ADVICE))
    if set(counts.values()) == {1} and not complete and files.layout(file := min(counts)).kind != "array":
        _check_document(root, files.files[file], alone=len(counts) == 1)
    return root


def _are_numbers(keys: Iterable[str | None]) -> bool:
    return all(key and key.isdecimal() for key in keys)


def _check_document(root: Place, file: File, *, alone: bool) -> None:
    """Each file is one object. That is a row, unless it is plainly a table."""
    keys, members = list(root.children), list(root.children.values())
    labels = {
        tuple(member.children) if member.kinds.keys() <= {"object", "too many keys"} else () for member in members
    }
    is_grid = len(labels) == 1 and bool(inner := labels.pop())

    orient = None
    if keys in (["columns", "index", "data"], ["columns", "data"]):
        orient = "split"
    elif keys == ["schema", "data"] and "fields" in members[0].children:
        orient = "table"
    elif is_grid:
        orient = "columns" if _are_numbers(inner) else "index" if _are_numbers(keys) else None
    if orient:
        remedy = f"Save it with {_AS_RECORDS}, or use ff.from_pandas(pd.read_json({str(file)!r}, orient={orient!r}))."
        remedy += " If it is meant as one row, pass schema=."
        raise DataError(f"{file} is a whole table in one object, as pandas writes with orient={orient!r}. {remedy}")
    if not alone or re.search(r"\.(jsonl|ndjson)", name_of(file), re.IGNORECASE):
        return
    one_row = f"{file} is one object, and so one row"
    silence = "If that is meant, pass schema= or name the file .jsonl."
    lists = [key for key, member in root.children.items() if "object" in member.children.get(None, Place()).kinds]
    if is_grid:
        warn(f"{one_row}. If it is a table from pandas, save it with {_AS_RECORDS}. {silence}")
    elif lists:
        warn(f"{one_row}. If the rows are those of its list {lists[0]!r}, save that list alone. {silence}")
    elif members and all("list" in member.kinds for member in members):
        warn(f"{one_row}. If its lists are the columns, load it and use ff.from_arrays. {silence}")
