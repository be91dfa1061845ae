"""Finding the samples of tar archives, and noticing an archive whose members are not grouped into samples."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from feedframe import _native, limits
from feedframe.errors import DataError, warn
from feedframe.io import magic
from feedframe.io.files import File
from feedframe.io.streams import Stream, open_stream
from feedframe.sources.containers import Container, Records, Spans

_BLOCK = 512
_SORT = "Unpack it, and pack it again with `tar --sort=name -cf`."


def survey(records: Records, extensions: list[bytes]) -> tuple[np.ndarray, np.ndarray]:
    """For each sound sample, a hash of its key, and a bit for each of its `extensions`, to which new ones are added."""
    extensions[:], keys, members = _native.survey_tar(records.for_native(), extensions, limits.COLUMNS.value + 1)
    return keys, members


class TarFiles(Container):
    limit, can_resync = limits.RECORD_BYTES, False  # a member may itself be an archive

    def __init__(self, files: Sequence[File], skips: bool) -> None:
        self.files, self.skips = files, skips

    def open(self, file: int) -> Stream:
        stored = self.files[file]
        on_damage = b"\xff" * 17 if self.skips else None  # reads as a sample that is cut short
        head = open_stream(stored, on_damage).read(magic.HEAD_BYTES).tobytes()
        if any(head) and magic.kind_of_content(head) != "tar":
            if head[257:262] != b"ustar":  # or else it is damaged, and a name may pass for a signature
                magic.refuse_other_format(stored, head, "tar")
            if magic.is_text(head) and head != on_damage:
                raise DataError(f"{stored} is text, not a tar archive. It starts with {head[:40]!r}.")
        return open_stream(stored, on_damage)

    def find_records(self, file: int, data: np.ndarray, bounds: np.ndarray, final: bool) -> Spans:
        return _native.find_tar_samples(data, bounds, final)

    def pending_size(self, data: np.ndarray) -> int:
        return _native.pending_tar_size(data)

    def check_end(self, file: int, records: int, last: Records | None) -> None:
        if last is None:
            is_cut = not self.files[file].size
        else:
            tail = last.data[last.ends[-1] :][-_BLOCK:]
            is_cut = last.first_damaged < 0 and (not len(tail) or bool(tail.any()))
        if is_cut:
            warn(
                f"{self.files[file]} lacks the zeros that end a tar archive, so it may be cut short after its "
                f"{records:,} samples. Copy it again, or close its writer."
            )

    def scan(self, file: int, sizes: Iterator[int], stream: Stream | None = None) -> Iterator[Records]:
        extensions: list[bytes] = []
        surveyed, count, checked = [], 0, 0
        for piece in super().scan(file, sizes, stream):
            surveyed.append(survey(piece, extensions))
            if (count := count + piece.count) >= 2 * checked:  # soon, and yet in little more time than once
                self._check_grouped(file, surveyed, at_end=False)
                checked = count
            yield piece
        if surveyed:
            self._check_grouped(file, surveyed, at_end=True)

    def _check_grouped(self, file: int, surveyed: list[tuple[np.ndarray, np.ndarray]], *, at_end: bool) -> None:
        """A key may come again, as in archives that were joined, but not with the rest of its members."""
        keys, members = map(np.concatenate, zip(*surveyed))
        if (members == members[0]).all():
            return
        order = np.flatnonzero(members)
        order = order[np.argsort(keys[order], kind="stable")]
        again = np.flatnonzero(keys[order[1:]] == keys[order[:-1]])
        first, second = order[again], order[again + 1]
        if len(apart := second[members[first] & members[second] == 0]):
            problem = "has other members earlier in the archive, so its samples are not grouped"
            raise DataError(f"{self._cite(file, int(apart.min()))} {problem}. {_SORT}")
        if at_end and len(unlike := second[members[first] != members[second]]):
            problem = "came earlier with other extensions, and makes a second row"
            warn(f"{self._cite(file, int(unlike.min()))} {problem}. If it was appended to replace a member: {_SORT}")

    def _cite(self, file: int, record: int) -> str:
        for piece in super().scan(file, itertools.repeat(1 << 20)):
            if record < piece.count:
                columns, _ = _native.decode_tar(piece.for_native(np.array([record])), [], False, False)
                return f"{piece.locate(record)}: the key {columns[0][0][:200].tobytes().decode(errors='replace')!r}"
            record -= piece.count
        raise self.files[file].changed()
