"""Maps, decimals, tensors and extension types, read and written back."""

import datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedframe as ff

pytestmark = pytest.mark.filterwarnings("error::feedframe.FeedframeWarning", "ignore:Each batch draws")

TENSORS = pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(12).reshape(3, 2, 2))
COUNTS = pa.map_(pa.string(), pa.int64())
PAIRS = [[("a", 1), ("b", None)], None, [], [("a", 3)]]
RESTORED = {
    "map": pa.array(PAIRS, COUNTS),
    "maps in lists": pa.array([PAIRS, None, [], PAIRS[:1]], pa.list_(COUNTS)),
    "map of maps": pa.array([[(1, PAIRS[0]), (2, None)], None, [], [(3, [])]], pa.map_(pa.int8(), COUNTS)),
    "map of structs": pa.array(
        [[("a", {"key": 1, "value": [2]})], None, [], [("b", None)]],
        pa.map_(pa.string(), pa.struct({"key": pa.int8(), "value": pa.list_(pa.int8())})),
    ),
    "decimal": pa.array([Decimal("1e-18"), None, Decimal(0), Decimal("-1234567890123456789.5")], pa.decimal128(38, 18)),
    "decimals": pa.array([[Decimal("0.10"), None], None, [], [Decimal(5)]], pa.list_(pa.decimal256(50, 2))),
    "tensors": pa.ListArray.from_arrays([0, 2, None, 2, 3], TENSORS),
}
ON_REQUEST = {
    "chat": pa.array([[{"role": "user", "text": "Hi"}, {"role": "tool", "text": None}], None, [], [None]]),
    "struct": pa.array([{"a": [1], "b": {"c": Decimal("1.5")}}, None, {"a": [], "b": None}, {"a": [2], "b": None}]),
    "zone": pa.array([1, 2, None, 4], pa.timestamp("us", "Asia/Tokyo")),
    "clock": pa.array([datetime.time(3), None, datetime.time(4), datetime.time(5)], pa.time32("ms")),
    "tensor": pa.concat_arrays([TENSORS, TENSORS[:1]]),
    "json": pa.array(["1", "1", None, "{}"], pa.json_()) if hasattr(pa, "json_") else pa.array(list("abcd")),
}


def stored(folder, **columns):
    pq.write_table(pa.table(columns), folder / "in.parquet", row_group_size=3)
    return ff.read_parquet(folder / "in.parquet")


@pytest.mark.parametrize("in_memory", [False, True])
@pytest.mark.parametrize("kind", RESTORED | ON_REQUEST)
def test_what_is_read_is_written_back(tmp_path, kind, in_memory):
    table = pa.table({"id": range(4), "c": (RESTORED | ON_REQUEST)[kind], "last": list("wxyz")})
    frame = ff.from_arrow(table[1:]) if in_memory else stored(tmp_path, **dict(zip(table.column_names, table)))
    frame.write_parquet(tmp_path / "out.parquet", nested=kind in ON_REQUEST or None)
    back = pq.read_table(tmp_path / "out.parquet")
    assert back.to_pydict() == table[int(in_memory) :].to_pydict()
    assert back["c"].type == table["c"].type
    for name in frame.columns:  # each alone, since Arrow reads a part of a field as another type
        assert frame.select(name).to_arrow()[name] == frame.to_arrow()[name]


def test_a_map_is_lists_of_keys_and_of_values(tmp_path):
    frame = stored(tmp_path, m=RESTORED["map"], n=range(4))
    assert frame.drop("n").to_arrow().to_pydict() == {
        "m.key": [["a", "b"], None, [], ["a"]],
        "m.value": [[1, None], None, [], [3]],
    }
    assert frame.drop("m").columns == ["n"]


def test_structs_stay_apart_with_a_warning(tmp_path):
    frame = stored(tmp_path, c=ON_REQUEST["chat"])
    with pytest.warns(ff.FeedframeWarning, match="'c'.*nested=True"):
        frame.write_parquet(tmp_path / "warned")
    frame.write_parquet(tmp_path / "flat", nested=False)
    assert pq.read_schema(tmp_path / "warned").names == pq.read_schema(tmp_path / "flat").names == frame.columns


def test_members_that_no_longer_line_up_are_refused(tmp_path):
    frame = stored(tmp_path, c=[[{"a": 1, "b": 2}]], other=[[1, 2]]).assign({"c.b": ff.col("other")})
    with pytest.raises(ff.DataError, match=r"'c'.*differ in length.*nested=False"):
        frame.write_parquet(tmp_path / "out", nested=True)


def test_decimals_in_only_some_files_stop_no_other_column(tmp_path):
    pq.write_table(pa.table({"n": [1], "price": [Decimal("1.5")]}), tmp_path / "a")
    pq.write_table(pa.table({"n": [2], "price": [2.5]}), tmp_path / "b")
    assert ff.read_parquet(tmp_path).drop("price").collect()["n"].tolist() == [1, 2]
    assert ff.read_parquet(tmp_path, schema_overrides={"price": "float64"}).collect()["price"].tolist() == [1.5, 2.5]


def test_seconds_stay_seconds(tmp_path):
    times = np.array(["2024-01-31T12:00:01", "NaT"], "datetime64[s]")
    frame = ff.from_arrays({"t": times, "pair": np.stack([times[:1].repeat(2)] * 2), "list": [times, times[:1]]})
    frame.write_parquet(tmp_path / "a")
    assert ff.read_parquet(tmp_path / "a").to_arrow() == frame.to_arrow()


class Wrapped(pa.ExtensionType):
    def __init__(self, storage):
        super().__init__(storage, "tests.wrapped")

    def __arrow_ext_serialize__(self):
        return b""

    @classmethod
    def __arrow_ext_deserialize__(cls, storage_type, serialized):
        return cls(storage_type)


@pytest.mark.parametrize("listed", [False, True])
@pytest.mark.parametrize("values", [[1, 2], ["a", "a"], [[[1.0]], [[2.0]]], [{"a": 1, "b": "x"}, {"a": 2, "b": "x"}]])
def test_an_extension_type_is_its_storage_whether_registered_or_not(tmp_path, values, listed):
    plain = pa.array(values)
    column = pa.ExtensionArray.from_storage(Wrapped(plain.type), plain)
    plain, column = (pa.ListArray.from_arrays([0, 2], each) if listed else each for each in (plain, column))
    expected = ff.from_arrow(pa.table({"c": plain})).to_arrow()
    assert stored(tmp_path, c=column).to_arrow() == ff.from_arrow(pa.table({"c": column})).to_arrow() == expected
    pa.register_extension_type(Wrapped(pa.int8()))
    try:
        for name in expected.column_names:
            assert stored(tmp_path, c=column).select(name).to_arrow() == expected.select([name])
    finally:
        pa.unregister_extension_type("tests.wrapped")


def test_every_feature_of_hugging_face_datasets(tmp_path):
    ds = pytest.importorskip("datasets")
    grid = [[1, 2], [3, 4]]
    columns = {
        "grid": (ds.Array2D((2, 2), "int32"), [grid, grid]),
        "open": (ds.Array3D((None, 2, 2), "int8"), [[grid], [grid, grid]]),
        "grids": (ds.List(ds.Array2D((2, 2), "int32")), [[grid], [grid, grid]]),
        "label": (ds.ClassLabel(names=["no", "yes"]), [1, 0]),
        "large": (ds.LargeList(ds.Value("string")), [["a"], []]),
        "fixed": (ds.List(ds.Value("float16"), length=2), grid),
        "money": (ds.Value("decimal128(5, 2)"), [Decimal("1.50"), None]),
        "pair": (ds.Translation(["de", "en"]), [{"de": "ja", "en": "yes"}] * 2),
        "many": (ds.TranslationVariableLanguages(["de", "en"]), [{"de": ["ja", "doch"], "en": "yes"}] * 2),
        "image": (ds.Image(decode=False), [{"bytes": b"png", "path": None}] * 2),
    }
    features = ds.Features({name: feature for name, (feature, _) in columns.items()})
    ds.Dataset.from_dict({name: rows for name, (_, rows) in columns.items()}, features).to_parquet(tmp_path / "a", 2)
    frame = ff.read_parquet(tmp_path / "a")
    assert frame.select("grids").to_arrow()["grids"].to_pylist() == columns["grids"][1]
    frame.write_parquet(tmp_path / "b", nested=True)
    assert pq.read_table(tmp_path / "b").to_pydict() == pq.read_table(tmp_path / "a").to_pydict()


@pytest.mark.parametrize("text", [False, True])
@pytest.mark.parametrize("listed", [False, True])
def test_slices_of_matrices_are_shuffled_with_their_rows(tmp_path, text, listed):
    rows = 6000
    values = (np.arange(rows * 4) % 997).astype(str if text else int).reshape(rows, 2, 2)
    column = pa.FixedSizeListArray.from_arrays(pa.FixedSizeListArray.from_arrays(pa.array(values.ravel()), 2), 2)
    table = pa.table({"id": range(rows), "m": pa.ListArray.from_arrays(range(rows + 1), column) if listed else column})
    pq.write_table(table, tmp_path / "a")
    sliced = table[5:].combine_chunks()
    from_arrays = ff.from_arrays({name: sliced[name].chunk(0) for name in sliced.column_names})
    for frame in ff.read_parquet(tmp_path / "a"), ff.from_arrow(sliced), from_arrays:
        for batch in frame.batches(500, shuffle=True, seed=0, buffer="64KiB"):
            assert (batch["m"].values if listed else batch["m"]).tolist() == values[batch["id"]].tolist()


def test_a_missing_list_is_empty_though_arrow_lets_it_cover_items():
    hiding = pa.ListArray.from_arrays([0, 2, 3], [5, 6, 7], mask=pa.array([True, False]))
    padded = ff.from_arrow(pa.table({"x": hiding})).select(y=ff.col("x").pad(2))
    assert padded.collect()["y"].tolist() == [[0, 0], [7, 0]]
    nested = ff.from_arrow(pa.table({"x": pa.ListArray.from_arrays([0, 2], hiding)}))
    assert nested.collect()["x"].to_list() == [[None, [7]]]
    assert nested.collect()["x"].to_padded().tolist() == [[[0], [7]]]
