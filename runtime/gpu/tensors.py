"""Tensors that streams work on, and copies between any two tensors."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...base.arrays import Array, densified
from ...base.dtypes import DType
from ...base.errors import FusileError
from .. import dlpack
from ..devices import Device
from ..tensor import Tensor
from .gpu import Gpu
from .memory import Block, Memory
from .streams import Stream


class GpuTensor(Tensor):
    """Dense elements in a GPU's own or managed memory."""

    __slots__ = ("_block", "_dtype", "_gpu", "_memory", "_shape", "_signature", "_words", "_writable")

    def __init__(self, gpu: Gpu, memory: Memory, dtype: DType, shape: tuple[int, ...], writable: bool = True) -> None:
        self._gpu, self._memory, self._block = gpu, memory, memory.block
        self._dtype, self._shape, self._writable = dtype, shape, writable
        # For a quick launch: what selects the compiled kernel, and what it is passed.
        self._signature, self._words = ("tensor", dtype._name_, len(shape), False), (memory.block.address, *shape)

    @property
    def dtype(self) -> DType:
        return self._dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def device(self) -> Device:
        return self._gpu.device

    @property
    def data_ptr(self) -> int:
        return self._block.address

    @property
    def _is_writable(self) -> bool:
        return self._writable

    @property
    def _is_updatable(self) -> bool:
        return self._writable

    def to_numpy(self) -> Array:
        if self._block.kind != "managed":
            return self._host_copy()
        self._block.wait()
        return dlpack.array_at(self.data_ptr, self._dtype, self._shape, self._memory)

    def _host_copy(self) -> Array:
        try:
            array = np.empty(self._shape, self._dtype.numpy)
        except (MemoryError, ValueError):
            raise FusileError(f"out of memory: NumPy cannot hold {self._dtype}{list(self._shape)}") from None
        enqueue_copy(Tensor(array), self, self._gpu.stream)
        return array

    def _copy(self) -> GpuTensor:
        copy = empty(self._gpu, self._dtype, self._shape)
        enqueue_copy(copy, self, self._gpu.stream)
        return copy

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False and self._block.kind != "managed":
            raise ValueError(f"the tensor is on {self.device}, so NumPy can only have a copy")
        return super().__array__(dtype, copy)

    def __dlpack__(
        self, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        from .exchange import lend

        return lend(self, stream, max_version, dl_device, copy)

    def __dlpack_device__(self) -> tuple[Any, int]:
        from .exchange import dlpack_device

        return dlpack_device(self._gpu)

    def __reduce__(self) -> tuple[Any, ...]:
        return Tensor.to, (Tensor(self._host_copy()), self.device)


class PinnedTensor(Tensor):
    """A CPU tensor that a GPU copies to and from while the host does something else."""

    __slots__ = ("_block", "_gpu")

    def __init__(self, gpu: Gpu, dtype: DType, shape: tuple[int, ...]) -> None:
        memory = gpu.allocate(math.prod(shape) * dtype.itemsize, "pinned")
        super().__init__(dlpack.array_at(memory.block.address, dtype, shape, memory))
        self._gpu, self._block = gpu, memory.block

    def to_numpy(self) -> Array:
        self._block.wait()
        return self._array

    def __reduce__(self) -> tuple[Any, ...]:
        return Tensor, (self._host_copy(),)


def empty(gpu: Gpu, dtype: DType, shape: tuple[int, ...], *, managed: bool = False) -> GpuTensor:
    memory = gpu.allocate(math.prod(shape) * dtype.itemsize, "managed" if managed else "device")
    return GpuTensor(gpu, memory, dtype, shape)


def enqueue_copy(destination: Tensor, source: Tensor, stream: Stream) -> None:
    """Both have one dtype and shape, and are on the CPU or the stream's GPU.

    Nothing tells when NumPy's memory is next used, so a copy to or from that is done when this returns.
    """
    size = source._nbytes
    if 0 < abs(destination.data_ptr - source.data_ptr) < size:  # CUDA leaves an overlap undefined.
        source = source._copy()
    target, origin = _block_on(stream.gpu, destination), _block_on(stream.gpu, source)
    if origin is None:
        source = Tensor(densified(source.to_numpy()))
    else:
        origin.read_on(stream)
    if target is not None:
        target.write_on(stream)
    elif origin is None or isinstance(destination, PinnedTensor) or not destination._is_updatable:
        destination.to_numpy()[...] = source.to_numpy()
        return
    if size and destination.data_ptr != source.data_ptr:
        stream.gpu.driver.copy(destination.data_ptr, source.data_ptr, size, stream.handle)
    if target is None or origin is None:
        stream.synchronize()


def _block_on(gpu: Gpu, tensor: Tensor) -> Block | None:
    return tensor._block if isinstance(tensor, GpuTensor | PinnedTensor) and tensor._gpu is gpu else None
