"""How the inputs in `released/samples-*.tar.xz` were made. Their bytes depend on a library, so tests never run this."""

import bz2
import decimal
import lzma
import tempfile
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import zstandard
from genomes import write_vcf

from feedframe.dna import DNARecordsWriter
from pins.written import PARTS, scatter

FILLED = [np.array(ids, np.int32) for ids in PARTS[1:]]


def _texts(ids):
    return ["w" * (1 + scatter(i % 64, 60)) for i in ids.tolist()]


def _lists(ids):
    return [list(range(scatter(i % 64, 9))) for i in ids.tolist()]


def _every_type(ids):
    small = ids % 4
    return {
        "flag": small == 0,
        "flags": [[True] * n for n in small.tolist()],
        "tiny": small.astype("int8"),
        "long": pa.array(small.astype("int64"), mask=small == 3),
        "single": small.astype("float32"),
        "double": small.astype("float64"),
        "stamp": small.astype("datetime64[us]"),
        "fixed": pa.array([b"abcde"] * len(ids), pa.binary(5)),
        "price": pa.array([decimal.Decimal("1.25")] * len(ids), pa.decimal128(20, 2)),
        "point": pa.StructArray.from_arrays([small, small], ["x", "y"]),
    }


def _text(ids):
    return {"text": _texts(ids)}


def _parquet(columns, group_rows, *, parts=FILLED, name="{}.parquet", **options):
    options = {"use_dictionary": False, "compression": "zstd", **options}

    def write(folder):
        for number, ids in enumerate(parts):
            path = folder / name.format(number, number % 2)
            path.parent.mkdir(parents=True, exist_ok=True)
            table = pa.table({"id": ids, **columns(ids)})
            pq.write_table(table, path, group_rows, column_encoding={"id": "DELTA_BINARY_PACKED"}, **options)

    return write


def _vast_group(folder):
    pq.write_table(pa.table({"id": np.zeros(4_000_000, np.int64)}), folder / "0.parquet", 4_000_000)


def _arrow(columns, batch_rows, new=pa.ipc.new_file, **options):
    def write(folder):
        for number, ids in enumerate(FILLED):
            table = pa.table({"id": ids, **columns(ids)})
            with new(folder / f"{number}.arrow", table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
                writer.write_table(table, batch_rows)

    return write


def _shared_text(ids):
    return {"view": pa.array(_texts(ids), pa.string_view()), "coded": pa.array(_texts(ids)).dictionary_encode()}


def _raw(folder):
    for number, ids in enumerate(FILLED):
        np.repeat(ids, 20).astype(">u2").tofile(folder / f"{number}.bin")


def _compressed_csv(compress, files, width):
    """More files than there are lanes."""

    def write(folder):
        for number in range(files):
            rows = "".join(f"{number * 300 + i},{'n' * (width + scatter(i, 90))}\n" for i in range(300))
            (folder / f"{number:02}.csv").write_bytes(compress(f"id,note\n{rows}".encode()))

    return write


def _arrays(ids):
    return {"id": ids, "flag": ids % 4 == 0, "v": np.zeros((len(ids), 9, 2), np.float32)}


def _npz(*savers, order="C"):
    def write(folder):
        for number, ids in enumerate(FILLED):
            arrays = {name: np.asarray(array, order=order) for name, array in _arrays(ids).items()}
            savers[number % len(savers)](folder / f"{number}.npz", **arrays)

    return write


def _hdf5(columns, chunk_rows=None, **options):
    def write(folder):
        for number, ids in enumerate(np.array_split(np.concatenate(FILLED), [13_001])):
            with h5py.File(folder / f"{number}.h5", "w") as file:
                for place, (name, array) in enumerate(columns(ids).items()):
                    chunks = chunk_rows and (chunk_rows[place], *array.shape[1:])
                    file.create_dataset(name, data=array, chunks=chunks, **options)

    return write


def _variable(ids):
    lists = np.empty(len(ids), h5py.vlen_dtype("int32"))
    lists[:] = [np.array(items, np.int32) for items in _lists(ids)]
    return {"id": ids, "text": np.array(_texts(ids), h5py.string_dtype()), "items": lists}


def _compound(ids):
    return {"rows": np.rec.fromarrays([ids, np.full(len(ids), b"abc", "S70")], names=["id", "text"])}


def _pandas(layout):
    def write(folder):
        for number, ids in enumerate(np.array_split(np.concatenate(FILLED), [13_001])):
            df = pd.DataFrame({"id": ids, "a": 0.5, "b": 1.5, "flag": ids % 4 == 0, "text": _texts(ids)})
            df.index = np.zeros(len(df), np.int64)
            df.to_hdf(folder / f"{number}.h5", key="df", format=layout, index=False)

    return write


def _dna(samples, variants, **options):
    def write(folder):
        rows = [
            f"{1 + v * 3 // variants} {v + 1} A C "
            + " ".join(("0/1", "0/0", "1/1")[scatter(v % 16 + s % 16, 3)] for s in range(samples))
            for v in range(variants)
        ]
        with tempfile.TemporaryDirectory() as scratch:
            vcf = write_vcf(Path(scratch) / "a.vcf", [f"s{s}" for s in range(samples)], rows)
            DNARecordsWriter(vcf, block_size=5000).write(folder, parquet_format=True, gzip=False, **options)

    return write


_GZIP = {"compression": "gzip", "shuffle": True}

SAMPLES = {
    "parquet-types": _parquet(_every_type, 700),
    "parquet-types-large-groups": _parquet(_every_type, 8000),
    "parquet-int96": _parquet(_every_type, 3000, use_deprecated_int96_timestamps=True),
    "parquet-text": _parquet(_text, 450),
    "parquet-dictionary": _parquet(_text, 450, use_dictionary=["text"]),
    "parquet-no-statistics": _parquet(_text, 450, use_dictionary=["text"], write_statistics=False),
    "parquet-lists": _parquet(lambda ids: {"items": _lists(ids), "words": [[t, t] for t in _texts(ids)]}, 5000),
    "parquet-hive": _parquet(_text, 900, name="year=202{1}/site=s{0}/part.parquet"),
    "parquet-vast-group": _vast_group,
    "arrow-types": _arrow(_every_type, None),
    "arrow-lists": _arrow(lambda ids: {"items": _lists(ids), "text": _texts(ids)}, 4000),
    "arrow-small-batches": _arrow(_text, 9, pa.ipc.new_stream),
    "arrow-shared-text": _arrow(_shared_text, 5000),
    "arrow-compressed": _arrow(_text, 900, compression="zstd"),
    "arrow-compressed-shared-text": _arrow(_shared_text, 900, compression="lz4"),
    "raw": _raw,
    "csv-zstd": _compressed_csv(zstandard.compress, 40, 300),
    "csv-bz2": _compressed_csv(bz2.compress, 40, 300),
    "csv-xz": _compressed_csv(lzma.compress, 40, 300),
    "npz": _npz(np.savez),
    "npz-compressed": _npz(np.savez_compressed),
    "npz-mixed-column-major": _npz(np.savez_compressed, np.savez, order="F"),
    "hdf5": _hdf5(_arrays),
    "hdf5-chunked": _hdf5(_arrays, (500, 500, 500)),
    "hdf5-gzip": _hdf5(_arrays, (200, 400, 300), **_GZIP),
    "hdf5-gzip-odd-chunks": _hdf5(_arrays, (250, 200, 125), **_GZIP),
    "hdf5-gzip-coprime-chunks": _hdf5(_arrays, (250, 300, 250), **_GZIP),
    "hdf5-variable": _hdf5(_variable),
    "hdf5-compound": _hdf5(_compound),
    "pandas-fixed": _pandas("fixed"),
    "pandas-table": _pandas("table"),
    "dna-variants": _dna(6, 6000, sample_wise=False, variant_wise=True),
    "dna-samples": _dna(3000, 12),
}
