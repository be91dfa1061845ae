"""A pool of threads that lasts for one pass, and the time that each stage spent in it."""

from __future__ import annotations

import os
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Self, TypeVar

T = TypeVar("T")
R = TypeVar("R")

_REMOTE_THREADS = 16


def default_threads() -> int:
    """This process's share of the machine's cores, up to 16."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    neighbours = os.environ.get("LOCAL_WORLD_SIZE", "")
    return max(1, min(16, cores // max(1, int(neighbours) if neighbours.isdecimal() else 1)))


class Clock:
    """Seconds per stage, summed over threads."""

    def __init__(self) -> None:
        self.seconds: defaultdict[str, float] = defaultdict(float)

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            elapsed = time.perf_counter() - start
            self.seconds[stage] += elapsed


class Workers:
    """Threads start on demand and end at `close`. No task waits for its caller, so none can outlast the program."""

    def __init__(self, threads: int | None = None, clock: Clock | None = None) -> None:
        self.threads = threads or default_threads()
        self.clock = clock or Clock()
        self._pool = ThreadPoolExecutor(self.threads, "feedframe")
        self._closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self.close(wait=kind is None)

    def close(self, *, wait: bool) -> None:
        self._closed = True
        self._pool.shutdown(wait=wait, cancel_futures=True)

    def check_open(self) -> None:
        """Long tasks call this now and then, to stop soon after Ctrl-C or an abandoned loop."""
        if self._closed:
            raise CancelledError

    def for_io(self, *, remote: bool) -> AbstractContextManager[Workers]:
        """These threads; or more of them for remote files, where most of the time goes in waiting."""
        return Workers(max(self.threads, _REMOTE_THREADS), self.clock) if remote else nullcontext(self)

    def submit(self, task: Callable[..., R], *arguments: Any) -> Future[R]:
        return self._pool.submit(task, *arguments)

    def stream(self, task: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """task(item) for each item, in order, working a few items ahead."""
        pending: deque[Future[R]] = deque()
        iterator = iter(items)
        while True:
            try:
                pending.append(self.submit(task, next(iterator)))
            except StopIteration:
                break
            except Exception:  # what came before the failure is still owed
                while pending:
                    yield pending.popleft().result()
                raise
            if len(pending) > self.threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    def map(self, task: Callable[[T], R], items: Iterable[T], stage: str = "read") -> list[R]:
        def timed(item: T) -> R:
            self.check_open()
            with self.clock.timing(stage):
                return task(item)

        todo = list(items)
        if len(todo) == 1 or self.threads == 1:
            return [timed(item) for item in todo]
        return [future.result() for future in [self.submit(timed, item) for item in todo]]


def map_files(task: Callable[[T], R], items: Iterable[T], *, remote: bool) -> list[R]:
    """A small read for each item, outside any pass: on this thread, or on many if the files are remote."""
    with Workers(_REMOTE_THREADS if remote else 1) as workers:
        return workers.map(task, items)
