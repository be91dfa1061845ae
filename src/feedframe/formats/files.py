"""A row for each file: its bytes, or the image in it."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from feedframe import limits
from feedframe.arguments import check_choice
from feedframe.columns.parts import Columns, offsets_of, text_array
from feedframe.columns.rows import empty
from feedframe.errors import BadRows, DataError, Fault, Location
from feedframe.expr import col
from feedframe.frame import Frame
from feedframe.io.files import File, any_remote, describe_files, fingerprint_files, identify_files
from feedframe.io.paths import SIDECARS, Paths, find_files
from feedframe.order.blocks import BlockTable
from feedframe.order.cutting import even_blocks
from feedframe.schema import Dense
from feedframe.sources.contract import Reader, Rows, Stored
from feedframe.sources.reads import RowNumbers
from feedframe.workers import Workers, map_files

_NOT_IMAGES = SIDECARS + r"|.*\.(txt|csv|tsv|xml|html?|py|ipynb|sh|log|zip|tar|gz|mat|np[yz]|pkl|pt|parquet|cache)"


class _Files(Stored):
    """A window holds only the numbers of files, which are read as batches are made. So they shuffle as a whole."""

    def __init__(self, name: str, files: Sequence[File], on_error: str, text: Mapping[str, list[str]]) -> None:
        check_choice("on_error", on_error, ("raise", "skip"))
        self._name, self.files = name, files
        self._skips, self._remote = on_error == "skip", any_remote(files)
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

    def _identity(self) -> str | None:
        return identify_files(self.files, self._name, [file.path for file in self.files], self._skips)

    def _table(self, size: int, workers: Workers) -> BlockTable:
        return even_blocks(len(self.files), 0, size)

    def _reader(self, size: int, columns: Sequence[str], workers: Workers) -> Reader:
        return _FileReader(self, self._table(size, workers), "bytes" in columns)

    def contents(self, numbers: np.ndarray) -> pa.Array:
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

        if faults := list(filter(None, map_files(read, range(len(numbers)), remote=self._remote))):
            raise BadRows(faults)
        return text_array(data, offsets)


class _FileReader:
    def __init__(self, source: _Files, table: BlockTable, with_bytes: bool) -> None:
        self._source, self._table, self._with_bytes = source, table, with_bytes

    def load(self, blocks: np.ndarray) -> Rows:
        return _FileRows(self._source, RowNumbers.of(self._table, blocks).all(), self._with_bytes)


class _FileRows:
    kept = None

    def __init__(self, source: _Files, numbers: np.ndarray, with_bytes: bool) -> None:
        self._source, self._numbers = source, numbers
        self.count, self.nbytes = len(numbers), int(source.sizes[numbers].sum()) * with_bytes

    def take(self, positions: np.ndarray, columns: Sequence[str]) -> Columns:
        source, numbers = self._source, self._numbers[positions]
        return {
            name: source.contents(numbers) if name == "bytes" else source.text[name].take(numbers) for name in columns
        }

    def locate(self, position: int) -> Location:
        return Location(self._source.files[self._numbers[position]].path, None)


def read_files(paths: Paths, *, on_error: str = "raise", storage_options: Mapping[str, Any] | None = None) -> Frame:
    """A row for each file, with its `path` and its `bytes`."""
    files = find_files(paths, storage_options, ignore=None)
    return Frame._of(_Files("read_files", files, on_error, {"path": [file.path for file in files]}))


def read_images(
    paths: Paths,
    *,
    size: int | tuple[int, int] | None = None,
    mode: str = "RGB",
    on_error: str = "raise",
    storage_options: Mapping[str, Any] | None = None,
) -> Frame:
    """A row for each image, with its `path`, its pixels as `image` and its folder's name as `label`.

    `size` and `mode` are those of `Expr.decode_image`. The format is told by content.
    """
    image = col("bytes").decode_image(size, mode)
    files = find_files(paths, storage_options, ignore=_NOT_IMAGES)
    labels = [os.path.basename(os.path.dirname(getattr(file, "absolute", file.path))) for file in files]
    source = _Files("read_images", files, on_error, {"path": [file.path for file in files], "label": labels})
    return Frame._of(source).select("path", image=image, label=col("label"))
