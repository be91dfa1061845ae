"""The expression tree.

A function of the tree is a *binder*: given the types of its operands and its options, it checks them and returns the
type of its result and a kernel from Parts to Parts. Trees are walked without recursion, since `sum(columns)` is deep.
"""

from __future__ import annotations

import datetime
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, Self, TypeAlias, TypeVar, cast

import numpy as np
import pyarrow as pa

from feedframe.columns.foreign import from_any
from feedframe.columns.parts import Parts, to_parts
from feedframe.columns.rows import take_column
from feedframe.columns.times import as_held
from feedframe.digest import digest
from feedframe.errors import SchemaError
from feedframe.schema import ColumnType, Dense, item_of, kind_of

Kernel = Callable[..., Parts]
Binder = Callable[..., tuple[ColumnType, Kernel]]

Constant = complex | str | bytes | datetime.date | datetime.timedelta | np.generic | np.ndarray | Sequence[Any] | None
Value: TypeAlias = "Node | Constant"

Origin = frozenset[str]  # names for what a column's values are made of: one, or after a concat several

N = TypeVar("N", bound="Node")

_MOST_TEXT = 300


@dataclass(frozen=True)
class Scalar:
    """A literal as an operand. A Python number takes the dtype of the column it meets, as in NumPy."""

    value: Any

    @property
    def type(self) -> Dense:
        return Dense("float64") if self.value is None else item_of(from_any(self._one_row())[1])

    def _one_row(self) -> np.ndarray:
        value = np.nan if self.value is None else self.value
        return np.array([value], object if isinstance(value, str | bytes) else None)

    def repeated(self, rows: int) -> Parts:
        column, type_ = from_any(self._one_row())
        parts = to_parts(take_column(column, np.zeros(rows, np.int64)), type_)
        return Parts.of(parts.values, np.zeros(rows, bool)) if self.value is None else parts


class Held:
    """An option that is no plain value, such as a function. It has a name for each way that nodes are compared."""

    fingerprint: Any  # for saved states: the same in any process, and with any version of a library
    cache_key: Any  # changes whenever its results may; None if they could change unseen
    identity: Any  # within this process: nodes that agree in it are computed once


def takes_scalars(binder: Binder) -> Binder:
    """Marks a binder that gets a literal as a Scalar, both for its type and in its kernel, rather than as a column."""
    binder.takes_scalars = True  # type: ignore[attr-defined]
    return binder


def takes_context(binder: Binder) -> Binder:
    """Marks a binder whose kernel gets a RowContext before its operands."""
    binder.takes_context = True  # type: ignore[attr-defined]
    return binder


def counts_rows(binder: Binder) -> Binder:
    """The same, for one that asks the context for `ordinals`, which take a pass over the filters before it."""
    binder.counts_rows = True  # type: ignore[attr-defined]
    return takes_context(binder)


def calls_user(binder: Binder) -> Binder:
    """Marks a binder whose kernel runs a user's function, which may be slow or return a lot."""
    binder.calls_user = True  # type: ignore[attr-defined]
    return binder


def inflates(binder: Binder) -> Binder:
    """Marks a binder that unpacks compressed data, so that only its type, if anything, bounds its result."""
    binder.inflates = True  # type: ignore[attr-defined]
    return binder


def learns_from_rows(option: str, learn: Callable[..., Any]) -> Callable[[Binder], Binder]:
    """Marks a binder whose `option`, if it is None, is learn(the first rows of its operand, **the other options)."""

    def mark(binder: Binder) -> Binder:
        binder.learns = option, learn  # type: ignore[attr-defined]
        return binder

    return mark


class Node:
    """What every expression is made of. Subclasses add methods and no state."""

    __array_ufunc__ = None  # so that `array + expression` comes to us

    def __init__(self, name: str, binder: Binder | None, operands: tuple[Node, ...], options: dict[str, Any]) -> None:
        self._name, self._binder, self._operands, self._options = name, binder, operands, options
        # Saved states hold this, so a function's name and options are part of their format.
        self._digest: str = digest(name, [operand._digest for operand in operands], _fingerprints(options))
        self._identity: str = self._digest
        self._cache_key: str | None = self._digest
        held = [option for option in options.values() if isinstance(option, Held)]
        if held or any(operand._identity != operand._digest for operand in operands):
            self._identity = digest(self._digest, [o._identity for o in operands], [each.identity for each in held])
            keys = [operand._cache_key for operand in operands] + [each.cache_key for each in held]
            self._cache_key = None if None in keys else digest(self._digest, keys)
        self._to_learn = hasattr(binder, "learns") and options[binder.learns[0]] is None  # type: ignore[union-attr]
        self._unsettled: bool = self._to_learn or any(operand._unsettled for operand in operands)
        # The columns in it that came from `frame[name]`. They are no part of its value.
        self._taken: frozenset[tuple[str, Origin]] = frozenset().union(*(operand._taken for operand in operands))
        text = self._spell()
        self._text = text if len(text) <= _MOST_TEXT else f"{text[: _MOST_TEXT // 2]} ... {text[-_MOST_TEXT // 2 :]}"

    def _spell(self) -> str:
        texts = [operand._text for operand in self._operands]
        if self._name == "col":
            return f"col({self._options['name']!r})"
        if self._name == "lit":
            return repr(self._options["value"])
        if not self._name[0].isalpha():
            return f"({f' {self._name} '.join(texts)})" if len(texts) > 1 else f"{self._name}{texts[0]}"
        texts += [f"{key}={_brief(value)}" for key, value in self._options.items() if value is not None]
        return f"{self._name}({', '.join(texts)})"

    @classmethod
    def _column(cls, name: str, origin: Origin | None = None) -> Self:
        column = cls("col", None, (), {"name": name})
        if origin is not None:
            column._taken = frozenset({(name, origin)})
        return column

    @classmethod
    def _wrap(cls, value: Any) -> Self:
        if isinstance(value, cls):
            return value
        if hasattr(value, "asm8"):  # pandas' times, which may have nanoseconds
            value = value.asm8
        if isinstance(value, datetime.datetime) and value.tzinfo:
            value = value.astimezone(datetime.UTC).replace(tzinfo=None)
        if isinstance(value, datetime.date | datetime.timedelta):
            value = np.datetime64(value) if isinstance(value, datetime.date) else np.timedelta64(value)
        elif isinstance(value, np.str_ | np.bytes_):
            value = value.item()
        elif isinstance(value, list | tuple | np.ndarray):
            try:
                value = np.array(value)
            except ValueError:
                raise SchemaError("A constant array must have one shape.") from None
        if not isinstance(value, bool | int | float | complex | str | bytes | np.generic | np.ndarray | None):
            raise SchemaError(f"Expected an expression, a number or text, not a {type(value).__name__}.")
        if isinstance(value, np.ndarray | np.generic) and value.dtype.name.endswith(("ps]", "fs]", "as]")):
            value = as_held(value)  # NumPy would bring a column to that unit, whose range is days at most
        return cls("lit", None, (), {"value": value})

    def _call(self, name: str, binder: Binder, /, *others: Any, **options: Any) -> Self:
        return type(self)(name, binder, (self, *map(self._wrap, others)), options)

    def __repr__(self) -> str:
        return self._text

    def __bool__(self) -> NoReturn:
        raise SchemaError(
            "An expression has no truth value. Write & for `and`, | for `or`, ~ for `not` and .is_in for `in`, "
            "with each comparison in parentheses: (a > 0) & (b < 1)."
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (type(self), [(n._name, n._binder, operands, n._options) for n, operands in numbered(self)])


def _fingerprints(options: dict[str, Any]) -> dict[str, Any]:
    return {key: value.fingerprint if isinstance(value, Held) else value for key, value in options.items()}


def _brief(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return repr(value.tolist()) if value.size <= 8 else f"<{value.size} values>"
    return f"<{len(value)} values>" if isinstance(value, pa.Array) else repr(value)


def _rebuild(cls: type[Node], flat: list[tuple[str, Binder | None, list[int], dict[str, Any]]]) -> Node:
    built: list[Node] = []
    for name, binder, operands, options in flat:
        built.append(cls(name, binder, tuple(built[number] for number in operands), options))
    return built[-1]


def walk(root: Node) -> Iterator[Node]:
    """Each distinct subexpression once, after its operands."""
    seen: set[str] = set()
    pending = [(root, False)]
    while pending:
        node, ready = pending.pop()
        if ready:
            yield node
        elif node._identity not in seen:
            seen.add(node._identity)
            pending.append((node, True))
            pending += [(operand, False) for operand in reversed(node._operands)]


def rebuilt(root: Node, change: Callable[[Node, tuple[Node, ...]], Node]) -> Node:
    """With change(node, its changed operands) in place of each node."""
    built: dict[str, Node] = {}
    for node in walk(root):
        built[node._identity] = change(node, tuple(built[operand._identity] for operand in node._operands))
    return built[root._identity]


def numbered(root: Node) -> list[tuple[Node, list[int]]]:
    """As `walk`, each with the places of its operands in the list."""
    nodes = list(walk(root))
    numbers = {node._identity: number for number, node in enumerate(nodes)}
    return [(node, [numbers[operand._identity] for operand in node._operands]) for node in nodes]


def settled(root: N, first_rows: Callable[[Node], Parts]) -> N:
    """The expression with every option filled in that `learns_from_rows` left open."""

    def change(node: Node, operands: tuple[Node, ...]) -> Node:
        options = dict(node._options)
        if node._to_learn:
            option, learn = node._binder.learns  # type: ignore[union-attr]
            del options[option]
            options[option] = learn(first_rows(operands[0]), **options)
        return type(root)(node._name, node._binder, operands, options)

    return cast(N, rebuilt(root, change)) if root._unsettled else root


def column_name(node: Node) -> str | None:
    """The name, if the expression is a bare column."""
    return node._options["name"] if node._name == "col" else None


def expect(type_: ColumnType, kinds: str, what: str) -> Dense:
    """The column's item, if its dtype is of one of NumPy's `kinds`."""
    item = item_of(type_)
    if kind_of(item.dtype) not in kinds:
        raise SchemaError(f"this needs {what}, not {type_}.")
    return item


def booleans(array: pa.Array) -> np.ndarray:
    return to_parts(array, Dense("bool")).values
