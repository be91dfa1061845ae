"""read_json against Python's json module and read_parquet, and what it says of rows that do not fit."""

import gzip
import json
import pickle
import random
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import feedframe as ff
from feedframe.sources import sampling

pytestmark = pytest.mark.filterwarnings("error::feedframe.FeedframeWarning")


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(text, name="a.jsonl", **options):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return ff.read_json(name, **options)


def lines(rows, **options):
    return "".join(json.dumps(row, **options) + "\n" for row in rows)


def values(frame):
    return frame.to_arrow().to_pydict()


def advised(message):
    """The argument that a message gives, as it would be pasted."""
    return eval(f"dict({re.search(r'schema_overrides={.*?}', str(message))[0]})", {"ff": ff})


@pytest.fixture
def past_the_sample(monkeypatch):
    """Gives the frame of many rows like `usual`, and then `late` on line 3001."""
    monkeypatch.setattr(sampling, "_SMALL_BYTES", 0)
    monkeypatch.setattr(sampling, "_PLACE_BYTES", 64)
    return lambda usual, late, **options: read(gzip.compress(f"{usual}\n".encode() * 3000 + late.encode()), **options)


LAYOUTS = {
    "lines": lines,
    "windows": lambda rows: "\ufeff" + lines(rows, ensure_ascii=False).replace("\n", "\r\n \r\n").rstrip(),
    "array": json.dumps,
    "pretty array": lambda rows: "\ufeff" + json.dumps(rows, indent=2).replace("\n", "\r\n") + "\r\n",
    "objects": lambda rows: lines(rows, indent=0),
    "joined": lambda rows: "".join(map(json.dumps, rows)),
}
SCALARS = {
    pa.int64(): st.integers(-(2**63), 2**63 - 1),
    pa.float64(): st.floats(allow_nan=False),
    pa.bool_(): st.booleans(),
    pa.string(): st.text(st.characters(codec="utf-8") | st.sampled_from('"\\]},\n')) | st.just("2024-01-31"),
}
KEYS = st.sampled_from(["a", "b", "é\n", 'c"', "", "d.e"])
TYPES = st.recursive(
    st.sampled_from(list(SCALARS)),
    lambda inner: inner.map(pa.list_) | st.dictionaries(KEYS, inner, min_size=1, max_size=3).map(pa.struct),
    max_leaves=6,
)


def values_of(type_, full=False):
    """`full` leaves nothing out, so that every type shows."""
    if pa.types.is_struct(type_):
        members = {field.name: values_of(field.type, full) for field in type_}
        found = st.fixed_dictionaries(members) if full else st.fixed_dictionaries({}, optional=members)
    elif pa.types.is_list(type_):
        found = st.lists(values_of(type_.value_type, full), min_size=int(full), max_size=3)
    else:
        found = SCALARS[type_]
    return found if full else st.none() | found


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.data(), st.dictionaries(KEYS, TYPES, min_size=1, max_size=3).map(pa.struct), st.sampled_from(list(LAYOUTS)))
def test_any_rows_read_as_they_do_from_parquet(data, type_, layout):
    rows = [row or {} for row in data.draw(st.lists(values_of(type_), min_size=1, max_size=4))]
    rows.append(data.draw(values_of(type_, full=True)))
    pq.write_table(pa.Table.from_pylist(rows, pa.schema(type_)), "a.parquet")
    expected, frame = ff.read_parquet("a.parquet"), read(LAYOUTS[layout](rows))
    assert dict(frame.schema) == dict(expected.schema)
    assert values(frame) == values(expected)
    name = data.draw(st.sampled_from(frame.columns))
    assert values(frame.select(name)) == values(ff.read_json("a.jsonl", schema={name: frame.schema[name]}))
    assert values(frame.select(name)) == values(expected.select(name))


def test_a_line_is_a_row_exactly_when_python_reads_it():
    rng, sound = random.Random(0), r'{"s": "a\u00e9\ud83d\ude00\n/\\", "v": [1.5e-3, -0, {"k": [NaN]}, true], "s": "é"}'
    pieces = [*'{}[]",:\\ \t\r0-+.eEu', "null", "Infinity", "\\ud800", '"s":', "\1", "\x7f"]
    texts = []
    for _ in range(6000):
        text = sound
        for _ in range(rng.randint(1, 2)):
            at = rng.randrange(len(text))
            text = text[:at] + rng.choice([*pieces, "", "", ""]) + text[at + rng.randint(0, 2) :]
        texts.append(text)
    expected = []
    for text in texts:
        try:
            row = json.loads(text)
        except ValueError:
            continue
        expected.append([row.get("s", None), row.get("v")])
    with pytest.warns(ff.FeedframeWarning):
        found = values(read("\n".join([sound, *texts]), schema={"s": "bytes", "v": "str"}, on_error="skip"))
    assert 500 < len(expected) == len(found["s"]) - 1
    for (s, v), our_s, our_v in zip(expected, found["s"][1:], found["v"][1:]):
        assert not isinstance(s, str) or our_s == s.encode(errors="surrogatepass")
        assert isinstance(v, str) or repr(json.loads(our_v or "null")) == repr(v)


@pytest.mark.parametrize(
    ("written", "dtype", "expected"),
    [
        ("1 2.5 1e2", "float64", [1, 2.5, 100]),
        ("9007199254740993 -9223372036854775808", "int64", [2**53 + 1, -(2**63)]),
        ("18446744073709551615 1", "uint64", [2**64 - 1, 1]),
        ("18446744073709551615 -1", "str", ["18446744073709551615", "-1"]),
        ("18446744073709551616 null", "str", ["18446744073709551616", None]),
        ('NaN Infinity -Infinity "NaN" 5e-324', "float64", [np.nan, np.inf, -np.inf, np.nan, 5e-324]),
        ('"NaN" "2024-01-31T00:00:00" "007"', "str", ["NaN", "2024-01-31T00:00:00", "007"]),
        ("null null", "float64", [None, None]),
        ("[] null", "float64", [[], None]),
        ("[null] [1] []", "int64", [[None], [1], []]),
        ('1,"x":2 3', "int64", [2, 3]),
        ('["a","b"],"x":["c"] ["d"],"x":null', "str", [["c"], None]),
    ],
)
def test_values_keep_their_worth(written, dtype, expected):
    frame = read("".join(f'{{"x":{value}}}\n' for value in written.split()))
    assert frame.schema["x"].dtype == dtype
    np.testing.assert_equal(values(frame)["x"], expected)


def test_a_repeated_object_replaces_the_first_whole():
    assert values(read('{"a": {"x": 1}, "a": {"y": 2}}')) == {"a.x": [None], "a.y": [2]}


def test_declared_types():
    row = {"v": [1, 2, 3, 4], "m": [[1, 2], [3, 4]], "n": "12", "o": {"k": [1]}, "t": "2024-01-31T01:00:00+01:00"}
    schema = {
        "v": ff.Dense("float32", (2, 2)),
        "m": ff.Dense("int8", (2, 2), default=0),
        "n": "int16",
        "o": "str",
        "t": "datetime64[s]",
        "absent": ff.Dense("bool", default=True),
    }
    batch = read(lines([row, row | {"m": None, "t": "2024-02-01"}]), schema=schema).collect()
    assert {name: column.tolist() for name, column in batch.items() if name != "t"} == {
        "v": [[[1, 2], [3, 4]]] * 2,
        "m": [[[1, 2], [3, 4]], [[0, 0], [0, 0]]],
        "n": [12, 12],
        "o": ['{"k": [1]}'] * 2,
        "absent": [True, True],
    }
    assert batch["t"].astype(str).tolist() == ["2024-01-31T00:00:00", "2024-02-01T00:00:00"]
    with pytest.raises(ff.DataError, match="line 2, column 'm': 3 values do not make"):
        read(lines([row, {"m": [[1, 2, 3], [4]]}]), schema={"m": schema["m"]}).collect()
    with pytest.raises(ff.SchemaError, match="Did you mean 'v'"):
        ff.read_json("a.jsonl", schema_overrides={"V": "str"})


@pytest.mark.parametrize(
    ("first", "second", "name", "expected"),
    [
        ("1", '"a"', "x", ["1", "a"]),
        ("0.5", "9007199254740993", "x", [0.5, 2.0**53]),
        ('[{"c":"hi"}]', '[{"c":[{"t":1}]}]', "x.c", [["hi"], ['[{"t":1}]']]),
        ("{}", "[" * 100_000 + "]" * 100_000, "x", ["{}", "[" * 100_000 + "]" * 100_000]),
        ("null", json.dumps(dict.fromkeys(range(1001))), "x", [None, json.dumps(dict.fromkeys(range(1001)))]),
    ],
    ids=["mixed", "rounded", "nested", "deep", "map"],
)
def test_a_column_without_a_type_stands_only_in_its_own_way(first, second, name, expected):
    frame = read(f'{{"id":1,"x":{first}}}\n{{"id":2,"x":{second}}}')
    assert values(frame.drop(name)) == {"id": [1, 2]}
    assert values(ff.read_json("a.jsonl", on_error="skip").select("id")) == {"id": [1, 2]}
    with pytest.raises(ff.SchemaError, match=f"'{name}' .* a.jsonl, line 2") as error:
        frame.collect()
    assert values(ff.read_json("a.jsonl", **advised(error.value)))[name] == expected


@pytest.mark.parametrize(
    ("usual", "late", "name", "expected"),
    [
        ("1", "2.5", "x", 2.5),
        ("1", "9223372036854775808", "x", 2**63),
        ("0.5", "9007199254740993", "x", 2.0**53),
        ("null", '"a"', "x", "a"),
        ('"a"', "1", "x", "1"),
        ("1", "[1]", "x", "[1]"),
        ("[]", '[{"k":"a"}]', "x.k", ["a"]),
        ("null", '{"k":[1]}', "x.k", [1]),
        ('{"k":1}', "true", "x", "true"),
        ("[1]", "2", "x", "2"),
    ],
)
def test_a_misfit_past_the_sample_gives_the_line_and_a_type_that_works(past_the_sample, usual, late, name, expected):
    frame = past_the_sample(f'{{"id":1,"x":{usual}}}', f'{{"id":2,"x":{late}}}')
    assert frame.select("id").collect()["id"][-1] == 2
    with pytest.raises(ff.DataError, match=r"line 3001, column 'x.*expected .*, but found") as error:
        frame.to_arrow()
    assert values(ff.read_json("a.jsonl", **advised(error.value)))[name][-1] == expected
    with pytest.warns(ff.FeedframeWarning, match="line 3001"):
        assert values(ff.read_json("a.jsonl", on_error="skip").select("id"))["id"] == [1] * 3000


@pytest.mark.parametrize(
    ("late", "name", "expected"),
    [
        ('"k":1', "k", 1),
        ('"k.j":"a"', "k.j", "a"),
        ('"m":[{"a":1,"k":true}]', "m.k", [True]),
        ('"k":{"j":1}', "k.j", 1),
    ],
)
def test_a_key_past_the_sample_is_told_of(past_the_sample, late, name, expected):
    frame = past_the_sample('{"m":[{"a":1}]}', f'{{"empty":null,{late}}}')
    with pytest.warns(ff.FeedframeWarning, match="line 3001: the key") as caught:
        assert len(frame.to_arrow()) == 3001
    (warning,) = caught
    assert values(ff.read_json("a.jsonl", **advised(warning.message)))[name][-1] == expected
    assert len(ff.read_json("a.jsonl", schema=frame.schema).to_arrow()) == 3001


@pytest.mark.parametrize("layout", ["lines", "array", "pretty array"])
def test_the_sample_is_from_all_over_a_plain_file(monkeypatch, layout):
    monkeypatch.setattr(sampling, "_SMALL_BYTES", 0)
    monkeypatch.setattr(sampling, "_PLACE_BYTES", 1000)
    rows = [{"x": row, "in": [{"x": "a"}, {"x": "b"}]} for row in range(3000)] + [{"x": 0.5, "last": True}]
    frame = read(LAYOUTS[layout](rows))
    assert frame.schema == {"x": ff.Dense("float64"), "in.x": ff.Ragged("str"), "last": ff.Dense("bool")}
    assert len(pickle.loads(pickle.dumps(frame)).to_arrow()) == 3001


def test_keys_with_dots():
    assert values(read('{"a": 1, "a.1": 2, "b": {"c.d": 3}}')) == {"a": [1], "a.1": [2], "b.c.d": [3]}
    with pytest.raises(ff.SchemaError, match="both the keys") as error:
        read('{"a.b": 1, "a": {"b": 2}}').collect()
    assert values(ff.read_json("a.jsonl", **advised(error.value))) == {"a.b": [1], "a": ['{"b": 2}']}
    with pytest.raises(ff.SchemaError, match="read whole"):
        read('{"a": {"b": 2}}', schema={"a": "str", "a.b": "int64"})


def test_half_a_surrogate_pair_is_replaced_with_a_warning():
    frame = read(lines([{"t": "😀"}, {"t": "cut \ud83d"}, {"t": "\ude00"}]))
    with pytest.warns(ff.FeedframeWarning, match="line 2, column 't'") as caught:
        assert values(frame)["t"] == ["😀", "cut \ufffd", "\ufffd"]
    (warning,) = caught
    assert values(ff.read_json("a.jsonl", **advised(warning.message)))["t"][1] == b"cut \xed\xa0\xbd"


@pytest.mark.parametrize(
    "bad",
    [
        b'{"x": "a"} {"x": "b"}',
        b'{"x": "a',
        b'{"x":',
        b"{'x': 'a'}",
        b"null",
        b'"x"',
        b'{"x": "\xe9"}',
        b'{"\xe9": 1}',
        b"\0\0",
    ],
)
@pytest.mark.parametrize("line", [1, 3])
def test_a_bad_line_is_one_bad_row(bad, line):
    text = b'{"x": "1"}\n\n' * (line > 1) + bad + b'\n{"x": "2"}\n'
    with pytest.raises(ff.DataError, match=f'a.jsonl, line {line}.*on_error="skip"'):
        read(text).collect()
    with pytest.warns(ff.FeedframeWarning, match=f"line {line}"):
        assert values(read(text, on_error="skip"))["x"] == ["1", "2"][line == 1 :]


@pytest.mark.parametrize("on_error", ["raise", "skip"])
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[{"x": 1},\n{"x": 2}', "line 2: the array does not close"),
        ('[{"x": 1},\n{"x": 2,\n{"x": 3}]', "line 2: the array does not close"),
        ('[{"x": 1}, {"x": "', "record 1 at byte 11: the row does not close"),
        ("[", "does not close"),
        ('[{"x": 1}]\n[{"x": 2}]\n', "an array closes here"),
        ('[]\n[{"x": 2}]\n', "an array closes here"),
        ('[{"x": 1},\n{"x": 2,\n{"x": 3}},\n{"x": 4}]', "line 2: the row is not valid JSON"),
        ("id,x\n1,2\n", "line 1: the row is not valid JSON"),
        ("[1, 2]", "must be an object"),
    ],
)
def test_rows_that_cannot_be_told_apart_are_never_skipped(text, message, on_error):
    with pytest.raises(ff.DataError, match=message):
        read(text, on_error=on_error).collect()


@pytest.mark.parametrize("text", ["", "\n", "[]", "\ufeff[\n]\n"])
def test_no_rows(text):
    assert read(text).count() == 0
    assert values(read(text, schema={"x": "int64"})) == {"x": []}


def test_limits(monkeypatch):
    monkeypatch.setenv("FEEDFRAME_MAX_RECORD_BYTES", "100")
    with pytest.raises(ff.DataError, match=r"line 2.*FEEDFRAME_MAX_RECORD_BYTES"):
        read(lines([{"x": ""}, {"x": "a" * 100}]))
    monkeypatch.setenv("FEEDFRAME_MAX_COLUMNS", "50")
    with pytest.raises(ff.DataError, match="FEEDFRAME_MAX_COLUMNS"):
        read(lines({"x": 1, row: 1} for row in range(60)))
    assert ff.read_json("a.jsonl", schema={"x": "int8"}).collect()["x"].sum() == 60


@pytest.mark.parametrize("argument", ["schema", "schema_overrides"])
@pytest.mark.parametrize("odd", ["oops", {"role": "user"}, ["hi"], 7])
def test_declared_members_settle_a_column_that_one_row_has_otherwise(tmp_path, argument, odd):
    rows = [{"messages": [{"role": "user"}]}] * 5 + [{"messages": odd}]
    (path := tmp_path / "a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    options = {argument: {"messages.role": ff.Ragged("str")}}
    with pytest.raises(ff.DataError, match="line 6"):
        ff.read_json(path, **options).collect()
    with pytest.warns(ff.FeedframeWarning, match="Skipped 1 bad row.*line 6"):
        assert ff.read_json(path, on_error="skip", **options).collect()["messages.role"].to_list() == [["user"]] * 5


def test_a_member_of_a_map_can_be_declared_and_one_of_text_cannot(tmp_path):
    rows = [{"id": "a", "counts": {"all": n, f"word {n}": 1}} for n in range(1100)]
    (path := tmp_path / "a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    assert ff.read_json(path, schema={"counts.all": "int64"}).collect()["counts.all"].tolist() == list(range(1100))
    with pytest.raises(ff.SchemaError, match="'id' holds no objects"):
        ff.read_json(path, schema_overrides={"id.name": "str"})


def test_with_a_schema_even_the_only_row_can_be_skipped(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"a": [1')
    with pytest.warns(ff.FeedframeWarning, match="Skipped 1"):
        assert not len(ff.read_json(tmp_path / "a.jsonl", schema={"a": "int64"}, on_error="skip").collect()["a"])


def test_a_time_may_have_zeros_past_its_unit():
    rows = lines({"t": f"2024-01-31T12:00:00.{end}"} for end in ("1230000", "123000000Z", "1230000+00:00", "123"))
    assert set(read(rows, schema={"t": "M8[ms]"}).collect()["t"].astype(str)) == {"2024-01-31T12:00:00.123"}
    finer = lines([{"t": "2024-01-31T12:00:00.123000100Z"}])
    assert str(read(finer, schema={"t": "M8[ns]"}).collect()["t"][0]).endswith(".123000100")
    with pytest.raises(ff.DataError, match=r"does not fit datetime64\[us\]"):
        read(finer, schema={"t": "M8[us]"}).collect()
