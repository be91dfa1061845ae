"""Files that hold records in a stream of bytes. A container finds the records, and knows nothing of what is in them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from feedframe.columns.rows import empty
from feedframe.errors import DataError, Location
from feedframe.io.files import File, fingerprint_files
from feedframe.io.streams import Stream
from feedframe.limits import Limit

Spans = tuple[np.ndarray, np.ndarray, int, int]  # starts, ends, bytes consumed, the first damaged record or -1


_TINY_RECORD_BYTES = 16


class Origins(NamedTuple):
    """Where each range of consecutive records came from."""

    positions: Any  # of its first record, among all
    files: Any  # its file's number
    records: Any  # the number of its first record, in the file
    shifts: Any  # offset in the file - offset in `data`


class Records:
    """Records as they are stored: record i is data[starts[i]:ends[i]]."""

    def __init__(self, container: Container, data: np.ndarray, starts: np.ndarray, ends: np.ndarray, origins: Origins):
        self._container, self.data, self.starts, self.ends, self.origins = container, data, starts, ends, origins
        self.count = len(starts)
        self.first_damaged = -1

    def for_native(self, positions: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        return self.data, self.starts, self.ends, np.arange(self.count) if positions is None else positions

    @property
    def is_guess(self) -> bool:
        """Whether these were found by searching from the middle of a file."""
        return bool(self.origins.records[0] < 0)

    @property
    def share(self) -> float:
        """Of the usual size of a piece, what to read of records like these: tiny ones take far more in offsets."""
        return min(1.0, len(self.data) / self.count / _TINY_RECORD_BYTES)

    def origin_of(self, positions: Any) -> Any:
        return np.searchsorted(self.origins.positions, positions, "right") - 1

    def locator(self, positions: np.ndarray) -> Callable[[int], Location]:
        """From a place in `positions`. It holds none of the data, and counts no lines until it is asked."""
        container, origins, starts = self._container, self.origins, self.starts[positions]

        def locate(place: int) -> Location:
            origin = np.searchsorted(origins.positions, positions[place], "right") - 1
            first, file, record, shift = (int(column[origin]) for column in origins)
            number = None if record < 0 else record + int(positions[place]) - first
            return container.location(file, number, int(starts[place]) + shift)

        return locate

    def locate(self, position: int) -> Location:
        return self.locator(np.array([position]))(0)


class Container(ABC):
    """`file` is always a number in `files`."""

    files: Sequence[File]
    limit: Limit  # on the size of a record
    can_resync = True  # if not, more is sampled from the start of each file
    footer = 0  # records at the end of each file that are not rows

    @abstractmethod
    def open(self, file: int) -> Stream:
        """The file's content, positioned at its first record."""

    @abstractmethod
    def find_records(self, file: int, data: np.ndarray, bounds: np.ndarray, final: bool) -> Spans:
        """Those of each data[bounds[i]:bounds[i + 1]]. `final`: no more bytes follow each of them."""

    def key(self, file: int) -> Any:
        """Every option that decides where the file's records start."""
        return None

    def fingerprint(self) -> str:
        return fingerprint_files(self.files)

    def resync(self, head: Records, data: np.ndarray) -> int | None:
        """Where the first record starts in bytes from the middle of the file of `head`; None if there is no telling."""
        return None

    def pending_size(self, data: np.ndarray) -> int:
        """The least size of the unfinished record that `data` starts."""
        return len(data)

    def check_end(self, file: int, records: int, last: Records | None) -> None:  # noqa: B027
        """Called when a scan reaches the file's end, with the piece that holds its last record."""

    def location(self, file: int, record: int | None, offset: int) -> Location:
        return Location(self.files[file].path, record, offset=offset)

    def scan(self, file: int, sizes: Iterator[int], stream: Stream | None = None) -> Iterator[Records]:
        """The file's records, front to back, in pieces of about `sizes` bytes."""
        stream = stream or self.open(file)
        carried, record, final, piece = np.empty(0, np.uint8), 0, False, None
        share = 1.0
        while not final:
            wanted = max(int(next(sizes) * share) or 1, len(carried))
            if stream.enterable:
                wanted = min(wanted, max(0, self.files[file].size - stream.position) + 1)
            offset = stream.position - len(carried)
            data = empty((len(carried) + wanted,), np.uint8)
            data[: len(carried)] = carried
            count = stream.read_into(data[len(carried) :])
            data, final = data[: len(carried) + count], count < wanted
            starts, ends, consumed, damaged = self.find_records(file, data, np.array([0, len(data)]), final)
            lengths = np.append(ends - starts, self.pending_size(data[consumed:]))
            if lengths[longest := int(lengths.argmax())] > self.limit.value:
                place = self.location(file, record + longest, offset + int(np.append(starts, consumed)[longest]))
                raise DataError(f"{place}: the record, of {lengths[longest]:,} bytes or more, is {self.limit.refusal}")
            if self.footer and len(starts):
                kept = max(0, len(starts) - self.footer)
                consumed, starts, ends = int(starts[kept]), starts[:kept], ends[:kept]
            if len(starts):
                piece = Records(self, data, starts, ends, Origins([0], [file], [record], [offset]))
                piece.first_damaged, share = damaged, piece.share
            carried, record = data[consumed:], record + len(starts)
            if final:
                self.check_end(file, record, piece)
            if piece and len(starts):
                yield piece
