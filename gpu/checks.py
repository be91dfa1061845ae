"""What only a GPU can show about to_torch. Each check has a control, which shows that it would notice the fault."""

import json
import sys
import tempfile
from itertools import islice
from pathlib import Path
from unittest import mock

import numpy as np
import scipy.sparse
import torch
from present import require_gpu

import feedframe as ff
from feedframe.outputs import torch as converter

SIZE, WIDTH, BATCHES = 64, 4096, 200
SLOW = 40_000_000  # cycles, or about 20 ms


def loader():
    rows, random = 20 * SIZE, np.random.default_rng(0)
    offsets = np.cumsum([0, *random.integers(0, 100, rows)])
    columns = {
        "dense": random.random((rows, WIDTH), np.float32),
        "jagged": ff.RaggedArray(random.integers(0, 1000, offsets[-1]), offsets),
        "sparse": scipy.sparse.csr_array(random.random((rows, 500), np.float32) * (random.random((rows, 500)) < 0.1)),
    }
    # With a map, the workers stay only a few batches ahead, and so are still copying when earlier ones are freed.
    return ff.from_arrays(columns).batches(SIZE, shuffle=True, epochs=None, threads=2).map(dict)


def host_parts(batch):
    jagged, sparse = batch["jagged"], batch["sparse"]
    return [batch["dense"], jagged.values, jagged.offsets, sparse.indptr, sparse.indices, sparse.data]


def device_parts(batch):
    jagged, sparse = batch["jagged"], batch["sparse"]
    compressed = sparse.crow_indices(), sparse.col_indices(), sparse.values()
    return [batch["dense"], jagged.values(), jagged.offsets(), *compressed]


def wrong_columns(device):
    """The GPU reads each batch long after Python has freed it, and whatever is free meanwhile is overwritten."""
    read = []
    for batch in islice(loader().to_torch(device), BATCHES):
        torch.cuda._sleep(SLOW)
        read.append([part.clone() for part in device_parts(batch)])
        with torch.cuda.stream(converter._side_stream(device)):  # only this stream is given the memory of batches
            litter = [torch.full_like(part, -1) for part in read[-1] * 4]
        del litter
    torch.cuda.synchronize(device)
    columns = "dense", "jagged", "jagged", "sparse", "sparse", "sparse"
    return {
        column
        for parts, batch in zip(read, islice(loader(), BATCHES), strict=True)
        for column, part, expected in zip(columns, parts, host_parts(batch), strict=True)
        if not np.array_equal(part.cpu().numpy(), expected)
    }


def check_values(device):
    for name, stream in {
        "the default": torch.cuda.default_stream(device),
        "another": torch.cuda.Stream(device),
    }.items():
        with torch.cuda.stream(stream):
            wrong = wrong_columns(device)
        assert not wrong, f"on {name} stream, these had wrong values: {sorted(wrong)}"
    with mock.patch.object(torch.Tensor, "record_stream", lambda tensor, stream: None):
        assert wrong_columns(device), "the control saw no early reuse without record_stream, so this proves nothing"
    return "ok"


def contexts():
    return [index for index in range(torch.cuda.device_count()) if torch._C._cuda_hasPrimaryContext(index)]


def check_devices(device):
    if torch.cuda.device_count() < 2:
        return "NOT CHECKED: it takes two GPUs"
    for name in ("cuda", device):
        found = {part.device for batch in islice(loader().to_torch(name), 20) for part in device_parts(batch)}
        assert found == {device}, f"batches for {device} are on {found}"
    assert contexts() == [device.index], f"a loop on {device} left contexts on {contexts()}"
    torch.ones(1, device="cuda:0")
    assert 0 in contexts(), "the control saw no context on a device in use, so this proves nothing"
    return "ok"


def overlap(events):
    """The share of the time in copies to the device during which a kernel ran, from the events of a trace."""
    copies = [event for event in events if event.get("cat") == "gpu_memcpy" and "HtoD" in event["name"]]
    kernels = [event for event in events if event.get("cat") == "kernel"]
    assert copies and kernels, f"the trace has {len(copies)} copies and {len(kernels)} kernels: is CUPTI available?"
    shared = sum(  # the kernels are on one stream, so no moment counts twice
        max(0, min(copy["ts"] + copy["dur"], kernel["ts"] + kernel["dur"]) - max(copy["ts"], kernel["ts"]))
        for copy in copies
        for kernel in kernels
    )
    return shared / sum(copy["dur"] for copy in copies)


def trace_training(inputs, device):
    model = torch.nn.Linear(WIDTH, WIDTH, device=device)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)

    def train(steps):
        for x in islice(inputs, steps):
            optimizer.zero_grad()
            loss = model(x).square().mean()
            torch.cuda._sleep(SLOW)  # a larger model
            loss.backward()
            optimizer.step()
            loss.item()

    train(20)  # the first copies have no step to overlap
    with torch.profiler.profile(activities=torch.profiler.supported_activities()) as profile:
        train(BATCHES // 2)
    with tempfile.TemporaryDirectory() as folder:
        profile.export_chrome_trace(str(path := Path(folder, "trace.json")))
        return json.loads(path.read_text())["traceEvents"]


def check_overlap(device):
    dense = loader().map(lambda batch: batch["dense"])
    control = overlap(trace_training((x.to(device) for x in dense.to_torch()), device))
    assert control < 0.1, f"the control's copies overlap by {control:.0%}, so this proves nothing"
    share = overlap(trace_training(iter(dense.to_torch(device)), device))
    assert share > 0.5, f"only {share:.0%} of the copying happened during a step"
    return f"ok: {share:.0%} of the copying happened during a step"


def run(checks, device):
    """Whether all passed."""
    passed = True
    for check in checks:
        try:
            outcome = check(device)
        except AssertionError as error:
            outcome, passed = f"FAILED: {error}", False
        print(f"{check.__name__.removeprefix('check_')}: {outcome}", flush=True)
    return passed


if __name__ == "__main__":
    require_gpu()
    last = torch.device("cuda", torch.cuda.device_count() - 1)  # new threads start on the first
    torch.cuda.set_device(last)
    print(f"torch {torch.__version__} on {last}, {torch.cuda.get_device_name(last)}")
    sys.exit(not run([check_devices, check_values, check_overlap], last))  # devices first, while the rest are unused
