"""Where each column's values come from, so that a column taken from one frame is not mistaken for another's."""

from __future__ import annotations

import uuid
from weakref import WeakKeyDictionary

from feedframe.derived.concat import Concat
from feedframe.derived.deferring import inputs_of
from feedframe.digest import digest
from feedframe.errors import warn
from feedframe.expr.tree import Node, Origin, column_name
from feedframe.plan import Plan
from feedframe.plan.steps import Project, Step

Origins = dict[str, Origin]

_after: WeakKeyDictionary[Step, Origins] = WeakKeyDictionary()


def origins_of(plan: Plan) -> Origins:
    done = len(plan.steps)
    while done and plan.steps[done - 1] not in _after:
        done -= 1
    origins = _after[plan.steps[done - 1]] if done else _after.setdefault(plan.steps[0], _stored(plan))
    for step in plan.steps[max(done, 1) :]:
        origins = _after[step] = _through(step, origins)
    return origins


def inherit(copy: Plan, original: Plan) -> None:
    """Columns of the same names count as the same."""
    known = origins_of(original)
    _after[copy.steps[-1]] = {n: known.get(n, new) for n, new in _named(copy.steps[-1], uuid.uuid4().hex).items()}


def warn_of_foreign_columns(expression: Node, plan: Plan) -> None:
    for name, origin in expression._taken:
        if name in plan.schema and origin.isdisjoint(origins_of(plan)[name]):
            warn(
                f"Column {name!r} was taken from another frame, where it may hold other values. An expression keeps "
                f"only the name, so this frame's {name!r} is used. If that is meant, write ff.col({name!r}). To use "
                "values from before a change, keep them under another name with assign."
            )


def _named(step: Step, key: str) -> Origins:
    return {name: frozenset({f"{key} {name}"}) for name in step.schema}


def _stored(plan: Plan) -> Origins:
    if isinstance(source := plan.source, Concat):
        parts = list(map(origins_of, source.plans))
        return {name: frozenset().union(*(part[name] for part in parts)) for name in source.schema}
    paths = [file.path for file in source.traits.files]
    return _named(plan.steps[0], digest(paths) if paths else uuid.uuid4().hex)


def _through(step: Step, before: Origins) -> Origins:
    if not isinstance(step, Project):
        return before if step.schema is step.before else _named(step, uuid.uuid4().hex)

    def origin(column: str | Node) -> Origin:
        if isinstance(column, str):
            return before[column]
        if (name := column_name(column)) is not None:
            return before[name]
        inputs = [sorted(before[name]) for name in inputs_of(column)]
        return frozenset({uuid.uuid4().hex if step.counts_rows else digest(column._identity, inputs)})

    return (before if step.keep_others else {}) | {name: origin(column) for name, column in step.columns.items()}
