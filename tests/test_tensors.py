import numpy as np
import pytest
from public_data import DATA, needs_data

import feedframe as ff
from feedframe import col

DTYPES = "float16 float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64 bool complex64 complex128".split()


def decoded(expression, strings):
    return ff.from_arrays({"b": strings}).select(y=expression)


@pytest.mark.parametrize("dtype", DTYPES)
def test_parse_tensor_reads_content_and_typed_fields_as_tensorflow_does(tf, dtype):
    array = np.array([[-3, 0, 7], [100, 1, 2]]).astype(dtype)
    protos = [tf.make_tensor_proto(values, dtype, shape=(2, 3)) for values in (array[0, 0], array[0, :2].tolist())]
    strings = [tf.io.serialize_tensor(array).numpy(), *(proto.SerializeToString() for proto in protos)]
    expected = np.stack([tf.io.parse_tensor(string, dtype).numpy() for string in strings])
    np.testing.assert_array_equal(decoded(col("b").parse_tensor(dtype), strings).collect()["y"], expected, strict=True)


def test_sizes_that_vary_become_lists(tf):
    tensors = [[[b"a"], [b"bc"]], None, [[b"d", b"e"]]]
    frame = decoded(col("b").parse_tensor("bytes"), [t and tf.io.serialize_tensor(t).numpy() for t in tensors])
    assert frame.schema["y"] == ff.Ragged(ff.Ragged("bytes"))
    assert frame.to_arrow()["y"].to_pylist() == tensors


@needs_data
def test_public_serialized_tensors():
    frame = ff.read_tfrecord(DATA / "tfrecord/generated/serialized_tensors.tfrecord")
    for name in frame.columns:
        rows = frame.select(y=col(name).parse_tensor("str" if name == "string" else name)).collect()["y"].to_list()
        numbers = [np.arange(3 * n).reshape(n, 3).astype(name if name != "string" else int).tolist() for n in range(4)]
        assert rows == ([["x" * k for k in range(n)] for n in range(4)] if name == "string" else numbers)


@needs_data
def test_decode_raw_on_a_public_file(tf):
    frame = ff.read_tfrecord(DATA / "tfrecord/deepconsensus_eval.tfrecord.gz")
    stored = frame.collect()
    shape = stored["subreads/shape"][0].tolist()
    expected = tf.io.decode_raw(stored["subreads/encoded"], tf.float32).numpy().reshape(-1, *shape)
    np.testing.assert_array_equal(
        frame.select(y=col("subreads/encoded").decode_raw("float32", shape)).collect()["y"], expected
    )


def test_decode_raw_shapes():
    strings = [np.arange(4, dtype="<i2").tobytes(), None, b""]
    assert decoded(col("b").decode_raw("int16", (-1, 2)), strings).to_arrow()["y"].to_pylist() == [
        [[0, 1], [2, 3]],
        None,
        [],
    ]
    assert decoded(col("b").decode_raw("int16", (2, 2)), strings[:2]).to_arrow()["y"].to_pylist() == [
        [[0, 1], [2, 3]],
        None,
    ]
    assert decoded(col("b").decode_raw("int16", ()), [[b"\1\0", b"\2\0"], []]).collect()["y"].to_list() == [[1, 2], []]


SCALAR = bytes.fromhex("0801120022040000c03f")


@pytest.mark.parametrize(
    ("expression", "bad", "message"),
    [
        (col("b").decode_raw("int16"), b"abc", "3 bytes are no whole number of int16"),
        (col("b").decode_raw("int16", 5), b"ab", r"1 int16 values do not make the shape \(5,\)"),
        (col("b").parse_tensor("float32", ()), b"\x08\x09", "the tensor's dtype is int64"),
        (col("b").parse_tensor("float32", ()), bytes.fromhex("08011206120012020803"), "the tensor has 2 axes"),
        (col("b").parse_tensor("float32", ()), SCALAR[:-1], "the bytes are not a serialized tensor"),
        (
            col("b").parse_tensor("float32", ()),
            bytes.fromhex("08011209120708808080808020"),
            "the tensor's size is over",
        ),
    ],
)
def test_bytes_that_do_not_fit_name_their_row(expression, bad, message):
    with pytest.raises(ff.DataError, match=f"row 1, column 'y': {message}"):
        decoded(expression, [SCALAR, bad]).collect()
