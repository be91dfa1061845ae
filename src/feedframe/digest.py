"""Short, stable digests of values, for cache keys and the fingerprints in saved states."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa


def _spell(value: Any) -> Iterator[bytes]:
    # Saved states hold these digests, so nothing here may follow another library's repr.
    if isinstance(value, np.ndarray | np.generic):
        yield f"array {value.dtype.name} {value.shape}".encode()
        yield from _spell(value.tolist() if value.dtype.kind in "OUS" else value.tobytes())
    elif isinstance(value, pa.Array):
        yield from _spell(value.to_pylist())
    elif isinstance(value, Mapping):
        yield from _spell(list(value.items()))
    elif isinstance(value, list | tuple):
        yield b"list %d" % len(value)
        for item in value:
            yield from _spell(item)
    elif isinstance(value, bytes):
        yield b"bytes %d " % len(value) + value
    else:
        yield ascii(value).encode()


def digest(*values: Any) -> str:
    return hashlib.sha256(b"\0".join(_spell(values))).hexdigest()[:24]
