"""What the benchmarks share."""

import json
import resource
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
PEERS = HERE.parents[1] / "shared" / "bench"


def peak_mib():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> (20 if sys.platform == "darwin" else 10)


def in_process(script, *arguments):
    """Runs a script by itself, and returns the JSON on its last line."""
    done = subprocess.run([sys.executable, script, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def warm(path):
    """Puts the files in the page cache, so that whoever runs first is not the one to wait for the disk."""
    for file in path.iterdir() if path.is_dir() else [path]:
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
