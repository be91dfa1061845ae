"""Which rows a mixture draws from one frame, and in what order a strand reads them.

Each pass puts the frame's rows in a line, which depends on neither the ranks nor the weights. Draws go along the lines,
so a count of them says exactly which rows have been used. What an epoch takes of a pass is cut into a piece for each
strand, and only then into windows, so a strand reads its own blocks and no others.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from feedframe import _native
from feedframe.columns.parts import offsets_of, ranges
from feedframe.order.blocks import MOST_LANES, BlockTable, block_size, window_bytes
from feedframe.order.hashing import hashed, permuted, spread, word

_LINE, _ROWS = 18, 19  # what a random key is for
_PASSES = 1 << 62  # after which their numbers start again


class Piece(NamedTuple):
    """An interval of a pass's line."""

    lap: int  # the pass's number
    low: int
    high: int
    start: int  # among the strand's draws from this frame


class Draws(NamedTuple):
    """What one strand takes from one frame in an epoch. Turn t of the deal goes to seat t % ranks."""

    drawn: int  # in earlier epochs
    share: int  # of this one, for all strands
    turn: int  # of its first draw
    seat: int
    ranks: int

    def _mine_before(self, draw: Any) -> Any:
        """Here and below, a draw is counted from the epoch's first."""
        return (draw + self.turn + self.ranks - 1 - self.seat) // self.ranks - (self.turn > self.seat)

    def _earlier_seats_before(self, draw: Any) -> Any:
        rounds, rest = np.divmod(draw + self.turn, self.ranks)
        return rounds * self.seat + np.minimum(rest, self.seat)

    @property
    def total(self) -> int:
        return self._mine_before(self.share)

    def _pieces(self, laps: np.ndarray, rows: int) -> tuple[np.ndarray, ...]:
        """The fields of a Piece for each of these passes over `rows` rows, counted from the epoch's first."""
        first_lap, used = divmod(self.drawn, rows)
        origin = laps * rows - used
        begin, end = np.maximum(origin, 0), np.minimum(origin + rows, self.share)
        low = begin - origin + self._earlier_seats_before(end) - self._earlier_seats_before(begin)
        start = self._mine_before(begin)
        return (laps + first_lap % _PASSES) % _PASSES, low, low + self._mine_before(end) - start, start

    def _laps(self, numbers: np.ndarray, rows: int) -> np.ndarray:
        return (self.drawn % rows + (self.seat - self.turn) % self.ranks + numbers * self.ranks) // rows

    def places(self, start: int, stop: int, rows: int) -> tuple[np.ndarray, np.ndarray]:
        """For these of the strand's draws, the pass and the place in its line, were each piece read in order."""
        numbers = np.arange(start, stop)
        laps = self._laps(numbers, rows)
        firsts = np.flatnonzero(np.diff(laps, prepend=-1))
        (laps, lows, _, starts), counts = self._pieces(laps[firsts], rows), np.diff(firsts, append=len(numbers))
        return np.repeat(laps, counts), numbers + np.repeat(lows - starts, counts)

    def piece(self, number: int, rows: int) -> Piece:
        return Piece(*(int(field[0]) for field in self._pieces(self._laps(np.array([number]), rows), rows)))


class Take(NamedTuple):
    """A window's blocks, and which of their kept rows it gives."""

    blocks: np.ndarray  # rising
    skips: np.ndarray
    counts: np.ndarray
    start: int  # among the strand's draws from this frame
    key: tuple[int, ...]

    def shuffled(self, firsts: np.ndarray) -> np.ndarray:
        """The rows' numbers in the order they are fed, given that of each block's first kept row."""
        numbers = ranges(firsts + self.skips, self.counts)
        return numbers[_native.permutation(len(numbers), self.key)]


def finer_block_size(table: BlockTable, buffer: int, frames: int) -> int | None:
    """Frames keep the whole buffer's blocks, and so their indexes, unless one would fill half their window."""
    most = max(window_bytes(buffer) // frames // 2, 16 * block_size(buffer))
    return block_size(buffer // frames) if table.nbytes.max(initial=0) > most else None


@dataclass(frozen=True)
class Passes:
    table: BlockTable
    kept_before: np.ndarray  # (blocks + 1,): rows that pass the filters
    buffer: int  # the mixture's
    frames: int  # that share it
    seed: int
    frame: int

    @property
    def rows(self) -> int:
        return int(self.kept_before[-1])

    @property
    def window_bytes(self) -> int:
        return max(1, window_bytes(self.buffer) // self.frames)

    def kept(self, blocks: np.ndarray) -> np.ndarray:
        return self.kept_before[blocks + 1] - self.kept_before[blocks]

    def live_blocks(self) -> np.ndarray:
        return np.flatnonzero(np.diff(self.kept_before))

    @cached_property
    def fits(self) -> bool:
        """Whether one window can hold every block that has kept rows."""
        live = self.live_blocks()
        return len(live) == 1 or int(self.table.weights(live).sum()) <= self.window_bytes

    @cached_property
    def small(self) -> bool:
        """If so, every rank reads it whole, and a line is a permutation of its rows. Otherwise it is of its blocks."""
        if not self.fits:
            return False
        live = self.live_blocks()
        return len(live) == 1 or int(self.table.nbytes[live].sum()) <= 64 * block_size(self.buffer)

    def permuted(self, laps: np.ndarray, places: np.ndarray) -> np.ndarray:
        """The kept rows at these places in a small frame's lines."""
        return permuted(places, self.rows, hashed(laps.astype(np.uint64) ^ word(self.seed, _LINE, self.frame)))

    def _line(self, lap: int) -> np.ndarray:
        """A run stays whole, so that an interval needs the start of at most one run that it does not use."""
        count = len(self.table) - np.count_nonzero(self.table.continues)
        line = spread(int(count), word(self.seed, _LINE, self.frame, lap))
        if count < len(self.table):
            starts = self.table.run_starts
            line = ranges(starts[line], np.diff(starts, append=len(self.table))[line], np.int32)
        return line

    def _side_by_side(self, blocks: np.ndarray) -> np.ndarray:
        """Runs go in waves, and those of a wave advance in proportion. Blocks outside runs are spread among them."""
        continues = self.table.continues
        in_run = continues[blocks] | np.append(continues, False)[blocks + 1]
        runs, free = blocks[in_run], blocks[~in_run]
        if not len(runs):
            return blocks
        firsts = np.flatnonzero(np.append(True, ~continues[runs[1:]]))
        lengths = np.diff(firsts, append=len(runs))
        waves = -(-len(firsts) // max(1, min(self.table.lanes, MOST_LANES) // self.frames))
        for wave in range(waves):
            first, last = len(firsts) * wave // waves, len(firsts) * (wave + 1) // waves
            own = lengths[first:last]
            part = runs[firsts[first] : firsts[first] + own.sum()]
            progress = ((2 * ranges(np.zeros_like(own), own) + 1) << 30) // np.repeat(own, own)
            part[:] = part[np.argsort(progress, kind="stable")]
        return np.insert(runs, (2 * np.arange(len(free)) + 1) * len(runs) // max(1, 2 * len(free)), free)

    def _cuts(self, blocks: np.ndarray, *, opening: bool) -> np.ndarray:
        """Into windows of equal weight. A strand opens with two smaller ones, so that its first batch comes soon."""
        totals, size = offsets_of(self.table.weights(blocks)), self.window_bytes
        total, marks = int(totals[-1]), [0]
        if opening and total > size:
            eighth = max(size // 8, 16 * total // len(blocks))
            marks += [mark for mark in (eighth, 3 * eighth) if mark <= size]
        count = -(-(total - marks[-1]) // size)
        even = marks[-1] + np.arange(1, count) * ((total - marks[-1]) // count)
        return np.unique(np.append(np.searchsorted(totals, np.append(marks, even)), len(blocks)))

    def _blocks(self, piece: Piece) -> tuple[np.ndarray, int, int]:
        """Those of the piece, and how many kept rows of the first and of the last are not its own."""
        line = self._line(piece.lap)
        ends = np.diff(self.kept_before)[line]
        np.cumsum(ends, out=ends)
        first, last = int(np.searchsorted(ends, piece.low, "right")), int(np.searchsorted(ends, piece.high))
        before = piece.low - (int(ends[first - 1]) if first else 0)
        return line[first : last + 1].copy(), before, int(ends[last]) - piece.high

    def takes(self, piece: Piece) -> Iterator[Take]:
        """The windows of a piece of a frame that is not small, in order."""
        blocks, before, after = self._blocks(piece)
        first, last, start = blocks[0], blocks[-1], piece.start
        blocks = self._side_by_side(blocks)
        blocks = blocks[np.diff(self.kept_before).astype(bool)[blocks]]
        cuts = self._cuts(blocks, opening=not piece.start)
        for number in range(len(cuts) - 1):
            own = np.sort(blocks[cuts[number] : cuts[number + 1]]).astype(np.int64)
            skips = before * (own == first)
            counts = self.kept(own) - skips - after * (own == last)
            yield Take(own, skips, counts, start, (self.seed, piece.lap, _ROWS, self.frame, piece.low, number))
            start += int(counts.sum())
