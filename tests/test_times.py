"""Every unit of time that NumPy has, by every way in, with NumPy as the oracle."""

import numpy as np
import pytest

import feedframe as ff
from feedframe import col

UNITS = "Y M W D h m s ms us ns ps fs as 2Y 3M 2W 2D 6h 15m 30s 10ms 100us 25ns 500ps".split()
DTYPES = [f"{kind}8[{unit}]" for kind in "Mm" for unit in UNITS if kind == "M" or unit[-1] not in "YM"]
every_dtype = pytest.mark.parametrize("dtype", DTYPES)
pytestmark = pytest.mark.filterwarnings("error::feedframe.FeedframeWarning")


def counts_for(dtype):
    """That are whole nanoseconds."""
    return np.array([-3, 0, 7]) * {"ps": 10**3, "fs": 10**6, "as": 10**9}.get(np.datetime_data(dtype)[0], 1)


def computed(expression, x):
    return ff.from_arrays({"x": x}).select(y=expression).collect()["y"]


def assert_same(found, expected):
    np.testing.assert_array_equal(found, expected.astype(found.dtype))
    np.testing.assert_array_equal(found.astype(expected.dtype), expected)


@every_dtype
def test_values_come_in_unchanged(dtype, tmp_path):
    times = np.append(counts_for(dtype).astype(dtype), np.array("NaT", dtype))
    np.save(tmp_path / "t.npy", times)
    for frame in (
        ff.read_numpy(tmp_path / "t.npy"),
        ff.from_arrays(times),
        ff.from_arrays({"value": list(times)}),
        ff.from_arrays({"value": [*times[:3], None]}),
        ff.from_arrays(np.arange(4)).map_batches(lambda batch: {"value": times[batch["value"]]}),
    ):
        assert_same(frame.collect()["value"], times)
        assert_same(ff.from_arrow(frame.to_arrow()).collect()["value"], times)
    for lists in ([times, None], [list(times), []], [times[:1], times[1:]]):
        assert_same(computed(col("x"), lists).values, times)


@every_dtype
def test_literals(dtype):
    times = counts_for(dtype).astype(dtype)
    assert_same(computed(ff.lit(times), [0])[0], times)
    assert computed(col("x") > times[1], times).tolist() == [False, False, True]
    assert computed(col("x").is_in(times[:1]), times).tolist() == [True, False, False]
    assert_same(computed(ff.where(col("x") == times[0], times[2], col("x")), times), times[[2, 1, 2]])
    assert_same(computed(col("x").fill_null(times[2]), np.array(["NaT"], dtype)), times[2:])
    if times.dtype.kind == "m":
        start = np.array(["2017-07-14"], "M8[ns]")
        assert_same(computed(col("x") + times[2], start), start + times[2].astype("m8[ns]"))


@every_dtype
def test_whole_numbers_count_the_unit(dtype):
    counts = counts_for(dtype)
    assert_same(computed(col("x").cast(dtype), counts), counts.astype(dtype))
    assert_same(computed(ff.stack(["x"], dtype), counts)[:, 0], counts.astype(dtype))
    assert_same(computed(col("x").decode_raw(dtype, 3), [counts.tobytes()])[0], counts.astype(dtype))
    assert computed(col("x").cast(dtype).cast("int64"), counts).tolist() == counts.tolist()


@pytest.mark.parametrize("unit", "Y M W h m 3M 2D 6h 15m 30s 10ms 100us 25ns".split())
def test_a_cast_to_another_unit_rounds_down(unit):
    text = ["2017-07-14T03:29:47.123456", "1969-12-31T23:59:59.999", None]
    times = np.array(text, "M8[us]")
    for given in (text, times, times.astype("M8[ns]")):
        assert_same(computed(col("x").cast(f"M8[{unit}]"), given), times.astype(f"M8[{unit}]"))
    if unit[-1] not in "YM":
        spans = times - np.datetime64("1999-01-01")
        assert_same(computed(col("x").cast(f"m8[{unit}]"), spans), spans.astype(f"m8[{unit}]"))


@pytest.mark.parametrize(
    "values", [np.array([1], "m8[M]"), np.array([1], "m8[Y]"), np.array([1], "M8[ps]"), np.array([2**60], "M8[h]")]
)
def test_what_no_column_can_hold_is_refused(values, tmp_path):
    np.save(tmp_path / "t.npy", values)
    for attempt in (
        lambda: ff.from_arrays(values),
        lambda: ff.read_numpy(tmp_path / "t.npy").collect(),
        lambda: computed(ff.lit(values[0]), [0]),
        lambda: computed(col("x").fill_null(values[0]), np.array(["NaT"], f"{values.dtype.kind}8[s]")),
        lambda: computed(col("x").cast(values.dtype), values.astype("int64")),
    ):
        with pytest.raises(ff.FeedframeError):
            attempt()


@pytest.mark.parametrize("unit", ["ps", "25ns"])
def test_a_cast_does_not_wrap_around(unit):
    with pytest.raises(ff.DataError, match="does not fit"):
        computed(col("x").cast(f"M8[{unit}]"), np.array(["2917-07-14"], "M8[s]"))


@pytest.mark.parametrize("type_", [ff.Dense, ff.Ragged])
def test_a_schema_in_another_unit_warns(type_):
    with pytest.warns(ff.FeedframeWarning, match=r'cast\("datetime64\[h\]"\)'):
        assert type_("M8[h]") == type_("M8[s]")
