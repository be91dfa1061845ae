"""Files of text, as `read_text` and `read_json` both need them: found among their notes, opened, and cited by line."""

from __future__ import annotations

import codecs
import os
import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from feedframe import limits
from feedframe.digest import digest
from feedframe.errors import SKIP_ADVICE, DataError, Location, warn, without_secrets
from feedframe.io import doubts, magic
from feedframe.io.files import File
from feedframe.io.paths import NoFiles, find_files
from feedframe.io.streams import Stream, checked_encoding, open_text
from feedframe.sources.containers import Container

COMPRESSED = r"\.(gz|zst|zstd|bz2|xz)"
JSON_LINES = rf"\.(jsonl|ndjson)({COMPRESSED})?|\.json{COMPRESSED}"  # endings that no note has
_NOTES = re.compile(
    rf"(?!.*({JSON_LINES})$)README([._-].*)?"
    r"|(LICEN[CS]E|CITATION|CHANGELOG|COPYING|NOTICE)(\.(txt|rst|html|pdf))?"
    r"|(?-i:LICEN[CS]E|CITATION|CHANGELOG|COPYING|NOTICE)[._-].*\.txt"  # LICENSE-MIT.txt, but not license_plates.txt
    r"|(MD5|SHA\d+)SUMS(\.txt)?|.*[:\uf03a]Zone\.Identifier"
    r"|.*\.(crc|idx|index|lock|md|ya?ml|toml|cff|bib|py|ipynb|sh|md5|sha\d+)"
    r"|(dataset_(infos?|dict)|dataset-metadata|datapackage|croissant|state|config|_?metadata|_?manifest)\.json",
    re.IGNORECASE | re.DOTALL,
)
_STEP_BYTES = 1 << 20  # between the places whose lines are remembered
_MOST_COUNTED_BYTES = 32 << 20  # to find the line of a sampled row, since opening a large file must not read it all


def name_of(file: File) -> str:
    return os.path.basename(file.path.partition("?")[0] if re.match("https?://", file.path) else file.path)


def without_notes(files: Sequence[File]) -> list[File]:
    return [file for file in files if not _NOTES.fullmatch(name_of(file))]


def find_text_files(paths: Sequence[str], storage_options: Mapping[str, Any] | None, *endings: str) -> list[File]:
    """Of each folder or glob, those with the first of the `endings` that any has; failing that, all but the notes."""
    return find_files(paths, storage_options, ignore=None, choose=partial(_chosen, endings=endings))


def _chosen(given: str, files: list[File], endings: Sequence[str]) -> list[File]:
    if len(files) == 1 and name_of(files[0]) in given:  # it was named
        return files
    data = without_notes(files)
    if not data and not re.search(r"[*?[]", os.path.basename(given)):
        raise NoFiles(f"No data files were found at {without_secrets(given)!r}, only notes such as {files[0]}.")
    data = data or files  # "*.md" asks for them
    for ending in endings:
        if named := [file for file in data if re.search(f"({ending})$", name_of(file), re.IGNORECASE)]:
            if others := [file for file in set(data) - set(named) if file.size]:
                more = f" and {len(others) - 1:,} more are" if others[1:] else " is"
                warn(
                    f"{min(map(str, others))}{more} not named like {named[0]}, and left out. Pass a glob for the files"
                    " that you want, or a list of globs."
                )
            data = named
            break
    # To find_files these are notes, and so it has not looked at them.
    if lines := [file.path for file in data if file.path.endswith((".jsonl", ".ndjson"))]:
        root = given[: given.rfind("/", 0, glob.start()) + 1] if (glob := re.search(r"[*?[]", given)) else given
        doubts.check_shards(given, lines)
        doubts.check_splits(given, root, [path.removeprefix(root) for path in lines], "")
    return data


def not_utf8(excerpt: bytes) -> str:
    return f'{excerpt!r} is not UTF-8 text. Pass the file\'s encoding, as in encoding="cp1252".{SKIP_ADVICE}'


class TextFiles(Container):
    limit = limits.RECORD_BYTES

    def __init__(self, files: Sequence[File], encoding: str) -> None:
        self.files, self._encoding = files, checked_encoding(encoding)
        self._lines: dict[tuple[int, int], int] = {}  # by file and offset

    def content(self, file: int) -> Stream:
        """As UTF-8, from its first byte."""
        return open_text(self.files[file], self._encoding)

    def start_of_text(self, file: int, head: bytes) -> int:
        """Past any BOM. Raises if the file is plainly not text."""
        magic.refuse_other_format(self.files[file], head[: magic.HEAD_BYTES], "json")
        if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            remedy = 'If it is "Unicode text" from Windows, pass encoding="utf-16".'
            raise DataError(f"{self.files[file]} is not UTF-8 text. {remedy}")
        return len(codecs.BOM_UTF8) * head.startswith(codecs.BOM_UTF8)

    def key(self, file: int) -> Any:
        return self._encoding

    def fingerprint(self) -> str:
        return digest(super().fingerprint(), self._encoding)

    def location(self, file: int, record: int | None, offset: int) -> Location:
        if record is None and offset > _MOST_COUNTED_BYTES:
            return super().location(file, record, offset)
        stream, steps = self.content(file), range(0, offset + 1, _STEP_BYTES)
        known = next((step for step in reversed(steps) if (file, step) in self._lines), 0)
        line = self._lines.get((file, known), 1)
        stream.skip_to(known)
        while text := stream.read(min(offset - stream.position, _STEP_BYTES)).tobytes():
            line += text.count(b"\n")
            if stream.position in steps:
                self._lines[file, stream.position] = line
        return Location(self.files[file].path, record, line, offset)
