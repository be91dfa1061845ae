"""`simplecache::` and its siblings: local copies of the pieces of a file that were read.

fsspec's own copies are named by the path alone and written in place, so they may be stale or half there.
"""

from __future__ import annotations

import functools
import os
import tempfile
import threading
import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from feedframe.digest import digest
from feedframe.io.files import File, Store

_PIECE_BYTES = 4 << 20
_downloads: WeakValueDictionary[tuple[int, Path], threading.Semaphore] = WeakValueDictionary()


@functools.cache
def _temporary_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="feedframe-", ignore_cleanup_errors=True)


class CopyingStore:
    def __init__(self, prefix: str, store: Store, options: Mapping[str, Any]) -> None:
        folder = options.get("cache_storage", "TMP")
        folder = folder[-1] if isinstance(folder, list | tuple) else folder
        self._folder = None if folder == "TMP" else os.path.abspath(os.path.expanduser(folder))
        self._prefix, self._store = prefix, store

    def _copied(self, file: File) -> File:
        # With no stamp, a later frame could not tell whether the copy is still good.
        folder, key = (self._folder, digest(file.identity)) if file.identity else (None, uuid.uuid4().hex)
        return _CopiedFile(self._prefix + file.path, file.size, file, folder, key)

    def file(self, path: str) -> File | None:
        return (file := self._store.file(path.removeprefix(self._prefix))) and self._copied(file)

    def within(self, folder: str, name: str) -> File | None:
        return (file := self._store.within(folder.removeprefix(self._prefix), name)) and self._copied(file)

    def below(self, folder: str) -> list[File]:
        return [self._copied(file) for file in self._store.below(folder.removeprefix(self._prefix))]

    def matching(self, pattern: str) -> list[File | str]:
        found = self._store.matching(pattern.removeprefix(self._prefix))
        return [match if isinstance(match, str) else self._copied(match) for match in found]


@dataclass(frozen=True, slots=True)
class _CopiedFile(File):
    original: File
    folder: str | None
    key: str

    @property
    def identity(self) -> tuple[Any, ...] | None:
        return self.original.identity

    def read_ranges(self, offsets: np.ndarray, sizes: np.ndarray, out: np.ndarray) -> None:
        place = 0
        for offset, size in zip(offsets.tolist(), sizes.tolist()):
            end = offset + size
            while offset < end:
                piece, within = divmod(offset, _PIECE_BYTES)
                count = min(end - offset, _PIECE_BYTES - within)
                self._read_piece(piece, within, out[place : place + count])
                offset, place = offset + count, place + count

    def _read_piece(self, piece: int, within: int, out: np.ndarray) -> None:
        path = Path(self.folder or _temporary_folder().name, f"{self.key}-{piece}")
        with _downloads.setdefault((os.getpid(), path), threading.Semaphore()):
            with suppress(OSError), path.open("rb") as copy:
                copy.seek(within)
                if copy.readinto(out.data) == len(out):
                    return
            data = self.original.read(piece * _PIECE_BYTES, _PIECE_BYTES)
            out[:] = data[within : within + len(out)]
            draft = path.with_name(f".{uuid.uuid4().hex}.partial")
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                draft.write_bytes(data.data)
                draft.replace(path)
            except OSError:  # a copy is only a speed-up
                with suppress(OSError):
                    draft.unlink()
