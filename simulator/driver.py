"""The runtime's driver protocol, on the simulated machine."""

from __future__ import annotations

import ctypes
import itertools
import threading
from collections.abc import Callable
from ctypes import c_int, c_size_t, c_uint, c_void_p
from functools import partial
from typing import Any

from ..base.errors import FusileError
from ..base.target import Target
from ..base.tensor_maps import ENCODER_ARGUMENTS
from ..runtime.gpu.driver import DEFAULT_STREAM, Dim3, Function, MemoryKind, NativeCalls, OutOfMemory
from .machine import Machine
from .queues import Kernel, Place, Queues, Work
from .tensor_maps import Refusal, encode

_FAILED = 999  # CUDA_ERROR_UNKNOWN


class SimulatedDriver:
    def __init__(self, target: Target, memory_bytes: int, checks: bool) -> None:
        self.name, self.capability = f"a simulated {target.name}", target.capability
        self.shared_bytes, self.memory_bytes = target.shared_bytes, memory_bytes
        self.multiprocessors = target.multiprocessors
        self._machine = Machine(target.capability, target.shared_bytes, memory_bytes, checks)
        self._lock, self._queues, self._handles = threading.RLock(), Queues(), itertools.count(256, 256)
        self._streams = {DEFAULT_STREAM}
        self._events: dict[int, Place] = {}
        self._modules: dict[int, tuple[Any, list[int]]] = {}  # With the handles of their functions.
        self._functions: dict[int, Any] = {}
        self._captures: dict[int, list[Work]] = {}
        self._graphs: dict[int, list[Work]] = {}
        self._failures = threading.local()
        self._callbacks = [
            self._native(self._launch_natively, c_void_p, *[c_uint] * 7, c_void_p, c_void_p, c_void_p),
            self._native(self.copy, c_void_p, c_void_p, c_size_t, c_void_p),
            self._native(self.synchronize, c_void_p),
            self._native(self.copy, c_void_p, c_void_p, c_size_t, c_void_p),
            self._native(partial(encode, self.capability, self.shared_bytes), *ENCODER_ARGUMENTS),
        ]
        self.native_calls = NativeCalls(*(ctypes.cast(each, c_void_p).value or 0 for each in self._callbacks))

    def _native(self, function: Callable[..., None], *types: Any) -> Any:
        def call(*arguments: Any) -> int:
            try:
                function(*arguments)
            except BaseException as error:
                self._failures.last = error
                return error.code if isinstance(error, Refusal) else _FAILED
            return 0

        return ctypes.CFUNCTYPE(c_int, *types)(call)

    def _launch_natively(self, function: int, *arguments: Any) -> None:
        shared_bytes, stream, parameters, _ = arguments[6:]
        self.launch(function, arguments[:3], arguments[3:6], shared_bytes, stream, parameters)

    def enter(self) -> bool:
        return self._lock.acquire()

    def leave(self, entered: bool) -> None:
        self._lock.release()

    def failure(self, code: int, message: str) -> BaseException:
        """The simulator's own report says more than the program's message."""
        return vars(self._failures).pop("last")

    def _enqueue(self, stream: int, work: Work) -> None:
        if stream not in self._streams:
            raise FusileError(f"the simulator has no stream {stream:#x}")
        with self._lock:
            if stream in self._captures:
                self._captures[stream].append(work)
            else:
                self._queues.add(stream, work)

    def allocate(self, kind: MemoryKind, size: int) -> int:
        with self._lock:
            for free_some in (self._queues.settle, self.synchronize_all):
                free_some()
                try:
                    return self._machine.allocate(size)
                except MemoryError:
                    continue
        raise OutOfMemory(f"the simulator has no {size} bytes free")

    def free(self, kind: MemoryKind, address: int) -> None:
        self._queues.afterwards(partial(self._machine.free, address))

    def copy(self, destination: int, source: int, size: int, stream: int) -> None:
        self._enqueue(stream, partial(ctypes.memmove, destination, source, size))

    def fill(self, address: int, byte: int, size: int, stream: int) -> None:
        self._enqueue(stream, partial(ctypes.memset, address, byte, size))

    def create_stream(self) -> int:
        self._streams.add(stream := next(self._handles))
        return stream

    def destroy_stream(self, stream: int) -> None:
        self._streams.remove(stream)

    def synchronize(self, stream: int) -> None:
        with self._lock:
            self._queues.run_to(self._queues.end_of(stream))

    def synchronize_all(self) -> None:
        with self._lock:
            self._queues.run_to(*self._queues.ends())

    def create_event(self, timed: bool) -> int:
        self._events[event := next(self._handles)] = Place(DEFAULT_STREAM, 0)
        return event

    def destroy_event(self, event: int) -> None:
        del self._events[event]

    def record(self, event: int, stream: int) -> None:
        with self._lock:
            self._events[event] = self._queues.end_of(stream)

    def enqueue_wait(self, event: int, stream: int) -> None:
        self._enqueue(stream, self._events[event])

    def is_reached(self, event: int) -> bool:
        """Work runs only when it is waited for. Asking counts as that, so that a loop that polls ends."""
        with self._lock:
            was_reached = self._queues.is_reached(self._events[event])
            self.synchronize_event(event)
            return was_reached

    def synchronize_event(self, event: int) -> None:
        with self._lock:
            self._queues.run_to(self._events[event])

    def seconds_between(self, start: int, end: int) -> float:
        raise FusileError("the simulator has no clock: its speed says nothing about a GPU's")

    def load(self, ptx: str) -> int:
        with self._lock:
            self._modules[module := next(self._handles)] = self._machine.load(ptx), []
        return module

    def unload(self, module: int) -> None:
        loaded, handles = self._modules.pop(module)
        for handle in handles:
            del self._functions[handle]
        self._queues.afterwards(partial(self._machine.unload, loaded))

    def function(self, module: int, name: str) -> Function:
        loaded, handles = self._modules[module]
        with self._lock:
            found = loaded.function(name)
        self._functions[handle := next(self._handles)] = found
        handles.append(handle)
        return Function(name, handle, found.static_shared_bytes, found.max_threads)

    def parameter_sizes(self, function: int) -> list[int]:
        return list(self._functions[function].parameter_sizes)

    def launch(self, function: int, grid: Dim3, block: Dim3, shared_bytes: int, stream: int, parameters: int) -> None:
        code, sizes = self._functions[function], self.parameter_sizes(function)
        given = (c_void_p * len(sizes)).from_address(parameters) if sizes else ()
        values = [ctypes.create_string_buffer(ctypes.string_at(*each)) for each in zip(given, sizes, strict=True)]

        def run() -> None:
            table = (c_void_p * len(values))(*map(ctypes.addressof, values))
            self._machine.launch(code, grid, block, shared_bytes, ctypes.addressof(table))

        self._enqueue(stream, Kernel(run))

    def begin_capture(self, stream: int) -> None:
        self._captures[stream] = []

    def end_capture(self, stream: int) -> int:
        self._graphs[graph := next(self._handles)] = self._captures.pop(stream)
        return graph

    def launch_graph(self, graph: int, stream: int) -> None:
        for work in self._graphs[graph]:
            self._enqueue(stream, work)

    def destroy_graph(self, graph: int) -> None:
        del self._graphs[graph]
