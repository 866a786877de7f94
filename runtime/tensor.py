"""Tensors as they go into and come out of a model."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..base.arrays import Array, densified, is_dense
from ..base.dtypes import DType
from ..base.errors import FusileError
from . import dlpack
from .devices import CPU, Device, GpuDevice, check_device, gpu_of


class Tensor:
    """Elements in a device's memory. On the CPU it shares them with NumPy, in both directions."""

    __slots__ = ("_array",)

    def __init__(self, array: Array) -> None:
        if not isinstance(array, np.ndarray | np.generic):
            raise FusileError(f"expected a NumPy array, but got {type(array).__name__}")
        DType.of(array.dtype)
        self._array = np.asarray(array)

    @staticmethod
    def from_numpy(array: Array) -> Tensor:
        """A CPU tensor over the array's own memory."""
        return Tensor(array)

    @staticmethod
    def from_dlpack(source: Any) -> Tensor:
        """A tensor over the memory of any object that speaks DLPack, on the CPU or a GPU.

        A GPU's tensor that is strided or not aligned to 16 bytes is copied, and the copy is read-only.
        """
        from .gpu.exchange import borrowed_tensor, gpu_holding

        if isinstance(source, Tensor):
            return source
        try:
            # PyTorch's export refuses a tensor that requires a gradient, and drops a pending negation.
            plain = source.detach().resolve_neg() if hasattr(source, "resolve_neg") else source
            if (gpu := gpu_holding(plain)) is not None:
                return borrowed_tensor(gpu, plain)
            return Tensor(dlpack.host_array(dlpack.capsule_of(plain)))
        except (BufferError, RuntimeError, TypeError, AttributeError, ValueError) as error:
            raise FusileError(f"cannot take a {type(source).__name__} through DLPack: {error}") from None

    @property
    def dtype(self) -> DType:
        return DType.of(self._array.dtype)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._array.shape

    @property
    def device(self) -> Device:
        return CPU()

    @property
    def data_ptr(self) -> int:
        """The address of the first element on the tensor's device. Keep the tensor for as long as that is used."""
        return self._array.ctypes.data

    @property
    def _nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def _is_writable(self) -> bool:
        return self._array.flags.writeable

    @property
    def _is_updatable(self) -> bool:
        """Whether compiled code can write the elements where they are."""
        return is_dense(self._array) and self._is_writable

    def to(self, device: Device) -> Tensor:
        """The tensor on a device: itself, if it is already there, and otherwise a copy."""
        from .gpu.tensors import GpuTensor

        check_device(device)
        if device == self.device:
            return self
        if not isinstance(device, GpuDevice):
            return Tensor(self._host_copy())
        gpu = gpu_of(device)
        try:
            array = densified(self.to_numpy())
        except MemoryError:
            raise FusileError("out of memory: the tensor is strided, and too large to copy") from None
        return GpuTensor(gpu, gpu.upload(array, gpu.stream), self.dtype, self.shape)

    def to_numpy(self) -> Array:
        """The elements, once the work enqueued on them is done. From a GPU's own memory it is a copy."""
        return self._array

    def _host_copy(self) -> Array:
        return np.array(self.to_numpy(), order="C")

    def _copy(self) -> Tensor:
        return Tensor(self._host_copy())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.to_numpy(), dtype, copy=copy)

    def __dlpack__(
        self, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        if stream not in (None, -1) or (dl_device is not None and tuple(dl_device) != (dlpack.HOST, 0)):
            raise BufferError("the tensor is on the CPU, so it has no stream and goes to no other device")
        array = self._host_copy() if copy else self.to_numpy()
        return dlpack.to_capsule(array, (dlpack.HOST, 0), max_version, is_copy=bool(copy))

    def __dlpack_device__(self) -> tuple[Any, int]:
        return dlpack.HOST, 0

    def __repr__(self) -> str:
        elements = np.array2string(self.to_numpy(), prefix="Tensor(")
        return f"Tensor({elements}, dtype={self.dtype}, device={self.device})"
