"""The Loader: a frame's rows as batches, and the position that it has reached."""

from __future__ import annotations

import copy
import math
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property, partial
from time import perf_counter
from typing import TYPE_CHECKING, Any

from feedframe.arguments import check_choice, check_integer
from feedframe.columns.rows import reusing_memory
from feedframe.errors import SchemaError, warn
from feedframe.extras import require
from feedframe.feed import trainers, wrappers
from feedframe.feed.batching import BatchMaker, Made, Mapper
from feedframe.feed.buckets import Bucketed
from feedframe.feed.executor import Executor
from feedframe.feed.position import Phase, Position, Tracker
from feedframe.feed.processes.crew import InProcesses
from feedframe.feed.ranks import ALONE, Ranks
from feedframe.feed.schedule import EpochEnd, EpochStart, schedule
from feedframe.feed.sequence import Dataset
from feedframe.feed.settings import Settings
from feedframe.feed.state import from_state, to_state
from feedframe.feed.stats import Tally
from feedframe.order import shares
from feedframe.outputs import jax, tensorflow, torch
from feedframe.outputs.converter import Converter, Feeding
from feedframe.schema import depth_of
from feedframe.workers import Workers

if TYPE_CHECKING:
    import tensorflow as tf
    from jax.sharding import Sharding
    from torch import device as Device
    from torch.utils.data import DataLoader


class Loader:
    """Batches of a frame or a mixture. Get one from their `batches`.

    Each `for` loop runs the next epoch (or `epochs` of them). A loop that is left early does not advance the epoch:
    the next one starts again where it began.

    >>> loader = ff.from_arrays({"x": [1, 2, 3]}).batches(2)
    >>> len(loader), [batch["x"].tolist() for batch in loader]
    (2, [[1, 2], [3]])
    """

    def __init__(self, dataset: Dataset, settings: Settings) -> None:
        self._given, self._plan, self._settings = dataset, dataset.plan, settings
        self._mappers: tuple[Mapper | InProcesses | Converter, ...] = ()
        self._tally = Tally()
        self._warnings: set[str] = set()
        self._process = os.getpid()
        self._tracker = Tracker()
        self._ranks = Ranks(settings.shard)
        wrappers.register_as_iterable(Loader)

    def __copy__(self) -> Loader:
        other = object.__new__(type(self))
        vars(other).update(vars(self), _tracker=copy.copy(self._tracker))
        other._tracker.loop = copy.copy(self._tracker.loop)
        return other

    @property
    def _dataset(self) -> Dataset:
        return self._tracker.dataset or self._given

    def __repr__(self) -> str:
        settings = self._settings
        return f"<Loader of {self._dataset}: size={settings.size}, shuffle={settings.shuffle}, epoch={self.epoch}>"

    def __len__(self) -> int:
        """The batches in a whole loop, on every rank. It counts the rows, if they have not been counted."""
        settings = self._settings
        if settings.epochs is None:
            raise TypeError("A loader with epochs=None never ends, so it has no length.")
        return settings.epochs * self._epoch_steps(self._ranks.for_length())

    def _epoch_steps(self, world_size: int) -> int:
        return shares.step_count(self._rows(), world_size, self._settings.size, self._settings.last)

    def _rows(self) -> int:
        with Workers(self._settings.threads, self._tally.clock) as workers:
            return self._dataset.count(self._settings.buffer, workers)

    def __bool__(self) -> bool:
        return True

    @property
    def epoch(self) -> int:
        """The epoch that the next batch belongs to, from 0. It advances as an epoch's last batch is handed over.

        >>> loader = ff.from_arrays({"x": [1, 2, 3]}).batches(2)
        >>> [loader.epoch for batch in loader]
        [0, 1]
        """
        return self._tracker.epoch

    def set_epoch(self, epoch: int) -> None:
        """Makes the next loop run `epoch`: from its start, or from a position that was restored in it.

        Going back before a restored position warns.

        >>> loader = ff.read_csv("houses.csv").batches(32, shuffle=True)
        >>> first = next(iter(loader))["area"]
        >>> loader.set_epoch(5)
        >>> loader.epoch, np.array_equal(next(iter(loader))["area"], first)
        (5, False)
        """
        tracker, epoch = self._tracker, check_integer("epoch", epoch, 0)
        if tracker.phase is not Phase.OWN and epoch < tracker.origin.epoch:
            warn(
                f"set_epoch({epoch}) discards the position that was restored in epoch {tracker.origin.epoch}. Count "
                "epochs from loader.epoch, and give Accelerate loader.to_dataloader()."
            )
        tracker.set_epoch(epoch)

    @property
    def batch_sampler(self) -> trainers.Turns:
        """What Lightning tells of each epoch that it begins. Programs call `set_epoch`.

        >>> loader = ff.read_csv("houses.csv").batches(32, shuffle=True)
        >>> loader.batch_sampler.sampler.set_epoch(2)
        >>> loader.epoch
        2
        """
        return trainers.Turns(self)

    def __iter__(self) -> Iterator[Any]:
        self._check_callers()
        return self._run()

    def _check_callers(self) -> None:
        wrappers.refuse_workers(copied=self._process != os.getpid(), sharded=isinstance(self._settings.shard, tuple))
        if complaint := wrappers.complaint(self):
            self._warn_once("wrapper", complaint)

    def _run(self, skip: int = 0) -> Iterator[Any]:
        threads, tally, left = self._settings.threads, self._tally, perf_counter()
        restarts, shard = self._tracker.restarts, self._ranks.now()
        if (start := self._begin(skip, shard[1])) is None:
            return
        if restarts < self._tracker.restarts == 2:
            warn(
                f"Epoch {self.epoch} was left unfinished twice, and starts again with the same batches each time. "
                "Call set_epoch to move on, or keep one iterator over a loader with epochs=None."
            )
        with (
            Workers(threads, tally.clock) as readers,
            Workers(threads, tally.clock) as pool,
            Workers(1) as fetcher,
            self._loop_mappers(start) as mappers,
        ):
            events = iter(self._executor(start, shard, mappers, readers, pool, fetcher))
            with closing(events), reusing_memory(self._settings.buffer // 2):
                for made in self._tracked(events):
                    self._count(made)
                    handed = perf_counter()
                    tally.waited += handed - left
                    yield made.batch
                    left = perf_counter()
                    tally.trained += left - handed

    @contextmanager
    def _loop_mappers(self, start: Position) -> Iterator[list[Mapper | Converter]]:
        def finished() -> bool:  # by position, since a trainer may take the last batch and ask for no other
            epochs = self._settings.epochs
            return epochs is not None and self.epoch >= start.epoch - start.lap + epochs

        with ExitStack() as stack:
            yield [
                Mapper(stack.enter_context(each.for_loop(finished)), each.rng)
                if isinstance(each, InProcesses)
                else each
                for each in self._mappers
            ]

    def _begin(self, skip: int, world_size: int) -> Position | None:
        settings = self._settings
        start = self._tracker.begin_loop(settings.epochs)
        if start is None or not skip:
            return start
        leg = shares.Leg(world_size, settings.size, settings.last, self._epoch_steps(world_size))
        return self._tracker.skip(start, skip, leg, settings.epochs)

    def _tracked(self, events: Iterator[tuple[Made, bool] | EpochStart | EpochEnd]) -> Iterator[Made]:
        """The batches. The position is past each by the time that it is handed over."""
        tracker, loop = self._tracker, None
        for event in events:
            if isinstance(event, EpochStart):
                epoch, finished = event.position, False
                loop = loop or tracker.open_loop(epoch)
                continue
            assert loop is not None
            made, last = (None, not finished) if isinstance(event, EpochEnd) else event
            if made is not None:
                loop.steps, loop.within_epoch = loop.steps + 1, True
            if last:
                finished = True
                tracker.finish_epoch(loop, epoch)
            if made is not None:
                yield made

    def _executor(
        self,
        start: Position,
        shard: tuple[int, int],
        mappers: list[Mapper | Converter],
        readers: Workers,
        pool: Workers,
        fetcher: Workers,
    ) -> Executor:
        plan, settings = self._plan, self._settings
        counted = shard[1] > 1 or bool(start.legs)
        sequence = self._dataset.sequence(settings, readers, partial(self._warn_once, "mixing"), counted=counted)
        if settings.bucket_by is not None:
            sequence = Bucketed(sequence, plan, settings, readers)
        feeding = Feeding(shard, plan.schema, lambda: self._may_be_short(start, shard[1]))
        maker = BatchMaker(sequence.program, plan.schema, settings, mappers, feeding, pool.clock)
        events = schedule(sequence, settings, shard, start)
        return Executor(events, maker, settings, pool, fetcher, plan_calls_user=plan.calls_user)

    def _may_be_short(self, start: Position, world_size: int) -> bool:
        settings = self._settings
        if settings.last == "fill" or self._plan.skips_rows:
            return settings.last != "fill"
        taken = sum(leg.world_size * leg.size * leg.steps for leg in start.legs)
        return settings.last == "short" and math.gcd(self._rows(), taken) % (world_size * settings.size) > 0

    def _warn_once(self, topic: str, message: str) -> None:
        if topic not in self._warnings:
            self._warnings.add(topic)
            warn(message)

    def _count(self, made: Made) -> None:
        tally = self._tally
        tally.rows += made.rows
        tally.batches += 1
        if made.skipped:
            tally.skipped += made.skipped
            if tally.described < 10:
                tally.described += 1
                if (reason := made.first_reason()) not in tally.skip_reasons:
                    tally.skip_reasons.append(reason)
                self._warn_once("skipped", f"Skipping bad rows, which stats() counts. The first: {reason}")

    @cached_property
    def _identity(self) -> dict[str, Any]:
        settings = self._settings
        order = {"seed": settings.seed, "buffer": settings.buffer} if settings.shuffle else {}
        order |= {"seed": settings.seed} if self._plan.drawn else {}
        buckets = {} if settings.bucket_by is None else {"bucket_by": settings.bucket_by._digest}
        return {**self._given.identity(), "shuffle": settings.shuffle, **order, **buckets}

    def state_dict(self, steps: int | None = None) -> dict[str, Any]:
        """The position after the last batch handed over, as plain JSON data that is the same on every rank.

        Behind a wrapper that prefetches, pass the `steps` that training has really taken since the loop began. More
        than were handed over is an error.

        >>> loader = ff.from_arrays({"x": [1, 2, 3]}).batches(1)
        >>> fetched = list(loader)
        >>> loader.load_state_dict(loader.state_dict(steps=1))
        >>> [batch["x"].item() for batch in loader]
        [2, 3]
        """
        loop = self._tracker.loop
        handed = loop.steps if loop else 0
        if steps is None:
            steps = max(0, handed - trainers.held_by_lightning())
        steps = check_integer("steps, which counts this loop's batches,", steps, 0, handed)
        position = loop.position(steps, self._settings.epochs) if loop else self._tracker.origin
        with Workers(self._settings.threads, self._tally.clock) as workers:
            return to_state(position, self._identity | self._dataset.progress(position, self._settings, workers))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next loop continue from a saved `state`, with any number of ranks and any batch size.

        A state for other data or another plan is an error; if shuffled, so is one for another seed or buffer.

        >>> frame = ff.from_arrays({"x": [1, 2, 3, 4, 5]})
        >>> loader, resumed = frame.batches(2), frame.batches(3)
        >>> first = next(iter(loader))
        >>> resumed.load_state_dict(loader.state_dict())
        >>> list(resumed)
        [{'x': array([3, 4, 5])}]
        """
        dataset, identity = self._given, self._identity
        if isinstance(state, Mapping) and state.get("data") != identity["data"]:
            released = dataset.as_released()
            dataset, identity = released if self._settings.shuffle else dataset, identity | released.identity()
        position, asked = from_state(state, identity), self._tracker.asked
        with Workers(self._settings.threads, self._tally.clock) as workers:
            self._tracker.dataset = dataset.resumed(state, position, self._settings, workers)
        self._tracker.restore(position)
        if asked is not None and asked >= position.epoch and wrappers.loads_late():
            self._tracker.set_epoch(asked)

    def stats(self) -> dict[str, Any]:
        """What this loader has done so far, over all its loops.

        The keys are `rows`, `batches`, `seconds`, `rows_per_second`, `waited_seconds`, `stage_seconds` (summed over
        threads), `skipped`, `skip_reasons` (the first ten), and `bottleneck`, a sentence.

        >>> loader = ff.read_csv("houses.csv").batches(32)
        >>> batches = list(loader)
        >>> {key: loader.stats()[key] for key in ("rows", "batches", "skipped")}
        {'rows': 100, 'batches': 4, 'skipped': 0}
        """
        return self._tally.report()

    def _with(self, *mappers: Mapper | InProcesses | Converter) -> Loader:
        other = copy.copy(self)
        other._mappers, other._tally, other._warnings = (*self._mappers, *mappers), Tally(), set()
        other._tracker.loop = None
        return other

    def map(self, fn: Callable[..., Any], rng: bool = False, *, processes: bool = False) -> Loader:
        """A new loader of what `fn` returns for each batch. It runs on the worker threads, and may return anything.

        With `rng`, it is `fn(batch, generator)`: a NumPy Generator that depends on the seed, epoch, rank and step. An
        exception arrives at its own batch. Save the state of the loader that you iterate.

        With `processes`, each thread has a process run a copy of `fn`, which pays if `fn` is slow and holds the GIL.
        The batches and their order are the same. `fn` may be a lambda; what it uses and returns must be picklable.

        >>> list(ff.from_arrays({"x": [1, 2, 3]}).batches(2).map(lambda batch: batch["x"] * 10))
        [array([10, 20]), array([30])]
        """
        if not callable(fn):
            raise SchemaError(f"map takes a function, not {fn!r}.")
        check_choice("processes", processes, (True, False))
        return self._with(InProcesses(fn, rng) if processes else Mapper(fn, rng))

    def to_torch(self, device: Device | str | int | None = None) -> Loader:
        """A new loader of tensors on `device`, by default the CPU: dense (no copy), jagged nested, and sparse CSR.

        Text and dates stay in NumPy arrays. Iterate it directly: a DataLoader with several workers is an error.

        >>> next(iter(ff.from_arrays({"x": [1, 2, 3]}).batches(2).to_torch()))
        {'x': tensor([1, 2])}
        """
        converter = torch.ToTensors(device)
        wrappers.register_as_iterable(Loader)
        return self._with(converter)

    def to_dataloader(self) -> DataLoader:
        """A torch DataLoader that runs this loader, for Accelerate and Transformers' Trainer.

        They do not shard it again, and skip through it by position. Its batches are tensors: on the CPU, unless
        `to_torch` has placed them. It has `set_epoch`, `state_dict` and `load_state_dict`, which act on this loader.

        >>> list(ff.from_arrays({"x": [1, 2, 3]}).batches(2).to_dataloader())
        [{'x': tensor([1, 2])}, {'x': tensor([3])}]
        """
        require("torch")
        from feedframe.feed.dataloader import FeedDataLoader

        if any(isinstance(mapper, Converter) for mapper in self._mappers):
            return FeedDataLoader(self)
        tensors = self.to_torch()
        tensors._tracker, tensors._tally = self._tracker, self._tally
        return FeedDataLoader(tensors)

    def to_jax(self, sharding: Sharding | None = None) -> Loader:
        """A new loader of JAX arrays. Text and dates stay in NumPy arrays.

        Unless `jax_enable_x64` is on, values are narrowed to 32 bits, and one that would change is a DataError.
        With `sharding`, each array is a global one, of every process's rows. Shapes must then be fixed, and processes
        that hold the same rows must have the same `shard`, or the loop raises.

        >>> next(iter(ff.from_arrays({"x": [1, 2, 3]}).batches(2).to_jax()))
        {'x': Array([1, 2], dtype=int32)}
        """
        return self._with(jax.ToArrays(sharding))

    def to_tensorflow(self) -> tf.data.Dataset:
        """A `tf.data.Dataset` that runs this loader: each pass over it is one `for` loop.

        Load a state before calling this. Missing text is an error.

        >>> dataset = ff.from_arrays({"x": [1, 2, 3]}).batches(2).to_tensorflow()
        >>> [batch["x"].numpy().tolist() for batch in dataset]
        [[1, 2], [3]]
        """
        settings = self._settings
        start = self._tracker.origin.onward(settings.epochs)
        whole = not (start.within_loop or self._tracker.phase is Phase.SPENT)  # or the first pass is shorter
        length = -1 if settings.epochs is None else len(self) if whole else None
        if self._mappers:
            probe = self._probe()
            probe._tracker = Tracker()
            # Rounded lengths often agree in the first batches, and then differ.
            depths = [depth_of(self._plan.schema[name]) if settings.pad_multiple > 1 else 1 for name in settings.pad]
            signature = tensorflow.signature_of_batches(probe, padded=max(depths, default=0))
        else:
            signature = tensorflow.signature_of_schema(self._plan.schema, settings.pad, settings.last)
        sharded = settings.shard not in (None, ALONE)
        return tensorflow.dataset(partial(trainers.loop_for, self), signature, length, sharded=sharded)

    def _probe(self) -> Loader:
        """A copy to peek at, which leaves the warnings to this one."""
        probe = self._with()
        probe._warnings = {"mixing", "skipped", "wrapper"}
        return probe
