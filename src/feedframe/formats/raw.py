"""Arrays with no header, such as files of tokens."""

from __future__ import annotations

import math
import os
import re
import struct
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from feedframe.arguments import check_choice, check_integer
from feedframe.columns import foreign
from feedframe.errors import DataError, SchemaError, listing, reason_of, warn
from feedframe.formats.numpy import NumpyTable, StoredArray
from feedframe.frame import Frame
from feedframe.io import magic
from feedframe.io.files import File
from feedframe.io.paths import Paths, find_files, listed
from feedframe.schema import Unsupported
from feedframe.sources.tables import TableFiles

_PROBE_BYTES = 1 << 12
_LLM_C = {20240520: 2, 20240801: 4}  # the usual bytes in a token, by the first number of the header
_LLM_C_BYTES = 1024
_OTHERS = {
    rb"\x89PNG\r\n|\xff\xd8\xff[\xe0\xe1]..(JFIF|Exif)": "an image. Use read_images",
    rb"RIFF....WAVE": "a WAV file. Pass its header's length as offset=",
    rb"MMIDIDX\0": "Megatron's index of a .bin file. Read that file",
    rb'....\0\0\0\0\{"\w': "a safetensors file. Save its array with NumPy, and use read_numpy",
}


def _is_deflated(head: bytes) -> bool:
    """Two or three bytes, as gzip and zlib have for a signature, are also an ordinary token."""
    inflater = zlib.decompressobj(wbits=47)
    try:
        inflater.decompress(head)
    except zlib.error:
        return False
    return inflater.eof or len(head) == _PROBE_BYTES


def _other_format(head: bytes, dtype: np.dtype[Any]) -> str | None:
    """What the file is instead, as far as that is sure."""
    kind = magic.kind_of_content(head[: magic.HEAD_BYTES])
    if kind in ("zstd", "xz", "bzip2") or (kind in ("gzip", "zlib") and _is_deflated(head)):
        return f"compressed with {kind}, so its rows cannot be read by range. Unpack it"
    if kind in ("npy", "zip", "parquet", "hdf5", "arrow", "tfrecord", "lfs"):
        return magic.EXPLANATIONS[kind]
    if (
        dtype.itemsize > 1
        and dtype.kind != "S"
        and len(head) >= 64
        and b"\n" in head
        and re.fullmatch(rb"[\s -~]+", head[:256])
    ):
        return "text. Use read_text or read_csv"
    return next((what for pattern, what in _OTHERS.items() if re.match(pattern, head, re.DOTALL)), None)


def _check_header(file: File, dtype: np.dtype[Any], offset: int | None) -> None:
    head = file.read(0, _PROBE_BYTES).tobytes()
    signature, _, tokens = struct.unpack("<3I", head[:12].ljust(12))
    if signature in _LLM_C and offset != 0:
        # Its forks write wider tokens under the same signature.
        if not (widths := [width for width in (_LLM_C[signature], 4) if file.size == _LLM_C_BYTES + tokens * width]):
            raise DataError(f"{file} does not have the {tokens:,} tokens that its header states. Copy it again.")
        if offset != _LLM_C_BYTES or dtype.itemsize != widths[0]:
            raise DataError(
                f'{file} is a token shard of llm.c. Pass dtype="uint{8 * widths[0]}", offset={_LLM_C_BYTES}.'
            )
    if offset is None and (what := _other_format(head, dtype)):
        raise DataError(f"{file} is {what}. If it only looks so, pass offset=0.")


def _row_type(dtype: Any, shape: Any) -> tuple[np.dtype[Any], tuple[int, ...]]:
    try:
        row = np.dtype((np.dtype("O" if dtype is None else dtype), tuple(shape) if np.ndim(shape) else (shape,)))
    except (TypeError, ValueError) as error:
        raise SchemaError(f"dtype={dtype!r} and shape={shape!r} do not describe a row: {reason_of(error)}.") from None
    inner: tuple[int, ...] = ()
    while row.shape:
        row, inner = row.base, (*inner, *row.shape)
    if 0 in inner or not row.itemsize or any(isinstance(t, Unsupported) for _, t in foreign.numpy_leaves(row, ())):
        raise SchemaError(f'A row cannot have dtype={dtype!r} and shape={shape!r}. Give such as "uint16" and (1024,).')
    return row, inner


def _check_kinds(files: Sequence[File], paths: Sequence[str]) -> None:
    """Any bytes pass for an array, so a script or a text beside the data would too."""
    endings = sorted({re.sub(r"\d+", "", os.path.splitext(str(file))[1]) for file in files})
    if len(endings) > 1 and len(files) > len(paths):
        warn(
            f"Files that end in {listing(endings)} are all read as arrays. Pass a glob for those that are, such as "
            '"*.bin", or if all are, pass them as a list.'
        )


def read_raw(
    paths: Paths,
    dtype: DTypeLike,
    shape: int | Sequence[int] = (),
    *,
    offset: int | None = None,
    drop_remainder: bool | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Frame:
    """Arrays with no header, as `ndarray.tofile` and `np.memmap` write them, as column `value`.

    paths: a file, a folder, a glob, `name@10`, a URL or a list of these. No row spans two files.
    dtype: NumPy's. Big-endian values need one such as ">u2". A record type gives a column for each field.
    shape: of a row.
    offset: the bytes to pass over at the start of each file. Without it, a file with a known header is refused.
    drop_remainder: whether to leave out the values that follow a file's last whole row, or to raise. By default they
        are left out, with a warning.
    storage_options: fsspec's, for a URL.

    >>> np.arange(7, dtype="uint16").tofile("train.bin")
    >>> ff.read_raw("train.bin", "uint16", shape=(3,), drop_remainder=True).collect()["value"].tolist()
    [[0, 1, 2], [3, 4, 5]]
    """
    check_choice("drop_remainder", drop_remainder, (None, True, False))
    item, row = _row_type(dtype, shape)
    start = 0 if offset is None else check_integer("offset", offset, 0)
    files = find_files(paths := listed(paths), storage_options)
    row_items = math.prod(row)

    def open_table(file: File) -> NumpyTable:
        _check_header(file, item, offset)
        if file.size < start or (file.size - start) % item.itemsize:
            raise DataError(
                f"{file} has {file.size:,} bytes, which{f' after offset={start}' if start else ''} is no whole number "
                f"of {item} values. It is cut short, or dtype= or offset= is wrong."
            )
        rows = (file.size - start) // item.itemsize // row_items
        return NumpyTable(file, {"value": StoredArray((rows, *row), False, item, start)})

    source = TableFiles("read_raw", "an array", files, open_table, None, None, (str(item), row, start))
    _check_kinds(files, paths)
    left = [(file, count) for file in files if (count := (file.size - start) // item.itemsize % row_items)]
    if left and not drop_remainder:
        others = f", and {sum(n for _, n in left[1:]):,} in {len(left) - 1:,} more files" if len(left) > 1 else ""
        problem = f"{left[0][0]} has {left[0][1]:,} values after its last whole row of {row_items:,}{others}."
        if drop_remainder is False:
            raise DataError(f"{problem} Check shape=, or pass drop_remainder=True to leave them out.")
        warn(f"{problem} They are left out. If shape={row} is right, pass drop_remainder=True to silence this.")
    return Frame._of(source)
