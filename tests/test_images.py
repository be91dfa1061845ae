import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps
from public_data import DATA, each_file, needs_data

import feedframe as ff
from feedframe import _native

PHOTO = Image.fromarray(np.random.default_rng(0).integers(0, 256, (3, 4, 3), "u1")).resize((96, 64), Image.BICUBIC)


def pillow_reads(path, mode="RGB"):
    image = ImageOps.exif_transpose(Image.open(path))
    if image.mode.startswith("I"):
        image = Image.fromarray((np.asarray(image) >> 8).astype("u1"))
    return image.convert("RGBA").convert(mode)


def difference(ours, theirs):
    return np.abs(ours.astype(int) - np.asarray(theirs).reshape(ours.shape))


@each_file("images/*")
@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
def test_public_images_equal_pillows(path, mode):
    pixels, expected = ff.read_images(path, mode=mode).collect()["image"].to_padded()[0], pillow_reads(path, mode)
    assert pixels.shape[:2] == expected.size[::-1]
    assert difference(pixels, expected).max() == 0


@needs_data
def test_every_kind_of_image_fits_one_batch():
    (batch,) = ff.read_images(DATA / "images", size=(80, 96)).batches(99, shuffle=True)
    assert batch["image"].shape == (16, 80, 96, 3) and set(batch["label"]) == {"images"}
    for path, pixels in zip(batch["path"], batch["image"]):
        assert difference(pixels, pillow_reads(path).resize((96, 80), Image.BILINEAR)).max() <= 1


@given(st.tuples(*[st.integers(1, 70)] * 4), st.sampled_from([1, 3]))
def test_the_resize_is_pillows_bilinear_on_every_cpu(sizes, channels):
    pixels = np.random.default_rng(0).integers(0, 256, (*sizes[:2], channels), "u1")
    fast, portable = np.empty((2, *sizes[2:], channels), "u1")
    _native.resize_image(pixels, fast, False)
    _native.resize_image(pixels, portable, True)
    expected = Image.fromarray(pixels if channels == 3 else pixels[..., 0]).resize(sizes[:1:-1], Image.BILINEAR)
    assert (fast == portable).all() and difference(fast, expected).max() <= 1


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_images_come_upright_whatever_their_name(tmp_path, orientation, kind):
    exif = Image.Exif()
    exif[0x0112] = orientation
    PHOTO.save(path := tmp_path / "photo.jpg", kind, exif=exif, quality=95)
    assert difference(ff.read_images(path).collect()["image"].to_padded()[0], pillow_reads(path)).max() == 0
    small = ff.read_images(path, size=(14, 20)).collect()["image"][0]
    assert difference(small, pillow_reads(path).resize((20, 14), Image.BILINEAR)).mean() < 4


def test_class_folders_broken_metadata_and_bad_files(tmp_path):
    for name in ("cats", "dogs"):
        (tmp_path / name).mkdir()
        PHOTO.save(tmp_path / name / "_DSC1.JPG", exif=b"Exif\0\0MM\0*\xff\xff\xff\xff")
    (tmp_path / "labels.txt").write_text("cats dogs")
    assert ff.read_images(tmp_path, size=8, mode="L").collect()["image"].shape == (2, 8, 8, 1)
    (tmp_path / "cats" / "cut.jpg").write_bytes((tmp_path / "dogs" / "_DSC1.JPG").read_bytes()[:900])
    (tmp_path / "cats" / "page.jpg").write_text("<html>")
    with pytest.raises(ff.DataError, match=r"cut.jpg, column 'image': the image cannot be decoded"):
        ff.read_images(tmp_path, size=8).collect()
    with pytest.warns(ff.FeedframeWarning, match="Skipped 2 bad rows"):
        assert ff.read_images(tmp_path, size=8, on_error="skip").collect()["label"].tolist() == ["cats", "dogs"]
    assert ff.read_images(tmp_path).select("label").count() == 4
    files = ff.read_files(tmp_path).collect()
    assert (files["path"][-1], files["bytes"][-1], len(files["path"])) == (
        str(tmp_path / "labels.txt"),
        b"cats dogs",
        5,
    )


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_the_limit_on_pixels(monkeypatch, kind):
    PHOTO.save(data := io.BytesIO(), kind)
    frame = ff.from_arrays({"b": [data.getvalue(), None]}).select(y=ff.col("b").decode_image(2))
    assert frame.to_arrow()["y"].is_null().to_pylist() == [False, True]
    monkeypatch.setenv("FEEDFRAME_MAX_IMAGE_PIXELS", "6000")
    with pytest.raises(ff.DataError, match=r"96 x 64, is over the limit.*FEEDFRAME_MAX_IMAGE_PIXELS"):
        frame.to_arrow()


def test_a_mask_of_32_bit_integers_is_refused_and_not_made_black(tmp_path):
    Image.fromarray(np.arange(20, dtype="int32").reshape(4, 5)).save(tmp_path / "mask.tif")
    with pytest.raises(ff.DataError, match="32 bits"):
        ff.read_images(tmp_path).collect()


def test_images_may_be_named_like_notes(tmp_path):
    PHOTO.save(tmp_path / "license.plate.jpg"), PHOTO.save(tmp_path / "README.png")
    (tmp_path / "LICENSE").touch(), (tmp_path / "README.rst").touch()
    assert ff.read_images(tmp_path).count() == 2
