"""Files behind fsspec URLs."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import fsspec
import numpy as np

from feedframe.errors import DataError, SchemaError, reason_of, without_secrets
from feedframe.extras import MissingPackage
from feedframe.io.files import File
from feedframe.workers import interruptibly

T = TypeVar("T")

_PAUSES = (0.05, 0.2, 0.8, 3.0)  # seconds before each retry
_SILENT_SECONDS = 30  # that an HTTP server may send nothing for
# Other stores do not show how a request is going, so it gets this long, and the time that its bytes take at this rate.
_REQUEST_SECONDS, _LEAST_BYTES_A_SECOND = 90, 32 << 10
_LISTING_SECONDS = 3600
_REQUEST_BYTES = 4 << 20
_REQUESTS_AT_ONCE = 16  # for each reading thread
_STAMPS = (
    "ETag",
    "etag",
    "generation",
    "Content-MD5",
    "mtime",
    "LastModified",
    "Last-Modified",
    "last_modified",
    "created",
)


def _retrying(path: str, request: Callable[[], T]) -> T:
    for pause in (*_PAUSES, None):
        try:
            return request()
        except (FileNotFoundError, DataError, CancelledError):
            raise
        except Exception as error:  # each store has errors of its own
            if pause is None or isinstance(error, PermissionError) or "Credentials" in type(error).__name__:
                raise DataError(f"{without_secrets(path)} cannot be read: {reason_of(error)}.") from error
            time.sleep(pause)
    raise AssertionError


def _stamp(info: Mapping[str, Any]) -> str | None:
    return next((str(info[key]) for key in _STAMPS if info.get(key)), None)


class RemoteStore:
    def __init__(self, url: str, options: Mapping[str, Any] | None) -> None:
        self._url, self._options = url, dict(options or {})
        self._is_http = url.startswith(("http://", "https://"))
        if url.startswith(("s3://", "s3a://")):  # its default of 10 connections would queue our requests
            self._options["config_kwargs"] = {"max_pool_connections": 128, **self._options.get("config_kwargs", {})}
        if self._is_http:  # a range of an answer that the server compresses is no range of the file
            self._options["headers"] = {"Accept-Encoding": "identity", **self._options.get("headers", {})}
        self._connections: dict[int, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_connections": {}}

    @property
    def fs(self) -> Any:
        """One for each process: a connection does not survive a fork."""
        if os.getpid() not in self._connections:
            try:
                options = self._with_timeouts() if self._is_http else self._options
                self._connections[os.getpid()] = fsspec.core.url_to_fs(self._url, **options)[0]
            except ImportError as error:
                package = "aiohttp" if self._is_http else {"s3": "s3fs", "gs": "gcsfs"}.get(self._url.partition(":")[0])
                command = f" Run: pip install {package}" if package else ""
                raise MissingPackage(f"{without_secrets(self._url)}: {reason_of(error)}.{command}") from error
            except (ValueError, TypeError, OSError) as error:
                raise SchemaError(f"{without_secrets(self._url)} cannot be opened: {reason_of(error)}.") from error
        return self._connections[os.getpid()]

    def _with_timeouts(self) -> dict[str, Any]:
        """aiohttp's own is five minutes for the whole answer: too long for a stall, and too short for a slow link."""
        import aiohttp

        timeout = aiohttp.ClientTimeout(sock_connect=_SILENT_SECONDS, sock_read=_SILENT_SECONDS)
        return {**self._options, "client_kwargs": {"timeout": timeout, **self._options.get("client_kwargs", {})}}

    def _name(self, url: str) -> str:
        return url if self._is_http else self.fs._strip_protocol(url.partition("::")[0])

    def info(self, name: str) -> Mapping[str, Any] | None:
        def request() -> Any:
            self.fs.invalidate_cache(name)
            try:
                return interruptibly(partial(self.fs.info, name), _REQUEST_SECONDS)
            except FileNotFoundError as error:  # over HTTP it stands for any failure
                if error.__cause__ is None or getattr(error.__cause__, "status", 404 * (not self._is_http)) == 404:
                    return None
                raise ConnectionError(reason_of(error.__cause__)) from error

        self.fs  # noqa: B018  (a missing package is no reason to retry)
        return _retrying(name, request)

    def _as_file(self, name: str, info: Mapping[str, Any]) -> File:
        if info.get("size") is None and (info := self.info(name) or {}).get("size") is None:
            raise DataError(f"The server does not say how large {without_secrets(name)} is. Download it first.")
        return RemoteFile(self.fs.unstrip_protocol(name), info["size"], self, name, _stamp(info))

    def file(self, path: str) -> File | None:
        name = self._name(path)
        info = None if path.endswith("/") or "*" in name else self.info(name)
        return self._as_file(name, info) if info and info["type"] == "file" else None

    def _list(self, method: Callable[..., Any], path: str) -> dict[str, Any]:
        self.fs.invalidate_cache()
        try:
            listing = partial(method, self._name(path), detail=True)
            return _retrying(path, lambda: interruptibly(listing, _LISTING_SECONDS))
        except FileNotFoundError:
            return {}

    def below(self, folder: str) -> list[File]:
        found = {} if "*" in folder else self._list(self.fs.find, folder)
        return [self._as_file(name, info) for name, info in found.items() if info["type"] == "file" and name[-1] != "/"]

    def matching(self, pattern: str) -> list[File | str]:
        found = self._list(self.fs.glob, pattern).items()
        return [self._as_file(name, info) if info["type"] == "file" else name for name, info in found]


@dataclass(frozen=True, slots=True)
class RemoteFile(File):
    store: RemoteStore
    name: str  # within the store
    stamp: str | None

    @property
    def identity(self) -> tuple[Any, ...] | None:
        return None if self.stamp is None else (self.path, self.size, self.stamp)

    def read_ranges(self, offsets: np.ndarray, sizes: np.ndarray, out: np.ndarray) -> None:
        requests, place = [], 0  # (start, end, place in `out`)
        for offset, size in zip(offsets.tolist(), sizes.tolist()):
            steps = range(0, size, _REQUEST_BYTES)
            requests += [(offset + at, offset + min(at + _REQUEST_BYTES, size), place + at) for at in steps]
            place += size
        whole = len(requests) == 1 and len(out) == self.size  # one answer cannot mix two versions
        try:
            for first in range(0, len(requests), _REQUESTS_AT_ONCE):
                pending = requests[first : first + _REQUESTS_AT_ONCE]
                _retrying(self.path, partial(self._fetch, pending, out))
        except FileNotFoundError:
            raise DataError(f"{self} cannot be read: it no longer exists.") from None
        if not whole:
            self._check_unchanged()

    def _check_unchanged(self) -> None:
        info = self.store.info(self.name)
        if info is None or info.get("size") != self.size or self.stamp not in (None, _stamp(info)):
            raise self.changed()

    def _fetch(self, pending: list[tuple[int, int, int]], out: np.ndarray) -> None:
        """Leaves in `pending` what has still to arrive, so that a retry goes on where this stopped."""
        starts, ends, _ = map(list, zip(*pending))
        request = partial(self.store.fs.cat_ranges, [self.name] * len(pending), starts, ends, on_error="return")
        answers: list[Any] = interruptibly(
            request, _REQUEST_SECONDS + (sum(ends) - sum(starts)) / _LEAST_BYTES_A_SECOND
        )
        requests = pending.copy()
        failure: BaseException = ConnectionError("the answer was cut short")
        pending.clear()
        for (start, end, place), answer in zip(requests, answers):
            failure, data = (answer, b"") if isinstance(answer, BaseException) else (failure, answer)
            if len(data) > end - start:
                self._check_unchanged()
                raise DataError(f"The server of {self} ignores requests for a range of bytes. Download it first.")
            out[place : place + len(data)] = np.frombuffer(data, np.uint8)
            if start + len(data) < end:
                pending.append((start + len(data), end, place + len(data)))
        if pending:
            if not isinstance(failure, FileNotFoundError):
                self._check_unchanged()
            raise failure
