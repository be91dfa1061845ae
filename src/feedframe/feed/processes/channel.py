"""Messages between two processes, through memory that has no name."""

from __future__ import annotations

import io
import os
import socket
import struct
import tempfile
from collections import deque
from itertools import islice
from typing import IO, Any

import numpy as np

_HEADER = struct.Struct("QQ")  # a message's bytes, and its parts
_ALIGNMENT = 64
_MOST_PIECES = 512  # in one system call


class Channel:
    """Two processes take turns to put a message in shared memory, and say so on a socket.

    The reader copies it out. So a batch is ordinary memory, and the shared pages, dear when fresh, are reused.
    """

    def __init__(self, link: socket.socket, memory: IO[bytes]) -> None:
        self._link, self.memory = link, memory

    def close(self) -> None:
        self._link.close()
        self.memory.close()

    __del__ = close

    def send(self, parts: list[memoryview]) -> None:
        pieces: deque[Any] = deque([np.array([len(part) for part in parts], np.int64).tobytes()])
        size = len(pieces[0])
        for part in parts:
            pieces.extend([gap := bytes(-size % _ALIGNMENT), part])
            size += len(gap) + len(part)
        done = 0
        while done < size:
            written = os.pwritev(self.memory.fileno(), list(islice(pieces, _MOST_PIECES)), done)
            done += written
            while pieces and written >= len(pieces[0]):
                written -= len(pieces.popleft())
            if written:
                pieces[0] = pieces[0][written:]
        self._link.sendall(_HEADER.pack(size, len(parts)), getattr(socket, "MSG_NOSIGNAL", 0))

    def receive(self) -> list[memoryview] | None:
        """None if the socket's timeout comes first."""
        try:
            header = self._link.recv(_HEADER.size)
        except TimeoutError:
            return None
        if not header:
            raise EOFError
        size, count = _HEADER.unpack(header)
        message, done = np.empty(size, np.uint8).data, 0
        while done < size:
            if not (read := os.preadv(self.memory.fileno(), [message[done:]], done)):
                raise EOFError
            done += read
        parts, end = [], 8 * count
        for length in message[:end].cast("q"):
            end += -end % _ALIGNMENT + length
            parts.append(message[end - length : end])
        return parts

    def shrink(self) -> None:
        self.memory.truncate(0)


def nameless_file() -> IO[bytes]:
    """Not in /dev/shm, of which a container has little."""
    try:
        return io.FileIO(os.memfd_create("feedframe"), "r+")
    except (AttributeError, OSError):
        return tempfile.TemporaryFile(buffering=0)
