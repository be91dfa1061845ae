"""A row for each file: its bytes, or the image in it."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from feedframe import limits
from feedframe.arguments import OnError, skips_bad_rows
from feedframe.columns.parts import Columns, offsets_of, text_array
from feedframe.columns.rows import empty
from feedframe.columns.sizes import Sizes
from feedframe.errors import BadRows, DataError, Fault, Location
from feedframe.expr import col
from feedframe.expr.images import Mode
from feedframe.frame import Frame
from feedframe.io.files import File, describe_files, fingerprint_files, identify_files
from feedframe.io.paths import SIDECARS, Paths, find_files
from feedframe.schema import Dense
from feedframe.sources.contract import Traits
from feedframe.sources.random_access import RandomAccessSource
from feedframe.workers import map_files

_NOT_IMAGES = SIDECARS + r"|.*\.(txt|csv|tsv|xml|html?|py|ipynb|sh|log|zip|tar|gz|mat|np[yz]|pkl|pt|parquet|cache)"


class _Files(RandomAccessSource):
    def __init__(self, name: str, files: Sequence[File], on_error: OnError, text: Mapping[str, list[str]]) -> None:
        self._name, self.files, self.count = name, files, len(files)
        self.traits = Traits(files, skips_bad_rows(on_error))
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
            except DataError as error:
                return Fault(row, str(error).replace(str(self.files[numbers[row]]), "the file", 1))
            return None

        if faults := list(filter(None, map_files(read, range(len(numbers)), remote=self.traits.remote))):
            raise BadRows(faults)
        return text_array(data, offsets)


def read_files(paths: Paths, *, on_error: OnError = "raise", storage_options: Mapping[str, Any] | None = None) -> Frame:
    """A row for each file, with its `path` and its `bytes`. Folders and globs leave out hidden files.

    paths: a file, a folder, a glob, `name@10`, a URL or a list of these. Finding no file is an error.
    on_error: "skip" leaves out files that cannot be read, and reports them.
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
    on_error: OnError = "raise",
    storage_options: Mapping[str, Any] | None = None,
) -> Frame:
    """A row for each image, with its `path`, its pixels as `image` and its folder's name as `label`.

    paths: a file, a folder, a glob, `name@10`, a URL or a list of these. Finding no file is an error.
    size, mode: as in `Expr.decode_image`. The format is told by content.
    on_error: "skip" leaves out files that cannot be decoded, and reports them.
    storage_options: fsspec's, for a URL.

    >>> batch = ff.read_images("pets", size=(32, 48)).collect()
    >>> batch["image"].shape, batch["label"].tolist()
    ((2, 32, 48, 3), ['cat', 'dog'])
    """
    image = col("bytes").decode_image(size, mode)
    files = find_files(paths, storage_options, ignore=_NOT_IMAGES)
    labels = [os.path.basename(os.path.dirname(getattr(file, "absolute", file.path))) for file in files]
    source = _Files("read_images", files, on_error, {"path": [file.path for file in files], "label": labels})
    return Frame._of(source).select("path", image=image, label=col("label"))
