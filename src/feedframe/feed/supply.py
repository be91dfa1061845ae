"""One frame of a mixture during a loop: the windows that a strand's draws are in, loaded only when they are wanted."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from feedframe.columns.parts import offsets_of
from feedframe.columns.sizes import Sizes
from feedframe.derived.joined import Part
from feedframe.execute.prepared import Prepared
from feedframe.execute.program import Window
from feedframe.execute.windows import WindowReader
from feedframe.feed.settings import Settings
from feedframe.order import shuffle
from feedframe.order.blocks import BlockTable, block_size
from feedframe.order.passes import COARSE, Draws, Passes, Piece, Take, finer_block_size
from feedframe.sources.reads import STREAM_BYTES, consecutive, growing
from feedframe.workers import Workers

_MANY_PASSES = 10


def blocks_of(prepared: Prepared, buffer: int, frames: int, workers: Workers) -> tuple[BlockTable, int]:
    """A frame's table in a mixture of so many, and the size that it was cut for."""
    table = prepared.block_table(size := block_size(buffer), workers)
    finer = finer_block_size(table, buffer, frames)
    return (table, size) if finer is None else (prepared.block_table(finer, workers), finer)


class Loaded(NamedTuple):
    window: Window
    weights: Sizes
    kept: np.ndarray | None

    def positions(self, numbers: np.ndarray) -> np.ndarray:
        """Of the rows that have these numbers among the kept ones."""
        return numbers if self.kept is None else self.kept[numbers]


# From a range of a strand's draws to their window, their positions in it, and their pass or the pass of each.
Draw = Callable[[int, int], tuple[Loaded, np.ndarray, np.ndarray | int]]


@dataclass
class Lot:
    """Consecutive draws of a strand, which one window serves."""

    start: int
    stop: int
    load: Callable[[], Draw]
    few_places: int | None = None  # how many it draws on in the data, if those are too few to mix it

    @cached_property
    def draw(self) -> Draw:
        return self.load()


class Supply:
    def __init__(
        self, number: int, prepared: Prepared, frames: int, share: Fraction, settings: Settings, workers: Workers
    ) -> None:
        self.part, self._shuffle = Part.of(number, prepared), settings.shuffle
        table, size = blocks_of(prepared, settings.buffer, frames, workers)
        before = table.first_rows if prepared.selection is None else prepared.selection.kept_before(table.first_rows)
        self.passes = Passes(table, before, settings.buffer, frames, share, settings.seed, number)
        self._new_reader = partial(WindowReader, prepared, list(prepared.plan.schema), size, workers)

    def lots(self, draws: Draws, number: int) -> Iterator[Lot]:
        """From the one that has this draw, or one before it, to the strand's end."""
        passes, whole = self.passes, self._worth_holding(draws)
        if passes.small if self._shuffle else whole:
            yield Lot(0, draws.total, lambda: partial(self._from_whole, self._whole, draws))
            return
        while number < draws.total:
            piece = draws.piece(number, passes.rows)
            # A reader for each piece, since the streams that it leaves unfinished are of no use in another pass.
            if self._shuffle:
                yield from self._shuffled(draws, piece, None if whole else self._new_reader())
            else:
                yield from self._in_order(piece)
            number = piece.stop

    def read_for_each_kept(self, share: int) -> int:
        """How many rows are read for each one that is drawn, if they are read again in many passes; otherwise 0."""
        passes = self.passes
        if share < _MANY_PASSES * passes.rows or passes.fits or passes.small or not passes.table.nbytes.any():
            return 0
        return round(int(passes.table.rows.sum(dtype=np.int64, where=passes.live())) / passes.rows)

    def _worth_holding(self, draws: Draws) -> bool:
        """Whether reading all of it once costs little more than reading a piece of each pass."""
        passes = self.passes
        least = passes.rows if passes.table.continues.any() else passes.rows * draws.ranks / 2
        return passes.fits and draws.share > least

    def _load(self, reader: WindowReader, blocks: np.ndarray) -> Loaded:
        window = reader.load(blocks)
        return Loaded(window, reader.program.weights(window), reader.kept(window))

    @cached_property
    def _whole(self) -> Loaded:
        return self._load(self._new_reader(), np.flatnonzero(self.passes.live()))

    def _from_whole(self, whole: Loaded, draws: Draws, start: int, stop: int) -> tuple[Loaded, np.ndarray, np.ndarray]:
        laps, places = draws.places(start, stop, self.passes.rows)
        return whole, whole.positions(self.passes.permuted(laps, places) if self._shuffle else places), laps

    def _shuffled(self, draws: Draws, piece: Piece, reader: WindowReader | None) -> Iterator[Lot]:
        passes = self.passes

        def load(take: Take) -> Draw:
            if reader is None:
                loaded, firsts = self._whole, passes.kept_before[take.blocks]
            else:
                loaded, firsts = self._load(reader, take.blocks), offsets_of(passes.kept(take.blocks))[:-1]
            return _drawing(loaded, take.shuffled(firsts), take.start, piece.lap)

        # The odd end of a pass, or a sliver of plain files, has few places only because it has few rows.
        table, usual = passes.table, 2 * (piece.high - piece.low) >= min(draws.total, passes.rows // draws.ranks)
        for take in passes.takes(piece):
            plan = shuffle.WindowPlan(take.blocks, {}, take.key, take.start, take.start + int(take.counts.sum()))
            stiff = table.continues[take.blocks].any() or table.nbytes[take.blocks].max() > COARSE * block_size(
                passes.buffer
            )
            poor = usual and stiff and shuffle.mixes_poorly(plan, table)
            yield Lot(plan.start, plan.end, partial(load, take), shuffle.places_in(plan, table) if poor else None)

    def _in_order(self, piece: Piece) -> Iterator[Lot]:
        table, before, reader = self.passes.table, self.passes.kept_before, self._new_reader()

        def load(blocks: np.ndarray, start: int, low: int, high: int) -> Draw:
            return _drawing(self._load(reader, blocks), np.arange(low, high) - before[blocks[0]], start, piece.lap)

        first, last = int(np.searchsorted(before, piece.low, "right")) - 1, int(np.searchsorted(before, piece.high))
        for blocks in consecutive(table, first, last, growing(min(self.passes.window_bytes, STREAM_BYTES))):
            low, high = max(piece.low, int(before[blocks[0]])), min(piece.high, int(before[blocks[-1] + 1]))
            if high > low:
                start, live = piece.start + low - piece.low, blocks[self.passes.kept(blocks) > 0]
                yield Lot(start, start + high - low, partial(load, live, start, low, high))


def _drawing(loaded: Loaded, numbers: np.ndarray, first: int, lap: int) -> Draw:
    positions = loaded.positions(numbers)
    return lambda start, stop: (loaded, positions[start - first : stop - first], lap)


class Cursor:
    """Goes forward through a strand's draws from one frame. It holds a lot, and at most the next."""

    def __init__(self, supply: Supply, draws: Draws) -> None:
        self._supply, self._draws = supply, draws
        self._lots: Iterator[Lot] | None = None
        self._lot: Lot | None = None
        self._next: Lot | None = None

    def lot_of(self, number: int) -> Lot:
        self._lots = self._lots or self._supply.lots(self._draws, number)
        while self._lot is None or self._lot.stop <= number:
            self._lot, self._next = self._next or next(self._lots), None
        return self._lot

    def load_ahead(self, number: int, end: int) -> None:
        """Once half a lot is drawn, loads the next, if that is wanted before `end`.

        Frames of equal weight finish their windows together, and the executor looks only one Picks ahead.
        """
        lot = self._lot
        if lot and self._lots and (lot.start + lot.stop) // 2 < number <= lot.stop < end:
            self._next = self._next or next(self._lots)
            self._next.draw  # noqa: B018
