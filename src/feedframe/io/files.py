"""A file as it was when its frame was made, and reads from it that notice a change."""

from __future__ import annotations

import bisect
import errno
import io
import os
import stat
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from feedframe import _native
from feedframe.digest import digest
from feedframe.errors import BadRows, DataError, FeedframeError, printable, reason_of, without_secrets

_LASTING = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EACCES, errno.EPERM, errno.ELOOP, errno.ENAMETOOLONG)


class TemporaryError(DataError):
    """The store failed in a way that may pass. It says nothing about the file, so nothing is to be learnt from it."""


def is_lasting(code: int | None) -> bool:
    """Whether an errno is about the file, rather than the store."""
    return code in _LASTING


def _unreadable(path: str, code: int | None) -> DataError:
    kind = DataError if is_lasting(code) else TemporaryError
    return kind(f"{printable(path)} cannot be read: {os.strerror(code or errno.EIO)}.")


@dataclass(frozen=True, slots=True)
class File(ABC):
    path: str  # as the user wrote it
    size: int

    def __str__(self) -> str:
        return without_secrets(self.path)

    @property
    @abstractmethod
    def identity(self) -> tuple[Any, ...] | None:
        """What tells this version of this file from any other; None if its store cannot say."""

    @abstractmethod
    def read_ranges(self, offsets: np.ndarray, sizes: np.ndarray, out: np.ndarray) -> None:
        """Fills `out` with these ranges, end to end. They lie within `size`."""

    def read(self, offset: int = 0, size: int | None = None) -> np.ndarray:
        """Up to `size` bytes."""
        out = np.empty(max(0, self.size - offset if size is None else min(size, self.size - offset)), np.uint8)
        if len(out):
            self.read_ranges(np.array([offset]), np.array([len(out)]), out)
        return out

    def changed(self) -> DataError:
        return DataError(f"{self} has changed since the frame was made. Read it again to use the new content.")


class Store(Protocol):
    """A file system."""

    def file(self, path: str) -> File | None:
        """None if there is nothing there, or a folder."""

    def within(self, folder: str, name: str) -> File | None:
        """The same for a relative path, in which no character is special."""

    def below(self, folder: str) -> list[File]:
        """The files at any depth, if it is a folder."""

    def matching(self, pattern: str) -> list[File | str]:
        """Files, and the paths of folders."""


@dataclass(frozen=True, slots=True)
class LocalFile(File):
    absolute: str
    modified_ns: int
    status_changed_ns: int  # catches a replacement that kept the size and the modification time

    @classmethod
    def at(cls, path: str) -> LocalFile:
        try:
            status = os.stat(path)
        except OSError as error:
            raise _unreadable(path, error.errno) from None
        if not stat.S_ISREG(status.st_mode):
            raise DataError(f"{printable(path)} is a pipe or a device, which cannot be read twice. Save it to a file.")
        return cls(path, status.st_size, os.path.abspath(path), status.st_mtime_ns, status.st_ctime_ns)

    @property
    def identity(self) -> tuple[Any, ...]:
        return self.absolute, self.size, self.modified_ns, self.status_changed_ns

    def read_ranges(self, offsets: np.ndarray, sizes: np.ndarray, out: np.ndarray) -> None:
        error, size, modified_ns, count = _native.read_ranges(os.fsencode(self.absolute), offsets, sizes, out)
        if error:
            raise _unreadable(self.path, error)
        if (size, modified_ns, count) != (self.size, self.modified_ns, len(out)):
            raise self.changed()


@contextmanager
def blaming(file: File, format_name: str) -> Iterator[None]:
    """Turns a library's complaint about the file into our error."""
    try:
        yield
    except (FeedframeError, BadRows):
        raise
    except Exception as error:
        file.read(0, 1)  # raises if the cause is that the file has changed
        raise DataError(f"{file} cannot be read as {format_name}: {reason_of(error)}.") from error


def merged(ranges: Sequence[range]) -> list[range]:
    """With neighbours joined."""
    joined: list[range] = []
    for part in ranges:
        joined.append(range(joined.pop().start, part.stop) if joined and joined[-1].stop == part.start else part)
    return joined


class FileObject(io.RawIOBase):
    """A File, for libraries that want to seek and read. It holds no descriptor."""

    def __init__(self, file: File) -> None:
        self._file, self._position = file, 0
        self._starts: list[int] = []
        self._fetched: list[np.ndarray] = []

    def prefetch(self, ranges: Sequence[range]) -> None:
        """Reads these at once, which for a remote file is far quicker than one by one, and forgets earlier ones."""
        parts = merged(
            sorted(
                (part for part in ranges if 0 <= part.start < part.stop <= self._file.size), key=lambda part: part.start
            )
        )
        self._starts, sizes = [part.start for part in parts], np.array([len(part) for part in parts], np.int64)
        data = np.empty(sizes.sum(), np.uint8)
        self._file.read_ranges(np.array(self._starts, np.int64), sizes, data)
        self._fetched = np.split(data, np.cumsum(sizes)[:-1])

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._file.size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        out = np.frombuffer(buffer, np.uint8)[: max(0, self._file.size - self._position)]
        number = bisect.bisect(self._starts, self._position) - 1
        if number >= 0 and len(held := self._fetched[number][self._position - self._starts[number] :]) >= len(out):
            out[:] = held[: len(out)]
        elif len(out):
            self._file.read_ranges(np.array([self._position]), np.array([len(out)]), out)
        self._position += len(out)
        return len(out)


def spread_sample(count: int, most: int) -> list[int]:
    """Up to `most` of range(count), evenly spaced, with the first and the last."""
    return list(range(count)) if count <= most else [step * (count - 1) // (most - 1) for step in range(most)]


def fingerprint_files(files: Sequence[File]) -> str:
    """Every size, and both ends of a few files. Not names or times, which change when data is moved."""
    sampled = [files[number] for number in spread_sample(len(files), 8)]
    ends = [file.read(offset, 4096) for file in sampled for offset in (0, max(0, file.size - 4096))]
    return digest(np.array([file.size for file in files], np.int64), ends)


def identify_files(files: Sequence[File], *how_read: Any) -> str | None:
    identities = [file.identity for file in files]
    return None if None in identities else digest(identities, how_read)


def describe_files(files: Sequence[File]) -> str:
    return str(files[0]) if len(files) == 1 else f"{files[0]} and {len(files) - 1:,} more"


def any_remote(files: Sequence[File]) -> bool:
    return not all(isinstance(file, LocalFile) for file in files)
