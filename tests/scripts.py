"""Running real processes."""

import socket
import subprocess
import sys
import textwrap

from public_data import ROOT


def run_python(*arguments, timeout=300, **options):
    """What it printed, if it succeeded."""
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, timeout=timeout, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_code(code, *arguments, **options):
    return run_python("-c", "import sys, numpy as np, feedframe as ff\n" + textwrap.dedent(code), *arguments, **options)


def run_example(name, *arguments, **options):
    return run_python(ROOT / "examples" / name, *arguments, **options)


def torchrun(processes, script, folder):
    """Python's arguments."""
    address = ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={free_port()}"]
    return ["-m", "torch.distributed.run", f"--nproc-per-node={processes}", *address, str(script), str(folder)]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
