"""The framing of TFRecord files."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from feedframe import _native, limits
from feedframe.errors import DataError
from feedframe.io import magic
from feedframe.io.files import File
from feedframe.io.streams import Stream, open_stream
from feedframe.sources.containers import Container, Records, Spans


class TFRecordFiles(Container):
    """A record's span takes in its length and CRCs, which the native decoders check while it is in the CPU's cache."""

    limit = limits.RECORD_BYTES

    def __init__(self, files: Sequence[File], skips: bool) -> None:
        self.files, self.skips = files, skips

    def open(self, file: int) -> Stream:
        stored = self.files[file]
        on_damage = b"\xff" * 16 if self.skips else None  # reads as one damaged record
        head = open_stream(stored, on_damage).read(magic.HEAD_BYTES).tobytes()
        if magic.kind_of_content(head) != "tfrecord":
            magic.refuse_other_format(stored, head, "tfrecord")
            if magic.is_text(head) and head != on_damage:
                raise DataError(f"{stored} is text, not a TFRecord file. It starts with {head[:40]!r}.")
        return open_stream(stored, on_damage)

    def find_records(self, file: int, data: np.ndarray, bounds: np.ndarray, final: bool) -> Spans:
        return _native.find_tfrecords(data, bounds, final)

    def pending_size(self, data: np.ndarray) -> int:
        sound = len(data) >= 12 and _native.find_header(data[:12]) == 0
        return min(int.from_bytes(data[:8].tobytes(), "little"), 2**63 - 1) if sound else 0

    def resync(self, head: Records, data: np.ndarray) -> int | None:
        return _native.find_header(data)
