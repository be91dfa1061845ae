"""Jobs beyond the main ones, beside tf.data's faster layout; ten times the data; and the import."""

import itertools
import os
import subprocess
import sys
import time

import numpy as np
from measuring import in_process, main, peak_mib, warm

WIDE = [f"x{number}" for number in range(2000)]
WORDS = [f"s{number}" for number in range(10)]
# By case: the folder, the batch size, the threads, and the most batches to time.
CASES = {
    "filtered and split": ("clicks", 1024, None, None),
    "10 string columns": ("strings", 1024, None, None),
    "2,000 columns": ("wide", 256, None, None),
    "batch size 1": ("clicks", 1, None, 30_000),
    "1 thread": ("clicks", 1024, 1, None),
    "2 threads": ("clicks", 1024, 2, None),
}


def make(root):
    import feedframe as ff

    random = np.random.default_rng(0)
    words = {name: np.strings.add("word-", random.integers(0, 10**6, 500_000).astype(str)) for name in WORDS}
    ff.from_arrays(words).write_tfrecord(root / "strings", shards=4, overwrite=True)
    ff.from_arrays(dict(zip(WIDE, random.random((2000, 10_000), "f4")))).write_tfrecord(root / "wide", shards=4)


def best_rate(batches, most):
    rates = []
    for _ in range(2):
        start = time.perf_counter()
        rows = sum(next(iter(batch.values())).shape[0] for batch in itertools.islice(batches, most))
        rates.append(rows / (time.perf_counter() - start))
    return max(rates)


def ours(root, case):
    import feedframe as ff

    folder, size, threads, most = CASES[case]
    frame = ff.read_tfrecord(root / folder)
    if case == "filtered and split":
        frame = frame.filter(ff.col("f0") > 0.5).split("c6", 0.8)[0]
    return best_rate(frame.batches(size, shuffle=True, threads=threads), most)


def theirs(root, case, layout):
    """tf.data always has both cores. Its filter works on whole batches, which is quickest but leaves them uneven."""
    import tensorflow as tf

    folder, size, _, most = CASES[case]
    clicks = {f"f{i}": tf.float32 for i in range(13)} | dict.fromkeys(
        ["label", *(f"c{i}" for i in range(26))], tf.int64
    )
    dtypes = {"clicks": clicks, "strings": dict.fromkeys(WORDS, tf.string), "wide": dict.fromkeys(WIDE, tf.float32)}[
        folder
    ]
    paths, buffer = sorted(map(str, (root / folder).iterdir())), 5_000 if folder == "wide" else 100_000

    def parse(records):
        batch = tf.io.parse_example(records, {name: tf.io.FixedLenFeature([], dtype) for name, dtype in dtypes.items()})
        if case != "filtered and split":
            return batch
        left = tf.strings.to_hash_bucket_fast(tf.strings.as_string(batch["c6"]), 1_000_000) < 800_000
        rows = tf.where(left & (batch["f0"] > 0.5))[:, 0]
        return {name: tf.gather(column, rows) for name, column in batch.items()}

    if layout == "per file":
        data = tf.data.Dataset.from_tensor_slices(paths).interleave(
            lambda path: tf.data.TFRecordDataset(path).shuffle(buffer // 4).batch(size).map(parse),
            4,
            1,
            tf.data.AUTOTUNE,
        )
    else:
        data = tf.data.TFRecordDataset(paths).shuffle(buffer).batch(size).map(parse, tf.data.AUTOTUNE)
    return best_rate(data.prefetch(tf.data.AUTOTUNE), most and most // 6)


def scale(root, times):
    import feedframe as ff

    loader = ff.read_tfrecord(sorted((root / "clicks").iterdir()) * int(times)).batches(1024, shuffle=True)
    len(loader)
    start = time.perf_counter()
    for _ in loader:
        pass
    return time.perf_counter() - start, peak_mib()


def import_seconds(code):
    with_bytecode = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}  # as an installed package has

    def once():
        start = time.perf_counter()
        subprocess.run([sys.executable, "-c", code], check=True, env=with_bytecode)
        return time.perf_counter() - start

    return min(once() for _ in range(7))


def report(root):
    if not (root / "wide").exists():
        in_process(__file__, root, "make")
    print("| Case | Rows/s | tf.data | Ratio |\n|---|---|---|---|")
    for case, (folder, *_) in CASES.items():
        warm(root / folder)
        rate = in_process(__file__, root, "ours", case)
        if case != "2 threads":  # for tf.data, it is the case before
            peer = max(in_process(__file__, root, "theirs", case, layout) for layout in ("one stream", "per file"))
        print(f"| {case} | {rate:,.0f} | {peer:,.0f} | {rate / peer:.1f}x |", flush=True)
    for times in (1, 10):
        print("\n{}x the data: {:.2f} s, {} MiB".format(times, *in_process(__file__, root, "scale", times)))
    for code in ("import feedframe", "from feedframe import read_tfrecord", "import numpy, pyarrow"):
        print(f"{code}: {import_seconds(code):.3f} s")


if __name__ == "__main__":
    main({"report": report, "make": make, "ours": ours, "theirs": theirs, "scale": scale})
