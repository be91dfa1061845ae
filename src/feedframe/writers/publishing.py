"""Putting finished drafts in place in a store, which cannot swap one folder for another."""

from __future__ import annotations

import posixpath
from collections.abc import Collection, Mapping

from feedframe.io.unfinished import MARKER
from feedframe.writers.remote import RemotePath, folders_of


def _is_flag(name: str) -> bool:
    return posixpath.basename(name) == "_SUCCESS"


def publish_file(draft: RemotePath, target: RemotePath) -> None:
    sizes = draft.sizes()
    draft.put_at(target, sizes.get("", 0))
    if target.sizes() != sizes:
        raise OSError("the store does not hold what was written")


def publish_folder(
    draft: RemotePath, files: Mapping[str, tuple[str, int]], target: RemotePath, old: Collection[str]
) -> None:
    """`files` gives each new file's name in `draft`, and its size. They take the place of the files `old`.

    Whenever the output is neither the old one nor the new, each of its folders has a marker. A failure leaves those,
    since a request that was given up may still arrive.
    """
    folders = folders_of([*old, *files])
    markers = [posixpath.join(folder, MARKER) for folder in folders]
    note = f"feedframe has not finished putting the files of {draft.name} in this folder. Do not read it.\n"
    for folder, marker in zip(folders, markers):
        (target / folder).mkdir(parents=True, exist_ok=True)
        (target / marker).write_text(note)

    def put(name: str) -> None:
        (draft / files[name][0]).put_at(target / name, files[name][1])

    # Hadoop's tools go by _SUCCESS, so it is the first to go and the last to come.
    unwanted = set(old) - set(markers)
    for flags in (True, False):
        target.for_each(lambda name: (target / name).unlink(), [name for name in unwanted if _is_flag(name) == flags])
    for flags in (False, True):
        target.for_each(put, [name for name in files if _is_flag(name) == flags])

    found = target.sizes()
    if MARKER not in found or (target / MARKER).read_bytes() != note.encode():
        for marker in markers:
            (target / marker).write_text(note)
        raise OSError("another write to it ran at the same time")
    if any(found.get(name) != size for name, (_, size) in files.items()):
        raise OSError("the store does not hold what was written")
    for marker in reversed(markers):
        (target / marker).unlink()
    target.remove_empty(set(folders) - set(folders_of(files)))
