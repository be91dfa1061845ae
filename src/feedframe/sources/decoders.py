"""Keeping the decoders of compressed files within the memory that a pass has for them."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from feedframe.errors import warn
from feedframe.io.files import File
from feedframe.io.streams import Stream
from feedframe.order.cutting import decoder_bytes, decoder_room

_SPARE_BYTES = 16 << 20


class Decoders:
    """Those of one pass from front to back. `size` is a block's."""

    def __init__(self, size: int) -> None:
        self._size, self._taken, self._has_warned = size, 0, False
        self._freed = threading.Condition()

    @contextmanager
    def watching(self, file: File) -> Iterator[Callable[[Stream], None]]:
        """Gives a function to call after each read. It waits while other threads' decoders leave no room."""
        room, mine = 2 * decoder_room(self._size), 0  # no window is held meanwhile

        def watch(stream: Stream) -> None:
            nonlocal mine
            self.check(file, stream.history, stream.window)
            if (wanted := decoder_bytes(stream.window)) > mine:
                with self._freed:
                    self._freed.wait_for(lambda: mine or not self._taken or self._taken + wanted <= room)
                    self._taken, mine = self._taken + wanted - mine, wanted

        try:
            yield watch
        finally:
            with self._freed:
                self._taken -= mine
                self._freed.notify_all()

    def check(self, file: File, history: int, window: int) -> None:
        """Warns, once, of a decoder that is too large even alone. It keeps `history`, and may come to keep `window`."""
        if history > decoder_room(self._size) + _SPARE_BYTES and not self._has_warned:
            self._has_warned = True
            warn(
                f"Reading takes up to {window >> 20:,} MiB more than the buffer: {file} was compressed with so large a "
                "window. Allow for that much memory, or compress it again with zstd's defaults."
            )
