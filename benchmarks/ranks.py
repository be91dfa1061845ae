"""Resume, what each rank reads, planning at scale, and throughput beside a busy training thread."""

import contextlib
import itertools
import os
import tempfile
import threading
import time
import warnings
from fractions import Fraction
from pathlib import Path

import numpy as np
from isal import igzip
from measuring import in_process, main, peak_mib
from peers import PEERS

import feedframe as ff
from feedframe.order import blocks, mixture, passes, shares, shuffle

BUFFER = 16 << 20
MIXTURES = {  # the passes that an epoch makes over each frame, the epoch, and the ranks that began it
    "first epoch": ((1.4, 0.6, 50), 0, 8),
    "later epoch": ((1.4, 0.6, 50), 7, 8),
    "one frame's sliver": ((1, 0.03, 50), 7, 8),
    "only slivers": ((0.05, 0.05, 1), 7, 8),
    "begun on 2 ranks": ((1.4, 0.6, 50), 7, 2),
}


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


def mixture_reads(root, kind, case):
    """The most that one of 8 ranks reads, over its share. Two frames have half the files each, and one is small."""
    paths = sorted((gzip_shards(root) if kind == "gzip" else root / "events").iterdir())
    frames = [ff.read_tfrecord(paths[::2]), ff.read_tfrecord(paths[1::2]), ff.read_tfrecord(paths[0]).limit(1000)]
    times, epoch, first_ranks = MIXTURES[case]
    rows = [round(each * frame.count()) for each, frame in zip(times, frames)]
    row_bytes, most = sum(path.stat().st_size for path in paths) / (frames[0].count() + frames[1].count()), 0

    def loader(rank, ranks):
        return ff.mix(frames, rows, rows=sum(rows)).batches(1024, shuffle=True, shard=(rank, ranks), buffer=BUFFER)

    (first := loader(0, first_ranks)).set_epoch(epoch)
    next(iter(first))  # and the index is built once for all ranks
    for rank in range(8):
        (resumed := loader(rank, 8)).load_state_dict(first.state_dict())
        before = bytes_read()
        for _ in resumed:
            pass
        most = max(most, bytes_read() - before)
    return most / (row_bytes * sum(rows) / 8)


def mixture_planning(root, kind, case):
    """As `planning`, over 20 frames: of equal sizes, or "uneven", where one has nearly all the data."""
    before, start, buffer = peak_mib(), time.perf_counter(), 256 << 20
    size, sizes = blocks.block_size(buffer), [981 if case == "uneven" else 50] + [1 if case == "uneven" else 50] * 19
    tables = []
    for count in (gigabytes * 10**9 // size for gigabytes in sizes):
        continues = np.full(count, kind == "gzip")
        continues[::1000] = False
        tables.append(blocks.BlockTable(np.full(count, 100, np.int32), np.full(count, size), continues))
    rows = sum(int(table.first_rows[-1]) for table in tables)
    taken = mixture.apportion([Fraction(20 + frame, 20) * gigabytes for frame, gigabytes in enumerate(sizes)], rows)
    work = shares.work_of(rows, [shares.Leg(512, 64, "short", 1000), shares.Leg(1024, 64, "short", 0)], 700)
    windows = 0
    for rank, low, high in mixture.by_strand(work.intervals, rows, 512):
        strand = mixture.Strand(taken, [3 * share for share in taken], 0, 3, rank, 512)
        for place in range(low, high, mixture.MOST_PLACES):
            strand.frames(place, min(high, place + mixture.MOST_PLACES))
        for frame, (table, number, end) in enumerate(zip(tables, strand.before(low), strand.before(high))):
            order = passes.Passes(table, table.first_rows, buffer, 20, Fraction(taken[frame], rows), 0, frame)
            while number < end and not order.small:
                piece = strand.draws[frame].piece(number, order.rows)
                windows, number = windows + sum(1 for _ in order.takes(piece)), piece.stop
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
        batches = PEERS[who].start(root, "clicks")()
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
        for case in MIXTURES:
            print(f"A mixture on 8 ranks, {kind}, {case}: at most {run('mixture_reads', kind, case):.2f}x a share")
        for case in ("even", "uneven"):
            plan = run("mixture_planning", kind, case)
            print(f"Planning a terabyte in 20 {case} frames, {kind}: {plan['seconds']:.1f} s, {plan['mib']} MiB")
    for load in ("step", "thread"):
        ours, theirs = (
            run("busy", "feedframe", load),
            max(run("busy", who, load) for who in ("tf.data", "tf.data by file")),
        )
        print(f"Busy Python {load}: {ours:,.0f} rows/s, tf.data {theirs:,.0f}: {ours / theirs:.1f}x", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["FEEDFRAME_CACHE"], warnings.catch_warnings(action="ignore"):
        main({f.__name__: f for f in (report, resume, reads, planning, mixture_reads, mixture_planning, busy)})
