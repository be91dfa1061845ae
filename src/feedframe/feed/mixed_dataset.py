"""A mixture as a loader's dataset: each frame's share of an epoch, and how many rows it has given before one."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import Any

from feedframe.derived.concat import Concat
from feedframe.digest import digest
from feedframe.errors import SchemaError
from feedframe.execute import passes
from feedframe.execute.preparing import prepare
from feedframe.feed.frame_sequence import table_digest
from feedframe.feed.mixed_sequence import MixedSequence
from feedframe.feed.position import Position
from feedframe.feed.sequence import Dataset, RowSequence
from feedframe.feed.settings import Settings
from feedframe.feed.state import check_blocks, counts_in
from feedframe.feed.supply import Supply, blocks_of
from feedframe.order.blocks import block_size
from feedframe.order.mixture import apportion
from feedframe.plan import Plan
from feedframe.workers import Workers


class MixedDataset(Dataset):
    def __init__(self, plans: Sequence[Plan], weights: Sequence[Fraction], rows: int | None) -> None:
        self.plans, self.weights, self._rows = plans, weights, rows
        self.plan = Plan.of(Concat(plans))
        self._restored: tuple[int, Sequence[int]] = 0, [0] * len(plans)  # an epoch, and the draws before it
        self._sizes: dict[int, int] = {}  # by frame
        self._digests: dict[tuple[int, int], str] = {}  # of tables, by frame and buffer
        if rows is not None:
            self._apportioned(rows)

    def __repr__(self) -> str:
        return f"mix({'; '.join(repr(plan.source) for plan in self.plans)})"

    def size_of(self, frame: int, buffer: int, workers: Workers) -> int:
        if frame not in self._sizes:
            self._sizes[frame] = passes.count(self.plans[frame], workers, block_size(buffer))
        return self._sizes[frame]

    def count(self, buffer: int, workers: Workers) -> int:
        return sum(self.shares(buffer, workers))

    def shares(self, buffer: int, workers: Workers) -> list[int]:
        for frame, weight in enumerate(self.weights):
            if weight and not self.size_of(frame, buffer, workers):
                raise SchemaError(f"Frame {frame} of the mixture has no rows: {self.plans[frame]}. Give it weight 0.")
        frames = range(len(self.plans))
        return self._apportioned(self._rows or sum(self.size_of(frame, buffer, workers) for frame in frames))

    def _apportioned(self, rows: int) -> list[int]:
        shares = apportion(self.weights, rows)
        for frame, (weight, share) in enumerate(zip(self.weights, shares)):
            if weight and not share:
                enough = -(-sum(self.weights) // min(filter(None, self.weights)))
                raise SchemaError(
                    f"Frame {frame}'s share of an epoch of {rows:,} rows rounds to none. Pass rows={enough} or more "
                    "to ff.mix, or give it more weight, or weight 0."
                )
        return shares

    def _drawn_before(self, epoch: int, shares: Sequence[int]) -> list[int]:
        """An epoch before the restored one is as in a new loader, since a state does not keep earlier weights."""
        first, drawn = self._restored if epoch >= self._restored[0] else (0, [0] * len(shares))
        return [before + (epoch - first) * share for before, share in zip(drawn, shares)]

    def sequence(
        self, settings: Settings, workers: Workers, warn: Callable[[str], None], *, counted: bool
    ) -> RowSequence:
        shares = self.shares(settings.buffer, workers)
        supplies = {}
        for frame, (plan, share) in enumerate(zip(self.plans, shares)):
            if share:
                prepared, part = prepare(plan, workers, counted=True), Fraction(share, sum(shares))
                supplies[frame] = Supply(frame, prepared, len(shares), part, settings, workers)
        return MixedSequence(
            self.plan, supplies, shares, lambda epoch: self._drawn_before(epoch, shares), settings, workers.clock, warn
        )

    def identity(self) -> dict[str, Any]:
        data, plans = zip(*((plan.source.fingerprint(), plan.fingerprint()) for plan in self.plans))
        return {"data": digest(data), "plan": digest(plans), "frames": len(plans)}

    def _blocks(self, used: Sequence[int], buffer: int, workers: Workers) -> str:
        """Of the frames that have given rows. The others need not have been indexed."""
        keys = [(frame, buffer) for frame, rows in enumerate(used) if rows]
        for frame, _ in (key for key in keys if key not in self._digests):
            table, _ = blocks_of(prepare(self.plans[frame], workers), buffer, len(self.plans), workers)
            self._digests[frame, buffer] = table_digest(table)
        return digest([self._digests[key] for key in keys])

    def progress(self, position: Position, settings: Settings, workers: Workers) -> dict[str, Any]:
        """`drawn` is before the next batch's epoch. Only within an epoch does a state hold the `shares`."""
        shares, epoch = self.shares(settings.buffer, workers), position.epoch + position.finished
        progress: dict[str, Any] = {"drawn": self._drawn_before(epoch, shares)}
        if position.steps:
            progress["shares"] = shares
        if settings.shuffle:
            used = self._drawn_before(epoch + bool(position.steps), shares)
            progress["blocks"] = self._blocks(used, settings.buffer, workers)
        return progress

    def resumed(self, state: Mapping[str, Any], position: Position, settings: Settings, workers: Workers) -> Dataset:
        drawn = used = counts_in(state, "drawn", len(self.plans))
        if position.steps:
            saved, shares = counts_in(state, "shares", len(drawn)), self.shares(settings.buffer, workers)
            if saved != shares:
                raise SchemaError(
                    f"The state was saved within an epoch that takes {saved} rows of its frames, and this mixture "
                    f"takes {shares}. Weights and rows can change only between epochs. Finish this one with "
                    f"ff.mix(frames, {saved}, rows={sum(saved)})."
                )
            used = [before + share for before, share in zip(drawn, shares)]
        check_blocks(state, lambda: self._blocks(used, settings.buffer, workers))
        other = copy.copy(self)
        other._restored = position.epoch + position.finished, drawn
        return other
