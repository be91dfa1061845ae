"""Importing packages that feedframe does not require."""

from __future__ import annotations

import importlib
from typing import Any

from feedframe.errors import FeedframeError


class MissingPackage(FeedframeError, ImportError):
    pass


def require(module: str, extra: str | None = None) -> Any:
    """The module, or an error with the command that installs it."""
    package = module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        target = f'".[{extra}]", in a clone of feedframe' if extra else package
        raise MissingPackage(f"This needs {package}, which is not installed. Run: pip install {target}") from error
