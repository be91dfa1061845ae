import datetime
import json

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from public_data import DATA, needs_data
from sources import Counting

import feedframe as ff
from feedframe import col
from feedframe.columns.foreign import from_any
from feedframe.columns.rows import take_column


@pytest.fixture
def frame():
    return ff.from_arrays({"a": [1, 2, 3], "b c": ["x", None, "z"], "": [0.5, 1.5, 2.5]})


def test_choosing_columns_leaves_the_frame_as_it_was(frame):
    assert frame[["b c", "a"]].columns == frame.select(col("b c"), "a").columns == ["b c", "a"]
    assert frame.drop("").rename({"a": "b c", "b c": "a"}).to_arrow().to_pydict() == {
        "b c": [1, 2, 3],
        "a": ["x", None, "z"],
    }
    assert frame.assign(a=col("a") * 2, old=col("a"), one=1).to_arrow().to_pylist()[1] == {
        "a": 4,
        "b c": None,
        "": 1.5,
        "old": 2,
        "one": 1,
    }
    assert frame[frame["a"] > 1].count() == 2
    assert frame.columns == ["a", "b c", ""]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda f: f["A"], "Did you mean 'a'"),
        (lambda f: f.drop("zzz"), "The columns are 'a', 'b c', ''"),
        (lambda f: f.rename({"a": ""}), "Two columns would be called ''"),
        (lambda f: f.select("a", "a"), "selected twice"),
        (lambda f: f.select(col("a") + 1), "Name an expression"),
        (lambda f: f.filter(col("a")), "one bool for each row"),
        (lambda f: f.filter(lambda row: True), "takes an expression"),
        (lambda f: f.assign(z=np.arange(3)), "lazy frame"),
        (lambda f: f.with_index("a"), "name that no column has"),
        (lambda f: f.limit(-1), "at least 0"),
        (lambda f: f.locate(3), "the frame has 3"),
        (lambda f: f.split("", 0.5), "text or an integer"),
        (lambda f: f.split("a", 80), "from 0 to 1"),
        (lambda f: f.split("a", [0.5, 0.3]), "add up to 1"),
        (lambda f: f.split("a", 0.5)[0].materialize().split("a", 0.5), "salt="),
        (lambda f: ff.concat([f, f.assign(a=0.5)]), r"'a' is Dense\('int64'\) in frame 0 but Dense\('float64'\)"),
        (lambda f: f.batches(0), "batch size"),
        (lambda f: f.batches(1, last="pad"), "'short', 'drop', 'fill'"),
        (lambda f: f.batches(1, buffer=1000), "bytes and not rows"),
        (lambda f: f.batches(1, shard=(2, 2)), "rank"),
        (lambda f: f.batches(1, pad={"a": 0}), "Only ragged"),
        (lambda f: ff.from_arrays({"a": [1], "b": [1, 2]}), "'b' has 2 rows"),
        (lambda f: ff.from_arrays({"a": [1, "x"]}), "not of one type"),
        (lambda f: ff.Dense("int8", default=300), "not a value of type int8"),
        (lambda f: ff.read_csv("/no/such/*.csv"), "No data files"),
    ],
)
def test_mistakes_fail_where_they_are_written(frame, mistake, message):
    with pytest.raises(ff.SchemaError, match=message):
        mistake(frame)


@needs_data
def test_split_equals_tensorflow_1():
    golden = json.loads((DATA / "split_golden.json").read_text())
    frame = ff.from_arrays({"key": list(golden["bucket"])})
    assert frame.select(b=col("key").hash_bucket(1_000_000)).collect()["b"].tolist() == list(golden["bucket"].values())
    for proportion, expected in golden["left"].items():
        left, right = (side.collect()["key"].tolist() for side in frame.split("key", float(proportion)))
        assert left == expected
        assert right == [key for key in golden["bucket"] if key not in expected]


def test_salted_splits_hash_salt_colon_key(tf):
    keys = np.arange(-500, 5000)
    buckets = tf.strings.to_hash_bucket_fast([f"s:{key}" for key in keys], 1_000_000).numpy()
    sides = ff.from_arrays({"key": keys}).split("key", [0.7, 0.1, 0.2], salt="s")
    for side, low, high in zip(sides, [0, 700_000, 800_000], [700_000, 800_000, 1_000_000]):
        assert side.collect()["key"].tolist() == keys[(buckets >= low) & (buckets < high)].tolist()
    assert 0.45 < sides[0].split("key", 0.5)[0].count() / sides[0].count() < 0.55


def test_a_row_without_a_key_is_not_lost_in_a_split(frame):
    with pytest.raises(ff.DataError, match="row 1: the key of the split is missing"):
        frame.split("b c", 0.5)[0].count()


def test_values_keep_their_types_and_nulls():
    data = {
        "n": [2**53 + 1, None],
        "t": [True, None],
        "f": [0.1, None],
        "s": ["é", None],
        "r": [[2**53 + 1, None], None],
    }
    frame = ff.from_arrow(pa.table(data))
    assert frame.to_arrow().to_pydict() == frame.materialize().to_arrow().to_pydict() == data
    assert pl.DataFrame(frame).to_dict(as_series=False) == data
    assert duckdb.sql("select max(n) from frame").fetchall() == [(2**53 + 1,)]
    pandas = frame.to_pandas()
    assert (pandas["n"].dtype, pandas["t"].dtype, pandas["n"][0], pandas["r"][0][0]) == (
        "Int64",
        "boolean",
        2**53 + 1,
        2**53 + 1,
    )
    batch = frame.select("f", "s", n=col("n").fill_null(0)).collect()
    np.testing.assert_array_equal(batch["f"], [0.1, np.nan])
    assert (batch["s"].tolist(), batch["n"].tolist()) == (["é", None], [2**53 + 1, 0])
    for name in "ntr":
        with pytest.raises(ff.DataError, match=f"column '{name}'.*fill_null"):
            list(frame.select(name).batches(1))


def test_arrays_in_any_layout():
    matrix = np.arange(24, dtype=">f8").reshape(4, 6)
    columns = {
        "big": matrix,
        "fortran": np.asfortranarray(matrix.astype("i2")),
        "strided": matrix.astype("f4")[::-1, 2],
        "text": np.array([["a", "bc"]] * 4),
        "complex": matrix[:, 0] * 1j,
        "minutes": np.arange(4).astype("datetime64[m]"),
        "nothing": np.zeros((4, 0)),
    }
    (batch,) = ff.from_arrays(columns).with_index().batches(4, shuffle=True)
    for name, array in columns.items():
        np.testing.assert_array_equal(batch[name], array[batch["index"]])
    assert batch["big"].dtype == np.float64
    assert ff.from_arrays(np.ma.array([1, 2], mask=[0, 1])).to_arrow().to_pydict() == {"value": [1, None]}
    assert ff.from_arrays([np.ones((1, 2)), np.ones((3, 2))]).schema["value"] == ff.Ragged("float64", (2,))


def test_pandas_polars_and_duckdb_tables():
    df = pd.DataFrame(
        {"n": pd.array([1, None], "Int32"), "c": pd.Categorical(["a", "b"]), 0: ["x", None]}, index=[7, 9]
    )
    df["when"] = pd.to_datetime(["2024-01-01 09:00+09:00", None])
    frame = ff.from_pandas(df, index=True)
    assert frame.drop("when").to_arrow().to_pydict() == {
        "index": [7, 9],
        "n": [1, None],
        "c": ["a", "b"],
        "0": ["x", None],
    }
    assert frame.select("when").collect()["when"].astype("datetime64[h]").astype(str).tolist() == [
        "2024-01-01T00",
        "NaT",
    ]
    expected = {"s": ["a"], "p.x": [1], "l": [["b"]]}
    assert ff.from_arrow(pl.DataFrame({"s": ["a"], "p": [{"x": 1}], "l": [["b"]]})).to_arrow().to_pydict() == expected
    assert ff.from_arrow(duckdb.sql("select 'a' s, {x: 1} p, ['b'] l")).to_arrow().to_pydict() == expected


def test_map_batches_keeps_the_rows_and_can_be_filtered_on():
    reused = np.zeros(1000)

    def halve(batch):
        reused[: len(batch["n"])] = batch["n"] / 2
        return {"n": batch["n"], "half": reused[: len(batch["n"])], "digits": [list(str(n)) for n in batch["n"]]}

    frame = ff.from_arrays({"n": np.arange(200)}).map_batches(halve).filter(col("half") >= 50)
    batches = list(frame.batches(16, shuffle=True, threads=1))
    assert sorted(np.concatenate([batch["n"] for batch in batches])) == list(range(100, 200))
    for batch in batches:
        assert (batch["half"] * 2 == batch["n"]).all()
        assert ["".join(digits) for digits in batch["digits"].to_list()] == list(map(str, batch["n"]))


def test_map_batches_may_not_change_rows_or_types():
    frame = ff.from_arrays({"n": np.arange(100)})
    with pytest.raises(ff.SchemaError, match="use filter"):
        frame.map_batches(lambda batch: {"n": batch["n"][1:]})
    fickle = frame.map_batches(lambda batch: {"n": batch["n"] if batch["n"][0] == 0 else batch["n"] / 3})
    with pytest.raises(ff.DataError, match=r"It is Dense\('float64'\)"):
        list(fickle.batches(50))


def test_a_users_source_is_held_to_its_contract():
    class Short(Counting):
        def read(self, blocks, columns):
            return {name: values[1:] for name, values in super().read(blocks, columns).items()}

    with pytest.raises(ff.DataError, match=r"Short.read returned a column 'id'.*rows in place of"):
        ff.from_source(Short()).collect()


def test_only_the_columns_needed_are_read(frame):
    text = frame.filter(col("a") > 1).assign(unused=col("b c").str.upper()).select("").explain()
    assert "reading 2 of 3 columns: '', 'a'" in text
    assert "filter (col('a') > 1)" in text


def test_text_from_files_stays_text_when_shown():
    frame = ff.from_arrays({"<b>\x1b": ["<script>\x1b[2J"] * 100, "m": np.zeros((100, 9, 9), "u1")})
    assert "\x1b" not in repr(frame) and "<script>\\x1b[2J" in repr(frame) and "uint8[9, 9]" in repr(frame)
    assert "<script>" not in frame._repr_html_() and "&lt;script&gt;" in frame._repr_html_()


def test_every_kind_of_arrow_list():
    lists, noon = [[1], None, [2, 3], []], datetime.time(12)
    views = {
        "a": pa.array(lists, pa.list_view(pa.int64())),
        "b": pa.array([lists] * 4, pa.list_(pa.large_list_view(pa.int8()))),
    }
    table = pa.table({**views, "t": [[noon]] * 4})[1:]
    expected = {"a": lists[1:], "b": [lists] * 3, "t": [[datetime.timedelta(hours=12)]] * 3}
    assert ff.from_arrow(table).to_arrow().to_pydict() == expected


def test_an_empty_array_does_not_decide_the_dtype():
    arrays = [np.array([2**53 + 1]), np.array([])]
    for frame in (ff.from_arrays({"x": arrays}), ff.from_pandas(pd.DataFrame({"x": arrays}))):
        assert frame.collect()["x"].to_list() == [[2**53 + 1], []]
    with pytest.raises(ff.SchemaError, match="No dtype holds"):
        ff.from_arrays([arrays[0], np.array([0.5])])


def test_map_batches_does_not_depend_on_what_a_batch_happens_to_hold():
    rows = {"words": [["a"], [], [None]], "grid": [[[1]], [[1, 2], [3, 4]], []], "late": [None, None, "z"]}
    frame = ff.from_arrays(rows).map_batches(lambda batch: {**batch, "grid": batch["grid"].to_list()})
    batches = list(frame.batches(1))
    assert [batch["words"].to_list()[0] for batch in batches] == rows["words"]
    assert [batch["grid"].to_list()[0] for batch in batches] == rows["grid"]
    assert ff.from_arrays(rows).limit(0).map_batches(dict).schema["late"] == ff.Dense("str")


def test_only_the_frame_that_asked_for_it_skips_rows(tmp_path):
    (tmp_path / "a.csv").write_text("n\n1\n300\n")
    skipping, narrow = ff.read_csv(tmp_path, on_error="skip"), col("n").cast("int8")
    with pytest.warns(ff.FeedframeWarning, match="Skipped 1"):
        assert ff.concat([skipping, ff.from_arrays({"n": [2]})]).select(n=narrow).collect()["n"].tolist() == [1, 2]
    with pytest.raises(ff.DataError, match="400 does not fit"):
        list(ff.concat([skipping, ff.from_arrays({"n": [400]})]).select(n=narrow).batches(3, shuffle=True))


@pytest.mark.parametrize("seed", range(20))
def test_lists_of_any_depth_and_slicing_are_gathered(seed):
    random = np.random.default_rng(seed)
    dtype, shape = random.choice(["int8", "float64", "datetime64[s]", "bool", "U1"]), [(), (3,), (2, 2)][seed % 3]
    column = ff.from_arrays({"x": random.integers(0, 2, (60, *shape)).astype(dtype)}).to_arrow()["x"].chunk(0)[5:]
    for _ in range(1 + seed % 4):
        offsets = np.sort(random.integers(0, len(column) + 1, 40))
        missing = pa.array((np.diff(offsets) == 0) & (random.random(39) < 0.5))
        column = pa.LargeListArray.from_arrays(offsets, column, mask=missing)[3:]
    picks = random.integers(0, len(column), seed * 5)
    taken = take_column(from_any(column)[0], picks)
    taken.validate(full=True)
    assert taken.type == column.type and taken.to_pylist() == [column[pick].as_py() for pick in picks]


def test_long_text_with_nulls_is_gathered():
    text = [None if row % 7 == 0 else str(row) * 3000 for row in range(300)]
    picks = np.random.default_rng(0).integers(0, 297, 500)
    assert take_column(pa.array(text, pa.large_string())[3:], picks).to_pylist() == [text[3 + pick] for pick in picks]


def test_a_slice_of_matrices_with_a_null_among_them_keeps_its_values():
    matrices = [None if row == 7 else [[row, 1.0], [2.0, 3.0]] for row in range(10)]
    table = pa.table({"m": pa.array(matrices, pa.list_(pa.list_(pa.float64(), 2), 2))})
    assert ff.from_arrow(table[5:]).to_arrow()["m"].to_pylist() == matrices[5:]
    assert ff.from_arrow(table[5:7]).to_arrow()["m"].to_pylist() == matrices[5:7]


def test_a_mapping_of_expressions_gives_their_values(frame):
    chosen = frame.select("b c", {"a": col("a") * 2, "unit": "m"}, [""], last=1)
    assert list(chosen.to_arrow().to_pylist()[0].items()) == [
        ("b c", "x"),
        ("a", 2),
        ("unit", "m"),
        ("", 0.5),
        ("last", 1),
    ]
    fitted = ff.fit.Fitted.fit(frame, a=ff.fit.quantile_bins("a", 3))
    assert frame.select(fitted).collect()["a"].tolist() == [0, 1, 2]
    assert frame.select(y=ff.stack(fitted)).collect()["y"].tolist() == [[0], [1], [2]]
    assert frame.select(frame.drop("a").schema).columns == ["b c", ""]
    with pytest.raises(ff.SchemaError, match="twice"):
        frame.select("a", fitted)


def test_no_route_shows_a_files_control_characters(tmp_path):
    odd = "\x1b[31m\x9b\r\u202e"
    union = pa.UnionArray.from_sparse(pa.array([0], pa.int8()), [pa.array([1]), pa.array(["a"])], [odd + "\n", "b"])
    unusable = ff.from_arrow(pa.table({odd: union}))
    ff.from_arrays({odd: [odd]}).write_parquet(tmp_path / odd)
    failing = ff.read_parquet(tmp_path / odd).select(y=col(odd).cast("int8"))
    for frame in (unusable, failing):
        with pytest.raises(ff.FeedframeError) as refusal:
            list(frame.batches(1))
        assert str(refusal.value).isprintable()
        for text in (repr(frame), frame._repr_html_(), frame.explain(), repr(dict(frame.schema))):
            assert not set(text) & set("\x1b\x9b\r\u202e")
    assert repr(failing.batches(1)).isprintable()
    assert str(ff.DataError(odd)).isprintable()


def test_columns_that_a_function_hands_back_keep_their_nulls():
    columns = {"x": [1.0, None, 2.0], "v": [[1.0, None], [2.0, 3.0], [None, None]], "r": [[None, 1.0], None, []]}
    frame = ff.from_arrays(columns | {"s": ["a", None, ""], "t": np.array([0, "NaT", 1], "M8[s]")})
    frame = frame.assign(sparse=col("v").to_sparse())
    for schema in (None, frame.schema):
        assert frame.map_batches(lambda batch: batch, schema=schema).to_arrow().equals(frame.to_arrow())

    def change(batch):
        batch["v"][:, 0] = 7
        return {"renamed": batch["x"], "v": batch["v"]}

    changed = frame.map_batches(change).to_arrow().to_pydict()
    assert changed == {"renamed": [1.0, None, 2.0], "v": [[7, None], [7, 3], [7, None]]}
    assert ff.from_arrays({"x": [np.nan, None]}).map_batches(dict).to_arrow()["x"].is_null().to_pylist() == [
        False,
        True,
    ]


@pytest.mark.parametrize(
    ("first", "later"),
    [([1, 2], [3]), (np.arange(2), np.arange(3)), (1, 0.5), (None, "a"), ([], ["a"]), ([[1], [2]], [[1, 2], [3]])],
)
def test_a_type_that_the_first_rows_misjudge_names_a_schema_that_works(first, later):
    def function(batch):
        return {"n": batch["n"], "y": [first if n < 40 else later for n in batch["n"]]}

    frame = ff.from_arrays({"n": np.arange(41)})
    with pytest.raises(ff.DataError, match="schema=") as refusal:
        frame.map_batches(function).collect()
    schema = eval(str(refusal.value).partition("schema=")[2].rstrip("."))
    np.testing.assert_equal(frame.map_batches(function, schema=schema).to_arrow()["y"].to_pylist()[39:], [first, later])


def test_a_matrix_is_not_reshaped_to_that_of_the_first_rows():
    shape = [2, 3]
    mapped = ff.from_arrays({"n": [1]}).map_batches(lambda _: {"y": np.zeros((1, *shape))})
    shape.reverse()
    with pytest.raises(ff.DataError, match="schema="):
        mapped.collect()


def test_a_column_from_a_frame_where_it_means_something_else_warns():
    raw = ff.from_arrays({"x": [1, 5, 9], "y": [0, 0, 0]})
    others = [
        raw.assign(x=raw["x"] * 2),
        raw.assign(x=raw["x"] * 2).materialize(),
        raw.rename({"x": "y", "y": "x"}),
        raw.map_batches(lambda batch: {"x": -batch["x"]}),
        ff.from_arrays({"x": [7, 7, 7]}),
    ]
    for other in others:
        for use in (
            lambda frame, x: frame[x > 4],
            lambda frame, x: frame.assign(z=col("x") - x),
            lambda frame, x: frame.select([x]),
            lambda frame, x: frame.split(x, 0.5),
        ):
            with pytest.warns(ff.FeedframeWarning, match=r"ff.col\('x'\)"):
                use(other, raw["x"])


@pytest.mark.filterwarnings("error")
def test_a_column_from_a_frame_where_it_means_the_same_does_not(tmp_path):
    ff.from_arrays({"x": [1, 5, 9]}).write_parquet(tmp_path / "a")
    raw = ff.read_parquet(tmp_path / "a")
    for same in (
        raw.assign(y=raw["x"] * 2).with_index().limit(9),
        raw.rename({"x": "y"}).select(x=col("y")),
        raw.filter(raw["x"] > 0).materialize(),
        ff.concat([raw, ff.from_arrays({"x": [0]})]),
        ff.read_parquet(tmp_path / "a"),
    ):
        assert same[raw["x"] > 4].count() == raw[same["x"] > 4].count() == 2
    assert raw.assign(x=col("x") * 2)[raw.assign(x=raw["x"] * 2)["x"] > 10].count() == 1
