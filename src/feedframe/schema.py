"""Column types."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike

from feedframe.arguments import check_integer
from feedframe.errors import SchemaError, no_such_column, printable, warn

ShapeLike = SupportsIndex | Sequence[SupportsIndex]

TEXT = ("str", "bytes")
_TIME_UNITS = ("s", "ms", "us", "ns")


def dtype_name(dtype: Any) -> str:
    """The one spelling of a dtype: NumPy's name, "str" or "bytes"."""
    try:
        parsed = np.dtype(np.void if dtype is None else dtype)
    except (TypeError, ValueError):
        parsed = np.dtype(np.void)
    if counts_months(parsed):
        raise SchemaError(f'{parsed} has no fixed length, so no column can have it. Count with "int64", or use days.')
    if (name := _name_of(parsed)) is None:
        raise SchemaError(f'{dtype!r} is not a dtype that a column can have. Use a NumPy name, "str" or "bytes".')
    return name


@lru_cache  # NumPy spells a name out anew each time, and every chunk asks
def _name_of(parsed: np.dtype[Any]) -> str | None:
    if parsed.kind in "UT":
        return "str"
    if parsed.kind == "S":
        return "bytes"
    if parsed.kind in "Mm":
        unit = np.datetime_data(parsed.str)[0]
        if unit in _TIME_UNITS or parsed.name == "datetime64[D]":
            return f"{parsed.name.partition('[')[0]}[{unit}]"
        held = {"generic": "us", "ps": "ns", "fs": "ns", "as": "ns"}.get(unit, "s")
        return f"{parsed.name.partition('[')[0]}[{held}]"
    return parsed.name if parsed.kind in "biufc" and parsed.char not in "gG" else None


def counts_months(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "m" and np.datetime_data(dtype.str)[0] in ("Y", "M")


def other_unit(dtype: Any) -> str | None:
    """NumPy's name for a dtype of time that columns hold in another unit, such as hours in seconds."""
    held, parsed = dtype_name(dtype), np.dtype(dtype)
    return parsed.name if parsed.kind in "Mm" and "[" in parsed.name and parsed.name != held else None


def _declared(dtype: Any) -> str:
    name = dtype_name(dtype)
    if not (isinstance(dtype, str) and dtype == name) and (unit := other_unit(dtype)):
        warn(
            f"No column has the type {unit}, so {name} stands in: times are not rounded, and whole numbers count its "
            f'unit. Declare "{name}", or "int64" for whole numbers; then .cast("{unit}") gives the values of NumPy.'
        )
    return name


@lru_cache
def kind_of(dtype: str) -> str:
    """NumPy's letter for the dtype: one of "biufcMm", "U" for str or "S" for bytes."""
    return np.dtype(dtype).kind


def as_shape(shape: Any) -> tuple[int, ...]:
    sizes = shape if isinstance(shape, list | tuple) else (shape,)
    return tuple(check_integer("Each size in a shape", size, 0, 2**31 - 1) for size in sizes)


def _call(name: str, dtype: object, **options: object) -> str:
    given = "".join(f", {key}={value!r}" for key, value in options.items() if value is not None and value != ())
    return f"{name}({dtype!r}{given})"


@dataclass(frozen=True, init=False, repr=False)
class Dense:
    """A scalar or a fixed-shape tensor in each row. A batch holds an array of (rows, *shape).

    dtype: a NumPy dtype or its name, "str" or "bytes".
    shape: a size or a tuple of them; () for a scalar.
    default: what a reader puts in place of a missing value. It must fit the dtype.

    >>> ff.read_tfrecord("clicks", schema={"age": ff.Dense("int32", default=-1)}).head(2).collect()
    {'age': array([-1, 21], dtype=int32)}
    """

    dtype: str
    shape: tuple[int, ...]
    default: Any
    _note = ""  # not a field, and so no part of equality, the repr or fingerprints

    def __init__(self, dtype: DTypeLike, shape: ShapeLike = (), default: Any = None) -> None:
        object.__setattr__(self, "dtype", _declared(dtype))
        object.__setattr__(self, "shape", as_shape(shape))
        if isinstance(default, list | tuple | np.ndarray):
            flat = np.ravel(np.asarray(default, dtype=object)).tolist()
            if len(flat) != math.prod(self.shape):
                raise SchemaError(f"The default has {len(flat)} values, but the shape is {self.shape}.")
            default = tuple(flat) if self.shape else flat[0]
        object.__setattr__(self, "default", default)
        if default is not None:
            constant(default, self.dtype)

    def __repr__(self) -> str:
        return _call("Dense", self.dtype, shape=self.shape, default=self.default)


@dataclass(frozen=True, init=False, repr=False)
class Ragged:
    """A list of any length in each row. A batch holds a `RaggedArray`.

    Its items have `dtype` and `shape`, or are lists again: `Ragged(Ragged("int64"))`. Only the innermost has a shape.

    >>> ff.read_tfrecord("clicks", schema={"history": ff.Ragged("int8")}).head(3).collect()["history"].to_list()
    [[], [7], [7, 7]]
    """

    dtype: Any  # a dtype's name, or a Ragged
    shape: tuple[int, ...]

    def __init__(self, dtype: DTypeLike | Ragged, shape: ShapeLike = ()) -> None:
        object.__setattr__(self, "dtype", dtype if isinstance(dtype, Ragged) else _declared(dtype))
        object.__setattr__(self, "shape", as_shape(shape))
        if isinstance(dtype, Ragged) and self.shape:
            raise SchemaError("Give the shape to the innermost Ragged.")

    def __repr__(self) -> str:
        return _call("Ragged", self.dtype, shape=self.shape)


@dataclass(frozen=True, init=False, repr=False)
class Sparse:
    """A sparse vector of length `size` in each row. A batch holds a `scipy.sparse.csr_array`.

    `dtype` is bool, an integer type, float32 or float64.

    >>> ff.from_arrays({"x": np.eye(3)}).select(x=ff.col("x").to_sparse()).schema["x"] == ff.Sparse("float64", 3)
    True
    """

    dtype: str
    size: int

    def __init__(self, dtype: DTypeLike, size: int) -> None:
        object.__setattr__(self, "dtype", dtype_name(dtype))
        object.__setattr__(self, "size", check_integer("size", size, 1))
        if kind_of(self.dtype) not in "biuf" or self.dtype == "float16":
            raise SchemaError(f"A sparse column holds bool, integers, float32 or float64, not {self.dtype}.")

    def __repr__(self) -> str:
        return f"Sparse({self.dtype!r}, {self.size})"


@dataclass(frozen=True)
class Unsupported:
    """A stored type that no batch can hold. It is an error only where the column is used."""

    stored: str
    remedy: str = ""

    def refusal(self, name: str) -> SchemaError:
        return SchemaError(
            f"Column {name!r} is stored as {printable(self.stored)}, which no batch can hold. "
            f"Leave it out with .drop({name!r}){self.remedy}."
        )


ColumnType = Dense | Ragged | Sparse
Schema = Mapping[str, Any]  # of ColumnType, or Unsupported


class AnyColumnType(Any):
    """For type checkers: a Dense, Ragged or Sparse, of which only the data says which.

    A union would make an error of `frame.schema["x"].shape`, since a Sparse has none.
    """

    dtype: Any  # a dtype's name, or a Ragged
    shape: tuple[int, ...]
    size: int
    default: Any


def depth_of(type_: ColumnType) -> int:
    """How many levels of lists lie above the items."""
    if isinstance(type_, Ragged):
        return 1 + (depth_of(type_.dtype) if isinstance(type_.dtype, Ragged) else 0)
    return int(isinstance(type_, Sparse))


def item_of(type_: ColumnType) -> Dense:
    """What the innermost lists hold; for a dense column, what a row holds."""
    while isinstance(type_.dtype, Ragged):
        type_ = type_.dtype
    if isinstance(type_, Dense) and type_.default is None:
        return type_
    return _item(type_.dtype, () if isinstance(type_, Sparse) else type_.shape)


_item = lru_cache(1024)(Dense)  # every chunk asks


def nested(item: Dense, depth: int) -> Dense | Ragged:
    """`depth` levels of lists around the item."""
    if depth == 0:
        return item
    lists = Ragged(item.dtype, item.shape)
    for _ in range(depth - 1):
        lists = Ragged(lists)
    return lists


def with_dtype(type_: ColumnType, dtype: Any) -> ColumnType:
    if isinstance(type_, Sparse):
        return Sparse(dtype, type_.size)
    return nested(Dense(dtype, item_of(type_).shape), depth_of(type_))


def noted(type_: Dense, note: str) -> Dense:
    """With a reader's reason for choosing it, which an error about the column's use repeats."""
    object.__setattr__(copy := replace(type_), "_note", note)
    return copy


def without_default(type_: Any) -> Any:
    return replace(type_, default=None) if isinstance(type_, Dense) and type_.default is not None else type_


def constant(value: Any, dtype: str) -> np.ndarray:
    """The value or values as `dtype` (objects, for text), if they fit it exactly. Floats may round to the nearest."""
    kind = kind_of(dtype)
    try:
        if dtype in TEXT:
            items = np.array(value, dtype=object)
            encoded = [item.encode() if isinstance(item, str) else bytes(memoryview(item)) for item in items.flat]
            return np.array([item.decode() for item in encoded] if kind == "U" else encoded, object).reshape(
                items.shape
            )
        given = np.asarray(value, dtype="M8" if kind == "M" else "m8" if kind == "m" else None)
        if counts_months(given.dtype):
            raise ValueError
        with np.errstate(invalid="ignore", over="raise"):
            converted = np.asarray(value, dtype=dtype) if given.dtype.kind in "biufcMm" else None
        if converted is not None:
            back = converted.astype(given.dtype) if kind in "Mm" else converted  # a finer unit has less range
            if kind in "fc" or np.array_equal(back, given, equal_nan=True):
                return converted
    except (TypeError, ValueError, ArithmeticError):
        pass
    raise SchemaError(f"{value!r} is not a value of type {dtype}.")


def as_schema(schema: Mapping[str, Any] | None, argument: str = "schema") -> dict[str, Any]:
    """A user's schema, in which a bare dtype stands for a Dense scalar."""
    if schema is None:
        return {}
    if not isinstance(schema, Mapping) or not all(isinstance(name, str) for name in schema):
        raise SchemaError(f'{argument} must be a dict from column names to types, such as {{"price": "float32"}}.')
    return {name: t if isinstance(t, ColumnType | Unsupported) else Dense(t) for name, t in schema.items()}


def choose_schema(stored: Schema, schema: Schema | None, overrides: Schema | None) -> dict[str, Any]:
    """What to read from files that name their own columns: exactly `schema`, or all, with `overrides` applied."""
    given = as_schema(schema) | as_schema(overrides, "schema_overrides")
    for name, type_ in given.items():
        if name not in stored and getattr(type_, "default", None) is None:
            raise no_such_column(name, stored)
    return given if schema is not None else {**stored, **given}


def type_of(schema: Schema, name: str) -> ColumnType:
    """The type of a column that is about to be used."""
    if name not in schema:
        raise no_such_column(name, schema)
    if isinstance(schema[name], Unsupported):
        raise schema[name].refusal(name)
    return schema[name]
