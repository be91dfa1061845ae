"""How many batches go into a chunk, and how many chunks are under way, from what the last ones came to."""

from __future__ import annotations

from bisect import bisect_left
from collections import deque
from collections.abc import Sequence

import numpy as np

from feedframe.columns.sizes import Sizes

_MOST_CHUNK_BYTES = 8 << 20  # larger ones save no more time under the GIL, and fall out of the CPU's cache
_MOST_TEXT_BYTES = 2 << 20  # strings are made under the GIL anyway, and sooner from what is still in the cache
_ROOM_FOR_THREAD = 2 << 20
_MOST_BATCHES = 256  # for each call that a chunk takes


def running_weights(weights: Sizes, batches: int, size: int, *, padded: bool) -> np.ndarray:
    """(batches + 1,), from 0, given the weights of their rows. Padding makes each row as long as the longest."""
    if not isinstance(weights, np.ndarray):
        return np.arange(batches + 1) * float(size * weights)
    rows = weights.reshape(batches, size)
    return np.append(0.0, np.cumsum(size * rows.max(axis=1) if padded else rows.sum(axis=1), dtype=np.float64))


class ChunkSizer:
    """A weight is an estimate of bytes, which measuring corrects. Worker threads report, and the caller's asks."""

    def __init__(self, buffer: int, threads: int, most_batches: int | None, *, makes_strings: bool = False) -> None:
        # For chunks that are being made, or wait for the caller. Small ones spend more of their time under the GIL,
        # so more threads get more room, and only a few chunks wait.
        room = buffer // 5 + min(buffer // 8, _ROOM_FOR_THREAD * min(threads - 1, 16))
        self._room, self._threads, self._most_batches = room, threads, most_batches
        self._most_depth = threads + min(threads, 2) + 1
        self._chunk_bytes = min(
            _MOST_TEXT_BYTES if makes_strings else _MOST_CHUNK_BYTES, room // (self._most_depth + 1)
        )
        self._growths: deque[float] = deque(maxlen=4 * threads + 2)  # bytes made for each of weight
        self.depth = threads

    def report(self, weight: float, made_bytes: int) -> None:
        self._growths.append(made_bytes / weight)

    def batches_in_chunk(self, totals: Sequence[float], calls: int) -> int:
        """Of the batches with these running weights: one, until something has been measured."""
        growth, count = max(self._growths.copy(), default=None), 1
        if growth is not None:
            end = totals[0] + self._chunk_bytes / max(1.0, growth)
            over = min(bisect_left(totals, end), len(totals) - 1)
            nearest = over if totals[over] - end < end - totals[over - 1] else over - 1
            count = max(1, min(nearest, self._most_batches or _MOST_BATCHES * calls))
        made_bytes = (totals[count] - totals[0]) * (1.0 if growth is None else growth)
        self.depth = min(self._most_depth, max(self._threads, int(self._room / (made_bytes + 1))))
        return count
