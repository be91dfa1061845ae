"""Where a loader is, and how loops, `set_epoch` and restored states move it. No I/O and no threads."""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import TYPE_CHECKING

from feedframe.order.shares import Leg

if TYPE_CHECKING:
    from feedframe.feed.sequence import Dataset


@dataclass(frozen=True)
class Position:
    epoch: int = 0
    legs: tuple[Leg, ...] = ()
    finished: bool = False  # the epoch's last batch was handed over
    lap: int = 0  # epochs that the loop had finished before this one

    def entering(self, leg: Leg) -> Position:
        """About to take steps with these arguments: the last leg goes on if it had the same."""
        if self.legs and self.legs[-1]._replace(steps=0) == leg:
            return self
        return replace(self, legs=(*self.legs, leg))

    def after(self, steps: int, *, finished: bool = False) -> Position:
        if finished:
            return Position(self.epoch, (), True, self.lap)
        *earlier, leg = self.legs
        return replace(self, legs=(*earlier, leg._replace(steps=leg.steps + steps)))

    def onward(self, epochs: int | None) -> Position:
        """The start of the next epoch, if this one is finished. `epochs` is how many one loop runs."""
        if not self.finished:
            return self
        return Position(self.epoch + 1, lap=self.lap + 1 if epochs and self.lap + 1 < epochs else 0)

    @property
    def steps(self) -> int:
        return sum(leg.steps for leg in self.legs)

    @property
    def within_loop(self) -> bool:
        return bool(self.steps or self.lap)


@dataclass
class Loop:
    """What one `for` loop has handed over."""

    start: Position  # its last leg is the one being run
    steps: int = 0
    within_epoch: bool = False  # some batches of an epoch, but not its last
    first_epoch_steps: int | None = None  # once that epoch is finished
    later_epoch_steps: int | None = None

    def finish_epoch(self) -> None:
        self.within_epoch = False
        if self.first_epoch_steps is None:
            self.first_epoch_steps = self.steps
        elif self.later_epoch_steps is None:
            self.later_epoch_steps = self.steps - self.first_epoch_steps

    def position(self, steps: int, epochs: int | None) -> Position:
        first, later = self.first_epoch_steps, self.later_epoch_steps
        if first is None or steps <= first:
            return self.start.after(steps, finished=steps == first)
        passed, last_step = divmod(steps - first - 1, later) if later else (0, steps - first - 1)
        lap = self.start.lap + 1 + passed if epochs else 0
        position = Position(self.start.epoch + 1 + passed, (self.start.legs[-1]._replace(steps=0),), lap=lap)
        return position.after(last_step + 1, finished=last_step + 1 == later)


class Phase(Enum):
    OWN = auto()  # the origin is where the loader's own loops, or set_epoch, left it
    RESTORED = auto()  # it is from a saved state, so set_epoch to its epoch keeps it
    SPENT = auto()  # that state ended an epoch, and set_epoch asked for that very one: the next loop is empty


class Tracker:
    """`origin` is where the next loop starts. A loop moves it only by finishing an epoch.

    | Event                                | From            | To       |
    |--------------------------------------|-----------------|----------|
    | restore                              | any             | RESTORED |
    | set_epoch to the one that it ended   | RESTORED, SPENT | SPENT    |
    | set_epoch to the one that it is in   | RESTORED, SPENT | RESTORED |
    | any other set_epoch; an epoch's end  | any             | OWN      |
    | a loop begins                        | SPENT           | OWN      |

    A turn is what a trainer calls an epoch: one loop, which it may leave early.
    """

    dataset: Dataset | None = None  # as the latest restored state left it: a mixture counts its draws on from there
    turn: int | None = None  # the latest that a trainer began
    asked: int | None = None  # the epoch that set_epoch named, until anything else moves the origin or a loop begins

    def __init__(self) -> None:
        self._move_to(Position(), Phase.OWN)

    def _move_to(self, origin: Position, phase: Phase) -> None:
        self.origin, self.phase, self.asked = origin, phase, None
        self.loop: Loop | None = None  # the latest; an older one that goes on moves nothing
        self.restarts = 0  # how often a loop has begun again where the one before it did

    @property
    def epoch(self) -> int:
        return self.origin.epoch + (self.origin.finished and self.phase is not Phase.SPENT)

    def restore(self, position: Position) -> None:
        self._move_to(position, Phase.RESTORED)

    def set_epoch(self, epoch: int) -> None:
        origin = self.origin
        if self.phase is Phase.OWN or epoch not in (origin.epoch, origin.epoch + origin.finished):
            self._move_to(Position(epoch), Phase.OWN)
        else:
            self._move_to(origin, Phase.SPENT if origin.finished and epoch == origin.epoch else Phase.RESTORED)
        self.asked = epoch

    def first_epoch_of(self, turn: int, epochs: int | None) -> int:
        """What to give `set_epoch` for that turn: its first epoch, or that of a position restored in it."""
        origin, first = self.origin, turn * (epochs or 1)
        if self.phase is Phase.OWN or (origin.epoch - origin.lap if epochs else 0) != first:
            return first
        return origin.epoch + (origin.finished and (epochs is None or origin.onward(epochs).within_loop))

    def begin_turn(self, turn: int, epochs: int | None) -> None:
        """It never moves back: the loader may be ahead of a trainer's count, from a state or from earlier loops."""
        last, self.turn = self.turn, turn
        if last is not None and turn > last:
            self.leave_loop(epochs)
        elif turn != last and self.epoch < turn * (epochs or 1):
            self._move_to(Position(turn * (epochs or 1)), Phase.OWN)

    def leave_loop(self, epochs: int | None, *, rest: bool = False) -> None:
        """Moves past a loop that is unfinished, or to where an endless one was left. With `rest`, the next is empty."""
        reached = self.loop.position(self.loop.steps, epochs) if self.loop else self.origin
        if epochs and (start := reached.onward(epochs)).within_loop:
            reached = Position(start.epoch - start.lap + epochs)
        self._move_to(reached, Phase.SPENT if rest else Phase.OWN)

    def skip(self, start: Position, steps: int, leg: Leg, epochs: int | None) -> Position | None:
        """Where a loop from `start` is after `steps`; None if that ends it. `leg` is a whole epoch.

        A restored position has counted those steps already.
        """
        restored_at_end = self.phase is Phase.RESTORED and self.origin.finished
        if start.within_loop or not leg.steps or (restored_at_end and epochs is None):
            return start
        if epochs and steps >= epochs * leg.steps:
            self._move_to(self.origin if restored_at_end else Position(start.epoch + epochs), Phase.OWN)
            return None
        whole = Loop(start.entering(leg._replace(steps=0)), first_epoch_steps=leg.steps, later_epoch_steps=leg.steps)
        return whole.position(steps, epochs).onward(epochs)

    def begin_loop(self, epochs: int | None) -> Position | None:
        """Where it starts; None if it has no batches."""
        self.asked = None
        if self.phase is Phase.SPENT:
            self._move_to(self.origin, Phase.OWN)
            return None
        self.restarts += bool(self.loop and self.loop.within_epoch)
        self.loop = None
        return self.origin.onward(epochs)

    def open_loop(self, start: Position) -> Loop:
        self.loop = Loop(start)
        return self.loop

    def finish_epoch(self, loop: Loop, epoch: Position) -> None:
        loop.finish_epoch()
        if loop is self.loop:
            self.origin, self.phase, self.restarts = epoch.after(0, finished=True), Phase.OWN, 0
