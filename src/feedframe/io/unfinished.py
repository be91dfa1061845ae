"""The marker in each folder of an output whose files are being put in place, and where readers look for it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from feedframe.errors import DataError, without_secrets

# It is not hidden, so that other libraries fail on it too when they read the folder.
MARKER = "FEEDFRAME-UNFINISHED"

_NEVER_WRITTEN = re.compile(r"(.*::)?(https?|hf|tar|zip):.*|.*://[^/]*", re.DOTALL)
_OTHER_FILES = re.compile(r".*\.(?!(parquet|tfrecord|gz|zlib)$)\w+", re.DOTALL)
_GLOB = re.compile(r"[*?[]")
_SOME_OF_MANY = re.compile(rf"^part-\d|@\d|{_GLOB.pattern}")


def refuse(paths: Iterable[str]) -> None:
    """If a marker is among them."""
    for path in paths:
        folder, _, name = path.rpartition("/")
        if name == MARKER:
            raise DataError(
                f"{without_secrets(folder or '.')} is unfinished: a write to it is still running, or was killed. Wait"
                f" for it, or write it again with overwrite=True. To read what is there, delete its file {MARKER}."
            )


def places_to_look(items: Sequence[str]) -> list[str]:
    """Paths or globs of the markers that would speak of these items, but that listing them would not show."""
    parts = [
        item.rpartition("/")
        for item in items
        if not _NEVER_WRITTEN.fullmatch(item) and not _OTHER_FILES.fullmatch(item) and item.count("://") < 2
    ]
    counts = Counter(folder for folder, _, _ in parts)
    places = (
        folder + slash + MARKER
        for folder, slash, name in parts
        if name.strip("*") and (counts[folder] > 1 or _SOME_OF_MANY.search(name) or _GLOB.search(folder))
    )
    return list(dict.fromkeys(places))
