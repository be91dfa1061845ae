"""JAX."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from feedframe.columns.ragged import RaggedArray
from feedframe.errors import DataError
from feedframe.extras import require
from feedframe.outputs.nests import is_sparse, map_leaves


@cache
def _register_ragged_array() -> None:
    """As a pytree, it can be an argument of a jitted function."""

    def unflatten(_: None, children: tuple[Any, Any, Any]) -> RaggedArray:
        array = RaggedArray.__new__(RaggedArray)
        array.values, array.offsets, array.valid = children
        return array

    require("jax").tree_util.register_pytree_node(
        RaggedArray, lambda a: ((a.values, a.offsets, a.valid), None), unflatten
    )


class Converter:
    def __init__(self) -> None:
        _register_ragged_array()

    def __call__(self, batch: Any) -> Any:
        return map_leaves(_convert, batch)


def _array(array: np.ndarray, name: str) -> Any:
    import jax

    dtype = jax.dtypes.canonicalize_dtype(array.dtype)
    if dtype != array.dtype:
        with np.errstate(over="ignore"):
            narrow = array.astype(dtype)
        changed = (narrow != array) & (array == array)
        if changed.any():
            raise DataError(
                f"Column {name!r} holds {array[changed][0]}, which would change as JAX's {dtype}. Cast it "
                f"(ff.col({name!r}).cast({dtype.name!r}) rounds floats), or turn on jax_enable_x64."
            )
        array = narrow
    return jax.device_put(array)


def _convert(leaf: Any, name: str) -> Any:
    import jax

    if isinstance(leaf, np.ndarray):
        return _array(leaf, name) if leaf.dtype.kind in "biufc" else leaf
    if isinstance(leaf, RaggedArray):
        items: Any = leaf
        while isinstance(items, RaggedArray):
            items = items.values
        return jax.tree.map(lambda array: _array(array, name), leaf) if items.dtype.kind in "biufc" else leaf
    if is_sparse(leaf):
        from jax.experimental.sparse import BCSR

        matrix = leaf.tocsr()
        arrays = tuple(_array(array, name) for array in (matrix.data, matrix.indices, matrix.indptr))
        return BCSR(arrays, shape=matrix.shape)
    return leaf
