"""NumPy storage as compiled code wants it."""

import math
from typing import Any

import numpy as np

from .limits import ALIGNMENT

Array = np.ndarray[Any, Any]


def aligned_zeros(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """A zeroed array that starts on a cache line."""
    size = math.prod(shape) * dtype.itemsize
    storage = np.zeros(size + ALIGNMENT, np.uint8)
    start = -storage.ctypes.data % ALIGNMENT
    return storage[start : start + size].view(dtype).reshape(shape)


def is_dense(array: Array) -> bool:
    """Whether compiled code can use the array's memory as it is."""
    flags = array.flags
    return flags.c_contiguous and flags.aligned and array.dtype.isnative


def densified(array: Array) -> Array:
    """The array itself if it is dense, and otherwise a dense copy."""
    return array if is_dense(array) else np.array(array, array.dtype.newbyteorder("="), order="C")
