"""Real servers on loopback: moto's S3, and HTTP that misbehaves on request."""

import gzip
import http.server
import io
import pickle
import re
import threading

import pytest
from PIL import Image
from sources import BUFFER, ROWS, SOURCES, flat, ids_of

import feedframe as ff

pytestmark = pytest.mark.filterwarnings("ignore:Each batch draws on")

READERS = {
    "tfrecord-mixed": ff.read_tfrecord,
    "csv": ff.read_csv,
    "parquet": ff.read_parquet,
    "parquet-large-groups": ff.read_parquet,
    "csv-zstd": ff.read_csv,
    "arrow-file": ff.read_arrow,
    "arrow-stream-compressed": ff.read_arrow,
    "raw": lambda path, **options: ff.read_raw(f"{path}/{{00..06}}.bin", ">i8", **options).rename({"value": "id"}),
    "webdataset-mixed": lambda path, **options: ff.read_webdataset(path, **options).rename({"cls": "id"}),
    "npz": ff.read_numpy,
    "hdf5-gzip": ff.read_hdf,
    "pandas-fixed": ff.read_hdf,
    "tfds": lambda folder, **options: ff.read_tfds(folder, "train", **options),
}


def epoch(frame):
    return ids_of(frame.select("id").batches(100, shuffle=True, buffer=5 * BUFFER))


@pytest.fixture(scope="module")
def s3():
    import s3fs
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    options = {"key": "dummy", "secret": "dummy", "endpoint_url": f"http://127.0.0.1:{server.get_host_and_port()[1]}"}
    store = s3fs.S3FileSystem(**options)
    store.mkdir("bucket")
    yield store, options
    store.invalidate_cache()
    store.rm("bucket", recursive=True)  # all of a process's moto servers have the same buckets
    server.stop()


@pytest.mark.parametrize("kind", READERS)
def test_s3_gives_the_batches_and_the_state_of_the_local_files(s3, tmp_path, kind):
    (store, options), read = s3, READERS[kind]
    SOURCES[kind](tmp_path)
    store.put(f"{tmp_path}/", f"bucket/{kind}/", recursive=True)
    local, remote = read(tmp_path), pickle.loads(pickle.dumps(read(f"s3://bucket/{kind}", storage_options=options)))
    assert epoch(remote) == epoch(local)
    assert remote.batches(1).state_dict() == local.batches(1).state_dict()


def test_s3_globs_images_and_changes(s3):
    store, options = s3
    Image.new("RGB", (3, 2), "red").save(png := io.BytesIO(), "PNG")
    store.pipe(
        {
            "bucket/pets/cat/1.png": png.getvalue(),
            "bucket/pets/dog/2.png": png.getvalue(),
            "bucket/t/a.csv": b"n\n1\n2\n",
        }
    )
    batch = ff.read_images("s3://bucket/pets/*/*.png", size=1, storage_options=options).collect()
    assert (batch["label"].tolist(), batch["image"].reshape(2, 3).tolist()) == (["cat", "dog"], [[255, 0, 0]] * 2)
    frame, files = (read("s3://bucket/t/a.csv", storage_options=options) for read in (ff.read_csv, ff.read_files))
    store.pipe("bucket/t/a.csv", b"n\n3\n4\n")
    with pytest.raises(ff.DataError, match="has changed"):
        frame.collect()
    with pytest.raises(ff.DataError, match="has changed"):
        files.collect()
    with pytest.raises(FileNotFoundError):
        ff.read_csv("s3://bucket/nothing/*", storage_options=options)


class Handler(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        path, server = self.server.folder / self.path.lstrip("/").partition("?")[0], self.server
        server.requests += 1
        fault = server.fault(server.requests)
        if not path.is_file() or fault == "busy":
            return self.send_error(503 if path.is_file() else 404)
        body = path.read_bytes()
        if wanted := fault != "no ranges" and re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            body = body[int(wanted[1]) : int(wanted[2]) + 1]
        self.send_response(206 if wanted else 200)
        if fault == "gzip" and "gzip" in self.headers.get("Accept-Encoding", ""):
            body = gzip.compress(body)
            self.send_header("Content-Encoding", "gzip")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: len(body) // 2] if fault == "drop" else body)

    def log_message(self, *_):
        pass


@pytest.fixture
def web(tmp_path):
    class Server(http.server.ThreadingHTTPServer):
        request_queue_size = 256

    with Server(("127.0.0.1", 0), Handler) as server:
        server.folder, server.requests, server.fault = tmp_path, 0, lambda number: None
        server.urls = lambda: [
            f"http://127.0.0.1:{server.server_port}/{path.name}" for path in sorted(tmp_path.iterdir())
        ]
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("kind", ["tfrecord-mixed", "parquet"])
def test_dropped_and_refused_requests_lose_and_repeat_nothing(web, tmp_path, kind):
    SOURCES[kind](tmp_path)
    web.fault = lambda number: {3: "drop", 9: "busy"}.get(number % 23)
    batches = epoch(READERS[kind](web.urls()))
    assert web.requests > 50
    assert batches == epoch(READERS[kind](tmp_path)) and sorted(flat(batches)) == list(range(ROWS))


@pytest.mark.parametrize(
    ("fault", "message"), [("drop", "cannot be read"), ("no ranges", "ignores requests for a range")]
)
def test_a_server_that_never_delivers_ends_in_an_error(web, tmp_path, fault, message):
    (tmp_path / "a.csv").write_text("n\n" + "1\n" * 1000)
    web.fault = lambda number: fault
    with pytest.raises(ff.DataError, match=message):
        ff.read_csv(web.urls())
    assert web.requests < 20


def test_a_server_that_compresses_its_answers(web, tmp_path):
    (tmp_path / "a.csv").write_text("n\n" + "1\n" * 1000)
    web.fault = lambda number: "gzip"
    assert ff.read_csv(web.urls()).count() == 1000


@pytest.mark.parametrize(("name", "fault"), [("a.csv", None), ("a.csv", "busy"), ("b.csv", None)])
def test_errors_leave_out_the_signature_of_a_url(web, tmp_path, name, fault):
    (tmp_path / "a.csv").write_text("n,m\n1,2\n1,2\n1\n")
    web.fault = lambda number: fault
    with pytest.raises(ff.FeedframeError, match=name) as error:
        ff.read_csv(f"http://127.0.0.1:{web.server_port}/{name}?signature=secret")
    assert "secret" not in str(error.value)
