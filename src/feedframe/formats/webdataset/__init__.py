"""WebDataset's tar shards: `container` finds the samples, `inference` their columns, and `payload` decodes them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from feedframe.arguments import OnError, skips_bad_rows
from feedframe.errors import no_such_column
from feedframe.formats.webdataset.container import TarFiles
from feedframe.formats.webdataset.inference import find_extensions
from feedframe.formats.webdataset.payload import KEY, Members, dtype_of
from feedframe.frame import Frame
from feedframe.io.paths import SIDECARS, Paths, find_files, listed
from feedframe.schema import Dense, Schema, as_schema
from feedframe.sources.partitions import Partitions
from feedframe.sources.records import RecordSource

# img2dataset, for one, puts a table beside each shard.
_NOT_SHARDS = SIDECARS + r"|.*\.(parquet|csv|tsv|txt|jsonl|np[yz]|log|py|sh|html|pdf)"


def read_webdataset(
    paths: Paths,
    *,
    schema: Schema | None = None,
    schema_overrides: Schema | None = None,
    partitions: bool | None = None,
    on_error: OnError = "raise",
    storage_options: Mapping[str, Any] | None = None,
) -> Frame:
    """Tar shards, plain or compressed. Consecutive members such as `7.jpg` and `7.cls` make a row, with `__key__` 7.

    Each extension is a column of bytes, which is null where a sample lacks it. `cls` is an integer, and `txt` text.

    paths: a file, a folder, a glob, `train-{000..127}.tar`, a URL or a list of these. Finding no file is an error.
    schema: exactly the columns to read. Without it, an extension that the first samples lack is an error.
    schema_overrides: types for some columns: "bytes", "str", or that of a number which is stored as text.
    partitions: whether a folder `lang=en` gives a column `lang`. By default it does not, and that is warned of.
    on_error: "skip" leaves out damaged samples and those that do not fit the schema, and reports them.
    storage_options: fsspec's, for a URL.

    >>> photos = ff.read_webdataset("photos-{0..1}.tar")
    >>> batch = photos.select("__key__", "cls", x=ff.col("jpg").decode_image(32)).head(2).collect()
    >>> batch["__key__"].tolist(), batch["cls"].tolist(), batch["x"].shape
    (['0000', '0001'], [0, 1], (2, 32, 32, 3))
    """
    skips, complete = skips_bad_rows(on_error), schema is not None
    given = as_schema(schema) | as_schema(schema_overrides, "schema_overrides")
    files = TarFiles(find_files(paths := listed(paths), storage_options, ignore=_NOT_SHARDS), skips)
    seen = find_extensions(files, complete)
    found = {KEY: Dense("str")} | {name: Dense(dtype_of(name)) for name in seen.extensions}

    def read(given: Schema) -> RecordSource:
        for name, type_ in given.items():
            cannot_come = seen.is_all or name.encode() != name.encode().lower()
            if name not in found and cannot_come and getattr(type_, "default", None) is None:
                raise no_such_column(name, found)
        payload = Members(given if complete else {**found, **given}, seen.extensions, strict=not complete)
        return RecordSource("read_webdataset", files, payload, skips)

    return Frame._of(Partitions(files.files, paths).around(read, given, partitions, complete=complete))
