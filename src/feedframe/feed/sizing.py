"""How many batches go into a chunk, and how many chunks are under way, from what the last ones came to."""

from __future__ import annotations

from collections import deque

_MOST_CHUNK_BYTES = 8 << 20  # larger ones save no more time under the GIL, and fall out of the CPU's cache


class ChunkSizer:
    """A row's weight is what it takes in its window. Worker threads report, and the caller's thread asks."""

    def __init__(self, room: int, threads: int, most_batches: int) -> None:
        """`room` is the bytes for chunks that are being made, or wait for the caller."""
        self._room, self._threads, self._most_batches = room, threads, most_batches
        self._most_depth = 2 * threads + 1
        self._chunk_bytes = min(_MOST_CHUNK_BYTES, room // (self._most_depth + 1))
        self._growths: deque[float] = deque(maxlen=2 * self._most_depth)  # bytes made for each of weight
        self.depth = threads + 1

    def report(self, weight: float, made_bytes: int) -> None:
        self._growths.append(made_bytes / weight)

    def batches_in_chunk(self, batch_weight: float) -> int:
        """One, until something has been measured."""
        if not (growths := self._growths.copy()):
            return 1
        batch_bytes = batch_weight * max(1.0, *growths)
        count = max(1, min(self._most_batches, round(self._chunk_bytes / batch_bytes)))
        self.depth = min(self._most_depth, max(self._threads + 1, int(self._room / (count * batch_bytes))))
        return count
