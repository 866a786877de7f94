"""Normalisations of `[batch, channels, *space]`, whose parameters have one element for each channel."""

from __future__ import annotations

from typing import Any

from ...base.dtypes import DType
from ...base.errors import FusileError
from ...ir.expr import Dim, floordiv, mod, product
from .broadcasting import agree
from .elementwise import FLOAT, astype, check_kind, sqrt
from .nn import layer_norm
from .operation import operation
from .primitives import as_tensor, make_view, require
from .reductions import widened
from .value import TensorValue
from .views import expand_dims, reshape
from .windows import counts_per_axis


def channels_of(x: TensorValue) -> Dim:
    if x.ndim < 2:
        raise FusileError(f"needs a tensor of shape [batch, channels, *space], but got {x.type}")
    return x.shape[1]


def _per_channel(name: str, value: Any, x: TensorValue, dtype: DType) -> TensorValue:
    vector, channels = as_tensor(value), channels_of(x)
    check_kind(vector.dtype, FLOAT)
    problem = f"{name} must have one element for each channel of {x.type}, but it is {vector.type}"
    if vector.ndim != 1:
        raise FusileError(problem)
    agree(vector.shape[0], channels, problem)
    return astype(make_view(vector, [channels], lambda at: at), dtype)


def _along_channels(vector: TensorValue, x: TensorValue) -> TensorValue:
    return expand_dims(vector, tuple(range(1, x.ndim - 1)))


@operation
def batch_norm(
    x: Any, /, mean: Any, variance: Any, weight: Any = None, bias: Any = None, *, eps: float = 1e-5
) -> TensorValue:
    """`(x - mean) / sqrt(variance + eps) * weight + bias`, with the given statistics of each channel."""
    wide, dtype = widened(x)

    def exact(name: str, value: Any) -> TensorValue:
        return _per_channel(name, value, as_tensor(x), DType.float64)

    # Both terms fold to constants. The shift is for the multiplier as it was rounded, so a large mean cancels.
    deviation = sqrt(exact("variance", variance) + eps)
    multiplier = astype((1 if weight is None else exact("weight", weight)) / deviation, wide.dtype)
    offset = exact("mean", mean) * astype(multiplier, DType.float64)
    shift = astype(-offset if bias is None else exact("bias", bias) - offset, wide.dtype)
    return astype(wide * _along_channels(multiplier, wide) + _along_channels(shift, wide), dtype)


def scale_channels(x: TensorValue, weight: Any, bias: Any) -> TensorValue:
    scaled = x if weight is None else x * _along_channels(_per_channel("weight", weight, x, x.dtype), x)
    return scaled if bias is None else scaled + _along_channels(_per_channel("bias", bias, x, x.dtype), x)


@operation
def group_norm(x: Any, /, groups: int, weight: Any = None, bias: Any = None, *, eps: float = 1e-5) -> TensorValue:
    """Give each sample's `groups` runs of channels a mean of 0 and a variance of 1, then scale and shift channels."""
    wide, dtype = widened(x)
    channels, (count,) = channels_of(wide), counts_per_axis("groups", groups, 1)
    require(mod(channels, count), "==", 0, f"{{}} channels do not make {count} equal groups", channels)
    rows = reshape(wide, [wide.shape[0], count, floordiv(channels, count) * product(wide.shape[2:])])
    return astype(scale_channels(reshape(layer_norm(rows, eps=eps), wide.shape), weight, bias), dtype)


@operation
def instance_norm(x: Any, /, weight: Any = None, bias: Any = None, *, eps: float = 1e-5) -> TensorValue:
    """`group_norm` with a group for each channel."""
    wide, dtype = widened(x)
    channels_of(wide)
    return astype(scale_channels(layer_norm(wide, axis=range(2, wide.ndim), eps=eps), weight, bias), dtype)
