"""The rows of docs/migrating.md about features of varying length give TensorFlow's values."""

import re

import numpy as np
import pytest
from public_data import ROOT

import feedframe as ff

tf = pytest.importorskip("tensorflow")


def row(start, **names):
    """The right-hand side of the row that starts so."""
    (code,) = re.findall(rf"^\| {re.escape(start)}.* \| `(.*)` \|$", (ROOT / "docs/migrating.md").read_text(), re.M)
    return eval(code, {"ff": ff, "np": np, **names})


def assert_same_entries(found, tensor):
    found = found.tocoo()
    assert np.column_stack(found.coords).tolist() == tensor.indices.numpy().tolist()
    assert found.data.tolist() == tensor.values.numpy().tolist()


def test_from_tfrecord(tmp_path):
    examples = [tf.train.Example() for _ in range(4)]  # the last has neither key
    for example, numbers, words in zip(examples, [[5, 0, 5], [], [7]], [[b"a", b""], [b"\xff"], []]):
        example.features.feature["history"].int64_list.value.extend(numbers)
        example.features.feature["country"].bytes_list.value.extend(words)
    records = [example.SerializeToString() for example in examples]
    with tf.io.TFRecordWriter(path := str(tmp_path / "a")) as writer:
        for record in records:
            writer.write(record)
    spec = {"history": tf.io.VarLenFeature(tf.int64), "country": tf.io.VarLenFeature(tf.string)}
    theirs = tf.io.parse_example(records, spec)

    frame, text = row("`VarLenFeature(tf.int64)`", path=path), row("`VarLenFeature(tf.string)`", path=path)
    for name, lists in (frame.collect() | text.collect()).items():
        expected = tf.RaggedTensor.from_sparse(theirs[name])
        assert lists.values.tolist() == expected.values.numpy().tolist()
        assert lists.offsets.tolist() == expected.row_splits.numpy().tolist()
    assert_same_entries(frame.select(y=row("its `SparseTensor`")).collect()["y"], theirs["history"])
    (batch,) = row("`tf.sparse.to_dense`", frame=frame)
    assert batch["history"].tolist() == tf.sparse.to_dense(theirs["history"]).numpy().tolist()


def test_from_csv(tmp_path):
    lines = ["1.5,,a b,1;2.5", ",0,,", "0,7,c,0"]
    (tmp_path / "a.csv").write_text("\n".join(["price,area,name,s", *lines]))
    frame = ff.read_csv(tmp_path / "a.csv", schema_overrides={"s": "str"})
    price, area, name, several = tf.io.decode_csv(lines, [np.nan, -1, "", ""])

    def entries(values, present):
        places = tf.where(present[:, None])
        return tf.SparseTensor(places, values[present], [len(lines), 1])

    def ours(start):
        return frame.select(y=row(start)).collect()["y"]

    assert_same_entries(ours("a `VarLenFeature` of floats"), entries(price, ~tf.math.is_nan(price)))
    assert_same_entries(ours("one of integers"), entries(area, area != -1))
    words = tf.RaggedTensor.from_sparse(entries(name, name != "")).to_list()
    assert [[word.encode() for word in each] for each in ours("one of text").to_list()] == words
    numbers = tf.strings.to_number(tf.strings.split(tf.strings.regex_replace(several, ";", " ")))
    assert ours("several numbers").to_list() == numbers.to_list()
