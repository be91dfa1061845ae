"""Whole files under a folder or a URL, named by paths that come from data and so must not lead out of it."""

from __future__ import annotations

import errno
import os
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from feedframe import _native
from feedframe.columns.parts import text_buffers
from feedframe.digest import digest
from feedframe.errors import DataError, SchemaError, without_secrets
from feedframe.io.files import File, TemporaryError, is_lasting
from feedframe.io.paths import LocalStore, NoFiles, store_of
from feedframe.workers import map_files

_LEAVES = r"^[/\\]|^[A-Za-z][\w+.-]*://|(^|[/\\])\.\.([/\\]|$)"  # some servers take a backslash for a slash
_REASONS = {errno.ENODEV: "it is a pipe or a device", errno.ESTALE: "it changed while it was read"}

Problems = dict[int, str]  # by a path's number, why its file cannot be read


class Found(NamedTuple):
    sizes: np.ndarray  # 0 where there is a problem
    problems: Problems
    read_into: Callable[[np.ndarray], Problems]  # all the files end to end, if there are no problems


class Root:
    def __init__(self, root: str, storage_options: Mapping[str, Any] | None) -> None:
        if not root:
            raise SchemaError('The root is a folder or a URL. For the working directory, pass ".".')
        self._store, self._path = store_of(root, storage_options)
        spellings = [root.rpartition("::")[2].partition("?")[0]] if "://" in root else []
        if isinstance(self._store, LocalStore):
            self._path = os.path.join(os.getcwd(), self._path)
            if not os.path.isdir(self._path):  # or every row might be skipped
                raise NoFiles(
                    f"The root {without_secrets(root)!r} is not a folder. Pass the one that the paths start in."
                )
            spellings += [os.path.realpath(self._path), os.path.abspath(self._path)]
        self._prefixes = [os.fsencode(each.removesuffix("/") + "/") for each in dict.fromkeys(spellings)]
        self._shown = without_secrets(root)
        self.identity = digest(root, self._path, repr(storage_options))

    def __str__(self) -> str:
        return self._shown

    def relative(self, paths: pa.Array) -> tuple[pa.Array, np.ndarray]:
        """The paths, as bytes, less the root where they start with it; and which of them lead out of it."""
        import pyarrow.compute as pc

        given = paths
        for prefix in self._prefixes:
            paths = pc.if_else(
                pc.starts_with(given, prefix), pc.binary_replace_slice(given, 0, len(prefix), b""), paths
            )
        return paths, pc.match_substring_regex(paths, _LEAVES).to_numpy(zero_copy_only=False)

    def find(self, paths: pa.Array) -> Found:
        """Of those that `relative` gives, and that stay inside. A store that is down is an error, and no problem."""
        return self._local(paths) if isinstance(self._store, LocalStore) else self._remote(paths)

    def _local(self, paths: pa.Array) -> Found:
        names = os.fsencode(os.path.join(self._path, "")), *text_buffers(paths)

        def problems(results: np.ndarray) -> Problems:
            codes = {number: -int(results[number]) for number in np.flatnonzero(results < 0).tolist()}
            for code in codes.values():
                if not is_lasting(code) and code not in _REASONS:
                    raise TemporaryError(f"The files in {self} cannot be read: {os.strerror(code)}.")
            return {number: _REASONS.get(code) or os.strerror(code) for number, code in codes.items()}

        sizes = _native.file_sizes(*names)
        return Found(sizes.clip(0), problems(sizes), lambda out: problems(_native.read_whole_files(*names, sizes, out)))

    def _remote(self, paths: pa.Array) -> Found:
        files: dict[int, File] = {}
        names, sizes = paths.to_pylist(), np.zeros(len(paths), np.int64)

        def look_up(number: int) -> str | None:
            try:
                name = "/".join(part for part in names[number].decode().split("/") if part not in ("", "."))
            except UnicodeDecodeError:
                return "its name is not UTF-8"
            if re.search(r"^$|[\0\r\n]", name) or not (file := self._store.within(self._path, name)):
                return os.strerror(errno.ENOENT)
            files[number], sizes[number] = file, file.size
            return None

        def read_into(out: np.ndarray) -> Problems:
            pieces = np.split(out, sizes.cumsum()[:-1])
            return _side_by_side(lambda n: _read(files[n], pieces[n]), len(names))

        return Found(sizes, _side_by_side(look_up, len(names)), read_into)


def _read(file: File, out: np.ndarray) -> None:
    if len(out):
        file.read_ranges(np.zeros(1, np.int64), np.array([len(out)]), out)


def _side_by_side(request: Callable[[int], str | None], count: int) -> Problems:
    def attempt(number: int) -> str | None:
        try:
            return request(number)
        except TemporaryError:  # no fault of the row's: other ranks, and the next run, would not skip it
            raise
        except DataError as error:
            return str(error).rpartition("cannot be read: ")[2].rstrip(".")

    return {n: problem for n, problem in enumerate(map_files(attempt, range(count), remote=True)) if problem}
