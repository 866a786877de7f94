"""Powers of floats and of integers."""

from __future__ import annotations

import math

from ....base.dtypes import DType, integer_type
from ....ir.builder import Scalar
from ....ir.builder.core import constant_of
from . import coefficients
from .basics import Pair, exact_product, exact_sum, fma, polynomial, select, sign_is_set
from .exponential import exp
from .logarithm import log, split, with_log_limits


def float_power(x: Scalar, y: Scalar) -> Scalar:
    """`exp(y * log(|x|))` in more precision than the type has, with C's signs and special cases."""
    if (known := constant_of(y.ssa)) in (2, 3):  # Variances and GELU are often written with these.
        return x * x if known == 2 else x * x * x
    size = abs(x)
    if x.dtype is DType.float32:
        magnitude = exp(y.astype(DType.float64) * log(size.astype(DType.float64))).astype(x.dtype)
    else:
        high, low = _precise_log(size)
        product, error = exact_product(y, with_log_limits(size, high))
        magnitude = exp(product, select(abs(product) < 1000.0, fma(y, low, error), 0))
    builder = x.builder
    whole = builder.apply("trunc", y) == y
    odd = whole & (builder.apply("trunc", y * 0.5) != y * 0.5)
    magnitude = select((size == 1) & (y == y), 1, magnitude)
    result = select(odd & sign_is_set(x), -magnitude, magnitude)
    result = select((x < 0) & (x > -math.inf) & ~whole, math.nan, result)
    return select((y == 0) | (x == 1), 1, result)


def _precise_log(x: Scalar) -> Pair:
    """`log(x)` to about 64 bits: `e * ln 2 + 2s + 2s³/3 + ...`, with the first three terms as pairs."""
    exponent, f = split(x)
    divisor, divisor_low = exact_sum(2, f)
    s = f / divisor
    product, error = exact_product(s, divisor)
    s_low = (f - product - error - s * divisor_low) / divisor
    square, square_low = exact_product(s, s)
    cube, cube_low = exact_product(square, s)
    cube_low = cube_low + square_low * s + square * s_low * 3
    third, third_low = exact_product(cube, x.builder.convert(2 / 3, x.dtype, x.lanes))
    tail = cube * square * polynomial(square, coefficients.LOG_TAIL[64])
    series, series_low = exact_sum(s * 2, third)
    small = series_low + s_low * 2 + (third_low + cube_low * (2 / 3) + cube * coefficients.TWO_THIRDS_LOW + tail)
    ln2_high, ln2_low = coefficients.LN2[64]
    total, total_low = exact_sum(exponent * ln2_high, series)
    return exact_sum(total, total_low + fma(exponent, ln2_low, small))


def integer_power(base: Scalar, exponent: Scalar) -> Scalar:
    """Square and multiply."""
    builder = base.builder
    remaining = exponent.astype(integer_type(exponent.dtype.bits, signed=False))
    one = builder.convert(1, base.dtype, base.lanes)
    if base.dtype.is_signed:  # Only 1 and -1 have a whole reciprocal.
        remaining = select(exponent < 0, remaining & 1, remaining)
        one = select((exponent < 0) & (abs(base) != 1), 0, one)

    def step(state: list[Scalar]) -> list[Scalar]:
        result, factor, bits = state
        return [select((bits & 1) != 0, result * factor, result), factor * factor, bits >> 1]

    return builder.loop_while([one, base, remaining], lambda state: state[2] != 0, step)[0]
