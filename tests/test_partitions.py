"""Folders named key=value, and tables whose folders hold more than their rows, as their real writers make them."""

import os
import uuid
from functools import partial
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest

import feedframe as ff
from feedframe.sources.partitions import Partitions

pytestmark = pytest.mark.filterwarnings("error::feedframe.FeedframeWarning")

ROWS = pa.table({"id": [0, 1, 2, 3], "label": [0, 0, 1, 1], "place": ["a/b", None, "é", "é"]})


@pytest.fixture(params=["csv", "tfrecord"])
def read(request, tmp_path):
    pyarrow.dataset.write_dataset(
        ROWS, tmp_path, format="csv", partitioning=["label", "place"], partitioning_flavor="hive"
    )
    for path in list(tmp_path.rglob("*.csv")) if request.param == "tfrecord" else ():
        ff.read_csv(path, partitions=False).write_tfrecord(path.with_suffix(".tfrecord"))
        path.unlink()
    return partial(getattr(ff, f"read_{request.param}"), tmp_path)


def rows_of(frame):
    return frame.to_arrow().sort_by("id").to_pydict()


def test_folders_are_columns_on_request_and_a_warning_otherwise(read):
    assert rows_of(read(partitions=True)) == ROWS.to_pydict()
    assert read(partitions=False).columns == read(schema={"id": "int8"}).columns == ["id"]
    with pytest.warns(ff.FeedframeWarning, match="'label', 'place'.*partitions=True"):
        assert read().columns == ["id"]


def test_they_take_types_filters_and_shuffles(read):
    frame = read(partitions=True, schema={"id": "int64", "label": "float32"})
    batches = list(frame.filter(ff.col("label") > 0).batches(9, shuffle=True))
    assert batches[0]["label"].dtype == "float32" and sorted(batches[0]["id"]) == [2, 3] and "place" not in frame
    with pytest.raises(ff.DataError, match=r"folders named place=.* is not a valid int8"):
        read(partitions=True, schema_overrides={"place": "int8"})


def test_a_state_is_refused_once_a_folder_is_renamed(read, tmp_path):
    state = read(partitions=True).batches(1).state_dict()
    os.rename(tmp_path / "label=1", tmp_path / "label=2")
    with pytest.raises(ff.SchemaError, match="other data"):
        read(partitions=True).batches(1).load_state_dict(state)


def test_a_signature_is_no_folder():
    urls = [f"https://127.0.0.1/day={day}/a.parquet?signature={day}/x=y/z" for day in (1, 2)]
    found = Partitions([SimpleNamespace(path=url) for url in urls], urls)
    assert list(found.of_file.values()) == [{"day": "1"}, {"day": "2"}]


def delta(root):
    import deltalake

    deltalake.write_deltalake(root, ROWS.drop("place"), partition_by=["label"])
    (table := deltalake.DeltaTable(root)).delete("id = 1")
    return table.file_uris()


def iceberg(root):
    from pyiceberg.catalog.sql import SqlCatalog

    catalog = SqlCatalog("test", uri="sqlite://", warehouse=root.parent.as_uri())
    catalog.create_namespace("space")
    table = catalog.create_table("space.table", ROWS.schema, root.as_uri())
    table.append(ROWS)
    table.delete("id = 1")
    return [task.file.file_path for task in table.scan().plan_files()]


@pytest.mark.parametrize("write", [delta, iceberg])
def test_a_table_with_a_log_is_refused_by_any_route_but_its_live_files(tmp_path, write):
    live = write(root := tmp_path / "table")
    routes = [root, f"{root}/**/*.parquet", f"local://{root}/**/*.parquet", os.path.dirname(live[0])]
    for route in [*routes, f"{tmp_path}/*/*/*.parquet"]:
        with pytest.raises(ff.DataError, match=f"{write.__name__.title()} table"):
            ff.read_parquet(route)
    assert rows_of(ff.read_parquet(live))["id"] == rows_of(ff.read_parquet(iter(live)))["id"] == [0, 2, 3]


@pytest.mark.parametrize(
    ("kind", "data", "marker"),
    [
        ("Hudi", "2024/01/02/a.parquet", ".hoodie/hoodie.properties"),
        ("Paimon", "day=1/bucket-0/a.parquet", "snapshot/LATEST"),
        ("DuckLake", f"ducklake-{uuid.UUID(int=7)}.parquet", "notes.md"),
        ("Hive transactional", "delta_0000001_0000001_0000/a.parquet", "notes.md"),
    ],
)
def test_other_such_tables_are_told_by_their_documented_layouts(tmp_path, kind, data, marker):
    for name in (data, marker):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(ROWS, tmp_path / name)
    with pytest.raises(ff.DataError, match=f"{kind} table"):
        ff.read_parquet(f"{tmp_path}/**/*.parquet")


def test_an_ordinary_folder_of_data_beside_metadata_is_read(tmp_path):
    ff.from_arrow(ROWS).write_parquet(tmp_path / "data" / f"part-{uuid.UUID(int=7)}.parquet")
    (tmp_path / "metadata").mkdir()
    (tmp_path / "metadata" / "metadata.json").write_text("{}")
    assert ff.read_parquet(tmp_path / "data").count() == 4
