"""Wrappers that shard, batch or restore a loader without telling it, as seen on the call stack.

Their names are private. If one changes, nothing here fails: the wrapper only goes unnoticed.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from types import FrameType
from typing import TYPE_CHECKING, Any

from feedframe.errors import FeedframeError, warn
from feedframe.feed.position import Phase
from feedframe.feed.ranks import ALONE, in_group

if TYPE_CHECKING:
    from feedframe.feed.loader import Loader

_TO_DATALOADER = (
    'Give Accelerate loader.to_dataloader(), with shard="auto". For Transformers, return that from your Trainer\'s '
    "get_train_dataloader, get_eval_dataloader and get_test_dataloader."
)


def frames_in(module: str, frame: FrameType | None = None) -> Iterator[FrameType]:
    """The callers, nearest first, that have `module` in the name of theirs."""
    frame = frame or sys._getframe(1)
    while frame:
        if module in str(frame.f_globals.get("__name__")):
            yield frame
        frame = frame.f_back


def callers_in(module: str) -> list[Any]:
    """The objects whose methods those callers are."""
    return [caller for frame in frames_in(module) if (caller := frame.f_locals.get("self")) is not None]


def attribute(value: Any, path: str) -> Any:
    """None if there is no such path."""
    for name in path.split("."):
        value = getattr(value, name, None)
    return value


def register_as_iterable(loader_class: type) -> None:
    """So that a DataLoader iterates a Loader rather than indexing it."""
    if data := sys.modules.get("torch.utils.data"):
        data.IterableDataset.register(loader_class)


def refuse_workers(*, copied: bool, sharded: bool) -> None:
    """Every worker of a DataLoader would deliver all rows, unless it made a sharded loader of its own."""
    data = sys.modules.get("torch.utils.data")
    if not data or not (worker := data.get_worker_info()) or (sharded and not copied):
        return
    advice = "A Loader has its own threads: iterate it directly, or pass num_workers=0 and batch_size=None."
    if worker.num_workers > 1:
        raise FeedframeError(f"Each of the DataLoader's {worker.num_workers} workers would deliver every row. {advice}")
    warn(f"A DataLoader's worker runs a copy of the loader, so its epoch and its state do not advance. {advice}")


def loads_late() -> bool:
    """StatefulDataLoader keeps a state until its loop begins, which is after the program's set_epoch."""
    return any(frames_in("torchdata.stateful_dataloader"))


def complaint(loader: Loader) -> str | None:
    """What is amiss with how a loop is being begun. Where rows would vanish, it raises."""
    fetchers = [caller for caller in callers_in("torch.utils.data._utils.fetch") if "Iterable" in type(caller).__name__]
    if fetchers and (accelerate := callers_in("accelerate.data_loader")):
        counts = [
            attribute(each, path) or 1 for each in accelerate for path in ("num_processes", "state.num_processes")
        ]
        if max(counts) > 1 and loader._ranks.now() != ALONE:
            raise FeedframeError(f"Accelerate would shard this sharded loader again, and lose rows. {_TO_DATALOADER}")
        stacks = " It also stacks its batches as if they were rows." if attribute(fetchers[0], "auto_collation") else ""
        return (
            f"Accelerate reads ahead of this loader and sets its epoch, so it cannot be resumed.{stacks} "
            f"{_TO_DATALOADER}"
        )
    if fetchers and attribute(fetchers[0], "dataset") is loader:
        if attribute(fetchers[0], "collate_fn.__name__") == "default_collate":
            return (
                "This DataLoader stacks the loader's batches as if they were rows. Iterate the loader directly, call "
                "to_dataloader(), or pass batch_size=None."
            )
        fitting = not any(frames_in("loops.evaluation_loop")) and callers_in("loops.fit_loop")
        if fitting and attribute(fitting[0], "trainer.ckpt_path") and _is_new(loader):
            return "Lightning cannot resume a loader inside a DataLoader. Give it the loader itself."
    if loader._settings.shuffle and loader._settings.shard is None and (in_group() or ALONE) != ALONE:
        return (
            'This loader has no shard, so every process of the group gets all its rows. Pass shard="auto" to share '
            "them out, or shard=(0, 1) if that is meant."
        )
    return None


def _is_new(loader: Loader) -> bool:
    return loader._tracker.phase is Phase.OWN and loader.epoch == 0
