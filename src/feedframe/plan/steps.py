"""The plan as a value, and its steps. Each step checks itself against the schema before it when it is made."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from feedframe.columns import batches
from feedframe.columns.declared import as_declared
from feedframe.columns.parts import Columns
from feedframe.digest import digest
from feedframe.errors import BadRows, DataError, SchemaError, no_such_column
from feedframe.expr.tree import Bound, Node, column_name
from feedframe.plan.selection import Selection
from feedframe.schema import Dense, Schema, without_default
from feedframe.sources.contract import BlockSource

Names = dict[str, None]  # an ordered set


class Step:
    schema: Schema
    # What passes over the data found out about the plan that ends in this step:
    selection: Selection | None = None  # the rows kept, on the last step that filters
    stop: int | None = None  # on a Limit, the stored row at which it stops

    def inputs(self, outputs: Names) -> Names:
        """The columns it needs in order to give `outputs`."""
        return outputs

    def apply(self, columns: Columns, outputs: Names, rows: int) -> Columns:
        return columns

    def key(self) -> Any:
        """What goes into the plan's fingerprint."""
        raise NotImplementedError

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments

    def __new__(cls, *arguments: Any) -> Self:
        step = super().__new__(cls)
        step._arguments = arguments  # bound expressions hold closures, so a step is pickled as the call that made it
        return step

    _arguments: tuple[Any, ...]


class Scan(Step):
    def __init__(self, source: BlockSource) -> None:
        self.source = source
        self.schema = {name: without_default(type_) for name, type_ in source.schema.items()}

    def key(self) -> Any:
        defaults = [(name, type_.default) for name, type_ in self.source.schema.items() if type_ != self.schema[name]]
        return "scan", list(self.schema), *defaults

    def __repr__(self) -> str:
        return repr(self.source)


class Project(Step):
    """New columns, beside the old ones or in place of them. A string stands for the old column of that name."""

    def __init__(self, before: Schema, columns: Mapping[str, str | Node], keep_others: bool) -> None:
        self._given, self._keep_others = columns, keep_others
        self._columns: dict[str, str | Bound] = {}
        self.schema = schema = dict(before) if keep_others else {}
        for name, column in columns.items():
            old = column if isinstance(column, str) else column_name(column)
            if old is None:
                self._columns[name] = bound = Bound(column, before)  # type: ignore[arg-type]
                schema[name] = bound.type
            elif old in before:
                self._columns[name], schema[name] = old, before[old]
            else:
                raise no_such_column(old, before)

    def inputs(self, outputs: Names) -> Names:
        columns = (self._columns.get(name, name) for name in outputs)
        return {name: None for column in columns for name in ([column] if isinstance(column, str) else column.inputs)}

    def apply(self, columns: Columns, outputs: Names, rows: int) -> Columns:
        results = {}
        for name in outputs:
            column = self._columns.get(name, name)
            try:
                results[name] = columns[column] if isinstance(column, str) else column(columns, rows)
            except BadRows as bad:
                raise bad.in_column(name) from None
        return results

    def key(self) -> Any:
        return "project", self._keep_others, {n: c if isinstance(c, str) else c._digest for n, c in self._given.items()}

    def __repr__(self) -> str:
        items = [
            repr(name) if isinstance(c, str) and c == name else f"{name!r}: {c!r}" for name, c in self._given.items()
        ]
        shown = ", ".join(items[:12]) + (f" and {len(items) - 12} more" if len(items) > 12 else "")
        return f"{'assign' if self._keep_others else 'select'} {shown}"


class Filter(Step):
    """It acts before any column is decoded for the batches: see `Reading.kept`."""

    def __init__(self, before: Schema, condition: Node, split_salt: tuple[str | None, ...] = ()) -> None:
        self.schema, self._text, self._digest = before, repr(condition), condition._digest
        self.condition = Bound(condition, before)
        self.split_salt = split_salt  # one item, if `split` made this filter
        if self.condition.type != Dense(bool):
            raise SchemaError(f"A filter needs one bool for each row, but {condition} is {self.condition.type}.")

    def key(self) -> Any:
        return "filter", self._digest

    def __repr__(self) -> str:
        return f"filter {self._text}"


class Limit(Step):
    def __init__(self, before: Schema, rows: int) -> None:
        self.schema, self.rows = before, rows

    def key(self) -> Any:
        return "limit", self.rows

    def __repr__(self) -> str:
        return f"limit {self.rows:,}"


class WithIndex(Step):
    """The reading, which knows where rows are, fills the column in."""

    def __init__(self, before: Schema, name: str) -> None:
        if not isinstance(name, str) or name in before:
            raise SchemaError(f"The index needs a name that no column has, not {name!r}.")
        self.schema, self.name = {name: Dense("int64"), **before}, name

    def inputs(self, outputs: Names) -> Names:
        return {name: None for name in outputs if name != self.name}

    def key(self) -> Any:
        return "index", self.name

    def __repr__(self) -> str:
        return f"with_index {self.name!r}"


class MapBatches(Step):
    def __init__(self, before: Schema, function: Callable[[Any], Any], schema: Schema, declared: bool) -> None:
        self._before, self._function, self.schema, self._declared = before, function, schema, declared

    def inputs(self, outputs: Names) -> Names:
        return dict.fromkeys(self._before) if outputs else {}

    def apply(self, columns: Columns, outputs: Names, rows: int) -> Columns:
        if not outputs:
            return {}
        results = call_on_batch(self._function, {name: columns[name] for name in self._before}, self._before, rows)
        if results.keys() != self.schema.keys():
            raise DataError(f"{self} returned the columns {list(results)}, but its schema has {list(self.schema)}.")
        return {
            name: as_declared(results[name], self.schema[name], rows, f"{self}", name, self._declared)
            for name in outputs
        }

    def key(self) -> Any:
        return "map", list(self.schema)

    def __repr__(self) -> str:
        return f"map_batches({getattr(self._function, '__name__', type(self._function).__name__)})"


def call_on_batch(function: Callable[[Any], Any], columns: Columns, schema: Schema, rows: int) -> Mapping[str, Any]:
    batches.refuse_null_integers(columns, schema)
    results = function(batches.cut(columns, schema, [0, rows])[0])
    if not isinstance(results, Mapping) or not all(isinstance(name, str) for name in results):
        raise SchemaError(f"The function of map_batches must return a dict of arrays, not a {type(results).__name__}.")
    return results


@dataclass(frozen=True, eq=False)
class Plan:
    steps: tuple[Step, ...]  # a Scan, then the rest

    @classmethod
    def of(cls, source: BlockSource) -> Plan:
        return cls((Scan(source),))

    def then(self, step: Step) -> Plan:
        return Plan((*self.steps, step))

    def upto(self, count: int) -> Plan:
        return Plan(self.steps[:count])

    @property
    def source(self) -> BlockSource:
        return self.steps[0].source  # type: ignore[attr-defined]

    @property
    def schema(self) -> Schema:
        return self.steps[-1].schema

    def numbers_of(self, kind: type[Step]) -> list[int]:
        return [number for number, step in enumerate(self.steps) if isinstance(step, kind)]

    @property
    def last_filter(self) -> int | None:
        """The number of the last step that drops rows anywhere but at the end."""
        return max(self.numbers_of(Filter), default=0 if self.source.traits.drops_rows else None)

    @property
    def stop(self) -> int | None:
        """The stored row at which the limits end the plan. `passes.prepare` works it out."""
        return min((step.stop for step in self.steps if step.stop is not None), default=None)

    @property
    def split_salts(self) -> tuple[str | None, ...]:
        """Of the splits that the rows have been through."""
        return (
            *self.source.traits.split_salts,
            *(s for step in self.steps if isinstance(step, Filter) for s in step.split_salt),
        )

    @property
    def calls_user(self) -> bool:
        return self.source.traits.calls_user or bool(self.numbers_of(MapBatches))

    def inputs(self, outputs: Iterable[str]) -> list[Names]:
        """The columns needed out of each step, for the last to give `outputs`."""
        needed = [dict.fromkeys(outputs)]
        for step in self.steps[:0:-1]:
            names = step.inputs(needed[-1])
            if isinstance(step, Filter) and self.source.traits.skips_bad_rows:
                # A row that the filter could not judge has kept its slot, and must fail again when its turn comes.
                names = names | dict.fromkeys(step.condition.inputs)
            needed.append(names)
        return needed[::-1]

    def fingerprint(self) -> str:
        return digest([step.key() for step in self.steps])

    def cache_key(self) -> str | None:
        """A cache key for what the plan computes; None if that could change unseen."""
        source = None if self.calls_user else self.source.cache_key()
        return source and digest(source, self.fingerprint())
