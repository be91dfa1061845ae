"""PyTorch."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from feedframe.columns.ragged import RaggedArray
from feedframe.errors import SchemaError, reason_of
from feedframe.extras import require
from feedframe.outputs.converter import Converter, Feeding, OnCaller, rest_on_caller
from feedframe.outputs.nests import bytes_in, is_sparse, map_leaves
from feedframe.schema import Dense, kind_of


class ToTensors(Converter):
    def __init__(self, device: Any) -> None:
        torch = require("torch")
        try:
            self._device = torch.device("cpu" if device is None else device)
        except (RuntimeError, TypeError) as error:
            raise SchemaError(f"{device!r} is not a device: {reason_of(error)}.") from None
        if self._device.type == "cuda" and not torch.cuda.is_available():
            raise SchemaError(f"to_torch({device!r}) needs CUDA, which this PyTorch cannot use.")
        # A bare "cuda" is the device that is current now or, if CUDA has not been used yet, when a loop starts.
        if self._device.type == "cuda" and self._device.index is None and torch.cuda.is_initialized():
            self._device = torch.device("cuda", torch.cuda.current_device())

    def for_loop(self, feeding: Feeding) -> Callable[[Any], Any]:
        device = self._device
        if device.type == "cpu":
            if feeding.schema is not None and all(map(_is_numeric_array, feeding.schema.values())):
                return _from_arrays
            return lambda batch: _convert(batch, lambda tensor: tensor)
        if device.type == "cuda":
            return _CudaCopier(device)
        # Other backends, such as MPS, are not safe to use from several threads.
        return lambda batch: OnCaller(lambda: _convert_now(batch, lambda tensor: tensor.to(device)), bytes_in(batch))


def _is_numeric_array(type_: Any) -> bool:
    return isinstance(type_, Dense) and kind_of(type_.dtype) in "biufc"


def _from_arrays(batch: dict[str, Any]) -> Any:
    """Not views of one tensor for the chunk: those would share its storage, and its count of changes for autograd."""
    try:
        return dict(zip(batch, map(sys.modules["torch"].from_numpy, batch.values())))
    except TypeError:  # another converter has been at it
        return _convert(batch, lambda tensor: tensor)


@cache
def _side_stream(device: Any) -> Any:
    """One for good, since torch keeps the freed memory of each stream apart."""
    return sys.modules["torch"].cuda.Stream(device)


class _CudaCopier:
    """The copies run on a side stream, and the worker thread waits for them, so that training never does."""

    def __init__(self, device: Any) -> None:
        import torch

        self._device = torch.device("cuda", torch.cuda.current_device()) if device.index is None else device
        self._stream = _side_stream(self._device)
        self._users = {torch.cuda.default_stream(self._device), torch.cuda.current_stream(self._device)}
        self._caller = threading.current_thread()

    def __call__(self, batch: Any) -> Any:
        import torch

        # For good: a thread starts on device 0, and going back to it after the copies would make a context there.
        if threading.current_thread() is not self._caller:
            torch.cuda.set_device(self._device)
        with torch.cuda.stream(self._stream):
            batch = _convert(batch, self._copy)
        self._stream.record_event(torch.cuda.Event(blocking=True)).synchronize()
        # A worker would queue a later map on the default stream, for which the caller's own does not wait.
        return batch if len(self._users) == 1 else rest_on_caller(batch)

    def _copy(self, tensor: Any) -> Any:
        if tensor.is_cpu and tensor.layout == sys.modules["torch"].strided and not tensor.is_nested:
            tensor = (tensor.contiguous() if 0 in tensor.stride() else tensor).pin_memory()  # expanded ones cannot be
        moved = tensor.to(self._device, non_blocking=True)
        for part in _dense_parts(moved):
            for stream in self._users:
                part.record_stream(stream)  # or its memory could be reused while they still read it
        return moved


def _dense_parts(tensor: Any) -> list[Any]:
    import torch

    if tensor.layout == torch.sparse_coo:
        return [tensor._indices(), tensor._values()]
    if tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
        return [tensor.crow_indices(), tensor.col_indices(), tensor.values()]
    if tensor.layout in (torch.sparse_csc, torch.sparse_bsc):
        return [tensor.ccol_indices(), tensor.row_indices(), tensor.values()]
    if tensor.layout == torch.jagged:
        return [part for part in (tensor.values(), tensor.offsets(), tensor.lengths()) if part is not None]
    return [tensor.values() if tensor.is_nested else tensor]


def _convert(batch: Any, place: Callable[[Any], Any]) -> Any:
    """The batch; or, if it has lists, an OnCaller: torch refuses to make a jagged tensor while any thread traces."""
    torch, has_lists = sys.modules["torch"], False

    def tensor(array: np.ndarray) -> Any:
        usable = array.flags.writeable and min(array.strides, default=0) >= 0
        return place(torch.from_numpy(array if usable else array.copy()))

    def convert(leaf: Any, name: str) -> Any:
        nonlocal has_lists
        if isinstance(leaf, np.ndarray):
            return tensor(leaf) if leaf.dtype.kind in "biufc" else leaf
        if isinstance(leaf, RaggedArray):
            values = convert(leaf.values, name)
            if values is leaf.values:
                return leaf
            has_lists = True
            innermost = not isinstance(values, _Lists) and not values.is_nested
            return _Lists(leaf, values, tensor(leaf.offsets) if innermost else None)
        if is_sparse(leaf):
            matrix = leaf.tocsr()
            arrays = [tensor(array) for array in (matrix.indptr, matrix.indices, matrix.data)]
            return torch.sparse_csr_tensor(*arrays, size=matrix.shape, device=arrays[0].device, check_invariants=False)
        return place(leaf) if isinstance(leaf, torch.Tensor) else leaf

    converted = map_leaves(convert, batch)
    return OnCaller(lambda: map_leaves(_nest, converted), bytes_in(batch)) if has_lists else converted


def _convert_now(batch: Any, place: Callable[[Any], Any]) -> Any:
    converted = _convert(batch, place)
    return converted.finish() if isinstance(converted, OnCaller) else converted


class _Lists:
    """A RaggedArray whose arrays are on their device. Only the innermost level has its `offsets` there."""

    def __init__(self, host: RaggedArray, values: Any, offsets: Any) -> None:
        self.bounds, self.valid, self.values, self.offsets = host.offsets, host.valid, values, offsets


def _nest(leaf: Any, name: str) -> Any:
    if not isinstance(leaf, _Lists):
        return leaf
    if leaf.offsets is None:  # a nested tensor has only one ragged dimension
        return _ListsOfJagged(_nest(leaf.values, name), leaf.bounds, leaf.valid)
    return _jagged(leaf.values, leaf.offsets, np.diff(leaf.bounds))


def _jagged(values: Any, offsets: Any, lengths: np.ndarray) -> Any:
    bounds = {"min_seqlen": int(lengths.min()), "max_seqlen": int(lengths.max())} if len(lengths) else _NO_LISTS
    torch = sys.modules["torch"]
    with _ONE_AT_A_TIME, torch.inference_mode(values.is_inference()):  # it fails in any mode but that of its values
        return torch.nested.nested_tensor_from_jagged(values, offsets, **bounds)


_NO_LISTS = {"min_seqlen": 0, "max_seqlen": 0}
_ONE_AT_A_TIME = threading.Lock()  # torch numbers ragged dimensions with a global counter


class _ListsOfJagged(RaggedArray):
    """A jagged tensor cannot be sliced along its first axis, or read as an array."""

    __slots__ = ()
    values: Any

    def _items(self, start: int, stop: int) -> Any:
        if isinstance(self.values, RaggedArray):
            return self.values[start:stop]
        offsets = self.values.offsets()[start : stop + 1]
        bounds = offsets.cpu().numpy()
        return _jagged(self.values.values()[bounds[0] : bounds[-1]], offsets - offsets[0], np.diff(bounds))

    def _on_host(self) -> Any:
        if isinstance(self.values, RaggedArray):
            return self.values
        return RaggedArray(self.values.values().cpu().numpy(), self.values.offsets().cpu().numpy())
