"""Evaluation on several ranks, with each prediction joined back to its row and traced to its line."""

import tempfile
from pathlib import Path

import pandas as pd

import feedframe as ff

with tempfile.TemporaryDirectory() as folder:
    lines = [f"house {n},{n + 40},{3 * (n + 40) + 500 * (n == 70)}" for n in range(100)]
    Path(folder, "houses.csv").write_text("\n".join(["name,area,price", *lines]))

    houses = ff.read_csv(folder).filter(ff.col("area") >= 50)
    numbered = houses.with_index()
    predictions = []
    for rank in range(4):  # each of these would be a process of its own
        for batch in numbered.select("index", "area").batches(8, shard=(rank, 4)):
            predictions.append(pd.DataFrame({"index": batch["index"], "predicted": 3 * batch["area"]}))

    joined = numbered.to_pandas().merge(pd.concat(predictions), on="index", validate="one_to_one")
    worst = joined.loc[(joined["predicted"] - joined["price"]).abs().idxmax()]
    print(f"{len(joined)} predictions; the worst is {worst['name']}, on line {houses.locate(worst['index']).line}")
