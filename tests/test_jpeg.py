"""The native JPEG decoder, against libjpeg. Whatever it takes must have the library's bytes."""

import io
from itertools import product

import numpy as np
import pytest
import simplejpeg
from PIL import Image
from public_data import each_file

import feedframe as ff
from feedframe import _native

COLOURS = {1: "GRAY", 3: "RGB", 4: "RGBA"}


def jpeg(height=37, width=53, mode="RGB", detail=9, **options):
    noise = np.random.default_rng(0).integers(0, 256, (detail, detail, 3), "u1")
    Image.fromarray(noise).resize((width, height)).convert(mode).save(file := io.BytesIO(), "JPEG", **options)
    return file.getvalue()


def native(data, box, channels=3):
    """None if it leaves the file to the library."""
    out = np.empty((1, *box[2:], channels), "u1")
    met = _native.decode_jpegs(np.frombuffer(data, "u1"), np.array([[0, len(data), *box, 0, 0]]), out, False)
    return out[0] if met[0] else None


def any_box(rng, height, width):
    top, left = rng.integers(0, (height, width))
    return top, left, rng.integers(height - top) + 1, rng.integers(width - left) + 1


def agrees(data, rng, boxes=4):
    """Returns whether the file was taken."""
    for channels, colours in COLOURS.items():
        whole = simplejpeg.decode_jpeg(data, colours)
        for box in [(0, 0, *whole.shape[:2]), *(any_box(rng, *whole.shape[:2]) for _ in range(boxes))]:
            if (ours := native(data, box, channels)) is None:
                return False
            assert np.array_equal(ours, whole[box[0] :, box[1] :][: box[2], : box[3]]), (box, colours)
    return True


pytestmark = pytest.mark.skipif(native(jpeg(), (0, 0, 1, 1)) is None, reason="the decoder needs AVX2")


@pytest.mark.parametrize("subsampling", ["4:4:4", "4:2:2", "4:2:0", None])
@pytest.mark.parametrize("options", [{}, {"optimize": True}, {"restart_marker_blocks": 3}], ids=str)
def test_boxes_have_the_librarys_bytes(subsampling, options):
    rng = np.random.default_rng(0)
    options = options | ({"subsampling": subsampling} if subsampling else {"mode": "L"})
    sizes = [(1, 5), (2, 6), (8, 8), (16, 32), (17, 33), (15, 31), (70, 9), *rng.integers(5, 150, (4, 2)).tolist()]
    for size, (quality, detail) in product(sizes, [(1, 200), (30, 5), (75, 40), (100, 200)]):
        assert agrees(jpeg(*size, quality=quality, detail=detail, **options), rng), (size, quality)


@each_file("images/*.jpg")
def test_public_files(path):
    unusual = "progressive" in (image := Image.open(path)).info or image.mode == "CMYK" or image.width <= 4
    assert agrees(path.read_bytes(), np.random.default_rng(0)) != unusual


@pytest.mark.parametrize(
    "options", [{"progressive": True}, {"keep_rgb": True}, {"mode": "CMYK"}, {"width": 3}], ids=str
)
def test_unusual_files_go_to_the_library(options):
    data, box = jpeg(**options), (2, 1, 20, 2)
    assert native(data, box) is None
    pixels = ff.from_arrays({"b": [data]}).select(y=ff.col("b").decode_image(box[2:], crop=box)).collect()["y"][0]
    assert np.array_equal(pixels, np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))[2:22, 1:3])


def test_a_file_that_is_cut_short_is_refused_though_the_crop_is_whole():
    frame = ff.from_arrays({"b": [jpeg(200, 200)[:-300]]})
    with pytest.raises(ff.DataError, match="cannot be decoded"):
        frame.select(y=ff.col("b").decode_image(8, crop=(0, 0, 8, 8))).collect()


def test_a_damaged_file_that_both_take_has_the_same_bytes():
    rng, compared = np.random.default_rng(0), 0
    for sound in (jpeg(), jpeg(subsampling=0, quality=95, restart_marker_blocks=2), jpeg(mode="L", optimize=True)):
        for _ in range(1500):
            data = bytearray(sound)
            data[rng.integers(len(data))] ^= 1 << rng.integers(8)
            try:
                if max(simplejpeg.decode_jpeg_header(data)[:2]) < 300:
                    compared += agrees(bytes(data), rng, boxes=1)
            except (ValueError, KeyError):
                continue
    assert compared > 1000
