"""Dividing a frame's rows, in order, among the files of one output."""

from __future__ import annotations

import os
import re
from contextlib import closing
from pathlib import Path
from typing import Any, Protocol

from feedframe.columns.layout import Columns
from feedframe.errors import SchemaError, check_integer
from feedframe.plan import passes
from feedframe.plan.steps import Plan
from feedframe.workers import Workers
from feedframe.writers import commit

is_shard_name = re.compile(r"part-\d+.*|\..*|_SUCCESS").fullmatch


class Sink(Protocol):
    """One open file."""

    def write(self, encoded: Any, start: int, stop: int) -> None:
        """These rows of what `Format.encode` made."""

    def close(self) -> None: ...


class Format(Protocol):
    suffix: str

    def encode(self, columns: Columns, rows: int) -> Any:
        """Runs on a worker thread. Raises BadRows."""

    def open(self, path: Path) -> Sink: ...


def shard_name(number: int, count: int, suffix: str) -> str:
    width = max(5, len(str(count)))
    return f"part-{number:0{width}}-of-{count:0{width}}{suffix}"


def check_target(path: Path, shards: int | None, overwrite: bool) -> None:
    commit.check_target(path, overwrite, None if shards is None else is_shard_name)


def write(plan: Plan, path: str | os.PathLike[str], format_: Format, shards: int | None, overwrite: bool) -> int:
    """Returns the number of rows."""
    if not plan.schema:
        raise SchemaError("A frame with no columns cannot be written.")
    count = 1 if shards is None else check_integer("shards", shards, 1, 1_000_000)
    written = 0
    with commit.committing(path, overwrite, None if shards is None else is_shard_name) as draft:
        with Workers() as workers:
            total = passes.count(plan, workers) if count > 1 else 0
        chunks = passes.scan(
            plan, list(plan.schema), lambda columns, rows: (format_.encode(columns, rows), rows), title="Writing"
        )
        with closing(chunks):
            encoded, start, rows = None, 0, 0
            for number in range(count):
                room = float("inf") if number == count - 1 else total * (number + 1) // count - total * number // count
                with closing(
                    format_.open(draft if shards is None else draft / shard_name(number, count, format_.suffix))
                ) as sink:
                    while room:
                        if start == rows:
                            if (chunk := next(chunks, None)) is None:
                                break
                            (encoded, rows), start = chunk, 0
                        stop = int(min(rows, start + room))
                        sink.write(encoded, start, stop)
                        room, written, start = room - (stop - start), written + stop - start, stop
    return written
