"""from_arrow over a mapped table, against the same table in Arrow's own memory."""

import datetime
import decimal
import pickle
import sys

import numpy as np
import pyarrow as pa
import pytest
from scripts import run_code

import feedframe as ff
from feedframe.columns.chunked import Chunked
from feedframe.columns.parts import arrow_from_parts, to_parts

ROWS = 90
TEXTS = ["", "a", "é" * 6, "thirteen long", "x" * 40]


def value_of(type_, rng, nulls):
    kind = pa.types
    if kind.is_null(type_) or rng.random() < nulls:
        return None
    if kind.is_dictionary(type_):
        return value_of(type_.value_type, rng, 0)
    if kind.is_struct(type_):
        return {field.name: value_of(field.type, rng, nulls) for field in type_}
    if kind.is_map(type_):
        return [(TEXTS[n], value_of(type_.item_type, rng, nulls)) for n in range(rng.integers(3))]
    if type_.num_fields:
        return [value_of(type_.value_type, rng, nulls) for _ in range(getattr(type_, "list_size", rng.integers(4)))]
    number = int(rng.integers(100))
    if kind.is_fixed_size_binary(type_):
        return b"%02d" % number
    if "string" in str(type_) or "binary" in str(type_):
        return TEXTS[number % 5]
    if kind.is_date(type_):
        return datetime.date.fromordinal(730_000 + number)
    return number > 50 if kind.is_boolean(type_) else decimal.Decimal(number) if kind.is_decimal(type_) else number


WORDS = pa.dictionary(pa.int8(), pa.string())
TYPES = [
    *map(pa.type_for_alias, "int8 uint64 float32 bool null string large_string binary date32 date64".split()),
    *(pa.timestamp("ms", "UTC"), pa.time32("s"), pa.duration("us"), pa.decimal128(9, 2), pa.binary(2)),
    *(pa.string_view(), pa.binary_view(), WORDS, pa.dictionary(pa.int32(), pa.int64()), pa.list_(WORDS)),
    *(pa.list_(pa.int32()), pa.list_(pa.bool_()), pa.large_list(pa.list_(pa.string())), pa.list_(pa.string_view())),
    *(pa.list_view(pa.int16()), pa.large_list_view(pa.string()), pa.list_(pa.null())),
    *(pa.list_(pa.float32(), 3), pa.list_(pa.list_(pa.int8(), 2), 3), pa.list_(pa.list_(pa.string(), 2))),
    pa.struct({"a": pa.int64(), "b": pa.struct({"c": pa.string(), "d": pa.list_(pa.bool_(), 2)})}),
    pa.list_(pa.struct({"role": WORDS, "text": pa.string()})),
    pa.map_(pa.string(), pa.struct({"n": pa.int32()})),
    pa.fixed_shape_tensor(pa.int16(), (2, 3)),
    pa.list_(pa.int64(), 0),
]


def column_of(type_, rng):
    """Only one chunk has nulls, and each has its own dictionaries."""
    stored = getattr(type_, "storage_type", type_)
    chunks = [
        pa.array([value_of(stored, rng, nulls) for _ in range(rows)], stored)
        for rows, nulls in ((40, 0), (0, 0), (1, 0), (19, rng.choice([0, 0.3], p=[0.2, 0.8])), (30, 0))
    ]
    return pa.chunked_array(chunks if stored is type_ else [pa.ExtensionArray.from_storage(type_, c) for c in chunks])


def mapped(table, path):
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table)
    return pa.ipc.open_stream(pa.memory_map(str(path))).read_all()


def cut(table):
    return pa.concat_tables([table.slice(3, 42), table.slice(51)])


def alike(columns, schema):
    """A null row of a matrix is a row of nulls."""
    return {name: arrow_from_parts(to_parts(columns[name], type_)) for name, type_ in schema.items()}


def values_of(frame):
    table = frame.to_arrow()
    return alike({name: table[name].combine_chunks() for name in frame.columns}, frame.schema)


def copied(table, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Chunked, "suits", lambda *_: False)
        return ff.from_arrow(table)


@pytest.mark.parametrize("type_", TYPES, ids=str)
def test_values_order_and_states_are_those_of_a_copy(type_, tmp_path, monkeypatch):
    table = pa.table({"x": column_of(type_, np.random.default_rng(len(str(type_)))), "id": np.arange(ROWS)})
    table = cut(mapped(table, tmp_path / "a"))
    frame, expected = ff.from_arrow(table), copied(table, monkeypatch)
    assert frame.schema == expected.schema
    for each in (frame, pickle.loads(pickle.dumps(frame))):
        assert values_of(each) == values_of(expected)
    odd = ff.col("id") % 2 == 1
    assert values_of(frame.filter(odd)) == values_of(expected.filter(odd))
    assert frame.filter(ff.col("id") < 0).to_arrow().num_rows == 0
    rows = np.random.default_rng(0).integers(table.num_rows, size=200)
    fetched = [each._plan.source.fetch(rows, frame.columns) for each in (frame, expected)]
    assert alike(fetched[0], frame.schema) == alike(fetched[1], frame.schema)
    assert frame._plan.source.fingerprint() == expected._plan.source.fingerprint()
    loaders = [each.select("id").batches(7, shuffle=True) for each in (frame, expected)]
    assert [b["id"].tolist() for b in loaders[0]] == [b["id"].tolist() for b in loaders[1]]


def test_a_sparse_column_and_a_single_column_are_read(tmp_path):
    import scipy.sparse

    matrix = scipy.sparse.random_array((50, 9), density=0.3, rng=0)
    table = pa.Table.from_batches(ff.from_arrays({"x": matrix, "s": ["a", "bc"] * 25}).to_arrow().to_batches(7))
    table = mapped(table, tmp_path / "a")
    assert np.array_equal(ff.from_arrow(table).collect()["x"].toarray(), matrix.toarray())
    assert ff.from_arrays({"s": table["s"]}).collect()["s"].tolist() == ["a", "bc"] * 25


def test_offsets_that_leave_their_buffer_are_an_error():
    offsets = pa.py_buffer(np.array([0, 900, 2], "int32").tobytes())
    text = pa.Array.from_buffers(pa.string(), 2, [None, offsets, pa.py_buffer(b"ab")])
    with pytest.raises(ff.DataError, match="damaged"):
        ff.from_arrow(pa.table({"text": text})).collect()


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_mapped_table_takes_little_anonymous_memory(tmp_path):
    ids = pa.ListArray.from_arrays(np.arange(1001, dtype="int32") * 250, np.ones(250_000, "int32"))
    words = pa.DictionaryArray.from_arrays(np.zeros(1000, "int8"), ["w" * 1000])
    batch = pa.record_batch({"text": ["t" * 1000] * 1000, "ids": ids, "word": words, "n": np.arange(1000)})
    mapped(pa.Table.from_batches([batch] * 100), tmp_path / "a")  # 300 MB, once decoded
    code = r"""
        import re, pandas, pyarrow as pa, pyarrow.compute
        anonymous = lambda: int(re.search(r"RssAnon:\s*(\d+)", open("/proc/self/status").read())[1]) >> 10
        ff.from_arrow
        before = anonymous()
        frame = ff.from_arrow(pa.ipc.open_stream(pa.memory_map(sys.argv[1])).read_all())
        print(max(anonymous() for _ in frame.batches(256, shuffle=True, buffer="16MiB", threads=2)) - before)
    """
    assert int(run_code(code, tmp_path / "a")) < 60
