"""Each row with the values of its neighbours, within runs of rows that belong together."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
import pyarrow as pa

from feedframe import _native, limits
from feedframe.arguments import check_choice, check_integer
from feedframe.columns.parts import Column, Columns, as_arrow, offsets_of, ranges, text_buffers, to_parts
from feedframe.columns.sizes import Sizes, fixed_bytes
from feedframe.derived.deferring import deferred, inputs_of
from feedframe.derived.deriving import DerivedRows, Spans, Tally, refuse_draws
from feedframe.derived.explode import Explode
from feedframe.derived.gathering import Gathering, Shelves, Shelving
from feedframe.derived.inner import BAD, InnerRows
from feedframe.digest import digest
from feedframe.errors import BadRows, SchemaError, listing, warn, without_secrets
from feedframe.expr.binding import Evaluator, bind
from feedframe.expr.context import Occasion, RowContext
from feedframe.expr.files import reads_files
from feedframe.expr.names import column_names
from feedframe.expr.tree import Node
from feedframe.order.blocks import BlockTable
from feedframe.order.hashing import hashed
from feedframe.plan import Plan
from feedframe.plan.steps import Project
from feedframe.schema import Dense, Ragged, Schema, Sparse, kind_of, type_of

Edge = Literal["drop", "repeat"]

_ROW_BYTES = 160  # that a window spends on each inner row, besides its values
_FARTHEST = 1 << 24
_MOST_GROUP = 64


class Reach(NamedTuple):
    column: str
    start: int
    stop: int
    type: Dense | Ragged  # of the window
    late: Node | None = None  # what makes the column of those in the plan

    @property
    def inputs(self) -> list[str]:
        return [self.column] if self.late is None else inputs_of(self.late)


def _checked(name: Any, given: Any, schema: Schema) -> Reach:
    if not isinstance(name, str) or not isinstance(given, tuple | list) or len(given) != 3:
        raise SchemaError(
            f'A window is name: (column, start, stop), as in "next": ("x", 0, 8), not {name!r}: {given!r}.'
        )
    (column, *others), start = column_names(given[:1]) or [""], check_integer("start", given[1], -_FARTHEST, _FARTHEST)
    if others:
        raise SchemaError(f"Window {name!r} takes one column. For several, first assign them as one, with ff.stack.")
    stop = check_integer(f"The stop of {name!r}, which is not included,", given[2], start + 1, _FARTHEST)
    if isinstance(type_ := type_of(schema, column), Sparse):
        raise SchemaError(f"A window cannot hold the sparse column {column!r}. Use .to_dense() first.")
    if (stop - start) * fixed_bytes(type_) > limits.RECORD_BYTES.value:
        raise SchemaError(f"Window {name!r} is {limits.RECORD_BYTES.refusal}")
    whole = Dense(type_.dtype, (stop - start, *type_.shape)) if isinstance(type_, Dense) else Ragged(type_)
    return Reach(column, start, stop, whole)


def _warn_of_numbered_files(plan: Plan) -> None:
    def by_number(path: str) -> list[Any]:
        return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"(?<![^\W_])(\d+)(?![^\W_])", path))]

    paths = [] if plan.source.traits.has_episodes else [file.path for file in plan.source.traits.files]
    for first, second in pairwise(paths if paths == sorted(paths) else ()):
        if by_number(first) > by_number(second):
            return warn(
                f"Files are read in the order of their names as text, so windows run from {without_secrets(first)} "
                f"into {without_secrets(second)}. If a series spans files, give the reader a list in order of time."
            )


def windowed(plan: Plan, windows: Any, by: Any, stride: int, edge: Edge) -> Plan:
    if not isinstance(windows, Mapping) or not windows:
        raise SchemaError('windows takes a dict of one or more, as in {"next": ("x", 0, 8)}.')
    check_choice("edge", edge, get_args(Edge))
    reaches = {name: _checked(name, given, plan.schema) for name, given in windows.items()}
    for name in (keys := [] if by is None else column_names([by])):
        if not isinstance(type_ := type_of(plan.schema, name), Dense) or type_.shape or kind_of(type_.dtype) == "c":
            raise SchemaError(f"by takes columns with one value in each row, and {name!r} is {type_}.")
    added = [each for name in reaches for each in (name, f"{name}_valid")[: 1 + (edge == "repeat")]]
    for name in added[1::2] if edge == "repeat" else ():
        if name in plan.schema or name in reaches:
            raise SchemaError(f'edge="repeat" adds a column {name!r}, but there is one. Rename it.')
    _warn_of_numbered_files(plan)
    if by is None and isinstance(plan.source, Explode):
        warn(
            "These windows run on from one exploded row into the next. To keep episodes apart, call "
            'with_index("episode") before explode, and pass by="episode". If they should run on, pass by=[].'
        )
    state = deferred(plan).settling(keys)
    refuse_draws(state.plan, state.plan.schema, "windows")
    # A window may take the place of a column that another is made from, so for now each has a name of its own.
    own = {name: f"{name} (window)" if name in state.plan.schema else name for name in added}
    reaches = {own[name]: reach._replace(late=state.late.get(reach.column)) for name, reach in reaches.items()}
    valid = {own[name]: own[name.removesuffix("_valid")] for name in added[1::2] if edge == "repeat"}
    drawn = frozenset(name for name, reach in reaches.items() if reach.column in plan.drawn)
    rows = Plan.of(Windows(state.plan, reaches, valid, keys, check_integer("stride", stride, 1), drawn))
    return rows.then(Project(rows.schema, {name: state.late.get(name, name) for name in plan.schema} | own, False))


class _Runs(NamedTuple):
    """For each of some rows."""

    places: np.ndarray  # in its run
    ends: np.ndarray  # of its run, among the rows


def _runs(measures: np.ndarray, firsts: np.ndarray, states: np.ndarray) -> _Runs:
    """The rows at `firsts` follow none that is here, and have the places `states`."""
    begins = (np.diff(measures, prepend=BAD) != 0) | (measures == BAD)
    begins[firsts] = True
    starts = np.flatnonzero(begins)
    lengths, origins = np.diff(starts, append=len(measures)), starts.copy()
    origins[np.searchsorted(starts, firsts)] -= states
    return _Runs(np.arange(len(measures)) - origins.repeat(lengths), (starts + lengths).repeat(lengths))


class Windows(Gathering):
    """A row's measure is a hash of its `by`, and its state is its place in its run."""

    _warned = False

    def __init__(
        self,
        plan: Plan,
        reaches: dict[str, Reach],
        valid: dict[str, str],
        by: list[str],
        stride: int,
        drawn: frozenset[str],
    ) -> None:
        """`valid` has the columns that tell the repeated rows of each window. Without any, edges are dropped."""
        super().__init__(plan)
        self.reaches, self.valid, self.deciding, self.stride = reaches, valid, by, stride
        late = bind([reach.late for reach in reaches.values() if reach.late is not None], plan.schema)
        reads, skips = reads_files(late), plan.skips_files or reads_files(late, skipping=True)
        self.traits = replace(self.traits, drawn=drawn, calls_user=reads, reads_files=reads, skips_files=skips)
        self.back = max(0, *(-reach.start for reach in reaches.values()))
        self.span = self.back + max(1, *(reach.stop for reach in reaches.values()))  # the rows that one needs
        self.schema = {**plan.schema, **{name: reach.type for name, reach in reaches.items()}}
        self.schema |= {name: Dense(bool, reaches[of].stop - reaches[of].start) for name, of in valid.items()}
        if by:
            self.if_nothing = (
                f"There are no rows, since no run of equal {listing(by)} has the {self.span:,} that the windows need. "
                'Rows that belong together must be stored together: sort them. For short runs, pass edge="repeat".'
            )

    def __repr__(self) -> str:
        return f"windows({self.plan}; {listing(self.reaches)})"

    def key(self) -> Any:
        reaches = {
            name: (*each[:3], each.late is not None and each.late._digest) for name, each in self.reaches.items()
        }
        return "windows", reaches, self.deciding, self.stride, bool(self.valid)

    def cache_key(self) -> str | None:
        late = [reach.late._cache_key for reach in self.reaches.values() if reach.late is not None]
        return None if None in late or not (key := super().cache_key()) else digest(key, late)

    def measure_key(self) -> Any:
        return "windows", self.deciding

    def measure(self, columns: Columns, rows: int) -> np.ndarray:
        words = np.full(rows, 2, np.uint64)
        for name in self.deciding:
            parts = to_parts(columns[name], self.plan.schema[name])
            if not isinstance(values := parts.values, np.ndarray):
                values = _native.hash_buckets(*text_buffers(values), np.empty(0, np.uint8), 2**63)
            elif values.dtype.kind == "f":
                values = np.where(np.isnan(values), np.nan, values.astype(float) + 0.0).view(np.int64)
            own = hashed(values.astype(np.int64).view(np.uint64))
            words = hashed(words ^ (own if parts.known is None else own * parts.known))
        return (words >> 1).view(np.int64)

    def outputs(self, measures: np.ndarray, runs: _Runs) -> np.ndarray:
        """For each row, how many have it as the first that they need."""
        left = runs.ends - np.arange(len(measures))
        if not self.valid:
            return ((runs.places % self.stride == 0) & (left >= self.span) & (measures != BAD)).astype(np.int64)
        later = ((runs.places + self.back) % self.stride == 0) & (left > self.back)
        return np.where(runs.places == 0, np.minimum(self.back, left - 1) // self.stride + 1, later) * (measures != BAD)

    def tally(self, measures: np.ndarray, state: int, final: bool) -> Tally:
        count, runs = len(measures), _runs(measures, np.zeros(1, np.int64), np.array([state]))
        if not self._warned and (begun := int((runs.places == 0).sum())) * self.span > max(count, 64 * self.span):
            self._warn_of_turns(begun, len(np.unique(measures)))
        done = count if final else min(count - 1, max(count - self.span + 1, int(np.searchsorted(runs.ends, count))))
        reach = np.minimum(np.arange(count) + self.span, runs.ends)
        return Tally(self.outputs(measures, runs), reach, np.append(runs.places, 0), done)

    def _warn_of_turns(self, runs: int, keys: int) -> None:
        if self.span > 1 and runs > 4 * keys:
            self._warned = True
            warn(
                f"The values of {listing(self.deciding)} take turns, in runs that are mostly shorter than the windows, "
                "and a window never crosses a change. Store each series together: sort by it, and then by time."
            )

    def weigh(self, stored: np.ndarray, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        return self.bytes_as_stored(stored, rows) + rows * (_ROW_BYTES + self.fixed_bytes(list(self.plan.schema)))

    def group(self, inner: BlockTable, size: int) -> int:
        """Enough that a block's own rows are twice those that it reads ahead, unless that leaves too few to mix."""
        stored = np.array(int(inner.nbytes.sum()) // max(1, int(inner.first_rows[-1])))
        row_bytes = int(stored or self.weigh(stored, np.array(1), stored))
        return min(_MOST_GROUP, 2 * (self.span - 1) * row_bytes // size + 1)

    def made_from(self, column: str) -> Sequence[str]:
        return [] if column in self.valid else self.reaches[column].inputs if column in self.reaches else [column]

    def _held(self, columns: Sequence[str]) -> list[str]:
        return list(dict.fromkeys(name for column in columns for name in self.made_from(column)))

    def inputs(self, columns: Sequence[str]) -> Sequence[str]:
        return list(dict.fromkeys([*self.deciding, *self._held(columns)]))

    def holder(self, columns: Sequence[str]) -> Shelving:
        return Shelving({name: self.plan.schema[name] for name in self._held(columns)}, lambda _, column: column)

    def rows(self, inner: InnerRows, held: Shelving, spans: Spans) -> DerivedRows:
        return _WindowRows(self, inner, held, spans)


class _WindowRows(DerivedRows):
    def __init__(self, source: Windows, inner: InnerRows, held: Shelving, spans: Spans) -> None:
        super().__init__(inner, spans)
        self._source, self._columns = source, held.closed()
        self.nbytes = sum(shelves.nbytes for shelves in self._columns.values())
        late = {name: reach.late for name, reach in source.reaches.items() if reach.late is not None}
        self._late = {
            n: Evaluator(bind([node], source.plan.schema), [source.reaches[n].column]) for n, node in late.items()
        }

        lengths = spans.stops - spans.firsts
        rows, bounds = ranges(spans.firsts, lengths), offsets_of(lengths)
        measures = inner.measures[rows]
        runs = _runs(measures, bounds[:-1], spans.states)
        outputs = source.outputs(measures, runs)
        before = offsets_of(outputs)
        wanted = ranges(before[bounds[:-1]], spans.outputs)
        owners = np.arange(len(rows)).repeat(outputs)[wanted]
        self._lows = rows[owners]
        self._highs = self._lows + runs.ends[owners] - owners
        self._centres = self._lows + source.back
        if source.valid:
            opening = np.flatnonzero(runs.places[owners] == 0)
            self._centres[opening] = self._lows[opening] + (wanted[opening] - before[owners[opening]]) * source.stride
        self._in_order = bool((np.diff(inner.order) == 1).all())

    def stands_for(self, positions: np.ndarray) -> np.ndarray:
        return self._centres[positions]

    def sizes(self) -> Sizes:
        times = dict.fromkeys(self._columns, 1)
        for reach in self._source.reaches.values():
            times |= {name: times[name] + reach.stop - reach.start for name in reach.inputs if name in times}
        own = (times[n] * each.sizes(lambda: self._inner.slots[self._centres]) for n, each in self._columns.items())
        return sum(own, 0.0)

    def take(self, positions: np.ndarray, columns: Sequence[str], occasion: Occasion) -> Columns:
        source, centres = self._source, self._centres[positions]
        lows, highs, taken = self._lows[positions, None], self._highs[positions, None], {}
        for name in columns:
            if (reach := source.reaches.get(source.valid.get(name, name))) is None:
                self._inner.refuse_faults([name], centres)
                taken[name] = self._columns[name].take(self._inner.slots[centres])
            elif name in source.valid:
                steps = np.arange(reach.start, reach.stop)
                taken[name] = (steps >= lows - centres[:, None]) & (steps < highs - centres[:, None])
            elif (quick := self._in_one_piece(reach, centres)) is not None:
                taken[name] = quick
            else:
                rows = np.clip(centres[:, None] + np.arange(reach.start, reach.stop), lows, highs - 1)
                taken[name] = _side_by_side(self._values(name, reach, rows, occasion), reach, len(centres))
        return taken

    def _in_one_piece(self, reach: Reach, centres: np.ndarray) -> np.ndarray | None:
        """Where each window is a range of one array, and so needs no number for each of its rows."""
        if self._source.valid or reach.late is not None or not self._in_order or self._inner.faults:
            return None
        held: Shelves = self._columns[reach.column]
        starts, length = self._inner.slots[centres + reach.start], reach.stop - reach.start
        first, last = np.searchsorted(held.starts, [starts, starts + length - 1], "right")
        if not all(isinstance(shelf, np.ndarray) for shelf in held.shelves) or (first != last).any():
            return None
        pieces = [shelf.ravel().view(np.uint8) for shelf in held.shelves]
        data = _native.gather_ranges(pieces, fixed_bytes(reach.type) // length, starts, np.full_like(starts, length))
        return data.view(reach.type.dtype).reshape(len(centres), *reach.type.shape)

    def _values(self, name: str, reach: Reach, rows: np.ndarray, occasion: Occasion) -> Column:
        """Of all the windows, end to end."""
        self._inner.refuse_faults(reach.inputs, rows)
        slots, length = self._inner.slots[rows.ravel()], rows.shape[1]
        columns = {each: self._columns[each].take(slots) for each in reach.inputs}
        if reach.late is None:
            return columns[reach.column]
        epochs = np.repeat(occasion.epoch, length) if np.ndim(occasion.epoch) else occasion.epoch
        context = RowContext(len(slots), occasion._replace(epoch=epochs), lambda: slots, lambda: slots)
        try:
            return self._late[name](columns, context)[0]
        except BadRows as bad:
            raise BadRows((f._replace(row=f.row // length) for f in bad.faults), skippable=bad.skippable) from None


def _side_by_side(values: Column, reach: Reach, count: int) -> Column:
    length = reach.stop - reach.start
    if isinstance(reach.type, Ragged):
        return pa.LargeListArray.from_arrays(as_arrow(np.arange(count + 1) * length), values)
    if isinstance(values, np.ndarray):
        return values.reshape(count, *reach.type.shape)
    return pa.FixedSizeListArray.from_arrays(values, length)
