"""The logic of `make gpu`, as far as the CPU and a stand-in for CUDA can take it."""

import importlib
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from cuda_stand_in import StandIn
from public_data import ROOT

pytestmark = pytest.mark.filterwarnings("ignore:Sparse ")
DEVICE = torch.device("cuda:1")


@pytest.fixture
def checks(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "gpu")
    checks = importlib.import_module("checks")
    monkeypatch.setattr(checks, "WIDTH", 8)
    monkeypatch.setattr(checks, "BATCHES", 6)
    monkeypatch.setattr(torch.cuda, "_sleep", lambda cycles: None)
    return checks


@pytest.fixture
def stand_in(monkeypatch):
    monkeypatch.setattr(torch.cuda, "synchronize", lambda device: None)
    return StandIn([]).install(monkeypatch)


@pytest.mark.parametrize(("flags", "message"), [([], "need a CUDA device"), (["-S"], "need torch")])
def test_it_fails_without_a_gpu(flags, message):
    command, hidden = [sys.executable, *flags, ROOT / "gpu/present.py"], {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(command, capture_output=True, text=True, env=hidden)
    assert done.returncode == 1 and message in done.stderr


def test_right_values_do_not_pass_unless_the_control_sees_reuse(checks, stand_in, capsys):
    assert not checks.run([checks.check_values], DEVICE)
    assert capsys.readouterr().out.startswith("values: FAILED: the control saw no early reuse")


def test_wrong_values_are_seen_in_every_column(checks, stand_in, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor.flip(0))
    with pytest.raises(AssertionError, match=r"default stream.*\['dense', 'jagged', 'sparse'\]"):
        checks.check_values(DEVICE)


def test_one_gpu_is_reported_as_too_few(checks, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert checks.run([checks.check_devices], DEVICE) and "devices: NOT CHECKED" in capsys.readouterr().out


def test_a_context_on_another_device_is_seen(checks, stand_in, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch._C, "_cuda_hasPrimaryContext", lambda index: True, raising=False)
    monkeypatch.setattr(checks, "device_parts", lambda batch: [SimpleNamespace(device=DEVICE)])
    with pytest.raises(AssertionError, match=r"left contexts on \[0, 1\]"):
        checks.check_devices(DEVICE)


@pytest.mark.parametrize(("start", "share"), [(0, 0), (5, 0.5), (15, 1), (25, 0.5), (30, 0)])
def test_overlap_is_the_share_of_copying_under_kernels(checks, start, share):
    events = [
        {"cat": "gpu_memcpy", "name": "Memcpy HtoD (Pinned -> Device)", "ts": start, "dur": 10},
        {"cat": "gpu_memcpy", "name": "Memcpy DtoH (Device -> Pinned)", "ts": 10, "dur": 10},
        {"cat": "cpu_op", "name": "aten::mm", "ts": 0, "dur": 50},
        *({"cat": "kernel", "name": "gemm", "ts": ts, "dur": 10} for ts in (10, 20)),
    ]
    assert checks.overlap(events) == share


def test_a_real_trace_with_no_gpu_in_it_is_refused(checks):
    with pytest.raises(AssertionError, match="0 copies and 0 kernels"):
        checks.check_overlap(torch.device("cpu"))
