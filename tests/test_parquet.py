import datetime
import decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from public_data import each_file

import feedframe as ff


def member(value, path):
    if isinstance(value, list):
        return [member(item, path) for item in value]
    if value is None or not path:
        return value
    return member((dict(zip(["key", "value"], value)) if isinstance(value, tuple) else value)[path[0]], path[1:])


@each_file("parquet/*")
def test_public_files_hold_what_pyarrow_reads(path):
    frame, rows = ff.read_parquet(path), pq.read_table(path, coerce_int96_timestamp_unit="us").to_pylist()
    assert frame.count() == len(rows)
    for name in frame.columns:
        ours, theirs = frame.select(name).to_arrow()[name].to_pylist(), [member(row, name.split(".")) for row in rows]
        if any(isinstance(value, decimal.Decimal) for value in theirs):
            ours = [value and decimal.Decimal(value) for value in ours]
        assert repr(ours) == repr(theirs)
    assert {name.split(".")[0] for name in frame.columns} == set(rows[0])


def test_types(tmp_path):
    moment = datetime.datetime(2024, 1, 2, 3, 4, 5)
    columns = {
        "category": pa.array(["a", None, "a"]).dictionary_encode(),
        "vector": pa.array([[1, 2], [3, 4], [5, 6]], pa.list_(pa.int8(), 2)),
        "when": pa.array([moment, None, moment], pa.timestamp("ms", "Asia/Tokyo")),
        "clock": pa.array([moment.time()] * 3),
        "point": [{"x": 1, "tags": [{"k": "a"}]}, None, {"x": 3, "tags": []}],
        "price": [decimal.Decimal("12.30"), None, decimal.Decimal("0.10")],
    }
    pq.write_table(pa.table(columns), tmp_path / "a", row_group_size=2)
    assert ff.read_parquet(tmp_path).select("price").collect()["price"].tolist() == ["12.30", None, "0.10"]
    frame = ff.read_parquet(tmp_path, schema_overrides={"price": "float64", "point.x": ff.Dense("int16", default=-1)})
    assert frame.to_arrow().to_pydict() == {
        "category": ["a", None, "a"],
        "vector": [[1, 2], [3, 4], [5, 6]],
        "when": [moment, None, moment],
        "clock": [datetime.timedelta(hours=3, minutes=4, seconds=5)] * 3,
        "point.x": [1, -1, 3],
        "point.tags.k": [["a"], None, []],
        "price": [12.3, None, 0.1],
    }
    assert frame.schema["vector"] == ff.Dense("int8", (2,))


def test_lists_can_be_read_as_tensors(tmp_path):
    pq.write_table(pa.table({"v": [[1.0, 2.0], None, [3.0]]}), tmp_path / "a", row_group_size=2)
    frame = ff.read_parquet(tmp_path, schema={"v": ff.Dense("float32", 2, default=0)})
    with pytest.raises(ff.DataError, match="a, row 2, column 'v': 1 values do not make the shape"):
        frame.collect()


def test_int96_loses_neither_range_nor_digits(tmp_path):
    def write(stamp):
        pq.write_table(pa.table({"t": np.array([stamp])}), tmp_path / "a", use_deprecated_int96_timestamps=True)

    write(far := np.datetime64("9999-12-31T00:00:00.000001"))
    assert ff.read_parquet(tmp_path).collect()["t"][0] == far
    write(fine := np.datetime64("2020-01-01T00:00:00.000000001"))
    assert ff.read_parquet(tmp_path, schema={"t": "datetime64[ns]"}).collect()["t"][0] == fine
    with pytest.raises(ff.DataError, match="has nanoseconds"):
        ff.read_parquet(tmp_path).collect()


def test_hive_partitions_below_the_given_folder_become_columns(tmp_path):
    table = pa.table({"n": [1, 2, 3], "year": [2023, 2024, 2024], "city": ["São/P", None, "007"]})
    pq.write_to_dataset(table, root := tmp_path / "lr=0.1", ["year", "city"])
    (root / "_SUCCESS").touch()
    assert ff.read_parquet(root).to_arrow().sort_by("n").to_pydict() == table.to_pydict()
    assert ff.read_parquet(root).filter(ff.col("year") == 2024).select("year").count() == 2


def test_files_may_differ_in_columns_and_widths(tmp_path):
    tables = [
        {"n": pa.array([], pa.string())},
        {"n": pa.array([1], pa.int32()), "s": [None]},
        {"s": ["x"], "n": [2**40], "f": [0.5]},
    ]
    files = [tmp_path / name for name in "abc"]
    for file, table in zip(files, tables):
        pq.write_table(pa.table(table), file)
    rows = [{"n": 1, "s": None, "f": None}, {"n": 2**40, "s": "x", "f": 0.5}]
    assert (
        ff.read_parquet(files).to_arrow().to_pylist()
        == ff.read_parquet(files[::-1]).to_arrow().to_pylist()[::-1]
        == rows
    )
    pq.write_table(pa.table({"n": [0.5]}), tmp_path / "d")
    with pytest.raises(
        ff.DataError, match=r"'n' is Dense\('int64'\) in .*b but Dense\('float64'\) in .*d.*schema_overrides"
    ):
        ff.read_parquet(tmp_path)


def test_damage_is_found_and_only_in_the_columns_asked_for(tmp_path):
    ff.from_arrays({"a": np.arange(1000), "b": np.arange(1000)}).write_parquet(path := tmp_path / "a", compression=None)
    content = bytearray(path.read_bytes())
    content[200] ^= 1
    path.write_bytes(content)
    assert ff.read_parquet(path).select("b").collect()["b"].tolist() == list(range(1000))
    with pytest.raises(ff.DataError, match=r"a cannot be read as Parquet.*CRC"):
        ff.read_parquet(path).collect()
    path.write_bytes(content[:-9])
    with pytest.raises(ff.DataError, match="cannot be read as Parquet"):
        ff.read_parquet(path)


def test_a_delta_table_is_refused(tmp_path):
    pq.write_table(pa.table({"n": [1]}), tmp_path / "deleted.parquet")
    (tmp_path / "_delta_log").mkdir()
    (tmp_path / "_delta_log" / f"{0:020}.json").write_text("{}")
    with pytest.raises(ff.DataError, match="Delta table"):
        ff.read_parquet(tmp_path)


@pytest.mark.parametrize("item", ["a", 2**60 + 1])
def test_a_part_whose_lists_are_all_empty_takes_the_others_type(tmp_path, item):
    for name, lists in enumerate([[[], None], [[item]], [[]]]):
        pq.write_table(pa.table({"tags": lists}), tmp_path / str(name))
    assert ff.read_parquet(tmp_path).to_arrow()["tags"].to_pylist() == [[], None, [item], []]


def test_members_of_one_name_at_different_depths_are_told_apart(tmp_path):
    moment = np.datetime64(1_234_567_891, "ns")
    user = pa.StructArray.from_arrays([pa.array(["u"] * 99), pa.array([7] * 99)], ["id", "at"])
    event = pa.StructArray.from_arrays([user, pa.array([5] * 99), pa.array(np.full(99, moment))], ["user", "id", "at"])
    pq.write_table(pa.table({"s": event}), tmp_path / "a.parquet", use_deprecated_int96_timestamps=True)
    read = ff.read_parquet(tmp_path / "a.parquet", schema_overrides={"s.at": "datetime64[ns]"}).collect()
    assert {name: values[-1] for name, values in read.items()} == {
        "s.user.id": "u",
        "s.user.at": 7,
        "s.id": 5,
        "s.at": moment,
    }


@pytest.mark.parametrize("scheme", ["file:", "file://", "file://localhost"])
def test_a_live_file_of_a_delta_table_may_be_named_by_any_file_url(tmp_path, scheme):
    pq.write_table(pa.table({"n": [1]}), tmp_path / "live.parquet")
    (tmp_path / "_delta_log").mkdir()
    (tmp_path / "_delta_log" / f"{0:020}.json").write_text("{}")
    assert ff.read_parquet([f"{scheme}{tmp_path}/live.parquet"]).count() == 1
