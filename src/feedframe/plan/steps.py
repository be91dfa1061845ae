"""The steps of a plan. Each is immutable, and checks itself against the schema before it when it is made.

What runs a plan knows `Step` alone, so a new step is a subclass and nothing else.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

from feedframe.columns import batches
from feedframe.columns.declared import as_declared, as_first_seen, with_its_nulls
from feedframe.columns.parts import Columns
from feedframe.errors import DataError, SchemaError, no_such_column
from feedframe.expr.binding import Bound, Evaluator, bind
from feedframe.expr.context import RowContext, row_number
from feedframe.expr.tree import Node, column_name
from feedframe.schema import Dense, Schema, without_default

Names = dict[str, None]  # an ordered set
Apply = Callable[[Columns, RowContext], Columns]


@dataclass(frozen=True, eq=False, repr=False)
class Step(ABC):
    before: Schema

    def __post_init__(self) -> None:
        self.schema  # noqa: B018  (working it out checks the step)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, field.name) for field in fields(self))  # kernels are closures

    @abstractmethod
    def key(self) -> Any:
        """What goes into the plan's fingerprint, and so into saved states."""

    @property
    def schema(self) -> Schema:
        return self.before

    def inputs(self, outputs: Names) -> Names:
        """The columns it needs in order to give `outputs`."""
        return outputs

    def drawn_after(self, drawn: frozenset[str]) -> frozenset[str]:
        """The columns that depend on a random draw, given those before it that do."""
        return drawn

    def compile(self, outputs: Names) -> Apply | None:
        """A function from its inputs to `outputs`; None if those pass through."""
        return None

    def expressions(self, outputs: Names) -> list[Bound]:
        """Those that it computes for `outputs`, by which chunks are sized."""
        return []

    @property
    def condition(self) -> Bound | None:
        """Which rows it keeps, if it drops any but at the end. It acts before a column is decoded for the batches."""
        return None

    @property
    def most_rows(self) -> int | None:
        """After how many rows it ends the plan."""
        return None

    @property
    def counts_rows(self) -> bool:
        """Whether it asks its context for `ordinals`."""
        return False

    @property
    def calls_user(self) -> bool:
        return False

    @property
    def cache_keys(self) -> list[str | None]:
        """What its results depend on besides `key`. A None among them says that they could change unseen."""
        return [None] if self.calls_user else []

    @property
    def split_salts(self) -> tuple[str | None, ...]:
        """One item, if it is a side of a split."""
        return ()


@dataclass(frozen=True, eq=False, repr=False)
class Scan(Step):
    """The first step, whose `before` is the source's schema. The source has put in the defaults."""

    @cached_property
    def schema(self) -> Schema:
        return {name: without_default(type_) for name, type_ in self.before.items()}

    def key(self) -> Any:
        defaults = [(name, type_.default) for name, type_ in self.before.items() if type_ != self.schema[name]]
        return "scan", list(self.schema), *defaults


@dataclass(frozen=True, eq=False, repr=False)
class Project(Step):
    """New columns, beside the old ones or in place of them. A string stands for the old column of that name."""

    columns: Mapping[str, str | Node]
    keep_others: bool

    @cached_property
    def _copied(self) -> dict[str, str]:
        olds = {name: c if isinstance(c, str) else column_name(c) for name, c in self.columns.items()}
        for old in olds.values():
            if old is not None and old not in self.before:
                raise no_such_column(old, self.before)
        return {name: old for name, old in olds.items() if old is not None}

    @cached_property
    def _computed(self) -> dict[str, Bound]:
        nodes = {n: c for n, c in self.columns.items() if n not in self._copied and isinstance(c, Node)}
        return dict(zip(nodes, bind(list(nodes.values()), self.before)))

    @cached_property
    def schema(self) -> Schema:
        copied, computed = self._copied, self._computed
        new = {name: self.before[copied[name]] if name in copied else computed[name].type for name in self.columns}
        return {**self.before, **new} if self.keep_others else new

    @cached_property
    def counts_rows(self) -> bool:
        return any(bound.counts_rows for bound in self._computed.values())

    @cached_property
    def calls_user(self) -> bool:
        return any(bound.calls_user for bound in self._computed.values())

    @property
    def cache_keys(self) -> list[str | None]:
        return [column._cache_key for column in self.columns.values() if isinstance(column, Node)]

    def passes_on(self, outputs: Names) -> bool:
        return all(name not in self._computed and self._copied.get(name, name) == name for name in outputs)

    def inputs(self, outputs: Names) -> Names:
        needs = (self._computed[n].inputs if n in self._computed else [self._copied.get(n, n)] for n in outputs)
        return {name: None for names in needs for name in names}

    def drawn_after(self, drawn: frozenset[str]) -> frozenset[str]:
        computed = self._computed
        return frozenset(
            n for n in self.schema if (computed[n].draws(drawn) if n in computed else self._copied.get(n, n) in drawn)
        )

    def expressions(self, outputs: Names) -> list[Bound]:
        return [self._computed[name] for name in outputs if name in self._computed]

    def compile(self, outputs: Names) -> Apply:
        copied = {name: self._copied.get(name, name) for name in outputs if name not in self._computed}
        names = [name for name in outputs if name in self._computed]
        evaluate = Evaluator(self.expressions(outputs), names)

        def apply(columns: Columns, context: RowContext) -> Columns:
            return {name: columns[old] for name, old in copied.items()} | dict(zip(names, evaluate(columns, context)))

        return apply

    def key(self) -> Any:
        return "project", self.keep_others, {n: c if isinstance(c, str) else c._digest for n, c in self.columns.items()}

    def __repr__(self) -> str:
        items = [
            repr(name) if isinstance(c, str) and c == name else f"{name!r}: {c!r}" for name, c in self.columns.items()
        ]
        shown = ", ".join(items[:12]) + (f" and {len(items) - 12} more" if len(items) > 12 else "")
        return f"{'assign' if self.keep_others else 'select'} {shown}"


class WithIndex(Project):
    """A column of `row_number()`, before the others."""

    @classmethod
    def named(cls, before: Schema, name: str) -> WithIndex:
        if not isinstance(name, str) or name in before:
            raise SchemaError(f"The index needs a name that no column has, not {name!r}.")
        return cls(before, {name: row_number(), **{old: old for old in before}}, False)

    def key(self) -> Any:
        return "index", next(iter(self.columns))

    def __repr__(self) -> str:
        return f"with_index {next(iter(self.columns))!r}"


@dataclass(frozen=True, eq=False, repr=False)
class Filter(Step):
    expression: Node
    salts: tuple[str | None, ...] = ()

    def __post_init__(self) -> None:
        if (type_ := self.condition.type) != Dense(bool):
            raise SchemaError(f"A filter needs one bool for each row, but {self.expression} is {type_}.")

    @cached_property
    def condition(self) -> Bound:
        return bind([self.expression], self.before)[0]

    @property
    def counts_rows(self) -> bool:
        return self.condition.counts_rows

    @property
    def calls_user(self) -> bool:
        return self.condition.calls_user

    @property
    def cache_keys(self) -> list[str | None]:
        return [self.expression._cache_key]

    @property
    def split_salts(self) -> tuple[str | None, ...]:
        return self.salts

    def key(self) -> Any:
        return "filter", self.expression._digest

    def __repr__(self) -> str:
        return f"filter {self.expression!r}"


@dataclass(frozen=True, eq=False, repr=False)
class Head(Step):
    rows: int

    @property
    def most_rows(self) -> int:
        return self.rows

    def key(self) -> Any:
        return "limit", self.rows

    def __repr__(self) -> str:
        return f"limit {self.rows:,}"


@dataclass(frozen=True, eq=False, repr=False)
class MapBatches(Step):
    function: Callable[[Any], Any]
    after: Schema
    declared: bool  # by the user, who then accepts rounding to it

    @property
    def schema(self) -> Schema:
        return self.after

    @property
    def calls_user(self) -> bool:
        return True

    def inputs(self, outputs: Names) -> Names:
        return dict.fromkeys(self.before) if outputs else {}

    def drawn_after(self, drawn: frozenset[str]) -> frozenset[str]:
        return frozenset(self.after if drawn else ())

    def compile(self, outputs: Names) -> Apply | None:
        def apply(columns: Columns, context: RowContext) -> Columns:
            rows, author = context.rows, repr(self)
            results = call_on_batch(self.function, {name: columns[name] for name in self.before}, self.before, rows)
            if results.keys() != self.after.keys():
                raise DataError(f"{self} returned the columns {list(results)}, but its schema has {list(self.after)}.")
            if self.declared:
                return {
                    name: as_declared(results[name], self.after[name], rows, author, name, True) for name in outputs
                }
            return {name: as_first_seen(results[name], self.after, rows, author, name) for name in outputs}

        return apply if outputs else None

    def key(self) -> Any:
        return "map", list(self.after)

    def __repr__(self) -> str:
        return f"map_batches({getattr(self.function, '__name__', type(self.function).__name__)})"


def call_on_batch(function: Callable[[Any], Any], columns: Columns, schema: Schema, rows: int) -> Mapping[str, Any]:
    batches.refuse_null_integers(columns, schema)
    batch = batches.cut(columns, schema, [0, rows])[0]
    results = function(dict(batch))
    if not isinstance(results, Mapping) or not all(isinstance(name, str) for name in results):
        raise SchemaError(f"The function of map_batches must return a dict of arrays, not a {type(results).__name__}.")
    given = {id(array): (columns[name], schema[name]) for name, array in batch.items()}
    return {
        name: with_its_nulls(data, *given[id(data)]) if id(data) in given else data for name, data in results.items()
    }
