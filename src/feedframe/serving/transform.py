"""The Transform: what a frame does to its columns, done to requests."""

from __future__ import annotations

import os
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import numpy as np

from feedframe import saved
from feedframe.columns import batches
from feedframe.columns.parts import Columns, to_parts
from feedframe.columns.rows import zeros
from feedframe.errors import SKIP_ADVICE, BadRows, DataError, SchemaError, listing
from feedframe.expr.context import Occasion, RowContext
from feedframe.schema import AnyColumnType, Sparse
from feedframe.serving import recipe as recipes
from feedframe.serving.requests import Intake, Request

_FORMAT, _VERSION = "feedframe.transform", 1


class Transform:
    """A frame's column steps without its data, from `frame.transform()` or `Transform.load`.

    Call it on one request, a dict of Python values, and get the row that training would have had. A dict of columns, a
    list of requests or a table gives a batch, as `collect` does. None is a null, and other keys are ignored. A key
    that is absent or of a wrong type is a DataError that names it. Threads may share one, and it can be pickled.

    >>> transform = ff.read_csv("houses.csv").select(large=ff.col("area") > 100).transform()
    >>> transform({"area": 120})
    {'large': np.True_}
    >>> transform({"area": [50, 120]})
    {'large': array([False,  True])}
    """

    def __init__(self, recipe: recipes.Recipe) -> None:
        if not isinstance(recipe, recipes.Recipe):
            raise SchemaError("A Transform comes from frame.transform() or ff.Transform.load.")
        self._recipe, self._intake = recipe, Intake(recipe.inputs)
        self._stages = [step.compile(names) for step, names in recipe.steps]

    def __reduce__(self) -> tuple[Any, ...]:
        return Transform, (self._recipe,)

    def __repr__(self) -> str:
        return f"<Transform from {listing(self._recipe.inputs)} to {listing(self._recipe.outputs)}>"

    @property
    def inputs(self) -> Mapping[str, AnyColumnType]:
        """The keys that a request needs, with their types: the stored columns that the frame's are made from.

        >>> dict(ff.read_csv("houses.csv").select(large=ff.col("area") > 100).transform().inputs)
        {'area': Dense('int64')}
        """
        return MappingProxyType(self._recipe.inputs)

    def __call__(self, request: Any) -> dict[str, Any]:
        taken, schema = self._intake(request), self._recipe.outputs
        columns = self._computed(taken) if taken.rows else {name: zeros(type_, 0) for name, type_ in schema.items()}
        if taken.is_batch:
            return batches.cut({name: columns[name] for name in schema}, schema, [0, taken.rows])[0]
        others = {name: columns[name] for name in schema if not isinstance(columns[name], np.ndarray)}
        columns |= batches.cut(others, schema, [0, 1])[0] if others else {}
        return {name: columns[name] if isinstance(t, Sparse) else columns[name][0] for name, t in schema.items()}

    def _computed(self, request: Request) -> Columns:
        columns, numbers = request.columns, lambda: np.arange(request.rows)
        context = RowContext(request.rows, Occasion(), numbers, numbers)
        for number, stage in enumerate(self._stages):
            try:
                columns = columns if stage is None else stage(columns, context)
            except BadRows as bad:
                step, names = self._recipe.steps[number]
                column = bad.faults[0].column
                used = bad.inputs or step.inputs(names if column is None else {column: None})
                raise _refusal(request, bad, self._recipe.feeding(used, number)) from None
        try:
            batches.refuse_null_integers(columns, self._recipe.outputs)
        except BadRows as bad:
            keys, row = self._recipe.feeding([bad.faults[0].column or ""], len(self._stages)), bad.faults[0].row
            given = {key: to_parts(request.columns[key][row : row + 1], self._recipe.inputs[key]) for key in keys}
            raise _refusal(request, bad, [key for key in keys if given[key].known is not None] or keys) from None
        return columns

    def save(
        self, path: str | os.PathLike[str], *, overwrite: bool = False, storage_options: Mapping[str, Any] | None = None
    ) -> None:
        """Writes it to `path` as versioned JSON, with its vocabularies, tokenizers and joined tables.

        Without `overwrite`, a path that exists is an error. So is a step that calls a function of yours.

        storage_options: fsspec's, if the path is a URL.

        >>> ff.read_csv("houses.csv").select(large=ff.col("area") > 100).transform().save("transform.json")
        >>> ff.Transform.load("transform.json")({"area": 99})
        {'large': np.False_}
        """
        saved.save(path, _FORMAT, _VERSION, recipes.to_json(self._recipe), overwrite, storage_options)

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, storage_options: Mapping[str, Any] | None = None) -> Transform:
        """Reads what `save` wrote to `path`, in this or an earlier release. No code is run from the file.

        storage_options: fsspec's, if the path is a URL.

        >>> ff.read_csv("houses.csv").select(large=ff.col("area") > 100).transform().save("transform.json")
        >>> ff.Transform.load("transform.json")
        <Transform from 'area' to 'large'>
        """
        return saved.load(path, _FORMAT, _VERSION, lambda content: cls(recipes.from_json(content)), storage_options)


def _refusal(request: Request, bad: BadRows, keys: list[str]) -> DataError:
    row, message, column, _ = bad.faults[0]
    place = f"{f' in row {row}' if request.is_batch else ''}{'' if column is None else f', for column {column!r}'}"
    return DataError(f"The request's {listing(keys, len(keys))}{place}: {message.removesuffix(SKIP_ADVICE)}")
