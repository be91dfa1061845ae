"""Count, mean, spread and range of the finite values along the first axis."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from feedframe.columns.parts import both_known


class Moments(NamedTuple):
    count: Any
    not_finite: Any
    mean: Any
    squares: Any  # the sum of squared distances from the mean
    least: Any
    most: Any

    @classmethod
    def of(cls, values: np.ndarray, known: np.ndarray | None) -> tuple[Moments, np.ndarray | None]:
        """Also which values were used; None for all."""
        finite = np.isfinite(values)
        usable = None if known is None and finite.all() else both_known(finite, known)
        where = True if usable is None else usable
        wide = values.astype(np.float64)
        count = np.full(values.shape[1:], len(values)) if usable is None else usable.sum(axis=0)
        least, most = wide.min(0, initial=np.inf, where=where), wide.max(0, initial=-np.inf, where=where)
        with np.errstate(all="ignore"):
            # The mean of a constant is that constant, with no rounding error to be blown up into a spread.
            mean = np.where(least == most, least, wide.sum(0, where=where) / np.maximum(count, 1))
            wide -= mean
            squares = np.square(wide, out=wide).sum(0, where=where)
        return cls(
            count, (len(values) if known is None else known.sum(axis=0)) - count, mean, squares, least, most
        ), usable

    def merged(self, other: Moments) -> Moments:
        count = self.count + other.count
        gap, weight = other.mean - self.mean, other.count / np.maximum(count, 1)
        with np.errstate(all="ignore"):
            squares = self.squares + other.squares + gap * (gap * weight * self.count)
        bounds = np.minimum(self.least, other.least), np.maximum(self.most, other.most)
        return Moments(count, self.not_finite + other.not_finite, self.mean + gap * weight, squares, *bounds)

    def std(self, ddof: int) -> Any:
        with np.errstate(all="ignore"):
            return np.sqrt(self.squares / np.maximum(self.count - ddof, 0))
