"""The Frame: which rows and which columns."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NoReturn, overload

import numpy as np
import pyarrow as pa

from feedframe import preview, summary
from feedframe.arguments import check_integer
from feedframe.columns import batches
from feedframe.columns.arrow import arrow_schema, record_batch
from feedframe.columns.declared import types_returned
from feedframe.columns.foreign import from_any
from feedframe.columns.parts import Parts, to_parts
from feedframe.derived import deferring, origins
from feedframe.derived.explode import exploded
from feedframe.derived.pack import Pack
from feedframe.derived.windows import Edge, windowed
from feedframe.errors import BadRows, DataError, Location, SchemaError, describe_fault, no_such_column
from feedframe.execute import joins, passes
from feedframe.expr import Expr, as_expr, lit
from feedframe.expr.names import column_names, first_repeated, holds_expressions
from feedframe.expr.tree import Node, settled
from feedframe.feed.batchable import Batchable
from feedframe.feed.frame_sequence import FrameDataset
from feedframe.outputs import pandas
from feedframe.outputs import spark as spark_output
from feedframe.plan import Plan, hash_split
from feedframe.plan.steps import Filter, Head, MapBatches, Project, Step, WithIndex, call_on_batch
from feedframe.schema import AnyColumnType, Schema, as_schema, type_of, without_default
from feedframe.serving import recipe
from feedframe.serving.transform import Transform
from feedframe.sources import in_memory
from feedframe.sources.contract import BlockSource
from feedframe.sources.memory import Memory
from feedframe.workers import Workers
from feedframe.writers import shards as writing
from feedframe.writers.commit import place_of
from feedframe.writers.parquet import ParquetCompression, ParquetFormat
from feedframe.writers.tfrecord import Record, TFRecordCompression, TFRecordFormat

if TYPE_CHECKING:
    import pandas as pd
    from pyspark.sql import DataFrame, SparkSession


class Frame(Batchable):
    """A lazy table. Get one from a `read_*` or `from_*` function.

    It is immutable and can be pickled, and only the columns that a result needs are decoded. `frame["x"]` is a column,
    `frame[["x", "y"]]` selects, and `frame[condition]` filters. To loop over its rows, use `batches`.

    >>> houses = ff.read_csv("houses.csv")
    >>> houses[houses["area"] > 137][["name", "area"]]
    name      area
    str       int64
    house 98  138
    house 99  139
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
        """The type of each column, in order: a `Dense`, `Ragged` or `Sparse`. The mapping is read-only.

        >>> ff.read_csv("houses.csv").schema["area"]
        Dense('int64')
        """
        return MappingProxyType(self._plan.schema)

    @property
    def columns(self) -> list[str]:
        """The names of the columns, in order, as a new list.

        >>> ff.read_csv("houses.csv").columns
        ['name', 'area', 'price']
        """
        return list(self._plan.schema)

    def count(self) -> int:
        """The number of rows, those that on_error="skip" leaves out included.

        It takes a pass over record files and over filters, which is cached.

        >>> ff.read_csv("houses.csv").filter(ff.col("area") >= 90).count()
        50
        """
        with Workers() as workers:
            return passes.count(self._plan, workers)

    def head(self, n: int = 5) -> Frame:
        """A frame of the first `n` rows, or of all if there are fewer. Only the start of the data is read.

        >>> ff.read_csv("houses.csv").head(2)
        name     area   price
        str      int64  float64
        house 0  40     0.1
        house 1  41     1.1
        """
        return self.limit(n)

    def describe(self) -> Frame:
        """A frame with a row for each column: its counts, and the statistics of its finite values, from one pass.

        `std` is the sample's. A statistic that a column does not have, such as the mean of text, is null.

        >>> frame = ff.from_arrays({"x": [1.0, 3.0, None, np.inf]})
        >>> frame.describe().select("column", "count", "missing", "not_finite", "mean", "max")
        column  count  missing  not_finite  mean     max
        str     int64  int64    int64       float64  float64
        x       3      1        1           2.0      3.0
        """
        described = {name: from_any(values) for name, values in summary.description(self._plan).items()}
        columns = {name: column for name, (column, _) in described.items()}
        schema = {name: type_ for name, (_, type_) in described.items()}
        return Frame._of(Memory(columns, schema, len(columns["column"])))

    def explain(self) -> str:
        """The plan as text, a step on each line, and the stored columns that it reads.

        >>> print(ff.read_csv("houses.csv").filter(ff.col("area") > 90).select("price").explain())
        read_csv(houses.csv), reading 2 of 3 columns: 'price', 'area'
        filter (col('area') > 90)
        select 'price'
        """
        return preview.explanation(self._plan)

    def locate(self, index: int) -> Location:
        """Where this frame's row number `index` is stored. It counts from 0, and one past the end is an error.

        >>> place = ff.read_csv("houses.csv").filter(ff.col("area") >= 90).locate(0)
        >>> place.path, place.row, place.line
        ('houses.csv', 50, 52)
        """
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
            return Expr._column(key, origins.origins_of(self._plan)[key])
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
        """Only the columns in `names`, in that order, and then the `computed` ones, as in `assign`.

        Each of `names` is a name, a bare column, a list of these, or a mapping from names to expressions, such as a
        `Fitted`. A name that is unknown or repeated is an error.

        >>> ff.read_csv("houses.csv").select("name", double=ff.col("area") * 2).head(1)
        name     double
        str      int64
        house 0  80
        """
        columns: list[tuple[str, str | Expr]] = []
        for given in names:
            chosen = column_names([given], lambda column: origins.warn_of_foreign_columns(column, self._plan))
            columns += zip(chosen, map(self._expression, given.values()) if holds_expressions(given) else chosen)
        columns += [(name, self._expression(value)) for name, value in computed.items()]
        if (repeated := first_repeated([name for name, _ in columns])) is not None:
            raise SchemaError(f"Column {repeated!r} is selected twice.")
        return self._then(Project(self._plan.schema, dict(columns), False))

    def drop(self, *names: str | Expr | Iterable[str | Expr]) -> Frame:
        """Without the columns in `names`, which are given as in `select`. An unknown one is an error.

        The name of a struct or a map stands for all its members.

        >>> ff.read_csv("houses.csv").drop("name").columns
        ['area', 'price']
        """
        given = column_names(names)
        members = {n: [c for c in self.schema if c.startswith(f"{n}.")] for n in given if n not in self.schema}
        dropped = set(self._existing([each for name in given for each in members.get(name) or [name]]))
        return self._project(name for name in self.schema if name not in dropped)

    def rename(self, names: Mapping[str, str]) -> Frame:
        """With new `names`, given as {old: new}. Two may swap; an unknown or a repeated name is an error.

        >>> ff.read_csv("houses.csv").rename({"area": "m2"}).columns
        ['name', 'm2', 'price']
        """
        if not isinstance(names, Mapping) or not all(isinstance(name, str) for name in names.values()):
            raise SchemaError('rename takes a dict of names, as in rename({"old": "new"}).')
        self._existing(names)
        renamed = [names.get(name, name) for name in self.schema]
        if (repeated := first_repeated(renamed)) is not None:
            raise SchemaError(f"Two columns would be called {repeated!r}.")
        return self._then(Project(self._plan.schema, dict(zip(renamed, self.schema)), False))

    def assign(self, columns: Mapping[str, Any] | None = None, /, **more: Any) -> Frame:
        """With columns added or replaced, from the dict `columns` and then from the keywords, `more`.

        Each is an expression over the columns as they were before this call, or a constant. A string is text, not a
        column's name, and an array is an error: for the same one in each row, use `ff.lit`.

        >>> ff.from_arrays({"x": [1, 2]}).assign(x=ff.col("x") * 10, old=ff.col("x"), unit="m")
        x      old    unit
        int64  int64  str
        10     1      m
        20     2      m
        """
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

        origins.warn_of_foreign_columns(expression := lit(value), self._plan)
        deferring.warn_of_draws_apart(expression, self._plan)
        try:
            return settled(expression, first_rows)
        except BadRows as bad:
            raise DataError(describe_fault(self.locate(bad.faults[0].row), bad.faults[0])) from None

    def _existing(self, names: Iterable[str]) -> Iterable[str]:
        for name in names:
            if name not in self.schema:
                raise no_such_column(name, self.schema)
        return names

    def with_index(self, name: str = "index") -> Frame:
        """With a first column that numbers the rows from 0, as they are at this point. Its `name` must be new.

        >>> ff.from_arrays({"x": [5, 0, 7]}).with_index().filter(ff.col("x") > 0).collect()
        {'index': array([0, 2]), 'x': array([5, 7])}
        """
        return self._then(WithIndex.named(self._plan.schema, name))

    def map_batches(self, fn: Callable[[dict[str, Any]], Mapping[str, Any]], *, schema: Schema | None = None) -> Frame:
        """The columns that `fn` returns for a dict of arrays, with the same rows in the same order.

        A row's result must depend on that row alone: `fn` is called on parts of batches, from several threads.
        `schema` gives the types that it returns. Without it, `fn` is called now on the first 32 rows.

        >>> ff.from_arrays({"x": [1, 2]}).map_batches(lambda batch: {"y": np.exp2(batch["x"])}).collect()
        {'y': array([2., 4.])}
        """
        if not callable(fn):
            raise SchemaError(f"map_batches takes a function, not {fn!r}.")
        before = {name: type_of(self.schema, name) for name in self.schema}
        if schema is not None:
            after = {name: without_default(type_) for name, type_ in as_schema(schema).items()}
        else:
            columns, rows = passes.gather(self.limit(32)._plan, lambda c: batches.refuse_null_integers(c, before))
            after = types_returned(call_on_batch(fn, columns, before, rows), rows, before)
        return self._then(MapBatches(self._plan.schema, fn, after, schema is not None))

    def join(
        self, other: Any, on: str | Expr | Iterable[str | Expr], *, how: joins.How, suffix: str = "_right"
    ) -> Frame:
        """With the columns of the row of `other` that has the same key. The rows keep this frame's order.

        other: a frame, or a pandas, Polars or Arrow table or a dict of columns. It is read into memory now.
        on: the key's columns, named alike in both. Numbers and times match by value; a null or NaN matches nothing.
        how: "left" gives nulls to a row with no match, and "inner" drops it. A key that `other` repeats is an error.
            "semi" keeps the rows that have a match and "anti" those that have none; neither adds columns.
        suffix: ends the name of a column that this frame has too.

        >>> users = {"user": [7, 8], "city": ["Oslo", "Lima"]}
        >>> ff.from_arrays({"user": [8, 9, 7]}).join(users, on="user", how="left")
        user   city
        int64  str
        8      Lima
        9      null
        7      Oslo
        """
        table = other._plan if isinstance(other, Frame) else Plan.of(in_memory.of_table(other))
        return Frame(joins.joined(self._plan, table, on, how, suffix))

    def transform(self) -> Transform:
        """The steps that compute this frame's columns, without its data, to run on requests. See `Transform`.

        Steps that choose rows are left out. A random draw or a row's number is an error.

        >>> ff.read_csv("houses.csv").select(m2=ff.col("area") * 2).transform()({"area": 50})
        {'m2': np.int64(100)}
        """
        return Transform(recipe.recipe_of(self._plan))

    # Choosing rows

    def filter(self, condition: Expr) -> Frame:
        """The rows for which `condition`, an expression with one bool in each row, is true, and so not null.

        >>> ff.from_arrays({"x": [1, None, 3]}).filter(ff.col("x") != 1).collect()
        {'x': array([3])}
        """
        if not isinstance(condition, Expr):
            raise SchemaError(f'filter takes an expression, such as ff.col("x") > 0, not a {type(condition).__name__}.')
        return self._then(Filter(self._plan.schema, self._expression(condition)))

    def limit(self, n: int) -> Frame:
        """The first `n` rows, or all if there are fewer. With 0 the frame is empty, and keeps its columns.

        >>> ff.read_csv("houses.csv").limit(30).count()
        30
        """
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
        """Divides the rows by a hash of a key, so that the key falls on the same side on any machine and in any data.

        by: the key, a column or an expression, of text or integers. A missing key is a DataError.
        proportion: one number gives (left, right). A list that adds up to 1 gives a frame for each. They are shares
            of the hashes, so the rows' shares are only near them.
        salt: text that gives another hash. A split of a split needs one.

        >>> train, test = ff.read_csv("houses.csv").split("name", 0.8)
        >>> train.count(), test.count()
        (76, 24)
        >>> [part.count() for part in train.split("name", [0.5, 0.25, 0.25], salt="folds")]
        [39, 21, 16]
        """
        return tuple(map(Frame, hash_split.sides(self._plan, self._expression(as_expr(by)), proportion, salt)))

    # Making other rows

    def explode(self, *columns: str | Expr | Iterable[str | Expr]) -> Frame:
        """A row for each item of the lists in `columns`, which must be equally long. Other columns repeat.

        A name that ends in `/` or `.` takes every column that starts with it. A tensor is a list along its first axis.
        An empty or missing list gives no row. Counting, shuffling and sharding take one pass, which is cached.

        >>> ff.from_arrays({"id": [7, 8], "steps/x": [[1, 2], [3]]}).explode("steps/").collect()
        {'id': array([7, 7, 8]), 'steps/x': array([1, 2, 3])}
        """
        return self._derived(exploded(self._plan, columns))

    def windows(
        self,
        windows: Mapping[str, tuple[str | Expr, int, int]],
        *,
        by: str | Expr | Iterable[str | Expr] | None = None,
        stride: int = 1,
        edge: Edge = "drop",
    ) -> Frame:
        """With a column for each of `windows`, {name: (column, start, stop)}: its values in the rows around each.

        Row i gets those of the rows i + start up to, and without, i + stop, as a tensor.

        by: one or more columns. A window never crosses a change in them, so each run must be stored together.
        edge: "drop" keeps the rows whose windows are all whole. "repeat" keeps all, repeats a run's first or last
            value, and adds the bools `name_valid`.
        stride: of the rows that `edge` leaves in a run, the first and every stride-th are kept.

        >>> ff.from_arrays({"x": [1, 2, 3, 4]}).windows({"past": ("x", -2, 0)})
        x      past
        int64  int64[2]
        3      [1, 2]
        4      [2, 3]
        """
        return self._derived(windowed(self._plan, windows, by, stride, edge))

    def _derived(self, plan: Plan) -> Frame:
        origins.inherit(plan, self._plan)
        return Frame(plan)

    def pack(
        self,
        columns: str | Expr | Iterable[str | Expr],
        length: int,
        *,
        split: bool = True,
        separator: Any = None,
        pad: Any = 0,
    ) -> Frame:
        """The lists of `columns`, end to end in rows of `length`. Other columns are dropped.

        It adds `segment_ids`, from 1 in each row with 0 for padding, and `position_ids`, from 0 in each segment.
        An empty or missing list gives nothing. Counting, shuffling and sharding take one pass, which is cached.

        split: cuts documents at the end of a row. With False each stays whole, and one that is too long is an error.
        separator: an item that ends each document; or a dict of them, by column.
        pad: what fills a row that is not full; or a dict by column.

        >>> ff.from_arrays({"ids": [[1, 2], [3, 4, 5]]}).pack("ids", 4, separator=9).to_arrow().to_pydict()["ids"]
        [[1, 2, 9, 3], [4, 5, 9, 0]]
        """
        return self._derived(Plan.of(Pack(self._plan, columns, length, split, separator, pad)))

    # Getting rows out

    def _dataset(self) -> FrameDataset:
        return FrameDataset(self._plan)

    def materialize(self) -> Frame:
        """The same rows, computed now and held in memory, nulls included. The files are not read again.

        >>> small = ff.read_csv("houses.csv").filter(ff.col("area") < 50).materialize()
        >>> small.count()
        10
        """
        self._plan.warn_of_fixed_draws()
        columns, rows = passes.gather(self._plan)
        computed = recipe.computed_columns(self._plan)
        held = Frame._of(Memory(columns, self._plan.schema, rows, self._plan.split_salts, computed=computed))
        origins.inherit(held._plan, self._plan)
        return held

    def collect(self) -> dict[str, Any]:
        """Every row, as one NumPy batch: a dict of arrays, with a RaggedArray for lists and a csr_array for sparse.

        A missing float is NaN, a missing date NaT and missing text None. A missing integer or bool is a DataError: use
        `fill_null` first.

        >>> ff.from_arrays({"x": [1.5, None], "name": ["a", None]}).collect()
        {'x': array([1.5, nan]), 'name': array(['a', None], dtype=object)}
        """
        schema = self._plan.schema
        columns, rows = passes.gather(self._plan, lambda chunk: batches.refuse_null_integers(chunk, schema))
        return batches.cut(columns, schema, [0, rows])[0]

    def _arrow_reader(self) -> pa.RecordBatchReader:
        schema = arrow_schema(self.schema)
        chunks = passes.scan(self._plan, self.columns, lambda columns, _: record_batch(columns, schema))
        return pa.RecordBatchReader.from_batches(schema, chunks)

    def to_arrow(self) -> pa.Table:
        """Every row, as an Arrow table, nulls included.

        >>> ff.from_arrays({"x": [1, None]}).to_arrow().to_pydict()
        {'x': [1, None]}
        """
        return self._arrow_reader().read_all()

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        """Lets Polars, DuckDB and pyarrow stream the frame."""
        return self._arrow_reader().__arrow_c_stream__(requested_schema)

    def to_pandas(self) -> pd.DataFrame:
        """Every row, as a pandas DataFrame. Integers and bools with nulls get pandas' nullable types.

        >>> ff.from_arrays({"x": [1, None]}).to_pandas()
              x
        0     1
        1  <NA>
        """
        return pandas.data_frame(self.to_arrow())

    def to_spark(self, spark: SparkSession) -> DataFrame:
        """A DataFrame of the SparkSession `spark`, whose tasks run this plan.

        Executors need feedframe, and the files at the same paths.

        >>> ff.read_csv("houses.csv").filter(ff.col("area") >= 90).to_spark(spark).count()
        50
        """
        return spark_output.data_frame(self._plan, spark)

    def write_tfrecord(
        self,
        path: str | os.PathLike[str],
        *,
        record: Record = "example",
        shards: int | None = None,
        compression: TFRecordCompression | None = None,
        overwrite: bool = False,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        """Writes the rows in order to `path`, which may be a URL. An unfinished output is never read as whole.

        record: "example", "sequence_example" (ragged columns become feature lists) or "bytes".
        shards: writes a folder of that many files, in place of one file.
        compression: "gzip" or "zlib"; a path that ends in .gz implies the first. Plain files shuffle best.
        overwrite: without it, a path that exists is an error.
        storage_options: fsspec's, for a URL.

        TFRecord holds int64, float32 and bytes, and a value that would change is an error. A null leaves its key out.

        >>> ff.read_csv("houses.csv").select("area").write_tfrecord("areas", shards=2)
        >>> ff.read_tfrecord("areas").count()
        100
        """
        compression = compression or ("gzip" if os.fspath(path).endswith(".gz") else None)
        format_ = TFRecordFormat(self.schema, record, compression)
        writing.write(self._plan, place_of(path, storage_options), format_, shards, overwrite)

    def write_parquet(
        self,
        path: str | os.PathLike[str],
        *,
        shards: int | None = None,
        compression: ParquetCompression | None = "snappy",
        nested: bool | None = None,
        overwrite: bool = False,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        """Writes the rows in order, nulls included, to a `path` or URL. An unfinished output is never read as whole.

        shards: writes a folder of that many files, in place of one file.
        compression: "snappy", "zstd", "gzip", "lz4", "brotli" or None.
        nested: whether columns that came from Parquet or Arrow get back their stored types, structs included. By
            default maps, decimals and lists of tensors do, and a struct's members stay apart, with a warning.
        overwrite: without it, a path that exists is an error.
        storage_options: fsspec's, for a URL.

        >>> ff.read_csv("houses.csv").write_parquet("houses.parquet", compression="zstd")
        >>> ff.read_parquet("houses.parquet").count()
        100
        """
        format_ = ParquetFormat(self.schema, compression, self._plan.source.arrow_fields, nested)
        writing.write(self._plan, place_of(path, storage_options), format_, shards, overwrite)
