"""The work that a thread does on one chunk of rows: decode it, cut it into batches, and map each."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from feedframe.columns import batches
from feedframe.columns import rows as column_rows
from feedframe.columns.parts import Columns
from feedframe.errors import DataError
from feedframe.execute.program import Chunk, Chunker, Window, join_chunks
from feedframe.feed.position import Position
from feedframe.feed.settings import Settings
from feedframe.order.shuffle import batch_generator
from feedframe.outputs.converter import Converter, Feeding, OnCaller
from feedframe.outputs.nests import bytes_in
from feedframe.schema import TEXT, Schema, item_of
from feedframe.workers import Clock, Future

_VIEW_BYTES = 128  # of an array that is a slice of another


class Mapper(NamedTuple):
    """A user's function."""

    function: Callable[..., Any]
    rng: bool = False


class Made(NamedTuple):
    batch: Any  # or an OnCaller
    rows: int
    skipped: int = 0
    first_reason: Callable[[], str] = str


_made = partial(tuple.__new__, Made)  # from all its fields, without a call into Python

# A chunk's batches. A failure comes last, after those that were made before it.
Results = deque[Made | Exception]


def _bytes_made(columns: Columns, first: batches.Batch, count: int) -> int:
    """Of a chunk that was cut into `count` batches like the first. Arrays are only sliced; the rest may have grown."""
    total = count * len(first) * _VIEW_BYTES
    for name, column in columns.items():
        total += column.nbytes if isinstance(column, np.ndarray) else max(column.nbytes, count * bytes_in(first[name]))
    return total


class BatchMaker:
    def __init__(
        self,
        program: Chunker,
        schema: Schema,
        settings: Settings,
        mappers: Sequence[Mapper | Converter],
        feeding: Feeding,
        clock: Clock,
    ) -> None:
        self._program, self._schema, self._settings = program, schema, settings
        self._shard, self._clock = feeding.shard, clock
        self._mappers: list[tuple[str, Mapper]] = []  # with the stage that each is timed as
        self.calls_user = False
        self.makes_strings = 2 * sum(item_of(type_).dtype in TEXT for type_ in schema.values()) >= len(schema)  # mostly
        for mapper in mappers:
            if isinstance(mapper, Mapper):
                self._mappers.append(("map", mapper))
                self.calls_user, feeding = True, feeding._replace(schema=None)
            else:
                self._mappers.append(("convert", Mapper(mapper.for_loop(feeding))))

    def decode(self, window: Window, positions: np.ndarray) -> Chunk[Columns]:
        def checked(columns: Columns, _: np.ndarray) -> Columns:
            batches.refuse_null_integers(columns, self._schema)
            return columns

        return self._program.chunk(window, positions, checked)

    def whole_batches(self, window: Window, positions: np.ndarray, epoch: Position, step: int) -> tuple[Results, int]:
        """The batches, and about how many bytes they took: as columns, once cut or once mapped, whichever is most."""
        size, count = self._settings.size, len(positions) // self._settings.size
        measures = [0]

        def made() -> Iterator[list[Made]]:
            try:
                chunk = self.decode(window, positions)
            except DataError:
                # Once more, batch by batch, so that the error comes at its own batch whatever the size of chunks.
                for start in range(0, len(positions), size):
                    yield self._cut(self.decode(window, positions[start : start + size]), [size])
                raise
            cut = self._cut(chunk, [size] * count)
            measures.append(_bytes_made(chunk.value, cut[0].batch, count))
            yield cut

        results = self._finish(made(), epoch, step)
        if self.calls_user:
            measures.append(sum(bytes_in(result.batch) for result in results if isinstance(result, Made)))
        return results, max(measures)

    def from_pieces(
        self, pieces: list[Future[Chunk[Columns]]], sizes: list[int], epoch: Position, step: int
    ) -> Results:
        """Batches whose rows come from several windows, or end an epoch."""

        def made() -> Iterator[list[Made]]:
            chunks = [piece.result() for piece in pieces]
            yield self._cut(join_chunks(chunks) if chunks else Chunk(self._zeros(0), 0), sizes)

        return self._finish(made(), epoch, step)

    def _zeros(self, rows: int) -> Columns:
        return {name: column_rows.zeros(type_, rows) for name, type_ in self._schema.items()}

    def _cut(self, chunk: Chunk[Columns], sizes: list[int]) -> list[Made]:
        settings = self._settings
        with self._clock.timing("cut"):
            rows, lost = sizes, [0] * len(sizes)
            reasons: list[Callable[[], str]] = [str] * len(sizes)
            if chunk.skipped:
                firsts = np.searchsorted(chunk.skipped.slots, list(accumulate(sizes, initial=0)))
                lost = np.diff(firsts).tolist()
                reasons = [chunk.skipped.reasons[first] if count else str for first, count in zip(firsts, lost)]
                rows = [size - count for size, count in zip(sizes, lost)]
            columns, lengths = chunk.value, rows
            if settings.last == "fill":
                columns, lengths = self._fill(chunk, len(sizes)), [settings.size] * len(sizes)
            bounds = list(accumulate(lengths, initial=0))
            made = batches.cut(
                columns,
                self._schema,
                bounds,
                settings.pad,
                pad_side=settings.pad_side,
                pad_multiple=settings.pad_multiple,
            )
            return list(map(_made, zip(made, rows, lost, reasons)))

    def _fill(self, chunk: Chunk[Columns], count: int) -> Columns:
        """With filler in the slots of skipped rows and after the last row, and the column that tells them apart."""
        valid = np.ones(count * self._settings.size, bool)
        if chunk.rows == len(valid):
            return {**chunk.value, "valid": valid}
        skipped = chunk.skipped.slots if chunk.skipped else np.empty(0, np.int64)
        valid[skipped] = valid[chunk.rows + len(skipped) :] = False
        extended = {name: column_rows.concat([chunk.value[name], zero]) for name, zero in self._zeros(1).items()}
        taken = column_rows.take(extended, np.where(valid, np.cumsum(valid) - 1, chunk.rows))
        return {**{name: taken[name] for name in self._schema}, "valid": valid}

    def _finish(self, made: Iterator[list[Made]], epoch: Position, step: int) -> Results:
        results: Results = deque()
        try:
            for items in made:
                if not self._mappers:
                    results += items
                    continue
                for batch, *rest in items:
                    results.append(_made((self._map(batch, epoch, step + len(results)), *rest)))
        except Exception as error:
            results.append(error)
        return results

    def _map(self, batch: Any, position: Position, step: int, first: int = 0) -> Any:
        for number, (stage, mapper) in enumerate(self._mappers[first:], first):
            if isinstance(batch, OnCaller):  # and so must all that comes after it
                return batch._replace(finish=partial(self._map_later, batch, position, step, number))
            with self._clock.timing(stage):
                if mapper.rng:
                    earlier = sum(other.rng for _, other in self._mappers[:number])
                    generator = batch_generator(self._settings.seed, position.epoch, self._shard, step, earlier)
                    batch = mapper.function(batch, generator)
                else:
                    batch = mapper.function(batch)
        return batch

    def _map_later(self, batch: OnCaller, position: Position, step: int, first: int) -> Any:
        return self._map(batch.finish(), position, step, first)
