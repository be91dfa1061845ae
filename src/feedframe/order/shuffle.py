"""The shuffled order of an epoch, from the block table.

The blocks are put in a line, the line is cut into windows of equal weight, and each window's rows are permuted.
Blocks that can be entered are dealt, so that every window samples the whole of the data. Runs that cannot be entered
(gzip files) are first shared out among the ranks, and each rank's are then read side by side.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from feedframe import _native
from feedframe.columns.parts import offsets_of, ranges
from feedframe.order.blocks import BlockTable

_DEAL, _RUNS, _ROWS = range(3)  # what a random key is for
_SLICE = 1 << 20  # blocks at a time: a terabyte has ten million

Trims = Mapping[int, tuple[int, int]]  # by block: the part of its kept rows that belongs here, where not all do


class WindowPlan(NamedTuple):
    blocks: np.ndarray  # rising
    trims: Trims
    key: tuple[int, ...]
    start: int  # in the epoch's sequence of kept rows
    end: int


def running_total(line: np.ndarray, amount_of: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """(len(line) + 1,), from 0."""
    totals = np.zeros(len(line) + 1, np.int64)
    for start in range(0, len(line), _SLICE):
        part = totals[start + 1 : start + 1 + _SLICE]
        np.cumsum(amount_of(line[start : start + _SLICE]), out=part)
        part += totals[start]
    return totals


@dataclass(frozen=True)
class EpochOrder:
    table: BlockTable
    kept_before: np.ndarray  # (blocks + 1,): rows that pass the filters. With one rank the order does not depend on it
    window_bytes: int
    seed: int
    epoch: int
    ranks: int  # at the start of the epoch

    def _kept(self, blocks: np.ndarray) -> np.ndarray:
        return self.kept_before[blocks + 1] - self.kept_before[blocks]

    def _window_count(self, weight: int) -> int:
        return max(1, -(-weight // self.window_bytes))

    @cached_property
    def _in_run(self) -> np.ndarray:
        in_run = self.table.continues.copy()
        in_run[:-1] |= self.table.continues[1:]
        return in_run

    @cached_property
    def _groups(self) -> int:
        return self.ranks if self.table.total_weight > self.window_bytes and self.table.continues.any() else 1

    def _free_line(self) -> np.ndarray:
        count = len(self.table) - int(self._in_run.sum())
        hands = max(self._groups, min(count, self._window_count(self.table.total_weight)))
        dealt = _native.deal(count, hands, (self.seed, self.epoch, _DEAL)).astype(np.int32)
        return dealt if count == len(self.table) else np.flatnonzero(~self._in_run).astype(np.int32)[dealt]

    def _run_line(self) -> np.ndarray:
        """The blocks of the runs, with the runs in a random order."""
        continues = self.table.continues
        starts = np.flatnonzero(self._in_run & ~continues)
        ends = np.flatnonzero(continues & ~np.append(continues[1:], False)) + 1
        order = _native.permutation(len(starts), (self.seed, self.epoch, _RUNS))
        return ranges(starts[order], (ends - starts)[order], np.int32)

    def _share_out(self, line: np.ndarray, bounds: np.ndarray) -> list[tuple[np.ndarray, Trims]]:
        """The line cut at exactly these numbers of kept rows. A block that a cut falls in goes to both sides."""
        totals = running_total(line, self._kept)
        shares: list[tuple[np.ndarray, Trims]] = []
        for low, high in zip(bounds.tolist(), bounds[1:].tolist()):
            first, last = int(np.searchsorted(totals, low, "right")) - 1, int(np.searchsorted(totals, high))
            edges = {first, last - 1} if high > low else set()
            trims = {
                int(line[i]): (max(0, low - int(totals[i])), min(high, int(totals[i + 1])) - int(totals[i]))
                for i in edges
            }
            shares.append((line[first:last] if edges else line[:0], trims))
        return shares

    def _interleave(self, runs: np.ndarray, free: np.ndarray) -> np.ndarray:
        """Runs go in waves of up to `lanes`. Those of a wave advance in proportion, so that they end together."""
        if not len(runs):
            return free
        firsts = np.flatnonzero(np.append(True, ~self.table.continues[runs[1:]]))
        lengths = np.diff(firsts, append=len(runs))
        waves = -(-len(firsts) // self.table.lanes)
        wave_of_run = np.arange(len(firsts)) * waves // len(firsts)
        wave_starts = offsets_of(np.bincount(wave_of_run, lengths).astype(np.int64))
        progress = (np.arange(len(runs)) - np.repeat(firsts, lengths) + 0.5) / np.repeat(lengths, lengths)
        progress *= np.repeat(np.diff(wave_starts)[wave_of_run], lengths)
        progress += np.repeat(wave_starts[wave_of_run], lengths)
        places = np.concatenate([progress / len(runs), (np.arange(len(free)) + 0.5) / max(1, len(free))])
        return np.concatenate([runs, free])[np.argsort(places, kind="stable")]

    def _cut(self, line: np.ndarray, trims: Trims, group: int, start: int) -> Iterator[WindowPlan]:
        totals = running_total(line, self.table.weights)
        count = self._window_count(int(totals[-1]))
        cuts = np.unique(np.append(np.searchsorted(totals, np.arange(count) * (totals[-1] // count)), len(line)))
        del totals
        kept = running_total(line, self._kept)
        for block, (low, high) in trims.items():
            place = int(np.flatnonzero(line == block)[0])
            kept[place + 1 :] -= kept[place + 1] - kept[place] - (high - low)
        rows = (start + kept[cuts]).tolist()
        del kept
        for number in range(len(cuts) - 1):
            key = (self.seed, self.epoch, _ROWS, group, number)
            yield WindowPlan(line[cuts[number] : cuts[number + 1]], trims, key, rows[number], rows[number + 1])

    def _lines(self, wanted: Sequence[tuple[int, int]]) -> Iterator[tuple[np.ndarray, Trims, int, int]]:
        runs, free = self._run_line(), self._free_line()
        if self._groups == 1:
            yield self._interleave(runs, free), {}, 0, 0
            return
        # Each group holds exactly one rank's rows, so that a rank never needs the end of another's files.
        total, in_runs = int(self.kept_before[-1]), int(running_total(runs, self._kept)[-1])
        run_bounds = np.array([in_runs * group // self._groups for group in range(self._groups + 1)])
        bounds = np.array([total * group // self._groups for group in range(self._groups + 1)])
        free_bounds = np.maximum.accumulate(bounds - run_bounds).clip(max=total - in_runs)
        bounds = run_bounds + free_bounds
        for group, (run_share, free_share) in enumerate(
            zip(self._share_out(runs, run_bounds), self._share_out(free, free_bounds))
        ):
            if any(low < bounds[group + 1] and high > bounds[group] for low, high in wanted):
                line = self._interleave(run_share[0], free_share[0])
                yield line, {**run_share[1], **free_share[1]}, group, int(bounds[group])

    def windows(self, wanted: Sequence[tuple[int, int]]) -> Iterator[WindowPlan]:
        """In order, the windows that hold any of these rising intervals of the epoch's sequence."""
        ends = np.array([high for _, high in wanted], np.int64)
        for line in self._lines(wanted):
            for window in self._cut(*line):
                next_wanted = int(np.searchsorted(ends, window.start, "right"))
                if next_wanted < len(wanted) and wanted[next_wanted][0] < window.end > window.start:
                    yield window._replace(blocks=np.sort(window.blocks).astype(np.int64))


def shuffled_positions(window: WindowPlan, table: BlockTable, kept: np.ndarray | None) -> np.ndarray:
    """The window's rows in the order they are fed. `kept` are the rising positions that pass the filters."""
    firsts = offsets_of(table.rows[window.blocks])
    order = _native.permutation(int(firsts[-1]), window.key)
    if kept is None and not window.trims:
        return order
    mask = np.ones(len(order), bool) if kept is None else np.zeros(len(order), bool)
    if kept is not None:
        mask[kept] = True
    for block, (low, high) in window.trims.items():
        for place in np.flatnonzero(window.blocks == block):
            positions = firsts[place] + np.flatnonzero(mask[firsts[place] : firsts[place + 1]])
            mask[positions[:low]] = mask[positions[high:]] = False
    return order[mask[order]]


def batch_generator(seed: int, epoch: int, shard: tuple[int, int], step: int, mapper: int) -> np.random.Generator:
    """What a mapped function draws from. `mapper` counts the functions before it that also draw."""
    words = np.array([seed, epoch, *shard, step, mapper], np.uint64).view(np.uint32)  # of one width: no keys collide
    return np.random.Generator(np.random.PCG64(words))


def places_in(window: WindowPlan, table: BlockTable) -> int:
    """From how many separate places in the data the window draws."""
    entered = ~table.continues[window.blocks] | (np.diff(window.blocks, prepend=-2) != 1)
    return int(entered.sum())


def mixes_poorly(window: WindowPlan, table: BlockTable) -> bool:
    """Whether it draws on too few places to mix sorted data, though those places hold many rows."""
    places = places_in(window, table)
    return places < 16 and len(window.blocks) < len(table) and int(table.rows[window.blocks].sum()) > 4 * places
