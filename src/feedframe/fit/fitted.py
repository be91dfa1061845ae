"""Fitting steps in one pass, and the mapping that comes of it."""

from __future__ import annotations

import copy
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from feedframe import saved
from feedframe.arguments import check_integer, parse_bytes
from feedframe.errors import SchemaError, listing, warn
from feedframe.expr import Expr, as_expr, as_json
from feedframe.expr.binding import bind
from feedframe.expr.positions import positions
from feedframe.expr.tree import column_name
from feedframe.fit.applying import Statistics, expression, inverse, spelled, version_of
from feedframe.fit.steps import Recipe
from feedframe.frame import Frame
from feedframe.schema import Sparse, item_of, kind_of
from feedframe.summary import summarize

_FORMAT, _VERSION = "feedframe.fit", 3


class Fitted(Mapping[str, Expr]):
    """Names mapped to ordinary expressions: `frame.assign(fitted)` applies them all, and `fitted[name]` is one.

    It is a read-only mapping. Get one from `fit` or `load`, or make one from the `statistics` of another.

    >>> fitted = ff.fit.Fitted.fit(ff.from_arrays({"x": [10, 30]}), x=ff.fit.standardize("x"))
    >>> ff.from_arrays({"x": [50]}).select(z=fitted["x"]).collect()
    {'z': array([3.], dtype=float32)}
    """

    def __init__(self, statistics: Mapping[str, Statistics]) -> None:
        self._statistics = copy.deepcopy(dict(statistics))
        self._expressions = {name: expression(each) for name, each in self._statistics.items()}

    @classmethod
    def fit(
        cls,
        frame: Frame,
        steps: Mapping[str, Recipe] | None = None,
        /,
        *,
        buffer: int | str = "256MiB",
        threads: int | None = None,
        **more: Recipe,
    ) -> Fitted:
        """Fits every step on `frame`, in one pass. Statistics are of the finite values alone.

        steps, more: the steps, by the names of their results, as a dict and as keywords. The column of each is a name
            or an expression, which is saved with it. A function cannot be, so `assign` the result of `ff.apply` first.
        buffer: steps that need quantiles or counts share it equally, and are exact while their column fits its share.
        threads: they never change the result.

        >>> train, test = ff.read_csv("houses.csv").split("name", 0.8)
        >>> fitted = ff.fit.Fitted.fit(train, area=ff.fit.standardize("area"), band=ff.fit.quantile_bins("price", 4))
        >>> test.assign(fitted).columns
        ['name', 'area', 'price', 'band']
        """
        recipes = {**(steps or {}), **more}
        inputs = {name: _input(frame, name, recipe) for name, recipe in recipes.items()}
        # Steps that need the same of a column share one summary.
        columns = {
            _key(column, recipes[n]): (column, recipes[n].wanted)
            for n in inputs
            for column in inputs[n].columns.values()
        }
        summaries = summarize(
            frame.select({key: column for key, (column, _) in columns.items()})._plan,
            {key: wanted for key, (_, wanted) in columns.items()},
            parse_bytes("buffer", buffer),
            threads and check_integer("threads", threads, 1),
        )
        if summaries and not any(summary.rows for summary in summaries.values()):
            warn("The frame to fit on has no rows, so the statistics mean nothing. Check its filters.")
        statistics = {}
        for name, recipe in recipes.items():
            saved_as, pieces = inputs[name]
            found = [recipe.statistics(summaries[_key(column, recipe)], label) for label, column in pieces.items()]
            statistics[name] = {"step": recipe.step, **saved_as, **_together(found, saved_as, recipe)}
        return cls(statistics)

    def apply(self, name: str, column: str | Expr) -> Expr:
        """The step `name` on another `column`. Its shape must end in the one that was fitted, as a window's does.

        `column` takes the place of all that the step was fitted on, so after a fit on `x.log()`, pass `y.log()`.

        >>> fitted = ff.fit.Fitted.fit(ff.from_arrays({"x": [[0, 10], [2, 30]]}), x=ff.fit.standardize("x"))
        >>> ff.from_arrays({"window": [[[1, 20], [2, 50]]]}).select(z=fitted.apply("x", "window")).collect()["z"]
        array([[[0., 0.],
                [1., 3.]]], dtype=float32)
        """
        return expression(self._step(name), as_expr(column))

    def invert(self, name: str, column: str | Expr) -> Expr:
        """The scaled `column`, such as a model's predictions, back in the units that the step `name` was fitted on.

        Only `standardize` and `quantile_scale` have an inverse. What was clipped stays so.

        >>> fitted = ff.fit.Fitted.fit(ff.from_arrays({"x": [10, 30]}), x=ff.fit.quantile_scale("x", 0, 1))
        >>> ff.from_arrays({"predicted": [-1, 0.5]}).select(x=fitted.invert("x", "predicted")).collect()
        {'x': array([10., 25.], dtype=float32)}
        """
        return inverse(self._step(name), as_expr(column))

    def _step(self, name: str) -> Statistics:
        if name not in self._statistics:
            raise SchemaError(f"No step is called {name!r}. The steps are {listing(self._statistics)}.")
        return self._statistics[name]

    @property
    def statistics(self) -> dict[str, Statistics]:
        """What was fitted, by name, as plain JSON data. It is a copy.

        >>> fitted = ff.fit.Fitted.fit(ff.from_arrays({"x": [10, 30]}), x=ff.fit.standardize("x"))
        >>> fitted.statistics
        {'x': {'step': 'standardize', 'column': 'x', 'mean': 20.0, 'std': 10.0, 'dtype': 'float32'}}
        """
        return copy.deepcopy(self._statistics)

    def save(
        self, path: str | os.PathLike[str], *, overwrite: bool = False, storage_options: Mapping[str, Any] | None = None
    ) -> None:
        """Writes versioned JSON to `path`, whole or not at all. Replacing a file takes `overwrite`.

        storage_options: fsspec's, if the path is a URL.

        >>> fitted = ff.fit.Fitted.fit(ff.from_arrays({"x": [10, 30]}), x=ff.fit.standardize("x"))
        >>> fitted.save("fitted.json")
        >>> fitted.save("fitted.json", overwrite=True)
        >>> ff.fit.Fitted.load("fitted.json")
        Fitted({'x': standardize('x')})
        """
        version = max(map(version_of, self._statistics.values()), default=1)
        saved.save(path, _FORMAT, version, {"statistics": self._statistics}, overwrite, storage_options)

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, storage_options: Mapping[str, Any] | None = None) -> Fitted:
        """What `save` wrote to `path`. A file that is missing, of another kind or of a later version is a DataError.

        storage_options: fsspec's, if the path is a URL.

        >>> fitted = ff.fit.Fitted.fit(ff.from_arrays({"x": [10, 30]}), x=ff.fit.standardize("x"))
        >>> fitted.save("fitted.json")
        >>> ff.fit.Fitted.load("fitted.json") == fitted
        True
        """
        return saved.load(path, _FORMAT, _VERSION, lambda content: cls(content["statistics"]), storage_options)

    def __getitem__(self, name: str) -> Expr:
        return self._expressions[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._expressions)

    def __len__(self) -> int:
        return len(self._expressions)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Fitted) and self._statistics == other._statistics

    def __repr__(self) -> str:
        steps = (f"{name!r}: {each['step']}({spelled(each)})" for name, each in self._statistics.items())
        return f"Fitted({{{', '.join(steps)}}})"


def refuse_draws(frame: Frame, names: Iterable[str], user: str) -> None:
    if drawn := [name for name in names if frame._plan.draws([name])]:
        raise SchemaError(
            f"{user} cannot rest on {listing(drawn)}, which depends on a random draw and so changes in every epoch. "
            "Use the frame as it is before the draw, and assign that afterwards."
        )


class _Input(NamedTuple):
    saved_as: Statistics
    columns: dict[str, Expr]  # the whole, or each position, by the name that messages give it


def _input(frame: Frame, name: str, recipe: Recipe) -> _Input:
    if not isinstance(recipe, Recipe):
        raise SchemaError(f"{name!r} must be a step, such as fit.standardize({name!r}), not {recipe!r}.")
    column = frame._expression(as_expr(recipe.column))
    bare = column_name(column)
    label = repr(column) if bare is None else bare
    type_ = bind([column], frame.schema)[0].type
    if isinstance(type_, Sparse) or kind_of(item_of(type_).dtype) not in recipe.kinds:
        raise SchemaError(f"{recipe.step} cannot be fitted on column {label!r}, which is {type_}.")
    refuse_draws(frame.select({label: column}), [label], recipe.step)
    saved_as: Statistics = {"expression": as_json.to_json(column)} if bare is None else {"column": bare}
    shape = item_of(type_).shape
    if recipe.skip:
        if not shape or not (recipe.per_position or recipe.wanted.by_position):
            raise SchemaError(f"skip needs per_position=True and a vector or tensor. Column {label!r} is {type_}.")
        places = {check_integer(f"skip, for column {label!r},", n, -shape[-1], shape[-1] - 1) for n in recipe.skip}
        saved_as["skip"] = sorted({place % shape[-1] for place in places})
    if math.prod(shape) > 1 and recipe.per_position is None:
        warn(
            f"{recipe.step} pools all {math.prod(shape):,} positions of column {label!r}, which is {type_}. Pass "
            "per_position=True to fit each on its own, as standardize does, or per_position=False to pool them."
        )
    if (math.prod(shape) > 1 or recipe.skip) and recipe.per_position:
        pairs, skip = zip(np.ndindex(shape), positions(column, shape)), saved_as.get("skip", ())
        columns = {f"{label}{list(index)}": each for index, each in pairs if index[-1] not in skip}
        if not columns:
            raise SchemaError(f"skip names every position of column {label!r}, which leaves nothing to fit.")
        return _Input(saved_as | {"shape": list(shape)}, columns)
    return _Input(saved_as, {label: column})


def _together(found: list[Statistics], saved_as: Statistics, recipe: Recipe) -> Statistics:
    """From the statistics of the whole, or of each position that is not skipped. The others' are null."""
    if "shape" not in saved_as:
        return found[0]
    if not recipe.arrays:
        return {"positions": found}
    fitted, together = np.ones(saved_as["shape"], bool), dict(found[0])
    fitted[..., saved_as.get("skip", [])] = False
    for key in recipe.arrays:
        values = np.full(fitted.shape, None)
        values[fitted] = [each[key] for each in found]
        together[key] = values.tolist()
    return together


def _key(column: Expr, recipe: Recipe) -> str:
    return f"{column_name(column) or f'{column} {column._identity}'} {tuple(recipe.wanted)}"
