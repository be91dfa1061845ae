"""Reading bit fields, which are PyTables' bools. From 3.12 their precision is one bit, which h5py cannot convert."""

from __future__ import annotations

from typing import Any

import numpy as np


def _in_memory(stored: Any, dtype: np.dtype[Any]) -> Any:
    """HDF5's type for `dtype`, but with whole bit fields where `stored` has any."""
    from h5py import h5t

    if not stored.detect_class(h5t.BITFIELD):
        return h5t.py_create(dtype)
    if dtype.subdtype:
        return h5t.array_create(_in_memory(stored.get_super(), dtype.base), dtype.shape)
    if dtype.fields is None:
        return getattr(h5t, f"STD_B{8 * dtype.itemsize}{'BE' if dtype.str[0] == '>' else 'LE'}")
    compound = h5t.create(h5t.COMPOUND, dtype.itemsize)
    for number, (member, offset, *_) in enumerate(dtype.fields.values()):
        compound.insert(stored.get_member_name(number), offset, _in_memory(stored.get_member_type(number), member))
    return compound


def read_rows(dataset: Any, rows: slice) -> np.ndarray:
    from h5py import Dataset, h5s, h5t

    if not isinstance(dataset, Dataset) or not (stored := dataset.id.get_type()).detect_class(h5t.BITFIELD):
        return dataset[rows]
    wanted = range(len(dataset))[rows]
    array = np.zeros(shape := (len(wanted), *dataset.shape[1:]), dataset.dtype)
    if array.size:
        space, others = dataset.id.get_space(), len(shape) - 1
        space.select_hyperslab((wanted.start, *[0] * others), shape, (wanted.step, *[1] * others))
        dataset.id.read(h5s.create_simple(shape), space, array, _in_memory(stored, dataset.dtype))
    return array


def read_attribute(node: Any, name: str, default: Any = None) -> Any:
    from h5py import h5t

    if name not in node.attrs or (attribute := node.attrs.get_id(name)).get_type().get_class() != h5t.BITFIELD:
        return node.attrs.get(name, default)
    attribute.read(array := np.zeros(attribute.shape, attribute.dtype), _in_memory(attribute.get_type(), array.dtype))
    return array[()]
