import gzip
import hashlib
import io
import json
import struct
import zlib

import numpy as np
import pytest
import wire
from hypothesis import given, settings
from hypothesis import strategies as st
from public_data import each_file
from wire import entry, field, framed, varint, write_examples

import feedframe as ff
from feedframe import _native


def leaves(value):
    return (
        [leaf for item in value for leaf in leaves(item)]
        if isinstance(value, list)
        else []
        if value is None
        else [value]
    )


def sha256(values, kind):
    if kind == "bytes":
        return hashlib.sha256(b"".join(struct.pack("<Q", len(value)) + value for value in values)).hexdigest()
    return hashlib.sha256(np.array(values, "<i8" if kind == "int64" else "<f4").tobytes()).hexdigest()


@each_file("tfrecord/**/*.expected.json")
def test_public_files_hold_what_tensorflow_reads(path):
    expected, path = json.loads(path.read_text()), str(path).removesuffix(".expected.json")
    assert sha256(ff.read_tfrecord(path, record="bytes").collect()["record"], "bytes") == expected["records_sha256"]
    if expected["kind"] == "raw":
        with pytest.raises(ff.DataError, match='record="bytes"'):
            ff.read_tfrecord(path)
        return
    frame = ff.read_tfrecord(path, record=expected["kind"])
    table, lists = frame.to_arrow().to_pydict(), expected.get("feature_lists", {})
    assert frame.count() == expected["records"]
    untyped = [*expected.get("no_kind", ()), *expected.get("untyped_feature_lists", ())]
    assert set(table) == {*expected["features"], *lists, *untyped}
    for name, facts in {**expected["features"], **lists}.items():
        assert sum(row is not None for row in table[name]) == facts["present"]
        assert sha256(leaves(table[name]), facts["type"]) == facts["sha256"]
        assert name not in lists or sum(len(row or ()) for row in table[name]) == facts["steps"]


def test_both_crc_paths_follow_the_definition():
    for size in range(300):
        array = np.random.default_rng(size).integers(0, 256, size, np.uint8)
        assert _native.crc32c(array, False) == _native.crc32c(array, True) == wire.crc32c(array.tobytes())
    assert framed([b"abc"]).hex() == "0300000000000000b099490e6162636e57f121"


def test_tensorflows_writer_in_every_compression_under_one_glob(tf, tmp_path):
    for shard, compression in enumerate(["", "GZIP", "ZLIB"]):
        with tf.io.TFRecordWriter(str(tmp_path / f"a-{shard:05}-of-00003.rec"), compression) as writer:
            example = tf.train.Example()
            example.features.feature["n"].int64_list.value.extend([shard, -(2**63), 2**63 - 1])
            writer.write(example.SerializeToString())
    expected = [[shard, -(2**63), 2**63 - 1] for shard in range(3)]
    for paths in (tmp_path, tmp_path / "*.rec", tmp_path / "a@3.rec"):
        assert ff.read_tfrecord(paths).collect()["n"].tolist() == expected
    assert ff.read_tfrecord(sorted(tmp_path.iterdir())[::-1]).collect()["n"].tolist() == expected[::-1]
    with pytest.raises(FileNotFoundError, match=r"a-00000-of-00004\.rec is missing"):
        ff.read_tfrecord(tmp_path / "a@4.rec")


@pytest.mark.parametrize("size", [35_615, 559_903, 40_056])
def test_a_plain_file_that_starts_like_a_compressed_one(tmp_path, size):
    (tmp_path / "a").write_bytes(framed([bytes(size)]))
    assert ff.read_tfrecord(tmp_path, record="bytes").collect()["record"].tolist() == [bytes(size)]


def test_gzip_members_may_be_empty_or_cut_a_record_in_two(tmp_path):
    content = framed([b"one", b"two"])
    (tmp_path / "a").write_bytes(b"".join(map(gzip.compress, [content[:5], b"", content[5:25], content[25:], b""])))
    assert ff.read_tfrecord(tmp_path, record="bytes").collect()["record"].tolist() == [b"one", b"two"]


# Every legal way to write a Feature, with fields that no reader knows strewn in.
unknown = st.sampled_from([b"", b"", b"", b"\x78\x05", b"\x7a\x01z", b"\x7d1234", b"\x7912345678", b"\x7b\x08\x01\x7c"])
integers = st.integers(-(2**63), 2**63 - 1) | st.integers(0, 300)
floats = st.floats(width=32, allow_nan=False).map(lambda value: struct.pack("<f", value))
int_runs = (
    integers.map(lambda n: b"\x08" + varint(n))
    | st.just(b"\x0a\x03\x81\x80\x00")
    | st.lists(integers, max_size=12).map(lambda ns: field(1, *map(varint, ns)))
)
float_runs = floats.map(lambda f: b"\x0d" + f) | st.lists(floats, max_size=3).map(lambda fs: field(1, *fs))
byte_runs = st.binary(max_size=200).map(lambda value: field(1, value))


def joined(pieces, most=3):
    return st.lists(st.tuples(unknown, pieces).map(b"".join), max_size=most).map(b"".join)


def wrapped(number, contents):
    return contents.map(lambda content: field(number, content))


features = joined(wrapped(1, joined(byte_runs)) | wrapped(2, joined(float_runs)) | wrapped(3, joined(int_runs)))


def maps(values):
    keys = wrapped(1, st.sampled_from([b"a", b"b", "é".encode() * 70]))
    return joined(wrapped(1, st.lists(keys | wrapped(2, values), max_size=4).map(b"".join)))


def values_of(feature):
    kind = feature.WhichOneof("kind")
    return kind and list(getattr(feature, kind).value)


@settings(max_examples=500)
@given(joined(wrapped(1, maps(features))))
def test_every_legal_example_decodes_as_protobuf_has_it(tf, tmp_path, payload):
    (tmp_path / "a").write_bytes(framed([payload]))
    expected = {key: values_of(value) for key, value in tf.train.Example.FromString(payload).features.feature.items()}
    if not expected:
        assert ff.read_tfrecord(tmp_path, schema={"a": "int64"}).to_arrow().to_pylist() == [{"a": None}]
        return
    row = ff.read_tfrecord(tmp_path).to_arrow().to_pylist()[0]
    assert {key: value if value is None else leaves(value) for key, value in row.items()} == expected


@settings(max_examples=300)
@given(
    st.lists(
        wrapped(2, maps(joined(wrapped(1, st.just(b"") | joined(wrapped(3, joined(int_runs))))))),
        min_size=1,
        max_size=2,
    )
)
def test_every_legal_sequence_example_decodes_as_protobuf_has_it(tf, tmp_path, pieces):
    payload = wire.example({"context": 1}) + b"".join(pieces)
    (tmp_path / "a").write_bytes(framed([payload]))
    lists = tf.train.SequenceExample.FromString(payload).feature_lists.feature_list
    row = ff.read_tfrecord(tmp_path, record="sequence_example").drop("context").to_arrow().to_pydict()
    expected = {key: [values_of(step) or [] for step in steps.feature] for key, steps in lists.items()}
    assert {key: [leaves(step) for step in rows[0]] for key, rows in row.items()} == expected


def test_empty_and_missing_stay_distinct(tmp_path):
    write_examples(tmp_path / "a", [{"f": np.zeros(0)}, {"f": 2.5}, {}, {"f": None}])
    frame = ff.read_tfrecord(tmp_path)
    assert frame.schema["f"] == ff.Ragged("float32")
    assert frame.to_arrow()["f"].to_pylist() == frame.collect()["f"].to_list() == [[], [2.5], None, None]


def test_bytes_lists_come_back_byte_for_byte(tmp_path):
    write_examples(tmp_path / "a", [{"b": [b"a", b"", b"z\0\0"]}, {"b": [b"\xff"]}, {"b": np.zeros(0, "S1")}])
    assert ff.read_tfrecord(tmp_path).collect()["b"].to_list() == [[b"a", b"", b"z\0\0"], [b"\xff"], []]


def test_a_given_schema_shapes_converts_and_fills(tmp_path):
    write_examples(tmp_path / "a", [{"m": [1, 2, 3, 4], "s": [b"x"], "p": [0.5, 1.5], "other": 1}, {"m": None}])
    schema = {
        "m": ff.Dense("uint8", (2, 2), [[9, 8], [7, 6]]),
        "s": ff.Dense("str", default="?"),
        "p": ff.Ragged("float64", 2),
    }
    batch = ff.read_tfrecord(tmp_path, schema=schema).collect()
    assert list(batch) == ["m", "s", "p"]
    assert batch["m"].tolist() == [[[1, 2], [3, 4]], [[9, 8], [7, 6]]] and batch["m"].dtype == "uint8"
    assert batch["s"].tolist() == ["x", "?"]
    assert batch["p"].to_list() == [[[0.5, 1.5]], None]


def test_a_value_that_its_type_cannot_hold_is_an_error(tmp_path):
    write_examples(tmp_path / "a", [{"n": 255}, {"n": 256}, {}])
    with pytest.raises(ff.DataError, match=r"a, record 1 at byte \d+, column 'n': 256 does not fit uint8"):
        ff.read_tfrecord(tmp_path, schema={"n": "uint8"}).collect()
    with pytest.raises(ff.DataError, match=r"record 2 .*column 'n'.*fill_null"):
        ff.read_tfrecord(tmp_path).collect()


@pytest.mark.parametrize(
    ("late", "message"),
    [
        ({"n": 1, "extra": 1}, r"the key 'extra' is not in the schema.*schema_overrides"),
        ({"n": [1, 2]}, r"column 'n': expected 1 values, but found 2.*ff.Ragged\('int64'\)"),
        ({"n": 0.5}, r"column 'n': expected int64 values, but found float32.*schema_overrides"),
    ],
)
def test_a_surprise_after_the_sample_is_an_error_with_the_remedy(tmp_path, late, message):
    filler = framed([wire.example({"n": 1, "pad": [bytes(10_000)]})]) * 900
    (tmp_path / "a").write_bytes(filler + framed([wire.example(late)]) + filler)
    frame = ff.read_tfrecord(tmp_path)
    with pytest.raises(ff.DataError, match="record 900 at byte .*" + message):
        frame.collect()


def test_large_files_are_sampled_beyond_their_start(tmp_path):
    early, late = (framed([wire.example({key: 1, "pad": [bytes(10_000)]})]) * 900 for key in ("early", "late"))
    (tmp_path / "a").write_bytes(early + late)
    assert ff.read_tfrecord(tmp_path).columns == ["early", "late", "pad"]


def test_two_types_under_one_key_name_both_records(tmp_path):
    write_examples(tmp_path / "a", [{"n": 1}, {"n": 0.5}])
    with pytest.raises(ff.DataError, match=r"'n' is float32 in .*record 1 .* but int64 in .*record 0"):
        ff.read_tfrecord(tmp_path)


def test_sequences_are_never_read_as_their_context_alone(tmp_path):
    (tmp_path / "a").write_bytes(framed([wire.sequence_example({"n": 1}, {"steps": [1, 2]})]))
    with pytest.raises(ff.DataError, match='record="sequence_example"'):
        ff.read_tfrecord(tmp_path)


def test_sequence_steps_of_unequal_width_nest_and_pad(tmp_path):
    rows = [({"n": 7}, {"n": [[1], [2, 3]], "xy": [[0.5, 1.5]]}), ({"n": 8}, {"n": [], "xy": [[2.5, 3.5], [4.5, 5.5]]})]
    (tmp_path / "a").write_bytes(framed(wire.sequence_example(*row) for row in rows))
    frame = ff.read_tfrecord(tmp_path, record="sequence_example")
    assert frame.schema == {
        "n": ff.Dense("int64"),
        "n/steps": ff.Ragged(ff.Ragged("int64")),
        "xy": ff.Ragged("float32", 2),
    }
    assert frame.collect()["n/steps"].to_list() == [[[1], [2, 3]], []]
    (batch,) = frame.batches(2, pad={"n/steps": -1, "xy": 0})
    assert batch["n/steps"].tolist() == [[[1, -1], [2, 3]], [[-1, -1], [-1, -1]]]
    assert batch["xy"].tolist() == [[[0.5, 1.5], [0, 0]], [[2.5, 3.5], [4.5, 5.5]]]
    assert (batch["n"].tolist(), batch["xy_length"].tolist()) == ([7, 8], [1, 2])


RECORD = len(framed([wire.example({"id": 0})]))
DAMAGE = {"payload": (40 * RECORD + 20, "fails its CRC"), "length": (40 * RECORD + 2, "length fails its CRC")}


def damaged_file(path, where):
    content = bytearray(framed(wire.example({"id": i}) for i in range(100)))
    content[DAMAGE[where][0]] ^= 0x55
    path.write_bytes(content)
    return path


@pytest.mark.parametrize("where", DAMAGE)
def test_damage_is_an_error_at_its_own_batch(tmp_path, where):
    frame, seen = ff.read_tfrecord(damaged_file(tmp_path / "a", where)), []
    message = f"a, record 40 at byte {40 * RECORD}: .*{DAMAGE[where][1]}"
    with pytest.raises(ff.DataError, match=message):
        for batch in frame.batches(8):
            seen += batch["id"].tolist()
    assert seen == list(range(40))
    with pytest.raises(ff.DataError, match=message):
        list(frame.batches(8, shuffle=True))


@pytest.mark.parametrize("where", DAMAGE)
@pytest.mark.parametrize("last", ["short", "fill"])
@pytest.mark.parametrize("filtered", [False, True])
def test_skipping_loses_one_row_reports_it_and_keeps_ranks_in_step(tmp_path, where, last, filtered):
    frame = ff.read_tfrecord(damaged_file(tmp_path / "a", where), on_error="skip")
    frame = frame.filter(ff.col("id") >= 0) if filtered else frame
    loaders = [frame.batches(5, shuffle=True, shard=(rank, 2), last=last) for rank in range(2)]
    with pytest.warns(ff.FeedframeWarning, match="record 40"):
        ranks = [list(loader) for loader in loaders]
    assert [len(batches) for batches in ranks] == [10, 10]
    seen = [i for batches in ranks for batch in batches for i in batch["id"][batch.get("valid", slice(None))]]
    assert sorted(seen) == [*range(40), *range(41, 100)]
    assert sum(loader.stats()["skipped"] for loader in loaders) == 1
    with pytest.warns(ff.FeedframeWarning, match="Skipped 1 bad row"):
        assert len(frame.collect()["id"]) == 99


@pytest.mark.parametrize("left", [1, 11, 12, RECORD - 1])
def test_a_cut_record_is_an_error_however_little_is_left(tmp_path, left):
    (tmp_path / "a").write_bytes(framed(wire.example({"id": i}) for i in range(3))[: 2 * RECORD + left])
    with pytest.raises(ff.DataError, match=r"record 2 .*cut short"):
        ff.read_tfrecord(tmp_path).count()


@pytest.mark.parametrize(
    "spoil", [lambda data: data[:-8], lambda data: data[:-5] + b"\0" * 5, lambda data: data + b"\0"]
)
@pytest.mark.parametrize("compress", [gzip.compress, zlib.compress])
def test_a_compressed_file_must_end_properly(tmp_path, spoil, compress):
    (tmp_path / "a").write_bytes(spoil(compress(framed([b"one", b"two"]))))
    with pytest.raises(ff.DataError, match="compressed data is damaged"):
        ff.read_tfrecord(tmp_path, record="bytes").count()


def test_skipping_keeps_what_precedes_the_cut_in_a_gzip_file(tmp_path):
    packer = zlib.compressobj(wbits=31)
    (tmp_path / "a").write_bytes(packer.compress(framed([b"x" * 600, b"two"])) + packer.flush(zlib.Z_FULL_FLUSH))
    loader = ff.read_tfrecord(tmp_path, record="bytes", on_error="skip").batches(9, shuffle=True)
    with pytest.warns(ff.FeedframeWarning):
        assert sorted(next(iter(loader))["record"]) == [b"two", b"x" * 600]
    assert loader.stats()["skipped"] == 1


@pytest.mark.parametrize("on_error", ["raise", "skip"])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"a,b\n1,2\n" * 9, "is text"),
        (b"PAR1\x15" * 9, "read_parquet"),
    ],
)
def test_other_files_are_told_for_what_they_are(tmp_path, content, message, on_error):
    (tmp_path / "a.tfrecord").write_bytes(content)
    with pytest.raises(ff.DataError, match=message):
        ff.read_tfrecord(tmp_path, on_error=on_error)


def test_folders_may_hold_empty_parts_and_clutter(tmp_path):
    for name in ["part-0", "_SUCCESS"]:
        (tmp_path / name).touch()
    for name in [".part-1.crc", "part-1.idx", "part-1.tfindex", "info.json", "README.md"]:
        (tmp_path / name).write_text("0 12\n")
    write_examples(tmp_path / "part-1", [{"a": 1}])
    write_examples(tmp_path / "part-2", [{"b": 0.5, "a": 2}])
    for paths in (tmp_path, tmp_path / "*"):
        assert ff.read_tfrecord(paths).to_arrow().to_pydict() == {"a": [1, 2], "b": [None, 0.5]}


def test_locate_gives_the_file_and_offset(tmp_path):
    write_examples(tmp_path / "a", [{"id": i} for i in range(10)], gzip.compress)
    found = ff.read_tfrecord(tmp_path).filter(ff.col("id") > 4).locate(2)
    assert (found.path, found.row, found.offset) == (str(tmp_path / "a"), 7, 7 * RECORD)


def test_keys_that_are_nearly_the_expected_ones_are_told_apart(tmp_path):
    rng, stem = np.random.default_rng(0), "abcdefghijklmnopqrstuvwxyz" * 5
    keys = [stem[:size] for size in (1, 4, 5, 11, 12, 13, 16, 21, 30, 115, 124)]
    rows = []
    for _ in range(600):
        row = {key: rng.integers(0, 2 ** rng.integers(1, 60), rng.choice([1, 1, 1, 30])) for key in keys}
        changed = keys[rng.integers(len(keys))]
        place = rng.choice([0, len(changed) // 2, len(changed) - 1, len(changed)])
        other = f"{changed[:place]}_{changed[place + 1 :]}" if rng.random() < 0.3 else changed
        rows.append({other if key == changed else key: values for key, values in row.items()})
    frame = ff.read_tfrecord(write_examples(tmp_path / "a", rows), schema=dict.fromkeys(keys, ff.Ragged("int64")))
    assert frame.to_arrow().to_pylist() == [{k: row[k].tolist() if k in row else None for k in keys} for row in rows]


def test_a_record_decodes_after_others_as_it_does_alone():
    keys = ["a", "label", "a_rather_long_name", "z"]
    sound, specs = wire.example(dict.fromkeys(keys, 300)), [(key, False, 3, 1) for key in keys]

    def last_row(*payloads):
        data, ends = np.frombuffer(framed(payloads), np.uint8), np.cumsum([len(each) + 16 for each in payloads])
        records = (data, np.append(0, ends[:-1]), ends, np.arange(len(ends)))
        columns, faults = _native.decode_examples(records, specs, False, False, False, ())
        return [column[0][-8:].tobytes() for column in columns], [fault[1:] for fault in faults]

    for place, byte in enumerate(sound):
        for other in {byte ^ 1, byte ^ 128, (byte + 2) % 256, 0}:
            spoiled = sound[:place] + bytes([other]) + sound[place + 1 :]
            assert last_row(sound, spoiled) == last_row(spoiled), (place, other)


def test_a_duplicate_key_takes_its_last_entry_whatever_its_type(tmp_path):
    (tmp_path / "a").write_bytes(framed([field(1, entry("k", wire.feature(0.5)), entry("k", wire.feature(3)))]))
    assert ff.read_tfrecord(tmp_path).collect()["k"].tolist() == [3]


@pytest.mark.parametrize("compress", [gzip.compress, zlib.compress])
def test_members_that_end_anywhere_about_the_edge_of_a_read(tmp_path, compress):
    noise = np.random.default_rng(0).bytes(1 << 16)
    with gzip.GzipFile("a long name" * 3, "w", fileobj=(named := io.BytesIO())) as last:
        last.write(wire.framed([b"last"]))
    for size in range(len(noise) - 130, len(noise) - 20):
        (tmp_path / "a").write_bytes(compress(wire.framed([noise[:size]])) + compress(b"") + named.getvalue())
        for on_error in ("raise", "skip"):
            records = ff.read_tfrecord(tmp_path / "a", record="bytes", on_error=on_error).collect()["record"]
            assert records.tolist() == [noise[:size], b"last"]


def test_long_runs_of_integers_of_every_size(tmp_path):
    random = np.random.default_rng(0)
    rows = [
        (random.integers(-(2**63), 2**63, length).view(np.uint64) >> random.integers(least, 64, length, np.uint64))
        for least in (0, 8, 35, 36, 50, 57)  # the fewest bits shifted out, which decides the largest size
        for length in range(1, 150)
    ]
    rows = [row.view(np.int64).tolist() for row in rows]
    write_examples(tmp_path / "a", ({"n": row} for row in rows))
    assert ff.read_tfrecord(tmp_path / "a").collect()["n"].to_list() == rows


def test_skipping_damage_in_a_gzip_file_says_that_the_rest_is_lost(tmp_path):
    members = [gzip.compress(framed([b"%d" % number] * 9)) for number in range(3)]
    (tmp_path / "a").write_bytes(members[0] + members[1][:10] + b"\xff" + members[1][11:] + members[2])
    with pytest.warns(ff.FeedframeWarning) as caught:
        assert len(ff.read_tfrecord(tmp_path, record="bytes", on_error="skip").collect()["record"]) == 9
    assert "is lost, and counts as one row" in str(caught[0].message)


@settings(max_examples=60)
@given(
    st.lists(
        st.tuples(st.integers(0, 300_000), st.integers(0, 9), st.sampled_from([9, 15, 31])), min_size=1, max_size=4
    )
)
def test_members_of_any_size_level_and_window_inflate_as_zlib_has_them(tmp_path, members):
    payloads, packed = [], b""
    for size, level, window in members:
        payloads.append(np.random.default_rng(size).integers(0, 2 + size % 200, size, np.uint8).tobytes())
        packed += zlib.compress(framed(payloads[-1:]), level, window)
    (tmp_path / "a").write_bytes(packed)
    assert ff.read_tfrecord(tmp_path / "a", record="bytes").collect()["record"].tolist() == payloads
