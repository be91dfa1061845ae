"""Preprocessing that is fitted on the training rows, and then applied unchanged to any frame.

>>> train = ff.from_arrays({"age": [20, 30, 40], "city": ["Oslo", "Lima", "Oslo"]})
>>> fitted = ff.fit.Fitted.fit(train, age=ff.fit.standardize("age"), city=ff.fit.vocabulary("city"))
>>> ff.from_arrays({"age": [30, 30], "city": ["Lima", "Pune"]}).assign(fitted).to_arrow().to_pydict()
{'age': [0.0, 0.0], 'city': [2, 0]}
"""

from __future__ import annotations

import copy
import math
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import DTypeLike

from feedframe import saved
from feedframe.arguments import check_choice, check_integer, parse_bytes
from feedframe.errors import DataError, SchemaError, warn
from feedframe.expr import Expr, as_expr, as_json, col, where
from feedframe.expr.binding import bind
from feedframe.expr.positions import joined, positions
from feedframe.expr.tree import column_name, expect
from feedframe.frame import Frame
from feedframe.schema import Dense, Sparse, as_shape, item_of, kind_of
from feedframe.summary import Summary, Wanted, summarize

FillBy = Literal["mean", "median", "mode"]

__all__ = ["Fitted", "fill", "quantile_bins", "standardize", "vocabulary"]

_FORMAT, _VERSION = "feedframe.fit", 2

Statistics = dict[str, Any]  # plain JSON


class _Recipe(NamedTuple):
    step: str
    column: str | Expr
    kinds: str  # of the dtypes it takes
    wanted: Wanted
    statistics: Callable[[Summary, str], Statistics]  # also takes the column's name, for messages
    per_position: bool | None  # whether each position of a tensor needs a summary of its own


def standardize(column: str | Expr, *, dtype: DTypeLike = "float32", per_position: bool = True) -> _Recipe:
    """A step for `Fitted.fit`: (x - mean) / std of `column`, as the float `dtype`.

    per_position: each position of a tensor has its own statistics. With False, they are pooled.

    The deviation is the population's. A constant column is only centred. Nulls, NaN and infinities stay.

    >>> train = ff.from_arrays({"x": [10, 30]})
    >>> train.assign(ff.fit.Fitted.fit(train, x=ff.fit.standardize("x"))).collect()
    {'x': array([-1.,  1.], dtype=float32)}
    """
    dtype = expect(Dense(dtype), "f", "a float dtype").dtype

    def statistics(summary: Summary, name: str) -> Statistics:
        assert summary.moments
        mean, std = summary.moments.mean, np.nan_to_num(summary.moments.std(0), posinf=np.inf)
        if not np.isfinite([mean, std]).all():
            raise DataError(f"Column {name!r} has values so large that their spread overflows. Clip them first.")
        return {"mean": mean.tolist(), "std": std.tolist(), "dtype": dtype}

    return _Recipe("standardize", column, "biuf", Wanted(by_position=bool(per_position)), statistics, False)


def quantile_bins(column: str | Expr, bins: int, *, per_position: bool | None = None) -> _Recipe:
    """A step for `Fitted.fit`: which of `bins` equal-frequency bins of `column` the value is in, from 0.

    The rule is that of `pandas.qcut` with duplicates="drop", so ties merge bins. Values beyond those fitted fall in the
    outer bins. NaN gives a null.

    per_position: True fits each position of a tensor on its own, and False pools them, as None does with a warning.

    >>> train = ff.from_arrays({"x": [1, 2, 3, 400]})
    >>> train.assign(ff.fit.Fitted.fit(train, x=ff.fit.quantile_bins("x", 2))).collect()
    {'x': array([0, 0, 1, 1])}
    """
    bins = check_integer("bins", bins, 1, 1 << 20)

    def statistics(summary: Summary, name: str) -> Statistics:
        assert summary.quantiles
        return {"edges": sorted(set(summary.quantiles.cuts(bins))), "rank_error": summary.quantiles.rank_error}

    return _Recipe("quantile_bins", column, "biuf", Wanted(quantiles=True), statistics, per_position)


def vocabulary(
    column: str | Expr,
    *,
    min_count: int = 1,
    max_size: int | None = None,
    unknown: int | None = 0,
    per_position: bool | None = None,
) -> _Recipe:
    """A step for `Fitted.fit`: an id for each value of `column`, from the commonest down. Nulls stay null.

    min_count, max_size: only values seen that often get an id of their own, and only that many.
    unknown: the id of all others, which the values' ids skip. With None they are a DataError.
    per_position: as in `quantile_bins`.

    >>> train = ff.from_arrays({"x": ["Oslo", "Lima", "Oslo"]})
    >>> train.assign(ff.fit.Fitted.fit(train, x=ff.fit.vocabulary("x", min_count=2))).collect()
    {'x': array([1, 0, 1])}
    """
    min_count = check_integer("min_count", min_count, 1)
    max_size = None if max_size is None else check_integer("max_size", max_size, 0)
    unknown = None if unknown is None else check_integer("unknown", unknown, -(2**63))

    def statistics(summary: Summary, name: str) -> Statistics:
        assert summary.counts
        pairs = summary.counts.commonest(max_size, min_count)
        if error := summary.counts.error:
            warn(f"Column {name!r} has more values than fit the buffer, so counts may be up to {error} too low.")
        values = [_to_json(value) for value, _ in pairs]
        return {"values": values, "counts": [count for _, count in pairs], "count_error": error, "unknown": unknown}

    return _Recipe("vocabulary", column, "biuUS", Wanted(counts=True), statistics, per_position)


def fill(column: str | Expr, by: FillBy = "mean", *, per_position: bool | None = None) -> _Recipe:
    """A step for `Fitted.fit`: `column` with its nulls and NaN filled `by` its "mean", "median" or "mode".

    For integers that is rounded, and text has only a mode. A column with no values is a DataError.

    per_position: as in `quantile_bins`.

    >>> train = ff.from_arrays({"x": [1, 2, 90, None]})
    >>> train.assign(ff.fit.Fitted.fit(train, x=ff.fit.fill("x", "median"))).collect()
    {'x': array([ 1,  2, 90,  2])}
    """
    check_choice("by", by, get_args(FillBy))

    def statistics(summary: Summary, name: str) -> Statistics:
        found: list[Any]
        if summary.counts and by == "mode":
            found = [value for value, _ in summary.counts.commonest(1)]
        elif summary.quantiles and by == "median":
            found = [summary.quantiles.exact_median()] if summary.quantiles.count else []
        else:
            assert summary.moments
            found = [float(summary.moments.mean)] if summary.moments.count else []
        if not found:
            raise DataError(f"Column {name!r} has no {by} to fill it with. Use fill_null with a value of your own.")
        convert = _to_json if by == "mode" else round if kind_of(item_of(summary.type).dtype) in "biu" else float
        return {"value": convert(found[0])}

    return _Recipe(
        "fill",
        column,
        "biufUS" if by == "mode" else "biuf",
        Wanted(by == "median", by == "mode"),
        statistics,
        per_position,
    )


def _to_json(value: Any) -> Any:
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value


def _from_json(value: Any) -> Any:
    return value.encode(errors="surrogateescape") if isinstance(value, str) else value


def _column(fitted: Statistics) -> Expr:
    return as_json.from_json(fitted["expression"]) if "expression" in fitted else col(fitted["column"])


def _spelled(fitted: Statistics) -> str:
    return repr(fitted["column"] if "column" in fitted else _column(fitted))


def _expression(fitted: Statistics) -> Expr:
    if "positions" not in fitted:
        return _applied(fitted["step"], fitted, _column(fitted))
    if math.prod(shape := as_shape(fitted["shape"])) != len(fitted["positions"]):
        raise ValueError(f"there must be statistics for each position of {shape}")
    pairs = zip(fitted["positions"], positions(_column(fitted), shape))
    return joined([_applied(fitted["step"], each, column) for each, column in pairs], shape)


def _applied(step: str, fitted: Statistics, column: Expr) -> Expr:
    match step:
        case "standardize":
            std = np.array(fitted["std"], np.float64)
            return ((column - np.array(fitted["mean"], np.float64)) / np.where(std > 0, std, 1)).cast(fitted["dtype"])
        case "quantile_bins":
            return column.bucketize(np.array(fitted["edges"][1:-1], np.float64), right=True)
        case "fill":
            value = _from_json(fitted["value"])
            return (where(column != column, value, column) if isinstance(value, float) else column).fill_null(value)
        case "vocabulary":
            values, unknown = list(map(_from_json, fitted["values"])), fitted["unknown"]
            if unknown is None or not 0 <= unknown < len(values):
                return column.lookup(values, unknown=unknown)
            ids = column.lookup(values, unknown=-1)
            return where(ids < 0, unknown, ids + (ids >= unknown))
    raise ValueError(f"there is no step {step!r}")


class Fitted(Mapping[str, Expr]):
    """Names mapped to ordinary expressions: `frame.assign(fitted)` applies them all, and `fitted[name]` is one.

    It is a read-only mapping. Get one from `fit` or `load`, or make one from the `statistics` of another.

    >>> fitted = ff.fit.Fitted.fit(ff.from_arrays({"x": [10, 30]}), x=ff.fit.standardize("x"))
    >>> ff.from_arrays({"x": [50]}).select(z=fitted["x"]).collect()
    {'z': array([3.], dtype=float32)}
    """

    def __init__(self, statistics: Mapping[str, Statistics]) -> None:
        self._statistics = copy.deepcopy(dict(statistics))
        self._expressions = {name: _expression(each) for name, each in self._statistics.items()}

    @classmethod
    def fit(
        cls,
        frame: Frame,
        steps: Mapping[str, _Recipe] | None = None,
        /,
        *,
        buffer: int | str = "256MiB",
        threads: int | None = None,
        **more: _Recipe,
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
        statistics = {}
        for name, recipe in recipes.items():
            saved_as, pieces = inputs[name]
            found = [recipe.statistics(summaries[_key(column, recipe)], label) for label, column in pieces.items()]
            statistics[name] = {
                "step": recipe.step,
                **saved_as,
                **({"positions": found} if "shape" in saved_as else found[0]),
            }
        return cls(statistics)

    @property
    def statistics(self) -> dict[str, Statistics]:
        """What was fitted, by name, as plain JSON data. It is a copy.

        >>> fitted = ff.fit.Fitted.fit(ff.from_arrays({"x": [10, 30]}), x=ff.fit.standardize("x"))
        >>> fitted.statistics
        {'x': {'step': 'standardize', 'column': 'x', 'mean': 20.0, 'std': 10.0, 'dtype': 'float32'}}
        """
        return copy.deepcopy(self._statistics)

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Writes versioned JSON to the local `path`, whole or not at all. Replacing a file takes `overwrite`.

        >>> fitted = ff.fit.Fitted.fit(ff.from_arrays({"x": [10, 30]}), x=ff.fit.standardize("x"))
        >>> fitted.save("fitted.json")
        >>> fitted.save("fitted.json", overwrite=True)
        >>> ff.fit.Fitted.load("fitted.json")
        Fitted({'x': standardize('x')})
        """
        plain = all("column" in each and "positions" not in each for each in self._statistics.values())
        saved.save(path, _FORMAT, 1 if plain else _VERSION, {"statistics": self._statistics}, overwrite)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Fitted:
        """What `save` wrote to `path`. A file that is missing, of another kind or of a later version is a DataError.

        >>> fitted = ff.fit.Fitted.fit(ff.from_arrays({"x": [10, 30]}), x=ff.fit.standardize("x"))
        >>> fitted.save("fitted.json")
        >>> ff.fit.Fitted.load("fitted.json") == fitted
        True
        """
        return saved.load(path, _FORMAT, _VERSION, lambda content: cls(content["statistics"]))

    def __getitem__(self, name: str) -> Expr:
        return self._expressions[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._expressions)

    def __len__(self) -> int:
        return len(self._expressions)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Fitted) and self._statistics == other._statistics

    def __repr__(self) -> str:
        steps = (f"{name!r}: {each['step']}({_spelled(each)})" for name, each in self._statistics.items())
        return f"Fitted({{{', '.join(steps)}}})"


class _Input(NamedTuple):
    saved_as: Statistics
    columns: dict[str, Expr]  # the whole, or each position, by the name that messages give it


def _input(frame: Frame, name: str, recipe: _Recipe) -> _Input:
    if not isinstance(recipe, _Recipe):
        raise SchemaError(f"{name!r} must be a step, such as fit.standardize({name!r}), not {recipe!r}.")
    column = frame._expression(as_expr(recipe.column))
    bare = column_name(column)
    label = repr(column) if bare is None else bare
    type_ = bind([column], frame.schema)[0].type
    if isinstance(type_, Sparse) or kind_of(item_of(type_).dtype) not in recipe.kinds:
        raise SchemaError(f"{recipe.step} cannot be fitted on column {label!r}, which is {type_}.")
    saved_as: Statistics = {"expression": as_json.to_json(column)} if bare is None else {"column": bare}
    shape = item_of(type_).shape
    if math.prod(shape) > 1 and recipe.per_position is None:
        warn(
            f"{recipe.step} pools all {math.prod(shape):,} positions of column {label!r}, which is {type_}. Pass "
            "per_position=True to fit each on its own, as standardize does, or per_position=False to pool them."
        )
    if math.prod(shape) > 1 and recipe.per_position:
        labels = (f"{label}{list(index)}" for index in np.ndindex(shape))
        return _Input(saved_as | {"shape": list(shape)}, dict(zip(labels, positions(column, shape))))
    return _Input(saved_as, {label: column})


def _key(column: Expr, recipe: _Recipe) -> str:
    return f"{column_name(column) or f'{column} {column._identity}'} {tuple(recipe.wanted)}"
