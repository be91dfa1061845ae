"""The data in the peers' own formats. Converting is done once, in a process of its own, and is not timed."""

import mmap
import struct
import tempfile
from pathlib import Path

import numpy as np
from workloads import files

from peers.by_hand import horizon


def mapped(path):
    with open(path, "rb") as stream:
        return mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)


class Spans:
    """Random access to the records of mapped files, by a table of (file, start, end)."""

    def __init__(self, paths, index):
        self.maps, self.index = [mapped(path) for path in paths], np.load(index).tolist()

    def __len__(self):
        return len(self.index)

    def __getitem__(self, i):
        file, start, end = self.index[i]
        return self.maps[file][start:end]


def spans(path):
    """Where each payload of a TFRecord file lies."""
    data, at = mapped(path), 0
    while at < len(data):
        (length,) = struct.unpack_from("<Q", data, at)
        yield at + 12, at + 12 + length
        at += length + 16


def examples(paths):
    from tfrecord.example_pb2 import Example

    for path in paths:
        data = mapped(path)
        for start, end in spans(path):
            yield Example.FromString(data[start:end]).features.feature


def token_rows(root):
    for row in examples(files(root, "tokens")):
        yield np.array(row["ids"].int64_list.value, "i4"), row["label"].int64_list.value[0]


def steps(root):
    for row in examples(files(root, "episodes")):
        state = np.array(row["steps/observation/state"].float_list.value, "f4").reshape(-1, 14)
        actions = horizon(np.array(row["steps/action"].float_list.value, "f4").reshape(-1, 7))
        yield from zip(row["steps/observation/image"].bytes_list.value, state, actions)


def as_table(root, data):
    import pyarrow as pa
    import pyarrow.parquet as pq

    if data == "clicks":  # the Parquet files hold the same rows, and are far quicker to read
        return pq.read_table(files(root, "parquet")).combine_chunks()
    if data == "tokens":
        ids, labels = zip(*token_rows(root))
        return pa.table({"ids": pa.array(ids, pa.list_(pa.int32())), "label": labels})
    if data == "episodes":
        return pa.table({"step": as_records(root, data)[0]})
    import pyarrow.json

    return pa.concat_tables(map(pyarrow.json.read_json, files(root, "text"))).select(["id", "text"]).combine_chunks()


def as_records(root, data):
    """Lists of raw records: quicker for a Python loader to take apart than any general encoding."""
    if data == "episodes":
        return [[state.tobytes() + actions.tobytes() + jpeg for jpeg, state, actions in steps(root)]]
    rows = examples(files(root, "augment"))
    return [
        [
            struct.pack("<q", *r["image/class/label"].int64_list.value) + r["image/encoded"].bytes_list.value[0]
            for r in rows
        ]
    ]


def to_arrayrecord(root, data, out):
    from array_record.python.array_record_module import ArrayRecordWriter

    for i, records in enumerate(as_records(root, data)):
        writer = ArrayRecordWriter(str(out / f"{i}.array_record"), "group_size:1,uncompressed")
        for record in records:
            writer.write(record)
        writer.close()


def to_lance(root, data, out):
    import lance

    lance.write_dataset(as_table(root, data), out / "0")


def to_hf(root, data, out):
    """An Arrow stream of one large batch, which is what makes `take` quick."""
    import pyarrow as pa

    table = as_table(root, data)
    with pa.ipc.new_stream(str(out / "0.arrow"), table.schema) as writer:
        writer.write_table(table)


def to_memmap(root, data, out):
    rows = [ids for ids, _ in token_rows(root)]
    np.save(out / "ids.npy", np.concatenate(rows).astype("u2"))
    np.save(out / "lengths.npy", [len(ids) for ids in rows])


def to_index(root, data, out):
    """Where each line lies, the data staying where it is."""
    table = []
    for i, path in enumerate(files(root, data)):
        ends = np.flatnonzero(np.frombuffer(mapped(path), "u1") == 10) + 1
        table += [(i, start, end) for start, end in zip([0, *ends[:-1]], ends)]
    np.save(out / "index.npy", table)


def converted(root, kind, workload):
    data = {"parquet": "clicks", "packing": "tokens", "tokenize": "text"}.get(workload, workload)
    out = root / "converted" / f"{kind}-{data}"
    if not out.exists():
        out.parent.mkdir(exist_ok=True)
        make = {"arrayrecord": to_arrayrecord, "lance": to_lance, "hf": to_hf, "memmap": to_memmap, "index": to_index}[
            kind
        ]
        make(root, data, partial := Path(tempfile.mkdtemp(dir=out.parent)))
        partial.rename(out)
    return out
