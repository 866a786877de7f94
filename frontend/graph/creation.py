"""Tensors that are made from nothing but numbers and sizes."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...base.dtypes import DType
from ...base.errors import FusileError
from ...base.limits import MAX_TENSOR_BYTES
from ...ir.builder import Scalar
from ...ir.expr import Dim, Expr, ceildiv, maximum
from ...ir.types import as_dim, as_dims
from ..weights.weight import Weight
from .broadcasting import stretch_to
from .elementwise import astype, where
from .operation import operation
from .primitives import MapRegion, add_weight, as_array, as_tensor, make_constant, make_map, require_sizes
from .value import TensorValue


@operation
def constant(value: Any, dtype: DType | None = None, *, name: str | None = None) -> TensorValue:
    """A `Weight`, or a copy of an array, fixed at compile time. Python floats are float32 unless `dtype` is given."""
    if isinstance(value, Weight):
        value = add_weight(value, name)
    if isinstance(value, TensorValue | Expr):
        return as_tensor(value) if dtype is None else astype(value, dtype)
    return make_constant(as_array(value, None if dtype is None else DType.of(dtype)), name)


@operation
def full(shape: Sequence[Dim | str], fill_value: Any, *, dtype: DType | None = None) -> TensorValue:
    """One value everywhere."""
    sizes = as_dims(shape)
    require_sizes(sizes)
    if not isinstance(fill_value, bool | int | float | np.generic):
        return stretch_to(constant(fill_value, dtype), sizes)
    element = as_array(fill_value, None if dtype is None else DType.of(dtype))
    return make_map([], sizes, lambda region: region.builder.constant(element.item(), DType.of(element.dtype)))


@operation
def zeros(shape: Sequence[Dim | str], *, dtype: DType = DType.float32) -> TensorValue:
    """0 everywhere."""
    return full(shape, 0, dtype=dtype)


@operation
def ones(shape: Sequence[Dim | str], *, dtype: DType = DType.float32) -> TensorValue:
    """1 everywhere."""
    return full(shape, 1, dtype=dtype)


@operation
def full_like(x: Any, /, fill_value: Any, *, dtype: DType | None = None) -> TensorValue:
    """One value, in the shape and dtype of `x`."""
    x = as_tensor(x)
    return full(x.shape, fill_value, dtype=dtype or x.dtype)


@operation
def zeros_like(x: Any, /, *, dtype: DType | None = None) -> TensorValue:
    """0, in the shape and dtype of `x`."""
    return full_like(x, 0, dtype=dtype)


@operation
def ones_like(x: Any, /, *, dtype: DType | None = None) -> TensorValue:
    """1, in the shape and dtype of `x`."""
    return full_like(x, 1, dtype=dtype)


@operation
def arange(start: Any, /, stop: Any = None, step: Any = 1, *, dtype: DType | None = None) -> TensorValue:
    """Evenly spaced values from `start` up to, but without, `stop`. The two ends may be symbolic sizes."""
    start, stop = (0, start) if stop is None else (start, stop)
    if not isinstance(step, numbers.Real) or step == 0:
        raise FusileError(f"the step must be a number other than 0, not {step!r}")
    if any(isinstance(x, float | np.floating) for x in (start, stop, step)):
        first, stride, target = float(start), float(step), DType.of(dtype or DType.float32)

        def fill(region: MapRegion) -> Scalar:
            return (region.index(region.at[0]).astype(DType.float64) * stride + first).astype(target)

        return make_map([], (max(math.ceil((float(stop) - first) / stride), 0),), fill)
    low, high, stride, target = as_dim(start), as_dim(stop), int(step), DType.of(dtype or DType.int64)  # type: ignore
    count = maximum(ceildiv(high - low, stride) if stride > 0 else ceildiv(low - high, -stride), 0)
    return make_map([], (count,), lambda region: region.index(low + region.at[0] * stride).astype(target))


def _triangle(x: Any, k: Dim, direction: int) -> TensorValue:
    x = as_tensor(x)
    if x.ndim < 2:
        raise FusileError(f"needs a matrix, but got {x.type}")
    k = max(min(k, MAX_TENSOR_BYTES), -MAX_TENSOR_BYTES) if isinstance(k, int) else k  # So that no sum wraps.
    kept = make_map([], x.shape[-2:], lambda region: region.index((region.at[1] - region.at[0] - k) * direction) >= 0)
    return where(kept, x, False)


@operation
def tril(x: Any, /, *, k: Dim = 0) -> TensorValue:
    """Zero what is above diagonal `k` of each matrix."""
    return _triangle(x, as_dim(k), -1)


@operation
def triu(x: Any, /, *, k: Dim = 0) -> TensorValue:
    """Zero what is below diagonal `k` of each matrix."""
    return _triangle(x, as_dim(k), 1)
