"""A progress bar for long passes. It shows only on a terminal, and only once a pass has lasted a moment."""

from __future__ import annotations

import sys
import threading
import time
from typing import Any, Self

_QUIET_SECONDS = 0.5


class Progress:
    """`with Progress("Indexing", total) as bar: bar.advance(n)`, from any thread. `total` may be unknown."""

    def __init__(self, title: str, total: int | None = None, unit: str = "rows") -> None:
        self._title, self._total, self._unit = title, total, unit
        self._done = 0
        self._show_at = time.monotonic() + _QUIET_SECONDS
        self._active = sys.stderr is not None and sys.stderr.isatty()
        self._lock = threading.Lock()
        self._bar: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._active = False
            if self._bar:
                self._bar.stop()

    def advance(self, amount: int) -> None:
        with self._lock:
            self._done += amount
            if self._active and time.monotonic() >= self._show_at:
                self._bar = self._bar or self._start()
                self._bar.update(self._bar.task_ids[0], completed=self._done)

    def _start(self) -> Any:
        from rich import console, progress

        in_bytes = self._unit == "bytes"
        bar = progress.Progress(
            progress.TextColumn(self._title),
            progress.BarColumn(),
            progress.DownloadColumn() if in_bytes else progress.TextColumn(f"{{task.completed:,}} {self._unit}"),
            progress.TimeElapsedColumn() if self._total is None else progress.TimeRemainingColumn(),
            console=console.Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )
        bar.add_task("", total=self._total, completed=self._done)
        bar.start()
        return bar
