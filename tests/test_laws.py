"""Each promise, written once and run over every source, whole and filtered."""

import json
import pickle
import shutil
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest
from sources import BUFFER, ROWS, SOURCES, flat, ids_of

import feedframe as ff

pytestmark = pytest.mark.filterwarnings("ignore:Each batch draws on")


@pytest.fixture(scope="module", params=SOURCES)
def stored(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    return SimpleNamespace(folder=folder, read=SOURCES[request.param](folder))


@pytest.fixture(params=["whole", "filtered"])
def case(request, stored):
    """`make()` gives a fresh frame that should hold the rows `ids`."""
    ids = np.arange(ROWS)
    if request.param == "whole":
        return SimpleNamespace(make=lambda folder=stored.folder: stored.read(folder), ids=ids.tolist())

    def keep(column):
        return (column % 7 != 3) & ((column < 900) | (column >= 1700))

    return SimpleNamespace(
        make=lambda folder=stored.folder: stored.read(folder).filter(keep(ff.col("id"))), ids=ids[keep(ids)].tolist()
    )


shuffled_or_not = pytest.mark.parametrize("shuffle", [True, False])


def loader(frame, size=32, shuffle=True, **options):
    return frame.batches(size, shuffle=shuffle, **{"seed": 5, "buffer": BUFFER, **options})


def test_reading_in_order_gives_the_stored_values(case):
    frame = case.make()
    assert flat(ids_of(loader(frame, shuffle=False))) == frame.collect()["id"].tolist() == case.ids
    assert frame.to_arrow()["x"].to_pylist() == [i / 2 for i in case.ids]
    assert frame.count() == len(case.ids)
    assert frame.head(3).collect()["id"].tolist() == case.ids[:3]


def test_each_epoch_has_every_row_once_in_a_new_order(case):
    batches = loader(case.make())
    epochs = [list(batches), list(batches)]
    for epoch in epochs:
        assert sorted(flat(ids_of(epoch))) == case.ids
        assert [len(batch["id"]) for batch in epoch[:-1]] == [32] * (len(batches) - 1)
        assert all((batch["x"] * 2 == batch["id"]).all() for batch in epoch)
    assert case.ids != flat(ids_of(epochs[0])) != flat(ids_of(epochs[1]))
    assert ids_of(loader(case.make(), epochs=2)) == ids_of(epochs[0] + epochs[1])


def test_the_order_ignores_threads_caches_columns_and_folders(case, stored, tmp_path, cache_folder):
    expected = ids_of(loader(case.make(), threads=1))
    assert ids_of(loader(case.make(), threads=2)) == expected
    counted = case.make()
    counted.count()
    assert ids_of(loader(counted, threads=7)) == expected
    assert ids_of(loader(case.make().select("id"))) == expected
    assert ids_of(loader(case.make(shutil.copytree(stored.folder, tmp_path / "moved")))) == expected
    assert ids_of(pickle.loads(pickle.dumps(loader(case.make())))) == expected
    assert flat(ids_of(loader(case.make(), size=7))) == flat(expected)


@shuffled_or_not
@pytest.mark.parametrize("last", ["short", "drop", "fill"])
def test_ranks_take_equal_steps_and_share_every_row(case, shuffle, last):
    frame = case.make()
    loaders = [loader(frame, 37, shuffle, last=last, shard=(rank, 3)) for rank in range(3)]
    ranks = [list(each) for each in loaders]
    steps = len(case.ids) // 111 if last == "drop" else -(-len(case.ids) // 111)
    assert [len(each) for each in loaders] == [len(batches) for batches in ranks] == [steps] * 3
    seen = flat(batch["id"][batch.get("valid", slice(None))].tolist() for batch in flat(ranks))
    assert len(seen) == len(set(seen)) == (steps * 111 if last == "drop" else len(case.ids))
    assert set(seen) <= set(case.ids)
    assert shuffle or seen == sorted(seen)
    assert {len(batch["id"]) for batch in flat(ranks)} <= (set(range(1, 38)) if last == "short" else {37})


@shuffled_or_not
@pytest.mark.parametrize("shard", [None, (1, 2)])
def test_resume_gives_the_very_batches_that_were_to_come(case, stored, tmp_path, shuffle, shard):
    moved = shutil.copytree(stored.folder, tmp_path / "moved")
    whole = loader(case.make(), 100, shuffle, shard=shard, epochs=2)
    states, expected = [whole.state_dict()], []
    for batch in whole:
        expected.append(batch["id"].tolist())
        states.append(json.loads(json.dumps(whole.state_dict())))
    steps = len(expected) // 2
    for taken in (0, 1, steps - 1, steps, steps + 3):
        resumed = loader(case.make(moved), 100, shuffle, shard=shard, epochs=2)
        resumed.load_state_dict(states[taken])
        assert ids_of(resumed) == expected[taken:]


@shuffled_or_not
def test_resume_on_other_ranks_gives_exactly_what_is_owed(case, shuffle):
    frame, state, seen = case.make(), None, []
    for world, size, steps in [(4, 16, 5), (2, 50, 3), (1, 9, 2), (4, 16, 4), (3, 20, None)]:
        loaders = [loader(frame, size, shuffle, shard=(rank, world)) for rank in range(world)]
        for each in loaders if state else ():
            each.load_state_dict(state)
        taken = [ids_of(islice(each, steps)) for each in loaders]
        assert len({len(batches) for batches in taken}) == 1
        seen += flat(flat(taken))
        state = loaders[0].state_dict()
        assert all(each.state_dict() == state for each in loaders)
        assert len(json.dumps(state)) < 1024
    assert sorted(seen) == case.ids
    assert sorted(flat(flat(ids_of(each) for each in loaders))) == case.ids


def test_batches_are_the_callers_own(case):
    frame = case.make().assign(twin=ff.col("id"))
    kept = list(loader(frame, 500, shuffle=False))
    for batch in kept:
        assert all(array.flags.writeable and array.flags.c_contiguous for array in batch.values())
        assert {name: array.dtype.name for name, array in batch.items()} == {
            "id": "int64",
            "x": "float32",
            "twin": "int64",
        }
        batch["twin"][:] = -1
    assert flat(ids_of(kept)) == case.ids
    for batch in kept:
        batch["id"][:] = -1
    assert flat(ids_of(loader(frame, shuffle=False))) == case.ids


def test_index_and_limit_count_the_rows_where_they_are_written(case):
    frame = case.make().with_index().limit(1000).filter(ff.col("index") % 2 == 1)
    pairs = flat(zip(batch["index"].tolist(), batch["id"].tolist()) for batch in loader(frame))
    assert sorted(pairs) == list(enumerate(case.ids))[1:1000:2]
    assert frame.count() == 500
    assert sorted(flat(flat(ids_of(loader(frame, shard=(rank, 2))) for rank in (0, 1)))) == case.ids[1:1000:2]
    assert frame.locate(499) == case.make().locate(999) != case.make().locate(950)


def test_a_filter_that_keeps_nothing_gives_no_batches(stored):
    frame = stored.read(stored.folder).filter(ff.col("id") < 0)
    assert list(loader(frame)) == list(loader(frame, shard=(1, 2))) == list(loader(frame, shuffle=False)) == []
    assert frame.collect()["x"].dtype == "float32"


def test_a_draw_belongs_to_its_row_and_epoch(case):
    def draws(*loaders):
        return dict(flat(zip(batch["id"].tolist(), batch["r"].tolist()) for each in loaders for batch in each))

    frame = case.make().select("id", r=ff.random("r"))
    first, second = draws(whole := loader(frame, 500)), draws(whole)
    assert first == draws(*(loader(frame, 77, False, shard=(rank, 2), threads=1) for rank in (0, 1)))
    assert len({*first.values(), *second.values()}) > 1.99 * len(case.ids)
