"""Writing to moto's S3, a real FTP server and memory: a reader gets the old output, the new one, or a refusal."""

import json
import signal
import subprocess
import sys
import threading
import tracemalloc
import uuid
from contextlib import suppress
from pathlib import Path

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from test_cli import run  # noqa: F401
from test_remote import s3  # noqa: F401

import feedframe as ff
from feedframe.dna import DNARecordsReader, DNARecordsWriter
from feedframe.io import remote
from feedframe.writers.remote import RemotePath

MARKER = "FEEDFRAME-UNFINISHED"


class Folder:
    """An empty one, in some store."""

    def __init__(self, url, options):
        self.url, self.options, self.given = url, options, {"storage_options": options}
        self.fs, self.inner = fsspec.core.url_to_fs(url, **options, skip_instance_cache=True)

    def files(self):
        self.fs.invalidate_cache()
        return {name.removeprefix(f"{self.inner}/"): self.fs.cat_file(name) for name in self.fs.find(self.inner)}

    def write(self, frame, name="out", kind="parquet", **options):
        getattr(frame, f"write_{kind}")(f"{self.url}/{name}", **self.given, **options)

    def read(self, name="out", kind="parquet"):
        paths = [f"{self.url}/{each}" for each in ([name] if isinstance(name, str) else name)]
        return getattr(ff, f"read_{kind}")(paths, **self.given).collect()["n"].tolist()


def numbers(start, stop):
    return ff.from_arrays({"n": np.arange(start, stop)})


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(remote, "_PAUSES", (0, 0))


@pytest.fixture
def bucket(s3):  # noqa: F811
    return Folder(f"s3://bucket/{uuid.uuid4().hex[:8]}", s3[1])


@pytest.fixture
def memory():
    return Folder(f"memory://{uuid.uuid4().hex[:8]}", {})


@pytest.fixture
def ftp(tmp_path_factory):
    from pyftpdlib import authorizers, handlers, ioloop, servers

    class Handler(handlers.FTPHandler):
        authorizer = authorizers.DummyAuthorizer()
        authorizer.add_user("ann", "dummy", str(tmp_path_factory.mktemp("ftp")), perm="elradfmw")

    server, done = servers.FTPServer(("127.0.0.1", 0), Handler, ioloop.IOLoop()), threading.Event()

    def serve():
        while not done.is_set():
            server.ioloop.loop(0.01, blocking=False)
        server.close_all()

    (thread := threading.Thread(target=serve)).start()
    yield Folder(f"ftp://ann:dummy@127.0.0.1:{server.address[1]}/team", {"block_size": 1 << 16})
    done.set()
    thread.join()


@pytest.fixture(params=["bucket", "ftp", "memory"])
def folder(request):
    return request.getfixturevalue(request.param)


def test_a_store_gets_the_bytes_that_a_disk_gets(folder, tmp_path):
    frame = numbers(0, 100_000)
    for name, kind, options in [
        ("a.tfrecord", "tfrecord", {}),
        ("a.parquet", "parquet", {}),
        ("deep/b", "tfrecord", {"shards": 2, "compression": "gzip"}),
        ("c [1]", "parquet", {"shards": 3}),
    ]:
        folder.write(frame, name, kind, **options)
        getattr(frame, f"write_{kind}")(tmp_path / name, **options)
    assert folder.files() == files_in(tmp_path)


@pytest.mark.parametrize("shards", [None, 3])
def test_a_frame_replaces_its_own_files_only_when_asked(folder, shards):
    folder.write(numbers(0, 9), shards=shards)
    with pytest.raises(FileExistsError, match="overwrite=True") as refusal:
        folder.write(numbers(0, 1), shards=shards)
    assert "dummy" not in str(refusal.value)
    with pytest.raises(FileExistsError, match=r"not a file|is a file"):
        folder.write(numbers(0, 1), shards=None if shards else 2, overwrite=True)
    folder.write(ff.read_parquet(f"{folder.url}/out", **folder.given).limit(4), shards=shards and 2, overwrite=True)
    assert folder.read() == [0, 1, 2, 3] and len(folder.files()) == (2 if shards else 1)


@pytest.mark.parametrize("theirs", [".env", "part-0.csv", "part-0.parquet/notes.txt"])
def test_nothing_else_is_deleted(bucket, theirs):
    bucket.write(numbers(0, 4), shards=2)
    bucket.fs.pipe(
        {f"{bucket.inner}/{name}": b"?" for name in (f"out/{theirs}", "out2/part-0.parquet", "out/_SUCCESS")}
    )
    with pytest.raises(FileExistsError, match="also holds"):
        bucket.write(numbers(0, 1), shards=1, overwrite=True)
    bucket.fs.rm_file(f"{bucket.inner}/out/{theirs}")
    bucket.write(numbers(0, 1), shards=1, overwrite=True)
    assert sorted(bucket.files()) == ["out/part-00000-of-00001.parquet", "out2/part-0.parquet"]


@pytest.mark.parametrize(("kind", "shards"), [("tfrecord", None), ("parquet", 4)])
def test_an_exception_leaves_the_old_output_and_nothing_else(folder, kind, shards):
    folder.write(numbers(0, 4), kind=kind, shards=shards)
    before, frame = folder.files(), numbers(0, 300_000).select(n=(ff.col("n") // 2000).cast("int8"))
    with pytest.raises(ff.DataError, match="does not fit int8"):
        folder.write(frame, kind=kind, shards=shards, overwrite=True)
    assert folder.files() == before


@pytest.fixture
def small_parts(bucket):
    return Folder(bucket.url, bucket.options | {"default_block_size": 5 << 20})


def test_a_part_that_fails_aborts_the_upload(small_parts, monkeypatch):
    real = type(small_parts.fs)._call_s3

    async def failing(self, method, *arguments, **options):
        if method == "upload_part" and options["PartNumber"] == 2:
            raise ConnectionResetError("the link broke")
        return await real(self, method, *arguments, **options)

    monkeypatch.setattr(type(small_parts.fs), "_call_s3", failing)
    monkeypatch.setattr(type(small_parts.fs), "call_s3", fsspec.asyn.sync_wrapper(failing))
    frame = ff.from_arrays({"n": np.zeros((4000, 1000), np.float32)})
    with pytest.raises(OSError, match="as it was: the link broke"):
        small_parts.write(frame, kind="tfrecord")
    assert not small_parts.files()
    uploads = small_parts.fs.list_multipart_uploads("bucket")
    assert not [each for each in uploads if f"bucket/{each['Key']}".startswith(small_parts.inner)]


KILLED = """
import json, os, sys, numpy as np, s3fs, feedframe as ff
url, options, method, count, shards = json.loads(sys.argv[1])
real, seen = s3fs.S3FileSystem._call_s3, []
async def call(self, name, *arguments, **named):
    answer = await real(self, name, *arguments, **named)
    seen.append(name)
    return os.kill(os.getpid(), 9) if seen.count(method) == count else answer
s3fs.S3FileSystem._call_s3, s3fs.S3FileSystem.call_s3 = call, s3fs.core.sync_wrapper(call)
frame = ff.from_arrays({"n": np.arange(100, 110 if shards else 1_000_000)})
frame.write_tfrecord(url, shards=shards, overwrite=True, storage_options=options)
"""


def kill(folder, method, count, shards):
    """After that many such requests."""
    plan = json.dumps([f"{folder.url}/out", folder.options, method, count, shards])
    assert subprocess.run([sys.executable, "-c", KILLED, plan], timeout=120).returncode == -signal.SIGKILL


@pytest.mark.parametrize(("method", "shards"), [("upload_part", None), ("put_object", 3)])
def test_sigkill_among_the_rows_leaves_the_old_output(small_parts, method, shards):
    small_parts.write(numbers(0, 4), kind="tfrecord", shards=shards)
    kill(small_parts, method, 2, shards)
    assert small_parts.read("out", "tfrecord") == small_parts.read("", "tfrecord") == [0, 1, 2, 3]


def test_sigkill_while_files_are_put_in_place_is_refused_however_they_are_named(bucket, tmp_path):
    bucket.write(numbers(0, 4), kind="tfrecord", shards=3)
    kill(bucket, "copy_object", 1, 3)
    shards = [f"out/part-0000{number}-of-00003.tfrecord" for number in range(3)]
    patterns = ["out", "out/", "", "out/*", "out/*.tfrecord", "*/part-*", "**/*.tfrecord", "{out,other}"]
    for name in [*patterns, "out/part-0000{0..2}-of-00003.tfrecord", "out/part@3.tfrecord", shards, shards[0]]:
        with pytest.raises(ff.DataError, match=r"out is unfinished.*overwrite=True"):
            bucket.read(name, "tfrecord")
    bucket.fs.get(f"{bucket.inner}/out", str(tmp_path / "copy"), recursive=True)
    for path in (tmp_path / "copy", tmp_path / "copy/*.tfrecord", f"simplecache::{bucket.url}/out/*.tfrecord"):
        with pytest.raises(ff.DataError, match="is unfinished"):
            ff.read_tfrecord(path, storage_options={"s3": bucket.options})
    bucket.write(numbers(7, 9), kind="tfrecord", shards=2, overwrite=True)
    assert bucket.read("out/*.tfrecord", "tfrecord") == [7, 8]


def watch(monkeypatch, look):
    """What `look` finds after each change to a store, which is what a kill at that moment would leave."""
    seen = []

    def then_look(real):
        def change(*arguments):
            real(*arguments)
            try:
                found = look()
            except ff.DataError as error:
                assert "is unfinished" in str(error)
                found = "refused"
            seen.extend([found] * (seen[-1:] != [found]))

        return change

    for name in ("write_text", "unlink", "put_at"):
        monkeypatch.setattr(RemotePath, name, then_look(getattr(RemotePath, name)))
    return seen


@pytest.mark.parametrize("store", ["ftp", "memory"])
@pytest.mark.parametrize(("pattern", "shards"), [("out", 2), ("out/*.parquet", 3)])
def test_no_moment_shows_a_mix(request, monkeypatch, store, pattern, shards):
    (folder := request.getfixturevalue(store)).write(numbers(0, 3), shards=3)
    seen = watch(monkeypatch, lambda: folder.read(pattern))
    folder.write(numbers(5, 8), shards=shards, overwrite=True)
    assert seen == ["refused", [5, 6, 7]]


def test_a_failure_while_files_are_put_in_place_keeps_the_new_ones(memory, monkeypatch):
    memory.write(numbers(0, 3), shards=3)
    real = type(memory.fs).cp_file
    monkeypatch.setattr(type(memory.fs), "cp_file", lambda fs, a, b: 1 / 0 if "00002" in b else real(fs, a, b))
    with pytest.raises(OSError, match=r"may be unfinished, with the new files in \S+partial"):
        memory.write(numbers(5, 8), shards=3, overwrite=True)
    files = memory.files()
    [draft] = {name.partition("/")[0] for name in files} - {"out"}
    assert draft in files[f"out/{MARKER}"].decode() and memory.read(draft) == [5, 6, 7]
    with pytest.raises(pa.ArrowInvalid, match=MARKER):
        pq.read_table(f"{memory.inner}/out", filesystem=memory.fs)


def test_two_writers_at_once_leave_no_mix_to_be_read(memory, monkeypatch):
    real, rivals = RemotePath.put_at, [numbers(10, 12)]

    def put_at(*arguments):
        real(*arguments)
        if rivals:
            memory.write(rivals.pop(), shards=2, overwrite=True)

    monkeypatch.setattr(RemotePath, "put_at", put_at)
    with pytest.raises(OSError, match="another write"):
        memory.write(numbers(0, 2), shards=2)
    with pytest.raises(ff.DataError, match="is unfinished"):
        memory.read()


def test_a_large_file_streams(tmp_path):
    frame = ff.from_arrays({"n": np.broadcast_to(np.float32(1), (80_000, 1000))})
    tracemalloc.start()
    try:
        frame.write_tfrecord(f"local://{tmp_path}/a")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < (tmp_path / "a").stat().st_size / 2
    (tmp_path / "a").unlink()


@pytest.mark.parametrize(
    ("url", "reason"),
    [
        ("http://127.0.0.1:1/a", "then upload"),
        ("zip://a", "then upload"),
        ("zip://a::memory://a.zip", "chain"),
        ("s3://bucket/", "top of its store"),
        ("memory://a/*.parquet", "pattern"),
    ],
)
def test_what_cannot_be_written_safely_is_refused(url, reason):
    with pytest.raises(ff.SchemaError, match=reason):
        numbers(0, 1).write_parquet(url)


def test_no_bucket_is_made(bucket):
    with pytest.raises(OSError, match=r"could not be written.*bucket does not exist"):
        numbers(0, 1).write_parquet("s3://mistyped/a", shards=2, **bucket.given)
    assert not bucket.fs.exists("mistyped")


def test_what_is_saved_is_loaded(bucket, example_files):
    frame = ff.read_csv("houses.csv")
    fitted, pivots = (
        ff.fit.Fitted.fit(frame, x=ff.fit.standardize("area")),
        ff.pivots.Pivots.fit(ff.read_hdf("events.h5")),
    )
    for saved in (fitted, pivots, frame.select(large=ff.col("area") > 100).transform()):
        saved.save("first.json", overwrite=True)
        saved.save(f"{bucket.url}/a.json", overwrite=True, **bucket.given)
        type(saved).load(f"{bucket.url}/a.json", **bucket.given).save("second.json", overwrite=True)
        assert bucket.files() == {"a.json": Path("first.json").read_bytes()}
        assert Path("second.json").read_bytes() == Path("first.json").read_bytes()
    with pytest.raises(ff.DataError, match="no such file"):
        ff.Transform.load(f"{bucket.url}/b.json", **bucket.given)


def test_convert(bucket, run, tmp_path):  # noqa: F811
    bucket.write(numbers(0, 50), "in.parquet")
    reading, writing = ["-o", f"storage_options={bucket.options}"], ["--storage-options", json.dumps(bucket.options)]
    flags = ["--to", "tfrecord", "--shuffle", "--split-by", "n", "--shards", 2]
    run("convert", f"{bucket.url}/in.parquet", f"{bucket.url}/split", *flags, *reading)
    run("convert", f"{bucket.url}/in.parquet", "disk/split", *flags, *reading)
    numbers(0, 50).write_parquet("disk/in.parquet")
    run("convert", "disk/in.parquet", "disk/one.tfrecord", "--shuffle")
    run("convert", "disk/in.parquet", f"{bucket.url}/one.tfrecord", "--shuffle", *writing)
    assert bucket.files() == files_in(tmp_path / "disk")


def test_convert_gives_a_password_only_to_the_server_that_it_is_for(ftp, run):  # noqa: F811
    ftp.write(numbers(0, 5), "in.parquet")
    url, login = ftp.url.replace("ann:dummy@", ""), ["-o", "storage_options={'username': 'ann', 'password': 'dummy'}"]
    run("convert", f"{url}/in.parquet", f"{url}/same.parquet", *login)
    run("convert", f"{url}/in.parquet", f"{url.replace('127.0.0.1', 'localhost')}/other.parquet", *login, status=1)
    assert sorted(ftp.files()) == ["in.parquet", "same.parquet"]


@pytest.mark.parametrize("folder", ["ftp", "memory"], indirect=True)
def test_dnarecords(folder, example_files):
    writer, url = DNARecordsWriter("calls.vcf"), f"{folder.url}/cohort"
    writer.write(url, variant_wise=True, **folder.given)
    writer.write(url, write_mode="ignore", **folder.given)
    assert DNARecordsReader(url, **folder.given).variant_wise().count() == 3
    for output in (url, "disk/cohort"):
        writer.write(output, parquet_format=True, write_mode="overwrite", **folder.given)
    assert folder.files() == files_in("disk")


def test_no_moment_shows_a_part_of_dnarecords(memory, example_files, monkeypatch):
    writer, url = DNARecordsWriter("calls.vcf", block_size=1), f"{memory.url}/cohort"
    writer.write(url, variant_wise=True)

    def look():
        counts = set()
        for count in (
            lambda: DNARecordsReader(url).variant_wise().count(),
            lambda: ff.read_tfrecord(f"{url}/data/vwrec").count(),
        ):
            with suppress(ff.DataError):
                counts.add(count())
        return counts

    seen = watch(monkeypatch, look)
    writer.write(url, variant_wise=True, af_threshold=0.2, write_mode="overwrite")
    assert seen == [{3}, set(), {2}]
    memory.fs.pipe(f"{memory.inner}/cohort/{MARKER}", b"")
    with pytest.raises(ff.DataError, match="is unfinished"):
        writer.write(url, write_mode="ignore")


def test_spark_overwrites_appends_and_fails_cleanly(spark, bucket):
    def write(rows, mode):
        writer = rows.write.format("tfrecord").option("storageOptions", json.dumps(bucket.options))
        writer.mode(mode).save(f"{bucket.url}/out")

    bucket.write(numbers(50, 53), shards=3)
    write(spark.range(0, 4, 1, 2).toDF("n"), "overwrite")
    write(spark.range(4, 6, 1, 1).toDF("n"), "append")
    before = bucket.files()
    assert sorted(bucket.read(kind="tfrecord")) == list(range(6)) and len(before) == 4 and "out/_SUCCESS" in before
    with pytest.raises(Exception, match="would be rounded"):
        write(spark.range(0, 2, 1, 1).selectExpr("id / 10 as n"), "overwrite")
    assert bucket.files() == before
    reader = spark.read.format("tfrecord").option("storageOptions", json.dumps(bucket.options))
    assert sorted(row.n for row in reader.load(f"{bucket.url}/out").collect()) == list(range(6))


def test_dnarecords_on_spark(spark, bucket, example_files, tmp_path):
    with pytest.raises(ff.SchemaError, match="staging="):
        DNARecordsWriter("calls.vcf").write(f"{bucket.url}/cohort", spark=spark, **bucket.given)
    writer = DNARecordsWriter(Path("calls.vcf").absolute(), staging=tmp_path / "staging")
    with pytest.raises(ff.SchemaError, match="cannot reach"):
        writer.write("memory://a/cohort", spark=spark)
    writer.write(f"{bucket.url}/cohort", spark=spark, **bucket.given)
    writer.write("disk/cohort")
    assert bucket.files() == files_in("disk")
