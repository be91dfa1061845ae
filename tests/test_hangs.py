"""A loop ends, goes on or fails, but never waits for ever. Each case runs in a process of its own."""

import http.server
import signal
import subprocess
import sys
import textwrap
import threading

import h5py
import numpy as np
import pytest
from scripts import run_code

import feedframe as ff
from feedframe.io import answers, remote


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("frame", ["rows.limit(3)", "rows.filter(ff.col('x') > 96)", "ff.concat([rows.limit(1)] * 3)"])
def test_a_rank_with_no_rows_gives_filler_for_ever(frame, shuffle):
    code = f"""
        rows = ff.from_arrays({{"x": np.arange(100)}})
        loader = {frame}.batches(2, shard=(0, 4), last="fill", epochs=None, shuffle={shuffle})
        print([(batch["valid"].tolist(), loader.epoch) for batch, _ in zip(loader, range(3))])
    """
    assert run_code(code, timeout=60).strip() == str([([False, False], epoch) for epoch in (1, 2, 3)])


def test_loops_on_a_thread_go_on_after_the_main_one_returns(tmp_path):
    ff.from_arrays({"x": np.arange(5000)}).write_tfrecord(tmp_path / "a")
    code = """
        import threading
        frame = ff.read_tfrecord(sys.argv[1])
        def train(running):
            threading.main_thread().join()
            print(len(list(running)), len(list(frame.batches(10, shuffle=True))), frame.filter(ff.col("x") < 9).count())
        running = iter(frame.batches(10, threads=2, buffer=4096))
        next(running)
        threading.Thread(target=train, args=[running]).start()
    """
    assert run_code(code, tmp_path / "a", timeout=60).split() == ["499", "500", "9"]


def test_a_loop_that_a_mapped_function_began_outlives_that_functions_loop():
    other = iter(ff.from_arrays({"x": np.arange(5000)}).batches(1, buffer=4096))
    loader = ff.from_arrays({"x": np.arange(1000)}).batches(1, threads=1).map(lambda _: next(other)["x"].item())
    assert [*loader, *loader] == list(range(2000))


class Stalling(http.server.BaseHTTPRequestHandler):
    """Serves `content`, but while `stalls` is positive a GET is never answered."""

    def do_HEAD(self):
        self.send_response(200)
        self.send_header("Content-Length", str(len(self.server.content)))
        self.end_headers()

    def do_GET(self):
        server = self.server
        if server.stalls > 0:
            server.stalls -= 1
            server.stalled.set()
            server.done.wait()
            return
        first, last = map(int, self.headers["Range"][6:].split("-"))
        self.send_response(206)
        self.send_header("Content-Range", f"bytes {first}-{last}/{len(server.content)}")
        self.send_header("Content-Length", str(last + 1 - first))
        self.end_headers()
        self.wfile.write(server.content[first : last + 1])

    def log_message(self, *_):
        pass


@pytest.fixture
def web():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Stalling) as server:
        server.content, server.stalls, server.url = b"content", 0, f"http://127.0.0.1:{server.server_port}/a"
        server.stalled, server.done = threading.Event(), threading.Event()
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.done.set()
        server.shutdown()


@pytest.mark.parametrize("limit", [(answers, "SILENT_SECONDS"), (remote, "_REQUEST_SECONDS")])
def test_a_stalled_request_is_tried_again(web, monkeypatch, limit):
    monkeypatch.setattr(*limit, 2)
    frame, web.stalls = ff.read_files(web.url), 1
    assert frame.collect()["bytes"].tolist() == [b"content"] and web.stalled.is_set()


def interrupt(code, *arguments, stuck):
    """How the process ends after one Ctrl-C, which comes once it has printed a line and `stuck` has returned."""
    head = "import signal, sys, time, feedframe as ff\nsignal.signal(signal.SIGINT, signal.default_int_handler)\n"
    command = [sys.executable, "-c", head + textwrap.dedent(code), *arguments]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            process.stdout.readline()
            stuck(process)
            process.send_signal(signal.SIGINT)
            errors = process.communicate(timeout=25)[1]  # less than any request waits
        finally:
            process.kill()
    return process.returncode, errors.splitlines()[-1]


@pytest.mark.parametrize(
    "use", ["list(frame.batches(1).map(hang))", "frame.map_batches(hang, schema={'x': int}).collect()"]
)
def test_ctrl_c_ends_a_function_that_hangs(use):
    code = f"""
        def hang(batch):
            print(flush=True)
            time.sleep(3600)
        frame = ff.from_arrays({{"x": [1, 2, 3]}})
        {use}
    """
    assert interrupt(code, stuck=lambda _: None) == (-signal.SIGINT, "KeyboardInterrupt")


@pytest.mark.parametrize("reader", ["read_files", "read_hdf"])
def test_ctrl_c_ends_a_stalled_download_even_within_h5py(web, tmp_path, reader):
    with h5py.File(tmp_path / "a", "w") as file:
        file.create_dataset("x", data=np.arange(1000), compression="gzip")
    web.content = (tmp_path / "a").read_bytes()

    def stuck(process):
        web.stalls = 100
        print(file=process.stdin, flush=True)
        assert web.stalled.wait(60)

    code = f"frame = ff.{reader}(sys.argv[1]); print(flush=True); input(); list(frame.batches(1))"
    assert interrupt(code, web.url, stuck=stuck) == (-signal.SIGINT, "KeyboardInterrupt")


@pytest.mark.parametrize("reader", ["read_hdf", "read_parquet", "read_tfrecord"])
def test_a_process_that_ends_in_the_middle_of_a_loop_ends_cleanly(tmp_path, reader):
    values = np.arange(400_000)
    if reader == "read_hdf":
        with h5py.File(tmp_path / "a", "w") as file:
            file.create_dataset("x", data=values, chunks=(50,), compression="gzip")
    else:
        getattr(ff.from_arrays({"x": values}), reader.replace("read", "write"))(tmp_path / "a")
    code = f"running = iter(ff.{reader}(sys.argv[1]).batches(9999, epochs=None, threads=4)); print(len(next(running)))"
    for _ in range(3):
        assert run_code(code, tmp_path / "a", timeout=60) == "1\n"


def test_a_process_ends_though_h5py_reads_for_longer_than_other_tasks_may(tmp_path):
    with h5py.File(tmp_path / "a", "w") as file:  # unstored, and slow to fill across its rows
        file.create_dataset("x", (16000, 128, 128, 3), "uint8", chunks=(2000, 8, 8, 1), compression="gzip")
    code = """
        import time
        import feedframe.workers
        feedframe.workers._EXIT_SECONDS = 0
        for batch in ff.read_hdf(sys.argv[1], "x").batches(32, shuffle=True, threads=2, buffer="64MiB"):
            for _ in range(1000):  # until the next window is being read
                if any(frame.f_code.co_name == "__getitem__" for frame in sys._current_frames().values()):
                    break
                time.sleep(0.001)
            print(len(batch["x"]))
            break
    """
    assert run_code(code, tmp_path / "a", timeout=60).split() == ["32"]
