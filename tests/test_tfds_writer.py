"""Datasets that TensorFlow Datasets writes, against what its own reader gives."""

import io
import json
import os
import wave

import numpy as np
import pytest
from PIL import Image

import feedframe as ff

RANDOM = np.random.default_rng(0)
RGBA = RANDOM.integers(0, 256, (5, 7, 4), "u1")
DEEP = RANDOM.integers(0, 1 << 16, (5, 7, 3), "u2")


@pytest.fixture(scope="module")
def tfds(tf):
    import tensorflow_datasets

    tensorflow_datasets.core.utils.gcs_utils._is_gcs_disabled = True
    return tensorflow_datasets


def write(tfds, root, features, **splits):
    (folder := root / "toy" / "1.0.0").mkdir(parents=True)
    identity = tfds.core.DatasetIdentity("toy", tfds.core.Version("1.0.0"), str(folder), "")
    info = tfds.core.DatasetInfo(builder=identity, features=tfds.features.FeaturesDict(features))
    writer = tfds.core.SequentialWriter(info, max_examples_per_shard=60, file_format="tfrecord")
    writer.initialize_splits(list(splits))
    writer.add_examples(splits)
    writer.close_all()
    return folder


def write_row(tfds, root, cases):
    """`cases` has a feature and a value for each name."""
    return write(tfds, root, {k: case[0] for k, case in cases.items()}, train=[{k: c[1] for k, c in cases.items()}])


def plain(value):
    if hasattr(value, "to_list"):
        value = value.to_list()
    elif hasattr(value, "numpy"):
        value = np.asarray(value.numpy()).tolist()
    if isinstance(value, list) or hasattr(value, "element_spec"):
        return [plain(item) for item in value]
    return value.encode() if isinstance(value, str) else value


def both_rows(tfds, folder):
    (theirs,) = tfds.builder_from_directory(folder).as_dataset(split="train")
    theirs = {name: plain(value) for name, value in tfds.core.utils.flatten_nest_dict(theirs).items()}
    (ours,) = ff.read_tfds(folder, "train").to_arrow().to_pylist()
    return {name: plain(ours[name]) for name in theirs}, theirs


def assert_same(tfds, root, cases):
    ours, theirs = both_rows(tfds, write_row(tfds, root, cases))
    assert {name: (ours[name], theirs[name]) for name in theirs if ours[name] != theirs[name]} == {}


def saved(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def wav(channels):
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((channels, 2, 8000, 0, "NONE", ""))
        sound.writeframes(np.array([1, -2, 300, -32768], "<i2").tobytes())
    return io.BytesIO(file.getvalue())


def test_every_kind_of_feature_with_a_description(tfds, tmp_path):
    f = tfds.features
    doc = {"doc": f.Documentation(desc="What it is.", value_range="Any.")}
    cases = {
        "scalar": (f.Scalar(np.int16, **doc), -7),
        "strings": (f.Tensor(shape=(2,), dtype=np.str_, **doc), ["a", "é"]),
        "text": (f.Text(**doc), "é"),
        "label": (f.ClassLabel(names=["a", "b"], **doc), "b"),
        "image": (f.Image(**doc), RGBA[..., :3]),
        "depth": (f.Image(shape=(5, 7, 1), dtype=np.float32, **doc), DEEP[..., :1].astype("f4") / 3),
        "mask": (f.LabeledImage(labels=256, **doc), RGBA[..., :1]),
        "video": (f.Video((None, 5, 7, 3), **doc), [RGBA[..., :3], RGBA[..., 1:]]),
        "audio": (f.Audio(**doc), [1, -2]),
        "box": (f.BBoxFeature(**doc), f.BBox(0.0, 0.25, 0.5, 1.0)),
        "dict": (f.FeaturesDict({"features": np.bool_, "type": np.str_}, **doc), {"features": True, "type": "a"}),
        "pair": (f.Translation(["de", "en"], **doc), {"de": "ja", "en": "yes"}),
        "pairs": (f.TranslationVariableLanguages(["de", "en"], **doc), {"de": ["ja", "doch"], "en": "yes"}),
        "list": (f.Sequence(np.int64, **doc), [4, 5]),
        "empty": (f.Sequence(f.Image()), []),
        "lists": (f.Sequence(f.Sequence(f.Text())), [["a"], [], ["b", "c"]]),
        "fixed": (f.Sequence(f.Tensor(shape=(None,), dtype=np.int32), length=2), [[1, 2, 3], [4, 5, 6]]),
        "steps": (f.Dataset(f.Sequence(np.int32), **doc), [[1], [2, 3]]),
        "packed": (f.Sequence(f.Tensor(shape=(None,), dtype=np.int32, encoding="zlib")), [[1, 2], [3, 4]]),
    }
    assert_same(tfds, tmp_path, cases)


@pytest.mark.parametrize("encoding", ["none", "bytes", "zlib"])
def test_tensors_and_sounds_in_every_encoding(tf, tfds, tmp_path, encoding):
    f, cases = tfds.features, {}
    dtypes = ["bool", "int8", "uint8", "int16", "uint16", "int32", "int64", "uint64", "float16", "float32", "float64"]
    for dtype in map(np.dtype, dtypes + [tf.bfloat16.as_numpy_dtype] * (encoding != "none")):
        feature = f.Tensor(shape=(None, 2), dtype=tf.as_dtype(dtype), encoding=encoding)
        cases[dtype.name] = feature, np.array([[0, 1], [-1, 100]]).astype(dtype)
    for shape in [(), (2, 3), (2, None)] + [(None, None)] * (encoding != "none"):
        values = np.arange(6, dtype="i4").reshape(2, 3) if shape else np.int32(5)
        cases[f"shape{len(cases)}"] = f.Tensor(shape=shape, dtype=np.int32, encoding=encoding), values
    cases["mono"] = f.Audio(file_format="wav", encoding=encoding), wav(1)
    cases["stereo"] = f.Audio(file_format="wav", shape=(None, 2), dtype=np.int16, encoding=encoding), wav(2)
    if encoding != "none":
        cases["sounds"] = f.Sequence(f.Audio(file_format="wav", encoding=encoding)), [wav(1), wav(1)]
    assert_same(tfds, tmp_path, cases)


def pngs():
    picture = Image.fromarray(RGBA)
    palette = picture.convert("RGB").quantize(9)
    return {
        **{mode: saved(picture.convert(mode)) for mode in ("1", "L", "LA", "RGB", "RGBA")},
        "palette": saved(palette),
        "clear_palette": saved(palette, transparency=2),
        "clear_grey": saved(Image.fromarray(RGBA[..., 0]), transparency=int(RGBA[0, 0, 0])),
        "deep_grey": saved(Image.fromarray(DEEP[..., 0])),
    }


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("channels", [1, 3, 4, None])
def test_any_png_in_any_image_feature(tf, tfds, tmp_path, channels, dtype):
    feature, files = tfds.features.Image(shape=(None, None, channels), dtype=dtype), pngs()
    if channels == 4:  # TensorFlow makes those of fewer than 8 bits almost transparent, and we do not
        del files["1"], files["palette"]
    if dtype == np.uint8 and channels != 1:
        files["deep_colour"] = tf.image.encode_png(DEEP).numpy()
    assert_same(tfds, tmp_path, {name: (feature, data) for name, data in files.items()})


@pytest.mark.parametrize("channels", [1, 3])
def test_jpegs_differ_only_by_the_decoders_rounding(tfds, tmp_path, channels):
    feature, photo = tfds.features.Image(shape=(None, None, channels)), Image.fromarray(RGBA[..., :3]).resize((40, 24))
    cases = {mode: (feature, saved(photo.convert(mode), "JPEG")) for mode in ("L", "RGB")}
    ours, theirs = both_rows(tfds, write_row(tfds, tmp_path, cases))
    assert max(np.abs(np.subtract(ours[name], theirs[name])).max() for name in cases) <= 5


def test_sound_files_stay_bytes_and_an_absent_value_is_null(tfds, tmp_path):
    f = tfds.features
    cases = {
        "a": (f.Audio(file_format="wav", lazy_decode=True), wav(1)),
        "b": (f.Scalar(np.int32, optional=True), None),
    }
    rows = ff.read_tfds(write_row(tfds, tmp_path, cases), "train").to_arrow().to_pylist()
    assert rows == [{"a": wav(1).read(), "b": None}]


def test_what_cannot_be_read_is_named(tfds, tmp_path):
    f = tfds.features
    cases = {
        "deep_colour": (f.Image(dtype=np.uint16), DEEP),
        "no_lengths": (f.Sequence(f.Tensor(shape=(None,), dtype=np.int32)), [[1, 2], [3, 4]]),
        "animation": (f.Image(shape=(None, None, None, 3)), saved(Image.fromarray(RGBA), "GIF")),
    }
    for name, case in cases.items():
        with pytest.raises(ff.DataError, match=f"'{name}'.*(decode_images=False|read_tfrecord)"):
            ff.read_tfds(write_row(tfds, tmp_path / str(len(name)), {name: case}), "train").collect()


def test_the_older_forms_of_the_metadata(tfds, tmp_path):
    f = tfds.features
    cases = {
        "features": (f.Tensor(shape=(2,), dtype=np.float32), [1.5, 2]),
        "mask": (f.LabeledImage(labels=256), RGBA[..., :1]),
        "pairs": (f.TranslationVariableLanguages(), {"de": "ja"}),
    }
    folder = write_row(tfds, tmp_path, cases)
    expected = both_rows(tfds, folder)[1]
    children = {name: feature.to_json() for name, (feature, _) in cases.items()}
    for node in (
        {"type": "tensorflow_datasets.core.features.features_dict.FeaturesDict", "content": children},
        f.FeaturesDict({name: feature for name, (feature, _) in cases.items()}).to_json(),
    ):
        (folder / "features.json").write_text(json.dumps(node))
        assert both_rows(tfds, folder) == (expected, expected)


def test_every_spelling_of_a_split(tfds, tmp_path):
    rows = [{"n": n} for n in range(230)]
    folder = write(tfds, tmp_path, {"n": np.int64}, train=rows[:205], test=rows[205:], spare=[])
    splits = tfds.builder_from_directory(folder).info.splits
    shards = splits["train"].filenames + splits["test"].filenames
    slices = "80:100% 10%:50 :12.5% -2.5%: :-10% 50%:50% 1_0:2_0 -7: 30:10 :0"
    slices += " :1shard 1:3shard 2shard -1shard -2shard: :0shard"
    for spelling in [tfds.Split.ALL, "test + all", "test[:3]+spare", *(f"train[{text}]" for text in slices.split())]:
        expected = []
        for part in splits[spelling].file_instructions:
            shard = shards.index(os.path.basename(part.filename))
            first = [0, 60, 120, 180, 205][shard] + part.skip
            expected += range(first, first + part.take)
        assert ff.read_tfds(folder, spelling).collect()["n"].tolist() == expected, spelling
    for spelling in ("train[5]", "train[1.5:]", "train[a:]", "train[1:2:3]", "all[:5]"):
        with pytest.raises(ff.SchemaError, match=r"no slice such as|no split"):
            ff.read_tfds(folder, spelling)
