"""ONNX's elementwise operators."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from ....base.dtypes import DType
from ....base.errors import FusileError
from ...graph import elementwise as ops
from ...graph.elementwise import INTEGER, elementwise, primitive
from ...graph.value import TensorValue
from ..node import OPERATORS, Node, dtype_of, operator
from ..values import Value

_SAME_ARGUMENTS: dict[str, Callable[..., TensorValue]] = {
    "Abs": ops.abs, "Acos": ops.acos, "Acosh": ops.acosh, "Add": ops.add, "And": ops.logical_and, "Asin": ops.asin,
    "Asinh": ops.asinh, "Atan": ops.atan, "Atanh": ops.atanh, "BitwiseAnd": ops.bitwise_and,
    "BitwiseNot": ops.bitwise_invert, "BitwiseOr": ops.bitwise_or, "BitwiseXor": ops.bitwise_xor, "Ceil": ops.ceil,
    "Cos": ops.cos, "Cosh": ops.cosh, "Equal": ops.equal, "Erf": ops.erf, "Exp": ops.exp, "Floor": ops.floor,
    "Greater": ops.greater, "GreaterOrEqual": ops.greater_equal, "IsNaN": ops.isnan, "Less": ops.less,
    "LessOrEqual": ops.less_equal, "Log": ops.log, "Mul": ops.multiply, "Neg": ops.negative, "Not": ops.logical_not,
    "Or": ops.logical_or, "Reciprocal": ops.reciprocal, "Round": ops.round, "Sign": ops.sign, "Sin": ops.sin,
    "Sinh": ops.sinh, "Sqrt": ops.sqrt, "Sub": ops.subtract, "Tan": ops.tan, "Tanh": ops.tanh, "Where": ops.where,
    "Xor": ops.logical_xor, "Expm1": ops.expm1, "Log1p": ops.log1p,
}  # fmt: skip
OPERATORS.update(dict.fromkeys(_SAME_ARGUMENTS, lambda node: _SAME_ARGUMENTS[node.type](*node.inputs)))


@operator("Identity")
def identity(node: Node) -> Value:
    return node.scope.value(node.input_names[0])


@operator("Cast")
def cast(node: Node) -> TensorValue:
    return ops.astype(node[0], dtype_of(node.get("to")))


@operator("CastLike")
def cast_like(node: Node) -> TensorValue:
    return ops.astype(node[0], node[1].dtype)


def divided(numerator: TensorValue, divisor: object) -> TensorValue:
    """ONNX rounds a quotient of integers towards zero."""
    if numerator.dtype.is_float:
        return numerator / divisor
    return elementwise(primitive("truncating_divide"), numerator, divisor, kinds=INTEGER)


@operator("Div")
def div(node: Node) -> TensorValue:
    return divided(node[0], node[1])


@operator("Mod")
def mod(node: Node) -> TensorValue:
    return (ops.fmod if node.get("fmod", 0) else ops.remainder)(node[0], node[1])


@operator("Pow")
def power(node: Node) -> TensorValue:
    base, exponent = node.inputs
    if base.dtype is exponent.dtype:
        return base**exponent
    if base.dtype.is_integer and exponent.dtype.is_integer:
        wide = DType.int64
    else:  # The result has the base's type, whatever the exponent's is.
        wide = DType.float32 if base.dtype.is_float and base.dtype.bits <= 32 >= exponent.dtype.bits else DType.float64
    return ops.astype(ops.astype(base, wide) ** ops.astype(exponent, wide), base.dtype)


@operator("Sum", "Max", "Min")
def variadic(node: Node) -> TensorValue:
    return functools.reduce({"Sum": ops.add, "Max": ops.maximum, "Min": ops.minimum}[node.type], node.inputs)


@operator("Mean")
def mean(node: Node) -> TensorValue:
    return functools.reduce(ops.add, node.inputs) / len(node.inputs)


@operator("BitShift")
def bit_shift(node: Node) -> TensorValue:
    if node.get("direction") not in ("LEFT", "RIGHT"):
        raise FusileError(f"the direction must be LEFT or RIGHT, not {node.get('direction')!r}")
    return node[0] << node[1] if node.get("direction") == "LEFT" else node[0] >> node[1]


@operator("IsInf")
def is_inf(node: Node) -> TensorValue:
    x, above, below = node[0], bool(node.get("detect_positive", 1)), bool(node.get("detect_negative", 1))
    return ((x == math.inf) & above) | ((x == -math.inf) & below)


@operator("Clip")
def clip(node: Node) -> TensorValue:
    if node.opset < 11:
        return ops.clip(node[0], node.get("min"), node.get("max"))
    return ops.clip(node[0], node.optional(1), node.optional(2))
