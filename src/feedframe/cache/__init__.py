"""The cache of what passes over the data find. It is only a speed-up: whatever goes wrong here is a miss."""

from __future__ import annotations

import functools
import hashlib
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import feedframe
from feedframe import limits
from feedframe.cache.folder import Folder
from feedframe.cache.store import Store
from feedframe.digest import digest
from feedframe.io.paths import is_url, local_name

_HEADER = b"feedframe cache 2\n"  # then the SHA-256 of the key and the payload, then the payload
# Those whose code decides what an entry of each kind holds. A plan that tokenizes has that version in its own key.
_COMPUTING = ("isal", "numpy", "pyarrow", "scipy", "pillow", "simplejpeg", "h5py", "hdf5plugin", "tzdata")
_LIBRARIES = {"filter": _COMPUTING, "lengths": _COMPUTING}
_is_strict = False


@functools.cache
def _version(library: str) -> str | None:
    from importlib import metadata

    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:
        return None


def _limits() -> list[limits.Limit]:
    return [limit for limit in vars(limits).values() if isinstance(limit, limits.Limit)]


def _versioned(key: str) -> str:
    """With what else could change the entry. That goes in its name, so that environments can share a folder."""
    kind = key.partition("-")[0]
    versions = [_version(library) for library in _LIBRARIES.get(kind, ("isal",))]
    # A row beyond a limit is a bad row, which may have been skipped.
    bounds = [limit.value for limit in _limits() if limit is not limits.CACHE_BYTES]
    return f"{kind}-{digest(key, _HEADER.decode(), feedframe.__version__, versions, bounds)}"


def _location() -> str:
    import platformdirs

    location = os.environ.get("FEEDFRAME_CACHE") or platformdirs.user_cache_dir("feedframe")
    return location if is_url(location) else os.path.abspath(local_name(location))


@functools.lru_cache(4)
def _store_at(location: str, strict: bool) -> Store:
    if not is_url(location):
        return Folder(location, strict=strict)
    from feedframe.cache.remote import Remote

    return Remote(location, strict=strict)


def store() -> Store:
    return _store_at(_location(), _is_strict)


def variables() -> dict[str, str]:
    """The environment in which another process has the same entries."""
    return {"FEEDFRAME_CACHE": _location(), **{limit.variable: str(limit.value) for limit in _limits()}}


@contextmanager
def strictly() -> Iterator[None]:
    """Where filling the cache is the aim. Its failures are then errors."""
    global _is_strict
    before, _is_strict = _is_strict, True
    try:
        yield
    finally:
        _is_strict = before


def _seal(name: str, payload: bytes) -> bytes:
    return _HEADER + hashlib.sha256(name.encode() + payload).digest()


def look_up(key: str) -> bytes | None:
    content = store().read(name := _versioned(key)) or b""
    seal, payload = content[: len(_HEADER) + 32], content[len(_HEADER) + 32 :]
    return payload if seal == _seal(name, payload) else None


def try_cached(key: str, build: Callable[[], bytes], *, insist: bool = False) -> bytes | None:
    """What is stored under `key`, built now if need be; or, unless we `insist`, None while another is building it."""
    if (payload := look_up(key)) is not None:
        return payload
    with (place := store()).claiming(name := _versioned(key)) as is_ours:
        if (is_ours or insist) and (payload := look_up(key)) is None:
            payload = build()
            place.write(name, _seal(name, payload) + payload)
        return payload


def wait_for(key: str, while_waiting: Callable[[], None]) -> bool:
    """Until nobody is building the entry. False if that takes too long."""
    place, name = store(), _versioned(key)
    deadline = time.monotonic() + place.wait_seconds
    while time.monotonic() < deadline:
        while_waiting()
        time.sleep(place.poll_seconds)
        if not place.is_claimed(name):
            return True
    return False


def cached(key: str, build: Callable[[], bytes], while_waiting: Callable[[], None] = lambda: None) -> bytes:
    """What is stored under `key`, once this process or another has built it."""
    insist = False
    while (payload := try_cached(key, build, insist=insist)) is None:
        insist = not wait_for(key, while_waiting)
    return payload
