"""Scaling by quantiles, and every step on vectors, tensors, lists of them and windows. NumPy is the oracle."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest

import feedframe as ff
from feedframe.fit import Fitted, fill, quantile_bins, quantile_scale, standardize, vocabulary

RNG = np.random.default_rng(0)
ACTIONS = (RNG.standard_t(3, (2000, 7)) * [1, 0.01, 50, 1, 0, 1, 1] + [0, 0, 9, -3, 0.25, 0, 0]).astype("float32")
ACTIONS[:, 6] = ACTIONS[:, 6] > 0
TRAIN = ff.from_arrays({"action": ACTIONS})


def computed(expression, values):
    return ff.from_arrays({"x": values}).select(y=expression).collect()["y"]


@pytest.mark.parametrize("clip", [False, True])
@pytest.mark.parametrize("shares", [(0.01, 0.99), (0, 1), (1 / 3, 0.5)])
def test_actions_are_scaled_and_restored(clip, shares):
    fitted = Fitted.fit(TRAIN, action=quantile_scale("action", *shares, clip=clip, skip=-1))
    low, high = np.quantile(ACTIONS.astype("float64"), shares, axis=0)
    expected = 2 * (ACTIONS - low) / (high - low + 1e-30) - 1
    expected = expected.clip(-1, 1) if clip else expected
    expected[:, 4], expected[:, 6] = 0, ACTIONS[:, 6]
    scaled = TRAIN.assign(fitted).collect()["action"]
    assert scaled.dtype == "float32" and np.allclose(scaled, expected, atol=1e-6)
    restored = ACTIONS.clip([*low[:6], 0], [*high[:6], 1]) if clip else ACTIONS
    assert np.allclose(computed(fitted.invert("action", "x"), scaled), restored, atol=1e-4)
    assert computed(fitted.invert("action", "x"), np.full((1, 7), 3.0))[0, [4, 6]].tolist() == [0.25, 3]
    assert computed(fitted.apply("action", "x"), np.full((1, 7), 3.0))[0, [4, 6]].tolist() == [0, 3]


def test_standardize_skips_and_inverts():
    fitted = Fitted.fit(TRAIN, action=standardize("action", skip=[4, 6]))
    scaled, moving = TRAIN.assign(fitted).collect()["action"], [0, 1, 2, 3, 5]
    assert np.array_equal(scaled[:, [4, 6]], ACTIONS[:, [4, 6]])
    x = ACTIONS[:, moving].astype("f8")
    assert np.allclose(scaled[:, moving], (x - x.mean(0)) / x.std(0), atol=1e-5)
    assert np.allclose(computed(fitted.invert("action", "x"), scaled), ACTIONS, atol=1e-4)


def ids_by_count(x):
    ranked = sorted(set(x), key=lambda value: (-np.sum(x == value), value))
    return [ranked.index(value) + 1 for value in x]


STEPS = {
    standardize: lambda x: (x - x.mean()) / x.std(),
    quantile_scale: lambda x: 2 * (x - np.quantile(x, 0.01)) / np.ptp(np.quantile(x, [0.01, 0.99])) - 1,
    quantile_bins: lambda x: pd.qcut(x, 4, labels=False, duplicates="drop"),
    vocabulary: ids_by_count,
    fill: lambda x: np.where(np.isnan(x), np.nanmean(x), x),
}


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("shape", [(7,), (2, 3)])
@pytest.mark.parametrize("in_lists", [False, True])
def test_each_position_is_fitted_alone_and_applies_to_windows(step, shape, in_lists):
    rng = np.random.default_rng(1)
    values = rng.integers(20, size=(96, *shape)) * np.arange(1, np.prod(shape) + 1).reshape(shape)
    values = np.where(rng.random(values.shape) < 0.2, np.nan, values) if step is fill else values
    expected = np.apply_along_axis(STEPS[step], 0, values)

    def stored(array):
        return ff.RaggedArray(array, np.array([0, 5, 5, len(array)])) if in_lists else array

    frame = ff.from_arrays({"v": stored(values)})
    fitted = Fitted.fit(frame, v=step("v", *[4] * (step is quantile_bins), per_position=True))
    windows = values.reshape(-1, 8, *shape)
    for found, like in [
        (frame.assign(fitted).collect()["v"], values),
        (ff.from_arrays({"v": stored(windows)}).assign(fitted).collect()["v"], windows),
        (computed(fitted.apply("v", "x"), stored(windows)), windows),
    ]:
        found = found.values if in_lists else found
        assert found.shape == like.shape and np.allclose(found, expected.reshape(like.shape), atol=1e-5)
    for wrong in (values[..., :1], values.ravel(), stored(values.ravel())):
        with pytest.raises(ff.SchemaError, match="shape that was fitted"):
            computed(fitted.apply("v", "x"), wrong)


def test_text_and_nulls_in_a_window_go_by_position():
    frame = ff.from_arrays({"v": [["a", "x"], ["a", None], ["b", "y"], [None, "y"]]})
    fitted = Fitted.fit(frame, full=fill("v", "mode", per_position=True), id=vocabulary("v", per_position=True))
    windows = ff.from_arrays({"v": [[[None, None], ["b", "x"]]]})
    assert windows.select(fitted).to_arrow().to_pydict() == {
        "full": [[["a", "y"], ["b", "x"]]],
        "id": [[[None, None], [2, 2]]],
    }


def test_pooled_and_scalar_columns_keep_their_nulls_and_nan():
    frame = ff.from_arrays({"x": [0.0, None, np.nan, np.inf, 4, 1], "v": [[0, 1], [2, 4]] * 3})
    fitted = Fitted.fit(frame, x=quantile_scale("x", 0, 1, clip=True), v=quantile_scale("v", 0, 1, per_position=False))
    result = frame.assign(fitted).to_arrow().to_pydict()
    assert str(result["x"]) == "[-1.0, None, nan, 1.0, 1.0, -0.5]" and result["v"][:2] == [[-1, -0.5], [0, 1]]


def test_a_position_that_rarely_moves_is_warned_of_unless_it_is_skipped():
    frame = ff.from_arrays({"v": np.stack([np.arange(500), np.arange(500) == 7], 1)})
    with pytest.warns(ff.FeedframeWarning, match=r"'v\[1\]' is 0.0 at both quantiles"):
        assert not frame.assign(Fitted.fit(frame, v=quantile_scale("v"))).collect()["v"][:, 1].any()
    assert frame.assign(Fitted.fit(frame, v=quantile_scale("v", skip=1))).collect()["v"][:, 1].sum() == 1


@pytest.mark.parametrize("ordered", [False, True])
def test_quantiles_of_more_than_fits_are_within_the_stated_error(ordered):
    values = np.random.default_rng(2).standard_t(3, (500_000, 2)).astype("float32")
    values = np.sort(values, 0) if ordered else values
    found = Fitted.fit(ff.from_arrays({"v": values}), v=quantile_scale("v"), buffer="2MiB").statistics["v"]
    assert 0 < max(found["rank_error"]) < 0.003
    for key, share in (("low", 0.01), ("high", 0.99)):
        assert (abs((values < found[key]).mean(0) - share) <= found["rank_error"]).all()


def test_the_file_is_plain_and_has_the_version_that_it_needs(tmp_path):
    frame = ff.from_arrays({"v": [[0.0, 0], [4, 1]]})
    fitted = Fitted.fit(frame, v=quantile_scale("v", 0, 1, skip=-1))
    fitted.save(tmp_path / "a")
    content = json.loads((tmp_path / "a").read_text())
    assert content["version"] == 3 and content["statistics"]["v"]["high"] == [4, None]
    assert Fitted.load(tmp_path / "a") == fitted == pickle.loads(pickle.dumps(fitted))
    twice = Fitted.fit(frame, v=standardize(fitted["v"]))
    assert frame.assign(twice).collect()["v"].tolist() == [[-1, -1], [1, 1]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: quantile_scale("action", 1, 99), "from 0 to 1"),
        (lambda: quantile_scale("action", skip=[True] * 6 + [False]), "not a mask"),
        (lambda: quantile_scale("action", skip=[0] * 6 + [1]), "not a mask"),
        (lambda: Fitted.fit(TRAIN, y=quantile_scale("action", skip=7)), "skip, for column 'action'"),
        (lambda: Fitted.fit(TRAIN, y=quantile_scale("action", skip=range(7))), "every position"),
        (lambda: Fitted.fit(TRAIN, y=standardize("action", skip=0, per_position=False)), "per_position=True"),
        (lambda: Fitted.fit(TRAIN, y=fill("action", per_position=True)).invert("y", "x"), "no inverse"),
        (lambda: Fitted.fit(TRAIN, y=standardize("action")).apply("z", "x"), "No step is called 'z'"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises(ff.SchemaError, match=message):
        call()


def test_random_draws_decide_no_statistics():
    plain = ff.from_arrays({"x": [1.0, 2, 3, 4], "_label": [0, 1, 0, 1], "_pivot": [1.0, 2, 3, 4]})
    noisy, pivots = plain.assign(_pivot=ff.col("_pivot") + ff.random("noise")), ff.pivots.Pivots.fit(plain)
    for call in (
        lambda: Fitted.fit(noisy, y=standardize("_pivot")),
        lambda: Fitted.fit(plain, y=quantile_scale(ff.col("x") * ff.random("noise"))),
        lambda: ff.pivots.Pivots.fit(noisy),
        lambda: pivots.prepare(noisy),
        lambda: pivots.prepare(plain.assign(_label=ff.random("label") < 0.5), marginal_class=0),
    ):
        with pytest.raises(ff.SchemaError, match="random"):
            call()
    assert Fitted.fit(noisy, y=standardize("x")) == Fitted.fit(plain, y=standardize("x"))
    assert pivots.prepare(plain.assign(x=ff.random("noise"))).count() == 4
