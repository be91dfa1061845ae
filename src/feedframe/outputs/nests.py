"""Walking a batch, which after `map` may be any nest of dicts, tuples and lists."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any


def map_leaves(convert: Callable[[Any, str], Any], batch: Any, name: str = "") -> Any:
    """convert(leaf, the nearest key) for each leaf."""
    if isinstance(batch, dict):
        return {key: map_leaves(convert, value, key) for key, value in batch.items()}
    if isinstance(batch, tuple | list):
        items = [map_leaves(convert, item, name) for item in batch]
        return type(batch)(*items) if hasattr(batch, "_fields") else type(batch)(items)
    return convert(batch, name)


def is_sparse(leaf: Any) -> bool:
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(leaf)
