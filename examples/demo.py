"""Filter, split, shuffle and train on a small made-up dataset; or, given a path, run a shuffled epoch over it."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import feedframe as ff
from feedframe import col


def write_clicks(folder, rows=200_000):
    random = np.random.default_rng(0)
    user, age = random.integers(0, 20_000, rows), random.integers(16, 80, rows)
    price, country = random.lognormal(3, 1, rows).round(2), random.choice(["jp", "de", "br", "bot"], rows)
    odds = 3 - 2 * np.log(price + 1) + age / 20 + 2 * (country == "jp")
    clicked = (odds + random.logistic(size=rows) > 0).astype(int)
    lines = [",".join(map(str, row)) for row in zip(user, country, age, price, clicked)]
    for part in range(4):
        (folder / f"part-{part}.csv").write_text("\n".join(["user_id,country,age,price,clicked", *lines[part::4]]))


def train_on_clicks(folder):
    clicks = ff.read_csv(folder)
    print(clicks, end="\n\n")
    features = ff.stack(
        [col("price").log1p() - 3, (col("age") - 48) / 20, col("country") == "jp", ff.lit(1)], "float32"
    )
    clicks = clicks.filter(col("country") != "bot").assign(x=features)
    train, test = (side.select("x", "clicked") for side in clicks.split("user_id", 0.8))
    held_out, weights = test.collect(), np.zeros(4, "float32")
    loader = train.batches(512, shuffle=True, seed=0)
    for epoch in range(3):
        for batch in loader:
            error = 1 / (1 + np.exp(-batch["x"] @ weights)) - batch["clicked"]
            weights -= 0.2 * (error @ batch["x"]) / len(error)
        accuracy = np.mean((held_out["x"] @ weights > 0) == held_out["clicked"])
        print(f"epoch {epoch}: test accuracy {accuracy:.3f}")
    print(f"{loader.stats()['rows_per_second']:,.0f} rows a second, training included")


def run_one_epoch(path):
    """The command tells the format by content, and puts 0 in place of missing integers."""
    for command in (["inspect"], ["head"], ["bench", "--batch-size", "1024", "--seconds", "inf"]):
        print(f"\n$ feedframe {command[0]} {path}", flush=True)
        if status := subprocess.run([sys.executable, "-m", "feedframe", *command, path]).returncode:
            sys.exit(status)


if __name__ == "__main__":
    try:
        if len(sys.argv) > 1:
            run_one_epoch(sys.argv[1])
        else:
            with tempfile.TemporaryDirectory() as scratch:
                write_clicks(Path(scratch))
                train_on_clicks(scratch)
    except ff.FeedframeError as error:
        sys.exit(str(error))
