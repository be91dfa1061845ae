"""The sampled fields of CSV files."""

from __future__ import annotations

import re

import numpy as np
import pyarrow as pa

from feedframe.columns import casting
from feedframe.columns.decoded import parts_of
from feedframe.columns.parts import offsets_of
from feedframe.errors import DataError, Fault, Location, describe_fault
from feedframe.formats.csv.container import CsvFiles
from feedframe.formats.csv.payload import CsvFields
from feedframe.schema import Dense
from feedframe.sources.containers import Records
from feedframe.sources.sampling import sample_records


class Sample:
    """The sampled fields of every column, as bytes."""

    def __init__(self, files: CsvFiles, names: list[str], skips: bool) -> None:
        self._pieces: list[tuple[Records, np.ndarray]] = []
        self.empty_row: Location | None = None
        fields = CsvFields(files, dict.fromkeys(names, Dense("bytes")), {}, ())
        arrays: list[list[pa.Array]] = [[] for _ in names]
        for rows in sample_records(files):
            positions = np.arange(rows.count)
            decoded, faults = fields.decode_fields(rows, positions, names, True, skips)
            if faults:
                if rows.is_guess:
                    continue
                if not skips:
                    raise DataError(describe_fault(rows.locate(faults[0].row), faults[0]))
                positions = np.delete(positions, [fault.row for fault in faults])
                decoded, _ = fields.decode_fields(rows, positions, names, True, skips)
            self.empty_row = self.empty_row or _find_empty_row(files, rows)
            self._pieces.append((rows, positions))
            for pieces, column in zip(arrays, decoded):
                pieces.append(casting.flat_arrow(parts_of(column, "bytes")))
        self.columns = {
            name: pa.concat_arrays(a or [pa.array([], pa.large_binary())]) for name, a in zip(names, arrays)
        }
        self._firsts = offsets_of([len(positions) for _, positions in self._pieces])

    def error(self, row: int, name: str, message: str) -> DataError:
        piece = int(np.searchsorted(self._firsts, row, "right")) - 1
        rows, positions = self._pieces[piece]
        return DataError(describe_fault(rows.locate(positions[row - self._firsts[piece]]), Fault(row, message, name)))


def _find_empty_row(files: CsvFiles, rows: Records) -> Location | None:
    """A line of nothing but delimiters, which the scan has passed over."""
    file, gaps = rows.origins.files[0], np.append(rows.starts[1:], len(rows.data)) - rows.ends
    line = re.compile(rb"[\r\n]( *%b)+ *(?=[\r\n])" % re.escape(bytes([files.layouts[file].dialect.delimiter])))
    for row in np.flatnonzero(gaps > 2)[-1000:]:
        if found := line.search(rows.data.data, rows.ends[row], rows.ends[row] + min(gaps[row], 1 << 16)):
            return files.location(file, None, rows.origins.shifts[0] + found.start() + 1)
    return None
