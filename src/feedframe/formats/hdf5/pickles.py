"""Reading the pickles in pandas' files as plain data. No class or function that a pickle names is ever called."""

from __future__ import annotations

import datetime
import io
import pickle
from typing import Any

import numpy as np


class NotPlainData(ValueError):
    pass


class Described:
    """Stands in for an ndarray or a dtype, and only notes what the pickle says of it."""

    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


def _numpy_scalar(dtype: Described, data: bytes | str) -> Any:
    parsed = np.dtype(str(dtype.arguments[0]))
    if parsed.kind not in "biufSU":
        raise NotPlainData(f"NumPy scalars of {parsed}")
    data = data.encode("latin-1") if isinstance(data, str) else data
    return np.frombuffer(data, parsed)[0].item() if data else parsed.type().item()


_STAND_INS: dict[tuple[str, str], Any] = {
    ("numpy", "ndarray"): Described,
    ("numpy", "dtype"): Described,
    ("numpy.core.multiarray", "_reconstruct"): Described,
    ("numpy.core.multiarray", "scalar"): _numpy_scalar,
    ("_codecs", "encode"): lambda text, _: str(text).encode("latin-1"),
    ("datetime", "date"): datetime.date,
    ("pandas._libs.missing", "NA"): None,
    ("pandas", "NA"): None,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (key := (module.replace("numpy._core", "numpy.core"), name)) not in _STAND_INS:
            raise NotPlainData(f"pickled objects ({module}.{name})")
        # A fresh wrapper, since a pickle can set attributes on whatever it is given.
        return _STAND_INS[key] and (lambda *arguments: _STAND_INS[key](*arguments))


class _Outliner(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return type(name, (Described,), {"__call__": lambda *_: Described()})


def outline(data: bytes) -> Any:
    """The plain data, with a stand-in for every object."""
    return _Outliner(io.BytesIO(data), encoding="latin-1").load()


def loads(data: bytes) -> Any:
    return _Unpickler(io.BytesIO(data), encoding="latin-1").load()


def object_array(data: bytes) -> tuple[tuple[int, ...], list[Any]]:
    """The shape and the flat items of a pickled array of objects."""
    array = loads(data)
    if not isinstance(array, Described) or not isinstance(array.state, tuple) or not isinstance(array.state[-1], list):
        raise NotPlainData("a pickle that is no array of objects")
    if any(isinstance(item, Described | list | tuple | dict | set) for item in array.state[-1]):
        raise NotPlainData("pickled containers")
    return tuple(array.state[-4]), array.state[-1]
