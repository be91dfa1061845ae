"""The made-up files that the examples in the manual and the docstrings read."""

import json

import numpy as np
import pandas as pd
from archives import write_samples
from genomes import EVERYTHING, write_vcf
from PIL import Image

import feedframe as ff
from feedframe.dna import DNARecordsWriter


def _write_tfds(folder):
    folder.mkdir()
    ff.from_arrays({"label": np.arange(10) % 2}).write_tfrecord(folder / "reviews-train.tfrecord-00000-of-00001")
    info = {"name": "reviews", "splits": [{"name": "train", "shardLengths": ["10"]}]}
    features = {"featuresDict": {"features": {"label": {"classLabel": {"numClasses": "2"}}}}}
    (folder / "dataset_info.json").write_text(json.dumps(info))
    (folder / "features.json").write_text(json.dumps(features))
    (folder / "label.labels.txt").write_text("bad\ngood\n")


def write_example_files(folder):
    n = np.arange(1000)
    clicks = {"user_id": n // 3, "country": np.where(n % 2, "de", "jp"), "price": (n % 97 + 1).astype("f4")}
    clicks |= {"age": np.ma.array(n % 50 + 20, mask=n % 10 == 0), "history": [[7] * (i % 4) for i in n]}
    ff.from_arrays(clicks).write_tfrecord(folder / "clicks", shards=2, compression="gzip")
    (folder / "houses.csv").write_text("name,area,price\n" + "".join(f"house {i},{i + 40},{i}.1\n" for i in range(100)))
    for name in ("cat", "dog"):
        (folder / "pets" / name).mkdir(parents=True)
        Image.new("RGB", (60, 40)).save(folder / "pets" / name / "1.jpg")
    pd.DataFrame({"energy": n / 2, "width": n % 7, "_label": n % 2, "_pivot": n * 1.5}).to_hdf(
        folder / "events.h5", key="df"
    )
    write_vcf(folder / "calls.vcf", "ABC", ["1 5 A G 0/1 0/0 0/0", "1 9 A G 1/1 0/1 ./.", "2 5 A G 0/0 1/1 0/0"])
    DNARecordsWriter(folder / "calls.vcf").write(folder / "genotypes", **EVERYTHING)
    _write_tfds(folder / "reviews")
    reviews = pd.DataFrame({"text": ["good", "bad"], "label": [1, 0]})
    reviews.to_json(folder / "reviews.jsonl", orient="records", lines=True)
    reviews.to_feather(folder / "reviews.arrow")
    photo = (folder / "pets/cat/1.jpg").read_bytes()
    for shard in range(2):
        numbers = range(10 * shard, 10 * shard + 10)
        samples = ({"__key__": f"{i:04}", "jpg": photo, "cls": i % 2, "json": b'{"year": 2020}'} for i in numbers)
        write_samples(folder / f"photos-{shard}.tar", samples)
