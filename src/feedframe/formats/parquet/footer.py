"""What a Parquet file's footer says: its columns, and the sizes of its row groups."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from feedframe.columns import fields
from feedframe.columns.rows import ARROW_POOL
from feedframe.digest import digest
from feedframe.errors import DataError
from feedframe.formats.parquet import conventions
from feedframe.formats.parquet.numbers import as_numbers
from feedframe.io import magic
from feedframe.io.files import File, FileObject, LocalFile
from feedframe.order.cutting import parquet_column_bytes
from feedframe.schema import TEXT, ColumnType, Dense, Schema, Sparse, item_of

_MOST_DICTIONARY_BYTES = 16 << 20


def open_reader(
    file: File, metadata: Any = None, int96_unit: str = "us", pool: Any = ARROW_POOL, **options: Any
) -> tuple[Any, Any]:
    """The Parquet reader, and the file object under it."""
    import pyarrow.parquet as pq

    handle = pa.OSFile(file.absolute) if isinstance(file, LocalFile) else FileObject(file)
    options |= {"coerce_int96_timestamp_unit": int96_unit, "pre_buffer": False}
    reader = pq.ParquetReader(pool)
    reader.open(handle, metadata=metadata, page_checksum_verification=True, **options)
    return reader, handle


def _stored_schema(reader: Any) -> Any:
    """Not `metadata.schema`, which makes a cycle that keeps the whole footer until Python next collects."""
    import pyarrow.parquet as pq

    return pq.ParquetSchema(reader.metadata)


class StoredColumns:
    """Files that have the same columns share one of these, which for wide files is most of what is kept of them."""

    def __init__(self, file: File, reader: Any, partition_types: Mapping[str, Dense], given: Schema) -> None:
        """`given` has the types that the user gave."""
        self.fields = [] if reader is None else list(reader.schema_arrow)
        self.schema: dict[str, Any] = {}
        self.paths: dict[str, tuple[str, ...]] = {}
        self.leaves: dict[str, list[int]] = {}  # the stored columns that each is read from, its own first
        self.decimals: set[str] = set()
        self.vectors: dict[str, list[int]] = {}  # Spark's, with the stored columns of each
        counted, first = set(), 0
        for field in self.fields:
            found = list(fields.leaves(field))
            numbers = list(range(first, first + len(found) + isinstance(found[0].type, Sparse)))
            first += len(numbers)
            counted |= {leaf.counted_as for leaf in found}
            if conventions.is_vector(field.type):
                self.vectors[field.name] = numbers
                if isinstance(wanted := given.get(field.name), Sparse):
                    found = [fields.Leaf((field.name,), Sparse("float64", wanted.size), field.type)]
            for number, leaf in zip(numbers, found):
                if (name := leaf.name) in self.schema:
                    raise DataError(f"{file} has two columns called {name!r}.")
                self.schema[name], self.paths[name] = None if pa.types.is_null(field.type) else leaf.type, leaf.path
                others = [n for n, other in zip(numbers, found) if other.whole == leaf.whole] if leaf.whole else []
                self.leaves[name] = numbers if isinstance(leaf.type, Sparse) else [number, *others]
                if pa.types.is_decimal(leaf.stored):
                    self.decimals.add(name)
        self.count = len(counted)  # as the order counts them
        self.schema |= {name: type_ for name, type_ in partition_types.items() if name not in self.schema}
        self.periods = [field.name for field in self.fields if conventions.is_period(field)]
        self.untyped = {field.name for field in self.fields if conventions.holds_empty_lists(field.type)}
        stored = reader and _stored_schema(reader)
        self.int96 = {n for n, leaves in self.leaves.items() if stored[leaves[0]].physical_type == "INT96"}
        self.numbers = {
            field.name: plain
            for field in self.fields
            if self.paths.get(field.name) == (field.name,)
            and (plain := as_numbers(field, leaf_number := self.leaves[field.name][0], stored[leaf_number]))
        }
        dtypes = {n: item_of(t).dtype for n, t in self.schema.items() if n in self.paths and isinstance(t, ColumnType)}
        self.text_leaves = [
            self.leaves[name][0] for name, dtype in dtypes.items() if dtype in TEXT and name not in self.decimals
        ]
        # Text, lists and tensors:
        self.built = {n for n, dtype in dtypes.items() if dtype in TEXT or self.schema[n] != Dense(dtype)}
        self.tensors = [
            n for n in dtypes if isinstance(t := self.schema[n], Dense) and t.shape and n == self.paths[n][0]
        ]


class Footer(NamedTuple):
    columns: StoredColumns
    group_rows: Sequence[int] = ()
    group_bytes: Sequence[int] = ()  # as the order weighs them
    # Those that may be far larger decoded than they weigh:
    dictionary_leaves: Sequence[int] = ()
    absent_tensors: Collection[str] = ()
    range_index: Mapping[str, range] = {}
    sparse_vectors: Mapping[str, int] = {}  # the size of each of Spark's vectors that has sparse rows


def weight_of(chunk: Any) -> int:
    stats = chunk.statistics if chunk.physical_type.endswith("BYTE_ARRAY") else None
    extremes = len(stats.min_raw) + len(stats.max_raw) if stats is not None and stats.has_min_max else 0
    return parquet_column_bytes(chunk.physical_type, chunk.num_values, chunk.total_uncompressed_size, extremes)


def _is_coded(chunks: Sequence[Any]) -> bool:
    """Whether a column is mostly indexes, of four bytes at most, into dictionaries that are small."""

    def mostly_indexes(chunk: Any) -> bool:
        dictionary_bytes = chunk.data_page_offset - (chunk.dictionary_page_offset or chunk.data_page_offset)
        coded = any("DICTIONARY" in name for name in chunk.encodings) and chunk.physical_type == "BYTE_ARRAY"
        return coded and (
            not dictionary_bytes or chunk.total_compressed_size - dictionary_bytes <= 4 * chunk.num_values
        )

    small = all(chunk.total_uncompressed_size <= 4 * chunk.num_values + _MOST_DICTIONARY_BYTES for chunk in chunks)
    return small and any(map(mostly_indexes, chunks))


def read_footer(
    file: File, partition_types: Mapping[str, Dense], known: dict[Any, StoredColumns], given: Schema
) -> Footer:
    """`known` has the columns of the files before it, and gains this one's if they differ."""
    if not file.size:
        return Footer(StoredColumns(file, None, partition_types, given))
    try:
        reader, _ = open_reader(file)
    except (pa.ArrowException, OSError):
        magic.refuse_other_format(file, file.read(0, magic.HEAD_BYTES).tobytes(), "parquet")
        raise
    physical = [(column.path, column.physical_type) for column in _stored_schema(reader)]
    key = digest(reader.schema_arrow.remove_metadata().serialize().to_pybytes(), repr(physical))
    columns = known.get(key) or known.setdefault(key, StoredColumns(file, reader, partition_types, given))
    groups = [reader.metadata.row_group(number) for number in range(reader.num_row_groups)]

    def is_mostly_absent(name: str) -> bool:
        width, leaf = math.prod(columns.schema[name].shape), columns.leaves[name][0]
        return any(2 * group.column(leaf).num_values < width * group.num_rows for group in groups)

    sizes = {n: conventions.sparse_size([g.column(leaves[1]) for g in groups]) for n, leaves in columns.vectors.items()}
    return Footer(
        columns,
        [group.num_rows for group in groups],
        [sum(weight_of(group.column(leaf)) for leaf in range(group.num_columns)) for group in groups],
        [leaf for leaf in columns.text_leaves if _is_coded([group.column(leaf) for group in groups])],
        set(filter(is_mostly_absent, columns.tensors)),
        conventions.range_index(reader.metadata.metadata, reader.metadata.num_rows, columns.schema),
        {name: size for name, size in sizes.items() if size},
    )
