"""What `inspect` can tell beyond the types: that bytes are images, and that rows are episodes."""

from __future__ import annotations

import contextlib
import keyword
from collections.abc import Mapping
from typing import Any, NamedTuple

import pyarrow as pa

from feedframe import display
from feedframe.columns.parts import Columns, as_arrow
from feedframe.errors import listing
from feedframe.execute import passes
from feedframe.expr.images import open_image
from feedframe.frame import Frame
from feedframe.schema import Schema, depth_of, item_of
from feedframe.summary import Summary

_USUAL_SIZE = 224


class Encoded(NamedTuple):
    """The first image in each of some rows."""

    files: list[bytes]
    kinds: list[str]
    sizes: list[tuple[int, int]]  # heights and widths, by area

    def __str__(self) -> str:
        sizes = dict.fromkeys(f"{height} x {width}" for height, width in (self.sizes[0], self.sizes[-1]))
        return f"{' and '.join(self.kinds)} images, {' to '.join(sizes)}"


def _first_value(row: pa.Scalar) -> Any:
    while isinstance(row, pa.ListScalar) and row.is_valid and len(row):
        row = row[0]
    return row.as_py()


def _as_images(values: list[bytes]) -> Encoded | None:
    found = []
    for value in values:
        with contextlib.suppress(Exception):  # it is no image, or Pillow is not there to tell
            found.append((value, open_image(value)))
    if 2 * len(found) <= len(values):
        return None
    sizes = sorted({(image.height, image.width) for _, image in found}, key=lambda size: (size[0] * size[1], size))
    return Encoded([value for value, _ in found], sorted({image.format for _, image in found}), sizes)


def encoded_images(frame: Frame) -> dict[str, Encoded]:
    """The columns whose values are mostly image files."""
    values: dict[str, list[bytes]] = {n: [] for n, type_ in frame.schema.items() if item_of(type_).dtype == "bytes"}

    def firsts(columns: Columns, _: int) -> list[list[Any]]:
        return [list(map(_first_value, as_arrow(columns[name]))) for name in values]

    for chunk in passes.scan(frame._plan, list(values), firsts) if values else ():
        for kept, new in zip(values.values(), chunk):
            kept += filter(None, new)
    return {name: images for name, each in values.items() if (images := _as_images(each))}


def decoding_advice(images: Mapping[str, Encoded]) -> str:
    def decoded(name: str) -> str:
        sizes = images[name].sizes
        return f"ff.col({name!r}).decode_image({sizes[0] if len(sizes) == 1 else _USUAL_SIZE})"

    if all(name.isidentifier() and not keyword.iskeyword(name) for name in images):
        arguments = ", ".join(f"{name}={decoded(name)}" for name in images)
    else:
        arguments = "{" + ", ".join(f"{name!r}: {decoded(name)}" for name in images) + "}"
    return f"For the pixels of {listing(images, 3)}, add .assign({arguments})"


class Episodes(NamedTuple):
    lengths: str
    advice: str


def episodes(schema: Schema, summaries: Mapping[str, Summary]) -> Episodes | None:
    """As RLDS lays them out: lists under `steps`."""
    steps = {name: each for name, each in summaries.items() if name.startswith(("steps/", "steps."))}
    spans = {tuple(sorted(each.lengths)) for each in steps.values() if each.lengths}
    if not spans or not all(depth_of(each.type) or item_of(each.type).shape for each in steps.values()):
        return None
    if len(spans) == 1:
        index = "" if "episode" in schema else ".with_index('episode')"
        advice = f"For a row for each step, add {index}.explode({next(iter(steps))[:6]!r})"
    elif "steps/is_first" in steps:  # a shard by itself, in which each step's vectors lie end to end
        advice = "The steps' shapes are in features.json. To explode them, read the dataset's folder with ff.read_tfds."
    else:
        return None
    return Episodes(" to ".join(map(display.number, min(spans, key=max))), advice)
