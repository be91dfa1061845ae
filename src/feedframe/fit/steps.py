"""The steps: what each needs to know of a column, and the statistics that it keeps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import DTypeLike

from feedframe.arguments import check_choice, check_integer
from feedframe.errors import DataError, SchemaError, warn
from feedframe.expr import Expr
from feedframe.expr.tree import expect
from feedframe.fit.applying import Statistics, to_json
from feedframe.schema import Dense, item_of, kind_of
from feedframe.summary import Summary, Wanted

FillBy = Literal["mean", "median", "mode"]


class Recipe(NamedTuple):
    step: str
    column: str | Expr
    kinds: str  # of the dtypes it takes
    wanted: Wanted
    statistics: Callable[[Summary, str], Statistics]  # also takes the column's name, for messages
    per_position: bool | None  # whether each position of a tensor needs a summary of its own
    skip: tuple[int, ...] = ()  # places along the last axis that are left as they are
    arrays: tuple[str, ...] = ()  # statistics that are saved in the tensor's shape, rather than position by position


def _places(skip: int | Sequence[int]) -> tuple[int, ...]:
    places = np.ravel(np.array(skip, object)).tolist()
    if any(isinstance(place, bool | np.bool_) for place in places) or any(places.count(bit) > 1 for bit in (0, 1)):
        raise SchemaError(
            "skip takes positions, not a mask. For one that is True where to scale, pass np.flatnonzero(~mask)."
        )
    return tuple(check_integer("skip", place, -(2**31)) for place in places)


def standardize(
    column: str | Expr, *, dtype: DTypeLike = "float32", per_position: bool = True, skip: int | Sequence[int] = ()
) -> Recipe:
    """A step for `Fitted.fit`: (x - mean) / std of `column`, as the float `dtype`.

    per_position: each position of a tensor has its own statistics. With False, they are pooled.
    skip: positions along the last axis that keep their values, such as -1 for a robot's gripper.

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

    return Recipe(
        "standardize", column, "biuf", Wanted(by_position=bool(per_position)), statistics, False, _places(skip)
    )


def quantile_scale(
    column: str | Expr,
    low: float = 0.01,
    high: float = 0.99,
    *,
    clip: bool = False,
    dtype: DTypeLike = "float32",
    per_position: bool = True,
    skip: int | Sequence[int] = (),
) -> Recipe:
    """A step for `Fitted.fit`: `column` scaled so that its quantiles `low` and `high` are -1 and 1.

    low, high: shares of the values. 0 and 1 are the least and the greatest.
    clip: whether values beyond those quantiles become -1 and 1.
    dtype, per_position, skip: as in `standardize`.

    Where the two quantiles are equal it gives 0, with a warning unless the values are constant. Nulls and NaN stay.

    >>> train = ff.from_arrays({"action": [[0.0, 7, 0], [10, 7, 1], [40, 7, 1]]})
    >>> step = ff.fit.quantile_scale("action", 0, 0.75, clip=True, skip=-1)
    >>> train.assign(ff.fit.Fitted.fit(train, action=step)).collect()["action"]
    array([[-1. ,  0. ,  0. ],
           [-0.2,  0. ,  1. ],
           [ 1. ,  0. ,  1. ]], dtype=float32)
    """
    dtype = expect(Dense(dtype), "f", "a float dtype").dtype
    check_choice("clip", clip, (True, False))
    if not (isinstance(low, Real) and isinstance(high, Real) and 0 <= low < high <= 1):
        raise SchemaError(f"low and high must rise from 0 to 1, as 0.01 and 0.99 do, not be {low!r} and {high!r}.")
    shares = [float(low), float(high)]

    def statistics(summary: Summary, name: str) -> Statistics:
        assert summary.quantiles and summary.moments
        if not summary.quantiles.count:
            raise DataError(f"Column {name!r} has no finite values to fit. Fill it with fill_null or nan_to_num first.")
        lower, upper = summary.quantiles.at(shares)
        if lower == upper and summary.moments.least < summary.moments.most:
            warn(
                f"Column {name!r} is {lower} at both quantiles, so all of it is scaled to 0, though its values run "
                f"from {summary.moments.least} to {summary.moments.most}. To keep them, pass low=0, high=1, or skip= "
                "for a position."
            )
        found = {"low": lower, "high": upper, "rank_error": summary.quantiles.rank_error}
        return {"quantiles": shares, **found, "clip": bool(clip), "dtype": dtype}

    arrays = ("low", "high", "rank_error")
    return Recipe(
        "quantile_scale", column, "biuf", Wanted(quantiles=True), statistics, bool(per_position), _places(skip), arrays
    )


def quantile_bins(column: str | Expr, bins: int, *, per_position: bool | None = None) -> Recipe:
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

    return Recipe("quantile_bins", column, "biuf", Wanted(quantiles=True), statistics, per_position)


def vocabulary(
    column: str | Expr,
    *,
    min_count: int = 1,
    max_size: int | None = None,
    unknown: int | None = 0,
    per_position: bool | None = None,
) -> Recipe:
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
        values = [to_json(value) for value, _ in pairs]
        return {"values": values, "counts": [count for _, count in pairs], "count_error": error, "unknown": unknown}

    return Recipe("vocabulary", column, "biuUS", Wanted(counts=True), statistics, per_position)


def fill(column: str | Expr, by: FillBy = "mean", *, per_position: bool | None = None) -> Recipe:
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
        convert = to_json if by == "mode" else round if kind_of(item_of(summary.type).dtype) in "biu" else float
        return {"value": convert(found[0])}

    return Recipe(
        "fill",
        column,
        "biufUS" if by == "mode" else "biuf",
        Wanted(by == "median", by == "mode"),
        statistics,
        per_position,
    )
