"""A loader as a torch DataLoader. This module imports torch.

Accelerate skips batches by building a plain DataLoader from this one's dataset and batch sampler, less the sampler's
first items. So the sampler deals numbered tickets, and the first that reaches the dataset says where the loop starts.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from operator import itemgetter
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch.utils.data import DataLoader, DistributedSampler

from feedframe.arguments import check_integer
from feedframe.errors import FeedframeError
from feedframe.feed import trainers

if TYPE_CHECKING:
    from feedframe.feed.loader import Loader

_WRAPPED = (
    "What to_dataloader() gives is batched and sharded already, and cannot be indexed or wrapped again. With "
    "Transformers, return it from your Trainer's get_train_dataloader. With Accelerate, prepare it before "
    "skip_first_batches. With keras.distribution, pass auto_shard_dataset=False."
)


@dataclass
class _Pass:
    """Only its tickets refer to it, so the loop ends with the iterator that holds them."""

    batches: Iterator[Any] | None = None
    step: int = 0


class _Ticket(NamedTuple):
    of: _Pass
    step: int


class _Tickets:
    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self.sampler = trainers.Turns(loader)

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[list[_Ticket]]:
        current = _Pass()
        return ([_Ticket(current, step)] for step in itertools.count())  # the dataset knows where the loop ends

    def set_epoch(self, epoch: int) -> None:
        loader = self._loader
        loader.set_epoch(loader._tracker.first_epoch_of(check_integer("epoch", epoch, 0), loader._settings.epochs))


class _Batches:
    def __init__(self, loader: Loader) -> None:
        self._loader = loader

    def __len__(self) -> int:
        """The rows of a loop on all ranks, which trainers report as examples."""
        return len(self._loader) and self._loader._rows() * (self._loader._settings.epochs or 1)

    def __getitem__(self, ticket: _Ticket) -> Any:
        if not isinstance(ticket, _Ticket):
            raise FeedframeError(_WRAPPED)
        current, step = ticket
        if current.batches is None:
            current.batches = trainers.loop_for(self._loader, self, skip=step)
        elif step != current.step + 1:
            raise FeedframeError(_WRAPPED)
        current.step = step
        return next(current.batches)


class _Sharded(DistributedSampler):
    """Lightning and Fabric shard a DataLoader that has any other sampler."""

    def __init__(self) -> None:
        pass


class FeedDataLoader(DataLoader):
    _is_accelerate_prepared = True  # so that `prepare` returns it as it is
    use_stateful_dataloader = True  # so that `save_state` and `load_state` include it

    def __init__(self, loader: Loader) -> None:
        # Each loop draws a seed. From the global generator, that would shift dropout after a resume.
        generator = torch.Generator()
        super().__init__(
            _Batches(loader), batch_sampler=_Tickets(loader), collate_fn=itemgetter(0), generator=generator
        )
        object.__setattr__(self, "sampler", _Sharded())  # DataLoader refuses one beside a batch sampler
        self._loader = loader

    def __getitem__(self, index: Any) -> Any:
        raise FeedframeError(_WRAPPED)

    def set_epoch(self, epoch: int) -> None:
        """Makes the next loop the one of this number, keeping a position that was restored in it."""
        self.batch_sampler.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        return self._loader.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._loader.load_state_dict(state)
