"""What users' programs and stored files depend on. The files in `released` are never rewritten, only added to."""

import json
from pathlib import Path

import numpy as np
import pytest
from sources import BUFFER, SOURCES, flat, ids_of

import feedframe as ff
from feedframe import col

RELEASED = Path(__file__).parent / "released"
pytestmark = pytest.mark.filterwarnings("ignore:Each batch draws on")


def orders(frame):
    """A few rows from all over two epochs, on one rank and on the second of three."""
    loaders = [
        frame.batches(50, shuffle=True, seed=7, buffer=BUFFER, epochs=2, shard=shard) for shard in (None, (1, 3))
    ]
    return [row for loader in loaders for row in flat(ids_of(loader))[::333]]


@pytest.mark.parametrize("kind", json.loads((RELEASED / "orders-1.json").read_text()))  # later sources are in `pins`
def test_the_order_for_a_seed(tmp_path, kind):
    assert orders(SOURCES[kind](tmp_path)(tmp_path)) == json.loads((RELEASED / "orders-1.json").read_text())[kind]


def saved_loader(name, **options):
    read = {"csv": ff.read_csv, "tfrecord": ff.read_tfrecord, "parquet": ff.read_parquet}.get(name)
    frame = (
        read(RELEASED / f"rows.{name}").select("id") if read else ff.from_arrays({"id": np.arange(60), "s": ["a"] * 60})
    )
    frame = frame.filter(~col("id").is_in([3, 4]) & (col("id") % 10 > 0)).assign(
        x=(col("id") + 1).log().cast("float32")
    )
    return (
        frame.split("id", 0.9, salt="s")[0]
        .with_index()
        .limit(45)
        .batches(4, shuffle=True, seed=3, buffer=4096, **options)
    )


@pytest.mark.parametrize("name", ["csv", "tfrecord", "parquet", "memory"])
def test_a_saved_state_resumes(name):
    saved = json.loads((RELEASED / "states-1.json").read_text())[name]
    loader = saved_loader(name)
    loader.load_state_dict(saved["state"])
    assert flat(ids_of(loader)) == saved["rest"]


def test_written_files_open_whole():
    stored = ff.read_parquet(RELEASED / "rows.parquet")
    assert stored.schema == {"id": ff.Dense("int64"), "v": ff.Sparse("float32", 70)}
    records = ff.read_tfrecord(RELEASED / "rows.tfrecord").select(v=ff.sparse("v_indices", "v_values", 70))
    for frame in (stored, records):
        assert (frame.collect()["v"].toarray() == np.eye(60, 70)).all()


def test_fitted_statistics_open_whole():
    frame = ff.from_arrays({"x": [1.0, None], "s": ["b", "z"], "_label": [0, 1], "_pivot": [0.0, 9.0]})
    result = frame.select(**ff.fit.Fitted.load(RELEASED / "fit-1.json")).to_arrow().to_pydict()
    assert result == {"z": [-1, None], "bin": [0, None], "id": [2, 0], "filled": [1, 2]}
    batch = ff.pivots.Pivots.load(RELEASED / "pivots-1.json").prepare(frame, seed=1).collect()
    assert (batch["features"].tolist(), batch["pivot_labels"].tolist()) == ([[1], [0]], [[0], [1]])
