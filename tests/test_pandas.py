"""pandas' conventions, by every route, against pandas' own readers."""

import datetime

import numpy as np
import pandas as pd
import pytest

import feedframe as ff

pytestmark = pytest.mark.filterwarnings("error::feedframe.FeedframeWarning", "ignore::pandas.errors.PerformanceWarning")

ROUTES = ["fixed", "table", "parquet", "memory"]
TIMES = pd.to_datetime(["2020-01-01", None, "2021-02-03"])
KEYS = {
    "range": range(5, 11, 2),
    "floats": [1.5, 2.5, 0.5],
    "text": ["a", None, "nan"],
    "empty text": ["", "b", "nan"],
    "times": TIMES,
    "spans": TIMES - TIMES[0],
    "categories": pd.Categorical(["b", None, "a"]),
    "numbered categories": pd.Categorical([30, 10, 30]),
}


def through(route, df, path, **options):
    """Our frame, and pandas' own reading."""
    if route == "memory":
        return ff.from_pandas(df, **options), df
    if route == "parquet":
        df.to_parquet(path)
        return ff.read_parquet(path, **options), pd.read_parquet(path)
    df.to_hdf(path, key="df", format=route, mode="w")
    return ff.read_hdf(path, **options), pd.read_hdf(path)


def plain(series):
    return [None if pd.isna(value) else value for value in series]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("kind", KEYS)
def test_an_index_has_pandas_values(tmp_path, route, kind):
    frame, theirs = through(
        route, pd.DataFrame({"x": [1, 2, 3]}, pd.Index(KEYS[kind], name="k")), tmp_path / "a", index=True
    )
    assert plain(frame.to_pandas()["k"]) == plain(theirs.index)


def test_an_index_of_objects_stops_no_column(tmp_path):
    frame, _ = through("fixed", pd.DataFrame({"x": [1, 2]}, [datetime.time(1), datetime.time(2)]), tmp_path / "a")
    assert frame.collect()["x"].tolist() == [1, 2]


def test_a_named_range_index_in_parquet(tmp_path):
    pd.DataFrame({"x": [1, 2]}, pd.RangeIndex(1, 3, name="id")).to_parquet(tmp_path / "a")
    with pytest.warns(ff.FeedframeWarning, match="'id'.*index=True"):
        assert ff.read_parquet(tmp_path).columns == ["x"]
    assert ff.read_parquet(tmp_path, index=False).columns == ["x"]
    assert ff.read_parquet(tmp_path, schema={"id": "int8"}).collect()["id"].tolist() == [1, 2]


@pytest.mark.parametrize("name", [None, "id"])
def test_an_index_that_only_some_files_store(tmp_path, name):
    df = pd.DataFrame({"x": [1, 2, 3, 4]}).rename_axis(name)
    df.to_parquet(tmp_path / "a")
    df[df["x"] != 2].to_parquet(tmp_path / "b")
    assert ff.read_parquet(tmp_path).collect()[name or "__index_level_0__"].tolist() == [0, 1, 2, 3, 0, 2, 3]


@pytest.mark.parametrize("route", ["fixed", "table", "memory"])
def test_missing_floats(tmp_path, route):
    def filled(values, **options):
        frame, _ = through(route, pd.DataFrame({"x": values, "y": values}), tmp_path / "a", **options)
        return frame.assign(x=ff.col("x").fill_null(0)).collect()["x"].tolist()

    assert filled([1.5, np.nan], nan_is_null=True) == filled([1.5, 0.0]) == [1.5, 0]
    assert np.isnan(filled([1.5, np.nan], nan_is_null=False)[1])
    with pytest.warns(ff.FeedframeWarning, match="'x'.*nan_is_null=True") as caught:
        assert np.isnan(filled([1.5, np.nan])[1])
    assert [each.category for each in caught].count(ff.FeedframeWarning) == 1


@pytest.mark.parametrize("route", ["fixed", "table", "parquet"])
def test_periods_are_numbers_with_a_warning(tmp_path, route):
    df = pd.DataFrame({"p": pd.period_range("1970-03", periods=2, freq="M")})
    with pytest.warns(ff.FeedframeWarning, match="'p' holds pandas' periods"):
        through(route, df, tmp_path / "a")
    assert through(route, df, tmp_path / "a", schema_overrides={"p": "int64"})[0].collect()["p"].tolist() == [2, 3]
