"""Resume, what each rank reads, planning at scale, and throughput beside a busy training thread."""

import contextlib
import itertools
import os
import sys
import tempfile
import threading
import time
import warnings
from pathlib import Path

import numpy as np
from isal import igzip
from measuring import PEERS, in_process, main, peak_mib

import feedframe as ff
from feedframe.order import blocks, shares, shuffle

BUFFER = 16 << 20


def first_batch_seconds(root, state):
    start = time.perf_counter()
    loader = ff.read_tfrecord(root / "clicks").batches(1024, shuffle=True)
    if state:
        loader.load_state_dict(state)
    next(iter(loader))
    return time.perf_counter() - start


def resume(root):
    loader = ff.read_tfrecord(root / "clicks").batches(1024, shuffle=True)
    for _ in itertools.islice(loader, len(loader) * 9 // 10):
        pass
    return [min(first_batch_seconds(root, state) for _ in range(5)) for state in (None, loader.state_dict())]


def gzip_shards(root):
    folder = root / "events-64-gzip"
    if not folder.exists():
        folder.mkdir()
        for number, path in enumerate(sorted((root / "events").iterdir())):
            content = path.read_bytes()
            records = np.frombuffer(content, np.uint8).reshape(-1, 16 + int.from_bytes(content[:8], "little"))
            for part, rows in enumerate(np.array_split(records, 16)):
                (folder / f"{number}-{part:02}.gz").write_bytes(igzip.compress(rows.tobytes(), 1))
    return folder


def bytes_read():
    """As the kernel counts them."""
    return int(Path("/proc/self/io").read_text().split()[1])


def reads(root, kind):
    folder = gzip_shards(root) if kind == "gzip" else root / "events"
    frame, most = ff.read_tfrecord(folder), 0
    for rank in range(8):
        loader = frame.batches(1024, shuffle=True, shard=(rank, 8), buffer=BUFFER)
        len(loader)  # the index is built once for all ranks
        before = bytes_read()
        for _ in loader:
            pass
        most = max(most, bytes_read() - before)
    return {"most": most, "share": sum(path.stat().st_size for path in folder.iterdir()) / 8}


def planning(root, kind):
    """Every window of one of 1,024 ranks, after a resume from 512, over 10^12 bytes in files of 100 MB."""
    before, start, buffer = peak_mib(), time.perf_counter(), 256 << 20
    count = 10**12 // (size := blocks.block_size(buffer))
    continues = np.full(count, kind == "gzip")
    continues[::1000] = False
    table = blocks.BlockTable(np.full(count, 100, np.int32), np.full(count, size), continues)
    work = shares.work_of(100 * count, [shares.Leg(512, 64, "short", 1000), shares.Leg(1024, 64, "short", 0)], 700)
    epoch = shuffle.EpochOrder(table, table.first_rows, blocks.window_bytes(buffer), 0, 0, 512)
    windows = sum(1 for _ in epoch.windows(work.intervals))
    return {"seconds": time.perf_counter() - start, "mib": peak_mib() - before, "windows": windows}


@contextlib.contextmanager
def python_spinning():
    stop = threading.Event()

    def spin():
        while not stop.is_set():
            sum(range(200))

    threading.Thread(target=spin).start()
    try:
        yield
    finally:
        stop.set()


def busy(root, who, load):
    """load="step": the loop itself runs 0.5 ms of Python per batch. "thread": another thread never stops."""
    if who == "feedframe":
        batches = ff.read_tfrecord(root / "clicks").batches(1024, shuffle=True)
        len(batches)
    else:
        sys.path.insert(0, str(PEERS))
        import peers

        epoch = peers.PEERS[who](root, "clicks")  # a closure over the dataset
        batches = dict(zip(epoch.__code__.co_freevars, epoch.__closure__))["data"].cell_contents
    rows, start = 0, time.perf_counter()
    with python_spinning() if load == "thread" else contextlib.nullcontext():
        for batch in batches:
            rows += batch["label"].shape[0]
            until = time.perf_counter() + 0.0005 * (load == "step")
            while time.perf_counter() < until:
                pass
            if until - start > 15:
                break
    return rows / (time.perf_counter() - start)


def report(root):
    def run(*case):
        return in_process(__file__, root, *case)

    fresh, resumed = run("resume")
    print(f"First batch: {fresh * 1000:.0f} ms from the start, {resumed * 1000:.0f} ms resumed at 90%")
    for kind in ("plain", "gzip"):
        read, plan = run("reads", kind), run("planning", kind)
        most, bound = read["most"] / read["share"], 1.2 + 2 * BUFFER / read["share"]
        print(f"8 ranks, {kind}: the most read is {most:.2f}x a share (bound {bound:.2f}x)")
        print(f"Planning a terabyte, {kind}: {plan['seconds']:.1f} s, {plan['mib']} MiB with the block table")
    for load in ("step", "thread"):
        ours, theirs = (
            run("busy", "feedframe", load),
            max(run("busy", who, load) for who in ("tf_data", "tf_data_per_file")),
        )
        print(f"Busy Python {load}: {ours:,.0f} rows/s, tf.data {theirs:,.0f}: {ours / theirs:.1f}x", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["FEEDFRAME_CACHE"], warnings.catch_warnings(action="ignore"):
        main({"report": report, "resume": resume, "reads": reads, "planning": planning, "busy": busy})
