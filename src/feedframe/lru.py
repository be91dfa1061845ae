"""Things that are worth keeping between reads, up to a number of bytes."""

from __future__ import annotations

import threading
from collections.abc import Hashable
from typing import Any


class Lru:
    """For several threads. Whoever takes a thing owns it until they keep it again."""

    def __init__(self, most_bytes: int, least_items: int = 1) -> None:
        self._most_bytes, self._least_items = most_bytes, least_items
        self._items: dict[Hashable, tuple[Any, int]] = {}  # the least recently kept first
        self._bytes, self._lock = 0, threading.RLock()

    def take(self, key: Hashable) -> Any:
        """None if it is not there."""
        with self._lock:
            value, nbytes = self._items.pop(key, (None, 0))
            self._bytes -= nbytes
        return value

    def keep(self, key: Hashable, value: Any, nbytes: int) -> None:
        with self._lock:
            self.take(key)
            self._items[key], self._bytes = (value, nbytes), self._bytes + nbytes
            while self._bytes > self._most_bytes and len(self._items) > self._least_items:
                self.take(next(iter(self._items)))
