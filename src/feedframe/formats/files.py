"""A row for each file: its bytes, or the image in it."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from feedframe import limits
from feedframe.arguments import OnError, check_integer, skips_bad_rows
from feedframe.columns.parts import Columns, offsets_of, text_array
from feedframe.columns.rows import empty
from feedframe.columns.sizes import Sizes
from feedframe.digest import digest
from feedframe.errors import BadRows, DataError, Fault, Location, SchemaError, warn
from feedframe.expr import Expr, col
from feedframe.expr.images import Crop, Flip, Mode
from feedframe.frame import Frame
from feedframe.io.files import File, TemporaryError, describe_files, fingerprint_files, identify_files
from feedframe.io.paths import SIDECARS, Paths, find_files
from feedframe.schema import Dense
from feedframe.sources.contract import Traits
from feedframe.sources.random_access import RandomAccessSource
from feedframe.workers import map_files

_NOT_IMAGES = SIDECARS + r"|.*\.(txt|csv|tsv|xml|html?|py|ipynb|sh|log|zip|tar|gz|mat|np[yz]|pkl|pt|parquet|cache)"


class _Files(RandomAccessSource):
    def __init__(self, name: str, files: Sequence[File], on_error: OnError, text: Mapping[str, list[str]]) -> None:
        self._name, self.files, self.count = name, files, len(files)
        self.traits = Traits(files, skips_bad_rows(on_error), can_skip=True)
        self.sizes = np.array([file.size for file in files], np.int64)
        # A name that is not UTF-8 is shown with escapes.
        self.text = {
            key: pa.array([t.encode(errors="backslashreplace") for t in texts], pa.large_string())
            for key, texts in text.items()
        }
        self.schema = {**dict.fromkeys(text, Dense("str")), "bytes": Dense("bytes")}

    def __repr__(self) -> str:
        return f"{self._name}({describe_files(self.files)})"

    def fingerprint(self) -> str:
        return fingerprint_files(self.files)

    def cache_key(self) -> str | None:
        if self.traits.remote and self.traits.skips_bad_rows:
            return None  # a file may have been refused only until the credentials were renewed
        return identify_files(self.files, self._name, [file.path for file in self.files], self.traits.skips_bad_rows)

    def fetch(self, rows: np.ndarray, columns: Sequence[str]) -> Columns:
        return {name: self._contents(rows) if name == "bytes" else self.text[name].take(rows) for name in columns}

    def sizes_of(self, rows: slice, columns: Sequence[str]) -> Sizes:
        return self.sizes[rows].astype(np.float32) if "bytes" in columns else 0.0

    def locate(self, row: int) -> Location:
        return Location(self.files[row].path, None)

    def _contents(self, numbers: np.ndarray) -> pa.Array:
        if len(large := np.flatnonzero(self.sizes[numbers] > limits.RECORD_BYTES.value)):
            raise BadRows.at(large, f"the file is {limits.RECORD_BYTES.refusal}")
        offsets = offsets_of(self.sizes[numbers])
        data = empty((offsets[-1],), np.uint8)

        def read(row: int) -> Fault | None:
            out = data[offsets[row] : offsets[row + 1]]
            try:
                self.files[numbers[row]].read_ranges(np.zeros(1, np.int64), np.array([len(out)]), out)
            except TemporaryError:  # no fault of the row's: other ranks, and the next run, would not skip it
                raise
            except DataError as error:
                return Fault(row, str(error).replace(str(self.files[numbers[row]]), "the file", 1))
            return None

        if faults := list(filter(None, map_files(read, range(len(numbers)), remote=self.traits.remote))):
            raise BadRows(faults)
        return text_array(data, offsets)


class _Relabelled(_Files):
    """Its labels are not the usual ones for these files, so a filter on them keeps other rows."""

    def fingerprint(self) -> str:
        return digest(super().fingerprint(), self.text["label"])

    def cache_key(self) -> str | None:
        return (key := super().cache_key()) and digest(key, self.text["label"])


def _warn_of_labels(folders: Mapping[str, File]) -> None:
    """`folders` has a file of each."""
    names = [folder.split("/")[::-1] for folder in folders]
    level = next((n for n, alike in enumerate(zip(*names), 1) if len(set(alike)) > 1), 1)
    if level > 1:
        warn(
            f"The {len(folders):,} folders of images are all called {names[0][0]!r}, so every image has that label. "
            f"Pass label_level={level} to label {next(iter(folders.values()))} {names[0][level - 1]!r}, or "
            "label_level=1 to keep it."
        )
        return
    top = min(folders, key=len, default="")
    holds_all = all(f"{folder}/".startswith(f"{top}/") for folder in folders)  # then it is no class
    for folder, file in folders.items():
        if (outer := folder.rpartition("/")[0]) in folders and not (holds_all and outer == top):
            warn(
                f"{file} is labelled {os.path.basename(folder)!r}, though that folder is within the class "
                f"{os.path.basename(outer)!r}. Move its images up, or pass label_level=1 to keep their label."
            )
            return


def _labels(files: Sequence[File], level: int | None) -> list[str]:
    folders = [os.path.dirname(getattr(file, "absolute", file.path)) for file in files]
    examples = dict(zip(folders, files))
    if level is None:
        _warn_of_labels(examples)
    names = {}
    for folder, file in examples.items():
        if (level or 1) > len(parts := folder.split("/")):
            raise SchemaError(f"{file} is not within {level} folders. Pass a lower label_level.")
        names[folder] = parts[-(level or 1)]
    return [names[folder] for folder in folders]


def read_files(paths: Paths, *, on_error: OnError = "raise", storage_options: Mapping[str, Any] | None = None) -> Frame:
    """A row for each file, with its `path` and its `bytes`. Folders and globs leave out hidden files.

    paths: a file, a folder, a glob, `name@10`, a URL or a list of these. Finding no file is an error.
    on_error: "skip" leaves out files that cannot be read, and reports them. A store that is down is still an error.
    storage_options: fsspec's, for a URL.

    >>> ff.read_files("pets/*/*.jpg").select("path").collect()
    {'path': array(['pets/cat/1.jpg', 'pets/dog/1.jpg'], dtype=object)}
    """
    files = find_files(paths, storage_options, ignore=None)
    return Frame._of(_Files("read_files", files, on_error, {"path": [file.path for file in files]}))


def read_images(
    paths: Paths,
    *,
    size: int | Sequence[int] | None = None,
    mode: Mode = "RGB",
    crop: Expr | Crop | None = None,
    flip: Expr | Flip = False,
    channels_first: bool = False,
    page: int | None = None,
    exif: bool = True,
    label_level: int | None = None,
    on_error: OnError = "raise",
    storage_options: Mapping[str, Any] | None = None,
) -> Frame:
    """A row for each image, with its `path`, its pixels as `image` and its folder's name as `label`.

    paths: a file, a folder, a glob, `name@10`, a URL or a list of these. Finding no file is an error.
    size, mode, crop, flip, channels_first, page, exif: as in `Expr.decode_image`. The format is told by content. An
        expression for `crop` or `flip` may use the columns `path`, `label` and `bytes`, which is the file.
    label_level: which folder gives the label: 1 is the image's own, and 2 the one above, as in `cat/images/a.png`.
        By default 1, with a warning if that seems wrong.
    on_error: "skip" leaves out files that cannot be decoded, and reports them.
    storage_options: fsspec's, for a URL.

    >>> batch = ff.read_images("pets", size=(32, 48)).collect()
    >>> batch["image"].shape, batch["label"].tolist()
    ((2, 32, 48, 3), ['cat', 'dog'])
    """
    image = col("bytes").decode_image(
        size, mode, crop=crop, flip=flip, channels_first=channels_first, page=page, exif=exif
    )
    if label_level is not None:
        label_level = check_integer("label_level", label_level, 1, 1 << 16)
    files = find_files(paths, storage_options, ignore=_NOT_IMAGES, keep_notes=skips_bad_rows(on_error))
    text = {"path": [file.path for file in files], "label": _labels(files, label_level)}
    source = (_Files if label_level in (None, 1) else _Relabelled)("read_images", files, on_error, text)
    return Frame._of(source).select("path", image=image, label=col("label"))
