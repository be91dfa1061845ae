"""Arrow files from pyarrow, pandas, Polars and datasets, against Parquet and against Arrow's own reader."""

import datetime
import decimal
import json
import pickle
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from PIL import Image

import feedframe as ff
from feedframe.columns.parts import as_arrow
from feedframe.workers import Workers

pytestmark = [pytest.mark.filterwarnings("error::feedframe.FeedframeWarning", "ignore:Each batch draws on")]

ROWS = 150


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def column(make, type_=None):
    return pa.array([None if i % 7 == 3 else make(i) for i in range(ROWS)], type_)


def text(i):
    return "é" * (i * 5 % 19) + str(i % 11)


def flat_columns():
    return {
        "id": np.arange(ROWS),
        "flag": column(lambda i: i % 3 == 0),
        "tiny": column(lambda i: i, pa.uint8()),
        "single": column(lambda i: i / 2, pa.float32()),
        "text": column(text),
        "large": column(text, pa.large_string()),
        "bytes": column(lambda i: b"\xff" * (i % 3)),
        "coded": column(text).dictionary_encode(),
        "day": column(lambda i: i, pa.date32()),
        "stamp": column(lambda i: i, pa.timestamp("us", "Europe/Paris")),
        "clock": column(lambda i: i, pa.time32("ms")),
    }


def every_type():
    turn = pa.struct([("role", pa.dictionary(pa.int8(), pa.string())), ("ids", pa.list_(pa.int16()))])
    return pa.table(
        flat_columns()
        | {
            "half": np.arange(ROWS, dtype="float16"),
            "span": column(lambda i: i, pa.duration("ns")),
            "price": column(lambda i: decimal.Decimal(i) / 4, pa.decimal128(9, 2)),
            "fixed": column(lambda i: b"%03d" % i, pa.binary(3)),
            "nothing": pa.nulls(ROWS),
            "empty": column(lambda i: []),
            "view": column(text, pa.string_view()),
            "words": column(lambda i: [text(i), None][: i % 3], pa.large_list(pa.string())),
            "flags": column(lambda i: [[True, False, None] * (i % 4)] * (i % 3)),
            "vector": column(lambda i: [i, None], pa.list_(pa.float32(), 2)),
            "matrix": pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(ROWS * 6).reshape(ROWS, 2, 3)),
            "point": column(lambda i: {"x": i, "more": {"name": text(i)}}),
            "turns": column(lambda i: [{"role": str(i % 2), "ids": [i] * (i % 3)}] * (i % 4), pa.list_(turn)),
            "tags": column(lambda i: [(text(i), i)] * (i % 2), pa.map_(pa.string(), pa.int32())),
        }
    )


def rows_of(frame):
    return frame.to_arrow().to_pylist()


def check(path, expected):
    """In order, and by scattered pieces, which a tiny buffer makes of any batch."""
    frame = pickle.loads(pickle.dumps(ff.read_arrow(path)))
    assert dict(frame.schema) == dict(expected.schema)
    assert rows_of(frame) == (rows := rows_of(expected))
    with Workers(1) as workers:
        source, names = frame._plan.source, frame.columns
        table = source.block_table(100, workers)
        blocks = np.flatnonzero(np.arange(len(table)) % 3 != 1)
        window = source.reader(100, names, workers)(blocks)
    taken = window.take(np.arange(window.count), names, None)
    found = pa.table({name: as_arrow(taken[name]) for name in names}).to_pylist()
    assert found == [rows[i] for block in blocks for i in range(*table.first_rows[block : block + 2])]


def write(path, table, new=pa.ipc.new_file, rows=None, **options):
    with new(path, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, rows)


@pytest.mark.parametrize("new", [pa.ipc.new_file, pa.ipc.new_stream])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"rows": 13},
        {"rows": 40, "compression": "lz4"},
        {"compression": "zstd"},
        {"use_legacy_format": True, "metadata_version": pa.ipc.MetadataVersion.V4},
    ],
    ids=str,
)
def test_every_type_is_as_in_parquet(new, options):
    pq.write_table(table := every_type(), "a.parquet")
    write("a.arrow", table, new, **options)
    check("a.arrow", ff.read_parquet("a.parquet"))


def test_types_that_parquet_lacks():
    starts = np.arange(ROWS, dtype="int32") * 7 % 100
    table = pa.table(
        {
            "either": pa.UnionArray.from_dense(pa.array([0] * ROWS, "int8"), pa.array(starts), [column(text)]),
            "runs": pa.RunEndEncodedArray.from_arrays([ROWS], pa.array(["a long text, in a view"], pa.string_view())),
            "overlapping": pa.ListViewArray.from_arrays(starts, starts % 5, column(text)),
            "views": column(lambda i: [text(i).encode()] * (i % 3), pa.list_(pa.binary_view())),
            "seconds": column(lambda i: i, pa.timestamp("s")),
            "coded": column(lambda i: i % 5).dictionary_encode("encode"),
        }
    )
    write("a", table)
    frame, expected = ff.read_arrow("a"), ff.from_arrow(table)
    assert dict(frame.schema) == dict(expected.schema)
    assert rows_of(frame.drop("either", "runs")) == rows_of(expected.drop("either", "runs"))
    write("b", table := table.drop(["either", "runs"]))
    check("b", ff.from_arrow(table))


@pytest.mark.filterwarnings("ignore:.*[Ff]eather.*deprecated")
@pytest.mark.parametrize("version", [1, 2])
def test_feather(version):
    pyarrow.feather.write_feather(table := pa.table(flat_columns()), "a", version=version)
    check("a", ff.from_arrow(table))
    pyarrow.feather.write_feather(table[:0], "b", version=version)
    assert ff.read_arrow("b").count() == 0 and ff.read_arrow("b").schema == ff.read_arrow("a").schema


def test_pandas_and_its_index():
    df = pd.DataFrame({"kind": pd.Categorical(["a", None, "b"]), "n": pd.array([1, None, 3]), "text": list("xyz")})
    df.to_feather("a")
    df.to_parquet("p")
    check("a", ff.read_parquet("p"))
    df.set_axis(pd.RangeIndex(10, 16, 2, name="key")).to_feather("b")
    with pytest.warns(ff.FeedframeWarning, match="index=True"):
        ff.read_arrow("b")
    assert ff.read_arrow("b", index=True).select("key").collect()["key"].tolist() == [10, 12, 14]


@pytest.mark.parametrize("method", ["write_ipc", "write_ipc_stream"])
@pytest.mark.parametrize("compression", ["uncompressed", "zstd"])
def test_polars(method, compression):
    def part(first):
        ids = range(first, first + ROWS)
        return pl.DataFrame(
            {
                "text": [None if i % 9 == 0 else text(i) * 40 for i in ids],
                "kind": pl.Series([f"kind {i // 20}" for i in ids], dtype=pl.Categorical),
                "level": pl.Series([None, "low", "high"] * 50, dtype=pl.Enum(["low", "high"])),
                "turns": [[{"say": text(i)}] * (i % 3) for i in ids],
                "vector": np.ones((ROWS, 2, 2)) * first,
                "day": datetime.date(2020, 1, 1),
                "none": None,
            }
        )

    df = pl.concat(
        [part(0), part(500).sample(fraction=1.0, shuffle=True, with_replacement=True, seed=0)], rechunk=False
    )
    getattr(df, method)("a", compression=compression)
    df.write_parquet("p")
    check("a", ff.read_parquet("p"))


@pytest.mark.parametrize(
    ("new", "words"),
    [(pa.ipc.new_file, ["a", "ab", "ab", "abcd"]), (pa.ipc.new_stream, ["a", "ab", "xy", "xyz", "", "b", "b"])],
)
def test_dictionaries_that_grow_or_are_replaced(new, words):
    arrays = [pa.array([*letters, None] * 9, pa.string()).dictionary_encode() for letters in words]
    table = pa.table({"a": pa.chunked_array(arrays), "b": pa.chunked_array(arrays)})
    write("a", table, new, emit_dictionary_deltas=True)
    check("a", ff.from_arrow(table))


def test_partitions_and_files_that_differ():
    table = pa.table({"x": [1, 2, 3], "year": [2023, 2024, 2024]})
    pyarrow.dataset.write_dataset(table, "t", format="ipc", partitioning=["year"], partitioning_flavor="hive")
    assert rows_of(ff.read_arrow("t")) == table.to_pylist()
    write("u", pa.table({"x": pa.array([4], "int8"), "y": ["a"]}))
    Path("v").touch()
    frame = ff.read_arrow(["t/year=2023/*", "u", "v"], schema={"x": "float32", "y": "str"})
    assert rows_of(frame) == [{"x": 1.0, "y": None}, {"x": 4.0, "y": "a"}]


def test_one_huge_batch_shuffles_well_and_uneven_rows_are_weighed():
    labels = np.repeat(np.arange(100), 2000)
    pl.DataFrame({"label": labels, "text": pl.Series(labels).cast(str) + " is the label of this row"}).write_ipc("p")
    write("a", pa.table({"label": labels}))
    for path in "ap":
        loader = ff.read_arrow(path).batches(64, shuffle=True, buffer="1MiB")
        assert np.mean([len(set(batch["label"])) for batch, _ in zip(loader, range(200))]) > 46
    write("b", pa.table({"x": [["a"]] * 5000 + [["b" * 5000] * 2] * 100}))
    with Workers(1) as workers:
        assert ff.read_arrow("b")._plan.source.block_table(1000, workers).rows[-99:].tolist() == [1] * 99


def test_the_first_rows_need_only_the_first_files_and_errors_name_their_place():
    for number in range(9):
        pl.DataFrame({"n": ["1", "2", "x" if number == 5 else "3"]}).write_ipc(f"{number}.arrow")
    frame = ff.read_arrow(".").with_index("row")
    assert frame.collect()["row"].tolist() == list(range(27))
    with pytest.raises(ff.DataError, match=r"5.arrow, row 2, column 'n'"):
        ff.read_arrow(".", schema={"n": "int64"}).collect()
    frame = ff.read_arrow(".")
    Path("8.arrow").unlink()
    assert frame.head(2).collect()["n"].tolist() == ["1", "2"]


@pytest.mark.parametrize("new", [pa.ipc.new_file, pa.ipc.new_stream])
def test_a_cut_file_is_never_just_shorter(new):
    write("a", pa.table({"x": range(6), "text": list("abcdef")}), new, rows=3)
    data = Path("a").read_bytes()
    for end in [*range(1, 12), *range(12, len(data), 4)]:
        Path("b").write_bytes(data[:end])
        with pytest.raises((ff.DataError, ff.FeedframeWarning), match=r"^b "):
            ff.read_arrow("b")
    Path("b").write_bytes(data * 2)
    if new is pa.ipc.new_stream:
        with pytest.raises(ff.DataError, match="other bytes follow its end"):
            ff.read_arrow("b")


@pytest.mark.parametrize("compression", [None, "lz4"])
def test_damage_gives_our_error_or_valid_arrays(compression):
    table = every_type().select(["view", "turns", "vector", "flags", "tags"])[:20]
    write("a", table, pa.ipc.new_stream, compression=compression)
    data, rng, refused = np.fromfile("a", np.uint8), np.random.default_rng(0), 0
    for _ in range(100):
        damaged = data.copy()
        damaged[rng.integers(len(data))] = rng.choice([1, 127, 128, 255])
        damaged.tofile("b")
        try:
            with warnings.catch_warnings(action="ignore"):
                ff.read_arrow("b").to_arrow().validate(full=True)
        except ff.FeedframeError:
            refused += 1
    assert 20 < refused < 100


def test_other_formats_and_bombs_are_refused(monkeypatch):
    pq.write_table(table := pa.table({"x": np.zeros(10_000)}), "p")
    write("a", table, pa.ipc.new_stream, compression="zstd")
    Path("c").write_text("FEA1,FEA2\n1,2\n")
    assert ff.read_csv("c").columns == ["FEA1", "FEA2"]
    monkeypatch.setenv("FEEDFRAME_MAX_RECORD_BYTES", "50000")
    for read, path, said in [
        (ff.read_arrow, "p", "Use read_parquet"),
        (ff.read_arrow, "c", "not an Arrow or Feather file"),
        (ff.read_parquet, "a", "Use read_arrow"),
        (ff.read_arrow, "a", "FEEDFRAME_MAX_RECORD_BYTES"),
    ]:
        with pytest.raises(ff.DataError, match=said):
            read(path)
    repeated = pa.DictionaryArray.from_arrays(np.zeros(101, "int8"), ["x" * 1000])
    write("d", pa.table({"x": pa.ListArray.from_arrays([0, 1, 101], repeated)}))
    with pytest.raises(ff.DataError, match=r"d: row 1, of 101,608 bytes.*FEEDFRAME_MAX_RECORD_BYTES"):
        ff.read_arrow("d").collect()


@pytest.fixture
def datasets(monkeypatch):
    for name in ("HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE", "HF_HUB_DISABLE_TELEMETRY"):
        monkeypatch.setenv(name, "1")
    import datasets

    return datasets


def test_a_saved_dataset(datasets):
    features = {
        "id": datasets.Value("int32"),
        "image": datasets.Image(),
        "label": datasets.ClassLabel(names=["cat", "dog"]),
        "grid": datasets.Array2D((2, 2), "float32"),
    }
    rows = [{"id": i, "image": Image.new("L", (2, 1), i), "label": i % 2, "grid": np.eye(2) * i} for i in range(30)]
    dataset = datasets.Dataset.from_list(rows, datasets.Features(features)).shuffle(seed=0)
    dataset.save_to_disk("d", num_shards=3)
    dataset.to_parquet("p")
    datasets.load_from_disk("d").map(lambda row: {"id": -1})
    assert any(Path("d").glob("cache-*.arrow"))
    check("d", ff.read_parquet("p"))
    assert ff.read_arrow("d/*.arrow").count() == ff.read_arrow(f"local://{Path.cwd()}/d/").count() == 30
    assert ff.read_arrow("d/cache-*.arrow").select("id").collect()["id"].tolist() == [-1] * 30
    pixels = ff.read_arrow("d").select(x=ff.col("image.bytes").decode_image((1, 2), "L")).collect()["x"]
    assert pixels.reshape(30, 2)[:, 0].tolist() == list(dataset["id"])

    state = json.loads(Path("d/state.json").read_text())
    Path("d/state.json").write_text(json.dumps(state | {"_data_files": state["_data_files"][::-1]}))
    assert ff.read_arrow("d").select("id").collect()["id"].tolist() == list(datasets.load_from_disk("d")["id"])
    Path("d/data-00001-of-00003.arrow").unlink()
    with pytest.raises(FileNotFoundError, match=r"d/data-00001-of-00003.arrow is missing"):
        ff.read_arrow("d")
    Path("d/state.json").write_text(json.dumps({"_data_files": [{"filename": "../p"}]}))
    with pytest.raises(ff.DataError, match="not a name in its folder"):
        ff.read_arrow("d")


def test_splits_and_the_cache_of_datasets(datasets):
    train, test = (datasets.Dataset.from_dict({"id": ids}) for ids in ([1, 2], [3]))
    datasets.DatasetDict(train=train, test=test).save_to_disk("d")
    datasets.DatasetDict(train=train).save_to_disk("one")
    with pytest.raises(ff.SchemaError, match=r"Read 'd/train' for one of them, or \['d/train', 'd/test'\] for all"):
        ff.read_arrow("d")
    assert ff.read_arrow(["d/{train,test}", "one"]).collect()["id"].tolist() == [1, 2, 3, 1, 2]
    cached = datasets.Dataset.from_generator(lambda: ({"id": i} for i in range(2500)), cache_dir="cache")
    cached.filter(lambda row: row["id"] % 2)
    assert ff.read_arrow("cache").to_arrow() == cached.data.table
