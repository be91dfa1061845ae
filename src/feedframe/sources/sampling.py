"""The records that a schema is inferred from: all of small data, and a spread sample of large data.

The sample depends on the files alone, and never on the cache.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from feedframe.io.files import any_remote, spread_sample
from feedframe.sources.containers import Container, Origins, Records
from feedframe.sources.reads import growing

_SMALL_BYTES = 16 << 20  # as stored
_MOST_INFLATED_BYTES = 256 << 20
_FILES = 16
_PLACES = 32
_PLACE_BYTES = 1 << 18


def _is_small(container: Container) -> bool:
    sizes = [file.size for file in container.files if file.size]
    return sum(sizes) <= _SMALL_BYTES and (not any_remote(container.files) or len(sizes) <= 64)


def is_whole_sample(container: Container, sampled_bytes: int) -> bool:
    """Whether a sample whose pieces came to that much data held every record."""
    return _is_small(container) and sampled_bytes <= _MOST_INFLATED_BYTES


def sample_records(container: Container) -> Iterator[Records]:
    """Pieces from the middle of a file are a guess: their record numbers are unknown, and start at -1."""
    files = [number for number, file in enumerate(container.files) if file.size]
    if _is_small(container):
        total = 0
        for rows in itertools.chain.from_iterable(container.scan(file, growing(1 << 20)) for file in files):
            yield rows
            if (total := total + len(rows.data)) > _MOST_INFLATED_BYTES:
                return
        return
    chosen = [files[number] for number in spread_sample(len(files), _FILES)]
    places = _PLACES // len(chosen)
    for file in chosen:
        stream = container.open(file)
        is_probed = stream.enterable and container.can_resync
        head_bytes = _PLACE_BYTES * (1 if is_probed else places)
        count = 0
        for head in container.scan(file, itertools.repeat(head_bytes), stream):
            yield head
            if (count := count + head.count) >= 16:  # of large records, too, it takes several to see what varies
                break
        size, read = container.files[file].size, stream.position
        if count and is_probed and size > read:
            offsets = {max(read, (size - _PLACE_BYTES) * place // (places - 1)) for place in range(1, places)}
            yield from filter(None, (_probe(container, file, offset, head) for offset in sorted(offsets)))


def _probe(container: Container, file: int, offset: int, head: Records) -> Records | None:
    data = container.files[file].read(offset, _PLACE_BYTES)
    if (start := container.resync(head, data)) is None:
        return None
    at_end = offset + len(data) == container.files[file].size
    starts, ends, _, _ = container.find_records(file, data, np.array([start, len(data)]), at_end)
    if (count := len(starts) - container.footer) <= 0:
        return None
    return Records(container, data, starts[:count], ends[:count], Origins([0], [file], [-1], [offset]))
