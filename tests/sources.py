"""The same table in every kind of source: `id` counts the rows, and `x` is half of it."""

import gzip
import zlib

import numpy as np
import pandas as pd
import pyarrow as pa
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


# Each writes its files into a folder, and returns a function from that folder (or a copy) to the frame.
SOURCES = {
    "tfrecord": lambda folder: _tfrecord(folder, [bytes]),
    "tfrecord-gzip": lambda folder: _tfrecord(folder, [gzip.compress]),
    "tfrecord-mixed": lambda folder: _tfrecord(folder, [bytes, gzip.compress, zlib.compress]),
    "csv": lambda folder: _csv(folder, bytes),
    "csv-gzip": lambda folder: _csv(folder, gzip.compress),
    "arrays": lambda _: lambda _: ff.from_arrays(table(np.arange(ROWS))),
    "pandas": lambda _: lambda _: ff.from_pandas(pd.DataFrame(table(np.arange(ROWS)))),
    "arrow": lambda _: lambda _: ff.from_arrow(pa.concat_tables(pa.table(table(ids)) for ids in PARTS)),
    "custom": lambda _: lambda _: ff.from_source(Counting()),
    "concat": _concat,
}


def ids_of(batches):
    return [batch["id"].tolist() for batch in batches]


def flat(lists):
    return [item for items in lists for item in items]
