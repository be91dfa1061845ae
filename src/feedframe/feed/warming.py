"""Filling the cache on Spark. Each task prepares as a rank would, and so they share the passes as ranks do."""

from __future__ import annotations

import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from feedframe import cache
from feedframe.derived.concat import Concat
from feedframe.derived.deriving import Derived
from feedframe.errors import DataError, SchemaError
from feedframe.feed.batchable import Batchable
from feedframe.plan import Plan
from feedframe.workers import Workers

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_MOST_TASKS = 1 << 16  # Spark cuts a range into one for each of its cores


def _check_cacheable(plan: Plan) -> None:
    """Or every task would do all the work, and keep none of it."""
    source = plan.source
    for part in source.plans if isinstance(source, Concat) else [source.plan] if isinstance(source, Derived) else []:
        _check_cacheable(part)
    counted = [] if plan.last_filter is None else [plan.upto(plan.last_filter + 1)]
    if not isinstance(source, Concat):
        counted.append(source.plan if isinstance(source, Derived) else plan.upto(1))
    for part in counted:
        if part.source.traits.files and not part.cache_key():
            raise SchemaError(
                f"What is counted from {part} cannot be cached, since it could change unseen: through map_batches, "
                "read_file, ff.apply with no key=, data in memory, or a store that gives its files no stamp. Prepare "
                "the frame as it is before those, or write it out."
            )


@contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Spark keeps its Python processes for later tasks."""
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(before)


def prepare(frame: Batchable, spark: SparkSession, *, buffer: int | str = "256MiB") -> None:
    """Fills the cache for `frame`, or for a mixture, on the executors of the SparkSession `spark`.

    A shuffled, sharded loader with the same `buffer` and FEEDFRAME_CACHE then starts without a scan. That must be a
    URL or a folder that the driver and all the executors can write, or this fails.

    >>> import feedframe.spark
    >>> dear = ff.read_tfrecord("clicks").filter(ff.col("price") > 50)
    >>> feedframe.spark.prepare(dear, spark, buffer="64MiB")
    >>> len(dear.batches(1000, shuffle=True, shard=(0, 2), buffer="64MiB"))
    1
    """
    if not isinstance(frame, Batchable):
        raise SchemaError(f"prepare takes a frame or a mixture, and then the SparkSession, not {type(frame).__name__}.")
    dataset, settings = frame._dataset(), frame.batches(1, shuffle=True, buffer=buffer)._settings
    _check_cacheable(dataset.plan)
    if not dataset.plan.source.traits.files:
        return
    variables, token = cache.variables(), f"job-{uuid.uuid4()}"
    with cache.strictly():
        cache.cached(token, bytes)

    def task(_: Iterator[Any]) -> Iterator[Any]:
        with _environment(variables), cache.strictly(), Workers(1) as workers:
            if cache.look_up(token) is None:
                raise DataError(
                    "An executor does not see what the driver wrote to the cache. Set FEEDFRAME_CACHE to a URL or a "
                    "folder that all can reach, and install the same feedframe and isal on all."
                )
            dataset.count(settings.buffer, workers)
            dataset.sequence(settings, workers, lambda warning: None, counted=True)
        yield from ()

    spark.range(_MOST_TASKS).mapInArrow(task, "id long").collect()
