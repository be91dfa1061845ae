"""What a folder or a glob is taken to hold, and what is said about it."""

import ast
import os
import re
import tarfile
from pathlib import Path

import fsspec
import pytest

import feedframe as ff
from feedframe.io.paths import find_files

pytestmark = pytest.mark.filterwarnings("error::feedframe.FeedframeWarning")


@pytest.fixture(autouse=True)
def private(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make(names):
    paths = [f"d/{name}" for name in names.split()]
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("x\n1\n")
    return paths


def found(paths, **options):
    return [file.path for file in find_files(paths, **options)]


@pytest.mark.parametrize("given", ["d", "d/*", "d/p-*"])
@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("p-00000-of-00003 p-00002-of-00003", "lacks 1 of its 3 shards: 1"),
        ("p-00000-of-00003-9fa1.csv p-00001-of-00003-07bc.csv", "lacks 1 of its 3 shards: 2"),
        ("p-2-of-3 p-3-of-3", "lacks 1 of its 3 shards: 1"),
        ("p-00000-of-00001 p-00000-of-00002 p-00001-of-00002", "sets of 1, 2"),
    ],
)
def test_shards_that_make_no_set(given, names, message):
    paths = make(names)
    with pytest.warns(ff.FeedframeWarning, match=message):
        assert found(given) == paths
    assert found(paths) == paths


@pytest.mark.parametrize(
    ("names", "given"),
    [
        ("p-1-of-2 p-2-of-2 q-00000-of-00001", "d"),
        ("p-00000-of-00003 p-00001-of-00003", "d/p-0000[01]*"),
        ("train/1.jpg test_tube/1.jpg latest/1.jpg", "d"),
        ("split=train/a split=test/a", "d"),
        ("train/train-0 train/contest-0", "d/train"),
        ("README.png license_plates.txt notice.csv", "d"),
        ("a.jsonl", "d"),
    ],
)
def test_ordinary_folders_are_read_whole_in_silence(names, given):
    paths = make(names)
    assert found(given) == sorted(paths)


@pytest.mark.parametrize("given", ["d", "d/", "d/**/*.csv", "tar://d::a.tar", "memory://splits/d"])
@pytest.mark.parametrize(
    "names",
    ["train-0.csv test-0.csv", "train/a.csv val/a.csv", "m_train.csv m_dev.csv", "train2017/a.csv val2017/a.csv"],
)
def test_splits_that_are_read_as_one_and_the_ways_out(names, given, request):
    paths = make(names)
    with tarfile.open("a.tar", "w") as archive:
        archive.add("d")
    fsspec.filesystem("memory").pipe({f"/splits/{path}": b"x" for path in paths})
    request.addfinalizer(lambda: fsspec.filesystem("memory").rm("/splits", recursive=True))
    with pytest.warns(ff.FeedframeWarning, match="read as one") as caught:
        everything = found(given)
    one, both = map(
        ast.literal_eval, re.search(r"Read (.*) for one of them, or (.*) for", str(caught[0].message)).groups()
    )
    assert [path.endswith(paths[0]) for path in found(one)] == [True] and sorted(found(both)) == everything


def test_a_file_or_a_folder_that_is_reached_twice():
    make("north/a.csv")
    with pytest.warns(ff.FeedframeWarning, match="read twice"):
        assert len(found(["d", "./d/*/a.*"])) == 2
    os.symlink("..", "d/north/loop")
    assert len(found(["d", "d"])) == 2
    for link, fate, count in [("d/south", "read again", 2), ("d/z/north", "left out", 1)]:
        os.makedirs(os.path.dirname(link), exist_ok=True)
        os.symlink(os.path.abspath("d/north"), link)
        with pytest.warns(ff.FeedframeWarning, match=f"'{link}' is the same folder as 'd/north', and is {fate}"):
            assert len(found("d")) == count
        os.unlink(link)


@pytest.mark.parametrize("note", ["metadata.jsonl", "a:Zone.Identifier", "README.roboflow.txt", "SHA256SUMS", "a.xmp"])
def test_notes_are_left_out_unless_they_hold_a_place_in_the_order(note):
    paths = sorted(make(f"a {note}"))
    assert (found("d"), found("d", ignore=None), found(paths)) == (["d/a"], paths, paths)
    with pytest.warns(ff.FeedframeWarning, match="seems not to be data"):
        assert found("d", keep_notes=True) == paths


def test_an_empty_note_keeps_its_place():
    make("a")
    Path("d/b.jsonl").touch()
    assert found("d") == ["d/a", "d/b.jsonl"]
