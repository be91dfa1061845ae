"""Rows that come from the windows of several plans, each of which computes its own."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from feedframe.columns import rows as column_rows
from feedframe.columns.parts import Columns
from feedframe.execute.prepared import Prepared
from feedframe.execute.program import Program, Window
from feedframe.expr.context import Occasion
from feedframe.sources.contract import Locator, Rows
from feedframe.workers import Clock


class Part(NamedTuple):
    """One of the frames, during a pass."""

    number: int
    prepared: Prepared
    program_for: Callable[[tuple[str, ...]], Program]  # by the columns, which differ between batches and later filters

    @classmethod
    def of(cls, number: int, prepared: Prepared) -> Part:
        return cls(number, prepared, cache(lambda columns: Program(prepared, columns, Clock())))


class JoinedRows(Rows):
    def __init__(self, windows: Sequence[tuple[Part, Window]]) -> None:
        self._windows = windows
        self.nbytes = sum(window.rows.nbytes for _, window in windows)
        self.origins = sum(window.rows.origins for _, window in windows)

    @abstractmethod
    def _owners(self, positions: np.ndarray) -> np.ndarray:
        """Which of the windows has each."""

    @abstractmethod
    def _within(self, owner: int, positions: np.ndarray) -> np.ndarray:
        """The positions in that window."""

    def _occasion(self, owner: int, positions: np.ndarray, occasion: Occasion) -> Occasion:
        return occasion._replace(parts=(*occasion.parts, self._windows[owner][0].number))

    def take(self, positions: np.ndarray, columns: Sequence[str], occasion: Occasion) -> Columns:
        names, epochs = tuple(columns), np.asarray(occasion.epoch)  # in a mixture, each row has its own

        def from_part(owner: int, places: np.ndarray) -> Columns:
            (part, window), own = self._windows[owner], positions[places]
            outer = occasion._replace(epoch=epochs[places]) if epochs.ndim else occasion
            window = Window(window.rows, window.numbers, self._occasion(owner, own, outer))
            return part.program_for(names).compute(window, self._within(owner, own))

        return column_rows.from_owners(self._owners(positions), from_part)

    def may_skip(self, positions: np.ndarray) -> np.ndarray:
        """Only the rows of a frame that asked for it."""
        allowed = np.zeros(len(positions), bool)
        for owner, places in column_rows.by_owner(self._owners(positions)):
            (part, window), within = self._windows[owner], self._within(owner, positions[places])
            allowed[places] = window.rows.may_skip(within) & part.prepared.plan.source.traits.skips_bad_rows
        return allowed

    def locator(self, positions: np.ndarray) -> Locator:
        owners, locators = self._owners(positions), {}
        for owner, places in column_rows.by_owner(owners):
            locators[owner] = self._windows[owner][1].rows.locator(self._within(owner, positions[places]))
        return lambda place: locators[int(owners[place])](int((owners[:place] == owners[place]).sum()))
