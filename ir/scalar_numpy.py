"""NumPy functions for the scalar primitives whose meaning differs from NumPy's own."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..base.arrays import Array
from ..base.dtypes import DType


def in_float64(function: Callable[..., Any]) -> Callable[..., Array]:
    """`function`, computed in float64 and rounded once."""
    return lambda *xs: np.asarray(function(*[x.astype(np.float64) for x in xs])).astype(xs[0].dtype)


erf = np.vectorize(math.erf, otypes=[np.float64])


def maximum(a: Array, b: Array) -> Array:
    """NaN wins, and -0 is below +0."""
    return np.where(a == b, np.where(np.signbit(a), b, a), np.maximum(a, b))


def minimum(a: Array, b: Array) -> Array:
    return np.where(a == b, np.where(np.signbit(a), a, b), np.minimum(a, b))


def truncating_divide(a: Array, b: Array) -> Array:
    return (a - np.fmod(a, b)) // b


def integer_power(base: Array, exponent: Array) -> Array:
    reciprocal = np.where(np.abs(base) == 1, base ** (exponent & 1), 0)
    return np.where(exponent < 0, reciprocal, base ** np.maximum(exponent, 0)).astype(base.dtype)


def cast(value: Array, target: DType) -> Array:
    source = DType.of(value.dtype)
    if source.is_float and target.is_integer:
        wide = value.astype(np.float64)
        too_high, too_low = wide >= float(target.highest), wide <= float(target.lowest)
        result = np.where(too_high | too_low | np.isnan(wide), 0, wide).astype(target.numpy)
        limits = np.array([target.lowest, target.highest], target.numpy)
        return np.where(too_high, limits[1], np.where(too_low, limits[0], result))
    if target is DType.bfloat16:
        return _to_float32_rounding_to_odd(value).astype(target.numpy)
    return value.astype(target.numpy)


def _to_float32_rounding_to_odd(value: Array) -> Array:
    """Rounding to odd first keeps a second, narrower rounding right."""
    if value.dtype in (np.int64, np.uint64):  # So that the step through float64 is exact.
        odd = (value | ((value & 0x7FF) + 0x7FF)) >> 11 << 11
        value = np.where(np.abs(value.astype(np.float64)) < 2.0**53, value, odd)
    wide = value.astype(np.float64)
    narrow = wide.astype(np.float32)
    bits = narrow.view(np.int32) - (np.abs(narrow) > np.abs(wide)).astype(np.int32)
    return np.asarray(bits | (narrow != wide).astype(np.int32)).view(np.float32)
