"""The same table in every kind of source: `id` counts the rows, and `x` is half of it."""

import bz2
import gzip
import json
import lzma
import zlib

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import zarr
import zstandard
from archives import write_samples
from wire import write_examples

import feedframe as ff

ROWS = 3000
PARTS = np.split(np.arange(ROWS), [0, 700, 701, 1500, 1900, 2600])  # the first file is empty
BUFFER = 60_000  # several windows for every source


def table(ids):
    return {"id": ids, "x": (ids / 2).astype("float32")}


def _tfrecord(folder, compressors):
    for number, ids in enumerate(PARTS):
        rows = ({"id": i, "x": i / 2} for i in ids)
        write_examples(folder / f"part-{number}", rows, compressors[number % len(compressors)])
    return lambda folder: ff.read_tfrecord(folder)


def _csv(folder, compress):
    for number, ids in enumerate(PARTS):
        text = "id,x,note\r\n" + "".join(f'{i},{i / 2},"a\r\n""b"",{i}"\r\n' for i in ids)
        (folder / f"part-{number}.csv").write_bytes(compress(text.encode()))
    return lambda folder: ff.read_csv(folder, schema={"id": "int64", "x": "float32"})


def _json(folder, dumps, compress=bytes):
    for number, ids in enumerate(PARTS):
        rows = [{"id": i, "x": i / 2, "note": [{"text": f'"]}},\n{i}'}]} for i in ids.tolist()]
        (folder / f"part-{number}.json").write_bytes(compress(dumps(rows).encode()))
    return lambda folder: ff.read_json(folder, schema={"id": "int64", "x": "float32"})


def _json_lines(rows):
    return "".join(f"{json.dumps(row)}\r\n\n" for row in rows)


def _text(folder, compress):
    for number, ids in enumerate(PARTS):
        (folder / f"part-{number}.txt").write_bytes(compress("\r\n".join(f"{i:04} {'é' * 9}" for i in ids).encode()))
    number = ff.col("text").str.slice(0, 4).cast("int64")
    return lambda folder: ff.read_text(folder).select(id=number, x=(number / 2).cast("float32"))


class Counting(ff.Source):
    def __init__(self):
        self.schema = {"id": ff.Dense("int64"), "x": ff.Dense("float32")}

    def blocks(self, size):
        return ff.Blocks(rows=[10] * (ROWS // 10), nbytes=[120] * (ROWS // 10))

    def read(self, blocks, columns):
        return table(np.concatenate(blocks))


def _concat(folder):
    _tfrecord(folder, [gzip.compress, bytes])
    extra = ff.from_arrays(table(np.arange(1000, ROWS + 500)))
    return lambda folder: ff.concat(
        [ff.read_tfrecord(folder).limit(1200), extra.filter(ff.col("id") >= 1200).select("x", "id").limit(ROWS - 1200)]
    )


def _parquet(folder, group_rows):
    for number, ids in enumerate(PARTS):
        # Text that nobody asks for makes a whole file more than a window can take.
        pq.write_table(
            pa.table({**table(ids), "note": pa.array([f"{i:40}" for i in ids], pa.string())}),
            folder / f"{number}.parquet",
            row_group_size=group_rows,
        )
    return lambda folder: ff.read_parquet(folder).drop("note")


def _arrow(folder, new_writer, batch_rows, **options):
    for number, ids in enumerate(PARTS):
        rows = pa.table({**table(ids), "note": pa.array([f"{i:20}" for i in ids], pa.string_view())})
        with new_writer(folder / f"{number}.arrow", rows.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
            writer.write_table(rows, batch_rows)
    return lambda folder: ff.read_arrow(folder).drop("note")


def _raw(folder):
    for number, ids in enumerate(PARTS):
        ids.astype(">i8").tofile(folder / f"{number:02}.bin")
    value = ff.col("value")
    return lambda folder: ff.read_raw(f"{folder}/{{00..06}}.bin", ">i8").select(id=value, x=(value / 2).cast("float32"))


def _numpy(folder, save):
    for number, ids in enumerate(PARTS):
        with (folder / str(number)).open("wb") as file:
            save(file, table(ids))
    return ff.read_numpy


def _hdf5(folder, **options):
    for number, ids in enumerate(PARTS[1:]):
        with h5py.File(folder / f"{number}.h5", "w") as file:
            for name, values in table(ids).items():
                file.create_dataset(name, data=values, **options)
    return ff.read_hdf


def _zarr(folder, **options):
    for name, values in table(np.arange(ROWS)).items():
        zarr.create_array(folder, name=name, data=values, **options)
    return lambda folder: ff.from_arrays(zarr.open_group(folder, mode="r"), lazy=True)


def _zarr_beside_a_view(folder):
    zarr.create_array(folder, data=table(np.arange(ROWS))["x"], chunks=(70,), zarr_format=2)
    ids = np.arange(ROWS)[::-1].copy()[::-1]
    return lambda folder: ff.from_arrays({"id": ids, "x": zarr.open_array(folder, mode="r")}, lazy=True)


def _mapped_arrow(folder):
    rows = pa.concat_tables(pa.table(table(ids)) for ids in PARTS)
    with pa.ipc.new_stream(folder / "a", rows.schema) as writer:
        writer.write_table(rows, 100)
    return lambda folder: ff.from_arrow(pa.ipc.open_stream(pa.memory_map(str(folder / "a"))).read_all())


def _pandas_hdf5(folder, layout):
    for number, ids in enumerate(PARTS[1:]):
        pd.DataFrame({**table(ids), "note": "text"}).to_hdf(folder / f"{number}.h5", key="df", format=layout)
    return lambda folder: ff.read_hdf(folder).drop("note")


def _files(folder):
    for number in range(ROWS):
        (folder / f"{number:04}").write_text(str(number))
    number = ff.col("bytes").cast("int64")
    return lambda folder: ff.read_files(folder).select(id=number, x=(number / 2).cast("float32"))


def _webdataset(folder, compressors):
    for number, ids in enumerate(PARTS):
        samples = ({"__key__": f"{'' if i % 50 else 'é'}{i}", "cls": i} for i in ids)
        write_samples(folder / f"{number}.tar", samples, compressors[number % len(compressors)])
    number = ff.col("cls")
    return lambda folder: ff.read_webdataset(folder).select(id=number, x=(number / 2).cast("float32"))


def _manifest(folder):
    _files(folder)
    paths = ff.from_arrays({"path": [f"{number:04}" for number in range(ROWS)]})

    def read(folder):
        number = ff.col("path").read_file(folder).cast("int64")
        return paths.select(id=number, x=(number / 2).cast("float32"))

    return read


def _tfds(folder):
    _tfrecord(folder, [bytes])
    for number in range(len(PARTS)):
        (folder / f"part-{number}").rename(folder / f"toy-train.tfrecord-{number:05}-of-{len(PARTS):05}")
    splits = [{"name": "train", "shardLengths": [str(len(ids)) for ids in PARTS]}]
    features = {"id": {"tensor": {"dtype": "int64"}}, "x": {"tensor": {"dtype": "float32"}}}
    (folder / "dataset_info.json").write_text(json.dumps({"name": "toy", "splits": splits}))
    (folder / "features.json").write_text(json.dumps({"featuresDict": {"features": features}}))
    return lambda folder: ff.read_tfds(folder, "train")


def _through_fsspec(folder):
    _tfrecord(folder, [bytes, gzip.compress])
    return lambda folder: ff.read_tfrecord(f"local://{folder}")


def _packed(folder):
    """Each id three times over, in documents of two items or one."""
    tokens = np.arange(ROWS).repeat(3)
    documents = np.split(tokens, np.cumsum([2, 2, 1] * (len(tokens) // 5))[:-1])
    for number, part in enumerate(np.array_split(np.arange(len(documents)), 7)):
        rows = ({"ids": documents[row]} for row in part)
        write_examples(folder / f"part-{number}", rows, gzip.compress if number % 3 else bytes)
    first = ff.col("ids").get(0)
    return lambda folder: ff.read_tfrecord(folder).pack("ids", 3).select(id=first, x=(first / 2).cast("float32"))


def _exploded(folder):
    episodes = np.split(np.arange(ROWS), np.cumsum([1, 30, 7, 2] * (ROWS // 40))[:-1])
    for number, part in enumerate(np.array_split(np.arange(len(episodes)), 5)):
        rows = ({"id": episodes[row], "x": episodes[row] / 2} for row in part)
        write_examples(folder / f"part-{number}", rows, gzip.compress if number % 2 else bytes)
    return lambda folder: ff.read_tfrecord(folder).explode("id", "x")


def _windowed(folder):
    _tfrecord(folder, [gzip.compress, bytes])

    def read(folder):
        runs = ff.read_tfrecord(folder).assign(run=ff.col("id") // 450)
        windows = runs.windows({"ids": ("id", -1, 1), "xs": ("x", 0, 3)}, by="run", edge="repeat")
        return windows.select(id=ff.col("ids").get(1), x=ff.col("xs").get(0))

    return read


# Each writes its files into a folder, and returns a function from that folder (or a copy) to the frame.
SOURCES = {
    "tfrecord": lambda folder: _tfrecord(folder, [bytes]),
    "tfrecord-gzip": lambda folder: _tfrecord(folder, [gzip.compress]),
    "tfrecord-mixed": lambda folder: _tfrecord(folder, [bytes, gzip.compress, zlib.compress]),
    "tfrecord-codecs": lambda folder: _tfrecord(folder, [lzma.compress, bz2.compress, zstandard.compress, bytes]),
    "csv": lambda folder: _csv(folder, bytes),
    "csv-gzip": lambda folder: _csv(folder, gzip.compress),
    "csv-zstd": lambda folder: _csv(folder, zstandard.compress),
    "json-lines": lambda folder: _json(folder, _json_lines),
    "json-lines-gzip": lambda folder: _json(folder, _json_lines, gzip.compress),
    "json-array": lambda folder: _json(folder, lambda rows: json.dumps(rows, indent=1)),
    "json-objects": lambda folder: _json(folder, lambda rows: "".join(json.dumps(row, indent=1) for row in rows)),
    "text": lambda folder: _text(folder, bytes),
    "text-gzip": lambda folder: _text(folder, gzip.compress),
    "arrays": lambda _: lambda _: ff.from_arrays(table(np.arange(ROWS))),
    "pandas": lambda _: lambda _: ff.from_pandas(pd.DataFrame(table(np.arange(ROWS)))),
    "arrow": lambda _: lambda _: ff.from_arrow(pa.concat_tables(pa.table(table(ids)) for ids in PARTS)),
    "arrow-mapped": _mapped_arrow,
    "zarr-sharded": lambda folder: _zarr(folder, chunks=(100,), shards=(500,)),
    "zarr-beside-a-view": _zarr_beside_a_view,
    "custom": lambda _: lambda _: ff.from_source(Counting()),
    "concat": _concat,
    "packed": _packed,
    "exploded": _exploded,
    "windowed": _windowed,
    "parquet": lambda folder: _parquet(folder, 20),
    "parquet-large-groups": lambda folder: _parquet(folder, 600),
    "arrow-file": lambda folder: _arrow(folder, pa.ipc.new_file, None),
    "arrow-stream-compressed": lambda folder: _arrow(folder, pa.ipc.new_stream, 50, compression="lz4"),
    "raw": _raw,
    "npy": lambda folder: _numpy(folder, lambda file, t: np.save(file, np.rec.fromarrays(t.values(), names=list(t)))),
    "npz": lambda folder: _numpy(folder, lambda file, t: np.savez(file, **t)),
    "npz-compressed": lambda folder: _numpy(folder, lambda file, t: np.savez_compressed(file, **t)),
    "hdf5": _hdf5,
    "hdf5-gzip": lambda folder: _hdf5(folder, chunks=(25,), maxshape=(None,), compression="gzip"),
    "pandas-fixed": lambda folder: _pandas_hdf5(folder, "fixed"),
    "pandas-table": lambda folder: _pandas_hdf5(folder, "table"),
    "files": _files,
    "manifest": _manifest,
    "webdataset": lambda folder: _webdataset(folder, [bytes]),
    "webdataset-mixed": lambda folder: _webdataset(folder, [bytes, gzip.compress, zstandard.compress]),
    "tfds": _tfds,
    "fsspec": _through_fsspec,
}


def ids_of(batches):
    return [batch["id"].tolist() for batch in batches]


def flat(lists):
    return [item for items in lists for item in items]
