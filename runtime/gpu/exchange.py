"""Sharing a GPU's tensors with other libraries, in DLPack's order of streams."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...base.dtypes import DType
from ...base.limits import GPU_ALIGNMENT
from .. import dlpack
from ..devices import Accelerator, gpu_of, simulated_gpus
from ..tensor import Tensor
from .driver import DEFAULT_STREAM
from .gpu import Gpu
from .tensors import GpuTensor

_UNORDERED = -1  # The consumer sees to the order itself.

# A simulator's memory is no CUDA memory. It goes as DLPack's extension device, with ids that others do not use.
_FIRST_SIMULATOR = 0x46550000


def dlpack_device(gpu: Gpu) -> tuple[int, int]:
    if isinstance(gpu.device, Accelerator):
        return dlpack.CUDA, int(gpu.device.index)
    return dlpack.EXTENSION, _FIRST_SIMULATOR + simulated_gpus().index(gpu)


def gpu_holding(source: Any) -> Gpu | None:
    kind, number = source.__dlpack_device__() if hasattr(source, "__dlpack_device__") else (dlpack.HOST, 0)
    if kind in (dlpack.CUDA, dlpack.CUDA_MANAGED):
        return gpu_of(Accelerator(number))
    return next((gpu for gpu in simulated_gpus() if dlpack_device(gpu) == (kind, number)), None)


def borrowed_tensor(gpu: Gpu, source: Any) -> GpuTensor:
    lent = dlpack.borrow(dlpack.capsule_of(source, stream=DEFAULT_STREAM))
    dtype, shape = lent.dtype, lent.shape
    if not (size := math.prod(shape) * dtype.itemsize):  # It may have no address at all.
        return GpuTensor(gpu, gpu.allocate(0), dtype, shape)
    if not lent.is_dense:
        return GpuTensor(gpu, gpu.upload(_gathered(gpu, lent), gpu.stream), dtype, shape, writable=False)
    tensor = GpuTensor(gpu, gpu.borrow(lent.address, size, lent.owner), dtype, shape, lent.is_writable)
    if lent.address % GPU_ALIGNMENT == 0:
        return tensor
    return GpuTensor(gpu, tensor._copy()._memory, dtype, shape, writable=False)


def _gathered(gpu: Gpu, lent: dlpack.Borrowed) -> Any:
    """Strided elements as a dense array, by way of all the bytes that they lie among."""
    reaches = [(size - 1) * stride for size, stride in zip(lent.shape, lent.strides, strict=True)]
    before = -sum(reach for reach in reaches if reach < 0)
    size = sum(map(abs, reaches)) + lent.dtype.itemsize
    span = GpuTensor(gpu, gpu.borrow(lent.address - before, size, lent.owner), DType.uint8, (size,)).to_numpy()
    return np.ndarray(lent.shape, lent.dtype.numpy, span, before, lent.strides).copy(order="C")


def lend(tensor: GpuTensor, stream: Any, max_version: Any, dl_device: Any, copy: bool | None) -> Any:
    """`__dlpack__`: the consumer's stream waits for the work enqueued on the tensor."""
    gpu, here = tensor._gpu, dlpack_device(tensor._gpu)
    if dl_device is not None and tuple(dl_device) != here:
        if tuple(dl_device) != (dlpack.HOST, 0) or copy is False:
            raise BufferError(f"the tensor is on {tensor.device}; the only other place for it is a copy on the CPU")
        return Tensor(tensor._host_copy()).__dlpack__(max_version=max_version)
    stream = DEFAULT_STREAM if stream is None else stream
    if type(stream) is not int or (stream < DEFAULT_STREAM and stream != _UNORDERED):
        raise BufferError(f"stream must be None, -1, 1 for the default stream, or a stream's handle, not {stream!r}")
    if copy:
        tensor = tensor._copy()
    block = tensor._block
    if stream == DEFAULT_STREAM:
        block.write_on(gpu.stream)
    else:
        block.is_lent = True
        for earlier in block.streams() if stream != _UNORDERED else ():
            earlier.precede(stream)
    return dlpack.to_capsule(
        dlpack.array_at(block.address, tensor.dtype, tensor.shape, tensor._memory, writable=tensor._is_writable),
        here,
        max_version,
        is_copy=bool(copy),
    )
