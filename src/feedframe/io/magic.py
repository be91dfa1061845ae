"""Telling what a file is from its first bytes."""

from __future__ import annotations

import zlib

import numpy as np

from feedframe import _native
from feedframe.errors import DataError
from feedframe.io.files import File

HEAD_BYTES = 512

_SIGNATURES = {
    b"\x1f\x8b\x08": "gzip",
    b"\x78\x01": "zlib",
    b"\x78\x9c": "zlib",
    b"\x78\xda": "zlib",
    b"PAR1\x15": "parquet",
    b"\x89HDF\r\n\x1a\n": "hdf5",
    b"\x93NUMPY": "npy",
    b"PK\x03\x04": "zip",
    b"\xff\xd8\xff": "image",
    b"\x89PNG": "image",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\xfd7zXZ\x00": "xz",
    b'{"': "json",
    b'[{"': "json",
    b"version https://git-lfs": "lfs",
}
_EXPLANATIONS = {
    "tfrecord": "a TFRecord file. Use read_tfrecord",
    "parquet": "a Parquet file. Use read_parquet",
    "hdf5": "an HDF5 file. Use read_hdf",
    "npy": "a NumPy array. Use read_numpy",
    "zip": "a zip archive. Use read_numpy for .npz, save a spreadsheet as CSV, and unpack anything else",
    "image": "an image. Use read_images",
    "json": "JSON. Read it with Polars or DuckDB, and pass the result to from_arrow",
    "lfs": "a Git LFS pointer, which is text standing in for the data. Run `git lfs pull`",
    **{name: f"compressed with {name}. Unpack it, or use gzip" for name in ("zstd", "xz", "bzip2")},
}


def kind_of_content(head: bytes) -> str | None:
    # The header's CRC comes first: a plain TFRecord file can start like a compressed one.
    if len(head) >= 12 and _native.find_header(np.frombuffer(head[:12], np.uint8)) == 0:
        return "tfrecord"
    for signature, kind in _SIGNATURES.items():
        if head.startswith(signature):
            return kind
    if head[:3] == b"BZh" and head[4:10] == b"1AY&SY":
        return "bzip2"
    # Some text has a zlib header, and a short zlib file can pass for text; but then its checksum is in the head.
    return "zlib" if has_zlib_header(head) and (not is_text(head) or _inflates(head)) else None


def has_zlib_header(head: bytes) -> bool:
    return len(head) > 2 and head[0] & 0x8F == 8 and int.from_bytes(head[:2]) % 31 == 0


def _inflates(data: bytes) -> bool:
    try:
        zlib.decompress(data)
    except zlib.error:
        return False
    return True


def is_text(head: bytes) -> bool:
    return bool(head) and all(byte >= 32 or byte in b"\t\r\n" for byte in head)


def refuse_other_format(file: File, head: bytes, expected: str) -> None:
    """Raises if the file is plainly something else."""
    kind = kind_of_content(head)
    if kind != expected and kind in _EXPLANATIONS:
        raise DataError(f"{file} is {_EXPLANATIONS[kind]}.")
