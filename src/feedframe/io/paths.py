"""From what users write (a path, glob, folder, `name@10`, brace pattern, URL or a list of these) to files."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from feedframe.arguments import in_order
from feedframe.errors import DataError, SchemaError, printable, warn, without_secrets
from feedframe.io import braces, doubts, unfinished
from feedframe.io.files import File, LocalFile, Store, TemporaryError
from feedframe.workers import map_files

Path = str | os.PathLike[str]
Paths = Path | Iterable[Path]
Manifest = Callable[[Store, str], list[File] | None]  # the files of a folder that lists its own; None for any other

# What writers and operating systems leave beside data. Other names that start with "_" are data: _DSC0001.jpg.
_CLUTTER = re.compile(
    r"\.(?!\.?$).*|_SUCCESS|_(common_)?metadata|_temporary|_spark_metadata|_(committed|started)_.*|__MACOSX"
    r"|Thumbs\.db|desktop\.ini|.*_\$folder\$",
    re.DOTALL,
)
SIDECARS = (
    r"(README|LICEN[CS]E)(\.(txt|rst|html|pdf))?|.*\.(crc|idx|index|tfindex|json|md|ya?ml|pbtxt|md5|sha256|labels\.txt)"
)
# More of them. All are text, which the readers of binary formats refuse even when they skip bad rows.
_NOTES = re.compile(
    r"README[._-](.*\.)?(txt|rst|html?)|(LICEN[CS]E|CITATION|CHANGELOG|COPYING|NOTICE)((\..*)?\.(txt|rst))?"
    r"|(MD5|SHA\d+)SUMS(\.txt)?|.*[:\uf03a]Zone\.Identifier|.*\.(jsonl|ndjson|toml|cff|bib|sha1|sha512|xmp|aae)",
    re.IGNORECASE | re.DOTALL,
)
_SHARDED = re.compile(r"(?P<name>.*)@(?P<count>\d{1,6})(?P<suffix>\.[^/]*)?")


class NoFiles(SchemaError, FileNotFoundError):
    pass


class LocalStore:
    def file(self, path: str) -> File | None:
        return LocalFile.at(path) if os.path.lexists(path) and not os.path.isdir(path) else None

    def within(self, folder: str, name: str) -> File | None:
        return self.file(os.path.join(folder, name))

    def below(self, folder: str) -> list[File]:
        files: list[File] = []
        seen = {os.path.realpath(folder): folder}  # the name under which each was first met

        def fail(error: OSError) -> None:
            raise NoFiles(f"{printable(error.filename)} cannot be listed: {error.strerror}.")

        for parent, folders, names in os.walk(folder, onerror=fail, followlinks=True) if os.path.isdir(folder) else ():
            links = {name: os.path.realpath(os.path.join(parent, name)) for name in sorted(folders)}
            folders[:] = [name for name, real in links.items() if not _CLUTTER.fullmatch(name) and real not in seen]
            for name, real in links.items():
                first = seen.setdefault(real, path := os.path.join(parent, name))
                is_loop = path.startswith(os.path.join(first, ""))
                is_only_way = name in folders and _CLUTTER.fullmatch(os.path.basename(first))
                if not is_loop and first != path and not is_only_way and not _CLUTTER.fullmatch(name):
                    warn(
                        f"{path!r} is the same folder as {first!r}, and is"
                        f" {'read again' if name in folders else 'left out'}. Pass the folders that you want as a list."
                    )
            files += [LocalFile.at(os.path.join(parent, name)) for name in names if not _CLUTTER.fullmatch(name)]
        return files

    def matching(self, pattern: str) -> list[File | str]:
        return [path if os.path.isdir(path) else LocalFile.at(path) for path in glob.glob(pattern, recursive=True)]


def is_url(path: str) -> bool:
    """Or a chain of them. One that starts with `file://` is a local path."""
    return bool(re.match(r"(?!file://)[\w+]+(://|::)", path))


def local_name(path: str) -> str:
    """Less `file:`, which is written with one slash, or three, or a host between them."""
    return os.path.expanduser(re.sub(r"^file:(//(localhost(?=/))?|(?=/))", "", path))


def store_of(path: str, storage_options: Mapping[str, Any] | None) -> tuple[Store, str]:
    """And the path as that store takes it."""
    options = dict(storage_options or {})
    if not is_url(path):
        return LocalStore(), local_name(path)
    from feedframe.io.copies import CopyingStore
    from feedframe.io.remote import RemoteStore

    first, _, rest = path.partition("::")
    protocol = first.partition(":")[0]
    if not rest or protocol not in ("tar", "zip", "simplecache", "filecache", "blockcache", "cached"):
        return RemoteStore(path, options), path
    # In a chain, each link's options are under its protocol, and the others are the first link's.
    theirs = {key: options.pop(key) for key in re.findall(r"(?:^|::)([\w+]+)(?=:)", rest) if key in options}
    options = {**options.pop(protocol, {}), **options}
    store, rest = store_of(rest, {**options.pop("target_options", {}), **theirs})
    if protocol not in ("tar", "zip"):
        return CopyingStore(f"{first}::", store, options), f"{first}::{rest}"
    if not (archive := store.file(rest)):
        raise NoFiles(f"The archive {without_secrets(rest)!r} was not found.")
    first = first if "://" in first else f"{first}://"
    return RemoteStore(first, options, archive), first


def _shards(store: Store, name: str, count: int, suffix: str) -> list[File]:
    files = []
    for shard in range(count):
        paths = [f"{name}-{shard:0{width}}-of-{count:05}{suffix}" for width in (max(5, len(str(count))), 5)]
        if not (file := store.file(paths[0]) or store.file(paths[1])):
            raise NoFiles(f"Shard {printable(paths[0])} is missing.")
        files.append(file)
    return files


def _after(root: str, path: str) -> str:
    """A store may spell the root in its own way: `ftp://host/data` holds `ftp:///data/a`."""
    if path.startswith(root):
        return path.removeprefix(root)
    folder = root.partition("://")[2].partition("/")[2] or root.partition("://")[2]
    return path.partition(folder)[2] if folder and folder in path else path.rpartition("://")[2]


def _expand(
    given: str, options: Mapping[str, Any] | None, ignore: str | None, keep_notes: bool, manifest: Manifest | None
) -> list[File]:
    store, path = store_of(given, options)

    def is_ignored(name: str) -> bool:
        return ignore is not None and bool(re.fullmatch(ignore, os.path.basename(name), re.IGNORECASE | re.DOTALL))

    if file := store.file(path):
        return [file]
    if manifest and (named := manifest(store, path)) is not None:
        return named
    root, files = path, store.below(path)
    if not files and (sharded := _SHARDED.fullmatch(path)):
        return _shards(store, sharded["name"], int(sharded["count"]), sharded["suffix"] or "")
    if not files and (magic := re.search(r"[*?[]", path)):
        root = path[: path.rfind("/", 0, magic.start()) + 1]
        for match in store.matching(path):
            files += store.below(match) if isinstance(match, str) else [match]
        ignore = None if is_ignored(path) else ignore  # "*.json" asks for them
    by_path = {file.path: file for file in files}
    names = [
        name
        for name in sorted(by_path)
        if not any(map(_CLUTTER.fullmatch, _after(root, name).split("/"))) and not is_ignored(name)
    ]
    unfinished.refuse(names)
    # An empty file passes for one of no records, and so is a part of fingerprints.
    data = [name for name in names if not (by_path[name].size and _NOTES.fullmatch(os.path.basename(name)))]
    if ignore is not None and 0 < len(data) < len(names):  # with nothing else there, the reader says what they are
        if keep_notes:
            note = without_secrets(min(set(names) - set(data)))
            warn(f"{note} seems not to be data, but is read with it. Move it, or pass a glob that leaves it out.")
        else:
            names = data
    doubts.check_shards(path, data)
    doubts.check_splits(path, root, [_after(root, name) for name in data], given[len(path) :] if "::" in given else "")
    return [by_path[name] for name in names]


def _refuse_unfinished(items: Sequence[str], options: Mapping[str, Any] | None) -> None:
    def look(place: str) -> list[str]:
        store, path = store_of(place, options)
        try:
            found = store.matching(path) if re.search(r"[*?[]", path) else [store.file(path)]
        except TemporaryError:
            raise
        except DataError:  # many stores answer "forbidden" for a name that they lack
            return []
        return [file.path for file in found if isinstance(file, File)]

    if places := unfinished.places_to_look(items):
        remote = len(places) > 1 and "://" in places[0]
        unfinished.refuse(path for paths in map_files(look, places, remote=remote) for path in paths)


def _members(
    name: str, find: Callable[[str], list[File]], options: Mapping[str, Any] | None
) -> list[tuple[str, list[File]]]:
    """The paths that an item stands for, with their files. Braces are a pattern unless they are in a real name."""
    failure: Exception = NoFiles(f"No data files were found at {without_secrets(name)!r}.")
    try:
        if files := find(name):
            return [(name, files)]
    except TemporaryError:
        raise
    except (NoFiles, DataError) as error:  # many stores answer "forbidden" for a name that they lack
        failure = error
    if (members := braces.expand(name)) == [name]:
        raise failure
    _refuse_unfinished(members, options)

    def member(path: str) -> tuple[str, list[File]]:
        if not (files := find(path)):
            raise NoFiles(
                f"No data files were found at {without_secrets(path)!r}, which {without_secrets(name)!r} names."
                " Copy it there, or narrow the pattern."
            )
        return path, files

    return map_files(member, members, remote="://" in name)


def listed(paths: Paths) -> list[str]:
    """The items as they were written. Unlike an iterator, they can be gone through twice."""
    items = in_order(paths) if isinstance(paths, Iterable) and not isinstance(paths, str | bytes) else [paths]
    if not items or not all(isinstance(item, str | os.PathLike) for item in items):
        raise SchemaError(f"Expected a path, a glob, a folder, a URL or a list of these, not {paths!r}.")
    return [os.fspath(item) for item in items]


def find_files(
    paths: Paths,
    storage_options: Mapping[str, Any] | None = None,
    *,
    ignore: str | None = SIDECARS,
    keep_notes: bool = False,
    manifest: Manifest | None = None,
    choose: Callable[[str, list[File]], list[File]] = lambda _, files: files,
) -> list[File]:
    """The files, sorted by name within each item of a list. Folders and globs leave out names that match `ignore`.

    With any `ignore` they leave out `_NOTES` too. A reader that does not fail on those has to `keep_notes`.
    `choose` picks among the files of each item, or of each member of its braces.
    """
    find = partial(_expand, options=storage_options, ignore=ignore, keep_notes=keep_notes, manifest=manifest)
    _refuse_unfinished(items := listed(paths), storage_options)
    found = [(path, choose(path, files)) for name in items for path, files in _members(name, find, storage_options)]
    if len(found) > 1:
        doubts.check_overlap(found)
    return [file for _, files in found for file in files]
