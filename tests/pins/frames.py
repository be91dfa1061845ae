"""A frame of every kind of source, with an `id` that tells its rows apart. Each fills several windows."""

import io
from functools import cache

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import zarr

import feedframe as ff
from feedframe import col
from feedframe.dna import DNARecordsReader
from pins.inputs import folder
from pins.written import scatter

# By the start of the name. Less where rows are light or costly to make, so that there are still several windows.
_BUFFERS = {
    "files": 240 << 10,
    "images": 240 << 10,
    "dna": 1 << 20,
    "memory": 1 << 20,
    "parquet-no-statistics": 1 << 20,
}


def buffer_of(name):
    return next((size for prefix, size in _BUFFERS.items() if name.startswith(prefix)), 3 << 20)


class Uneven(ff.Source):
    """Its name is part of its fingerprint."""

    def __init__(self, run=1, **options):
        self.schema, self._run, self._options = {"id": ff.Dense("int64")}, run, options

    def blocks(self, size):
        rows = [1 + scatter(number, 30) for number in range(2000)]
        nbytes = [count * (20 + scatter(number + 1, 150)) for number, count in enumerate(rows)]
        continues = [number % self._run > 0 and number < 1700 for number in range(2000)]
        return ff.Blocks(rows, nbytes, continues, **self._options)

    def read(self, blocks, columns):
        return {"id": np.concatenate(blocks)}


def _table():
    ids = np.arange(50_000)
    return {"id": ids, "x": (ids / 2).astype("float32"), "text": [f"t{i % 10}" for i in range(len(ids))]}


def _lazy(**chunk_rows):
    ids = np.arange(30_000)
    shapes = {"id": (), "v": (16,), "w": (12,)}

    def stored(name):
        values = np.add.outer(ids, np.zeros(shapes[name], "int64"))
        return zarr.create_array({}, data=values, chunks=(chunk_rows[name], *shapes[name]))

    return lambda: ff.from_arrays({"id": ids} | {name: stored(name) for name in chunk_rows}, lazy=True)


def _unchunked(**options):
    file = h5py.File(io.BytesIO(), "w")
    file["id"] = np.arange(50_000)
    return ff.from_arrays(file, **options)


def _mapped():
    table, sink = pa.table(_table()), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table, 1000)
    return ff.from_arrow(pa.ipc.open_stream(sink.getvalue().to_pybytes()).read_all())


def _read(read, name, **options):
    return lambda: read(folder(name), **options)


def _with_id(open_frame, expression):
    return lambda: open_frame().select(id=expression)


def _concat():
    def ids(name, first):
        return FRAMES[name]().select(id=col("id").cast("int64") + first)

    inner = ff.concat([ids("csv", 100_000).limit(9001), ids("memory-arrays", 200_000).filter(col("id") % 3 > 0)])
    last = ids("parquet-types-large-groups", 300_000).filter(col("id") % 5 > 1).limit(11_000)
    return ff.concat([ids("tfrecord-mixed", 0).filter(col("id") % 4 > 0).limit(15_000), inner, last])


def _packed(name, **options):
    def documents(ids):
        return [[row] * scatter(row, 12) for row in ids.tolist()]

    def make():
        ids = ff.apply(documents, "id", type=ff.Ragged("int32"), key="repeated")
        rows = FRAMES[name]().select(ids=ids).pack("ids", 16, **options)
        return rows.select(id=(col("ids").get(0) + 7 * col("ids").get(11) + col("position_ids").get(15)).cast("int64"))

    return make


def _exploded(name):
    def episodes(ids):
        return [[16 * row + step for step in range(scatter(row, 5))] for row in ids.tolist()]

    steps = ff.apply(episodes, "id", type=ff.Ragged("int64"), key="steps")
    return lambda: FRAMES[name]().select(id=steps).explode("id")


def _windowed(name, **options):
    def make():
        rows = FRAMES[name]().select("id", run=col("id") // 23).windows({"ids": ("id", -2, 3)}, by="run", **options)
        return rows.select(id=col("id") + 3 * col("ids").get(0) + 5 * col("ids").get(4))

    return make


def _packed_files():
    data = col("path").cast("str").read_file(folder("manifest"), on_error="skip").decode_raw("uint8")
    rows = ff.read_csv(folder("manifest") / "list.csv").select(ids=data).pack("ids", 1024)
    return rows.select(id=col("ids").get(0).cast("int64") + 9 * col("position_ids").get(1023).cast("int64"))


def _dna(name, method, **options):
    return lambda: getattr(DNARecordsReader(folder(name)), method)(**options).rename({"key": "id"})


_GERMAN = {"delimiter": ";", "decimal_comma": True, "thousands": ".", "null_values": ["-"]}
_NUMBER_IN_PATH = col("path").str.slice(-9, -4).cast("int64")
_AS_THEY_ARE = {
    ff.read_tfrecord: "tfrecord tfrecord-gzip tfrecord-zlib tfrecord-mixed tfrecord-many-gzip",
    ff.read_csv: "csv csv-gzip csv-bom csv-zstd csv-bz2 csv-xz",
    ff.read_arrow: "arrow-lists arrow-small-batches arrow-shared-text arrow-compressed arrow-compressed-shared-text",
    ff.read_json: "json json-gzip json-array json-objects",
    ff.read_parquet: "parquet-text parquet-dictionary parquet-no-statistics parquet-lists parquet-hive",
    ff.read_numpy: "npy-records npz npz-compressed npz-mixed-column-major",
    ff.read_hdf: """hdf5 hdf5-chunked hdf5-gzip hdf5-gzip-odd-chunks hdf5-gzip-coprime-chunks hdf5-variable
        hdf5-compound pandas-fixed pandas-table""",
}

FRAMES = {
    **{name: _read(read, name) for read, names in _AS_THEY_ARE.items() for name in names.split()},
    "tfrecord-bytes": _with_id(
        _read(ff.read_tfrecord, "tfrecord-bytes", record="bytes"), col("record").str.slice(0, 5).cast("int64")
    ),
    "tfrecord-sequence": _read(ff.read_tfrecord, "tfrecord-sequence", record="sequence_example"),
    "tfrecord-damaged": _read(ff.read_tfrecord, "tfrecord-damaged", on_error="skip"),
    "tfrecord-fsspec": lambda: ff.read_tfrecord(f"local://{folder('tfrecord-mixed')}"),
    "text": lambda: ff.read_text(folder("text")).with_index("id"),
    "csv-headless": _read(ff.read_csv, "csv-headless", header=False, names=["id", "x", "note"]),
    "csv-titled": _read(ff.read_csv, "csv-titled", skip_rows=2, skip_footer=2),
    "csv-title-found": _read(ff.read_csv, "csv-titled", skip_footer=2),
    "csv-gappy": _read(ff.read_csv, "csv-gappy", comment_prefix="#"),
    "csv-gaps-kept": _with_id(
        _read(ff.read_csv, "csv-gappy", comment_prefix="#", skip_empty_rows=False), col("id").fill_null(-1)
    ),
    "csv-damaged": _read(ff.read_csv, "csv-damaged", on_error="skip"),
    "csv-cp1252": _read(ff.read_csv, "csv-cp1252", encoding="cp1252", **_GERMAN),
    "csv-utf16": _read(ff.read_csv, "csv-utf16", encoding="utf-16", **_GERMAN),
    **{
        name: _with_id(_read(ff.read_parquet, name), col("id"))
        for name in ("parquet-types", "parquet-types-large-groups", "parquet-int96")
    },
    "parquet-some-columns": _read(ff.read_parquet, "parquet-types", schema={"id": "int64"}),
    "arrow-types": _with_id(_read(ff.read_arrow, "arrow-types"), col("id")),
    "raw": _with_id(_read(ff.read_raw, "raw", dtype=">u2", shape=20), col("value").get(0)),
    "npy": _with_id(_read(ff.read_numpy, "npy"), col("value").get(0)),
    "npy-column-major": _with_id(_read(ff.read_numpy, "npy-column-major"), col("value").get(0)),
    "npz-some-keys": _read(ff.read_numpy, "npz", keys=["v", "id"]),
    "hdf5-some-keys": _read(ff.read_hdf, "hdf5-gzip", key=["v", "id"]),
    "pandas-with-index": _read(ff.read_hdf, "pandas-fixed", index=True),
    **{name: _with_id(_read(ff.read_webdataset, name), col("cls")) for name in ("tar", "tar-mixed")},
    "packed-files": _packed_files,
    "files": _with_id(_read(ff.read_files, "images"), _NUMBER_IN_PATH),
    "images": _with_id(_read(ff.read_images, "images", size=2), _NUMBER_IN_PATH),
    "tfds": _read(ff.read_tfds, "tfds", split="train"),
    "tfds-slice": _read(ff.read_tfds, "tfds", split="train[10%:-1234]"),
    "tfds-joined": _read(ff.read_tfds, "tfds", split="test[500:]+train[:75%]"),
    "memory-arrays": lambda: ff.from_arrays(_table()),
    "memory-pandas": lambda: ff.from_pandas(pd.DataFrame(_table())),
    "memory-arrow": lambda: ff.from_arrow(pa.Table.from_batches(pa.table(_table()).to_batches(7001))),
    "memory-materialized": lambda: FRAMES["tfrecord-gzip"]().filter(col("id") % 9 > 0).materialize(),
    "memory-arrow-mapped": _mapped,
    "memory-view": lambda: ff.from_arrays({"id": np.arange(50_000)[::-1], "v": np.arange(100_000).reshape(2, -1).T}),
    "memory-h5py": _unchunked,
    "memory-h5py-lazy": lambda: _unchunked(lazy=True),
    "zarr": _lazy(id=30_000, v=250),
    "zarr-odd-chunks": _lazy(v=301, w=97),
    "custom": lambda: ff.from_source(Uneven()),
    "custom-runs": lambda: ff.from_source(Uneven(run=20)),
    "custom-lanes": lambda: ff.from_source(Uneven(run=90, lanes=3)),
    "concat": _concat,
    "packed": _packed("tfrecord-mixed", separator=0),
    "packed-whole": _packed("parquet-text", split=False),
    "memory-packed": _packed("memory-arrays"),
    "exploded": _exploded("tfrecord-mixed"),
    "memory-exploded": _exploded("memory-arrays"),
    "windowed": _windowed("tfrecord-mixed", stride=2),
    "windowed-repeat": _windowed("parquet-text", edge="repeat"),
    "memory-windowed": _windowed("memory-arrays"),
    "dna-variants": _dna("dna-variants", "variant_wise"),
    "dna-variants-parquet": _dna("dna-variants", "variant_wise", chromosomes=[1, 3], format="parquet"),
    "dna-samples": _dna("dna-samples", "sample_wise", genome_wide=True),
    "dna-samples-parquet": _dna("dna-samples", "sample_wise", format="parquet"),
}
# Too long to run, but only such a group has more than the least number of lanes.
TABLES_ONLY = {"parquet-vast-group": _read(ff.read_parquet, "parquet-vast-group")}
TABLES_ONLY["zarr-vast-chunks"] = lambda: ff.from_arrays(
    zarr.create_array({}, shape=(20_001, 96, 96, 3), dtype="uint8", chunks=(5000, 24, 24, 1))
)


@cache
def frame_of(name):
    return (FRAMES | TABLES_ONLY)[name]()
