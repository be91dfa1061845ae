"""How many cores a workload could use before the GIL is the limit, measured on a machine with few.

It is a warm epoch's CPU time on 16 threads, over the part spent holding the GIL. Locks, memory bandwidth and serial
stages can only lower that. It needs cc, and a Python that is linked to a shared libpython.
"""

import ctypes
import os
import subprocess
import tempfile
import time

from measuring import HERE, in_process, main
from workloads import loader

WORKLOADS = "clicks events csv parquet genotypes concat tokens computed images clicks-small clicks-torch".split()


def ceiling(root, workload):
    batches, held = loader(root, workload, 16), ctypes.CDLL(None).gil_held_ns
    held.restype = ctypes.c_long
    for _ in range(2):
        before, start = held(), time.process_time()
        for _ in batches:
            pass
    return time.process_time() - start, (held() - before) / 1e9


def report(root):
    print("| Workload | CPU s | Under the GIL | Cores |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        clock = f"{folder}/clock.so"
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", HERE / "gil_clock.c", "-o", clock], check=True)
        os.environ["LD_PRELOAD"] = clock
        for workload in WORKLOADS:
            cpu, gil = in_process(__file__, root, "ceiling", workload)
            print(f"| {workload} | {cpu:.2f} | {gil:.3f} | {cpu / gil:.1f} |", flush=True)


if __name__ == "__main__":
    main({"report": report, "ceiling": ceiling})
