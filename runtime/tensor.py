"""Tensors as they go into and come out of a model."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..base.arrays import Array
from ..base.dtypes import DType
from ..base.errors import FusileError
from .devices import CPU, Device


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
        """A tensor over the memory of any object that speaks DLPack."""
        try:
            # PyTorch can hold a pending negation in a flag, which its DLPack export drops.
            return Tensor(np.from_dlpack(source.resolve_neg() if hasattr(source, "resolve_neg") else source))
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

    def to(self, device: Device) -> Tensor:
        """The tensor on a device: itself, if it is already there."""
        if not isinstance(device, CPU):
            raise FusileError(f"expected a device such as CPU(), but got {device!r}")
        return self

    def to_numpy(self) -> Array:
        return self._array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._array, dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[Any, int]:
        return self._array.__dlpack_device__()

    def __repr__(self) -> str:
        return f"Tensor({np.array2string(self._array, prefix='Tensor(')}, dtype={self.dtype}, device={self.device})"
