"""What `inspect` says of shards, images and episodes, and that the lines it suggests work."""

import base64
import io
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from test_cli import run  # noqa: F401
from test_tfds_writer import saved, tfds, write  # noqa: F401
from wire import write_examples

import feedframe as ff


def photo(number, kind="PNG", size=(6, 4)):
    return saved(Image.new("RGB", size, (number, 0, 0)), kind)


def suggested(report):
    return eval(report.splitlines()[-1] + "".join(re.findall(r"^For .*, add (.*)", report, re.M)), {"ff": ff})


def thumbnails():
    found = re.findall(r'src="data:image/png;base64,([^"]*)"', Path("page.html").read_text())
    return [Image.open(io.BytesIO(base64.b64decode(each))) for each in found]


@pytest.mark.parametrize("ending", ["tar", "tar.gz"])
def test_shards(run, ending):  # noqa: F811
    import webdataset

    with webdataset.ShardWriter(f"%d.{ending}", maxcount=5, verbose=0) as writer:
        for n in range(9):
            writer.write({"__key__": str(n), "webp": photo(n, "WEBP", (6 + n, 4)), "cls": n, "json": {"n": n}})
    report = run("inspect", ".", "--html", "page.html")
    assert re.search(r"Format +webdataset\nFiles +2,.*\nCompression +" + ("gzip" if "gz" in ending else "none"), report)
    assert re.search(r"^json +bytes +0\nwebp +bytes +0 +WEBP images, 4 x 6 to 4 x 14$", report, re.M)
    assert suggested(report).collect()["webp"].shape == (9, 224, 224, 3)
    assert [each.width for each in thumbnails()] == list(range(6, 15))
    assert "WEBP images, 4 x 6 to 4 x 14" in Path("page.html").read_text()


def test_images_in_records(run):  # noqa: F811
    files = [photo(n) for n in range(5)]
    write_examples(Path("a.tfrecord"), [{"image/encoded": [each], "id": [b"P1"]} for each in files])
    pq.write_table(pa.table({"<b>": [{"bytes": each, "path": "a"} for each in files]}), "a.parquet")
    for path, name in [("a.tfrecord", "image/encoded"), ("a.parquet", "<b>.bytes")]:
        report = run("inspect", path, "--html", "page.html", "--overwrite")
        assert report.count("PNG images, 4 x 6") == 1 and "episode" not in report
        assert suggested(report).collect()[name][:, 3, 5, 0].tolist() == list(range(5))
        assert [each.getpixel((0, 0))[0] for each in thumbnails()] == list(range(5))
        assert "<b>" not in Path("page.html").read_text()


def test_a_damaged_or_missing_image_spoils_no_page(run):  # noqa: F811
    pq.write_table(pa.table({"x": [photo(1), None, photo(2)[:45], b"text", photo(3)]}), "a.parquet")
    assert "PNG images" in run("inspect", "a.parquet", "--html", "page.html")
    assert [each.getpixel((0, 0))[0] for each in thumbnails()] == [1, 3]


def test_episodes_that_tensorflow_datasets_writes(run, tfds, tmp_path):  # noqa: F811
    step = {"is_first": np.bool_, "action": tfds.features.Tensor(shape=(2,), dtype=np.float32)}
    features = {"steps": tfds.features.Dataset({**step, "seen": tfds.features.Image(shape=(4, 6, 3))})}

    def episode(length):
        seen = np.full((4, 6, 3), length, "u1")
        return {"steps": [{"is_first": not n, "action": np.ones(2, "f4"), "seen": seen} for n in range(length)]}

    folder = write(tfds, tmp_path, features, train=[episode(length) for length in (3, 9, 5)])
    report = run("inspect", folder.parent, "--html", "page.html")
    assert re.search(r"steps/seen +list\[uint8\[4, 6, 3\]\] +0 +3 to 9 +PNG images, 4 x 6", report)
    steps = suggested(report).collect()
    assert steps["episode"].tolist() == [0] * 3 + [1] * 9 + [2] * 5 and steps["steps/seen"].shape == (17, 4, 6, 3)
    assert [each.getpixel((0, 0))[0] for each in thumbnails()] == [3, 9, 5]
    shard = run("inspect", next(folder.glob("*.tfrecord-*")))
    assert "read_tfds" in shard and ".explode" not in shard
    for text in (report, shard, Path("page.html").read_text()):
        assert "3, each an episode of 3 to 9 steps" in text


def test_episodes_in_parquet(run):  # noqa: F811
    pq.write_table(pa.table({"episode": [7, 8], "steps": [[{"a": 1, "b": 2}], [{"a": 3, "b": 4}] * 2]}), "a.parquet")
    assert suggested(run("inspect", "a.parquet")).collect()["episode"].tolist() == [7, 8, 8]
    pq.write_table(pa.table({"steps": [{"a": 1}]}), "b.parquet")
    assert "episode" not in run("inspect", "b.parquet")
