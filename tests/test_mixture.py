"""What a mixture refuses, reports and reads, and how its frames fall on the steps."""

import copy
import gzip
import sys
import warnings
from collections import Counter
from decimal import Decimal
from fractions import Fraction
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import trainer_runs
from sources import flat, ids_of
from test_bounded import measure
from test_trainers import law

import feedframe as ff
from feedframe import col
from feedframe.io.files import LocalFile
from feedframe.order import hashing
from feedframe.order.mixture import Strand


@pytest.fixture(autouse=True)
def no_warning():
    with warnings.catch_warnings(action="error", category=ff.FeedframeWarning):
        yield


def numbers(first, count):
    return ff.from_arrays({"id": np.arange(first, first + count)})


def pair(weights=(3, 1), **options):
    return ff.mix([numbers(0, 100), numbers(1000, 7)], weights, **options)


class Watched(ff.Source):
    """Blocks of ten rows and a kilobyte. It notes those that each read asks for."""

    def __init__(self, blocks):
        self.schema, self._blocks, self.reads = {"id": ff.Dense("int64")}, blocks, []

    def blocks(self, size):
        return ff.Blocks(rows=[10] * self._blocks, nbytes=[1000] * self._blocks)

    def read(self, blocks, columns):
        self.reads.append([block.start // 10 for block in blocks])
        return {"id": np.concatenate(blocks)}


def watched(*sizes):
    sources = [Watched(blocks) for blocks in sizes]
    return sources, [ff.from_source(source) for source in sources]


# Arguments


@pytest.mark.parametrize(
    "weights", [[1, 3], (0.1, 0.3), np.float32([0.1, 0.3]), np.array([5, 15]), [Fraction(1, 3), 1], [Decimal("2"), 6.0]]
)
def test_weights_count_as_they_are_written_and_a_tie_goes_to_the_earlier_frame(weights):
    assert Counter(i // 1000 for i in flat(ids_of(pair(weights, rows=6).batches(4)))) == {0: 2, 1: 4}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ff.mix([], []), "one or more frames"),
        (lambda: ff.mix(numbers(0, 1), [1]), "one or more frames"),
        (lambda: ff.mix({numbers(0, 1): 1}, [1]), "one or more frames"),
        (lambda: ff.mix([numbers(0, 1)] * 5000, [1] * 5000), "up to 4,096 frames"),
        (lambda: ff.mix([pair(), numbers(0, 1)], [1, 1]), "cannot be mixed again"),
        (lambda: ff.concat([pair()]), "A mixture is not a frame"),
        (lambda: ff.Mixture([numbers(0, 1)]), "comes from ff.mix"),
        (lambda: pair([1]), "a weight for each of its 2 frames"),
        (lambda: pair({1, 2}), "a weight for each"),
        (lambda: pair([0, 0.0]), "more than 0"),
        *[(lambda w=w: pair([1, w]), "finite number") for w in (-1, np.nan, np.inf, "1", None, True)],
        (lambda: pair(rows=0), "rows"),
        (lambda: pair([1000, 1], rows=100), "Frame 1's share of an epoch of 100 rows rounds to none. Pass rows=1001 "),
        (lambda: len(pair([1000, 1]).batches(1)), "107 rows rounds to none"),
        (lambda: list(ff.mix([numbers(0, 5), numbers(0, 0)], [1, 1], rows=4).batches(1)), "Frame 1 .* has no rows"),
        (lambda: ff.mix([numbers(0, 5), ff.from_arrays({"id": [0.5]})], [1, 1]), "in frame 0 but .* in frame 1"),
    ],
)
def test_what_is_refused(make, message):
    with pytest.raises(ff.SchemaError, match=message):
        make()


@pytest.mark.parametrize(
    "use",
    [
        lambda mixture: mixture.filter(col("id") > 0),
        lambda mixture: mixture["id"],
        lambda mixture: mixture.write_parquet,
        lambda mixture: ff.fit.Fitted.fit(mixture, id=ff.fit.standardize("id")),
    ],
)
def test_a_mixture_says_that_it_is_no_frame(use):
    with pytest.raises((AttributeError, TypeError), match=r"not a frame.*before ff.mix"):
        use(pair())
    assert copy.deepcopy(pair()).schema == {"id": ff.Dense("int64")}


def test_a_frame_of_weight_zero_is_not_read():
    sources, frames = watched(5, 5)
    mixture = ff.mix([frames[0], frames[1].filter(col("id") > 3), numbers(0, 0)], [1, 0, 0], rows=60)
    loader = mixture.batches(50, shuffle=True)
    assert len(list(loader)) == 2 and loader.state_dict()["drawn"] == [60, 0, 0]
    assert "frame 0: 60 rows an epoch (100%), 1.2 times its 50" in mixture.explain()
    assert "frame 1: no rows" in mixture.explain() and not sources[1].reads


def test_columns_of_every_kind_stay_with_their_rows():
    def row(i):
        return {"id": i, "text": f"t{i}", "list": [i] * (i % 3), "maybe": None if i % 2 and i > 99 else i / 2}

    def frame(ids):
        columns = {name: [row(i)[name] for i in ids] for name in row(0)}
        return ff.from_arrays(columns | {"flag": np.array(ids) % 3 == 0, "grid": np.multiply.outer(ids, np.eye(3))})

    (batch,) = ff.mix([frame(range(50)), frame(range(100, 110))], [1, 1]).batches(60, shuffle=True, pad={"list": -1})
    for place, i in enumerate(batch["id"].tolist()):
        assert (batch["text"][place], batch["flag"][place]) == (f"t{i}", i % 3 == 0)
        assert batch["list"][place].tolist() == (row(i)["list"] + [-1, -1])[:2]
        np.testing.assert_equal(batch["maybe"][place], np.float64(row(i)["maybe"]))
        np.testing.assert_equal(batch["grid"][place], i * np.eye(3))


# Bad rows


def test_only_the_frames_that_ask_skip_bad_rows_and_an_error_names_its_file(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.csv").write_text("id\n1\n2\nthree\n4\n")

    def read(name, on_error):
        return ff.read_csv(tmp_path / f"{name}.csv", schema={"id": "int64"}, on_error=on_error)

    loader = ff.mix([numbers(10, 4), read("a", "skip")], [1, 3], rows=16).batches(4, shuffle=True)
    with pytest.warns(ff.FeedframeWarning, match=r"a\.csv, line 4"):
        assert sorted(flat(ids_of(loader))) == [1, 1, 1, 2, 2, 2, 4, 4, 4, 10, 11, 12, 13]
    assert loader.stats()["skipped"] == 3 and len(loader) == 4
    with pytest.raises(ff.DataError, match=r"b\.csv, line 4"):
        list(ff.mix([read("a", "skip"), numbers(10, 4), read("b", "raise")], [1, 1, 1]).batches(12, shuffle=True))


# States


def after(loader, steps):
    list(islice(loader, steps))
    return loader.state_dict()


def test_weights_change_only_between_epochs_and_the_way_out_works():
    state, expected = after(pair().batches(10, shuffle=True), 3), ids_of(pair().batches(10, shuffle=True))[3:]
    with pytest.raises(ff.SchemaError, match=r"ff.mix\(frames, \[80, 27\], rows=107\)"):
        pair([1, 1]).batches(10, shuffle=True).load_state_dict(state)
    (loader := pair([80, 27], rows=107).batches(10, shuffle=True)).load_state_dict(state)
    assert state["version"] == 2 and ids_of(loader) == expected


@pytest.mark.parametrize(
    ("saved", "change", "message"),
    [
        (numbers(0, 100), {}, "only one of the two is a mixture"),
        (ff.mix([numbers(1000, 7), numbers(0, 100)], [1, 3]), {}, "other data"),
        (ff.mix([numbers(0, 100).limit(99), numbers(1000, 7)], [3, 1]), {}, "another plan"),
        (pair(), {"blocks": "other"}, "other blocks"),
        *[(pair(), {"drawn": drawn}, "damaged") for drawn in (None, [1], [1, -1], [1, 0.5], [1, 2, 3])],
    ],
)
def test_a_state_that_does_not_fit_is_refused(saved, change, message):
    with pytest.raises(ff.SchemaError, match=message):
        pair().batches(10, shuffle=True).load_state_dict(after(saved.batches(10, shuffle=True), 11) | change)


def test_a_frame_refuses_a_mixtures_state():
    with pytest.raises(ff.SchemaError, match="only one of the two is a mixture"):
        numbers(0, 100).batches(10).load_state_dict(after(ff.mix([numbers(0, 100)], [1]).batches(10), 2))


def test_an_epoch_before_a_restored_one_is_as_in_a_new_loader():
    (loader := pair([1, 1]).batches(50)).load_state_dict(after(pair().batches(50, epochs=2), 6))
    onward = ids_of(loader)
    loader.set_epoch(0)
    assert ids_of(loader) == ids_of(pair([1, 1]).batches(50))
    loader.set_epoch(2)
    assert ids_of(loader) == onward


def test_a_dataloader_follows_a_state_that_its_loader_is_given_and_skips_from_there():
    from accelerate import skip_first_batches

    state = after(pair().batches(200, shuffle=True), 1)
    bare, loader = (pair([1, 2], rows=50).batches(10, shuffle=True) for _ in range(2))
    batches = loader.to_dataloader()
    for each in bare, loader:
        each.load_state_dict(state)
    assert ids_of(batches) == ids_of(bare)
    assert ids_of(skip_first_batches(batches, 2)) == ids_of(bare)[2:]
    assert batches.state_dict() == bare.state_dict()


@pytest.mark.parametrize("name", ["torchdata", "accelerate", "transformers", "lightning"])
def test_behind_a_trainer_the_batches_are_those_of_the_bare_loader(name, tmp_path):
    def make():
        return pair(rows=23).batches(4, shuffle=True, shard="auto", threads=1)

    assert trainer_runs.runs(trainer_runs.RECIPES[name], tmp_path, make) == law(trainer_runs.bare(make()))


# How the rows fall


def test_a_step_of_one_row_on_a_thousand_ranks_holds_each_share():
    shares, ranks = [2_700_001, 298_500, 1500], 1000  # of the last, a strand has one row or two
    strands = np.array([Strand(shares, [0] * 3, 7, 0, rank, ranks).frames(0, 3000) for rank in range(ranks)])
    assert np.abs((strands == 1).mean(axis=0) - 0.0995).max() < 0.045
    assert np.abs((strands == 2).reshape(ranks, 10, -1).sum(axis=(0, 2)) - 150).max() < 45
    assert np.abs((strands[:, :1500] == 1).sum(axis=1) - 149.25).max() < 3


@pytest.mark.parametrize("blocks", [3, 300])
def test_a_run_that_stops_early_has_seen_a_frame_before_it_comes_again(blocks):
    rows = 10 * blocks
    mixture = ff.mix([*watched(blocks)[1], numbers(10**6, 10)], [1, 1], rows=8 * max(rows, 3000))
    loaders = [mixture.batches(5, shuffle=True, buffer=200_000, shard=(rank, 4)) for rank in range(4)]
    steps = zip(*(ids_of(islice(loader, rows // 5)) for loader in loaders))
    first = [i for i in flat(flat(steps)) if i < rows][:rows]
    assert len(set(first)) > (0.95 if blocks > 3 else 0.75) * rows


@pytest.mark.parametrize("rows", [12_800, 200_000])
def test_a_sorted_frame_is_sampled_evenly_also_by_a_sliver(rows):
    mixture = ff.mix([*watched(20_000)[1], numbers(-5, 5)], [1, 1], rows=2 * rows)
    ids = np.concatenate([batch["id"] for batch in mixture.batches(999, shuffle=True, buffer=2 << 20, shard=(1, 2))])
    labels = (ids[ids >= 0] // 2000).reshape(-1, 100)[:, :64]
    assert np.mean([len(set(batch)) for batch in labels]) > 44  # a uniform shuffle has 47.4


@pytest.mark.parametrize("count", [1, 2, 3, 10, 1024, 1025, 5000])
def test_a_permutation_of_places_is_one_and_favours_nothing(count):
    keys = hashing.hashed(np.arange(20_000, dtype=np.uint64))
    assert sorted(hashing.permuted(np.arange(count), count, keys[:1].repeat(count))) == list(range(count))
    assert sorted(hashing.spread(count, 5)) == list(range(count))
    first, last = (hashing.permuted(np.full(len(keys), place), count, keys) for place in (0, count - 1))
    assert abs((first + 0.5).mean() / count - 0.5) < 0.01
    assert count == 1 or abs(np.corrcoef(first, last)[0, 1] + 1 / (count - 1)) < 0.03


# What is read


@pytest.fixture(scope="module", params=[bytes, gzip.compress])
def corpora(request, tmp_path_factory):
    """Frames of 128, 32 and 1 files, each of 100 rows."""
    frames, rng = [], np.random.default_rng(0)
    for files in 128, 32, 1:
        folder = tmp_path_factory.mktemp("corpus")
        for file in range(files):
            text = "id,text\n" + "".join(f"{file * 100 + row},x{rng.bytes(40).hex()}\n" for row in range(100))
            (folder / f"{file:03}.csv").write_bytes(request.param(text.encode()))
        frames.append(ff.read_csv(folder))
    return frames, (folder / "000.csv").stat().st_size / 100, request.param is not bytes


@pytest.mark.parametrize("shuffle", [True, False])
@pytest.mark.parametrize("passes", [(1, 1, 1), (0.6, 2.3, 30), (0.15, 0, 0), (0.02, 1.5, 9)])
def test_no_rank_of_eight_reads_twice_its_share(corpora, passes, shuffle, monkeypatch):
    (frames, row_bytes, compressed), read, read_ranges = corpora, [], LocalFile.read_ranges
    if compressed:
        warnings.filterwarnings("ignore", "Each batch draws on")
    shares = [round(times * frame.count()) for times, frame in zip(passes, frames)]
    mixture = ff.mix(frames, shares, rows=sum(shares))
    next(iter(mixture.batches(1, shuffle=shuffle, buffer=1 << 20)))  # the index is built once for all ranks
    monkeypatch.setattr(LocalFile, "read_ranges", lambda *given: (read.append(len(given[-1])), read_ranges(*given))[1])
    for rank in range(8):
        loader = mixture.batches(500, shuffle=shuffle, buffer=1 << 20, shard=(rank, 8))
        loader.set_epoch(3 * rank)
        read.clear()
        assert 0 < len(flat(ids_of(loader))) * row_bytes / 4 < sum(read) <= 2 * sum(shares) * row_bytes / 8


@pytest.mark.parametrize("shuffle", [True, False])
def test_a_tiny_frame_is_read_once(shuffle):
    (source,), (frame,) = watched(5000)
    few = frame.filter(col("id") % 500 == 7).assign(id=col("id") + 1)
    assert few.count() == 100
    source.reads.clear()
    loader = ff.mix([few], [1], rows=100_000).batches(1000, shuffle=shuffle, buffer=1 << 20, epochs=2)
    assert Counter(flat(ids_of(loader))) == dict.fromkeys(range(8, 50_000, 500), 2000)
    assert sorted(flat(source.reads)) == list(range(0, 5000, 50))


def test_rows_too_scattered_to_hold_give_a_warning_whose_way_out_works(tmp_path):
    (tmp_path / "a.csv").write_text("id\n" + "".join(f"{i}\n" for i in range(100_000)))
    rare, options = ff.read_csv(tmp_path).filter(col("id") % 100 == 0), {"shuffle": True, "buffer": 2 << 20}
    with pytest.warns(ff.FeedframeWarning, match=r"read 12 times .* one row in 100 .*materialize\(\)"):
        slow = flat(ids_of(ff.mix([rare], [1], rows=12_000).batches(999, **options)))
    assert sorted(slow) == sorted(flat(ids_of(ff.mix([rare.materialize()], [1], rows=12_000).batches(999, **options))))


@pytest.mark.parametrize("shuffle", [True, False])
def test_only_the_blocks_of_a_ranks_rows_are_read(shuffle):
    sources, frames = watched(3000, 3000)
    mixture = ff.mix([frames[0].select(id=col("id") * 2), frames[1].select(id=col("id") * 2 + 1)], [3, 1], rows=30_000)
    ids = np.array(flat(ids_of(mixture.batches(100, shuffle=shuffle, buffer=1 << 20, shard=(2, 5)))))
    for number, source in enumerate(sources):
        assert sorted(flat(source.reads)) == np.unique(ids[ids % 2 == number] // 20).tolist()


def test_the_first_batch_and_a_late_resume_wait_for_little():
    def loader(frame):
        return ff.mix([frame, numbers(-1, 1)], [1, 1]).batches(2000, shuffle=True, buffer=4 << 20)

    whole = loader(watched(20_000)[1][0])
    blocks = [len(np.unique(batch["id"] // 10)) for batch in islice(whole, 98)]
    assert blocks[0] < 200 and max(blocks) > 400  # a window has 676
    (source,), (frame,) = watched(20_000)
    (resumed := loader(frame)).load_state_dict(whole.state_dict())
    assert len(list(resumed)) == 3 and len(flat(source.reads)) <= 676


def test_row_groups_too_large_for_a_frames_part_of_the_buffer_are_read_in_pieces(tmp_path, monkeypatch):
    pq.write_table(pa.table({"id": np.arange(24_000)}), tmp_path / "a.parquet", row_group_size=6000)
    warnings.filterwarnings("ignore", "Each batch draws on")
    held, source = [], type(ff.read_parquet(tmp_path)._plan.source)
    reader = source.reader

    def noting(*given):
        load = reader(*given)
        return lambda blocks: (rows := load(blocks), held.append(rows.count))[0]

    monkeypatch.setattr(source, "reader", noting)
    loader = ff.mix([ff.read_parquet(tmp_path)] * 8, [1] * 8).batches(999, shuffle=True, buffer=1 << 20)
    assert Counter(flat(ids_of(loader))) == dict.fromkeys(range(24_000), 8) and max(held) < 2000


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_twenty_frames_share_one_buffer(tmp_path):
    ff.from_arrays({"text": [f"{row:2000}" for row in range(400)]}).write_tfrecord(tmp_path / "a.gz")
    code = "ff.mix([ff.read_tfrecord(['a.gz'] * 15) for _ in range(20)], [20] + [1] * 19)"
    (peak,), bound, warned = measure(tmp_path, code, 64, 32)
    assert peak <= bound and not warned


def test_few_compressed_files_in_all_give_one_warning(tmp_path):
    (tmp_path / "a.csv").write_bytes(gzip.compress(b"id\n" + b"12345678\n" * 40_000))
    loader = ff.mix([ff.read_csv(tmp_path)] * 2, [1, 1]).batches(999, shuffle=True, buffer=1 << 20)
    with pytest.warns(ff.FeedframeWarning, match="only 2 places") as caught:
        list(loader)
    assert len(caught) == 1
