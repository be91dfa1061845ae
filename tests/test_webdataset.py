"""Tar shards, against the webdataset package, Python's tarfile and the tar program."""

import bz2
import gzip
import itertools
import lzma
import os
import random
import subprocess
import tarfile
import warnings
from pathlib import Path

import numpy as np
import pytest
import zstandard
from archives import archive, write_samples

import feedframe as ff

pytestmark = pytest.mark.filterwarnings("error::feedframe.FeedframeWarning", "ignore:Each batch draws on")

FORMATS = {"ustar": tarfile.USTAR_FORMAT, "gnu": tarfile.GNU_FORMAT, "pax": tarfile.PAX_FORMAT}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(data, name="a.tar"):
    Path(name).write_bytes(data)
    return name


def rows_of(frame):
    return [{k: v for k, v in row.items() if v is not None} for row in frame.to_arrow().to_pylist()]


def oracle(*paths):
    from webdataset import tariterators

    rows = []
    for path in paths:
        with open(path, "rb") as file:
            members = ({**member, "__url__": ""} for member in tariterators.tar_file_iterator(file))
            rows += tariterators.group_by_keys(members)
    decoders = {"cls": int, "txt": bytes.decode}
    return [
        {k: decoders.get(k.rpartition(".")[2], lambda v: v)(v) for k, v in row.items() if k != "__url__"}
        for row in rows
    ]


def shuffled_keys(frame):
    return sorted(
        k for batch in frame.select("__key__").batches(7, shuffle=True, buffer=300_000) for k in batch["__key__"]
    )


def pairs(count, size=600):
    return [(f"{i:04}.{name}", data) for i in range(count) for name, data in (("bin", b"x" * size), ("cls", b"%d" % i))]


def tar(*arguments):
    if b"GNU" not in subprocess.run(["tar", "--version"], capture_output=True, check=True).stdout:
        pytest.skip("it needs GNU tar")
    subprocess.run(["tar", *arguments], check=True)


@pytest.mark.parametrize("ending", ["tar", "tar.gz"])
def test_what_the_shard_writer_writes(ending):
    import webdataset

    with webdataset.ShardWriter(f"train-%03d.{ending}", maxcount=12, verbose=0) as writer:
        for i in range(30):
            sample = {"jpg": np.full((6, 8, 3), i, "u1"), "cls": i, "txt": f"é {i}\n", "json": {"i": i}, "a.cls": -i}
            writer.write({"__key__": f"v1.0/{i}", **sample, **({"seg.png": np.eye(3)} if i % 3 else {})})
    frame = ff.read_webdataset(f"train-{{000..002}}.{ending}")
    assert rows_of(frame) == oracle(*sorted(os.listdir()))
    assert [frame.schema[name].dtype for name in ("__key__", "cls", "txt", "json")] == ["str", "int64", "str", "bytes"]
    assert frame.select(x=ff.col("jpg").decode_image((6, 8))).collect()["x"][:, 3, 4, 0].tolist() == list(range(30))


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("seed", range(4))
def test_random_archives_give_the_oracles_samples(kind, seed):
    rng, members = random.Random(seed), []
    folders = ["", "./", "a.b/c.d/", "é ü/", "long/" * 25, "__meta__/", "x/__y__/"]
    for i in range(150):
        key = rng.choice(folders) + rng.choice(["", "k" * (80 if kind == "ustar" else 130), "a=b\n"]) + str(i)
        key = key.replace("\n", "" if "/" in key else "\n")
        for name in ["cls", *rng.sample(["JPG", "seg.png", "Txt", "tar"], rng.randrange(4))]:
            data = {"cls": b" %d\n" % i, "Txt": "ß ".encode() * i, "tar": archive([("in.ner", b"1")])}
            members.append((f"{key}.{name}", data.get(name, rng.randbytes(rng.choice([0, 1, 511, 512, 513, 5000])))))
            if rng.random() < 0.2:
                other = tarfile.TarInfo(f"other.{i}")
                other.type = rng.choice([tarfile.DIRTYPE, tarfile.FIFOTYPE, tarfile.CHRTYPE])
                members.append(rng.choice([other, ("README", bytes(1024)), ("__index.x__", b"1")]))
    path = saved(archive(members, FORMATS[kind], pax_headers={"comment": "made by git"}))
    frame, expected = ff.read_webdataset(path), oracle(path)
    assert rows_of(frame) == expected
    assert shuffled_keys(frame) == sorted(row["__key__"] for row in expected)


@pytest.mark.parametrize("kind", ["gnu", "oldgnu", "pax", "ustar", "v7"])
def test_what_the_tar_program_writes(kind):
    folder = Path("data", "v1.2", "d" * (10 if kind == "v7" else 95))
    folder.mkdir(parents=True)
    for name, data in pairs(20):
        (folder / name).write_bytes(data)
    tar("--sort=name", f"--format={kind}", *["--label=one.two"] * (kind == "gnu"), "-cf", "a.tar", "-C", "data", ".")
    assert rows_of(ff.read_webdataset("a.tar")) == oracle("a.tar") and len(oracle("a.tar")) == 20


@pytest.mark.parametrize("compress", [bytes, gzip.compress, bz2.compress, lzma.compress, zstandard.compress])
def test_joined_archives_in_every_codec(compress):
    parts = [archive(pairs(1)), archive([]), archive(pairs(40)), archive(pairs(40))]
    frame = ff.read_webdataset(saved(b"".join(map(compress, parts))))
    assert frame.collect()["cls"].tolist() == [0, *range(40), *range(40)]
    assert len(shuffled_keys(frame)) == 81


@pytest.mark.parametrize("key", ["80", "x^", '{"a"', "BZh91AY&SY", "PAR1", "hb"])
def test_a_first_name_that_looks_like_another_format(key):
    assert rows_of(ff.read_webdataset(saved(archive([(f"{key}.cls", b"1")])))) == [{"__key__": key, "cls": 1}]


def mended(data, at, field, value):
    data = bytearray(data)
    data[at + field : at + field + len(value)] = value
    data[at + 148 : at + 156] = b" " * 8
    data[at + 148 : at + 155] = b"%06o\0" % sum(data[at : at + 512])
    return bytes(data)


def test_sizes_in_base_256_and_in_pax_headers():
    path = saved(mended(archive(pairs(3)), 0, 124, b"\x80" + (600).to_bytes(11)))
    assert rows_of(ff.read_webdataset(path)) == oracle(path)
    info = tarfile.TarInfo("a.bin")
    info.pax_headers = {"size": "3"}
    path = saved(info.tobuf(tarfile.PAX_FORMAT) + b"abc".ljust(2048, b"\0"), "b.tar")
    assert rows_of(ff.read_webdataset(path)) == oracle(path) == [{"__key__": "a", "bin": b"abc"}]


def test_a_huge_member_is_refused_by_its_header():
    path = saved(mended(archive(pairs(300)), 0, 124, b"\x80" + (1 << 50).to_bytes(11)))
    with pytest.raises(ff.DataError, match=r"record 0 at byte 0.*FEEDFRAME_MAX_RECORD_BYTES"):
        ff.read_webdataset(path)


def test_the_files_that_macos_adds_are_left_out():
    names = ["._d", "d/.DS_Store", "d/._1.cls", "d/1.cls", "d/._1.jpg", "d/1.jpg", "__MACOSX/d/._1.jpg"]
    frame = ff.read_webdataset(saved(archive([(name, b"5") for name in names])))
    assert rows_of(frame) == [{"__key__": "d/1", "cls": 5, "jpg": b"5"}]


@pytest.mark.parametrize("kind", ["hard", "symbolic", "sparse-gnu", "sparse-pax"])
def test_a_member_without_its_data_is_no_null(kind):
    Path("d").mkdir()
    for name, data in pairs(3):
        Path("d", name).write_bytes(data)
    os.remove(odd := "d/0001.bin")
    if kind.startswith("sparse"):
        with open(odd, "wb") as file:
            for at in range(1, 40):  # more pieces than a header has room for
                file.seek(at << 15)
                file.write(b"1")
    else:
        os.link("d/0000.bin", odd) if kind == "hard" else os.symlink("0000.bin", odd)
    tar("--sort=name", "--sparse", f"--format={'pax' if 'pax' in kind else 'gnu'}", "-cf", "a.tar", "d")
    with pytest.raises(ff.DataError, match=r"record 1 at .*'d/0001.bin' is (a link|stored in parts)"):
        ff.read_webdataset("a.tar").collect()
    with pytest.warns(ff.FeedframeWarning, match="Skipped 1 bad row"):
        assert ff.read_webdataset("a.tar", on_error="skip").collect()["cls"].tolist() == [0, 2]
    assert ff.read_webdataset("a.tar", schema={"cls": "int8"}).collect()["cls"].tolist() == [0, 1, 2]
    tar("--sort=name", "--dereference", "--hard-dereference", "-cf", "b.tar", "d")
    assert ff.read_webdataset("b.tar").collect()["bin"][1] == Path(odd).read_bytes()


def test_a_repeated_member():
    path = saved(archive([*pairs(2), ("0001.CLS", b"7")]))
    with pytest.raises(ValueError, match="duplicate"):
        oracle(path)
    with pytest.raises(ff.DataError, match=r"record 1 at byte 2560: the sample has '0001.CLS' twice"):
        ff.read_webdataset(path).select("bin").collect()


@pytest.mark.parametrize("on_error", ["raise", "skip"])
@pytest.mark.parametrize("size", [10, 40_000])
def test_members_in_no_order_are_refused_before_any_row(size, on_error):
    random.Random(0).shuffle(members := pairs(600, size))
    with pytest.raises(ff.DataError, match=r"the key '\d+' has other members earlier.*--sort=name"):
        ff.read_webdataset(saved(archive(members)), on_error=on_error)


def test_members_by_extension_are_refused_though_the_sample_shows_nothing():
    frame = ff.read_webdataset(saved(archive(sorted(pairs(40, 1 << 20), key=lambda member: member[0][-3:]))))
    with pytest.raises(ff.DataError, match=r"record 40 at .* the key '0000' has other members"):
        next(iter(frame.batches(2, shuffle=True)))
    with pytest.raises(ff.DataError, match="other members"):
        frame.collect()


@pytest.mark.parametrize(
    ("members", "said"),
    [
        ([*pairs(3), ("0001.cls", b"9")], "'0001' came earlier with other extensions"),
        ([("images/1.jpg", b""), ("labels/1.txt", b"")], "no sample has more than one of 'jpg', 'txt'"),
        ([(f"cat.{i}.jpg", b"") for i in range(300)], "300 extensions.*first dot"),
        ([("README", b"")], "no samples"),
    ],
)
def test_doubtful_archives_give_the_oracles_rows_and_a_warning(members, said):
    with pytest.warns(ff.FeedframeWarning, match=said):
        assert rows_of(ff.read_webdataset(saved(archive(members)))) == oracle("a.tar")


def test_images_of_two_kinds_are_not_doubted():
    path = saved(archive([("1.jpg", b"a"), ("2.png", b"b"), ("README.md", b"")]))
    assert rows_of(ff.read_webdataset(path)) == oracle(path)


def test_an_extension_past_the_sample():
    path = saved(archive([*pairs(40, 1 << 20), ("0039.txt", b"late")]))
    with pytest.raises(ff.DataError, match="record 39 at") as caught:
        ff.read_webdataset(path).select("cls").collect()
    remedy = str(caught.value).partition("Add it with ")[2].partition(", or")[0]
    assert eval(f"ff.read_webdataset(path, {remedy})").select("txt").collect()["txt"].tolist() == [None] * 39 + ["late"]
    assert ff.read_webdataset(path, schema={"cls": "int8"}).count() == 40


def test_types_and_their_mistakes():
    write_samples("a.tar", [{"__key__": "a", "cls": "cat", "w": " 0.5\n"}, {"__key__": "b", "cls": "dog"}])
    with pytest.raises(ff.DataError, match=r"record 0 at byte 0, column 'cls': b'cat'.*schema_overrides=\{'cls'"):
        ff.read_webdataset("a.tar").collect()
    frame = ff.read_webdataset("a.tar", schema={"w": ff.Dense("float32", default=1), "cls": "str"})
    assert rows_of(frame) == [{"w": 0.5, "cls": "cat"}, {"w": 1, "cls": "dog"}]
    with pytest.raises(ff.SchemaError, match="Did you mean 'cls'"):
        ff.read_webdataset("a.tar", schema_overrides={"CLS": "str"})
    with pytest.raises(ff.SchemaError, match="one value"):
        ff.read_webdataset("a.tar", schema_overrides={"w": ff.Ragged("int8")})


def test_names_that_are_not_utf8():
    path = saved(archive([("é.bin", b"1"), ("é.é", b"2")], tarfile.GNU_FORMAT, encoding="latin-1"))
    with pytest.raises(ff.DataError, match="column '__key__'"):
        ff.read_webdataset(path).collect()
    frame = ff.read_webdataset(path, schema_overrides={"__key__": "bytes"})
    assert rows_of(frame) == [{"__key__": b"\xe9", "bin": b"1", "\\xe9": b"2"}]


def test_no_cut_goes_unsaid():
    data = archive(pairs(3))
    for length in [*range(256, 3 * 2560 + 1, 256), 1, 2561, 3 * 2560 - 1]:
        path = saved(data[:length], f"{length}.tar")
        if length % 2560 in (0, 1536):
            with pytest.warns(ff.FeedframeWarning, match="may be cut short"):
                assert rows_of(ff.read_webdataset(path)) == oracle(path)
        else:
            with pytest.raises(ff.DataError, match=r"cut short|not a tar"):
                ff.read_webdataset(path).collect()
    assert ff.read_webdataset(saved(data[: 3 * 2560 + 600])).count() == 3


@pytest.mark.parametrize(("kind", "stem"), [("ustar", ""), ("gnu", "k" * 120), ("pax", "é"), ("pax", "k" * 120)])
def test_a_damaged_header_is_an_error_and_skipping_it_leaves_whole_samples(kind, stem):
    data = archive([(stem + name, data) for name, data in pairs(5)], FORMATS[kind])
    whole = oracle(saved(data))
    for at in (at for at in range(0, len(data), 512) if data[at + 257 : at + 262] == b"ustar"):
        path = saved(data[: at + 101] + b"7" + data[at + 102 :], f"{at}.tar")
        with pytest.raises(ff.DataError, match=r"record \d at byte \d+: the header \d+ bytes into"):
            ff.read_webdataset(path).count()
        frame = ff.read_webdataset(path, on_error="skip")
        with pytest.warns(ff.FeedframeWarning, match="Skipp(ed|ing)"):
            rows, keys = rows_of(frame), shuffled_keys(frame)
        assert len(rows) >= 3 and all(row in whole for row in rows) and keys == [row["__key__"] for row in rows]


def test_skipping_the_rest_of_a_cut_compressed_shard():
    data = gzip.compress(archive([(name, random.Random(name).randbytes(9000)) for name, _ in pairs(50)]))
    path, schema = saved(data[: len(data) // 2]), {"bin": "bytes", "cls": "bytes"}
    with pytest.raises(ff.DataError, match="cut short"):
        ff.read_webdataset(path, schema=schema).count()
    with warnings.catch_warnings(action="ignore"):
        rows = rows_of(ff.read_webdataset(path, schema=schema, on_error="skip"))
    assert 15 < len(rows) < 25 and all(len(row["bin"]) == len(row["cls"]) == 9000 for row in rows)


def test_samples_do_not_depend_on_the_size_of_reads():
    container = ff.read_webdataset(saved(archive([("é" + n, d) for n, d in pairs(9)]) * 2))._plan.source.container
    found = {
        tuple(int(start + p.origins.shifts[0]) for p in container.scan(0, itertools.repeat(size)) for start in p.starts)
        for size in (100, 512, 777, 1024, 1 << 20)
    }
    assert [len(starts) for starts in found] == [18]


def test_folders_and_other_formats():
    Path("d/lang=en").mkdir(parents=True)
    saved(archive(pairs(2)), "d/lang=en/00000.tar")
    ff.from_arrays({"url": ["a"]}).write_parquet("d/lang=en/00000.parquet")
    assert ff.read_webdataset("d", partitions=True).collect()["lang"].tolist() == ["en", "en"]
    with pytest.raises(ff.DataError, match="Use read_parquet"):
        ff.read_webdataset("d/lang=en/00000.parquet")
    for read in (ff.read_tfrecord, ff.read_csv, ff.read_json):
        with pytest.raises(ff.DataError, match="Use read_webdataset"):
            read("d/lang=en/00000.tar")
