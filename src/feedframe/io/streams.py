"""A file's content as a stream of bytes: plain, inflated or re-encoded."""

from __future__ import annotations

import codecs
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from feedframe.errors import DataError, reason_of, warn
from feedframe.io import magic
from feedframe.io.files import File

_SMALL_STEP = 1 << 16
_LARGE_STEP = 1 << 20
_MOST_OUTPUT = 1 << 18  # of one step of inflating; a larger one would often be in fresh pages
STREAM_STATE_BYTES = _LARGE_STEP // 2 + (1 << 17)  # the most that a stream holds: input not yet inflated, and history
_HEADER_BYTES = 1 << 12  # so that a member's header is read in one piece


class Stream(ABC):
    enterable = False  # whether positions are the file's own
    position = 0

    @property
    def stored_position(self) -> int:
        """How far into the file itself the stream has read."""
        return self.position

    @abstractmethod
    def read_into(self, out: np.ndarray) -> int:
        """Fills `out`, or returns the smaller number of bytes that were left."""

    def read(self, size: int) -> np.ndarray:
        out = np.empty(size, np.uint8)
        return out[: self.read_into(out)]

    def skip_to(self, position: int, between_steps: Callable[[], None] = lambda: None) -> None:
        while self.position < position and len(self.read(min(position - self.position, _MOST_OUTPUT))):
            between_steps()


class PlainStream(Stream):
    enterable = True

    def __init__(self, file: File) -> None:
        self._file = file

    def read_into(self, out: np.ndarray) -> int:
        count = max(0, min(len(out), self._file.size - self.position))
        if count:
            self._file.read_ranges(np.array([self.position]), np.array([count]), out[:count])
        self.position += count
        return count

    def skip_to(self, position: int, between_steps: Callable[[], None] = lambda: None) -> None:
        self.position = position


class _Converted(Stream):
    _source: Stream
    _leftover = memoryview(b"")

    @property
    def stored_position(self) -> int:
        return self._source.stored_position

    @abstractmethod
    def _produce(self, wanted: int) -> bytes:
        """Some more bytes, or none at the end."""

    def read_into(self, out: np.ndarray) -> int:
        target, filled = memoryview(out.data), 0
        while filled < len(out) and (piece := self._leftover or memoryview(self._produce(len(out) - filled))):
            count = min(len(piece), len(out) - filled)
            target[filled : filled + count] = piece[:count]
            self._leftover = piece[count:] if count < len(piece) else memoryview(b"")
            filled += count
        self.position += filled
        return filled


class Inflated(_Converted):
    """Every member of a gzip or zlib file. With `on_damage`, those bytes end the stream where an error would."""

    def __init__(self, file: File, on_damage: bytes | None = None) -> None:
        self._file, self._source, self._on_damage = file, PlainStream(file), on_damage
        self._member: Any = None
        self._failed = False

    def _produce(self, wanted: int) -> bytes:
        from isal import igzip_lib

        # A failing step loses its output, so going on past damage needs the same steps on every pass.
        wanted = min(wanted, _LARGE_STEP) if self._on_damage is None else _SMALL_STEP
        step, portion = min(wanted, _MOST_OUTPUT), max(_SMALL_STEP, wanted // 2)
        while not self._failed:
            data: Any = b""
            if self._member is None or self._member.eof:
                data = self._member.unused_data if self._member else b""
                if len(data) < _HEADER_BYTES and not (data := data + self._source.read(portion).tobytes()):
                    return b""
                if not ((is_gzip := data.startswith(b"\x1f\x8b")) or magic.has_zlib_header(data)):
                    return self._fail("other bytes follow its end")
                flag = igzip_lib.DECOMP_GZIP if is_gzip else igzip_lib.DECOMP_ZLIB
                self._member = igzip_lib.IgzipDecompressor(flag=flag)
            elif self._member.needs_input:
                data = self._source.read(portion)
            starved = self._member.needs_input and not len(data)
            try:
                output = self._member.decompress(data, step)
            except igzip_lib.IsalError as error:  # type: ignore[misc]  # its stub has it as an instance
                return self._fail(reason_of(error))
            if output:
                return output
            if starved and not self._member.eof:
                return self._fail("it is cut short")
        return b""

    def _fail(self, reason: str) -> bytes:
        problem = f"{self._file}: the compressed data is damaged at or before byte {self._source.position:,}: {reason}."
        if self._on_damage is None:
            raise DataError(f"{problem} Copy or write it again.")
        warn(f"{problem} The rest of its {self._file.size:,} bytes is lost, and counts as one row.")
        self._failed = True
        return self._on_damage


class Recoded(_Converted):
    """Text in another encoding, as UTF-8."""

    def __init__(self, file: File, source: Stream, encoding: str) -> None:
        self._file, self._source = file, source
        self._decoder = codecs.getincrementaldecoder(encoding)()

    def _produce(self, wanted: int) -> bytes:
        while True:
            data = self._source.read(_SMALL_STEP).tobytes()
            try:
                output = self._decoder.decode(data, final=not data).encode()
            except UnicodeError as error:
                place = f"before byte {self._source.position:,}"
                raise DataError(f"{self._file}, {place}: {reason_of(error)}. Pass the right encoding=.") from None
            if output or not data:
                return output


def open_stream(file: File, on_damage: bytes | None = None) -> Stream:
    """The content, inflated if the file's first bytes say so."""
    compressed = magic.kind_of_content(file.read(0, magic.HEAD_BYTES).tobytes()) in ("gzip", "zlib")
    return Inflated(file, on_damage) if compressed else PlainStream(file)
