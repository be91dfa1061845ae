"""Saved states know a map as one column, by its own name, and not as its keys and its values."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any


def with_whole_maps(key: Any, maps: Mapping[str, list[str]]) -> Any:
    """A step's key, with each map whose columns it passes on as they are in place of those."""
    if not maps or key[0] not in ("scan", "project"):
        return key
    columns = {name: name for name in key[1]} if key[0] == "scan" else key[2]
    owners = {name: map_ for map_, names in maps.items() if all(columns.get(n) == n for n in names) for name in names}
    joined = {owners.get(name, name): owners.get(name, value) for name, value in columns.items()}
    return ("scan", list(joined), *key[2:]) if key[0] == "scan" else (*key[:2], joined)
