"""NumPy's .npy and .npz files, read by ranges of rows."""

from __future__ import annotations

import io
import math
import shutil
import tempfile
import zipfile
from collections.abc import Mapping, Sequence
from typing import IO, Any, NamedTuple

import numpy as np

from feedframe import cache
from feedframe.arguments import in_order
from feedframe.columns import foreign
from feedframe.errors import DataError, SchemaError, no_such_column
from feedframe.frame import Frame
from feedframe.io import magic
from feedframe.io.files import File, FileObject, LocalFile, identify_files, merged
from feedframe.io.paths import Paths, find_files
from feedframe.order.blocks import BlockTable
from feedframe.order.cutting import as_one_run, even_blocks
from feedframe.schema import Schema, Unsupported
from feedframe.sources.holding import Piece
from feedframe.sources.tables import Cursors, Table, TableFiles, check_row_size, read_raw_rows

_STREAM_BYTES = 1 << 17  # an open member: its buffer, and the inflater's history
_MOST_RANGES = 1 << 16  # in one read


class StoredArray(NamedTuple):
    shape: tuple[int, ...]
    fortran: bool
    dtype: np.dtype[Any]
    header_bytes: int
    member: str | None = None  # in an archive
    start: int | None = 0  # of the header, in the file; None if it is compressed

    @property
    def row_bytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.shape[1:])


def _read_header(stream: IO[bytes], size: int) -> StoredArray:
    version = np.lib.format.read_magic(stream)
    read = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
    shape, fortran, dtype = read(stream, max_header_size=1 << 20)
    if version >= (3, 0) and dtype.names:  # the same header as version 2, but in UTF-8
        dtype.names = tuple(name.encode("latin-1").decode() for name in dtype.names)
    array = StoredArray(shape, fortran and len(shape) > 1, dtype, stream.tell())
    if not dtype.hasobject and (
        min(shape, default=0) < 0 or array.header_bytes + dtype.itemsize * math.prod(shape) > size
    ):
        raise ValueError(f"it is too short for an array of shape {shape}")
    return array


def _archive(file: File) -> zipfile.ZipFile:
    return zipfile.ZipFile(io.BufferedReader(FileObject(file), 1 << 16))


def _members(file: File) -> dict[str, StoredArray]:
    arrays = {}
    with _archive(file) as archive:
        for info in archive.infolist():
            if info.filename.endswith(".npy"):
                with archive.open(info) as stream:
                    array = _read_header(stream, info.file_size)
                name_and_extra = file.read(info.header_offset + 26, 4).view("<u2")
                start = info.header_offset + 30 + int(name_and_extra.sum())
                stored = info.compress_type == zipfile.ZIP_STORED
                arrays[info.filename[:-4]] = array._replace(member=info.filename, start=start if stored else None)
    if not arrays:
        raise ValueError("the archive holds no arrays")
    return arrays


def _stored_arrays(file: File, keys: Sequence[str]) -> dict[str, StoredArray]:
    head = file.read(0, magic.HEAD_BYTES).tobytes()
    if magic.kind_of_content(head) == "zip":
        arrays = _members(file)
    else:
        magic.refuse_other_format(file, head, "npy")
        arrays = {"value": _read_header(io.BufferedReader(FileObject(file)), file.size)}
    for key in keys:
        if key not in arrays:
            raise no_such_column(key, arrays)
    return {key: arrays[key] for key in keys or arrays}


class NumpyTable(Table):
    def __init__(self, file: File, arrays: dict[str, StoredArray]) -> None:
        self._file, self._arrays = file, arrays
        self._columns: dict[str, tuple[str, tuple[str, ...]]] = {}  # the array, and the path to a field in it
        self.schema: dict[str, Any] = {}
        lengths = {}
        for key, array in self._arrays.items():
            if array.dtype.hasobject or not array.shape:
                self.schema[key] = Unsupported("pickled objects" if array.shape else "a single value")
                continue
            check_row_size(file, key, array.row_bytes)
            lengths[key] = array.shape[0]
            for path, type_ in foreign.numpy_leaves(array.dtype, array.shape[1:]):
                name = ".".join(path if path and array.member is None else (key, *path))
                self.schema[name], self._columns[name] = type_, (key, path)
        if not lengths:
            raise DataError(f"{file} holds only pickled objects or single values. Save an array of numbers or text.")
        if len(set(lengths.values())) > 1:
            raise DataError(f"The arrays in {file} differ in length: {lengths}. Choose some with keys=[...].")
        self._arrays, self.rows = {key: self._arrays[key] for key in lengths}, max(lengths.values())

    def blocks(self, size: int) -> BlockTable:
        arrays = self._arrays.values()
        if any(array.member and array.start is not None for array in arrays):
            key = identify_files([self._file], list(self._arrays))
            cache.cached(f"checked-{key}", self._check_crcs) if key else self._check_crcs()
        table = even_blocks(self.rows, sum(array.row_bytes for array in arrays), size)
        return as_one_run(table) if any(array.start is None for array in arrays) else table

    def _check_crcs(self) -> bytes:
        """Reads by range cannot check a member's CRC, so it is checked once, as an index is built once."""
        with _archive(self._file) as archive:
            for array in self._arrays.values():
                if array.member and array.start is not None:
                    with archive.open(array.member) as stream:
                        while stream.read(1 << 22):
                            pass
        return b""

    def read(self, ranges: list[range], wanted: Schema, cursors: Cursors) -> list[tuple[str, Piece]]:
        keys = {self._columns[name][0] for name in wanted}
        arrays = {key: self._read_array(self._arrays[key], merged(ranges), cursors) for key in keys}
        members = {
            name: foreign.numpy_member(arrays[self._columns[name][0]], self._columns[name][1]) for name in wanted
        }
        return [(name, Piece.of(*foreign.from_any(member))) for name, member in members.items()]

    def _read_array(self, array: StoredArray, ranges: list[range], cursors: Cursors) -> np.ndarray:
        rows = sum(map(len, ranges))
        if array.fortran and rows < self.rows:
            data = self._read_columns(array, ranges, cursors)
        elif array.start is None:
            data = self._inflate(array, ranges, cursors)
        else:
            data = read_raw_rows(self._file, array.start + array.header_bytes, array.row_bytes, ranges)
        return data.view(array.dtype).reshape(rows, *array.shape[1:], order="F" if array.fortran else "C")

    def _inflate(self, array: StoredArray, ranges: list[range], cursors: Cursors) -> np.ndarray:
        assert array.member is not None
        stream = cursors.positions.take(key := (id(self), array.member)) or _archive(self._file).open(array.member)
        pieces = []
        for part in ranges:
            stream.seek(array.header_bytes + part.start * array.row_bytes)
            pieces.append(stream.read(len(part) * array.row_bytes))
        if ranges[-1].stop < self.rows:
            cursors.positions.keep(key, stream, _STREAM_BYTES)
        return np.frombuffer(b"".join(pieces), np.uint8)

    def _read_columns(self, array: StoredArray, ranges: list[range], cursors: Cursors) -> np.ndarray:
        """Of a matrix whose columns each lie by themselves."""
        file, key, step = self._file, (id(self), array.member), array.dtype.itemsize
        if array.start is None:
            unpacked = cursors.positions.take(key) or _Unpacked(file, array)
            file = unpacked.file
        firsts, counts = np.array([(part.start, len(part)) for part in ranges], np.int64).T
        out = np.empty((math.prod(array.shape[1:]), counts.sum() * step), np.uint8)
        for first in range(0, len(out), at_once := _MOST_RANGES // len(ranges) + 1):
            columns = np.arange(first, min(len(out), first + at_once))
            offsets = (array.start or 0) + array.header_bytes + (columns[:, None] * self.rows + firsts) * step
            file.read_ranges(
                offsets.ravel(), np.tile(counts * step, len(columns)), out[first : first + at_once].ravel()
            )
        if array.start is None and ranges[-1].stop < self.rows:
            cursors.positions.keep(key, unpacked, _STREAM_BYTES)
        return out.ravel()


class _Unpacked:
    """A member in a temporary file, which goes with this object. Any rows of a column-major one need all its stream."""

    def __init__(self, file: File, array: StoredArray) -> None:
        self._copy = tempfile.NamedTemporaryFile(prefix="feedframe-")  # noqa: SIM115
        with _archive(file) as archive, archive.open(array.member or "") as stream:
            shutil.copyfileobj(stream, self._copy)
        self._copy.flush()
        self.file = LocalFile.at(self._copy.name)


def read_numpy(
    paths: Paths,
    *,
    keys: Sequence[str] | None = None,
    schema: Schema | None = None,
    schema_overrides: Schema | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Frame:
    """Arrays whose first axis is the rows: a .npy file as column `value`, or the arrays of a .npz.

    A record array gives a column for each field. Pickled objects are never loaded.

    paths: a file, a folder, a glob, `name@10`, a URL or a list of these. Finding no file is an error.
    keys: the arrays of a .npz to read, which must be of one length; by default all.
    schema, schema_overrides: exactly the columns to read, or the types of some.
    storage_options: fsspec's, for a URL.

    >>> np.savez("digits.npz", image=np.zeros((5, 8, 8), "uint8"), label=np.arange(5))
    >>> dict(ff.read_numpy("digits.npz").schema)
    {'image': Dense('uint8', shape=(8, 8)), 'label': Dense('int64')}
    """
    if isinstance(keys, str):
        raise SchemaError(f"keys is a list, as in keys=[{keys!r}].")
    files, chosen = find_files(paths, storage_options), in_order(keys or ())

    def open_table(file: File) -> NumpyTable:
        return NumpyTable(file, _stored_arrays(file, chosen))

    return Frame._of(TableFiles("read_numpy", "NumPy", files, open_table, schema, schema_overrides, chosen))
