"""Fitted objects as versioned JSON files."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from feedframe.errors import DataError, reason_of, without_secrets
from feedframe.io.paths import LocalStore, store_of
from feedframe.writers.commit import committing, place_of

T = TypeVar("T")
Options = Mapping[str, Any] | None


def save(
    path: str | os.PathLike[str], kind: str, version: int, content: Mapping[str, Any], overwrite: bool, options: Options
) -> None:
    with committing(place_of(path, options), overwrite) as draft:
        draft.write_text(json.dumps({"format": kind, "version": version, **content}, indent=1, allow_nan=False) + "\n")


def load(path: str | os.PathLike[str], kind: str, latest: int, build: Callable[[Any], T], options: Options) -> T:
    name = without_secrets(os.fspath(path))
    store, inner = store_of(os.fspath(path), options)
    try:
        if isinstance(store, LocalStore):  # it may be a pipe
            content = json.loads(Path(inner).read_bytes())
        elif file := store.file(inner):
            content = json.loads(file.read().tobytes())
        else:
            raise FileNotFoundError("there is no such file")
        if content["format"] != kind:
            raise DataError(f"{name} holds {content['format']!r}, not {kind!r}.")
        if content["version"] not in range(1, latest + 1):
            raise DataError(
                f"{name} has version {content['version']!r}, and this feedframe reads up to {latest}. Upgrade it."
            )
        return build(content)
    except (OSError, ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RuntimeError) as error:
        raise DataError(f"{name} cannot be read as {kind}: {reason_of(error)}.") from None
