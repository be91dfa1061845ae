"""zstd, bzip2 and xz, as their own programs and the usual libraries write them."""

import bz2
import gzip
import lzma
import shutil
import struct
import subprocess
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import zstandard
from sources import flat, ids_of
from wire import write_examples

import feedframe as ff
from feedframe.io.files import LocalFile
from feedframe.io.streams import Inflated, open_stream
from feedframe.order.blocks import DEFAULT_BLOCK_SIZE
from feedframe.workers import Workers

pytestmark = [pytest.mark.filterwarnings("error::feedframe.FeedframeWarning", "ignore:Each batch draws on")]


def program(command):
    def compress(data):
        if not shutil.which(command.split()[0]):
            pytest.skip(f"it needs {command}")
        return subprocess.run([*command.split(), "-c"], input=data, capture_output=True, check=True).stdout

    return compress


def by_arrow(codec):
    def compress(data):
        with pa.CompressedOutputStream(sink := pa.BufferOutputStream(), codec) as stream:
            stream.write(data)
        return sink.getvalue().to_pybytes()

    return compress


def with_window(log):
    def compress(data):
        stream = zstandard.ZstdCompressor(compression_params=zstandard.ZstdCompressionParameters(window_log=log))
        return (packer := stream.compressobj()).compress(data) + packer.flush()

    return compress


CHECKED = {"zstd": zstandard.ZstdCompressor(write_checksum=True).compress, "bz2": bz2.compress, "xz": lzma.compress}
COMMANDS = ["zstd", "zstd --long=31", "pzstd", "bzip2", "pbzip2 -b1", "xz", "xz -T2 --block-size=50000"]
WRITERS = (
    CHECKED | {f"program {c}": program(c) for c in COMMANDS} | {f"arrow {c}": by_arrow(c) for c in ("zstd", "bz2")}
)


def lines(ids, header=b"id,note\n"):
    return header + b"".join(b"%d,note %d\n" % (i, i * i) for i in ids)


def content_of(data):
    Path("a").write_bytes(data)
    return open_stream(LocalFile.at("a")).read(1 << 24).tobytes()


def lanes_of(paths, size=DEFAULT_BLOCK_SIZE):
    with Workers(2) as workers:
        return ff.read_csv(paths)._plan.source.block_table(size, workers).lanes


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("writer", WRITERS)
def test_files_that_are_whole_joined_or_empty(writer):
    compress = WRITERS[writer]
    Path("0").write_bytes(compress(lines(range(12_000))))
    Path("1").write_bytes(compress(b""))
    rest = lines(range(12_000, 14_000))
    Path("2").write_bytes(compress(b"") + compress(rest[:1001]) + compress(b"") + compress(rest[1001:]))
    frame = ff.read_csv(["0", "1", "2"])
    assert frame.collect()["id"].tolist() == list(range(14_000))
    shares = [ids_of(frame.batches(500, shuffle=True, buffer=200_000, shard=(rank, 3))) for rank in range(3)]
    assert sorted(flat(flat(shares))) == list(range(14_000))
    write_examples(Path("t"), ({"id": i} for i in range(50)), compress)
    assert ff.read_tfrecord(["1", "t"]).collect()["id"].tolist() == list(range(50))


@pytest.mark.parametrize("suffix", ["zst", "bz2", "xz"])
def test_what_pandas_writes(suffix):
    (df := pd.DataFrame({"id": range(300), "name": "é"})).to_csv(f"a.csv.{suffix}", index=False, encoding="cp1252")
    assert ff.read_csv(".", encoding="cp1252").to_pandas().values.tolist() == df.values.tolist()


def test_skippable_frames_and_padding_are_passed_over():
    def skippable(size):
        return struct.pack("<II", 0x184D2A5E, size) + b"\xfd" * size

    one, two = zstandard.compress(b"one"), zstandard.compress(b"two")
    assert content_of(skippable(700_000) + one + skippable(0) + two + skippable(9)) == b"onetwo"
    assert content_of(lzma.compress(b"one") + bytes(600_000) + lzma.compress(b"two") + bytes(8)) == b"onetwo"
    for data in (one + skippable(9)[:-1], one + b"\n", lzma.compress(b"one") + bytes(3), bz2.compress(b"a") + one):
        with pytest.raises(ff.DataError, match="the compressed data is damaged"):
            content_of(data)


@pytest.mark.parametrize("codec", CHECKED)
def test_no_cut_and_no_changed_byte_gives_other_rows(codec):
    first, second = lines(range(20)), lines(range(20, 40), b"")
    data = (head := CHECKED[codec](first)) + CHECKED[codec](second)
    for end in set(range(10, len(data))) - {len(head)}:
        with pytest.raises(ff.DataError, match=r"^a: the compressed data is damaged"):
            content_of(data[:end])
    for place in range(10, len(data)):
        try:
            assert content_of(data[:place] + bytes([data[place] ^ 4]) + data[place + 1 :]) == first + second
        except ff.DataError as error:
            assert str(error).startswith("a: ")


@pytest.mark.parametrize("codec", CHECKED)
def test_the_rest_of_a_cut_file_is_skipped_alike_in_every_order(codec):
    def cut(data):
        return CHECKED[codec](data[: len(data) // 2]) + CHECKED[codec](data[len(data) // 2 :])[:-200]

    write_examples(Path("a"), ({"id": i} for i in range(5000)), cut)
    with pytest.raises(ff.DataError, match="cut short"):
        ff.read_tfrecord("a").count()
    with pytest.warns(ff.FeedframeWarning):
        frame = ff.read_tfrecord("a", on_error="skip")
        ids = flat(ids_of(frame.batches(64)))
        assert sorted(flat(ids_of(frame.batches(64, shuffle=True, buffer=50_000)))) == ids
    assert ids == list(range(len(ids))) and 2400 < len(ids) < 5000


@pytest.mark.parametrize(
    ("compress", "window"),
    [
        (gzip.compress, 0),
        (zstandard.compress, 70_000),
        (with_window(10), 1 << 10),
        (program("zstd --long=31"), 1 << 31),
        (program("pzstd -19"), 8 << 20),
        (lambda data: bz2.compress(data, 2), 800_000),
        (lzma.compress, 8 << 20),
        (program("xz -T2 --x86 --delta --lzma2=dict=3MiB"), 3 << 20),
    ],
)
def test_the_window_is_that_which_the_writer_was_given(compress, window):
    Path("a").write_bytes(compress(bytes(70_000)))
    stream = open_stream(LocalFile.at("a"))
    assert len(stream.read(1 << 20)) == 70_000 and stream.window == window
    assert stream.history == min(window, 280_000 if window == 800_000 else 70_000)


def test_lanes_follow_the_largest_window_that_any_file_fills(cache_folder):
    small, large = lines(range(10)), b"id,note\n" + (b"1," + b"x" * 1000 + b"\n") * 9000
    noise = b"1," + np.random.default_rng(0).bytes(300_000).hex().encode() + b"\n"  # so that its index is cached
    Path("gzip").write_bytes(gzip.compress(large, 1))
    Path("2MiB").write_bytes(zstandard.compress(large))
    Path("8MiB later").write_bytes(zstandard.compress(small) + with_window(23)(large[8:] + noise))
    Path("unfilled").write_bytes(with_window(30)(small))
    assert [lanes_of(name) for name in ("gzip", "unfilled", "2MiB", "8MiB later")] == [64, 64, 27, 9]
    assert lanes_of(["gzip", "8MiB later", "2MiB"]) == 9 and any(cache_folder.rglob("index-*"))
    assert lanes_of("8MiB later", 1000) == 3 and lanes_of("gzip", 1000) == 64


def test_no_file_is_inflated_twice_in_an_epoch(monkeypatch):
    for number in range(12):
        Path(f"{number}").write_bytes(with_window(21)(b"id,note\n" + (b"1," + b"x" * 1000 + b"\n") * (2100 + number)))
    monkeypatch.setattr("feedframe.order.cutting.decoder_room", lambda size: 9 << 20)
    frame, opened, start = ff.read_csv("."), [], Inflated.__init__
    assert len(loader := frame.batches(100, shuffle=True, buffer="4MiB", threads=2)) and lanes_of(".") == 3
    assert sum(1 for _ in loader) == len(loader)
    monkeypatch.setattr(Inflated, "__init__", lambda self, file, *rest: opened.append(file) or start(self, file, *rest))
    assert sum(1 for _ in loader) == len(loader) and len(opened) == 12


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_window_that_outgrows_the_buffer_is_told_once(shuffle):
    Path("a").write_bytes(with_window(27)(b"id,note\n" + (b"1," + b"x" * 10_000 + b"\n") * 6000))
    frame = ff.read_csv(["a", "a"], schema={"id": "int64"})
    with warnings.catch_warnings(record=True, action="always") as caught:
        next(iter(frame.batches(12_000, shuffle=shuffle, buffer="8MiB")))
    assert sum("up to 128 MiB more than the buffer: a was" in str(each.message) for each in caught) == 1


def test_bombs_and_dictionaries_are_refused(monkeypatch):
    Path("line").write_bytes(bz2.compress(b"a\n") + bz2.compress(b"x" * (1 << 20)) * 10_000)
    monkeypatch.setenv("FEEDFRAME_MAX_CSV_ROW_BYTES", "1000000")
    with pytest.raises(ff.DataError, match="FEEDFRAME_MAX_CSV_ROW_BYTES"):
        ff.read_csv("line").count()
    monkeypatch.setenv("FEEDFRAME_MAX_WINDOW_BYTES", "5000000")
    for data in (with_window(23)(b"a"), lzma.compress(b"a")):
        with pytest.raises(ff.DataError, match=r"window, of 8,388,608 bytes.*FEEDFRAME_MAX_WINDOW_BYTES"):
            content_of(data)
    trained = zstandard.train_dictionary(1000, lines(range(999)).splitlines())
    with pytest.raises(ff.DataError, match="needs a zstd dictionary"):
        content_of(zstandard.ZstdCompressor(dict_data=trained).compress(b"1,note 1"))


def test_a_format_that_is_read_by_range_says_why_it_cannot_be_compressed():
    ff.from_arrays([1]).write_parquet("a")
    Path("b").write_bytes(zstandard.compress(Path("a").read_bytes()))
    with pytest.raises(ff.DataError, match="compressed with zstd, which only CSV"):
        ff.read_parquet("b")
