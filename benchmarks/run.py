"""Runs the benchmarks: python run.py DATA [SECTION ...]. The data is written on first use."""

import subprocess
import sys
from pathlib import Path

from measuring import HERE

SECTIONS = ["throughput", "gil", "shapes", "processes", "ranks", "storage", "serving", "pivots", "genomics"]

if __name__ == "__main__":
    root = Path(sys.argv[1])
    if not (root / "calls.vcf.gz").exists():
        subprocess.run([sys.executable, HERE / "make_data.py", root], check=True)
    for section in sys.argv[2:] or SECTIONS:
        print(f"\n## {section}\n", flush=True)
        subprocess.run([sys.executable, HERE / f"{section}.py", root], check=True)
