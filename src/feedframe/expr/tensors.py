"""Tensors that are stored as bytes."""

from __future__ import annotations

import math
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from feedframe import _native, limits
from feedframe.columns import casting
from feedframe.columns.decoded import parts_of
from feedframe.columns.parts import Level, Parts, offsets_of, text_buffers
from feedframe.errors import BadRows, Fault, SchemaError
from feedframe.expr.shapes import OpenShape, as_open_shape
from feedframe.expr.times import bind_cast_to_unit
from feedframe.expr.tree import Kernel, Node, expect, learns_from_rows
from feedframe.schema import TEXT, ColumnType, Dense, depth_of, dtype_name, item_of, kind_of, nested, other_unit

Shape = tuple[int, ...]  # -1 where the size varies

# TensorFlow's number for the dtype, the TensorProto field for its values, and the bytes of one there (0: a varint).
_TENSOR_TYPES = {
    "float32": (1, 5, 4), "float64": (2, 6, 8), "int32": (3, 7, 0), "uint8": (4, 7, 0), "int16": (5, 7, 0),
    "int8": (6, 7, 0), "bytes": (7, 8, 0), "complex64": (8, 9, 4), "int64": (9, 10, 0), "bool": (10, 11, 0),
    "uint16": (17, 7, 0), "complex128": (18, 12, 8), "float16": (19, 13, 0), "uint32": (22, 16, 0),
    "uint64": (23, 17, 0),
}  # fmt: skip


def list_depth(shape: Shape) -> int:
    """The axes up to the last that varies become lists."""
    return max((axis + 1 for axis, size in enumerate(shape) if size < 0), default=0)


def tensor_type(encoded: ColumnType, dtype: str, shape: Shape) -> ColumnType:
    """The type of a column of bytes once each string in it is a tensor."""
    if expect(encoded, "S", "bytes").shape:
        raise SchemaError(f"this needs one string in each row, or a list of them, not {encoded}.")
    depth = list_depth(shape)
    return nested(Dense(dtype, shape[depth:]), depth_of(encoded) + depth)


def outer_shape(type_: ColumnType) -> Shape:
    """A row's lists, and then the axes of their items."""
    return (-1,) * depth_of(type_) + item_of(type_).shape


def as_lists(parts: Parts, keep: int = 0) -> Parts:
    """The items' axes, but for the last `keep`, as further levels of lists."""
    sizes, levels = parts.shape[: len(parts.shape) - keep], list(parts.levels)
    for axis in range(1, len(sizes)):
        levels.append(Level(np.arange(math.prod(sizes[:axis]) + 1) * sizes[axis]))
    return casting.reshaped(parts, (math.prod(sizes), *parts.shape[len(sizes) :]), levels)


def for_each_string(encoded: ColumnType, dtype: str, shape: Shape, kernel: Kernel) -> tuple[ColumnType, Kernel]:
    """Lets a kernel that makes a tensor of each string take tensors of strings too, which it sees as lists.

    Their axes come back as axes, unless the results vary in size.
    """
    axes, depth = expect(encoded, "S", "bytes").shape, depth_of(encoded)
    if not axes:
        return tensor_type(encoded, dtype, shape), kernel

    def over_tensors(strings: Parts, *others: Any) -> Parts:
        parts = kernel(as_lists(strings), *others)
        if -1 in shape:
            return parts
        levels = parts.levels[:depth]
        return casting.reshaped(
            parts, (int(levels[-1].offsets[-1]) if depth else strings.shape[0], *axes, *shape), levels
        )

    if -1 in shape:
        return tensor_type(nested(Dense("bytes"), depth + len(axes)), dtype, shape), over_tensors
    return nested(Dense(dtype, (*axes, *shape)), depth), over_tensors


def refuse_strings(strings: Parts, problems: dict[Any, str]) -> None:
    """`problems` are by the number of the string."""
    if problems:
        rows = strings.rows_of_items(np.array(list(problems)))
        raise BadRows(Fault(row, text) for row, text in dict(zip(rows.tolist(), problems.values())).items())


def as_tensors(strings: Parts, values: Any, sizes: np.ndarray, shape: Shape) -> Parts:
    """Flat `values` as a tensor for each of the strings. `sizes` is (strings, rank), and ignored for null ones."""
    known = np.ones(len(sizes), bool) if strings.known is None else strings.known
    wrong = np.flatnonzero(known & ((sizes != shape) & (np.array(shape) >= 0)).any(axis=1))
    remedy = "Pass shape=, with -1 for each size that varies."
    refuse_strings(strings, {i: f"the shape is {tuple(sizes[i].tolist())}, not {shape}. {remedy}" for i in wrong})
    flat, depth = Parts(values, (len(values),)), list_depth(shape)
    if not depth:
        flat.levels = [*strings.levels, Level(offsets_of(known * int(np.prod(shape))), strings.known)]
        return casting.regroup(flat, shape, as_list=False)
    levels, lists = list(strings.levels), np.ones(len(sizes), np.int64)
    for axis in range(depth):
        lengths = sizes[:, axis] * known
        levels.append(Level(offsets_of(np.repeat(lengths, lists)), None if axis else strings.known))
        lists = lists * lengths
    return casting.reshaped(flat, (int(lists.sum()), *shape[depth:]), levels)


def raw_values(strings: Parts, dtype: str) -> tuple[np.ndarray, np.ndarray]:
    """The numbers that the strings' bytes are, and how many each string has."""
    data, offsets = text_buffers(strings.values)
    lengths, size = np.diff(offsets), np.dtype(dtype).itemsize
    odd = np.flatnonzero(lengths % size)
    refuse_strings(strings, {i: f"{lengths[i]} bytes are no whole number of {dtype} values." for i in odd})
    data = data[offsets[0] : offsets[-1]]
    if strings.known is not None and lengths[~strings.known].any():
        data, lengths = data[np.repeat(strings.known, lengths)], lengths * strings.known
    return data != 0 if dtype == "bool" else np.require(data.view(dtype), requirements="A"), lengths // size


def bind_decode_raw(type_: ColumnType, *, dtype: str, shape: Shape) -> tuple[ColumnType, Kernel]:
    if dtype in TEXT or shape.count(-1) > 1 or 0 in shape:
        raise SchemaError("raw bytes give numbers, in a shape with at most one -1 and no 0.")
    step = abs(int(np.prod(shape)))

    def kernel(strings: Parts) -> Parts:
        values, counts = raw_values(strings, dtype)
        bad = counts % step != 0 if -1 in shape else counts != step
        wrong = np.flatnonzero(bad if strings.known is None else bad & strings.known)
        refuse_strings(strings, {i: f"{counts[i]} {dtype} values do not make the shape {shape}." for i in wrong})
        return as_tensors(strings, values, np.where(np.array(shape) < 0, counts[:, None] // step, shape), shape)

    return tensor_type(type_, dtype, shape), kernel


def _parse_tensors(strings: Parts, dtype: str) -> tuple[Any, np.ndarray, np.ndarray]:
    """The values and the sizes of all the tensors, both flat, and the rank of each."""
    stored = "bytes" if dtype in TEXT else dtype
    code, field, word_bytes = _TENSOR_TYPES[stored]
    native_type = (code, 0 if dtype in TEXT else np.dtype(dtype).itemsize, field, word_bytes)
    valid = np.ascontiguousarray(() if strings.known is None else strings.known, np.uint8)
    columns, faults = _native.decode_tensors(
        *text_buffers(strings.values), valid, native_type, limits.RECORD_BYTES.value
    )
    names = {str(code): name for name, (code, _, _) in _TENSOR_TYPES.items()}
    problems = {
        "dtype": lambda found: f"the tensor's dtype is {names.get(found, f'number {found}')}, not {dtype}.",
        "size": lambda _: f"the tensor's size is {limits.RECORD_BYTES.refusal}",
        "malformed": lambda why: f"the bytes are not a serialized tensor: {why}.",
    }
    refuse_strings(strings, {item: problems[kind](detail.decode()) for item, _, kind, detail in faults})
    values, sizes = parts_of(columns[0], "uint8" if dtype == "bool" else stored).values, parts_of(columns[1], "int64")
    return values != 0 if dtype == "bool" else values, sizes.values, np.diff(sizes.levels[0].offsets)


def _sizes(strings: Parts, all_sizes: np.ndarray, ranks: np.ndarray, rank: int) -> np.ndarray:
    known = np.ones(len(ranks), bool) if strings.known is None else strings.known
    refuse_strings(
        strings, {i: f"the tensor has {ranks[i]} axes, not {rank}." for i in np.flatnonzero(known & (ranks != rank))}
    )
    sizes = np.zeros((len(ranks), rank), np.int64)
    sizes[known] = all_sizes.reshape(int(known.sum()), rank)
    return sizes


def _learn_shape(strings: Parts, *, dtype: str) -> Shape:
    if isinstance(strings.values, np.ndarray):
        raise SchemaError("parse_tensor needs bytes.")
    _, all_sizes, ranks = _parse_tensors(strings, dtype)
    sizes = _sizes(strings, all_sizes, ranks, int(ranks.max(initial=0)))
    seen = [set(axis.tolist()) for axis in (sizes if strings.known is None else sizes[strings.known]).T]
    return tuple(axis.pop() if len(axis) == 1 else -1 for axis in seen)


@learns_from_rows("shape", _learn_shape)
def bind_parse_tensor(type_: ColumnType, *, dtype: str, shape: Shape) -> tuple[ColumnType, Kernel]:
    def kernel(strings: Parts) -> Parts:
        values, all_sizes, ranks = _parse_tensors(strings, dtype)
        tensors = as_tensors(strings, values, _sizes(strings, all_sizes, ranks, len(shape)), shape)
        return casting.cast(tensors, "bytes", "str") if dtype == "str" else tensors

    return tensor_type(type_, dtype, shape), kernel


class Tensors(Node):
    def decode_raw(self, dtype: DTypeLike, shape: OpenShape = -1) -> Self:
        """Bytes as little-endian numbers of `dtype`, in `shape`. With a size of -1 the result is ragged.

        Bytes that do not fill the shape exactly are a DataError. A null gives a null.

        >>> frame = ff.from_arrays({"x": [np.array([1, 2], "<i2").tobytes(), b""]})
        >>> frame.select(y=ff.col("x").decode_raw("int16"))
        y
        list[int16]
        [1, 2]
        []
        """
        if unit := other_unit(dtype):
            return self.decode_raw("int64", shape)._call("cast", bind_cast_to_unit, dtype=dtype_name(dtype), unit=unit)
        return self._call("decode_raw", bind_decode_raw, dtype=dtype_name(dtype), shape=as_open_shape(shape))

    def parse_tensor(self, dtype: DTypeLike, shape: OpenShape = None) -> Self:
        """What `tf.io.serialize_tensor` wrote. A tensor of another `dtype` or `shape` is a DataError.

        `shape` has -1 where a size varies. Without it, the first 256 rows decide it.

        >>> import tensorflow as tf
        >>> frame = ff.from_arrays({"x": [tf.io.serialize_tensor([1.0, 2.0]).numpy()]})
        >>> frame.select(y=ff.col("x").parse_tensor("float32"))
        y
        float32[2]
        [1.0, 2.0]
        """
        if kind_of(dtype := dtype_name(dtype)) in "Mm":
            raise SchemaError(f"A serialized tensor cannot hold {dtype}.")
        return self._call(
            "parse_tensor", bind_parse_tensor, dtype=dtype, shape=None if shape is None else as_open_shape(shape)
        )
