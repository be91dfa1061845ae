"""A prepared TensorFlow Datasets folder, typed from its metadata."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from typing import Any

from feedframe.arguments import OnError, skips_bad_rows
from feedframe.errors import DataError, SchemaError, listing, reason_of
from feedframe.expr import col
from feedframe.formats.concat import concat
from feedframe.formats.tfds.features import ColumnRecipes, Leaf, leaves
from feedframe.formats.tfds.payload import SoundExamples
from feedframe.formats.tfds.splits import slices
from feedframe.formats.tfrecord.container import TFRecordFiles
from feedframe.frame import Frame
from feedframe.io.files import File
from feedframe.io.paths import Path, find_files, store_of
from feedframe.sources.containers import Records
from feedframe.sources.records import RecordSource

_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"


class _Folder:
    def __init__(self, folder: str, storage_options: Mapping[str, Any] | None) -> None:
        self._store, folder = store_of(folder.rstrip("/"), storage_options)
        self.path = folder if self._store.file(f"{folder}/dataset_info.json") else self._find_version(folder)

    def _find_version(self, folder: str) -> str:
        """From the dataset's folder, or a config's, the folder of its latest version."""
        if default := self._store.file(f"{folder}/.config/metadata.json"):
            folder = f"{folder}/{_json(default)['default_config_name']}"
        found = [
            file.path.rpartition("/")[0]
            for file in self._store.below(folder)
            if file.path.endswith("/dataset_info.json")
        ]
        versions = [path for path in found if re.fullmatch(r"\d+\.\d+\.\d+", os.path.basename(path))]
        if len({os.path.dirname(path) for path in versions}) != 1:
            raise SchemaError(
                f"{folder!r} is not one prepared TFDS dataset. Those in it: {listing(sorted(found)) or 'none'}."
            )
        return max(versions, key=lambda path: [int(part) for part in os.path.basename(path).split(".")])

    def file(self, name: str) -> File | None:
        return self._store.file(f"{self.path}/{name}")

    def json(self, name: str) -> Any:
        if not (file := self.file(name)):
            raise DataError(f"{self.path!r} has no {name}. Use read_tfrecord on its shards.")
        return _json(file)

    def labels(self, leaf: Leaf) -> list[str] | None:
        file = self.file(f"{leaf.name.replace('/', '-')}.labels.txt") if leaf.kind == "classLabel" else None
        return (
            None
            if file is None
            else file.read().tobytes().decode().replace("\r\n", "\n").removesuffix("\n").split("\n")
        )

    def shards(self, info: Mapping[str, Any], split: Mapping[str, Any]) -> list[str]:
        count = len(split.get("shardLengths", ()))
        width = max(5, len(str(count)))
        paths = []
        for shard in range(count):
            fields = {
                "DATASET": info["name"],
                "SPLIT": split["name"],
                "FILEFORMAT": "tfrecord",
                "NUM_SHARDS": f"{count:0{width}}",
            }
            fields |= {"SHARD_INDEX": f"{shard:0{width}}", "SHARD_X_OF_Y": f"{shard:0{width}}-of-{count:0{width}}"}
            name = re.sub(r"\{(\w+)\}", lambda match: fields[match[1]], split.get("filepathTemplate") or _TEMPLATE)  # noqa: B023
            if ".." in name.split("/"):
                raise DataError(f"The shards of {self.path!r} are said to lie outside it.")
            paths.append(f"{self.path}/{name}")
        return paths


class _Shards(TFRecordFiles):
    """A slice of a split is worked out from the stated lengths, so they must be true."""

    def __init__(self, files: list[File], skips: bool, lengths: list[int]) -> None:
        super().__init__(files, skips)
        self._lengths = lengths

    def key(self, file: int) -> Any:
        return self._lengths[file]

    def check_end(self, file: int, records: int, last: Records | None) -> None:
        if records != self._lengths[file] and not self.skips and not (last and last.first_damaged >= 0):
            problem = f"has {records:,} records, but dataset_info.json says {self._lengths[file]:,}"
            raise DataError(
                f'{self.files[file]} {problem}. Copy it again, or pass on_error="skip" to read what is there.'
            )


def _json(file: File) -> Any:
    try:
        return json.loads(file.read().tobytes())
    except (ValueError, RecursionError) as error:
        raise DataError(f"{file} is not valid JSON: {reason_of(error)}.") from None


def split_names(folder: str, storage_options: Mapping[str, Any] | None) -> list[str]:
    try:
        return [split["name"] for split in _Folder(folder, storage_options).json("dataset_info.json")["splits"]]
    except (KeyError, TypeError):
        raise DataError(f"The dataset_info.json of {folder!r} lists no splits.") from None


def read_tfds(
    folder: Path,
    split: str,
    *,
    decode_images: bool = True,
    on_error: OnError = "raise",
    storage_options: Mapping[str, Any] | None = None,
) -> Frame:
    """A split of a prepared TFDS dataset, read without TensorFlow.

    Nested features are columns named like `steps/observation/image`. A class label that has names gets a second
    column, `label/name`.

    folder: that of one version, or of the dataset for its latest; a path or a URL.
    split: "train", "all", a slice such as "train[:80%]" or "train[:2shard]", or several joined by "+". An unknown
        one is an error.
    decode_images: with False, images stay bytes, for `decode_image` to resize.
    on_error: "skip" leaves out damaged records, and reports them.
    storage_options: fsspec's, for a URL.

    >>> ff.read_tfds("reviews", "train[:20%]")
    label  label/name
    int64  str
    0      bad
    1      good
    """
    place = _Folder(os.fspath(folder), storage_options)
    info, columns, frames = place.json("dataset_info.json"), ColumnRecipes(decode_images), []
    try:
        if "tfrecord" not in (info.get("fileFormat", "tfrecord"), *info.get("alternativeFileFormats", ())):
            raise DataError(f"{place.path!r} is stored as {info['fileFormat']!r}, and only TFRecord can be read.")
        features = sorted(leaves(place.json("features.json")), key=lambda leaf: leaf.name)
        expressions = {name: value for leaf in features for name, value in columns.expression(leaf, place.labels(leaf))}
        splits = {
            each["name"]: (place.shards(info, each), list(map(int, each.get("shardLengths", ()))))
            for each in info["splits"]
        }
    except (KeyError, TypeError, AttributeError, ValueError, StopIteration) as error:
        raise DataError(f"The metadata in {place.path!r} is not as TFDS writes it: {error!r}.") from error
    parts = list(slices(split, {name: lengths for name, (_, lengths) in splits.items()}))
    if not (parts := [part for part in parts if splits[part.split][0]]):
        raise DataError(f"The split {split!r} of {place.path!r} has no shards.")
    for name, start, stop in parts:
        shards, lengths = splits[name]
        files = _Shards(find_files(shards, storage_options), skips_bad_rows(on_error), lengths)
        payload = SoundExamples(columns.features, columns.sounds)
        frame = Frame._of(RecordSource("read_tfrecord", files, payload, files.skips))
        if start is not None:
            number = "/" + max(columns.features, key=len)
            frame = frame.with_index(number).filter(col(number) >= start)
        if stop is not None:
            frame = frame.limit(max(0, stop - (start or 0)))
        frames.append(frame.select(**expressions))
    return frames[0] if len(frames) == 1 else concat(frames)
