"""Which rows a mixture draws from one frame, and in what order a strand reads them.

Each pass puts the frame's rows in a line, which depends on neither the ranks nor the weights. Draws go along the lines,
so a count of them says exactly which rows have been used. What an epoch takes of a pass is cut into a piece for each
strand, and only then into windows, so a strand reads its own blocks and no others.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from feedframe import _native
from feedframe.columns.parts import ranges
from feedframe.order.blocks import MOST_LANES, ROW_OVERHEAD, BlockTable, block_size, window_bytes
from feedframe.order.hashing import hashed, permuted, spread, word
from feedframe.order.shuffle import running_total

_LINE, _ROWS = 18, 19  # what a random key is for
COARSE = 16  # times the size asked for: such a block is a row group, a chunk or a huge record
_SMALL = 64  # blocks' worth of bytes
_FEW = 4096  # rows, for which planning each pass would cost more than reading them all
_PASSES = 1 << 62  # after which their numbers start again


class Piece(NamedTuple):
    """An interval of a pass's line."""

    lap: int  # the pass's number
    low: int
    high: int
    start: int  # among the strand's draws from this frame

    @property
    def stop(self) -> int:
        return self.start + self.high - self.low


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


def _least_buffer(buffer: int, frames: int) -> int:
    """What a frame has, whatever its weight. Half of the buffer is shared equally, and half by weight."""
    return buffer // (2 * frames)


def finer_block_size(table: BlockTable, buffer: int, frames: int) -> int | None:
    """Frames keep the whole buffer's blocks, and so their indexes, unless one could fill half their window."""
    least = _least_buffer(buffer, frames)
    most = max(window_bytes(least) // 2, COARSE * block_size(buffer))
    return block_size(least) if table.nbytes.max(initial=0) > most else None


@dataclass(frozen=True)
class Passes:
    table: BlockTable
    kept_before: np.ndarray  # (blocks + 1,): rows that pass the filters
    buffer: int  # the mixture's
    frames: int  # that share it
    share: Fraction  # of the epoch's rows. It shapes the windows, and never the lines
    seed: int
    frame: int

    @property
    def rows(self) -> int:
        return int(self.kept_before[-1])

    def _part_of(self, amount: int) -> int:
        return max(1, amount * (self.share + Fraction(1, self.frames)) // 2)

    @cached_property
    def window_bytes(self) -> int:
        return self._part_of(window_bytes(self.buffer))

    def kept(self, blocks: np.ndarray) -> np.ndarray:
        return self.kept_before[blocks + 1] - self.kept_before[blocks]

    def live(self) -> np.ndarray:
        """Which blocks have kept rows. The others are never read."""
        return self.kept_before[1:] > self.kept_before[:-1]

    @cached_property
    def _live_totals(self) -> tuple[int, int, int]:
        """Their number, their bytes and their weight."""
        live = self.live()
        nbytes, rows = (int(each.sum(dtype=np.int64, where=live)) for each in (self.table.nbytes, self.table.rows))
        return int(live.sum()), nbytes, nbytes + ROW_OVERHEAD * rows

    @property
    def fits(self) -> bool:
        """Whether one window can hold every block that has kept rows."""
        return self._live_totals[2] <= self.window_bytes

    @property
    def small(self) -> bool:
        """If so, every rank reads it whole, and a line is a permutation of its rows. Otherwise it is of its blocks."""
        (blocks, nbytes, weight), least = self._live_totals, window_bytes(_least_buffer(self.buffer, self.frames))
        return blocks == 1 or (weight <= least and (nbytes <= _SMALL * block_size(self.buffer) or self.rows <= _FEW))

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
        begins = ~continues[runs]
        if not begins[0]:  # a run that is entered midway goes last, so that the first batch need not wait for its start
            whole = int(begins.argmax())
            begins[0] = True
            runs, begins = np.roll(runs, -whole), np.roll(begins, -whole)
        firsts = np.flatnonzero(begins)
        lengths = np.diff(firsts, append=len(runs))
        waves = -(-len(firsts) // self._part_of(min(self.table.lanes, MOST_LANES)))
        for wave in range(waves):
            first, last = len(firsts) * wave // waves, len(firsts) * (wave + 1) // waves
            own = lengths[first:last]
            part = runs[firsts[first] : firsts[first] + own.sum()]
            progress = ((2 * ranges(np.zeros_like(own), own) + 1) << 30) // np.repeat(own, own)
            part[:] = part[np.argsort(progress, kind="stable")]
        return np.insert(runs, (2 * np.arange(len(free)) + 1) * len(runs) // max(1, 2 * len(free)), free)

    def _cuts(self, blocks: np.ndarray, *, opening: bool) -> np.ndarray:
        """Into windows of equal weight. A strand opens with two smaller ones, so that its first batch comes soon."""
        totals, size = running_total(blocks, self.table.weights), self.window_bytes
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
        totals = running_total(line, self.kept)
        first, stop = int(np.searchsorted(totals, piece.low, "right")) - 1, int(np.searchsorted(totals, piece.high))
        return line[first:stop].copy(), piece.low - int(totals[first]), int(totals[stop]) - piece.high

    def takes(self, piece: Piece) -> Iterator[Take]:
        """The windows of a piece of a frame that is not small, in order."""
        blocks, before, after = self._blocks(piece)
        first, last, start = blocks[0], blocks[-1], piece.start
        blocks = self._side_by_side(blocks)
        blocks = blocks[self.live()[blocks]]
        cuts = self._cuts(blocks, opening=not piece.start)
        for number in range(len(cuts) - 1):
            own = np.sort(blocks[cuts[number] : cuts[number + 1]]).astype(np.int64)
            skips = before * (own == first)
            counts = self.kept(own) - skips - after * (own == last)
            yield Take(own, skips, counts, start, (self.seed, piece.lap, _ROWS, self.frame, piece.low, number))
            start += int(counts.sum())
