"""Decoding and resizing images."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal, Self, get_args

import numpy as np

from feedframe import _native, limits
from feedframe.arguments import check_choice, check_integer
from feedframe.columns.parts import Parts, text_buffers
from feedframe.columns.rows import empty
from feedframe.errors import SKIP_ADVICE, SchemaError, reason_of, warn
from feedframe.expr.tensors import Shape, as_tensors, refuse_strings, tensor_type
from feedframe.expr.tree import Kernel, Node, inflates
from feedframe.extras import require
from feedframe.schema import ColumnType

Mode = Literal["L", "RGB", "RGBA", "raw"]

CHANNELS = {"L": 1, "RGB": 3, "RGBA": 4, "raw": 1}
# Pillow knows more, and hands some (EPS) to other programs.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "WEBP", "TIFF", "PPM", "AVIF")
_ORIENTATION_TAG = 0x0112
_SUBFILE_TAG = 254  # in TIFF, its lowest bit marks a smaller copy of another page

_MANY_PAGES = (
    "A {} image has several pages or frames, and only the first is decoded. Pass page=0 to read_images or "
    "decode_image if that is meant, or another page's number."
)
_PALETTE = (
    'A {} image has a palette, and mode="L" gives the brightness of its colours. If it is a mask, pass mode="raw" to '
    "read_images or decode_image for its ids."
)
_BLACK = (
    'A 16-bit {} image has no value over 255, and so is black in 8 bits. Pass mode="raw" to read_images or '
    "decode_image to keep its values."
)

Size = tuple[int, int]  # height, width


class _Unreadable(Exception):
    pass


def _check_pixels(height: int, width: int) -> None:
    if height * width > limits.IMAGE_PIXELS.value:
        raise _Unreadable(f"the image, of {width:,} x {height:,}, is {limits.IMAGE_PIXELS.refusal}")


def open_image(data: bytes) -> Any:
    """A Pillow image, not yet decoded."""
    from PIL import Image

    if Image.MAX_IMAGE_PIXELS and limits.IMAGE_PIXELS.value > limits.IMAGE_PIXELS.default:
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, limits.IMAGE_PIXELS.value)
    Image.init()
    try:
        image = Image.open(io.BytesIO(data), formats=[name for name in _FORMATS if name in Image.OPEN])
    except Image.DecompressionBombError:
        raise _Unreadable(f"the image is {limits.IMAGE_PIXELS.refusal}") from None
    except Image.UnidentifiedImageError:
        raise _Unreadable(f"it is no {', '.join(_FORMATS)} image, and starts with {data[:16]!r}.") from None
    _check_pixels(image.height, image.width)
    return image


def _orientation(image: Any) -> int:
    with contextlib.suppress(Exception):  # broken metadata does not spoil the pixels
        if (value := image.getexif().get(_ORIENTATION_TAG)) in range(1, 9):
            return int(value)
    return 1


def _upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    if orientation > 4:
        pixels = pixels.swapaxes(0, 1)
    return pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def _has_metadata(jpeg: bytes) -> bool:
    """Whether an APP1 segment, which holds EXIF or XMP, comes before the pixels."""
    at = 2
    while at + 4 <= len(jpeg) and jpeg[at] == 0xFF and jpeg[at + 1] not in (0xE1, 0xDA, 0xFF):
        at += 2 + int.from_bytes(jpeg[at + 2 : at + 4])
    return jpeg[at : at + 2] != b"\xff\xda"


def _decode_jpeg(data: bytes, mode: str, size: Size | None, exif: bool) -> tuple[np.ndarray, int] | None:
    """The quick way, for JPEG files that are grey or RGB and sound."""
    import simplejpeg

    try:
        height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
        if colours in ("CMYK", "YCCK"):
            return None
        _check_pixels(height, width)
        orientation = _orientation(open_image(data)) if exif and _has_metadata(data) else 1
        shrink = 1  # JPEG can be decoded at a half, a quarter or an eighth of its size for less work
        least = (size[::-1] if orientation > 4 else size) if size else (height, width)
        while shrink < 8 and height // (2 * shrink) >= least[0] and width // (2 * shrink) >= least[1]:
            shrink *= 2
        smaller = {"min_height": -(-height // shrink), "min_width": -(-width // shrink)} if shrink > 1 else {}
        return simplejpeg.decode_jpeg(data, "GRAY" if mode == "L" else mode, **smaller), orientation
    except (ValueError, KeyError):
        return None


def _has_more_pages(image: Any) -> bool:
    """Not counting the previews that cameras and scanners add."""
    with contextlib.suppress(Exception):  # a broken later page does not spoil the first
        if image.format == "TIFF" and image.is_animated:
            return any(image.seek(n) or not image.tag_v2.get(_SUBFILE_TAG, 0) & 1 for n in range(1, image.n_frames))
        return image.format != "MPO" and getattr(image, "is_animated", False)
    return False


def _stored_values(image: Any) -> np.ndarray:
    if image.mode not in ("1", "L", "LA", "P", "PA") and not image.mode.startswith("I"):
        raise _Unreadable(f'mode="raw" takes whole numbers in one channel, and its pixels are {image.mode}.')
    values = np.atleast_3d(image)[..., :1]
    if values.min() < 0 or values.max() > 0xFFFF:
        raise _Unreadable("its pixels do not fit uint16. Use read_files and map_batches.")
    return values.astype(np.uint16)


def _eight_bits(image: Any, mode: str, doubts: set[str]) -> np.ndarray:
    from PIL import Image

    stored = image
    if image.mode.startswith("I") or image.mode == "F":
        if image.mode == "F" or (image.mode == "I" and image.format == "TIFF"):  # elsewhere "I" holds 16 bits
            remedy = "Use read_files and map_batches" + ', or mode="raw" for a mask' * (image.mode == "I")
            raise _Unreadable(f"its pixels are signed or of 32 bits, with no one way to become 8. {remedy}.")
        values = np.asarray(image)
        if 0 < values.max() < 256:
            doubts.add(_BLACK.format(image.format))
        image = Image.fromarray((values >> 8).astype(np.uint8))  # Pillow would clip where it should scale
    elif "transparency" in image.info:
        image = image.convert("RGBA")
    pixels = np.atleast_3d(image.convert(mode))
    if mode == "L" and stored.mode in ("P", "PA") and (pixels != _stored_values(stored)).any():
        doubts.add(_PALETTE.format(stored.format))
    return pixels


def _decode_any(data: bytes, mode: str, page: int | None, exif: bool, doubts: set[str]) -> tuple[np.ndarray, int]:
    image = open_image(data)
    if page:
        if page >= (pages := getattr(image, "n_frames", 1)):
            raise _Unreadable(f"it has no page {page}: they count from 0, and it has {pages}.")
        image.seek(page)
        _check_pixels(image.height, image.width)
    turned = 1 if exif or image.format != "TIFF" else _orientation(image)  # by Pillow itself, as it loads
    image.load()
    pixels = _stored_values(image) if mode == "raw" else _eight_bits(image, mode, doubts)
    orientation = _orientation(image) if exif else {6: 8, 8: 6}.get(turned, turned)
    if page is None and _has_more_pages(image):
        doubts.add(_MANY_PAGES.format(image.format))
    return pixels, orientation


def decode(
    data: bytes,
    mode: str,
    out: np.ndarray | None = None,
    page: int | None = None,
    doubts: set[str] | None = None,
    exif: bool = True,
) -> np.ndarray:
    """(height, width, channels), upright if `exif`. With `out`, resized into it. What to warn of joins `doubts`."""
    size = None if out is None else (out.shape[0], out.shape[1])
    doubts = set() if doubts is None else doubts
    quick = data.startswith(b"\xff\xd8") and mode != "raw" and not page
    pixels, orientation = (quick and _decode_jpeg(data, mode, size, exif)) or _decode_any(
        data, mode, page, exif, doubts
    )
    if out is None:
        return _upright(pixels, orientation)
    if mode == "raw":  # a blend of two ids would be a third
        pixels = _upright(pixels, orientation)
        rows, columns = ((2 * np.arange(new) + 1) * old // (2 * new) for old, new in zip(pixels.shape, out.shape[:2]))
        out[:] = pixels[rows[:, None], columns]
        return out
    target = out if orientation == 1 else np.empty((out.swapaxes(0, 1) if orientation > 4 else out).shape, np.uint8)
    _native.resize_image(pixels, target, False)
    if target is not out:
        out[:] = _upright(target, orientation)
    return out


def each_image(strings: Parts, work: Callable[[int, bytes], np.ndarray]) -> list[np.ndarray]:
    """work(number among those not null, bytes) for each string that is not null."""
    data, offsets = text_buffers(strings.values)
    images, problems = [], {}
    for number, item in enumerate(
        np.arange(strings.shape[0]) if strings.known is None else np.flatnonzero(strings.known)
    ):
        try:
            images.append(work(number, data[offsets[item] : offsets[item + 1]].tobytes()))
        except _Unreadable as error:
            problems[item] = str(error)
        except Exception as error:  # decoders raise errors of many kinds
            problems[item] = f"the image cannot be decoded: {reason_of(error)}."
    refuse_strings(strings, {item: text + SKIP_ADVICE for item, text in problems.items()})
    return images


def join_images(strings: Parts, images: list[np.ndarray], dtype: str, shape: Shape) -> Parts:
    sizes = np.zeros((strings.shape[0], 3), np.int64)
    sizes[slice(None) if strings.known is None else strings.known] = np.reshape([i.shape for i in images], (-1, 3))
    return as_tensors(strings, np.concatenate([np.empty(0, dtype), *(i.reshape(-1) for i in images)]), sizes, shape)


@inflates
def bind_decode_image(
    type_: ColumnType, *, size: Size | None, mode: str, page: int | None = None, exif: bool = True
) -> tuple[ColumnType, Kernel]:
    require("PIL", "images")
    require("simplejpeg", "images")
    shape, dtype = (*(size or (-1, -1)), CHANNELS[mode]), "uint16" if mode == "raw" else "uint8"
    said: dict[str, object] = {}

    def kernel(strings: Parts) -> Parts:
        doubts: set[str] = set()
        out = None if size is None else empty((strings.shape[0], *shape), dtype)
        images = each_image(
            strings, lambda n, data: decode(data, mode, None if out is None else out[n], page, doubts, exif)
        )
        for doubt in doubts:
            if said.setdefault(doubt, doubts) is doubts:  # in one step, so that only one thread says it
                warn(doubt)
        if out is None:
            return join_images(strings, images, dtype, shape)
        return as_tensors(strings, out[: len(images)].reshape(-1), np.tile(shape, (len(out), 1)), shape)

    return tensor_type(type_, dtype, shape), kernel


# page=0 only silences a warning, so it is no option of the expression, and saved states still load.
_bind_first_page = inflates(partial(bind_decode_image, page=0))


class Images(Node):
    def decode_image(
        self, size: int | Sequence[int] | None = None, mode: Mode = "RGB", *, page: int | None = None, exif: bool = True
    ) -> Self:
        """Encoded images as upright uint8 pixels of (height, width, channels). A null gives a null.

        size: (height, width), or one number for both, resizes with an antialiased bilinear filter. Without it, an
            image is a list of rows.
        mode: "RGB", "RGBA" or "L" (grey). Alpha is dropped, not blended. "raw" is for masks and depth maps: one
            channel of uint16, which keeps palette ids and 16 bits, and is resized by the nearest pixel.
        page: which page of a TIFF or frame of an animation, from 0. By default the first, with a warning if there
            are more.
        exif: False leaves the pixels as they are stored, as TensorFlow does, whichever way up they are marked.

        Bytes that are no image are a DataError, unless the reader has on_error="skip".

        >>> ff.read_files("pets").select(image=ff.col("bytes").decode_image((8, 12), "L")).collect()["image"].shape
        (2, 8, 12, 1)
        """
        check_choice("mode", mode, get_args(Mode))
        if size is not None:
            sides: Sequence[Any] = size if isinstance(size, tuple | list) else (size, size)
            if len(sides) != 2:
                raise SchemaError(f"size is (height, width), not {size!r}.")
            size = (check_integer("The height", sides[0], 1, 1 << 16), check_integer("The width", sides[1], 1, 1 << 16))
        check_choice("exif", exif, (True, False))
        options: dict[str, Any] = {} if exif else {"exif": False}  # a default is in no fingerprint
        if page is not None and (page := check_integer("page", page, 0, 1 << 31)):
            options["page"] = page
        bind = _bind_first_page if page == 0 else bind_decode_image
        return self._call("decode_image", bind, size=size, mode=mode, **options)
