"""Draws the last throughput run: python chart.py DATA OUT.png."""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure

ratios = {}
for workload, results in json.loads(Path(sys.argv[1], "throughput.json").read_text()).items():
    peers = [result["rows_per_s"] for peer, result in results.items() if peer.startswith("tf_data")]
    label, peers = (workload, peers) if peers else (f"{workload} (against Polars)", [results["by_hand"]["rows_per_s"]])
    ratios[label] = results["feedframe"]["rows_per_s"] / max(peers)

figure = Figure(figsize=(7, 2.8), layout="constrained")
axes = figure.add_subplot(xlabel="rows a second over tf.data's (one shuffled epoch, 2 cores)")
labels = sorted(ratios, key=ratios.get)
axes.bar_label(axes.barh(labels, [ratios[label] for label in labels], color="#4c78c8"), fmt="%.1fx", padding=3)
axes.axvline(1, color="grey", linestyle="--")
axes.spines[["top", "right"]].set_visible(False)
axes.margins(x=0.08)
figure.savefig(sys.argv[2], dpi=100)
