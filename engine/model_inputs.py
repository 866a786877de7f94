"""From what a caller gives a model to dense tensors on its device."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..base.arrays import densified
from ..base.errors import FusileError
from ..runtime.devices import CPU, Device
from ..runtime.gpu.tensors import GpuTensor
from ..runtime.tensor import Tensor
from .artifact import Port


def as_tensor(value: Any) -> Tensor:
    if isinstance(value, Tensor):
        return value
    if isinstance(value, np.ndarray | np.generic):
        return Tensor(np.asarray(value))
    if not hasattr(value, "__dlpack__"):
        raise FusileError(f"expected a Tensor, a NumPy array or a DLPack object, but got {type(value).__name__}")
    return Tensor.from_dlpack(value)


def wrong_device(tensor: Tensor, device: Device) -> str:
    return f"it is on {tensor.device}, not on {device}; move it with .to({device})"


def as_input(info: Port, value: Any, device: Device) -> Tensor:
    if info.is_buffer:
        return _as_buffer(info.name, value, device)
    try:
        tensor = as_tensor(value)
        if isinstance(tensor, GpuTensor):
            if tensor._gpu.device is not device:  # A model has the very object that its GPU was opened with.
                raise FusileError(wrong_device(tensor, device))
            return tensor
        if not isinstance(device, CPU):
            return tensor.to(device)
        array = densified(tensor.to_numpy())
        return tensor if array is tensor._array else Tensor(array)
    except FusileError as error:
        raise FusileError(f"input {info.name!r}: {error}") from None
    except MemoryError:
        raise FusileError(f"out of memory: input {info.name!r} is strided, and too large to copy") from None


def _as_buffer(name: str, value: Any, device: Device) -> Tensor:
    if not isinstance(value, Tensor):
        found = f"it is a {type(value).__name__}"
    elif value.device != device:
        found = wrong_device(value, device)
    elif not value._is_updatable:
        found = "it is strided, unaligned or read-only"
    else:
        if isinstance(device, CPU):
            value.to_numpy()  # Waits for any copy into pinned memory.
        return value
    raise FusileError(f"input {name!r} is updated in place, so it must be a dense, writable Tensor, but {found}")


def inputs_inside_buffers(inputs: Sequence[Port], tensors: Sequence[Tensor]) -> set[int]:
    """The positions of plain inputs to copy: compiled code takes it that nothing changes when it writes a buffer."""
    spans = sorted((x.data_ptr, size, position) for position, x in enumerate(tensors) if (size := x._nbytes))
    found: set[int] = set()
    for number, (start, size, first) in enumerate(spans):
        for other_start, _, second in itertools.islice(spans, number + 1, None):
            if other_start >= start + size:
                break
            plain = [position for position in (first, second) if not inputs[position].is_buffer]
            if not plain:
                names = sorted(inputs[position].name for position in (first, second))
                raise FusileError(f"the buffers {names[0]!r} and {names[1]!r} share memory")
            if len(plain) == 1:
                found.update(plain)
    return found
