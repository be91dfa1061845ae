"""An fsspec file system that any thread may ask, though few of them are safe for that."""

from __future__ import annotations

import io
import os
import threading
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, TypeVar
from weakref import WeakValueDictionary, proxy

import fsspec

from feedframe.errors import SchemaError, reason_of, without_secrets
from feedframe.extras import MissingPackage
from feedframe.io import answers
from feedframe.io.files import File, FileObject, LocalFile
from feedframe.workers import interruptibly

T = TypeVar("T")

_THREAD_SAFE = {"hf", "memory", "local", "hdfs", "arrow_hdfs", "webhdfs", "dbfs"}  # and the asynchronous ones
_PACKAGES = {"http": "aiohttp", "https": "aiohttp", "s3": "s3fs", "gs": "gcsfs", "hf": "huggingface_hub"}
_open: WeakValueDictionary[tuple[int, str], Connection] = WeakValueDictionary()


class Address:
    """Which store a URL is in. With an `archive`, the store is what that file holds."""

    def __init__(self, url: str, options: Mapping[str, Any], archive: File | None) -> None:
        self.url, self.archive, self.protocol = url, archive, url.partition(":")[0]
        self.is_http = self.protocol in ("http", "https")
        self.options = {**options.get(self.protocol, {}), **{k: v for k, v in options.items() if k != self.protocol}}
        kind = self._explaining(partial(fsspec.get_filesystem_class, self.protocol))
        first, _, chained = (url, "", "") if self.is_http else url.partition("::")
        self.is_cloud = kind.async_impl and not chained and self.protocol not in ("dir", "asyncwrapper")
        self.is_thread_safe = self.is_cloud or self.protocol in _THREAD_SAFE
        self.has_handle = hasattr(self.options.get("fo"), "seek") or "fs" in self.options
        version = archive and (archive.identity or object())
        parts = self.protocol, kind._get_kwargs_from_urls(first), chained, self.options, version
        self.key, self._parts = fsspec.utils.tokenize(*parts), parts  # kept, since a key may hold an object's address

    def _explaining(self, step: Callable[[], T]) -> T:
        try:
            return step()
        except ImportError as error:
            command = f" Run: pip install {_PACKAGES[self.protocol]}" if self.protocol in _PACKAGES else ""
            raise MissingPackage(f"{without_secrets(self.url)}: {reason_of(error)}.{command}") from error
        except (ValueError, TypeError) as error:
            raise SchemaError(f"{without_secrets(self.url)} cannot be opened: {reason_of(error)}.") from error

    def connect(self) -> Any:
        options = dict(self.options)
        if self.is_http:
            import aiohttp

            # Its own limit is five minutes for the whole answer: too long for a stall, and too short for a slow link.
            timeout = aiohttp.ClientTimeout(sock_connect=answers.SILENT_SECONDS, sock_read=answers.SILENT_SECONDS)
            options["client_kwargs"] = {"timeout": timeout, **options.get("client_kwargs", {})}
            # A range of an answer that the server compresses is no range of the file.
            options["headers"] = {"Accept-Encoding": "identity", **options.get("headers", {})}
            options["skip_instance_cache"] = True
            return _omitting_no_folder(self._explaining(lambda: fsspec.filesystem(self.protocol, **options)))
        if self.protocol in ("s3", "s3a"):  # its default of 10 connections would queue our requests
            options["config_kwargs"] = {"max_pool_connections": 128, **options.get("config_kwargs", {})}
        if not self.is_thread_safe:
            options["skip_instance_cache"] = True
        if self.archive:  # read as our own file, so that its faults and changes are seen
            raw: Any = FileObject(self.archive)
            raw.name = self.archive.path.partition("?")[0]  # which tells the compression
            options["fo"] = io.BufferedReader(raw, 1 << (13 if isinstance(self.archive, LocalFile) else 20))
        fs = self._explaining(lambda: fsspec.core.url_to_fs(self.url, **options)[0])
        return fs if self.is_thread_safe else _omitting_no_folder(fs)


def _omitting_no_folder(fs: Any) -> Any:
    """fsspec's walk leaves out a folder that it fails to list, and `on_error` reaches only the top. `fs` is ours."""

    def on_error(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError | NotADirectoryError):
            raise error

    name = "_walk" if fs.async_impl else "walk"
    setattr(fs, name, partial(getattr(type(fs), name), proxy(fs), on_error=on_error))
    return fs


class Connection:
    def __init__(self, address: Address) -> None:
        self._address = address
        self._fs: Any = None
        self._turn: AbstractContextManager[Any] = nullcontext() if address.is_thread_safe else threading.Lock()
        # A new file system would share a handle that the user gave, so there a request that was left behind goes first.
        self._handle: AbstractContextManager[Any] = threading.Lock() if address.has_handle else nullcontext()

    @classmethod
    def to(cls, address: Address) -> Connection:
        """One for each process: a connection does not survive a fork."""
        return _open.setdefault((os.getpid(), address.key), cls(address))

    def ask(self, request: Callable[[Any], T], seconds: float, opening_seconds: float) -> T:
        """request(fs). The time that it waits for its turn does not count."""

        def holding(step: Callable[..., Any], *arguments: Any) -> Any:
            with self._handle:
                return step(*arguments)

        with self._turn:
            if self._fs is None:
                self._fs = interruptibly(partial(holding, self._address.connect), opening_seconds)
            try:
                return interruptibly(partial(holding, request, self._fs), seconds)
            except BaseException as error:
                if not self._address.is_thread_safe and not isinstance(error, FileNotFoundError):
                    self._fs = None  # it may be broken, or still in use by a request that was left behind
                raise
