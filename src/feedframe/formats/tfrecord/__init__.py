"""TFRecord files of Examples, SequenceExamples or any bytes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, get_args

from feedframe.arguments import OnError, check_choice, skips_bad_rows
from feedframe.errors import SchemaError
from feedframe.formats.tfrecord.container import TFRecordFiles
from feedframe.formats.tfrecord.inference import infer_features
from feedframe.formats.tfrecord.payloads import Examples, RawBytes
from feedframe.frame import Frame
from feedframe.io.paths import Paths, find_files, listed
from feedframe.schema import Schema, as_schema
from feedframe.sources.partitions import Partitions
from feedframe.sources.records import Payload, RecordSource
from feedframe.writers.tfrecord import Record


def read_tfrecord(
    paths: Paths,
    *,
    record: Record = "example",
    schema: Schema | None = None,
    schema_overrides: Schema | None = None,
    partitions: bool | None = None,
    on_error: OnError = "raise",
    storage_options: Mapping[str, Any] | None = None,
) -> Frame:
    """TFRecord files: plain, gzip, zlib, zstd, bz2 or xz, told by content. Both CRCs of each record read are checked.

    paths: a file, a folder, a glob, `name@10`, a URL or a list of these. Finding no file is an error.
    record: "example", "sequence_example", or "bytes" for the payloads as they are, in a column `record`.
    schema: exactly the columns to read. Without it they are inferred, and a key that the sample missed is an error.
    schema_overrides: types for some columns; the rest are inferred.
    partitions: whether a folder `year=2024` gives a column `year`. By default it does not, and that is warned of.
    on_error: "skip" leaves out damaged records and those that do not fit the schema, and reports them.
    storage_options: fsspec's, for a URL.

    A key that a record lacks is null there. Bytes stay "bytes" unless the schema says "str".

    >>> ff.read_tfrecord("clicks", schema_overrides={"country": "str"}).select("age", "country", "history").head(2)
    age    country  history
    int64  str      list[int64]
    null   jp       []
    21     de       [7]
    """
    check_choice("record", record, get_args(Record))
    files = TFRecordFiles(find_files(paths := listed(paths), storage_options), skips_bad_rows(on_error))
    sequence, complete = record == "sequence_example", schema is not None and record != "bytes"

    def read(given: Schema) -> RecordSource:
        if record != "bytes":
            features = infer_features(files, given, sequence=sequence, complete=complete)
            payload: Payload = Examples(features, sequence=sequence, strict=not complete)
        elif given:
            raise SchemaError('record="bytes" has one column, "record", and takes no schema.')
        else:
            payload = RawBytes()
        return RecordSource("read_tfrecord", files, payload, files.skips)

    given = as_schema(schema) | as_schema(schema_overrides, "schema_overrides")
    return Frame._of(Partitions(files.files, paths).around(read, given, partitions, complete=complete))
