import numpy as np
import pandas as pd
import pytest

import feedframe as ff
from feedframe.pivots import Pivots

ROWS = 2000
RANDOM = np.random.default_rng(0)
MASS = np.sort(RANDOM.gamma(2, 35, ROWS))
DF = pd.DataFrame(
    {"a": MASS + 1, "b": RANDOM.normal(size=ROWS).astype("f4"), "_label": np.arange(ROWS) % 3 // 2, "_pivot": MASS}
)
DF["_tied"], DF["_name"] = np.arange(ROWS) % 5 // 3 * np.arange(ROWS), [f"e{n}" for n in range(ROWS)]
DF.loc[:3, "a"] = [np.nan, np.inf, -np.inf, 1e300]


@pytest.mark.parametrize("kind", ["hdf5", "parquet"])
def test_a_table_is_prepared_as_pandas_would(tmp_path, kind):
    DF.to_hdf(tmp_path / "a", key="df") if kind == "hdf5" else DF.to_parquet(tmp_path / "a")
    frame = ff.read_hdf(tmp_path / "a", "df") if kind == "hdf5" else ff.read_parquet(tmp_path / "a")
    Pivots.fit(frame, pivots=["_pivot", "_tied"]).save(tmp_path / "pivots.json")
    pivots = Pivots.load(tmp_path / "pivots.json")
    batch = pivots.prepare(frame).collect()
    assert pivots.feature_names == ["a", "b"] and batch["_name"].tolist() == DF["_name"].tolist()
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(batch["features"], np.nan_to_num(DF[["a", "b"]].to_numpy("f4")), strict=True)
    np.testing.assert_array_equal(batch["label"], DF["_label"].to_numpy("i4"), strict=True)
    np.testing.assert_array_equal(batch["pivots"], DF[["_pivot", "_tied"]].to_numpy("f4"), strict=True)
    bins = np.column_stack([pd.qcut(DF[name], 8, labels=False, duplicates="drop") for name in ("_pivot", "_tied")])
    np.testing.assert_array_equal(batch["pivot_labels"], bins.astype("i4"), strict=True)
    assert sorted(batch["pivots_marginal"].tolist()) == sorted(batch["pivots"].tolist())
    assert abs(np.corrcoef(batch["pivots_marginal"][:, 0], MASS)[0, 1]) < 0.08


def test_the_marginal_follows_its_seed_and_class_and_the_bins_the_training_frame():
    frame = ff.from_pandas(DF)
    pivots = Pivots.fit(frame.limit(1000))

    def marginal(**options):
        return pivots.prepare(frame, **options).collect()["pivots_marginal"][:, 0].tolist()

    assert marginal(seed=1) == marginal(seed=1) != marginal(seed=2)
    assert set(marginal(marginal_class=0)) == set(MASS[DF["_label"] == 0].astype("f4").tolist())
    assert pivots.prepare(frame.filter(ff.col("_pivot") > MASS[999])).collect()["pivot_labels"].tolist() == [[7]] * 1000


def test_the_label_and_pivots_never_become_features():
    assert Pivots.fit(ff.from_pandas(DF), auxiliary=["_name", "a"]).feature_names == ["b", "_tied"]
    with pytest.raises(ff.SchemaError, match=r"'_name' is Dense\('str'\).*auxiliary="):
        Pivots.fit(ff.from_pandas(DF), auxiliary=[])


def test_a_nan_pivot_names_its_row():
    broken = ff.from_pandas(DF.assign(_pivot=DF["_pivot"].where(DF.index != 7)))
    for attempt in (Pivots.fit, Pivots.fit(ff.from_pandas(DF)).prepare):
        with pytest.raises(ff.DataError, match="row 7: pivot '_pivot' is missing, NaN"):
            attempt(broken)


def test_vectors_and_sequences_from_tfrecord_with_two_loaders_live(tmp_path):
    data = RANDOM.normal(size=(100, 5)).astype("f4")
    tracks = [[float("nan"), float(n)][: n % 3] for n in range(100)]
    columns = {"data": data, "labels": (data[:, 0] > 0).astype("f4"), "meta": data[:, 1:3], "tracks": tracks}
    ff.from_arrays(columns).write_tfrecord(tmp_path / "a")
    frame = ff.read_tfrecord(tmp_path).with_index("_row")
    pivots = Pivots.fit(frame, pivots=["meta"], label="labels", bins=4)
    assert (pivots.feature_names[-1], pivots.pivot_names, pivots.sequence_names) == (
        "data[4]",
        ["meta[0]", "meta[1]"],
        ["tracks"],
    )
    prepared = pivots.prepare(frame)
    loaders = [
        prepared.batches(size, shuffle=True, epochs=epochs, pad={"tracks": 0}) for size, epochs in [(10, 1), (64, None)]
    ]
    for batch in (batch for pair in zip(*loaders) for batch in pair):
        rows = batch["_row"]
        assert (batch["features"] == data[rows]).all() and (batch["pivots"] == data[rows, 1:3]).all()
        assert (batch["tracks"].sum(axis=1) == rows * (rows % 3 == 2)).all() and (
            batch["tracks_length"] == rows % 3
        ).all()
    assert [loader.epoch for loader in loaders] == [1, 5]


def test_data_for_scoring_needs_no_label_and_no_pivots():
    frame = ff.from_pandas(DF[["a", "b", "_label", "_pivot"]])
    pivots = Pivots.fit(frame)
    whole, unlabelled = pivots.prepare(frame).collect(), pivots.prepare(frame.drop("_label")).collect()
    np.testing.assert_equal(unlabelled, {name: whole[name] for name in whole if name not in ("label", "_label")})
    np.testing.assert_equal(pivots.prepare(frame.select("a", "b")).collect(), {"features": whole["features"]})
    with pytest.raises(ff.SchemaError, match="no column '_label'"):
        pivots.prepare(frame.drop("_label"), marginal_class=0)
    with pytest.raises(ff.SchemaError, match="no column 'b'"):
        Pivots.fit(frame, ["b", "_pivot"]).prepare(frame.drop("b"))
