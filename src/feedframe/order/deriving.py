"""The blocks of a frame whose rows are made from another's, which are called the inner rows.

A row belongs to the first inner row that it needs. A block is the rows that belong to some consecutive inner rows, and
reads only forward from there.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from feedframe.order.blocks import MOST_LANES, BlockTable

# From what some inner rows take as stored, how many they are and the sum of their measures: their bytes in a window.
Weigh = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


class Owners(NamedTuple):
    """Some of the inner rows that rows belong to, rising. Each field is an int64 for each."""

    numbers: np.ndarray  # in the inner source
    states: np.ndarray  # what its rows need to know of all that came before
    outputs_before: np.ndarray  # these four are running totals
    bad_before: np.ndarray
    rows_before: np.ndarray
    items_before: np.ndarray
    stops: np.ndarray  # the number after the last that its rows need
    outputs_through: np.ndarray
    rows_through: np.ndarray  # up to the stop
    items_through: np.ndarray


class DerivedBlocks(NamedTuple):
    """Each array has an item for each block."""

    table: BlockTable
    firsts: np.ndarray  # the block needs the inner rows that have these numbers, up to its stop
    stops: np.ndarray
    states: np.ndarray
    items: np.ndarray  # the sum of their measures
    bad_before: np.ndarray


def block_of(table: BlockTable, numbers: np.ndarray) -> np.ndarray:
    return np.searchsorted(table.first_rows, numbers, "right") - 1


def runs_of(table: BlockTable, blocks: np.ndarray) -> np.ndarray:
    """Which run each is in; -1 for a block that can be read by itself."""
    in_run = table.continues[blocks] | table.continues[np.minimum(blocks + 1, len(table) - 1)]
    return np.where(in_run, np.searchsorted(table.run_starts, blocks, "right") - 1, -1)


def derived_blocks(
    inner: BlockTable, pieces: Iterable[Owners], weigh: Weigh, size: int, group: int, *, cuts: bool = False
) -> DerivedBlocks:
    """A block starts at each run, and wherever `group` times `size` more bytes have passed.

    Stored blocks are cut only with `cuts`, or if they weigh nothing: then their rows are fetched one by one.
    """
    stored_before = np.append(0, inner.nbytes.cumsum())
    heads, tails, previous = [np.empty((10, 0), np.int64)], [], np.full((2, 1), -2)
    latest = heads[0]
    for owners in (owners for owners in pieces if len(owners.numbers)):
        blocks = block_of(inner, owners.numbers)
        held = weigh(np.zeros_like(blocks), owners.rows_before, owners.items_before)
        passed = np.where(inner.nbytes[blocks] > 0, stored_before[blocks] + cuts * held, held)
        keys = np.stack([runs_of(inner, blocks), passed // (group * size)])
        starts = np.flatnonzero(np.diff(keys, prepend=previous).any(axis=0))
        heads.append(np.stack([field[starts] for field in owners]))
        tails += [latest] if len(starts) and starts[0] == 0 else []
        tails.append(np.stack([field[starts[starts > 0] - 1] for field in owners]))
        previous, latest = keys[:, -1:], np.stack([field[-1:] for field in owners])
    head, tail = Owners(*np.concatenate(heads, axis=1)), Owners(*np.concatenate([*tails, latest], axis=1))

    firsts, ends = block_of(inner, head.numbers), block_of(inner, tail.stops - 1) + 1
    own_ends = np.minimum(ends, np.maximum(firsts + 1, np.append(firsts[1:], len(inner))))
    items, runs = tail.items_through - head.items_before, runs_of(inner, firsts)

    def stored_up_to(numbers: np.ndarray, blocks: np.ndarray) -> np.ndarray:
        return stored_before[blocks] + inner.nbytes[blocks] * (numbers - inner.first_rows[blocks]) // inner.rows[blocks]

    stored = stored_up_to(tail.stops, ends - 1) - stored_up_to(head.numbers, firsts)
    nbytes = weigh(stored, tail.rows_through - head.rows_before, items)
    # Each lane keeps what it has read ahead, and together those take half a window at most.
    overhang = int((stored_before[ends] - stored_before[own_ends])[runs >= 0].max(initial=1))
    lanes = min(inner.lanes, MOST_LANES, max(2, 512 * size // overhang))
    continues = (runs >= 0) & (np.diff(runs, prepend=-1) == 0)
    table = BlockTable(tail.outputs_through - head.outputs_before, nbytes, continues, lanes=lanes)
    return DerivedBlocks(table, head.numbers, tail.stops, head.states, items, head.bad_before)
