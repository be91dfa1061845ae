import json

import numpy as np
import pandas as pd
import pytest
from pins import plans
from pins.store import RELEASED
from public_data import each_file

import feedframe as ff
from feedframe import fit
from feedframe.expr import as_json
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
    assert applied(fit.vocabulary("x", per_position=False, **options), [list("abc"), list("aab")], [*"abcz", None]) == [
        *ids,
        None,
    ]


def test_saving_keeps_everything(tmp_path):
    frame = ff.from_arrays({"x": [0.1, 0.7, None], "b": [b"\xff", "é".encode(), b"\xff"]})
    fitted = Fitted.fit(
        frame, z=fit.standardize("x"), q=fit.quantile_bins("x", 2), v=fit.vocabulary("b"), f=fit.fill("x")
    )
    fitted.save(path := tmp_path / "fitted.json")
    assert frame.assign(Fitted.load(path)).to_arrow() == frame.assign(fitted).to_arrow()
    assert frame.assign(fitted).to_arrow()["v"].to_pylist() == [1, 2, 1]
    for text, message in [
        (path.read_text().replace('"version": 1', '"version": 99'), "Upgrade"),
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


STEPS = {
    "mean": fit.fill,
    "median": lambda column, **options: fit.fill(column, "median", **options),
    "mode": lambda column, **options: fit.fill(column, "mode", **options),
    "bins": lambda column, **options: fit.quantile_bins(column, 2, **options),
    "ids": fit.vocabulary,
    "z": fit.standardize,
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)
def test_each_position_is_fitted_as_a_column_would_be(step):
    values = np.ma.masked_equal(np.array([1, 2, 2, 3, 9, 4])[:, None, None] * [[1, 10], [-3, 7]], 30)
    pooled = np.reshape(applied(step("x"), values.reshape(-1)), values.shape).tolist()
    assert applied(step("x", per_position=False), values) == pooled
    alone = np.array([applied(step("x"), column) for column in values.reshape(6, 4).T], float).T.reshape(values.shape)
    for given in (values, ff.RaggedArray(values, np.array([0, 1, 1, 6]))):
        frame = ff.from_arrays({"x": given})
        result = frame.select(Fitted.fit(frame, y=step("x", per_position=True))).select(y=ff.col("y").cast(float))
        found = result.collect()["y"]
        np.testing.assert_allclose(getattr(found, "values", found), alone, rtol=1e-6)
    with pytest.raises(ff.SchemaError, match="shape"):
        ff.from_arrays({"x": np.zeros((1, 4))}).select(Fitted.fit(frame, y=step("x", per_position=True)))
    if step is not fit.standardize:
        with pytest.warns(ff.FeedframeWarning, match="per_position=True"):
            assert applied(step("x"), values) == pooled


@pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)
def test_an_expression_is_fitted_and_saved(step, tmp_path):
    frame = ff.from_arrays({"x": [1, 2, 2, None, 8]})
    Fitted.fit(frame, y=step(ff.col("x") * 3 + 1)).save(tmp_path / "new")
    found = frame.select(Fitted.load(tmp_path / "new")).to_arrow()["y"].to_pylist()
    assert found == applied(step("x"), [4, 7, 7, None, 25])
    Fitted.fit(frame, y=step(ff.col("x"), per_position=True)).save(tmp_path / "old")
    assert [json.loads((tmp_path / name).read_text())["version"] for name in ("old", "new")] == [1, 2]


def test_every_function_can_be_saved():
    for code in (code for code in plans.EXPRESSIONS if not code.startswith("ff.apply")):  # a file holds no code
        expression = eval(code, dict(plans._names()))
        if "random" in code or "read_file" in code:  # neither is saved with a fit or a transform
            continue
        calls = json.loads(json.dumps(as_json.to_json(expression), allow_nan=False))
        assert as_json.from_json(calls)._digest == expression._digest, code


@pytest.mark.parametrize("call", ["__reduce__", "_rebuild", "load"])
def test_a_file_can_call_only_public_functions(call, tmp_path):
    (tmp_path / "a").write_text((RELEASED / "fit-2.json").read_text().replace('"call": "log1p"', f'"call": "{call}"'))
    with pytest.raises(ff.DataError, match="no function"):
        Fitted.load(tmp_path / "a")


def test_the_sample_of_version_2():
    frame = ff.from_arrays({"x": [0.0], "s": ["B"], "v": np.full((1, 4), np.nan, "f4")})
    result = frame.select(Fitted.load(RELEASED / "fit-2.json")).to_arrow().to_pylist()
    assert result == [{"bin": 0, "id": 2, "filled": [1, 2, 3, 4]}]


def test_fitting_on_no_rows_is_warned_of():
    with pytest.warns(ff.FeedframeWarning, match="no rows"):
        Fitted.fit(ff.from_arrays({"x": [1, 2]}).filter(ff.col("x") > 2), x=fit.standardize("x"))
