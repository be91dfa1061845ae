"""Spark: a plan cut into tasks, each of which reads its own blocks on an executor."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from feedframe.columns.arrow import arrow_schema, record_batch
from feedframe.errors import SchemaError
from feedframe.execute import passes
from feedframe.execute.partitions import partitions
from feedframe.execute.prepared import Prepared
from feedframe.extras import require
from feedframe.plan import Plan

TASK_BYTES = 128 << 20

_WIDER = {pa.uint8(): pa.int16(), pa.uint16(): pa.int32(), pa.uint32(): pa.int64(), pa.uint64(): pa.decimal128(20)}
_NEAREST = {**_WIDER, pa.float16(): pa.float32(), pa.large_string(): pa.string(), pa.large_binary(): pa.binary()}


def _nearest(type_: pa.DataType) -> pa.DataType:
    """The nearest type that Spark has. The cast to it is checked."""
    if pa.types.is_struct(type_):
        return pa.struct([(field.name, _nearest(field.type)) for field in type_])
    if type_.num_fields:
        return pa.list_(_nearest(type_.value_type))
    if pa.types.is_timestamp(type_):
        return pa.timestamp("us")
    return pa.duration("us") if pa.types.is_duration(type_) else _NEAREST.get(type_, type_)


def spark_schema(plan: Plan) -> Any:
    fields = [(field.name, _nearest(field.type)) for field in arrow_schema(plan.schema)]
    return require("pyspark.sql.pandas.types", "spark").from_arrow_schema(pa.schema(fields), prefer_timestamp_ntz=True)


def as_arrow_schema(schema: Any) -> pa.Schema:
    from pyspark.sql.pandas.types import to_arrow_schema

    needs_zone = "timezone" in inspect.signature(to_arrow_schema).parameters  # Spark 4.0 assumes UTC
    return to_arrow_schema(schema, timezone="UTC") if needs_zone else to_arrow_schema(schema)


def read_partition(prepared: Prepared, blocks: range, schema: Any) -> Iterator[pa.RecordBatch]:
    ours, theirs = arrow_schema(prepared.plan.schema), as_arrow_schema(schema)
    return passes.scan(prepared, ours.names, lambda c, _: record_batch(c, ours).cast(theirs), threads=1, blocks=blocks)


def on_executors(spark: Any, tasks: Sequence[Any], run: Callable[[Any], Iterator[pa.RecordBatch]], schema: Any) -> Any:
    """A DataFrame with a partition for each task."""

    def work(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            for number in batch["id"].to_pylist():
                yield from run(tasks[number])

    return spark.range(len(tasks), numPartitions=max(1, len(tasks))).mapInArrow(work, schema)


def data_frame(plan: Plan, spark: Any) -> Any:
    if plan.source.traits.rows_in_memory is not None:
        raise SchemaError("This frame's rows are in this process. Use spark.createDataFrame(frame.to_arrow()).")
    schema = spark_schema(plan)
    prepared, tasks = partitions(plan, TASK_BYTES)
    return on_executors(spark, tasks, lambda blocks: read_partition(prepared, blocks, schema), schema)
