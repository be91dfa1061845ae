"""Fitted objects as versioned JSON files."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from feedframe.errors import DataError, printable, reason_of
from feedframe.writers.commit import committing

T = TypeVar("T")


def save(path: str | os.PathLike[str], kind: str, version: int, content: Mapping[str, Any], overwrite: bool) -> None:
    with committing(path, overwrite) as draft:
        draft.write_text(json.dumps({"format": kind, "version": version, **content}, indent=1, allow_nan=False) + "\n")


def load(path: str | os.PathLike[str], kind: str, latest: int, build: Callable[[Any], T]) -> T:
    name = printable(os.fspath(path))
    try:
        content = json.loads(Path(path).expanduser().read_bytes())
        if content["format"] != kind:
            raise DataError(f"{name} holds {content['format']!r}, not {kind!r}.")
        if content["version"] not in range(1, latest + 1):
            raise DataError(
                f"{name} has version {content['version']!r}, and this feedframe reads up to {latest}. Upgrade it."
            )
        return build(content)
    except (OSError, ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
        raise DataError(f"{name} cannot be read as {kind}: {reason_of(error)}.") from None
