"""From paths to the bytes of their files."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from typing import Any, Self

import numpy as np
import pyarrow as pa

from feedframe import limits
from feedframe.arguments import OnError, skips_bad_rows
from feedframe.columns import casting
from feedframe.columns.parts import Parts, offsets_of, text_array
from feedframe.columns.rows import empty
from feedframe.errors import BadRows, Fault, SchemaError, without_secrets
from feedframe.expr.binding import Bound
from feedframe.expr.tree import Held, Kernel, Node, calls_user, expect, inflates
from feedframe.io.roots import Root
from feedframe.schema import ColumnType, Dense, depth_of, nested

# A path says nothing of its file's size, so whoever could do with fewer rows at a time says how much may be read.
ROOM: ContextVar[float | None] = ContextVar("room", default=None)

_ADVICE = ' To leave such rows out, pass on_error="skip" to read_file.'


class OutOfRoom(Exception):
    def __init__(self, nbytes: int) -> None:
        self.nbytes = nbytes


class _Place(Held):
    fingerprint = None  # so that a state outlives a move
    cache_key = None  # any file may have changed

    def __init__(self, root: Root) -> None:
        self.root, self.identity = root, root.identity

    def __repr__(self) -> str:
        return repr(str(self.root))


def _bind(type_: ColumnType, root: Root, skips: bool) -> tuple[ColumnType, Kernel]:
    item = expect(type_, "US", "paths as text")

    def kernel(parts: Parts) -> Parts:
        given = casting.flat_arrow(parts).view(pa.large_binary())
        places = np.arange(len(given)) if parts.known is None else np.flatnonzero(parts.known)
        paths, leaves = root.relative(given.drop_null())
        outside, places = places[leaves], places[~leaves]
        found = root.find(paths.filter(pa.array(~leaves)))
        if (room := ROOM.get()) is not None and found.sizes.sum() > room:
            raise OutOfRoom(int(found.sizes.sum()))

        def fault(place: int, problem: str) -> Fault:
            path = without_secrets(given[place].as_py()[:300].decode(errors="backslashreplace"))
            row = int(parts.rows_of_items(np.array([place // math.prod(item.shape)]))[0])
            return Fault(row, f"{path!r} {problem}{'' if skips else _ADVICE}", forgiven=skips)

        def unreadable(problems: Mapping[int, str]) -> list[Fault]:
            return [fault(places[n], f"cannot be read in {root}: {reason}.") for n, reason in problems.items()]

        leaving = f'may lead out of {root}. A path has no "..", and is relative unless it starts with the root.'
        large = np.flatnonzero(found.sizes > limits.RECORD_BYTES.value)
        faults = [fault(place, leaving) for place in outside] + unreadable(found.problems)
        if faults := faults + [fault(places[n], f"is {limits.RECORD_BYTES.refusal}") for n in large]:
            raise BadRows(faults)
        sizes = np.zeros(len(given), np.int64)
        sizes[places] = found.sizes
        offsets = offsets_of(sizes)
        if faults := unreadable(found.read_into(data := empty((offsets[-1],), np.uint8))):
            raise BadRows(faults)
        return parts.holding(text_array(data, offsets))

    return nested(Dense("bytes", item.shape), depth_of(type_)), kernel


@calls_user  # like a user's function, it is slow and may give a lot
@inflates  # so that explode and windows hold the paths, and read a file when a batch wants it
def bind_read_file(type_: ColumnType, *, root: _Place) -> tuple[ColumnType, Kernel]:
    return _bind(type_, root.root, False)


@calls_user
@inflates
def bind_read_file_or_skip(type_: ColumnType, *, root: _Place) -> tuple[ColumnType, Kernel]:
    return _bind(type_, root.root, True)


def reads_files(expressions: Iterable[Bound], *, skipping: bool = False) -> bool:
    binders = [bind_read_file_or_skip] if skipping else [bind_read_file_or_skip, bind_read_file]
    return any(node.binder in binders for bound in expressions for node in bound.nodes.values())


class Files(Node):
    def read_file(
        self,
        root: str | os.PathLike[str],
        *,
        on_error: OnError = "raise",
        storage_options: Mapping[str, Any] | None = None,
    ) -> Self:
        """The bytes of the file that each path names. A null gives a null, and a list of paths a list of files.

        root: the folder or URL that the paths start in. One that has "..", or is absolute and elsewhere, is an error.
            Symbolic links under it are followed.
        on_error: "skip" leaves out a row whose file cannot be read, and reports it, whatever the reader was told.
        storage_options: fsspec's, for a URL.

        >>> manifest = ff.from_arrays({"path": ["cat/1.jpg", "dog/1.jpg"]})
        >>> manifest.select(x=ff.col("path").read_file("pets").decode_image(32)).collect()["x"].shape
        (2, 32, 32, 3)
        """
        if not isinstance(root, str | os.PathLike):
            raise SchemaError(f'The root is one folder or URL, as in read_file("images"), not {root!r}.')
        binder = bind_read_file_or_skip if skips_bad_rows(on_error) else bind_read_file
        return self._call("read_file", binder, root=_Place(Root(os.fspath(root), storage_options)))
