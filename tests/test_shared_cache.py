"""Passes by partition, and a cache that processes share through nothing but an S3 server on loopback."""

import functools
import gzip
import http.server
import json
import logging
import os
import subprocess
import sys
import threading
import time
import warnings
from collections import Counter

import numpy as np
import pytest
from scripts import free_port
from sources import ROWS, SOURCES, flat, ids_of

import feedframe as ff
from feedframe import cache
from feedframe.cache import remote
from feedframe.cache.sharing import share
from feedframe.execute import sweeps
from feedframe.io.streams import Inflated
from feedframe.workers import Workers

pytestmark = pytest.mark.filterwarnings("ignore:Each batch draws on")

RANKS, FILES, FILE_ROWS = 8, 12, 300


class Traffic:
    """Moto's application, with a count of what it serves."""

    def __init__(self, application):
        self._application, self._lock = application, threading.Lock()
        self.data_bytes, self.cache_requests, self.refused = 0, Counter(), ()

    def __call__(self, environ, start):
        method, path = environ["REQUEST_METHOD"], environ["PATH_INFO"]
        if method in self.refused:
            environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
            start("403 Forbidden", [])
            return [b"<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"]
        with self._lock:  # S3's conditional writes are atomic, and moto's are so only one at a time
            body = b"".join(self._application(environ, start))
            self.data_bytes += len(body) * (method == "GET" and path.startswith("/cluster/data/"))
            self.cache_requests[method] += path.startswith("/cluster/cache")
        return [body]


@pytest.fixture(scope="module")
def server():
    import s3fs
    from moto.server import create_backend_app
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    traffic = Traffic(create_backend_app("s3"))
    listening = make_server("127.0.0.1", 0, traffic, threaded=True)
    threading.Thread(target=listening.serve_forever, args=[0.01]).start()
    traffic.options = {"key": "dummy", "secret": "dummy", "endpoint_url": f"http://127.0.0.1:{listening.port}"}
    traffic.fs = s3fs.S3FileSystem(**traffic.options, use_listings_cache=False)
    traffic.fs.mkdir("cluster")  # all of a process's moto servers have the same buckets
    yield traffic
    listening.shutdown()


@pytest.fixture
def s3(server, tmp_path, monkeypatch):
    """With a cache of its own, in this process."""
    import fsspec

    monkeypatch.setitem(fsspec.config.conf, "s3", server.options)
    monkeypatch.setenv("FEEDFRAME_CACHE", f"s3://cluster/cache/{tmp_path.name}")
    server.refused = ()
    server.cache_requests.clear()
    return server


def document(number):
    return [number] * (number % 5)


@pytest.fixture(scope="module")
def data_bytes(server):
    random, files = np.random.default_rng(0), {}
    for file in range(FILES):
        numbers = range(file * FILE_ROWS, (file + 1) * FILE_ROWS)
        lines = [json.dumps({"id": n, "ids": document(n), "noise": random.bytes(200).hex()}) for n in numbers]
        files[f"cluster/data/{file:02}.jsonl.gz"] = gzip.compress("\n".join(lines).encode(), 1)
    server.fs.pipe(files)
    return sum(map(len, files.values()))


# It answers a line with a line. A frame is made before its passes run, since that reads the start of some files.
RANK = """
import json, os, sys, time, numpy as np, feedframe as ff
from feedframe.cache import remote
from feedframe.execute import sweeps

sweeps._PARTITION_BYTES, remote._RENEWAL_SECONDS, remote._ABANDONED_SECONDS = 1, 1, 7
rank, hangs = int(sys.argv[1]), False

def is_odd(ids):
    if hangs:
        os.write(1, b"null\\n")
        time.sleep(600)
    return ids % 2 == 1

def make(name):
    global loader
    os.environ["FEEDFRAME_CACHE"] = f"s3://cluster/cache/{name}"
    rows = ff.read_json("s3://cluster/data", schema={"id": "int64", "ids": ff.Ragged("int64")})
    frames = {
        "index": rows,
        "filter": rows.filter(ff.apply(is_odd, "id", type="bool", key="odd")),
        "lengths": rows.explode("ids").select(id="ids"),
    }
    loader = {
        kind: frame.select("id").batches(1, shuffle=True, shard=(rank, 8), threads=2) for kind, frame in frames.items()
    }

def count(kind):
    return len(loader[kind])

def hang(kind):
    global hangs
    hangs = True
    count(kind)

def epoch(kind):
    return [int(batch["id"][0]) for batch in loader[kind] if len(batch["id"])]

for line in sys.stdin:
    command, argument = line.split()
    print(json.dumps(globals()[command](argument)), flush=True)
"""


def tell(processes, line):
    for process in processes:
        print(line, file=process.stdin, flush=True)
    return [json.loads(process.stdout.readline()) for process in processes]


@pytest.fixture(scope="module")
def start_rank(server, tmp_path_factory):
    started = []

    def start(rank):
        home = str(tmp_path_factory.mktemp("machine"))
        variables = {"HOME": home, "TMPDIR": home, "FSSPEC_S3": json.dumps(server.options)}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen([sys.executable, "-c", RANK, str(rank)], env=os.environ | variables, **pipes))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture(scope="module")
def ranks(start_rank):
    return [start_rank(rank) for rank in range(RANKS)]


EXPECTED = {
    "index": list(range(FILES * FILE_ROWS)),
    "filter": list(range(1, FILES * FILE_ROWS, 2)),
    "lengths": flat(map(document, range(FILES * FILE_ROWS))),
}


@pytest.fixture
def scans(server, data_bytes):
    def of_counting(processes, kind):
        before = server.data_bytes
        assert tell(processes, f"count {kind}") == [-(-len(EXPECTED[kind]) // RANKS)] * len(processes)
        return (server.data_bytes - before) / data_bytes

    return of_counting


def test_eight_processes_scan_once_and_then_only_what_is_damaged(server, ranks, scans):
    tell(ranks, "make shared")
    for kind in EXPECTED:
        assert 1 <= scans(ranks, kind) < 1.25, kind
    assert sorted(flat(tell(ranks, "epoch filter"))) == EXPECTED["filter"]
    entries = server.fs.ls("cluster/cache/shared")
    assert Counter(entry.split("/")[-1][:-25] for entry in entries) == {"index": 12, "filter": 13, "lengths": 12}

    first, second, third = [entry for entry in entries if "/index-" in entry][:3]
    whole = server.fs.cat([first, second, third])
    server.fs.pipe({first: b"", second: whole[second][:-1] + b"?", third: whole[first]})
    tell(ranks, "make shared")
    assert 0 < scans(ranks, "index") < 4 / FILES
    assert server.fs.cat([first, second, third]) == whole

    tell(ranks, "make shared")
    assert [scans(ranks, kind) for kind in EXPECTED] == [0, 0, 0]


def test_a_process_that_is_killed_mid_pass_stalls_nobody(server, ranks, start_rank, scans):
    victim, others = start_rank(0), ranks[1:]
    tell([victim, *others], "make killed")
    tell([victim], "hang filter")
    victim.kill()
    assert any(entry.endswith(".claim") for entry in server.fs.ls("cluster/cache/killed"))
    assert 1 <= scans(others, "filter") < 1.25
    assert not [entry for entry in server.fs.ls("cluster/cache/killed") if ".claim" in entry]


def test_a_claim_that_is_renewed_is_respected_however_long(s3, monkeypatch):
    monkeypatch.setattr(remote, "_RENEWAL_SECONDS", 0.05)
    monkeypatch.setattr(remote, "_ABANDONED_SECONDS", 1.5)
    other = remote.Remote(os.environ["FEEDFRAME_CACHE"], strict=True)
    with cache.store().claiming("a") as is_ours:
        for _ in range(4):
            assert is_ours and other.is_claimed("a")
            time.sleep(0.6)
    assert not other.is_claimed("a")


def shared(count):
    """The parts that had to be built."""
    built, taken = [], {}
    with Workers(2) as workers:
        keys = [f"index-{part}" if part != 7 else None for part in range(count)]
        share(keys, lambda part: built.append(part) or b"%d" % part * (part % 3), taken.__setitem__, 2, workers)
    assert taken == {part: b"%d" % part * (part % 3) for part in range(count)}
    return sorted(built)


def test_many_files_take_few_requests(s3, monkeypatch):
    monkeypatch.setattr("feedframe.cache.sharing._MOST_REMOTE_ENTRIES", 16)
    assert shared(10_000) == list(range(10_000))
    assert s3.cache_requests.total() <= 8 * 10
    s3.cache_requests.clear()
    assert shared(10_000) == [7] and +s3.cache_requests == {"GET": 10}
    assert shared(10_001) == [7, *range(9 * 1024 + 1, 10_001)]


def test_a_store_that_may_only_be_read_is_read(s3):
    shared(3)
    s3.refused = ("PUT", "DELETE")
    with pytest.warns(ff.FeedframeWarning, match="cannot be written") as caught:
        assert shared(6) == shared(6) == [3, 4, 5]
    assert len(caught) == 1


@pytest.mark.filterwarnings("ignore:The cache")
def test_a_claim_that_may_not_be_read_stalls_nobody(s3, monkeypatch):
    monkeypatch.setattr(cache, "wait_for", lambda *_: pytest.fail("it would wait for ever"))
    s3.refused = ("GET", "HEAD", "DELETE")
    shared(3)  # which leaves its claims
    cache._store_at.cache_clear()  # as in the next job
    assert shared(3) == [0, 1, 2]


@pytest.mark.parametrize("url", ["http://me:hush@127.0.0.1:{}/c?key=hush", "ftp://me:hush@127.0.0.1:{}/c", "nil://{}"])
def test_a_store_that_is_down_is_named_once_and_without_its_secrets(monkeypatch, url):
    monkeypatch.setenv("FEEDFRAME_CACHE", url.format(free_port()))
    with pytest.warns(ff.FeedframeWarning, match="The cache .* cannot be read.*FEEDFRAME_CACHE") as caught:
        assert shared(40) == shared(40) == list(range(40))
    (message,) = [str(each.message) for each in caught if each.category is ff.FeedframeWarning]
    assert "hush" not in message


def test_a_folder_that_is_read_only_or_on_a_web_server(cache_folder, monkeypatch):
    def refuse(*_):
        raise PermissionError  # whatever its mode, root can write a folder

    shared(3)
    entries = set(cache_folder.iterdir())
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=cache_folder)
    with warnings.catch_warnings(action="error", category=ff.FeedframeWarning):
        with monkeypatch.context() as patch:
            patch.setattr(os, "open", refuse)
            patch.setattr("pathlib.Path.write_bytes", refuse)
            assert shared(5) == [3, 4]
        with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as web:
            threading.Thread(target=web.serve_forever, args=[0.01], daemon=True).start()
            monkeypatch.setenv("FEEDFRAME_CACHE", f"http://127.0.0.1:{web.server_port}/?key=1")
            assert shared(5) == [3, 4]
            web.shutdown()
    assert set(cache_folder.iterdir()) == entries


@pytest.mark.parametrize("url", ["memory://{}", "local://{}", "file://{}"])
def test_other_stores(tmp_path, monkeypatch, url):
    monkeypatch.setenv("FEEDFRAME_CACHE", url.format(tmp_path / "new" / "cache"))
    with warnings.catch_warnings(action="error", category=ff.FeedframeWarning):
        assert (shared(5), shared(6)) == ([0, 1, 2, 3, 4], [5])


@pytest.mark.parametrize("kind", SOURCES)
def test_partitions_change_no_row_order_or_state(tmp_path, monkeypatch, kind):
    (folder := tmp_path / "data").mkdir()
    read = SOURCES[kind](folder)

    def run(partition_bytes, threads):
        monkeypatch.setenv("FEEDFRAME_CACHE", str(tmp_path / str(threads)))
        monkeypatch.setattr(sweeps, "_PARTITION_BYTES", partition_bytes)
        frame = read(folder).select("id").filter(ff.col("id") % 3 > 0).with_index("n")
        loader = frame.batches(50, shuffle=True, shard=(1, 2), buffer=100_000, threads=threads)
        batches = [(loader.state_dict(), batch) for batch in loader]
        assert frame.count() == sum(n % 3 > 0 for n in range(ROWS))
        assert all((batch["n"] == batch["id"] - batch["id"] // 3 - 1).all() for _, batch in batches)
        return [state for state, _ in batches], ids_of(batch for _, batch in batches)

    assert run(3000, 3) == run(1 << 30, 1)


@pytest.mark.parametrize("step", [lambda rows: rows.filter(ff.col("id") > 0), lambda rows: rows.explode("ids")])
def test_compressed_files_are_inflated_side_by_side(tmp_path, cache_folder, monkeypatch, step):
    for n in range(3):
        (tmp_path / f"{n}.gz").write_bytes(gzip.compress(b'{"id": 1, "ids": [1]}'))
    rows = ff.read_json(tmp_path / "*.gz")
    assert rows.count() == 3
    together, start = threading.Barrier(3), Inflated.__init__
    monkeypatch.setattr(sweeps, "_PARTITION_BYTES", 1)
    monkeypatch.setattr(Inflated, "__init__", lambda *arguments: (together.wait(60), start(*arguments))[1])
    assert len(step(rows).batches(1, threads=3)) == 3
