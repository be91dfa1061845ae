"""Functions, batches and errors as pickles, with their large arrays apart."""

from __future__ import annotations

import io
import marshal
import pickle
import random
import sys
import weakref
from collections.abc import Callable
from contextlib import suppress
from enum import Enum
from functools import cached_property, lru_cache, partial
from inspect import isfunction
from types import CodeType
from typing import Any

import cloudpickle
import numpy as np

from feedframe.errors import FeedframeError, reason_of

_LEAST_APART = 1 << 16  # bytes. A smaller array is copied out of its message, so keeping it does not keep the rest
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_ERROR_REDUCERS = (Exception.__reduce__, OSError.__reduce__, ImportError.__reduce__)
_CachedFunction = type(lru_cache(len))


def as_parts(value: Any, what: str, *, outward: bool) -> list[memoryview]:
    try:
        return Pickler(outward=outward).parts(value)
    except Exception as error:
        raise FeedframeError(
            f"{what} cannot be sent to another process: {reason_of(error)}. Keep to what can be pickled, or leave out "
            "processes=True."
        ) from error


# A script's classes travel as copies. One that came back so would overwrite its original's methods.
_lent: weakref.WeakValueDictionary[int, type] = weakref.WeakValueDictionary()
_borrowed: weakref.WeakKeyDictionary[type, int] = weakref.WeakKeyDictionary()


class Pickler(cloudpickle.Pickler):
    def __init__(self, *, outward: bool) -> None:
        """`outward` is from the program to a worker."""
        self._stream, self._outward, self.met_generator = io.BytesIO(), outward, False
        apart: list[memoryview] = []
        self._apart = apart

        def inline(buffer: pickle.PickleBuffer) -> bool:
            if not (small := len(raw := buffer.raw()) < _LEAST_APART):
                apart.append(raw)
            return small

        super().__init__(self._stream, protocol=5, buffer_callback=inline)

    def parts(self, value: Any) -> list[memoryview]:
        """The pickle, and the large arrays as they lie in memory."""
        self.dump(value)
        return [memoryview(self._stream.getvalue()), *self._apart]

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if issubclass(kind, type):
            if not self._outward and value in _borrowed:
                return _returned_class, (_borrowed[value],)
            if (copy := super().reducer_override(value)) is NotImplemented or not self._outward:
                return copy
            if vars(value).get("__slots__") and not issubclass(value, Enum):
                copy[1][3]["__slots__"] = value.__slots__  # or the copy's instances would not fit the original
            _lent[id(value)] = value
            return _borrowed_class, (id(value), *copy[:2]), *copy[2:]
        if kind is CodeType:  # cloudpickle would drop the name of its file, which a traceback needs
            return marshal.loads, (marshal.dumps(value),)
        if kind is _CachedFunction and not _is_importable(value):  # which is pickled only as a name
            return _cached_function, (value.__wrapped__, value.cache_parameters())
        if kind is cached_property:  # in Python 3.11 it holds a lock
            return kind, (value.func,), {"attrname": value.attrname}
        if kind is getattr(torch := sys.modules.get("torch"), "Tensor", None):
            return _reduced_tensor(value)
        if issubclass(kind, Exception) and isfunction(kind.__init__) and kind.__reduce__ in _ERROR_REDUCERS:
            return _reduced_error(value)
        self.met_generator |= issubclass(kind, _GENERATORS) or kind is getattr(torch, "Generator", None)
        return super().reducer_override(value)


def _borrowed_class(key: int, make: Callable[..., type], arguments: tuple[Any, ...]) -> type:
    _borrowed[copy := make(*arguments)] = key
    return copy


def _returned_class(key: int) -> type:
    return _lent[key]


def _is_importable(function: Any) -> bool:
    with suppress(pickle.PicklingError, AttributeError):
        return function.__module__ != "__main__" and bool(pickle.dumps(function))
    return False


def _cached_function(function: Callable[..., Any], parameters: dict[str, Any]) -> Callable[..., Any]:
    return lru_cache(**parameters)(function)


def _reduced_error(error: Any) -> Any:
    """Pickle would pass its message to an `__init__` that takes something else, and leave out its slots."""
    kind, arguments, *state = error.__reduce__()
    own = object.__getstate__(error)
    return _bare_error, (kind, arguments), dict(*state, **(own[1] if isinstance(own, tuple) else {}))


def _bare_error(kind: type[Exception], arguments: tuple[Any, ...]) -> Exception:
    error = kind.__new__(kind, *arguments)
    if isinstance(error, OSError):  # which takes its number and its file from there
        OSError.__init__(error, *arguments)
    return error


def _reduced_tensor(tensor: Any) -> Any:
    """As arrays. Torch's own way copies the whole storage several times, and keeps each sparse tensor that it loads."""
    torch = sys.modules["torch"]
    if not tensor.requires_grad and not vars(tensor):
        if tensor.layout == torch.sparse_csr:
            parts = tensor.crow_indices(), tensor.col_indices(), tensor.values(), tensor.shape
            return partial(torch.sparse_csr_tensor, check_invariants=False), parts
        if tensor.layout == torch.sparse_coo:
            make = partial(torch.sparse_coo_tensor, check_invariants=False, is_coalesced=tensor.is_coalesced())
            return make, (tensor._indices(), tensor._values(), tensor.shape)
        with suppress(TypeError, RuntimeError):  # NumPy has no such dtype, layout or device
            return torch.from_numpy, (tensor.numpy(),)
    return NotImplemented
