"""Telling what a file is from its first bytes."""

from __future__ import annotations

import re
import zlib

import numpy as np

from feedframe import _native
from feedframe.errors import DataError
from feedframe.io.files import File

HEAD_BYTES = 512
XZ = b"\xfd7zXZ\x00"
ZSTD = re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18")  # a frame, or a skippable one, which pzstd starts with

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
    XZ: "xz",
    b"ARROW1\0\0": "arrow",
    b"FEA1\0\0\0\0": "arrow",
    b'{"': "json",
    b'[{"': "json",
    b"version https://git-lfs": "lfs",
}
_PATTERNS = {
    "zstd": ZSTD,
    "bzip2": re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)"),  # a block, or the end
    "arrow": re.compile(rb"\xff{4}...\0[\x04-\x40]\0\0\0", re.DOTALL),  # a stream: a marker, a length and an offset
}
EXPLANATIONS = {
    "arrow": "an Arrow or Feather file. Use read_arrow",
    "tfrecord": "a TFRecord file. Use read_tfrecord",
    "tar": "a tar archive. Use read_webdataset for samples such as 7.jpg and 7.cls, and unpack anything else",
    "parquet": "a Parquet file. Use read_parquet",
    "hdf5": "an HDF5 file. Use read_hdf",
    "npy": "a NumPy array. Use read_numpy",
    "zip": "a zip archive. Use read_numpy for .npz, save a spreadsheet as CSV, and unpack anything else",
    "image": "an image. Use read_images",
    "json": "JSON. Use read_json",
    "lfs": "a Git LFS pointer, which is text standing in for the data. Run `git lfs pull`",
    **{
        name: f"compressed with {name}, which only CSV, JSON, text, TFRecord and tar may be, and only once. Unpack it"
        for name in ("gzip", "zstd", "xz", "bzip2")
    },
}


def kind_of_content(head: bytes) -> str | None:
    # The header's CRC comes first: a plain TFRecord file can start like a compressed one.
    if len(head) >= 12 and _native.find_header(np.frombuffer(head[:12], np.uint8)) == 0:
        return "tfrecord"
    # A tar archive starts with any name, and "80" is a zlib header.
    if _native.is_tar_header(np.frombuffer(head, np.uint8)):
        return "tar"
    for signature, kind in _SIGNATURES.items():
        if head.startswith(signature):
            return kind
    for kind, pattern in _PATTERNS.items():
        if pattern.match(head):
            return kind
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
    if kind != expected and kind in EXPLANATIONS:
        raise DataError(f"{file} is {EXPLANATIONS[kind]}.")
