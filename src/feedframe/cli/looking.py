"""The commands that only read: head, count, verify, index and bench."""

from __future__ import annotations

import argparse
import base64
import json
import math
import time
from typing import Any

import numpy as np
import pyarrow as pa

from feedframe import display
from feedframe.arguments import parse_bytes
from feedframe.cli.opening import open_arguments, usable, without_null_integers
from feedframe.columns.parts import Column, as_arrow
from feedframe.errors import DataError, SchemaError
from feedframe.execute import passes
from feedframe.frame import Frame
from feedframe.order.blocks import block_size
from feedframe.progress import Progress
from feedframe.workers import Workers


def _as_json(value: Any) -> Any:
    """JSON has no bytes, dates, NaN or infinities."""
    if isinstance(value, list):
        return list(map(_as_json, value))
    if isinstance(value, dict):
        return {key: _as_json(item) for key, item in value.items()}
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return {"base64": base64.b64encode(value).decode()}
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    return value if isinstance(value, str | int | float | None) else str(value)


def _python_values(column: Column) -> list[Any]:
    if isinstance(column, np.ndarray) and column.dtype.kind in "biufc":
        return column.tolist()
    array = as_arrow(column)
    return (array.cast(pa.string()) if pa.types.is_timestamp(array.type) else array).to_pylist()


def head(arguments: argparse.Namespace) -> None:
    frame = usable(open_arguments(arguments).frame).head(arguments.rows)
    if not arguments.json:
        print(display.text_table(display.cells(frame.schema, *passes.gather(frame._plan))))
        return
    for columns in passes.scan(frame._plan, frame.columns, lambda columns, _: columns):
        for row in zip(*map(_python_values, columns.values())):
            print(json.dumps(_as_json(dict(zip(columns, row)))))


def count(arguments: argparse.Namespace) -> None:
    print(open_arguments(arguments).frame.count())


def _decoded(arguments: argparse.Namespace) -> Frame:
    if arguments.size is not None and not arguments.decode:
        raise SchemaError("--size goes with --decode. For a folder of images, use -o size=N.")
    frame = usable(open_arguments(arguments).frame)
    return frame.assign({name: frame[name].decode_image(arguments.size) for name in arguments.decode})


def verify(arguments: argparse.Namespace) -> None:
    frame = _decoded(arguments)
    rows = sum(passes.scan(frame._plan, frame.columns, lambda _, rows: rows, title="Verifying"))
    if frame._plan.source.traits.skips_bad_rows and rows < frame.count():
        raise DataError(f"Only {rows:,} of {frame.count():,} rows are sound.")
    print(f"All {rows:,} rows are sound.")


def index(arguments: argparse.Namespace) -> None:
    plan = open_arguments(arguments).frame._plan
    with Workers() as workers:
        rows = passes.count(plan, workers, block_size(parse_bytes("buffer", arguments.buffer)))
    print(f"{rows:,} rows are ready to shuffle.")


def bench(arguments: argparse.Namespace) -> None:
    frame = without_null_integers(_decoded(arguments))
    loader = frame.batches(arguments.batch_size, shuffle=True, buffer=arguments.buffer, threads=arguments.threads)
    frame.head(1).collect()  # or the libraries that a first batch imports would be named as the bottleneck
    began = time.perf_counter()
    batches = len(loader)
    indexed = time.perf_counter()
    with Progress("Timing", batches, "batches") as bar:
        for _ in loader:
            bar.advance(1)
            if time.perf_counter() - indexed > arguments.seconds:
                break
    stats = loader.stats()
    stages = {stage: seconds for stage, seconds in stats["stage_seconds"].items() if seconds >= 0.005}
    print(f"{stats['rows_per_second']:,.0f} rows a second: {stats['rows']:,} rows in {stats['seconds']:.2f} s")
    print(f"Before that, counting the rows took {indexed - began:.2f} s.")
    if stages:
        print("Seconds in each stage, over all threads:", ", ".join(f"{stage} {s:.2f}" for stage, s in stages.items()))
    print(stats["bottleneck"])
