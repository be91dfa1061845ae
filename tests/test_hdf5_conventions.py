"""netCDF-4 and MATLAB 7.3, against their own readers."""

import numpy as np
import pytest

import feedframe as ff

pytestmark = pytest.mark.filterwarnings("error::feedframe.FeedframeWarning")

PACKINGS = {
    "scaled": ("i2", None, {"scale_factor": 0.01, "add_offset": 280.0}),
    "single": ("i2", -1, {"scale_factor": np.float32(0.5)}),
    "offset": ("f4", None, {"add_offset": np.float32(3)}),
    "fill": ("f4", 2.0, {}),
    "integer fill": ("i4", 2, {}),
    "missing": ("i2", None, {"missing_value": np.array([0, 100], "i2")}),
    "range": ("f8", None, {"valid_range": [0.0, 3.0]}),
    "bounds": ("i2", None, {"valid_min": np.int16(1), "valid_max": np.int16(50)}),
    "unsigned": ("i1", 2, {"_Unsigned": "true", "scale_factor": 2.0}),
}


@pytest.mark.parametrize("kind", PACKINGS)
def test_netcdf(tmp_path, kind):
    netcdf, (dtype, fill, attributes) = pytest.importorskip("netCDF4"), PACKINGS[kind]
    with netcdf.Dataset(path := tmp_path / "a.nc", "w") as file:
        file.createDimension("time", 4)
        file.createDimension("place", 2)
        variable = file.createVariable("x", dtype, ("time", "place"), fill_value=fill, zlib=True)
        variable.setncatts(attributes)
        variable.set_auto_maskandscale(False)
        variable[:3] = [[-1, 0], [2, 3], [100, -100]]  # and the last row is never written
        file.createVariable("clean", "f4", ("time",), fill_value=np.nan)[:] = 1
    with netcdf.Dataset(path) as file:
        expected = file["x"][:]
    frame = ff.read_hdf(path, conventions=True)
    assert frame.schema == {"x": ff.Dense(expected.dtype, 2), "clean": ff.Dense("float32")}
    assert [row or [None] * 2 for row in frame.to_arrow()["x"].to_pylist()] == expected.tolist()
    with pytest.warns(ff.FeedframeWarning, match="'/x' has netCDF's.*conventions=True"):
        assert ff.read_hdf(path, "x").collect()["x"][0].tolist() == [-1, 0]
    assert ff.read_hdf(path, "x", conventions=False).collect()["x"][0].tolist() == [-1, 0]
    assert ff.read_hdf(path, "clean").count() == 4


@pytest.mark.parametrize("rows", [5, 3000])  # large arrays are compressed
def test_matlab(tmp_path, rows):
    storage, path = pytest.importorskip("hdf5storage"), str(tmp_path / "a.mat")
    numbers = np.arange(rows * 6.0).reshape(rows, 3, 2)
    arrays = {"x": numbers, "y": numbers[:, :1, 0].astype("i4"), "flags": numbers[:, :, 0] % 4 == 0}
    storage.savemat(path, arrays, format="7.3", store_python_metadata=False)
    batch = ff.read_hdf(path, conventions=True).collect()
    for name, expected in storage.loadmat(path).items():
        np.testing.assert_array_equal(batch[name], expected, strict=True)
    with pytest.warns(ff.FeedframeWarning, match="MATLAB.*conventions=True"):
        assert ff.read_hdf(path, "x").count() == 2
    with pytest.raises(ff.DataError, match="conventions=True"):
        ff.read_hdf(path, ["x", "y"])


def test_matlab_text_and_cells(tmp_path):
    storage, path = pytest.importorskip("hdf5storage"), str(tmp_path / "a.mat")
    arrays = {"name": "héllo", "cell": np.array([[1.0, "a"]], object)}
    storage.savemat(path, arrays, format="7.3", store_python_metadata=False)
    frame = ff.read_hdf(path, conventions=True)
    assert frame.drop("cell").collect()["name"].tolist() == ["héllo"]
    with pytest.raises(ff.SchemaError, match=r"'cell'.*no batch"):
        frame.collect()
