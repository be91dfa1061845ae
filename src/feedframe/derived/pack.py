"""Lists laid end to end in rows of one length."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from feedframe import _native, limits
from feedframe.arguments import check_choice, check_integer
from feedframe.columns.parts import Columns, offsets_of, ranges, to_parts
from feedframe.columns.sizes import Sizes, fixed_bytes, item_bytes
from feedframe.derived.deriving import Derived, DerivedRows, Spans, Tally, refuse_draws
from feedframe.derived.inner import InnerRows
from feedframe.derived.lengths import common_lengths, item_type, items_of, list_names
from feedframe.errors import BadRows, SchemaError, listing
from feedframe.expr.context import Occasion
from feedframe.expr.shapes import padding_value
from feedframe.order.blocks import BlockTable
from feedframe.plan import Plan
from feedframe.schema import TEXT, Dense

_STRETCH_ROWS = 64
_DOCUMENT_BYTES = 64  # that a window spends on each, besides its items


def _by_column(argument: str, given: Any, items: Mapping[str, Dense], default: Any = None) -> dict[str, Any]:
    values = given if isinstance(given, Mapping) else dict.fromkeys(items, given)
    if unknown := [name for name in values if name not in items]:
        raise SchemaError(f"{argument} names {listing(unknown)}, but the columns packed are {listing(items)}.")
    if lacking := [name for name in items if values.get(name, default) is None]:
        raise SchemaError(f"{argument} needs a value for {listing(lacking)}.")
    for name, value in values.items():
        if np.ndim(value) or (
            isinstance(value, bool) and not isinstance(given, Mapping) and items[name].dtype != "bool"
        ):
            raise SchemaError(f"{argument} is one item of {name!r}, such as a token's id, not {value!r}.")
    return {name: padding_value(values.get(name, default), item.dtype) for name, item in items.items()}


class Pack(Derived):
    """A row's measure is its length. Its state is where it starts: in a row, or without `split` in a stretch."""

    def __init__(self, plan: Plan, columns: Any, length: int, split: bool, separator: Any, pad: Any) -> None:
        super().__init__(plan)
        check_choice("split", split, (True, False))
        self.deciding = list_names(columns, plan.schema, "pack")
        refuse_draws(plan, self.deciding, "pack")
        self.length, self.split = check_integer("length", length, 1, 2**31 - 1), bool(split)
        self.items: dict[str, Dense] = {}
        for name in self.deciding:
            if not isinstance(item := item_type(plan.schema[name]), Dense) or item.dtype in TEXT:
                raise SchemaError(
                    f"Only lists of numbers or of tensors are packed, and {name!r} is {plan.schema[name]}."
                )
            if name in ("segment_ids", "position_ids"):
                raise SchemaError(f"pack adds a column {name!r}, so rename the one that is to be packed.")
            self.items[name] = item
        self.separators = {} if separator is None else _by_column("separator", separator, self.items)
        self.pads = _by_column("pad", pad, self.items, 0)
        self.schema = {name: Dense(item.dtype, (self.length, *item.shape)) for name, item in self.items.items()}
        self.schema |= dict.fromkeys(("segment_ids", "position_ids"), Dense("int32", self.length))
        if sum(map(fixed_bytes, self.schema.values())) > limits.RECORD_BYTES.value:
            raise SchemaError(f"A packed row of length {self.length:,} is {limits.RECORD_BYTES.refusal}")

    def __repr__(self) -> str:
        return f"pack({self.plan}; {listing(self.deciding)} in rows of {self.length:,})"

    def key(self) -> Any:
        return "pack", self.deciding, self.length, self.split, self.separators, self.pads

    def measure_key(self) -> Any:
        return "pack", self.deciding, self.split or self.length - bool(self.separators)

    def measure(self, columns: Columns, rows: int) -> np.ndarray:
        lengths = common_lengths(columns, self.deciding)
        for name, item in self.items.items():
            if (parts := to_parts(items_of(columns[name], item), item)).known is not None:
                bad = np.unique(np.searchsorted(lengths.cumsum(), parts.rows_where(~parts.known), "right"))
                raise BadRows.at(bad, "the list has a missing item. Use fill_null first.").in_column(name)
        room = self.length - bool(self.separators)
        if not self.split and len(bad := np.flatnonzero(lengths > room)):
            problem = f"its {lengths[bad[0]]:,} items{' and the separator' * bool(self.separators)} do not fit a row"
            advice = f"Pass split=True, or first .filter(ff.col({self.deciding[0]!r}).len() <= {room})"
            raise BadRows.at(bad[:1], f"{problem} of {self.length:,}. {advice}.", skippable=False)
        return lengths

    def lengths_of(self, measures: np.ndarray) -> np.ndarray:
        return np.where(measures > 0, measures + bool(self.separators), 0)

    def weigh(self, stored: np.ndarray, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        held = items * sum(map(item_bytes, self.items.values())) + rows * _DOCUMENT_BYTES
        return np.maximum(stored, held)

    def tally(self, measures: np.ndarray, state: int, final: bool) -> Tally:
        lengths, unit = self.lengths_of(measures), self.length * (1 if self.split else _STRETCH_ROWS)
        bounds = state + offsets_of(lengths)
        if self.split:
            rows_before = -(-bounds // unit)
            outputs, needed = np.diff(rows_before), rows_before[1:] * unit
        else:
            outputs, needed = np.zeros_like(lengths), (bounds[:-1] // unit + 1) * unit
            documents = np.flatnonzero(lengths)
            firsts = np.flatnonzero(np.diff(needed[documents], prepend=-1))
            rows = _fitted(lengths[documents], firsts, self.length)[1]
            outputs[documents[firsts]] = np.diff(rows[firsts], append=rows.max(initial=-1) + 1)
        done = len(lengths) if final else int(np.searchsorted(needed, bounds[-1], "right"))
        return Tally(outputs, np.searchsorted(bounds, needed).clip(max=len(lengths)), bounds % unit, done)

    def group(self, inner: BlockTable, size: int) -> int:
        return 4

    def holder(self, columns: Sequence[str]) -> _Pieces:
        return _Pieces(self, [name for name in self.items if name in columns])

    def rows(self, inner: InnerRows, held: _Pieces, spans: Spans) -> DerivedRows:
        return (_CutRows if self.split else _WholeRows)(self, inner, held, spans)


class _Pieces:
    """By column, the bytes of a row of padding, of a separator, and then of the documents."""

    def __init__(self, pack: Pack, names: list[str]) -> None:
        self._items, self.columns = pack.items, dict[str, list[np.ndarray]]()
        for name in names:
            own = np.full((pack.length + 1, *pack.items[name].shape), pack.pads[name])
            own[-1] = pack.separators.get(name, own[0])
            self.columns[name] = [own.ravel().view(np.uint8)]

    def add(self, columns: Columns) -> None:
        for name, pieces in self.columns.items():
            pieces.append(items_of(columns[name], self._items[name]).ravel().view(np.uint8))


def _fitted(lengths: np.ndarray, firsts: np.ndarray, capacity: int) -> tuple[np.ndarray, np.ndarray]:
    """Of stretches that start at `firsts`: the documents in the order that they enter, and the row that each enters."""
    bounds = np.append(firsts, len(lengths))
    order = np.argsort(np.arange(len(firsts)).repeat(np.diff(bounds)) * capacity - lengths, kind="stable")
    return order, _native.best_fit(lengths[order], bounds, capacity)


class _Segments(NamedTuple):
    """Those of some rows, end to end."""

    counts: np.ndarray  # for each row
    documents: np.ndarray
    starts: np.ndarray  # within the document
    lengths: np.ndarray


class _PackedRows(DerivedRows):
    def __init__(self, pack: Pack, inner: InnerRows, held: _Pieces, spans: Spans) -> None:
        super().__init__(inner, spans)
        self._pack, self._lengths = pack, pack.lengths_of(inner.measures)
        self._bounds = offsets_of(self._lengths)
        self._pieces = held.columns
        self._places = pack.length + 1 + offsets_of(inner.arrived.clip(0))[inner.order]
        self.nbytes = sum(piece.nbytes for pieces in self._pieces.values() for piece in pieces)

    @abstractmethod
    def segments(self, positions: np.ndarray) -> _Segments: ...

    def sizes(self) -> Sizes:
        return float(sum(map(fixed_bytes, self._pack.schema.values())))

    def stands_for(self, positions: np.ndarray) -> np.ndarray:
        segments = self.segments(positions)
        return segments.documents[offsets_of(segments.counts)[:-1]]

    def take(self, positions: np.ndarray, columns: Sequence[str], occasion: Occasion) -> Columns:
        pack, (counts, documents, starts, lengths) = self._pack, self.segments(positions)
        real = np.arange(len(documents)) + np.arange(len(counts)).repeat(counts)  # each row ends in padding, if empty
        sizes, places, numbers, ended = np.zeros((4, len(real) + len(counts)), np.int64)
        sizes[counts.cumsum() + np.arange(len(counts))] = pack.length - np.diff(offsets_of(lengths)[offsets_of(counts)])
        sizes[real], places[real], counted = lengths, self._places[documents] + starts, sizes
        numbers[real] = ranges(np.ones_like(counts), counts)
        if pack.separators:  # each is a range of its own
            ended[real] = starts + lengths == self._lengths[documents]
            places = np.stack([places, np.full_like(places, pack.length)], 1).ravel()
            counted = np.stack([sizes - ended, ended], 1).ravel()
        taken: Columns = {}
        for name in columns:
            if name == "segment_ids":
                flat = _native.repeat(numbers, sizes)
            elif name == "position_ids":
                flat = _native.gather_ranges([np.arange(pack.length, dtype="i4").view("u1")], 4, 0 * sizes, sizes)
            else:
                flat = _native.gather_ranges(self._pieces[name], item_bytes(pack.items[name]), places, counted)
            taken[name] = flat.view(pack.schema[name].dtype).reshape(len(positions), *pack.schema[name].shape)
        return taken


class _CutRows(_PackedRows):
    def __init__(self, pack: Pack, inner: InnerRows, held: _Pieces, spans: Spans) -> None:
        super().__init__(pack, inner, held, spans)
        first_starts = self._bounds[spans.firsts] + -spans.states % pack.length
        self._starts = first_starts.repeat(spans.outputs) + pack.length * ranges(0 * first_starts, spans.outputs)
        self._ends = np.minimum(self._starts + pack.length, self._bounds[spans.stops].repeat(spans.outputs))
        self._documents = np.flatnonzero(self._lengths)
        self._bounds = np.append(self._bounds[self._documents], self._bounds[-1])
        self._firsts = np.searchsorted(self._bounds, self._starts, "right") - 1  # far quicker now, in rising order
        self._counts = np.searchsorted(self._bounds, self._ends) - self._firsts

    def segments(self, positions: np.ndarray) -> _Segments:
        lows, highs, bounds = self._starts[positions], self._ends[positions], self._bounds
        held = ranges(self._firsts[positions], counts := self._counts[positions])
        starts, ends = np.maximum(bounds[held], lows.repeat(counts)), np.minimum(bounds[held + 1], highs.repeat(counts))
        return _Segments(counts, self._documents[held], starts - bounds[held], ends - starts)


class _WholeRows(_PackedRows):
    def __init__(self, pack: Pack, inner: InnerRows, held: _Pieces, spans: Spans) -> None:
        super().__init__(pack, inner, held, spans)
        documents = ranges(spans.firsts, spans.stops - spans.firsts)
        documents = documents[self._lengths[documents] > 0]
        span = np.searchsorted(spans.firsts, documents, "right") - 1
        starts = self._bounds[documents] + (spans.states - self._bounds[spans.firsts])[span]
        stretches = np.stack([span, starts // (_STRETCH_ROWS * pack.length)])
        firsts = np.flatnonzero(np.diff(stretches, prepend=-1).any(axis=0))
        order, rows = _fitted(self._lengths[documents], firsts, pack.length)
        self._documents, self._firsts = documents[order[np.argsort(rows, kind="stable")]], offsets_of(np.bincount(rows))

    def segments(self, positions: np.ndarray) -> _Segments:
        counts = self._firsts[positions + 1] - self._firsts[positions]
        documents = self._documents[ranges(self._firsts[positions], counts)]
        return _Segments(counts, documents, np.zeros_like(documents), self._lengths[documents])
