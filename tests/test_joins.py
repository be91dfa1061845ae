"""join, against Polars."""

import datetime
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from scripts import run_code
from sources import ROWS, SOURCES

import feedframe as ff
from feedframe import col

HOWS = ["left", "inner", "semi", "anti"]
KEYS = {
    "int": lambda n: pa.array((n - 9) * 2**40),
    "small": lambda n: pa.array((n - 9).astype("int8")),
    "text": lambda n: pa.array([("é" * (each % 20) + str(each))[: each or 0] for each in n.tolist()]),
    "bytes": lambda n: pa.array([bytes(each) for each in n.tolist()]),
    "bool": lambda n: pa.array(n % 2 == 0),
    "float": lambda n: pa.array((n - 9) / 4),
    "day": lambda n: pa.array(((n - 9) * 5000).astype("datetime64[D]")),
    "time": lambda n: pa.array(((n - 9) * 10**14 + 1).astype("datetime64[us]")),
}


def with_nulls(rng, array):
    return array.take(pa.array(np.arange(len(array)), mask=rng.random(len(array)) < 0.1))


def table_of(rng, on, rows, values):
    keys = {name: with_nulls(rng, KEYS[name](rng.integers(0, values, rows))) for name in on}
    lists = pa.array([list(range(n)) for n in rng.integers(0, 4, rows)], pa.list_(pa.int64()))
    others = {"x": pa.array(rng.random(rows)), "list": lists, "flag": pa.array(rng.random(rows) < 0.5)}
    others |= {"at": KEYS["time"](rng.integers(0, 30, rows)), "name": KEYS["text"](rng.integers(0, 30, rows))}
    return pl.from_arrow(pa.table(keys | {name: with_nulls(rng, column) for name, column in others.items()}))


@pytest.mark.parametrize("seed", range(32))
def test_generated_tables_join_as_in_polars(seed, tmp_path):
    rng = np.random.default_rng(seed)
    on, how = rng.choice(list(KEYS), rng.integers(1, 4), replace=False).tolist(), HOWS[seed % 4]
    values = [40, 8, 4][len(on) - 1]
    left, right = table_of(rng, on, 500, values), table_of(rng, on, 40, values)
    if how in ("left", "inner"):  # null keys may still repeat
        right = right.filter(pl.struct(on).is_first_distinct() | pl.any_horizontal(pl.col(on).is_null()))
    left.write_parquet(tmp_path / "left", row_group_size=64)
    right.write_parquet(tmp_path / "right", row_group_size=7)
    other = ff.read_parquet(tmp_path / "right") if seed // 4 % 2 else right
    frame = ff.read_parquet(tmp_path / "left").join(other, on, how=how)
    expected = left.join(right, on, how=how, maintain_order="left")
    assert 0 < len(expected) == frame.count() and frame.columns == expected.columns
    assert pickle.loads(pickle.dumps(frame)).to_arrow().to_pylist() == expected.to_arrow().to_pylist()


def matches(left, right):
    table = {"k": right, "row": np.arange(len(right))}
    return ff.from_arrays({"k": left}).join(table, "k", how="left").to_arrow()["row"].to_pylist()


@pytest.mark.parametrize(
    ("left", "right", "expected"),
    [
        (np.array([-1, 255, 256, 3]), np.array([3, 255, 0], "uint8"), [None, 1, None, 0]),
        (np.array([2**64 - 1, 5], "uint64"), np.array([-1, 5]), [None, 1]),
        (np.array([1.0, 1.5, np.nan, -0.0, 1e30]), np.array([0, 1, -(2**63)]), [1, None, None, 0, None]),
        (np.array([2**53, 2**53 + 1]), np.array([2.0**53]), [0, None]),
        (np.array([-0.0, np.nan]), np.array([np.nan, 0.0, np.nan]), [1, None]),
        ([b"a", "é".encode(), b""], ["", "é", "a"], [2, 1, 0]),
        (np.array(["1969-12-31T00", "1969-12-31T01"], "M8[ns]"), [datetime.date(1969, 12, 31)], [0, None]),
        (np.array(["1500-01-01", "1960-01-01"], "M8[D]"), np.array(["1960-01-01"], "M8[ns]"), [None, 0]),
        ([1, None], np.zeros(0, "int64"), [None, None]),
    ],
)
def test_keys_match_by_value(left, right, expected):
    assert matches(left, right) == expected


def test_many_keys_are_each_found():
    keys = np.random.default_rng(0).permutation(300_000) << 32
    assert matches(np.concatenate([keys[::-1], keys[:9] + 1]), keys) == [*range(len(keys))][::-1] + [None] * 9


def test_a_table_is_the_same_however_its_pieces_come():
    rows = {"k": [1, 2, 3, 4], "t": [["a", "b"], ["c", None], None, ["", "d"]], "l": [[[1]], [], [None, [None]], None]}
    frame = ff.from_arrays({"k": rows["k"]})
    pieces = ff.concat([ff.from_arrays(rows).filter(col("k") == k) for k in range(6)])
    assert frame.join(pieces, "k", how="left").to_arrow().to_pydict() == rows
    assert frame.join(pieces.limit(0), "k", how="left").to_arrow().to_pydict()["l"] == [None] * 4


def test_the_parts_of_a_key_do_not_run_together():
    frame = ff.from_arrays({"a": ["ab", "a"], "b": ["c", "bc"]})
    assert frame.join({"a": ["a"], "b": ["bc"]}, ["a", "b"], how="semi").collect()["a"].tolist() == ["a"]


def test_tensors_and_sparse_vectors_are_joined():
    table = {"k": [1, 2], "v": np.arange(4.0).reshape(2, 2), "s": scipy.sparse.csr_array(np.eye(2))}
    table = ff.concat([ff.from_arrays(table).filter(col("k") == k) for k in (1, 2)])
    batch = ff.from_arrays({"k": [2, 3, 1]}).join(table, "k", how="left").collect()
    np.testing.assert_array_equal(batch["v"], [[2, 3], [np.nan, np.nan], [0, 1]])
    assert batch["s"].toarray().tolist() == [[0, 1], [0, 0], [1, 0]]


@pytest.mark.parametrize("name", SOURCES)
def test_every_source_joins_shuffled_and_on_several_ranks(name, tmp_path):
    keys = np.arange(0, ROWS, 3)
    frame = SOURCES[name](tmp_path)(tmp_path).join(pd.DataFrame({"id": keys, "minus": -keys}), "id", how="inner")
    batches = [b for rank in range(2) for b in frame.batches(50, shuffle=True, shard=(rank, 2))]
    ids, minus = (np.concatenate([batch[name] for batch in batches]) for name in ("id", "minus"))
    assert sorted(ids) == keys.tolist() and np.array_equal(minus, -ids)


def test_a_state_knows_the_table_by_its_content(tmp_path):
    def loader(table):
        return ff.from_arrays({"k": [1, 2]}).join(table, "k", how="left").batches(1)

    table = pa.table({"k": range(70_000), "v": [None, *map(str, range(69_999))], "w": [0.5] * 69_999 + [None]})
    ff.from_arrow(table).write_parquet(tmp_path / "t", shards=3)
    state = loader(table).state_dict()
    loader(ff.read_parquet(tmp_path / "t")).load_state_dict(state)
    with pytest.raises(ff.FeedframeError):
        loader(table.set_column(2, "w", [[0.5] * 69_998 + [0.25, None]])).load_state_dict(state)


def test_a_pandas_table_is_taken_with_its_named_index_and_as_it_was():
    means = pd.DataFrame({"k": [1, 1, 2], "v": [1.0, 3.0, 5.0]}).groupby("k").mean()
    frame = ff.from_arrays({"k": [2, 1]}).join(means, "k", how="left")
    means.loc[1, "v"] = 0
    assert frame.collect()["v"].tolist() == [5, 2]


def test_counts_follow_a_changed_table(tmp_path):
    ff.from_arrays({"k": np.arange(100)}).write_tfrecord(tmp_path / "a")
    counts = [ff.read_tfrecord(tmp_path / "a").join({"k": [1, k]}, "k", how="semi").count() for k in (2, 200)]
    assert counts == [2, 1]


@pytest.mark.parametrize(
    ("table", "options", "error", "message"),
    [
        ({"k": [1, 2, 1]}, {}, ff.DataError, "key 1 is in 'k' more than once, in rows 0 and 2"),
        ({"k": ["1"]}, {}, ff.SchemaError, "'k' is int64 here and str in the table"),
        ({"k": [[1], [2, 3]]}, {}, ff.SchemaError, "one value in each row"),
        ({"key": [1]}, {}, ff.SchemaError, "no column 'k', but 'key'"),
        ({"k": [1], "x": [1], "x_right": [1]}, {}, ff.SchemaError, "Two columns would be called 'x_right'"),
        ({"k": [1]}, {"how": "outer"}, ff.SchemaError, "'left'"),
        ({"k": [1]}, {"on": []}, ff.SchemaError, "on takes"),
        ({"k": [1]}, {"on": {"k": "x"}}, ff.SchemaError, "rename"),
        ("users.csv", {}, ff.SchemaError, "read_csv"),
    ],
)
def test_mistakes_are_refused_where_they_are_written(table, options, error, message):
    with pytest.raises(error, match=message):
        ff.from_arrays({"k": [1], "x": [2]}).join(table, **{"on": "k", "how": "left"} | options)


def test_a_random_key_cannot_decide_the_rows():
    frame = ff.from_arrays({"x": [1]}).assign(k=(ff.random("k") * 2).floor())
    assert frame.join({"k": [0, 1], "y": [5, 5]}, "k", how="left").collect()["y"].tolist() == [5]
    with pytest.raises(ff.SchemaError, match="random draw"):
        frame.join({"k": [0]}, "k", how="inner")


def test_a_key_is_looked_up_once_for_all_columns(monkeypatch):
    from feedframe.columns.keys import KeyIndex

    looked_up, find = [], KeyIndex.find
    monkeypatch.setattr(KeyIndex, "find", lambda self, keys: looked_up.append(keys[0].shape[0]) or find(self, keys))
    table = {name: np.arange(100) for name in "kabcdef"}
    ff.from_arrays({"k": np.arange(100)}).join(table, "k", how="left").filter(col("k") < 60).collect()
    assert sum(looked_up) == 60


PEAK = """
def peak():
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) << 10
"""


@pytest.mark.parametrize("stored", [True, False])
def test_a_table_of_ten_million_rows_is_held_once(tmp_path, stored):
    table = "ff.from_arrays({name: np.arange(10**7) for name in 'kabcd'})"
    if stored:
        run_code(f"{table}.write_parquet(sys.argv[1])", tmp_path / "t")
    code = f"""
table = {"ff.read_parquet(sys.argv[1])" if stored else table + ".rename({'a': 'e'})"}
events = ff.from_arrays({{"k": np.arange(0, 10**7, 100)}})
before = peak()
frames = [side.join(table, "k", how="inner") for side in events.split("k", 0.5)]
assert sum(int((b["d"] == b["k"]).sum()) for frame in frames for b in frame.batches(1000, shuffle=True)) == 10**5
print(peak() - before)
"""
    table_bytes, index_bytes = 400e6, 60e6
    assert int(run_code(PEAK + code, tmp_path / "t")) < table_bytes + index_bytes + 150e6


def test_large_joined_values_do_not_make_large_chunks():
    code = """
table = {"k": range(10), "blob": [bytes(200_000)] * 10}
frame = ff.from_arrays({"k": np.arange(10_000) % 10}).join(table, "k", how="left")
before = peak()
assert frame.filter(ff.col("blob").str.len_bytes() > 0).count() == 10_000
assert sum(len(batch["k"]) for batch in frame.batches(8, shuffle=True)) == 10_000
print(peak() - before)
"""
    assert int(run_code(PEAK + code)) < 300e6
