"""From the tree in features.json to the keys of the Example, and the columns made of them."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from feedframe import limits
from feedframe.errors import DataError
from feedframe.expr import Expr, col
from feedframe.formats.tfds import kernels
from feedframe.formats.tfrecord.payloads import Feature
from feedframe.schema import Dense, Ragged, dtype_name, nested

# The older form of features.json names a feature's class alone.
_KINDS = {
    "Dataset": "sequence",
    "BBoxFeature": "boundingBox",
    "Scalar": "tensor",
    "LabeledImage": "image",
}


class Leaf(NamedTuple):
    """A feature that holds values, within `depth` sequences."""

    name: str
    kind: str
    content: Mapping[str, Any]
    depth: int
    length: int = -1  # of the innermost sequence, if it is fixed

    @property
    def encoding(self) -> str:
        return str(self.content.get("encoding") or "none").lower()

    @property
    def shape(self) -> tuple[int, ...]:
        shape = self.content.get("shape") or ()
        sizes = shape.get("dimensions", ()) if isinstance(shape, Mapping) else shape
        return tuple(-1 if size is None else int(size) for size in sizes)

    @property
    def dtype(self) -> str:
        said = str(self.content.get("dtype", "uint8" if self.kind == "image" else "int64"))
        return "bytes" if said in ("string", "object") else dtype_name("float32" if said == "bfloat16" else said)


def _of_class(class_path: str, content: Any) -> tuple[str, Any]:
    name, content = class_path.rpartition(".")[2], json.loads(content) if isinstance(content, str) else content
    if name == "TranslationVariableLanguages":
        return "translation", {"variableLanguagesPerExample": True}
    if name == "FeaturesDict" and all(isinstance(child.get("type"), str) for child in content.values()):
        return "featuresDict", {"features": content}
    return _KINDS.get(name, name[:1].lower() + name[1:]), content


def _kind_and_content(node: Mapping[str, Any]) -> tuple[str, Any]:
    if "type" in node:
        return _of_class(node["type"], node["content"])
    if "jsonFeature" in node and node["pythonClassName"].startswith("tensorflow_datasets.core."):
        return _of_class(node["pythonClassName"], node["jsonFeature"]["json"])
    return next((key, value) for key, value in node.items() if isinstance(value, Mapping))  # the rest describe it


def leaves(node: Mapping[str, Any], path: tuple[str, ...] = (), depth: int = 0, length: int = -1) -> Iterator[Leaf]:
    if len(path) + depth > limits.NESTING.value:
        raise DataError(f"The nesting of feature {path[:1]} is {limits.NESTING.refusal}")
    kind, content = _kind_and_content(node)
    if kind == "featuresDict":
        for name, child in content.get("features", {}).items():
            yield from leaves(child, (*path, name), depth, length)
    elif kind == "sequence":
        yield from leaves(content["feature"], path, depth + 1, int(content.get("length") or -1))
    elif kind == "translation" and content.get("variableLanguagesPerExample"):
        yield from (Leaf("/".join((*path, name)), "text", {}, depth + 1) for name in ("language", "translation"))
    elif kind == "translation":
        yield from (Leaf("/".join((*path, name)), "text", {}, depth) for name in content["languages"])
    elif kind == "video":
        frame = {**content, "shape": Leaf("", kind, content, 0).shape[1:]}
        yield Leaf("/".join(path), "image", frame, depth + 1)
    else:
        content = {"dtype": "float32", "shape": [4]} if kind == "boundingBox" else content
        yield Leaf("/".join(path), kind, content, depth, length)


class ColumnRecipes:
    """The stored features that the leaves need, and the expression that makes each leaf's column of them."""

    def __init__(self, decode_images: bool) -> None:
        self.features: dict[str, Feature] = {}
        self.sounds: dict[str, Leaf] = {}  # the features that are packed samples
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
        name, depth, encoding = leaf.name, leaf.depth, leaf.encoding
        if leaf.kind == "text":
            yield name, self._stored(name, "str", (), depth)
        elif leaf.kind == "classLabel":
            yield name, (ids := self._stored(name, "int64", (), depth))
            if labels:
                yield f"{name}/name", ids._call("tfds.names", kernels.bind_names, names=np.array(labels, object))
        elif leaf.kind == "image":
            image = self._stored(name, "bytes", (), depth)
            if self._decode_images:
                if len(leaf.shape) not in (0, 3):
                    raise DataError(
                        f"Feature {name!r} is an image of the shape {leaf.shape}. Pass decode_images=False."
                    )
                image = image._call("tfds.image", kernels.bind_image, dtype=leaf.dtype, shape=leaf.shape or (-1, -1, 3))
            yield name, image
        elif leaf.kind not in ("tensor", "audio", "boundingBox"):
            raise DataError(
                f"Feature {name!r} is of a kind ({leaf.kind}) that only its own code can read. Use read_tfrecord."
            )
        elif leaf.content.get("lazyDecode") or leaf.content.get("lazy_decode"):  # a sound file, left as it is
            yield name, self._stored(name, "bytes", (), depth)
        elif encoding == "none" and depth == 1 and leaf.length > 0 and leaf.shape.count(-1) == 1:
            yield name, self._stored(name, leaf.dtype, (leaf.length, *leaf.shape), 0)
        elif encoding == "none":
            yield name, self._stored(name, leaf.dtype, leaf.shape, depth)
        elif leaf.kind == "audio" and depth < 2 and leaf.shape.count(-1) < 2:
            self.sounds[name] = leaf
            yield name, self._stored(name, "bytes", (), depth)
        else:
            shaped = leaf.shape.count(-1) > 1
            data = self._stored(f"{name}/value" if shaped else name, "bytes", (), depth)
            data = data._call("tfds.inflate", kernels.bind_inflate) if encoding == "zlib" else data
            dtype = "uint16" if (halved := leaf.content.get("dtype") == "bfloat16") else leaf.dtype
            if shaped:
                sizes = self._stored(f"{name}/shape", "int64", (len(leaf.shape),), depth)
                data = data._call("tfds.shaped", kernels.bind_shaped, sizes, dtype=dtype, shape=leaf.shape)
            else:
                data = data.decode_raw(dtype, leaf.shape)
            yield name, data._call("tfds.bfloat16", kernels.bind_bfloat16) if halved else data
