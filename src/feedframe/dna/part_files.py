"""The second pass: the files of the dataset, each made from the slabs by a task of its own."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import methodcaller
from typing import Any

import numpy as np
import pyarrow as pa

from feedframe.columns.parts import offsets_of, ranges
from feedframe.dna import folders
from feedframe.dna.keys import Contigs
from feedframe.dna.spills import Slab
from feedframe.formats.arrays import from_arrow
from feedframe.writers.commit import Place
from feedframe.writers.shards import write_part
from feedframe.writers.tfrecord import TFRecordFormat


@dataclass(frozen=True)
class PartWriter:
    root: Place
    scratch: Place  # on the same file system: a part gets its name only when it is whole, so a task can run twice
    formats: Sequence[str]  # "rec", "par"
    gzip: bool
    fractional: bool
    samples: int
    contigs: Contigs

    def _put(self, key: str, name: str, write: Callable[[Place], Any]) -> None:
        (folder := self.root / folders.folder_of(key)).mkdir(parents=True, exist_ok=True)
        draft: Any = self.scratch / uuid.uuid4().hex
        write(draft)
        draft.replace(folder / name)

    def finish(self, orientations: Sequence[str]) -> None:
        data = [orientation + format_ for orientation in orientations for format_ in self.formats]
        for key in ["skeys", "vkeys", *data, *map(folders.index_key, data), *map(folders.schema_key, data)]:
            (self.root / folders.folder_of(key) / "_SUCCESS").touch()

    def table(self, key: str, number: int, table: pa.Table, codec: str = "snappy") -> str:
        import pyarrow.parquet as pq

        name = f"part-{number:05}-c000.{'gz' if codec == 'gzip' else codec}.parquet"
        rows = max(1, len(table) * (4 << 20) // max(1, table.nbytes))
        level = 2 if codec == "gzip" else None

        def write(path: Place) -> None:
            with path.open("wb") as file:
                pq.write_table(table, file, rows, compression=codec, compression_level=level)

        self._put(key, name, write)
        return name

    def _records(self, key: str, number: int, table: pa.Table) -> str:
        plan = from_arrow(table)._plan
        format_ = TFRecordFormat(plan.schema, "example", "gzip" if self.gzip else None)
        name = f"part-{number:05}-c000{format_.suffix}"
        self._put(key, name, lambda path: write_part([plan], path, format_))
        return name

    def _data(self, orientation: str, number: int, table: pa.Table) -> None:
        for format_ in self.formats:
            key = orientation + format_
            name = (
                self._records(key, number, table)
                if format_ == "rec"
                else self.table(key, number, table, "gzip" if self.gzip else "snappy")
            )
            self.table(
                folders.index_key(key), number, pa.table({"key": table["key"], "path": pa.repeat(name, len(table))})
            )

    def _vectors(
        self, prefix: str, lengths: np.ndarray, indices: np.ndarray, values: np.ndarray, size: int
    ) -> dict[str, Any]:
        offsets = offsets_of(lengths).astype(np.int32)
        arrays = indices.astype(np.int64), values.astype(np.float64 if self.fractional else np.int32)
        columns = [*(pa.ListArray.from_arrays(offsets, array) for array in arrays), np.full(len(lengths), size)]
        return {prefix + part: column for part, column in zip(folders.PARTS, columns)}

    def schemas(self, orientations: Sequence[str]) -> None:
        for orientation in orientations:
            prefixes = [f"{folders.prefix_of(name)}_" for name in self.contigs.names] if orientation == "sw" else [""]
            text = folders.schema_text(prefixes, "double" if self.fractional else "integer")
            for format_ in self.formats:
                key = folders.schema_key(orientation + format_)
                self._put(key, "part-00000-c000.json", methodcaller("write_text", text))

    def variants(self, number: int, slab: Slab, with_data: bool) -> None:
        """A slab's part of the variant table, and its records. A variant with nothing stored has none."""
        keys, table = slab.load("keys"), slab.variants()
        starts = self.contigs.first_keys[np.searchsorted(self.contigs.first_keys, keys, "right") - 1]
        for name, column in {"key": keys, "chr_start_key": starts, "chr_key": keys - starts}.items():
            table = table.append_column(name, pa.array(column))
        self.table("vkeys", number, table)
        if with_data:
            offsets, indices, values = slab.lists("variant")
            lengths = np.diff(offsets)
            columns = self._vectors("", lengths[lengths > 0], indices, values, self.samples)
            self._data("vw", number, pa.table({"key": keys[lengths > 0], **columns}))

    def sample_records(self, number: int, slabs: Sequence[Slab], start: int, stop: int, keep_empty: bool) -> None:
        """Those samples' records, from their slice of every slab."""
        first_keys, count = self.contigs.first_keys, stop - start
        places, values = [], []  # sample * variants + key, which sorts by sample and then by key
        for slab in slabs:
            offsets, variants, dosages = slab.lists("sample", start, stop)
            places.append(np.repeat(np.arange(count) * first_keys[-1], np.diff(offsets)) + slab.load("keys")[variants])
            values.append(dosages)
        order = np.argsort(place := np.concatenate(places), kind="stable")
        place, value = place[order], np.concatenate(values)[order]
        del places, values, order
        # (samples, contigs + 1)
        bounds = np.searchsorted(place, np.arange(count)[:, None] * first_keys[-1] + first_keys)
        kept = np.flatnonzero((bounds[:, -1] > bounds[:, 0]) | keep_empty)
        columns = {"key": start + kept}
        for contig, name in enumerate(self.contigs.names):
            lengths = bounds[kept, contig + 1] - bounds[kept, contig]
            picks, (first, last) = ranges(bounds[kept, contig], lengths), first_keys[contig : contig + 2]
            columns |= self._vectors(
                f"{folders.prefix_of(name)}_",
                lengths,
                place[picks] % first_keys[-1] - first,
                value[picks],
                last - first,
            )
        self._data("sw", number, pa.table(columns))
