"""Data that is awkward for memory. Each function writes into the current folder, and gives the code of its frame.

In that code, `n` is how many times over to read the data, and `many(path)` lists a path that often.
"""

import bz2
import gzip
import json
import lzma
import zlib
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import zarr
import zstandard
from archives import write_samples
from PIL import Image

import feedframe as ff

CASES = {}


def case(size=32):
    """`size` is the rows in a batch."""
    return lambda write: CASES.setdefault(write.__name__, (write, size))


def skewed_lists():
    """Many short ones, and then all the long ones."""
    lengths = np.concatenate([np.ones(2000, int), np.full(40, 250_000)])
    return ff.RaggedArray(np.ones(lengths.sum(), "int8"), np.append(0, lengths.cumsum()))


def prompts(rows):
    words = pa.array([f"{number:04} " * 2000 for number in range(40)])
    return pa.DictionaryArray.from_arrays(np.arange(rows, dtype="int32") % 40, words)


def write_page(path, shape=(1000, 1500)):
    Image.new("RGB", shape[::-1], "white").save(path, "PNG")


@case(2)
def tfrecord_skewed():
    ff.from_arrays({"ids": skewed_lists()}).write_tfrecord("a")
    return "ff.read_tfrecord(many('a'), schema={'ids': ff.Ragged('int64')})"


@case(64)
def tfrecord_gzip_of_zeros():
    ff.from_arrays({"x": np.zeros((6000, 1000), "f4")}).write_tfrecord("a", shards=12, compression="gzip")
    return "ff.read_tfrecord(many('a'))"


@case(8)
def tfrecord_mostly_absent():
    vectors = np.ma.masked_all((1500, 20_000), "f4")
    vectors[:8] = 1
    ff.from_arrays({"id": np.arange(1500), "x": vectors}).write_tfrecord("a")
    return "ff.read_tfrecord(many('a'))"


@case(4)
def tfrecord_padded_to_a_few_long_rows():
    lengths = np.where(np.arange(8000) % 50, 1, 100_000)
    ff.from_arrays(
        {"ids": ff.RaggedArray(np.ones(lengths.sum(), "i1"), np.append(0, lengths.cumsum()))}
    ).write_tfrecord("a")
    return "ff.read_tfrecord(many('a'), schema={'ids': ff.Ragged('int64')})"


@case(2)
def tfrecord_images_under_a_filter():
    write_page("page")
    ff.from_arrays({"png": [Path("page").read_bytes()] * 6}).write_tfrecord("a")
    return "ff.read_tfrecord(many('a')).select(x=ff.col('png').decode_image()).filter(ff.col('x').len() > 0)"


@case(4096)
def csv_tiny_rows():
    Path("a.csv").write_text("x\n" + "1\n" * 700_000)
    return "ff.read_csv(many('a.csv'))"


@case(1024)
def csv_gzip_of_one_line_repeated():
    Path("a.csv.gz").write_bytes(gzip.compress(b"a,b,c\n" + (b"1,2.5," + b"word" * 20 + b"\n") * 300_000))
    return "ff.read_csv(many('a.csv.gz'))"


def long_lines(mib):
    return b"a,b\n" + (b"1," + b"word" * 255 + b"w\n") * 1024 * mib


@case(256)
def csv_zstd_files_that_fill_their_windows():
    Path("a").write_bytes(zstandard.compress(long_lines(3)))
    return "ff.read_csv(many('a') * 7, schema={'a': 'int64'})"


@case(256)
def csv_xz_files_that_fill_their_dictionaries():
    Path("a").write_bytes(lzma.compress(long_lines(9)))
    return "ff.read_csv(many('a') * 2, schema={'a': 'int64'})"


@case(256)
def tfrecord_bz2_files_that_fill_their_blocks():
    ff.from_arrays({"x": [bytes(range(256)) * 4] * 900}).write_tfrecord("t")
    Path("a").write_bytes(bz2.compress(Path("t").read_bytes()))
    return "ff.read_tfrecord(many('a') * 4)"


@case(256)
def csv_mostly_absent():
    Path("a.csv").write_text(",".join(f"c{n}" for n in range(200)) + "\n" + ("1" + "," * 199 + "\n") * 8000)
    return "ff.read_csv(many('a.csv'))"


@case()
def parquet_repeated_text():
    lists = pa.ListArray.from_arrays(np.arange(3001, dtype="int32"), prompts(3000))
    pq.write_table(pa.table({"text": prompts(3000), "turns": lists}), "a", store_schema=False)
    return "ff.read_parquet(many('a'))"


@case()
def parquet_repeated_text_in_one_large_group():
    table = pa.table({"text": prompts(20_000), "x": pa.FixedSizeListArray.from_arrays(np.ones(2_000_000), 100)})
    pq.write_table(table, "a", store_schema=False)
    return "ff.read_parquet(many('a')).limit(4000 * n)"


@case()
def parquet_mostly_absent_tensors():
    pq.write_table(pa.table({"x": pa.array([[1.0] * 4000] + [None] * 2999, pa.list_(pa.float32(), 4000))}), "a")
    return "ff.read_parquet(many('a'))"


@case()
def parquet_columns_that_most_files_lack():
    Path(folder := f"t/source={'long' * 50}").mkdir(parents=True)
    pq.write_table(pa.table({"id": [0], "x": pa.array([[1.0] * 1000], pa.list_(pa.float32(), 1000))}), f"{folder}/a")
    pq.write_table(pa.table({"id": np.arange(10_000)}), f"{folder}/b")
    return "ff.read_parquet(many('t'))"


@case(256)
def parquet_wide_footers():
    pq.write_table(pa.table({f"c{number}": [1.0, 2.0] for number in range(400)}), "a")
    return "ff.read_parquet(many('a') * 40).select('c7')"


def write_one_batch(**columns):
    with pa.ipc.new_file("a", (table := pa.table(columns)).schema) as writer:
        writer.write_table(table)
    return "ff.read_arrow(many('a'))"


@case(256)
def arrow_one_huge_batch():
    write_one_batch(x=pa.FixedSizeListArray.from_arrays(np.ones(20_000_000), 200), text=["word" * 9] * 100_000)
    return "ff.read_arrow('a').limit(10_000 * n)"


@case(2)
def arrow_skewed():
    lists = skewed_lists()
    return write_one_batch(ids=pa.LargeListArray.from_arrays(lists.offsets, lists.values))


@case()
def arrow_views_and_dictionaries_of_repeated_text():
    text = pl.from_arrow(prompts(40)).cast(str).gather(np.arange(1500) % 40)
    pl.DataFrame({"view": text, "kind": text.cast(pl.Categorical)}).write_ipc("a")
    return "ff.read_arrow(many('a'))"


@case(4096)
def raw_single_tokens():
    np.ones(700_000, ">u2").tofile("a")
    return "ff.read_raw(many('a'), '>u2')"


@case(64)
def npy_read_as_a_wider_type():
    np.save("a.npy", np.ones((8000, 1000), "i1"))
    return "ff.read_numpy(many('a.npy'), schema={'value': ff.Dense('complex128', 1000)})"


@case(64)
def npy_column_major():
    np.save("a.npy", np.ones((60_000, 50), order="F"))
    return "ff.read_numpy(many('a.npy'))"


@case(64)
def npz_compressed():
    np.savez_compressed("a.npz", x=np.ones((30_000, 50)), y=np.ones((30_000, 50), order="F"))
    return "ff.read_numpy(many('a.npz'))"


@case(16)
def hdf5_compressed_and_mostly_absent():
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", (2000, 64, 64, 3), "u1", chunks=(16, 64, 64, 3), compression="gzip")[:200] = np.ones(
            (200, 64, 64, 3)
        )
    return "ff.read_hdf(many('a.h5'))"


@case()
def pandas_categories_of_long_text():
    text = pd.Categorical.from_codes(np.arange(3000) % 6, [f"{number} " * 5000 for number in range(6)])
    pd.DataFrame({"text": text}).to_hdf("a.h5", key="df", format="table")
    return "ff.read_hdf(many('a.h5'))"


@case(2)
def files_skewed():
    Path("t").mkdir()
    for number in range(600):
        Path(f"t/{number:03}").write_bytes(bytes(10 if number < 580 else 2 << 20))
    return "ff.read_files(many('t'))"


@case(2)
def images_small_and_then_large():
    Path("t").mkdir()
    for number in range(40):
        write_page(f"t/{number:02}.png", (2, 2) if number < 34 else (1000, 1500))
    return "ff.read_images(many('t'))"


@case(2)
def json_array_of_skewed_lists():
    Path("a").write_text(json.dumps([{"ids": [1]}] * 500 + [{"ids": [1] * 250_000}] * 10, separators=(",", ":")))
    return "ff.read_json(many('a'))"


@case(4096)
def json_of_empty_rows():
    Path("a").write_bytes(gzip.compress(b'{"x":0.5}\n' + b"{}\n" * 500_000))
    return "ff.read_json(many('a'))"


@case(4096)
def text_of_blank_lines():
    Path("a").write_bytes(gzip.compress(b"\n" * 600_000))
    return "ff.read_text(many('a'))"


@case(2)
def tfds_inflating_tensors():
    ff.from_arrays({"x": [zlib.compress(bytes(size)) for size in [4] * 200 + [2 << 20] * 20]}).write_tfrecord("t/a")
    split = {"name": "train", "shardLengths": ["220"], "filepathTemplate": "a"}
    feature = {"tensor": {"dtype": "uint8", "shape": {"dimensions": ["-1"]}, "encoding": "zlib"}}
    Path("t/dataset_info.json").write_text(json.dumps({"name": "toy", "splits": [split]}))
    Path("t/features.json").write_text(json.dumps({"featuresDict": {"features": {"x": feature}}}))
    return "ff.read_tfds('t', '+'.join(many('train')))"


@case(2)
def memory_skewed():
    np.save("offsets.npy", skewed_lists().offsets)
    lists = "ff.RaggedArray(np.zeros(np.load('offsets.npy')[-1], 'i1'), np.load('offsets.npy'))"  # untouched pages
    return f"ff.concat([ff.from_arrays({{'x': {lists}}}).select(x=ff.col('x').cast('float64'))] * n)"


@case(4)
def memory_one_hot_of_lists():
    lists = "ff.RaggedArray(np.ones(10_000 * n, 'i2'), np.arange(200 * n + 1) * 50)"
    return f"ff.from_arrays({{'x': {lists}}}).select(x=ff.col('x').one_hot(1000))"


@case(16)
def memory_sparse_made_dense():
    vector = "ff.sparse(ff.col('value') % 7, 'value', 20_000)"
    return f"ff.from_arrays(np.arange(500 * n)).select(x={vector}.to_dense().get(0))"


@case(8)
def packed_tiny_and_long_documents():
    lengths = np.concatenate([np.ones(100_000, int), np.full(20, 100_000)])
    lists = ff.RaggedArray(np.ones(lengths.sum(), "int8"), np.append(0, lengths.cumsum()))
    ff.from_arrays({"x": lists}).write_tfrecord("a", shards=8, compression="gzip")
    return "ff.read_tfrecord(many('a'), schema={'x': ff.Ragged('int64')}).pack('x', 2100)"


@case(8)
def packed_whole_from_memory():
    lists = "ff.RaggedArray(np.zeros(4_000_000 * n, 'i1'), np.arange(4000 * n + 1) * 1000)"
    return f"ff.from_arrays({{'x': {lists}}}).select(x=ff.col('x').cast('int64')).pack('x', 4000, split=False)"


def episodes_of_20_mb():
    frames = [bytes([step % 256]) * 100_000 for step in range(200)]
    ff.from_arrays({"steps/frame": [frames], "steps/action": [np.zeros(200)]}).write_tfrecord("a")
    steps = "ff.read_tfrecord(many('a')).with_index().explode('steps/')"
    return steps + ".windows({'past': ('steps/frame', -1, 1)}, by='index', edge='repeat')"


@case(2)
def windows_over_a_file_for_each_row():
    for number in range(40):
        Path(f"{number}").write_bytes(bytes(500_000))
    return "ff.read_files(many('.')).windows({'clip': ('bytes', -1, 1)}, edge='repeat').select('clip')"


@case(4)
def tar_of_large_and_tiny_samples():
    samples = [{"__key__": str(i), "bin": bytes(1 << 20 if i < 30 else 1)} for i in range(1000)]
    write_samples("a.tar", samples)
    write_samples("b.tar.gz", samples, gzip.compress)
    return "ff.read_webdataset(many('a.tar') + many('b.tar.gz'))"


def _manifest_of_small_then_large_files():
    Image.new("RGB", (8, 8)).save("small.png")
    Path("large.png").write_bytes(Path("small.png").read_bytes() + bytes(4 << 20))
    return "ff.from_arrays({'path': ['small.png'] * 200 * n + ['large.png'] * 70 * n})"


@case(2)
def manifest_of_files():
    return f"{_manifest_of_small_then_large_files()}.select(x=ff.col('path').read_file('.'))"


@case(128)
def manifest_of_files_filtered_and_made_small():
    frame, data = _manifest_of_small_then_large_files(), "ff.col('path').read_file('.')"
    return f"{frame}.filter({data}.str.len_bytes() > 0).select(x={data}.decode_image(8))"


def _manifest_in_one_block():
    Path("a.bin").write_bytes(bytes(1 << 20))
    Path("list.csv").write_text("path\n" + "a.bin\n" * 200)
    return "ff.read_csv('list.csv').head(20 * n)", "ff.col('path').read_file('.')"


@case(2)
def windows_over_a_manifest():
    frame, data = _manifest_in_one_block()
    return f"{frame}.select(x={data}).windows({{'clip': ('x', 0, 2)}}, edge='repeat')"


@case(2)
def packed_manifest():
    frame, data = _manifest_in_one_block()
    return f"{frame}.select(x={data}.decode_raw('int64')).pack('x', 1 << 15)"


@case(2)
def exploded_manifest():
    frame, data = _manifest_in_one_block()
    return f"{frame}.select(x={data}.decode_raw('uint8', (-1, 1 << 18))).explode('x')"


@case(64)
def custom_source():
    Path("zeros.py").write_text(
        "import numpy as np, feedframe as ff\n"
        "class Ones(ff.Source):\n"
        "    schema = {'x': ff.Dense('float64', 500)}\n"
        "    def __init__(self, count): self.count = count\n"
        "    def blocks(self, size): return ff.Blocks([10] * self.count, [40_000] * self.count)\n"
        "    def read(self, blocks, columns): return {'x': np.ones((10 * len(blocks), 500))}\n"
    )
    return "ff.from_source(__import__('zeros').Ones(600 * n))"


@case()
def zarr_beside_a_view():
    zarr.create_array("a", data=np.ones((1000, 100, 100), "u1"), chunks=(100, 100, 100), shards=(200, 100, 100))
    view = "np.broadcast_to(np.ones((1000, 1)), (1000, 4000))"
    return f"ff.concat([ff.from_arrays(dict(x=zarr.open_array('a'), y={view}), lazy=True)] * 2 * n)"


@case()
def h5py_chunks():
    with h5py.File("a", "w") as file:
        file.create_dataset("x", data=np.ones((2000, 100, 100), "u1"), chunks=(16, 50, 50), compression=1)
    return "ff.concat([ff.from_arrays(h5py.File('a'), lazy=True)] * n)"


@case()
def h5py_rows():
    with h5py.File("a", "w") as file:
        file["x"] = np.ones((2000, 100, 100), "u1")
    return "ff.concat([ff.from_arrays(h5py.File('a'), lazy=True)] * n)"


@case()
def sliding_windows():
    return "ff.from_arrays(np.lib.stride_tricks.sliding_window_view(np.ones((2000 * n + 511, 4)), 512, axis=0))"
