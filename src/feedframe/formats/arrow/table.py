"""Reading rows from one Arrow file."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from feedframe.columns import arrow, fields, foreign
from feedframe.columns.parts import offsets_of
from feedframe.columns.rows import concat
from feedframe.errors import BadRows, DataError
from feedframe.formats.arrow.batch import STEP_ITEMS, Batch, Dictionary, check_size
from feedframe.formats.arrow.contents import RECORDS, Contents, header_of, remembered
from feedframe.formats.parquet import conventions
from feedframe.io.files import File, merged
from feedframe.lru import Lru
from feedframe.order.blocks import BlockTable
from feedframe.order.cutting import arrow_blocks
from feedframe.schema import Dense, Schema
from feedframe.sources.holding import Piece
from feedframe.sources.tables import Cursors, Table, read_raw_rows

_SMALL_BATCH_BYTES = 1 << 18  # one read of such a batch costs less than one of each buffer
_BATCHES_AT_ONCE = 32
_DICTIONARY_BYTES = 16 << 20  # kept while measuring


class ArrowColumns:
    """Files that have the same fields share one of these."""

    def __init__(self, file: File, schema: pa.Schema, partition_types: Mapping[str, Dense]) -> None:
        self.fields = list(schema)
        self.schema: dict[str, Any] = {}
        self.places: dict[str, tuple[int, fields.Path]] = {}  # the number of each column's field, and the way in
        self.decimals = set()
        for number, field in enumerate(self.fields):
            for leaf in fields.leaves(field):
                if (name := leaf.name) in self.schema:
                    raise DataError(f"{file} has two columns called {name!r}.")
                self.schema[name] = None if pa.types.is_null(field.type) else leaf.type
                self.places[name] = number, leaf.path
                if pa.types.is_decimal(leaf.stored):
                    self.decimals.add(name)
        self.schema |= {name: type_ for name, type_ in partition_types.items() if name not in self.schema}
        self.untyped = {field.name for field in self.fields if conventions.holds_empty_lists(field.type)}
        self.periods = [field.name for field in self.fields if conventions.is_period(field)]


class ArrowTable(Table):
    measures = True

    def __init__(
        self,
        file: File,
        contents: Contents,
        columns: ArrowColumns,
        partitions: Mapping[str, Any],
        index: bool | None,
        given: Collection[str],
    ) -> None:
        """`given` are the columns whose types the user gave."""
        self._file, self._columns, self._partitions = file, columns, partitions
        _, self._nodes, self._messages, self._headers = contents
        self._batches = np.flatnonzero((self._messages["dictionary"] == RECORDS) & (self._messages["rows"] > 0))
        self._firsts = offsets_of(self._messages["rows"][self._batches])
        self.rows, self.schema, self.arrow_fields = int(self._firsts[-1]), columns.schema, columns.fields
        self.untyped, self.decimals = columns.untyped, columns.decimals
        self._range_index = conventions.range_index(contents.schema.metadata, self.rows, self.schema)
        if added := {name: Dense("int64") for name in self._range_index if index or name in given}:
            self.schema = self.schema | added
        self.implied = self._range_index.keys() - added
        self.doubts = conventions.about_index(self.implied, index)
        self.doubts |= {name: foreign.about_periods(name) for name in columns.periods if name not in given}
        # For each dictionary: its messages, and which of those start it anew.
        owners = {id_: np.flatnonzero(self._messages["dictionary"] == id_) for id_ in self._nodes.dictionaries}
        self._versions = {id_: (all_, all_[~self._messages["is_delta"][all_]]) for id_, all_ in owners.items()}

    def _open(self, number: int, kept: Lru, held: np.ndarray | None = None) -> Batch:
        """A message, by its number. `held` is all its bytes."""
        start, body, _, _, _, id_, _, _ = self._messages[number].tolist()
        if self._headers:
            header = self._headers[number]
        else:
            head = self._file.read(start, body - start) if held is None else held[: body - start]
            header = header_of(head.tobytes(), body)
        nodes, dictionary = self._nodes.dictionaries.get(id_, self._nodes), partial(self._dictionary, number, kept)
        return Batch(self._file, header, nodes, dictionary, None if held is None else (start, held))

    def _dictionary(self, user: int, kept: Lru, id_: int) -> Dictionary:
        """As that message knows it, and with what is added later, which changes no index."""
        numbers, starts = self._versions[id_]
        if not (version := int(np.searchsorted(starts, user))):
            raise ValueError("a batch comes before its dictionary")
        if not (found := kept.take(key := (id(self), id_, version))):
            low, high = np.searchsorted(numbers, [*starts[version - 1 : version + 1], len(self._messages)][:2])
            parts, (root,) = [self._open(n, kept) for n in numbers[low:high]], self._nodes.dictionaries[id_].roots
            sizes = np.concatenate([part.sizes(0, part.rows) for part in parts])
            check_size(self._file, "a dictionary", sizes.sum())
            found = Dictionary(concat([part.read(root, np.array([0]), np.array([part.rows])) for part in parts]), sizes)
        kept.keep(key, found, found.values.nbytes + found.sizes.nbytes + 1024)
        return found

    def blocks(self, size: int) -> BlockTable:
        kinds, kept = {node.kind for node in self._nodes.all}, Lru(_DICTIONARY_BYTES, len(self._versions))

        def measure(place: int) -> Iterator[np.ndarray]:
            batch = self._open(self._batches[place], kept)
            for start in range(0, batch.rows, STEP_ITEMS):
                sizes = batch.sizes(start, min(batch.rows, start + STEP_ITEMS))
                check_size(self._file, f"row {self._firsts[place] + start + sizes.argmax()}", sizes.max())
                yield sizes

        def build() -> bytes:
            table = arrow_blocks(
                self._messages[self._batches][["rows", "bytes", "is_compressed"]].tolist(),
                self._nodes.buffers,
                size,
                measure,
                varies=bool(kinds & {"text", "list"}),
                shares=bool(kinds & {"view", "list view", "coded"}),
            )
            return np.array([table.rows, table.nbytes], np.int64).tobytes()

        return BlockTable(*np.frombuffer(remembered(self._file, size, build), np.int64).reshape(2, -1))

    def _by_batch(self, ranges: list[range]) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Each message that has some of these rows, with their starts and counts in it."""
        starts, stops = np.array([(part.start, part.stop) for part in merged(ranges)]).T
        places = map(range, np.digitize(starts, self._firsts) - 1, np.digitize(stops - 1, self._firsts))
        parts = ((place, number) for number, some in enumerate(places) for place in some)
        for place, group in itertools.groupby(parts, key=lambda part: part[0]):
            mine, (first, end) = [number for _, number in group], self._firsts[place : place + 2]
            begins = np.maximum(starts[mine], first)
            yield int(self._batches[place]), begins - first, np.minimum(stops[mine], end) - begins

    def _read_small(self, numbers: list[int]) -> dict[int, np.ndarray]:
        spans = {n: range(*self._messages[["start", "end"]][n].tolist()) for n in numbers}
        if not (spans := {number: span for number, span in spans.items() if len(span) <= _SMALL_BATCH_BYTES}):
            return {}
        data = read_raw_rows(self._file, 0, 1, merged(list(spans.values())))
        return dict(zip(spans, np.split(data, np.cumsum(list(map(len, spans.values())))[:-1])))

    def read(self, ranges: list[range], wanted: Schema, cursors: Cursors) -> Iterator[tuple[str, Piece]]:
        by_field: dict[int, list[str]] = {}
        for name in wanted:
            if name in self._columns.places:
                by_field.setdefault(self._columns.places[name][0], []).append(name)
            else:
                yield name, conventions.unstored(self._range_index.get(name), self._partitions.get(name), ranges)
        parts, passed = self._by_batch(ranges), 0
        while by_field and (group := list(itertools.islice(parts, _BATCHES_AT_ONCE))):
            held = self._read_small([number for number, _, _ in group])
            batches = [(self._open(n, cursors.positions, held.get(n)), starts, counts) for n, starts, counts in group]
            for field, names in by_field.items():
                root = self._nodes.roots[field]
                stored = pa.chunked_array([concat([batch.read(root, at, counts) for batch, at, counts in batches])])
                for name in names:
                    values, type_ = fields.member(stored, self._columns.places[name][1]), self.schema[name]
                    try:
                        yield name, Piece.of(arrow.from_arrow(values, type_), type_)
                    except BadRows as bad:
                        raise bad.in_column(name).after(passed) from None
            passed += len(stored)
