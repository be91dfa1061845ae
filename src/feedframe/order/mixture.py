"""The order of a mixture's epoch: how many rows each frame gives, and which frame has each place.

The epoch is a strand for each rank of its first leg, of exactly that rank's length. Each frame's draws are dealt to the
strands in turn, and `passes` says which rows they are. A strand is cut into stretches, which hold the frames in
proportion and are each permuted. All of it is integer arithmetic.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import accumulate

import numpy as np

from feedframe.order.hashing import hashed, word
from feedframe.order.passes import Draws
from feedframe.order.shares import Intervals

MOST_FRAMES = 1 << 12
MOST_ROWS = 1 << 48  # times the stretches of one call, it fits 63 bits
MOST_PLACES = 1 << 20  # in one call
_STRETCH = 1024
_PHASE, _PLACES = 16, 17  # what a random key is for


def apportion(weights: Sequence[Fraction], rows: int) -> list[int]:
    """By largest remainder, and to the earlier frame on a tie."""
    total = sum(weights)
    shares, remainders = zip(*(divmod(weight * rows, total) for weight in weights))
    lucky = set(sorted(range(len(weights)), key=lambda frame: -remainders[frame])[: rows - sum(shares)])
    return [share + (frame in lucky) for frame, share in enumerate(shares)]


def by_strand(intervals: Intervals, rows: int, ranks: int) -> Iterator[tuple[int, int, int]]:
    """Intervals of the epoch as (rank, low, high), counted within that rank's strand."""
    for low, high in intervals:
        while low < high:
            rank = ((low + 1) * ranks - 1) // rows
            start, stop = rows * rank // ranks, min(high, rows * (rank + 1) // ranks)
            yield rank, low - start, stop - start
            low = stop


def _seat(rows: int, rank: int, ranks: int) -> int:
    """A rank's turn in the deal. Those with a row more than the others come first."""
    longer_before, longer_after = (rows % ranks * each // ranks for each in (rank, rank + 1))
    return longer_before if longer_after > longer_before else rows % ranks + rank - longer_before


class Strand:
    def __init__(
        self, shares: Sequence[int], drawn: Sequence[int], seed: int, epoch: int, rank: int, ranks: int
    ) -> None:
        """For each frame, `shares` has its draws in this epoch, and `drawn` those before."""
        seat, turns = _seat(sum(shares), rank, ranks), accumulate(shares, initial=0)
        self.draws = [
            Draws(before, share, turn % ranks, seat, ranks) for before, share, turn in zip(drawn, shares, turns)
        ]
        self._counts = [draws.total for draws in self.draws]
        self._stretches = max(1, sum(self._counts) // _STRETCH)
        # Without phases, a rare frame would come at the same step on every rank.
        self._phases = (
            hashed(np.arange(len(shares), dtype=np.uint64) ^ word(seed, epoch, _PHASE, rank)) % self._stretches
        ).tolist()
        self._key = word(seed, epoch, _PLACES, rank)

    def _before(self, stretch: int) -> list[int]:
        return [(count * stretch + phase) // self._stretches for count, phase in zip(self._counts, self._phases)]

    def _stretch_of(self, place: int) -> int:
        return bisect_right(range(self._stretches), place, key=lambda stretch: sum(self._before(stretch))) - 1

    def frames(self, low: int, high: int) -> np.ndarray:
        """The frame at each of these places."""
        first, last = self._stretch_of(low), self._stretch_of(high - 1)
        before, steps = self._before(first), np.arange(last - first + 2)[:, None]
        phases = [(count * first + phase) % self._stretches for count, phase in zip(self._counts, self._phases)]
        counts = np.diff((steps * np.array(self._counts) + np.array(phases)) // self._stretches, axis=0)
        # One sort permutes every stretch: a key is the stretch, random bits and the frame.
        labels = (steps[:-1] << 48 | np.arange(len(before))).astype(np.uint64)
        keys, start = np.repeat(labels.ravel(), counts.ravel()), sum(before)
        keys |= hashed(np.arange(start, start + len(keys), dtype=np.uint64) ^ self._key) >> 32 << 16
        keys.sort()
        return keys[low - start : high - start].astype(np.uint16)

    def before(self, place: int) -> list[int]:
        """How many of the places before this one each frame has."""
        before = self._before(self._stretch_of(place))
        if (start := sum(before)) == place:
            return before
        return (np.bincount(self.frames(start, place), minlength=len(before)) + before).tolist()
