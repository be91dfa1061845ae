"""What the cache asks of the place where its entries are kept."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import Protocol


class Store(Protocol):
    """A strict one raises DataError where it fails. For any other, that is a miss."""

    is_remote: bool
    poll_seconds: float
    wait_seconds: float  # for a claim to end, before the entry is built in spite of it

    def read(self, name: str) -> bytes | None: ...

    def write(self, name: str, content: bytes) -> None:
        """It need not be atomic, since a torn entry fails its seal."""

    def claiming(self, name: str) -> AbstractContextManager[bool]:
        """Whether to build the entry: False only if another is at it. A claim does not outlive its process."""

    def is_claimed(self, name: str) -> bool: ...
