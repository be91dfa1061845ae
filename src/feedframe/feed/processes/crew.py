"""A mapped function that runs in other processes, each of which stands in for the thread that calls it.

They are fresh interpreters, since a fork of a program with threads, JAX or CUDA may hang. Nothing that they share with
it has a name, and the kernel kills them when it ends, so there is nothing to clear up however it ends.
"""

from __future__ import annotations

import fcntl
import io
import os
import pickle
import signal
import socket
import subprocess
import sys
import traceback
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from feedframe.errors import FeedframeError, SchemaError, reason_of, warn
from feedframe.feed.processes.channel import Channel, nameless_file
from feedframe.feed.processes.pickling import Pickler, as_parts

_POLL_SECONDS = 1.0
_THEIRS = "The process that ran the function given to map"


class InProcesses:
    """A function, and the processes that are left from its last whole loop. They end when this is collected."""

    def __init__(self, function: Callable[..., Any], rng: bool) -> None:
        self._function, self.rng = function, rng
        self._spare: deque[_Worker] = deque()

    def __reduce__(self) -> tuple[Any, ...]:
        return InProcesses, (self._function, self.rng)

    @contextmanager
    def for_loop(self, finished: Callable[[], bool]) -> Iterator[Callable[..., Any]]:
        """The function as it is now, for any number of threads to call. Unless `finished`, its processes end here."""
        crew = _Crew(self._function, self._spare)
        try:
            yield crew.call
        finally:
            crew.dismiss(keep=finished())


class _Crew:
    """One loop's workers. It has no lock, since the garbage collector may dismiss it on any thread, at any point."""

    def __init__(self, function: Callable[..., Any], spare: deque[_Worker]) -> None:
        try:
            pickler = Pickler(outward=True)
            # Copied, since a worker may be hired after the program has changed an array.
            self._function = [memoryview(bytes(part)) for part in pickler.parts(function)]
        except Exception as error:
            raise SchemaError(
                f"The function given to map cannot be sent to another process: {reason_of(error)}. Make what it "
                "cannot take along inside it, or in a module that it imports; or leave out processes=True."
            ) from error
        if pickler.met_generator:
            warn(
                "The function given to map holds a random generator. Each process gets a copy in each loop, so they "
                "all draw the same numbers. Pass rng=True, and draw from the generator that it is given."
            )
        self._surroundings, self._spare, self._open = _Surroundings.now(), spare, True
        self._idle: deque[_Worker] = deque()
        self._hired: list[_Worker] = []

    def call(self, *arguments: Any) -> Any:
        request = as_parts(arguments, "A batch", outward=True)
        worker = next(_drained(self._idle), None)
        try:
            if worker is None:
                self._hired.append(worker := self._hire())
                self._check_open()
                worker.ask(self._function)
                worker.channel.shrink()
            result = worker.ask(request)
        except BaseException:
            if worker:
                worker.close()
            raise
        self._idle.append(worker)
        self._check_open()
        return result

    def _hire(self) -> _Worker:
        self._check_open()
        for worker in _drained(self._spare):
            if worker.surroundings == self._surroundings and worker.process.poll() is None:
                return worker
            worker.close()
        return _Worker(self._surroundings)

    def _check_open(self) -> None:
        if not self._open:
            self.dismiss(keep=False)  # those that were busy at the time
            raise CancelledError

    def dismiss(self, *, keep: bool) -> None:
        self._open, hired, self._hired = False, self._hired, []
        for worker in _drained(self._idle):
            if keep and worker.end.alive:
                with suppress(ValueError):
                    hired.remove(worker)
                worker.channel.shrink()
                self._spare.append(worker)
            else:
                worker.close()
        for worker in hired:
            worker.end()  # the thread that waits for it closes the channel


def _drained(workers: deque[_Worker]) -> Iterator[_Worker]:
    with suppress(IndexError):
        while True:
            yield workers.pop()


class _Surroundings(NamedTuple):
    """What a process inherits. One that was started in others is not used again."""

    path: list[str]
    arguments: list[str]  # which a module may parse as it is imported
    folder: tuple[int, ...]  # its inode and device
    environment: dict[str, str]

    @classmethod
    def now(cls) -> _Surroundings:
        # The processes fill the cores between them, and must agree on the hash of a string, as threads do.
        defaults = {"OMP_NUM_THREADS": "1", "PYTHONHASHSEED": str(hash("feedframe") % 2**32)}
        path, arguments = list(map(str, sys.path)), list(map(str, sys.argv))
        return cls(path, arguments, os.stat(".")[1:3], defaults | dict(os.environ))


class _Worker:
    def __init__(self, surroundings: _Surroundings) -> None:
        self.surroundings = surroundings
        ours, theirs = socket.socketpair()
        ours.settimeout(_POLL_SECONDS)
        theirs.setblocking(True)  # whatever the program's default timeout
        self.channel = Channel(ours, nameless_file())
        watched, held = os.pipe()
        self.lifeline = io.FileIO(held, "w")
        _workers.add(self)
        with theirs, io.FileIO(watched):
            shared = theirs.fileno(), self.channel.memory.fileno()
            setting = f"import sys; sys.path[:] = {surroundings.path!a}; del sys.argv[0]"
            program = f"{setting}; from {__name__} import serve; serve{shared}"
            self.process = subprocess.Popen(
                [sys.executable, "-u", "-c", program, *surroundings.arguments],
                stdin=subprocess.DEVNULL,
                env=surroundings.environment,
                pass_fds=(*shared, watched),
                process_group=0,  # Ctrl-C is for the program alone
            )
            self.end = weakref.finalize(self, _end, self.process, self.lifeline)
            # Once nobody holds the pipe, the kernel signals that group: no code has to run, here or there.
            fcntl.fcntl(watched, fcntl.F_SETOWN, -self.process.pid)
            if hasattr(fcntl, "F_SETSIG"):
                fcntl.fcntl(watched, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(watched, fcntl.F_SETFL, os.O_ASYNC)

    def ask(self, request: list[memoryview]) -> Any:
        try:
            self.channel.send(request)
            while (reply := self.channel.receive()) is None:
                if self.process.poll() is not None:  # and a child of its own holds the socket open
                    raise EOFError
        except (EOFError, ConnectionError):
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(_POLL_SECONDS)
            raise FeedframeError(f"{_THEIRS} {_fate(self.process.returncode)}") from None
        result = pickle.loads(reply[0], buffers=reply[1:])
        if isinstance(result, _Failure):
            raise result.error()
        return result

    def close(self) -> None:
        self.end()
        self.channel.close()


def _end(process: subprocess.Popen[bytes], lifeline: io.FileIO) -> None:
    lifeline.close()
    process.kill()
    with suppress(subprocess.TimeoutExpired):  # as in a read from a mount that has gone
        process.wait(_POLL_SECONDS)


def _fate(code: int | None) -> str:
    if code == -signal.SIGKILL:
        return "was killed, perhaps for want of memory. There is one for each of the loader's threads: try fewer."
    how = f"died of signal {-code} ({signal.strsignal(-code)})" if code and code < 0 else f"ended with status {code}"
    return f"{how}. See what it printed, or leave out processes=True to debug the function."


def _disown_workers() -> None:
    """A fork must neither use its parent's workers, nor end them, nor keep them alive."""
    for worker in list(_workers):
        worker.lifeline.close()
        worker.channel.close()
        if hasattr(worker, "end"):
            worker.end.detach()
            worker.process.returncode = 0


_workers: weakref.WeakSet[_Worker] = weakref.WeakSet()
os.register_at_fork(after_in_child=_disown_workers)


def serve(link: int, memory: int) -> None:
    """A worker's program. Each request is a function to use from then on, or the arguments of a call."""
    signal.signal(signal.SIGIO, lambda *_: os._exit(1))  # where the lifeline's signal cannot be chosen
    channel = Channel(socket.socket(fileno=link), io.FileIO(memory, "r+"))
    function: Any = None
    with suppress(EOFError, ConnectionError):
        while parts := channel.receive():
            try:
                request = pickle.loads(parts[0], buffers=parts[1:])
                if callable(request):
                    function, result = request, None
                else:
                    result = function(*request)
                parts = as_parts(result, "What the function given to map returned", outward=False)
            except BaseException as error:
                parts = Pickler(outward=False).parts(_Failure.of(error))
            channel.send(parts)
            parts, request, result = [], None, None


class _Failure(NamedTuple):
    """An exception, pickled apart so that its text arrives even if it cannot."""

    pickled: list[bytes]
    summary: str
    trace: str

    @classmethod
    def of(cls, error: BaseException) -> _Failure:
        pickled = []
        if isinstance(error, Exception):
            with suppress(Exception):
                pickled = [bytes(part) for part in Pickler(outward=False).parts(error)]
        trace = traceback.format_exception(type(error), error, error.__traceback__ and error.__traceback__.tb_next)
        return cls(pickled, "".join(traceback.format_exception_only(error)).strip(), "".join(trace).strip())

    def error(self) -> Exception:
        try:
            error = pickle.loads(self.pickled[0], buffers=self.pickled[1:])
        except Exception:
            error = FeedframeError(f"{_THEIRS} raised {self.summary}")
        error.add_note(f"\nIn the process that ran the function given to map:\n{self.trace}")
        return error
