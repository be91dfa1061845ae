"""What a careful user writes around a loader: threads, padding, packing and decoding."""

import collections
import functools
import math
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from workloads import BATCH, HORIZON, LENGTH, SIDE, tokenizer

CORES = len(os.sched_getaffinity(0))
STEP_BYTES = 4 * (14 + HORIZON * 7)


def chunks(values, size):
    return (values[i : i + size] for i in range(0, len(values), size))


def sliced(columns, size):
    for i in range(0, len(next(iter(columns.values()))), size):
        yield {name: values[i : i + size] for name, values in columns.items()}


def to_numpy(table):
    return {name: table[name].to_numpy() for name in table.column_names}


def threaded(fn, items):
    """An ordered parallel map that runs a little ahead."""
    with ThreadPoolExecutor(CORES) as pool:
        pending = collections.deque()
        for item in items:
            pending.append(pool.submit(fn, item))
            if len(pending) > 2 * CORES:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def padded(values, lengths):
    out = np.zeros((len(lengths), lengths.max()), values.dtype)
    out[np.arange(out.shape[1]) < lengths[:, None]] = values
    return out


def from_token_table(table):
    ids, labels = table["ids"].combine_chunks(), table["label"].to_numpy()
    values, offsets = ids.flatten().to_numpy(), ids.offsets.to_numpy() - ids.offsets[0].as_py()
    for i in range(0, len(labels), size := BATCH["tokens"]):
        edges = offsets[i : i + size + 1]
        yield {"ids": padded(values[edges[0] : edges[-1]], np.diff(edges)), "label": labels[i : i + size]}


def concat_then_split(documents):
    """From (values, lengths) pairs to packed batches. A document that crosses a row's end starts anew in the next."""
    whole = BATCH["packing"] * LENGTH

    def batch(ids, starts):
        rows = -(-len(ids) // LENGTH)
        edges = np.append(np.union1d(starts, np.arange(rows) * LENGTH), len(ids)).astype("i4")
        starts, lengths = edges[:-1], np.diff(edges)
        number = np.arange(len(starts), dtype="i4")
        segments = number + 1 - number[starts % LENGTH == 0][starts // LENGTH]
        out = ids, segments.repeat(lengths), np.arange(len(ids), dtype="i4") - starts.repeat(lengths)
        out = (np.pad(x, (0, -len(x) % LENGTH)) if len(x) % LENGTH else x for x in out)
        return {name: x.reshape(rows, LENGTH) for name, x in zip(("ids", "segment_ids", "positions"), out)}

    ids, starts = np.zeros(0, "i4"), np.zeros(0, int)
    for values, lengths in documents:
        starts = np.concatenate([starts, len(ids) + lengths.cumsum() - lengths])
        ids = np.concatenate([ids, values], dtype="i4", casting="unsafe")
        while len(ids) >= whole:
            cut = starts.searchsorted(whole)
            yield batch(ids[:whole], starts[:cut])
            ids, starts = ids[whole:], starts[cut:] - whole
    if len(ids):
        yield batch(ids, starts)


def horizon(actions):
    return actions[np.minimum(np.arange(len(actions))[:, None] + np.arange(HORIZON), len(actions) - 1)]


@functools.cache
def codecs():
    import cv2
    import simplejpeg

    cv2.setNumThreads(0)
    return cv2, functools.partial(simplejpeg.decode_jpeg, fastdct=True, fastupsample=True)


def crop_box(height, width, rng):
    """Inception's crop: 8 to 100% of the area, and an aspect from 3/4 to 4/3."""
    for _ in range(10):
        area, aspect = height * width * rng.uniform(0.08, 1), math.exp(rng.uniform(-1, 1) * math.log(4 / 3))
        h, w = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
        if h <= height and w <= width:
            y, x = rng.integers(height - h + 1), rng.integers(width - w + 1)
            return slice(y, y + h), slice(x, x + w)
    return slice(None), slice(None)


def pictures(jpegs, augment=False, rng=None):
    """libjpeg-turbo and OpenCV, without the GIL, straight into the batch. Like tf.data, it does not antialias."""
    cv2, decode = codecs()
    out, rng = np.empty((len(jpegs), SIDE, SIDE, 3), "u1"), rng or np.random.default_rng()
    for jpeg, slot in zip(jpegs, out):
        image = decode(jpeg)
        cv2.resize(image[crop_box(*image.shape[:2], rng)] if augment else image, (SIDE, SIDE), slot)
        if augment and rng.random() < 0.5:
            cv2.flip(slot, 1, slot)
    return out


def frames(jpegs):
    decode, out = codecs()[1], np.empty((len(jpegs), 64, 64, 3), "u1")
    for jpeg, slot in zip(jpegs, out):
        decode(jpeg, buffer=slot)
    return out


def from_paths(paths):
    return {"image": pictures([Path(path).read_bytes() for path in paths])}


def from_image_records(records):
    """A record is an int64 label, then the JPEG."""
    labels = np.frombuffer(b"".join(record[:8] for record in records), "i8")
    return {"image": pictures([memoryview(record)[8:] for record in records], True), "label": labels.copy()}


def from_step_records(records):
    """A record is the state, the next actions, then the JPEG."""
    floats = np.frombuffer(b"".join(record[:STEP_BYTES] for record in records), "f4").reshape(len(records), -1)
    images = frames([record[STEP_BYTES:] for record in records])
    return {"image": images, "state": floats[:, :14].copy(), "actions": floats[:, 14:].reshape(-1, HORIZON, 7).copy()}


def from_lines(lines):
    import orjson

    rows = [orjson.loads(line) for line in lines]
    return {"id": np.array([row["id"] for row in rows]), "text": [row["text"] for row in rows]}


def tokenized(batch):
    encode = getattr(tokenizer(), "encode_batch_fast", tokenizer().encode_batch)
    encoded = encode(list(batch["text"]), add_special_tokens=False)
    tokens = [
        np.from_dlpack(each.ids_dlpack) if hasattr(each, "ids_dlpack") else np.array(each.ids, "i4") for each in encoded
    ]
    return {"id": batch["id"], "tokens": tokens}


def from_table(table, workload):
    """The batches of a shuffled Arrow table."""
    if workload == "tokens":
        return list(from_token_table(table))
    if workload == "episodes":
        return [from_step_records(records) for records in chunks(table["step"].to_pylist(), BATCH[workload])]
    return list(sliced(to_numpy(table), BATCH[workload]))
