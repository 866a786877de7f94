"""The driver protocol on NVIDIA's driver, through `cuda.bindings`."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable
from typing import Any

from ...base.errors import FusileError
from .cuda_api import bindings, checked, failure
from .driver import Dim3, Function, MemoryKind, NativeCalls, OutOfMemory

_LOG_BYTES = 16 * 1024
_SIGNATURES_OF = 12000  # The CUDA version whose signatures `base.abi.Services` has.


class CudaDriver:
    """One GPU's primary context, which PyTorch and every other user of the CUDA runtime share."""

    def __init__(self, index: int) -> None:
        self._cu = cu = bindings()
        device = checked(cu.cuDeviceGet, index)

        def attribute(name: str) -> int:
            which = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return checked(cu.cuDeviceGetAttribute, which, device)

        self.name: str = checked(cu.cuDeviceGetName, 256, device).partition(b"\0")[0].decode(errors="replace")
        self.capability = 10 * attribute("COMPUTE_CAPABILITY_MAJOR") + attribute("COMPUTE_CAPABILITY_MINOR")
        self.shared_bytes = attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        self.multiprocessors = attribute("MULTIPROCESSOR_COUNT")
        self.memory_bytes: int = checked(cu.cuDeviceTotalMem, device)
        self._shares_managed_memory = bool(attribute("CONCURRENT_MANAGED_ACCESS"))
        names = "cuLaunchKernel", "cuMemcpyDtoHAsync", "cuStreamSynchronize", "cuMemcpyAsync", "cuTensorMapEncodeTiled"
        self.native_calls = NativeCalls(*map(_address, names))
        self._context = checked(cu.cuDevicePrimaryCtxRetain, device)
        self._context_address = int(self._context)
        self._capturing = threading.RLock()  # To wait for the whole context would ruin a capture.

    def enter(self) -> bool:
        """A thread that works on another GPU gets its own context back afterwards."""
        code, current = self._cu.cuCtxGetCurrent()
        if code:
            raise failure(code, "cuCtxGetCurrent")
        if (address := int(current)) == self._context_address:
            return False
        checked(self._cu.cuCtxPushCurrent if address else self._cu.cuCtxSetCurrent, self._context)
        return bool(address)

    def leave(self, entered: bool) -> None:
        if entered:
            checked(self._cu.cuCtxPopCurrent)

    def failure(self, code: int, message: str) -> BaseException:
        return failure(code, message.removesuffix(" failed"))

    def _try(self, function: Callable[..., Any], *arguments: Any) -> Any:
        entered = self.enter()
        try:
            return function(*arguments)
        finally:
            self.leave(entered)

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self._try(checked, function, *arguments)

    def allocate(self, kind: MemoryKind, size: int) -> int:
        cu = self._cu
        if kind == "device":
            return int(self._call(cu.cuMemAlloc, size))
        if kind == "pinned":
            return int(self._call(cu.cuMemHostAlloc, size, cu.CU_MEMHOSTALLOC_PORTABLE))
        if not self._shares_managed_memory:
            raise FusileError(f"{self.name} cannot share managed memory with a running host; use a host buffer")
        if size > self._call(cu.cuMemGetInfo):  # The driver would give it, and the GPU might then hang.
            raise OutOfMemory("managed memory must fit in the GPU's free memory")
        return int(self._call(cu.cuMemAllocManaged, size, cu.CUmemAttach_flags.CU_MEM_ATTACH_GLOBAL.value))

    def free(self, kind: MemoryKind, address: int) -> None:
        self._when_idle(self._cu.cuMemFreeHost if kind == "pinned" else self._cu.cuMemFree, address)

    def _when_idle(self, function: Callable[..., Any], handle: int) -> None:
        with self._capturing:
            self.synchronize_all()
            self._call(function, handle)

    def copy(self, destination: int, source: int, size: int, stream: int) -> None:
        self._call(self._cu.cuMemcpyAsync, destination, source, size, stream)

    def fill(self, address: int, byte: int, size: int, stream: int) -> None:
        self._call(self._cu.cuMemsetD8Async, address, byte, size, stream)

    def create_stream(self) -> int:
        return int(self._call(self._cu.cuStreamCreate, self._cu.CUstream_flags.CU_STREAM_NON_BLOCKING.value))

    def destroy_stream(self, stream: int) -> None:
        self._call(self._cu.cuStreamDestroy, stream)

    def synchronize(self, stream: int) -> None:
        self._call(self._cu.cuStreamSynchronize, stream)

    def synchronize_all(self) -> None:
        with self._capturing:
            self._call(self._cu.cuCtxSynchronize)

    def create_event(self, timed: bool) -> int:
        flags = 0 if timed else self._cu.CUevent_flags.CU_EVENT_DISABLE_TIMING.value
        return int(self._call(self._cu.cuEventCreate, flags))

    def destroy_event(self, event: int) -> None:
        self._call(self._cu.cuEventDestroy, event)

    def record(self, event: int, stream: int) -> None:
        self._call(self._cu.cuEventRecord, event, stream)

    def enqueue_wait(self, event: int, stream: int) -> None:
        self._call(self._cu.cuStreamWaitEvent, stream, event, 0)

    def is_reached(self, event: int) -> bool:
        (code,) = self._try(self._cu.cuEventQuery, event)
        if code and code != self._cu.CUresult.CUDA_ERROR_NOT_READY:
            raise failure(code, "cuEventQuery")
        return not code

    def synchronize_event(self, event: int) -> None:
        self._call(self._cu.cuEventSynchronize, event)

    def seconds_between(self, start: int, end: int) -> float:
        return self._call(self._cu.cuEventElapsedTime, start, end) / 1000

    def load(self, ptx: str) -> int:
        option, log = self._cu.CUjit_option, bytearray(_LOG_BYTES)
        options = [option.CU_JIT_ERROR_LOG_BUFFER, option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
        try:
            return int(self._call(self._cu.cuModuleLoadDataEx, ptx.encode() + b"\0", 2, options, [log, len(log)]))
        except FusileError as error:
            said = log.partition(b"\0")[0].decode(errors="replace")
            raise type(error)(f"{error}\n{said}".strip()) from None

    def unload(self, module: int) -> None:
        self._when_idle(self._cu.cuModuleUnload, module)

    def function(self, module: int, name: str) -> Function:
        cu, attributes = self._cu, self._cu.CUfunction_attribute
        code, function = self._try(cu.cuModuleGetFunction, module, name.encode())
        if code == cu.CUresult.CUDA_ERROR_NOT_FOUND:
            raise FusileError(f"the PTX has no kernel {name!r}")
        if code:
            raise failure(code, "cuModuleGetFunction")
        static = self._call(cu.cuFuncGetAttribute, attributes.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function)
        threads = self._call(cu.cuFuncGetAttribute, attributes.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function)
        limit = attributes.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        self._call(cu.cuFuncSetAttribute, function, limit, self.shared_bytes - static)
        return Function(name, int(function), static, threads)

    def parameter_sizes(self, function: int) -> list[int]:
        sizes: list[int] = []
        for position in itertools.count():
            code, _, size = self._try(self._cu.cuFuncGetParamInfo, function, position)
            if code == self._cu.CUresult.CUDA_ERROR_INVALID_VALUE:  # The only way to learn their number.
                break
            if code:
                raise failure(code, "cuFuncGetParamInfo")
            sizes.append(size)
        return sizes

    def launch(self, function: int, grid: Dim3, block: Dim3, shared_bytes: int, stream: int, parameters: int) -> None:
        entered = self.enter()
        (code,) = self._cu.cuLaunchKernel(function, *grid, *block, shared_bytes, stream, parameters, 0)
        self.leave(entered)
        if code:
            raise failure(code, "cuLaunchKernel")

    def begin_capture(self, stream: int) -> None:
        self._capturing.acquire()
        try:
            # Any stricter mode forbids calls that have nothing to do with this stream, such as a finalizer's.
            mode = self._cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
            self._call(self._cu.cuStreamBeginCapture, stream, mode)
        except BaseException:
            self._capturing.release()
            raise

    def end_capture(self, stream: int) -> int:
        try:
            graph = self._call(self._cu.cuStreamEndCapture, stream)
        finally:
            self._capturing.release()
        try:
            return int(self._call(self._cu.cuGraphInstantiate, graph, 0))
        finally:
            self._call(self._cu.cuGraphDestroy, graph)

    def launch_graph(self, graph: int, stream: int) -> None:
        self._call(self._cu.cuGraphLaunch, graph, stream)

    def destroy_graph(self, graph: int) -> None:
        self._when_idle(self._cu.cuGraphExecDestroy, graph)


def _address(name: str) -> int:
    cu = bindings()
    flags = cu.CUdriverProcAddress_flags.CU_GET_PROC_ADDRESS_LEGACY_STREAM.value
    if address := checked(cu.cuGetProcAddress, name.encode(), _SIGNATURES_OF, flags):
        return int(address)
    raise FusileError(f"the NVIDIA driver has no {name}; install a newer one")
