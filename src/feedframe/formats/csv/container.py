"""The rows of CSV files whose layout is known."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedframe import _native, limits
from feedframe.digest import digest
from feedframe.errors import DataError, Location
from feedframe.formats.csv.layout import Layout
from feedframe.formats.csv.options import Options
from feedframe.io.files import File
from feedframe.io.streams import Stream, open_text
from feedframe.sources.containers import Container, Records, Spans

_TOTAL = re.compile(rb"(?i)\s*(grand |sub-?)?(totals?|sum|summe|gesamt)\s*:?\s*")
_STEP_BYTES = 1 << 20  # between the places whose lines are remembered
_MOST_COUNTED_BYTES = 32 << 20  # to find the line of a sampled row, since opening a large file must not read it all


class CsvFiles(Container):
    limit = limits.CSV_ROW_BYTES

    def __init__(self, files: Sequence[File], layouts: Sequence[Layout], options: Options) -> None:
        self.files, self.layouts, self.options = files, layouts, options
        self.footer = options.skip_footer or 0
        self.merges = options.escape_char == options.quote_char  # becomes true with the one warning about it
        self._lines: dict[tuple[int, int], tuple[int, bytes]] = {}  # by file and offset: the line, and the byte before

    def open(self, file: int) -> Stream:
        stream = open_text(self.files[file], self.options.encoding)
        stream.skip_to(self.layouts[file].start)
        return stream

    def find_records(self, file: int, data: np.ndarray, bounds: np.ndarray, final: bool) -> Spans:
        return _native.find_csv_rows(data, bounds, final, self.layouts[file].dialect)

    def key(self, file: int) -> Any:
        return self.layouts[file].dialect, self.layouts[file].start, self.options.encoding, self.options.skip_footer

    def check_end(self, file: int, records: int, last: Records | None) -> None:
        if last is None or self.options.skip_footer is not None:
            return
        record = last.data[last.starts[-1] : last.ends[-1]]
        fields = [field for field in _native.csv_fields(record, self.layouts[file].dialect) or () if field.strip()]
        if fields and _TOTAL.fullmatch(fields[0]):
            remedy = "To leave it out, pass skip_footer=1; to keep it, skip_footer=0."
            place = last.locate(last.count - 1)
            raise DataError(f"{place}: the last row, {fields[0].decode()!r}, looks like a total. {remedy}")

    def fingerprint(self) -> str:
        which_rows = [layout.start for layout in self.layouts], self.footer, self.options.skip_empty_rows is False
        return digest(super().fingerprint(), which_rows, *self.options.changes_to_values())

    def location(self, file: int, record: int | None, offset: int) -> Location:
        if record is None and offset > _MOST_COUNTED_BYTES:
            return super().location(file, record, offset)
        stream, steps = open_text(self.files[file], self.options.encoding), range(0, offset + 1, _STEP_BYTES)
        known = next((step for step in reversed(steps) if (file, step) in self._lines), 0)
        line, last = self._lines.get((file, known), (1, b""))
        stream.skip_to(known)
        while text := stream.read(min(offset - stream.position, _STEP_BYTES)).tobytes():
            line += text.count(b"\n") + text.count(b"\r") - text.count(b"\r\n") - (last + text[:1] == b"\r\n")
            last = text[-1:]
            if stream.position in steps:
                self._lines[file, stream.position] = line, last
        return Location(self.files[file].path, record, line, offset)

    def resync(self, head: Records, data: np.ndarray) -> int | None:
        """After the next line end, unless the file has line ends within quotes."""
        text = head.data[: head.ends[-1]]
        ends = np.flatnonzero((text == ord("\n")) | (text == ord("\r")))
        records = np.searchsorted(head.starts, ends, "right") - 1
        if ((records >= 0) & (ends < head.ends[records])).any():
            return None
        found = re.search(rb"[\r\n]", data.data)
        return found and found.end()
