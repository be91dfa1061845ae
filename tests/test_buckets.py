"""bucket_by regroups the rows that the plain loader would give, and keeps its promises."""

import gzip
import random
from itertools import islice

import numpy as np
import pytest
from sources import flat, ids_of
from wire import write_examples

import feedframe as ff

pytestmark = pytest.mark.filterwarnings("ignore:Each batch draws on")


def length_of(row):
    return 1 + row * row % 23


@pytest.fixture(scope="module")
def frame(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lists")
    for part in range(4):
        rows = ({"id": row, "ids": [row] * length_of(row)} for row in range(part * 500, part * 500 + 500))
        write_examples(folder / str(part), rows, gzip.compress if part % 2 else bytes)
    return ff.read_tfrecord(folder)


def pools_of(batches, size):
    """Each as the set of its batches; then the tail."""
    full = next((number for number, batch in enumerate(batches) if len(batch) < size), len(batches))
    return [sorted(batches[first : min(first + 64, full)]) for first in range(0, full, 64)], batches[full:]


def regrouped(batches, size):
    pools, tail = [], pools_of(batches, size)[1]
    for first in range(0, full := len(batches) - len(tail), 64):
        rows = sorted(flat(batches[first : min(first + 64, full)]), key=length_of)
        pools.append(sorted(rows[start : start + size] for start in range(0, len(rows), size)))
    return pools, tail


@pytest.mark.parametrize("seed", range(16))
def test_each_pool_is_the_plain_loaders_rows_stably_sorted(frame, seed):
    rng = random.Random(seed)
    frame = rng.choice([frame, frame.filter(ff.col("id") % 3 > 0), frame.limit(1280), frame.limit(20)])
    size, world = rng.choice([3, 4, 10]), rng.choice([1, 1, 3])
    options = {"shuffle": seed % 4 > 0, "seed": seed, "buffer": 50_000, "last": rng.choice(["short", "drop"])}
    by = rng.choice(["ids", ff.col("ids"), ff.col("id") * ff.col("id") % 23])
    for rank in range(world):
        plain = frame.batches(size, shard=(rank, world), **options)
        bucketed = frame.batches(size, shard=(rank, world), bucket_by=by, threads=rng.choice([1, 3]), **options)
        for _ in range(2):
            batches = list(islice(bucketed, None))  # which does not ask for the length, and so counts nothing
            assert pools_of(ids_of(batches), size) == regrouped(ids_of(plain), size)
            assert all(b["ids"].to_list() == [[i] * length_of(i) for i in b["id"].tolist()] for b in batches)
        assert len(bucketed) == len(batches)


def test_ranks_take_long_and_short_batches_in_the_same_random_turns(frame):
    def turns(rank, **options):
        loader = frame.batches(5, shard=(rank, 2), bucket_by="ids", **options)
        return [np.mean([length_of(row) for row in batch]) for batch in ids_of(loader)]

    first, second = turns(0, shuffle=True), turns(1, shuffle=True)
    assert np.corrcoef(first, second)[0, 1] > 0.95
    for other in (np.arange(200) % 64, np.roll(first, 64), turns(0, shuffle=True, seed=1)):
        assert abs(np.corrcoef(first, other)[0, 1]) < 0.4
    assert turns(0, seed=1) == turns(0, seed=2)  # an unshuffled state holds no seed


@pytest.mark.parametrize("shard", [None, (1, 2)])
@pytest.mark.parametrize("shuffle", [True, False])
def test_resume_gives_the_very_batches_that_were_to_come(frame, shard, shuffle):
    def loader():
        return frame.batches(7, shuffle=shuffle, shard=shard, buffer=50_000, epochs=2, bucket_by="ids")

    whole = loader()
    expected = ids_of(whole)
    for steps in (0, 1, 64, 70, len(expected) // 2 - 1, len(expected) // 2 + 65):
        resumed = loader()
        resumed.load_state_dict(whole.state_dict(steps))
        assert ids_of(resumed) == expected[steps:]


def test_padding_falls_to_about_a_ninth():
    lengths = np.random.default_rng(0).lognormal(5, 1, 32 * 64 * 4).astype(int) + 1
    frame = ff.from_arrays({"ids": ff.RaggedArray(np.ones(lengths.sum(), "int8"), np.append(0, lengths.cumsum()))})

    def padding(**options):
        return 1 - lengths.sum() / sum(
            b["ids"].size for b in frame.batches(32, shuffle=True, pad={"ids": 0}, **options)
        )

    assert padding() > 0.7 and padding(bucket_by="ids") < 0.14


def test_each_row_is_computed_once(frame):
    seen = []
    noted = frame.map_batches(lambda batch: seen.append(batch["id"].tolist()) or batch, schema=frame.schema)
    assert sum(1 for _ in noted.batches(8, shuffle=True, bucket_by="ids")) == 250
    assert sorted(flat(seen)) == list(range(2000)) and max(map(len, seen)) == 8


@pytest.mark.parametrize("last", ["short", "fill"])
def test_skipped_rows_keep_their_slots_and_make_no_batch_of_their_own(tmp_path, last):
    write_examples(
        tmp_path / "a", ({"id": row if row % 10 else 0.5, "ids": [1] * length_of(row)} for row in range(999))
    )
    frame = ff.read_tfrecord(tmp_path / "a", schema={"id": "int64", "ids": ff.Ragged("int8")}, on_error="skip")
    loader = frame.batches(10, bucket_by="ids", last=last)
    with pytest.warns(ff.FeedframeWarning, match=r"Skipping bad rows.*a, record \d*0 "):
        batches = [batch["id"][batch.get("valid", slice(None))].tolist() for batch in loader]
    assert sorted(flat(batches)) == [row for row in range(999) if row % 10]
    assert set(map(len, batches[:-1])) == {9} and loader.stats()["skipped"] == 100
    with pytest.raises(ff.DataError, match="a, record 0 "):
        list(ff.read_tfrecord(tmp_path / "a", schema=frame.schema).batches(10, bucket_by="ids"))


def test_a_missing_list_counts_as_empty():
    batches = ff.from_arrays({"id": [0, 1, 2, 3], "ids": [[1, 2], None, [1], []]}).batches(2, bucket_by="ids")
    assert sorted(ids_of(batches)) == [[1, 3], [2, 0]]


def test_a_state_knows_its_key(frame):
    bucketed = frame.batches(4, bucket_by="ids")
    list(islice(bucketed, 3))
    state = bucketed.state_dict()
    assert state["version"] == 2
    frame.batches(4, bucket_by=ff.col("ids").len()).load_state_dict(state)
    for loader, saved in [(frame.batches(4), state), (bucketed, frame.batches(4).state_dict())]:
        with pytest.raises(ff.SchemaError, match="bucket_by"):
            loader.load_state_dict(saved)
    with pytest.raises(ff.SchemaError, match="bucket_by"):
        frame.batches(4, bucket_by="id").load_state_dict(state)


@pytest.mark.parametrize("by", ["idz", ff.col("id") / 2, ff.col("id") > 0, len, ["ids"]])
def test_a_key_is_a_list_or_an_integer(frame, by):
    with pytest.raises(ff.SchemaError, match=r"bucket_by|no column"):
        frame.batches(4, bucket_by=by)
