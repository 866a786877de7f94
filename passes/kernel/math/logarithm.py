"""`log`, and the functions that are built on it."""

from __future__ import annotations

import math

import numpy as np

from ....base.dtypes import DType
from ....ir.builder import Scalar
from . import coefficients
from .basics import bits_of, fma, mantissa_bits, number_bits, polynomial, select, sqrt, with_sign_of


def split(x: Scalar) -> tuple[Scalar, Scalar]:
    """`(e, f)` with `x == 2**e * (1 + f)` and `1 + f` within a factor of √2 of 1, for a positive `x`."""
    width = mantissa_bits(x)
    subnormal = x < float(np.finfo(x.dtype.numpy).tiny)
    bits = bits_of(select(subnormal, x * 2.0**width, x))
    exponent = (bits - number_bits(math.sqrt(0.5), x.dtype)) >> width
    whole = exponent.astype(DType.int32).astype(x.dtype)
    return select(subnormal, whole - width, whole), (bits - (exponent << width)).bitcast(x.dtype) - 1


def _log_near_one(f: Scalar) -> Scalar:
    """`log(1 + f)`, which is `2 * atanh(s)` for `s = f / (2 + f)`. `2 * s` equals `f - s * f`."""
    s = f / (f + 2)
    return fma(s, fma(s * s, polynomial(s * s, coefficients.LOG[f.dtype.bits]), -f), f)


def with_log_limits(x: Scalar, result: Scalar) -> Scalar:
    """`result` where `x` is positive and finite, and elsewhere what a logarithm is there."""
    limit = select(x == 0, -math.inf, select(x < 0, math.nan, x))
    return select((x > 0) & (x < math.inf), result, limit)


def log(x: Scalar) -> Scalar:
    exponent, f = split(x)
    high, low = coefficients.LN2[x.dtype.bits]
    return with_log_limits(x, fma(exponent, high, fma(exponent, low, _log_near_one(f))))


def log2(x: Scalar) -> Scalar:
    exponent, f = split(x)
    return with_log_limits(x, fma(_log_near_one(f), 1 / math.log(2), exponent))


def log10(x: Scalar) -> Scalar:
    exponent, f = split(x)
    high, low = coefficients.LOG10_2[x.dtype.bits]
    return with_log_limits(x, fma(exponent, high, fma(_log_near_one(f), math.log10(math.e), exponent * low)))


def log1p(x: Scalar) -> Scalar:
    rounded = x + 1
    lost = select((rounded > 0) & (rounded < math.inf), (x - (rounded - 1)) / rounded, 0)
    return select(rounded == 1, x, log(rounded) + lost)


def _log_of_about_twice(size: Scalar, less_one: Scalar) -> Scalar:
    """`log1p(less_one)`, or `log(2 * size)` where the square inside `less_one` could overflow."""
    huge = size > 2.0**30
    return log1p(select(huge, size - 1, less_one)) + select(huge, math.log(2), 0)


def asinh(x: Scalar) -> Scalar:
    size, square = abs(x), x * x
    return with_sign_of(_log_of_about_twice(size, size + square / (sqrt(square + 1) + 1)), x)


def acosh(x: Scalar) -> Scalar:
    above = x - 1
    return select(x < 1, math.nan, _log_of_about_twice(x, above + sqrt(above * (x + 1))))


def atanh(x: Scalar) -> Scalar:
    size = abs(x)
    return with_sign_of(log1p((size + size) / (1 - size)) * 0.5, x)
