"""Bounded for `read_file`, whose rows weigh nothing until their files have been looked up."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np

from feedframe.columns import rows as column_rows
from feedframe.columns.parts import Columns
from feedframe.errors import BadRows
from feedframe.expr.files import ROOM, OutOfRoom

T = TypeVar("T")

_ROWS = 64  # enough for many requests side by side, and few enough that photos seldom have to be looked up twice
_PIECE_BYTES = 16 << 20


def _within(room: float, compute: Callable[[np.ndarray], T], positions: np.ndarray) -> T:
    token = ROOM.set(room)
    try:
        return compute(positions)
    finally:
        ROOM.reset(token)


def _few_at_a_time(positions: np.ndarray) -> list[np.ndarray]:
    return np.array_split(positions, max(1, -(-len(positions) // _ROWS)))


def _divided(positions: np.ndarray, nbytes: int) -> list[np.ndarray]:
    return np.array_split(positions, min(len(positions), 1 + 2 * nbytes // _PIECE_BYTES))


def in_pieces(compute: Callable[[np.ndarray], Columns], positions: np.ndarray) -> Columns:
    """compute(positions), with only a few of their files in memory at a time."""
    if ROOM.get() is not None:  # the plan that this one is a part of does it
        return compute(positions)
    pending, done, rows = _few_at_a_time(positions)[::-1], [], 0
    failures: list[BadRows] = []  # of all the pieces, so that skipping takes one more try and not one for each
    while pending:
        piece = pending.pop()
        try:
            done.append(_within(_PIECE_BYTES if len(piece) > 1 else np.inf, compute, piece))
        except OutOfRoom as needed:
            pending += _divided(piece, needed.nbytes)[::-1]
            continue
        except BadRows as bad:
            failures.append(bad.after(rows).with_traceback(None))
        rows += len(piece)
    if failures:
        worst = [bad for bad in failures if not bad.skippable] or failures
        raise BadRows((fault for bad in worst for fault in bad.faults), skippable=worst[0].skippable)
    return done[0] if len(done) == 1 else {name: column_rows.concat([each[name] for each in done]) for name in done[0]}


def weighed(compute: Callable[[np.ndarray], object], positions: np.ndarray) -> Iterator[np.ndarray]:
    """In slices whose files may all be held at once. Those are looked up, and not read."""
    for piece in _few_at_a_time(positions):
        nbytes = 0
        try:
            with contextlib.suppress(BadRows):  # which come again when the rows are computed
                _within(0, compute, piece)
        except OutOfRoom as needed:
            nbytes = needed.nbytes
        yield from _divided(piece, nbytes)
