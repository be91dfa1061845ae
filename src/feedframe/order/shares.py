"""Which part of an epoch's sequence of rows each rank takes, and what is still owed. Pure functions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from feedframe.errors import SchemaError

Intervals = list[tuple[int, int]]  # rising and disjoint


class Leg(NamedTuple):
    """A stretch of an epoch that was run with one set of arguments."""

    world_size: int
    size: int
    last: str
    steps: int


class Work(NamedTuple):
    """What one rank has left to do in an epoch."""

    intervals: Intervals
    full_batches: int
    tail: list[int]  # the sizes of the batches after the full ones


def length(intervals: Intervals) -> int:
    return sum(high - low for low, high in intervals)


def cut_out(intervals: Intervals, bounds: Sequence[tuple[int, int]]) -> Intervals:
    """The parts that these rising (start, end) pairs mark, counted along the intervals."""
    parts, passed, index = [], 0, 0
    for start, end in bounds:
        while start < end:
            low, high = intervals[index]
            if start >= passed + high - low:
                passed, index = passed + high - low, index + 1
                continue
            stop = min(end, passed + high - low)
            parts.append((low + start - passed, low + stop - passed))
            start = stop
    return parts


def step_count(rows: int, world_size: int, size: int, last: str) -> int:
    return rows // (world_size * size) if last == "drop" else -(-rows // (world_size * size))


def _batch_sizes(rows: int, rank: int, leg: Leg) -> tuple[int, list[int]]:
    """How many full batches the rank takes of `rows` rows shared by all, and the sizes of those after."""
    steps = step_count(rows, leg.world_size, leg.size, leg.last)
    mine = rows * (rank + 1) // leg.world_size - rows * rank // leg.world_size
    if leg.last == "drop" or mine == steps * leg.size:
        return steps, []
    rest = mine - (steps - 1) * leg.size
    if rest or leg.last == "fill":
        return steps - 1, [rest]
    return steps - 2, [leg.size - leg.size // 2, leg.size // 2]


def _check_no_empty_batch(rows: int, leg: Leg) -> None:
    steps = step_count(rows, leg.world_size, leg.size, leg.last)
    if leg.last == "short" and rows // leg.world_size < steps:
        raise SchemaError(
            f"{rows:,} rows cannot give each of {leg.world_size} ranks {steps:,} batches without an empty one. "
            'Pass last="fill" to add filler rows, or last="drop" to leave some out.'
        )


def _remainder(rows: int, rank: int, leg: Leg) -> tuple[int, int]:
    """The (start, end), among all `rows`, of what the rank has not taken after the leg's steps."""
    full, tail = _batch_sizes(rows, rank, leg)
    taken = min(leg.steps, full) * leg.size + sum(tail[: max(0, leg.steps - full)])
    return rows * rank // leg.world_size + taken, rows * (rank + 1) // leg.world_size


def _check_leg(rows: int, leg: Leg) -> None:
    _check_no_empty_batch(rows, leg)
    if leg.steps > step_count(rows, leg.world_size, leg.size, leg.last):
        raise SchemaError(f"The saved state has taken more steps than {rows:,} rows allow. It is for other data.")


def work_of(rows: int, legs: Sequence[Leg], rank: int) -> Work:
    """The rank's work in the last leg, after the steps that it and the legs before it have taken."""
    owed = [(0, rows)] if rows else []
    *earlier, leg = legs
    for past in earlier:
        _check_leg(rows, past)
        owed = cut_out(owed, [_remainder(rows, other, past) for other in range(past.world_size)])
        rows = length(owed)
    _check_leg(rows, leg)
    full, tail = _batch_sizes(rows, rank, leg)
    full, tail = max(0, full - leg.steps), tail[max(0, leg.steps - full) :]
    start, _ = _remainder(rows, rank, leg)
    return Work(cut_out(owed, [(start, start + full * leg.size + sum(tail))]), full, tail)
