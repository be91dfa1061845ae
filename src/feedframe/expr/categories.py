"""From values to ids, and from ids to one-hot vectors."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from feedframe import _native
from feedframe.arguments import check_integer
from feedframe.columns import casting
from feedframe.columns.keys import KeyIndex
from feedframe.columns.parts import Parts, spread, text_buffers, to_parts
from feedframe.errors import SchemaError
from feedframe.expr.tree import Kernel, Node, expect
from feedframe.schema import TEXT, ColumnType, Dense, Sparse, constant, depth_of, item_of, kind_of, nested, with_dtype


def bind_hash_bucket(type_: ColumnType, *, n: int, salt: str | None = None) -> tuple[ColumnType, Kernel]:
    item = expect(type_, "iuUS", "text or integers")
    prefix = b"" if salt is None else f"{salt}:".encode()
    prefix_array, is_signed = np.frombuffer(prefix, np.uint8), item.dtype != "uint64"

    def of_text(parts: Parts) -> Parts:
        return parts.holding(_native.hash_buckets(*text_buffers(parts.values), prefix_array, n))

    def of_integers(parts: Parts) -> Parts:
        words = parts.values.astype(np.int64, copy=False).ravel()
        return parts.holding(_native.hash_integers(words, is_signed, prefix, n))

    return with_dtype(type_, "int64"), of_text if item.dtype in TEXT else of_integers


def bind_bucketize(type_: ColumnType, *, edges: np.ndarray, right: bool, exact: bool) -> tuple[ColumnType, Kernel]:
    dtype = expect(type_, "biuf", "numbers").dtype
    if not exact:  # Python's numbers take the column's dtype, as they do in comparisons
        with contextlib.suppress(SchemaError):
            edges = constant(edges.tolist(), dtype)

    def kernel(parts: Parts) -> Parts:
        known = parts.known
        if parts.values.dtype.kind == "f":
            known = ~np.isnan(parts.values) & (True if known is None else known)
        return replace(parts, known=known).holding(np.searchsorted(edges, parts.values, "left" if right else "right"))

    return with_dtype(type_, "int64"), kernel


def _as_keys(wanted: np.ndarray, dtype: str) -> Parts:
    """With a null for one that the dtype cannot hold, such as 2.5 among integers."""
    if dtype in TEXT:
        return to_parts(pa.array(constant(wanted.tolist(), "bytes").reshape(-1), pa.large_binary()), Dense("bytes"))
    if kind_of(dtype) in "iu" and set(map(type, wanted)) == {int}:
        with contextlib.suppress(OverflowError):
            return Parts.of(wanted.astype(dtype))
    values, fits = np.zeros(len(wanted), dtype), np.ones(len(wanted), bool)
    for position, value in enumerate(wanted):
        if isinstance(value, str | bytes) and kind_of(dtype) != "M":
            raise SchemaError(f"{value!r} is text, but the column holds {dtype}.")
        try:
            values[position] = constant(value, dtype)
        except SchemaError:
            if not isinstance(value, int | float) or kind_of(dtype) in "Mm":
                raise
            fits[position] = False
    return Parts.of(values, fits)


def _finder(dtype: str, wanted: np.ndarray) -> Callable[[Parts], np.ndarray]:
    """A function that gives each value's position in `wanted`, or -1. Its table is built once, here."""
    index = KeyIndex([_as_keys(wanted, dtype)])
    return lambda parts: index.find([parts])


def bind_is_in(type_: ColumnType, *, values: np.ndarray) -> tuple[ColumnType, Kernel]:
    find = _finder(item_of(type_).dtype, values)
    return with_dtype(type_, bool), lambda parts: parts.holding(find(parts) >= 0)


def bind_lookup(type_: ColumnType, *, vocabulary: np.ndarray, unknown: int | None) -> tuple[ColumnType, Kernel]:
    find = _finder(item_of(type_).dtype, vocabulary)

    def kernel(parts: Parts) -> Parts:
        ids = find(parts)
        if unknown is None:
            casting.refuse_values(parts, ids < 0, "is not in the vocabulary. To give it an id, pass unknown=.")
        return parts.holding(np.where(ids < 0, unknown or 0, ids))

    return with_dtype(type_, "int64"), kernel


def bind_one_hot(type_: ColumnType, *, n: int, dtype: str) -> tuple[ColumnType, Kernel]:
    item = expect(type_, "biu", "integers")
    if isinstance(type_, Sparse):
        raise SchemaError("a sparse column cannot gain an axis.")

    def kernel(parts: Parts) -> Parts:
        ids = parts.values.astype(np.int64)
        casting.refuse_values(parts, (ids < 0) | (ids >= n), f"is outside 0 to {n - 1}, so it has no one-hot vector.")
        hot = np.zeros((math.prod(parts.shape), n), dtype)
        hot[np.arange(len(hot)), ids.reshape(-1).clip(0, n - 1)] = 1
        shape = (*parts.shape, n)
        return Parts(hot.reshape(shape), shape, spread(parts.known, shape), parts.levels)

    return nested(Dense(dtype, (*item.shape, n)), depth_of(type_)), kernel


def _as_values(values: Iterable[Any], what: str, *, unordered: bool = False) -> np.ndarray:
    values = values.to_pylist() if isinstance(values, pa.Array | pa.ChunkedArray) else values
    if isinstance(values, str | bytes | Node) or not isinstance(values, Iterable):
        raise SchemaError(f"{what} must be a list of values, not {values!r}.")
    items = [item.item() if isinstance(item, np.generic) and item.dtype.kind not in "Mm" else item for item in values]
    if any(item is None for item in items):
        raise SchemaError(f"{what} cannot hold None. To find nulls, use .is_null().")
    if unordered or isinstance(values, set | frozenset):
        items.sort(key=repr)  # a set's order changes from run to run, and would be part of a saved state
    return np.fromiter(items, object, len(items))


class Categories(Node):
    def is_in(self, values: Iterable[Any]) -> Self:
        """Whether the value is one of `values`, which may be empty but cannot hold None. A null gives a null.

        >>> ff.from_arrays({"x": ["de", "jp"]}).select(y=ff.col("x").is_in({"de", "fr"})).collect()
        {'y': array([ True, False])}
        """
        return self._call("is_in", bind_is_in, values=_as_values(values, "values", unordered=True))

    def hash_bucket(self, n: int) -> Self:
        """An id below `n`, equal to TensorFlow's `to_hash_bucket_fast`. A null gives a null.

        It takes text or integers, and an integer hashes as its decimal text.

        >>> ff.from_arrays({"x": ["de", "jp", "de"]}).select(y=ff.col("x").hash_bucket(100)).to_arrow().to_pydict()
        {'y': [44, 97, 44]}
        """
        return self._call("hash_bucket", bind_hash_bucket, n=check_integer("n", n, 1))

    def bucketize(self, edges: Iterable[float], *, right: bool = False) -> Self:
        """The number of the value's bucket, from 0 to len(edges). NaN gives a null.

        `edges` must not fall. Bucket i is [edges[i - 1], edges[i]), or with `right`, (edges[i - 1], edges[i]].

        >>> ff.from_arrays({"x": [5, 18, 70]}).select(y=ff.col("x").bucketize([18, 65])).collect()
        {'y': array([0, 1, 2])}
        """
        array = np.array(_as_values(edges, "edges").tolist())
        if array.ndim != 1 or array.dtype.kind not in "iuf" or np.isnan(array).any() or (array[1:] < array[:-1]).any():
            raise SchemaError("edges must be numbers in rising order.")
        return self._call(
            "bucketize", bind_bucketize, edges=array, right=bool(right), exact=isinstance(edges, np.ndarray)
        )

    def lookup(self, vocabulary: Iterable[Any], *, unknown: int | None = None) -> Self:
        """The value's position in `vocabulary`, a list without repeats. A null gives a null.

        Any other value gets the id `unknown`, or is a DataError without one.

        >>> frame = ff.from_arrays({"x": ["dog", "emu"]})
        >>> frame.select(y=ff.col("x").lookup(["cat", "dog"], unknown=-1)).collect()
        {'y': array([ 1, -1])}
        """
        if isinstance(vocabulary, set | frozenset | dict):
            raise SchemaError("A vocabulary is a list, in which a value's position is its id.")
        words = _as_values(vocabulary, "vocabulary")
        if len(set(words)) < len(words):
            raise SchemaError("A vocabulary cannot hold a value twice.")
        unknown = None if unknown is None else check_integer("unknown", unknown, -(2**63))
        return self._call("lookup", bind_lookup, vocabulary=words, unknown=unknown)

    def one_hot(self, n: int, dtype: DTypeLike = "float32") -> Self:
        """A new last axis of length `n` and type `dtype`, with a 1 at the id. An id outside it is a DataError.

        >>> ff.from_arrays({"x": [2, 0, None]}).select(y=ff.col("x").one_hot(3))
        y
        float32[3]
        [0.0, 0.0, 1.0]
        [1.0, 0.0, 0.0]
        null
        """
        dtype = expect(Dense(dtype), "biuf", "a numeric dtype").dtype
        return self._call("one_hot", bind_one_hot, n=check_integer("n", n, 1, 2**31 - 1), dtype=dtype)
