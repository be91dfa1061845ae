"""Writes the workloads' files into a folder: python make_data.py DATA.

TensorFlow writes the TFRecords, so that no reader is measured on its own writer's bytes.
"""

import contextlib
import gzip
import io
import json
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import tensorflow as tf
from PIL import Image

SHARDS = 4


def write_examples(folder, rows, compression=""):
    folder.mkdir(exist_ok=True)
    paths = [folder / f"part-{i:05}-of-{SHARDS:05}.tfrecord{'.gz' if compression else ''}" for i in range(SHARDS)]
    with contextlib.ExitStack() as stack:
        writers = [stack.enter_context(tf.io.TFRecordWriter(str(path), compression)) for path in paths]
        for number, row in enumerate(rows):
            example = tf.train.Example()
            for name, values in row.items():
                kind = {bytes: "bytes_list", float: "float_list", int: "int64_list"}[type(values[0])]
                getattr(example.features.feature[name], kind).value.extend(values)
            writers[number % SHARDS].write(example.SerializeToString(deterministic=True))


def clicks(root, rng, rows):
    """Click-log shape: a label, 13 floats and 26 ids, as TFRecord, CSV and Parquet."""
    columns = {"label": rng.integers(0, 2, rows)}
    columns |= {f"f{i}": rng.lognormal(size=rows).round(3).astype("f4") for i in range(13)}
    columns |= {f"c{i}": rng.integers(0, 10 ** (1 + i % 7), rows) for i in range(26)}
    table = pa.table(columns)
    records = (row for batch in table.to_batches(10_000) for row in batch.to_pylist())
    write_examples(root / "clicks", ({k: [v] for k, v in row.items()} for row in records))
    for kind in ("csv", "parquet"):
        (root / kind).mkdir(exist_ok=True)
    for i in range(SHARDS):
        part = table.slice(i * rows // SHARDS, rows // SHARDS)
        pyarrow.csv.write_csv(part, root / "csv" / f"part-{i}.csv")
        pyarrow.parquet.write_table(part, root / "parquet" / f"part-{i}.parquet", row_group_size=50_000)


def events(root, rng, rows):
    """Collider-event shape: 200 floats, a label and a pivot."""
    data = rng.normal(size=(rows, 200)).astype("f4")
    np.save(root / "events.npy", data)
    records = ({"data": x.tolist(), "labels": [float(x[0] > 0)], "meta": [float(x[1])]} for x in data)
    write_examples(root / "events", records)


def tokens(root, rng, rows):
    """Token ids, 8 to 512 a row."""
    lengths = rng.lognormal(4.8, 0.7, rows).clip(8, 512).astype(int)
    records = ({"ids": (rng.zipf(1.2, n) % 50_000).tolist(), "label": [int(n % 2)]} for n in lengths)
    write_examples(root / "tokens", records)


def genotypes(root, rng, rows):
    """Sparse dosages, 5% of 100,000 positions, gzipped."""

    def record(key):
        indices = np.flatnonzero(rng.random(100_000) < 0.05)
        values = rng.choice([1.0, 2.0], len(indices), p=[0.8, 0.2])
        return {"key": [key], "indices": indices.tolist(), "values": values.tolist(), "dense_shape": [100_000]}

    write_examples(root / "genotypes", map(record, range(rows)), "GZIP")


def images(root, rng, rows):
    """JPEGs of 500 x 375 with detail at several scales, about the size of ImageNet's."""
    (root / "images").mkdir(exist_ok=True)
    for i in range(rows):
        layers = [Image.fromarray(rng.integers(0, 256, (n, n, 3), "u1")) for n in (6, 40, 300)]
        pixels = sum(w * np.asarray(x.resize((500, 375))) for w, x in zip((0.5, 0.3, 0.2), layers))
        Image.fromarray(pixels.astype("u1")).save(root / "images" / f"{i:05}.jpg", quality=92)


def augment(root, rng, rows):
    """The images as ImageNet's TFRecords have them."""
    paths = sorted((root / "images").glob("*.jpg"))[:rows]

    def record(number, path):
        width, height = Image.open(path).size
        return {
            "image/encoded": [path.read_bytes()],
            "image/format": [b"JPEG"],
            "image/class/label": [number],
            "image/height": [height],
            "image/width": [width],
            "image/filename": [path.name.encode()],
        }

    write_examples(root / "augment", (record(*each) for each in enumerate(paths)))


def episodes(root, rng, count):
    """A camera pans over a scene. A record is an episode, laid out as TFDS does it."""

    def record(number):
        steps = int(rng.integers(30, 201))
        layers = [Image.fromarray(rng.integers(0, 256, (n, n, 3), "u1")).resize((128, 128)) for n in (4, 24)]
        scene, frames = Image.blend(*layers, 0.35), []
        for x, y in (32 + rng.integers(-2, 3, (steps, 2)).cumsum(0)).clip(0, 64).tolist():
            scene.crop((x, y, x + 64, y + 64)).save(out := io.BytesIO(), "JPEG", quality=90)
            frames.append(out.getvalue())
        state, action = rng.normal(size=(steps, 14)), rng.normal(size=(steps, 7))
        state[:, 0] = action[:, 0] = number
        state[:, 1] = action[:, 1] = np.arange(steps)
        first, last = [1] + [0] * (steps - 1), [0] * (steps - 1) + [1]
        return {
            "episode_id": [number],
            "steps/observation/image": frames,
            "steps/observation/state": state.ravel().tolist(),
            "steps/action": action.ravel().tolist(),
            "steps/reward": [float(x) for x in last],
            "steps/is_first": first,
            "steps/is_last": last,
        }

    write_examples(root / "episodes", map(record, range(count)))


def text(root, rng, nbytes, vocabulary=50_000):
    """A median of 400 words a document. Common words are short, and some need JSON's escapes or UTF-8."""
    syllables = [c + v for c in ["", *"bcdfghklmnprstvw", "th", "st"] for v in [*"aeiou", "er", "in", "an"]]
    sizes = 1 + np.log10(np.arange(vocabulary) / 5 + 1) * rng.uniform(0.4, 1, vocabulary)
    picks = rng.integers(0, len(syllables), (vocabulary, 5)).tolist()
    words = np.array(["".join(syllables[i] for i in row[: int(n)]) for row, n in zip(picks, sizes)], object)
    words[[2, 4, 20, 60, 300, 900]] += np.array([",", ".", ".\n", '"', "é", "—"], object)
    odds = 1 / (np.arange(vocabulary) + 2.7)
    cumulative = np.cumsum(odds / odds.sum())
    (root / "text").mkdir(exist_ok=True)
    number = 0
    for shard in range(SHARDS):
        with open(root / "text" / f"part-{shard}.jsonl", "wb") as out:
            while out.tell() < nbytes / SHARDS:
                length = int(np.clip(rng.lognormal(6, 1), 10, 30_000))
                document = " ".join(words.take(cumulative.searchsorted(rng.random(length)), mode="clip").tolist())
                row = {"id": number, "source": f"site{rng.integers(20)}", "text": document}
                out.write(json.dumps(row, ensure_ascii=False).encode() + b"\n")
                number += 1


def vcf(root, rng, rows, samples=2_000):
    """Variants on three contigs, mostly rare, with 0.2% of calls missing."""
    calls = np.array([b"\t0/0", b"\t0/1", b"\t1/1", b"\t./."])
    header = ["##fileformat=VCFv4.2", *(f"##contig=<ID={contig}>" for contig in (1, 2, 3))]
    header.append('##FORMAT=<ID=GT,Number=1,Type=String,Description="Genotype">')
    fixed = ["#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT"]
    header.append("\t".join(fixed + [f"S{i}" for i in range(samples)]))
    with gzip.open(root / "calls.vcf.gz", "wb", compresslevel=4) as out:
        out.write("\n".join(header).encode() + b"\n")
        for i in range(rows):
            counts = rng.binomial(2, 0.95 * (2 * samples) ** -rng.random(), samples)
            counts[rng.random(samples) < 0.002] = 3
            site = f"{1 + 3 * i // rows}\t{100 * i + 1}\t.\tA\tG\t.\tPASS\t.\tGT"
            out.write(site.encode() + calls[counts].tobytes() + b"\n")


if __name__ == "__main__":
    (root := Path(sys.argv[1])).mkdir(parents=True, exist_ok=True)
    sizes = {clicks: 1_000_000, events: 500_000, tokens: 300_000, genotypes: 8_000, images: 2_000, augment: 2_000}
    for make, size in (sizes | {episodes: 600, text: 150e6, vcf: 10_000}).items():
        make(root, np.random.default_rng(0), size)
        print(make.__name__, "written", flush=True)
