"""Inflating the chunks of a dataset outside h5py, which lets one thread in at a time."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from feedframe.columns.rows import empty

_DEFLATE, _SHUFFLE = 1, 2  # HDF5's numbers for these filters
# HDF5 is quicker on smaller chunks, and larger ones would take too much memory on every thread at once.
_LEAST_BYTES, _MOST_BYTES = 16 << 10, 4 << 20


def read_deflated(dataset: Any, ranges: list[range]) -> np.ndarray | None:
    """These rows, or None for whatever is unusual or damaged.

    The type must be stored as NumPy has it, and every chunk written: h5py may make up the bytes of one that is not.
    """
    from h5py._objects import phil
    from isal import isal_zlib

    dtype, chunks, shape, settings = dataset.dtype, dataset.chunks, dataset.shape, dataset.id.get_create_plist()
    filters = [settings.get_filter(number) for number in range(settings.get_nfilters())]
    codes = [code for code, *_ in filters]
    shuffled = codes == [_SHUFFLE, _DEFLATE] and filters[0][2] == (dtype.itemsize,)
    size = dtype.itemsize * math.prod(chunks or ())
    if not (shuffled or codes == [_DEFLATE]) or not _LEAST_BYTES <= size <= _MOST_BYTES:
        return None

    def chunk_at(corner: tuple[int, ...]) -> np.ndarray:
        with phil:  # h5py's lock. Without it here, threads corrupt HDF5's state
            skipped_filters, stored = dataset.id.read_direct_chunk(corner)
        data = (decoder := isal_zlib.decompressobj()).decompress(stored, size + 1)
        if skipped_filters or len(data) != size or not decoder.eof:
            raise ValueError
        values = np.frombuffer(data, np.uint8)
        if shuffled:
            values = np.stack(list(values.reshape(dtype.itemsize, -1)), axis=1).reshape(-1)
        return values.view(dtype).reshape(chunks)

    out, done = empty((sum(map(len, ranges)), *shape[1:]), dtype), 0
    across = [range(0, length, step) for length, step in zip(shape[1:], chunks[1:])]
    try:
        for rows in ranges:
            firsts = range(rows.start - rows.start % chunks[0], rows.stop, chunks[0])
            for first, *others in itertools.product(firsts, *across):
                low, high = max(first, rows.start), min(first + chunks[0], rows.stop)
                spans = (slice(start, start + step) for start, step in zip(others, chunks[1:]))
                place = out[done + low - rows.start : done + high - rows.start, *spans]
                place[...] = chunk_at((first, *others))[low - first : high - first, *map(slice, place.shape[1:])]
            done += len(rows)
    except Exception:  # HDF5 will read it, or say why not
        return None
    return out
