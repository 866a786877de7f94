"""The steps that the math functions share. None relies on `fma` being fused, since some targets cannot."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ....base.dtypes import DType, integer_type
from ....ir.builder import Operand, Scalar

Pair = tuple[Scalar, Scalar]  # A number as the sum of a float64 and a much smaller one.


def select(condition: Scalar, if_true: Operand, if_false: Operand) -> Scalar:
    return condition.builder.select(condition, if_true, if_false)


def fma(a: Scalar, b: Operand, c: Operand) -> Scalar:
    return a.builder.apply("fma", a, b, c)


def sqrt(x: Scalar) -> Scalar:
    return x.builder.apply("sqrt", x)


def with_sign_of(magnitude: Operand, source: Scalar) -> Scalar:
    return source.builder.apply("copysign", magnitude, source)


def at_most(x: Scalar, limit: float) -> Scalar:
    """Keeps NaN, in a form that is one instruction."""
    return select(x > limit, limit, x)


def polynomial(x: Scalar, coefficients: Sequence[Operand]) -> Scalar:
    """Horner's rule. The constant term comes first."""
    total: Any = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = fma(x, total, coefficient)
    return total


def by_type(x: Scalar, single: Any, double: Any) -> Any:
    return single if x.dtype is DType.float32 else double


def mantissa_bits(x: Scalar) -> int:
    return np.finfo(x.dtype.numpy).nmant


def exponent_bias(x: Scalar) -> int:
    return np.finfo(x.dtype.numpy).maxexp - 1


def bits_of(x: Scalar) -> Scalar:
    return x.bitcast(integer_type(x.dtype.bits))


def number_bits(number: float, dtype: DType) -> int:
    return np.array(number, dtype.numpy).view(integer_type(dtype.bits).numpy).item()


def sign_is_set(x: Scalar) -> Scalar:
    return bits_of(x) < 0


def nearest_multiple(x: Scalar, scale: float) -> tuple[Scalar, Scalar]:
    """`round(x * scale)` as a float and as an integer. Adding a large number leaves it in the low bits."""
    large = 1.5 * 2.0 ** mantissa_bits(x)
    shifted = fma(x, scale, large)
    return shifted - large, bits_of(shifted) - number_bits(large, x.dtype)


def with_exponent(field: Scalar, like: Scalar) -> Scalar:
    """The power of two whose biased exponent is in the low bits of `field`."""
    return (field << mantissa_bits(like)).bitcast(like.dtype)


def _halves(x: Scalar) -> Pair:
    """Two parts, each short enough that their products are exact."""
    high = (bits_of(x) & -(1 << 27)).bitcast(x.dtype)
    return high, x - high


def exact_product(a: Scalar, b: Scalar) -> Pair:
    (a_high, a_low), (b_high, b_low), product = _halves(a), _halves(b), a * b
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def exact_sum(larger: Operand, smaller: Scalar) -> Pair:
    total = smaller + larger
    return total, smaller - (total - larger)
