"""Crops and flips: their pixels, their distribution, and what a draw depends on."""

import io
import math
import pickle
import random
from itertools import islice

import numpy as np
import pytest
from PIL import Image, ImageOps
from scipy import stats
from wire import write_examples

import feedframe as ff
from feedframe import _native, col

pytestmark = pytest.mark.filterwarnings("ignore:Each batch draws on")

IMAGE = col("image")


def encoded(height=40, width=56, kind="JPEG", seed=0, **options):
    noise = np.random.default_rng(seed).integers(0, 256, (7, 7, 3), "u1")
    Image.fromarray(noise).resize((width, height)).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def pillow(data, box, size=None, flip=False, mode="RGB"):
    top, left, height, width = map(int, box)
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert(mode)
    image = image.crop((left, top, left + width, top + height))
    image = image.resize(size[::-1], Image.BILINEAR) if size else image
    return np.atleast_3d(ImageOps.mirror(image) if flip else image).astype(int)


def values(frame, expression):
    return frame.select(y=expression).to_arrow()["y"].to_pylist()


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_pixels_are_pillows_for_the_same_box(kind, orientation):
    (exif := Image.Exif())[0x0112] = orientation
    data = encoded(kind=kind, exif=exif)
    frame = ff.from_arrays({"image": [data] * 6, "flip": [True, False] * 3})
    frame = frame.assign(box=IMAGE.random_crop("a", (0.001, 1), (0.2, 5)))
    assert values(frame, IMAGE.image_size())[0] == ([56, 40] if orientation > 4 else [40, 56])
    assert values(frame, IMAGE.image_size(exif=False))[0] == [40, 56]
    for size, mode, first in [
        ((9, 14), "RGB", True),
        ((30, 21), "RGBA", True),
        (None, "RGB", True),
        ((9, 9), "RGB", False),
    ]:
        image = IMAGE.decode_image(size, mode, crop=col("box"), flip=col("flip"), channels_first=first)
        for row in frame.assign(y=image).to_arrow().to_pylist():
            pixels = np.moveaxis(row["y"], 0, 2) if first else np.array(row["y"])
            assert np.abs(pixels - pillow(data, row["box"], size, row["flip"], mode)).max() <= bool(size)


def test_the_pixels_do_not_depend_on_the_cpu(monkeypatch):
    images = [encoded(30 + 9 * n, 200 - 7 * n, seed=n, subsampling=n % 3) for n in range(24)]
    views = {
        f"{mode} {crop}": IMAGE.decode_image(20, mode, crop=crop, flip="random", channels_first=mode == "RGB")
        for mode in ("RGB", "L", "RGBA")
        for crop in (None, "random", "center")
    }
    frame = ff.from_arrays({"image": images}).select(views)
    quick = frame.collect()
    monkeypatch.setattr(_native, "decode_jpegs", lambda _, requests, *rest: np.zeros(len(requests), "u1"))
    assert all(np.array_equal(pixels, quick[name]) for name, pixels in frame.collect().items())


def published_crop(height, width, scale, ratio, rng):
    """Ten tries of a uniform area and a log-uniform aspect, and then the largest central box of an allowed aspect."""
    for _ in range(10):
        area, aspect = height * width * rng.uniform(*scale), math.exp(rng.uniform(*map(math.log, ratio)))
        h, w = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
        if 0 < h <= height and 0 < w <= width:
            return rng.randint(0, height - h), rng.randint(0, width - w), h, w
    h, w = min(height, round(width / ratio[0])), min(width, round(height * ratio[1]))
    return (height - h) // 2, (width - w) // 2, h, w


@pytest.mark.parametrize(
    ("size", "ranges"),
    [((375, 500), ()), ((40, 400), ()), ((300, 30), ()), ((5, 6), ()), ((90, 70), ((0.9, 1), (0.5, 3)))],
    ids=str,
)
def test_random_crops_have_the_published_distribution(size, ranges):
    def traits(boxes):
        top, left, height, width = boxes.T
        return [*boxes.T, height * width, width / height, top + height, left + width, top - left]

    data, rng = encoded(*size, quality=1), random.Random(0)
    ours = ff.from_arrays({"image": [data] * 10_000}).select(y=IMAGE.random_crop("crop", *ranges)).collect()["y"]
    theirs = np.array([published_crop(*size, *(ranges or ((0.08, 1), (3 / 4, 4 / 3))), rng) for _ in range(10_000)])
    assert all(stats.ks_2samp(a, b, method="asymp").pvalue > 0.001 for a, b in zip(traits(ours), traits(theirs)))
    assert (ours[:, :2] >= 0).all() and (ours[:, 2:] > 0).all() and (ours[:, :2] + ours[:, 2:] <= size).all()


def test_the_boxes_never_change():
    frame = ff.from_arrays({"image": [encoded(375, 500), encoded(1, 1), encoded(7, 900, "PNG")]})
    assert values(frame, IMAGE.center_crop()) == [[23, 86, 328, 328], [0, 0, 1, 1], [0, 447, 6, 6]]
    assert values(frame, IMAGE.random_crop("crop")) == [[12, 222, 185, 204], [0, 0, 1, 1], [0, 445, 7, 9]]


def test_the_words_stand_for_expressions_and_a_mask_follows_its_image():
    ids = np.arange(40 * 56, dtype="u2").reshape(40, 56)
    Image.fromarray(ids).save(mask := io.BytesIO(), "PNG")
    frame = ff.from_arrays({"image": [data := encoded()] * 20, "mask": [mask.getvalue()] * 20})
    batch = frame.select(
        box=IMAGE.random_crop("crop"),
        flip=ff.random("flip") < 0.5,
        image=IMAGE.decode_image(8, crop="random", flip="random"),
        mask=col("mask").decode_image(8, "raw", crop="random", flip="random"),
        central=IMAGE.decode_image(8, crop="center", flip=True),
    ).collect()
    assert 3 < batch["flip"].sum() < 17
    assert np.abs(batch["central"] - pillow(data, (2, 10, 35, 35), (8, 8), True)).max() <= 1
    for (top, left, height, width), flip, image, mask in zip(*islice(batch.values(), 4)):
        assert np.abs(image - pillow(data, (top, left, height, width), (8, 8), flip)).max() <= 1
        rows, columns = (
            start + ((np.arange(8) + 0.5) * side / 8).astype(int) for start, side in ((top, height), (left, width))
        )
        assert np.array_equal(mask[:, :: -1 if flip else 1, 0], ids[np.ix_(rows, columns)])


def by_id(batches):
    return {int(n): pixels.tobytes() for batch in batches for n, pixels in zip(batch["id"], batch["y"])}


@pytest.fixture(params=["records", "files", "steps"])
def augmented(request, tmp_path):
    """Sixty rows, with `id` and `y`."""
    images, options = [encoded(seed=n) for n in range(60)], {"crop": "random", "flip": "random"}
    if request.param == "files":
        for number, data in enumerate(images):
            (tmp_path / f"{number:02}.jpg").write_bytes(data)
        return ff.read_images(tmp_path, size=12, **options).with_index("id").select("id", y=IMAGE)
    step = 1 if request.param == "records" else 5
    write_examples(
        tmp_path / "a", ({"id": [*range(n, n + step)], "image": images[n : n + step]} for n in range(0, 60, step))
    )
    schema = {"id": "int64", "image": "bytes"} if step == 1 else {"id": ff.Ragged("int64"), "image": ff.Ragged("bytes")}
    frame = ff.read_tfrecord(tmp_path / "a", schema=schema).select("id", y=IMAGE.decode_image(12, **options))
    return frame if step == 1 else frame.explode("id", "y")


def test_the_same_pixels_on_any_ranks_threads_and_batch_size_and_after_a_resume(augmented):
    expected = by_id(augmented.batches(60, seed=3, threads=1))
    assert (
        len(expected) == 60 and by_id(pickle.loads(pickle.dumps(augmented)).batches(7, seed=3, threads=3)) == expected
    )
    ranks = [augmented.batches(4, shuffle=True, seed=3, shard=(rank, 3)) for rank in range(3)]
    seen = [batch for loader in ranks for batch in islice(loader, 2)]
    for rank in range(2):
        (loader := augmented.batches(6, shuffle=True, seed=3, shard=(rank, 2))).load_state_dict(ranks[0].state_dict())
        seen += loader
    assert by_id(seen) == expected


def test_each_epoch_and_each_seed_has_new_pixels(augmented):
    loader = augmented.batches(16, shuffle=True)
    first, *others = by_id(loader), by_id(loader), by_id(augmented.batches(16, seed=1))
    assert not any(first[n] == other[n] for other in others for n in range(60))


FILM = ff.from_arrays({"image": [[encoded(seed=6 * n + t) for t in range(3 + 2 * n)] for n in range(4)]}).with_index(
    "n"
)


def test_a_crop_before_explode_is_the_episodes_and_is_decoded_late(monkeypatch):
    drawn = FILM.assign(y=IMAGE.decode_image(8, crop="random", flip="random"), box=IMAGE.random_crop("crop"))
    steps = drawn.assign(flip=ff.random("flip") < 0.5).explode("y", "box", "image")
    batch = next(iter(steps.batches(24, shuffle=True, seed=5)))
    assert len({(n, *box) for n, box in zip(batch["n"], batch["box"])}) == len(np.unique(batch["box"], axis=0)) == 4
    for data, box, flip, pixels in zip(batch["image"], batch["box"], batch["flip"], batch["y"]):
        assert np.abs(pixels - pillow(data, box, (8, 8), flip)).max() <= 1

    counts, decode = [], _native.decode_jpegs
    monkeypatch.setattr(_native, "decode_jpegs", lambda *given: counts.append(len(given[2])) or decode(*given))
    steps.with_index().filter(col("index") % 8 == 0).collect()
    assert sum(counts) == 3


def test_a_central_crop_before_explode_and_windows():
    steps = FILM.assign(y=IMAGE.decode_image(8, crop="center")).explode("y", "image")
    batch = steps.windows({"past": ("y", 0, 1)}, by="n").collect()
    expected = [pillow(data, (2, 10, 35, 35), (8, 8)) for data in batch["image"]]
    assert np.abs(batch["past"][:, 0] - expected).max() <= 1


def test_a_crop_after_explode_is_the_steps_in_every_window():
    steps = FILM.explode("image").select("n", y=IMAGE.decode_image(8, crop="random"), box=IMAGE.random_crop("crop"))
    (batch,) = steps.windows({"past": ("y", -1, 1)}, by="n", edge="repeat").batches(24)
    later = np.flatnonzero(batch["past_valid"][:, 0])
    assert len(np.unique(batch["box"], axis=0)) == 24 and np.array_equal(batch["past"][:, 1], batch["y"])
    assert len(later) == 20 and np.array_equal(batch["past"][later, 0], batch["y"][later - 1])


def test_a_window_of_encoded_images_has_one_crop():
    steps, past = FILM.explode("image").windows({"past": ("image", -2, 1)}, by="n", edge="repeat"), col("past")
    pixels = past.decode_image((8, 6), crop="random", flip="random", channels_first=True)
    steps = steps.select("past", y=pixels, box=past.random_crop("crop"), flip=ff.random("flip") < 0.5)
    assert steps.schema["y"] == ff.Dense("uint8", (3, 3, 8, 6))
    (batch,) = steps.batches(24, shuffle=True)
    assert (batch["box"] == batch["box"][:, :1]).all() and len(np.unique(batch["box"], axis=0)) == 24
    for window, images, boxes, flip in zip(*batch.values()):
        expected = [pillow(data, boxes[0], (8, 6), flip) for data in window]
        assert np.abs(np.moveaxis(images, 1, 3) - expected).max() <= 1


def test_tensors_of_images_take_a_box_for_the_row_or_for_each():
    a, b = encoded(), encoded(20, 30, "PNG")
    frame = ff.from_arrays({"a": [a, None], "b": [b, a]}).select(image=ff.stack(["a", "b"]))
    boxes = [[1, 2, 3, 4], [5, 6, 3, 4]]
    assert values(frame, IMAGE.image_size()) == [[[40, 56], [20, 30]], [[None, None], [40, 56]]]
    for size in (None, (3, 4)):
        each, _ = values(frame, IMAGE.decode_image(size, crop=ff.lit(boxes), flip=ff.lit([False, True])))
        assert each == [pillow(a, boxes[0]).tolist(), pillow(b, boxes[1], flip=True).tolist()]
        shared, with_null = values(frame, IMAGE.decode_image(size, crop=boxes[0]))
        assert shared == [each[0], pillow(b, boxes[0]).tolist()] and with_null[1] == each[0]
    assert len(frame.limit(0).select(y=IMAGE.decode_image(4, crop="random")).to_arrow()) == 0


def test_a_null_image_crop_or_flip_gives_a_null():
    data = encoded()
    frame = ff.from_arrays(
        {"image": [None, data, data, data], "top": [0, None, 0, 0], "flip": [True, True, None, True]}
    )
    box = ff.stack(["top", ff.lit(0), ff.lit(2), ff.lit(2)])
    for size in (None, 2):
        found = values(frame, IMAGE.decode_image(size, crop=box, flip=col("flip")))
        assert found == [None, None, None, pillow(data, (0, 0, 2, 2), flip=True).tolist()]
    assert [box is None for box in values(frame, IMAGE.random_crop("a"))] == [True, False, False, False]


@pytest.mark.parametrize(
    "box", [(-1, 0, 4, 4), (0, 0, 0, 4), (37, 0, 4, 4), (0, 0, 4, 57), (2**62, 0, 2**62, 1)], ids=str
)
@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_a_box_outside_its_image_is_an_error(box, kind):
    with pytest.raises(ff.DataError, match=r"not within the image, which is 40 high and 56 wide"):
        values(ff.from_arrays({"image": [encoded(kind=kind)]}), IMAGE.decode_image(4, crop=box))


def test_bad_files_are_skipped_and_the_others_keep_their_crops(tmp_path):
    for number in range(5):
        (tmp_path / f"{number}.jpg").write_bytes(encoded(seed=number))
    expected = ff.read_images(tmp_path, size=4, crop="random").collect()["image"]
    (tmp_path / "1.jpg").write_bytes(b"<html>"), (tmp_path / "3.jpg").write_bytes(encoded()[:-99])
    with pytest.warns(ff.FeedframeWarning, match="Skipped 2 bad rows"):
        kept = ff.read_images(tmp_path, size=4, crop="random", on_error="skip").collect()["image"]
    assert np.array_equal(kept, expected[::2])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: IMAGE.decode_image(crop="centre"), "'random', 'center'"),
        (lambda: IMAGE.decode_image(crop=(0.1, 0.1, 0.5, 0.5)), "integers"),
        (lambda: IMAGE.decode_image(crop=224), "top, left, height, width"),
        (lambda: IMAGE.decode_image(crop=[[0, 0, 1, 1]] * 2), "for each row or each image"),
        (lambda: IMAGE.decode_image(flip=0.5), "flip"),
        (lambda: IMAGE.decode_image(flip=ff.random("flip")), "a bool"),
        (lambda: IMAGE.random_crop((0.5, 1)), "has a name"),
        (lambda: IMAGE.random_crop("a", scale=(1, 0.5)), "scale"),
        (lambda: IMAGE.random_crop("a", ratio=(0, 1)), "ratio"),
        (lambda: IMAGE.center_crop(224), "at most 1"),
        (lambda: IMAGE.decode_image(4).image_size(), "needs bytes"),
    ],
)
def test_mistakes_are_refused_where_they_are_written(make, message):
    with pytest.raises(ff.SchemaError, match=message):
        ff.from_arrays({"image": [b""]}).select(y=make())


def test_a_fit_on_cropped_pixels_is_saved(tmp_path):
    frame = FILM.explode("image")
    pixels = IMAGE.decode_image(2, crop="center", flip=True, channels_first=True, exif=False)
    (fitted := ff.fit.Fitted.fit(frame, y=ff.fit.standardize(pixels))).save(tmp_path / "fit.json")
    loaded = ff.fit.Fitted.load(tmp_path / "fit.json")
    assert np.array_equal(frame.select(loaded).collect()["y"], frame.select(fitted).collect()["y"])


@pytest.mark.parametrize("given", [{"flip": col("flip")}, {"crop": col("box")}])
def test_a_crop_or_flip_for_each_step_stays_with_it_when_there_are_as_many_cameras(given):
    Image.fromarray(np.array([[0, 255]], "u1")).save(file := io.BytesIO(), "PNG")
    files = np.array([[[file.getvalue()] * 2] * 2], object)
    frame = ff.from_arrays({"b": files, "flip": [[True, False]], "box": np.array([[[0, 0, 1, 1], [0, 1, 1, 1]]])})
    frame = frame.select(x=col("b").decode_image((1, 2), "L", **given))
    assert frame.explode("x").collect()["x"].tolist() == frame.collect()["x"][0].tolist()


def test_a_size_over_the_limit_on_pixels_is_refused_where_it_is_written():
    with pytest.raises(ff.SchemaError, match="FEEDFRAME_MAX_IMAGE_PIXELS"):
        ff.from_arrays({"b": [b""]}).select(x=col("b").decode_image(65_536))


@pytest.mark.parametrize("crop", [None, "random"])
def test_pixels_in_place_of_bytes_are_told_the_way_out(crop):
    with pytest.raises(ff.SchemaError, match="decode_images=False"):
        ff.from_arrays({"x": np.zeros((1, 4, 4, 3), "uint8")}).select(y=col("x").decode_image(2, crop=crop))
