"""What a loader asks of its rows. An epoch is a sequence of them, and ranks own intervals of it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from feedframe.columns.sizes import Sizes
from feedframe.execute.program import Chunker, Window
from feedframe.feed.position import Position
from feedframe.feed.settings import Settings
from feedframe.order.shares import Intervals
from feedframe.plan import Plan
from feedframe.workers import Workers


class Picks(NamedTuple):
    window: Window  # with its occasion
    positions: np.ndarray
    weights: Sizes  # of those rows, in that order


class RowSequence(ABC):
    """The epochs of one loop. Making one runs the long passes, so that the caller's thread can be interrupted."""

    rows: int | None  # in each epoch; None if they were not counted
    program: Chunker  # computes the rows of its Picks

    @abstractmethod
    def picks(self, position: Position, intervals: Intervals | None) -> Iterator[Picks]:
        """The rows in these intervals of the position's epoch, in order. None, for uncounted rows, means all.

        The position has a leg. A window is loaded as its Picks are asked for, and is not held after that.
        """


class Dataset(ABC):
    """What a loader runs. It is immutable, and can be pickled."""

    plan: Plan  # for the schema and the traits. Its own rows need not be the dataset's

    @abstractmethod
    def count(self, buffer: int, workers: Workers) -> int:
        """The rows of an epoch."""

    @abstractmethod
    def sequence(
        self, settings: Settings, workers: Workers, warn: Callable[[str], None], *, counted: bool
    ) -> RowSequence:
        """Without `counted`, it need not know its `rows`."""

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """The fingerprints that a state holds, as `data` and `plan`."""

    def as_released(self) -> Dataset:
        """The same rows, in the order and with the identity that states of the first release have."""
        return self

    @abstractmethod
    def progress(self, position: Position, settings: Settings, workers: Workers) -> dict[str, Any]:
        """What a state holds besides the position, such as a digest of the `blocks` that a shuffled order rests on."""

    @abstractmethod
    def resumed(self, state: Mapping[str, Any], position: Position, settings: Settings, workers: Workers) -> Dataset:
        """The dataset that goes on from the progress in a state, or an error if that does not fit."""
