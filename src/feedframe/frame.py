"""The Frame: which rows and which columns."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NoReturn, cast, overload

import numpy as np
import pyarrow as pa

from feedframe import preview, summary
from feedframe.arguments import check_integer, parse_bytes
from feedframe.columns import batches
from feedframe.columns.arrow import arrow_schema, record_batch
from feedframe.columns.declared import types_returned
from feedframe.columns.foreign import from_any
from feedframe.columns.parts import Parts, to_parts
from feedframe.errors import BadRows, DataError, Location, SchemaError, describe_fault, no_such_column
from feedframe.execute import passes
from feedframe.expr import Expr, as_expr, col, lit
from feedframe.expr.names import column_names, first_repeated
from feedframe.expr.tree import Node, settled
from feedframe.feed.loader import Loader
from feedframe.feed.settings import Auto, Last, Settings
from feedframe.outputs import pandas
from feedframe.outputs import spark as spark_output
from feedframe.plan import Plan, hash_split
from feedframe.plan.steps import Filter, Head, MapBatches, Project, Step, WithIndex, call_on_batch
from feedframe.schema import AnyColumnType, Schema, as_schema, type_of, without_default
from feedframe.sources.contract import BlockSource
from feedframe.sources.memory import Memory
from feedframe.workers import Workers
from feedframe.writers import shards as writing
from feedframe.writers.parquet import ParquetCompression, ParquetFormat
from feedframe.writers.tfrecord import Record, TFRecordCompression, TFRecordFormat

if TYPE_CHECKING:
    import pandas as pd
    from pyspark.sql import DataFrame, SparkSession


class Frame:
    """A lazy table. Every method returns a new frame, and nothing is read until rows are asked for.

    Get one from a `read_*` or `from_*` function.
    """

    def __init__(self, plan: Plan) -> None:
        if not isinstance(plan, Plan):
            raise SchemaError("A Frame comes from a function such as ff.read_csv or ff.from_arrays.")
        self._plan = plan

    @classmethod
    def _of(cls, source: BlockSource) -> Frame:
        return cls(Plan.of(source))

    def _then(self, step: Step) -> Frame:
        return Frame(self._plan.then(step))

    # Looking

    @property
    def schema(self) -> Mapping[str, AnyColumnType]:
        """The type of each column."""
        return MappingProxyType(self._plan.schema)

    @property
    def columns(self) -> list[str]:
        return list(self._plan.schema)

    def count(self) -> int:
        """The number of rows. It takes a pass over record files and over filters, which is cached."""
        with Workers() as workers:
            return passes.count(self._plan, workers)

    def head(self, n: int = 5) -> Frame:
        """The first `n` rows. Only the start of the data is read."""
        return self.limit(n)

    def describe(self) -> Frame:
        """A row for each column: its counts, and the statistics of its finite values, from one pass."""
        described = {name: from_any(values) for name, values in summary.description(self._plan).items()}
        columns = {name: column for name, (column, _) in described.items()}
        schema = {name: type_ for name, (_, type_) in described.items()}
        return Frame._of(Memory(columns, schema, len(columns["column"])))

    def explain(self) -> str:
        """The plan, a step on each line, and the stored columns that it reads."""
        return preview.explanation(self._plan)

    def locate(self, index: int) -> Location:
        """Where this frame's row number `index` is stored: its `path` and `row`, and its `line` or `offset`."""
        with Workers() as workers:
            if check_integer("index", index, 0) >= (rows := passes.count(self._plan, workers)):
                raise SchemaError(f"There is no row {index}: the frame has {rows:,}.")
            return passes.locate(self._plan, int(index), workers)

    def __repr__(self) -> str:
        return preview.as_text(self._plan)

    def _repr_html_(self) -> str:
        return preview.as_html(self._plan)

    # Choosing columns

    @overload
    def __getitem__(self, key: str) -> Expr: ...
    @overload
    def __getitem__(self, key: list[str] | tuple[str, ...] | Expr) -> Frame: ...
    def __getitem__(self, key: Any) -> Expr | Frame:
        """`frame["x"]` is a column, `frame[["x", "y"]]` selects, and `frame[condition]` filters."""
        if isinstance(key, str):
            type_of(self.schema, key)
            return col(key)
        if isinstance(key, Expr):
            return self.filter(key)
        if isinstance(key, list | tuple) and all(isinstance(name, str) for name in key):
            return self.select(key)
        raise SchemaError("A frame is indexed by a name, a list of names or a condition. For rows, use head or limit.")

    def __contains__(self, name: object) -> bool:
        return name in self.schema

    def __iter__(self) -> NoReturn:
        raise TypeError("A frame is not iterable. Loop over frame.batches(size) or frame.columns.")

    def _project(self, names: Iterable[str]) -> Frame:
        return self._then(Project(self._plan.schema, {name: name for name in names}, False))

    def select(self, /, *names: str | Expr | Iterable[str | Expr], **computed: Any) -> Frame:
        """Only these columns, in this order. Keywords add computed ones, as in `assign`."""
        chosen = column_names(names)
        if (repeated := first_repeated([*chosen, *computed])) is not None:
            raise SchemaError(f"Column {repeated!r} is selected twice.")
        columns: dict[str, Any] = {name: name for name in chosen} | {
            name: self._expression(v) for name, v in computed.items()
        }
        return self._then(Project(self._plan.schema, columns, False))

    def drop(self, *names: str | Expr | Iterable[str | Expr]) -> Frame:
        """Without these columns."""
        dropped = set(self._existing(column_names(names)))
        return self._project(name for name in self.schema if name not in dropped)

    def rename(self, names: Mapping[str, str]) -> Frame:
        """With new names, given as {old: new}."""
        if not isinstance(names, Mapping) or not all(isinstance(name, str) for name in names.values()):
            raise SchemaError('rename takes a dict of names, as in rename({"old": "new"}).')
        self._existing(names)
        renamed = [names.get(name, name) for name in self.schema]
        if (repeated := first_repeated(renamed)) is not None:
            raise SchemaError(f"Two columns would be called {repeated!r}.")
        return self._then(Project(self._plan.schema, dict(zip(renamed, self.schema)), False))

    def assign(self, columns: Mapping[str, Any] | None = None, /, **more: Any) -> Frame:
        """With columns added or replaced. Each is an expression over the columns as they were, or a constant."""
        if not isinstance(columns, Mapping | None) or not all(isinstance(name, str) for name in columns or ()):
            raise SchemaError("assign takes keywords, or a dict from names to expressions.")
        expressions = {name: self._expression(value) for name, value in {**(columns or {}), **more}.items()}
        return self._then(Project(self._plan.schema, expressions, True))

    def _expression(self, value: Any) -> Expr:
        if not isinstance(value, Expr | str | bytes) and hasattr(value, "__len__"):
            raise SchemaError("An array cannot be assigned to a lazy frame. For the same one in each row, use ff.lit.")

        def first_rows(operand: Node) -> Parts:
            sample = self.limit(256).select(operand=operand)
            return to_parts(passes.gather(sample._plan)[0]["operand"], sample.schema["operand"])

        try:
            return settled(lit(value), first_rows)
        except BadRows as bad:
            raise DataError(describe_fault(self.locate(bad.faults[0].row), bad.faults[0])) from None

    def _existing(self, names: Iterable[str]) -> Iterable[str]:
        for name in names:
            if name not in self.schema:
                raise no_such_column(name, self.schema)
        return names

    def with_index(self, name: str = "index") -> Frame:
        """With a column that numbers the rows from 0, as they are at this point."""
        return self._then(WithIndex.named(self._plan.schema, name))

    def map_batches(self, fn: Callable[[dict[str, Any]], Mapping[str, Any]], *, schema: Schema | None = None) -> Frame:
        """The columns that `fn` returns for a dict of arrays, with the same rows in the same order.

        A row's result must depend on that row alone. Without `schema`, `fn` is called now on the first rows.
        """
        if not callable(fn):
            raise SchemaError(f"map_batches takes a function, not {fn!r}.")
        before = {name: type_of(self.schema, name) for name in self.schema}
        if schema is not None:
            after = {name: without_default(type_) for name, type_ in as_schema(schema).items()}
        else:
            columns, rows = passes.gather(self.limit(32)._plan, lambda c: batches.refuse_null_integers(c, before))
            after = types_returned(call_on_batch(fn, columns, before, rows), rows, before)
        return self._then(MapBatches(before, fn, after, schema is not None))

    # Choosing rows

    def filter(self, condition: Expr) -> Frame:
        """The rows for which the condition is true, and so not null."""
        if not isinstance(condition, Expr):
            raise SchemaError(f'filter takes an expression, such as ff.col("x") > 0, not a {type(condition).__name__}.')
        return self._then(Filter(self._plan.schema, self._expression(condition)))

    def limit(self, n: int) -> Frame:
        """The first `n` rows."""
        return self._then(Head(self._plan.schema, check_integer("n", n, 0)))

    @overload
    def split(
        self, by: str | Expr, proportion: float | np.floating, *, salt: str | None = None
    ) -> tuple[Frame, Frame]: ...
    @overload
    def split(
        self, by: str | Expr, proportion: Sequence[float] | np.ndarray, *, salt: str | None = None
    ) -> tuple[Frame, ...]: ...
    def split(self, by: str | Expr, proportion: Any, *, salt: str | None = None) -> tuple[Frame, ...]:
        """Divides the rows by a hash of `by`, so that a key falls on the same side on any machine and in any data.

        One proportion gives (left, right). A list that adds up to 1 gives a frame for each.
        """
        return tuple(map(Frame, hash_split.sides(self._plan, self._expression(as_expr(by)), proportion, salt)))

    # Getting rows out

    def batches(
        self,
        size: int,
        *,
        shuffle: bool = False,
        seed: int = 0,
        epochs: int | None = 1,
        last: Last = "short",
        pad: Mapping[str, Any] | None = None,
        shard: Sequence[int] | Auto | None = None,
        buffer: int | str = "256MiB",
        threads: int | None = None,
    ) -> Loader:
        """A Loader of dicts of arrays, `size` rows at a time.

        shuffle, seed: a new order in each epoch, and the same orders for the same seed and `buffer`.
        epochs: how many one loop runs; None never ends.
        last: "short" keeps every row, "drop" gives only full batches, and "fill" adds filler and a column `valid`.
        pad: {name: value} pads those ragged columns to the longest in the batch, and adds `name_length`.
        shard: (rank, world_size) or "auto". All ranks take the same number of steps.
        buffer: the memory for shuffling and prefetching, in bytes.
        """
        ranks = cast("tuple[int, int] | Auto | None", shard)  # checking makes a tuple of a list
        settings = Settings(
            size, shuffle, seed, epochs, last, {} if pad is None else pad, ranks, parse_bytes("buffer", buffer), threads
        )
        return Loader(self._plan, settings.checked(self.schema))

    def materialize(self) -> Frame:
        """The same rows, in memory."""
        columns, rows = passes.gather(self._plan)
        return Frame._of(Memory(columns, self._plan.schema, rows, self._plan.split_salts))

    def collect(self) -> dict[str, Any]:
        """Every row, as one NumPy batch."""
        schema = self._plan.schema
        columns, rows = passes.gather(self._plan, lambda chunk: batches.refuse_null_integers(chunk, schema))
        return batches.cut(columns, schema, [0, rows])[0]

    def _arrow_reader(self) -> pa.RecordBatchReader:
        schema = arrow_schema(self.schema)
        chunks = passes.scan(self._plan, self.columns, lambda columns, _: record_batch(columns, schema))
        return pa.RecordBatchReader.from_batches(schema, chunks)

    def to_arrow(self) -> pa.Table:
        """Every row, as an Arrow table, nulls included."""
        return self._arrow_reader().read_all()

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        """Lets Polars, DuckDB and pyarrow stream the frame."""
        return self._arrow_reader().__arrow_c_stream__(requested_schema)

    def to_pandas(self) -> pd.DataFrame:
        """Every row, as a pandas DataFrame. Integers and bools with nulls get pandas' nullable types."""
        return pandas.data_frame(self.to_arrow())

    def to_spark(self, spark: SparkSession) -> DataFrame:
        """A Spark DataFrame whose tasks run this plan. Executors need feedframe, and the files at the same paths."""
        return spark_output.data_frame(self._plan, spark)

    def write_tfrecord(
        self,
        path: str | os.PathLike[str],
        *,
        record: Record = "example",
        shards: int | None = None,
        compression: TFRecordCompression | None = None,
        overwrite: bool = False,
    ) -> None:
        """Writes the rows in order: to one file, or to a folder of `shards` files. It appears whole or not at all.

        record: "example", "sequence_example" (ragged columns become feature lists) or "bytes".
        compression: "gzip" or "zlib"; a path that ends in .gz implies the first. Plain files shuffle best.
        """
        compression = compression or ("gzip" if os.fspath(path).endswith(".gz") else None)
        writing.write(self._plan, path, TFRecordFormat(self.schema, record, compression), shards, overwrite)

    def write_parquet(
        self,
        path: str | os.PathLike[str],
        *,
        shards: int | None = None,
        compression: ParquetCompression | None = "snappy",
        overwrite: bool = False,
    ) -> None:
        """Writes the rows in order: to one file, or to a folder of `shards` files. It appears whole or not at all."""
        writing.write(self._plan, path, ParquetFormat(self.schema, compression), shards, overwrite)
