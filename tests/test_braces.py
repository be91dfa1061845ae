"""Brace patterns, against bash and the braceexpand package."""

import random
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest
from braceexpand import braceexpand
from PIL import Image
from test_remote import web  # noqa: F401

import feedframe as ff
from feedframe.io.braces import expand

pytestmark = pytest.mark.filterwarnings("error::feedframe.FeedframeWarning")


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def pattern(rng, depth=0):
    def part():
        kind, step = rng.randrange(5 if depth < 2 else 4), rng.choice(["", "", "..2", "..-3"])
        if kind == 0:
            return "{%s..%s%s}" % (*rng.choices(["0", "3", "08", "011", "10", "-2"], k=2), step)  # noqa: UP031
        if kind == 1:
            return "{%s..%s%s}" % (*rng.choices(rng.choice(["abf", "CD"]), k=2), step)  # noqa: UP031
        if kind == 4:
            return "{" + ",".join(pattern(rng, depth + 1) for _ in range(rng.randint(2, 3))) + "}"
        return rng.choice(["a", "-", ".tar", "/", ""])

    return "".join(part() for _ in range(rng.randint(1, 2)))


PATTERNS = ["x" + pattern(random.Random(seed)) for seed in range(400)]
ODD = r"x{} x{a} x{a,b x{a,{b,c} x{a,b}} x{a{1,2}} x{,} x{1..} x{1..a} x{1...3} x{-03..2} x\{a,b\} x{a\,b,c} x{1..3..0}"


@pytest.mark.skipif(not shutil.which("bash"), reason="it needs bash")
def test_as_bash_expands():
    patterns = PATTERNS + ODD.split()
    script = "".join(f"echo {text}\n" for text in patterns)
    said = subprocess.run(["bash"], input=script, capture_output=True, text=True, check=True).stdout.splitlines()
    assert dict(zip(patterns, map(expand, patterns))) == dict(zip(patterns, map(str.split, said)))


def test_as_braceexpand_does():
    assert [expand(text) for text in PATTERNS] == [list(braceexpand(text)) for text in PATTERNS]


def write(*names):
    for number, name in enumerate(names):
        Path(name).parent.mkdir(exist_ok=True, parents=True)
        Path(name).write_text(f"n\n{number}\n")


def numbers(paths):
    return ff.read_csv(paths).collect()["n"].tolist()


def test_members_are_files_folders_or_globs_in_the_order_written():
    write("train/08.csv", "train/09.csv", "train/10.csv", "test/08.csv")
    assert numbers("train/{10..08}.csv") == [2, 1, 0]
    assert numbers(Path("{train,test}")) == [0, 1, 2, 3]
    assert numbers(["{test,train}/0*.csv", "train/10.csv"]) == [3, 0, 1, 2]
    listed = ff.read_csv(["train/08.csv", "train/09.csv"])
    assert ff.read_csv("train/{08..09}.csv").batches(1).state_dict() == listed.batches(1).state_dict()
    with pytest.raises(FileNotFoundError, match=r"at 'train/11.csv', which 'train/\{08..12\}.csv' names"):
        numbers("train/{08..12}.csv")


def test_braces_in_real_names_keep_working():
    write("{a,b}.csv", "a.csv", "b.csv", "{1..2}/x.csv", "{1..2}/y.csv", "{id}/x.csv", "{id}/y.csv")
    assert numbers("{a,b}.csv") == [0]
    assert numbers("{1..2}") == numbers("{1..2}/*.csv") == numbers(r"\{1..2\}/{x,y}.csv") == [3, 4]
    assert numbers("{id}/{x,y}.csv") == [5, 6]


def test_folders_still_give_labels_and_columns():
    for name in ("cat", "dog"):
        Path(name).mkdir()
        Image.new("RGB", (1, 1)).save(f"{name}/1.png")
        ff.from_arrays([1]).write_parquet(f"t/pet={name}/a.parquet")
    assert ff.read_images("{dog,cat}", size=1).collect()["label"].tolist() == ["dog", "cat"]
    assert ff.read_parquet("t/pet={dog,cat}").collect()["pet"].tolist() == ["dog", "cat"]


def test_urls_and_archives(web):  # noqa: F811
    write("0.csv", "1.csv")
    url = f"http://127.0.0.1:{web.server_port}"
    assert numbers(url + "/{1,0}.csv") == numbers("simplecache::" + url + "/{1..0}.csv") == [1, 0]
    with pytest.raises(FileNotFoundError, match=r"at '[^']*/2.csv\?\.\.\.', which") as caught:
        numbers(url + "/{0..2}.csv?key=secret")
    assert "secret" not in str(caught.value)
    for number in range(2):
        with zipfile.ZipFile(f"{number}.zip", "w") as archive:
            archive.write(f"{number}.csv")
    assert numbers("zip://*.csv::{0..1}.zip") == [0, 1]


@pytest.mark.parametrize(
    ("text", "limit"),
    [("{0..999999999999999}", "BRACE_PATHS"), ("{a,b}" * 40, "BRACE_PATHS"), ("{a," * 2000 + "}" * 2000, "NESTING")],
    ids=["range", "product", "nesting"],
)
def test_a_huge_expansion_is_refused(text, limit):
    with pytest.raises(ff.SchemaError, match=f"FEEDFRAME_MAX_{limit}"):
        ff.read_csv(text)
