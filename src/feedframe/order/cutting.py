"""How each kind of storage is cut into blocks of about `size` bytes, and what those weigh."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from feedframe.order.blocks import MOST_LANES, ROW_OVERHEAD, BlockTable, join_blocks

_PARQUET_VALUE_BYTES = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4}  # the rest take 8, text for its offset
_PARQUET_PAGE_BYTES = 1 << 20  # what a reader that is part way through a row group holds of each column


def even_blocks(rows: int, row_bytes: float, size: int, *, multiple: int = 1) -> BlockTable:
    """Blocks of about `size` bytes over rows of equal size. `multiple` is the rows that must be read together."""
    step = max(1, int(size // (row_bytes + ROW_OVERHEAD)) // multiple) * multiple
    counts = np.minimum(step, rows - np.arange(0, rows, step))
    return BlockTable(counts, np.ceil(counts * row_bytes))


def as_one_run(table: BlockTable, lanes: int = MOST_LANES) -> BlockTable:
    """The same blocks, in a stream that can only be read from its start."""
    return BlockTable(table.rows, table.nbytes, np.arange(len(table)) > 0, lanes=lanes)


def record_blocks(pieces: Iterable[tuple[np.ndarray, int]], size: int) -> tuple[np.ndarray, np.ndarray]:
    """A block is the records that start within one multiple of `size`. Each piece is (starts, the last end).

    Gives the blocks' offsets, (blocks + 1,), and their rows.
    """
    offsets, first_records = [], []
    records, last_range, end = 0, -1, 0
    for starts, end in pieces:  # noqa: B007
        firsts = np.flatnonzero(np.diff(starts // size, prepend=last_range))
        offsets.append(starts[firsts])
        first_records.append(firsts + records)
        records, last_range = records + len(starts), starts[-1] // size
    return np.concatenate([*offsets, [end]]), np.diff(np.concatenate([*first_records, [records]]))


def decoder_bytes(history: int) -> int:
    """What a decoder of zstd, bzip2 or xz takes, with its input. gzip has no `history`, and is not counted."""
    return history + (1 << 20) if history else 0


def decoder_room(size: int) -> int:
    """What the decoders of a wave may take: half a window, and a third of what Bounded allows beside the buffer."""
    return 512 * size + (32 << 20)


def compressed_lanes(history: int, size: int) -> int:
    """`history` is the most that the decoder of any file keeps: its window, or less if the file does not fill that."""
    return max(1, min(MOST_LANES, decoder_room(size) // max(1, decoder_bytes(history))))


def chunked_blocks(rows: int, row_bytes: int, chunk_rows: Sequence[int], size: int) -> BlockTable:
    """Whole chunks, so that each is inflated once. `chunk_rows` has an item for each array."""
    common, largest = math.lcm(*chunk_rows), max(chunk_rows, default=1)
    return even_blocks(rows, row_bytes, size, multiple=common if common <= 4 * largest else largest)


def lazy_are_loaded(nbytes: Sequence[int], lazy: bool | None) -> list[bool]:
    """Which of a frame's lazy arrays are loaded at once: all, if they are small, and otherwise the slight ones."""
    if lazy is False or (lazy is None and sum(nbytes) <= 256 << 20):
        return [True] * len(nbytes)
    room = min(16 << 20, sum(nbytes) // 16)
    return [sum(other for other in nbytes if other <= size) <= room for size in nbytes]


def lazy_blocks(rows: int, arrays: Sequence[tuple[int, int]], size: int) -> BlockTable:
    """Arrays, as (rows in a chunk, bytes in a row), whose chunks need not line up.

    A block is the least that wastes no more than a tenth of what is read, or failing that the one that wastes least.
    It may take a 32nd of a window, or twice the chunks that one row lies in. One that Bounded has no room for, over a
    quarter of the buffer and 12 MiB, is cut into equal parts, each of which decodes its chunks again.
    """
    row_bytes = sum(nbytes for _, nbytes in arrays)
    most = max(32 * size, 2 * sum(chunk * nbytes for chunk, nbytes in arrays)) // row_bytes
    units = {chunk for chunk, _ in arrays} | {math.lcm(*(chunk for chunk, _ in arrays))}
    least = [max(1, size // (row_bytes + ROW_OVERHEAD) // unit) * unit for unit in units]
    steps = {step << doublings for step in least for doublings in range(most.bit_length()) if step << doublings <= most}

    def waste(step: int) -> int:
        wasted = sum(nbytes * (chunk - math.gcd(step, chunk)) for chunk, nbytes in arrays)
        return max(100, 1000 * wasted // (step * row_bytes))  # in thousandths

    step = min(rows, min(sorted(steps), key=waste))
    parts = min(step, -(-step * (row_bytes + ROW_OVERHEAD) // (640 * size + (12 << 20))))
    firsts = np.add.outer(np.arange(0, rows, step), np.arange(parts) * step // parts).ravel()
    counts = np.diff(firsts[firsts < rows], append=rows)
    return BlockTable(counts, counts * row_bytes)


def parquet_column_bytes(physical_type: str, values: int, stored_bytes: int, extremes_bytes: int) -> int:
    """A column of a row group, decoded. `extremes_bytes` is the length of its least and greatest values together."""
    size = values * _PARQUET_VALUE_BYTES.get(physical_type, 8)
    if not physical_type.endswith("BYTE_ARRAY"):
        return size
    # With a dictionary, text is far larger in memory than stored. The extremes hint at how large.
    return size + max(stored_bytes, values * (extremes_bytes // 2))


def parquet_blocks(groups: Iterable[tuple[int, int]], columns: int, size: int) -> BlockTable:
    """A row group, as (rows, bytes), is one block, unless it would take over half a window. Then it is a run."""
    tables = []
    for rows, nbytes in groups:
        if rows and (whole := BlockTable([min(rows, 2**31 - 1)], [nbytes])).total_weight <= 512 * size:
            tables.append(whole)
        elif rows:
            lanes = min(MOST_LANES, max(2, 512 * size // min(nbytes + 1, _PARQUET_PAGE_BYTES * columns)))
            tables.append(as_one_run(even_blocks(rows, nbytes / rows, 8 * size), lanes))
    return join_blocks(tables)


def _measured_blocks(sizes: Iterable[np.ndarray], size: int) -> tuple[np.ndarray, np.ndarray]:
    """Their rows and bytes, from the bytes of each row."""

    def as_records() -> Iterator[tuple[np.ndarray, int]]:
        end = 0
        for some in sizes:
            ends = end + np.cumsum(weights := some + ROW_OVERHEAD)
            yield ends - weights, (end := int(ends[-1]))

    offsets, rows = record_blocks(as_records(), size)
    return rows, np.diff(offsets) - ROW_OVERHEAD * rows


def arrow_blocks(
    batches: Iterable[tuple[int, int, bool]],
    buffers: int,
    size: int,
    measure: Callable[[int], Iterable[np.ndarray]],
    *,
    varies: bool,
    shares: bool,
) -> BlockTable:
    """Record batches, as (rows, bytes, whether compressed), cut and joined. `measure` gives the bytes of one's rows.

    That costs reads. So it is done only for a large batch whose rows may differ (`varies`), and where they may take
    far more than is stated, because they point to the same values (`shares`).
    """
    step = size * min(8, max(1, buffers // 2))  # each buffer of a block is a read, and in a store a request
    cuts: list[tuple[Any, Any]] = []
    for number, (rows, nbytes, is_compressed) in enumerate(batches):
        weight = nbytes + ROW_OVERHEAD * rows
        if shares or (varies and not is_compressed and weight > 64 * size):
            # Any part of a compressed batch costs as much as all of it.
            cuts.append(_measured_blocks(measure(number), max(step, 2 * weight * is_compressed)))
        elif is_compressed or weight <= step:
            cuts.append(([rows], [nbytes]))
        else:
            cuts.append(((even := even_blocks(rows, nbytes / rows, step)).rows, even.nbytes))
    table = BlockTable(*map(np.concatenate, zip(*cuts)))
    firsts = np.flatnonzero(np.diff((np.cumsum(table.weights()) - table.weights()) // step, prepend=-1))
    return BlockTable(np.add.reduceat(table.rows, firsts), np.add.reduceat(table.nbytes, firsts))
