"""Column names, from the ways in which users give them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeGuard

from feedframe.arguments import in_order
from feedframe.errors import SchemaError
from feedframe.expr.tree import Node, column_name


def column_names(arguments: Iterable[Any], check: Callable[[Node], None] | None = None) -> list[str]:
    """Each argument is a name, a bare column, or a collection of these. `check` sees each bare column."""
    flat = [
        item for a in arguments for item in (in_order(a) if isinstance(a, Iterable) and not isinstance(a, str) else [a])
    ]
    names = [column_name(item) if isinstance(item, Node) else item for item in flat]
    for item, name in zip(flat, names):
        if not isinstance(name, str):
            raise SchemaError(f"Expected a column's name, not {item!r}. Name an expression, as in select(y=...).")
        if check and isinstance(item, Node):
            check(item)
    return names  # type: ignore[return-value]


def holds_expressions(argument: Any) -> TypeGuard[Mapping[Any, Any]]:
    """As a Fitted does. Any other mapping, such as a schema, stands for its keys."""
    return isinstance(argument, Mapping) and any(isinstance(value, Node) for value in argument.values())


def first_repeated(names: Sequence[str]) -> str | None:
    return next((name for name, count in Counter(names).items() if count > 1), None)
