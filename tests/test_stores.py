"""Every store within reach gives a file's own bytes or an error: under threads, faults and changes."""

import hashlib
import http.server
import io
import json
import os
import pickle
import tarfile
import threading
import time
import warnings
import zipfile
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import fsspec
import numpy as np
import pytest
from scripts import run_code

import feedframe as ff
from feedframe.io import remote
from feedframe.io.files import TemporaryError
from feedframe.io.paths import find_files

pytestmark = pytest.mark.filterwarnings("ignore:Each batch draws on")


@pytest.fixture(autouse=True)
def private(tmp_path, monkeypatch, cache_folder):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(remote, "_PAUSES", (0, 0))


class Handler(http.server.BaseHTTPRequestHandler):
    """The working directory, as a web server and as the Hub's dataset `o/n`."""

    def send(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_GET(self):
        name = urlsplit(self.path).path.removeprefix("/datasets/o/n/resolve/main").lstrip("/")
        self.server.log.append(self.path)
        if name.startswith("api/"):
            return self.send(200, json.dumps(self.hub_answer(name)).encode())
        if self.server.troubles:
            return self.server.troubles.pop()(self)
        if os.path.isdir(name):
            return self.send(
                200, "".join(f'<a href="{e.name}{"/" * e.is_dir()}">' for e in Path(name).iterdir()).encode()
            )
        if not os.path.exists(name):
            return self.send(404)
        content = Path(name).read_bytes()
        tag = f'"{hashlib.sha1(content).hexdigest()}"'
        if "Range" not in self.headers:
            return self.send(200, content, ETag=tag)
        first, last = map(int, self.headers["Range"][6:].split("-"))
        if not (body := content[first : last + 1]):
            return self.send(416)
        self.server.sent += len(body)
        return self.send(206, body, ETag=tag, Content_Range=f"bytes {first}-{first + len(body) - 1}/{len(content)}")

    do_HEAD = do_POST = do_GET

    def hub_answer(self, name):
        entries = [{"type": "directory", "path": "data", "oid": "0"}] + [
            {"type": "file", "path": str(p), "size": p.stat().st_size, "oid": hashlib.sha1(p.read_bytes()).hexdigest()}
            for p in Path("data").iterdir()
        ]
        if "/paths-info/" in name:
            asked = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())["paths"]
            return [entry for entry in entries if entry["path"] in asked]
        return {"id": "o/n"} if "/tree/" not in name else entries[1:] if name.endswith("/data") else entries[:1]

    def log_message(self, *_):
        pass


@pytest.fixture
def web():
    class Server(http.server.ThreadingHTTPServer):
        request_queue_size = 256

    with Server(("127.0.0.1", 0), Handler) as server:
        server.url, server.troubles, server.log, server.sent = f"http://127.0.0.1:{server.server_port}", [], [], 0
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def ftp(tmp_path):
    from pyftpdlib import authorizers, handlers, ioloop, servers

    class Anonymous(handlers.FTPHandler):
        authorizer = authorizers.DummyAuthorizer()
        authorizer.add_anonymous(str(tmp_path))

    server, done = servers.FTPServer(("127.0.0.1", 0), Anonymous, ioloop.IOLoop()), threading.Event()

    def serve():
        while not done.is_set():
            server.ioloop.loop(0.01, blocking=False)
        server.close_all()

    (thread := threading.Thread(target=serve)).start()
    yield f"ftp://127.0.0.1:{server.address[1]}"
    done.set()
    thread.join()


def publish(files, version=1):
    """As a folder, in archives, and in memory."""
    os.makedirs("data", exist_ok=True)
    with tarfile.open("a.tar", "w") as tar, tarfile.open("a.tar.gz", "w:gz") as tgz:
        for name, content in files.items():
            Path("data", name).write_bytes(content)
            os.utime(f"data/{name}", (10**9 + version * 100,) * 2)
            fsspec.filesystem("memory").pipe(f"{os.getcwd()}/data/{name}", content)
            (member := tarfile.TarInfo(f"data/{name}")).size, member.mtime = len(content), 1
            tar.addfile(member, io.BytesIO(content))
            tgz.addfile(member, io.BytesIO(content))
    with zipfile.ZipFile("a.zip", "w") as archive:
        for name, content in files.items():
            archive.writestr(f"data/{name}", content)
    with zipfile.ZipFile("b.zip", "w") as archive:
        archive.write("a.tar")


URLS = [
    "file:{here}/data",
    "local://{here}/data",
    "memory://{here}/data",
    "{web}/data/",
    "{ftp}/data",
    "tar://data::a.tar",
    "tar://data/*.bin::a.tar.gz",
    "zip://data::a.zip",
    "tar://data::zip://a.tar::b.zip",
    "tar://data::{web}/a.tar",
    "zip://data::simplecache::{web}/a.zip",
    "simplecache::{web}/data/*.bin",
    "filecache::tar://data::a.tar",
    "blockcache::memory://{here}/data",
]


@pytest.fixture(params=URLS)
def url(request, tmp_path):
    servers = {name: request.getfixturevalue(name) for name in ("web", "ftp") if f"{{{name}}}" in request.param}
    return request.param.format(here=tmp_path, **{name: getattr(one, "url", one) for name, one in servers.items()})


def contents(frame):
    return frame.collect()["bytes"].tolist()


def test_threads_get_each_files_own_bytes(url):
    publish(files := {f"{number:02}.bin": b"%04d" % number * 5000 for number in range(24)})
    frame = pickle.loads(pickle.dumps(ff.read_files(url)))
    batches = list(frame.batches(6, shuffle=True, epochs=2, threads=4))
    rows = [(os.path.basename(path), data) for batch in batches for path, data in zip(batch["path"], batch["bytes"])]
    assert sorted(rows) == sorted([*files.items()] * 2)
    assert find_files(url)[3].read(19_990, 6).tobytes() == b"030003"


@pytest.mark.parametrize("size", [5, 20_000, 30_000])
def test_a_replaced_file_is_never_mixed_up_with_the_old_one(url, size):
    publish({"a.bin": b"o" * 20_000, "b.bin": bytes(20_000)})
    used, unused = ff.read_files(url).limit(1), ff.read_files(url).limit(1)
    assert used.filter(ff.col("bytes") == b"o" * 20_000).count() == 1
    publish({"a.bin": b"n" * size, "b.bin": bytes(20_000)}, version=2)
    try:  # what a copy or an archive's buffer holds is the frame's own version
        assert contents(unused) == [b"o" * 20_000] and "::" in url
    except ff.DataError as error:
        assert "has changed" in str(error)
    new = ff.read_files(url).limit(1)
    assert contents(new) == [b"n" * size] and new.filter(ff.col("bytes") == b"o" * 20_000).count() == 0


def test_members_of_a_tar_of_the_working_directory():
    publish({"a.bin": b"a"})
    with tarfile.open("dot.tar", "w") as archive:
        archive.add("data", ".")
    assert contents(ff.read_files("tar://**/*.bin::dot.tar")) == [b"a"]
    with pytest.raises(FileNotFoundError, match=r"archive 'none\.tar'"):
        ff.read_files("tar://*::none.tar")
    with pytest.raises(ff.DataError, match=r"in data/a\.bin cannot be read"):
        ff.read_files("zip://*::data/a.bin")


TROUBLES = {
    "short page": lambda request: request.send(200, b"Busy"),
    "page of the same size": lambda request: request.send(200, b"?" * 100),
    "long page": lambda request: request.send(200, b"Busy" * 100),
    "other range": lambda request: request.send(206, b"?" * 99, Content_Range="bytes 1-99/100"),
    "503": lambda request: request.send(503),
    "429": lambda request: request.send(429),
}


@pytest.mark.parametrize("trouble", TROUBLES)
@pytest.mark.parametrize("prefix", ["", "simplecache::"])
def test_a_busy_server_is_asked_again_and_its_failure_may_pass(web, trouble, prefix):
    publish({"a": bytes(range(100))})
    [file] = find_files(f"{prefix}{web.url}/data/a")
    web.troubles = [TROUBLES[trouble]] * 100
    with pytest.raises(TemporaryError):
        file.read()
    web.troubles = [TROUBLES[trouble]] * 2
    assert file.read().tolist() == list(range(100))


@pytest.mark.parametrize("status", [403, 404])
def test_a_refused_or_missing_file_is_no_passing_failure(web, status):
    publish({"a": b"a"})
    [file] = find_files(f"{web.url}/data/a")
    web.troubles = [lambda request: request.send(status)] * 100
    with pytest.raises(ff.DataError) as error:
        file.read()
    assert error.type is ff.DataError


@pytest.mark.parametrize("status", [403, 503])
def test_an_outage_during_a_filter_leaves_no_trace(web, status):
    publish({str(number): bytes([number % 2]) for number in range(6)})

    def odd():
        return ff.read_files(f"{web.url}/data/*", on_error="skip").filter(ff.col("bytes") == b"\1")

    during = odd()
    web.troubles = [lambda request: request.send(status)] * 1000
    with pytest.raises(TemporaryError) if status == 503 else warnings.catch_warnings(action="ignore"):
        during.count()
    web.troubles = []
    with warnings.catch_warnings(action="ignore"):
        assert [value for batch in during.batches(2) for value in batch["bytes"]] == [b"\1"] * 3
    assert odd().count() == 3


@pytest.mark.parametrize("store", ["web", "ftp"])
@pytest.mark.parametrize("pattern", ["", "**/*.bin"])
def test_a_folder_that_fails_to_be_listed_is_not_left_out(request, monkeypatch, store, pattern):
    publish({"a.bin": b"a"})
    os.mkdir("data/inner")
    Path("data/inner/b.bin").write_bytes(b"b")
    server = request.getfixturevalue(store)
    url, failures = f"{getattr(server, 'url', server)}/data/{pattern}", []
    kind, name = fsspec.get_filesystem_class(url.partition(":")[0]), "_ls" if store == "web" else "ls"
    real = getattr(kind, name)

    def failing(self, path, *arguments, **options):
        if "inner" in path and failures:
            raise failures.pop()
        return real(self, path, *arguments, **options)

    monkeypatch.setattr(kind, name, failing)
    failures += [ConnectionResetError()] * 2
    assert len(find_files(url)) == 2
    failures += [ConnectionResetError()] * 100
    with pytest.raises(TemporaryError):
        find_files(url)


def test_a_disks_failure_may_pass(monkeypatch):
    publish({"a": b"a"})
    [file] = find_files("data")
    monkeypatch.setattr("feedframe._native.read_ranges", lambda *_: (5, 0, 0, 0))
    with pytest.raises(TemporaryError, match="Input/output"):
        file.read()


def test_a_request_that_was_left_behind_keeps_its_handle_to_itself(monkeypatch):
    wake, woke, stalls = threading.Event(), threading.Event(), [True]

    class Stalling(fsspec.AbstractFileSystem):
        protocol = "stalling"

        def info(self, path, **_):
            return {"name": path, "size": 1, "type": "file"}

        def cat_file(self, path, *_, **__):
            if stalls and stalls.pop():
                wake.wait()
                self.position = path
                return woke.set()
            self.position = path
            if path == "b":
                wake.set(), woke.wait()
            time.sleep(0.01)
            return self.position.encode()

    fsspec.register_implementation("stalling", Stalling, clobber=True)
    files = find_files(["stalling://a", "stalling://b"])
    monkeypatch.setattr(remote, "_REQUEST_SECONDS", 1)
    assert [file.read().tobytes() for file in files] == [b"a", b"b"]


def test_copies_spare_later_frames_the_download(web):
    publish({"a": (content := np.random.default_rng(0).bytes(5 << 20))})
    options = {"filecache": {"cache_storage": "copies"}, "http": {"headers": {"X-Team": "a"}}}
    for _ in range(2):
        assert contents(ff.read_files(f"filecache::{web.url}/data/a", storage_options=options)) == [content]
    assert web.sent == len(content) and len(os.listdir("copies")) == 2


def test_the_hub_sends_a_file_once_and_its_changes_are_seen(web):
    for name, first in [("data/a.tfrecord", 0), ("b.tfrecord", 1)]:
        ff.from_arrays({"x": np.arange(first, first + 100_000, dtype=np.float32)}).write_tfrecord(name)
    code = """
        import os, pytest
        from feedframe.io.paths import find_files
        [file], [listed] = find_files("hf://datasets/o/n/data/a.tfrecord"), find_files("hf://datasets/o/n/data")
        assert file.identity and file.identity == listed.identity
        parts = [file.read(at, 100_000).tobytes() for at in range(0, file.size, 100_000)]
        assert b"".join(parts) == open("data/a.tfrecord", "rb").read()
        os.replace("b.tfrecord", "data/a.tfrecord")
        with pytest.raises(ff.DataError, match="has changed"):
            file.read(0, 1)
    """
    env = {"HF_ENDPOINT": web.url, "HF_HOME": "hub", "HF_HUB_OFFLINE": "0", "HF_HUB_DISABLE_TELEMETRY": "1"}
    web.troubles = [TROUBLES["short page"], TROUBLES["503"]]
    run_code(code, env=os.environ | env | {"HF_TOKEN": "", "no_proxy": "127.0.0.1"})
    assert web.sent == os.path.getsize("data/a.tfrecord") + 1
    assert sum("/api/" in path for path in web.log) < 12
