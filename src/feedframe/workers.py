"""A pool of threads that lasts for one pass, and the time that each stage spent in it."""

from __future__ import annotations

import atexit
import os
import sys
import threading
import time
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, contextmanager, nullcontext
from queue import SimpleQueue
from typing import Any, Generic, Self, TypeVar

from feedframe.cores import default_threads

T = TypeVar("T")
R = TypeVar("R")

_REMOTE_THREADS = 16
_EXIT_SECONDS = 3.0  # that an ending process waits for tasks under way
_POLL_SECONDS = 0.1

_thread = threading.local()  # `workers`: the pool that this thread belongs to


class Clock:
    """Seconds per stage, summed over threads; and the bad rows that were left out before they had a slot."""

    def __init__(self) -> None:
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self.skipped, self.skip_reason = 0, ""
        self._counting = 0  # passes, of which one may set off another

    def note_skipped(self, rows: int, reason: str) -> None:
        if rows and not self._counting:
            self.skipped, self.skip_reason = self.skipped + rows, self.skip_reason or reason

    @contextmanager
    def counting(self) -> Iterator[None]:
        """Around a pass that gives no batches, and would note the same rows again."""
        self._counting += 1
        try:
            yield
        finally:
            self._counting -= 1

    def timing(self, stage: str) -> _Timing:
        return _Timing(self.seconds, stage)


class _Timing:
    """Not a generator, which takes several times as long, and holds the GIL."""

    __slots__ = ("_seconds", "_stage", "_start")

    def __init__(self, seconds: dict[str, float], stage: str) -> None:
        self._seconds, self._stage = seconds, stage

    def __enter__(self) -> None:
        self._start = time.perf_counter()

    def __exit__(self, *_: object) -> None:
        elapsed = time.perf_counter() - self._start
        self._seconds[self._stage] += elapsed


class Future(Generic[R]):
    """What comes of a task. Python's own, with its conditions and callbacks, costs as much as cutting a chunk."""

    __slots__ = ("_error", "_gate", "_result", "done")

    def __init__(self) -> None:
        self.done, self._gate = False, threading.Lock()
        self._gate.acquire()

    def settle(self, result: Any, error: BaseException | None = None) -> None:
        self._result, self._error, self.done = result, error, True
        self._gate.release()

    def wait(self) -> None:
        if not self.done:
            with self._gate:
                pass

    def result(self) -> R:
        self.wait()
        if self._error is None:
            return self._result
        try:
            raise self._error
        finally:
            del self  # the error's traceback holds this frame


class _AtExit:
    """Ends the threads before the interpreter does: left running, they can hang it in h5py or abort in native code.

    They are daemons all the same, since Python waits for ever for others, and a user's function may never return.
    """

    def __init__(self) -> None:
        self._pools: weakref.WeakSet[Workers] = weakref.WeakSet()
        self._lock, self._modules = threading.RLock(), 0
        self.awaited: list[int] = []  # the threads that are within `awaited_at_exit`

    def watch(self, pool: Workers) -> None:
        with self._lock:
            self._pools.add(pool)
            if self._modules != len(sys.modules):  # handlers run last to first, and a library's must come after this
                self._modules = len(sys.modules)
                atexit.unregister(self._end_threads)
                atexit.register(self._end_threads)

    def _end_threads(self) -> None:
        with self._lock:
            pools = list(self._pools)
        for pool in pools:
            pool.close()
        deadline = time.monotonic() + _EXIT_SECONDS
        for pool in pools:
            pool.join(deadline)
        while self.awaited:
            time.sleep(_POLL_SECONDS)


_at_exit = _AtExit()
os.register_at_fork(
    after_in_child=lambda: _AtExit.__init__(_at_exit)
)  # the threads are gone, and one may hold the lock


@contextmanager
def awaited_at_exit() -> Iterator[None]:
    """Around work that always ends, and holds a lock that the interpreter needs in order to end."""
    _at_exit.awaited.append(thread := threading.get_ident())
    try:
        if pool := getattr(_thread, "workers", None):
            pool.check_open()
        yield
    finally:
        _at_exit.awaited.remove(thread)


def _settle(future: Future[Any], task: Callable[..., Any], arguments: list[Any]) -> None:
    """The arguments are let go before anyone learns of the result, since they may hold a window."""
    try:
        result = task(*arguments)
    except BaseException as error:
        arguments.clear()
        future.settle(None, error)
        del future  # the error's traceback holds this frame
    else:
        arguments.clear()
        future.settle(result)


class Workers:
    """Threads start on demand and end at `close`. No task waits for its caller, so none can outlast the program.

    Unlike Python's own pool, it takes work after the main thread has returned.
    """

    def __init__(self, threads: int | None = None, clock: Clock | None = None, *, nested: bool = False) -> None:
        """A `nested` pool serves the task that makes it, and so closes with that task's pool."""
        self.threads = threads or default_threads()
        self.clock = clock or Clock()
        self._parent: Workers | None = getattr(_thread, "workers", None) if nested else None
        self._tasks: SimpleQueue[tuple[Future[Any], Callable[..., Any], list[Any]] | None] = SimpleQueue()
        self._started: list[threading.Thread] = []
        self._lock, self._closed, self._process = threading.RLock(), False, os.getpid()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self.close()
        if kind is None:
            self.join()

    def close(self) -> None:
        """Tasks that have not begun are cancelled."""
        if self._process == os.getpid():
            with self._lock:
                self._closed = True
                for _ in self._started:
                    self._tasks.put(None)

    def join(self, deadline: float | None = None) -> None:
        for thread in self._started:
            thread.join(deadline and max(0.0, deadline - time.monotonic()))

    def check_open(self) -> None:
        """Long tasks call this now and then, to stop soon after Ctrl-C or an abandoned loop."""
        if self._closed:
            raise CancelledError
        if self._parent:
            self._parent.check_open()

    def _serve(self) -> None:
        _thread.workers = self
        while job := self._tasks.get():
            if self._closed:
                job[0].settle(None, CancelledError())
            else:
                _settle(*job)
            del job

    def for_io(self, *, remote: bool) -> AbstractContextManager[Workers]:
        """These threads; or more of them for remote files, where most of the time goes in waiting."""
        return Workers(max(self.threads, _REMOTE_THREADS), self.clock, nested=True) if remote else nullcontext(self)

    def submit(self, task: Callable[..., R], *arguments: Any) -> Future[R]:
        future: Future[R] = Future()
        with self._lock:
            self.check_open()
            if len(self._started) < self.threads:
                _at_exit.watch(self)
                thread = threading.Thread(target=self._serve, name="feedframe", daemon=True)
                thread.start()
                self._started.append(thread)
            self._tasks.put((future, task, list(arguments)))
        return future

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


def interruptibly(request: Callable[[], R], seconds: float) -> R:
    """For a call into a store, which may stall for ever and cannot be told to stop.

    It runs on a thread of its own, and is left there after `seconds`, or once the caller's pool is closed.
    """
    future: Future[R] = Future()
    threading.Thread(target=_settle, args=(future, request, []), name="feedframe-request", daemon=True).start()
    deadline, pool = time.monotonic() + seconds, getattr(_thread, "workers", None)
    while not future._gate.acquire(timeout=_POLL_SECONDS):
        if pool:
            pool.check_open()
        if time.monotonic() > deadline:
            raise TimeoutError(f"no answer came in {seconds:,.0f} seconds")
    return future.result()


def map_files(task: Callable[[T], R], items: Iterable[T], *, remote: bool) -> list[R]:
    """A small read for each item, outside any pass: on this thread, or on many if the files are remote."""
    with Workers(_REMOTE_THREADS if remote else 1, nested=True) as workers:
        return workers.map(task, items)
