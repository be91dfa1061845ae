"""Each workload beside its peers, in one run and each in a process of its own."""

import json

from measuring import HERE, PEERS, in_process, main, warm

ROUNDS = 3  # the contenders take turns, so that a slow spell of a shared machine does not fall on one alone
TF_DATA = ["tf_data", "tf_data_per_file"]
# By workload: the peers whose best is the yardstick, and the others.
RIVALS = {
    "clicks": (TF_DATA, []),
    "events": (TF_DATA, ["tfrecord"]),
    "tokens": (TF_DATA, []),
    "genotypes": (TF_DATA, []),
    "csv": (TF_DATA, ["by_hand"]),
    "parquet": (["by_hand"], ["hf_datasets"]),
    "images": (["tf_data"], ["torch_loader"]),
    "memory": (["by_hand"], ["tf_data", "torch_loader"]),
}


def measure(root, workload, who):
    if who == "feedframe":
        return in_process(HERE / "workloads.py", root, workload)
    return in_process(PEERS / "peers.py", root, workload, who)


def highest(results):
    """The best rates, and the worst memory."""
    return {key: max(result[key] for result in results) for key in results[0]}


def report(root):
    print(
        "| Workload | Rows/s | First epoch, cold | Peak MiB (over import) | Peer | Its rows/s | Its peak MiB | Ratio |"
    )
    print("|---|---|---|---|---|---|---|---|")
    results = {}
    for workload, (yardsticks, others) in RIVALS.items():
        warm(root / ("events.npy" if workload == "memory" else workload))
        rounds = [{who: measure(root, workload, who) for who in ["feedframe", *yardsticks]} for _ in range(ROUNDS)]
        peers = {who: highest([each[who] for each in rounds]) for who in rounds[0]}
        ours = peers.pop("feedframe")
        peers |= {peer: measure(root, workload, peer) for peer in others}
        best = max(yardsticks, key=lambda peer: peers[peer]["rows_per_s"])
        results[workload] = {"feedframe": ours, **peers}
        cells = "{} | {rows_per_s:,} | {cold_rows_per_s:,} | {peak_mib} ({over_import_mib})".format(workload, **ours)
        for peer in [best, *others]:
            rate = peers[peer]["rows_per_s"]
            print(
                f"| {cells} | {peer} | {rate:,} | {peers[peer]['peak_mib']} | {ours['rows_per_s'] / rate:.1f}x |",
                flush=True,
            )
            cells = " | | |"
    (root / "throughput.json").write_text(json.dumps(results))


if __name__ == "__main__":
    main({"report": report})
