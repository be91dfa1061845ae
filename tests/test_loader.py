"""Epochs, states, ranks and mapping."""

import copy
import os
import threading
import time
import warnings
from itertools import islice

import numpy as np
import pytest
from scripts import run_code
from sources import Counting, flat, ids_of

import feedframe as ff


def counting(rows):
    return ff.from_arrays({"id": np.arange(rows)})


def shuffled(rows=100, size=10, **options):
    return counting(rows).batches(size, shuffle=True, **options)


def epoch(number):
    loader = shuffled()
    loader.set_epoch(number)
    return ids_of(loader)


@pytest.mark.parametrize(
    ("last", "expected"), [("short", [[0, 1, 2], [3]]), ("drop", [[0, 1, 2]]), ("fill", [[0, 1, 2], [3, 0, 0]])]
)
def test_the_last_batch(last, expected):
    loader = counting(4).batches(3, last=last, epochs=2)
    assert ids_of(loader) == expected * 2
    assert len(loader) == 2 * len(expected)


def test_filler_has_every_kind_of_column():
    frame = ff.from_arrays({"s": ["a"], "r": ff.RaggedArray([1, 2], [0, 2]), "m": np.ones((1, 2), "f4")})
    (batch,) = frame.batches(2, last="fill", shard=(0, 2), pad={"r": 0})
    expected = {"s": ["", ""], "r": [[], []], "r_length": [0, 0], "m": [[0, 0]] * 2, "valid": [False, False]}
    assert {name: array.tolist() for name, array in batch.items()} == expected


def test_a_rank_splits_its_final_batch_to_stay_in_step():
    sizes = [[len(batch["id"]) for batch in counting(1025).batches(64, shard=(rank, 8))] for rank in range(8)]
    assert sizes == [[64, 32, 32]] * 7 + [[64, 64, 1]]


@pytest.mark.parametrize("key", ["thirds", None])
@pytest.mark.parametrize("limit", [None, 4000])
def test_a_whole_shuffled_epoch_spares_later_ones_a_filter_that_cannot_change(tmp_path, key, limit):
    (tmp_path / "a.csv").write_text("id\n" + "\n".join(map(str, range(10**6, 10**6 + 50_000))))
    judged = []

    def thirds(ids):
        judged.append(len(ids))
        return ids % 3 == 0

    def loader():
        frame = ff.read_csv(tmp_path) if limit is None else ff.read_csv(tmp_path).limit(limit)
        return frame.filter(ff.apply(thirds, "id", type=bool, key=key)).batches(500, shuffle=True, buffer=1 << 16)

    used, fresh = loader(), loader()
    next(iter(used))  # a part of an epoch settles nothing
    for epoch in range(2):
        used.set_epoch(epoch)
        judged.clear()
        ids = ids_of(used)
        assert sorted(flat(ids)) == list(range(10**6 + 2, 10**6 + (limit or 50_000), 3))
    assert sum(judged) == (0 if key else limit or 50_000)
    fresh.set_epoch(1)
    assert ids_of(fresh) == ids and len(used) == len(ids)


def test_a_lopsided_filter_leaves_equal_steps(tmp_path):
    for name, start in [("a", 0), ("b", 100)]:
        (tmp_path / name).write_text("id\n" + "\n".join(map(str, range(start, start + 40))))
    frame = ff.read_csv(tmp_path).filter((ff.col("id") < 35) | (ff.col("id") >= 135))
    ranks = [ids_of(frame.batches(8, shard=(rank, 2))) for rank in range(2)]
    assert [len(batches) for batches in ranks] == [3, 3]
    assert flat(flat(ranks)) == [*range(35), *range(135, 140)]


@pytest.mark.parametrize("last", ["short", "fill"])
def test_thirteen_rows_on_four_ranks_give_the_same_metric(last):
    batches = flat(counting(13).batches(2, shard=(rank, 4), last=last) for rank in range(4))
    values = np.concatenate([batch["id"][batch.get("valid", slice(None))] for batch in batches])
    assert (len(values), values.mean()) == (13, 6)


@pytest.mark.parametrize("rank", range(4))
def test_every_rank_refuses_an_empty_batch_before_the_first_step(rank):
    with pytest.raises(ff.SchemaError, match='last="fill"'):
        next(iter(counting(5).batches(1, shard=(rank, 4))))


def test_an_epoch_advances_as_its_last_batch_is_handed_over():
    loader = counting(100).filter(ff.col("id") < 30).batches(10, buffer=4096)
    assert [loader.epoch for _ in loader] == [0, 0, 1]
    list(islice(loader, 3))
    assert loader.epoch == 2


def test_a_peek_does_no_harm_and_a_second_abandonment_warns():
    loader = shuffled()
    with warnings.catch_warnings(action="error"):
        next(iter(loader))
        assert ids_of(loader) == epoch(0)
        next(iter(loader))
        next(iter(loader))
    with pytest.warns(ff.FeedframeWarning, match="left unfinished twice"):
        assert ids_of(loader) == epoch(1)


def test_an_endless_loader_runs_epoch_after_epoch():
    assert ids_of(islice(shuffled(epochs=None), 30)) == epoch(0) + epoch(1) + epoch(2)
    with pytest.raises(TypeError, match="never ends"):
        len(shuffled(epochs=None))
    with pytest.raises(ff.SchemaError, match="for ever"):
        list(shuffled(5, epochs=None, last="drop"))


def state_after(steps, **options):
    loader = shuffled(**options)
    list(islice(loader, steps))
    return loader.state_dict()


def restored(state, **options):
    loader = shuffled(**options)
    loader.load_state_dict(state)
    return loader


def test_a_copy_has_a_position_of_its_own():
    loader = shuffled()
    twin = copy.copy(loader)
    assert ids_of(twin) == epoch(0) and (twin.epoch, loader.epoch) == (1, 0)


def test_save_restore_save_restore():
    loader = restored(state_after(3))
    assert loader.state_dict() == state_after(3)
    list(islice(loader, 4))
    loader = restored(loader.state_dict())
    next(iter(loader))
    assert ids_of(loader) == epoch(0)[7:]
    assert ids_of(loader) == epoch(1)


def test_set_epoch_keeps_a_restored_position():
    loader = restored(state_after(3))
    loader.set_epoch(0)
    assert ids_of(loader) == epoch(0)[3:]
    loader = restored(state_after(3))
    loader.set_epoch(1)
    assert ids_of(loader) == epoch(1)


def test_a_state_saved_on_the_last_batch_repeats_nothing():
    loader = restored(state_after(10))
    assert loader.epoch == 1
    assert ids_of(loader) == epoch(1)
    loader = restored(state_after(10))  # as a script that saved its own epoch counter would use it
    runs = []
    for number in (0, 1):
        loader.set_epoch(number)
        runs.append(ids_of(loader))
    assert runs == [[], epoch(1)]


@pytest.mark.parametrize("epochs", [4, None])
def test_a_prefetching_wrapper_can_save_any_step_it_was_given(epochs):
    loader = restored(state_after(3, epochs=epochs), epochs=epochs)
    list(islice(loader, 33))
    assert [loader.state_dict(steps) for steps in range(34)] == [state_after(3 + n, epochs=epochs) for n in range(34)]
    with pytest.raises(ff.SchemaError, match="from 0 to 33"):
        loader.state_dict(34)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: shuffled(seed=1), "it has seed=0 and the loader has seed=1"),
        (lambda: shuffled(buffer="1MiB"), "buffer="),
        (lambda: counting(100).batches(10), "it has shuffle=True"),
        (lambda: shuffled(101), "other data"),
        (lambda: ff.from_arrays({"id": np.arange(100) + 1}).batches(10, shuffle=True), "other data"),
        (lambda: counting(100).filter(ff.col("id") > 0).batches(10, shuffle=True), "another plan"),
    ],
)
def test_a_state_for_something_else_is_refused(other, message):
    with pytest.raises(ff.SchemaError, match=message):
        other().load_state_dict(state_after(3))


@pytest.mark.parametrize(("field", "message"), [("version", "has version 99"), ("order", "in order 99")])
def test_a_state_and_its_order_each_have_a_version(field, message):
    assert ids_of(restored(state_after(3) | {field: 1})) == epoch(0)[3:]
    with pytest.raises(ff.SchemaError, match=f"{message}.*Upgrade"):
        restored(state_after(3) | {field: 99})


@pytest.mark.parametrize("change", [{"lanes": 3}, {"nbytes": [50] * 100}, {"continues": [False] * 100}])
def test_a_state_is_refused_once_the_blocks_differ(change):
    class Runs(Counting):
        def __init__(self, **changes):
            super().__init__()
            self.table = {"rows": [10] * 100, "nbytes": [120] * 100, "continues": np.arange(100) % 10 > 0} | changes

        def blocks(self, size):
            return ff.Blocks(**self.table)

        def fingerprint(self):
            return "always the same"

    first, same, other = (ff.from_source(Runs(**c)).batches(10, shuffle=True, buffer=15_000) for c in ({}, {}, change))
    with warnings.catch_warnings(action="ignore"):
        seen = ids_of(islice(first, 7))
        same.load_state_dict(first.state_dict())
        assert sorted(flat(seen + ids_of(same))) == list(range(1000))
    with pytest.raises(ff.SchemaError, match="other blocks"):
        other.load_state_dict(first.state_dict())


def test_a_state_for_files_of_the_same_size_is_refused(tmp_path):
    (tmp_path / "a").write_text("id\n1\n2\n")
    state = ff.read_csv(tmp_path).batches(1).state_dict()
    (tmp_path / "a").write_text("id\n1\n3\n")
    with pytest.raises(ff.SchemaError, match="other data"):
        ff.read_csv(tmp_path).batches(1).load_state_dict(state)


def test_map_runs_on_worker_threads_with_a_generator_keyed_to_the_batch():
    def noisy(**options):
        return shuffled(epochs=2, **options).map(lambda batch, rng: (batch["id"][0], rng.random()), rng=True)

    expected = list(noisy(threads=1))
    assert list(noisy(threads=5)) == expected
    assert len({noise for _, noise in expected + list(noisy(shard=(1, 2))) + list(noisy(seed=1))}) == 50
    resumed = noisy()
    resumed.load_state_dict(state_after(13, epochs=2))
    assert list(resumed) == expected[13:]
    assert threading.main_thread() not in shuffled().map(lambda _: threading.current_thread())


def test_a_functions_exception_comes_at_its_batch():
    loader, seen = counting(100).batches(10).map(lambda batch: 1 / int(batch["id"][0] - 60)), []
    with pytest.raises(ZeroDivisionError):
        seen.extend(loader)
    assert len(seen) == loader.state_dict()["legs"][0][-1] == 6


def test_stats_name_the_bottleneck():
    slow_map = shuffled(threads=1).map(lambda batch: time.sleep(0.02))
    list(slow_map)
    stats = slow_map.stats()
    assert (stats["rows"], stats["batches"], stats["skipped"]) == (100, 10, 0)
    assert stats["stage_seconds"]["map"] >= 0.2 and stats["waited_seconds"] >= 0.2
    assert "the function given to map" in stats["bottleneck"]
    slow_training = shuffled()
    for _ in slow_training:
        time.sleep(0.1)
    assert "training loop is the bottleneck" in slow_training.stats()["bottleneck"]


def test_a_state_does_not_depend_on_the_order_of_a_set():
    code = """
        names = set("abcdefgh")
        frame = ff.from_arrays(dict.fromkeys("abcdefgh", ["a"])).select(names).filter(ff.col("a").is_in(list(names)))
        print(frame.columns, frame.batches(1).state_dict())
    """
    first, second = (run_code(code, env={**os.environ, "PYTHONHASHSEED": seed}) for seed in "12")
    assert first == second
    with pytest.raises(ff.SchemaError, match="takes a list"):
        ff.stack({"a", "b"})


@pytest.mark.parametrize(
    "other", [{"dayfirst": False}, {"null_values": "1"}, {"schema_overrides": {"n": ff.Dense("int64", default=3)}}]
)
def test_a_state_is_refused_if_the_values_are_read_in_another_way(tmp_path, other):
    (tmp_path / "a").write_text("n,day\n1,01/02/2024\n")
    state = ff.read_csv(tmp_path, dayfirst=True).batches(1).state_dict()
    with pytest.raises(ff.SchemaError, match="does not fit"):
        ff.read_csv(tmp_path, **{"dayfirst": True, **other}).batches(1).load_state_dict(state)
