"""What a window holds in its stored form gives the same values as pyarrow's, and no work grows faster than the data."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedframe as ff
from feedframe.execute.program import Program
from feedframe.io.files import LocalFile

pytestmark = pytest.mark.filterwarnings("ignore:Each batch draws on")


def rows_by_id(frame, **options):
    rows = {}
    for batch in frame.batches(97, shuffle=True, **options):
        columns = [array.to_list() if isinstance(array, ff.RaggedArray) else array.tolist() for array in batch.values()]
        rows |= {row[0]: row for row in zip(*columns)}
    return [rows[number] for number in sorted(rows)]


@pytest.mark.parametrize("buffer", ["100KiB", "64MiB"])
@pytest.mark.parametrize("store_schema", [False, True])
def test_text_in_dictionaries_that_differ_from_group_to_group(tmp_path, buffer, store_schema):
    def word(row):
        return None if row % 11 == 0 else f"{row // 700}-{row % 5}é" * 30

    rows = [
        {"id": row, "s": word(row), "b": (word(row) or "").encode(), "l": [word(row + n) for n in range(row % 3)]}
        | {"p": {"q": word(row)}}
        for row in range(6000)
    ]
    for number, dictionary in enumerate([True, False, True]):
        table = pa.Table.from_pylist(rows[2000 * number : 2000 * number + 2000])
        pq.write_table(table, tmp_path / str(number), 900, use_dictionary=dictionary, store_schema=store_schema)
    expected = [(row["id"], row["s"], row["b"], row["l"], row["p"]["q"]) for row in rows]
    assert rows_by_id(ff.read_parquet(tmp_path), buffer=buffer) == expected


def test_text_in_a_dictionary_is_converted_and_blamed_by_its_row(tmp_path):
    pq.write_table(pa.table({"n": ["1", "2"] * 500 + ["x"]}), tmp_path / "a")
    frame = ff.read_parquet(tmp_path, schema={"n": "int8"})
    assert frame.limit(1000).collect()["n"].tolist() == [1, 2] * 500
    with pytest.raises(ff.DataError, match="a, row 1000, column 'n': 'x' is not a valid int8"):
        frame.collect()


def test_a_value_that_does_not_fit_is_blamed_by_its_row_in_a_group_read_in_steps(tmp_path):
    numbers = pa.array([[1] * 100] * 9000 + [[300]])
    pq.write_table(pa.table({"n": numbers}), tmp_path / "a")
    with pytest.raises(ff.DataError, match="a, row 9000, column 'n': 300 does not fit int8"):
        ff.read_parquet(tmp_path, schema={"n": ff.Ragged("int8")}).collect()


@pytest.mark.parametrize("tensor", [False, True])
def test_tensors_that_are_mostly_absent(tmp_path, tensor):
    values = [[float(row)] * 600 if row % 50 == 3 else None for row in range(3000)]
    column = pa.array(values, pa.list_(pa.float32(), 600))
    column = pa.ExtensionArray.from_storage(pa.fixed_shape_tensor(pa.float32(), (20, 30)), column) if tensor else column
    pq.write_table(pa.table({"x": column}), tmp_path / "a", 2000)
    found = ff.read_parquet(tmp_path).collect()["x"]
    assert found.shape[1:] == ((20, 30) if tensor else (600,))
    np.testing.assert_array_equal(found.reshape(3000, 600), [row or [np.nan] * 600 for row in values])


def test_files_that_lack_a_column_or_store_it_narrower(tmp_path):
    ids = np.arange(900).reshape(3, 300)
    for name, part, columns in zip("abc", ids, [{"x": ids[0].astype("f4")}, {}, {"x": ids[2].astype("f8")}]):
        (tmp_path / f"k={name}").mkdir()
        pq.write_table(pa.table({"id": part, **columns}), tmp_path / f"k={name}" / "0")
    frame = ff.read_parquet(tmp_path, schema={"id": "int64", "x": ff.Dense("float64", default=-1), "k": "str"})
    assert rows_by_id(frame) == [(n, -1 if n // 300 == 1 else n, "abc"[n // 300]) for n in range(900)]


def test_pandas_categories_of_several_files(tmp_path):
    words = [["a", None, "b"] * 100, ["c", "a", None] * 100]
    for number, part in enumerate(words):
        table = pd.DataFrame({"id": np.arange(300) + 300 * number, "s": pd.Categorical(part)})
        table.to_hdf(tmp_path / str(number), key="df", format="table")
    assert rows_by_id(ff.read_hdf(tmp_path)) == list(enumerate(words[0] + words[1]))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_column_major_archive_is_read_about_once(tmp_path, monkeypatch, save):
    matrix = np.asfortranarray(np.random.default_rng(0).random((20_000, 2, 3)))
    save(path := tmp_path / "a.npz", id=np.arange(20_000), x=matrix)
    read, real = [], LocalFile.read_ranges
    monkeypatch.setattr(LocalFile, "read_ranges", lambda *given: (read.append(len(given[-1])), real(*given)))
    assert [x for _, x in rows_by_id(ff.read_numpy(path), buffer="200KiB")] == matrix.tolist()
    assert sum(read) < 3 * path.stat().st_size


def test_a_shuffled_concat_calls_on_each_frame_a_few_times(monkeypatch):
    calls, real = [], Program.compute
    monkeypatch.setattr(Program, "compute", lambda *given: (calls.append(1), real(*given))[1])
    frames = [ff.from_arrays({"x": np.arange(200)}).assign(part=number) for number in range(1000)]
    parts = np.concatenate([batch["part"] for batch in ff.concat(frames).batches(64, shuffle=True, threads=2)])
    assert np.bincount(parts).tolist() == [200] * 1000 and len(calls) < 3 * 1000


def test_the_reasons_for_skipping_do_not_depend_on_the_threads(tmp_path):
    (tmp_path / "a").write_text("n\n" + "".join("x\n" if row % 90 == 7 else "1\n" for row in range(9000)))
    frame = ff.read_csv(tmp_path, schema={"n": "int8"}, on_error="skip")
    for threads in (1, 4):
        loader = frame.batches(100, threads=threads)
        with pytest.warns(ff.FeedframeWarning, match="The first: .*line 9,"):
            list(loader)
        lines = [int(reason.split("line ")[1].split(",")[0]) for reason in loader.stats()["skip_reasons"]]
        assert lines == [9, 189, 279, 369, 459, 549, 639, 729, 819, 909]
