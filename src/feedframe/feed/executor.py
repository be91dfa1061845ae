"""The threads: one fetches the next window while a pool turns the current one into batches.

The caller's thread hands out the work each time it takes a chunk. No thread ever waits for the caller, so a loop that
is abandoned, or never closed, leaves nothing running.
"""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Generator, Iterator
from typing import Any, NamedTuple

import numpy as np

from feedframe.errors import FeedframeError
from feedframe.execute.program import Chunk, Window
from feedframe.feed import planner
from feedframe.feed.batching import BatchMaker, Made, Results
from feedframe.feed.position import Position
from feedframe.feed.schedule import EpochEnd, EpochStart
from feedframe.feed.sequence import Picks
from feedframe.feed.settings import Settings
from feedframe.feed.sizing import ChunkSizer, running_weights
from feedframe.outputs.converter import OnCaller
from feedframe.workers import Future, Workers

Event = EpochStart | Picks | EpochEnd | Exception


class _Fetching(NamedTuple):
    """There is no work to hand out until this window is in."""

    future: Future[Any]


def _ends_a_fetch(events: list[Event]) -> bool:
    """A window does, and so does a whole epoch without one, of which there may be no end."""
    return isinstance(events[-1], Picks) or (len(events) > 1 and isinstance(events[-1], EpochEnd))


class Executor:
    def __init__(
        self,
        events: Iterator[Event],
        maker: BatchMaker,
        settings: Settings,
        pool: Workers,
        fetcher: Workers,
        *,
        plan_calls_user: bool,
    ) -> None:
        self._events, self._maker = events, maker
        # A user's function may be slow or return a lot, so its chunks are small. map_batches sees one batch at most.
        most_batches = 1 if plan_calls_user else 4 if maker.calls_user else None
        self._sizer = ChunkSizer(settings.buffer, pool.threads, most_batches, makes_strings=maker.makes_strings)
        self._settings, self._pool, self._fetcher = settings, pool, fetcher
        self._pieces: list[Future[Chunk[Any]]] = []  # set aside for a batch that is not yet whole
        self._recent: deque[Future[Any]] = deque()  # the jobs that may still hold the current window
        self._process = os.getpid()

    def __iter__(self) -> Generator[tuple[Made, bool] | EpochStart | EpochEnd, None, None]:
        """Each batch, and whether it is its epoch's last, between the marks of its epoch."""
        jobs = self._jobs()
        queue: deque[Future[Results] | EpochStart | EpochEnd | Exception] = deque()

        def top_up() -> None:
            if os.getpid() != self._process:
                raise FeedframeError("This loop was started before a fork, and its threads are gone. Start a new one.")
            while len(queue) < self._sizer.depth and (job := next(jobs, None)) is not None:
                if not isinstance(job, _Fetching):
                    queue.append(job)
                elif queue:
                    return
                else:
                    job.future.wait()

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
                    while isinstance(made.batch, OnCaller):
                        made = made._replace(batch=made.batch.finish())
                    if not results:
                        top_up()
                    yield made, not results and bool(queue) and isinstance(queue[0], EpochEnd)
            else:
                yield job
            top_up()

    def _fetch(self, after: list[Future[Any]]) -> list[Event]:
        """The events up to the next window, if the rank has any. It starts once the one before the current is free."""
        for job in after:
            job.wait()
        after.clear()
        events: list[Event] = []
        try:
            for event in self._events:
                events.append(event)
                if _ends_a_fetch(events):
                    break
        except Exception as error:
            events.append(error)
        return events

    def _submit(self, task: Any, *arguments: Any) -> Future[Any]:
        while self._recent and self._recent[0].done:
            self._recent.popleft()
        self._recent.append(self._pool.submit(task, *arguments))
        return self._recent[-1]

    def _arrivals(self) -> Iterator[Event | _Fetching]:
        upcoming: Future[list[Event]] | None = self._fetcher.submit(self._fetch, [])
        while upcoming is not None:
            while not upcoming.done:
                yield _Fetching(upcoming)
            events = upcoming.result()
            more = events and _ends_a_fetch(events)
            upcoming = self._fetcher.submit(self._fetch, list(self._recent)) if more else None
            while events:
                yield events.pop(0)

    def _jobs(self) -> Iterator[Future[Results] | EpochStart | EpochEnd | Exception | _Fetching]:
        for event in self._arrivals():
            if isinstance(event, EpochStart):
                epoch, self._pieces = event.position, []
                ledger = planner.Ledger.opening(self._settings.size, epoch.steps, event.work)
            elif isinstance(event, Picks):
                cuts, ledger = planner.cut_window(ledger, len(event.positions))
                jobs = self._window_jobs(epoch, event, cuts)
                del event  # or the window would stay in memory while the next but one is loaded
                yield from jobs
                continue
            elif isinstance(event, EpochEnd) and (tail := planner.cut_tail(ledger, self._settings.last)):
                yield self._assemble(epoch, tail)
            yield event

    def _window_jobs(self, epoch: Position, picks: Picks, cuts: list[planner.Cut]) -> Iterator[Future[Results]]:
        window, positions, weights = picks
        for cut in cuts:
            if isinstance(cut, planner.Piece):  # decoded at once, so that it does not keep its window in memory
                self._pieces.append(self._submit(self._maker.decode, window, positions[cut.start : cut.stop]))
            elif isinstance(cut, planner.Assembled):
                yield self._assemble(epoch, cut)
            else:
                rows = slice(cut.start, cut.start + cut.batches * self._settings.size)
                mine = weights[rows] if isinstance(weights, np.ndarray) else weights
                yield from self._chunks(epoch, Picks(window, positions[rows], mine), cut)

    def _assemble(self, epoch: Position, cut: planner.Assembled) -> Future[Results]:
        # The pieces were submitted first, so they are running or done by the time that this waits for them.
        pieces, self._pieces = self._pieces, []
        return self._submit(self._maker.from_pieces, pieces, cut.sizes, epoch, cut.step)

    def _chunks(self, epoch: Position, picks: Picks, cut: planner.Whole) -> Iterator[Future[Results]]:
        (window, positions, weights), size = picks, self._settings.size
        # As a memoryview, since a search by NumPy would drop the GIL.
        totals: Any = running_weights(weights, cut.batches, size, padded=bool(self._settings.pad)).data

        def make(window: Window, rows: np.ndarray, step: int, weight: float) -> Results:
            results, made_bytes = self._maker.whole_batches(window, rows, epoch, step)
            self._sizer.report(weight, made_bytes)
            return results

        first = 0
        while first < cut.batches:
            last = first + self._sizer.batches_in_chunk(totals[first:], window.rows.origins)
            rows = positions[first * size : last * size]
            yield self._submit(make, window, rows, cut.step + first, totals[last] - totals[first])
            first = last
