"""Tensor maps as arguments of PTX functions."""

from __future__ import annotations

import ctypes
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...base.arrays import aligned_zeros
from ...base.errors import FusileError
from ...base.tensor_maps import (
    DATA_TYPE_CODES,
    ENCODER_ARGUMENTS,
    MAX_BOX_SIZE,
    MAX_TENSOR_MAP_RANK,
    PROMOTE_128_BYTES,
    SWIZZLE_CODES,
    TENSOR_MAP_BYTES,
    TMA_ALIGNMENT,
)
from .gpu import current_on
from .tensors import GpuTensor

_Encoder = ctypes.CFUNCTYPE(ctypes.c_int, *ENCODER_ARGUMENTS)


@dataclass(frozen=True, eq=False)
class TensorMap:
    """Made by `DeviceContext.create_tensor_map`. It keeps its tensor alive."""

    tensor: GpuTensor
    encoded: bytes = field(repr=False)


def tensor_map(tensor: GpuTensor, box: Any, swizzle: Any, shape: Sequence[int] | None = None) -> TensorMap:
    """It sees the tensor's elements in `shape`, by default their own."""
    shape = tensor.shape if shape is None else shape
    driver, rank = tensor._gpu.driver, len(shape)
    if driver.capability < 90:
        raise FusileError(f"tensor maps need sm_90 or later, but {tensor.device} is sm_{driver.capability}")
    sizes = _checked_box(list(shape), tensor.dtype.itemsize, box, swizzle)
    strides = [math.prod(shape[axis:]) * tensor.dtype.itemsize for axis in range(rank - 1, 0, -1)]
    encoded = aligned_zeros((TENSOR_MAP_BYTES,), np.dtype(np.uint8))
    words, counts = ctypes.c_uint64 * rank, ctypes.c_uint32 * rank
    with current_on(tensor._gpu):
        code = _Encoder(driver.native_calls.encode_tensor_map)(
            *(encoded.ctypes.data, DATA_TYPE_CODES[tensor.dtype], rank, tensor.data_ptr),
            *(words(*shape[::-1]), words(*strides), counts(*sizes[::-1]), counts(*[1] * rank)),
            *(0, SWIZZLE_CODES[swizzle], PROMOTE_128_BYTES, 0),
        )
    if code:
        raise driver.failure(code, "cuTensorMapEncodeTiled failed")
    return TensorMap(tensor, encoded.tobytes())


def _checked_box(shape: list[int], itemsize: int, box: Any, swizzle: Any) -> list[int]:
    """The driver checks all this too, but does not say what is wrong."""
    if not 1 <= len(shape) <= MAX_TENSOR_MAP_RANK or 0 in shape:
        raise FusileError(f"a tensor map needs 1 to {MAX_TENSOR_MAP_RANK} sizes, none 0, but the shape is {shape}")
    try:
        sizes = [*map(operator.index, box)]
    except TypeError:
        sizes = []
    if len(sizes) != len(shape) or not all(1 <= size <= MAX_BOX_SIZE for size in sizes):
        raise FusileError(f"the box needs a size from 1 to {MAX_BOX_SIZE} for each of {shape}, but it is {box!r}")
    if not isinstance(swizzle, int) or swizzle not in SWIZZLE_CODES:
        raise FusileError(f"swizzle must be 0, 32, 64 or 128 bytes, but it is {swizzle!r}")
    row = sizes[-1] * itemsize
    for what, size in (("box", row), ("tensor", shape[-1] * itemsize * (len(shape) > 1))):
        if size % TMA_ALIGNMENT:
            raise FusileError(f"a row of the {what} must be a multiple of {TMA_ALIGNMENT} bytes, but it has {size}")
    if 0 < swizzle < row:
        raise FusileError(f"a row of the box has {row} bytes, which is more than the swizzle's {swizzle}")
    return sizes
