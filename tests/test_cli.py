import json
import os
import pty
import subprocess
import sys
import warnings
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image
from public_data import DATA, each_file, needs_data

import feedframe as ff
from feedframe import cli

COMMAND = [sys.executable, "-m", "feedframe"]


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    """Returns the output; or, for a command that is to fail with that status, its one message."""

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["feedframe", *map(str, arguments)])
        with warnings.catch_warnings():
            found = cli.main()
        out, err = capsys.readouterr()
        assert found == status, err
        assert not status or (err.startswith("feedframe: error: ") and err.count("\n") == 1)
        return err if status else out

    monkeypatch.chdir(tmp_path)
    return run


NEEDED = {"adult.test": ["-o", "header=False"], "nilmtk_energy.h5": ["--key", "building1/elec/meter1"]}
NEEDED |= {"pyfive_earliest.hdf5": ["--key", "group1"], "vaex_titanic.hdf5": ["--key", "table/columns/age"]}


@each_file(
    "tfrecord/*.tfrecord", "tfrecord/*.gz", "tfrecord/generated/*.zlib", "tfrecord/taxi_sharded", "tfrecord/ydf_toy",
    "tfrecord/generated/tfds/toy", "tfrecord/tfds/*/1.0.0", "csv/*.*", "parquet/*", "hdf5/*.h*5", "hdf5/generated/*",
    "images", "genomics/*/dataset", "genomics/*/dense",
)  # fmt: skip
def test_every_command_on_the_public_files(run, path):
    where = [path, *NEEDED.get(path.name, ())]
    rows = int(run("count", *where))
    report = run("inspect", *where, "--html", "page.html")
    import feedframe.dna

    assert eval(report.splitlines()[-1], {"ff": ff, "feedframe": feedframe}).count() == rows  # the call to paste
    assert f"{rows:,} rows" in run("index", *where)
    assert f"{rows:,} rows" in run("bench", *where) or path.name == "fixed_length_decimal.parquet"
    assert f"{rows:,} rows are sound" in run("verify", *where)
    run("head", *where)
    lines = [json.loads(line) for line in run("head", *where, "--json", "-n", 2).splitlines()]
    if "unsupported" in report or "complex" in report:
        assert "olumn" in (message := run("convert", *where, "out.parquet", status=2)) or "complex" in message
    else:
        run("convert", *where, "out.parquet")
        assert [json.loads(line) for line in run("head", "out.parquet", "--json", "-n", 2).splitlines()] == lines
        assert len(lines) == min(2, rows)


@needs_data
def test_dna(run):
    vcf = DATA / "genomics/vcf/sample.vcf.gz"
    assert "feedframe dna" in run("head", vcf, status=2)
    assert "3 samples and 9 variants" in run("dna", vcf, "out", "--by", "sample", "variant")
    assert run("count", "out") == "3\n"


def test_verify_names_the_file_and_the_offset(run, tmp_path):
    ff.from_arrays({"n": np.arange(100)}).write_tfrecord(path := tmp_path / "a")
    content = bytearray(path.read_bytes())
    content[-6] ^= 1
    path.write_bytes(content)
    assert f"a, record 99 at byte {len(content) // 100 * 99}: the record fails its CRC" in run("verify", "a", status=1)


def test_shuffling_out_of_core_is_uniform_and_seeded(run, tmp_path):
    ff.from_arrays({"n": np.arange(100_000), "s": np.arange(100_000).astype(str)}).write_parquet("in")
    orders = []
    for seed in (1, 1, 2):
        run(
            "convert",
            "in",
            "out",
            "--to",
            "tfrecord",
            "--shards",
            3,
            "--shuffle",
            "--seed",
            seed,
            "--buffer",
            "100KiB",
            "--overwrite",
        )
        batch = ff.read_tfrecord("out").collect()
        assert (batch["s"].astype(int) == batch["n"]).all() and (np.sort(batch["n"]) == np.arange(100_000)).all()
        orders.append(batch["n"])
    assert (orders[0] == orders[1]).all() and (orders[0] != orders[2]).any()
    assert abs(np.corrcoef(orders[0], np.arange(100_000))[0, 1]) < 0.02
    assert abs(np.corrcoef(orders[0][1:], orders[0][:-1])[0, 1]) < 0.02
    assert sorted(os.listdir(tmp_path)) == ["in", "out"]


def test_converting_with_a_split_and_chosen_columns(run, tmp_path):
    (tmp_path / "a.csv").write_text("id,x,other\n" + "".join(f"{n},0.1,z\n" for n in range(200)))
    arguments = [
        "convert",
        "a.csv",
        "out",
        "--to",
        "tfrecord",
        "--columns",
        "id,x",
        "--split-by",
        "id",
        "--proportions",
        "a=0.7,b=0.3",
    ]
    assert "--float32" in run(*arguments, status=1)
    run(*arguments, "--float32", "--compression", "gzip")
    for name, side in zip("ab", ff.read_csv("a.csv").split("id", 0.7)):
        written = ff.read_tfrecord(f"out/{name}.tfrecord.gz").collect()
        assert list(written) == ["id", "x"] and written["id"].tolist() == side.collect()["id"].tolist()
    assert "--overwrite" in run(*arguments, "--float32", status=1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("count nothing", "No data files"),
        ("head a.csv --columns Nme", "Did you mean 'name'"),
        ("head a.csv -o sep=;", "'delimiter'"),
        ("head a.csv -o header=2", "skip_rows="),
        ("head a.csv -o null_values=[5]", "lists of strings"),
        ("head a.csv -n -1", "at least 0"),
        ("convert a.csv b.json", "--to"),
    ],
)
def test_a_mistake_gets_one_message(run, tmp_path, arguments, message):
    (tmp_path / "a.csv").write_text("name\nx\n")
    assert message in run(*arguments.split(), status=2)


def test_text_from_files_stays_text(run, tmp_path):
    nasty = '"><script>alert(1)</script>\x1b[2J'
    (tmp_path / "in" / "<i>").mkdir(parents=True)
    Image.new("RGB", (4, 4)).save(tmp_path / "in" / "<i>" / "a.png")
    ff.from_arrays({nasty: [nasty], "image": [(tmp_path / "in/<i>/a.png").read_bytes()], "n": [1]}).write_parquet("<b>")
    for path in ("in", "<b>"):
        assert "\x1b" not in run("inspect", path, "--html", "page.html", "--overwrite") + run("head", path) + run(
            "head", path, "--json"
        )
        parser, tags = HTMLParser(), set()
        parser.handle_starttag = lambda tag, _, tags=tags: tags.add(tag)
        parser.feed((tmp_path / "page.html").read_text())
        assert "img" in tags and not tags & {"script", "b", "i"}


def test_as_a_process_in_a_pipe(tmp_path):
    ff.from_arrays({"n": np.arange(10**6)}).write_parquet(tmp_path / "a")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "head", tmp_path / "a", "--json", "-n", "1000000"], **pipes) as process:
        assert process.stdout.readline() == b'{"n": 0}\n'
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)
    assert subprocess.run([*COMMAND, "--version"], **pipes).stdout.decode() == f"feedframe {ff.__version__}\n"
    assert b"examples:" in subprocess.run([*COMMAND, "convert", "--help"], **pipes).stdout


def test_a_long_pass_shows_progress_on_a_terminal_only():
    code = "import time, feedframe as ff; ff.from_arrays([1]).map_batches(lambda b: time.sleep(0.6) or b).collect()"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stderr == b""
    ours, theirs = pty.openpty()
    subprocess.run([sys.executable, "-c", code], stderr=theirs, env={**os.environ, "TERM": "xterm"}, check=True)
    os.write(theirs, b"end")
    assert b"Reading" in os.read(ours, 1 << 16)
    os.close(ours), os.close(theirs)


@pytest.mark.parametrize("theirs", ["train.csv", "train/cat/1.jpg", ".git/HEAD"])
@pytest.mark.parametrize("shards", [[], ["--shards", 2]])
def test_a_split_replaces_only_what_a_split_wrote(run, tmp_path, theirs, shards):
    (tmp_path / "a.csv").write_text("id\n1\n2\n")
    command = ["convert", "a.csv", "out", "--to", "parquet", "--split-by", "id", "--overwrite", *shards]
    assert run(*command) == run(*command)
    (path := tmp_path / "out" / theirs).parent.mkdir(parents=True, exist_ok=True), path.touch()
    assert "also holds" in run(*command, status=1) and path.exists()


def test_lists_of_text_as_plain_options(run, tmp_path):
    (tmp_path / "a.csv").write_text("1,-999\n")
    options = ["-o", "header=False", "-o", "names=a,b", "-o", "null_values=-999"]
    assert json.loads(run("head", "a.csv", "--json", *options)) == {"a": 1, "b": None}
    assert "date_format is text" in run("head", "a.csv", "-o", "date_format=1", status=2)


@needs_data
def test_a_tfds_dataset_is_told_from_its_top_folder(run):
    assert "ff.read_tfds(" in run("inspect", DATA / "tfrecord/tfds/bridge_dataset", "--key", "val", "--rows", 1)


@pytest.mark.parametrize("kind", ["tfrecord", "parquet"])
def test_converting_images_can_keep_their_bytes(run, tmp_path, kind):
    (tmp_path / "pets/cat").mkdir(parents=True)
    Image.new("RGB", (16, 12), "red").save(photo := tmp_path / "pets/cat/0.jpg")
    with warnings.catch_warnings(action="error"):
        with pytest.raises(ff.FeedframeWarning, match="--images bytes"):
            run("convert", "pets", f"warned.{kind}")
        run("convert", "pets", f"labels.{kind}", "--columns", "label")
        run("convert", "pets", f"pixels.{kind}", "--images", "pixels")
        run("convert", "pets", f"kept.{kind}", "--images", "bytes")
    assert getattr(ff, f"read_{kind}")(f"kept.{kind}").collect()["image"].tolist() == [photo.read_bytes()]
    for option in ("size=8", "crop=center", "paths=1"):
        said = run("convert", "pets", f"b.{kind}", "--images", "bytes", "-o", option, status=2)
        assert option.partition("=")[0] in said
    assert "1 rows" in run("bench", f"kept.{kind}", "--decode", "image", "--size", 8)
    assert "sound" in run("verify", f"kept.{kind}", "--decode", "image")
    photo.write_bytes(photo.read_bytes()[:200])
    run("convert", "pets", f"cut.{kind}", "--images", "bytes")
    assert "image" in run("verify", f"cut.{kind}", "--decode", "image", status=1)


@needs_data
def test_converting_a_tfds_dataset_can_keep_its_images_encoded(run):
    folder = DATA / "tfrecord/generated/tfds/toy"
    run("convert", folder, "kept.parquet", "--key", "train", "--images", "bytes")
    assert ff.read_parquet("kept.parquet").to_arrow() == ff.read_tfds(folder, "train", decode_images=False).to_arrow()
    with warnings.catch_warnings(action="error"), pytest.raises(ff.FeedframeWarning, match="--images bytes"):
        run("convert", folder, "pixels.parquet", "--key", "train")


def test_arrow_raw_zstd_and_braces(run):
    import datasets
    import zstandard

    datasets.Dataset.from_dict({"n": [1, 2, 3]}).save_to_disk("saved")
    np.arange(6, dtype="uint16").tofile("a.bin")
    for number in range(2):
        with zstandard.open(f"{number}.csv.zst", "w") as file:
            file.write("n\n1\n")
    assert "ff.read_arrow('saved')" in run("inspect", "saved")
    assert "zstd" in run("inspect", "{0..1}.csv.zst").replace("csv.zst", "")
    assert "-o dtype=" in run("inspect", "a.bin", "--format", "raw", status=2)
    run("convert", "a.bin", "a.parquet", "--format", "raw", "-o", "dtype=uint16", "-o", "shape=(3,)")
    assert ff.read_parquet("a.parquet").collect()["value"].tolist() == [[0, 1, 2], [3, 4, 5]]


def test_a_txt_file_that_is_neither_text_nor_a_table_gets_one_message(run, tmp_path):
    (tmp_path / "a.txt").write_bytes(b"a,\1\nb,\2\n")
    assert "--format" in run("count", "a.txt", status=2)
