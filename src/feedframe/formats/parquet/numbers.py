"""Reading plain columns of numbers natively. Whatever is unusual or damaged is left to pyarrow."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from feedframe import _native
from feedframe.columns.rows import empty
from feedframe.io.files import File

_MOST_STORED_BYTES = 16 << 20  # which are in memory beside their values
_DTYPES = {
    ("INT32", pa.int32()): "int32",
    ("INT64", pa.int64()): "int64",
    ("FLOAT", pa.float32()): "float32",
    ("DOUBLE", pa.float64()): "float64",
}


class Numbers(NamedTuple):
    """A column whose values are what is stored, bit for bit."""

    leaf: int
    dtype: np.dtype
    optional: bool


def as_numbers(field: pa.Field, leaf: int, stored: Any) -> Numbers | None:
    dtype = _DTYPES.get((stored.physical_type, field.type)) if pa.types.is_primitive(field.type) else None
    return Numbers(leaf, np.dtype(dtype), stored.max_definition_level == 1) if dtype else None


def place_of(chunk: Any) -> range:
    """The bytes of its pages."""
    start = min(filter(None, (chunk.dictionary_page_offset, chunk.data_page_offset)), default=0)
    return range(start, start + chunk.total_compressed_size)


def _is_usual(chunk: Any, rows: int) -> bool:
    if chunk.compression not in ("SNAPPY", "UNCOMPRESSED") or chunk.num_values != rows:
        return False
    return (stats := chunk.statistics) is None or not stats.null_count


def read_numbers(file: File, groups: Sequence[Any], columns: Mapping[str, Numbers]) -> dict[str, np.ndarray]:
    """Those of the columns that it can read, for these row groups end to end."""
    counts, places, total = [group.num_rows for group in groups], [], 0
    requests = {}
    for name, (leaf, dtype, optional) in columns.items():
        chunks = [group.column(leaf) for group in groups]
        mine = list(map(place_of, chunks)) if all(map(_is_usual, chunks, counts)) else []
        inside = mine and all(0 < place.start < place.stop <= file.size for place in mine)
        if inside and total + sum(map(len, mine)) <= _MOST_STORED_BYTES:
            spans = [
                (total, (total := total + len(place)), rows, chunk.compression == "SNAPPY")
                for place, rows, chunk in zip(mine, counts, chunks)
            ]
            requests[name] = spans, dtype.itemsize, optional
            places += [(place.start, len(place)) for place in mine]
    if not requests:
        return {}
    offsets, sizes = np.array(places).T.copy()
    file.read_ranges(offsets, sizes, stored := empty((total,), np.uint8))
    decoded = _native.decode_parquet_numbers(stored, list(requests.values()))
    return {name: data.view(columns[name].dtype) for name, data in zip(requests, decoded) if data is not None}
