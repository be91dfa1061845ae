"""Formats whose rows are records in a stream of bytes. A window holds them as stored, and they are decoded late."""

from __future__ import annotations

import itertools
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from feedframe.arguments import skips_bad_rows
from feedframe.columns.parts import Columns, offsets_of
from feedframe.columns.rows import empty, reusing_memory
from feedframe.errors import BadRows, DataError, Location, describe_fault
from feedframe.io.files import File, describe_files, fingerprint_files, identify_files
from feedframe.io.streams import Stream
from feedframe.limits import Limit
from feedframe.order.blocks import BlockTable
from feedframe.order.cutting import record_blocks
from feedframe.sources.contract import BlockSource, Load, Rows, Traits
from feedframe.sources.index import FileIndex, Index, build_index
from feedframe.sources.reads import growing, read_tasks
from feedframe.workers import Workers

Spans = tuple[np.ndarray, np.ndarray, int, int]  # starts, ends, bytes consumed, the first damaged record or -1

_SCAN_BYTES = 2 << 20


class Origins(NamedTuple):
    """Where each run of a window's records came from."""

    positions: Any  # of its first record, in the window
    files: Any  # its file's number
    records: Any  # the number of its first record, in the file
    shifts: Any  # offset in the file - offset in the window


class RecordRows(Rows):
    def __init__(self, source: RecordSource, data: np.ndarray, starts: np.ndarray, ends: np.ndarray, origins: Origins):
        self._source, self.data, self.starts, self.ends, self.origins = source, data, starts, ends, origins
        self.count, self.nbytes = len(starts), len(data)
        self.first_damaged = -1

    def records(self, positions: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """As the native decoders take them."""
        return self.data, self.starts, self.ends, np.arange(self.count) if positions is None else positions

    @property
    def is_guess(self) -> bool:
        """Whether these were found by searching from the middle of a file."""
        return bool(self.origins.records[0] < 0)

    def runs_of(self, positions: Any) -> Any:
        return np.searchsorted(self.origins.positions, positions, "right") - 1

    def take(self, positions: np.ndarray, columns: Sequence[str]) -> Columns:
        # Whether a row is skipped must not depend on the columns selected.
        decoded = self._source.decode(
            self, positions, list(self._source.schema) if self._source.traits.skips_bad_rows else columns
        )
        return {name: decoded[name] for name in columns}

    def locate(self, position: int) -> Location:
        first, file, record, shift = (int(column[self.runs_of(position)]) for column in self.origins)
        number = None if record < 0 else record + int(position) - first
        return self._source.location(file, number, int(self.starts[position]) + shift)


class RecordSource(BlockSource):
    """A subclass says how to open a file, find its records and decode them."""

    name: str  # the function that users call
    limit: Limit  # on the size of a record
    footer = 0  # records at the end of each file that are not rows

    def __init__(self, files: Sequence[File], on_error: str) -> None:
        self.files, self.traits = files, Traits(files, skips_bad_rows(on_error))
        self._indexes: dict[int, Index] = {}

    @abstractmethod
    def open(self, file: int) -> Stream:
        """The file's content, positioned at its first record."""

    @abstractmethod
    def split(self, file: int, data: np.ndarray, bounds: np.ndarray, final: bool) -> Spans:
        """The records of each data[bounds[i]:bounds[i + 1]]. `final`: no more bytes follow each of them."""

    @abstractmethod
    def decode(self, rows: RecordRows, positions: np.ndarray, columns: Sequence[str]) -> Columns: ...

    @abstractmethod
    def framing(self, file: int) -> Any:
        """Every option that decides where the file's records start."""

    @abstractmethod
    def decoding(self) -> Any:
        """Every option, besides the schema, that decides the values."""

    def pending_size(self, data: np.ndarray) -> int:
        """The least size of the unfinished record that `data` starts."""
        return len(data)

    def check_end(self, file: int, records: int, last: RecordRows | None) -> None:
        """Called when a scan reaches the file's end, with the piece that holds its last record."""

    def location(self, file: int, record: int | None, offset: int) -> Location:
        return Location(self.files[file].path, record, offset=offset)

    def __repr__(self) -> str:
        return f"{self.name}({describe_files(self.files)})"

    def fingerprint(self) -> str:
        return fingerprint_files(self.files)

    def cache_key(self) -> str | None:
        framings = [self.framing(file) for file in range(len(self.files))]
        return identify_files(self.files, self.name, framings, self.decoding(), self.schema, self.traits.skips_bad_rows)

    def scan(self, file: int, sizes: Iterator[int], stream: Stream | None = None) -> Iterator[RecordRows]:
        """The file's records, front to back, in pieces of about `sizes` bytes."""
        stream = stream or self.open(file)
        carried, record, final, rows = np.empty(0, np.uint8), 0, False, None
        while not final:
            wanted = max(next(sizes), len(carried))
            if stream.enterable:
                wanted = min(wanted, max(0, self.files[file].size - stream.position) + 1)
            offset = stream.position - len(carried)
            data = empty((len(carried) + wanted,), np.uint8)
            data[: len(carried)] = carried
            count = stream.read_into(data[len(carried) :])
            data, final = data[: len(carried) + count], count < wanted
            starts, ends, consumed, damaged = self.split(file, data, np.array([0, len(data)]), final)
            lengths = np.append(ends - starts, self.pending_size(data[consumed:]))
            if lengths[longest := int(lengths.argmax())] > self.limit.value:
                place = self.location(file, record + longest, offset + int(np.append(starts, consumed)[longest]))
                raise DataError(f"{place}: the record, of {lengths[longest]:,} bytes or more, is {self.limit.refusal}")
            if self.footer and len(starts):
                kept = max(0, len(starts) - self.footer)
                consumed, starts, ends = int(starts[kept]), starts[:kept], ends[:kept]
            if len(starts):
                rows = RecordRows(self, data, starts, ends, Origins([0], [file], [record], [offset]))
                rows.first_damaged = damaged
            carried, record = data[consumed:], record + len(starts)
            if final:
                self.check_end(file, record, rows)
            if rows and len(starts):
                yield rows

    def stream(self, size: int, columns: Sequence[str], most_bytes: int, workers: Workers) -> Iterator[Rows]:
        sizes = growing(most_bytes // 4)  # tiny records take several times their size in offsets
        for file in range(len(self.files)):
            pieces = self.scan(file, sizes)
            while True:
                with workers.clock.timing("read"):
                    rows = next(pieces, None)
                if rows is None:
                    break
                yield rows

    def _index_file(self, file: int, size: int, workers: Workers, advance: Callable[[int], None]) -> FileIndex:
        stream, piece_bytes = self.open(file), _SCAN_BYTES * (8 if self.traits.remote else 1)

        def spans() -> Iterator[tuple[np.ndarray, int]]:
            for rows in self.scan(file, itertools.repeat(piece_bytes), stream):
                workers.check_open()
                if rows.first_damaged >= 0 and not self.traits.skips_bad_rows:
                    try:
                        rows.take(np.array([rows.first_damaged]), [])
                    except BadRows as bad:
                        raise DataError(describe_fault(rows.locate(rows.first_damaged), bad.faults[0])) from None
                shift = rows.origins.shifts[0]
                advance(stream.stored_position)
                yield rows.starts + shift, int(rows.ends[-1]) + shift

        with reusing_memory(4 * piece_bytes):
            index = FileIndex(stream.enterable, *record_blocks(spans(), size))
        if np.diff(index.offsets).max(initial=0) > self.limit.value + size + 2:
            raise DataError(f"{self.files[file]}: a stretch with no record in it is {self.limit.refusal}")
        return index

    def _index(self, size: int, workers: Workers) -> Index:
        if size not in self._indexes:
            self._indexes[size] = build_index(
                self.files,
                lambda file: (self.name, self.framing(file), self.footer, self.traits.skips_bad_rows, size),
                lambda file, advance: self._index_file(file, size, workers, advance),
                workers,
            )
        return self._indexes[size]

    def block_table(self, size: int, workers: Workers) -> BlockTable:
        return self._index(size, workers).table

    def reader(self, size: int, columns: Sequence[str], workers: Workers) -> Load:
        return _RecordReader(self, self._index(size, workers), workers).load


class _RecordReader:
    def __init__(self, source: RecordSource, index: Index, workers: Workers) -> None:
        self._source, self._index, self._workers = source, index, workers
        self._streams: dict[int, Stream] = {}  # by file, the least recently used first

    def load(self, blocks: np.ndarray) -> Rows:
        source, index, table = self._source, self._index, self._index.table
        files = np.searchsorted(index.first_blocks, blocks, "right") - 1
        bounds, positions = offsets_of(table.nbytes[blocks]), offsets_of(table.rows[blocks])
        data = empty((bounds[-1],), np.uint8)
        starts, ends = empty((2, positions[-1]), np.int64)

        def read(task: slice) -> None:
            edges = [task.start, *(task.start + 1 + np.flatnonzero(np.diff(files[task]))).tolist(), task.stop]
            for first, last in itertools.pairwise(edges):
                file, rows = int(files[first]), slice(positions[first], positions[last])
                self._read(file, blocks[first:last], data[bounds[first] : bounds[last]])
                found_starts, found_ends, _, _ = source.split(file, data, bounds[first : last + 1], True)
                if len(found_starts) != rows.stop - rows.start:
                    raise source.files[file].changed()
                starts[rows], ends[rows] = found_starts, found_ends

        with self._workers.for_io(remote=source.traits.remote) as workers:
            workers.map(read, read_tasks(table, blocks, max(len(data) // (2 * workers.threads), 1 << 18)))
        for file in list(self._streams)[: -2 * table.lanes]:
            del self._streams[file]
        records = table.first_rows[blocks] - table.first_rows[index.first_blocks[files]]
        origins = Origins(positions[:-1], files, records, index.offsets[blocks] - bounds[:-1])
        return RecordRows(source, data, starts, ends, origins)

    def _read(self, file: int, blocks: np.ndarray, out: np.ndarray) -> None:
        offsets, sizes = self._index.offsets[blocks], self._index.table.nbytes[blocks]
        firsts = np.flatnonzero(np.diff(blocks, prepend=-2) != 1)  # neighbours are read as one
        offsets, sizes = offsets[firsts], np.add.reduceat(sizes, firsts)
        if self._index.enterable[file]:
            return self._source.files[file].read_ranges(offsets, sizes, out)
        stream = self._streams.pop(file, None)
        if stream is None or stream.position > offsets[0]:
            stream = self._source.open(file)
        for offset, piece in zip(offsets.tolist(), np.split(out, np.cumsum(sizes)[:-1])):
            stream.skip_to(offset, self._workers.check_open)
            if stream.read_into(piece) < len(piece):
                raise self._source.files[file].changed()
        if blocks[-1] + 1 < self._index.first_blocks[file + 1]:
            self._streams[file] = stream
        else:
            stream.read(1 << 16)  # reaches the checksum at the end
