"""The expression functions that undo TFDS's encodings."""

from __future__ import annotations

import math
import zlib
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from feedframe import limits
from feedframe.columns import casting
from feedframe.columns.parts import Level, Parts, offsets_of, text_array
from feedframe.errors import BadRows, reason_of
from feedframe.expr import tensors
from feedframe.expr.images.many import each_image, join_images
from feedframe.expr.images.single import open_image
from feedframe.expr.tree import Kernel, inflates
from feedframe.extras import require
from feedframe.schema import ColumnType, Dense, item_of, nested, with_dtype


def bind_nest(values: ColumnType, *lengths: ColumnType) -> tuple[ColumnType, Kernel]:
    """A flat list and the lengths of each level of lists within it, outermost first."""

    def kernel(flat: Parts, *counts: Parts) -> Parts:
        if (stored := flat.levels[0].valid) is not None and not stored.all():
            raise BadRows.at(
                np.flatnonzero(~stored),
                "TFDS did not store the lengths of its lists. Use read_tfrecord for its values.",
            )
        levels = [counts[0].levels[0]]
        for outer, inner in zip(counts, (*counts[1:], flat)):
            casting.refuse_values(
                outer, (outer.values < 0) | (outer.values > inner.shape[0]), "is not the length of a list."
            )
            offsets = offsets_of(outer.values)
            wrong = np.diff(offsets[outer.levels[0].offsets]) != np.diff(inner.levels[0].offsets)
            if wrong.any():
                raise BadRows.at(np.flatnonzero(wrong), "the lengths of its lists do not add up to its values.")
            levels.append(Level(offsets))
        return replace(flat, levels=levels)

    return nested(item_of(values), 1 + len(lengths)), kernel


def bind_unsigned(type_: ColumnType) -> tuple[ColumnType, Kernel]:
    return with_dtype(type_, "uint64"), lambda parts: parts.holding(parts.values.view(np.uint64))


def bind_bfloat16(type_: ColumnType) -> tuple[ColumnType, Kernel]:
    """From its bits, which are the upper half of a float32."""
    return with_dtype(type_, "float32"), lambda bits: bits.holding((bits.values.astype(np.uint32) << 16).view("f4"))


@inflates
def bind_inflate(type_: ColumnType) -> tuple[ColumnType, Kernel]:
    def kernel(strings: Parts) -> Parts:
        results, problems = [], {}
        for number, data in enumerate(strings.values.to_pylist()):
            inflater = zlib.decompressobj()
            try:
                results.append(data and inflater.decompress(data, limits.RECORD_BYTES.value))
                if data and not inflater.eof:
                    problems[number] = (
                        f"its zlib data is cut short, or inflates to a size {limits.RECORD_BYTES.refusal}"
                    )
            except zlib.error as error:
                problems[number] = f"its zlib data is damaged: {reason_of(error)}."
        tensors.refuse_strings(strings, problems)
        offsets = offsets_of([len(result or b"") for result in results])
        return strings.holding(text_array(np.frombuffer(bytearray().join(filter(None, results)), np.uint8), offsets))

    return type_, kernel


def bind_shaped(type_: ColumnType, _: ColumnType, *, dtype: str, shape: tensors.Shape) -> tuple[ColumnType, Kernel]:
    """Raw bytes, and beside them their shape."""

    def kernel(strings: Parts, sizes: Parts) -> Parts:
        values, counts = tensors.raw_values(strings, dtype)
        given = sizes.values
        if len(given) != len(counts):
            raise BadRows.at([0], "there are not as many shapes as tensors in the rows from here on.", skippable=False)
        wrong = (
            (given < 0).any(axis=1)
            | (given.astype(float).prod(axis=1) != counts)
            | (given.clip(1).astype(float).prod(axis=1) > 2**31)
        )
        tensors.refuse_strings(
            strings, {i: f"{counts[i]} values do not make the shape {given[i]}." for i in np.flatnonzero(wrong)}
        )
        return tensors.as_tensors(strings, values, given, shape)

    return tensors.tensor_type(type_, dtype, shape), kernel


def _eight_bits(image: Any, mode: str | None) -> np.ndarray:
    """As TensorFlow's decoders change the channels."""
    if image.format == "JPEG" and mode == "L":
        image.draft("L", None)
    if image.mode == "P" or ("transparency" in image.info and mode in ("LA", "RGBA")):
        image = image.convert("RGBA" if "transparency" in image.info else "RGB")
    mode = mode or {"1": "L", "CMYK": "RGB"}.get(image.mode, image.mode)
    if mode in ("L", "LA") and image.mode in ("RGB", "RGBA"):  # libpng rounds down, where Pillow rounds
        rgba = np.asarray(image.convert("RGBA"))
        grey = rgba[..., :3] @ np.array([9797, 19234, 3737]) >> 15
        return np.dstack([grey.astype(np.uint8), rgba[..., 3]][: len(mode)])
    return np.atleast_3d(image.convert(mode))


@inflates
def bind_image(type_: ColumnType, *, dtype: str, shape: tensors.Shape) -> tuple[ColumnType, Kernel]:
    """As TFDS decodes: as stored, with no resizing or turning. A float32 image is its bytes, saved as RGBA."""
    require("PIL", "images")
    mode = "RGBA" if dtype == "float32" else {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}.get(shape[-1])

    def pixels(_: int, data: bytes) -> np.ndarray:
        image = open_image(data)
        if image.mode.startswith("I"):
            grey = np.asarray(image, np.uint16)
            alpha = np.where(grey == image.info.get("transparency", -1), np.uint16(0), np.uint16(0xFFFF))
            wide = np.dstack([alpha if band == "A" else grey for band in mode or "L"])
            return wide if dtype == "uint16" else (wide >> 8).astype(np.uint8)
        if dtype != "uint16":
            return _eight_bits(image, mode).view(dtype)
        if image.format != "PNG" or data[24] == 16:  # the byte is a PNG's depth. Pillow would keep 8 of the bits
            raise ValueError("a uint16 image must be a PNG that is grey or of 8 bits. Pass decode_images=False")
        return _eight_bits(image, mode) * np.uint16(257)

    def kernel(strings: Parts) -> Parts:
        return join_images(strings, each_image(strings, pixels), dtype, shape)

    return tensors.tensor_type(type_, dtype, shape), kernel


def bind_open_shape(type_: ColumnType, *, shape: tensors.Shape) -> tuple[ColumnType, Kernel]:
    """A flat list in a shape whose one unknown size is not its first."""
    depth, step = tensors.list_depth(shape), abs(math.prod(shape))

    def kernel(parts: Parts) -> Parts:
        counts = np.diff(casting.regroup(parts, (step,), as_list=True).levels[0].offsets)
        rows = Parts(None, counts.shape, parts.levels[0].valid)
        return tensors.as_tensors(rows, parts.values, np.where(np.array(shape) < 0, counts[:, None], shape), shape)

    return nested(Dense(item_of(type_).dtype, shape[depth:]), depth), kernel


def bind_names(type_: ColumnType, *, names: np.ndarray) -> tuple[ColumnType, Kernel]:
    text = pa.array(names, pa.large_string())

    def kernel(ids: Parts) -> Parts:
        casting.refuse_values(ids, (ids.values < -1) | (ids.values >= len(text)), "is not the id of a class.")
        known = (ids.values >= 0) & (True if ids.known is None else ids.known)  # -1 marks a row with no label
        return replace(ids, known=known).holding(text.take(ids.values.reshape(-1).clip(0, len(text) - 1)))

    return with_dtype(type_, "str"), kernel
