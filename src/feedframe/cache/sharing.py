"""The parts of one pass, shared among this process's threads and all the processes that have the same cache."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from feedframe import cache
from feedframe.columns.parts import offsets_of
from feedframe.digest import digest
from feedframe.workers import Workers

_MOST_REMOTE_ENTRIES = 512  # of a pass, since every process asks for each of them


class _Entry(NamedTuple):
    key: str | None
    parts: Sequence[int]

    def pack(self, payloads: list[bytes]) -> bytes:
        ends = offsets_of([len(payload) for payload in payloads])[1:-1]
        return b"".join([ends.astype("<i8").tobytes(), *payloads])

    def unpack(self, payload: bytes) -> list[bytes]:
        ends = np.frombuffer(payload, "<i8", len(self.parts) - 1)
        bounds = [ends.nbytes, *(ends.nbytes + ends).tolist(), len(payload)]
        return [payload[start:end] for start, end in pairwise(bounds)]


def _entries(keys: Sequence[str | None]) -> list[_Entry]:
    """By their first parts. Each has a power of two of them, so that files added at the end leave most as they were."""
    named = [(part, key) for part, key in enumerate(keys) if key]
    step = 1 << (max(0, len(named) - 1) // _MOST_REMOTE_ENTRIES).bit_length() if cache.store().is_remote else 1
    entries = [_Entry(None, [part]) for part, key in enumerate(keys) if not key]
    for first in range(0, len(named), step):
        parts, names = zip(*named[first : first + step])
        entries.append(_Entry(names[0] if len(names) == 1 else f"{names[0]}-{digest(names)}", parts))
    return sorted(entries, key=lambda entry: entry.parts[0])


def share(
    keys: Sequence[str | None],
    build: Callable[[int], bytes],
    take: Callable[[int, bytes], None],
    threads: int,
    workers: Workers,
) -> None:
    """Calls take(part, payload) once for each part, from any thread and in any order. One with no key is not cached.

    Up to `threads` are built at once, and not on those of `workers`, so `build` may wait for tasks there.
    """
    turns, todo, overdue = threading.Semaphore(threads), _entries(keys), None

    def attempt(entry: _Entry) -> bool:
        def packed() -> bytes:
            return entry.pack([build(part) for part in entry.parts])

        workers.check_open()
        if (payload := cache.look_up(entry.key) if entry.key and is_remote else None) is None:
            with turns:
                pool.check_open()
                payload = cache.try_cached(entry.key, packed, insist=entry is overdue) if entry.key else packed()
        for part, own in zip(entry.parts, [] if payload is None else entry.unpack(payload)):
            take(part, own)
        return payload is not None

    is_remote = cache.store().is_remote  # then more threads look entries up than build them
    with Workers(threads, nested=True) as builders, builders.for_io(remote=is_remote) as pool:
        # What another process is building is passed over, and waited for only when nothing else is left.
        while todo := [entry for entry, is_done in zip(todo, pool.map(attempt, todo)) if not is_done]:
            overdue = None if cache.wait_for(todo[0].key or "", workers.check_open) else todo[0]
