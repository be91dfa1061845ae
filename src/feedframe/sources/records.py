"""Formats whose rows are records in a stream of bytes. A window holds them as stored, and they are decoded late."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np

from feedframe.columns.parts import Columns, offsets_of
from feedframe.columns.rows import empty, reusing_memory
from feedframe.columns.sizes import Sizes
from feedframe.digest import digest
from feedframe.errors import BadRows, DataError, describe_fault
from feedframe.expr.context import Occasion
from feedframe.io.files import describe_files, identify_files
from feedframe.io.streams import STREAM_STATE_BYTES, Stream
from feedframe.lru import Lru
from feedframe.order.blocks import BlockTable
from feedframe.order.cutting import record_blocks
from feedframe.schema import TEXT, Dense, Schema
from feedframe.sources.containers import Container, Origins, Records
from feedframe.sources.contract import BlockSource, Load, Locator, Rows, Traits
from feedframe.sources.decoders import Decoders
from feedframe.sources.index import FileIndex, Index, build_index
from feedframe.sources.reads import growing, read_tasks
from feedframe.workers import Workers

_SCAN_BYTES = 2 << 20


class Payload(ABC):
    """What each record holds."""

    schema: Schema

    @abstractmethod
    def decode(self, records: Records, positions: np.ndarray, columns: Sequence[str], all_faults: bool) -> Columns:
        """Raises BadRows: for the first bad record, or with `all_faults` for as many as it can find."""

    def key(self) -> Any:
        """Every option, besides the schema, that decides the values."""
        return None

    def outside_files(self) -> Any:
        """Any values that are not in the files' bytes, and so must join the fingerprint."""
        return None


class RecordSource(BlockSource):
    def __init__(self, name: str, container: Container, payload: Payload, skips: bool) -> None:
        """`name` is the function that users call."""
        self._name, self.container, self.payload = name, container, payload
        self.schema, self.traits = payload.schema, Traits(container.files, skips, can_skip=True)
        self._indexes: dict[int, Index] = {}  # by block size

    def __repr__(self) -> str:
        return f"{self._name}({describe_files(self.container.files)})"

    def fingerprint(self) -> str:
        files, outside = self.container.fingerprint(), self.payload.outside_files()
        return files if outside is None else digest(files, outside)

    def with_payload(self, payload: Payload) -> RecordSource:
        return RecordSource(self._name, self.container, payload, self.traits.skips_bad_rows)

    def cache_key(self) -> str | None:
        files, skips = self.container.files, self.traits.skips_bad_rows
        framings = [self.container.key(file) for file in range(len(files))]
        return identify_files(files, self._name, framings, self.payload.key(), self.schema, skips)

    def decode(self, records: Records, positions: np.ndarray, columns: Sequence[str]) -> Columns:
        # Whether a row is skipped must not depend on the columns selected.
        skips = self.traits.skips_bad_rows
        decoded = self.payload.decode(records, positions, list(self.schema) if skips else columns, skips)
        return {name: decoded[name] for name in columns}

    def stream(self, size: int, columns: Sequence[str], most_bytes: int, workers: Workers) -> Iterator[Rows]:
        sizes = growing(most_bytes // 4)  # tiny records take several times their size in offsets
        decoders, share = Decoders(size), 1.0
        for file in range(len(self.container.files)):
            first_size = int(next(sizes) * share)  # its records are likely to be as small as the last file's
            pieces = self.container.scan(file, chain([first_size], sizes), stream := self.container.open(file))
            while True:
                with workers.clock.timing("read"):
                    piece = next(pieces, None)
                if piece is None:
                    break
                decoders.check(self.container.files[file], stream.history, stream.window)
                share = piece.share if piece.count else share
                yield _RecordRows(self, piece)

    def _index_file(self, file: int, size: int, workers: Workers, advance: Callable[[Stream], None]) -> FileIndex:
        stream, piece_bytes = self.container.open(file), _SCAN_BYTES
        if self.traits.remote:  # many files are read at once, each in as large requests as the buffer allows
            piece_bytes = min(max(64 * size, _SCAN_BYTES // 2), 8 * _SCAN_BYTES)

        def spans() -> Iterator[tuple[np.ndarray, int]]:
            for piece in self.container.scan(file, growing(piece_bytes), stream):
                workers.check_open()
                if piece.first_damaged >= 0 and not self.traits.skips_bad_rows:
                    try:
                        self.decode(piece, np.array([piece.first_damaged]), [])
                    except BadRows as bad:
                        raise DataError(describe_fault(piece.locate(piece.first_damaged), bad.faults[0])) from None
                shift = piece.origins.shifts[0]
                advance(stream)
                yield piece.starts + shift, int(piece.ends[-1]) + shift

        with reusing_memory(4 * piece_bytes):
            index = FileIndex(stream.enterable, *record_blocks(spans(), size))
        if np.diff(index.offsets).max(initial=0) > (limit := self.container.limit).value + size + 2:
            raise DataError(f"{self.container.files[file]}: a stretch with no record in it is {limit.refusal}")
        return index

    def _index(self, size: int, workers: Workers) -> Index:
        container, skips = self.container, self.traits.skips_bad_rows
        if size not in self._indexes:
            self._indexes[size] = build_index(
                container.files,
                lambda file: (self._name, container.key(file), container.footer, skips, size),
                lambda file, advance: self._index_file(file, size, workers, advance),
                size,
                workers,
            )
        return self._indexes[size]

    def block_table(self, size: int, workers: Workers) -> BlockTable:
        return self._index(size, workers).table

    def reader(self, size: int, columns: Sequence[str], workers: Workers) -> Load:
        # A few numbers take what their types say, whatever the record's size, which then only stands for the work.
        types = self.schema.values() if self.traits.skips_bad_rows else [self.schema[name] for name in columns]
        scalars = all(isinstance(type_, Dense) and not type_.shape and type_.dtype not in TEXT for type_ in types)
        return _RecordReader(self, self._index(size, workers), workers, 0.5 if scalars else 1.0).load


class _RecordRows(Rows):
    def __init__(self, source: RecordSource, records: Records, share: float = 1.0) -> None:
        """A row is taken to need this `share` of its record's size."""
        self._source, self._records, self._share = source, records, share
        self.count, self.nbytes = records.count, len(records.data)

    def sizes(self) -> Sizes:
        sizes = np.subtract(self._records.ends, self._records.starts, out=np.empty(self.count, np.float32))
        return np.multiply(sizes, self._share, out=sizes)

    def take(self, positions: np.ndarray, columns: Sequence[str], occasion: Occasion) -> Columns:
        return self._source.decode(self._records, positions, columns)

    def locator(self, positions: np.ndarray) -> Locator:
        return self._records.locator(positions)


class _Stretch(NamedTuple):
    """The blocks of one file that one task reads."""

    file: int
    offsets: np.ndarray  # of its ranges, in the file
    sizes: np.ndarray
    bounds: np.ndarray  # of its blocks, in the window's bytes
    rows: slice  # in the window
    ends_file: bool


class _RecordReader:
    def __init__(self, source: RecordSource, index: Index, workers: Workers, share: float) -> None:
        self._source, self._index, self._workers, self._share = source, index, workers, share
        self._streams = Lru(index.open_streams * STREAM_STATE_BYTES)  # by file

    def load(self, blocks: np.ndarray) -> Rows:
        container, index, table = self._source.container, self._index, self._index.table
        files = np.searchsorted(index.first_blocks, blocks, "right") - 1
        bounds, positions = offsets_of(table.nbytes[blocks]), offsets_of(table.rows[blocks])
        data = empty((bounds[-1],), np.uint8)
        starts, ends = empty((2, positions[-1]), np.int64)

        def read(turn: set[int], stretches: list[_Stretch]) -> None:
            for stretch in stretches:
                if (file := stretch.file) in turn:
                    self._read(stretch, data[stretch.bounds[0] : stretch.bounds[-1]])
                    found_starts, found_ends, _, _ = container.find_records(file, data, stretch.bounds, True)
                    if len(found_starts) != stretch.rows.stop - stretch.rows.start:
                        raise container.files[file].changed()
                    starts[stretch.rows], ends[stretch.rows] = found_starts, found_ends

        with self._workers.for_io(remote=(remote := self._source.traits.remote)) as workers:
            count = 2 * workers.threads if remote else max(4, workers.threads)
            tasks = read_tasks(table, blocks, max(len(data) // count, 1 << 18))
            stretches = self._stretches(blocks, files, bounds, positions, tasks)
            for turn in index.turns(blocks, files):
                workers.map(partial(read, turn), stretches)
        records = table.first_rows[blocks] - table.first_rows[index.first_blocks[files]]
        origins = Origins(positions[:-1], files, records, index.offsets[blocks] - bounds[:-1])
        return _RecordRows(self._source, Records(container, data, starts, ends, origins), self._share)

    def _stretches(
        self, blocks: np.ndarray, files: np.ndarray, bounds: np.ndarray, positions: np.ndarray, tasks: list[slice]
    ) -> list[list[_Stretch]]:
        """Those of each task. They are found all at once, which holds the GIL far less than on each thread."""
        index, openers = self._index, {task.start for task in tasks}
        edges = sorted({*openers, *(np.flatnonzero(files[1:] != files[:-1]) + 1).tolist(), len(blocks)})
        is_apart = np.ones(len(blocks) + 1, bool)  # neighbours are read as one
        is_apart[1:-1] = blocks[1:] != blocks[:-1] + 1
        is_apart[edges] = True
        firsts = np.flatnonzero(is_apart)
        offsets, sizes = index.offsets[blocks[firsts[:-1]]], np.diff(bounds[firsts])
        found: list[list[_Stretch]] = []
        for (first, last), (low, high) in zip(pairwise(edges), pairwise(firsts.searchsorted(edges).tolist())):
            if first in openers:
                found.append([])
            file, rows = int(files[first]), slice(int(positions[first]), int(positions[last]))
            is_last = blocks[last - 1] + 1 == index.first_blocks[file + 1]
            found[-1].append(
                _Stretch(file, offsets[low:high], sizes[low:high], bounds[first : last + 1], rows, is_last)
            )
        return found

    def _read(self, stretch: _Stretch, out: np.ndarray) -> None:
        file, offsets, sizes, *_ = stretch
        if self._index.enterable[file]:
            return self._source.container.files[file].read_ranges(offsets, sizes, out)
        stream = self._streams.take(file)
        if stream is None or stream.position > offsets[0]:
            stream = self._source.container.open(file)
        for offset, piece in zip(offsets.tolist(), np.split(out, np.cumsum(sizes)[:-1])):
            stream.skip_to(offset, self._workers.check_open)
            if stream.read_into(piece) < len(piece):
                raise self._source.container.files[file].changed()
        if not stretch.ends_file:
            self._streams.keep(file, stream, STREAM_STATE_BYTES)
        else:
            stream.read(1 << 16)  # reaches the checksum at the end
