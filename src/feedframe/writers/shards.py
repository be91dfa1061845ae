"""Dividing a frame's rows, in order, among the files of one output."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from contextlib import closing
from typing import Any, Protocol

from feedframe.arguments import check_integer
from feedframe.columns.parts import Columns
from feedframe.errors import SchemaError
from feedframe.execute import passes
from feedframe.plan import Plan
from feedframe.workers import Workers
from feedframe.writers import commit
from feedframe.writers.commit import Entry, Place

SUFFIXES = (".parquet", ".tfrecord", ".tfrecord.gz", ".tfrecord.zlib")


class Sink(Protocol):
    """One open file."""

    def write(self, encoded: Any, start: int, stop: int) -> None:
        """These rows of what `Format.encode` made."""

    def close(self) -> None: ...


class Format(Protocol):
    suffix: str

    def encode(self, columns: Columns, rows: int) -> Any:
        """Runs on a worker thread. Raises BadRows."""

    def open(self, path: Place) -> Sink: ...


def is_shard(path: Entry, suffixes: tuple[str, ...] = SUFFIXES) -> bool:
    """Whether it is named as we name them, or as Spark does."""
    named = re.match(r"part-\d+(-of-\d+|[-0-9a-f]*)\.", path.name)
    return bool(named) and path.name.endswith(suffixes) and path.is_file()


def _shard_name(number: int, count: int, suffix: str) -> str:
    width = max(5, len(str(count)))
    return f"part-{number:0{width}}-of-{count:0{width}}{suffix}"


def check_target(path: Place, shards: int | None, overwrite: bool) -> None:
    commit.check_target(path, overwrite, None if shards is None else is_shard)


class _Rows:
    """Encoded chunks, to be handed to sinks a number of rows at a time."""

    def __init__(self, plan: Plan, format_: Format, threads: int | None = None) -> None:
        def encode(columns: Columns, rows: int) -> tuple[Any, int]:
            return format_.encode(columns, rows), rows

        self._chunks = passes.scan(plan, list(plan.schema), encode, title="Writing", threads=threads)
        self._encoded, self._start, self._stop = None, 0, 0
        self.written = 0

    def write_to(self, sink: Sink, until: float = math.inf) -> None:
        while self.written < until:
            if self._start == self._stop:
                if (chunk := next(self._chunks, None)) is None:
                    return
                (self._encoded, self._stop), self._start = chunk, 0
            count = int(min(self._stop - self._start, until - self.written))
            sink.write(self._encoded, self._start, self._start + count)
            self._start, self.written = self._start + count, self.written + count

    def close(self) -> None:
        self._chunks.close()


def write_part(plans: Iterable[Plan], path: Place, format_: Format) -> None:
    """One file of an output that the caller commits, on one thread."""
    with closing(format_.open(path)) as sink:
        for plan in plans:
            with closing(_Rows(plan, format_, threads=1)) as rows:
                rows.write_to(sink)


def _file_count(plan: Plan, shards: int | None) -> int:
    if not plan.schema:
        raise SchemaError("A frame with no columns cannot be written.")
    return 1 if shards is None else check_integer("shards", shards, 1, 1_000_000)


def fill(plan: Plan, draft: Place, format_: Format, shards: int | None) -> int:
    """A file or a folder that the caller commits. Returns the number of rows."""
    count = _file_count(plan, shards)
    plan.warn_of_fixed_draws()
    if shards is not None:
        draft.mkdir(parents=True, exist_ok=True)
    with Workers() as workers:
        total = passes.count(plan, workers) if count > 1 else 0
    with closing(_Rows(plan, format_)) as rows:
        for number in range(count):
            file = draft if shards is None else draft / _shard_name(number, count, format_.suffix)
            with closing(format_.open(file)) as sink:
                rows.write_to(sink, math.inf if number == count - 1 else total * (number + 1) // count)
    return rows.written


def write(plan: Plan, target: Place, format_: Format, shards: int | None, overwrite: bool) -> int:
    """Returns the number of rows."""
    _file_count(plan, shards)
    with commit.committing(target, overwrite, None if shards is None else is_shard) as draft:
        return fill(plan, draft, format_, shards)
