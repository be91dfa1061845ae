"""A user's function of arrays, as an expression."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from operator import itemgetter
from typing import Any, overload

from numpy.typing import DTypeLike

from feedframe.columns import batches
from feedframe.columns.declared import as_declared, with_its_nulls
from feedframe.columns.parts import Parts, from_parts, to_parts
from feedframe.columns.rows import zeros
from feedframe.columns.sizes import fixed_bytes
from feedframe.errors import BadRows, DataError, SchemaError, listing, printable
from feedframe.expr import Expr, as_expr
from feedframe.expr.context import RowContext
from feedframe.expr.tree import Held, Kernel, calls_user, takes_context
from feedframe.schema import ColumnType, Sparse, as_schema, depth_of, item_of, kind_of, without_default

_Types = dict[str | None, ColumnType]  # by the names of a function's results; None if it returns one array


class _Function(Held):
    def __init__(self, function: Callable[..., Any], types: _Types, key: str | None) -> None:
        self.function, self.types = function, types
        self.fingerprint = key, {name: _spelled(type_) for name, type_ in types.items()}
        self.cache_key = key and (key, repr(self))  # the name tells apart most functions that share a key by mistake

    @property
    def identity(self) -> int:
        return id(self.function)

    def __repr__(self) -> str:
        return printable(getattr(self.function, "__name__", type(self.function).__name__))


def _spelled(type_: ColumnType) -> tuple[Any, ...]:
    item = item_of(type_)
    return item.dtype, item.shape, depth_of(type_), type_.size if isinstance(type_, Sparse) else None


def _argument(parts: Parts, type_: ColumnType, number: int, author: str) -> Any:
    dtype = item_of(type_).dtype
    if parts.known is not None and kind_of(dtype) in "biu" and not parts.known.all():
        message = (
            f"input {number} of {author} is missing, and an array of {dtype} cannot hold a null. "
            f"Give it .fill_null({'False' if dtype == 'bool' else 0}) first."
        )
        raise BadRows.at(parts.rows_where(~parts.known)[:1], message, skippable=False)
    return batches.copied(to_parts(from_parts(parts), type_), type_)


@calls_user
@takes_context
def _bind_apply(*inputs: ColumnType, fn: _Function) -> tuple[ColumnType, Kernel]:
    """With named results, the kernel gives a dict of Parts, which only `_bind_result` ever takes."""
    author, single = f"ff.apply({fn})", None in fn.types

    def call(rows: int, operands: tuple[Parts, ...]) -> dict[str | None, Any]:
        arrays = [_argument(parts, inputs[n], n + 1, author) for n, parts in enumerate(operands)]
        try:
            returned = fn.function(*arrays)
        except Exception as error:
            error.add_note(f"Raised by the function of {author}.")
            raise
        if single == isinstance(returned, Mapping):
            wanted = "one array, or be given a dict of types" if single else f"a dict of {listing(fn.types)}"
            raise DataError(f"{author} returned a {type(returned).__name__}, but must return {wanted}.")
        results, given = {None: returned} if single else returned, {id(array): n for n, array in enumerate(arrays)}
        columns = {}
        for name, type_ in fn.types.items():
            if name not in results:
                raise DataError(f"{author} returned no {name!r}, only {listing(results) or 'an empty dict'}.")
            if (n := given.get(id(data := results[name]))) is not None:
                data = with_its_nulls(data, from_parts(operands[n]), inputs[n])
            columns[name] = as_declared(data, type_, rows, author, name, True)
        return columns

    def kernel(context: RowContext, *operands: Parts) -> Any:
        # Few functions are written for no rows.
        columns = call(context.rows, operands) if context.rows else {n: zeros(t, 0) for n, t in fn.types.items()}
        results = {name: to_parts(column, fn.types[name]) for name, column in columns.items()}
        return results[None] if single else results

    return max(fn.types.values(), key=fixed_bytes), kernel


def _bind_result(_: ColumnType, *, name: str, fn: _Function) -> tuple[ColumnType, Kernel]:
    return fn.types[name], itemgetter(name)


@overload
def apply(
    fn: Callable[..., Mapping[str, Any]], *inputs: str | Expr, type: Mapping[str, Any], key: str | None = None
) -> dict[str, Expr]: ...
@overload
def apply(
    fn: Callable[..., Any], *inputs: str | Expr, type: ColumnType | DTypeLike, key: str | None = None
) -> Expr: ...
def apply(fn: Callable[..., Any], *inputs: str | Expr, type: Any, key: str | None = None) -> Expr | dict[str, Expr]:
    """The column that `fn` returns for `inputs`, which are names or expressions, and reach it as a batch's arrays.

    A row's result must depend on that row alone: `fn` is called on parts of batches, from several threads.

    type: of the result, as in a schema. With a dict of types, `fn` returns a dict, and one call gives several columns:
        you get a dict of expressions, for `select` or `assign`.
    key: text that names the function and its version, which you change whenever its results do. With it, what is
        counted from the column is cached on disk, and a saved state checks it.

    >>> frame = ff.from_arrays({"word": ["hi", "you"]})
    >>> frame.assign(codes=ff.apply(lambda words: [list(w.encode()) for w in words], "word", type=ff.Ragged("uint8")))
    word  codes
    str   list[uint8]
    hi    [104, 105]
    you   [121, 111, 117]
    """
    if not callable(fn) or not inputs:
        raise SchemaError('apply takes a function and its columns, as in ff.apply(np.exp2, "x", type="float64").')
    if key is not None and not (isinstance(key, str) and key):
        raise SchemaError(f'key is text that names the function and its version, such as "clean-2", not {key!r}.')
    if (several := isinstance(type, Mapping)) and not type:
        raise SchemaError('type needs a column or more, as in type={"ids": ff.Ragged("int32")}.')
    types = {name: without_default(each) for name, each in as_schema(type if several else {"": type}, "type").items()}
    function = _Function(fn, dict(types.items()) if several else {None: types[""]}, key)
    call = Expr("apply", _bind_apply, tuple(map(as_expr, inputs)), {"fn": function})
    return {name: call._call("result", _bind_result, name=name, fn=function) for name in types} if several else call
