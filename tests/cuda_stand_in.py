"""A stand-in for accelerators: tensors stay on the CPU, and what was asked is recorded.

It shows which calls are made, in what order and on which thread. What a GPU makes of them is for `make gpu`.
"""

import contextlib
import threading
from functools import cache
from typing import Any, NamedTuple

import torch
import torch._dynamo  # jagged tensors import it, which must not happen while torch.cuda is replaced

from feedframe.outputs import torch as converter


class Call(NamedTuple):
    name: str
    thread: threading.Thread
    device: int  # the thread's current one
    detail: Any


class Stream(NamedTuple):
    index: int
    name: Any


class StandIn(threading.local):
    """As in CUDA, each thread starts on device 0 and its default stream."""

    device, stream, started = 0, None, False

    def __init__(self, calls):
        self.calls = calls

    def note(self, name, detail=None):
        self.calls.append(Call(name, threading.current_thread(), self.device, detail))

    def asked(self, name):
        return [call for call in self.calls if call.name == name]

    def set_device(self, device):
        self.device, self.started = getattr(device, "index", device), True

    def default_stream(self, device):
        return Stream(device.index, "default")

    def current_stream(self, device):
        return self.stream or self.default_stream(device)

    @contextlib.contextmanager
    def on_stream(self, stream):
        before, self.device, self.stream = (self.device, self.stream), stream.index, stream
        yield
        self.device, self.stream = before
        self.note("return")

    def install(self, monkeypatch):
        cuda, real_to = self, torch.Tensor.to

        class Side(Stream):
            def record_event(self, event):
                return self

            def synchronize(self):
                cuda.note("wait", self)

        def pin_memory(tensor):
            pinned = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype).copy_(tensor)
            pinned.stand_in_pinned = True
            cuda.note("pin")
            return pinned

        def to(tensor, *arguments, **options):
            if not arguments or getattr(arguments[0], "type", None) not in ("cuda", "mps"):
                return real_to(tensor, *arguments, **options)
            overlaps = hasattr(tensor, "stand_in_pinned") and options.get("non_blocking")
            cuda.note("copy", {"to": str(arguments[0]), "stream": cuda.stream, "overlaps": overlaps})
            return tensor.clone()

        def record_stream(tensor, stream):
            if tensor.layout != torch.strided or tensor.is_nested:
                raise NotImplementedError("record_stream has a kernel only for dense tensors")
            cuda.note("record", (tensor.data_ptr(), stream))

        for function in (pin_memory, to, record_stream):
            monkeypatch.setattr(torch.Tensor, function.__name__, function)
        functions = {
            "is_available": lambda: True,
            "is_initialized": lambda: cuda.started,
            "current_device": lambda: cuda.device,
            "set_device": cuda.set_device,
            "default_stream": cuda.default_stream,
            "current_stream": cuda.current_stream,
            "stream": cuda.on_stream,
            "Stream": lambda device: Side(device.index, object()),
            "Event": lambda blocking: None,
        }
        for name, function in functions.items():
            monkeypatch.setattr(torch.cuda, name, function)
        monkeypatch.setattr(converter, "_side_stream", cache(converter._side_stream.__wrapped__))
        return self
