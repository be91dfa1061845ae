"""Writing a file or a folder so that it appears whole, or not at all."""

from __future__ import annotations

import errno
import os
import re
import shutil
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from feedframe import _native
from feedframe.errors import FeedframeError, SchemaError, listing, printable, reason_of, without_secrets
from feedframe.io import unfinished
from feedframe.io.paths import local_name
from feedframe.writers.publishing import publish_file, publish_folder
from feedframe.writers.remote import RemotePath

_MARKERS = re.compile(
    rf"_SUCCESS|_(common_)?metadata|_(committed|started)_\d+|\.DS_Store|\._.*|\..*\.crc|{unfinished.MARKER}"
)


class Listed(NamedTuple):
    """A file or a folder in a store, as one listing showed it."""

    name: str
    below: Collection[str]  # as in RemotePath.sizes

    def is_file(self) -> bool:
        return "" in self.below

    def is_dir(self) -> bool:
        return not self.is_file()

    def iterdir(self) -> Iterator[Listed]:
        entries: dict[str, list[str]] = {}
        for path in self.below:
            name, _, rest = path.partition("/")
            entries.setdefault(name, []).append(rest)
        return map(Listed._make, entries.items())


Place = Path | RemotePath
Entry = Path | Listed
IsOurs = Callable[[Entry], bool]  # whether an entry of a folder is of a kind that this writer makes, and so may replace


class AlreadyExists(FeedframeError, FileExistsError):
    pass


class WriteError(FeedframeError, OSError):
    pass


def place_of(path: str | os.PathLike[str], storage_options: Mapping[str, Any] | None = None) -> Place:
    if re.match(r"[\w+]+://|[A-Za-z][\w+]+::", text := local_name(os.fspath(path))):
        return RemotePath.at(text, storage_options)
    if re.match(r"[A-Za-z][\w+]+:/", text):  # Hadoop writes one slash after a scheme, and pathlib leaves only one
        mounted = re.sub(r"^dbfs:/+", "/dbfs/", text)
        way = "Give it as text, with two" if mounted == text else f"Where DBFS is mounted, write to {mounted!r}"
        raise SchemaError(f"{without_secrets(text)!r} is a URL with one slash after its scheme. {way}.")
    return Path(os.path.realpath(text))


def check_shared(target: Place) -> None:
    if isinstance(target, RemotePath) and target.store.address.protocol == "memory":
        raise SchemaError(f"{target} is in this process's memory, which Spark's executors cannot reach.")


def is_mount_point(path: Path) -> bool:
    """`ismount` misses a folder that is bound from the same disk. A rename out of one fails, even of no file."""
    try:
        os.rename(path / (nothing := f".{uuid.uuid4().hex}"), path.parent / nothing)
    except OSError as error:
        if error.errno == errno.EXDEV:
            return True
    return os.path.ismount(path)


def _exists(target: Place) -> AlreadyExists:
    return AlreadyExists(f"{printable(str(target))} already exists. To replace it, pass overwrite=True.")


@contextmanager
def _explaining(target: Place, state: str = "is as it was") -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if isinstance(error, FeedframeError):
            raise
        failure = WriteError(f"{printable(str(target))} could not be written, and {state}: {reason_of(error)}.")
        failure.errno = error.errno
        raise failure from error


def holds_only(folder: Entry, is_ours: IsOurs) -> bool:
    return folder.is_dir() and not _others(folder, is_ours)


def _others(folder: Entry, is_ours: IsOurs) -> list[str]:
    def is_marker(path: Entry) -> bool:
        return bool(_MARKERS.fullmatch(path.name)) and path.is_file()

    return sorted(path.name for path in folder.iterdir() if not is_marker(path) and not is_ours(path))


def _entry(target: Place) -> Entry | None:
    if isinstance(target, Path):
        return target if target.exists() else None
    with _explaining(target):
        return Listed(target.name, sizes) if (sizes := target.sizes()) else None


def finished(target: Place) -> Entry | None:
    """What is there, to be kept or added to. An unfinished output is an error."""
    if (entry := _entry(target)) and entry.is_dir():
        unfinished.refuse(f"{target}/{each.name}" for each in entry.iterdir())
    return entry


def check_target(target: Place, overwrite: bool, is_ours: IsOurs | None) -> Entry | None:
    """Returns what would be replaced."""
    if not (entry := _entry(target)):
        return None
    name = printable(str(target))
    if isinstance(target, Path) and is_mount_point(target):
        way = f"Write to {str(target / 'data')!r}" if target.is_dir() else "Mount the folder that it is in"
        raise AlreadyExists(f"{name} is a mount point, which cannot be replaced in one step. {way}.")
    if is_ours is None and not entry.is_file():
        raise AlreadyExists(f"{name} is not a file. For a folder, pass shards=.")
    if is_ours is not None:
        if not entry.is_dir():
            raise AlreadyExists(f"{name} is a file, and this writes a folder.")
        if isinstance(target, Path) and target.samefile("."):
            raise AlreadyExists(f"{name} is the working directory, which cannot be replaced. Name a folder in it.")
        if not any(entry.iterdir()):
            return None
        if others := _others(entry, is_ours):
            raise AlreadyExists(
                f"{name} already exists, and also holds {listing(others)}, which replacing it would delete."
            )
    if not overwrite:
        raise _exists(target)
    return entry


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:  # some network and FUSE file systems have no such call, above all for folders
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS, errno.EBADF):
            raise
    finally:
        os.close(descriptor)


def _publish(draft: Path, target: Path, overwrite: bool) -> None:
    """Afterwards `draft`, if it exists, is what is no longer wanted."""
    if draft.is_file() and not overwrite:
        try:
            return os.link(draft, target)  # unlike a rename, it fails if another writer got there first
        except FileExistsError:
            raise _exists(target) from None
        except OSError:  # a file system without links
            check_target(target, overwrite, None)
    try:
        return os.replace(draft, target)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise
    if not overwrite:
        raise _exists(target)
    if not _native.exchange_paths(os.fsencode(draft), os.fsencode(target)):
        # Between these two renames the old folder is whole, but under the other name.
        os.replace(target, old := draft.with_suffix(".old"))
        try:
            os.replace(draft, target)
        except BaseException:
            os.replace(old, target)
            raise
        os.replace(old, draft)


def remove(draft: Place) -> None:
    with suppress(OSError):
        if isinstance(draft, RemotePath):
            draft.remove()
        else:
            shutil.rmtree(draft) if draft.is_dir() else draft.unlink()


@contextmanager
def _committing_on_disk(draft: Path, target: Path, overwrite: bool, is_ours: IsOurs | None) -> Iterator[None]:
    try:
        yield
        for written in [*draft.rglob("*"), draft] if is_ours else [draft]:
            sync(written)
        check_target(target, overwrite, is_ours)
        with suppress(OSError):  # there may be nothing to replace
            shutil.copymode(target, draft)
        _publish(draft, target, overwrite)
        with suppress(OSError):
            sync(target.parent)
    finally:
        remove(draft)


def publish_in_store(
    draft: RemotePath, names: Mapping[str, str] | None, target: RemotePath, check: Callable[[], Entry | None]
) -> None:
    """Puts files of the folder `draft` in place of what `check` gives. `names` has the draft of each; None takes all.

    Once anything is replaced, a failure leaves the drafts: they may be the only copy of the data.
    """
    try:
        sizes, old = draft.sizes(), check()
        names = {name: name for name in sizes if not name.startswith(".")} if names is None else names
        if not sizes or not sizes.keys() >= set(names.values()):
            raise WriteError(f"{target} could not be written, and is as it was: files are missing from {draft}.")
    except BaseException:
        remove(draft)
        raise
    files = {name: (source, sizes[source]) for name, source in names.items()}
    with _explaining(target, f"may be unfinished, with the new files in {draft}"):
        publish_folder(draft, files, target, old.below if isinstance(old, Listed) else ())
    remove(draft)


@contextmanager
def _committing_in_store(
    draft: RemotePath, target: RemotePath, overwrite: bool, is_ours: IsOurs | None
) -> Iterator[None]:
    try:
        yield
        if is_ours is None:
            check_target(target, overwrite, None)
            with _explaining(target, "may be the old file or the new"):
                publish_file(draft, target)
    except BaseException:
        remove(draft)
        raise
    if is_ours is None:
        remove(draft)
    else:
        publish_in_store(draft, None, target, lambda: check_target(target, overwrite, is_ours))


@contextmanager
def committing(
    path: str | os.PathLike[str] | RemotePath, overwrite: bool, is_ours: IsOurs | None = None
) -> Iterator[Place]:
    """Gives a hidden place to write, which takes the place of `path` if the block ends well.

    With `is_ours` it is a folder, and replaces another only if that holds nothing but what `is_ours` accepts.
    """
    target = path if isinstance(path, RemotePath) else place_of(path)
    draft: Any = target.parent / f".{target.name[:200]}.{uuid.uuid4().hex[:12]}.partial"
    with _explaining(target):
        check_target(target, overwrite, is_ours)
        (draft if is_ours else target.parent).mkdir(parents=True, exist_ok=True)
        with (
            _committing_on_disk(draft, target, overwrite, is_ours)
            if isinstance(target, Path)
            else _committing_in_store(draft, target, overwrite, is_ours)
        ):
            yield draft
