"""Packing, against the plain Python of `oracles`."""

import gzip
import json
import pickle
import random
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from oracles import packed, rows_of
from scripts import run_code
from wire import write_examples

import feedframe as ff
from feedframe.execute import sweeps

pytestmark = pytest.mark.filterwarnings("ignore:Each batch draws on")

SCHEMA = {"n": "int64", "ids": ff.Ragged("int64")}


def documents_of(lengths):
    """No token comes twice."""
    ends = np.cumsum(lengths, dtype=int).tolist()
    return [list(range(10 + end - length, 10 + end)) for length, end in zip(lengths, ends)]


def store(folder, documents, kind, files=4):
    if kind == "memory":
        ids = pa.array(documents, pa.list_(pa.int64()))
        return ff.from_arrow(pa.table({"n": np.arange(len(documents)), "ids": ids}))
    for number, rows in enumerate(np.array_split(np.arange(len(documents)), files)):
        if kind.startswith("parquet"):
            table = pa.table({"n": rows, "ids": pa.array([documents[n] for n in rows], pa.list_(pa.int64()))})
            pq.write_table(table, folder / f"{number}.parquet", row_group_size=17 if kind == "parquet" else None)
        else:
            compress = gzip.compress if kind == "gzip" or (kind == "both" and number % 2) else bytes
            examples = ({"n": n, "ids": documents[n]} if documents[n] else {"n": n} for n in rows.tolist())
            write_examples(folder / str(number), examples, compress)
    return ff.read_parquet(folder) if kind.startswith("parquet") else ff.read_tfrecord(folder, schema=SCHEMA)


def in_any_order(rows):
    return sorted(map(json.dumps, rows))


@pytest.mark.parametrize("seed", range(48))
def test_random_packings_match_the_oracle_however_they_are_read(tmp_path, seed, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(sweeps, "_PARTITION_BYTES", 1)
    length, split, separator = rng.choice([2, 7, 16, 50]), seed % 4 > 0, rng.choice([None, 1])
    longest = rng.choice([3, length, 12 * length]) if split else length - (separator is not None)
    documents = documents_of([rng.randint(0, longest) for _ in range(rng.choice([1, 30, 3000 // longest + 500]))])
    documents = [None if rng.random() < 0.02 else document for document in documents]
    kind = ["plain", "gzip", "both", "parquet", "parquet-runs", "memory"][seed // 4 % 6]
    frame = store(tmp_path, documents, kind, rng.choice([1, 3, 9]))
    if rng.random() < 0.5:
        frame = frame.filter((ff.col("n") % 5 > 0) & ((ff.col("n") < 100) | (ff.col("n") > 300)))
        documents = [each for n, each in enumerate(documents) if n % 5 and not 100 <= n <= 300]
    if rng.random() < 0.2:
        frame, documents = frame.limit(333), documents[:333]
    frame = frame.pack("ids", length, split=split, separator=separator, pad=-1)
    expected = packed(documents, length, split, separator, -1)
    if rng.random() < 0.3:
        frame, expected = frame.limit(most := rng.randint(0, len(expected) + 1)), expected[:most]
    if rng.random() < 0.3:
        frame, expected = frame.with_index().filter(ff.col("index") % 3 > 0).drop("index"), expected[1:]
        del expected[2::3]

    options = {"buffer": rng.choice([8000, 40_000, 10**6]), "last": "fill", "seed": seed}

    def valid(batches):
        return [row for row in rows_of(batches) if row.pop("valid")]

    assert valid(frame.batches(9, **options)) == expected
    assert [row for rank in range(3) for row in valid(frame.batches(9, shard=(rank, 3), **options))] == expected
    assert frame.count() == len(expected)
    state, seen = None, []
    for world, size, steps in [(3, 4, len(expected) // 40), (1, 5, len(expected) // 30), (2, 11, None)]:
        for rank in range(world):
            loader = pickle.loads(pickle.dumps(frame)).batches(size, shuffle=True, shard=(rank, world), **options)
            if state:
                loader.load_state_dict(state)
            seen += valid(islice(loader, steps))
        state = loader.state_dict()
    assert in_any_order(seen) == in_any_order(expected)


def test_whole_documents_fill_98_percent():
    lengths = np.random.default_rng(0).lognormal(5.5, 1, 6000).clip(1, 2048).astype(int)
    frame = ff.from_arrays({"ids": [np.ones(length, "int16") for length in lengths]})
    segments = frame.pack("ids", 2048, split=False).collect()["segment_ids"]
    assert segments.max(axis=1).sum() == 6000 and (segments > 0).sum() == lengths.sum()
    assert (segments > 0).mean() > 0.98


def test_several_columns_pack_alike_each_with_its_own_values():
    vectors = [np.ones((2, 2), "float32"), np.full((1, 2), 2, "float32")]
    frame = ff.from_arrays({"ids": [[1, 2], [3]], "loss": [[False, True], [True]], "v": vectors, "n": [0, 1]})
    frame = frame.pack(["ids", "loss", "v"], 6, separator={"ids": 9, "loss": True, "v": 0.5}, pad={"ids": -1})
    assert frame.schema["v"] == ff.Dense("float32", (6, 2)) and frame.schema["segment_ids"] == ff.Dense("int32", 6)
    assert rows_of(frame.batches(1)) == [
        {
            "ids": [1, 2, 9, 3, 9, -1],
            "loss": [False, True, True, True, True, False],
            "v": [[x, x] for x in (1, 1, 0.5, 2, 0.5, 0)],
            "segment_ids": [1, 1, 1, 2, 2, 0],
            "position_ids": [0, 1, 2, 0, 1, 0],
        }
    ]


def test_tensors_are_lists_along_their_first_axis():
    ids = pa.array([[1, 2, 3], None, [4, 5, 6]], pa.list_(pa.int32(), 3))
    assert rows_of(ff.from_arrow(pa.table({"ids": ids})).pack("ids", 4).batches(5)) == packed(ids.to_pylist(), 4)


def test_what_lies_under_a_missing_list_is_not_packed():
    ids = pa.ListArray.from_arrays([0, 2, 4, 5], [1, 2, 7, 7, 3], mask=pa.array([False, True, False]))
    assert ff.from_arrow(pa.table({"ids": ids})).pack("ids", 3).collect()["ids"].tolist() == [[1, 2, 3]]


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ("text", {}, "Tokenize it first"),
        ("words", {}, "Only lists of numbers"),
        ([], {}, "one or more"),
        ("idz", {}, "Did you mean 'ids'"),
        ("segment_ids", {}, "rename"),
        ("ids", {"length": 0}, "length must be"),
        ("ids", {"length": 2**30}, "over the limit"),
        ("ids", {"separator": 300}, "not a value of type int8"),
        ("ids", {"separator": True}, "one item of 'ids'"),
        ("ids", {"separator": [9, 9]}, "one item of 'ids'"),
        ("ids", {"pad": {"id": 0}}, "pad names 'id'"),
        (["ids", "labels"], {"separator": {"ids": 0}}, "needs a value for 'labels'"),
    ],
)
def test_mistakes_are_refused_where_they_are_written(columns, options, message):
    lists = [np.ones(2, "int8")]
    frame = ff.from_arrays({"text": ["a"], "words": [["a"]], "ids": lists, "labels": lists, "segment_ids": lists})
    with pytest.raises(ff.SchemaError, match=message):
        frame.pack(columns, **{"length": 4, **options})


@pytest.mark.parametrize("use", [ff.Frame.collect, ff.Frame.count])
def test_a_document_that_cannot_be_packed_is_named(tmp_path, use):
    write_examples(tmp_path / "a", [{"ids": [1, 2], "mask": [1, 1]}, {"ids": [1, 2, 3, 4], "mask": [1]}])
    frame = ff.read_tfrecord(tmp_path / "a")
    use(frame.pack("ids", 4, split=False))
    with pytest.raises(ff.DataError, match=r"a, record 1 .*4 items and the separator do not fit .*len\(\) <= 3"):
        use(frame.pack("ids", 4, split=False, separator=0))
    with pytest.raises(ff.DataError, match=r"record 1 .*'mask': the list has 1 items, but that of 'ids' has 4"):
        use(frame.pack(["ids", "mask"], 4))
    with pytest.raises(ff.DataError, match=r"row 1, column 'ids': the list has a missing item"):
        use(ff.from_arrow(pa.table({"ids": [[1], [2, None]]})).pack("ids", 4))
    with pytest.raises(ff.DataError, match="record 1 "):
        frame.pack("ids", 2).select(x=(ff.col("ids") * 40).cast("int8")).collect()
    assert frame.pack("ids", 2).locate(2) == frame.locate(1)


@pytest.mark.parametrize("options", [{}, {"shuffle": True, "buffer": 20_000}])
def test_bad_documents_give_nothing_and_are_reported(tmp_path, options):
    documents = documents_of([n % 9 for n in range(900)])
    rows = [{"n": 0.5 if n % 100 in (0, 99) else n, "ids": ids} for n, ids in enumerate(documents)]
    write_examples(tmp_path / "a", [row if row["ids"] else {"n": row["n"]} for row in rows])
    expected = packed([row["ids"] for row in rows if row["n"] != 0.5], 10)
    for _ in range(2):  # the second time from the cache
        frame = ff.read_tfrecord(tmp_path / "a", schema=SCHEMA, on_error="skip").pack("ids", 10)
        loader = frame.filter(ff.col("ids").get(0) > 0).batches(7, **options)
        with pytest.warns(ff.FeedframeWarning, match="The first: .*a, record 0 at byte 0, column 'n'"):
            assert in_any_order(rows_of(loader)) == in_any_order(expected)
        assert loader.stats()["skipped"] == 18 and "record 0" in loader.stats()["skip_reasons"][0]


def counting(frame, seen):
    def note(batch):
        seen.extend(batch["n"].tolist())
        return {"ids": batch["ids"]}

    return frame.map_batches(note, schema={"ids": ff.Ragged("int64")})


def test_documents_are_computed_no_more_than_they_must_be(tmp_path):
    seen = []
    frame = counting(store(tmp_path, documents_of([100] * 8000), "plain"), seen).pack("ids", 250)
    assert sum(1 for _ in frame.batches(8)) == 400
    assert sorted(seen) == list(range(8000))

    seen.clear()
    assert len(list(frame.limit(8).batches(8, shuffle=True))) == 1
    assert len(seen) < 2000

    loader = frame.batches(8, shuffle=True, buffer="4MB")
    assert len(loader) == 400
    seen.clear()
    list(loader)
    assert 8000 <= len(seen) < 8000 * 1.06


def test_the_count_is_cached_for_any_buffer_length_and_process(tmp_path, cache_folder):
    (data := tmp_path / "data").mkdir()
    store(data, documents_of([30] * 2000), "gzip")
    code = """
        from feedframe.derived.pack import Pack
        measured, measure = [], Pack.measure
        Pack.measure = lambda *arguments: measured.append(1) or measure(*arguments)
        frame = ff.read_tfrecord(sys.argv[1], schema={"ids": ff.Ragged("int32")}).pack("ids", int(sys.argv[2]))
        print(len(frame.batches(1, buffer=sys.argv[3])), bool(measured))
    """
    assert run_code(code, data, "100", "1MB").split() == ["600", "True"]
    assert run_code(code, data, "50", "9MB").split() == ["1200", "False"]


@pytest.mark.parametrize("split", [True, False])
def test_compressed_files_are_inflated_once_an_epoch(tmp_path, monkeypatch, split):
    frame = store(tmp_path, documents_of([n % 40 for n in range(9000)]), "gzip", 6).pack("ids", 64, split=split)
    loader = frame.batches(32, shuffle=True, buffer=300_000)
    len(loader)
    read = []
    kind = type(frame._plan.source.plan.source.container.open(0))
    read_into = kind.read_into
    monkeypatch.setattr(kind, "read_into", lambda *arguments: read.append(read_into(*arguments)) or read[-1])
    list(loader)
    whole = sum(len(gzip.decompress(path.read_bytes())) for path in tmp_path.glob("[0-9]"))
    assert whole * 0.99 < sum(read) < whole * 1.1


def test_a_function_that_changes_its_mind_is_an_error(tmp_path):
    most = [5]
    frame = store(tmp_path, documents_of([5] * 100), "plain")
    cut = frame.map_batches(
        lambda batch: {"ids": [ids[: most[0]] for ids in batch["ids"].to_list()]}, schema={"ids": SCHEMA["ids"]}
    ).pack("ids", 8)
    assert cut.count() == 63
    most[0] = 4
    with pytest.raises(ff.DataError, match="not as they were when counted"):
        list(cut.batches(4, shuffle=True))


def test_a_state_is_for_one_packing(tmp_path):
    frame = store(tmp_path, documents_of([5] * 100), "plain")
    state = frame.pack("ids", 8).batches(4).state_dict()
    frame.pack(["ids"], 8, pad={"ids": 0}).batches(2).load_state_dict(state)
    for other in (frame.pack("ids", 9), frame.pack("ids", 8, split=False), frame.pack("ids", 8, separator=0)):
        with pytest.raises(ff.SchemaError, match="does not fit"):
            other.batches(4).load_state_dict(state)
