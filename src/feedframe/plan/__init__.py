"""A plan is a value: a source and a list of `steps`. Nothing here reads data."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, reduce

from feedframe.columns.fields import maps_in
from feedframe.digest import digest
from feedframe.errors import SchemaError, listing, printable, warn
from feedframe.expr.binding import Bound
from feedframe.expr.files import reads_files
from feedframe.plan.map_keys import with_whole_maps
from feedframe.plan.steps import Names, Scan, Step
from feedframe.schema import Schema
from feedframe.sources.contract import BlockSource


@dataclass(frozen=True, eq=False, repr=False)
class Plan:
    source: BlockSource
    steps: tuple[Step, ...]  # a Scan, then the rest

    @classmethod
    def of(cls, source: BlockSource) -> Plan:
        return cls(source, (Scan(source.schema),))

    def then(self, step: Step) -> Plan:
        assert step.before is self.schema  # what passes find is kept by step, so none may serve two plans
        if step.condition and step.condition.draws(self.drawn):
            raise SchemaError(
                f"A frame has the same rows in every epoch, so a random draw cannot decide them, as in {step}. For a "
                "fixed sample use split, and for a new one in each epoch ff.mix([frame], [1], rows=...)."
            )
        return Plan(self.source, (*self.steps, step))

    def upto(self, count: int) -> Plan:
        return Plan(self.source, self.steps[:count])

    def __repr__(self) -> str:
        return printable(" -> ".join(map(repr, (self.source, *self.steps[1:]))))

    @property
    def schema(self) -> Schema:
        return self.steps[-1].schema

    @property
    def last_filter(self) -> int | None:
        """The number of the last step that drops rows anywhere but at the end."""
        filters = (number for number, step in enumerate(self.steps) if step.condition)
        return max(filters, default=0 if self.source.traits.drops_rows else None)

    @property
    def split_salts(self) -> tuple[str | None, ...]:
        """Of the splits that the rows have been through."""
        return (*self.source.traits.split_salts, *(salt for step in self.steps for salt in step.split_salts))

    @property
    def calls_user(self) -> bool:
        return self.source.traits.calls_user or any(step.calls_user for step in self.steps)

    @cached_property
    def drawn(self) -> frozenset[str]:
        """The columns that depend on a random draw."""
        return reduce(lambda drawn, step: step.drawn_after(drawn), self.steps, self.source.traits.drawn)

    def draws(self, columns: Iterable[str]) -> bool:
        return not self.drawn.isdisjoint(columns)

    def warn_of_fixed_draws(self) -> None:
        """Where the rows are to be kept."""
        if self.drawn:
            warn(
                f"The random draws in {listing(sorted(self.drawn))} are kept as they are for seed 0 and epoch 0, and "
                "will not change between epochs. To draw anew, assign those columns afterwards."
            )

    def _expressions(self) -> Iterator[Bound]:
        for step in self.steps:
            yield from [step.condition] if step.condition else step.expressions(dict.fromkeys(step.schema))

    @property
    def reads_files(self) -> bool:
        return self.source.traits.reads_files or reads_files(self._expressions())

    @property
    def skips_files(self) -> bool:
        return self.source.traits.skips_files or reads_files(self._expressions(), skipping=True)

    @property
    def skips_rows(self) -> bool:
        """Whether a row may keep its slot and yet not come."""
        return self.source.traits.skips_bad_rows or self.skips_files

    def inputs(self, outputs: Iterable[str]) -> list[Names]:
        """The columns needed out of each step, for the last to give `outputs`."""
        needed = [dict.fromkeys(outputs)]
        for number, step in list(enumerate(self.steps))[:0:-1]:
            names = step.inputs(needed[-1])
            if step.condition and self.upto(number + 1).skips_rows:
                # A row that the filter could not judge has kept its slot, and must fail again when its turn comes.
                names = names | dict.fromkeys(step.condition.inputs)
            needed.append(names)
        return needed[::-1]

    def fingerprint(self) -> str:
        maps = maps_in(self.source.arrow_fields)
        return digest([with_whole_maps(step.key(), maps) for step in self.steps])

    def cache_key(self) -> str | None:
        """For what the plan computes; None if that could change unseen."""
        keys = [key for step in self.steps for key in step.cache_keys]
        source = None if None in keys else self.source.cache_key()
        return source and digest(source, self.fingerprint(), keys)
