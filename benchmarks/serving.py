"""One request through a transform, and a join to ten million rows."""

import tempfile
import time

import numpy as np
from measuring import in_process, main, peak_mib

WORDS, TABLE_ROWS, EVENTS = 1_000_000, 10_000_000, 5_000_000


def request(root, layout):
    """13 floats filled, logged and standardized; 13 integers hashed; 13 words looked up, one among a million."""
    import feedframe as ff

    random = np.random.default_rng(0)
    floats, ids, words = ([f"{letter}{number}" for number in range(13)] for letter in "fiw")
    columns = {name: random.gamma(2, 9, WORDS).astype("f4") for name in floats}
    columns |= {name: random.integers(2**40, size=WORDS) for name in ids}
    texts = np.array([f"word {number}" for number in range(WORDS)], object)
    columns |= {name: texts[random.integers(1000, size=WORDS)] for name in words} | {words[0]: texts}
    frame = ff.from_arrays(columns)
    steps = {name: ff.fit.standardize(ff.col(name).fill_null(0).log1p()) for name in floats}
    fitted = ff.fit.Fitted.fit(frame, buffer="16GiB", **steps, **{name: ff.fit.vocabulary(name) for name in words})
    assert len(fitted.statistics[words[0]]["values"]) == WORDS
    features = {**fitted, **{name: ff.col(name).hash_bucket(1 << 20) for name in ids}}
    if layout == "stacked":
        features = {k: ff.stack([features[n] for n in names]) for k, names in {"x": floats, "ids": ids + words}.items()}
    with tempfile.TemporaryDirectory() as folder:
        frame.select(features).transform().save(f"{folder}/transform.json")
        start = time.perf_counter()
        transform = ff.Transform.load(f"{folder}/transform.json")
    loaded, times = time.perf_counter() - start, []
    for each in frame.filter(ff.col(ids[0]) % 200 == 0).to_arrow().to_pylist():
        start = time.perf_counter()
        transform(each)
        times.append(time.perf_counter() - start)
    return {"load": loaded, "ms": (1000 * np.percentile(times, [50, 99])).tolist()}


def make(root):
    import pyarrow as pa
    import pyarrow.parquet as pq

    random = np.random.default_rng(0)
    keys = random.permutation(TABLE_ROWS) * 7919
    users = {"user": keys, "city": pa.array(keys % 10**6).cast(pa.string())}
    pq.write_table(pa.table(users | {name: random.random(TABLE_ROWS, "f4") for name in "abcd"}), root / "users.parquet")
    pq.write_table(pa.table({"user": random.choice(keys, EVENTS)}), root / "events.parquet")


def join(root, who):
    """From the two files to Arrow batches of the joined rows, in order."""
    import pandas  # noqa: F401  (pyarrow imports it at first use)
    import polars as pl
    import pyarrow as pa

    from feedframe import read_parquet

    before, start = peak_mib(), time.perf_counter()
    if who == "ours":
        joined = read_parquet(root / "events.parquet").join(read_parquet(root / "users.parquet"), "user", how="left")
        rows = sum(map(len, pa.RecordBatchReader.from_stream(joined)))
    else:
        events, users = pl.scan_parquet(root / "events.parquet"), pl.scan_parquet(root / "users.parquet")
        rows = sum(map(len, events.join(users, "user", how="left", maintain_order="left").collect_batches()))
    assert rows == EVENTS
    return {"seconds": time.perf_counter() - start, "mib": peak_mib() - before}


def report(root):
    for layout in ("apart", "stacked"):
        result = in_process(__file__, root, "request", layout)
        median, tail = result["ms"]
        print(f"39 columns, {layout}: {median:.2f} ms, 99th centile {tail:.2f}; loaded in {result['load']:.1f} s")
    if not (root / "events.parquet").exists():
        in_process(__file__, root, "make")
    for who in ("ours", "polars"):
        result = min((in_process(__file__, root, "join", who) for _ in range(3)), key=lambda each: each["seconds"])
        print(f"Join, {who}: {result['seconds']:.2f} s and {result['mib']} MiB")


if __name__ == "__main__":
    main({"report": report, "request": request, "make": make, "join": join})
