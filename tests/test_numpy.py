import numpy as np
import pytest

import feedframe as ff

CUBE = np.arange(2400).reshape(200, 4, 3)
ARRAYS = [
    CUBE.astype(">f4"),
    np.asfortranarray(CUBE),
    CUBE % 2 == 0,
    CUBE.astype(str),
    CUBE.astype("M8[ms]"),
    CUBE * 1j,
]


@pytest.mark.filterwarnings("ignore:Each batch draws on")
@pytest.mark.parametrize("array", ARRAYS, ids=lambda array: str(array.dtype))
@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_any_layout_in_any_container(tmp_path, array, save):
    save(tmp_path / "a", array)
    batches = list(ff.read_numpy(tmp_path).with_index().batches(50, shuffle=True, buffer=8000))
    assert len(batches) == 4
    for batch in batches:
        np.testing.assert_array_equal(batch["value" if save is np.save else "arr_0"], array[batch["index"]])


def test_arrays_of_different_lengths_must_be_chosen(tmp_path):
    np.savez(tmp_path / "a", x=np.ones((3, 2)), y=np.arange(3), x_test=np.ones((1, 2)))
    with pytest.raises(ff.DataError, match=r"'x_test': 1.*keys="):
        ff.read_numpy(tmp_path)
    assert ff.read_numpy(tmp_path, keys=["y", "x"]).schema == {"y": ff.Dense("int64"), "x": ff.Dense("float64", 2)}


def test_pickles_are_never_loaded(tmp_path):
    np.savez(tmp_path / "a", x=[1], objects=np.array([{}]))
    assert ff.read_numpy(tmp_path).drop("objects").collect()["x"].tolist() == [1]
    with pytest.raises(ff.SchemaError, match="pickled objects"):
        ff.read_numpy(tmp_path).collect()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_archives_crc_is_checked(tmp_path, save):
    save(tmp_path / "a", x=np.random.default_rng(0).integers(0, 256, 99_999, "u1"))
    content = bytearray((tmp_path / "a.npz").read_bytes())
    content[90_000] ^= 1
    (tmp_path / "a.npz").write_bytes(content)
    with pytest.raises(ff.DataError, match="CRC"):
        ff.read_numpy(tmp_path).collect()


def test_a_cut_file_is_refused(tmp_path):
    np.save(path := tmp_path / "a.npy", CUBE)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(ff.DataError, match="too short"):
        ff.read_numpy(path)
