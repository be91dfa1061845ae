"""Parquet's natively read columns, and windows that hold columns side by side, against pyarrow."""

import itertools

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedframe as ff
from feedframe.formats.parquet.footer import read_footer
from feedframe.formats.parquet.numbers import read_numbers
from feedframe.io.paths import find_files

pytestmark = pytest.mark.filterwarnings("ignore:Each batch draws")


def numbers(rows):
    rng = np.random.default_rng(0)
    columns = {
        "id": np.arange(rows),
        "same": np.full(rows, -3, np.int32),
        "runs": np.resize(rng.integers(0, 300, rows).repeat(rng.integers(1, 40, rows)), rows),
        "far": np.resize(rng.integers(-(2**63), 2**63, rows // 3), rows),
        "single": rng.random(rows, np.float32).round(2),
        "double": rng.choice([0.5, -np.inf, 1e-320, np.pi], rows),
    }
    return pa.table(columns | {f"bits{bits}": rng.integers(0, 2**bits, rows) for bits in (1, 7, 13)})


def read_natively(path):
    (file,) = find_files([str(path)], None)
    metadata = pq.read_metadata(path)
    groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
    return read_numbers(file, groups, read_footer(file, {}, {}, {}).columns.numbers)


def assert_same(columns, table):
    for name, values in columns.items():
        expected = table[name].to_numpy()
        assert (values.dtype, values.tobytes()) == (expected.dtype, expected.tobytes()), name


@pytest.mark.parametrize(
    ("compression", "version", "required"), list(itertools.product(["snappy", "none"], ["1.0", "2.0"], [False, True]))
)
def test_plain_numbers_need_no_pyarrow(tmp_path, compression, version, required):
    table = numbers(30_011)
    table = table.cast(pa.schema([field.with_nullable(not required) for field in table.schema]))
    for options in (
        {},
        {"use_dictionary": False, "write_page_checksum": True},
        {"row_group_size": 7001, "data_page_size": 500, "dictionary_pagesize_limit": 2000, "write_batch_size": 99},
        {"version": "1.0", "write_statistics": False},
    ):
        pq.write_table(table, tmp_path / "a.parquet", compression=compression, data_page_version=version, **options)
        columns = read_natively(tmp_path / "a.parquet")
        assert list(columns) == table.column_names
        assert_same(columns, table)


@pytest.mark.parametrize("writer", ["polars", "duckdb"])
def test_other_writers_numbers(tmp_path, writer):
    library, table, path = pytest.importorskip(writer), numbers(30_011), tmp_path / "a.parquet"
    library.from_arrow(table).write_parquet(str(path), compression="snappy")
    columns = read_natively(path)
    assert list(columns) == table.column_names
    assert_same(columns, table)


@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_the_rest_is_left_to_pyarrow(tmp_path, version):
    values, path = np.arange(1000), tmp_path / "a.parquet"
    columns = dict.fromkeys(["plain", "zstd", "delta", "split"], values) | {"unsigned": values.astype("u4")}
    table = pa.table(columns | {"null": pa.array(values / 2, mask=values == 777), "time": values.astype("M8[ms]")})
    codecs = dict.fromkeys(table.column_names, "snappy") | {"zstd": "zstd"}
    encodings = {"delta": "DELTA_BINARY_PACKED", "split": "BYTE_STREAM_SPLIT"}
    options = {"use_dictionary": False, "write_statistics": False, "data_page_version": version}
    pq.write_table(table, path, compression=codecs, column_encoding=encodings, **options)
    assert list(read_natively(path)) == ["plain"]
    assert_same(ff.read_parquet(path).collect(), table)


@pytest.mark.parametrize(
    "options", [*({"data_page_version": v} for v in ("1.0", "2.0")), {"write_page_checksum": True}]
)
def test_damaged_pages_are_read_as_pyarrow_reads_them_or_not_at_all(tmp_path, options):
    pq.write_table(numbers(100).select(["runs"]), path := tmp_path / "a.parquet", write_statistics=False, **options)
    sound, refused = path.read_bytes(), 0
    size = pq.read_metadata(path).row_group(0).column(0).total_compressed_size
    for place, bit in itertools.product(range(4, 4 + size), [1, 2, 16, 128]):
        path.write_bytes(sound[:place] + bytes([sound[place] ^ bit]) + sound[place + 1 :])
        if columns := read_natively(path):
            assert_same(columns, pq.ParquetFile(path, page_checksum_verification=True).read(use_threads=False))
        refused += not columns
    assert refused > size


@pytest.mark.parametrize("gaps", [[], [3], [700, 1999]], ids=str)
def test_shuffled_rows_stay_whole_though_some_groups_have_nulls(tmp_path, gaps):
    rng, ids = np.random.default_rng(0), np.arange(2000)
    dtypes = ["i8", "f4", "i1", "?", "u2", "M8[ms]", "f8"] * 5
    columns = {f"c{n}": rng.integers(0, 100, len(ids)).astype(dtype) for n, dtype in enumerate(dtypes)}
    columns |= {"c6": pa.array(columns["c6"], mask=np.isin(ids, gaps)), "id": ids}
    pq.write_table(table := pa.table(columns), tmp_path / "a.parquet", row_group_size=333)
    (batch,) = ff.read_parquet(tmp_path / "a.parquet").batches(len(ids), shuffle=True)
    assert sorted(batch["id"]) == ids.tolist() != batch["id"].tolist()
    assert_same(batch, table.take(batch["id"]))
