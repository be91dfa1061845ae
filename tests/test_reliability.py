"""Whatever goes wrong, there is a clear error or the right rows: never a crash, a hang or wrong rows."""

import errno
import fcntl
import gzip
import json
import os
import signal
import subprocess
import sys
import threading
import time
import zlib
from itertools import islice

import h5py
import numpy as np
import pytest
import wire
from hypothesis import given, settings
from hypothesis import strategies as st
from scripts import run_code
from sources import BUFFER, ROWS, SOURCES, flat, ids_of

import feedframe as ff
from feedframe import cache

pytestmark = pytest.mark.filterwarnings("ignore:Each batch draws on")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


def rewrite(path):
    content, status = path.read_bytes(), path.stat()
    path.write_bytes(content[::-1])
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns + 10**9))


@pytest.mark.parametrize("harm", [rewrite, os.unlink, lambda path: os.truncate(path, path.stat().st_size // 2)])
@pytest.mark.parametrize("kind", ["tfrecord", "csv", "csv-gzip", "parquet", "npy", "hdf5", "hdf5-gzip", "files"])
def test_files_harmed_mid_epoch(tmp_path, kind, harm):
    batches = iter(SOURCES[kind](tmp_path)(tmp_path).batches(10, shuffle=True, buffer=20_000, threads=2))
    seen = [next(batches)]
    for path in tmp_path.iterdir():
        harm(path)
    with pytest.raises(ff.DataError, match=r"has changed|cannot be read"):
        seen.extend(batches)
    assert all((batch["x"] * 2 == batch["id"]).all() for batch in seen)
    assert len(set(flat(ids_of(seen)))) == 10 * len(seen)


def write_numbers(path, numbers):
    path.write_text("id,pad\n" + "".join(f"{n:6},{'x' * 99}\n" for n in numbers))


def odd_half(path):
    return ids_of(
        ff.read_csv(path).filter(ff.col("id") % 2 == 1).batches(100, shuffle=True, shard=(0, 2), buffer="256KiB")
    )


def test_a_damaged_stale_or_unusable_cache_changes_nothing(tmp_path, cache_folder, monkeypatch):
    write_numbers(path := tmp_path / "a.csv", range(4000))
    expected = odd_half(path)
    entries = [entry for entry in cache_folder.iterdir() if entry.suffix != ".lock"]
    assert sorted(entry.name.split("-")[0] for entry in entries) == ["filter", "index"]
    random = np.random.default_rng(0)
    for _ in range(30):
        for entry in entries:
            content = bytearray(entry.read_bytes())
            content[place := random.integers(len(content))] ^= 1 << random.integers(8)
            entry.write_bytes(content[: place if random.random() < 0.3 else None])
        assert odd_half(path) == expected
    status = path.stat()
    write_numbers(path, range(1, 4001))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))  # the same size and time
    changed = odd_half(path)
    assert all(n % 2 for n in flat(changed))
    monkeypatch.setenv("FEEDFRAME_CACHE", str(path / "not-a-folder"))
    assert odd_half(path) == changed


def test_the_cache_keeps_to_its_size_and_deletes_nothing_else(tmp_path, cache_folder, monkeypatch):
    monkeypatch.setenv("FEEDFRAME_MAX_CACHE_BYTES", "20000")
    cache_folder.mkdir()
    (cache_folder / "index-of-mine").write_bytes(bytes(30_000))
    write_numbers(path := tmp_path / "a.csv", range(100))
    assert [ff.read_csv(path).filter(ff.col("id") < stop).count() for stop in range(20)] == list(range(20))
    assert len([entry for entry in cache_folder.glob("filter-*") if entry.suffix != ".lock"]) == 4
    assert (cache_folder / "index-of-mine").exists()


def test_the_cache_spares_a_second_process_the_scan(tmp_path, cache_folder):
    write_numbers(path := tmp_path / "a.csv", range(4000))
    code = "f = ff.read_csv(sys.argv[1]); type(f._plan.source.container).scan = None; print(f.count())"
    assert ff.read_csv(path).count() == int(run_code(code, path)) == 4000


def test_an_entry_serves_only_the_versions_and_limits_that_built_it(cache_folder, monkeypatch):
    def entries(value):
        return [cache.cached(f"{kind}-a", lambda: value) for kind in ("index", "filter")]

    assert entries(b"1") == entries(b"2") == [b"1", b"1"]
    installed = cache._version
    monkeypatch.setattr(cache, "_version", lambda name: "0" if name == "pillow" else installed(name))
    assert entries(b"3") == [b"1", b"3"]
    monkeypatch.setattr(ff, "__version__", "99")
    assert entries(b"4") == [b"4", b"4"]
    monkeypatch.setenv("FEEDFRAME_MAX_RECORD_BYTES", "1000")
    assert entries(b"5") == [b"5", b"5"]


def test_a_lock_that_is_never_released_or_cannot_be_taken(cache_folder, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    def build():
        assert cache.try_cached("index-a", bytes) is None
        return cache.cached("index-a", lambda: b"second")

    monkeypatch.setattr(cache.store(), "wait_seconds", 0.1)
    assert cache.cached("index-a", build) == b"second"
    monkeypatch.setattr(fcntl, "flock", refuse)
    assert cache.try_cached("index-b", lambda: cache.try_cached("index-b", lambda: b"own")) == b"own"


json_values = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 40) | st.floats() | st.sampled_from(["", "short", "drop"]), st.lists
)
legs = st.lists(
    st.tuples(st.integers(0, 5), st.integers(0, 40), st.sampled_from(["short", "fill", "drop"]), st.integers(0, 9)),
    max_size=4,
)


@settings(max_examples=400)
@given(
    st.dictionaries(
        st.sampled_from(["version", "epoch", "finished", "lap", "legs", "seed", "shuffle"]),
        json_values | legs,
        max_size=2,
    )
)
def test_a_damaged_state_is_refused_or_gives_no_row_twice(changes):
    loader = ff.from_arrays({"id": np.arange(100)}).batches(10, shuffle=True, threads=1)
    try:
        loader.load_state_dict(loader.state_dict() | changes)
        ids = flat(ids_of(loader))
    except ff.SchemaError:
        return
    assert len(ids) == len(set(ids))


CAPPED = """
    import resource, time
    resource.setrlimit(resource.RLIMIT_DATA, (1500 << 20, 1500 << 20))
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
    try:
        print(len(next(iter(getattr(ff, sys.argv[1])(sys.argv[2]).batches(1, shuffle=True)))))
    except ff.DataError as error:
        print(error)
"""


def bomb(head, filler, gigabytes=4):
    return gzip.compress(head) + gzip.compress(filler * (1 << 24), 1) * (64 * gigabytes)


def png_header(side):
    chunks = [b"IHDR" + side.to_bytes(4) * 2 + b"\x08\x02\0\0\0", b"IDAT" + zlib.compress(bytes(99))]
    return b"\x89PNG\r\n\x1a\n" + b"".join((len(c) - 4).to_bytes(4) + c + zlib.crc32(c).to_bytes(4) for c in chunks)


@pytest.mark.parametrize(
    ("reader", "content", "message"),
    [
        ("read_tfrecord", lambda: wire.header(2**64 - 1) + b"abc", "cut short"),
        ("read_tfrecord", lambda: wire.header(2**30) + b"abc", "cut short"),
        ("read_tfrecord", lambda: bomb(wire.header(2**32), b"\0"), "FEEDFRAME_MAX_RECORD_BYTES"),
        ("read_tfrecord", lambda: bomb(b"", b"\0"), "length fails its CRC"),
        ("read_tfrecord", lambda: wire.framed([b"\x0b" * 10**5]), "nest more than 100 deep"),
        (
            "read_tfrecord",
            lambda: wire.framed([wire.example(dict.fromkeys(map(str, range(100_001))))]),
            "FEEDFRAME_MAX_COLUMNS",
        ),
        ("read_csv", lambda: bomb(b"a,b\n1,", b"x"), "FEEDFRAME_MAX_CSV_ROW_BYTES"),
        ("read_csv", lambda: bomb(b"a,b\n" + b"1,2\n" * 99 + b'1,"', b"\n"), "FEEDFRAME_MAX_CSV_ROW_BYTES"),
        ("read_csv", lambda: b"a," * 200_000 + b"a\n", "FEEDFRAME_MAX_COLUMNS"),
        ("read_images", lambda: png_header(60_000), "FEEDFRAME_MAX_IMAGE_PIXELS"),
    ],
)
def test_bombs_and_false_lengths_are_refused_within_a_cap_on_memory_and_time(tmp_path, reader, content, message):
    (tmp_path / "a").write_bytes(content())
    assert message in run_code(CAPPED, reader, tmp_path / "a", env={**os.environ, "OPENBLAS_NUM_THREADS": "1"})


def test_limits_can_be_moved(tmp_path, monkeypatch):
    ff.from_arrays({"x": [[[[1], []]], []]}).write_parquet(tmp_path / "a")
    monkeypatch.setenv("FEEDFRAME_MAX_NESTING", "3")
    with pytest.raises(ff.DataError, match="FEEDFRAME_MAX_NESTING"):
        ff.read_parquet(tmp_path)
    monkeypatch.setenv("FEEDFRAME_MAX_NESTING", "4")
    assert ff.read_parquet(tmp_path).count() == 2


DEEP = """
    import pyarrow as pa, resource
    resource.setrlimit(resource.RLIMIT_DATA, (900 << 20, 900 << 20))
    nest, ragged, kind, loop = [1], np.ones(1), pa.int8(), []
    loop += [loop, loop]
    for _ in range(3000):
        nest, ragged, kind = [nest], ff.RaggedArray(ragged, [0, 1]), pa.list_(kind)
    objects = np.array([[1], None], object)
    objects[1] = nest
    for data in (nest, [[], [], nest], [{"a": nest}], loop, ragged, objects, pa.nulls(0, kind)):
        try:
            ff.from_arrays({"x": data})
        except ff.SchemaError as error:
            print("FEEDFRAME_MAX_NESTING" in str(error))
"""


def test_deep_nests_in_memory_are_refused():
    assert run_code(DEEP, env={**os.environ, "OPENBLAS_NUM_THREADS": "1"}, timeout=60).split() == ["True"] * 7


@pytest.mark.parametrize("kind", ["npy", "h5"])
def test_a_row_of_gigabytes_is_refused_with_its_file_and_the_limit(tmp_path, kind):
    path, shape = tmp_path / f"wide.{kind}", (1, 3 << 30)
    if kind == "h5":
        with h5py.File(path, "w") as file:
            file.create_dataset("x", shape, "u1", chunks=(1, 1024))
    else:
        np.lib.format.open_memmap(path, "w+", "u1", shape)  # a sparse file
    with pytest.raises(ff.DataError, match=rf"wide.{kind}: a row .* FEEDFRAME_MAX_RECORD_BYTES"):
        (ff.read_hdf if kind == "h5" else ff.read_numpy)(path)


ENDLESS = "loader = ff.from_arrays({'id': np.arange(10**5)}).batches(10, shuffle=True, epochs=None)\n"


def test_a_script_that_keeps_its_iterator_ends():
    assert run_code(ENDLESS + "batches = iter(loader); print(len(next(batches)['id']))", timeout=30) == "10\n"


def test_ctrl_c_ends_a_loop():
    code = f"import time, numpy as np, feedframe as ff\n{ENDLESS}"
    code += "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"  # background jobs ignore it
    code += "for _ in loader.map(lambda batch: time.sleep(0.01)): print(flush=True)"
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=30)[1].endswith(b"KeyboardInterrupt\n")


@pytest.mark.parametrize("kind", ["tfrecord-mixed", "parquet"])
def test_a_fork_after_a_first_read(tmp_path, kind):
    SOURCES[kind](tmp_path)
    code = f"""
        import os, warnings
        warnings.simplefilter("ignore")
        frame = ff.read_{kind.partition("-")[0]}(sys.argv[1])
        def ids(batches):
            return [i for batch in batches for i in batch["id"].tolist()]
        expected = ids(frame.batches(10, shuffle=True, buffer={BUFFER}))
        running = iter(frame.batches(10, shuffle=True, buffer={BUFFER}))
        first = next(running)
        if not os.fork():
            print(ids(frame.batches(10, shuffle=True, buffer={BUFFER})) == expected)
            try:
                list(running)
            except ff.FeedframeError as error:
                print("before a fork" in str(error))
            sys.exit()
        print(os.wait()[1] == 0, ids([first, *running]) == expected)
    """
    assert run_code(code, tmp_path, timeout=60).split() == ["True"] * 4


def test_ten_thousand_files_under_a_limit_of_256_descriptors(tmp_path):
    for number in range(10_000):
        wire.write_examples(tmp_path / str(number), [{"id": number}], gzip.compress if number % 2 else bytes)
    code = """
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        batches = ff.read_tfrecord(sys.argv[1]).batches(100, shuffle=True)
        print(sorted(np.concatenate([batch["id"] for batch in batches])) == list(range(10_000)))
    """
    assert run_code(code, tmp_path) == "True\n"


USAGE = """
    import gc, os, threading, time, warnings
    warnings.simplefilter("ignore")
    def usage():
        mib = int(open("/proc/self/statm").read().split()[1]) >> 8
        return mib, len(os.listdir("/proc/self/task")), len(os.listdir("/proc/self/fd"))
"""


@on_linux
def test_200_epochs_leak_no_memory_threads_or_descriptors(tmp_path):
    frame = ff.from_arrays({"id": np.arange(5000), "x": np.ones((5000, 50), "f4"), "s": ["text"] * 5000})
    frame.write_tfrecord(tmp_path / "a.gz"), frame.write_parquet(tmp_path / "b")
    code = """
    frame = ff.concat([ff.read_tfrecord("a.gz", schema_overrides={"s": "str"}), ff.read_parquet("b")])
    loader = frame.batches(100, shuffle=True, buffer="2MiB")
    marks = []
    for epoch in range(220):
        next(iter(loader))  # an abandoned loop, too
        for batch in loader:
            pass
        if epoch in (19, 219):
            for thread in threading.enumerate():  # those of an abandoned loop finish their task, however slow
                if thread is not threading.current_thread():
                    thread.join()
                    while os.path.exists(f"/proc/self/task/{thread.native_id}"):
                        time.sleep(0.01)
            gc.collect()
            marks.append(usage())
    print(np.subtract(marks[1], marks[0]).tolist())
    """
    memory_mib, threads, descriptors = json.loads(run_code(USAGE + code, cwd=tmp_path))
    assert memory_mib < 16 and threads <= 0 and descriptors == 0


@on_linux
def test_with_a_slow_consumer_memory_levels_off_near_the_buffer(tmp_path):
    ff.from_arrays({"x": np.ones((25_000, 200), "f4")}).write_tfrecord(tmp_path / "a")
    code = """
    loader = ff.read_tfrecord(["a"] * 10).batches(1000, shuffle=True, buffer="32MiB", epochs=3)
    before, most = usage()[0], 0
    for batch in loader:
        time.sleep(0.002)
        most = max(most, usage()[0])
    print(most - before)
    """
    assert int(run_code(USAGE + code, cwd=tmp_path)) < 1.25 * 32 + 16  # of 200 MB


@pytest.mark.parametrize("kind", ["tfrecord-mixed", "csv", "parquet-large-groups", "concat"])
def test_many_loaders_on_many_threads_that_switch_all_the_time(tmp_path, kind):
    frame = SOURCES[kind](tmp_path)(tmp_path).filter(ff.col("id") % 5 > 0)
    results, interval, threads_before = [], sys.getswitchinterval(), threading.active_count()

    def work(threads):
        for steps in (3, None):
            loader = frame.batches(7, shuffle=True, buffer=30_000, threads=threads, epochs=2)
            results.append(ids_of(islice(loader.map(lambda batch: (time.sleep(0), batch)[1]), steps)))

    sys.setswitchinterval(1e-6)
    try:
        callers = [threading.Thread(target=work, args=[threads]) for threads in (1, 3, 8, 16)]
        [caller.start() for caller in callers], [caller.join() for caller in callers]
    finally:
        sys.setswitchinterval(interval)
    whole = max(results, key=len)
    assert sorted(results, key=len) == [whole[:3]] * 4 + [whole] * 4 and len(flat(whole)) == 2 * ROWS * 4 // 5
    assert threading.active_count() <= threads_before
