"""Elementwise operators, with PyTorch's promotion: operands take the result's dtype, which PyTorch has worked out."""

from __future__ import annotations

import functools
import math
import operator as python
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ....base.dtypes import DType
from ....ir.builder import Scalar
from ....ir.expr import Expr
from ...graph import elementwise as ops
from ...graph import nn
from ...graph.elementwise import ANY, FLOAT, astype, elementwise, primitive, select
from ...graph.value import TensorValue
from ..call import Call, operator
from ..tensors import dtype_of


def operand(value: Any, dtype: DType) -> Any:
    """A tensor, a size or a number as `dtype` holds it. An integer that does not fit wraps."""
    if isinstance(value, TensorValue | Expr):
        return astype(value, dtype)
    return float(value) if dtype.is_float else np.asarray(value).astype(dtype.numpy).item()


def wide_operands(dtype: DType, *values: Any) -> list[Any]:
    """Where the result is a 16-bit float, the arithmetic is in float32, and so is a lone number."""
    wide = dtype.accumulator
    rounded = [astype(x, dtype) if isinstance(x, TensorValue) and x.ndim else x for x in values]
    operands = [None if x is None else operand(x, wide) for x in rounded]
    if not any(isinstance(x, TensorValue) for x in operands):
        operands[0] = astype(operands[0], wide)
    return operands


def pointwise(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Register a function whose positional arguments are operands."""

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        operator(*names)(lambda call, *values, **options: function(*wide_operands(call.dtype, *values), **options))
        return function

    return register


for _name in (
    *("acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "cos", "cosh", "sin", "sinh", "tan", "tanh"),
    *("erf", "exp", "expm1", "log", "log10", "log1p", "log2", "logaddexp", "reciprocal", "rsqrt", "sqrt"),
    *("ceil", "floor", "trunc", "copysign", "fmod", "floor_divide", "maximum", "minimum", "remainder"),
    *("bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_left_shift", "bitwise_right_shift"),
):
    pointwise(_name, f"prims::{_name}")(getattr(ops, _name))
for _name in ("relu", "sigmoid", "silu", "mish"):
    pointwise(_name)(getattr(nn, _name))
for _name in ("logical_and", "logical_or", "logical_xor", "logical_not"):
    pointwise(_name)(getattr(ops, _name))
pointwise("neg", "_neg_view", "prims::neg")(ops.negative)
pointwise("bitwise_not", "prims::bitwise_not")(ops.bitwise_invert)
pointwise("__lshift__", "prims::shift_left")(ops.bitwise_left_shift)
pointwise("__rshift__", "prims::shift_right_arithmetic")(ops.bitwise_right_shift)
pointwise("gelu")(nn.gelu)
pointwise("hardsigmoid")(nn.hard_sigmoid)
pointwise("hardswish")(nn.hard_swish)
pointwise("clamp", "clamp_min", "hardtanh")(ops.clip)
pointwise("clamp_max")(ops.minimum)
pointwise("exp2", "prims::exp2")(lambda x: ops.pow(2.0, x))
pointwise("leaky_relu")(lambda x, slope: ops.where(x > 0, x, x * slope))
pointwise("fmax", "prims::fmax")(lambda x, y: ops.where((x > y) | (y != y), x, y))
pointwise("fmin", "prims::fmin")(lambda x, y: ops.where((x < y) | (y != y), x, y))
pointwise("abs", "prims::abs")(lambda x: x if x.dtype is DType.bool else abs(x))


def _is_bool(*operands: Any) -> bool:
    return any(isinstance(x, TensorValue) and x.dtype is DType.bool for x in operands)


@pointwise("mul.Tensor", "mul.Scalar", "prims::mul")
def multiply(x: Any, y: Any) -> TensorValue:
    return x & y if _is_bool(x, y) else x * y


def scaled(x: Any, factor: Any) -> Any:
    return x if isinstance(factor, int | float) and factor == 1 else multiply(x, factor)


@operator("add.Tensor", "add.Scalar", "prims::add")
def add(call: Call, x: Any, y: Any, alpha: Any = 1) -> TensorValue:
    x, y, alpha = wide_operands(call.dtype, x, y, alpha)
    return x | (y & alpha) if call.dtype is DType.bool else x + _product(y, alpha, x)


@operator("sub.Tensor", "sub.Scalar", "prims::sub")
def subtract(call: Call, x: Any, y: Any, alpha: Any = 1) -> TensorValue:
    x, y, alpha = wide_operands(call.dtype, x, y, alpha)
    return x - _product(y, alpha, x)


def _product(y: Any, alpha: Any, like: Any) -> Any:
    """`y * alpha`, which may be of two numbers, and must then wrap as the tensor's elements would."""
    product = scaled(y, alpha)
    return product if isinstance(product, TensorValue) else operand(product, like.dtype)


@pointwise("div.Tensor", "div.Scalar", "div.Tensor_mode", "div.Scalar_mode", "prims::div")
def divide(x: Any, y: Any, rounding_mode: str | None = None) -> TensorValue:
    if rounding_mode == "floor":
        return ops.floor_divide(x, y)
    if not (x if isinstance(x, TensorValue) else y).dtype.is_float:
        return elementwise(primitive("truncating_divide"), x, y)
    return x / y if rounding_mode is None else ops.trunc(x / y)


_SIMPLE_POWERS: dict[float, Callable[[TensorValue], TensorValue]] = {
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: ops.sqrt,
    -0.5: ops.rsqrt,
    -1: ops.reciprocal,
    -2: lambda x: 1 / (x * x),
}


@pointwise("pow.Tensor_Tensor", "pow.Tensor_Scalar", "pow.Scalar", "prims::pow")
def power(x: Any, exponent: Any) -> TensorValue:
    """PyTorch has the same special cases, which differ from `pow` at -0 and minus infinity."""
    return _SIMPLE_POWERS[exponent](x) if isinstance(exponent, float) and exponent in _SIMPLE_POWERS else x**exponent


@pointwise("round", "prims::round")
def round_(x: TensorValue, decimals: int = 0) -> TensorValue:
    scale = 10.0 ** abs(decimals)
    if decimals == 0:
        return ops.round(x)
    return ops.round(x * scale) / scale if decimals > 0 else ops.round(x / scale) * scale


@pointwise("sign", "prims::sign")
def sign(x: TensorValue) -> TensorValue:
    return x if x.dtype is DType.bool else ops.where(x == x, ops.sign(x), 0)


@pointwise("elu")
def elu(x: TensorValue, alpha: Any, scale: Any, input_scale: Any) -> TensorValue:
    return scaled(ops.where(x > 0, x, scaled(ops.expm1(scaled(x, input_scale)), alpha)), scale)


@pointwise("hypot", "prims::hypot")
def hypot(x: TensorValue, y: TensorValue) -> TensorValue:
    large, small = ops.maximum(abs(x), abs(y)), ops.minimum(abs(x), abs(y))
    ratio = ops.where(large == 0, 0, small / large)  # The squares themselves could overflow.
    return ops.where(ops.isinf(x) | ops.isinf(y), math.inf, large * ops.sqrt(1 + ratio * ratio))


@pointwise("erfc", "prims::erfc")
def erfc(x: TensorValue) -> TensorValue:
    def of_element(element: Scalar) -> Scalar:
        """Past 2.5, `1 - erf` cancels, and Laplace's continued fraction has converged."""
        wide = element.astype(DType.float64)
        fraction = functools.reduce(lambda rest, term: wide + term / 2 / rest, range(48, 0, -1), wide)
        tail = primitive("exp")(-wide * wide) / (fraction * math.sqrt(math.pi))
        return select(wide > 2.5, tail, 1 - primitive("erf")(wide)).astype(element.dtype)

    return elementwise(of_element, x, kinds=FLOAT)


def common_dtype(call: Call) -> DType:
    """The type in which the first two arguments meet."""
    samples = {torch.SymBool: True, torch.SymInt: 1, torch.SymFloat: 1.0}
    return dtype_of(torch.result_type(*(samples.get(type(fake), fake) for fake in map(call.fake, (0, 1)))))


def _comparison(compare: Callable[[Any, Any], Any], call: Call, x: Any, y: Any) -> TensorValue:
    dtype = common_dtype(call)
    return elementwise(compare, astype(operand(x, dtype), dtype), operand(y, dtype), kinds=ANY)


for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    operator(f"{_name}.Tensor", f"{_name}.Scalar", f"prims::{_name}")(
        functools.partial(_comparison, getattr(python, _name))
    )


def _classification(test: Callable[[Any], TensorValue], _: Call, x: TensorValue) -> TensorValue:
    return test(x if x.dtype.is_float else astype(x, DType.float32))


for _name in ("isnan", "isinf", "isfinite", "signbit"):
    operator(_name, f"prims::{_name}")(functools.partial(_classification, getattr(ops, _name)))


@operator("where.self", "prims::where")
def where(call: Call, condition: TensorValue, x: Any, y: Any) -> TensorValue:
    return ops.where(astype(condition, DType.bool), astype(operand(x, call.dtype), call.dtype), operand(y, call.dtype))


@operator("masked_fill")
def masked_fill(call: Call, x: TensorValue, mask: TensorValue, value: Any) -> TensorValue:
    return ops.where(mask, operand(value, x.dtype), x)
