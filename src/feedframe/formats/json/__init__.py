"""JSON files: `container` finds the rows, `sample` and `inference` their columns, and `payload` decodes them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from feedframe.arguments import OnError, skips_bad_rows
from feedframe.formats.json.container import JsonFiles
from feedframe.formats.json.inference import fields_of, with_unseen
from feedframe.formats.json.payload import JsonFields
from feedframe.formats.json.sample import survey
from feedframe.formats.text.files import JSON_LINES, find_text_files
from feedframe.frame import Frame
from feedframe.io.paths import Paths, listed
from feedframe.schema import Schema, as_schema
from feedframe.sources.partitions import Partitions
from feedframe.sources.records import RecordSource

# Beside files with the first, a plain .json file is most often a note about them.
_ENDINGS = JSON_LINES, r"\.json"


def read_json(
    paths: Paths,
    *,
    schema: Schema | None = None,
    schema_overrides: Schema | None = None,
    encoding: str = "utf-8",
    partitions: bool | None = None,
    on_error: OnError = "raise",
    storage_options: Mapping[str, Any] | None = None,
) -> Frame:
    r"""JSON Lines, or one array of objects, plain or compressed. Nested objects are dotted columns, as in Parquet.

    A missing key is null. Types come from a sample; a later value that does not fit is a DataError, and a later key
    is warned of.

    paths: a file, a folder, a glob, `name@10`, a URL or a list of these. Finding no file is an error.
    schema, schema_overrides: exactly the columns to read, or the types of some. A column that is declared "str" takes
        any value, as its JSON text. `Dense(dtype, default=...)` fills gaps.
    encoding: any text encoding that Python knows.
    partitions: whether a folder `year=2024` gives a column `year`. By default it does not, and that is warned of.
    on_error: "skip" leaves out rows that do not fit, and reports them.
    storage_options: fsspec's, for a URL.

    >>> from pathlib import Path
    >>> _ = Path("chats.jsonl").write_text('{"id": 7, "messages": [{"role": "user"}, {"role": "assistant"}]}\n')
    >>> ff.read_json("chats.jsonl").collect()["messages.role"].to_list()
    [['user', 'assistant']]
    """
    skips, complete = skips_bad_rows(on_error), schema is not None
    given = as_schema(schema) | as_schema(schema_overrides, "schema_overrides")
    files = JsonFiles(find_text_files(paths := listed(paths), storage_options, *_ENDINGS), encoding)
    sample = survey(files, skips, complete)

    def read(given: Schema) -> RecordSource:
        fields = with_unseen(sample, fields_of(sample, given), given, complete=complete)
        chosen = {name: fields[name] for name in given} if complete else fields
        return RecordSource("read_json", files, JsonFields(files, sample, chosen, complete=complete), skips)

    return Frame._of(Partitions(files.files, paths).around(read, given, partitions, complete=complete))
