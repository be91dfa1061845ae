"""From what has been seen at each place in the rows to columns."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from feedframe import _native, limits
from feedframe.errors import SchemaError, no_such_column
from feedframe.schema import Dense, Schema, Unsupported, depth_of, nested
from feedframe.sources.containers import Records

Keys = tuple[str, ...]

_MOST_KEYS = 1000  # of an object within a row. With more it is surely a map, whose keys are data
_MOST_DEPTH = 200  # whatever the limit is raised to, for the stack's sake

# As the native survey numbers them, each with its family.
_KINDS = {
    "bool": "true or false",
    **dict.fromkeys(["integer", "negative", "wide", "unsigned", "huge", "float"], "a number"),
    **dict.fromkeys(["not finite", "text"], "text"),
    "list": "a list",
    "object": "an object",
    "too deep": "",
    "too many keys": "",
}


class Field(NamedTuple):
    """A column, and where it is in a row."""

    keys: Keys | None  # None if the sample lacks it
    type: Any
    lenient: bool = False  # it was declared, or holds values as they are written
    stored: Any = None  # the type that the sample has; for an Unsupported one, the type that can hold it


@dataclass(slots=True)
class Place:
    """The rows themselves, a member of the objects at another place, or the items of the lists there."""

    kinds: dict[str, Callable[[], object]] = field(default_factory=dict)  # with the first row of each
    children: dict[str | None, Place] = field(default_factory=dict)  # None for items

    def add(self, rows: Records, positions: np.ndarray) -> tuple[int, list[tuple[int, int, str, bytes]]]:
        """Gives how many places are new, and the faults. A guess that goes wrong anywhere adds nothing."""
        most = min(limits.NESTING.value, _MOST_DEPTH), _MOST_KEYS, limits.COLUMNS.value
        found, faults = _native.survey_json(rows.for_native(positions), most)
        places, new = [self], 0
        for parent, raw, first_rows in [] if faults and rows.is_guess else found:
            place = self
            if parent >= 0:
                key = None if raw is None else raw.decode()
                new += key not in places[parent].children
                places.append(place := places[parent].children.setdefault(key, Place()))
            for kind, row in zip(_KINDS, first_rows):
                if row >= 0 and kind not in place.kinds:
                    place.kinds[kind] = partial(rows.locator(positions[row : row + 1]), 0)
        return new, faults

    def without_rows(self) -> Place:
        """A copy that can be pickled."""
        children = {key: child.without_rows() for key, child in self.children.items()}
        return Place(dict.fromkeys(self.kinds, str), children)

    def is_too_deep(self) -> Callable[[], object] | None:
        return self.kinds.get("too deep") or next(filter(None, map(Place.is_too_deep, self.children.values())), None)


def spelled(types: Schema) -> str:
    """The argument that declares these."""
    each = (f"{name!r}: {t.dtype!r}" if isinstance(t, Dense) else f"{name!r}: {t!r}" for name, t in types.items())
    return "schema_overrides={" + ", ".join(each).replace("Ragged(", "ff.Ragged(") + "}"


def _field_at(place: Place, keys: Keys, depth: int) -> Field | None:
    """None if its columns are further in."""
    kinds = place.kinds

    def typed(dtype: str, lenient: bool = False) -> Field:
        return Field(keys, type_ := nested(Dense(dtype), depth), lenient, type_)

    def refused(stored: str, dtype: str = "str", note: str = "") -> Field:
        type_, how = nested(Dense(dtype), depth), "as JSON text" if dtype == "str" else "rounded"
        remedy = f", or read it {how} with {spelled({'.'.join(keys): type_})}{note}"
        return Field(keys, Unsupported(stored, remedy), stored=type_)

    if len(keys) == 1 and not depth and (where := place.is_too_deep()):
        return refused(f"JSON nested over the limit of {limits.NESTING.value} ({limits.NESTING.variable}) at {where()}")
    numbers = any(_KINDS[kind] == "a number" for kind in kinds)
    families: dict[str, Callable[[], object]] = {}
    for kind, where in kinds.items():
        if _KINDS[kind] and not (numbers and kind == "not finite"):
            families.setdefault(_KINDS[kind], where)
    if len(families) > 1:
        note = '; or declare one of its types there, and pass on_error="skip"'
        return refused(" but ".join(f"{family} at {where()}" for family, where in families.items()), note=note)
    if "too many keys" in kinds or len(place.children) > _MOST_KEYS:
        return refused(f"objects of over {_MOST_KEYS:,} different keys, from {kinds['object']()}")
    if "list" in kinds or "object" in kinds:
        return None
    if not numbers:
        return typed("bool" if "bool" in kinds else "str" if kinds else "float64")
    if fraction := kinds.get("float") or kinds.get("not finite"):
        if wide := kinds.get("wide") or kinds.get("unsigned") or kinds.get("huge"):
            return refused(f"a float at {fraction()} but an integer past 2^53 at {wide()}", "float64")
        return typed("float64")
    if "huge" in kinds or kinds.keys() >= {"unsigned", "negative"}:
        return typed("str", lenient=True)  # only text keeps every digit
    return typed("uint64" if "unsigned" in kinds else "int64")


def _walk(place: Place, keys: Keys, depth: int, given: Schema) -> Iterator[Field]:
    name, found = ".".join(keys), _field_at(place, keys, depth) if keys else None
    if keys and name in given:
        stored = next((each.stored for each in _walk(place, keys, depth, {}) if each.keys == keys), None)
        yield Field(keys, given[name], True, stored)
    elif found and isinstance(found.type, Unsupported) and (inside := [n for n in given if n.startswith(f"{name}.")]):
        # Declared members settle what it is, and rows of another kind are bad.
        in_lists = None in place.children and any(depth_of(given[n]) > depth or given[n].shape for n in inside)
        is_map = "too many keys" in place.kinds or len(place.children) > _MOST_KEYS
        for key, child in place.children.items():
            if (key is None) == in_lists:
                members = _walk(child, keys if key is None else (*keys, key), depth + (key is None), given)
                yield from (each for each in members if not is_map or ".".join(each.keys or ()) in given)
    elif found:
        yield found
    else:
        for key, child in place.children.items():
            yield from _walk(child, keys if key is None else (*keys, key), depth + (key is None), given)


def fields_of(root: Place, given: Schema) -> dict[str, Field]:
    """Every column that has been seen, with the given types in place of its own."""
    fields: dict[str, Field] = {}
    for found in _walk(root, (), 0, given):
        assert found.keys
        if other := fields.get(name := ".".join(found.keys)):
            assert other.keys
            longer = max(found.keys, other.keys, key=len)
            remedy = f", or read one of them as JSON text with {spelled({longer[0]: Dense('str')})}"
            found = Field(longer, Unsupported(f"both the keys {list(other.keys)} and {list(found.keys)}", remedy))
        fields[name] = found
    return fields


def with_unseen(root: Place, fields: dict[str, Field], given: Schema, *, complete: bool) -> dict[str, Field]:
    """With the given columns that the sample lacks. A name that only differs in case from one in it is a slip."""
    folded = {name.casefold() for name in fields if name not in given}
    unseen = {name: Field(None, type_, True) for name, type_ in given.items() if name not in fields}
    all_unseen = complete and fields and len(unseen) == len(given)
    for name, type_ in given.items():
        if name in unseen and (all_unseen or name.casefold() in folded) and getattr(type_, "default", None) is None:
            raise no_such_column(name, fields)
    for name in unseen:
        for outer in [other for other in fields if name.startswith(f"{other}.")]:
            inner = _place_at(root, fields[outer].keys or ())
            if inner.children and outer in given:
                raise SchemaError(f"Column {outer!r} is read whole, so {name!r} cannot be read from it too.")
            if outer not in given and not inner.kinds:  # it had only nulls and empty lists
                del fields[outer]
            elif getattr(given[name], "default", None) is None:
                raise SchemaError(f"Column {outer!r} holds no objects in the sample, so it has no member {name!r}.")
    return fields | unseen


def _place_at(place: Place, keys: Keys) -> Place:
    for key in keys:
        place = place.children[key]
        while None in place.children:
            place = place.children[None]
    return place
