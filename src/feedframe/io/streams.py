"""A file's content as a stream of bytes: plain, inflated or re-encoded."""

from __future__ import annotations

import codecs
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from feedframe.errors import DataError, SchemaError, reason_of, warn
from feedframe.io import magic
from feedframe.io.codecs import CODECS, Member, Unreadable
from feedframe.io.files import File

_SMALL_STEP = 1 << 16
_LARGE_STEP = 1 << 20
_MOST_OUTPUT = 1 << 18  # of one step of inflating; a larger one would often be in fresh pages
STREAM_STATE_BYTES = _LARGE_STEP // 2 + (1 << 17)  # the most that gzip holds: input not yet inflated, and history
_HEADER_BYTES = 1 << 12  # so that a member's header is read in one piece


class Stream(ABC):
    enterable = False  # whether positions are the file's own
    position = 0
    window = history = 0  # the most bytes that any of its decoders so far might keep of its output, and that one did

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
        filled = 0
        while filled < len(out) and (piece := self._leftover or memoryview(self._produce(len(out) - filled))):
            count = min(len(piece), len(out) - filled)
            out[filled : filled + count] = np.frombuffer(piece, np.uint8, count)  # NumPy copies without the GIL
            self._leftover = piece[count:] if count < len(piece) else memoryview(b"")
            filled += count
        self.position += filled
        return filled


class Inflated(_Converted):
    """Every member of a compressed file. With `on_damage`, those bytes end the stream where an error would."""

    def __init__(self, file: File, on_damage: bytes | None = None, kind: str | None = "gzip") -> None:
        self._file, self._source, self._on_damage, self._kind = file, PlainStream(file), on_damage, kind
        self._member: Member | None = None
        self._failed, self._produced = False, 0

    def _next_head(self, portion: int) -> bytes:
        """What follows the member that has ended."""
        data = self._member.decoder.unused_data if self._member else b""
        while True:
            if self._kind == "xz":  # its streams may be padded, four zeros at a time
                data = data[(len(data) - len(data.lstrip(b"\0"))) // 4 * 4 :]
            if len(data) >= _HEADER_BYTES or not (more := self._source.read(portion).tobytes()):
                return data
            data += more

    def _produce(self, wanted: int) -> bytes:
        # A failing step loses its output, so going on past damage needs the same steps on every pass.
        wanted = min(wanted, _LARGE_STEP) if self._on_damage is None else _SMALL_STEP
        step, portion = min(wanted, _MOST_OUTPUT), max(_SMALL_STEP, wanted // 2)
        while not self._failed:
            data: Any = b""
            if self._member is None or self._member.decoder.eof:
                data, self._member = self._next_head(portion), None
                if not data:
                    return b""
                try:
                    self._member = CODECS[self._kind](data[:_HEADER_BYTES])
                except Unreadable as reason:
                    raise DataError(f"{self._file}: {reason}") from None
                if self._member is None:
                    return self._fail("other bytes follow its end")
                self.window, self._produced = max(self.window, self._member.window), 0
            elif self._member.decoder.needs_input:
                data = self._source.read(portion)
            decoder = self._member.decoder
            starved = decoder.needs_input and not len(data)
            try:
                output = decoder.decompress(data, step)
            except self._member.error as error:
                return self._fail(reason_of(error))
            if output:
                self._produced += len(output)
                self.history = max(self.history, min(self._member.window, self._member.cost * self._produced))
                return output
            if starved and not decoder.eof:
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
            self.window, self.history = self._source.window, self._source.history
            try:
                output = self._decoder.decode(data, final=not data).encode()
            except UnicodeError as error:
                place = f"before byte {self._source.position:,}"
                raise DataError(f"{self._file}, {place}: {reason_of(error)}. Pass the right encoding=.") from None
            if output or not data:
                return output


def open_stream(file: File, on_damage: bytes | None = None) -> Stream:
    """The content, inflated if the file's first bytes say so."""
    kind = magic.kind_of_content(file.read(0, magic.HEAD_BYTES).tobytes())
    return Inflated(file, on_damage, kind) if kind in CODECS else PlainStream(file)


def checked_encoding(encoding: str) -> str:
    try:
        "".encode(encoding)  # unlike codecs.lookup, this refuses codecs that are not for text
    except (LookupError, TypeError):
        raise SchemaError(f"{encoding!r} is not a text encoding.") from None
    return codecs.lookup(encoding).name.removesuffix("-sig")


def open_text(file: File, encoding: str) -> Stream:
    """The content as UTF-8. The encoding is as `checked_encoding` names it."""
    stream = open_stream(file)
    return stream if encoding == "utf-8" else Recoded(file, stream, encoding)
