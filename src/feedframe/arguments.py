"""Checking the arguments that users pass, and making plain values of them."""

from __future__ import annotations

import operator
import re
from collections.abc import Collection, Iterable
from typing import Any, Literal, get_args

from feedframe.errors import SchemaError, listing

OnError = Literal["raise", "skip"]

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12, "ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in tuple(choices):
        raise SchemaError(f"{name} must be one of {listing(choices)}, not {value!r}.")


def skips_bad_rows(on_error: OnError) -> bool:
    check_choice("on_error", on_error, get_args(OnError))
    return on_error == "skip"


def check_integer(name: str, value: Any, least: int, most: int = 2**63 - 1) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or not least <= value <= most:
        bounds = f"at least {least}" if most >= 2**63 - 1 else f"from {least} to {most}"
        raise SchemaError(f"{name} must be an integer, {bounds}, not {value!r}.")
    return operator.index(value)


def in_order(items: Iterable[Any]) -> list[Any]:
    """A set is sorted, since its own order changes from process to process."""
    return sorted(items, key=str) if isinstance(items, set | frozenset) else list(items)


def parse_bytes(name: str, value: int | str) -> int:
    if isinstance(value, str):
        if not (match := re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*((?:[kmgt]i?)?)b?\s*", value.lower())):
            raise SchemaError(f'{name} must be a number of bytes or a size such as "256MiB", not {value!r}.')
        value = int(float(match[1]) * _UNITS[match[2]])
    return check_integer(f"{name}, which counts bytes and not rows,", value, 4096)
