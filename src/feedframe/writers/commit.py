"""Writing a file or a folder so that it appears whole, or not at all."""

from __future__ import annotations

import errno
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from feedframe import _native
from feedframe.errors import FeedframeError, SchemaError, listing, printable, reason_of, without_secrets
from feedframe.io.paths import local_name

IsOurs = Callable[[Path], bool]  # whether an entry of a folder is of a kind that this writer makes, and so may replace

_MARKERS = re.compile(r"_SUCCESS|_(common_)?metadata|_(committed|started)_\d+|\.DS_Store|\._.*|\..*\.crc")


class AlreadyExists(FeedframeError, FileExistsError):
    pass


class WriteError(FeedframeError, OSError):
    pass


def local_path(path: str | os.PathLike[str]) -> Path:
    # Hadoop writes one slash after a scheme, and pathlib leaves only one.
    if re.match(r"[\w+]+://|[A-Za-z][\w+]+:[:/]", text := local_name(os.fspath(path))):
        mounted = re.sub(r"^dbfs:/+", "/dbfs/", text)
        way = "Write to a disk, then upload" if mounted == text else f"Where DBFS is mounted, write to {mounted!r}"
        raise SchemaError(f"{without_secrets(text)!r} is a URL, and only a local write can be atomic. {way}.")
    return Path(os.path.realpath(text))


def is_mount_point(path: Path) -> bool:
    """`ismount` misses a folder that is bound from the same disk. A rename out of one fails, even of no file."""
    try:
        os.rename(path / (nothing := f".{uuid.uuid4().hex}"), path.parent / nothing)
    except OSError as error:
        if error.errno == errno.EXDEV:
            return True
    return os.path.ismount(path)


def _exists(target: Path) -> AlreadyExists:
    return AlreadyExists(f"{printable(str(target))} already exists. To replace it, pass overwrite=True.")


def holds_only(folder: Path, is_ours: IsOurs) -> bool:
    return folder.is_dir() and not _others(folder, is_ours)


def _others(folder: Path, is_ours: IsOurs) -> list[str]:
    def is_marker(path: Path) -> bool:
        return bool(_MARKERS.fullmatch(path.name)) and path.is_file()

    return sorted(path.name for path in folder.iterdir() if not is_marker(path) and not is_ours(path))


def check_target(target: Path, overwrite: bool, is_ours: IsOurs | None) -> None:
    if not target.exists():
        return
    name = printable(str(target))
    if is_mount_point(target):
        way = f"Write to {str(target / 'data')!r}" if target.is_dir() else "Mount the folder that it is in"
        raise AlreadyExists(f"{name} is a mount point, which cannot be replaced in one step. {way}.")
    if is_ours is None and not target.is_file():
        raise AlreadyExists(f"{name} is not a file. For a folder, pass shards=.")
    if is_ours is not None:
        if not target.is_dir():
            raise AlreadyExists(f"{name} is a file, and this writes a folder.")
        if target.samefile("."):
            raise AlreadyExists(f"{name} is the working directory, which cannot be replaced. Name a folder in it.")
        if not os.listdir(target):
            return
        if others := _others(target, is_ours):
            raise AlreadyExists(
                f"{name} already exists, and also holds {listing(others)}, which replacing it would delete."
            )
    if not overwrite:
        raise _exists(target)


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


@contextmanager
def committing(path: str | os.PathLike[str], overwrite: bool, is_ours: IsOurs | None = None) -> Iterator[Path]:
    """Gives a hidden path to write, which takes the place of `path` if the block ends well.

    With `is_ours` it is a folder, and replaces another only if that holds nothing but what `is_ours` accepts.
    """
    target = local_path(path)
    draft = target.with_name(f".{target.name[:200]}.{uuid.uuid4().hex[:12]}.partial")
    try:
        check_target(target, overwrite, is_ours)
        (draft if is_ours else target.parent).mkdir(parents=True, exist_ok=True)
        yield draft
        for written in [*draft.rglob("*"), draft] if is_ours else [draft]:
            sync(written)
        check_target(target, overwrite, is_ours)
        with suppress(OSError):  # there may be nothing to replace
            shutil.copymode(target, draft)
        _publish(draft, target, overwrite)
        with suppress(OSError):
            sync(target.parent)
    except OSError as error:
        if isinstance(error, FeedframeError):
            raise
        failure = WriteError(f"{printable(str(target))} could not be written, and is as it was: {reason_of(error)}.")
        failure.errno = error.errno
        raise failure from error
    finally:
        with suppress(OSError):
            shutil.rmtree(draft) if draft.is_dir() else draft.unlink()
