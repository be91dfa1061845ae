"""Feather's first version: one batch of flat columns, with Arrow's buffers but metadata of its own."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from feedframe.formats.arrow.batch import Batch, Header
from feedframe.formats.arrow.contents import MESSAGE, RECORDS, Contents, footer_of
from feedframe.formats.arrow.flat import Flat
from feedframe.formats.arrow.nodes import Nodes
from feedframe.io.files import File

_PLAIN = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float double string binary"
_TYPES = {**dict(enumerate(_PLAIN.split())), 17: "large_string", 18: "large_binary"}
_CATEGORY, _TIMESTAMP, _DATE, _TIME = 1, 2, 3, 4


def _stored_type(array: Flat) -> pa.DataType:
    return pa.type_for_alias(_TYPES[array.number(0, "b")])


def _type_of(column: Flat) -> pa.DataType:
    stored, meaning = _stored_type(column.table(1)), column.number(2, "B")
    if meaning == _CATEGORY:
        return pa.dictionary(stored, _stored_type(column.table(3).table(0)))
    if meaning in (_TIMESTAMP, _TIME):
        unit = ("s", "ms", "us", "ns")[column.table(3).number(0, "B")]
        return pa.type_for_alias(f"timestamp[{unit}]" if meaning == _TIMESTAMP else f"time{stored.bit_width}[{unit}]")
    return pa.date32() if meaning == _DATE else stored


def _header(file: File, rows: int, arrays: list[Flat]) -> Header:
    nodes, buffers = [], []
    for array in arrays:
        start, count, nulls, nbytes = (array.number(field, "q") for field in (2, 3, 4, 5))
        end, name = start + nbytes, _TYPES[array.number(0, "b")]
        sizes = [(count + 7) // 8 if nulls else 0]
        if name.endswith(("string", "binary")):
            sizes.append((count + 1) * (8 if name.startswith("large") else 4))
        for size in sizes:
            buffers.append((start, size))
            start += size + -size % 8
        if not (buffers[-len(sizes)][0] >= 0 and start <= end <= file.size and 0 <= count <= 8 * nbytes):
            raise ValueError("its metadata is damaged")
        buffers.append((start, end - start))
        nodes.append((count, nulls))
    return Header(rows, np.array(nodes, np.int64).reshape(-1, 2), np.array(buffers, np.int64).reshape(-1, 2))


def read_feather(file: File) -> Contents:
    footer = footer_of(file, b"FEA1")
    columns = footer.tables(2)
    schema = pa.schema([(column.array(0, "u1").tobytes().decode(), _type_of(column)) for column in columns])
    nodes = Nodes(schema.types, [(number, ()) for number in range(len(columns))])
    levels = {number: columns[number].table(3).table(0) for number in nodes.dictionaries}
    headers = {number: _header(file, array.number(3, "q"), [array]) for number, array in levels.items()}
    headers[RECORDS] = _header(file, footer.number(1, "q") if columns else 0, [column.table(1) for column in columns])

    def describe(id_: int, header: Header) -> tuple[Any, ...]:
        nbytes = Batch(file, header, nodes.dictionaries.get(id_, nodes)).stated_bytes()
        return 0, 0, file.size, header.rows, nbytes, id_, False, False

    return Contents(
        schema, nodes, np.array([describe(*item) for item in headers.items()], MESSAGE), [*headers.values()]
    )
