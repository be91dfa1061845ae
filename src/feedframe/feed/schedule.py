"""The epochs of one loop: from a position to the intervals that one rank takes of each, and their rows."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from feedframe.errors import SchemaError
from feedframe.feed.position import Position
from feedframe.feed.sequence import Picks, RowSequence
from feedframe.feed.settings import Settings
from feedframe.order import shares
from feedframe.order.shares import Leg, Work


class EpochStart(NamedTuple):
    position: Position  # its last leg is the one being run
    work: Work | None  # None: all the rows, however many the filters leave


class EpochEnd(NamedTuple):
    pass


Event = EpochStart | Picks | EpochEnd


def schedule(sequence: RowSequence, settings: Settings, shard: tuple[int, int], start: Position) -> Iterator[Event]:
    rank, world_size = shard
    leg = Leg(world_size, settings.size, settings.last, 0)
    position = start.entering(leg)
    for _ in itertools.count() if settings.epochs is None else range(max(1, settings.epochs - position.lap)):
        work = None if sequence.rows is None else shares.work_of(sequence.rows, position.legs, rank)
        yield EpochStart(position, work)
        rows = 0
        for picks in sequence.picks(position, None if work is None else work.intervals):
            rows += len(picks.positions)
            yield picks
            del picks
        least = settings.size if settings.last == "drop" else 1
        empty = not (work.full_batches or work.tail) if work else rows < least
        if empty and settings.epochs is None and not position.steps:
            raise SchemaError("An epoch has no batches, so epochs=None would loop for ever.")
        yield EpochEnd()
        position = position.after(0, finished=True).onward(settings.epochs).entering(leg)
