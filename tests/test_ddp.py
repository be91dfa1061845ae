"""Real DDP processes on loopback, killed in the middle of an epoch."""

import json
import shutil
import subprocess
import sys

import pytest
from public_data import ROOT
from scripts import run_python, torchrun

EXAMPLE = ROOT / "examples" / "torch_ddp.py"
DYING = f"""
import os, pathlib, runpy, signal, sys
def die(step):
    if step == 37:
        os.kill(os.getpid(), signal.SIGKILL)
runpy.run_path({str(EXAMPLE)!r})["main"](pathlib.Path(sys.argv[1]), die)
"""


def finish(processes, folder):
    return json.loads(run_python(*torchrun(processes, EXAMPLE, folder)))


@pytest.fixture(scope="module")
def killed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("killed")
    (folder / "dying.py").write_text(DYING)
    done = subprocess.run([sys.executable, *torchrun(2, folder / "dying.py", folder)], capture_output=True, text=True)
    assert "SIGKILL" in done.stderr and (folder / "checkpoint.pt").exists(), done.stderr
    return folder


def test_resuming_on_two_gives_the_weights_of_an_unbroken_run(killed, tmp_path):
    assert finish(2, shutil.copytree(killed, tmp_path / "resumed")) == finish(2, tmp_path / "unbroken")


def test_resuming_on_three_sees_each_row_once_an_epoch(killed, tmp_path):
    result = finish(3, shutil.copytree(killed, tmp_path / "resumed"))
    assert result["rows_by_times_seen"] == [6000 - result["rows"], 0, result["rows"]]
    assert result["weights"] == pytest.approx([2, -3, 1], abs=0.05)
