"""`batches`, for whatever has it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, cast

from feedframe.arguments import parse_bytes
from feedframe.columns.ragged import Side
from feedframe.expr import Expr
from feedframe.feed.loader import Loader
from feedframe.feed.sequence import Dataset
from feedframe.feed.settings import Auto, Last, Settings


class Batchable(ABC):
    @abstractmethod
    def _dataset(self) -> Dataset: ...

    def batches(
        self,
        size: int,
        *,
        shuffle: bool = False,
        seed: int = 0,
        epochs: int | None = 1,
        last: Last = "short",
        pad: Mapping[str, Any] | None = None,
        pad_side: Side = "right",
        pad_multiple: int = 1,
        bucket_by: str | Expr | None = None,
        shard: Sequence[int] | Auto | None = None,
        buffer: int | str = "256MiB",
        threads: int | None = None,
    ) -> Loader:
        """A Loader of dicts of arrays, `size` rows at a time. A frame with no rows gives no batches.

        shuffle, seed: a new order in each epoch, and the same orders for the same seed and `buffer`.
        epochs: how many one loop runs; None never ends.
        last: "short" keeps every row, "drop" gives only full batches, and "fill" adds filler and a column `valid`.
        pad: {name: value} pads those ragged columns to the longest in the batch, and adds `name_length`.
        pad_side, pad_multiple: where the padding goes, and what that length is rounded up to a multiple of. In lists
            of lists, every level is padded on that side, and only the innermost is rounded.
        bucket_by: a list column, for its length, or an integer expression. Rows that are alike in it share a batch.
        shard: (rank, world_size), or "auto" to ask torch.distributed, JAX or the launcher's variables; a process on
            its own is rank 0 of 1. All ranks take the same number of steps.
        buffer: the memory for shuffling and prefetching, in bytes or as a size such as "1GiB".
        threads: by default the cores, up to 16. They never change the order.

        Nulls arrive as in `collect`.

        >>> for batch in ff.from_arrays({"x": [1, 2, 3]}).batches(2, last="fill"):
        ...     print(batch)
        {'x': array([1, 2]), 'valid': array([ True,  True])}
        {'x': array([3, 0]), 'valid': array([ True, False])}
        """
        ranks = cast("tuple[int, int] | Auto | None", shard)  # checking makes a tuple of a list
        settings = Settings(
            size,
            shuffle,
            seed,
            epochs,
            last,
            {} if pad is None else pad,
            ranks,
            parse_bytes("buffer", buffer),
            threads,
            pad_side,
            pad_multiple,
            bucket_by,
        )
        dataset = self._dataset()
        return Loader(dataset, settings.checked(dataset.plan.schema))
