"""The folders that Hugging Face's `datasets` writes."""

from __future__ import annotations

import json

from feedframe.errors import DataError, SchemaError, listing, without_secrets
from feedframe.io.files import File, LocalFile, Store, blaming
from feedframe.io.paths import NoFiles
from feedframe.workers import map_files

# Beside a dataset's own files lie the results of its `map` and `filter`, some half written, and locks.
CACHED = r"cache-([0-9a-f]{16}|[0-9a-f]*[*?[]).*|tmp\w{8}|.*\.lock"
_MOST_NOTE_BYTES = 64 << 20


def _noted(file: File | None, key: str) -> dict | None:
    """The file's content, if it has that key. Other programs use these names too."""
    if file is None or f'"{key}"'.encode() not in (text := file.read(0, _MOST_NOTE_BYTES).tobytes()):
        return None
    with blaming(file, "JSON"):
        return dict(json.loads(text))


def _inside(note: File, folder: str, name: object) -> str:
    if not isinstance(name, str) or name in ("", "..") or "/" in name:
        raise DataError(f"{note} lists {name!r}, which is not a name in its folder.")
    return f"{folder}/{name}"


def saved_files(store: Store, folder: str) -> list[File] | None:
    """Those of a folder from `save_to_disk`, in the order of its rows."""
    folder = folder.rstrip("/")
    if (note := store.file(f"{folder}/dataset_dict.json")) and (parts := _noted(note, "splits")):
        with blaming(note, "a DatasetDict"):
            paths = [_inside(note, folder, split) for split in parts["splits"]]
        if len(paths) > 1:
            shown = [without_secrets(path) for path in paths]
            raise SchemaError(
                f"{without_secrets(folder)} holds the splits {listing(parts['splits'])}. Read {shown[0]!r} for one of "
                f"them, or {shown!r} for all."
            )
        folder = paths[0] if paths else folder
    if not (note := store.file(f"{folder}/state.json")) or not (state := _noted(note, "_data_files")):
        return None
    if state.get("_indices_data_files") or state.get("_indices_files"):
        raise DataError(f"{note} picks its rows by a list of indices. Load it with datasets, and save it again.")
    with blaming(note, "the state of a dataset"):
        paths = [_inside(note, folder, each["filename"]) for each in state["_data_files"]]
    files = map_files(store.file, paths, remote=not isinstance(note, LocalFile))
    if None in files:
        raise NoFiles(f"{without_secrets(paths[files.index(None)])} is missing, though {note} lists it. Copy it there.")
    return [file for file in files if file]
