"""Reading rows from the datasets of one HDF5 file."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from feedframe.columns import casting, foreign
from feedframe.columns.parts import Column, Parts, from_parts, offsets_of
from feedframe.columns.parts import ranges as expand_ranges
from feedframe.columns.ragged import RaggedArray
from feedframe.columns.rows import concat, take, transposed
from feedframe.errors import BadRows, DataError, warn
from feedframe.extras import require
from feedframe.formats.hdf5.bits import read_rows
from feedframe.formats.hdf5.deflated import read_deflated
from feedframe.io import magic
from feedframe.io.files import File, FileObject, LocalFile, merged
from feedframe.order.blocks import BlockTable
from feedframe.order.cutting import chunked_blocks
from feedframe.schema import Dense, Ragged, Schema, Unsupported
from feedframe.sources.holding import Piece
from feedframe.sources.tables import Cursors, Table, check_row_size, read_raw_rows
from feedframe.workers import awaited_at_exit


class Field(NamedTuple):
    """Where a column is stored."""

    type: Any
    dataset: str = ""
    path: tuple[str, ...] = ()  # into a compound type
    place: int | None = None  # along the second axis, where that holds several columns
    decode: Callable[[np.ndarray], Column] | None = None  # None for plain numbers
    whole: Column = None  # the column itself, if it cannot be read in parts
    reverse: bool = False  # whether the dataset's axes are
    by_pandas: bool = False
    periods: bool = False
    doubt: str | None = None


class Reversed:
    """A dataset with its axes in reverse, so that its rows lie along the last that is stored."""

    def __init__(self, dataset: Any) -> None:
        self._dataset, self.shape, self.chunks = dataset, dataset.shape[::-1], dataset.chunks and dataset.chunks[::-1]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._dataset, name)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> np.ndarray:
        return np.ascontiguousarray(self._dataset[..., rows].T)


class NanRule:
    """What becomes of pandas' missing floats. The files of a frame share one, so that it warns once."""

    def __init__(self, is_null: bool | None) -> None:
        self._is_null = is_null

    def apply(self, file: File, name: str, column: Column) -> Column:
        if self._is_null is None and foreign.has_nan(column):
            self._is_null = False
            warn(f"{file}, column {name!r}: {foreign.NAN_STAYS}")
        return foreign.nan_as_null(column) if self._is_null else column


class _Dataset(NamedTuple):
    dtype: np.dtype[Any]
    item_shape: tuple[int, ...]
    start: int | None  # in the file, if its rows lie there end to end as NumPy has them
    row_bytes: int  # in memory
    chunk_rows: int  # that are inflated together
    plain_chunks: bool  # whether all were written, with values and axes as NumPy has them


@contextmanager
def open_hdf5(file: File) -> Iterator[tuple[Any, FileObject]]:
    import h5py

    require("hdf5plugin", "hdf5")  # registers Blosc, Zstandard and the rest
    with awaited_at_exit():  # for h5py's lock
        try:
            root = h5py.File(handle := FileObject(file), "r", rdcc_nbytes=0)
        except OSError:
            magic.refuse_other_format(file, file.read(0, magic.HEAD_BYTES).tobytes(), "hdf5")
            raise
        with root:
            yield root, handle


def decode_text(array: np.ndarray, dtype: str) -> Column:
    strings = pa.array(array.reshape(-1).astype(object), pa.large_binary())
    return from_parts(casting.cast(Parts(strings, array.shape), "bytes", dtype))


def _decode_lists(array: np.ndarray, dtype: np.dtype[Any]) -> Column:
    values = np.concatenate([np.empty(0, dtype), *(items.view(dtype) for items in array)])
    return foreign.from_any(RaggedArray(values, offsets_of([len(items) for items in array])))[0]


def plain_fields(file: File, name: str, dataset: Any) -> Iterator[tuple[str, Field]]:
    """A column for the dataset, or for each member of its compound type."""
    import h5py

    check_row_size(file, dataset.name, dataset.dtype.itemsize * math.prod(dataset.shape[1:]))
    type_: Any
    for path, type_ in foreign.numpy_leaves(dataset.dtype, dataset.shape[1:]):
        leaf = foreign.numpy_member(np.zeros((0, *dataset.shape[1:]), dataset.dtype), path)
        decode: Any = None
        if text := h5py.check_string_dtype(leaf.dtype):
            type_ = Dense("str" if text.encoding == "utf-8" else "bytes", leaf.shape[1:])
            decode = partial(decode_text, dtype=type_.dtype)
        elif (item := h5py.check_vlen_dtype(leaf.dtype)) is not None and item.kind in "biuf" and leaf.ndim == 1:
            type_, decode = Ragged(item), partial(_decode_lists, dtype=item)
        yield ".".join(filter(None, (name, *path))), Field(type_, dataset.name, path, None, decode)


def _describe(file: File, dataset: Any, rows: int) -> _Dataset:
    import h5py

    if dataset.external or dataset.is_virtual:
        raise DataError(f"{file}: {dataset.name!r} keeps its data in other files. Read those instead.")
    if len(dataset) != rows:
        raise DataError(f"{file}: {dataset.name!r} has {len(dataset):,} rows in place of {rows:,}.")
    dtype, row_bytes = dataset.dtype, dataset.dtype.itemsize * math.prod(dataset.shape[1:])
    chunk_bytes = dtype.itemsize * math.prod(dataset.chunks or ())
    check_row_size(file, dataset.name, max(row_bytes, chunk_bytes))
    as_numpy = not dtype.hasobject and not dtype.subdtype and dataset.id.get_type() == h5py.h5t.py_create(dtype)
    as_numpy = as_numpy and not isinstance(dataset, Reversed)
    start = dataset.id.get_offset() if as_numpy and dataset.id.get_storage_size() == rows * row_bytes else None
    if dtype.hasobject and rows:  # how large its strings and lists are is not stored, so some rows are measured
        sample = read_rows(dataset, slice(None, None, -(-rows // 32)))
        leaves = (foreign.numpy_member(sample, path) for path, _ in foreign.numpy_leaves(sample.dtype, ()))
        items = (item for leaf in leaves if leaf.dtype == object for item in leaf.flat)
        row_bytes += sum(len(i) if isinstance(i, bytes) else getattr(i, "nbytes", 0) for i in items) // len(sample)
    filtered = dataset.chunks and dataset.id.get_create_plist().get_nfilters()
    chunk_count = math.prod(-(-length // step) for length, step in zip(dataset.shape, dataset.chunks or ()))
    plain = bool(as_numpy and filtered and dataset.id.get_num_chunks() == chunk_count)
    return _Dataset(dtype, dataset.shape[1:], start, row_bytes, dataset.chunks[0] if filtered else 1, plain)


class Hdf5Table(Table):
    def __init__(self, file: File, root: Any, rows: int, fields: Mapping[str, Field], nans: NanRule) -> None:
        self._file, self.rows, self._fields, self._nans = file, rows, fields, nans
        self._reversed = {field.dataset for field in fields.values() if field.reverse}
        self.doubts = {name: field.doubt for name, field in fields.items() if field.doubt}
        self.schema = {name: field.type for name, field in fields.items()}
        names = {
            field.dataset for field in fields.values() if field.dataset and not isinstance(field.type, Unsupported)
        }
        self._datasets = {name: _describe(file, self._dataset(root, name), rows) for name in sorted(names)}

    def _dataset(self, root: Any, name: str) -> Any:
        return Reversed(root[name]) if name in self._reversed else root[name]

    def blocks(self, size: int) -> BlockTable:
        row_bytes = sum(dataset.row_bytes for dataset in self._datasets.values())
        row_bytes += sum(f.whole.nbytes for f in self._fields.values() if f.whole is not None) // self.rows
        return chunked_blocks(self.rows, row_bytes, [each.chunk_rows for each in self._datasets.values()], size)

    def read(self, ranges: list[range], wanted: Schema, cursors: Cursors) -> list[tuple[str, Piece]]:
        fields, ranges = {name: self._fields[name] for name in wanted}, merged(ranges)
        arrays = self._read_datasets({field.dataset for field in fields.values() if field.whole is None}, ranges)
        picks = expand_ranges(*np.array([(part.start, len(part)) for part in ranges]).T)
        columns = take({name: field.whole for name, field in fields.items() if field.whole is not None}, picks)
        blocks: dict[Any, np.ndarray] = {}
        for name, field in fields.items():
            if field.whole is None:
                array = foreign.numpy_member(arrays[field.dataset], field.path)
                if field.place is not None:
                    if (key := (field.dataset, field.path)) not in blocks:
                        block = array.reshape(len(array), -1)
                        blocks[key] = transposed(block) if len(fields) > 4 else block.T
                    array = np.ascontiguousarray(blocks[key][field.place])
                try:
                    columns[name] = field.decode(array) if field.decode else foreign.from_any(array)[0]
                except BadRows as bad:
                    raise bad.in_column(name) from None
                if field.by_pandas:
                    columns[name] = self._nans.apply(self._file, name, columns[name])
        return [(name, Piece.of(columns[name], field.type)) for name, field in fields.items()]

    def _read_datasets(self, names: set[str], ranges: list[range]) -> dict[str, np.ndarray]:
        arrays, rows = {}, sum(map(len, ranges))
        for name in names:
            dtype, item_shape, start, row_bytes, *_ = self._datasets[name]
            if start is not None:  # without h5py, which lets one thread in at a time
                arrays[name] = (
                    read_raw_rows(self._file, start, row_bytes, ranges).view(dtype).reshape(rows, *item_shape)
                )
        if chunked := names - arrays.keys():
            with open_hdf5(self._file) as (root, handle):
                for name in chunked:
                    dataset = self._dataset(root, name)
                    if dataset.chunks and not isinstance(self._file, LocalFile):
                        handle.prefetch(_chunk_ranges(dataset, ranges))
                    array = read_deflated(dataset, ranges) if self._datasets[name].plain_chunks else None
                    if array is None:
                        array = concat([read_rows(dataset, slice(part.start, part.stop)) for part in ranges])
                    arrays[name] = array
        return arrays


def _chunk_ranges(dataset: Any, ranges: list[range]) -> list[range]:
    step, *steps = dataset.chunks
    firsts = sorted({first for part in ranges for first in range(part.start // step * step, part.stop, step)})
    corners = itertools.product(firsts, *(range(0, size, each) for size, each in zip(dataset.shape[1:], steps)))
    stored = (corner[::-1] for corner in corners) if isinstance(dataset, Reversed) else corners
    chunks = map(dataset.id.get_chunk_info_by_coord, stored)
    return [range(chunk.byte_offset, chunk.byte_offset + chunk.size) for chunk in chunks if chunk.size]
