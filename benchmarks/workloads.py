"""The workloads, and feedframe's side of each. The job is one shuffled epoch into a Python loop.

clicks, csv, parquet   40 scalars; `computed` filters clicks, and takes log1p of 13 floats and hashes of 26 ids
mix                    the four clicks files drawn 4:3:2:1, until the first runs out
events, memory         200 floats, from TFRecord and from an array
tokens                 padded to the longest; `packing` puts them in rows of 2,048, with segments and positions
text                   an id and a Python string from JSON Lines; `tokenize` gives GPT-2's ids
genotypes              sparse vectors from gzip
images                 JPEG files to 224 x 224; `augment` is from TFRecord, with a random crop and flip
episodes               RLDS steps: an image of 64 x 64, the state, and the next 8 actions
"""

import functools

import numpy as np

BATCH = dict.fromkeys(["clicks", "computed", "mix", "events", "csv", "parquet"], 1024)
BATCH |= {"tokens": 64, "packing": 32, "text": 256, "tokenize": 256, "genotypes": 32}
BATCH |= {"images": 64, "augment": 64, "episodes": 256, "memory": 256}
FLOATS, IDS = [f"f{i}" for i in range(13)], [f"c{i}" for i in range(26)]
LENGTH, WEIGHTS, SIDE, HORIZON = 2048, [0.4, 0.3, 0.2, 0.1], 224, 8
_FOLDERS = {"mix": "clicks", "computed": "clicks", "concat": "clicks", "packing": "tokens", "tokenize": "text"}


def files(root, workload):
    return sorted(map(str, (root / _FOLDERS.get(workload, workload)).iterdir()))


@functools.cache
def events_array(root):
    return np.load(root / "events.npy")


@functools.cache
def tokenizer(compiled=True):
    from tokenizers import Tokenizer

    loaded = Tokenizer.from_pretrained("distilbert/distilgpt2")
    return loaded.compile() if compiled and hasattr(loaded, "compile") else loaded  # from 1.0, and far quicker


def rows_of(root, workload):
    import feedframe as ff
    from feedframe import col

    match workload:
        case "memory":
            return ff.from_arrays(events_array(root))
        case "csv":
            return ff.read_csv(root / "csv")
        case "parquet":
            return ff.read_parquet(root / "parquet")
        case "images":
            return ff.read_images(root / "images", size=SIDE).select("image")
        case "genotypes":
            return ff.read_tfrecord(root / "genotypes").select("key", tensor=ff.sparse("indices", "values", 100_000))
        case "computed":
            dense = ff.stack([col(name).clip(0, None).log1p() for name in FLOATS], "float32")
            ids = ff.stack([col(name).hash_bucket(1 << 20) for name in IDS])
            return rows_of(root, "clicks").filter(col("f0") > 0).select("label", dense=dense, ids=ids)
        case "concat" | "mix":
            parts = list(map(ff.read_tfrecord, files(root, workload)))
            return (
                ff.concat(parts) if workload == "concat" else ff.mix(parts, WEIGHTS, rows=int(parts[0].count() / 0.4))
            )
        case "packing":
            return rows_of(root, "tokens").select(ids=col("ids").cast("int32")).pack("ids", LENGTH)
        case "text":
            return ff.read_json(root / "text").select("id", "text")
        case "tokenize":
            return rows_of(root, "text").select("id", tokens=col("text").tokenize(tokenizer(compiled=False)))
        case "augment":
            image = col("image/encoded").decode_image(SIDE, crop="random", flip="random")
            return ff.read_tfrecord(root / "augment").select(label=col("image/class/label"), image=image)
        case "episodes":
            state, action = col("steps/observation/state").reshape((-1, 14)), col("steps/action").reshape((-1, 7))
            steps = ff.read_tfrecord(root / "episodes")
            steps = steps.select("episode_id", image=col("steps/observation/image"), state=state, action=action)
            steps = steps.explode("image", "state", "action")
            steps = steps.windows({"actions": ("action", 0, HORIZON)}, by="episode_id", edge="repeat")
            return steps.select("state", "actions", image=col("image").decode_image(64))
    return ff.read_tfrecord(root / workload)


def loader(root, workload, threads=None):
    """Also `concat` (of the clicks files), `clicks-small` (batches of 64) and `clicks-torch`."""
    name, _, variant = workload.partition("-")
    size, pad = 64 if variant == "small" else BATCH.get(name, 1024), {"ids": 0} if name == "tokens" else None
    batches = rows_of(root, name).batches(size, shuffle=True, pad=pad, threads=threads)
    return batches.to_torch() if variant == "torch" else batches
