import numpy as np
import pandas as pd
import pytest
from public_data import each_file

import feedframe as ff
from feedframe import fit
from feedframe.fit import Fitted


def applied(step, train, test=None):
    fitted = Fitted.fit(ff.from_arrays({"x": train}), y=step)
    return ff.from_arrays({"x": train if test is None else test}).assign(fitted).to_arrow()["y"].to_pylist()


@each_file("csv/chicago_taxi.csv", "csv/penguins.csv", "csv/titanic_raw.csv", "parquet/tfx_taxi.parquet")
def test_statistics_equal_pandas_on_public_tables(path):
    frame, df = (
        (ff.read_csv(path), pd.read_csv(path))
        if path.suffix == ".csv"
        else (ff.read_parquet(path), pd.read_parquet(path))
    )
    numbers = df.select_dtypes("number").dropna(axis=1, how="all").astype(float)
    words = [name for name in df if frame.schema[name].dtype == "str"]
    steps = {f"{n} z": fit.standardize(n, dtype="float64") for n in numbers} | {
        f"{n} bin": fit.quantile_bins(n, 7) for n in numbers
    }
    steps |= {f"{n} filled": fit.fill(n, "median") for n in numbers} | {n: fit.vocabulary(n) for n in words}
    fitted = Fitted.fit(frame, steps)
    result, described = frame.assign(fitted).to_pandas(), frame.describe().to_pandas().set_index("column")
    for name, values in numbers.items():
        np.testing.assert_allclose(result[f"{name} z"], (values - values.mean()) / (values.std(ddof=0) or 1), atol=1e-9)
        bins = pd.qcut(values, 7, labels=False, duplicates="drop") if values.nunique() > 1 else values * 0
        np.testing.assert_array_equal(result[f"{name} bin"].astype(float), bins)
        assert fitted.statistics[f"{name} filled"]["value"] == pytest.approx(
            values.median(), abs=0.5 * (frame.schema[name].dtype == "int64")
        )
        expected = values.describe()
        np.testing.assert_allclose(described.loc[name, expected.index].astype(float), expected)
    for name in words:
        counts = sorted(df[name].value_counts().items(), key=lambda pair: (-pair[1], pair[0]))
        assert list(zip(fitted.statistics[name]["values"], fitted.statistics[name]["counts"])) == counts


@pytest.mark.parametrize("arrange", [np.sort, np.copy])
def test_past_the_buffer_errors_are_within_those_stated_at_any_thread_count(arrange):
    random = np.random.default_rng(0)
    x, n = arrange(random.lognormal(size=1_000_000)), random.zipf(1.3, 1_000_000)
    steps = {"z": fit.standardize("x"), "bins": fit.quantile_bins("x", 10), "ids": fit.vocabulary("n", max_size=20)}
    with pytest.warns(ff.FeedframeWarning, match="too low"):
        one, *others = (
            Fitted.fit(ff.from_arrays({"x": x, "n": n}), steps, buffer="2MiB", threads=t) for t in (1, 2, 7)
        )
    assert others == [one, one]
    z, bins, ids = one.statistics.values()
    assert (z["mean"], z["std"]) == pytest.approx((x.mean(), x.std()), rel=1e-12)
    assert (
        np.abs(np.searchsorted(np.sort(x), bins["edges"]) / len(x) - np.linspace(0, 1, 11)).max()
        <= bins["rank_error"]
        < 0.003
    )
    assert ids["values"] == list(range(1, 21))
    assert all(
        0 <= (n == value).sum() - count <= ids["count_error"] for value, count in zip(ids["values"], ids["counts"])
    )


def test_nulls_nan_infinities_ties_and_constants():
    messy = [1.0, 3.0, None, np.nan, np.inf]
    assert str(applied(fit.standardize("x"), messy)) == "[-1.0, 1.0, None, nan, inf]"
    assert applied(fit.quantile_bins("x", 2), messy) == [0, 1, None, None, 1]
    assert applied(fit.fill("x"), messy) == [1, 3, 2, 2, np.inf]
    assert applied(fit.standardize("x"), [0.1] * 7, [0.1, 1.1]) == [0, 1]
    assert (
        applied(fit.quantile_bins("x", 4), [5] * 9, [4, 5, 6])
        == applied(fit.quantile_bins("x", 4), [None], [4, 5, 6])
        == [0, 0, 0]
    )
    assert applied(fit.fill("x", "median"), [1, 2, 4, 9, None]) == [1, 2, 4, 9, 3]
    assert applied(fit.fill("x", "mode"), ["b", "a", None]) == ["b", "a", "a"]
    with pytest.raises(ff.DataError, match="no mean"):
        applied(fit.fill("x"), [np.nan])


def test_tensors_are_standardized_by_position_and_lists_pooled():
    assert applied(fit.standardize("x"), [[0, 10], [2, 30]]) == [[-1, -1], [1, 1]]
    assert applied(fit.standardize("x"), [[0], [], [0, 2, 2]]) == [[-1], [], [-1, 1, 1]]


@pytest.mark.parametrize(
    ("options", "ids"),
    [
        ({}, [1, 2, 3, 0]),
        ({"min_count": 2}, [1, 2, 0, 0]),
        ({"max_size": 1, "unknown": -1}, [0, -1, -1, -1]),
        ({"unknown": 1}, [0, 2, 3, 1]),
    ],
)
def test_vocabulary_options(options, ids):
    assert applied(fit.vocabulary("x", **options), [list("abc"), list("aab")], [*"abcz", None]) == [*ids, None]


def test_saving_keeps_everything(tmp_path):
    frame = ff.from_arrays({"x": [0.1, 0.7, None], "b": [b"\xff", "é".encode(), b"\xff"]})
    fitted = Fitted.fit(
        frame, z=fit.standardize("x"), q=fit.quantile_bins("x", 2), v=fit.vocabulary("b"), f=fit.fill("x")
    )
    fitted.save(path := tmp_path / "fitted.json")
    assert frame.assign(Fitted.load(path)).to_arrow() == frame.assign(fitted).to_arrow()
    assert frame.assign(fitted).to_arrow()["v"].to_pylist() == [1, 2, 1]
    for text, message in [
        (path.read_text().replace('"version": 1', '"version": 2'), "Upgrade"),
        ("[", "cannot be read"),
    ]:
        path.write_text(text)
        with pytest.raises(ff.DataError, match=message):
            Fitted.load(path)


def test_describe_covers_every_kind_of_column():
    frame = ff.from_arrays({"s": ["a", None], "r": [[1.0, np.nan, 3.0], []]})
    text, lists = frame.describe().to_arrow().to_pylist()
    assert (text["count"], text["missing"], text["mean"]) == (1, 1, None)
    assert [lists[key] for key in ("type", "not_finite", "mean", "min_length", "max_length")] == [
        "list[float64]",
        1,
        2,
        0,
        3,
    ]


def test_the_median_of_large_integers_is_exact():
    frame = ff.from_arrays({"n": [2**60 + 1, 2**60 + 5, None]})
    fitted = ff.fit.Fitted.fit(frame, n=ff.fit.fill("n", "median"))
    assert frame.assign(fitted).collect()["n"][2] == 2**60 + 3
