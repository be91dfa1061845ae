"""The pure order and the ranks' shares, over any table of blocks."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feedframe import SchemaError, _native
from feedframe.columns.parts import offsets_of, ranges
from feedframe.feed import planner
from feedframe.order import shares, shuffle
from feedframe.order.blocks import BlockTable
from feedframe.order.shares import Leg

files = st.lists(st.tuples(st.booleans(), st.lists(st.integers(1, 30), min_size=1, max_size=12)), max_size=12)
legs = st.builds(Leg, st.integers(1, 9), st.integers(1, 20), st.sampled_from(["short", "fill"]), st.integers(1, 6))


def table_of(layout, lanes):
    rows = [count for _, counts in layout for count in counts]
    continues = [compressed and i > 0 for compressed, counts in layout for i in range(len(counts))]
    return BlockTable(rows, [10 * count for count in rows], continues, lanes=lanes)


def rows_in(epoch, mask, intervals):
    """The stored rows at these places of the epoch's sequence."""
    found = []
    for window in epoch.windows(intervals):
        stored = ranges(epoch.table.first_rows[window.blocks], epoch.table.rows[window.blocks])
        rows = stored[shuffle.shuffled_positions(window, epoch.table, np.flatnonzero(mask[stored]))]
        assert len(rows) == window.end - window.start
        found += [
            row for place, row in enumerate(rows.tolist(), window.start) if any(a <= place < b for a, b in intervals)
        ]
    return found


@settings(max_examples=400)
@given(
    files,
    st.integers(1, 5),
    st.floats(0, 1),
    st.integers(200, 20_000),
    st.lists(legs, min_size=1, max_size=4),
    st.integers(0, 9),
)
def test_any_run_of_resumes_gives_each_row_once_in_equal_steps(layout, lanes, kept, window_bytes, planned, seed):
    table = table_of(layout, lanes)
    mask = np.random.default_rng(seed).random(table.first_rows[-1]) < kept
    before, total = offsets_of(mask)[table.first_rows], int(mask.sum())
    seen, history = [], []
    for number, leg in enumerate(planned):
        try:
            works = [shares.work_of(total, [*history, leg._replace(steps=0)], rank) for rank in range(leg.world_size)]
        except SchemaError:
            owed = total - len(seen)
            assert leg.last == "short" and owed < leg.world_size * -(-owed // (leg.world_size * leg.size))
            leg = leg._replace(last="fill")
            works = [shares.work_of(total, [*history, leg._replace(steps=0)], rank) for rank in range(leg.world_size)]
        epoch = shuffle.EpochOrder(table, before, window_bytes, seed, 0, (history or [leg])[0].world_size)
        sizes = [[leg.size] * work.full_batches + work.tail for work in works]
        assert {len(each) for each in sizes} == {-(-(total - len(seen)) // (leg.world_size * leg.size))}
        assert leg.last == "fill" or all(0 < size <= leg.size for each in sizes for size in each)
        steps = len(sizes[0]) if number == len(planned) - 1 else min(leg.steps, len(sizes[0]))
        for work, each in zip(works, sizes):
            seen += rows_in(epoch, mask, work.intervals)[: sum(each[:steps])]
        history.append(leg._replace(steps=steps))
    assert sorted(seen) == np.flatnonzero(mask).tolist()


@given(files, st.integers(1, 5), st.integers(200, 20_000), st.integers(1, 5))
def test_windows_are_bounded_and_never_go_back_in_a_compressed_file(layout, lanes, window_bytes, ranks):
    table = table_of(layout, lanes)
    epoch = shuffle.EpochOrder(table, table.first_rows, window_bytes, 1, 2, ranks)
    reached = {}
    for window in epoch.windows([(0, int(table.first_rows[-1]))]):
        assert table.weights(window.blocks).sum() <= 1.1 * window_bytes + table.weights().max()
        for block in window.blocks.tolist():
            run = int(np.searchsorted(table.run_starts, block, "right"))
            assert block >= reached.get(run, 0)
            reached[run] = block


def test_a_rank_enters_only_its_own_compressed_files():
    table = table_of([(True, [20] * 50)] * 64, 64)
    epoch = shuffle.EpochOrder(table, table.first_rows, 20_000, 0, 0, 7)
    for rank in range(7):
        work = shares.work_of(64_000, [Leg(7, 32, "short", 0)], rank)
        touched = {block // 50 for window in epoch.windows(work.intervals) for block in window.blocks.tolist()}
        assert len(touched) <= 11


@pytest.mark.parametrize("count", [0, 1, 2, 1023, 1024, 1025])
def test_permutations_are_whole_and_mix_seed_with_epoch(count):
    orders = [_native.permutation(count, key).tolist() for key in [(1, 0), (1, 1), (2, 0), (2, 1)]]
    assert all(sorted(each) == list(range(count)) for each in orders)
    assert sorted(_native.deal(count, 7, (1, 0)).tolist()) == list(range(count))
    assert count < 10 or len({tuple(each) for each in orders}) == 4


def test_every_permutation_of_four_is_equally_likely():
    _, counts = np.unique([_native.permutation(4, (seed, 0)) for seed in range(24_000)], axis=0, return_counts=True)
    assert len(counts) == 24
    assert ((counts - 1000) ** 2 / 1000).sum() < 50  # chi-squared with 23 degrees of freedom, at p = 0.001


@settings(max_examples=400)
@given(st.lists(st.integers(0, 40), max_size=8), legs, st.sampled_from(["short", "drop", "fill"]), st.booleans())
def test_the_planner_cuts_any_windows_into_the_same_batches(windows, leg, last, counted):
    rows, size = list(range(sum(windows))), leg.size
    expected = [rows[start : start + size] for start in range(0, len(rows), size)]
    work = None
    if counted:  # as a rank's, whose last batches may be short
        full = len(rows) // size // 2
        rest = rows[full * size :]
        expected = [*expected[:full], rest[:1], rest[1:]]
        work = shares.Work([], full, [len(rest[:1]), len(rest[1:])])
    elif last == "drop":
        expected = expected[: len(rows) // size]
    ledger, aside, made = planner.Ledger.opening(size, leg.steps, work), [], {}

    def carry_out(cut, window):
        if isinstance(cut, planner.Piece):
            aside.extend(window[cut.start : cut.stop])
        elif isinstance(cut, planner.Whole):
            made.update({cut.step + n: window[cut.start + n * size :][:size] for n in range(cut.batches)})
        elif cut:
            made.update({cut.step + n: [aside.pop(0) for _ in range(count)] for n, count in enumerate(cut.sizes)})
            assert not aside

    for first, count in zip(offsets_of(windows), windows):
        cuts, ledger = planner.cut_window(ledger, count)
        for cut in cuts:
            carry_out(cut, rows[first : first + count])
    carry_out(planner.cut_tail(ledger, last), None)
    assert list(made.items()) == list(enumerate(expected, leg.steps))
