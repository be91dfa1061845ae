"""Which of a rank's rows make which batch. Pure functions of how many rows each window gives it."""

from __future__ import annotations

import math
from typing import NamedTuple

from feedframe.order.shares import Work


class Whole(NamedTuple):
    """Full batches that lie within the window, from its row `start` on."""

    start: int
    batches: int
    step: int


class Piece(NamedTuple):
    """Rows of the window that are set aside for the next Assembled."""

    start: int
    stop: int


class Assembled(NamedTuple):
    """Batches of these sizes, from all the pieces that were set aside."""

    sizes: list[int]
    step: int


Cut = Whole | Piece | Assembled


class Ledger(NamedTuple):
    """How far an epoch has been planned."""

    size: int
    step: int  # of the next batch
    full_batches: float  # still to come; infinite where the rows were not counted
    tail: list[int] | None  # the sizes after those; None where they were not counted
    set_aside: int = 0

    @classmethod
    def opening(cls, size: int, step: int, work: Work | None) -> Ledger:
        return cls(size, step, math.inf, None) if work is None else cls(size, step, work.full_batches, work.tail)

    def after(self, batches: int) -> Ledger:
        return self._replace(step=self.step + batches, full_batches=self.full_batches - batches, set_aside=0)


def cut_window(ledger: Ledger, rows: int) -> tuple[list[Cut], Ledger]:
    cuts: list[Cut] = []
    start, size = 0, ledger.size
    if ledger.set_aside and ledger.full_batches and ledger.set_aside + rows >= size:
        start = size - ledger.set_aside
        cuts += [Piece(0, start), Assembled([size], ledger.step)]
        ledger = ledger.after(1)
    if batches := int(min((rows - start) // size, ledger.full_batches)):
        cuts.append(Whole(start, batches, ledger.step))
        start, ledger = start + batches * size, ledger.after(batches)
    if start < rows:
        cuts.append(Piece(start, rows))
    return cuts, ledger._replace(set_aside=ledger.set_aside + rows - start)


def cut_tail(ledger: Ledger, last: str) -> Assembled | None:
    """What ends the epoch, after its last window."""
    uncounted = [ledger.set_aside] if ledger.set_aside and last != "drop" else []
    sizes = uncounted if ledger.tail is None else ledger.tail
    return Assembled(sizes, ledger.step) if sizes else None
