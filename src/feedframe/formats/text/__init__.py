"""Text files, a row for each line."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from feedframe import _native
from feedframe.arguments import OnError, skips_bad_rows
from feedframe.columns import casting
from feedframe.columns.parts import Columns, text_array
from feedframe.errors import BadRows, Fault, Location, warn
from feedframe.formats.text.files import COMPRESSED, TextFiles, find_text_files, not_utf8
from feedframe.frame import Frame
from feedframe.io.paths import Paths, listed
from feedframe.io.streams import Stream
from feedframe.schema import Dense, Schema, as_schema, choose_schema
from feedframe.sources.containers import Records, Spans
from feedframe.sources.partitions import Partitions
from feedframe.sources.records import Payload, RecordSource

_HEAD_BYTES = 1 << 12


def read_text(
    paths: Paths,
    *,
    schema_overrides: Schema | None = None,
    encoding: str = "utf-8",
    partitions: bool | None = None,
    on_error: OnError = "raise",
    storage_options: Mapping[str, Any] | None = None,
) -> Frame:
    r"""Text files, plain or compressed, as column `text`: a row for each line, blank ones too, less its LF or CRLF.

    paths: a file, a folder, a glob, `name@10`, a URL or a list of these. Finding no file is an error.
    schema_overrides: another type for `text`, such as "bytes", or for a partition's column.
    encoding: any text encoding that Python knows.
    partitions: whether a folder `lang=en` gives a column `lang`. By default it does not, and that is warned of.
    on_error: "skip" leaves out lines that are not UTF-8, and reports them.
    storage_options: fsspec's, for a URL.

    >>> from pathlib import Path
    >>> _ = Path("poem.txt").write_text("Roses are red\n\nand so on")
    >>> ff.read_text("poem.txt").collect()["text"].tolist()
    ['Roses are red', '', 'and so on']
    """
    skips, given = skips_bad_rows(on_error), as_schema(schema_overrides, "schema_overrides")
    files = find_text_files(paths := listed(paths), storage_options, rf"\.te?xt({COMPRESSED})?")
    container = _Lines(files, encoding)
    container.open(0)  # another kind of file is refused now

    def read(given: Schema) -> RecordSource:
        return RecordSource("read_text", container, _Text(choose_schema({"text": Dense("str")}, None, given)), skips)

    return Frame._of(Partitions(files, paths).around(read, given, partitions, complete=False))


class _Lines(TextFiles):
    def open(self, file: int) -> Stream:
        head = self.content(file).read(_HEAD_BYTES).tobytes()
        if head.count(b"\r") > 1 and b"\n" not in head:
            warn(f"{self.files[file]}: its lines seem to end with CR alone, which ends no row. Change those to LF.")
        stream = self.content(file)
        stream.skip_to(self.start_of_text(file, head))
        return stream

    def find_records(self, file: int, data: np.ndarray, bounds: np.ndarray, final: bool) -> Spans:
        return _native.find_lines(data, bounds, final, True)

    def location(self, file: int, record: int | None, offset: int) -> Location:
        return Location(self.files[file].path, record, None if record is None else record + 1, offset)


class _Text(Payload):
    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        casting.check_conversion("text", Dense("bytes"), schema["text"])

    def decode(self, records: Records, positions: np.ndarray, columns: Sequence[str], all_faults: bool) -> Columns:
        if not columns:
            return {}
        type_ = self.schema["text"]
        stored = Dense("bytes" if type_.dtype == "bytes" else "str")
        decoded, faults = _native.decode_lines(records.for_native(positions), stored.dtype == "str", all_faults)
        try:
            if faults:
                raise BadRows(Fault(row, not_utf8(detail)) for row, _, _, detail in faults)
            data, offsets, *_ = decoded[0]
            assert offsets is not None
            return {"text": casting.convert(text_array(data, offsets, stored.dtype), stored, type_)}
        except BadRows as bad:
            raise bad.in_column("text") from None
