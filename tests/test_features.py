"""`.dt`, `+` on text, and `ff.cross`."""

import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedframe as ff
from feedframe import col

x = col("x")
FIELDS = "year month day weekday hour minute second".split()


def values(expression, **columns):
    return ff.from_arrays(columns).select(y=expression).to_arrow()["y"].to_pylist()


def times(unit, first="1700", last="2200"):
    bounds = np.array([first, last, "1900-03-01", "1970-01-01", "2000-03-01"], f"M8[{unit}]").view(np.int64)
    drawn = np.random.default_rng(0).integers(*bounds[:2], 500)
    return np.concatenate([drawn, bounds[2:], bounds[2:] - 1]).view(f"M8[{unit}]")


@pytest.mark.parametrize("unit", ["D", "s", "ms", "us", "ns"])
def test_fields_equal_pythons(unit):
    column = times(unit) if unit == "ns" else times(unit, "0001", "9999")
    for field in FIELDS:
        expected = [t.weekday() if field == "weekday" else getattr(t, field) for t in column.astype("M8[us]").tolist()]
        assert values(getattr(x.dt, field)(), x=np.append(column, np.array("NaT", column.dtype))) == [*expected, None]


@pytest.mark.parametrize("unit", ["D", "ms", "us", "ns"])
def test_truncate_equals_polars(unit):
    pl = pytest.importorskip("polars")
    column = times(unit)
    for every in "1d 10d 1w 2w 1mo 5mo 1q 1y 10y".split() + "250ms 1s 7s 15m 1h 5h".split() * (unit != "D"):
        found = ff.from_arrays({"x": column}).select(y=x.dt.truncate(every)).collect()["y"]
        np.testing.assert_array_equal(found, pl.Series(column).dt.truncate(every).to_numpy(), every, strict=True)


def test_dates_in_lists_and_at_the_edges():
    day = datetime.date(1969, 12, 31)
    assert values(x.dt.weekday(), x=[[day, None], None, []]) == [[2, None], None, []]
    assert values(x.dt.truncate("1mo"), x=[[day, None], []]) == [[day.replace(day=1), None], []]
    assert values(x.dt.truncate("1h"), x=[day]) == [day]
    assert values(x.dt.year(), x=np.array([["1600-02-29", "12345-01-01"]], "M8[s]")) == [[1600, 12345]]
    for every in ("1y", "1w", "1d"):
        with pytest.raises(ff.DataError, match=r"row 1, column 'y': 1677.* starts too early"):
            values(x.dt.truncate(every), x=np.array(["NaT", "1677-09-21T01"], "M8[ns]"))


def test_a_time_with_a_zone_has_the_fields_of_utc(tmp_path):
    table = pd.DataFrame({"x": pd.to_datetime(["2024-01-01 02:30"]).tz_localize("Asia/Tokyo")})
    pq.write_table(pa.table(table), tmp_path / "a.parquet")
    table.to_csv(tmp_path / "a.csv", index=False)
    local = x + datetime.timedelta(hours=9)
    for frame in (ff.from_pandas(table), ff.read_parquet(tmp_path / "a.parquet"), ff.read_csv(tmp_path / "a.csv")):
        found = frame.select(year=x.dt.year(), hour=x.dt.hour(), local=local.dt.hour())
        assert found.to_arrow().to_pylist() == [{"year": 2023, "hour": 17, "local": 2}]


def test_plus_joins_text():
    columns = {"a": ["é", "", None], "b": [b"\xff", b"x", b"y"], "words": [["p", None], [], ["q"]]}
    a, b = col("a"), col("b")
    assert values("<" + a + b"/" + a, **columns) == ["<é/é", "</", None]
    assert values(a + b + "é", **columns) == ["é".encode() + b"\xff" + "é".encode(), "xé".encode(), None]
    assert values(a + col("words"), **columns) == [["ép", None], [], [None]]
    assert values(ff.stack([a, a + "!"]) + a, **columns) == [["éé", "é!é"], ["", "!"], None]
    assert values(ff.lit("a") + "b", **columns) == ["ab"] * 3


def test_cross_equals_tensorflows(tf):
    rng = np.random.default_rng(0)
    columns = {
        "raw": [rng.bytes(length) for length in range(200)],
        "text": [f"é{number}" for number in range(200)],
        "id": rng.integers(-(2**63), 2**63 - 1, 200),
        "small": rng.integers(-9, 9, 200).astype("int8"),
        "flag": rng.random(200) < 0.5,
    }
    tensors = {k: tf.constant(v if isinstance(v, list) else v.astype("int64"))[:, None] for k, v in columns.items()}
    for names, n in [(["raw", "text"], 1000), (["id", "raw"], 2**62 + 1), (["small"], 97), (list(columns), 10**6)]:
        expected = tf.sparse.cross_hashed([tensors[name] for name in names], n).values.numpy().tolist()
        assert values(ff.cross(names, n), **columns) == expected
    lists, users = [["a", "b"], [], ["c"]], [7, 8, 9]
    expected = tf.ragged.cross_hashed([tf.constant(users, "int64")[:, None], tf.ragged.constant(lists)], 1000)
    assert values(ff.cross(["user", "x"], 1000), user=users, x=lists) == expected.to_list()


def test_cross_keeps_its_ids_and_tells_its_columns_apart():
    ids = values(ff.cross(["a", "b"], 2**40), a=["ab", "a", "c", "abc", None], b=["c", "bc", "ab", "", "c"])
    assert ids == [876470315323, 748138585614, 1035066885346, 152262502942, None]
    pair = ff.cross(["a", "b"], 1000)
    assert values(pair, a=[["p", "q"], []], b=[[1, 2], []]) == [values(pair, a=["p", "q"], b=[1, 2]), []]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: col("s").dt.year(), r'cast\("datetime64\[s\]"\)'),
        (lambda: (col("t") - col("t")).dt.hour(), "needs dates or times"),
        *((lambda every=every: col("t").dt.truncate(every), "a count") for every in ("h", "0d", "1M", "1h30m", 5)),
        (lambda: col("t").dt.truncate("36h"), "cannot count intervals of 36h"),
        (lambda: col("t").cast("datetime64[ns]").dt.truncate("999y"), "cannot count"),
        (lambda: col("s") + 1, "does not work on str and int64"),
        (lambda: col("s") + b"\xff", "not a value of type str"),
        (lambda: col("s") + np.array(["a", "b"]), "one constant"),
        (lambda: ff.cross(["s", "f"], 9), "bucketize"),
        (lambda: ff.cross(["s", "s"], 0), "n must be"),
        (lambda: ff.cross({"s", "f"}, 9), "takes a list"),
    ],
)
def test_mistakes_fail_where_they_are_written(mistake, message):
    with pytest.raises(ff.SchemaError, match=message):
        ff.from_arrays({"s": ["a"], "f": [0.5], "t": np.zeros(1, "M8[D]")}).select(y=mistake())


def test_a_saved_transform_gives_each_request_its_rows_bits(tmp_path):
    rng = np.random.default_rng(0)
    columns = {
        "at": times("us")[:20].tolist(),
        "city": [f"c{number % 3}" for number in range(20)],
        "prices": [rng.normal(size=length).tolist() for length in range(0, 400, 20)],
    }
    at, prices = col("at").dt, col("prices")
    frame = ff.from_arrays(columns).select(
        x=ff.hstack([prices.mean(), prices[prices > 0].sum(), prices[-50:].max(), prices[::-1][:3].pad(3)], "float64"),
        id=ff.cross([col("city") + "/", at.weekday(), at.hour()], 1000),
        week=at.truncate("1w"),
    )
    frame.transform().save(tmp_path / "transform")
    transform, batch = ff.Transform.load(tmp_path / "transform"), frame.collect()
    for row in range(20):
        served = transform({name: column[row] for name, column in columns.items()})
        assert [served[name].tobytes() for name in batch] == [batch[name][row].tobytes() for name in batch]
