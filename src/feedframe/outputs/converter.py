"""What a loader asks of a framework's converter."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

from feedframe.outputs.nests import bytes_in
from feedframe.schema import Schema


class Feeding(NamedTuple):
    """One loop of a loader."""

    shard: tuple[int, int]
    schema: Schema | None  # of the batches; None after a user's function
    may_be_short: Callable[[], bool]  # whether a batch can have fewer rows than the rest. It may count them


class OnCaller(NamedTuple):
    """In place of a batch whose conversion must end on the caller's thread."""

    finish: Callable[[], Any]
    nbytes: int


def rest_on_caller(batch: Any) -> OnCaller:
    """The batch as it is, but a later `map` runs on the caller's thread: in order, and with that thread's settings."""
    return batch if isinstance(batch, OnCaller) else OnCaller(lambda: batch, bytes_in(batch))


class Converter(ABC):
    @abstractmethod
    def for_loop(self, feeding: Feeding) -> Callable[[Any], Any]:
        """Called on the caller's thread, whose settings it may note. Worker threads call the result on each batch."""
