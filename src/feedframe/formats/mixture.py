"""Several frames, drawn from in set proportions."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Mapping, Set
from decimal import Decimal
from fractions import Fraction
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NoReturn, SupportsFloat

from feedframe import preview
from feedframe.arguments import check_integer
from feedframe.errors import SchemaError
from feedframe.feed.batchable import Batchable
from feedframe.feed.mixed_dataset import MixedDataset
from feedframe.frame import Frame
from feedframe.order.blocks import DEFAULT_BUFFER
from feedframe.order.mixture import MOST_FRAMES, MOST_ROWS
from feedframe.schema import AnyColumnType
from feedframe.workers import Workers

NOT_A_FRAME = (
    "A mixture is not a frame, since its rows differ in each epoch: it has only schema, explain() and batches(). "
    "Work on the frames before ff.mix, or use ff.concat for a frame of all their rows."
)


class Mixture(Batchable):
    """Frames that are drawn from by weight. Get one from `ff.mix`, and loop over its `batches`.

    It is not a frame, since its rows differ in each epoch: filter and compute before mixing.

    >>> mixture = ff.mix([ff.from_arrays({"x": [1, 2, 3]}), ff.from_arrays({"x": [0]})], [1, 1])
    >>> [sorted(batch["x"].tolist()) for batch in mixture.batches(4, epochs=2)]
    [[0, 0, 1, 2], [0, 0, 1, 3]]
    """

    def __init__(self, mixed: MixedDataset) -> None:
        if not isinstance(mixed, MixedDataset):
            raise SchemaError("A Mixture comes from ff.mix.")
        self._mixed = mixed

    def _dataset(self) -> MixedDataset:
        return self._mixed

    @property
    def schema(self) -> Mapping[str, AnyColumnType]:
        """The type of each column, in the first frame's order. The mapping is read-only.

        >>> ff.mix([ff.from_arrays({"x": [1]}), ff.from_arrays({"x": [2]})], [1, 1]).schema["x"]
        Dense('int64')
        """
        return MappingProxyType(self._mixed.plan.schema)

    def explain(self) -> str:
        """What an epoch takes from each frame, how often that repeats it, and its plan. It counts the frames' rows.

        >>> houses = ff.read_csv("houses.csv")
        >>> print(ff.mix([houses, houses.limit(20)], [1, 1]).explain())
        mix, 120 rows an epoch
        frame 0: 60 rows an epoch (50%), 0.6 times its 100
          read_csv(houses.csv), reading 3 of 3 columns: 'name', 'area', 'price'
        frame 1: 60 rows an epoch (50%), 3 times its 20
          read_csv(houses.csv), reading 3 of 3 columns: 'name', 'area', 'price'
          limit 20
        """
        mixed = self._mixed
        with Workers() as workers:
            shares = mixed.shares(DEFAULT_BUFFER, workers)
            sizes = [share and mixed.size_of(frame, DEFAULT_BUFFER, workers) for frame, share in enumerate(shares)]
        return preview.mixture_explanation(mixed.plans, shares, sizes)

    def __repr__(self) -> str:
        return f"<Mixture of {len(self._mixed.plans)} frames: {self._mixed}>"

    def __iter__(self) -> NoReturn:
        raise TypeError("A mixture is not iterable. Loop over mixture.batches(size).")

    if not TYPE_CHECKING:  # or a checker would accept any name

        def __getitem__(self, key):
            raise TypeError(NOT_A_FRAME)

        def __getattr__(self, name):
            of_frames = name == "_plan" or (hasattr(Frame, name) and not name.startswith("__"))
            raise AttributeError(NOT_A_FRAME if of_frames else f"'Mixture' object has no attribute {name!r}")


def _listed(items: Any) -> list[Any]:
    """Nothing, unless they have an order."""
    ordered = isinstance(items, Iterable) and not isinstance(items, Frame | Mixture | Mapping | Set | str | bytes)
    return list(items) if ordered else []


def _exact(weight: Any) -> Fraction:
    """As it is written, so that 0.1 and 0.3 mix as 1 and 3 do."""
    if (
        isinstance(weight, numbers.Real | Decimal)
        and not isinstance(weight, bool)
        and 0 <= float(weight) < float("inf")
    ):
        return Fraction(str(weight))
    raise SchemaError(f"A weight must be a finite number, 0 or more, not {weight!r}.")


def mix(frames: Iterable[Frame], weights: Iterable[SupportsFloat], *, rows: int | None = None) -> Mixture:
    """A Mixture, whose epochs draw on `frames` in proportion to `weights`. They need the same columns and types.

    weights: one number for each frame. They count rows, need not add up to 1, and may be 0.
    rows: in an epoch; by default as many as all the frames have together.

    Each frame carries on where the last epoch left it, and starts a new pass only when all its rows have been drawn.

    >>> common, rare = ff.from_arrays({"x": np.zeros(1000)}), ff.from_arrays({"x": np.ones(10)})
    >>> loader = ff.mix([common, rare], [3, 1], rows=400).batches(100, shuffle=True)
    >>> len(loader), sum(batch["x"].sum().item() for batch in loader)
    (4, 100.0)
    """
    items, given = _listed(frames), _listed(weights)
    if any(isinstance(item, Mixture) for item in items):
        raise SchemaError(
            "A mixture cannot be mixed again. Put all the frames in one ff.mix, and multiply the weights."
        )
    if not items or not all(isinstance(item, Frame) for item in items):
        raise SchemaError("mix takes a list of one or more frames.")
    if len(items) > MOST_FRAMES:
        raise SchemaError(f"mix takes up to {MOST_FRAMES:,} frames, not {len(items):,}. Join some with ff.concat.")
    if len(given) != len(items):
        raise SchemaError(f"mix takes a list with a weight for each of its {len(items)} frames, not {weights!r}.")
    if not any(exact := [_exact(weight) for weight in given]):
        raise SchemaError("At least one weight must be more than 0.")
    rows = None if rows is None else check_integer("rows", rows, 1, MOST_ROWS)
    return Mixture(MixedDataset([item._plan for item in items], exact, rows))
