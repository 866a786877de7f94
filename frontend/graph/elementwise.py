"""Functions of one element of each operand, under the array API standard's names."""

from __future__ import annotations

import builtins
import functools
import math
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ...base.dtypes import DType, promote
from ...base.errors import FusileError
from ...ir.builder import Scalar
from ...ir.expr import Expr
from ..weights.weight import Weight
from .broadcasting import broadcast_shapes, stretch
from .operation import operation
from .primitives import MapRegion, as_array, as_tensor, make_constant, make_map
from .value import TensorValue

Kinds = frozenset[DType]
ANY = frozenset(DType)
BOOL = frozenset({DType.bool})
FLOAT = frozenset(dtype for dtype in DType if dtype.is_float)
INTEGER = frozenset(dtype for dtype in DType if dtype.is_integer)
NUMERIC = FLOAT | INTEGER
_KIND_NAMES = {BOOL: "bool", FLOAT: "float", INTEGER: "integer", NUMERIC: "numeric", INTEGER | BOOL: "integer or bool"}


def check_kind(dtype: DType, kinds: Kinds) -> None:
    if dtype not in kinds:
        raise FusileError(f"needs {_KIND_NAMES[kinds]} operands, but got {dtype}; cast with ops.astype")


def _operand(value: Any) -> Any:
    """A tensor, or something that has no dtype of its own: a size, a number or a list of numbers."""
    if isinstance(value, np.generic):
        value = value.item()
    return value if isinstance(value, Expr | bool | int | float | list | tuple) else as_tensor(value)


def _sample(operand: Any) -> Any:
    """One number that stands for all of a list's."""
    if not isinstance(operand, list | tuple):
        return operand
    elements = as_array(operand)
    return np.ravel(operand).item(0) if elements.size else False


def _check_takes(number: Any, dtype: DType) -> None:
    if (isinstance(number, float) and not dtype.is_float) or (dtype is DType.bool and not isinstance(number, bool)):
        raise FusileError(f"{number} cannot take the type {dtype}; cast the tensor with ops.astype")
    if isinstance(number, int) and builtins.abs(number) > sys.float_info.max:
        raise FusileError(f"an integer of {number.bit_length()} bits does not fit in {dtype}")


def in_type_of(value: Any, dtype: DType) -> TensorValue:
    """`value` as a tensor, in `dtype` unless it has a dtype of its own."""
    operand = _operand(value)
    if isinstance(operand, TensorValue):
        return operand
    _check_takes(_sample(operand), dtype)
    return astype(operand, dtype)


def _result_type(operands: list[Any], kinds: Kinds) -> DType:
    tensors = [operand.dtype for operand in operands if isinstance(operand, TensorValue)]
    numbers = [_sample(operand) for operand in operands if not isinstance(operand, TensorValue)]
    if tensors:
        dtype = functools.reduce(promote, tensors)
    elif kinds == FLOAT or any(isinstance(number, float) for number in numbers):
        dtype = DType.float32
    else:
        dtype = DType.bool if all(isinstance(number, bool) for number in numbers) else DType.int64
    for number in numbers:
        _check_takes(number, dtype)
    check_kind(dtype, kinds)
    return dtype


def elementwise(
    function: Callable[..., Any], *values: Any, kinds: Kinds = NUMERIC, condition: Any = None
) -> TensorValue:
    """Promote and broadcast the operands, and apply a function of scalars. A `condition` goes first, unpromoted."""
    operands = [_operand(value) for value in values]
    dtype = _result_type(operands, kinds)
    operands = [astype(x, dtype) if isinstance(x, list | tuple) else x for x in operands]
    tensors = [operand for operand in (condition, *operands) if isinstance(operand, TensorValue)]
    shape = broadcast_shapes([tensor.shape for tensor in tensors])

    def fill(region: MapRegion) -> Scalar:
        elements = iter(region.elements)
        first = [] if condition is None else [next(elements)]
        scalars = [
            next(elements) if isinstance(x, TensorValue) else region.index(x) if isinstance(x, Expr) else x
            for x in operands
        ]
        return function(*first, *(region.builder.cast(scalar, dtype) for scalar in scalars))

    return make_map([stretch(tensor, shape) for tensor in tensors], shape, fill)


def in_wide_floats(function: Callable[..., Scalar]) -> Callable[..., Scalar]:
    """`function`, with 16-bit floats widened for its steps and rounded once at the end."""
    return lambda *xs: function(*(x.astype(x.dtype.accumulator) for x in xs)).astype(xs[0].dtype)


def primitive(name: str) -> Callable[..., Scalar]:
    return lambda first, *others: first.builder.apply(name, first, *others)


def select(condition: Scalar, if_true: Any, if_false: Any) -> Scalar:
    return condition.builder.select(condition, if_true, if_false)


def _published(function: Any, name: str, doc: str) -> Any:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return operation(function)


def unary(name: str, kinds: Kinds, doc: str, body: Callable[..., Any] | None = None) -> Callable[[Any], TensorValue]:
    def function(x: Any, /) -> TensorValue:
        return elementwise(body or primitive(name), x, kinds=kinds)

    return _published(function, name, doc)


def binary(
    name: str, kinds: Kinds, doc: str, body: Callable[..., Any] | None = None
) -> Callable[[Any, Any], TensorValue]:
    def function(x1: Any, x2: Any, /) -> TensorValue:
        return elementwise(body or primitive(name), x1, x2, kinds=kinds)

    return _published(function, name, doc)


def _rounding(name: str) -> Callable[[Scalar], Scalar]:
    return lambda x: primitive(name)(x) if x.dtype.is_float else x


def _sign(x: Scalar) -> Scalar:
    nonpositive = x if x.dtype.is_unsigned else select(x < 0, -1, x)
    return select(x > 0, 1, nonpositive)


def _signbit(x: Scalar) -> Scalar:
    return primitive("copysign")(x.builder.constant(1, x.dtype), x) < 0


def _logaddexp(x: Scalar, y: Scalar) -> Scalar:
    gap = select(x == y, 0, -builtins.abs(x - y))  # Equal infinities have no difference.
    return primitive("maximum")(x, y) + primitive("log1p")(primitive("exp")(gap))


add = binary("add", NUMERIC, "`x1 + x2`. Integers wrap.")
subtract = binary("subtract", NUMERIC, "`x1 - x2`.")
multiply = binary("multiply", NUMERIC, "`x1 * x2`.")
divide = binary("divide", FLOAT, "`x1 / x2`, for floats.")
floor_divide = binary("floor_divide", NUMERIC, "`x1 // x2`. An integer over 0 is 0.", operator.floordiv)
remainder = binary("remainder", NUMERIC, "`x1 % x2`, with the sign of `x2`.", operator.mod)
pow = binary("pow", NUMERIC, "`x1 ** x2`.", operator.pow)
fmod = binary("fmod", NUMERIC, "The remainder with the sign of `x1`.")
maximum = binary("maximum", ANY, "The larger of the two, or NaN if either is.")
minimum = binary("minimum", ANY, "The smaller of the two, or NaN if either is.")
copysign = binary("copysign", FLOAT, "The size of `x1` with the sign of `x2`.")
atan2 = binary("atan2", FLOAT, "The angle of the point `(x2, x1)`.")
logaddexp = binary("logaddexp", FLOAT, "`log(exp(x1) + exp(x2))` without overflow.", in_wide_floats(_logaddexp))

equal = binary("equal", ANY, "`x1 == x2`.")
not_equal = binary("not_equal", ANY, "`x1 != x2`.")
less = binary("less", ANY, "`x1 < x2`.")
less_equal = binary("less_equal", ANY, "`x1 <= x2`.")
greater = binary("greater", ANY, "`x1 > x2`.")
greater_equal = binary("greater_equal", ANY, "`x1 >= x2`.")

logical_and = binary("logical_and", BOOL, "Both are true.", operator.and_)
logical_or = binary("logical_or", BOOL, "Either is true.", operator.or_)
logical_xor = binary("logical_xor", BOOL, "Exactly one is true.", operator.xor)
logical_not = unary("logical_not", BOOL, "The opposite.", operator.invert)
bitwise_and = binary("bitwise_and", INTEGER | BOOL, "`x1 & x2`.", operator.and_)
bitwise_or = binary("bitwise_or", INTEGER | BOOL, "`x1 | x2`.", operator.or_)
bitwise_xor = binary("bitwise_xor", INTEGER | BOOL, "`x1 ^ x2`.", operator.xor)
bitwise_invert = unary("bitwise_invert", INTEGER | BOOL, "`~x`.", operator.invert)
bitwise_left_shift = binary("bitwise_left_shift", INTEGER, "`x1 << x2`. A long shift gives 0.", operator.lshift)
bitwise_right_shift = binary("bitwise_right_shift", INTEGER, "`x1 >> x2`, keeping the sign.", operator.rshift)

negative = unary("negative", NUMERIC, "`-x`.", operator.neg)
positive = unary("positive", NUMERIC, "`+x`.", operator.pos)
abs = unary("abs", NUMERIC, "The absolute value.", builtins.abs)
sign = unary("sign", NUMERIC, "-1, 0 or 1, and NaN for NaN.", _sign)
signbit = unary("signbit", FLOAT, "Whether the sign bit is set.", _signbit)
square = unary("square", NUMERIC, "`x * x`.", lambda x: x * x)
reciprocal = unary("reciprocal", FLOAT, "`1 / x`.", lambda x: 1 / x)
floor = unary("floor", NUMERIC, "Round down.", _rounding("floor"))
ceil = unary("ceil", NUMERIC, "Round up.", _rounding("ceil"))
trunc = unary("trunc", NUMERIC, "Round towards zero.", _rounding("trunc"))
round = unary("round", NUMERIC, "Round to the nearest integer, and halves to the even one.", _rounding("round"))
isnan = unary("isnan", NUMERIC, "Whether `x` is NaN.", lambda x: x != x)
isinf = unary("isinf", NUMERIC, "Whether `x` is infinite.", lambda x: builtins.abs(x) == math.inf)
isfinite = unary("isfinite", NUMERIC, "Whether `x` is neither infinite nor NaN.", lambda x: builtins.abs(x) < math.inf)

sqrt = unary("sqrt", FLOAT, "The square root.")
rsqrt = unary("rsqrt", FLOAT, "`1 / sqrt(x)`.", in_wide_floats(lambda x: 1 / primitive("sqrt")(x)))
exp = unary("exp", FLOAT, "`e ** x`.")
expm1 = unary("expm1", FLOAT, "`exp(x) - 1`, accurate near 0.")
log = unary("log", FLOAT, "The natural logarithm.")
log1p = unary("log1p", FLOAT, "`log(1 + x)`, accurate near 0.")
log2 = unary("log2", FLOAT, "The logarithm to base 2.")
log10 = unary("log10", FLOAT, "The logarithm to base 10.")
sin = unary("sin", FLOAT, "The sine.")
cos = unary("cos", FLOAT, "The cosine.")
tan = unary("tan", FLOAT, "The tangent.")
asin = unary("asin", FLOAT, "The inverse sine.")
acos = unary("acos", FLOAT, "The inverse cosine.")
atan = unary("atan", FLOAT, "The inverse tangent.")
sinh = unary("sinh", FLOAT, "The hyperbolic sine.")
cosh = unary("cosh", FLOAT, "The hyperbolic cosine.")
tanh = unary("tanh", FLOAT, "The hyperbolic tangent.")
asinh = unary("asinh", FLOAT, "The inverse hyperbolic sine.")
acosh = unary("acosh", FLOAT, "The inverse hyperbolic cosine.")
atanh = unary("atanh", FLOAT, "The inverse hyperbolic tangent.")
erf = unary("erf", FLOAT, "The error function.")


@operation
def where(condition: Any, x1: Any, x2: Any, /) -> TensorValue:
    """`x1` where `condition` holds, and `x2` elsewhere."""
    test = as_tensor(condition)
    if test.dtype is not DType.bool:
        raise FusileError(f"the condition must be bool, but it is {test.dtype}; compare it with 0")
    return elementwise(select, x1, x2, kinds=ANY, condition=test)


@operation
def clip(x: Any, /, min: Any = None, max: Any = None) -> TensorValue:
    """`x`, raised to `min` and then lowered to `max`."""
    raised = as_tensor(x) if min is None else maximum(x, min)
    return raised if max is None else minimum(raised, max)


@operation
def astype(x: Any, dtype: DType, /) -> TensorValue:
    """Convert. Integers wrap. A float becomes an integer by truncating and saturating, with NaN as 0."""
    target = DType.of(dtype)
    if not isinstance(x, TensorValue | Expr | Weight):  # A Python float must not pass through float32.
        return make_constant(as_array(x, target))
    tensor = as_tensor(x)
    return tensor if tensor.dtype is target else elementwise(lambda element: element.astype(target), tensor, kinds=ANY)
