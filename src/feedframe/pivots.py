"""Batches for training a classifier whose score must not depend on a protected variable, the pivot.

`pivot_labels` is the target of an adversary (Louppe, Kagan and Cranmer, arXiv:1611.01046), and `pivots_marginal` the
sample of the marginal that a mutual-information penalty needs (arXiv:1801.04062).

>>> events = ff.read_hdf("events.h5")
>>> ff.pivots.Pivots.fit(events).prepare(events).columns
['features', 'label', 'pivots', 'pivot_labels', 'pivots_marginal', '_label', '_pivot']
"""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from feedframe import _native, saved
from feedframe.arguments import check_integer, in_order
from feedframe.errors import DataError, SchemaError, no_such_column
from feedframe.expr import Expr, col, lit, stack
from feedframe.expr.tables import rows_of
from feedframe.fit import Fitted, quantile_bins
from feedframe.fit.fitted import refuse_draws
from feedframe.formats.arrays import from_arrays
from feedframe.frame import Frame
from feedframe.schema import Dense, Ragged, item_of, kind_of, type_of

__all__ = ["Pivots"]

_FORMAT, _VERSION = "feedframe.pivots", 1
_OUTPUTS = ("features", "label", "pivots", "pivot_labels", "pivots_marginal")
_LARGEST = float(np.finfo(np.float32).max)

Widths = dict[str, int | None]  # by column, its number of values; None for a scalar


def _as_names(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else in_order(names)


def _widths(frame: Frame, names: Sequence[str], role: str) -> Widths:
    widths = {}
    for name in names:
        type_ = type_of(frame.schema, name)
        if not isinstance(type_, Dense) or kind_of(type_.dtype) not in "biuf":
            remedy = " Turn it into numbers, drop it, or list it in auxiliary=." if role == "feature" else ""
            raise SchemaError(f"Column {name!r} is {type_}, and a {role} is made of dense numbers.{remedy}")
        widths[name] = math.prod(type_.shape) if type_.shape else None
    return widths


def _check_shapes(frame: Frame, fitted: Widths, role: str) -> None:
    for name, width in _widths(frame, list(fitted), role).items():
        if width != fitted[name]:
            raise SchemaError(f"Column {name!r} is {frame.schema[name]}, which is not the shape that was fitted.")


def _scalars(widths: Widths) -> dict[str, Expr]:
    """Each value of the columns, by a name such as `data[3]`."""
    scalars: dict[str, Expr] = {}
    for name, width in widths.items():
        flat = col(name).reshape(-1)
        scalars |= {name: col(name)} if width is None else {f"{name}[{i}]": flat.get(i) for i in range(width)}
    return scalars


def _finite(values: Expr, dtype: str) -> Expr:
    values = values.fill_null(0).nan_to_num()
    return (values.clip(-_LARGEST, _LARGEST) if dtype == "float64" else values).cast("float32")


class Pivots:
    """The roles of a table's columns, and the bins of its pivots. Get one from `fit` or `load`.

    >>> events = ff.read_hdf("events.h5")
    >>> batch = next(iter(ff.pivots.Pivots.fit(events).prepare(events).batches(32)))
    >>> batch["features"].shape, batch["pivot_labels"].shape
    ((32, 2), (32, 1))
    """

    def __init__(self, content: dict[str, Any]) -> None:
        self._content = {key: content[key] for key in ("features", "sequences", "label", "pivots", "auxiliary", "bins")}
        self._bins = Fitted(content["bins"])
        if list(self._bins) != self.pivot_names or not self.feature_names + self.sequence_names:
            raise SchemaError("There must be bins for each pivot, and at least one feature.")

    @classmethod
    def fit(
        cls,
        frame: Frame,
        pivots: Sequence[str] = ("_pivot",),
        label: str = "_label",
        bins: int = 8,
        auxiliary: Sequence[str] | None = None,
    ) -> Pivots:
        """Gives the columns of `frame` their roles, and fits `bins` equal-frequency bins to each of `pivots`.

        `label` is the class. Every other column is a feature, except the `auxiliary` ones: by default, names that start
        with "_". A vector column gives a feature, or a pivot, for each of its values. Ragged columns stay sequences. A
        pivot that is missing, NaN or infinite is a DataError.

        >>> pivots = ff.pivots.Pivots.fit(ff.read_hdf("events.h5"), pivots=["energy"], label="_label", bins=4)
        >>> pivots.pivot_names, pivots.feature_names
        (['energy'], ['width'])
        """
        pivots = _as_names(pivots)
        extra = [name for name in frame.columns if name[:1] == "_"] if auxiliary is None else _as_names(auxiliary)
        for name in extra:
            if name not in frame.schema:
                raise no_such_column(name, frame.schema)
        if not pivots or _widths(frame, [label], "label")[label] not in (None, 1):
            raise SchemaError("There must be at least one pivot, and the label must be one number in each row.")
        others = [name for name in frame.columns if name not in {label, *pivots, *extra}]
        sequences = [
            n for n in others if isinstance(t := frame.schema[n], Ragged) and kind_of(item_of(t).dtype) in "biuf"
        ]
        extra = [name for name in extra if name not in _OUTPUTS or name not in (label, *pivots)]
        if taken := set(_OUTPUTS) & {*extra, *sequences}:
            raise SchemaError(f"The prepared frame has a column {taken.pop()!r} of its own. Rename yours.")
        content: dict[str, Any] = {
            "label": label,
            "auxiliary": extra,
            "sequences": sequences,
            "pivots": _widths(frame, pivots, "pivot"),
        }
        content["features"] = _widths(frame, [name for name in others if name not in sequences], "feature")
        refuse_draws(frame, pivots, "Pivots.fit")
        scalars = _scalars(content["pivots"])
        values = frame.select(**{name: scalar.cast("float64") for name, scalar in scalars.items()}).collect()
        _check_finite(frame, values)
        fitted = Fitted.fit(from_arrays(values), {name: quantile_bins(name, bins) for name in values}, buffer=2**62)
        return cls({**content, "bins": fitted.statistics})

    @property
    def feature_names(self) -> list[str]:
        """The names along the second axis of `features`. A vector's values are called `data[0]` and so on.

        >>> frame = ff.from_arrays({"data": np.eye(2), "_label": [0, 1], "_pivot": [5, 6]})
        >>> ff.pivots.Pivots.fit(frame).feature_names
        ['data[0]', 'data[1]']
        """
        return list(_scalars(self._content["features"]))

    @property
    def sequence_names(self) -> list[str]:
        """The ragged features, which stay columns of their own.

        >>> frame = ff.from_arrays({"hits": [[1.0], []], "_label": [0, 1], "_pivot": [5, 6]})
        >>> ff.pivots.Pivots.fit(frame).sequence_names
        ['hits']
        """
        return list(self._content["sequences"])

    @property
    def pivot_names(self) -> list[str]:
        """The names along the second axis of `pivots`, `pivot_labels` and `pivots_marginal`.

        >>> ff.pivots.Pivots.fit(ff.read_hdf("events.h5")).pivot_names
        ['_pivot']
        """
        return list(_scalars(self._content["pivots"]))

    @property
    def edges(self) -> list[list[float]]:
        """For each pivot, the edges of its bins, the outer ones included. Ties leave fewer bins than were asked for.

        >>> ff.pivots.Pivots.fit(ff.read_hdf("events.h5"), bins=2).edges
        [[0.0, 749.25, 1498.5]]
        """
        return [each["edges"] for each in self._bins.statistics.values()]

    def _features(self, frame: Frame) -> Expr:
        widths = self._content["features"]
        narrow = all(frame.schema[name].dtype not in ("float64", "int64", "uint64") for name in widths)
        dtype = "float32" if narrow else "float64"
        if not widths:
            return lit(np.zeros(0, np.float32))
        if len(widths) == 1:
            return _finite(col(next(iter(widths))).reshape(-1).cast(dtype), dtype)
        return _finite(stack(list(_scalars(widths).values()), dtype), dtype)

    def prepare(self, frame: Frame, seed: int = 0, *, marginal_class: int | None = None) -> Frame:
        """`frame` as `features`, `label`, `pivots`, `pivot_labels`, `pivots_marginal` and its auxiliary columns.

        In the features, nulls and NaN become 0, and infinities finite. `pivots_marginal` is the frame's own pivot rows
        in an order that `seed` decides or, with `marginal_class`, drawn from the rows with that label, of which there
        must be some. For this the pivots, alone, are read now and kept in memory.

        Data for scoring may lack the label, or all the pivots. The columns that are made of those are then left out.

        >>> events = ff.read_hdf("events.h5")
        >>> ff.pivots.Pivots.fit(events).prepare(events, seed=1, marginal_class=0).columns
        ['features', 'label', 'pivots', 'pivot_labels', 'pivots_marginal', '_label', '_pivot']
        """
        content = self._content
        _check_shapes(frame, content["features"], "feature")
        seed = check_integer("seed", seed, 0, 2**64 - 1)
        label = col(content["label"]).reshape(()).cast("int32")
        columns = {"features": self._features(frame)} | ({"label": label} if content["label"] in frame else {})
        indexed = frame
        if marginal_class is not None or any(name in frame for name in content["pivots"]):
            index = max(frame.columns, key=len) + "_"
            columns |= self._pivot_columns(frame, col(index), label, seed, marginal_class)
            indexed = frame.with_index(index)
        for name in content["sequences"]:
            columns[name] = _finite(col(name), item_of(type_of(frame.schema, name)).dtype)
        return indexed.select(columns, {name: col(name) for name in content["auxiliary"] if name in frame})

    def _pivot_columns(
        self, frame: Frame, index: Expr, label: Expr, seed: int, marginal_class: int | None
    ) -> dict[str, Expr]:
        _check_shapes(frame, self._content["pivots"], "pivot")
        deciding = [*self._content["pivots"], *([] if marginal_class is None else [self._content["label"]])]
        refuse_draws(frame, deciding, "Pivots.prepare")
        scalars = _scalars(self._content["pivots"])
        pivots = stack(list(scalars.values()), "float32")
        stored = frame.select(pivots=pivots, **({} if marginal_class is None else {"label": label})).collect()
        _check_finite(frame, dict(zip(scalars, stored["pivots"].T)))
        pool = stored["pivots"] if marginal_class is None else stored["pivots"][stored["label"] == marginal_class]
        if len(stored["pivots"]) and not len(pool):
            raise DataError(f"No row has the label {marginal_class!r}, so there are no pivots to draw from.")
        # Drawn without replacement as far as the pool goes.
        order = _native.permutation(len(stored["pivots"]), (seed,))
        pool = pool[_native.permutation(len(pool), (seed, 1))]
        bins = [
            scalar.bucketize(np.array(edges[1:-1], np.float64), right=True)
            for scalar, edges in zip(scalars.values(), self.edges)
        ]
        return {
            "pivots": pivots,
            "pivot_labels": stack(bins, "int32"),
            "pivots_marginal": rows_of(pool[order % max(1, len(pool))], Dense("float32", len(scalars)), index),
        }

    def save(
        self, path: str | os.PathLike[str], *, overwrite: bool = False, storage_options: Mapping[str, Any] | None = None
    ) -> None:
        """Writes versioned JSON to `path`, whole or not at all. Replacing a file takes `overwrite`.

        storage_options: fsspec's, if the path is a URL.

        >>> pivots = ff.pivots.Pivots.fit(ff.read_hdf("events.h5"))
        >>> pivots.save("pivots.json")
        >>> pivots.save("pivots.json", overwrite=True)
        >>> ff.pivots.Pivots.load("pivots.json").edges == pivots.edges
        True
        """
        saved.save(path, _FORMAT, _VERSION, self._content, overwrite, storage_options)

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, storage_options: Mapping[str, Any] | None = None) -> Pivots:
        """What `save` wrote to `path`. A file that is missing, of another kind or of a later version is a DataError.

        storage_options: fsspec's, if the path is a URL.

        >>> ff.pivots.Pivots.fit(ff.read_hdf("events.h5")).save("pivots.json")
        >>> ff.pivots.Pivots.load("pivots.json").feature_names
        ['energy', 'width']
        """
        return saved.load(path, _FORMAT, _VERSION, cls, storage_options)


def _check_finite(frame: Frame, pivots: dict[str, np.ndarray]) -> None:
    if frame._plan.skips_rows and len(next(iter(pivots.values()))) != frame.count():
        raise DataError("Pivots need every row, and some were skipped. Write the sound rows out first, and read those.")
    for name, values in pivots.items():
        if len(bad := np.flatnonzero(~np.isfinite(values))):
            problem = f"pivot {name!r} is missing, NaN or infinite, as in {len(bad):,} rows in all"
            raise DataError(f"{frame.locate(int(bad[0]))}: {problem}. Filter them out, or fill them.")
