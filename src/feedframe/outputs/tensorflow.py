"""TensorFlow."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np

from feedframe.columns.ragged import RaggedArray
from feedframe.errors import DataError, SchemaError
from feedframe.extras import require
from feedframe.outputs.nests import is_sparse, map_leaves
from feedframe.schema import Schema, Sparse, depth_of, item_of


def _dtype(dtype: Any) -> Any:
    """Dates and durations become counts of their unit."""
    tf, dtype = require("tensorflow"), np.dtype(dtype)
    return tf.string if dtype.kind in "OUS" else tf.int64 if dtype.kind in "Mm" else tf.as_dtype(dtype)


def signature_of_schema(schema: Schema, pad: Mapping[str, Any], last: str) -> Any:
    tf, specs = require("tensorflow"), {}
    for name, type_ in schema.items():
        item, depth = item_of(type_), depth_of(type_)
        shape, dtype = (*[None] * (depth + 1), *item.shape), _dtype(item.dtype)
        if isinstance(type_, Sparse):
            specs[name] = tf.SparseTensorSpec((None, type_.size), dtype)
        elif depth and name not in pad:
            specs[name] = tf.RaggedTensorSpec(shape, dtype, depth)
        else:
            specs[name] = tf.TensorSpec(shape, dtype)
        if name in pad:
            specs[f"{name}_length"] = tf.TensorSpec([None], tf.int64)
    return specs | ({"valid": tf.TensorSpec([None], tf.bool)} if last == "fill" else {})


def signature_of_batches(batches: Iterable[Any], *, padded: int) -> Any:
    """From the first few. An axis that varies among them is left open, as are the first and `padded` more."""
    tf = require("tensorflow")

    def spec(*leaves: Any) -> Any:
        specs = [tf.type_spec_from_value(leaf) for leaf in leaves]
        shapes = zip(*(spec.shape for spec in specs))
        shape = [sizes[0] if axis > padded and len(set(sizes)) == 1 else None for axis, sizes in enumerate(shapes)]
        if isinstance(specs[0], tf.RaggedTensorSpec):
            return tf.RaggedTensorSpec(shape, specs[0].dtype, specs[0].ragged_rank)
        if isinstance(specs[0], tf.SparseTensorSpec):
            return tf.SparseTensorSpec((None, *specs[0].shape[1:]), specs[0].dtype)
        return tf.TensorSpec(shape, specs[0].dtype)

    samples = [tf.nest.map_structure(_tensor, _converted(batch)) for batch in islice(batches, 4)]
    if not samples:
        raise SchemaError("There is no batch from which to learn what the mapped function returns.")
    return tf.nest.map_structure(spec, *samples)


def _tensor(leaf: Any) -> Any:
    import tensorflow as tf

    if isinstance(leaf, np.ndarray):
        return tf.constant(leaf, _dtype(leaf.dtype))
    return leaf if tf.is_tensor(leaf) else tf.constant(leaf)


def _convert(leaf: Any, name: str) -> Any:
    import tensorflow as tf

    if isinstance(leaf, RaggedArray):
        return tf.RaggedTensor.from_row_splits(_tensor(_convert(leaf.values, name)), leaf.offsets, validate=False)
    if is_sparse(leaf):
        matrix = leaf.tocoo()
        return tf.SparseTensor(np.stack([matrix.row, matrix.col], axis=1, dtype=np.int64), matrix.data, matrix.shape)
    if isinstance(leaf, np.ndarray) and leaf.dtype.kind in "OMm":
        if (np.equal(leaf, None) if leaf.dtype == object else np.isnat(leaf)).any():  # type: ignore[call-overload]
            raise DataError(f"Column {name!r} has a missing value, which TensorFlow cannot hold. Use fill_null.")
        return leaf if leaf.dtype == object else leaf.view(np.int64)
    return leaf


def _converted(batch: Any) -> Any:
    def as_tuples(item: Any) -> Any:  # tf.data takes a list for a tensor
        if isinstance(item, Mapping):
            return {key: as_tuples(value) for key, value in item.items()}
        return tuple(map(as_tuples, item)) if type(item) in (list, tuple) else item

    return as_tuples(map_leaves(_convert, batch))


def dataset(
    loader: Iterable[Any] | Callable[[Any], Iterable[Any]], signature: Any, length: int | None, *, sharded: bool = False
) -> Any:
    """`loader` may be a function from the dataset to one pass. `length` is -1 for endless, and None for unknown."""
    tf = require("tensorflow")

    dtypes = [spec.dtype for spec in tf.nest.flatten(signature)]

    def batches() -> Iterator[Any]:
        for batch in map(_converted, loader(itself()) if callable(loader) else loader):
            for leaf, dtype in zip(tf.nest.flatten(batch), dtypes):  # tf.data would cast it without a word
                if (found := _dtype(leaf.dtype) if isinstance(leaf, np.ndarray) else _tensor(leaf).dtype) != dtype:
                    raise DataError(f"The mapped function returned {found.name} where it first returned {dtype.name}.")
            yield batch

    data = tf.data.Dataset.from_generator(batches, output_signature=signature)
    itself = weakref.ref(data)
    options = tf.data.Options()
    options.experimental_warm_start = False  # Keras makes iterators that it never reads, and each would run a loop
    if sharded:
        options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    data = data.with_options(options)
    return data if length is None else data.apply(tf.data.experimental.assert_cardinality(length))
