"""The saved form of a loader's position."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, get_args

from feedframe import order
from feedframe.arguments import check_choice, check_integer
from feedframe.errors import SchemaError
from feedframe.feed.position import Position
from feedframe.feed.settings import MOST_RANKS, Last
from feedframe.order.shares import Leg

VERSION = 2  # of the fields below. The order that they are a position in has its own, in `order`; absent, it is 1

# A state with no other key has version 1. An identity may add any key, for as long as it uses what that stands for.
_FIRST_IDENTITY = {"data", "plan", "shuffle", "seed", "buffer"}
_PLACE = {"version", "order", "blocks", "drawn", "shares", "epoch", "finished", "lap", "legs"}

_MEANINGS = {
    "data": "it was saved for other data (the files differ in number, order, size or content, or in how rows are made)",
    "bucket_by": "it was saved with another bucket_by",
    "blocks": "the data is now cut into other blocks, and so comes in another order",
    "frames": "it was saved for a mixture of another number of frames, or only one of the two is a mixture",
    "plan": "it was saved for another plan (the columns, expressions, filters or limits differ)",
}


def to_state(position: Position, identity: Mapping[str, Any]) -> dict[str, Any]:
    """`identity` is what decides the order. Nothing here is particular to a rank."""
    legs = [list(leg) for leg in position.legs if leg.steps]
    place = {"epoch": position.epoch, "finished": position.finished, "lap": position.lap, "legs": legs}
    return {"version": 1 if identity.keys() <= _FIRST_IDENTITY | _PLACE else VERSION, **identity, **place}


def from_state(state: Any, identity: Mapping[str, Any]) -> Position:
    if not isinstance(state, Mapping) or "version" not in state:
        raise SchemaError("This is not a loader's state. Pass what state_dict() returned.")
    if state["version"] not in (1, VERSION):
        raise SchemaError(
            f"The state has version {state['version']!r}, and this feedframe reads {VERSION}. Upgrade it."
        )
    if state.get("order", 1) != order.VERSION:
        raise SchemaError(
            f"The state is a position in order {state['order']!r}, and this feedframe has {order.VERSION}. Upgrade it."
        )
    try:
        differences = _differences(state, identity)
        check_choice("finished", state["finished"], (True, False))
        epoch, lap = check_integer("epoch", state["epoch"], 0), check_integer("lap", state["lap"], 0)
        position = Position(epoch, tuple(_leg(*leg) for leg in state["legs"]), bool(state["finished"]), lap)
    except (KeyError, TypeError, SchemaError) as error:
        raise SchemaError(f"The state is damaged: {error!r}.") from None
    if differences:
        raise SchemaError(f"The state does not fit this loader: {'; '.join(differences)}.")
    return position


def _differences(state: Mapping[str, Any], identity: Mapping[str, Any]) -> list[str]:
    added = {
        key: None
        for key in (*identity, *(state if state["version"] > 1 else ()))
        if key not in _FIRST_IDENTITY | _PLACE
    }
    if state.get("shuffle") != identity["shuffle"]:  # so that the error names shuffle, and not the fields it brings
        state = {**{key: value for key, value in identity.items() if key not in added}, **state}
    state, identity = added | dict(state), dict(identity) | {key: None for key in added if key not in identity}
    return [
        _MEANINGS.get(key) or f"it has {key}={state[key]!r} and the loader has {key}={value!r}"
        for key, value in identity.items()
        if state[key] != value
    ]


def check_blocks(state: Mapping[str, Any], blocks: Callable[[], str]) -> None:
    """Only a state from within a shuffled pass has them, and none of the first release."""
    if "blocks" in state and state["blocks"] != blocks():
        raise SchemaError(f"The state does not fit this loader: {_MEANINGS['blocks']}.")


def counts_in(state: Mapping[str, Any], key: str, frames: int) -> list[int]:
    """A mixture's list, with a number for each frame."""
    try:
        return [check_integer(key, count, 0) for count, _ in zip(state[key], range(frames), strict=True)]
    except (KeyError, TypeError, ValueError, SchemaError) as error:
        raise SchemaError(f"The state is damaged: {error!r}.") from None


def _leg(world_size: Any, size: Any, last: Any, steps: Any) -> Leg:
    check_choice("last", last, get_args(Last))
    world_size = check_integer("world size", world_size, 1, MOST_RANKS)
    return Leg(world_size, check_integer("batch size", size, 1), last, check_integer("steps", steps, 1))
