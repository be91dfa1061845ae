"""A mixture as a sequence: its frames' draws, merged into Picks that end where any frame needs another window."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from feedframe.columns.rows import by_owner
from feedframe.columns.sizes import Sizes
from feedframe.derived.joined import JoinedRows, Part
from feedframe.execute.prepared import Prepared
from feedframe.execute.program import Program, Window
from feedframe.expr.context import Occasion
from feedframe.feed.cautions import Cautions
from feedframe.feed.position import Position
from feedframe.feed.sequence import Picks, RowSequence
from feedframe.feed.settings import Settings
from feedframe.feed.supply import Cursor, Loaded, Lot, Supply
from feedframe.order.blocks import window_bytes
from feedframe.order.mixture import MOST_PLACES, Strand, by_strand
from feedframe.order.shares import Intervals
from feedframe.plan import Plan
from feedframe.sources.reads import RowNumbers
from feedframe.workers import Clock

_ENOUGH_TO_MIX = 16  # places in the data
_WASTEFUL = 50  # rows read for each that is drawn
_FIRST_PLACES = 1 << 13
_PLACE_BYTES = 128  # several times what it takes to lay a row out, since that comes on top of the windows


class _Drawn(NamedTuple):
    """What one frame gives to some Picks."""

    part: Part
    places: np.ndarray  # among their rows, rising
    loaded: Loaded
    positions: np.ndarray  # in its window
    laps: np.ndarray | int


class _MixedRows(JoinedRows):
    """In the order that they are fed. A row of a small frame may be there many times, from different passes."""

    def __init__(self, drawn: Sequence[_Drawn]) -> None:
        super().__init__([(each.part, each.loaded.window) for each in drawn])
        self.count = sum(len(each.places) for each in drawn)
        self._drawn = [(each.positions, each.laps, each.loaded.weights) for each in drawn]
        self._owner_of, self._number_of = np.empty(self.count, np.uint16), np.empty(self.count, np.int32)
        for owner, each in enumerate(drawn):
            self._owner_of[each.places], self._number_of[each.places] = owner, np.arange(len(each.places))

    def _owners(self, positions: np.ndarray) -> np.ndarray:
        return self._owner_of[positions]

    def _within(self, owner: int, positions: np.ndarray) -> np.ndarray:
        return self._drawn[owner][0][self._number_of[positions]]

    def _occasion(self, owner: int, positions: np.ndarray, occasion: Occasion) -> Occasion:
        laps: Any = self._drawn[owner][1]
        laps = np.broadcast_to(laps, len(positions)) if isinstance(laps, int) else laps[self._number_of[positions]]
        return super()._occasion(owner, positions, occasion._replace(epoch=laps))

    def sizes(self) -> Sizes:
        weights = [own[positions] if isinstance(own, np.ndarray) else own for positions, _, own in self._drawn]
        if not any(isinstance(own, np.ndarray) for own in weights) and max(weights) <= 2 * min(weights):
            return max(weights)
        sizes = np.empty(self.count, np.float32)
        for owner, places in by_owner(self._owner_of):
            sizes[places] = weights[owner]
        return sizes


class MixedSequence(RowSequence):
    def __init__(
        self,
        plan: Plan,
        supplies: dict[int, Supply],
        shares: Sequence[int],
        drawn_before: Callable[[int], Sequence[int]],
        settings: Settings,
        clock: Clock,
        warn: Callable[[str], None],
    ) -> None:
        """`supplies` has the frames with a share, by number. `drawn_before` an epoch has a count for each frame."""
        self.rows, self.program = sum(shares), Program(Prepared(plan), list(plan.schema), clock)
        self._supplies, self._shares, self._drawn_before = supplies, shares, drawn_before
        self._seed = settings.seed if settings.shuffle else 0  # an unshuffled state has none
        self._settings, self._cautions = settings, Cautions(settings.buffer, warn)
        self._most_places = min(MOST_PLACES, max(_FIRST_PLACES, window_bytes(settings.buffer) // _PLACE_BYTES))
        for frame, supply in supplies.items():
            if (read := supply.read_for_each_kept(shares[frame])) >= _WASTEFUL:
                self._cautions.of_rereading(frame, shares[frame] // supply.passes.rows, read)

    def picks(self, position: Position, intervals: Intervals | None) -> Iterator[Picks]:
        assert intervals is not None
        epoch, ranks, drawn = position.epoch, position.legs[0].world_size, self._drawn_before(position.epoch)
        size = _FIRST_PLACES
        for rank, wanted in itertools.groupby(by_strand(intervals, sum(self._shares), ranks), itemgetter(0)):
            strand = Strand(self._shares, drawn, self._seed, epoch, rank, ranks)
            cursors = {frame: Cursor(supply, strand.draws[frame]) for frame, supply in self._supplies.items()}
            for _, low, high in wanted:
                ends = strand.before(high)
                while low < high:
                    stop = min(high, low + size)
                    yield from self._merged(strand.frames(low, stop), strand.before(low), ends, cursors, epoch)
                    low, size = stop, min(4 * size, self._most_places)

    def _merged(
        self, frames: np.ndarray, numbers: list[int], ends: list[int], cursors: dict[int, Cursor], epoch: int
    ) -> Iterator[Picks]:
        """`numbers` has each frame's next draw, and `ends` the first that is not wanted."""
        left, start = dict(by_owner(frames)), 0  # each frame's places
        while left:
            for frame, cursor in cursors.items():
                cursor.load_ahead(numbers[frame], ends[frame])
            lots = {frame: cursors[frame].lot_of(numbers[frame]) for frame in left}
            served = {frame: lot.stop - numbers[frame] for frame, lot in lots.items()}
            stop = min([len(frames), *(int(left[f][count]) for f, count in served.items() if count < len(left[f]))])
            drawn = []
            for frame, places in list(left.items()):
                if count := int(places.searchsorted(stop)):
                    rows = lots[frame].draw(numbers[frame], numbers[frame] + count)
                    drawn.append(_Drawn(self._supplies[frame].part, places[:count] - start, *rows))
                    numbers[frame], left[frame] = numbers[frame] + count, places[count:]
                    del rows
                if count == len(places):
                    del left[frame]
            self._check_mixing(lots)
            yield self._picks(drawn, epoch)
            start = stop
            del drawn, lots

    def _check_mixing(self, lots: dict[int, Lot]) -> None:
        """By the chance that two rows of a batch come from one place, which is 1 / n for n places of equal weight."""
        rows = sum(self._shares)
        chance = sum(
            (self._shares[frame] / rows) ** 2 / lot.few_places for frame, lot in lots.items() if lot.few_places
        )
        if chance and round(1 / chance) < _ENOUGH_TO_MIX:
            poor = [self._supplies[frame] for frame, lot in lots.items() if lot.few_places]
            episodes = all(
                each.part.prepared.plan.source.traits.has_episodes and not each.passes.table.continues.any()
                for each in poor
            )
            (self._cautions.of_episodes if episodes else self._cautions.of_mixing)(round(1 / chance))

    def _picks(self, drawn: Sequence[_Drawn], epoch: int) -> Picks:
        rows = _MixedRows(drawn)
        self._cautions.of_memory([each.loaded.window.rows for each in drawn])
        window = Window(rows, RowNumbers([0], [rows.count]), Occasion(self._settings.seed, epoch))
        return Picks(window, np.arange(rows.count), rows.sizes())
