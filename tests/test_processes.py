"""map(fn, processes=True), with real processes and real signals. The same map on threads is the oracle."""

import dataclasses
import enum
import gc
import os
import pickle
import signal
import subprocess
import sys
import textwrap
import threading
import time
from collections import namedtuple
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import pytest
import scipy.sparse
from scripts import run_code, run_python

import feedframe as ff
from feedframe.feed.processes.crew import InProcesses

linux = pytest.mark.skipif(sys.platform != "linux", reason="it looks in /proc")


def numbers(rows=12, size=1, threads=1, **options):
    return ff.from_arrays({"x": np.arange(rows)}).batches(size, threads=threads, **options)


def process_id(_):
    return os.getpid()


def running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def soon(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def segments():
    return [link for link in Path("/proc/self/fd").glob("*") if "memfd:feedframe" in os.path.realpath(link)]


def assert_same(got, expected):
    assert type(got) is type(expected)
    if isinstance(got, dict):
        assert list(got) == list(expected)
        for name in got:
            assert_same(got[name], expected[name])
    elif isinstance(got, ff.RaggedArray):
        for part in ("values", "offsets", "valid"):
            assert_same(getattr(got, part), getattr(expected, part))
    elif scipy.sparse.issparse(got):
        assert_same(got.toarray(), expected.toarray())
    elif isinstance(got, np.ndarray):
        np.testing.assert_array_equal(got, expected, strict=True)
        assert got.flags.writeable and got.flags.aligned
    else:
        assert got == expected


def test_the_batches_and_states_are_those_of_threads():
    random = np.random.default_rng(0)
    frame = ff.from_arrays(
        {
            "wide": random.random((100, 3001), "f4"),
            "ids": [None if row % 9 == 0 else list(range(row * 60)) for row in range(100)],
            "text": [f"é{row}" for row in range(100)],
            "day": np.arange(100).astype("datetime64[D]"),
            "sparse": scipy.sparse.random_array((100, 4000), density=0.5, format="csr", random_state=random),
        }
    )

    def augment(batch, rng):
        batch["wide"] += rng.random(batch["wide"].shape, "f4")
        return batch | {"turned": batch["wide"].T, "strided": batch["wide"][:, ::-2], "none": np.empty((0, 3))}

    def loader(processes):
        plain = frame.batches(7, shuffle=True, seed=3, epochs=2, shard=(1, 2), threads=2)
        return plain.map(augment, rng=True, processes=processes).map(lambda b, rng: b | {"draw": rng.random()}, True)

    ours, theirs = loader(True), loader(False)
    steps = []
    for got, expected in zip(ours, theirs, strict=True):
        assert ours.state_dict() == theirs.state_dict()
        steps.append((got, expected, theirs.state_dict()))
    assert len(steps) == 16 and ours.stats()["stage_seconds"]["map"] > 0
    for got, expected, _ in steps:  # at the end, since a later batch must not overwrite an earlier one
        assert_same(got, expected)
    ours.load_state_dict(steps[4][2])
    for got, (_, expected, _) in zip(ours, steps[5:], strict=True):
        assert_same(got, expected)


@pytest.mark.parametrize("system", ["this", "one without memfd, that moves few bytes at a time"])
def test_a_batch_of_many_large_arrays(system, monkeypatch):
    if system != "this":
        write, read = os.pwritev, os.preadv
        monkeypatch.delattr(os, "memfd_create", raising=False)
        monkeypatch.setattr(os, "pwritev", lambda file, pieces, at: write(file, [b"".join(pieces[:4])[:50_001]], at))
        monkeypatch.setattr(os, "preadv", lambda file, pieces, at: read(file, [pieces[0][:50_001]], at))
    arrays = {index: np.full(66_000 + index, index % 251, "u1") for index in range(600)}
    (got,) = numbers(1).map(lambda _: arrays).map(lambda batch: batch, processes=True)
    assert_same(got, arrays)


@pytest.mark.filterwarnings("ignore:Sparse")
def test_tensors_go_both_ways():
    import torch

    matrix = scipy.sparse.random_array((8, 9000), density=0.5, format="csr", random_state=0)
    frame = ff.from_arrays({"x": matrix.toarray(), "csr": matrix, "ids": [list(range(row)) for row in range(8)]})

    def more(batch):
        x = batch["x"]
        return batch | {"view": x[:, 1::3], "half": x.bfloat16(), "coo": x.to_sparse(), "sum": x.max(), "on": x > 0}

    tensors = frame.batches(4, threads=1).to_torch()
    for got, expected in zip(tensors.map(more, processes=True), tensors.map(more), strict=True):
        torch.testing.assert_close(got.pop("ids").unbind(), expected.pop("ids").unbind())
        torch.testing.assert_close(got, expected, rtol=0, atol=0)
    assert not torch._utils._sparse_tensors_to_validate


def test_each_thread_has_a_process_and_they_agree_on_hashes(tmp_path):
    def meet(_):
        (tmp_path / str(os.getpid())).touch()
        soon(lambda: len(os.listdir(tmp_path)) == 3)
        return os.getpid(), hash("word"), os.environ["OMP_NUM_THREADS"]

    pids, hashes, threads = map(set, zip(*numbers(30, threads=3).map(meet, processes=True)))
    assert len(pids - {os.getpid()}) == 3 and len(hashes) == 1 and threads == {os.getenv("OMP_NUM_THREADS", "1")}


def test_processes_last_from_loop_to_loop_and_see_what_changed(monkeypatch):
    scale = {"by": 1}
    loader = numbers(3).map(lambda b: (os.getpid(), b["x"][0] * scale["by"], os.getenv("A_SETTING")), processes=True)
    pid = list(loader)[-1][0]
    scale["by"] = 10
    batches = iter(loader)
    assert [next(batches) for _ in range(len(loader))] == [(pid, 0, None), (pid, 10, None), (pid, 20, None)]
    batches.close()  # a trainer that counts the batches asks for no more
    assert {batch[0] for batch in loader} == {pid}

    os.kill(pid, signal.SIGKILL)  # between loops, which loses nothing
    soon(lambda: not running(pid))
    (second,) = {batch[0] for batch in loader}
    monkeypatch.setenv("A_SETTING", "new")
    ((third, setting),) = {batch[::2] for batch in loader}
    assert setting == "new" and not psutil.pid_exists(second)
    del loader, batches
    gc.collect()
    assert not psutil.pid_exists(third)


def test_a_process_that_starts_late_gets_the_arrays_as_they_were():
    table = np.zeros(100_000)
    with InProcesses(lambda: table.sum(), rng=False).for_loop(lambda: False) as call:
        table += 1
        assert call() == 0


def test_processes_are_kept_only_after_the_last_epoch_of_a_loop():
    loader = numbers(2, epochs=2).map(process_id, processes=True)
    (pid,) = set(loader)
    for step, same in enumerate(loader):
        assert same == pid
        if step == 1:
            break
    assert not psutil.pid_exists(pid)


def test_a_loader_that_has_run_can_be_pickled():
    loader = numbers(2).map(process_id, processes=True)
    (first,), (second,) = set(loader), set(pickle.loads(pickle.dumps(loader)))
    assert len({first, second, os.getpid()}) == 3


def test_classes_come_back_as_they_are():
    Pair, Side, calls = namedtuple("Pair", "side box"), enum.Enum("Side", "LEFT RIGHT"), []

    @dataclasses.dataclass
    class Box:
        value: int

        def note(self):
            calls.append(self.value)

    (pair,) = numbers(1).map(lambda _: Pair(Side.RIGHT, Box(7)), processes=True)
    pair.box.note()
    assert type(pair) is Pair and pair == (Side.RIGHT, Box(7)) and calls == [7]


def test_classes_with_slots_come_back():
    @dataclasses.dataclass(slots=True)
    class Point:
        x: int = 0

    class Named(Point):
        pass

    class Both(NamedTuple):
        point: Point
        named: Named

    def make(_):
        (named := Named(2)).name = "two"
        return Both(Point(1), named)

    ((point, named),) = numbers(1).map(make, processes=True)
    assert (point, named, named.name) == (Point(1), Named(2), "two")


class Refusal(Exception):
    def __init__(self, row, reason):
        super().__init__(f"row {row} is {reason}")
        self.row = row


def refuse():
    raise Refusal(5, "odd")


def fail_with_a_lock():
    raise ValueError("held", threading.Lock())


def die_and_leave_a_child():
    if os.fork():
        os._exit(4)
    time.sleep(600)


@pytest.mark.parametrize(
    ("mishap", "kind", "words"),
    [
        (lambda: 1 / 0, ZeroDivisionError, r"(?s)division by zero.*test_processes.py.*in at_five\s+return mishap\(\)"),
        (refuse, Refusal, "^row 5 is odd\n"),
        (fail_with_a_lock, ff.FeedframeError, "(?s)raised ValueError: .'held'.*in fail_with_a_lock"),
        (lambda: sys.exit(3), ff.FeedframeError, "raised SystemExit: 3"),
        (lambda: threading.Lock(), ff.FeedframeError, "returned cannot be sent to another process: .*lock"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), ff.FeedframeError, "was killed, perhaps for want of memory"),
        (lambda: os.kill(os.getpid(), signal.SIGTERM), ff.FeedframeError, "died of signal 15"),
        (die_and_leave_a_child, ff.FeedframeError, "ended with status 4"),
    ],
)
def test_a_mishap_arrives_at_its_batch(mishap, kind, words):
    def at_five(batch):
        if batch["x"][0] == 5:
            return mishap()
        return batch["x"][0]

    loader, got = numbers(7).map(at_five, processes=True), []
    with pytest.raises(kind, match=words):
        got.extend(loader)
    assert got == [0, 1, 2, 3, 4]
    resumed = numbers(7)
    resumed.load_state_dict(loader.state_dict())
    assert next(iter(resumed))["x"] == [5]


class Missing(FileNotFoundError):
    def __init__(self, path):
        super().__init__(2, "no such image", path)


class Unreadable(OSError):
    def __init__(self, path):
        super().__init__(f"cannot read {path}")


@pytest.mark.parametrize("make", [lambda: np.exceptions.AxisError(2, 1), lambda: Missing("a"), lambda: Unreadable("a")])
def test_an_error_keeps_its_type_and_its_words(make):
    def fail(_):
        raise make()

    with pytest.raises(type(make())) as caught:
        list(numbers(1).map(fail, processes=True))
    assert str(caught.value) == str(make())


def test_what_cannot_be_sent_is_refused():
    lock = threading.Lock()
    with pytest.raises(ff.SchemaError, match=r"function given to map cannot be sent.*lock.*leave out processes=True"):
        list(numbers().map(lambda _: lock.locked(), processes=True))
    with pytest.raises(ff.FeedframeError, match="A batch cannot be sent"):
        list(numbers().map(lambda _: lock).map(str, processes=True))
    with pytest.raises(ff.SchemaError, match="processes must be one of True, False, not 4"):
        numbers().map(str, processes=4)


def test_a_module_that_a_process_cannot_import(monkeypatch):
    monkeypatch.setitem(sys.modules, "made_here", module := type(sys)("made_here"))
    exec("def same(batch): return batch", vars(module))
    with pytest.raises(ModuleNotFoundError, match=r"(?s)made_here.*In the process that ran"):
        list(numbers().map(module.same, processes=True))


def test_a_generator_that_would_be_copied_warns():
    generator = np.random.default_rng(0)
    with pytest.warns(ff.FeedframeWarning, match="same numbers. Pass rng=True"):
        list(numbers(1).map(lambda _: generator.random(), processes=True))


def test_so_does_one_of_torch():
    import torch

    generator = torch.Generator()
    with pytest.warns(ff.FeedframeWarning, match="same numbers. Pass rng=True"):
        list(numbers(1).map(lambda _: torch.rand(1, generator=generator), processes=True))


@linux
def test_a_break_leaves_nothing_even_if_the_function_hangs(tmp_path):
    def hang(batch):
        if batch["x"][0]:
            (tmp_path / str(os.getpid())).touch()
            time.sleep(600)

    gc.collect()
    before = len(segments())
    loader = numbers(threads=2).map(hang, processes=True)
    for _ in loader:
        soon(lambda: len(os.listdir(tmp_path)) == 2)
        assert len(segments()) == before + 2
        break
    assert not any(psutil.pid_exists(int(pid)) for pid in os.listdir(tmp_path))
    soon(lambda: len(segments()) == before)


def test_a_script_needs_no_guard_and_runs_once(tmp_path):
    (tmp_path / "beside.py").write_text("def double(x):\n    return 2 * x\n")
    (tmp_path / "train.py").write_text(
        textwrap.dedent("""
        import socket, time, feedframe as ff, beside
        print("begun")
        socket.setdefaulttimeout(1e-6)
        def shifted(batch):
            print("mapping")
            return beside.double(batch["x"].item()) + SHIFT
        loader = ff.from_arrays({"x": [1, 2]}).batches(1, threads=1).map(shifted, processes=True)
        SHIFT = 100
        list(loader), time.sleep(0.2)  # so that the worker has to wait
        print(list(loader))
        """)
    )
    printed = run_python("-u", "-W", "error", tmp_path / "train.py", stdin=subprocess.DEVNULL)
    assert printed.splitlines() == ["begun", *["mapping"] * 4, "[102, 104]"]


def test_a_module_sees_the_arguments_of_the_program(tmp_path):
    (tmp_path / "settings.py").write_text(
        textwrap.dedent("""
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("--scale", type=int, default=1)
        flags = parser.parse_args()
        def scaled(batch):
            return batch["x"].item() * flags.scale
        """)
    )
    code = """
    import settings
    print(list(ff.from_arrays({"x": [1, 2]}).batches(1, threads=1).map(settings.scaled, processes=True)))
    """
    assert run_code(code, "--scale", 5, cwd=tmp_path) == "[5, 10]\n"


def test_a_function_that_was_typed_in():
    typed = """import feedframe as ff
class Scale:
    def __call__(self, batch): return 3 * batch["x"].item()

print(list(ff.from_arrays({"x": [1, 2]}).batches(1, threads=1).map(Scale(), processes=True)))
"""
    assert run_python("-i", input=typed) == "[3, 6]\n"


def test_a_script_may_cache_with_functools():
    code = """
    import functools, math, urllib.parse

    @functools.cache
    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    class Scale:
        @functools.cached_property
        def by(self):
            return 10

        @functools.lru_cache(3)
        def of(self, x):
            return self.by * x

    root, scale = functools.lru_cache(5, typed=True)(math.isqrt), Scale()
    split = urllib.parse.urlsplit

    def work(batch):
        x = batch["x"].item()
        return fibonacci(x), scale.of(x), root(x), root.cache_parameters(), split is urllib.parse.urlsplit

    loader = ff.from_arrays({"x": [4, 80]}).batches(1, threads=1)
    assert list(loader.map(work, processes=True)) == list(loader.map(work))
    """
    run_code(code)


def test_a_fork_has_processes_of_its_own():
    code = """
    import os
    loader = ff.from_arrays({"x": [1, 2]}).batches(1, threads=1).map(lambda _: os.getpid(), processes=True)
    first = set(loader)
    if not (child := os.fork()):
        sys.exit(set(loader) == first)
    print(os.waitpid(child, 0)[1], set(loader) == first)
    """
    assert run_code(code) == "0 True\n"


STUCK = """
import os, re, subprocess, sys, time, feedframe as ff

def stuck(batch):
    if batch["x"][0]:
        os.write(1, b"%d %d\\n" % (os.getpid(), subprocess.Popen(["sleep", "600"]).pid))
        import ctypes
        ctypes.PyDLL(None).sleep(600)  # with the GIL, so that no Python code can run here

try:
    for _ in ff.from_arrays({"x": range(9)}).batches(1, threads=2).map(stuck, processes=True):
        if sys.argv[1] == "fork" and not os.fork():
            os.read(0, 1)
            os._exit(0)
        os.write(1, b"\\n")
except KeyboardInterrupt:
    os.write(1, b"interrupted\\n")
    os.read(0, 1)
"""


@linux
@pytest.mark.parametrize("ending", ["ctrl-c", "kill", "fork"])
def test_a_signal_leaves_nothing(ending):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", STUCK, ending], text=True, process_group=0, **pipes) as program:
        try:
            pids = [int(pid) for _ in range(3) for pid in program.stdout.readline().split()]
            assert len(pids) == 4 and all(map(running, pids))
            files = [os.readlink(link) for link in Path(f"/proc/{program.pid}/fd").iterdir()]
            assert files.count("/memfd:feedframe (deleted)") == 2 and not any("/dev/shm" in file for file in files)
            if ending == "ctrl-c":
                os.killpg(program.pid, signal.SIGINT)
                assert program.stdout.readline() == "interrupted\n"
            else:
                program.kill()
            soon(lambda: not any(map(running, pids)))
            assert program.communicate() == ("", "")
        finally:
            program.kill()
