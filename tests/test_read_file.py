"""`read_file`, on local folders and on servers of the tests' own."""

import functools
import gzip
import http.server
import os
import pickle
import shutil
import threading
import warnings
import zipfile
from pathlib import Path

import fsspec
import numpy as np
import pytest
from PIL import Image
from test_remote import s3  # noqa: F401

import feedframe as ff

PATH = ff.col("path")
NAMES = ["a/b.txt", "*", "[ab]", "{1..2}", "x y#z", "what?", "%2e%2e/secret", "%41", "a::b", "é", "~", "..a", "empty"]


def content(name):
    return b"" if name == "empty" else name.encode()


@pytest.fixture
def root(tmp_path):
    (tmp_path / "secret").write_text("secret")
    (tmp_path / "root2").mkdir()
    (tmp_path / "root2/secret").write_text("secret")
    for name in NAMES:
        (path := tmp_path / "root" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content(name))
    return tmp_path / "root"


class Handler(http.server.SimpleHTTPRequestHandler):
    def do_HEAD(self):
        self.server.asked.append(self.path)
        self.server.before()
        self.send_error(self.server.status) if self.server.status else super().do_HEAD()

    def do_GET(self):
        self.send_error(self.server.status) if self.server.status else super().do_GET()

    def log_message(self, *_):
        pass


@pytest.fixture
def server(root):
    kind = type("Server", (http.server.ThreadingHTTPServer,), {"request_queue_size": 64})
    with kind(("127.0.0.1", 0), functools.partial(Handler, directory=root.parent)) as server:
        server.asked, server.before, server.status = [], lambda: None, None
        server.url = f"http://127.0.0.1:{server.server_port}/root"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(params=["folder", "local", "http", "copied", "s3", "memory", "zip"])
def place(request, root):
    """A root, and its storage_options. Beside it lies `secret`."""
    files = {str(path.relative_to(root.parent)): path.read_bytes() for path in root.parent.rglob("*") if path.is_file()}
    if request.param in ("http", "copied"):
        return "simplecache::" * (request.param == "copied") + request.getfixturevalue("server").url, None
    if request.param == "s3":
        store, options = request.getfixturevalue("s3")
        for name, data in files.items():
            store.pipe_file(f"bucket/{name}", data)
        return "s3://bucket/root/", options
    if request.param == "memory":
        for name, data in files.items():
            fsspec.filesystem("memory").pipe_file(f"/manifest/{name}", data)
        return "memory://manifest/root", None
    if request.param == "zip":
        with zipfile.ZipFile(root.parent / "a.zip", "w") as archive:
            for name, data in files.items():
                archive.writestr(name, data)
        return f"zip://root::{root.parent}/a.zip", None
    return f"{'local://' * (request.param == 'local')}{root}", None


def read(paths, root, **options):
    return ff.from_arrays({"path": paths}).select(x=PATH.read_file(root, **options))


def values(frame):
    return frame.to_arrow()["x"].to_pylist()


def test_every_character_of_a_path_is_text(place):
    frame = pickle.loads(pickle.dumps(read([*NAMES, None, "./a//b.txt"], place[0], storage_options=place[1])))
    assert values(frame) == [*map(content, NAMES), None, b"a/b.txt"]


def test_no_path_leaves_the_root(place, root):
    secret, beside = root.parent / "secret", place[0].rstrip("/")
    paths = ["../secret", "a/../../secret", "..\\secret", "..", str(secret), f"/{secret}", f"file://{secret}"]
    paths += [f"{root}/../secret", f"{root}2/secret", f"{beside}/../secret", f"{beside}2/secret", f"{root}//{secret}"]
    paths += [f"simplecache::{secret}", f"zip://secret::{root.parent}/a.zip", "..%2fsecret", "é\0", "a/*", "", "{é,~}"]
    frame = read([*paths, "é"], place[0], storage_options=place[1], on_error="skip")
    with pytest.warns(ff.FeedframeWarning, match=f"Skipped {len(paths)} bad rows.*'../secret' may lead out of"):
        assert values(frame) == ["é".encode()]


def test_a_path_may_start_with_the_root(root, server, monkeypatch):
    assert values(read([f"{server.url}/é"], server.url)) == values(read([f"{root}/é"], "/")) == ["é".encode()]
    monkeypatch.chdir(root.parent)
    frame = read([f"{root}/~", "~"], "root")
    monkeypatch.chdir("/")
    assert values(frame) == [b"~", b"~"]


def test_links_are_followed_and_pipes_refused(root):
    (root / "link").symlink_to("../secret")
    os.mkfifo(root / "pipe")
    assert values(read(["link"], root)) == [b"secret"]
    for name, said in [("pipe", "a pipe or a device"), ("a", "Is a directory")]:
        with pytest.raises(ff.DataError, match=said):
            read([name], root).collect()


def test_lists_and_tensors_of_paths(root):
    assert values(read([["~", None, "*"], [], None], root)) == [[b"~", None, b"*"], [], None]
    frame = ff.from_arrays({"path": [["~", "*"], ["*", "gone"]]}).select(x=PATH.reshape(2).read_file(root))
    assert values(frame.head(1)) == [[b"~", b"*"]]
    with pytest.raises(ff.DataError, match="row 1, column 'x': 'gone'"):
        frame.collect()
    assert values(ff.from_arrays({"path": [None, "~"]}).head(1).select(x=PATH.read_file(root))) == [None]


def test_mistakes(root, monkeypatch):
    with pytest.raises(ff.SchemaError, match="is not a folder"):
        PATH.read_file(root / "nowhere", on_error="skip")
    with pytest.raises(ff.SchemaError, match="paths as text"):
        read([1], root)
    monkeypatch.setenv("FEEDFRAME_MAX_RECORD_BYTES", "5")
    with pytest.raises(ff.DataError, match=r"row 1.*'a/b.txt' is over the limit.*FEEDFRAME_MAX_RECORD_BYTES"):
        read(["~", "a/b.txt"], root).collect()


@pytest.fixture
def manifest(tmp_path):
    """300 rows, of which every seventh has no file."""
    (tmp_path / "files").mkdir()
    for n in range(300):
        if n % 7:
            (tmp_path / f"files/{n}.txt").write_text(str(n))
    (tmp_path / "list.csv").write_text("n,path\n" + "".join(f"{n},{n}.txt\n" for n in range(300)))
    return tmp_path / "list.csv"


def number(manifest, **options):
    return PATH.read_file(manifest.parent / "files", **options).cast("int64")


def test_a_missing_file_is_located(manifest):
    with pytest.raises(ff.DataError, match=r"list.csv, line 2, column 'x': '0.txt' .*No such file.*to read_file"):
        ff.read_csv(manifest).select(x=number(manifest)).collect()


@pytest.mark.filterwarnings("ignore::feedframe.FeedframeWarning")
@pytest.mark.parametrize("shape", ["plain", "concat", "mix", "filter", "filter of a concat"])
def test_a_skipped_row_keeps_its_slot_and_is_counted(manifest, shape):
    frame = ff.read_csv(manifest).assign(x=number(manifest, on_error="skip"))
    if "concat" in shape:
        frame = ff.concat([frame.filter(ff.col("n") < 100), frame.filter(ff.col("n") >= 100)])
    if "filter" in shape:
        frame = frame.filter(ff.col("x") >= 0).select(x=ff.col("n"))
    dataset = ff.mix([frame], [1]) if shape == "mix" else frame
    loaders = [dataset.batches(75, shuffle=True, shard=(rank, 2)) for rank in range(2)]
    batches = [[batch["x"].tolist() for batch in loader] for loader in loaders]
    assert [len(each) for each in batches] == [2, 2] and frame.count() == 300
    assert sorted(n for each in batches for batch in each for n in batch) == [n for n in range(300) if n % 7]
    assert sum(loader.stats()["skipped"] for loader in loaders) == 43


def test_skipping_files_skips_nothing_else(manifest):
    (manifest.parent / "files/200.txt").write_text("text")
    with pytest.raises(ff.DataError, match="line 202"):
        ff.read_csv(manifest).select(x=number(manifest, on_error="skip")).collect()


def test_packing_the_files_that_are_there(manifest):
    ids = PATH.read_file(manifest.parent / "files", on_error="skip").decode_raw("uint8", (-1,))
    with warnings.catch_warnings(action="ignore"):
        packed = ff.read_csv(manifest).select(ids=ids).pack("ids", 16).collect()["ids"]
    assert packed.tobytes().rstrip(b"\0").decode() == "".join(str(n) for n in range(300) if n % 7)


def delivered(frame):
    """The rows in stored order, which must also be those that two ranks and a mixture give between them."""
    with warnings.catch_warnings(action="ignore", category=ff.FeedframeWarning):
        stored = frame.to_arrow().to_pylist()
        for dataset in (frame, ff.mix([frame], [1])):
            loaders = [dataset.batches(16, shuffle=True, shard=(rank, 2), last="short") for rank in range(2)]
            rows = [row for each in loaders for batch in each for row in zip(*(v.tolist() for v in batch.values()))]
            assert sorted(rows) == sorted(tuple(row.values()) for row in stored)
    return [tuple(row.values()) for row in stored]


@pytest.mark.parametrize("held", [False, True], ids=["read for each batch", "read once"])
@pytest.mark.parametrize("joined", [False, True])
def test_only_the_windows_that_need_a_missing_file_are_skipped(manifest, held, joined):
    def part(condition, **options):
        value = number(manifest, **options)
        return ff.read_csv(manifest).filter(condition).select("n", x=value.abs() if held else value)

    def windows(**options):
        parts = [ff.col("n") < 100, ff.col("n") >= 100] if joined else [ff.col("n") >= 0]
        return ff.concat([part(each, **options) for each in parts]).windows({"w": ("x", 0, 3)}).select("n", "w")

    assert delivered(windows(on_error="skip")) == [(n, [n, n + 1, n + 2]) for n in range(298) if 0 < n % 7 < 5]
    with pytest.raises(ff.DataError, match=r"line 2.*'0.txt'.*to read_file"):
        windows().collect()


def test_exploding_what_is_read_and_what_is_beside_it(manifest):
    data = PATH.read_file(manifest.parent / "files", on_error="skip")
    there = [n for n in range(300) if n % 7]
    digits = ff.read_csv(manifest).select("n", x=data.decode_raw("uint8")).explode("x")
    assert delivered(digits) == [(n, digit) for n in there for digit in b"%d" % n]
    for value in (data.cast("int64"), data.cast("int64").abs()):
        beside = ff.read_csv(manifest).select(k=ff.stack(["n", -ff.col("n")]), x=value).explode("k")
        assert delivered(beside) == [(k, n) for n in there for k in (n, -n)]
    lists = ff.from_arrays({"path": [[f"{n}.txt" for n in range(at, at + 3 + at % 2)] for at in range(0, 295, 5)]})
    listed = [n for at in range(0, 295, 5) for n in range(at, at + 3 + at % 2) if n % 7]
    assert delivered(lists.select(x=data.cast("int64")).explode("x")) == [(n,) for n in listed]


@pytest.mark.filterwarnings("ignore::feedframe.FeedframeWarning")
@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_a_manifests_block_is_cut_to_pack_large_files(tmp_path, compress):
    for n in range(120):
        np.full(5000 + n, n, "i4").tofile(tmp_path / f"{n}.bin")
    (tmp_path / "list.csv").write_bytes(compress(b"path\n" + b"".join(b"%d.bin\n" % n for n in range(121))))
    ids = PATH.read_file(tmp_path, on_error="skip").decode_raw("int32")
    frame = ff.read_csv(tmp_path / "list.csv").select(ids=ids).pack("ids", 1000, pad=-1).select("ids")
    loaders = [frame.batches(1, shuffle=True, shard=(rank, 2), buffer=1 << 20, last="short") for rank in range(2)]
    tokens = np.concatenate([batch["ids"].ravel() for loader in loaders for batch in loader])
    assert np.bincount(tokens[tokens >= 0]).tolist() == list(range(5000, 5120))


def test_no_count_is_kept_from_files_that_may_change(manifest):
    def count():
        return ff.read_csv(manifest).filter(ff.col("n") % 7 > 0).filter(number(manifest) < 3).count()

    assert count() == 2
    (manifest.parent / "files/5.txt").write_text("0")
    assert count() == 3


def test_a_state_outlives_a_move_and_two_roots_stay_apart(manifest, tmp_path):
    def loader(root):
        frame = ff.read_csv(manifest).filter(ff.col("n") % 7 > 0)
        return frame.select(x=PATH.read_file(root).cast("int64")).batches(10, shuffle=True)

    next(batches := iter(first := loader(tmp_path / "files")))
    moved = loader(shutil.copytree(tmp_path / "files", tmp_path / "moved"))
    moved.load_state_dict(first.state_dict())
    assert [batch["x"].tolist() for batch in moved] == [batch["x"].tolist() for batch in batches]
    (tmp_path / "moved/1.txt").write_text("new")
    both = ff.from_arrays({"path": ["1.txt"]}).select(**{n: PATH.read_file(tmp_path / n) for n in ("files", "moved")})
    assert both.to_arrow().to_pylist() == [{"files": b"1", "moved": b"new"}]


def test_requests_go_side_by_side_and_keep_the_roots_query_to_themselves(server):
    server.before = functools.partial(threading.Barrier(8).wait, 20)
    frame = read(["~"] * 8, f"{server.url}/?token=hush").select(x=ff.col("x").str.len_bytes())
    assert values(frame) == [1] * 8 and set(server.asked) == {"/root/~?token=hush"}
    assert "hush" not in frame.explain()


def test_a_server_that_is_down_is_not_skipped(server, monkeypatch):
    monkeypatch.setattr("feedframe.io.remote._PAUSES", ())
    server.status = 503
    with pytest.raises(ff.DataError, match="503"):
        read(["~"], server.url, on_error="skip").collect()


def test_a_pass_holds_few_large_files_at_a_time(tmp_path):
    from feedframe.execute import passes

    Path(tmp_path, "large").write_bytes(bytes(3 << 20))
    Path(tmp_path, "small").write_bytes(b"1")
    frame = read(["small"] * 100 + ["large"] * 50, tmp_path)
    for each in (frame, ff.concat([frame, frame])):
        assert max(passes.scan(each._plan, ["x"], lambda columns, _: columns["x"].nbytes)) < 32 << 20


def test_a_file_that_is_no_image_is_skipped_like_one_that_is_missing(tmp_path):
    Image.new("RGB", (4, 4)).save(tmp_path / "a.png")
    (tmp_path / "b.png").write_bytes(b"no image")
    frame = ff.from_arrays({"path": ["b.png", "a.png"]}).assign(x=ff.col("path").read_file(tmp_path, on_error="skip"))
    with pytest.warns(ff.FeedframeWarning, match="Skipped 1"):
        assert frame.assign(x=ff.col("x").decode_image(2)).collect()["path"].tolist() == ["a.png"]
