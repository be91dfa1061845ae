"""From a pandas HDF5 file of 1,000,000 x 105 to one shuffled epoch of prepared batches."""

import time

import numpy as np
from measuring import in_process, main, peak_mib, warm


def make(root):
    import pandas as pd

    random = np.random.default_rng(0)
    df = pd.DataFrame(random.normal(size=(1_000_000, 103)).astype("f4")).add_prefix("x").copy()
    df.iloc[::1000, 5] = np.nan
    df["_label"], df["_pivot"] = random.integers(0, 2, len(df)), random.gamma(2, 35, len(df))
    df.to_hdf(root / "pivots.h5", key="df")


def timed(batches):
    after_import, start = peak_mib(), time.perf_counter()
    rows = sum(batch["label"].shape[0] for batch in batches())
    return {"rows": rows, "seconds": time.perf_counter() - start, "mib": peak_mib() - after_import}


def ours(root):
    import h5py  # noqa: F401

    from feedframe import pivots, read_hdf

    def batches():
        frame = read_hdf(root / "pivots.h5", "df")
        return pivots.Pivots.fit(frame).prepare(frame).batches(1024, shuffle=True)

    return timed(batches)


def theirs(root):
    import pandas as pd
    import tables  # noqa: F401
    import tensorflow as tf

    def batches():
        df = pd.read_hdf(root / "pivots.h5", "df")
        columns = {
            "features": np.nan_to_num(df.drop(columns=["_label", "_pivot"]).to_numpy("f4")),
            "label": df["_label"].to_numpy("i4"),
            "pivots": df[["_pivot"]].to_numpy("f4"),
            "pivot_labels": pd.qcut(df["_pivot"], 8, labels=False).to_numpy("i4")[:, None],
            "pivots_marginal": df[["_pivot"]].sample(frac=1).to_numpy("f4"),
        }
        tensors = {name: tf.constant(values) for name, values in columns.items()}
        order = tf.data.Dataset.from_tensors(tf.random.shuffle(tf.range(len(df)))).rebatch(1024)
        gathered = order.map(lambda rows: {k: tf.gather(v, rows) for k, v in tensors.items()}, tf.data.AUTOTUNE)
        return gathered.prefetch(tf.data.AUTOTUNE)

    return timed(batches)


def report(root):
    if not (root / "pivots.h5").exists():
        in_process(__file__, root, "make")
    warm(root / "pivots.h5")
    a, b = (in_process(__file__, root, who) for who in ("ours", "theirs"))
    print(
        f"feedframe {a['seconds']:.2f} s and {a['mib']} MiB; pandas and tf.data {b['seconds']:.2f} s and {b['mib']} MiB"
    )
    print(f"That is {a['seconds'] / b['seconds']:.2f} of the time and {a['mib'] / b['mib']:.2f} of the memory")


if __name__ == "__main__":
    main({"report": report, "make": make, "ours": ours, "theirs": theirs})
