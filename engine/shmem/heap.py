"""The symmetric heap. All ranks make the same calls, so each tensor lies at the same offset on all of them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from ...base.dtypes import DType
from ...base.errors import FusileError
from ...base.integers import is_integer
from ...base.limits import MAX_RANK, MAX_TENSOR_BYTES
from ...base.ranks import Call, Word
from ...runtime import dlpack
from ...runtime.devices import CPU, Device, GpuDevice, check_device, gpu_of
from ...runtime.gpu.gpu import current_on
from ...runtime.gpu.tensors import GpuTensor
from ...runtime.ranks.heaps import HEAP_ALIGNMENT, Heap, Nvshmem, Window
from ...runtime.tensor import Tensor
from ..ranks import running_job

_DEFAULT_BYTES = 64 * 2**20


class SymmetricHeap:
    def __init__(self, size: int, device: Device) -> None:
        job, self.device = running_job(), device
        self.gpu = gpu = gpu_of(device) if isinstance(device, GpuDevice) else None
        _agree(Call.INIT, DType.uint8, [size])
        if gpu is None:
            self.memory: Heap = Window(job.agreement, size)
        elif gpu.is_simulated:
            self._owned = gpu.allocate(size)
            self.memory = Window(job.agreement, size, self._owned.block.address)
        else:
            self.memory = Nvshmem(job.agreement, size, gpu)
        job.define(gpu, self.memory.recipes())
        job.closers.append(self.memory.close)
        self.taken: dict[int, int] = {}  # The bytes from each offset.

    def call(self, call: Call, words: Mapping[int, int]) -> None:
        engine = running_job().engine(self.gpu)
        if self.gpu is None:
            return engine.call(call, words)
        with current_on(self.gpu):
            return engine.call(call, {**words, Word.STREAM: self.gpu.stream.handle})

    def take(self, size: int) -> int:
        """The address of the first gap that is large enough."""
        start, size = 0, max(size + -size % HEAP_ALIGNMENT, HEAP_ALIGNMENT)
        for offset, length in (*sorted(self.taken.items()), (self.memory.size, 0)):
            if offset - start >= size:
                self.taken[start] = size
                return self.memory.address + start
            start = offset + length
        raise FusileError(
            f"the symmetric heap has no {size:,} bytes free of {self.memory.size:,}; ask for more with shmem.init"
        )


_heaps: list[SymmetricHeap] = []


def heap() -> SymmetricHeap:
    if not _heaps:
        raise FusileError("there is no symmetric heap; call shmem.init or shmem.zeros first")
    return _heaps[0]


def _agree(call: Call, dtype: DType, shape: Sequence[int]) -> None:
    sizes = {Word.SHAPE + axis: size for axis, size in enumerate(shape)}
    running_job().engine().call(call, {Word.DTYPE: dtype.value, Word.AXES: len(shape), **sizes})


def init(heap_bytes: int = _DEFAULT_BYTES, device: Device | None = None) -> None:
    """Make the heap on a device, by default the CPU. All ranks call it, once. `zeros` does if they have not."""
    if _heaps:
        raise FusileError("the symmetric heap exists already; call shmem.init once, before shmem.zeros")
    if not is_integer(heap_bytes) or not 0 < heap_bytes <= MAX_TENSOR_BYTES:
        raise FusileError(f"heap_bytes must be a positive number of bytes, not {heap_bytes!r}")
    check_device(device := CPU() if device is None else device)
    _heaps.append(SymmetricHeap(int(heap_bytes), device))


def zeros(dtype: Any, shape: Sequence[int]) -> Tensor:
    """A symmetric tensor. All ranks ask for the same ones in the same order, and wait for each other here."""
    is_shape = isinstance(shape, tuple | list) and all(is_integer(size) and 0 <= size < 2**56 for size in shape)
    if not is_shape or len(shape) > MAX_RANK:
        raise FusileError(f"the shape must be a list of up to {MAX_RANK} sizes, not {shape!r}")
    element, shape = DType.of(dtype), [int(size) for size in shape]
    if math.prod(filter(None, shape)) * element.itemsize > MAX_TENSOR_BYTES:
        raise FusileError(f"the shape {shape} is too large for a tensor of {element}")
    if not _heaps:
        init()
    _agree(Call.ZEROS, element, shape)
    own, size = heap(), math.prod(shape) * element.itemsize
    address = own.take(size)
    if own.gpu is None:
        dlpack.array_at(address, DType.uint8, (size,), own)[:] = 0
        tensor = Tensor(dlpack.array_at(address, element, tuple(shape), own))
    else:
        own.gpu.driver.fill(address, 0, size, own.gpu.stream.handle)
        tensor = GpuTensor(own.gpu, own.gpu.borrow(address, size, own), element, tuple(shape))
    own.call(Call.BARRIER, {})  # Or another rank's put might come before these zeros.
    return tensor


def free(tensor: Tensor) -> None:
    """Give a tensor of `zeros` back to the heap. All ranks call it, and none may use the tensor afterwards."""
    own = heap()
    if (offset := tensor.data_ptr - own.memory.address if isinstance(tensor, Tensor) else -1) not in own.taken:
        raise FusileError("free takes a tensor from shmem.zeros, once")
    _agree(Call.FREE, DType.uint8, [offset, own.taken[offset]])
    own.call(Call.BARRIER, {})
    del own.taken[offset]
