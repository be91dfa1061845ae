"""Decoding, cropping and resizing images."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, Literal, Self, get_args

import numpy as np

from feedframe import limits
from feedframe.arguments import check_choice, check_integer
from feedframe.columns.parts import Parts, both_known
from feedframe.errors import SchemaError, warn
from feedframe.expr import tensors
from feedframe.expr.broadcast import same_lists
from feedframe.expr.draws import bind_random, check_name
from feedframe.expr.images import crops, many, single
from feedframe.expr.tree import Kernel, Node, inflates
from feedframe.extras import require
from feedframe.schema import ColumnType, Sparse, item_of, kind_of

Mode = Literal["L", "RGB", "RGBA", "raw"]
Crop = Literal["random", "center"] | Sequence[int]
Flip = Literal["random"] | bool

# Of one image's: the kinds of dtype, the shape, and what to call that.
_OPERANDS = {
    "crop": ("iu", (4,), "integers (top, left, height, width), which ff.stack, cast or reshape(4) can make"),
    "flip": ("b", (), "a bool"),
}


def decode(data: bytes, mode: str) -> np.ndarray:
    return single.decode(data, single.Decoding(mode=mode), set())


def _refuse_pixels(type_: ColumnType) -> None:
    if item_of(type_).dtype == "uint8" and len(tensors.outer_shape(type_)) >= 3:
        raise SchemaError(f"this needs bytes, and {type_} is decoded already. Give read_tfds decode_images=False.")


def _check_operand(name: str, type_: ColumnType, images: ColumnType) -> None:
    kinds, shape, what = _OPERANDS[name]
    outer = tensors.outer_shape(images)
    shapes = [(*outer[:axes], *shape) for axes in range(len(outer) + 1)]
    if (
        isinstance(type_, Sparse)
        or kind_of(item_of(type_).dtype) not in kinds
        or tensors.outer_shape(type_) not in shapes
    ):
        raise SchemaError(f"{name} is {type_}, and must be, for each row or each image, {what}.")


@inflates
def bind_decode_image(
    type_: ColumnType, *types: ColumnType, given: tuple[str, ...] = (), **options: Any
) -> tuple[ColumnType, Kernel]:
    """`given` names the further operands."""
    require("PIL", "images")
    require("simplejpeg", "images")
    _refuse_pixels(type_)
    for name, each in zip(given, types):
        _check_operand(name, each, type_)
    how = single.Decoding(**options)
    if how.size and math.prod(how.size) > limits.IMAGE_PIXELS.value:
        raise SchemaError(f"the size {how.size} is {limits.IMAGE_PIXELS.refusal}")
    said: dict[str, object] = {}

    def kernel(strings: Parts, *operands: Parts) -> Parts:
        lists = [tensors.as_lists(parts, keep=len(_OPERANDS[name][1])) for name, parts in zip(given, operands)]
        strings, *lists = same_lists([strings, *lists])
        for known in (parts.known for parts in lists if parts.known is not None):
            whole = np.asarray(known.all(axis=tuple(range(1, known.ndim))))
            strings = replace(strings, known=both_known(strings.known, whole))
        values = {name: parts.values for name, parts in zip(given, lists)}
        doubts: set[str] = set()
        flips = values.get("flip", np.zeros(strings.shape[0], bool))
        pixels = many.decode_all(strings, how, values.get("crop"), flips, doubts)
        for doubt in doubts:
            if said.setdefault(doubt, doubts) is doubts:  # in one step, so that only one thread says it
                warn(doubt)
        return pixels

    return tensors.for_each_string(type_, *many.pixel_type(how), kernel)


# page=0 only silences a warning, so it is no option of the expression, and saved states still load.
_bind_first_page = inflates(partial(bind_decode_image, page=0))


def _bind_from_sizes(
    type_: ColumnType, width: int, make: Any, page: int | None = None, exif: bool = True
) -> tuple[ColumnType, Kernel]:
    """For each image, `width` numbers: make(the images' sizes, each further operand's value for each image)."""
    require("PIL", "images")
    _refuse_pixels(type_)

    def kernel(strings: Parts, *others: Parts) -> Parts:
        strings, *lined_up = same_lists([strings, *others])
        made = make(many.sizes_of(strings, page, exif), *(parts.values for parts in lined_up))
        known = None if strings.known is None else strings.known[:, None].repeat(width, axis=1)
        return Parts.of(made, known, strings.levels)

    return tensors.for_each_string(type_, "int64", (width,), kernel)


def bind_image_size(type_: ColumnType, **options: Any) -> tuple[ColumnType, Kernel]:
    return _bind_from_sizes(type_, 2, np.asarray, **options)


def bind_center_crop(type_: ColumnType, *, fraction: float, **options: Any) -> tuple[ColumnType, Kernel]:
    return _bind_from_sizes(type_, 4, partial(crops.center_boxes, fraction=fraction), **options)


@inflates  # so that it waits, with the decoding, until a batch wants the image
def bind_random_crop(
    type_: ColumnType, _: ColumnType, *, scale: crops.Range, ratio: crops.Range, **options: Any
) -> tuple[ColumnType, Kernel]:
    return _bind_from_sizes(type_, 4, crops.RandomBoxes(scale, ratio), **options)


def _which_picture(page: int | None, exif: bool) -> dict[str, Any]:
    """As options, but for defaults, which are in no fingerprint."""
    check_choice("exif", exif, (True, False))
    options: dict[str, Any] = {} if exif else {"exif": False}
    if page is not None and (page := check_integer("page", page, 0, 1 << 31)):
        options["page"] = page
    return options


def _check_range(name: str, value: Any) -> crops.Range:
    match value:
        case [Real(), Real()] if 0 < value[0] <= value[1] and value[1] / value[0] < math.inf:
            return float(value[0]), float(value[1])
    raise SchemaError(f"{name} is two positive numbers, (least, most), not {value!r}.")


class Images(Node):
    def decode_image(
        self,
        size: int | Sequence[int] | None = None,
        mode: Mode = "RGB",
        *,
        crop: Self | Crop | None = None,
        flip: Self | Flip = False,
        channels_first: bool = False,
        page: int | None = None,
        exif: bool = True,
    ) -> Self:
        """Encoded images, or lists or tensors of them, as upright uint8 pixels of (height, width, channels).

        size: (height, width), or one number for both, resizes with an antialiased bilinear filter. Without it, an
            image is a list of rows.
        mode: "RGB", "RGBA" or "L" (grey). Alpha is dropped, not blended. "raw" is for masks and depth maps: one
            channel of uint16, which keeps palette ids and 16 bits, and is resized by the nearest pixel.
        crop: the box to keep, before resizing: (top, left, height, width) in the upright image, or an expression of
            that for each row or each image. "random" is `random_crop("crop")`, and "center" is `center_crop()`.
        flip: whether to mirror the result left to right: a bool, or an expression. "random" is
            `ff.random("flip") < 0.5`.
        channels_first: gives (channels, height, width), as PyTorch's layers take.
        page: which page of a TIFF or frame of an animation, from 0. By default the first, with a warning if there
            are more.
        exif: False leaves the pixels as they are stored, as TensorFlow does, whichever way up they are marked.

        A null image, crop or flip gives a null. Bytes that are no image, and a box that is not within its image, are
        a DataError, unless the reader has on_error="skip".

        >>> ff.read_files("pets").select(image=ff.col("bytes").decode_image((8, 12), "L")).collect()["image"].shape
        (2, 8, 12, 1)
        >>> image = ff.col("bytes").decode_image(16, crop="random", flip="random", channels_first=True)
        >>> ff.read_files("pets").select(image=image).collect()["image"].shape
        (2, 3, 16, 16)
        """
        check_choice("mode", mode, get_args(Mode))
        check_choice("channels_first", channels_first, (True, False))
        if size is not None:
            sides: Sequence[Any] = size if isinstance(size, tuple | list) else (size, size)
            if len(sides) != 2:
                raise SchemaError(f"size is (height, width), not {size!r}.")
            size = (check_integer("The height", sides[0], 1, 1 << 16), check_integer("The width", sides[1], 1, 1 << 16))
        options = _which_picture(page, exif)
        given: dict[str, Any] = {}
        if isinstance(crop, str):
            check_choice("crop, if it is no box,", crop, ("random", "center"))
            crop = self.random_crop("crop", **options) if crop == "random" else self.center_crop(**options)
        if isinstance(crop, tuple | list) and any(isinstance(side, Node) for side in crop):
            raise SchemaError("A box of expressions is one column: ff.stack([ff.lit(0), left, height, width]).")
        if crop is not None:
            given["crop"] = crop
        if not isinstance(flip, Node):
            check_choice("flip, if it is no expression,", flip, (True, False, "random"))
        if isinstance(flip, Node) or flip:
            given["flip"] = self._draw("flip", ()) < 0.5 if isinstance(flip, str) else flip
        if given:
            options["given"] = tuple(given)
        if channels_first:
            options["channels_first"] = True
        bind = _bind_first_page if page == 0 else bind_decode_image
        return self._call("decode_image", bind, *given.values(), size=size, mode=mode, **options)

    def image_size(self, *, page: int | None = None, exif: bool = True) -> Self:
        """The (height, width) of each encoded image, from its header. `page` and `exif` are as in `decode_image`.

        >>> ff.read_files("pets").select(size=ff.col("bytes").image_size()).collect()["size"].shape
        (2, 2)
        """
        return self._call("image_size", bind_image_size, **_which_picture(page, exif))

    def center_crop(self, fraction: float = 0.875, *, page: int | None = None, exif: bool = True) -> Self:
        """The (top, left, height, width) of a central square, whose side is `fraction` of the image's shorter one.

        The default is what remains of resizing to 256 and keeping 224. `page` and `exif` are as in `decode_image`.

        >>> box = ff.read_files("pets").select(box=ff.col("bytes").center_crop(1)).collect()["box"][0]
        >>> bool(box[2] == box[3])
        True
        """
        if not isinstance(fraction, Real) or not 0 < fraction <= 1:
            raise SchemaError(f"fraction is a number above 0 and at most 1, not {fraction!r}.")
        return self._call("center_crop", bind_center_crop, fraction=float(fraction), **_which_picture(page, exif))

    def random_crop(
        self,
        name: str,
        scale: tuple[float, float] = (0.08, 1.0),
        ratio: tuple[float, float] = (3 / 4, 4 / 3),
        *,
        page: int | None = None,
        exif: bool = True,
    ) -> Self:
        """A box of (top, left, height, width), drawn as by torchvision's RandomResizedCrop, and new in each epoch.

        name: as in `ff.random`. The draw belongs to the row, so its images of one size all get the same box.
        scale: the least and the most of the image's area to keep.
        ratio: the least and the most width over height.
        page, exif: as in `decode_image`.

        >>> photo = ff.col("bytes")
        >>> view = photo.decode_image(16, crop=photo.random_crop("view", scale=(0.5, 1)))
        >>> ff.read_files("pets").select(view=view).collect()["view"].shape
        (2, 16, 16, 3)
        """
        check_name(name)
        ranges = {"scale": _check_range("scale", scale), "ratio": _check_range("ratio", ratio)}
        draws = self._draw(name, (crops.DRAWS,))
        return self._call("random_crop", bind_random_crop, draws, **ranges, **_which_picture(page, exif))

    def _draw(self, name: str, shape: tuple[int, ...]) -> Any:
        return type(self)("random", bind_random, (), {"name": name, "shape": shape})
