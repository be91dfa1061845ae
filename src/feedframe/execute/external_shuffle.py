"""A uniform shuffle of more rows than fit in memory.

Each row goes to a random pile on disk. A pile that is still too large is dealt again, and each is then permuted whole.
"""

from __future__ import annotations

import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from feedframe.columns.arrow import arrow_schema, from_arrow, record_batch
from feedframe.columns.parts import Columns, offsets_of
from feedframe.columns.rows import take
from feedframe.digest import digest
from feedframe.execute import passes
from feedframe.order.blocks import BlockTable
from feedframe.plan import Plan
from feedframe.schema import Schema
from feedframe.sources.decoded import DecodedSource, Read

_MOST_PILES = 64  # open at once


class _Pile(NamedTuple):
    path: Path
    rows: int
    nbytes: int

    def batches(self) -> Iterator[pa.RecordBatch]:
        with pa.OSFile(str(self.path)) as file:
            yield from pa.ipc.open_stream(file)


def _deal(
    batches: Iterable[pa.RecordBatch],
    schema: pa.Schema,
    count: int,
    folder: Path,
    random: np.random.Generator,
    most_bytes: int,
) -> Iterator[_Pile]:
    paths, rows = [folder / uuid.uuid4().hex for _ in range(count)], np.zeros(count, np.int64)
    with ExitStack() as stack:
        writers = [
            stack.enter_context(pa.ipc.new_stream(stack.enter_context(pa.OSFile(str(p), "w")), schema)) for p in paths
        ]
        for batch in batches:
            piles = random.integers(0, count, len(batch), np.uint8)
            batch, sizes = batch.take(np.argsort(piles, kind="stable")), np.bincount(piles, minlength=count)
            for writer, start, size in zip(writers, offsets_of(sizes), sizes):
                if size:
                    writer.write_batch(batch.slice(start, size))
            rows += sizes
    for path, size in zip(paths, rows.tolist()):
        pile = _Pile(path, size, path.stat().st_size)
        if pile.nbytes > most_bytes and size > 1:
            yield from _deal(
                pile.batches(), schema, min(_MOST_PILES, 2 * pile.nbytes // most_bytes), folder, random, most_bytes
            )
            path.unlink()
        elif size:
            yield pile


class _Piles(DecodedSource):
    def __init__(self, schema: Schema, piles: list[_Pile], seed: int) -> None:
        self.schema, self._piles, self._seed = schema, piles, seed
        self._first_rows = offsets_of([pile.rows for pile in piles])

    def fingerprint(self) -> str:
        return digest(self._seed, self._first_rows)

    def open(self, size: int) -> Read:
        return lambda blocks, columns: self.as_pieces(self._read(blocks, columns))

    def find_blocks(self, size: int) -> BlockTable:
        return BlockTable([pile.rows for pile in self._piles], [pile.nbytes for pile in self._piles])

    def _read(self, blocks: Sequence[range], columns: Sequence[str]) -> Columns:
        numbers = np.searchsorted(self._first_rows, [block.start for block in blocks]).tolist()
        table = pa.Table.from_batches([batch for number in numbers for batch in self._piles[number].batches()])
        orders = [np.random.default_rng([self._seed, n]).permutation(len(block)) for n, block in zip(numbers, blocks)]
        order = np.concatenate([order + block.start - blocks[0].start for order, block in zip(orders, blocks)])
        return take({name: from_arrow(table[name], self.schema[name]) for name in columns}, order)


def shuffled(plan: Plan, folder: Path, seed: int, buffer: int) -> Plan:
    """The same rows, read in order from files in `folder`."""
    schema = arrow_schema(plan.schema)
    batches = passes.scan(plan, schema.names, lambda columns, _: record_batch(columns, schema), title="Shuffling")
    piles = list(_deal(batches, schema, _MOST_PILES, folder, np.random.default_rng(seed), buffer // 5))
    return Plan.of(_Piles(plan.schema, piles, seed))
