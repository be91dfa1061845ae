"""Files behind fsspec URLs."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar
from urllib.parse import quote

import numpy as np

from feedframe.errors import DataError, FeedframeError, reason_of, without_secrets
from feedframe.io.answers import Answer, Stamp, request_ranges, stamps_of
from feedframe.io.connections import Address, Connection
from feedframe.io.files import File, TemporaryError

T = TypeVar("T")

_PAUSES = (0.05, 0.2, 0.8, 3.0)  # seconds before each retry
# Most stores do not show how a request is going, so it gets this long, and the time that its bytes take at this rate.
_REQUEST_SECONDS, _LEAST_BYTES_A_SECOND = 90, 32 << 10
_LISTING_SECONDS = 3600
_REQUEST_BYTES = 4 << 20
_REQUESTS_AT_ONCE = 16  # for each reading thread


def _status(error: BaseException | None) -> int | None:
    return getattr(error, "status", None) or getattr(getattr(error, "response", None), "status_code", None)


class RemoteStore:
    def __init__(self, url: str, options: Mapping[str, Any], archive: File | None = None) -> None:
        self.address = Address(url, options, archive)
        self._connections: dict[int, Connection] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_connections": {}}

    def ask(self, request: Callable[[Any], T], seconds: float) -> T:
        if os.getpid() not in self._connections:
            self._connections[os.getpid()] = Connection.to(self.address)
        opening = _REQUEST_SECONDS if self.address.protocol != "tar" else _LISTING_SECONDS  # which reads every header
        return self._connections[os.getpid()].ask(request, seconds, opening)

    def retrying(self, path: str, attempt: Callable[[], T]) -> T:
        for pause in (*_PAUSES, None):
            try:
                return attempt()
            except (FileNotFoundError, FeedframeError, CancelledError):
                raise
            except Exception as error:  # each store has errors of its own
                archive, status = self.address.archive, _status(error)
                place = without_secrets(path) + (f" in {archive}" if archive else "")
                problem = f"{place} cannot be read: {reason_of(error)}."
                is_damage = archive and not isinstance(error, TimeoutError)  # its own file has done the retrying
                if is_damage or isinstance(error, PermissionError) or "Credentials" in type(error).__name__:
                    raise DataError(problem) from error
                if pause is None:
                    is_refusal = status in range(400, 500) and status not in (408, 425, 429)
                    raise (DataError if is_refusal else TemporaryError)(problem) from error
                time.sleep(pause)
        raise AssertionError

    def _name(self, fs: Any, url: str) -> str:
        return url if self.address.is_http else fs._strip_protocol(url.partition("::")[0])

    def _details(self, name: str, fs: Any) -> Mapping[str, Any] | None:
        try:
            if self.address.protocol == "hf":  # which would otherwise list the folder again
                return fs.info(name, refresh=True, expand_info=True)
            fs.invalidate_cache(name)
            fs.invalidate_cache(fs._parent(name))  # some answer from the folder's listing
            return fs.info(name)
        except FileNotFoundError as error:  # over HTTP it stands for any failure
            if not self.address.is_http or error.__cause__ is None or _status(error.__cause__) in (404, 410):
                return None
            raise error.__cause__ from None

    def info(self, name: str) -> Mapping[str, Any] | None:
        return self.retrying(name, lambda: self.ask(partial(self._details, name), _REQUEST_SECONDS))

    def _as_file(self, path: str, name: str, info: Mapping[str, Any]) -> File:
        if info.get("size") is None and (info := self.info(name) or {}).get("size") is None:
            raise DataError(f"The server does not say how large {without_secrets(name)} is. Download it first.")
        return RemoteFile(path, info["size"], self, name, next(iter(stamps_of(info).items()), None))

    def _found(self, path: str, find: Callable[[Any, str], Mapping[str, Any]], seconds: float) -> list[File | str]:
        def request(fs: Any) -> list[tuple[str, str, Any]]:
            return [(fs.unstrip_protocol(name), name, info) for name, info in find(fs, self._name(fs, path)).items()]

        try:
            found = self.retrying(path, lambda: self.ask(request, seconds))
        except FileNotFoundError:
            return []
        return [
            self._as_file(url, name, info) if info["type"] == "file" and not name.endswith("/") else name
            for url, name, info in found
        ]

    def file(self, path: str) -> File | None:
        def find(fs: Any, name: str) -> Mapping[str, Any]:
            return {name: info} if name and "*" not in name and (info := self._details(name, fs)) else {}

        found = [] if path.endswith("/") else self._found(path, find, _REQUEST_SECONDS)
        return next((file for file in found if isinstance(file, File)), None)

    def within(self, folder: str, name: str) -> File | None:
        if self.address.is_http:
            folder, mark, query = folder.partition("?")
            path = inner = f"{folder.removesuffix('/')}/{quote(name)}{mark}{query}"
        else:
            path = f"{folder.partition('::')[0].removesuffix('/')}/{name}"
            top = self.retrying(folder, lambda: self.ask(lambda fs: self._name(fs, folder), _REQUEST_SECONDS))
            inner = f"{top.removesuffix('/')}/{name}" if top else name
        info = self.info(inner)
        return self._as_file(path, inner, info) if info and info["type"] == "file" else None

    def _list(self, method: str, path: str) -> list[File | str]:
        def find(fs: Any, name: str) -> Mapping[str, Any]:
            fs.invalidate_cache()
            return getattr(fs, method)(name, detail=True)

        return self._found(path, find, _LISTING_SECONDS)

    def below(self, folder: str) -> list[File]:
        return [] if "*" in folder else [file for file in self._list("find", folder) if isinstance(file, File)]

    def matching(self, pattern: str) -> list[File | str]:
        return self._list("glob", pattern)


@dataclass(frozen=True, slots=True)
class RemoteFile(File):
    store: RemoteStore
    name: str  # within the store
    stamp: Stamp | None

    @property
    def identity(self) -> tuple[Any, ...] | None:
        address = self.store.address
        version = address.archive.identity if address.archive else self.stamp
        if version is None or address.has_handle:
            return None
        # Elsewhere the path leaves out the host. A cloud's options are left out, since its keys are renewed.
        return self.path, self.size, version, None if address.is_cloud else address.key

    def read_ranges(self, offsets: np.ndarray, sizes: np.ndarray, out: np.ndarray) -> None:
        requests, place = [], 0  # (start, end, place in `out`)
        for offset, size in zip(offsets.tolist(), sizes.tolist()):
            steps = range(0, size, _REQUEST_BYTES)
            requests += [(offset + at, offset + min(at + _REQUEST_BYTES, size), place + at) for at in steps]
            place += size
        proofs: list[bool] = []  # for each answer, whether it showed that it is of this version of the file
        try:
            for first in range(0, len(requests), _REQUESTS_AT_ONCE):
                pending = requests[first : first + _REQUESTS_AT_ONCE]
                self.store.retrying(self.path, partial(self._fetch, pending, out, proofs))
        except FileNotFoundError:
            raise DataError(f"{self} cannot be read: it no longer exists.") from None
        if not proofs or not all(proofs):
            self._check_unchanged()

    def _has_stamp(self, stamps: Mapping[str, str]) -> bool:
        return self.stamp is None or self.stamp in stamps.items()

    def _check_unchanged(self) -> None:
        if self.store.address.archive:  # whose own reads are checked
            return
        info = self.store.info(self.name)
        if info is None or info.get("size") != self.size or not self._has_stamp(stamps_of(info)):
            raise self.changed()

    def _judge(self, answer: Answer, length: int) -> BaseException | None:
        """Why the answer is of no use, if another try may help."""
        if not answer.is_range and (answer.size != self.size or not self._has_stamp(answer.stamps)):
            if answer.stamps:
                self._check_unchanged()
            cause = "so the server is busy or the file has changed"
            return ConnectionError(f"the answer, of {answer.size:,} bytes, is not the file, {cause}")
        if answer.size not in (None, self.size):
            raise self.changed()
        if len(answer.data) > length or (not answer.is_range and length != self.size):
            self._check_unchanged()
            raise DataError(f"The server of {self} ignores requests for a range of bytes. Download it first.")
        return None

    def _fetch(self, pending: list[tuple[int, int, int]], out: np.ndarray, proofs: list[bool]) -> None:
        """Leaves in `pending` what has still to arrive, so that a retry goes on where this stopped."""
        ranges = [(start, end) for start, end, _ in pending]
        seconds = _REQUEST_SECONDS + sum(end - start for start, end in ranges) / _LEAST_BYTES_A_SECOND
        try:
            answers = self.store.ask(partial(request_ranges, self.store.address.protocol, self.name, ranges), seconds)
        except (FeedframeError, CancelledError):
            raise
        except Exception as error:
            answers = [error] * len(ranges)
        failure: BaseException | None = None
        left = []
        for (start, end, place), answer in zip(pending, answers):
            problem = self._judge(answer, end - start) if isinstance(answer, Answer) else answer
            if isinstance(answer, Answer) and problem is None:
                proofs.append(answer.size == self.size and self._has_stamp(answer.stamps))
                # Unless it says that it is a range of the file, a short answer may be anything.
                if answer.size is not None or len(answer.data) == end - start:
                    out[place : place + len(answer.data)] = np.frombuffer(answer.data, np.uint8)
                    start, place = start + len(answer.data), place + len(answer.data)
            if start < end:
                failure = problem or failure
                left.append((start, end, place))
        pending[:] = left
        if pending:
            # A shorter file fails in each store's own way. A busy HTTP server may answer a check with its page.
            is_busy = self.store.address.is_http and failure is not None and _status(failure) != 416
            if not is_busy and not isinstance(failure, FileNotFoundError):
                self._check_unchanged()
            raise failure or ConnectionError("the answer was cut short")
