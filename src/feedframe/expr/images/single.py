"""One encoded image, through Pillow or simplejpeg."""

from __future__ import annotations

import contextlib
import io
from typing import Any, NamedTuple

import numpy as np

from feedframe import _native, limits

# Pillow knows more, and hands some (EPS) to other programs.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "WEBP", "TIFF", "PPM", "AVIF")
_ORIENTATION_TAG = 0x0112
_HEIGHT_TAG, _WIDTH_TAG, _BITS_TAG = 257, 256, 258
_PHOTOMETRIC_TAG = 262  # in TIFF, 0 if zero is white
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
Box = tuple[int, int, int, int]  # top, left, height, width


class Decoding(NamedTuple):
    size: Size | None = None
    mode: str = "RGB"
    page: int | None = None
    exif: bool = True
    channels_first: bool = False


class _Decoded(NamedTuple):
    pixels: np.ndarray  # as stored
    orientation: int
    spare: tuple[float, float] = (0, 0)  # of the last row and column: a JPEG that is scaled down is rounded up


class Unreadable(Exception):
    pass


def _check_pixels(height: int, width: int) -> None:
    if height * width > limits.IMAGE_PIXELS.value:
        raise Unreadable(f"the image, of {width:,} x {height:,}, is {limits.IMAGE_PIXELS.refusal}")


def open_image(data: bytes) -> Any:
    """A Pillow image, not yet decoded."""
    from PIL import Image

    if Image.MAX_IMAGE_PIXELS and limits.IMAGE_PIXELS.value > limits.IMAGE_PIXELS.default:
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, limits.IMAGE_PIXELS.value)
    Image.init()
    try:
        image = Image.open(io.BytesIO(data), formats=[name for name in _FORMATS if name in Image.OPEN])
    except Image.DecompressionBombError:
        raise Unreadable(f"the image is {limits.IMAGE_PIXELS.refusal}") from None
    except Image.UnidentifiedImageError:
        raise Unreadable(f"it is no {', '.join(_FORMATS)} image, and starts with {data[:16]!r}.") from None
    _check_pixels(image.height, image.width)
    return image


def _orientation(image: Any) -> int:
    with contextlib.suppress(Exception):  # broken metadata does not spoil the pixels
        if (value := image.getexif().get(_ORIENTATION_TAG)) in range(1, 9):
            return int(value)
    return 1


def _turned(size: Any, orientation: int) -> Any:
    return size[::-1] if orientation > 4 else size


def _directions(orientation: int) -> tuple[int, int]:
    """In which the upright image's rows and columns are stored."""
    return -1 if orientation in (3, 4, 7, 8) else 1, -1 if orientation in (2, 3, 6, 7) else 1


def _upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    down, across = _directions(orientation)
    return (pixels.swapaxes(0, 1) if orientation > 4 else pixels)[::down, ::across]


def _stored_box(box: Box, size: tuple[int, ...], orientation: int) -> Box:
    """Where a box of the upright image lies in the stored one, which has that size."""
    (top, left, height, width), (rows, columns) = box, _turned(size, orientation)
    if min(top, left, height - 1, width - 1) < 0 or top + height > rows or left + width > columns:
        raise Unreadable(
            f"the crop (top, left, height, width) = {box} is empty or not within the image, which is {rows} high and "
            f"{columns} wide. image_size() gives those sizes, to clip a box by."
        )
    down, across = _directions(orientation)
    corner = top if down > 0 else rows - top - height, left if across > 0 else columns - left - width
    return (*_turned(corner, orientation), *_turned((height, width), orientation))


def jpeg_orientation(data: bytes) -> int:
    with contextlib.suppress(Exception):  # decoding it will tell what is wrong
        return _orientation(open_image(data))
    return 1


def _has_metadata(jpeg: bytes) -> bool:
    """Whether an APP1 segment, which holds EXIF or XMP, comes before the pixels."""
    at = 2
    while at + 4 <= len(jpeg) and jpeg[at] == 0xFF and jpeg[at + 1] not in (0xE1, 0xDA, 0xFF):
        at += 2 + int.from_bytes(jpeg[at + 2 : at + 4])
    return jpeg[at : at + 2] != b"\xff\xda"


def shrinks(height: Any, width: Any, size: Size, by: int) -> Any:
    """Whether a JPEG of these sides, or each of an array, is decoded at a scale of 1 / `by` for less work.

    A crop never is, since its edges would blur with what lies outside.
    """
    return (height // by >= size[0]) & (width // by >= size[1])


def _decode_jpeg(data: bytes, how: Decoding, cropped: bool) -> _Decoded | None:
    """The quick way, for JPEG files that are grey or RGB and sound."""
    import simplejpeg

    try:
        height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
        if colours in ("CMYK", "YCCK"):
            return None
        _check_pixels(height, width)
        orientation = _orientation(open_image(data)) if how.exif and _has_metadata(data) else 1
        shrink = 1
        if how.size and not cropped:
            shrink = next((by for by in (8, 4, 2) if shrinks(height, width, _turned(how.size, orientation), by)), 1)
        smaller = {"min_height": -(-height // shrink), "min_width": -(-width // shrink)} if shrink > 1 else {}
        pixels = simplejpeg.decode_jpeg(data, "GRAY" if how.mode == "L" else how.mode, **smaller)
        scale = next((by for by in (8, 4, 2) if pixels.shape[:2] == (-(-height // by), -(-width // by))), 1)
        return _Decoded(pixels, orientation, (-height % scale / scale, -width % scale / scale) if smaller else (0, 0))
    except (ValueError, KeyError):
        return None


def _has_more_pages(image: Any) -> bool:
    """Not counting the previews that cameras and scanners add."""
    with contextlib.suppress(Exception):  # a broken later page does not spoil the first
        if image.format == "TIFF" and image.is_animated:
            return any(image.seek(n) or not image.tag_v2.get(_SUBFILE_TAG, 0) & 1 for n in range(1, image.n_frames))
        return image.format != "MPO" and getattr(image, "is_animated", False)
    return False


def _most_stored(image: Any) -> int:
    """The greatest grey that the file has room for. Ask before the image is loaded, which forgets it."""
    if image.format == "TIFF":
        return (1 << image.tag_v2.get(_BITS_TAG, (1,))[0]) - 1
    if image.format == "PNG" and image.mode == "L":
        return {"L;2": 3, "L;4": 15}.get(image.tile[0][3], 255)
    if image.format == "PPM" and image.mode in ("L", "I") and image.tile[0][0] != "raw":
        return image.tile[0][3][-1]
    return 0xFFFF if image.mode.startswith("I") else 255


def _stored_values(image: Any, most: int) -> np.ndarray:
    if image.mode not in ("1", "L", "LA", "P", "PA") and not image.mode.startswith("I"):
        raise Unreadable(f'mode="raw" takes whole numbers in one channel, and its pixels are {image.mode}.')
    values = np.atleast_3d(image)[..., :1]
    if values.min() < 0 or values.max() > 0xFFFF:
        raise Unreadable("its pixels do not fit uint16. Use read_files and map_batches.")
    # Pillow stretches some greys, and inverts others, to show them as they are meant to look.
    white = 255 if image.mode == "L" else 0xFFFF if image.mode == "I" and image.format == "PPM" else most
    values = (values if white == most else np.rint(values * (most / white))).astype(np.uint16)
    inverted = image.format == "TIFF" and image.mode in ("1", "L") and not image.tag_v2.get(_PHOTOMETRIC_TAG)
    return most - values if inverted else values


def _eight_bits(image: Any, most: int, mode: str, doubts: set[str]) -> np.ndarray:
    from PIL import Image

    stored = image
    if image.mode.startswith("I") or image.mode == "F":
        if image.mode == "F" or (image.mode == "I" and image.format == "TIFF"):  # elsewhere "I" holds 16 bits
            remedy = "Use read_files and map_batches" + ', or mode="raw" for a mask' * (image.mode == "I")
            raise Unreadable(f"its pixels are signed or of 32 bits, with no one way to become 8. {remedy}.")
        values = np.asarray(image)
        shift = most.bit_length() - 8 if image.format == "TIFF" else 8  # which may have 12 bits
        if 0 < values.max() < 1 << shift:
            doubts.add(_BLACK.format(image.format))
        image = Image.fromarray((values >> shift).astype(np.uint8))  # Pillow would clip where it should scale
    elif "transparency" in image.info:
        image = image.convert("RGBA")
    pixels = np.atleast_3d(image.convert(mode))
    if mode == "L" and stored.mode in ("P", "PA") and (pixels != _stored_values(stored, most)).any():
        doubts.add(_PALETTE.format(stored.format))
    return pixels


def _open_page(data: bytes, page: int | None) -> Any:
    image = open_image(data)
    if page:
        if page >= (pages := getattr(image, "n_frames", 1)):
            raise Unreadable(f"it has no page {page}: they count from 0, and it has {pages}.")
        image.seek(page)
        _check_pixels(image.height, image.width)
    return image


def _decode_any(data: bytes, how: Decoding, doubts: set[str]) -> _Decoded:
    image = _open_page(data, how.page)
    turned = 1 if how.exif or image.format != "TIFF" else _orientation(image)  # by Pillow itself, as it loads
    most = _most_stored(image)
    image.load()
    pixels = _stored_values(image, most) if how.mode == "raw" else _eight_bits(image, most, how.mode, doubts)
    orientation = _orientation(image) if how.exif else {6: 8, 8: 6}.get(turned, turned)
    if how.page is None and _has_more_pages(image):
        doubts.add(_MANY_PAGES.format(image.format))
    return _Decoded(pixels, orientation)


def size_of(data: bytes, page: int | None, exif: bool) -> Size:
    """Of what `decode` would give, without decoding."""
    image = _open_page(data, page)
    size = (image.height, image.width)
    if image.format == "TIFF":  # whether Pillow has turned its size by now depends on the version
        size = (image.tag_v2[_HEIGHT_TAG], image.tag_v2[_WIDTH_TAG])
    # A PNG's metadata may follow its pixels, and Pillow decodes those to look for it.
    unmarked = image.format == "PNG" and not any(word in data for word in (b"eXIf", b"exif", b"adobe.xmp"))
    return _turned(size, _orientation(image) if exif and not unmarked else 1)


def decode(
    data: bytes,
    how: Decoding,
    doubts: set[str],
    box: Box | None = None,
    flip: bool = False,
    out: np.ndarray | None = None,
) -> np.ndarray:
    """With a size, the pixels go into `out`. What to warn of joins `doubts`."""
    quick = data.startswith(b"\xff\xd8") and how.mode != "raw" and not how.page
    pixels, orientation, spare = (quick and _decode_jpeg(data, how, bool(box))) or _decode_any(data, how, doubts)
    size = pixels.shape[:2]
    top, left, height, width = area = _stored_box(box, size, orientation) if box else (0, 0, *size)
    if how.size is None or how.mode == "raw":
        pixels = _upright(pixels[top : top + height, left : left + width], orientation)
        if how.size:  # a blend of two ids would be a third
            rows, columns = ((2 * np.arange(new) + 1) * old // (2 * new) for old, new in zip(pixels.shape, how.size))
            pixels = pixels[rows[:, None], columns]
    elif orientation == 1 and out is not None:
        _native.resize_image(pixels, (*area, *spare), flip, out, how.channels_first, False)
        return out
    else:
        resized = np.empty((*_turned(how.size, orientation), pixels.shape[2]), np.uint8)
        _native.resize_image(pixels, (*area, *spare), False, resized, False, False)
        pixels = _upright(resized, orientation)
    pixels = pixels[:, :: -1 if flip else 1].transpose((2, 0, 1) if how.channels_first else (0, 1, 2))
    if out is not None:
        out[:] = pixels
    return pixels
