"""Telling Parquet files that belong to a table with a log. Its folder also holds rows that were deleted or replaced."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from feedframe.errors import DataError, without_secrets
from feedframe.io.files import File, LocalFile, spread_sample
from feedframe.io.paths import Store, local_name, store_of

_MOST_LEVELS = 6  # of folders, besides those named key=value, between a table's root and its files
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_ICEBERG_LOG = re.compile(r"/(v\d+|\d+-[-0-9a-f]+)(\.gz)?\.metadata\.json(\.gz)?$")
_BY_PATH = {
    "Delta": r"/_delta_log/",
    "DuckLake": rf"/ducklake-{_UUID.pattern}[^/]*$",
    "Hive transactional": r"/(delete_)?delta_\d{7,}_\d{7,}(_\w+)?/",
}
_BY_FILE_AT_ROOT = [
    ("Delta", f"_delta_log/{0:020}.json"),
    ("Delta", "_delta_log/_last_checkpoint"),  # once the first commits have been cleaned up
    ("Hudi", ".hoodie/hoodie.properties"),
    ("Paimon", "snapshot/LATEST"),
]


def _possible_roots(path: str) -> Iterator[tuple[str, str]]:
    """Each folder above the file, and the name in it that leads there."""
    levels, (folder, _, name) = 0, path.rpartition("/")
    while folder.rstrip("/") and not folder.endswith(":/") and levels <= _MOST_LEVELS:
        parent, _, own = folder.rpartition("/")
        if "=" not in own or not levels:
            yield folder, name
        levels, folder, name = levels + ("=" not in own), parent, own


def _format_at(store: Store, root: str, name: str) -> str | None:
    with suppress(DataError, OSError):  # the folders above may not be ours to look into
        if name == "data" and any(_ICEBERG_LOG.search(file.path) for file in store.below(f"{root}/metadata")):
            return "Iceberg"
        return next((kind for kind, marker in _BY_FILE_AT_ROOT if store.file(f"{root}/{marker}")), None)
    return None


def _tables(files: Sequence[File], storage_options: Mapping[str, Any] | None) -> Iterator[tuple[str, str]]:
    for kind, pattern in _BY_PATH.items():
        yield from ((kind, file.path) for file in files if re.search(pattern, file.path))
    # Each look costs a request in a store, and every one of these formats puts a UUID in the names of its files.
    named = [file for file in files if _UUID.search(file.path) and not file.path.startswith("http")]
    for group in (named, [file for file in files if isinstance(file, LocalFile)]):
        paths = [getattr(group[number], "absolute", group[number].path) for number in spread_sample(len(group), 4)]
        for root, name in dict.fromkeys(pair for path in paths for pair in _possible_roots(path)):
            if found := _format_at(*store_of(root, storage_options), name):
                yield found, root


def refuse_logged_tables(
    files: Sequence[File], paths: Sequence[str], storage_options: Mapping[str, Any] | None
) -> None:
    """Files that are named one by one are taken to be the live ones."""
    # A store may spell its scheme otherwise.
    given = {local_name(path).rpartition("://")[2].lstrip("/") for path in paths}
    found = [file for file in files if file.path.rpartition("://")[2].lstrip("/") not in given]
    for kind, place in _tables(found, storage_options):
        raise DataError(
            f"{without_secrets(place)} is in a {kind} table, whose folder also holds deleted rows. Read it with its "
            "own library and pass the result to from_arrow; or, if it keeps no separate deletions, pass the list of "
            "its live files."
        )
