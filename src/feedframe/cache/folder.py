"""A cache in a folder. A claim is a lock on a file, which the system releases when its process dies."""

from __future__ import annotations

import fcntl
import math
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from feedframe import limits
from feedframe.errors import DataError, printable, reason_of

_ENTRY = re.compile(r"[a-z]+-[0-9a-f]{24}")  # the folder may hold other files too
_LEAST_ENTRY_BYTES = 4096  # on the disk


class Folder:
    is_remote, poll_seconds = False, 0.05
    wait_seconds = 600.0  # a process that holds a lock may be stopped, or on a machine that is gone

    def __init__(self, path: str, *, strict: bool) -> None:
        self._path, self._strict = Path(path), strict
        self._written_since_listing = math.inf

    def read(self, name: str) -> bytes | None:
        try:
            return (self._path / name).read_bytes()
        except OSError:
            return None

    def write(self, name: str, content: bytes) -> None:
        try:
            (self._path / name).write_bytes(content)
        except OSError as error:
            if self._strict:
                place = printable(str(self._path))
                raise DataError(f"The cache {place} cannot be written: {reason_of(error)}.") from None
        else:
            with suppress(OSError):
                self._make_room(name, len(content))

    def _make_room(self, newest: str, nbytes: int) -> None:
        """Deletes the entries that were used longest ago. Listing them is slow, so it is done only now and then."""
        most = limits.CACHE_BYTES.value
        self._written_since_listing += max(nbytes, _LEAST_ENTRY_BYTES)
        if self._written_since_listing < most / 16:
            return
        self._written_since_listing = 0
        entries = [(entry, entry.stat()) for entry in self._path.iterdir() if _ENTRY.fullmatch(entry.name)]
        total = 0
        for entry, status in sorted(entries, key=lambda pair: -max(pair[1].st_atime, pair[1].st_mtime)):
            if (total := total + max(status.st_size, _LEAST_ENTRY_BYTES)) > most and entry.name != newest:
                entry.unlink(missing_ok=True)
                Path(f"{entry}.lock").unlink(missing_ok=True)

    @contextmanager
    def claiming(self, name: str) -> Iterator[bool]:
        with ExitStack() as stack:
            is_free = True
            try:
                self._path.mkdir(parents=True, exist_ok=True)
                lock = os.open(self._path / f"{name}.lock", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
                stack.callback(os.close, lock)
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                stack.callback(fcntl.flock, lock, fcntl.LOCK_UN)  # closing is not enough if a fork has shared it
            except BlockingIOError:
                is_free = False
            except OSError:  # the folder is read-only, or has no locks: each process builds its own
                pass
            yield is_free

    def is_claimed(self, name: str) -> bool:
        with self.claiming(name) as is_free:
            return not is_free
