"""The sampled fields of CSV files."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa

from feedframe import _native
from feedframe.columns import casting
from feedframe.columns.decoded import parts_of
from feedframe.columns.parts import offsets_of, text_buffers
from feedframe.columns.rows import concat, take_column
from feedframe.errors import DataError, Fault, Location, describe_fault
from feedframe.formats.csv.container import CsvFiles
from feedframe.formats.csv.payload import CsvFields
from feedframe.io.files import spread_sample
from feedframe.schema import Dense
from feedframe.sources.containers import Records
from feedframe.sources.sampling import sample_records

_WHOLE_BYTES = 20 << 20  # of fields, that are kept before the rest is thinned
_SLICE_FIELDS = 1 << 18  # decoded at a time
_SPREAD_ROWS = 64  # kept of a thinned slice, besides those that show something new
_LONGEST = 63  # fields any longer are told apart by their class alone


class Sample:
    """The sampled fields of every column, as bytes. Small files that decode to a lot are thinned."""

    def __init__(self, files: CsvFiles, names: list[str], skips: bool) -> None:
        self._places: list[Callable[[int], Location]] = []  # for each slice
        self._spelling = files.options.spelling()
        self.empty_row: Location | None = None
        self._seen = np.zeros((len(names), 8 * (_LONGEST + 1)), bool)  # by column, then class and length
        fields = CsvFields(files, dict.fromkeys(names, Dense("bytes")), {}, ())
        arrays: list[list[pa.Array]] = [[] for _ in names]
        counts, held = [], 0
        for rows in sample_records(files):
            for number, (columns, positions) in enumerate(_decode(fields, rows, skips)):
                if held > _WHOLE_BYTES:
                    kept = self._telling_rows(columns, len(positions))
                    columns, positions = [take_column(column, kept) for column in columns], positions[kept]
                held += sum(column.nbytes for column in columns) + 16 * len(positions)
                self._places.append(rows.locator(positions))
                counts.append(len(positions))
                for pieces, column in zip(arrays, columns):
                    pieces.append(column)
                if not number and not self.empty_row:
                    self.empty_row = _find_empty_row(files, rows)
        self.columns = {name: concat(arrays.pop(0) or [pa.array([], pa.large_binary())]) for name in names}
        self._firsts = offsets_of(counts)

    def _telling_rows(self, columns: list[pa.Array], rows: int) -> np.ndarray:
        """Some from all over, and each that is the first with a field of its class and length."""
        kept = [np.array(spread_sample(rows, _SPREAD_ROWS), np.int64)]
        for column, seen in zip(columns, self._seen):
            text, offsets = text_buffers(column)
            classes = _native.classify_fields(text, offsets, self._spelling).astype(np.int64)
            looks = classes * (_LONGEST + 1) + np.minimum(np.diff(offsets), _LONGEST)
            if len(new := np.flatnonzero(~seen[looks])):
                kept.append(new[np.unique(looks[new], return_index=True)[1]])
                seen[looks] = True
        return np.unique(np.concatenate(kept))

    def describe(self, row: int, name: str, message: str) -> str:
        piece = int(np.searchsorted(self._firsts, row, "right")) - 1
        return describe_fault(self._places[piece](row - self._firsts[piece]), Fault(row, message, name))


def _decode(fields: CsvFields, rows: Records, skips: bool) -> Iterator[tuple[list[pa.Array], np.ndarray]]:
    """The sound rows, a slice at a time. A guess that goes wrong anywhere gives none."""
    names = list(fields.schema)
    step = rows.count if rows.is_guess else max(256, _SLICE_FIELDS // max(1, len(names)))
    for start in range(0, rows.count, step):
        positions = np.arange(start, min(rows.count, start + step))
        decoded, faults = fields.decode_fields(rows, positions, names, True, skips)
        if faults:
            if rows.is_guess:
                return
            if not skips:
                raise DataError(describe_fault(rows.locate(start + faults[0].row), faults[0]))
            positions = np.delete(positions, [fault.row for fault in faults])
            decoded, _ = fields.decode_fields(rows, positions, names, True, skips)
        yield [casting.flat_arrow(parts_of(column, "bytes")) for column in decoded], positions


def _find_empty_row(files: CsvFiles, rows: Records) -> Location | None:
    """A line of nothing but delimiters, which the scan has passed over."""
    file, gaps = rows.origins.files[0], np.append(rows.starts[1:], len(rows.data)) - rows.ends
    if not files.layouts[file].dialect.repeat:
        return None
    line = re.compile(rb"[\r\n]( *%b)+ *(?=[\r\n])" % re.escape(bytes([files.layouts[file].dialect.delimiter])))
    for row in np.flatnonzero(gaps > 2)[-1000:]:
        if found := line.search(rows.data.data, rows.ends[row], rows.ends[row] + min(gaps[row], 1 << 16)):
            return files.location(file, None, rows.origins.shifts[0] + found.start() + 1)
    return None
