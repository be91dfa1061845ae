"""From what users write (a path, glob, folder, `name@10`, URL or a list of these) to files."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any, Protocol

from feedframe.arguments import in_order
from feedframe.errors import SchemaError, printable, without_secrets
from feedframe.io.files import File, LocalFile

Path = str | os.PathLike[str]
Paths = Path | Iterable[Path]

# What writers and operating systems leave beside data. Other names that start with "_" are data: _DSC0001.jpg.
_CLUTTER = re.compile(
    r"\..*|_SUCCESS|_(common_)?metadata|_temporary|_spark_metadata|_(committed|started)_.*|__MACOSX|Thumbs\.db"
    r"|desktop\.ini|.*_\$folder\$",
    re.DOTALL,
)
SIDECARS = (
    r"(README|LICEN[CS]E)(\.(txt|rst|html|pdf))?|.*\.(crc|idx|index|tfindex|json|md|ya?ml|pbtxt|md5|sha256|labels\.txt)"
)
_SHARDED = re.compile(r"(?P<name>.*)@(?P<count>\d{1,6})(?P<suffix>\.[^/]*)?")


class NoFiles(SchemaError, FileNotFoundError):
    pass


class Store(Protocol):
    """A file system."""

    def file(self, path: str) -> File | None:
        """None if there is nothing there, or a folder."""

    def below(self, folder: str) -> list[File]:
        """The files at any depth, if it is a folder."""

    def matching(self, pattern: str) -> list[File | str]:
        """Files, and the paths of folders."""


class _LocalStore:
    def file(self, path: str) -> File | None:
        return LocalFile.at(path) if os.path.lexists(path) and not os.path.isdir(path) else None

    def below(self, folder: str) -> list[File]:
        files: list[File] = []
        seen = {os.path.realpath(folder)}

        def fail(error: OSError) -> None:
            raise NoFiles(f"{printable(error.filename)} cannot be listed: {error.strerror}.")

        for parent, folders, names in os.walk(folder, onerror=fail, followlinks=True) if os.path.isdir(folder) else ():
            links = {name: os.path.realpath(os.path.join(parent, name)) for name in sorted(folders)}
            folders[:] = [name for name, real in links.items() if not _CLUTTER.fullmatch(name) and real not in seen]
            seen.update(links.values())
            files += [LocalFile.at(os.path.join(parent, name)) for name in names if not _CLUTTER.fullmatch(name)]
        return files

    def matching(self, pattern: str) -> list[File | str]:
        return [path if os.path.isdir(path) else LocalFile.at(path) for path in glob.glob(pattern, recursive=True)]


def store_of(path: str, storage_options: Mapping[str, Any] | None) -> tuple[Store, str]:
    if re.match(r"(?!file://)[\w+]+(://|::)", path):
        from feedframe.io.remote import RemoteStore

        return RemoteStore(path, storage_options), path
    return _LocalStore(), os.path.expanduser(path.removeprefix("file://"))


def _shards(store: Store, name: str, count: int, suffix: str) -> list[File]:
    files = []
    for shard in range(count):
        paths = [f"{name}-{shard:0{width}}-of-{count:05}{suffix}" for width in (max(5, len(str(count))), 5)]
        if not (file := store.file(paths[0]) or store.file(paths[1])):
            raise NoFiles(f"Shard {printable(paths[0])} is missing.")
        files.append(file)
    return files


def _expand(store: Store, path: str, ignore: str | None) -> list[File]:
    def is_ignored(name: str) -> bool:
        return ignore is not None and bool(re.fullmatch(ignore, os.path.basename(name), re.IGNORECASE | re.DOTALL))

    if file := store.file(path):
        return [file]
    root, files = path, store.below(path)
    if not files and (sharded := _SHARDED.fullmatch(path)):
        return _shards(store, sharded["name"], int(sharded["count"]), sharded["suffix"] or "")
    if not files and (magic := re.search(r"[*?[]", path)):
        root = path[: path.rfind("/", 0, magic.start()) + 1]
        for match in store.matching(path):
            files += store.below(match) if isinstance(match, str) else [match]
        ignore = None if is_ignored(path) else ignore  # "*.json" asks for them
    by_path = {file.path: file for file in files}
    return [
        by_path[name]
        for name in sorted(by_path)
        if not any(map(_CLUTTER.fullmatch, name.removeprefix(root).split("/"))) and not is_ignored(name)
    ]


def find_files(
    paths: Paths, storage_options: Mapping[str, Any] | None = None, *, ignore: str | None = SIDECARS
) -> list[File]:
    """The files, sorted by name within each item of a list. Folders and globs leave out names that match `ignore`."""
    items = in_order(paths) if isinstance(paths, Iterable) and not isinstance(paths, str | bytes) else [paths]
    if not items or not all(isinstance(item, str | os.PathLike) for item in items):
        raise SchemaError(f"Expected a path, a glob, a folder, a URL or a list of these, not {paths!r}.")
    files = []
    for name in (os.fspath(item) for item in items):
        if not (found := _expand(*store_of(name, storage_options), ignore)):
            raise NoFiles(f"No data files were found at {without_secrets(name)!r}.")
        files += found
    return files
