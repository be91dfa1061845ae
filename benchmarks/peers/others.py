"""Grain, Lance, datasets, Polars, pyarrow, and loaders written by hand."""

import itertools

import numpy as np
from workloads import BATCH, FLOATS, IDS, events_array, files

from peers.by_hand import (
    CORES,
    chunks,
    codecs,
    concat_then_split,
    from_image_records,
    from_lines,
    from_paths,
    from_step_records,
    from_table,
    sliced,
    threaded,
    to_numpy,
    tokenized,
)
from peers.copies import Spans, converted, mapped

CLICK = np.dtype([("label", "i8"), *((name, "f4") for name in FLOATS), *((name, "i8") for name in IDS)])
rng = np.random.default_rng(0)
seeds = itertools.count()


def grain(root, workload):
    """Raw records from ArrayRecord, decoded a batch at a time by threads that free the GIL."""
    import grain

    codecs()
    source = files(root, workload)
    if workload != "images":
        paths = sorted(map(str, converted(root, "arrayrecord", workload).iterdir()))
        source = grain.sources.ArrayRecordDataSource(paths, reader_options={"max_parallelism": "0"})
    collate = {"images": from_paths, "augment": from_image_records, "episodes": from_step_records}[workload]
    threads = grain.ReadOptions(num_threads=CORES, prefetch_buffer_size=2 * CORES)
    data = grain.MapDataset.source(source)
    return lambda: data.shuffle(next(seeds)).batch(BATCH[workload], batch_fn=list).map(collate).to_iter_dataset(threads)


def by_takes(take, rows, workload, batches):
    """A uniform shuffle by random access, several batches to a call, on all cores."""

    def epoch():
        orders = chunks(rng.permutation(rows), batches * BATCH[workload])
        return itertools.chain.from_iterable(threaded(lambda order: from_table(take(order), workload), orders))

    return epoch


def lance(root, workload):
    """Over a copy that was already cut into steps."""
    import lance

    codecs()
    data = lance.dataset(converted(root, "lance", workload) / "0")
    return by_takes(data.take, data.count_rows(), workload, 8)


def datasets(root, workload):
    """Arrow's `take` on an uncompressed, mapped copy, which avoids the slice a row that `dataset[indices]` makes."""
    import datasets

    data = datasets.Dataset.from_file(str(converted(root, "hf", workload) / "0.arrow"))
    return by_takes(data.data.table.take, len(data), workload, {"parquet": 32, "tokens": 64, "text": 4}[workload])


def polars(root, workload):
    """Everything in memory, then permuted: no streaming and no resume."""
    import polars as pl

    scan = {"csv": pl.scan_csv, "parquet": pl.scan_parquet, "text": pl.scan_ndjson}[workload]

    def epoch():
        frame = scan(files(root, workload)).drop("source", strict=False).collect()
        orders = chunks(rng.permutation(len(frame)), (4 if workload == "text" else 64) * BATCH[workload])
        frame = frame.rechunk()
        for columns in threaded(lambda order: {column.name: column.to_numpy() for column in frame[order]}, orders):
            yield from sliced(columns, BATCH[workload])

    return epoch


def pyarrow(root, workload):
    """By hand, in bounded memory: pieces of the files (row groups, or ranges of lines) in a random order, each decoded
    and permuted by one thread. The speed to approach, though a batch comes from one piece of about 50,000 rows."""
    import pyarrow as pa
    import pyarrow.csv
    import pyarrow.json
    import pyarrow.parquet as pq

    def pieces(path):
        if workload == "parquet":
            return [(path, group) for group in range(pq.read_metadata(path).num_row_groups)]
        data = mapped(path)
        edges = [data.find(b"\n") + 1 if workload == "csv" else 0]
        while edges[-1] < len(data):
            edges.append(data.find(b"\n", edges[-1] + (10 << 20)) + 1 or len(data))
        return [(path, slice(*pair)) for pair in itertools.pairwise(edges)]

    def load(piece):
        path, part = piece
        if workload == "parquet":
            table = pq.ParquetFile(path).read_row_group(part, use_threads=False)
        elif workload == "csv":
            options = pa.csv.ReadOptions(use_threads=False, block_size=1 << 20, column_names=CLICK.names)
            types = pa.csv.ConvertOptions(
                column_types={k: pa.from_numpy_dtype(CLICK[k]) for k in CLICK.names}, null_values=[]
            )
            table = pa.csv.read_csv(pa.BufferReader(pa.py_buffer(mapped(path))[part]), options, convert_options=types)
        else:
            options = pa.json.ReadOptions(use_threads=False, block_size=4 << 20)
            table = pa.json.read_json(pa.BufferReader(pa.py_buffer(mapped(path))[part]), options).select(["id", "text"])
        order = np.random.default_rng().permutation(len(table))
        return {name: values.take(order) for name, values in to_numpy(table).items()}

    def epoch():
        todo = [piece for path in files(root, workload) for piece in pieces(path)]
        for columns in threaded(load, [todo[i] for i in rng.permutation(len(todo))]):
            yield from sliced(columns, BATCH[workload])

    return epoch


def mapped_tokens(root, workload):
    """Megatron's layout: a mapped array of uint16, whose documents are shuffled, gathered in bulk and cut."""
    import pyarrow as pa

    folder = converted(root, "memmap", workload)
    lengths = np.load(folder / "lengths.npy")
    documents = pa.LargeListArray.from_arrays(
        np.append(0, lengths.cumsum()), np.asarray(np.load(folder / "ids.npy", mmap_mode="r"))
    )

    def gather(order):
        return documents.take(order).flatten().to_numpy(), lengths[order]

    return lambda: concat_then_split(threaded(gather, chunks(rng.permutation(len(lengths)), 1024)))


def tokenizers(root, workload):
    """Indexed lines, orjson and the tokenizer, with nothing in between."""
    lines = Spans(files(root, workload), converted(root, "index", workload) / "index.npy")

    def batch(order):
        return tokenized(from_lines([lines[i] for i in order]))

    return lambda: threaded(batch, chunks(rng.permutation(len(lines)), BATCH[workload]))


def numpy(root, workload):
    table = events_array(root)
    return lambda: ({"value": table.take(rows, 0)} for rows in chunks(rng.permutation(len(table)), BATCH[workload]))
