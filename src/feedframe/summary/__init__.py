"""Statistics of many columns in one streaming pass and bounded memory, for `describe`, `fit` and `inspect`.

Chunks are summarized on worker threads and merged in stored order, so the results do not depend on the threads.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from feedframe.columns.casting import flat_arrow
from feedframe.columns.parts import Columns, Parts, to_parts
from feedframe.display import type_label
from feedframe.execute import passes
from feedframe.order.blocks import DEFAULT_BUFFER
from feedframe.plan import Plan
from feedframe.schema import ColumnType, item_of, kind_of, type_of
from feedframe.summary.counts import Counts
from feedframe.summary.moments import Moments
from feedframe.summary.quantiles import Quantiles


class Wanted(NamedTuple):
    """Beyond the numbers of rows, nulls and lengths, and for numbers the moments."""

    quantiles: bool = False
    counts: bool = False
    by_position: bool = False  # moments for each position in a tensor, rather than over all its values


@dataclass
class Summary:
    type: ColumnType
    rows: int = 0
    missing: int = 0  # rows
    lengths: set[int] = field(default_factory=set)  # the least and the most of a row's list
    moments: Moments | None = None
    quantiles: Quantiles | None = None
    counts: Counts | None = None


class _Piece(NamedTuple):
    missing: int
    lengths: set[int]
    moments: Moments | None
    finite: np.ndarray | None
    counts: Any


def _piece(parts: Parts, dtype: str, wanted: Wanted) -> _Piece:
    lengths: set[int] = set()
    valid = parts.known_items()
    if parts.levels:
        offsets, valid = parts.levels[0]
        sizes = np.diff(offsets) if valid is None else np.diff(offsets)[valid]
        lengths = {int(sizes.min()), int(sizes.max())} if len(sizes) else set()
    moments = finite = None
    if kind_of(dtype) in "biuf":
        shape = parts.shape if wanted.by_position else (math.prod(parts.shape),)
        values, known = parts.values.reshape(shape), None if parts.known is None else parts.known.reshape(shape)
        moments, usable = Moments.of(values, known)
        if wanted.quantiles:
            finite = values.reshape(-1) if usable is None else values[usable]
    counts = Counts.count(flat_arrow(parts)) if wanted.counts else None
    return _Piece(0 if valid is None else len(valid) - int(valid.sum()), lengths, moments, finite, counts)


def summarize(
    plan: Plan, wanted: Mapping[str, Wanted], buffer: int = DEFAULT_BUFFER, threads: int | None = None
) -> dict[str, Summary]:
    """The columns that want quantiles or counts share the buffer equally."""
    share = buffer // max(1, sum(each.quantiles + each.counts for each in wanted.values()))
    summaries = {name: Summary(type_of(plan.schema, name)) for name in wanted}
    items = {name: item_of(summary.type) for name, summary in summaries.items()}
    for name, summary in summaries.items():
        if kind_of(items[name].dtype) in "biuf":
            summary.moments, _ = Moments.of(np.zeros((0, *items[name].shape * wanted[name].by_position)), None)
            summary.quantiles = Quantiles(share) if wanted[name].quantiles else None
        summary.counts = Counts(share) if wanted[name].counts else None

    def work(columns: Columns, rows: int) -> tuple[int, list[_Piece]]:
        return rows, [_piece(to_parts(columns[n], s.type), items[n].dtype, wanted[n]) for n, s in summaries.items()]

    for rows, pieces in passes.scan(plan, list(wanted), work, title="Summarizing", threads=threads):
        for summary, piece in zip(summaries.values(), pieces):
            summary.rows += rows
            summary.missing += piece.missing
            if lengths := summary.lengths | piece.lengths:
                summary.lengths = {min(lengths), max(lengths)}
            if summary.moments and piece.moments:
                summary.moments = summary.moments.merged(piece.moments)
            if summary.quantiles and piece.finite is not None:
                summary.quantiles.add(piece.finite)
            if summary.counts:
                summary.counts.add(piece.counts)
    return summaries


def description(plan: Plan) -> dict[str, list[Any]]:
    """The columns of `Frame.describe`."""
    names = [name for name, type_ in plan.schema.items() if isinstance(type_, ColumnType)]
    rows = []
    for name, summary in summarize(plan, dict.fromkeys(names, Wanted(quantiles=True))).items():
        row = {
            "column": name,
            "type": type_label(summary.type),
            "count": summary.rows - summary.missing,
            "missing": summary.missing,
        }
        if (moments := summary.moments) and summary.quantiles:
            row["not_finite"] = int(moments.not_finite)
            if moments.count:
                quartiles = dict(zip(("25%", "50%", "75%"), summary.quantiles.cuts(4)[1:]))
                row |= {
                    "mean": float(moments.mean),
                    "std": float(moments.std(1)),
                    "min": float(moments.least),
                    **quartiles,
                    "max": float(moments.most),
                }
        rows.append(row | dict(zip(("min_length", "max_length"), sorted(summary.lengths) * 2)))
    fields = "column type count missing not_finite mean std min 25% 50% 75% max min_length max_length"
    return {key: [row.get(key) for row in rows] for key in fields.split()}
