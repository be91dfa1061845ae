import io
import pickle
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps, TiffImagePlugin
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
    _native.resize_image(pixels, (0, 0, *sizes[:2], 0, 0), False, fast, False, False)
    _native.resize_image(pixels, (0, 0, *sizes[:2], 0, 0), False, portable, False, True)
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


def decoded(data, *arguments, **options):
    frame = ff.from_arrays({"b": [data]}).select(y=ff.col("b").decode_image(*arguments, **options))
    return np.array(frame.to_arrow()["y"].to_pylist()[0])


def saved(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "GIF", "BMP", "WEBP", "TIFF", "PPM", "AVIF"])
def test_every_mode_that_pillow_writes(kind):
    written = 0
    for mode in ("1", "L", "LA", "P", "PA", "RGB", "RGBA", "RGBX", "CMYK", "YCbCr", "LAB"):
        try:
            data = saved(PHOTO.convert(mode), kind)
            Image.open(io.BytesIO(data)).load()  # Pillow 11 cannot read its own YCbCr TIFF
        except (OSError, ValueError):
            continue
        written += 1
        for wanted in ("RGB", "RGBA"):
            assert difference(decoded(data, mode=wanted), pillow_reads(io.BytesIO(data), wanted)).max() == 0, mode
    assert written >= 3


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ["TIFF", "GIF", "PNG", "WEBP", "AVIF"])
def test_further_pages_are_warned_of_once_and_can_be_chosen(tmp_path, kind):
    pages = [Image.new("RGB", (4, 4), (shade,) * 3) for shade in (0, 100, 200)]
    for name in "ab":
        pages[0].save(tmp_path / name, kind, save_all=True, append_images=pages[1:])
    with pytest.warns(ff.FeedframeWarning, match=f"A {kind} image has several pages.*page=0") as said:
        ff.read_images(tmp_path).collect()
    assert len(said) == 1
    for page in range(3):
        with Image.open(tmp_path / "a") as image:
            image.seek(page)
            pixels = ff.read_images(tmp_path, size=4, page=page).collect()["image"][0]
            assert difference(pixels, image.convert("RGB")).max() == 0
    with pytest.raises(ff.DataError, match="no page 3"):
        ff.read_images(tmp_path, page=3).collect()


@pytest.mark.filterwarnings("error")
def test_a_preview_is_no_page():
    small = PHOTO.resize((12, 8))
    assert decoded(saved(PHOTO, "MPO", save_all=True, append_images=[small])).shape == (64, 96, 3)
    with TiffImagePlugin.AppendingTiffWriter(file := io.BytesIO()) as tiff:
        for image, reduced in ((PHOTO, 0), (small, 1)):
            image.save(tiff, "TIFF", tiffinfo={254: reduced})
            tiff.newFrame()
    assert difference(decoded(file.getvalue()), PHOTO).max() == 0


IDS = np.arange(35, dtype="u1").reshape(5, 7) % 3


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ["PNG", "GIF", "BMP", "TIFF"])
def test_a_palette_masks_ids_are_kept_or_warned_of(kind):
    (mask := Image.fromarray(IDS)).putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
    data = saved(mask, kind)
    with pytest.warns(ff.FeedframeWarning, match='palette.*mode="raw"'):
        assert set(decoded(data, mode="L").flat) == {0, 38, 75}
    assert difference(decoded(data, mode="raw"), IDS).max() == 0
    for height, width in ((3, 3), (11, 13)):
        assert difference(decoded(data, (height, width), "raw"), mask.resize((width, height), Image.NEAREST)).max() == 0


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("kind", "dtype"), [("PNG", "<u2"), ("TIFF", "<u2"), ("TIFF", ">u2"), ("PPM", "i4")])
def test_16_bits_are_kept_or_their_loss_is_warned_of(kind, dtype):
    deep = (IDS * np.uint16(30_001)).astype(dtype)
    assert difference(decoded(saved(Image.fromarray(deep), kind), mode="raw"), deep).max() == 0
    assert difference(decoded(saved(Image.fromarray(deep), kind), mode="L"), deep >> 8).max() == 0
    with pytest.warns(ff.FeedframeWarning, match='black in 8 bits.*mode="raw"'):
        decoded(saved(Image.fromarray(IDS.astype(dtype)), kind))


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_raw_images_come_upright(kind):
    (exif := Image.Exif())[0x0112] = 6
    data = saved(Image.fromarray(IDS), kind, exif=exif)
    assert decoded(data, (7, 5), "raw")[..., 0].tolist() == np.rot90(IDS, -1).tolist()


def grey_tiff(bits, width, row, photometric=1):
    tags = {256: width, 257: 1, 258: bits, 262: photometric, 273: 8, 279: len(row)}
    entries = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
    return struct.pack("<4sI", b"II*", 8 + len(row)) + row + struct.pack("<H", len(tags)) + entries + bytes(4)


def grey_png(bits, width, row):
    chunks = b"IHDR" + struct.pack(">IIB4x", width, 1, bits), b"IDAT" + zlib.compress(b"\0" + row), b"IEND"
    return b"\x89PNG\r\n\x1a\n" + b"".join((len(c) - 4).to_bytes(4) + c + zlib.crc32(c).to_bytes(4) for c in chunks)


GREYS = {  # the file, its numbers, and how bright they look
    "pgm-20": (b"P5 3 1 20\n\0\1\x14", [0, 1, 20], [0, 13, 255]),
    "pgm-4095": (b"P5 2 1 4095\n\0\1\x0f\xff", [1, 4095], [0, 255]),
    "pgm-text": (b"P2 2 1 1000\n7 1000\n", [7, 1000], [1, 255]),
    "png-2": (grey_png(2, 4, b"\x1b"), [0, 1, 2, 3], [0, 85, 170, 255]),
    "png-4": (grey_png(4, 2, b"\x1f"), [1, 15], [17, 255]),
    "tiff-4": (grey_tiff(4, 2, b"\x1f"), [1, 15], [17, 255]),
    "tiff-12": (grey_tiff(12, 2, b"\0\x1f\xff"), [1, 4095], [0, 255]),
    "tiff-1-inverted": (grey_tiff(1, 2, b"\x80", 0), [1, 0], [0, 255]),
    "tiff-8-inverted": (grey_tiff(8, 2, b"\0\1", 0), [0, 1], [255, 254]),
}


@pytest.mark.parametrize(("data", "stored", "shown"), GREYS.values(), ids=GREYS)
def test_raw_greys_are_neither_stretched_nor_inverted(data, stored, shown):
    assert decoded(data, mode="raw").ravel().tolist() == stored
    assert decoded(data, mode="L").ravel().tolist() == shown


def test_raw_refuses_what_it_cannot_keep():
    assert decoded(saved(Image.fromarray(IDS > 0), "PNG"), mode="raw").max() == 1
    for image in (PHOTO, Image.fromarray(IDS.astype("f4")), Image.fromarray(IDS.astype("i4") - 1)):
        with pytest.raises(ff.DataError, match=r"one channel|do not fit uint16"):
            decoded(saved(image, "TIFF"), mode="raw")


def save_in(root, *folders):
    for folder in folders:
        (root / folder).mkdir(parents=True, exist_ok=True)
        PHOTO.save(root / folder / "a.jpg")


@pytest.mark.filterwarnings("error")
def test_labels_from_a_higher_folder(tmp_path):
    save_in(tmp_path, "cat/images", "dog/images")
    with pytest.warns(ff.FeedframeWarning, match="all called 'images'.*label_level=2"):
        usual = ff.read_images(tmp_path, size=2)
    settled, higher = ff.read_images(tmp_path, size=2, label_level=1, page=0), ff.read_images(tmp_path, label_level=2)
    assert (settled.collect()["label"].tolist(), higher.collect()["label"].tolist()) == (["images"] * 2, ["cat", "dog"])
    assert settled.batches(1).state_dict() == usual.batches(1).state_dict()
    assert higher.batches(1).state_dict()["data"] != usual.batches(1).state_dict()["data"]
    assert pickle.loads(pickle.dumps(settled)).count() == 2
    with pytest.raises(ff.SchemaError, match="not within 99 folders"):
        ff.read_images(tmp_path, label_level=99)


@pytest.mark.filterwarnings("error")
def test_a_folder_within_a_class_is_warned_of(tmp_path):
    save_in(tmp_path, ".", "home/cat", "home/dog", "farm/cat")
    assert ff.read_images(tmp_path).count() == 4
    save_in(tmp_path, "home/cat/more")
    with pytest.warns(ff.FeedframeWarning, match="labelled 'more'.*within the class 'cat'"):
        ff.read_images(tmp_path)


def test_skipping_is_advised_only_where_the_reader_can_skip(tmp_path):
    junk = ff.from_arrays({"image": [b"not an image"]})
    junk.write_parquet(tmp_path / "a.parquet")
    junk.write_tfrecord(tmp_path / "a.tfrecord")
    for frame, advised in [
        (ff.read_parquet(tmp_path / "a.parquet"), False),
        (ff.read_tfrecord(tmp_path / "a.tfrecord"), True),
    ]:
        with pytest.raises(ff.DataError, match="image") as error:
            frame.select(pixels=ff.col("image").cast("bytes").decode_image()).collect()
        assert ('on_error="skip"' in str(error.value)) == advised


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_exif_can_be_ignored(tmp_path, orientation, kind):
    (exif := Image.Exif())[0x0112] = orientation
    PHOTO.save(tmp_path / "plain", kind)
    PHOTO.save(tmp_path / "marked", kind, exif=exif)
    pixels = ff.read_images(tmp_path / "marked", exif=False).collect()["image"].to_padded()[0]
    assert difference(pixels, pillow_reads(tmp_path / "plain")).max() == 0


@pytest.mark.parametrize(("height", "width"), [(465, 497), (449, 451), (231, 113)])
def test_a_jpeg_that_is_decoded_smaller_is_not_shifted(height, width):
    down, across = np.mgrid[:height, :width]
    image = Image.fromarray((127 + 60 * np.sin(down / 9) + 60 * np.sin(across / 9)).astype("u1"))
    image.save(file := io.BytesIO(), "JPEG", quality=95)
    found = ff.from_arrays({"x": [file.getvalue()]}).select(x=ff.col("x").decode_image(56, "L")).collect()["x"]
    _, box = (small := Image.open(file)).draft("L", (56, 56))
    expected = np.asarray(small.resize((56, 56), Image.BILINEAR, box), int)
    assert np.abs(found[0, ..., 0] - expected).max() <= 1
