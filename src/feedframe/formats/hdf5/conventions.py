"""What netCDF and MATLAB mean by a dataset, beyond its stored numbers."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from feedframe.columns import foreign
from feedframe.columns.parts import Column, Parts, from_parts
from feedframe.formats.hdf5.table import Field
from feedframe.schema import Dense, Unsupported

_CF = ("scale_factor", "add_offset", "_FillValue", "missing_value", "valid_range", "valid_min", "valid_max")


def _text(dataset: Any, name: str) -> str:
    value = dataset.attrs.get(name, "")
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def is_matlab(dataset: Any) -> bool:
    return "MATLAB_class" in dataset.attrs


def is_bare_dimension(dataset: Any) -> bool:
    return _text(dataset, "NAME").startswith("This is a netCDF dimension but not a netCDF variable")


def _packing(dataset: Any) -> dict[str, np.ndarray]:
    """Those of netCDF's attributes that it has, as flat arrays."""
    if dataset.dtype.kind not in "iuf":
        return {}
    found = {name: np.ravel(dataset.attrs[name]) for name in _CF if name in dataset.attrs}
    if dataset.dtype.kind == "i" and _text(dataset, "_Unsigned").lower() == "true":
        found["_Unsigned"] = np.ones(1)
    return {name: value for name, value in found.items() if value.dtype.kind in "iuf" and value.size}


def ignored(dataset: Any) -> str | None:
    """What is lost if it is read as it is stored."""
    if is_matlab(dataset):
        return "is MATLAB's, which stores the axes in reverse"
    if is_bare_dimension(dataset):
        return "is a netCDF dimension, and has no values"
    names = [name for name, value in _packing(dataset).items() if not np.isnan(value).all()]
    return f"has netCDF's {' and '.join(names)}, which reading does not apply" if names else None


def _unpack(array: np.ndarray, packing: dict[str, np.ndarray]) -> Column:
    stored = array.dtype.newbyteorder("=")
    dtype = np.dtype(f"u{stored.itemsize}") if "_Unsigned" in packing else stored
    array, known = array.astype(stored, copy=False).view(dtype), np.ones(array.shape, bool)

    def marks(name: str) -> np.ndarray:
        """Those that the stored type cannot hold mark nothing."""
        given = packing.get(name, np.zeros(0))
        with np.errstate(all="ignore"):
            cast = given.astype(stored)
        return cast[(cast == given) | np.isnan(given) & np.isnan(cast)].view(dtype)

    for mark in (*marks("_FillValue"), *marks("missing_value")):
        known &= ~np.isnan(array) if np.isnan(mark) else array != mark
    bounds = marks("valid_range")
    lows, highs = (bounds[:1], bounds[1:]) if len(bounds) == 2 else (marks("valid_min"), marks("valid_max"))
    for low in lows:
        known &= ~(array < low)
    for high in highs:
        known &= ~(array > high)
    if "scale_factor" in packing:
        array = array * packing["scale_factor"][0]
    if "add_offset" in packing:
        array = array + packing["add_offset"][0]
    return from_parts(Parts.of(array, known))


def _strings(codes: np.ndarray) -> Column:
    return foreign.from_any(np.ascontiguousarray(codes, np.uint32).view(f"U{codes.shape[1]}")[:, 0])[0]


def applied(dataset: Any, field: Field) -> Field:
    """The field with its writer's meaning."""
    if is_matlab(dataset):
        kind = _text(dataset, "MATLAB_class")
        if "MATLAB_object_decode" in dataset.attrs or "MATLAB_empty" in dataset.attrs:
            return Field(Unsupported("a MATLAB object or empty array"))
        if kind == "char" and len(dataset.shape) == 2:
            return field._replace(type=Dense("str"), decode=_strings)
        if kind == "logical":
            return field._replace(type=Dense("bool", field.type.shape), decode=partial(np.not_equal, 0))
        return field
    packing = _packing(dataset)
    in_netcdf = "DIMENSION_LIST" in dataset.attrs or "_Netcdf4Dimid" in dataset.attrs
    if in_netcdf and dataset.dtype.kind in "iuf" and dataset.fillvalue:  # stands where nothing was written
        packing.setdefault("_FillValue", np.ravel(dataset.fillvalue))
    if not packing:
        return field
    decode = partial(_unpack, packing=packing)
    return field._replace(type=Dense(decode(np.zeros(0, dataset.dtype)).dtype, field.type.shape), decode=decode)
