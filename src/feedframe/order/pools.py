"""An epoch's sequence regrouped by a key, within pools of consecutive batches. The result is a sequence again."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from feedframe import _native
from feedframe.order.shares import Intervals, Leg, work_of

POOL_BATCHES = 64
_POOLS = 0x706F6F6C  # what the random key is for


class Pool(NamedTuple):
    start: int  # in the sequence
    stop: int
    number: int | None  # among its rank's; None for what follows the rank's full batches, which stays as it is


def _pool_at(row: int, rows: int, leg: Leg) -> Pool:
    rank = ((row + 1) * leg.world_size - 1) // rows
    start, stop = rows * rank // leg.world_size, rows * (rank + 1) // leg.world_size
    tail = start + leg.size * work_of(rows, [leg._replace(steps=0)], rank).full_batches
    if row >= tail:
        return Pool(tail, stop, None)
    number = (row - start) // (full := POOL_BATCHES * leg.size)
    return Pool(start + number * full, min(tail, start + (number + 1) * full), number)


def widened(intervals: Intervals, rows: int, leg: Leg) -> Intervals:
    """To whole pools. `leg` is the epoch's first."""
    wide: Intervals = []
    for low, high in intervals:
        start, stop = _pool_at(low, rows, leg).start, _pool_at(high - 1, rows, leg).stop
        wide.append((wide.pop()[0] if wide and wide[-1][1] >= start else start, stop))
    return wide


def pools_in(wide: Intervals, rows: int, leg: Leg) -> Iterator[Pool]:
    for start, stop in wide:
        while start < stop:
            yield (pool := _pool_at(start, rows, leg))
            start = pool.stop


def regrouped(keys: np.ndarray, sound: np.ndarray, size: int, key: tuple[int, int, int]) -> np.ndarray:
    """Which of a pool's rows takes each place. `key` is the seed, the epoch and the pool's number.

    `keys` are those of the `sound` rows. The others keep their places, or they would make up batches of nothing.
    """
    order, batches = np.arange(len(sound)), len(sound) // size
    places = np.flatnonzero(sound[: batches * size])
    order[places] = places[np.argsort(keys[: len(places)], kind="stable")]
    turns = _native.permutation(POOL_BATCHES, (*key, _POOLS))
    order[: batches * size] = order[: batches * size].reshape(batches, size)[turns[turns < batches]].ravel()
    return order
