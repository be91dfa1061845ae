"""One shuffled epoch of a workload with feedframe: python workloads.py DATA WORKLOAD. Prints one JSON line.

It is timed as the peers are: imports are left out, and the best of three epochs counts. The first, which starts from
the paths with an empty cache and so includes schema inference and the index, is also reported by itself.
"""

import functools
import json
import os
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pyarrow.parquet  # noqa: F401
import scipy.sparse  # noqa: F401
from measuring import peak_mib

import feedframe as ff


@functools.cache
def load_array(root):
    return np.load(root / "events.npy")


# By name: a function from the data's folder to the frame, and the arguments of its loader.
WORKLOADS = {
    "clicks": (lambda root: ff.read_tfrecord(root / "clicks"), {"size": 1024}),
    "events": (lambda root: ff.read_tfrecord(root / "events"), {"size": 1024}),
    "csv": (lambda root: ff.read_csv(root / "csv"), {"size": 1024}),
    "memory": (lambda root: ff.from_arrays(load_array(root)), {"size": 256}),
    "tokens": (lambda root: ff.read_tfrecord(root / "tokens"), {"size": 64, "pad": {"ids": 0}}),
    "genotypes": (
        lambda root: ff.read_tfrecord(root / "genotypes").select("key", tensor=ff.sparse("indices", "values", 100_000)),
        {"size": 32},
    ),
    "parquet": (lambda root: ff.read_parquet(root / "parquet"), {"size": 1024}),
    "images": (lambda root: ff.read_images(root / "images", size=224), {"size": 64}),
}


def measure(make_frame, options, epochs=3):
    for name in ff.__all__:  # these, and the two libraries above, are otherwise imported at their first use
        getattr(ff, name)
    after_import, rates = peak_mib(), []
    with tempfile.TemporaryDirectory() as os.environ["FEEDFRAME_CACHE"], warnings.catch_warnings(action="ignore"):
        opened = time.perf_counter()
        loader = make_frame().batches(shuffle=True, **options)
        for _ in range(epochs):
            start = time.perf_counter()
            rows = sum(next(iter(batch.values())).shape[0] for batch in loader)
            rates.append(rows / (time.perf_counter() - start))
            if len(rates) == 1:
                cold = rows / (time.perf_counter() - opened)
    memory = {"peak_mib": peak_mib(), "over_import_mib": peak_mib() - after_import}
    return {"rows": rows, "rows_per_s": round(max(rates)), "cold_rows_per_s": round(cold), **memory}


if __name__ == "__main__":
    root, (make_frame, options) = Path(sys.argv[1]), WORKLOADS[sys.argv[2]]
    if sys.argv[2] == "memory":  # the peers, too, have it loaded before they are timed
        load_array(root)
    print(json.dumps(measure(lambda: make_frame(root), options)))
