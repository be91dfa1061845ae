"""Expressions: `tree` is the value and how it runs, and each other module is one family of functions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from numpy.typing import DTypeLike

from feedframe.arguments import check_integer
from feedframe.errors import SchemaError
from feedframe.expr import arithmetic, categories, files, images, nulls, shapes, strings, tensors, tokens
from feedframe.expr.crosses import bind_cross
from feedframe.expr.dates import HasDates
from feedframe.expr.draws import bind_random, check_name
from feedframe.expr.indexing import Indexing
from feedframe.expr.names import holds_expressions
from feedframe.expr.reductions import Reductions
from feedframe.expr.sparsity import Sparsity, bind_sparse
from feedframe.expr.tree import Binder, Value
from feedframe.schema import ShapeLike, as_shape, dtype_name, other_unit


class Expr(
    arithmetic.Arithmetic,
    nulls.Nulls,
    categories.Categories,
    shapes.Shapes,
    Indexing,
    Reductions,
    HasDates,
    Sparsity,
    tensors.Tensors,
    images.Images,
    files.Files,
    tokens.Tokens,
    strings.HasStrings,
):
    """A recipe for a column. Start one with `col` or `lit`, and use it in `select`, `assign` or `filter`.

    Results are NumPy's, integer overflow included. Nulls are SQL's: they spread, and NaN is not one. On ragged and
    sparse columns, functions apply to the stored values. Write `&`, `|` and `~` for `and`, `or` and `not`, with each
    comparison in parentheses. `x[...]` is NumPy's indexing within each row. An expression has no truth value and no
    hash, and is not iterable.

    >>> x = ff.col("x")
    >>> ff.from_arrays({"x": [1, None, 3]}).select(odd=2 * x + 1, inside=(x > 0) & (x < 2))
    odd    inside
    int64  bool
    3      True
    null   null
    7      False
    """


def col(name: str) -> Expr:
    """The column called `name`. If a frame lacks it, that is an error where the expression is given to the frame.

    >>> ff.from_arrays({"x": [1, 2]}).select(y=ff.col("x") * 10).collect()
    {'y': array([10, 20])}
    """
    if not isinstance(name, str):
        raise SchemaError(f"A column's name is a string, not {name!r}.")
    return Expr._column(name)


def lit(value: Value) -> Expr:
    """The same `value` in every row: a number, text, a date or an array. None is a null, of type float64.

    >>> ff.from_arrays({"x": [1, 2]}).select(y=ff.lit([7, 8]).get(1)).collect()
    {'y': array([8, 8])}
    """
    return Expr._wrap(value)


def random(name: str, shape: ShapeLike = ()) -> Expr:
    """Uniform float32 in [0, 1), of `shape` in each row, and new in each epoch.

    A draw depends on the loader's seed, the epoch, the `name` and the row, so it is the same on any ranks, threads or
    batch size, and after a resume. Equal names draw alike. Outside a loader the seed and the epoch are 0. A filter, a
    split or a fit that depends on a draw is an error.

    >>> loader = ff.from_arrays({"x": [1, 2]}).select(a=ff.random("noise"), b=ff.random("noise")).batches(2)
    >>> (first,), (second,) = loader, loader
    >>> np.array_equal(first["a"], first["b"]), np.array_equal(first["a"], second["a"])
    (True, False)
    """
    check_name(name)
    return Expr("random", bind_random, (), {"name": name, "shape": as_shape(shape)})


def as_expr(column: str | Expr) -> Expr:
    """For arguments that take a column: a string is its name."""
    return column if isinstance(column, Expr) else col(column)


def where(condition: Expr, then: Value, otherwise: Value) -> Expr:
    """`then` where `condition` is true, and `otherwise` where it is false or null.

    Each is an expression or a constant. A string is text, not a column's name, and None gives a null.

    >>> ff.from_arrays({"x": [-1, None, 3]}).select(y=ff.where(ff.col("x") > 0, "up", "not up")).collect()
    {'y': array(['not up', 'not up', 'up'], dtype=object)}
    """
    return lit(condition)._call("where", nulls.bind_where, then, otherwise)


Several = Sequence[str | Expr] | Mapping[str, Expr]


def _several(function: str, columns: Several) -> list[Expr]:
    if isinstance(columns, str | Expr | set | frozenset) or not len(columns):
        raise SchemaError(f'{function} takes a list of columns, such as ["x", "y"].')
    return list(map(lit, columns.values()) if holds_expressions(columns) else map(as_expr, columns))


def _stacked(function: str, binder: Binder, columns: Several, dtype: DTypeLike | None) -> Expr:
    first, *rest = _several(function, columns)
    if dtype is not None and other_unit(dtype):
        first, *rest = (column.cast(dtype) for column in (first, *rest))
    return first._call(function, binder, *rest, dtype=None if dtype is None else dtype_name(dtype))


def stack(columns: Several, dtype: DTypeLike | None = None) -> Expr:
    """`columns` of one shape, side by side along a new first axis of each row. A `Fitted` gives its expressions.

    They are cast to `dtype`. Without it they need one that holds them all exactly, which int64 and floats lack.

    >>> ff.from_arrays({"a": [1, 2], "b": [0.5, 1.5]}).select(x=ff.stack(["a", "b"], "float32"))
    x
    float32[2]
    [1.0, 0.5]
    [2.0, 1.5]
    """
    return _stacked("stack", shapes.bind_stack, columns, dtype)


def hstack(columns: Several, dtype: DTypeLike | None = None) -> Expr:
    """The scalars and vectors in `columns`, end to end in one vector. A `Fitted` gives its expressions.

    They are cast to `dtype`, as in `stack`. If any is a list, so is the result; a missing list adds nothing.

    >>> frame = ff.from_arrays({"age": [30, 40], "city": [2, 0]})
    >>> frame.select(x=ff.hstack(["age", ff.col("city").one_hot(3)], "float32"))
    x
    float32[4]
    [30.0, 0.0, 0.0, 1.0]
    [40.0, 1.0, 0.0, 0.0]
    """
    return _stacked("hstack", shapes.bind_hstack, columns, dtype)


def cross(columns: Several, n: int) -> Expr:
    """An id below `n` for the combination of values in `columns`, equal to TensorFlow's `tf.sparse.cross_hashed`.

    They hold text, integers or bools, and their order matters. Any null gives a null. A scalar meets each item of a
    list. Two lists meet item by item, where TensorFlow would pair every item with every other.

    >>> frame = ff.from_arrays({"a": ["ab", "a"], "b": ["c", "bc"]})
    >>> frame.select(y=ff.cross(["a", "b"], 1000)).to_arrow().to_pydict()
    {'y': [419, 942]}
    """
    first, *rest = _several("cross", columns)
    return first._call("cross", bind_cross, *rest, n=check_integer("n", n, 1))


def sparse(indices: str | Expr, values: str | Expr, size: int) -> Expr:
    """A sparse vector of length `size`, from each row's lists of `indices` and `values`.

    They are sorted by index. An index that is repeated, missing or out of range is an error, as are unequal lengths.

    >>> ff.from_arrays({"at": [[3, 0], []], "value": [[1.0, 2.0], []]}).select(y=ff.sparse("at", "value", 4))
    y
    sparse float64[4]
    [0: 2.0, 3: 1.0]
    []
    """
    return as_expr(indices)._call("sparse", bind_sparse, as_expr(values), size=check_integer("size", size, 1))
