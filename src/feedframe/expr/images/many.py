"""A column of encoded images. Plain JPEG files take one native call, and the others go one by one."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from feedframe import _native, limits
from feedframe.columns.parts import Parts, text_buffers
from feedframe.columns.rows import empty
from feedframe.errors import SKIP_ADVICE, reason_of
from feedframe.expr.images import single
from feedframe.expr.images.single import Decoding, Unreadable
from feedframe.expr.tensors import Shape, as_tensors, refuse_strings

T = TypeVar("T")

_CHANNELS = {"L": 1, "RGB": 3, "RGBA": 4, "raw": 1}


def pixel_type(how: Decoding) -> tuple[str, Shape]:
    sides, channels = how.size or (-1, -1), _CHANNELS[how.mode]
    return "uint16" if how.mode == "raw" else "uint8", (channels, *sides) if how.channels_first else (*sides, channels)


def _present(strings: Parts) -> np.ndarray:
    return np.ones(strings.shape[0], bool) if strings.known is None else strings.known


def each_image(strings: Parts, work: Callable[[int, bytes], T], wanted: np.ndarray | None = None) -> list[T]:
    """work(its number, its bytes) for each string that is wanted, by default each that is not null."""
    data, offsets = text_buffers(strings.values)
    results, problems = [], {}
    for item in np.flatnonzero(_present(strings) if wanted is None else wanted).tolist():
        try:
            results.append(work(item, data[offsets[item] : offsets[item + 1]].tobytes()))
        except Unreadable as error:
            problems[item] = str(error)
        except Exception as error:  # decoders raise errors of many kinds
            problems[item] = f"the image cannot be decoded: {reason_of(error)}."
    refuse_strings(strings, {item: text + SKIP_ADVICE for item, text in problems.items()})
    return results


def join_images(strings: Parts, images: list[np.ndarray], dtype: str, shape: Shape) -> Parts:
    sizes = np.zeros((strings.shape[0], 3), np.int64)
    sizes[_present(strings)] = np.reshape([i.shape for i in images], (-1, 3))
    return as_tensors(strings, np.concatenate([np.empty(0, dtype), *(i.reshape(-1) for i in images)]), sizes, shape)


def _jpeg_headers(strings: Parts, page: int | None, exif: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Stored sizes, which strings are JPEG files of those sizes, and which of these might be turned."""
    headers = _native.jpeg_headers(*text_buffers(strings.values)).reshape(-1, 3)
    pixels = headers[:, 0] * headers[:, 1]
    found = _present(strings) & (pixels > 0) & (pixels <= limits.IMAGE_PIXELS.value) & (not page)
    return headers[:, :2].copy(), found, found & (headers[:, 2] > 0) & exif


def sizes_of(strings: Parts, page: int | None, exif: bool) -> np.ndarray:
    """(strings, 2). A null is one pixel."""
    sizes, found, marked = _jpeg_headers(strings, page, exif)
    rest = _present(strings) & ~found | marked
    sizes[~found] = 1
    sizes[rest] = np.reshape(each_image(strings, lambda _, data: single.size_of(data, page, exif), rest), (-1, 2))
    return sizes


def _decode_plain_jpegs(
    strings: Parts, how: Decoding, boxes: np.ndarray | None, flips: np.ndarray, places: np.ndarray, out: np.ndarray
) -> np.ndarray:
    """Returns which strings it decoded. `single.decode` would give the same pixels."""
    assert how.size
    sizes, chosen, marked = _jpeg_headers(strings, how.page, how.exif)
    areas = np.hstack([np.zeros_like(sizes), sizes]) if boxes is None else boxes.astype(np.int64)
    if boxes is None:
        chosen &= ~single.shrinks(sizes[:, 0], sizes[:, 1], how.size, 2)
    marked &= chosen
    chosen[marked] = each_image(strings, lambda _, data: single.jpeg_orientation(data) == 1, marked)
    data, offsets = text_buffers(strings.values)
    requests = np.column_stack([offsets[:-1], offsets[1:], areas, flips, places])[chosen]
    chosen[np.flatnonzero(chosen)] = _native.decode_jpegs(data, requests, out, how.channels_first)
    return chosen


def decode_all(strings: Parts, how: Decoding, boxes: np.ndarray | None, flips: np.ndarray, doubts: set[str]) -> Parts:
    (dtype, shape), left = pixel_type(how), _present(strings)
    places = np.cumsum(left) - 1
    out = None if how.size is None else empty((int(left.sum()), *shape), dtype)

    def decode(item: int, data: bytes) -> np.ndarray:
        box = None if boxes is None else tuple(boxes[item].tolist())
        return single.decode(data, how, doubts, box, bool(flips[item]), None if out is None else out[places[item]])

    if out is None:
        return join_images(strings, each_image(strings, decode), dtype, shape)
    if how.mode != "raw":
        left = left & ~_decode_plain_jpegs(strings, how, boxes, flips, places, out)
    each_image(strings, decode, left)
    return as_tensors(strings, out.reshape(-1), np.tile(shape, (len(left), 1)), shape)
