"""What `inspect` can tell beyond the types: that bytes are images, and that rows are episodes."""

from __future__ import annotations

import contextlib
import keyword
from collections.abc import Mapping
from typing import Any, NamedTuple

import pyarrow as pa

from feedframe import display
from feedframe.columns.parts import Columns, as_arrow
from feedframe.execute import passes
from feedframe.expr.images.single import open_image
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
    name, first = next(iter(images.items()))
    decoded = f"ff.col({name!r}).decode_image({first.sizes[0] if len(first.sizes) == 1 else _USUAL_SIZE})"
    is_plain = name.isidentifier() and not keyword.iskeyword(name)
    argument = f"{name}={decoded}" if is_plain else f"{{{name!r}: {decoded}}}"
    return f"For {'the pixels of the first image column' if len(images) > 1 else 'pixels'}, add .assign({argument})"


class Episodes(NamedTuple):
    lengths: str
    advice: str


def episodes(schema: Schema, summaries: Mapping[str, Summary]) -> Episodes | None:
    """As RLDS lays them out: lists under `steps`."""
    steps = {
        name: tuple(sorted(each.lengths)) if depth_of(each.type) else item_of(each.type).shape[:1]
        for name, each in summaries.items()
        if name.startswith(("steps/", "steps."))
    }
    if len(spans := set(steps.values())) == 1 and (span := spans.pop()):
        index = "" if "episode" in schema else ".with_index('episode')"
        advice = f"For a row for each step, add {index}.explode({next(iter(steps))[:6]!r})"
    elif span := steps.get("steps/is_first", ()):  # a shard by itself, in which each step's vectors lie end to end
        advice = "The steps' shapes are in features.json. To explode them, read the dataset's folder with ff.read_tfds."
    else:
        return None
    return Episodes(" to ".join(map(display.number, span)), advice)
