"""Expressions: `tree` is the value and how it runs, and each other module is one family of functions."""

from __future__ import annotations

from collections.abc import Sequence

from numpy.typing import DTypeLike

from feedframe.arguments import check_integer
from feedframe.errors import SchemaError
from feedframe.expr import arithmetic, categories, images, nulls, shapes, strings, tensors
from feedframe.expr.sparsity import Sparsity, bind_sparse
from feedframe.expr.tree import Value
from feedframe.schema import dtype_name


class Expr(
    arithmetic.Arithmetic,
    nulls.Nulls,
    categories.Categories,
    shapes.Shapes,
    Sparsity,
    tensors.Tensors,
    images.Images,
    strings.HasStrings,
):
    """A recipe for a column. Start one with `col` or `lit`.

    Results are NumPy's, and nulls are SQL's. On ragged and sparse columns, functions apply to the stored values.
    """


def col(name: str) -> Expr:
    """The column of that name."""
    if not isinstance(name, str):
        raise SchemaError(f"A column's name is a string, not {name!r}.")
    return Expr._column(name)


def lit(value: Value) -> Expr:
    """The same number, text, date or array in every row."""
    return Expr._wrap(value)


def as_expr(column: str | Expr) -> Expr:
    """For arguments that take a column: a string is its name."""
    return column if isinstance(column, Expr) else col(column)


def where(condition: Expr, then: Value, otherwise: Value) -> Expr:
    """`then` where the condition is true, and `otherwise` where it is false or null. None gives a null."""
    return lit(condition)._call("where", nulls.bind_where, then, otherwise)


def stack(columns: Sequence[str | Expr], dtype: DTypeLike | None = None) -> Expr:
    """Columns of one shape, side by side along a new first axis. Without `dtype`, no value may change."""
    if isinstance(columns, str | Expr | set | frozenset) or not len(columns):
        raise SchemaError('stack takes a list of columns, such as ff.stack(["x", "y"]).')
    first, *rest = map(as_expr, columns)
    return first._call("stack", shapes.bind_stack, *rest, dtype=None if dtype is None else dtype_name(dtype))


def sparse(indices: str | Expr, values: str | Expr, size: int) -> Expr:
    """A sparse vector from each row's indices and values. They are sorted; a repeated or stray index is an error."""
    return as_expr(indices)._call("sparse", bind_sparse, as_expr(values), size=check_integer("size", size, 1))
