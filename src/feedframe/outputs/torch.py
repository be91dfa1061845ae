"""PyTorch."""

from __future__ import annotations

import sys
import threading
from typing import Any

import numpy as np

from feedframe.columns.ragged import RaggedArray
from feedframe.errors import FeedframeError, SchemaError, reason_of, warn
from feedframe.extras import require
from feedframe.outputs.nests import is_sparse, map_leaves


def register_as_iterable(loader_class: type) -> None:
    """So that a DataLoader iterates a Loader rather than indexing it."""
    if data := sys.modules.get("torch.utils.data"):
        data.IterableDataset.register(loader_class)


def refuse_workers(*, copied: bool, sharded: bool) -> None:
    """Every worker of a DataLoader would deliver all rows, unless it made a sharded loader of its own."""
    data = sys.modules.get("torch.utils.data")
    if not data or not (worker := data.get_worker_info()) or (sharded and not copied):
        return
    advice = "A Loader has its own threads: iterate it directly, or pass num_workers=0 and batch_size=None."
    if worker.num_workers > 1:
        raise FeedframeError(f"Each of the DataLoader's {worker.num_workers} workers would deliver every row. {advice}")
    warn(f"A DataLoader's worker runs a copy of the loader, so its epoch and its state do not advance. {advice}")


class Converter:
    def __init__(self, device: Any) -> None:
        torch = require("torch")
        try:
            self._device = torch.device("cpu" if device is None else device)
        except (RuntimeError, TypeError) as error:
            raise SchemaError(f"{device!r} is not a device: {reason_of(error)}.") from None
        if self._device.type == "cuda":
            if not torch.cuda.is_available():
                raise SchemaError(f"to_torch({device!r}) needs CUDA, which this PyTorch cannot use.")
            if self._device.index is None:  # worker threads do not inherit the current device
                self._device = torch.device("cuda", torch.cuda.current_device())

    def __call__(self, batch: Any) -> Any:
        if self._device.type != "cuda":
            return map_leaves(self._convert, batch)
        import torch

        # The copies run on a side stream, and this worker thread waits for them, so that training never does.
        stream = torch.cuda.Stream(self._device)
        with torch.cuda.stream(stream):
            batch = map_leaves(self._convert, batch)
        stream.synchronize()
        return batch

    def _place(self, tensor: Any) -> Any:
        if self._device.type != "cuda":
            return tensor if self._device.type == "cpu" else tensor.to(self._device)
        import torch

        moved = (tensor.pin_memory() if tensor.is_cpu else tensor).to(self._device, non_blocking=True)
        moved.record_stream(torch.cuda.default_stream(self._device))  # or its memory could be reused too early
        return moved

    def _tensor(self, array: np.ndarray) -> Any:
        usable = array.flags.writeable and min(array.strides, default=0) >= 0
        return self._place(sys.modules["torch"].from_numpy(array if usable else array.copy()))

    def _convert(self, leaf: Any, name: str) -> Any:
        if isinstance(leaf, np.ndarray):
            return self._tensor(leaf) if leaf.dtype.kind in "biufc" else leaf
        import torch

        if isinstance(leaf, RaggedArray):
            values = self._convert(leaf.values, name)
            if values is leaf.values:
                return leaf
            if isinstance(leaf.values, RaggedArray):  # a nested tensor has only one ragged dimension
                return RaggedArray(values, leaf.offsets, leaf.valid)
            lengths = np.diff(leaf.offsets) if len(leaf) else np.zeros(1, int)
            bounds = {"min_seqlen": int(lengths.min()), "max_seqlen": int(lengths.max())}
            with _ONE_AT_A_TIME:
                return torch.nested.nested_tensor_from_jagged(values, self._tensor(leaf.offsets), **bounds)
        if is_sparse(leaf):
            matrix = leaf.tocsr()
            arrays = map(self._tensor, (matrix.indptr, matrix.indices, matrix.data))
            return torch.sparse_csr_tensor(*arrays, size=matrix.shape, check_invariants=False)
        return self._place(leaf) if isinstance(leaf, torch.Tensor) else leaf


_ONE_AT_A_TIME = threading.Lock()  # torch numbers ragged dimensions with a global counter
