"""JAX."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from functools import cache, partial
from typing import Any

import numpy as np

from feedframe.columns.ragged import RaggedArray
from feedframe.errors import DataError, SchemaError, reason_of
from feedframe.extras import require
from feedframe.outputs.converter import Converter, Feeding, OnCaller, rest_on_caller
from feedframe.outputs.nests import bytes_in, is_sparse, map_leaves
from feedframe.schema import Dense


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


class ToArrays(Converter):
    def __init__(self, sharding: Any) -> None:
        _register_ragged_array()
        if not isinstance(sharding, require("jax").sharding.Sharding | None):
            raise SchemaError(f'sharding is a Sharding, such as NamedSharding(mesh, P("data")), not {sharding!r}.')
        self._sharding = sharding

    def for_loop(self, feeding: Feeding) -> Callable[[Any], Any]:
        import jax

        _register_ragged_array()
        device, wide, _ = callers = _thread_settings()
        spread = None if self._sharding is None else _Spreader(self._sharding, feeding)

        def convert(batch: Any) -> Any:
            own = _thread_settings()
            with jax.default_device(device), nullcontext() if own[1] == wide else jax.enable_x64(wide):
                batch = spread(batch) if spread else map_leaves(_convert, batch)
            return batch if own == callers else rest_on_caller(batch)

        return convert


def _thread_settings() -> tuple[Any, bool, Any]:
    """JAX's contexts hold only on the thread that entered them."""
    import jax

    mesh = getattr(jax.sharding, "get_abstract_mesh", lambda: None)()
    return jax.config.jax_default_device, jax.config.jax_enable_x64, mesh


def _narrowed(array: np.ndarray, name: str) -> np.ndarray:
    import jax

    dtype = jax.dtypes.canonicalize_dtype(array.dtype)
    if dtype == array.dtype:
        return array
    with np.errstate(over="ignore"):
        narrow = array.astype(dtype)
    if (changed := (narrow != array) & (array == array)).any():
        raise DataError(
            f"Column {name!r} holds {array[changed][0]}, which would change as JAX's {dtype}. Cast it "
            f"(ff.col({name!r}).cast({dtype.name!r}) rounds floats), or turn on jax_enable_x64."
        )
    return narrow


def _convert(leaf: Any, name: str) -> Any:
    import jax

    def put(array: np.ndarray) -> Any:
        return jax.device_put(_narrowed(array, name))

    if isinstance(leaf, np.ndarray):
        return put(leaf) if leaf.dtype.kind in "biufc" else leaf
    if isinstance(leaf, RaggedArray):
        items: Any = leaf
        while isinstance(items, RaggedArray):
            items = items.values
        return jax.tree.map(put, leaf) if items.dtype.kind in "biufc" else leaf
    if is_sparse(leaf):
        from jax.experimental.sparse import BCSR

        matrix = leaf.tocsr()
        return BCSR(tuple(map(put, (matrix.data, matrix.indices, matrix.indptr))), shape=matrix.shape)
    return leaf


def _shard_for(sharding: Any) -> tuple[int, int]:
    """Processes that hold the same rows are one rank. Ranks are numbered in the order of their first processes."""
    import jax

    shape = (len(sharding.device_set),) * max(1, len(getattr(sharding, "spec", ())))
    rows: dict[int, frozenset[int]] = {}
    for device, index in sharding.devices_indices_map(shape).items():
        rows[device.process_index] = rows.get(device.process_index, frozenset()).union(range(shape[0])[index[0]])
    ranks = list(dict.fromkeys(rows[process] for process in sorted(rows)))
    if {len(held) * len(ranks) for held in ranks} != {shape[0]} or jax.process_index() not in rows:
        raise SchemaError(
            "The sharding must give every process an equal part of the rows: its own, or another's whole."
        )
    return ranks.index(rows[jax.process_index()]), len(ranks)


def _not_fixed(name: str, found: str) -> str:
    remedy = f"Give it one, as with ff.col({name!r}).pad(length) or .to_dense(), or drop it."
    return f"With a sharding, every process needs one fixed shape, but column {name!r} {found}. {remedy}"


class _Spreader:
    """Makes global arrays of each process's rows. It needs no communication, so any thread may call it."""

    def __init__(self, sharding: Any, feeding: Feeding) -> None:
        import jax

        needed = _shard_for(sharding)
        private = sharding.is_fully_addressable and jax.process_count() > 1  # no other process has a part in it
        if feeding.shard != needed and not private:
            raise SchemaError(
                f"This sharding needs shard={needed} in this process, and the loader has {feeding.shard}. Processes "
                "that hold the same rows must have the same shard, and others must not."
            )
        for name, type_ in (feeding.schema or {}).items():
            if not isinstance(type_, Dense):
                raise SchemaError(_not_fixed(name, f"is {type_}"))
        if feeding.may_be_short():
            raise SchemaError('With a sharding, every batch must be full, and some would not be. Pass last="fill".')
        self._sharding, self._ranks = sharding, needed[1]
        self._shapes: dict[int, tuple[int, ...]] = {}  # by the leaf's place in the batch

    def __call__(self, batch: Any) -> Any:
        shapes: list[tuple[str, tuple[int, ...]]] = []
        batch = map_leaves(partial(self._spread, shapes), batch)
        # Also for a later map: every process must start its computations on global arrays in the same order.
        return OnCaller(partial(self._checked, batch, shapes), bytes_in(batch) // self._ranks)

    def _checked(self, batch: Any, shapes: list[tuple[str, tuple[int, ...]]]) -> Any:
        """Batches come here in order, so the one that differs from the first is the one that raises."""
        for place, (name, shape) in enumerate(shapes):
            if (first := self._shapes.setdefault(place, shape)) != shape:
                raise SchemaError(_not_fixed(name, f"has both {first} and {shape}"))
        return batch

    def _spread(self, shapes: list[tuple[str, tuple[int, ...]]], leaf: Any, name: str) -> Any:
        import jax

        if isinstance(leaf, RaggedArray) or is_sparse(leaf):
            raise SchemaError(_not_fixed(name, "is ragged or sparse"))
        leaf = np.asarray(leaf) if isinstance(leaf, jax.Array) else leaf
        if not isinstance(leaf, np.ndarray) or leaf.dtype.kind not in "biufc":
            return leaf
        shapes.append((name, leaf.shape))
        array = _narrowed(leaf, name)
        try:
            shape = (len(array) * self._ranks, *array.shape[1:])
            return jax.make_array_from_process_local_data(self._sharding, array, shape)
        except (ValueError, TypeError) as error:
            raise SchemaError(
                f"Column {name!r}, of {array.shape}, does not fit the sharding: {reason_of(error)}."
            ) from None
