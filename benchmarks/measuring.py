"""What the benchmarks share."""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

HERE = Path(__file__).parent
EPOCHS, MOST_SECONDS = 3, 4  # for every contender; a longer epoch is cut short
LEAST_BATCHES = 50  # before a cut, which wastes the batches that are under way

os.environ.update(NO_GCE_CHECK="true", AWS_EC2_METADATA_DISABLED="true", HF_HUB_DISABLE_TELEMETRY="1")


def peak_mib():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> (20 if sys.platform == "darwin" else 10)


def measure(prepare, most_seconds=MOST_SECONDS):
    """prepare() gives what starts an epoch. The best counts; the cold rate is the first's, with `prepare`."""
    after_import, rates = peak_mib(), []
    with tempfile.TemporaryDirectory() as os.environ["FEEDFRAME_CACHE"], warnings.catch_warnings(action="ignore"):
        opened = time.perf_counter()
        epoch = prepare()
        for _ in range(EPOCHS):
            start, rows = time.perf_counter(), 0
            for count, batch in enumerate(epoch(), 1):
                first = next(iter(batch.values()))
                rows += first.shape[0] if hasattr(first, "shape") else len(first)
                if time.perf_counter() - start > most_seconds and count >= LEAST_BATCHES:
                    break
            rates.append([rows / (time.perf_counter() - since) for since in (start, opened)])
    return {"rows_per_s": round(max(rates)[0]), "cold_rows_per_s": round(rates[0][1]), "mib": peak_mib() - after_import}


def in_process(script, *arguments):
    """Runs a script by itself, and returns the JSON on its last line."""
    done = subprocess.run([sys.executable, script, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def warm(path):
    """Puts the files in the page cache, so that whoever runs first is not the one to wait for the disk."""
    for file in filter(Path.is_file, [Path(path), *Path(path).rglob("*")]):
        with file.open("rb") as stream:
            while stream.read(1 << 24):
                pass


def main(cases):
    """`script DATA` reports on every case; `script DATA CASE` is one measurement in a process of its own."""
    root, *case = sys.argv[1:]
    if case:
        print(json.dumps(cases[case[0]](Path(root), *case[1:])))
    else:
        cases["report"](Path(root))
