"""From the tree in features.json to the keys of the Example, and the columns made of them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from feedframe import limits
from feedframe.errors import DataError
from feedframe.expr import Expr, col
from feedframe.formats.tfds import kernels
from feedframe.formats.tfrecord.payloads import Feature
from feedframe.schema import Dense, Ragged, dtype_name, nested


class Leaf(NamedTuple):
    """A feature that holds values, within `depth` sequences."""

    name: str
    kind: str
    content: Mapping[str, Any]
    depth: int

    @property
    def shape(self) -> tuple[int, ...]:
        shape = self.content.get("shape") or ()
        sizes = shape.get("dimensions", ()) if isinstance(shape, Mapping) else shape
        return tuple(-1 if size is None else int(size) for size in sizes)

    @property
    def dtype(self) -> str:
        said = str(self.content.get("dtype", "uint8" if self.kind == "image" else "int64"))
        return "bytes" if said in ("string", "object") else dtype_name("float32" if said == "bfloat16" else said)


def leaves(node: Mapping[str, Any], path: tuple[str, ...] = (), depth: int = 0) -> Iterator[Leaf]:
    if len(path) + depth > limits.NESTING.value:
        raise DataError(f"The nesting of feature {path[:1]} is {limits.NESTING.refusal}")
    if "type" in node:  # the older form
        class_name, content = node["type"].rpartition(".")[2], node["content"]
        kind = {"Dataset": "sequence", "BBoxFeature": "boundingBox", "Scalar": "tensor"}.get(
            class_name, class_name[:1].lower() + class_name[1:]
        )
        content = {"features": content} if kind == "featuresDict" and "features" not in content else content
    else:
        kind, content = next(
            (key, value) for key, value in node.items() if isinstance(value, Mapping | str) and key != "pythonClassName"
        )
    if kind == "featuresDict":
        for name, child in content.get("features", {}).items():
            yield from leaves(child, (*path, name), depth)
    elif kind == "sequence":
        yield from leaves(content["feature"], path, depth + 1)
    elif kind == "translation" and content.get("variableLanguagesPerExample"):
        yield from (Leaf("/".join((*path, name)), "text", {}, depth + 1) for name in ("language", "translation"))
    elif kind == "translation":
        yield from (Leaf("/".join((*path, name)), "text", {}, depth) for name in content["languages"])
    elif kind == "video":
        frame = {**content, "shape": Leaf("", kind, content, 0).shape[1:]}
        yield Leaf("/".join(path), "image", frame, depth + 1)
    else:
        yield Leaf(
            "/".join(path), kind, {"dtype": "float32", "shape": [4]} if kind == "boundingBox" else content, depth
        )


class ColumnRecipes:
    """The stored features that the leaves need, and the expression that makes each leaf's column of them."""

    def __init__(self, decode_images: bool) -> None:
        self.features: dict[str, Feature] = {}
        self._decode_images = decode_images

    def _stored(self, key: str, dtype: str, shape: tuple[int, ...], depth: int) -> Expr:
        """A key of the Example, with at most one size of -1 in `shape`."""
        if depth > 1 or (depth and -1 in shape):
            if shape[1:].count(-1):
                raise DataError(f"Feature {key!r} has the shape {shape} within a sequence, which cannot be read.")
            lists = depth + (-1 in shape)
            flat = self._stored(f"{key}/ragged_flat_values", dtype, shape[-1 in shape :], 1)
            lengths = [self._stored(f"{key}/ragged_row_lengths_{level}", "int64", (), 1) for level in range(lists - 1)]
            return flat._call("tfds.nest", kernels.bind_nest, *lengths)
        stored = "int64" if dtype == "uint64" else dtype
        if shape[1:].count(-1):
            self.features[key] = Feature(key, Ragged(stored))
            column = col(key)._call("tfds.reshape", kernels.bind_open_shape, shape=shape)
        else:
            self.features[key] = Feature(key, nested(Dense(stored, shape[-1 in shape :]), depth + (-1 in shape)))
            column = col(key)
        return column._call("tfds.unsigned", kernels.bind_unsigned) if dtype == "uint64" else column

    def expression(self, leaf: Leaf, labels: list[str] | None) -> Iterator[tuple[str, Expr]]:
        name, depth, encoding = leaf.name, leaf.depth, str(leaf.content.get("encoding", "none")).lower()
        if leaf.kind == "text":
            yield name, self._stored(name, "str", (), depth)
        elif leaf.kind == "classLabel":
            yield name, (ids := self._stored(name, "int64", (), depth))
            if labels:
                yield f"{name}/name", ids._call("tfds.names", kernels.bind_names, names=np.array(labels, object))
        elif leaf.kind == "image":
            image = self._stored(name, "bytes", (), depth)
            if self._decode_images:
                image = image._call("tfds.image", kernels.bind_image, dtype=leaf.dtype, shape=leaf.shape or (-1, -1, 3))
            yield name, image
        elif leaf.kind not in ("tensor", "audio", "boundingBox"):
            raise DataError(
                f"Feature {name!r} is of a kind ({leaf.kind}) that only its own code can read. Use read_tfrecord."
            )
        elif encoding == "none":
            yield name, self._stored(name, leaf.dtype, leaf.shape, depth)
        elif leaf.kind == "audio":  # a sound file, left as it is
            yield name, self._stored(name, "bytes", (), depth)
        else:
            shaped = leaf.shape.count(-1) > 1
            data = self._stored(f"{name}/value" if shaped else name, "bytes", (), depth)
            data = data._call("tfds.inflate", kernels.bind_inflate) if encoding == "zlib" else data
            if shaped:
                sizes = self._stored(f"{name}/shape", "int64", (len(leaf.shape),), depth)
                yield name, data._call("tfds.shaped", kernels.bind_shaped, sizes, dtype=leaf.dtype, shape=leaf.shape)
            else:
                yield name, data.decode_raw(leaf.dtype, leaf.shape)
