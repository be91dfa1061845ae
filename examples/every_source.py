"""One made-up table through four sources, then a folder of images.

Each row is a permutation of 0 to 9, so its label is 45 less the sum of its nine features: a row that was torn apart or
mixed with another would break that rule.
"""

import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import feedframe as ff

random = np.random.default_rng(0)
table = random.permuted(np.tile(np.arange(10), (1000, 1)), axis=1)
columns = {"label": table[:, 0], "features": table[:, 1:]}

with tempfile.TemporaryDirectory() as scratch:
    folder = Path(scratch)
    np.savez(folder / "table.npz", **columns)
    np.savetxt(folder / "table.csv", table, "%d", ",")
    ff.from_arrays(columns).write_tfrecord(folder / "records", shards=4)

    csv = ff.read_csv(folder / "table.csv", header=False)
    frames = {
        "memory": ff.from_arrays(columns),
        "npz": ff.read_numpy(folder / "table.npz"),
        "tfrecord": ff.read_tfrecord(folder / "records"),
        "csv": csv.select(label=csv["column_1"], features=ff.stack(csv.columns[1:])),
    }
    for name, frame in frames.items():
        sound = sum(
            (batch["label"] == 45 - batch["features"].sum(axis=1)).sum() for batch in frame.batches(64, shuffle=True)
        )
        print(f"{name}: {sound} of {frame.count()} rows keep the rule")

    for colour in ("red", "blue"):
        (folder / "images" / colour).mkdir(parents=True)
        for number in range(4):
            Image.new("RGB", (40 + number, 30), colour).save(folder / "images" / colour / f"{number}.png")
    images = ff.read_images(folder / "images", size=(16, 16)).assign(label=ff.col("label").lookup(["red", "blue"]))
    for batch in images.batches(4, shuffle=True):
        print("images", batch["image"].shape, "blue:", batch["image"][:, 0, 0, 2] // 255, "labels:", batch["label"])
