"""The on-disk cache of indexes and filter bitmaps. It is only a speed-up: whatever goes wrong here is a miss."""

from __future__ import annotations

import hashlib
import os
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

_HEADER = b"feedframe cache 1\n"  # then the SHA-256 of the key and the payload, then the payload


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


def try_cached(key: str, build: Callable[[], bytes]) -> bytes | None:
    """What is stored under `key`, built now if need be; or None while another process is building it."""
    import filelock

    if (payload := _load(key)) is not None:
        return payload
    path = _path(key)
    with ExitStack() as stack:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(filelock.FileLock(f"{path}.lock", timeout=0))
        except filelock.Timeout:
            return None
        except (OSError, NotImplementedError):
            pass
        if (payload := _load(key)) is None:
            payload = build()
            with suppress(OSError):  # a torn write fails its seal
                path.write_bytes(_seal(key, payload) + payload)
        return payload


def cached(key: str, build: Callable[[], bytes], while_waiting: Callable[[], None] = lambda: None) -> bytes:
    """The same, waiting for the other process."""
    while (payload := try_cached(key, build)) is None:
        while_waiting()
        time.sleep(0.05)
    return payload
