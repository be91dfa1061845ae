"""A place in a store, with as much of `pathlib.Path` as the writers use. A store's failure is an OSError."""

from __future__ import annotations

import io
import posixpath
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from feedframe.errors import DataError, FeedframeError, SchemaError, reason_of, without_secrets
from feedframe.workers import map_files

if TYPE_CHECKING:
    from feedframe.io.remote import RemoteStore

T = TypeVar("T")

_RENAMING = ("ftp", "sftp", "ssh", "hdfs", "arrow_hdfs", "local")  # these have real folders
_SECONDS = 3600  # for one call, which may list a large folder or send all that the store's file has gathered
_LEAST_COPIED_A_SECOND = 1 << 20


def folders_of(names: Iterable[str]) -> list[str]:
    """Those that hold these relative paths at any depth, each after the one that it is in. The top is ""."""
    splits = (name.split("/") for name in names)
    return sorted({"", *("/".join(parts[:depth]) for parts in splits for depth in range(len(parts)))})


@dataclass(frozen=True)
class RemotePath:
    store: RemoteStore
    url: str
    inner: str  # within the store

    @classmethod
    def at(cls, url: str, storage_options: Mapping[str, Any] | None) -> RemotePath:
        import fsspec

        from feedframe.io.remote import RemoteStore

        protocol, shown = url.partition(":")[0], repr(without_secrets(url))
        if "::" in url.partition("[")[0]:
            raise SchemaError(f"{shown} is a chain of URLs, which can only be read. Write to the store's own URL.")
        store = RemoteStore(url, dict(storage_options or {}))
        if store.address.is_http or not (store.address.is_cloud or protocol in (*_RENAMING, "memory")):
            raise SchemaError(f"{shown} is in a store where no file can appear whole. Write to a disk, then upload.")
        if "*" in url or "?" in url:
            raise SchemaError(f"{shown} is a pattern. Name one file or folder.")
        inner = fsspec.get_filesystem_class(protocol)._strip_protocol(url).rstrip("/")
        if "/" not in inner:
            raise SchemaError(f"{shown} is the top of its store. Name a file or a folder in it.")
        return cls(store, url.rstrip("/"), inner)

    def __str__(self) -> str:
        return without_secrets(self.url)

    def __truediv__(self, name: str) -> RemotePath:
        return RemotePath(self.store, f"{self.url}/{name}", f"{self.inner}/{name}") if name else self

    @property
    def name(self) -> str:
        return posixpath.basename(self.inner)

    @property
    def parent(self) -> RemotePath:
        return RemotePath(self.store, self.url.rpartition("/")[0], self.inner.rpartition("/")[0])

    @property
    def renames(self) -> bool:
        return self.store.address.protocol in _RENAMING

    def once(self, request: Callable[[Any], T]) -> T:
        """For what cannot be tried again."""
        try:
            return self.store.ask(request, _SECONDS)
        except FeedframeError:
            raise
        except Exception as error:  # each store has errors of its own
            raise OSError(reason_of(error)) from error

    def _ask(self, request: Callable[[Any], T], seconds: float = _SECONDS) -> T:
        try:
            return self.store.retrying(self.url, lambda: self.store.ask(request, seconds))
        except DataError as error:  # which speaks of reading
            raise OSError(reason_of(error.__cause__ or error)) from error

    def sizes(self) -> dict[str, int]:
        """Of the files below it, by their relative paths. If it is a file itself, that is ""."""

        def find(fs: Any) -> dict[str, Any]:
            fs.invalidate_cache()
            info = fs.info(self.inner)
            return {self.inner: info} if info["type"] == "file" else fs.find(self.inner, detail=True)

        try:
            found = self._ask(find)
        except FileNotFoundError:
            return {}
        return {
            name.removeprefix(self.inner).removeprefix("/"): info["size"]
            for name, info in found.items()
            if info["type"] != "directory" and not name.endswith("/")
        }

    def mkdir(self, *, parents: Literal[True], exist_ok: Literal[True]) -> None:
        if self.renames and self.inner:  # an object store would make a bucket
            self._ask(lambda fs: (fs.invalidate_cache(), fs.makedirs(self.inner, exist_ok=True)))

    def open(self, mode: Literal["wb"]) -> io.BufferedWriter:
        return io.BufferedWriter(_Upload(self), 1 << 20)

    def write_text(self, data: str, encoding: str = "utf-8") -> None:
        self._ask(lambda fs: fs.pipe_file(self.inner, data.encode(encoding)))

    def read_bytes(self) -> bytes:
        return self._ask(lambda fs: fs.cat_file(self.inner))

    def touch(self) -> None:
        self.write_text("")

    def unlink(self) -> None:
        with suppress(FileNotFoundError):
            self._ask(lambda fs: fs.rm_file(self.inner))

    def put_at(self, target: RemotePath, size: int = 0) -> None:
        """Makes this file appear there, whole: by a rename, or else by a copy within the store."""
        method = "mv" if self.renames else "cp_file"
        self._ask(lambda fs: getattr(fs, method)(self.inner, target.inner), _SECONDS + size / _LEAST_COPIED_A_SECOND)

    def replace(self, target: RemotePath) -> None:
        self.put_at(target)
        if not self.renames:
            self.unlink()

    def for_each(self, task: Callable[[str], object], names: Iterable[str]) -> None:
        map_files(task, names, remote=self.store.address.is_cloud)

    def remove_empty(self, folders: Iterable[str]) -> None:
        for folder in sorted(folders, reverse=True) if self.renames else ():
            with suppress(OSError):
                self.once(lambda fs, inner=(self / folder).inner: fs.rmdir(inner))  # type: ignore[misc]

    def remove(self) -> None:
        """With all below it, as far as the store allows. fsspec's own `rm` would take the name for a glob."""
        with suppress(OSError):
            self.for_each(lambda name: (self / name).unlink(), self.sizes())
            if self.renames:
                left = self.once(lambda fs: (fs.invalidate_cache(), fs.find(self.inner, withdirs=True))[1])
                self.remove_empty(name.removeprefix(self.inner).removeprefix("/") for name in left)


class _Upload(io.RawIOBase):
    """The store's own file, which holds one part in memory at a time."""

    def __init__(self, path: RemotePath) -> None:
        self._path, self._is_sound = path, False
        self._handle: Any = None
        self._handle = path.once(lambda fs: fs.open(path.inner, "wb"))
        self._is_sound = True

    def writable(self) -> bool:
        return True

    def _call(self, method: str, *arguments: Any) -> None:
        self._is_sound = False
        self._path.once(lambda _: getattr(self._handle, method)(*arguments))
        self._is_sound = True

    def write(self, data: Any) -> int:
        if not self._is_sound:
            raise OSError("a part of it could not be sent")
        self._call("write", content := bytes(data))
        return len(content)

    def close(self) -> None:
        if self.closed:
            return
        try:
            if self._is_sound:
                self._call("close")
        finally:
            super().close()
            if not self._is_sound and self._path.store.address.is_cloud and self._handle is not None:
                with suppress(OSError, AttributeError):
                    self._handle.closed = True  # or its finalizer would complete the upload
                    self._call("discard")  # parts that were sent are in no listing, but are paid for
