"""The random numbers of expressions. Each depends on the seed, the epoch, a name and the row, and on nothing else."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence

import numpy as np

from feedframe.order.hashing import hashed, word


def row_keys(numbers: np.ndarray, parts: Sequence[int]) -> np.ndarray:
    """A uint64 for each stored number. Parts count from the inside out, so a key can stand in for a number later."""
    keys = numbers.astype(np.uint64)
    for part in reversed(parts):
        keys = hashed(hashed(keys) ^ np.uint64(part))
    return keys


def uniform_draws(seed: int, epochs: int | np.ndarray, name: str, keys: np.ndarray, count: int) -> np.ndarray:
    """(rows, count) float32 in [0, 1). The first of more are the same as fewer."""
    stream = word(seed, int.from_bytes(hashlib.sha256(name.encode(errors="surrogatepass")).digest()[:8]))
    starts = hashed(hashed(np.array(epochs, np.uint64, ndmin=1) ^ stream) ^ hashed(keys))
    steps = np.arange(count, dtype=np.uint64) * 0x9E3779B97F4A7C15
    return (hashed(starts[:, None] + steps) >> 40).astype(np.float32) * np.float32(2**-24)
