import errno
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest
import scipy.sparse
from scripts import run_code

import feedframe as ff

COLUMNS = {
    "n": [-(2**63), None, 2**63 - 1],
    "f": np.array([0.1, np.inf, -0.0], "f4"),
    "m": np.arange(12, dtype="u1").reshape(3, 2, 2),
    "v": [[1.5, 2.5], None, [0.5, 1]],
    "s": ["é", "", None],
    "t": [True, False, True],
    "r": [[b"a\0", b"x" * 300], [], None],
}
both_writers = pytest.mark.parametrize("kind", ["tfrecord", "parquet"])


def values_of(feature):
    return list(getattr(feature, feature.WhichOneof("kind")).value)


@pytest.mark.parametrize("compression", [None, "gzip", "zlib"])
def test_tensorflow_reads_what_we_write(tf, tmp_path, compression):
    ff.from_arrays(COLUMNS).write_tfrecord(tmp_path / "a", compression=compression)
    records = tf.data.TFRecordDataset(str(tmp_path / "a"), (compression or "").upper()).batch(3).get_single_element()
    rows = [
        {k: values_of(v) for k, v in tf.train.Example.FromString(r).features.feature.items()} for r in records.numpy()
    ]
    assert rows == [
        {
            "n": [-(2**63)],
            "f": [np.float32(0.1)],
            "m": [0, 1, 2, 3],
            "v": [1.5, 2.5],
            "s": ["é".encode()],
            "t": [1],
            "r": COLUMNS["r"][0],
        },
        {"f": [np.inf], "m": [4, 5, 6, 7], "s": [b""], "t": [0], "r": []},
        {"n": [2**63 - 1], "f": [0], "m": [8, 9, 10, 11], "v": [0.5, 1], "t": [1]},
    ]
    parsed = tf.io.parse_example(
        records, {"m": tf.io.FixedLenFeature((2, 2), tf.int64), "r": tf.io.RaggedFeature(tf.string)}
    )
    assert (parsed["m"].numpy() == COLUMNS["m"]).all() and parsed["r"].to_list() == [COLUMNS["r"][0], [], []]


def test_tensorflow_reads_our_sequences_sparse_vectors_and_raw_records(tf, tmp_path):
    nested, pairs, dense = (
        [[[1], [], [2, 300]], []],
        [np.ones((2, 2), "f4"), np.ones((0, 2), "f4")],
        np.eye(2, 5, 1, "f4"),
    )
    frame = ff.from_arrays({"k": [7, 8], "nested": nested, "pairs": pairs, "x": scipy.sparse.csr_array(dense)})
    frame.write_tfrecord(tmp_path / "a", record="sequence_example")
    context, lists, _ = tf.io.parse_sequence_example(
        records := tf.data.TFRecordDataset(str(tmp_path / "a")).batch(2).get_single_element(),
        {"k": tf.io.FixedLenFeature((), tf.int64)},
        {"nested": tf.io.RaggedFeature(tf.int64), "pairs": tf.io.RaggedFeature(tf.float32)},
    )
    assert (context["k"].numpy().tolist(), lists["nested"].to_list()) == ([7, 8], nested)
    assert lists["pairs"].to_list() == [pair.tolist() for pair in pairs]
    sparse = tf.io.parse_example(records, {"x": tf.io.SparseFeature("x_indices", "x_values", tf.float32, 5)})["x"]
    assert (tf.sparse.to_dense(sparse).numpy() == dense).all()
    ff.from_arrays([b"", b"abc"]).write_tfrecord(tmp_path / "b.gz", record="bytes")
    assert list(tf.data.TFRecordDataset(str(tmp_path / "b.gz"), "GZIP").as_numpy_iterator()) == [b"", b"abc"]


def test_parquet_keeps_every_type(tmp_path):
    more = {
        "x": scipy.sparse.eye_array(3, 9),
        "when": np.array([0, "NaT", 2], "M8[D]"),
        "rr": [[[1], None], [], [[None]]],
    }
    frame = ff.from_arrays(COLUMNS | more)
    frame.write_parquet(tmp_path / "a")
    assert ff.read_parquet(tmp_path).schema == frame.schema
    assert (
        ff.read_parquet(tmp_path).to_arrow().to_pylist()
        == pq.read_table(tmp_path / "a").to_pylist()
        == frame.to_arrow().to_pylist()
    )


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([0.5, 0.1], r'row 1, column .x.: 0.1 would be rounded.*cast\("float32"\)'),
        (np.array([1, 2**63], "u8"), r"row 1.*too large.*cast"),
        ([[1], [None, 2]], "row 1.*null within a list"),
        (np.zeros(2, "M8[s]"), r'cast\("int64"\)'),
        ([[[1]], []], "sequence_example"),
    ],
)
def test_what_tfrecord_cannot_hold_is_refused(tmp_path, values, message):
    with pytest.raises(ff.FeedframeError, match=message):
        ff.from_arrays({"x": values}).write_tfrecord(tmp_path / "a")
    assert not os.listdir(tmp_path)


def write(kind, rows, path, **options):
    getattr(ff.from_arrays({"n": np.arange(rows)}), f"write_{kind}")(path, **options)


def read(kind, path):
    return getattr(ff, f"read_{kind}")(path, schema={"n": "int64"}).collect()["n"].tolist()


@both_writers
@pytest.mark.parametrize("rows", [0, 2, 700_001])
def test_shards_hold_equal_parts_in_order(tmp_path, kind, rows):
    write(kind, rows, tmp_path, shards=3)
    assert sorted(os.listdir(tmp_path)) == [f"part-{n:05}-of-00003.{kind}" for n in range(3)]
    assert read(kind, tmp_path / f"part@3.{kind}") == list(range(rows))
    assert len(read(kind, tmp_path / f"part-00000-of-00003.{kind}")) == rows // 3


@both_writers
@pytest.mark.parametrize("shards", [None, 4])
def test_nothing_is_overwritten_unasked(tmp_path, kind, shards):
    write(kind, 5, path := tmp_path / "out", shards=shards)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        write(kind, 9, path, shards=shards)
    itself = getattr(ff, f"read_{kind}")(path).limit(3)
    getattr(itself, f"write_{kind}")(path, shards=shards and 2, overwrite=True)
    assert (read(kind, path), os.listdir(tmp_path)) == ([0, 1, 2], ["out"])
    with pytest.raises(FileExistsError, match="also holds 'out'"):
        write(kind, 9, tmp_path, shards=2, overwrite=True)


@both_writers
@pytest.mark.parametrize("shards", [None, 2])
def test_running_out_of_room_leaves_the_old_output_and_nothing_else(tmp_path, kind, shards):
    write(kind, 5, tmp_path / "out", shards=shards)
    code = f"""
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        try:
            ff.from_arrays(dict(n=np.arange(10**6))).write_{kind}(sys.argv[1], shards={shards}, overwrite=True)
        except ff.FeedframeError as error:
            print(error)
    """
    assert "could not be written, and is as it was" in run_code(code, tmp_path / "out")
    assert (read(kind, tmp_path / "out"), os.listdir(tmp_path)) == ([0, 1, 2, 3, 4], ["out"])


@both_writers
@pytest.mark.parametrize("shards", [None, 2])
def test_sigkill_during_a_write_leaves_the_old_output(tmp_path, kind, shards):
    write(kind, 5, tmp_path / "out", shards=shards)
    code = f"""
import os, sys, numpy as np, feedframe as ff
def die_late(batch):
    return os.kill(os.getpid(), 9) if batch["n"][0] > 4_000_000 else batch
frame = ff.from_arrays(dict(n=np.arange(5_000_000))).map_batches(die_late)
frame.write_{kind}(sys.argv[1], shards={shards}, overwrite=True)
"""
    assert subprocess.run([sys.executable, "-c", code, tmp_path / "out"]).returncode == -signal.SIGKILL
    assert read(kind, tmp_path / "out") == read(kind, tmp_path) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    "theirs", [".git/HEAD", ".env", "part-0.csv", "part-0.parquet/notes.txt", "_metadata/a", "part-1-mine.parquet"]
)
def test_a_folder_with_anything_else_in_it_is_never_replaced(tmp_path, theirs):
    write("parquet", 5, tmp_path, shards=2)
    (tmp_path / "_SUCCESS").touch(), (tmp_path / "._SUCCESS.crc").touch()
    write("tfrecord", 5, tmp_path, shards=2, overwrite=True)
    (tmp_path / theirs).parent.mkdir(exist_ok=True), (tmp_path / theirs).touch()
    with pytest.raises(FileExistsError, match="also holds"):
        write("parquet", 9, tmp_path, shards=2, overwrite=True)
    assert (tmp_path / theirs).exists()


def test_protobuf_reads_our_integers_of_every_size_under_keys_of_every_length(tf, tmp_path):
    numbers = [sign * (2**bits - step) for bits in range(63) for step in (0, 1) for sign in (1, -1)]
    columns = {"k" * length: numbers for length in (0, 1, 16, 17, 100, 101, 200)}
    ff.from_arrays(columns | {"list": [[n] * (n % 3) for n in numbers]}).write_tfrecord(tmp_path / "a")
    records = tf.data.TFRecordDataset(str(tmp_path / "a")).as_numpy_iterator()
    rows = [{k: values_of(v) for k, v in tf.train.Example.FromString(r).features.feature.items()} for r in records]
    assert rows == [dict.fromkeys(columns, [n]) | {"list": [n] * (n % 3)} for n in numbers]  # noqa: RUF024


def test_short_zlib_files_are_not_taken_for_text(tmp_path):
    ff.from_arrays({"n": np.arange(3000)}).write_tfrecord(tmp_path, shards=1000, compression="zlib")
    assert read("tfrecord", tmp_path) == list(range(3000))


@pytest.mark.parametrize("shards", [None, 2])
def test_what_is_replaced_keeps_its_permissions(tmp_path, shards):
    write("parquet", 5, path := tmp_path / "out", shards=shards)
    path.chmod(0o700)
    write("parquet", 5, path, shards=shards, overwrite=True)
    assert path.stat().st_mode & 0o777 == 0o700


def test_the_working_directory_is_not_replaced(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(FileExistsError, match="working directory"):
        write("parquet", 5, ".", shards=2)


@pytest.mark.parametrize("prefix", ["file:", "file://", "file://localhost"])
def test_a_file_url_is_that_place(tmp_path, prefix):
    write("parquet", 2, url := f"{prefix}{tmp_path}/a")
    assert read("parquet", tmp_path / "a") == read("parquet", url) == [0, 1]


@pytest.mark.parametrize("url", ["dbfs:/mnt/a", "s3:/bucket/a", "simplecache::s3://bucket/a"])
def test_no_folder_is_named_after_a_scheme(tmp_path, monkeypatch, url):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ff.SchemaError, match="'/dbfs/mnt/a'" if "dbfs" in url else "URL"):
        write("parquet", 2, url)
    assert not os.listdir()


def test_a_file_system_that_cannot_sync(tmp_path, monkeypatch):
    def refuse(_):
        raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(os, "fsync", refuse)
    write("parquet", 2, tmp_path / "out", shards=2)
    assert read("parquet", tmp_path / "out") == [0, 1]


@pytest.mark.parametrize("mount", ["-t tmpfs none", "--bind other"])
def test_a_mount_point_is_refused_before_the_work(tmp_path, mount):
    (tmp_path / "out").mkdir(), (tmp_path / "other").mkdir()
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c", f'mount {mount} out && exec "$@"', "sh"]
    if not shutil.which("unshare") or subprocess.run([*private, "true"], cwd=tmp_path).returncode:
        pytest.skip("This needs a mount namespace.")
    code = """
import feedframe as ff, pytest
frame = ff.from_arrays({"n": [1]})
with pytest.raises(FileExistsError, match="mount point.*out/data"):
    frame.map_batches(lambda _: 1 / 0, schema={"n": int}).write_parquet("out", shards=2)
frame.write_parquet("out/data", shards=2)
"""
    assert subprocess.run([*private, sys.executable, "-c", code], cwd=tmp_path).returncode == 0
