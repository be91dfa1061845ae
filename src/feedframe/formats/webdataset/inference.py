"""The extensions in a sample of the archives, and what in them hints at a mistake."""

from __future__ import annotations

import itertools
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from feedframe import limits
from feedframe.errors import DataError, listing, warn
from feedframe.formats.webdataset.container import TarFiles, survey
from feedframe.formats.webdataset.payload import KEY, name_of
from feedframe.io.files import describe_files
from feedframe.sources.sampling import is_whole_sample, sample_records

_SEARCH_BYTES = 256 << 20
_MANY_EXTENSIONS = 256
_DOTS = "A key ends at the first dot of a file's name. If the keys have dots, rename the files; if not, pass schema=."


class Seen(NamedTuple):
    extensions: dict[str, bytes]  # by column
    is_all: bool


def find_extensions(files: TarFiles, complete: bool) -> Seen:
    """With a `complete` schema, nothing is doubted but the grouping."""
    extensions: list[bytes] = []
    pieces, total = defaultdict(list), 0
    for records in sample_records(files):
        pieces[records.origins.files[0]].append(survey(records, extensions)[1])
        total += len(records.data)
    members = {file: np.concatenate(each) for file, each in pieces.items()}
    is_all = is_whole_sample(files, total)
    if not is_all and (file := next((file for file in members if _seem_apart(members[file])), None)) is not None:
        # The scan raises once it meets the rest of a sample: better now than after rows that lack it.
        sizes = itertools.accumulate(len(piece.data) for piece in files.scan(file, itertools.repeat(4 << 20)))
        any(size > _SEARCH_BYTES for size in sizes)
    names = {name_of(extension): extension for extension in sorted(extensions) if extension != KEY.encode()}
    if not complete:
        _check(describe_files(files.files), list(names), np.concatenate([np.empty(0, np.uint64), *members.values()]))
    return Seen(names, is_all and len(extensions) <= limits.COLUMNS.value and all(map(np.all, members.values())))


def _seem_apart(members: np.ndarray) -> bool:
    """Whether no extension is in nearly every sample."""
    counts = np.unpackbits(members.view(np.uint8).reshape(-1, 8), axis=1).sum(axis=0)
    return bool(counts.max() < 0.9 * np.count_nonzero(members))


def _check(place: str, names: list[str], members: np.ndarray) -> None:
    if len(names) > limits.COLUMNS.value:
        raise DataError(f"{place}: the number of extensions is {limits.COLUMNS.refusal} {_DOTS}")
    if len(names) > _MANY_EXTENSIONS:
        warn(f"{place}: there are {len(names):,} extensions, such as {listing(names, 3)}. {_DOTS}")
    elif not len(members):
        warn(f"{place}: no member is named like key.extension, so there are no samples. Is this the right path?")
    elif len(names) > 1 and {"cls", "txt", "json"} & set(names) and np.bitwise_count(members).max() == 1:
        warn(
            f"{place}: no sample has more than one of {listing(names)}, so the others are null in each row. A sample's "
            "members need one folder and one name up to the first dot. If this is meant, pass schema=."
        )
