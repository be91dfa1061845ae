"""A cache behind a URL, where there are no locks.

A claim is a small object, created only if there is none, whose content its owner keeps changing. One that stays as it
is for a time is abandoned; each process sees that by its own clock. Its successor is named after that last content, so
of all who see it, again one wins. A claim that is lost or won twice costs only work, since both write the same entry.
"""

from __future__ import annotations

import inspect
import math
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import Any, TypeVar

from feedframe.digest import digest
from feedframe.errors import DataError, reason_of, warn, without_secrets
from feedframe.io.remote import RemoteStore

T = TypeVar("T")

_RENEWAL_SECONDS, _ABANDONED_SECONDS = 2.0, 10.0
_REQUEST_SECONDS, _LEAST_BYTES_A_SECOND = 60, 1 << 20
_LEAST_REST_SECONDS = 5.0


def _get(fs: Any, path: str) -> bytes | None:
    # s3fs would first ask for the size, and on a miss list the folder.
    at_once = fs.async_impl and "max_concurrency" in inspect.signature(fs._cat_file).parameters
    try:
        return fs.cat_file(path, **({"max_concurrency": 1} if at_once else {}))
    except (FileNotFoundError, PermissionError):  # S3 gives the second for a miss, to those who may not list
        return None


def _put(content: bytes, mode: str, fs: Any, path: str) -> bool:
    """False if it was to be created, and another came first."""
    if not fs.async_impl:  # the clouds have no folders, and would make a bucket
        fs.invalidate_cache()
        fs.makedirs(fs._parent(path), exist_ok=True)
    try:
        fs.pipe_file(path, content, **({"mode": mode} if mode == "create" else {}))
    except OSError as error:
        if mode == "create" and (isinstance(error, FileExistsError) or "RequestConflict" in str(error.__cause__)):
            return False
        raise
    return True


def _delete(fs: Any, path: str) -> None:
    with suppress(OSError):  # a claim that is left behind is abandoned
        fs.rm_file(path)


class Remote:
    is_remote, poll_seconds = True, 0.5
    wait_seconds = math.inf  # whoever renews a claim is still running

    def __init__(self, url: str, *, strict: bool) -> None:
        self._url, self._strict = url, strict
        self._is_http = url.startswith(("http://", "https://"))
        self._resting_until = {"read": 0.0, "written": math.inf if self._is_http and not strict else 0.0}
        self._seen: dict[str, tuple[bytes, float]] = {}  # of each claim: its content, and since when
        self._unwarned = threading.Lock()

    @cached_property
    def _store(self) -> RemoteStore:
        return RemoteStore(self._url, {})

    def _path(self, fs: Any, name: str) -> str:
        if self._is_http:
            folder, mark, query = self._url.partition("?")
            return f"{folder.removesuffix('/')}/{name}{mark}{query}"
        return f"{fs._strip_protocol(self._url.partition('::')[0]).removesuffix('/')}/{name}"

    def _ask(self, verb: str, request: Callable[[Any, str], T], name: str, nbytes: int = 0) -> T | None:
        """None if it fails. A store that cannot be read is not written either."""
        if (start := time.monotonic()) < max(self._resting_until["read"], self._resting_until[verb]):
            return None
        try:
            seconds = _REQUEST_SECONDS + nbytes / _LEAST_BYTES_A_SECOND
            return self._store.ask(lambda fs: request(fs, self._path(fs, name)), seconds)
        except CancelledError:
            raise
        except Exception as error:  # each store has errors of its own
            problem = f"The cache {without_secrets(self._url).partition('?')[0]} cannot be {verb}: {reason_of(error)}."
        if self._strict:
            raise DataError(problem)
        # So a store that is down takes a tenth of the time at most, and one that comes back is used again.
        self._resting_until[verb] = (now := time.monotonic()) + max(_LEAST_REST_SECONDS, 9 * (now - start))
        if self._unwarned.acquire(blocking=False):
            warn(f"{problem} The rows are the same, but each process may scan the data. Check FEEDFRAME_CACHE.")
        return None

    def read(self, name: str) -> bytes | None:
        return self._ask("read", _get, name)

    def write(self, name: str, content: bytes) -> None:
        self._ask("written", partial(_put, content, "overwrite"), name, len(content))

    def _claims_to_end(self, name: str) -> list[str] | None:
        """The abandoned claims on the entry, and then the one to make; None if one is being renewed."""
        claims = [f"{name}.claim"]
        while not self._is_http and (content := self.read(claims[-1])) is not None:
            if (seen := self._seen.get(claims[-1])) is None or seen[0] != content:
                seen = self._seen[claims[-1]] = content, time.monotonic()
            if time.monotonic() - seen[1] < _ABANDONED_SECONDS:
                return None
            claims.append(f"{name}.claim-{digest(claims[-1], content)}")
        return claims

    def is_claimed(self, name: str) -> bool:
        return self._claims_to_end(name) is None

    def _mark(self, claim: str, mode: str) -> bool | None:
        return self._ask("written", partial(_put, uuid.uuid4().hex.encode(), mode), claim)

    def _renew(self, claim: str, ended: threading.Event) -> None:
        with suppress(DataError):  # the entry's own write will say so
            while not ended.wait(_RENEWAL_SECONDS):
                self._mark(claim, "overwrite")

    @contextmanager
    def claiming(self, name: str) -> Iterator[bool]:
        claims = self._claims_to_end(name)
        is_won = False if claims is None else self._mark(claims[-1], "create")
        if not (claims and is_won):
            # A store that cannot be written holds nobody back. Nor does a claim whose end we could never see.
            yield claims is not None and (is_won is None or self.read(claims[-1]) is None)
            return
        ended = threading.Event()
        renewing = threading.Thread(target=self._renew, args=(claims[-1], ended), name="feedframe-claim", daemon=True)
        renewing.start()
        try:
            yield True
        finally:
            ended.set()
            renewing.join(_RENEWAL_SECONDS)  # or a renewal under way would bring the claim back
            for claim in claims:
                self._ask("written", _delete, claim)
