"""The on-disk cache of indexes and filter bitmaps. It is only a speed-up: whatever goes wrong here is a miss."""

from __future__ import annotations

import fcntl
import functools
import hashlib
import math
import os
import re
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import feedframe
from feedframe import limits
from feedframe.digest import digest

_HEADER = b"feedframe cache 2\n"  # then the SHA-256 of the key and the payload, then the payload
_ENTRY = re.compile(r"[a-z]+-[0-9a-f]{24}")  # the folder may hold other files too
_LEAST_ENTRY_BYTES = 4096  # on the disk
_WAIT_SECONDS = 600  # for a process that holds a lock, and may be stopped or on a machine that is gone
# Those whose code decides what an entry of each kind holds. A plan that tokenizes has that version in its own key.
_COMPUTING = ("isal", "numpy", "pyarrow", "scipy", "pillow", "simplejpeg", "h5py", "hdf5plugin", "tzdata")
_LIBRARIES = {"filter": _COMPUTING, "lengths": _COMPUTING}
_written_since_listing = math.inf


@functools.cache
def _version(library: str) -> str | None:
    from importlib import metadata

    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:
        return None


def _versioned(key: str) -> str:
    """With what else could change the entry. That goes in its name, so that environments can share a folder."""
    kind = key.partition("-")[0]
    versions = [_version(library) for library in _LIBRARIES.get(kind, ("isal",))]
    # A row beyond a limit is a bad row, which may have been skipped.
    bounds = [x.value for x in vars(limits).values() if isinstance(x, limits.Limit) and x is not limits.CACHE_BYTES]
    return f"{kind}-{digest(key, _HEADER.decode(), feedframe.__version__, versions, bounds)}"


def _path(key: str) -> Path:
    import platformdirs

    return Path(os.environ.get("FEEDFRAME_CACHE") or platformdirs.user_cache_dir("feedframe")) / key


def _seal(key: str, payload: bytes) -> bytes:
    return _HEADER + hashlib.sha256(key.encode() + payload).digest()


def _load(key: str) -> bytes | None:
    try:
        content = _path(key).read_bytes()
    except OSError:
        return None
    seal, payload = content[: len(_HEADER) + 32], content[len(_HEADER) + 32 :]
    return payload if seal == _seal(key, payload) else None


def _make_room(newest: Path, nbytes: int) -> None:
    """Deletes the entries that were used longest ago. Listing them is slow, so a process does it only now and then."""
    global _written_since_listing
    most = limits.CACHE_BYTES.value
    _written_since_listing += max(nbytes, _LEAST_ENTRY_BYTES)
    if _written_since_listing < most / 16:
        return
    _written_since_listing = 0
    entries = [(entry, entry.stat()) for entry in newest.parent.iterdir() if _ENTRY.fullmatch(entry.name)]
    total = 0
    for entry, status in sorted(entries, key=lambda pair: -max(pair[1].st_atime, pair[1].st_mtime)):
        if (total := total + max(status.st_size, _LEAST_ENTRY_BYTES)) > most and entry != newest:
            entry.unlink(missing_ok=True)
            Path(f"{entry}.lock").unlink(missing_ok=True)


def try_cached(key: str, build: Callable[[], bytes], *, insist: bool = False) -> bytes | None:
    """What is stored under `key`, built now if need be; or, unless we `insist`, None while another is building it."""
    if (payload := _load(key := _versioned(key))) is not None:
        return payload
    path = _path(key)
    with ExitStack() as stack:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            lock = os.open(f"{path}.lock", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
            stack.callback(os.close, lock)
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            stack.callback(fcntl.flock, lock, fcntl.LOCK_UN)  # closing is not enough if a fork has shared it
        except BlockingIOError:
            if not insist:
                return None
        except OSError:  # with no flock each process builds its own, since a marker would outlive a killed one
            pass
        if (payload := _load(key)) is None:
            payload = build()
            with suppress(OSError):  # a torn write fails its seal
                path.write_bytes(_seal(key, payload) + payload)
                _make_room(path, len(payload))
        return payload


def cached(key: str, build: Callable[[], bytes], while_waiting: Callable[[], None] = lambda: None) -> bytes:
    """The same, waiting for the other process for a time."""
    deadline = time.monotonic() + _WAIT_SECONDS
    while (payload := try_cached(key, build, insist=time.monotonic() > deadline)) is None:
        while_waiting()
        time.sleep(0.05)
    return payload
