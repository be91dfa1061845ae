"""Each workload beside its peers, in one run and each in a process of its own."""

import json

from measuring import HERE, PEERS, in_process, main, warm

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


def report(root):
    print(
        "| Workload | Rows/s | First epoch, cold | Peak MiB (over import) | Peer | Its rows/s | Its peak MiB | Ratio |"
    )
    print("|---|---|---|---|---|---|---|---|")
    results = {}
    for workload, (yardsticks, others) in RIVALS.items():
        warm(root / ("events.npy" if workload == "memory" else workload))
        ours = in_process(HERE / "workloads.py", root, workload)
        peers = {peer: in_process(PEERS / "peers.py", root, workload, peer) for peer in yardsticks + others}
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
