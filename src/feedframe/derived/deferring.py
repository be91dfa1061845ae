"""Moving work from a plan to what is derived from it, so that a window holds images as they are stored.

Random draws move too, since a window may serve several passes of a mixture.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from feedframe.columns.parts import Parts
from feedframe.derived.concat import Concat
from feedframe.derived.deriving import Derived
from feedframe.errors import listing, warn
from feedframe.expr.context import RowContext
from feedframe.expr.draws import draws
from feedframe.expr.tree import Binder, Kernel, Node, column_name, rebuilt, takes_context, walk
from feedframe.order.draws import row_keys
from feedframe.plan import Plan
from feedframe.plan.steps import Filter, Head, Project, Step
from feedframe.schema import ColumnType, Dense

# With the binders that unpack or broadcast, those that give for a list what they give for each of its items.
_ITEMWISE = {"cast", "decode_raw", "tfds.shaped", "tfds.bfloat16", "image_size", "center_crop"}
_FOR_KEYS = "_for_keys"


class Deferred(NamedTuple):
    plan: Plan  # it lacks the late columns, and has others that they are made from
    late: dict[str, Node]

    def settling(self, names: Iterable[str]) -> Deferred:
        """With these computed by the plan after all."""
        if not (now := {name: self.late[name] for name in names if name in self.late}):
            return self
        late = {name: node for name, node in self.late.items() if name not in now}
        spent = {name for node in now.values() for name in inputs_of(node)}
        columns: dict[str, str | Node] = {name: name for name in self.plan.schema if name not in spent}
        return Deferred(self.plan.then(Project(self.plan.schema, columns | now, False)), late)


def inputs_of(expression: Node) -> list[str]:
    return [name for name in map(column_name, walk(expression)) if name is not None]


def is_itemwise(node: Node) -> bool:
    return node._name in _ITEMWISE or any(hasattr(node._binder, mark) for mark in ("inflates", "takes_scalars"))


def deferred(plan: Plan) -> Deferred:
    """No two late columns are made from the same one."""
    state, differs = _of_source(plan), False
    for number, step in enumerate(plan.steps[1:], 2):
        differs = differs or bool(state.late) or (isinstance(step, Project) and any(map(_waits, _nodes(step))))
        state = _through(state, step) if differs else Deferred(plan.upto(number), {})
    return _separated(state) if state.late else Deferred(plan, {})


def _of_source(plan: Plan) -> Deferred:
    """The frames of a concat must all defer the same."""
    parts = [deferred(part) for part in plan.source.plans] if isinstance(plan.source, Concat) else []
    shapes = [({name: node._identity for name, node in part.late.items()}, dict(part.plan.schema)) for part in parts]
    if parts and parts[0].late and all(shape == shapes[0] for shape in shapes):
        return Deferred(Plan.of(Concat([part.plan for part in parts])), parts[0].late)
    return Deferred(plan.upto(1), {})


def _nodes(step: Project) -> list[Node]:
    return [node for column in step.columns.values() if isinstance(column, Node) for node in walk(column)]


def _waits(node: Node) -> bool:
    return hasattr(node._binder, "inflates") or hasattr(node._binder, "draws")


def _with(node: Node, operands: tuple[Node, ...]) -> Node:
    return Node(node._name, node._binder, operands, node._options)


def _substituted(root: Node, columns: Mapping[str, Node]) -> Node:
    def change(node: Node, operands: tuple[Node, ...]) -> Node:
        return _with(node, operands) if (name := column_name(node)) is None else columns.get(name, node)

    return rebuilt(root, change)


def _through(state: Deferred, step: Step) -> Deferred:
    plan = state.plan
    if isinstance(step, Project):
        columns = {n: Node._column(c) if isinstance(c, str) else c for n, c in step.columns.items()}
        return _projected(state, step, {name: _substituted(column, state.late) for name, column in columns.items()})
    if isinstance(step, Filter):
        condition = _substituted(step.expression, state.late)
        return Deferred(plan.then(Filter(plan.schema, condition, step.salts)), state.late)
    if isinstance(step, Head):
        return Deferred(plan.then(Head(plan.schema, step.rows)), state.late)
    plan = plan.then(Project(plan.schema, {name: state.late.get(name, name) for name in step.before}, False))
    return Deferred(plan.then(replace(step, before=plan.schema)), {})


def _free_name(name: str, taken: Collection[str]) -> str:
    name += " (stored)"
    while name in taken:
        name += "'"
    return name


def _projected(state: Deferred, step: Project, columns: Mapping[str, Node]) -> Deferred:
    plan, hidden = state.plan, {name for node in state.late.values() for name in inputs_of(node)}
    early: dict[str, str | Node] = {name: name for name in plan.schema if name not in hidden and step.keep_others}
    columns, late = {**state.late, **columns} if step.keep_others else columns, {}

    def hide(name: str, node: Node) -> Node:
        early[free := _free_name(name, {*early, *columns})] = node
        return Node._column(free)

    for name, column in columns.items():
        early.pop(name, None)
        if waiting := _waiting(column):
            late[name] = _split(column, waiting, partial(hide, name))
        else:
            early[name] = column
    return Deferred(plan.then(Project(plan.schema, early, False)), late)


def _waiting(root: Node) -> set[str]:
    """The nodes to compute late. None, if the images are only summed up, and so are better decoded once."""
    found: dict[str, Node] = {}
    for node in walk(root):
        if _waits(node) or any(operand._identity in found for operand in node._operands):
            found[node._identity] = node
    nodes = found.values()
    return set(found) if all(map(is_itemwise, nodes)) or any(hasattr(n._binder, "draws") for n in nodes) else set()


def _split(root: Node, waiting: set[str], hide: Callable[[Node], Node]) -> Node:
    hidden: dict[str, Node] = {}

    def as_operand(node: Node) -> Node:
        if node._name != "lit" and node._identity not in hidden:
            hidden[node._identity] = hide(node)
        return hidden.get(node._identity, node)

    def change(node: Node, operands: tuple[Node, ...]) -> Node:
        if node._identity not in waiting:
            return node
        operands = tuple(
            new if old._identity in waiting else as_operand(old) for old, new in zip(node._operands, operands)
        )
        if node._binder is None or not hasattr(node._binder, "draws") or node._name.endswith(_FOR_KEYS):
            return _with(node, operands)
        keys = as_operand(Node("row_key", _bind_row_key, (), {}))
        return Node(
            node._name + _FOR_KEYS, draws(partial(_bind_for_keys, node._binder)), (keys, *operands), node._options
        )

    return rebuilt(root, change)


def _separated(state: Deferred) -> Deferred:
    plan, hidden = state.plan, {name for node in state.late.values() for name in inputs_of(node)}
    columns: dict[str, str | Node] = {name: name for name in plan.schema if name not in hidden}
    late = {}
    for name, node in state.late.items():
        own = {}
        for old in inputs_of(node):
            columns[new := _free_name(name, {*columns, *state.late})] = old
            own[old] = Node._column(new)
        late[name] = _substituted(node, own)
    return Deferred(plan.then(Project(plan.schema, columns, False)), late)


def warn_of_draws_apart(expression: Node, plan: Plan) -> None:
    """A draw is that of the row where it is written, so one name draws twice on the two sides of a derived source."""
    names = _draws_in(walk(expression), "random")
    if names := names and names & _earlier_draws(plan, "random" + _FOR_KEYS):
        warn(
            f"The draw {listing(sorted(names))} was also made before a concat, explode or windows, and gives other "
            "values here: a mask would not follow its image. Write both on one side, or give them two names."
        )


def _draws_in(nodes: Iterable[Node], *calls: str) -> set[str]:
    return {node._options["name"] for node in nodes if node._name in calls}


def _earlier_draws(plan: Plan, *calls: str) -> set[str]:
    source = plan.source
    inner = source.plans if isinstance(source, Concat) else [source.plan] if isinstance(source, Derived) else []
    own = _draws_in((node for step in plan.steps if isinstance(step, Project) for node in _nodes(step)), *calls)
    return own.union(*(_earlier_draws(each, "random", "random" + _FOR_KEYS) for each in inner))


@takes_context
def _bind_row_key() -> tuple[ColumnType, Kernel]:
    return Dense("uint64"), lambda context: Parts.of(row_keys(context.stored_numbers(), context.occasion.parts))


def _bind_for_keys(binder: Binder, _: ColumnType, *types: ColumnType, **options: Any) -> tuple[ColumnType, Kernel]:
    """It draws for the rows that it was written for, whose keys are its first operand."""
    type_, kernel = binder(*types, **options)

    def for_keys(context: RowContext, keys: Parts, *operands: Parts) -> Parts:
        return kernel(context._replace(stored_numbers=lambda: keys.values), *operands)

    return type_, for_keys
