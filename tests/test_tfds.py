import io
import json
import zlib

import numpy as np
import pytest
from PIL import Image
from public_data import DATA, needs_data
from wire import write_examples

import feedframe as ff

TFDS = DATA / "tfrecord/generated/tfds/toy"


def stored_features(tf, path):
    return [
        tf.train.Example.FromString(record.numpy()).features.feature for record in tf.data.TFRecordDataset(str(path))
    ]


@needs_data
def test_every_kind_of_feature(tf):
    stored = stored_features(tf, TFDS / "cfg/1.0.0/toy-train.tfrecord-00000-of-00001")[1]

    def pictures(key):
        return [np.asarray(Image.open(io.BytesIO(data))) for data in stored[key].bytes_list.value]

    frame = ff.read_tfds(TFDS, "train")
    first, row = frame.to_arrow().to_pylist()
    names = (TFDS / "cfg/1.0.0/label.labels.txt").read_text().split()
    assert row == {
        "aud": [1, 2, 3],
        "by": [0, 1],
        "depth": pictures("depth")[0].view("f4").tolist(),
        "dyn1": [[0, 1], [2, 3]],
        "dyn2": [[0, 1]],
        "img": pictures("img")[0].tolist(),
        "label": 1,
        "label/name": names[1],
        "nest/b": True,
        "nest/d": float(np.float32(0.1)),
        "nest/h": 1.5,
        "nest/u": 2**64 - 1,
        "nest/u8": [[1, 2], [3, 4]],
        "obj/box": np.reshape(stored["obj/box"].float_list.value, (2, 4)).tolist(),
        "obj/l": [1, 1],
        "obj/l/name": [(TFDS / "cfg/1.0.0/obj-l.labels.txt").read_text().split()[1]] * 2,
        "rag": [[1, 2], [], [3]],
        "rag3": [[[1], [2, 3]], [[4]]],
        "sc": 3,
        "seqdyn": [[0, 1], [5, 6]],
        "steps/is_last": [False, False, True],
        "steps/obs/im": [picture.tolist() for picture in pictures("steps/obs/im")],
        "steps/obs/s": [[0, 0.5], [1, 1.5], [2, 2.5]],
        "steps/tok": [[], [0], [0, 1]],
        "tr/de": "b",
        "tr/en": "a",
        "txt": "é",
        "vid": [picture.tolist() for picture in pictures("vid")],
        "zl": np.frombuffer(zlib.decompress(stored["zl"].bytes_list.value[0])).tolist(),
    }
    assert (first["label"], first["label/name"], first["rag"], first["obj/box"]) == (-1, None, [], [])
    assert (frame.schema["nest/u8"], frame.schema["dyn1"]) == (ff.Dense("uint8", (2, 2)), ff.Ragged("int32", (2,)))
    assert len(list(frame.batches(1, shuffle=True))) == 2


@needs_data
def test_rlds_episodes(tf):
    folder = DATA / "tfrecord/tfds/bridge_dataset"
    stored = stored_features(tf, folder / "1.0.0/bridge_dataset-val.tfrecord-00000-of-00001")
    batch = next(iter(ff.read_tfds(folder, "val").batches(25, pad={"steps/action": 0})))
    np.testing.assert_array_equal(
        batch["steps/action"], [np.reshape(e["steps/action"].float_list.value, (-1, 7)) for e in stored]
    )
    frames = stored[3]["steps/observation/image_0"].bytes_list.value
    np.testing.assert_array_equal(
        batch["steps/observation/image_0"][3], [Image.open(io.BytesIO(data)) for data in frames]
    )
    assert ff.read_tfds(folder, "val", decode_images=False).collect()["steps/observation/image_0"][3].tolist() == list(
        frames
    )


@pytest.fixture
def folder(tmp_path):
    """In the older form of features.json."""
    for split, numbers in [("train", range(10)), ("test", range(10, 12))]:
        write_examples(tmp_path / f"d-{split}.tfrecord-00000-of-00001", [{"n": n, "m": [n, 1, 2, 3]} for n in numbers])
    splits = [{"name": "train", "shardLengths": ["10"]}, {"name": "test", "shardLengths": ["2"]}]
    shapes = {"n": [], "m": [2, None]}
    tensors = {
        name: {"type": "a.Tensor", "content": {"shape": shape, "dtype": "int32"}} for name, shape in shapes.items()
    }
    (tmp_path / "dataset_info.json").write_text(json.dumps({"name": "d", "splits": splits}))
    (tmp_path / "features.json").write_text(json.dumps({"type": "a.FeaturesDict", "content": tensors}))
    return tmp_path


@pytest.mark.parametrize(
    ("split", "rows"), [("train[:80%]", range(8)), ("train[2:-5]", range(2, 5)), ("train[80%:]+test", range(8, 12))]
)
def test_splits_and_their_slices(folder, split, rows):
    assert ff.read_tfds(folder, split).to_arrow().to_pylist() == [{"m": [[n, 1], [2, 3]], "n": n} for n in rows]


def test_a_wrong_split_or_a_missing_shard_is_named(folder):
    with pytest.raises(ff.SchemaError, match="The splits are 'train', 'test'"):
        ff.read_tfds(folder, "validation")
    (folder / "d-test.tfrecord-00000-of-00001").unlink()
    with pytest.raises(FileNotFoundError, match="d-test"):
        ff.read_tfds(folder, "test")


@pytest.mark.parametrize("rows", [0, 3])
@pytest.mark.parametrize("shuffle", [False, True])
def test_a_shard_that_is_not_as_long_as_stated_is_named(folder, rows, shuffle):
    write_examples(folder / "d-train.tfrecord-00000-of-00001", [{"n": 1, "m": [1, 2]}] * rows)
    with pytest.raises(ff.DataError, match=f"d-train.* has {rows} records, but dataset_info.json says 10"):
        list(ff.read_tfds(folder, "train").batches(4, shuffle=shuffle))
    assert ff.read_tfds(folder, "train", on_error="skip").count() == rows
