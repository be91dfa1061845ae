"""Draws the last throughput run: python chart.py DATA OUT.png."""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure
from peers import PEERS
from throughput import summary

results = {name: summary(each) for name, each in json.loads(Path(sys.argv[1], "throughput.json").read_text()).items()}
names = sorted(results, key=lambda name: results[name][1])
figure = Figure(figsize=(8.5, 4.4), layout="constrained")
left, right = figure.subplots(1, 2, sharey=True, width_ratios=[3, 2])

labels = []
for peer, ratio, _ in map(results.get, names):
    labels.append(f"{ratio:.1f}x {peer.removesuffix(' by file')}{'*' * (PEERS[peer].copy not in ('', 'index'))}")
left.bar_label(left.barh(names, [results[name][1] for name in names], color="#4c78c8"), labels, padding=3)
left.set(title="Rows a second over the best peer's", xlabel="* reads a converted copy")
ratios = [results[name][2] or 0 for name in names]
right.bar_label(right.barh(names, ratios, color="#9db7e4"), [f"{r:.1f}x" if r else "" for r in ratios], padding=3)
right.set(title="Over tf.data's", xlabel="one shuffled epoch, 2 cores")
for axes in (left, right):
    axes.axvline(1, color="grey", linestyle="--", linewidth=0.8, zorder=0)
    axes.spines[["top", "right"]].set_visible(False)
    axes.margins(x=0.25, y=0.01)
figure.savefig(sys.argv[2], dpi=100)
