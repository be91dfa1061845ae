"""The threads: one loads the next window while a pool turns the current one into batches.

The caller's thread hands out the work each time it takes a chunk. No thread ever waits for the caller, so a loop that
is abandoned, or never closed, leaves nothing running.
"""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import Future
from typing import Any, NamedTuple

from feedframe.errors import FeedframeError
from feedframe.execute.program import CHUNK_BYTES, Chunk
from feedframe.feed.batching import BatchMaker, Made, Results
from feedframe.feed.epochs import EpochEnd, EpochStart, Picks, Schedule
from feedframe.feed.settings import Settings
from feedframe.workers import Workers

Event = EpochStart | Picks | EpochEnd | Exception


_PADDING = 4  # about how much larger lists of natural lengths are once padded


class _Loading(NamedTuple):
    """There is no work to hand out until this window is in."""

    future: Future[Any]


class Pipeline:
    def __init__(
        self,
        schedule: Schedule,
        maker: BatchMaker,
        settings: Settings,
        pool: Workers,
        loader: Workers,
        most_batches: int,
    ) -> None:
        self._events, self._row_bytes = iter(schedule), schedule.reader.program.row_bytes
        self._maker, self._settings, self._pool, self._loader = maker, settings, pool, loader
        self._most_batches = most_batches  # in one chunk
        self._room = settings.buffer // 5  # for decoded chunks
        self._most_depth = self._depth = 2 * pool.threads + 1  # chunks under way
        self._chunk_bytes = min(2 * CHUNK_BYTES, self._room // (self._most_depth + 1))
        self._recent: deque[Future[Any]] = deque()  # the jobs that may still hold the current window
        self._process = os.getpid()

    def __iter__(self) -> Generator[tuple[Made, bool] | EpochStart | EpochEnd, None, None]:
        """Each batch, and whether it is its epoch's last, between the marks of its epoch."""
        jobs = self._jobs()
        queue: deque[Future[Results] | EpochStart | EpochEnd | Exception] = deque()

        def top_up() -> None:
            if os.getpid() != self._process:
                raise FeedframeError("This loop was started before a fork, and its threads are gone. Start a new one.")
            while len(queue) < self._depth and (job := next(jobs, None)) is not None:
                if not isinstance(job, _Loading):
                    queue.append(job)
                elif queue:
                    return
                else:
                    job.future.exception()

        top_up()
        while queue:
            job = queue.popleft()
            if isinstance(job, Exception):
                raise job
            if isinstance(job, Future):
                results = job.result()
                if queue:
                    top_up()
                while results:
                    made = results.popleft()
                    if isinstance(made, Exception):
                        raise made
                    if not results:
                        top_up()
                    yield made, not results and bool(queue) and isinstance(queue[0], EpochEnd)
            else:
                yield job
            top_up()

    def _load(self, after: list[Future[Any]]) -> list[Event]:
        """The events up to the next window. It starts once the window before the current one is free."""
        for job in after:
            job.exception()
        after.clear()
        events: list[Event] = []
        try:
            for event in self._events:
                events.append(event)
                if isinstance(event, Picks):
                    break
        except Exception as error:
            events.append(error)
        return events

    def _submit(self, task: Any, *arguments: Any) -> Future[Any]:
        while self._recent and self._recent[0].done():
            self._recent.popleft()
        # The pool holds a job's arguments until after it is done, which would keep a window while the next is loaded.
        handed = [arguments]
        self._recent.append(self._pool.submit(lambda: task(*handed.pop())))
        return self._recent[-1]

    def _arrivals(self) -> Iterator[Event | _Loading]:
        upcoming: Future[list[Event]] | None = self._loader.submit(self._load, [])
        while upcoming is not None:
            while not upcoming.done():
                yield _Loading(upcoming)
            events = upcoming.result()
            more = events and isinstance(events[-1], Picks)
            upcoming = self._loader.submit(self._load, list(self._recent)) if more else None
            while events:
                yield events.pop(0)

    def _jobs(self) -> Iterator[Future[Results] | EpochStart | EpochEnd | Exception | _Loading]:
        for event in self._arrivals():
            if isinstance(event, EpochStart):
                epoch = _Epoch(event)
            elif isinstance(event, Picks):
                jobs = self._window_jobs(epoch, event)
                del event  # or the window would stay in memory while the next but one is loaded
                yield from jobs
                continue
            elif isinstance(event, EpochEnd) and (sizes := epoch.tail(self._settings.last)):
                yield self._from_pieces(epoch, sizes)
            yield event

    def _from_pieces(self, epoch: _Epoch, sizes: list[int]) -> Future[Results]:
        # The pieces were submitted first, so they are running or done by the time that this waits for them.
        job = self._submit(self._maker.from_pieces, epoch.pieces, sizes, epoch.position, epoch.step)
        epoch.pieces, epoch.piece_rows = [], 0
        epoch.advance(len(sizes))
        return job

    def _window_jobs(self, epoch: _Epoch, picks: Picks) -> Iterator[Future[Results]]:
        (window, positions), size = picks, self._settings.size
        batch_bytes = size * self._row_bytes(window) * (_PADDING if self._settings.pad else 1)
        per_chunk = max(1, min(self._most_batches, round(self._chunk_bytes / batch_bytes)))
        self._depth = min(self._most_depth, max(self._pool.threads + 1, int(self._room / (per_chunk * batch_bytes))))
        while len(positions):
            if not epoch.pieces and (count := int(min(per_chunk, len(positions) // size, epoch.full_batches))):
                rows = count * size
                yield self._submit(self._maker.whole_batches, window, positions[:rows], epoch.position, epoch.step)
                epoch.advance(count)
            else:
                # Rows of an unfinished batch are decoded at once, so that they do not keep their window in memory.
                rows = min(len(positions), size - epoch.piece_rows) if epoch.full_batches else len(positions)
                epoch.pieces.append(self._submit(self._maker.decode, window, positions[:rows]))
                epoch.piece_rows += rows
                if epoch.full_batches and epoch.piece_rows == size:
                    yield self._from_pieces(epoch, [size])
            positions = positions[rows:]


class _Epoch:
    """How far the work of an epoch has been handed out."""

    def __init__(self, start: EpochStart) -> None:
        self.position, self._work = start
        self.step = start.position.steps
        self.full_batches = float("inf") if start.work is None else start.work.full_batches  # still to come
        self.pieces: list[Future[Chunk[Any]]] = []
        self.piece_rows = 0

    def advance(self, batches: int) -> None:
        self.step += batches
        self.full_batches -= batches

    def tail(self, last: str) -> list[int]:
        if self._work is not None:
            return self._work.tail
        return [self.piece_rows] if self.piece_rows and last != "drop" else []
