"""Activations and normalisations. They are composed of primitives, and fusion makes each one kernel."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from ...base.errors import FusileError
from ...ir.builder import Scalar
from . import reductions
from .broadcasting import stretch_to
from .elementwise import (
    FLOAT,
    NUMERIC,
    astype,
    check_kind,
    elementwise,
    exp,
    in_wide_floats,
    log1p,
    primitive,
    rsqrt,
    select,
    where,
)
from .operation import operation
from .primitives import as_tensor
from .reductions import Axes, widened
from .value import TensorValue

_exp, _tanh, _maximum, _minimum = map(primitive, ("exp", "tanh", "maximum", "minimum"))


def activation(x: Any, function: Callable[[Scalar], Scalar]) -> TensorValue:
    return elementwise(in_wide_floats(function), x, kinds=FLOAT)


def _sigmoid(x: Scalar) -> Scalar:
    small = _exp(-abs(x))  # exp(-x) would overflow while the result is still above 0.
    return select(x < 0, small, 1) / (1 + small)


def _softplus(x: Scalar) -> Scalar:
    return _maximum(x, 0) + primitive("log1p")(_exp(-abs(x)))


@operation
def relu(x: Any, /) -> TensorValue:
    """`max(x, 0)`, and NaN for NaN."""
    return elementwise(lambda value: _maximum(value, 0), x, kinds=NUMERIC)


@operation
def leaky_relu(x: Any, /, negative_slope: float = 0.01) -> TensorValue:
    """`x` if it is positive, and otherwise `negative_slope * x`."""
    return activation(x, lambda value: select(value < 0, value * float(negative_slope), value))


@operation
def elu(x: Any, /, alpha: float = 1.0) -> TensorValue:
    """`x` if it is positive, and otherwise `alpha * (exp(x) - 1)`."""
    return activation(x, lambda value: select(value < 0, primitive("expm1")(value) * float(alpha), value))


@operation
def sigmoid(x: Any, /) -> TensorValue:
    """`1 / (1 + exp(-x))`."""
    return activation(x, _sigmoid)


@operation
def hard_sigmoid(x: Any, /, alpha: float = 1 / 6, beta: float = 0.5) -> TensorValue:
    """`alpha * x + beta`, clipped to [0, 1]."""
    return activation(x, lambda value: _minimum(_maximum(value * float(alpha) + float(beta), 0), 1))


@operation
def hard_swish(x: Any, /) -> TensorValue:
    """`x * hard_sigmoid(x)`."""
    wide, dtype = widened(x)
    return astype(wide * hard_sigmoid(wide), dtype)


@operation
def silu(x: Any, /) -> TensorValue:
    """`x * sigmoid(x)`."""
    return activation(x, lambda value: value * _sigmoid(value))


@operation
def softplus(x: Any, /) -> TensorValue:
    """`log(1 + exp(x))` without overflow."""
    return activation(x, _softplus)


@operation
def mish(x: Any, /) -> TensorValue:
    """`x * tanh(softplus(x))`."""
    return activation(x, lambda value: value * _tanh(_softplus(value)))


@operation
def gelu(x: Any, /, approximate: str = "none") -> TensorValue:
    """`x` times the normal distribution function of `x`, exactly or with `approximate="tanh"`."""
    if approximate == "none":
        return activation(x, lambda v: v * 0.5 * (1 + primitive("erf")(v * math.sqrt(0.5))))
    if approximate == "tanh":
        return activation(x, lambda v: v * 0.5 * (1 + _tanh((v + v * v * v * 0.044715) * math.sqrt(2 / math.pi))))
    raise FusileError(f'approximate must be "none" or "tanh", not {approximate!r}')


@operation
def softmax(x: Any, /, axis: Axes = -1) -> TensorValue:
    """`exp(x)`, scaled to add up to 1 along `axis`."""
    wide, dtype = widened(x)
    weights = exp(wide - reductions.max(wide, axis=axis, keepdims=True))
    return astype(weights * (1 / reductions.sum(weights, axis=axis, keepdims=True)), dtype)


@operation
def log_softmax(x: Any, /, axis: Axes = -1) -> TensorValue:
    """`log(softmax(x))` without underflow."""
    wide, dtype = widened(x)
    shifted = wide - reductions.max(wide, axis=axis, keepdims=True)
    top = shifted == 0  # These terms are exactly 1, and adding the small ones to them would round those away.
    rest = reductions.sum(where(top, 0, exp(shifted)), axis=axis, keepdims=True)
    ties = reductions.sum(astype(top, wide.dtype), axis=axis, keepdims=True)
    return astype(shifted - log1p(rest + (ties - 1)), dtype)


def _parameter(value: Any, like: TensorValue) -> TensorValue:
    tensor = as_tensor(value)
    check_kind(tensor.dtype, FLOAT)
    return stretch_to(astype(tensor, like.dtype), like.shape)


@operation
def rms_norm(x: Any, /, weight: Any = None, *, axis: Axes = -1, eps: float = 1e-5) -> TensorValue:
    """`x / sqrt(mean(x * x) + eps) * weight`."""
    wide, dtype = widened(x)
    scaled = wide * rsqrt(reductions.mean(wide * wide, axis=axis, keepdims=True) + eps)
    return astype(scaled if weight is None else scaled * _parameter(weight, wide), dtype)


@operation
def layer_norm(x: Any, /, weight: Any = None, bias: Any = None, *, axis: Axes = -1, eps: float = 1e-5) -> TensorValue:
    """`(x - mean(x)) / sqrt(var(x) + eps) * weight + bias`."""
    wide, dtype = widened(x)
    scaled = rms_norm(wide - reductions.mean(wide, axis=axis, keepdims=True), weight, axis=axis, eps=eps)
    return astype(scaled if bias is None else scaled + _parameter(bias, wide), dtype)
