"""The steps that compute some columns of a plan, and those steps as JSON."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from feedframe.derived.concat import Concat
from feedframe.derived.deriving import Derived
from feedframe.errors import SchemaError, listing, warn
from feedframe.expr import as_json, col
from feedframe.expr.joining import without_unused_columns
from feedframe.plan import Plan
from feedframe.plan.steps import MapBatches, Names, Project, Scan, Step
from feedframe.schema import Schema, type_of


class Recipe(NamedTuple):
    inputs: Schema  # with their defaults
    steps: Sequence[tuple[Step, Names]]  # each with the columns that are needed of it
    outputs: Schema

    def feeding(self, names: Iterable[str], steps: int) -> list[str]:
        """The inputs that some columns are made from, as they are after that many steps."""
        needed = dict.fromkeys(names)
        for step, _ in reversed(self.steps[:steps]):
            needed = step.inputs(needed)
        return list(needed)

    def key(self) -> Any:
        def spelled(step: Step, names: Names) -> Any:
            if not isinstance(step, Project):
                return id(step.function) if isinstance(step, MapBatches) else id(step)
            return {name: _expression(step, name)._identity for name in names}

        return dict(self.inputs), [spelled(*each) for each in self.steps]


def _expression(step: Project, name: str) -> Any:
    column = step.columns.get(name, name)
    return col(column) if isinstance(column, str) else column


def computed_columns(plan: Plan) -> frozenset[str]:
    """Those that are more than stored columns or row numbers."""
    before = _computed_before(plan, plan.source.schema)

    def is_computed(name: str) -> bool:
        needed = plan.inputs([name])
        bounds = [bound for step, names in zip(plan.steps, needed) for bound in step.expressions(names)]
        mapped = any(isinstance(step, MapBatches) for step in plan.steps)
        replaced = name in plan.source.schema and name not in needed[0]
        return mapped or replaced or not all(bound.counts_rows for bound in bounds) or not before.isdisjoint(needed[0])

    return frozenset(filter(is_computed, plan.schema))


def _computed_before(plan: Plan, names: Iterable[str]) -> frozenset[str]:
    if isinstance(source := plan.source, Concat):
        return frozenset().union(*map(computed_columns, source.plans)).intersection(names)
    if isinstance(source, Derived):
        inner = computed_columns(source.plan)
        return frozenset(name for name in names if not inner.isdisjoint(source.made_from(name)))
    return source.traits.computed.intersection(names)


def _traced(plan: Plan, outputs: Iterable[str]) -> tuple[Recipe, frozenset[str]]:
    """With those of its inputs that were themselves computed."""
    needed, steps = dict.fromkeys(outputs), []
    schema = {name: type_of(plan.schema, name) for name in needed}
    for step in plan.steps[:0:-1]:
        if step.schema is step.before or (isinstance(step, Project) and step.passes_on(needed)):
            continue
        if any(bound.counts_rows for bound in step.expressions(needed)):
            raise SchemaError(f"A request has no row number, so a transform cannot use those of {step}. Drop them.")
        steps.append((step, needed))
        needed = step.inputs(needed)
    if isinstance(plan.source, Concat):
        parts = [_traced(part, needed) for part in plan.source.plans]
        if all(part.key() == parts[0][0].key() for part, _ in parts[1:]):
            (first, _), earlier = parts[0], frozenset().union(*(names for _, names in parts))
            return Recipe(first.inputs, [*first.steps, *steps[::-1]], schema), earlier
    inputs = {name: type_of(plan.source.schema, name) for name in plan.source.schema if name in needed}
    return Recipe(inputs, steps[::-1], schema), _computed_before(plan, needed)


def recipe_of(plan: Plan) -> Recipe:
    if plan.drawn:
        raise SchemaError(
            f"A request gets no random draws, and {listing(sorted(plan.drawn))} depends on one. Take the transform of "
            "the frame that you evaluate on."
        )
    recipe, earlier = _traced(plan, plan.schema)
    if earlier:
        warn(
            f"The transform takes {listing(sorted(earlier))} as given, though the frame computed that, before "
            "materialize, explode, windows or pack, or differently in the parts of a concat. To start from the stored "
            "values, call transform() on a frame with the same column steps and none of those."
        )
    return recipe


def to_json(recipe: Recipe) -> dict[str, Any]:
    steps = []
    for step, names in recipe.steps:
        if not isinstance(step, Project):
            raise SchemaError(f"A file holds no code, so a transform with {step} cannot be saved. Use expressions.")
        expressions = without_unused_columns([_expression(step, name) for name in names])
        calls, roots = as_json.all_to_json(expressions, _REFUSAL)
        steps.append({"columns": dict(zip(names, roots)), "calls": calls})
    inputs, outputs = map(as_json.schema_to_json, (recipe.inputs, recipe.outputs))
    return {"inputs": inputs, "outputs": outputs, "steps": steps}


_REFUSAL = (
    "cannot be saved with a transform, whose file holds public expressions alone, and no code. Drop that column or "
    "compute it otherwise. For an image of read_tfds, pass decode_images=False and use decode_image."
)


def from_json(content: Any) -> Recipe:
    inputs, outputs = as_json.schema_from_json(content["inputs"]), as_json.schema_from_json(content["outputs"])
    schema, steps = Scan(inputs).schema, list[tuple[Step, Names]]()
    for each in content["steps"]:
        built = as_json.all_from_json(each["calls"])
        step = Project(schema, {name: built[root] for name, root in each["columns"].items()}, False)
        steps.append((step, dict.fromkeys(schema := step.schema)))
    if dict(schema) != outputs:
        raise ValueError("its steps do not give the columns that it names")
    return Recipe(inputs, steps, outputs)
