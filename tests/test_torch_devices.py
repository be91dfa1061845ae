"""What to_torch asks of CUDA and MPS, against a stand-in. Nothing here runs on a GPU."""

import threading

import numpy as np
import pytest
import scipy.sparse
import torch
from cuda_stand_in import StandIn, Stream

import feedframe as ff

pytestmark = pytest.mark.filterwarnings("ignore:Sparse ", "ignore:The PyTorch API of nested")
DENSE = ff.from_arrays({"n": np.arange(8)})
MIXED = ff.from_arrays(
    {"n": np.arange(8), "r": [[n, n] for n in range(7)] + [[7]], "v": scipy.sparse.eye_array(8, format="csr")}
)


@pytest.fixture
def stand_in(monkeypatch):
    return StandIn([]).install(monkeypatch)


def kept_for(stand_in, stream):
    return {call.detail[0] for call in stand_in.asked("record") if call.detail[1] == stream}


@pytest.mark.parametrize("how", ["named", "chosen before", "chosen after"])
def test_workers_touch_only_the_ranks_device(stand_in, how):
    if how == "chosen before":
        stand_in.set_device(2)
    loader = MIXED.batches(2, threads=3).to_torch("cuda:2" if how == "named" else "cuda")
    stand_in.set_device(2 if how == "chosen after" else 0)
    assert len(list(loader)) == 4
    assert {call.device for call in stand_in.calls} == {2}
    assert {call.detail["to"] for call in stand_in.asked("copy")} == {"cuda:2"}


def test_device_0_is_kept_once_chosen(stand_in):
    stand_in.set_device(0)
    loader = DENSE.batches(8).to_torch("cuda")
    stand_in.set_device(1)
    list(loader)
    assert [call.detail["to"] for call in stand_in.asked("copy")] == ["cuda:0"]


def test_workers_copy_pinned_memory_on_one_side_stream_and_wait_for_it(stand_in):
    loader = MIXED.batches(2, threads=1).to_torch("cuda")
    assert [batch["n"].tolist() for _ in range(2) for batch in loader] == [[0, 1], [2, 3], [4, 5], [6, 7]] * 2
    assert [call.name for call in stand_in.calls] == (["pin", "copy", "record"] * 6 + ["return", "wait"]) * 8
    (side,) = {call.detail for call in stand_in.asked("wait")}
    assert all(call.detail == {"to": "cuda:0", "stream": side, "overlaps": True} for call in stand_in.asked("copy"))
    assert threading.current_thread() not in {call.thread for call in stand_in.calls}


def test_memory_is_kept_for_the_default_stream_and_the_loops_own(stand_in):
    with stand_in.on_stream(Stream(0, "training")):
        (batch,) = MIXED.batches(8).to_torch("cuda")
    r, v = batch["r"], batch["v"]
    parts = batch["n"], r.values(), r.offsets(), v.crow_indices(), v.col_indices(), v.values()
    for name in ("default", "training"):
        assert kept_for(stand_in, Stream(0, name)) == {part.data_ptr() for part in parts}


@pytest.mark.parametrize(
    ("make", "parts"),
    [
        (lambda: torch.arange(2).expand(3, 2), 1),
        (lambda: torch.eye(2).to_sparse(), 2),
        (lambda: torch.eye(2).to_sparse_csr(), 3),
        (lambda: torch.eye(2).to_sparse_bsc((1, 1)), 3),
        (lambda: torch.nested.nested_tensor([torch.ones(1), torch.ones(2)]), 1),
        (lambda: torch.nested.nested_tensor_from_jagged(torch.ones(3), torch.tensor([0, 1, 3])), 2),
        (lambda: torch.nested.nested_tensor_from_jagged(torch.ones(3), torch.tensor([0, 3]), torch.tensor([2])), 3),
    ],
)
def test_every_part_of_a_users_tensor_is_kept(stand_in, make, parts):
    tensor = make()
    (moved,) = DENSE.batches(8).map(lambda _: tensor).to_torch("cuda")
    assert moved.layout == tensor.layout and len(kept_for(stand_in, Stream(0, "default"))) == parts


@pytest.mark.parametrize("stream", ["default", "training"])
def test_a_later_map_runs_on_the_loops_stream(stand_in, stream):
    loader = DENSE.batches(2).to_torch("cuda:1").map(lambda _: stand_in.current_stream(torch.device("cuda:1")))
    with stand_in.on_stream(Stream(1, stream)):
        assert set(loader) == {Stream(1, stream)}


def test_a_copy_on_the_callers_thread_leaves_its_device(stand_in):
    list(MIXED.batches(8).to_torch().to_torch("cuda:1"))
    assert {call.thread for call in stand_in.asked("copy")} == {threading.current_thread()} and stand_in.device == 0


def test_mps_is_used_from_the_callers_thread_alone(stand_in):
    assert len(list(MIXED.batches(2, threads=3).to_torch("mps").map(lambda _: stand_in.note("map")))) == 4
    assert {(call.name, call.thread) for call in stand_in.calls} == {
        (name, threading.current_thread()) for name in ("copy", "map")
    }
