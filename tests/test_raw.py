"""Arrays with no header."""

import bz2
import gzip
import io
import lzma
import zlib
from pathlib import Path

import numpy as np
import pytest
import zstandard

import feedframe as ff

pytestmark = pytest.mark.filterwarnings("error::feedframe.FeedframeWarning")

TOKENS = np.random.default_rng(0).integers(0, 50257, 10_000).astype("uint16")


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def values(*arguments, **options):
    return ff.read_raw(*arguments, **options).collect()["value"]


@pytest.mark.parametrize("dtype", ["uint16", ">u2", np.int32, ">f8", "float16", "complex64", ">M8[s]"])
@pytest.mark.parametrize("shape", [(), 1, (100,), [5, 4]])
def test_what_numpy_wrote(dtype, shape):
    (stored := TOKENS.astype(dtype)).tofile("a.bin")
    found = values("a.bin", dtype, shape)
    assert found.dtype == stored.dtype.newbyteorder("=")
    assert np.array_equal(found, stored.reshape(-1, *np.atleast_1d(shape).astype(int)))


def test_records_give_columns():
    dtype = np.dtype([("label", "u1"), ("image", ">u2", (2, 2))])
    np.array([(7, [[1, 2], [3, 4]])], dtype).tofile("a")
    assert ff.read_raw("a", dtype).to_arrow().to_pylist() == [{"label": 7, "image": [[1, 2], [3, 4]]}]


def test_what_fills_no_row_is_never_lost_silently():
    TOKENS.tofile("a.bin")
    TOKENS[:5].tofile("b.bin")
    Path("c.bin").touch()
    with pytest.warns(ff.FeedframeWarning, match="a.bin has 784 values .* row of 1,024, and 5 in 1 more files"):
        found = values("*.bin", "uint16", (1024,))
    assert np.array_equal(found.ravel(), TOKENS[:9216])
    assert np.array_equal(values("*.bin", "uint16", (1024,), drop_remainder=True), found)
    with pytest.raises(ff.DataError, match="784 values"):
        values("a.bin", "uint16", 1024, drop_remainder=False)
    with pytest.raises(ff.DataError, match=r"b.bin has 10 bytes, which is no whole number of uint32"):
        values("b.bin", "uint32", drop_remainder=True)


def saved(save):
    return lambda data: save(file := io.BytesIO(), np.frombuffer(data, "u2")) or file.getvalue()


@pytest.mark.parametrize("count", [10, 10_000])
@pytest.mark.parametrize(
    ("wrap", "said"),
    [
        (saved(np.save), "Use read_numpy"),
        (saved(np.savez), "Use read_numpy"),
        (gzip.compress, "with gzip"),
        (zlib.compress, "with zlib"),
        (bz2.compress, "with bzip2"),
        (lzma.compress, "with xz"),
        (zstandard.compress, "with zstd"),
        (lambda data: b"a,b\n" * 50, "is text"),
    ],
)
def test_a_file_with_a_header_is_refused(wrap, said, count):
    Path("a").write_bytes(data := wrap(TOKENS[:count].tobytes()))
    with pytest.raises(ff.DataError, match=f"{said}.*offset=0"):
        values("a", "uint16")
    assert values("a", "uint8", offset=0).tobytes() == data


@pytest.mark.parametrize("start", [b"\x78\x01", b"\x78\x9c", b"\x08\x1d", b'{"', b"\x1f\x8b\x08\0", b"\xff\xd8\xff\0"])
def test_tokens_that_start_like_a_signature_are_tokens(start):
    for first in range(0, 600, 20):
        Path("a").write_bytes(data := start + TOKENS[first:].tobytes())
        assert values("a", "uint16").tobytes() == data


@pytest.mark.parametrize(
    ("signature", "version", "dtype"), [(20240520, 1, "uint16"), (20240520, 1, "uint32"), (20240801, 7, "uint32")]
)
def test_the_shards_of_llm_c(signature, version, dtype):
    header = np.array([signature, version, len(TOKENS)] + [0] * 253, "int32")
    Path("a").write_bytes(data := header.tobytes() + TOKENS.astype(dtype).tobytes())
    for options in ({"dtype": dtype}, {"dtype": "uint8", "offset": 1024}, {"dtype": dtype, "offset": 256}):
        with pytest.raises(ff.DataError, match=f'Pass dtype="{dtype}", offset=1024'):
            values("a", **options)
    assert np.array_equal(values("a", dtype, offset=1024), TOKENS)
    Path("a").write_bytes(data[:-4])
    with pytest.raises(ff.DataError, match="10,000 tokens"):
        values("a", dtype, offset=1024)


def test_other_files_in_the_folder_are_told_of():
    TOKENS.tofile("train.bin")
    Path("meta.pkl").write_bytes(b"\x80\x04N.")
    with pytest.warns(ff.FeedframeWarning, match=r"'.bin', '.pkl' are all read"):
        ff.read_raw(".", "uint16")


def test_a_state_knows_how_the_bytes_were_read():
    TOKENS.tofile("a")
    state = ff.read_raw("a", "<u2").batches(4).state_dict()
    ff.read_raw("a", np.uint16, offset=0, drop_remainder=True).batches(4).load_state_dict(state)
    with pytest.raises(ff.FeedframeError):
        ff.read_raw("a", ">u2").batches(4).load_state_dict(state)


@pytest.mark.parametrize(
    ("dtype", "shape"), [(None, ()), (object, ()), ("str", ()), ("u3", ()), ("u2", (-1,)), ("u2", (0,)), ("u2", 1.5)]
)
def test_a_row_that_makes_no_sense(dtype, shape):
    with pytest.raises(ff.SchemaError, match=r"dtype=.* and shape="):
        ff.read_raw("a", dtype, shape)
