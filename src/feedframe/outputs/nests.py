"""Walking a batch, which after `map` may be any nest of mappings, tuples and lists."""

from __future__ import annotations

import contextlib
import copy
import sys
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

import numpy as np

from feedframe.columns.ragged import RaggedArray

_OBJECT_BYTES = 64  # of a Python string or an array, besides its content


def map_leaves(convert: Callable[[Any, str], Any], batch: Any, name: str = "") -> Any:
    """convert(leaf, the nearest key) for each leaf."""
    if isinstance(batch, Mapping):
        if not isinstance(batch, dict) and not _holds_arrays(batch):
            return batch
        values = {key: map_leaves(convert, value, key) for key, value in batch.items()}
        return values if isinstance(batch, dict) else _same_kind(batch, values)
    if isinstance(batch, tuple | list):
        items = [map_leaves(convert, item, name) for item in batch]
        return type(batch)(*items) if hasattr(batch, "_fields") else type(batch)(items)
    return convert(batch, name)


def _holds_arrays(batch: Any) -> bool:
    if isinstance(batch, Mapping | tuple | list):
        return any(map(_holds_arrays, batch.values() if isinstance(batch, Mapping) else batch))
    return not isinstance(batch, str | bytes | int | float | None)


def _same_kind(mapping: Any, values: dict[Any, Any]) -> Any:
    """It may have methods of its own, as a tokenizer's result does."""
    if isinstance(mapping, MutableMapping):
        other = copy.copy(mapping)
        other.update(values)
        return other
    with contextlib.suppress(TypeError):
        return type(mapping)(values)
    return values


def bytes_in(batch: Any) -> int:
    """About the memory that its arrays and tensors hold. Other objects count as the little that Python knows of."""
    if isinstance(batch, np.ndarray):
        return batch.nbytes + _OBJECT_BYTES * batch.size if batch.dtype == object else batch.nbytes
    if isinstance(batch, Mapping | tuple | list) and not hasattr(batch, "nbytes"):
        items = batch.values() if isinstance(batch, Mapping) else batch
        return sum(map(bytes_in, items)) + _OBJECT_BYTES * len(batch)
    if isinstance(batch, RaggedArray):
        return bytes_in(batch.values) + batch.offsets.nbytes
    if is_sparse(batch):
        return batch.nnz * (batch.dtype.itemsize + 8)
    with contextlib.suppress(Exception):  # a sparse or nested tensor does not say
        return int(batch.nbytes)
    return sys.getsizeof(batch)


def is_sparse(leaf: Any) -> bool:
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(leaf)
