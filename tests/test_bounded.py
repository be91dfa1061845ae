"""The promise Bounded, over every kind of source: the peak of a fresh process, over what its imports take."""

import json
import sys

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from heavy_data import CASES, episodes_of_20_mb
from scripts import run_code

import feedframe as ff

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")

THREADS = 2
MEASURE = """
    import json, re, warnings
    import h5py, hdf5plugin, pandas, PIL.Image, pyarrow.compute, pyarrow.parquet, scipy.sparse, simplejpeg, zarr
    from feedframe.outputs.nests import bytes_in

    def mib(field):
        return int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) >> 10

    code, size, buffer, threads, scales = json.loads(sys.argv[1])
    [getattr(ff, name) for name in ff.__all__]
    imported, peaks, largest, counts = mib("VmRSS"), [], 0, []
    with warnings.catch_warnings(record=True) as caught:
        for n in scales:
            frame = eval(code, {**globals(), "n": n, "many": lambda path: [path] * n})
            for shuffle in (False, True):
                pad = {"ids": 0} if "ids" in frame.schema else None
                loader = frame.batches(size, shuffle=shuffle, buffer=buffer << 20, threads=threads, pad=pad)
                largest = max(largest, *map(bytes_in, loader))
                counts.append(loader.stats()["rows"])
            peaks.append(mib("VmHWM") - imported)
    said = [str(each.message) for each in caught if "more than the buffer" in str(each.message)]
    print(json.dumps([peaks, largest / 2**20, counts, said]))
"""


def measure(folder, code, size, buffer, scales=(1,)):
    """In MiB: the peak after each scale, and the most that it may be. Then what it was warned of."""
    peaks, batch, counts, warned = json.loads(
        run_code(MEASURE, json.dumps([code, size, buffer, THREADS, scales]), cwd=folder)
    )
    assert counts[0] and counts == [counts[0] * n // scales[0] for n in scales for _ in range(2)]
    return peaks, 1.25 * buffer + 96 + THREADS * batch, warned


@pytest.mark.parametrize("name", CASES)
def test_memory_is_within_the_bound_also_at_ten_times_the_rows(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write, size = CASES[name]
    peaks, bound, warned = measure(tmp_path, write(), size, 16, (1, 10))
    assert max(peaks) <= bound and not warned


@pytest.mark.parametrize("kind", ["tfrecord", "parquet", "npz"])
@pytest.mark.parametrize("buffer", [48, 256, 512])
def test_the_bound_holds_for_other_buffers(tmp_path, kind, buffer):
    if kind == "npz":
        np.savez_compressed(tmp_path / "a.npz", x=np.ones((50_000, 500)))
    else:
        text = pa.array([f"{row:2000}" for row in range(50_000)])
        getattr(ff.from_arrays({"text": text}), f"write_{kind}")(tmp_path / f"a.{kind}")
    (peak,), bound, warned = measure(tmp_path, f"ff.read_{kind.replace('npz', 'numpy')}(['a.{kind}'] * 6)", 64, buffer)
    assert buffer / 3 < peak <= bound and not warned


@pytest.mark.parametrize("buffer", [32, 256])
def test_a_window_of_512_steps_over_ten_million_rows(tmp_path, buffer):
    np.save(tmp_path / "a.npy", np.zeros(10_000_000, "f4"))
    code = "ff.read_numpy('a.npy').windows({'past': ('value', -512, 0)}, stride=8)"
    (peak,), bound, warned = measure(tmp_path, code, 256, buffer)
    assert peak <= bound and not warned


@pytest.mark.parametrize(("buffer", "episodes_over"), [(16, 3), (128, 0), (256, 0)])
def test_many_episodes_of_20_mb(tmp_path, monkeypatch, buffer, episodes_over):
    monkeypatch.chdir(tmp_path)
    (peak,), bound, warned = measure(tmp_path, episodes_of_20_mb(), 16, buffer, (20,))
    assert peak <= bound + 20 * episodes_over and not warned


@pytest.mark.parametrize("kind", ["hdf", "parquet"])
def test_where_the_file_allows_no_less_the_true_need_is_told(tmp_path, kind):
    if kind == "hdf":
        with h5py.File(tmp_path / "a", "w") as file:
            file.create_dataset("x", data=np.ones((2000, 300, 300), "u1"), chunks=(1000, 30, 30), compression=1)
    else:  # each value is stored as its difference from the one before
        table, encoding = pa.table({"x": [f"{row:10000}" for row in range(12_000)]}), {"x": "DELTA_BYTE_ARRAY"}
        pq.write_table(table, tmp_path / "a", use_dictionary=False, column_encoding=encoding)
    (peak,), bound, warned = measure(tmp_path, f"ff.read_{kind}(['a'] * 2)", 8, 16)
    assert peak > bound and "feedframe convert" in warned[0]
    assert peak / 2 < int(warned[0].split()[3]) < 2 * peak
