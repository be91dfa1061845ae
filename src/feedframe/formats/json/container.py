"""The rows of JSON files: lines, the items of one array, or objects that follow each other over any lines."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from feedframe import _native
from feedframe.errors import DataError, Location
from feedframe.formats.text.files import TextFiles
from feedframe.io.files import File
from feedframe.io.streams import Stream
from feedframe.sources.containers import Records, Spans

_HEAD_BYTES = 1 << 13
_MOST_HEAD_BYTES = 1 << 25
_MOST_GUESSES = 32
_SPACES = re.compile(rb"[ \t\r\n]*")
_CLOSING = re.compile(rb"[\s,]*\]\s*")
_EMPTY_ROWS = re.compile(rb"(?:\{\}\s*)+(?=\{\r?\n)")
_FIRST_KEY = re.compile(rb'\{\s*"[^"]{0,100}"')


class Layout(NamedTuple):
    kind: Literal["lines", "array", "objects"]
    start: int


def _layout_of(head: bytes, start: int, final: bool) -> Layout | None:
    """None if it takes more of the file to tell. In doubt it is lines, where damage stays within its row."""
    first = _past_spaces(head, start)
    if head.startswith(b"[", first):
        if _CLOSING.fullmatch(head, first + 1) or _past_spaces(head, first + 1) == len(head):
            if not final:
                return None
            if b"]" in head:
                return Layout("lines", len(head))
        return Layout("array", first + 1)
    if empty := _EMPTY_ROWS.match(head, first):  # they take one line either way
        first = empty.end()
    end = head.find(b"\n", first)
    if end >= 0 and (second := _past_spaces(head, end)) < len(head):
        last = head[first:end].rstrip()[-1:]
        goes_on = last == b"[" or (last in b"{,:" and head[second - 1 : second + 1] != b"\n{")
        return Layout("objects" if head.startswith(b"{", first) and goes_on else "lines", start)
    if not final:
        return None
    starts = _native.find_json_values(np.frombuffer(head, np.uint8), np.array([first, len(head)]), True, False)[0]
    joined = len(starts) > 1 and head[starts[0]] == head[starts[1]] == ord("{")  # as json.dump in a loop leaves them
    return Layout("objects" if joined else "lines", start)


def _past_spaces(text: bytes, start: int) -> int:
    return spaces.end() if (spaces := _SPACES.match(text, start)) else start


class JsonFiles(TextFiles):
    def __init__(self, files: Sequence[File], encoding: str) -> None:
        super().__init__(files, encoding)
        self._layouts: dict[int, Layout] = {}

    def layout(self, file: int) -> Layout:
        """Found when it is first needed, since a corpus has many files."""
        if file not in self._layouts:
            stream, head, layout = self.content(file), b"", None
            while layout is None:
                head += (more := stream.read(wanted := len(head) or _HEAD_BYTES)).tobytes()
                final = len(more) < wanted or len(head) >= _MOST_HEAD_BYTES
                layout = _layout_of(head, self.start_of_text(file, head), final)
            self._layouts[file] = layout
        return self._layouts[file]

    def open(self, file: int) -> Stream:
        stream = self.content(file)
        stream.skip_to(self.layout(file).start)
        return stream

    def find_records(self, file: int, data: np.ndarray, bounds: np.ndarray, final: bool) -> Spans:
        if (kind := self.layout(file).kind) == "lines":
            return _native.find_lines(data, bounds, final, False)
        return _native.find_json_values(data, bounds, final, kind == "array")

    def scan(self, file: int, sizes: Iterator[int], stream: Stream | None = None) -> Iterator[Records]:
        return map(_undamaged, super().scan(file, sizes, stream))

    def check_end(self, file: int, records: int, last: Records | None) -> None:
        if self.layout(file).kind != "array":
            return
        if last is None or not _CLOSING.fullmatch(_undamaged(last).data[last.ends[-1] :].data):
            place = last.locate(last.count - 1) if last else self.files[file]
            problem = "the array does not close, so the file was cut short or a bracket is missing here"
            raise DataError(f"{place}: {problem}. Copy it again, or mend it.")

    def location(self, file: int, record: int | None, offset: int) -> Location:
        place = super().location(file, record, offset)
        return replace(place, line=None) if place.line == 1 and record != 0 else place  # all is on that line

    def resync(self, head: Records, data: np.ndarray) -> int | None:
        """After a line end; or else where the bytes around the start of the second row come again."""
        if self.layout(file := head.origins.files[0]).kind == "lines":
            found = re.search(b"\n", data.data)
            return found and found.end()
        if head.count < 2 or not (key := _FIRST_KEY.match(head.data.data, head.starts[1])):
            return None
        before, text, at = head.data[head.ends[0] - 1 : head.starts[1]].tobytes(), data.tobytes(), 0
        for _ in range(_MOST_GUESSES):
            if (at := text.find(before + key[0], at)) < 0:
                break
            starts, _, _, damaged = self.find_records(file, data, np.array([at + len(before), len(data)]), False)
            if damaged < 0:
                return at + len(before)
            at = starts[damaged]  # that was a list within a row, which ends here
        return None


def _undamaged(rows: Records) -> Records:
    """Where the rows cannot be told apart, skipping would lose sound ones and count them as one."""
    if rows.first_damaged < 0:
        return rows
    place = rows.locate(rows.first_damaged)
    if rows.data[rows.starts[rows.first_damaged]] == ord("]"):
        remedy = 'If each line is a list, make it an object, as in {"messages": [...]}, or use read_text.'
        raise DataError(f"{place}: an array closes here, and more follows it. {remedy}")
    problem = "the row does not close, so the file was cut short or a bracket or a quote is missing"
    raise DataError(f"{place}: {problem}. Copy it again, or mend it.")
