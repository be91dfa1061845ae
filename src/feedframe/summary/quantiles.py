"""Quantiles of a stream: exact while the values fit, and within a known error of rank beyond."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction

import numpy as np


class Quantiles:
    """A value at level h stands for 2**h. A full level is sorted, and every second value moves up.

    Each such step moves a rank by at most 2**h, and the sum of those is kept.
    """

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes // 2  # sorting needs as much again
        self._levels: list[list[np.ndarray]] = [[]]
        self._sizes = [0]
        self._steps = self._error = self.count = 0
        self._least, self._most = np.inf, -np.inf

    @property
    def rank_error(self) -> float:
        """How far a quantile's rank can be from the true one, as a share of the values."""
        return (self._error + 2 ** len(self._levels)) / self.count if self._error else 0.0

    def add(self, values: np.ndarray) -> None:
        if not len(values):
            return
        self.count += len(values)
        self._least, self._most = min(self._least, float(values.min())), max(self._most, float(values.max()))
        self._levels[0].append(values)
        self._sizes[0] += len(values)
        if self._error or self.count * values.itemsize > self._most_bytes:
            room = max(1024, self._most_bytes // values.itemsize // 16)  # of each level
            for level in range(64):
                if level < len(self._levels) and self._sizes[level] >= room:
                    self._promote(level)

    def _promote(self, level: int) -> None:
        values = np.concatenate(self._levels[level])
        values.sort()
        paired = len(values) // 2 * 2
        if level + 1 == len(self._levels):
            self._levels.append([])
            self._sizes.append(0)
        self._levels[level], self._sizes[level] = [values[paired:].copy()], len(values) - paired
        self._levels[level + 1].append(values[self._steps % 2 : paired : 2].copy())
        self._sizes[level + 1] += paired // 2
        self._steps, self._error = self._steps + 1, self._error + 2**level

    def weighted(self) -> tuple[np.ndarray, np.ndarray | None]:
        """The values kept, rising, and how many each stands for; None if one each."""
        values = np.concatenate([piece for pieces in self._levels for piece in pieces] or [np.empty(0)])
        if not self._error:
            values.sort()
            return values, None
        order = np.argsort(values, kind="stable")
        return values[order], np.repeat(2 ** np.arange(len(self._sizes)), self._sizes)[order]

    def _at(self, ranks: np.ndarray) -> np.ndarray:
        """The values of these ranks, and those of the next."""
        values, weights = self.weighted()
        places = np.array([ranks, np.minimum(ranks + 1, self.count - 1)])
        return values[places if weights is None else np.searchsorted(weights.cumsum(), places, "right")]

    def cuts(self, parts: int) -> list[float]:
        """The quantiles 0, 1 / parts, ..., 1, interpolated as NumPy and pandas do. Empty if there are no values."""
        if not self.count:
            return []
        ranks, remainders = np.array([divmod(step * (self.count - 1), parts) for step in range(parts + 1)]).T
        low, high = self._at(ranks).astype(np.float64)
        between = np.clip(low * (1 - remainders / parts) + high * (remainders / parts), low, high)
        return [self._least, *between[1:-1].tolist(), self._most]

    def at(self, shares: Sequence[float]) -> list[float]:
        """The same for any shares of the values, of which there must be some."""
        places = np.array(shares) * (self.count - 1)
        ranks = places.astype(np.int64)
        low, high = self._at(ranks).astype(np.float64)
        between = np.clip(low * (1 - (places - ranks)) + high * (places - ranks), low, high)
        return [{0.0: self._least, 1.0: self._most}.get(share, value) for share, value in zip(shares, between.tolist())]

    def exact_median(self) -> Fraction:
        """A float would round that of large integers."""
        low, high = self._at(np.array((self.count - 1) // 2)).tolist()
        return Fraction(low) if self.count % 2 else (Fraction(low) + Fraction(high)) / 2
