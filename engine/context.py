"""Running kernels and copies on a device, without a graph."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from ..base.arrays import aligned_zeros
from ..base.dtypes import DType
from ..base.errors import FusileError
from ..base.limits import MAX_TENSOR_BYTES
from ..runtime.devices import CPU, Device, GpuDevice, check_device, gpu_of
from ..runtime.events import Event
from ..runtime.gpu.streams import Stream
from ..runtime.gpu.tensor_maps import TensorMap, tensor_map
from ..runtime.gpu.tensors import GpuTensor, PinnedTensor, empty, enqueue_copy
from ..runtime.tensor import Tensor
from .launches import PtxFunction, launch
from .model_inputs import as_tensor, wrong_device

_MAX_NUMPY_RANK = 64


class DeviceContext:
    """A stream of work on a device, by default the CPU. Leaving a `with` block waits for the work.

    On a GPU the `enqueue_` methods may return before their work is done. On the CPU it is done at once.
    """

    def __init__(self, device: Device | None = None) -> None:
        self.device = CPU() if device is None else device
        check_device(self.device)
        self._stream = gpu_of(self.device).stream if isinstance(self.device, GpuDevice) else None

    def __repr__(self) -> str:
        return f"<DeviceContext on {self.device}>"

    def __enter__(self) -> DeviceContext:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        with suppress(*([] if kind is None else [FusileError])):  # The first error is the one to see.
            self.synchronize()

    def create_stream(self) -> DeviceContext:
        """A context whose work can overlap that of the device's default stream, which all others share."""
        context = DeviceContext(self.device)
        context._stream = self._stream and Stream(self._stream.gpu)
        return context

    def synchronize(self) -> None:
        """Wait for all the work enqueued so far. A kernel's failure is raised here at the latest."""
        if self._stream is not None:
            self._stream.synchronize()

    def enqueue_create_buffer(self, dtype: DType, shape: Sequence[int], *, managed: bool = False) -> Tensor:
        """A tensor on the device, with undefined elements. If it is `managed`, `to_numpy` shares its memory."""
        dtype, sizes = _buffer_type(dtype, shape)
        if self._stream is not None:
            return empty(self._stream.gpu, dtype, sizes, managed=managed)
        try:
            return Tensor(aligned_zeros(sizes, dtype.numpy))
        except MemoryError:
            raise FusileError(f"out of memory: cannot get {math.prod(sizes) * dtype.itemsize:,} bytes") from None

    def enqueue_create_host_buffer(self, dtype: DType, shape: Sequence[int]) -> Tensor:
        """A CPU tensor with undefined elements. It is pinned, so the host need not wait for its copies."""
        if self._stream is None:
            return self.enqueue_create_buffer(dtype, shape)
        return PinnedTensor(self._stream.gpu, *_buffer_type(dtype, shape))

    def enqueue_copy(self, dst: Any, src: Any) -> None:
        """Copy between tensors or arrays of one dtype and shape, each on the CPU or on this device."""
        target, origin = as_tensor(dst), as_tensor(src)
        for name, tensor in (("dst", target), ("src", origin)):
            if tensor.device not in (CPU(), self.device):
                raise FusileError(f"enqueue_copy: {name}: {wrong_device(tensor, self.device)}")
        if (target.dtype, target.shape) != (origin.dtype, origin.shape):
            wanted, found = (f"{tensor.dtype}{list(tensor.shape)}" for tensor in (target, origin))
            raise FusileError(f"enqueue_copy: dst is {wanted}, but src is {found}")
        if not target._is_writable:
            raise FusileError("enqueue_copy: dst is read-only")
        if self._stream is None:
            target.to_numpy()[...] = origin.to_numpy()
        else:
            enqueue_copy(target, origin, self._stream)

    def enqueue_function(
        self,
        function: Any,
        /,
        *arguments: Any,
        grid_dim: Any = None,
        block_dim: Any = None,
        shared_mem_bytes: int = 0,
        **parameters: Any,
    ) -> None:
        """Launch a `lang.kernel` or a function from `load_ptx`, or run a `lang.op` on its outputs and inputs.

        `grid_dim` and `block_dim` are an integer or up to three; an op takes neither. `shared_mem_bytes` sizes dynamic
        shared memory. Further keywords are compile-time parameters.
        """
        if self._stream and launch(
            function, arguments, parameters, grid_dim, block_dim, shared_mem_bytes, self._stream
        ):
            return
        from .direct_ops import run_op

        has_grid = grid_dim is not None or block_dim is not None or shared_mem_bytes != 0
        run_op(function, arguments, parameters, has_grid, self.device, self._stream)

    def load_ptx(self, text: str, name: str) -> PtxFunction:
        """The kernel `name` of some PTX. Its arguments are `Tensor`s, as pointers, tensor maps and NumPy scalars."""
        if self._stream is None:
            raise FusileError("PTX needs a GPU, but this context is on CPU(); use Accelerator() or Simulator()")
        return PtxFunction(self._stream.gpu, text, name)

    def create_tensor_map(self, tensor: Any, box: Sequence[int], *, swizzle: int = 0) -> TensorMap:
        """An argument for a function from `load_ptx`, with which TMA copies `box`-shaped tiles of a tensor.

        `swizzle` is the bytes of a swizzled row in shared memory: 32, 64 or 128. Elements out of bounds read as zero.
        """
        if self._stream is None:
            raise FusileError("a tensor map needs a GPU, but this context is on CPU()")
        mapped = as_tensor(tensor)
        if not isinstance(mapped, GpuTensor) or mapped.device != self.device:
            raise FusileError(f"create_tensor_map: {wrong_device(mapped, self.device)}")
        return tensor_map(mapped, box, swizzle)

    def enqueue_event(self) -> Event:
        """An event that happens when the work enqueued so far is done."""
        return Event(self.device, self._stream)

    def enqueue_wait(self, event: Event) -> None:
        """Hold later work until an event has happened, on any stream or device."""
        if not isinstance(event, Event):
            raise FusileError(f"expected an event from enqueue_event, but got {type(event).__name__}")
        event._precede(self._stream)


def _buffer_type(dtype: Any, shape: Any) -> tuple[DType, tuple[int, ...]]:
    try:
        sizes = tuple(map(operator.index, shape))
    except TypeError:
        sizes = None
    if sizes is None or min(sizes, default=0) < 0 or len(sizes) > _MAX_NUMPY_RANK:
        raise FusileError(f"a buffer's shape must be a list of sizes, as in [2, 3], but it is {shape!r}")
    if math.prod(filter(None, sizes)) * DType.of(dtype).itemsize > MAX_TENSOR_BYTES:
        raise FusileError(f"out of memory: a buffer of shape {list(sizes)} is too large to address")
    return DType.of(dtype), sizes
