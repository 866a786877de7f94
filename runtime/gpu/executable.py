"""A loaded program whose kernels run on a GPU."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from ...base.abi import ENTRY_POINT, SERVICES_VERSION, CallState, Services, TensorDescriptor
from ...base.arrays import Array
from ...base.dtypes import DType
from ...base.errors import FusileError
from ...base.limits import GPU_SCRATCH_THREADS, MAX_RANK
from ..executable import Entry
from ..loader import LoadedObject
from ..services import release
from .driver import NativeCalls, OutOfMemory
from .gpu import Gpu, Module
from .memory import Memory
from .streams import Stream
from .tensors import GpuTensor

_Allocate = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)
_Release = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_DESCRIPTOR = struct.Struct(f"Pii{MAX_RANK}q")  # A `TensorDescriptor`, at several times the speed of ctypes.
_NO_SIZES = (0,) * MAX_RANK
_STATUS_BYTES = 16
_DTYPES = {dtype.value: dtype for dtype in DType}

# In place of any of the driver's functions: C lets a function ignore its arguments.
_do_nothing = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: 0)


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


class _Allocator:
    """The program's `allocate` and `release`. An exception cannot pass through native code, so it is kept."""

    def __init__(self, gpu: Gpu) -> None:
        self.gpu, self.stream = gpu, gpu.stream
        self.held: dict[int, Memory] = {}
        self.error: BaseException | None = None
        self.again: Iterator[int] | None = None  # Addresses to give out once more, in place of new memory.

    def allocate(self, _alignment: int, size: int) -> int | None:
        try:
            if self.again is not None:
                return next(self.again)
            memory = self.gpu.allocate(size)
            memory.block.write_on(self.stream)
            self.held[memory.block.address] = memory
            return memory.block.address
        except OutOfMemory:
            return None  # The program says what the memory was for.
        except BaseException as error:
            self.error = error
            return None

    def release(self, address: int) -> None:
        if self.again is None:
            self.held.pop(address, None)


class _Call:
    """What one call at a time uses, kept for the next so that the workspace is allocated once."""

    def __init__(self, program: GpuExecutable, input_count: int) -> None:
        self.gpu, self._entry = program.gpu, program.entry
        self.allocator = _Allocator(self.gpu)
        self._callbacks = _Allocate(self.allocator.allocate), _Release(self.allocator.release)
        self._services = Services(SERVICES_VERSION, GPU_SCRATCH_THREADS, None, None, *map(_address, self._callbacks))
        self._services.communicate, self._services.recipes = program.ranks
        self.use(self.gpu.driver.native_calls)
        self._status, self._status_is_zero = self.gpu.allocate(_STATUS_BYTES), False
        self._state = CallState(
            services=ctypes.addressof(self._services),
            constants=ctypes.addressof(program.constant_table),
            functions=ctypes.addressof(program.function_table),
            device_status=self._status.block.address,
        )
        self._inputs, self._outputs = (TensorDescriptor * input_count)(), (TensorDescriptor * program.output_count)()
        self._addresses = [ctypes.addressof(each) for each in (self._state, self._inputs, self._outputs)]
        self._free = release

    def __del__(self) -> None:
        if hasattr(self, "_free"):  # The cells' own memory goes with the allocator.
            self._free(self._state.cells)

    @property
    def output_addresses(self) -> set[int]:
        return {output.data for output in self._outputs}

    def use(self, calls: NativeCalls) -> None:
        for name, address in calls._asdict().items():
            setattr(self._services, name, address)

    def observe_with(self, observer: int | None) -> None:
        self._services.observe = observer

    def bind(self, inputs: Sequence[GpuTensor]) -> None:
        for position, tensor in enumerate(inputs):
            shape = tensor._shape
            fields = tensor._block.address, tensor._dtype._value_, len(shape), *(shape + _NO_SIZES)[:MAX_RANK]
            _DESCRIPTOR.pack_into(self._inputs, position * _DESCRIPTOR.size, *fields)

    def prepare(self, stream: Stream) -> None:
        """Make the workspace and the status words ready for work on a stream."""
        self.allocator.stream = stream
        for memory in (self._status, *self.allocator.held.values()):
            memory.block.write_on(stream)
        if not self._status_is_zero:
            self.gpu.driver.fill(self._status.block.address, 0, _STATUS_BYTES, stream.handle)
            self._status_is_zero = True

    def run(self, stream: Stream) -> None:
        state, driver = self._state, self.gpu.driver
        state.stream, state.driver_error = stream.handle, 0
        entered = driver.enter()
        try:
            failed = self._entry(*self._addresses)
        finally:
            driver.leave(entered)
        if failed:
            self._status_is_zero = False
            message = state.error.decode(errors="replace")
            error, self.allocator.error = self.allocator.error, None
            raise error or (driver.failure(state.driver_error, message) if state.driver_error else FusileError(message))

    def take_outputs(self) -> list[GpuTensor]:
        return [
            GpuTensor(self.gpu, self.allocator.held.pop(address), _DTYPES[dtype], tuple(shape[:rank]))
            for address, dtype, rank, *shape in _DESCRIPTOR.iter_unpack(self._outputs)
        ]


class GpuExecutable:
    """Any number of threads may call it at once. `code` has the PTX, its entries, and what it waits for."""

    def __init__(
        self,
        gpu: Gpu,
        object_files: Sequence[bytes],
        code: Any,
        constants: Sequence[Array],
        buffers: Sequence[bool],
        outputs: int,
        ranks: tuple[int, int] = (0, 0),
    ) -> None:
        self.ranks = ranks  # For `Services.communicate` and `Services.recipes`.
        self.gpu, self.output_count, self._buffers = gpu, outputs, buffers
        self.has_checks, self.reads_back = code.has_checks, code.reads_back
        self._host_code = LoadedObject(object_files, ENTRY_POINT)
        self.entry = Entry(self._host_code.address)
        handles: list[int] = []
        if code.entry_names:
            self._module = Module(gpu, code.ptx)
            handles = [gpu.driver.function(self._module.handle, name).handle for name in code.entry_names]
        self.function_table = (ctypes.c_void_p * len(handles))(*handles)
        self._constants = [*map(gpu.constant, constants)]
        self.constant_table = (ctypes.c_void_p * len(constants))(*(x.memory.block.address for x in self._constants))
        self._idle: list[_Call] = []
        self.observer: int | None = None  # For `Services.observe`.

    def __call__(self, inputs: Sequence[GpuTensor], stream: Stream) -> list[GpuTensor]:
        """Enqueue the work. The inputs must be as many as the program takes, and it checks all else itself."""
        try:
            call = self._idle.pop()
        except IndexError:
            call = _Call(self, len(inputs))
        try:
            self.order_inputs(inputs, stream)
            call.bind(inputs)
            call.prepare(stream)
            call.observe_with(self.observer)
            call.run(stream)
            outputs = call.take_outputs()
        finally:
            self._idle.append(call)
        if self.gpu.is_simulated:  # So that what it finds is reported by the call that caused it.
            stream.synchronize()
        return outputs

    def order_inputs(self, inputs: Sequence[GpuTensor], stream: Stream) -> None:
        for tensor, is_buffer in zip(inputs, self._buffers, strict=True):
            (tensor._block.write_on if is_buffer else tensor._block.read_on)(stream)
        if stream is not self.gpu.stream:
            for constant in self._constants:
                constant.memory.block.read_on(stream)


class CapturedCall:
    """A program's launches on fixed tensors, as one CUDA graph."""

    def __init__(self, program: GpuExecutable, inputs: Sequence[GpuTensor]) -> None:
        if program.reads_back:
            raise FusileError(
                f"cannot capture: at {program.reads_back}, the host must wait for a size or a condition that comes "
                "from data, which a CUDA graph cannot hold; use execute"
            )
        self._program, self._inputs, self._call = program, inputs, _Call(program, len(inputs))
        gpu, call, nothing = program.gpu, self._call, _address(_do_nothing)
        call.bind(inputs)
        call.use(NativeCalls(*[nothing] * len(NativeCalls._fields)))
        call.run(gpu.stream)  # Only checks the inputs and allocates, which a capture must not do.
        self._addresses = [address for address in call.allocator.held if address in call.output_addresses]
        self._outputs = call.take_outputs()

        call.use(gpu.driver.native_calls._replace(copy_to_host=nothing, synchronize=nothing))
        stream = Stream(gpu)  # The default stream cannot capture.
        gpu.driver.begin_capture(stream.handle)
        try:
            self._run_again(stream)
        finally:
            self._graph = gpu.driver.end_capture(stream.handle)
            gpu.when_dropped(self, partial(gpu.driver.destroy_graph, self._graph))
        call.use(gpu.driver.native_calls._replace(launch=nothing, copy_on_device=nothing, encode_tensor_map=nothing))

    def _run_again(self, stream: Stream) -> None:
        self._call.allocator.again = iter(self._addresses)
        self._call.run(stream)

    def __call__(self) -> list[GpuTensor]:
        gpu = self._program.gpu
        self._program.order_inputs(self._inputs, gpu.stream)
        for tensor in self._outputs:
            tensor._block.write_on(gpu.stream)
        self._call.prepare(gpu.stream)
        gpu.driver.launch_graph(self._graph, gpu.stream.handle)
        if self._program.has_checks:  # With no launches, the program just reads the status and words the error.
            self._run_again(gpu.stream)
        elif gpu.is_simulated:
            gpu.stream.synchronize()
        return list(self._outputs)
