"""Protobuf and TFRecord bytes, written from their specifications and without the code under test."""

import struct

import numpy as np


def _remainder(crc):
    for _ in range(8):
        crc = (crc >> 1) ^ (0x82F63B78 if crc & 1 else 0)
    return crc


_TABLE = [_remainder(byte) for byte in range(256)]


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc = (crc >> 8) ^ _TABLE[(crc ^ byte) & 0xFF]
    return crc ^ 0xFFFFFFFF


def masked_crc(data):
    crc = crc32c(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def header(length):
    return struct.pack("<Q", length) + masked_crc(struct.pack("<Q", length))


def framed(payloads):
    return b"".join(header(len(payload)) + payload + masked_crc(payload) for payload in payloads)


def varint(number):
    number &= 2**64 - 1
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, *contents):
    content = b"".join(contents)
    return varint(number << 3 | 2) + varint(len(content)) + content


def feature(values):
    """None is a Feature with no kind; an empty list takes its kind from a NumPy dtype."""
    if values is None:
        return b""
    if isinstance(values, list) and isinstance(values[0], bytes):
        return field(1, *(field(1, value) for value in values))
    values = np.atleast_1d(values)
    if values.dtype.kind == "S":
        return field(1, *(field(1, value) for value in values.tolist()))
    run = values.astype("<f4").tobytes() if values.dtype.kind == "f" else b"".join(map(varint, values.tolist()))
    return field(2 if values.dtype.kind == "f" else 3, field(1, run) if run else b"")


def entry(key, value):
    return field(1, field(1, key.encode()), field(2, value))


def example(row):
    return field(1, *(entry(key, feature(values)) for key, values in row.items()))


def sequence_example(context, lists):
    entries = (entry(key, b"".join(field(1, feature(step)) for step in steps)) for key, steps in lists.items())
    return example(context) + field(2, *entries)


def write_examples(path, rows, compress=bytes):
    path.write_bytes(compress(framed(map(example, rows))))
    return path
