import datetime
import os
import pickle

import h5py
import numpy as np
import pandas as pd
import pytest
from public_data import DATA, each_file, needs_data

import feedframe as ff
from feedframe.formats.hdf5.deflated import read_deflated
from feedframe.io.files import LocalFile

pytestmark = pytest.mark.filterwarnings("ignore::pandas.errors.PerformanceWarning", "ignore:.*missing floats")


def assert_same(frame, df):
    def plain(series):
        if isinstance(series.dtype, pd.DatetimeTZDtype):
            series = series.dt.tz_convert(None)
        return [None if pd.isna(value) else value for value in series]

    ours = frame.to_pandas()
    assert list(ours) == [str(name) for name in df]
    for name in df:
        assert plain(ours[str(name)]) == plain(df[name])
        assert df[name].dtype.kind not in "biuf" or ours[str(name)].dtype == df[name].dtype


@each_file("hdf5/h5py_*", "hdf5/pyfive_*", "hdf5/pytables_*", "hdf5/vaex_*")
def test_every_public_dataset_holds_what_h5py_reads(path):
    with h5py.File(path) as file:
        file.visit((names := []).append)
        datasets = {name: file[name][()] for name in names if isinstance(file[name], h5py.Dataset)}
    for key, array in datasets.items():
        expected = (
            {name: array[name] for name in array.dtype.names} if array.dtype.names else {key.split("/")[-1]: array}
        )
        assert repr({k: v.tolist() for k, v in ff.read_hdf(path, key).collect().items()}) == repr(
            {k: v.tolist() for k, v in expected.items()}
        )


@each_file("hdf5/generated/*")
def test_public_pandas_files(path):
    assert_same(ff.read_hdf(path), pd.read_csv(DATA / "csv/penguins.csv"))


@needs_data
def test_an_old_table_with_several_keys_and_levels_of_columns():
    path = DATA / "hdf5/nilmtk_energy.h5"
    with pytest.raises(ff.SchemaError, match=r"holds 3 tables.*'building1/elec/meter1', 'building1/elec/meter2'"):
        ff.read_hdf(path)
    batch = ff.read_hdf(path, "building1/elec/meter1", index=True).collect()
    with h5py.File(path) as file:
        stored, attributes = file["building1/elec/meter1/table"][()], dict(file["building1/elec/meter1/table"].attrs)
    assert batch.pop("index").view("i8").tolist() == stored["index"].tolist()
    assert len(batch) == 5
    for block in stored.dtype.names[1:]:
        for label, values in zip(pickle.loads(attributes[f"{block}_kind"]), stored[block].T):
            np.testing.assert_array_equal(batch[".".join(filter(None, label))], values, strict=True)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"complib": "blosc", "complevel": 5},
        {"format": "table"},
        {"format": "table", "data_columns": ["f", "s"], "complevel": 9},
    ],
)
def test_pandas_frames_hold_what_pandas_reads(tmp_path, options):
    dates = pd.to_datetime(["2020-01-01", None, "2021-06-01"])
    columns = {"n": [1, 2**53 + 1, 3], "f": [0.5, np.nan, 2.5], "g": np.float32([1, 2, 3]), "b": [True, False, True]}
    columns |= {"t": dates, "tz": dates.tz_localize("Asia/Tokyo"), "td": dates - dates[0], "m": [7, 8, 9]}
    columns |= {"s": ["é", None, "z"], "o": pd.array(["x", "", None], object), "p": ["a", "b", "c"]}
    if "format" in options:
        columns["word"] = ["nan", "b", "c"]  # also this layout's usual mark for a missing value
        columns["c"] = pd.Categorical(["u", None, "v"])
    elif options:
        del columns["t"], columns["tz"]  # pandas cannot compress these with PyTables 3.12
    path = tmp_path / "a.h5"
    pd.DataFrame(columns).to_hdf(path, key="df", **options)
    assert_same(ff.read_hdf(path), pd.read_hdf(path))
    indexed = pd.DataFrame(columns).set_index(["p", "m"])[["n"]]
    for key, data in {"indexed": indexed, "series": indexed["n"], "numbered": pd.DataFrame(np.eye(2))}.items():
        data.to_hdf(path, key=key, **{**options, "data_columns": None})
        assert_same(ff.read_hdf(path, key, index=True), pd.read_hdf(path, key).reset_index())


def test_an_empty_frame(tmp_path):
    pd.DataFrame({"n": [1], "s": ["a"]})[:0].to_hdf(tmp_path / "a.h5", key="df")
    assert ff.read_hdf(tmp_path).to_arrow().to_pydict() == {"n": [], "s": []}


class Trap:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_a_file_cannot_run_code(tmp_path):
    path, trap = tmp_path / "a.h5", Trap(tmp_path / "ran")
    pd.DataFrame({"n": [1], "o": [trap]}).to_hdf(path, key="fixed")
    pd.DataFrame({"n": [1]}).to_hdf(path, key="table", format="table")
    with h5py.File(path, "a") as file:
        file["table"].attrs["values_cols"] = np.bytes_(pickle.dumps(trap, 0))
    assert ff.read_hdf(path, "fixed").select("n").collect()["n"].tolist() == [1]
    with pytest.raises(ff.SchemaError, match=r"pickled objects \(posix.mkdir\)"):
        ff.read_hdf(path, "fixed").collect()
    with pytest.raises(ff.DataError, match="pickled objects"):
        ff.read_hdf(path, "table")
    assert not (tmp_path / "ran").exists()


def test_groups_lists_of_keys_and_variable_lengths(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file["train/x"], file["train/name"], file["test/x"] = np.eye(2), ["é", "b"], np.eye(3)
        file.create_dataset(
            "train/hits", data=np.array([np.arange(2), np.arange(0)], object), dtype=h5py.vlen_dtype("i8")
        )
        file.create_dataset("other", (2,), "u1", external=[(str(path), 0, 2)])
    assert ff.read_hdf(path, "train").to_arrow().to_pydict() == {
        "hits": [[0, 1], []],
        "name": ["é", "b"],
        "x": [[1, 0], [0, 1]],
    }
    assert ff.read_hdf(path, ["train/x", "train/name"]).columns == ["train/x", "train/name"]
    for key, message in [
        (["train/x", "test/x"], "not a set of datasets of one length"),
        ("nope", "'train'"),
        ("other", "other files"),
    ]:
        with pytest.raises(ff.FeedframeError, match=message):
            ff.read_hdf(path, key)


@pytest.mark.filterwarnings("ignore:Each batch draws on")
def test_a_shuffled_epoch_reads_each_chunk_once(tmp_path, monkeypatch):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file.create_dataset(
            "x", data=np.random.default_rng(0).random((50_000, 8)), chunks=(1000, 8), compression="gzip"
        )
    frame, sizes, read = ff.read_hdf(path), [], LocalFile.read_ranges
    monkeypatch.setattr(
        LocalFile, "read_ranges", lambda file, *ranges: (sizes.append(len(ranges[2])), read(file, *ranges))
    )
    assert sum(len(batch["x"]) for batch in frame.batches(100, shuffle=True, buffer="2MiB")) == 50_000
    assert 0.9 < sum(sizes) / path.stat().st_size < 1.1


@pytest.mark.parametrize(
    ("layout", "index"),
    [
        ("fixed", pd.Index([7, 9], name="No.")),
        ("table", pd.Index([7, 9], name="No.")),
        ("fixed", pd.Index([datetime.date(2020, 1, 1), datetime.date(1900, 2, 3)], name="day")),
        ("table", pd.date_range("2020", periods=2, tz="Europe/Oslo", name="when")),
    ],
)
def test_an_index_keeps_its_name_and_its_values(tmp_path, layout, index):
    pd.DataFrame({"a": [1, 2]}, index).to_hdf(tmp_path / "a.h5", key="df", format=layout)
    table = ff.read_hdf(tmp_path, index=True).to_arrow()
    assert table[index.name].to_pylist() == list(index.tz_convert(None) if index.name == "when" else index)


@pytest.mark.parametrize("layout", ["fixed", "table"])
def test_periods_are_not_taken_for_numbers(tmp_path, layout):
    pd.DataFrame({"a": [1]}, pd.period_range("2020", periods=1, freq="M")).to_hdf(
        tmp_path / "a", key="df", format=layout
    )
    with pytest.raises(ff.SchemaError, match="pandas periods"):
        ff.read_hdf(tmp_path, index=True).collect()


def test_a_soft_link_within_the_file_is_a_column(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["raw/y"], file["g/x"], file["outside"] = [3, 4], [1, 2], h5py.ExternalLink("other.h5", "/")
        file["g/y"], file["g/z"] = h5py.SoftLink("/raw/y"), h5py.SoftLink("/outside/z")
    assert ff.read_hdf(tmp_path, "g").to_arrow().to_pydict() == {"x": [1, 2], "y": [3, 4]}


@pytest.mark.parametrize("dtype", ["u1", ">i4", "f8", "i2,f4"])
@pytest.mark.parametrize("filters", [{}, {"shuffle": True}, {"fletcher32": True}])
def test_deflated_chunks_hold_what_h5py_reads_with_ragged_edges_and_unwritten_ones(tmp_path, dtype, filters):
    values = np.random.default_rng(0).integers(0, 200, (700, 50, 9)).astype(dtype)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for name, written in [("whole", 700), ("gappy", 300), ("blank", 0)]:
            dataset = file.create_dataset(name, values.shape, dtype, chunks=(130, 32, 5), compression=1, **filters)
            dataset[:written] = values[:written]
        expected = {name: file[name][()] for name in file}
        quick = read_deflated(file["whole"], [range(5, 140), range(600, 700)])
    assert quick is None if "fletcher32" in filters else np.array_equal(quick, values[np.r_[5:140, 600:700]])
    for key, array in expected.items():
        batches = list(ff.read_hdf(tmp_path / "a.h5", key).batches(64, buffer=4 << 20))
        for name, column in ({name: array[name] for name in array.dtype.names or ()} or {key: array}).items():
            assert np.array_equal(np.concatenate([batch[name] for batch in batches]), column)


def test_a_damaged_deflated_chunk_is_an_error(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        dataset = file.create_dataset("x", data=np.arange(50_000), chunks=(10_000,), compression=1)
        chunk = dataset.id.get_chunk_info(2)
    data = bytearray(path.read_bytes())
    data[chunk.byte_offset + chunk.size - 1] ^= 1  # its checksum
    path.write_bytes(data)
    with pytest.raises(ff.DataError, match="cannot be read"):
        ff.read_hdf(path).collect()


def test_bools_that_pytables_stores_as_bits_are_read_in_every_layout(tmp_path):
    import tables

    flags = np.random.default_rng(0).random((3000, 2)) < 0.5
    records = np.zeros(3000, [("n", "i4"), ("one", "?"), ("inner", [("two", "?", 2)])])
    records["n"], records["one"], records["inner"]["two"] = range(3000), flags[:, 0], flags
    with tables.open_file(tmp_path / "a.h5", "w") as file:
        file.create_array("/", "plain", flags)
        file.create_carray("/", "packed", obj=flags, filters=tables.Filters(1), chunkshape=(100, 2))
        file.create_table("/", "records", records)
    for key, name in {"plain": "plain", "packed": "packed", "records": "inner.two"}.items():
        batches = ff.read_hdf(tmp_path / "a.h5", key).batches(1000, shard=(1, 2))
        assert np.array_equal(np.concatenate([batch[name] for batch in batches]), flags[1500:])


def test_threads_read_deflated_chunks_while_others_close_the_file(tmp_path):
    values = np.random.default_rng(0).integers(0, 200, (700, 50, 9)).astype("f8")
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", data=values, chunks=(130, 32, 5), compression=1, shuffle=True)
    for _ in range(100):  # a race, which one pass seldom meets
        batches = ff.read_hdf(path).batches(64, buffer=4 << 20, threads=4)
        assert np.array_equal(np.concatenate([batch["x"] for batch in batches]), values)
