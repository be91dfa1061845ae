"""TFRecord for Spark 4, no JAR: `register(spark)`, then `spark.read.format("tfrecord")` and `df.write.format(...)`.

The executors need feedframe installed, and must see the files under the same paths or URLs as the driver.
"""

from __future__ import annotations

import json
import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from feedframe.arguments import check_choice, parse_bytes
from feedframe.columns import arrow
from feedframe.errors import SchemaError
from feedframe.execute.partitions import partitions
from feedframe.extras import require
from feedframe.feed.warming import prepare
from feedframe.formats.arrays import from_arrow
from feedframe.formats.tfrecord import read_tfrecord
from feedframe.frame import Frame
from feedframe.io.unfinished import MARKER
from feedframe.outputs import spark as tasks
from feedframe.writers import commit
from feedframe.writers.remote import RemotePath
from feedframe.writers.shards import is_shard, write_part
from feedframe.writers.tfrecord import Record, TFRecordFormat

if TYPE_CHECKING:
    from pyspark.sql import SparkSession, datasource
else:
    datasource = require("pyspark.sql.datasource", "spark")

__all__ = ["prepare", "register"]

_RECORDS: dict[str, Record] = {"example": "example", "sequenceexample": "sequence_example", "bytearray": "bytes"}


def register(spark: SparkSession) -> None:
    """Adds the format "tfrecord" to the SparkSession `spark`. Give it URLs or absolute paths, which all processes see.

    Reading takes the options recordType, maxPartitionBytes and onError; writing, recordType, compression and ifExists.
    Both take storageOptions: fsspec's, as JSON.

    >>> import os, feedframe.spark
    >>> feedframe.spark.register(spark)
    >>> spark.read.format("tfrecord").load(os.path.abspath("clicks")).count()
    1000
    """
    spark.dataSource.register(_TFRecord)


def _record(options: Mapping[str, str]) -> Record:
    said = options.get("recordType", "Example")
    if said.lower() not in _RECORDS:
        raise SchemaError(f"recordType must be Example, SequenceExample or ByteArray, not {said!r}.")
    return _RECORDS[said.lower()]


def _storage_options(options: Mapping[str, str]) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(found := json.loads(options.get("storageOptions", "{}")), dict):
            return found
    raise SchemaError("storageOptions must be a JSON object, as json.dumps makes of a dict.")


class _TFRecord(datasource.DataSource):
    @classmethod
    def name(cls) -> str:
        return "tfrecord"

    def _frame(self, schema: Any = None) -> Frame:
        paths = json.loads(self.options["paths"]) if "paths" in self.options else self.options.get("path")
        record = _record(self.options)
        types = (
            None
            if schema is None or record == "bytes"
            else {f.name: arrow.type_from_arrow(f.type) for f in tasks.as_arrow_schema(schema)}
        )
        on_error, options = self.options.get("onError", "raise"), _storage_options(self.options)
        return read_tfrecord(paths, record=record, schema=types, on_error=on_error, storage_options=options)

    def schema(self) -> Any:
        self._inferred = self._frame()
        return tasks.spark_schema(self._inferred._plan)

    def reader(self, schema: Any) -> _Reader:
        # An inferred schema is read as it was inferred, so that a key that the sample missed is still an error.
        frame = getattr(self, "_inferred", None) or self._frame(schema)
        return _Reader(
            frame, schema, parse_bytes("maxPartitionBytes", self.options.get("maxPartitionBytes", tasks.TASK_BYTES))
        )

    def writer(self, schema: Any, overwrite: bool) -> _Writer:
        return _Writer(self.options, tasks.as_arrow_schema(schema), overwrite)


class _Reader(datasource.DataSourceReader):
    def __init__(self, frame: Frame, schema: Any, task_bytes: int) -> None:
        self._schema = schema
        self._prepared, self._partitions = partitions(frame._plan, task_bytes)  # now, so that the index travels too

    def partitions(self) -> list[Any]:
        return [datasource.InputPartition(blocks) for blocks in self._partitions]

    def read(self, partition: Any) -> Iterator[pa.RecordBatch]:
        return tasks.read_partition(self._prepared, partition.value, self._schema)


@dataclass
class _Written(datasource.WriterCommitMessage):
    name: str | None


class _Writer(datasource.DataSourceArrowWriter):
    """Each attempt at a task writes a file of its own in a hidden folder. Only those that Spark accepts are moved."""

    def __init__(self, options: Mapping[str, str], schema: pa.Schema, overwrite: bool) -> None:
        if "path" not in options:
            raise SchemaError("Say where to write, as in .save(path).")
        target = commit.place_of(options["path"], _storage_options(options))
        commit.check_shared(target)
        self._target, self._overwrite, self._job = target, overwrite, uuid.uuid4().hex[:12]
        # On the target's own file system, since the files are renamed.
        beside: Any = target if isinstance(target, Path) and commit.is_mount_point(target) else target.parent
        self._attempts = beside / f".{self._target.name[:200]}.{self._job}.attempts"
        compression: Any = options.get("compression", "none").lower()
        columns = from_arrow(schema.empty_table()).schema
        self._format = TFRecordFormat(dict(columns), _record(options), None if compression == "none" else compression)
        if_exists = options.get("ifExists", "append")
        check_choice("ifExists", if_exists, ("append", "error", "ignore"))
        there = None if overwrite else commit.finished(target)
        if there and if_exists == "error":
            raise commit.AlreadyExists(f"{target} already exists.")
        self._ignored = there is not None and if_exists == "ignore"
        if overwrite:  # before the job, and not only after it
            commit.check_target(target, overwrite, is_shard)
        elif there and not self._ignored and not there.is_dir():
            raise commit.AlreadyExists(f"{target} is a file, and this writes a folder.")

    def write(self, iterator: Iterator[pa.RecordBatch]) -> _Written:
        if self._ignored:
            return _Written(None)
        self._attempts.mkdir(parents=True, exist_ok=True)
        name = uuid.uuid4().hex
        write_part((from_arrow(batch)._plan for batch in iterator), self._attempts / name, self._format)
        if isinstance(self._attempts, Path):
            commit.sync(self._attempts / name)
        return _Written(name)

    def commit(self, messages: list[Any]) -> None:
        if self._ignored:
            return
        names = {f"part-{n:05}-{self._job}{self._format.suffix}": message.name for n, message in enumerate(messages)}
        if isinstance(self._target, RemotePath):
            self._commit_in_store(self._target, names)
        else:
            self._commit_on_disk(self._target, names)

    def _commit_in_store(self, target: RemotePath, names: dict[str, str]) -> None:
        def replaced() -> commit.Entry | None:
            if self._overwrite:
                return commit.check_target(target, True, is_shard)
            commit.finished(target)
            return None

        self._attempts.mkdir(parents=True, exist_ok=True)
        (self._attempts / "_SUCCESS").touch()
        commit.publish_in_store(self._attempts, names | {"_SUCCESS": "_SUCCESS"}, target, replaced)

    def _commit_on_disk(self, target: Path, names: dict[str, str]) -> None:
        try:
            if self._overwrite or not target.exists():
                with commit.committing(target, self._overwrite, is_shard) as draft:
                    for name, attempt in names.items():
                        (self._attempts / attempt).replace(draft / name)
                    (draft / "_SUCCESS").touch()
                return
            try:
                for name, attempt in names.items():
                    os.replace(self._attempts / attempt, target / name)
            except OSError:
                for name in names:
                    (target / name).unlink(missing_ok=True)
                raise
        finally:
            commit.remove(self._attempts)

    def abort(self, messages: list[Any]) -> None:
        # Spark also calls this after a commit that failed, when the attempts may be the only copy of the data.
        if isinstance(self._target, Path) or MARKER not in self._target.sizes():
            commit.remove(self._attempts)
