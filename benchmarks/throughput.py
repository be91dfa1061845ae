"""Each workload beside its peers, each in a process of its own. WORKLOADS="csv text" runs only those."""

import importlib
import json
import os

from measuring import in_process, main, measure, warm
from peers import PEERS, copies
from workloads import BATCH, events_array, files, loader, tokenizer

ROUNDS = 2  # the contenders take turns, so that a slow spell of a shared machine does not fall on one alone


def run(root, workload, who):
    """Imports and what every contender is given, such as a tokenizer, are loaded before any measuring."""
    if workload == "memory":
        events_array(root)
    if workload == "tokenize":
        tokenizer(compiled=False) if who == "feedframe" else tokenizer()
    if who != "feedframe":
        for name in PEERS[who].imports.split():
            importlib.import_module(name)
        return measure(lambda: PEERS[who].start(root, workload))
    import feedframe as ff

    for name in ("pyarrow.parquet", "scipy.sparse", "PIL.Image", "simplejpeg"):  # or they come at their first use
        importlib.import_module(name)
    for name in ff.__all__:
        getattr(ff, name)
    return measure(lambda: loader(root, workload).__iter__)


def convert(root, workload, kind):
    return str(copies.converted(root, kind, workload))


def contest(root, workload):
    """By contender, its best rates and its worst memory."""
    peers = {name: peer for name, peer in PEERS.items() if workload in peer.workloads.split()}
    for kind in {peer.copy for peer in peers.values()} - {""}:
        warm(in_process(__file__, root, "convert", workload, kind))
    for path in [root / "events.npy"] if workload == "memory" else files(root, workload):
        warm(path)
    turns = [
        {who: in_process(__file__, root, "run", workload, who) for who in ["feedframe", *peers]} for _ in range(ROUNDS)
    ]
    return {who: {key: max(turn[who][key] for turn in turns) for key in result} for who, result in turns[0].items()}


def summary(results):
    """The name of the best peer, and our rate over its own and over tf.data's, if that has the workload."""
    rates = {who: result["rows_per_s"] for who, result in results.items()}
    ours, tf_data = rates.pop("feedframe"), [rate for who, rate in rates.items() if who.startswith("tf.data")]
    return (best := max(rates, key=rates.get)), ours / rates[best], ours / max(tf_data) if tf_data else None


def report(root):
    print("| Workload | Rows/s | Cold | MiB | Best peer | Its rows/s | Its MiB | Ratio | To tf.data |")
    print("|---" * 9 + "|")
    saved = root / "throughput.json"
    everything = json.loads(saved.read_text()) if saved.exists() else {}
    for workload in os.environ.get("WORKLOADS", "").split() or BATCH:
        results = everything[workload] = contest(root, workload)
        best, ratio, to_tf_data = summary(results)
        note = "a converted copy" if PEERS[best].copy not in ("", "index") else PEERS[best].note
        cells = [workload, "{rows_per_s:,} | {cold_rows_per_s:,} | {mib}".format(**results["feedframe"])]
        cells += [f"{best} ({note})" if note else best, "{rows_per_s:,} | {mib}".format(**results[best])]
        print("|", " | ".join([*cells, f"{ratio:.2f}x", f"{to_tf_data:.1f}x" if to_tf_data else ""]), "|", flush=True)
        saved.write_text(json.dumps(everything))


if __name__ == "__main__":
    main({"report": report, "run": run, "convert": convert})
