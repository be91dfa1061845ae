"""Random words, and permutations that can be asked for any places. They take no state, so arrays are done at once."""

from __future__ import annotations

import math

import numpy as np


def hashed(words: np.ndarray) -> np.ndarray:
    """SplitMix64, of each uint64."""
    x = words + 0x9E3779B97F4A7C15
    x ^= x >> 30
    x *= 0xBF58476D1CE4E5B9
    x ^= x >> 27
    x *= 0x94D049BB133111EB
    x ^= x >> 31
    return x


def word(*key: int) -> int:
    state = np.zeros(1, np.uint64)
    for part in key:
        state = hashed(state ^ part)
    return int(state[0])


def permuted(places: np.ndarray, count: int, keys: np.ndarray) -> np.ndarray:
    """What lies at each place, in the permutation of `count` items that its key (a uint64) chooses.

    It is a Feistel network over a square, run again on whatever falls past `count`.
    """
    side = math.isqrt(count - 1) + 1
    items, left = places.astype(np.uint64), np.arange(len(places))
    while len(left):
        (high, low), own = np.divmod(items[left], side), keys[left]
        for number in range(4 if side > 32 else 10):  # a short side takes few random bits in a round
            high += (hashed(own ^ (low + (number << 32))) >> 32) * side >> 32
            high, low = low, np.minimum(high, high - side)  # the remainder, since what is negative wraps around
        items[left] = high * side + low
        left = left[items[left] >= count]
    return items.astype(np.int64)


def spread(count: int, key: int) -> np.ndarray:
    """A random order of `count` items, in which any interval covers them all evenly.

    Its first half has one of every two neighbours, its first quarter one of every four, and so on.
    """
    order = np.zeros(1, np.int32)
    for level in range((count - 1).bit_length() if count else 0):
        words = hashed(np.arange(-(-len(order) // 64), dtype=np.uint64) ^ word(key, level))
        order = 2 * order + np.unpackbits(words.astype("<u8").view(np.uint8), count=len(order))
        order = np.concatenate([order, order ^ 1])
    return order[order < count]
