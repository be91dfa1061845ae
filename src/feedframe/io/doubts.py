"""Warnings about a folder or a glob that seems to hold more or less than one dataset."""

from __future__ import annotations

import glob
import os
import re
from collections import defaultdict
from collections.abc import Sequence

from feedframe.errors import listing, warn, without_secrets
from feedframe.io.files import File

_SHARD = re.compile(r"(.*[-_.])(\d+)-of-(\d{1,7})(?!\d)[^/]*", re.DOTALL)
_PICKS_SHARDS = re.compile(r"[?[]|\d\*|\*\d")
_SPLIT = re.compile(
    r"(?<![^/_.-])(train(?:ing)?|test(?:ing)?|val(?:id(?:ation)?)?|dev|eval)(?=[-_]?\d|[./]|$)", re.IGNORECASE
)
_LIST_THEM = "pass the files as a list"


def check_shards(given: str, paths: Sequence[str]) -> None:
    if _PICKS_SHARDS.search(os.path.basename(given)):
        return
    sets: defaultdict[str, defaultdict[int, set[int]]] = defaultdict(lambda: defaultdict(set))
    for path in paths:
        if "-of-" in path and (shard := _SHARD.fullmatch(path)):
            sets[shard[1]][int(shard[3])].add(int(shard[2]))
    for stem, by_count in sets.items():
        name = without_secrets(f"{stem}*")
        if len(by_count) > 1:
            return warn(
                f"{name} has shards of sets of {listing(sorted(by_count))}, as if an earlier output were left there,"
                f" and all are read. Delete the old ones or, if that is meant, {_LIST_THEM}."
            )
        ((count, numbers),) = by_count.items()
        if len(numbers) < count:
            first = int(count in numbers)  # some writers count from 1
            missing = [number for number in range(first, first + count) if number not in numbers]
            return warn(
                f"{name} lacks {len(missing):,} of its {count:,} shards: {listing(missing)}. Copy them there or, to"
                f" read only these, {_LIST_THEM}."
            )


def check_splits(given: str, root: str, rests: Sequence[str], tail: str) -> None:
    """Each file is `root`, which the user spelt out, and one of `rests`. `tail` names the archive that they are in."""
    splits: defaultdict[str, dict[str, str]] = defaultdict(dict)  # by what comes before their names
    for rest in rests:
        if found := _SPLIT.search(rest):
            splits[root + rest[: found.start()]].setdefault(found[1], rest[found.end() :])
    for stem, endings in splits.items():
        names = sorted(endings, key=lambda name: not name.lower().startswith("train"))
        if names[0].lower().startswith("train") and not names[-1].lower().startswith("train"):
            ways = [without_secrets(_only(given, stem + name, endings[name]) + tail) for name in names]
            return warn(
                f"{without_secrets(given + tail)} holds the splits {listing(names)}, which are read as one. Read"
                f" {ways[0]!r} for one of them, or {ways!r} for all."
            )


def _only(given: str, start: str, rest: str) -> str:
    """A glob for one split, which keeps to the ending of the user's own."""
    ending = given.rpartition("*")[2] if "*" in given else ""
    if "/" in rest:
        return glob.escape(start + rest.partition("/")[0]) + (f"/**/*{ending}" if ending.startswith(".") else "")
    return f"{glob.escape(start)}*{ending if ending.startswith('.') else ''}"


def check_overlap(found: Sequence[tuple[str, Sequence[File]]]) -> None:
    """Of the items of a list, and their files. An item that is written twice is meant twice."""
    first_items: dict[object, str] = {}
    for item, files in found:
        for file in files:
            if (first := first_items.setdefault(file.identity or (file.path, file.size), item)) != item:
                return warn(
                    f"{file} is in both {without_secrets(first)!r} and {without_secrets(item)!r}, and is read twice."
                    f" Narrow one of them or, if that is meant, {_LIST_THEM}."
                )
