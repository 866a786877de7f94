"""`exp`, and the functions that are built on it."""

from __future__ import annotations

import math

from ....ir.builder import Scalar
from . import coefficients
from .basics import (
    at_most,
    bits_of,
    by_type,
    exponent_bias,
    fma,
    mantissa_bits,
    polynomial,
    select,
    with_exponent,
    with_sign_of,
)


def _reduced(x: Scalar, extra: Scalar | None = None, bias: int = 0) -> tuple[Scalar, Scalar]:
    """`(n + bias, q)` with `exp(x + extra) == 2**n * (1 + q)`. Only the low bits of the first count."""
    large = 1.5 * 2.0 ** mantissa_bits(x) + bias
    shifted = fma(x, 1 / math.log(2), large)
    whole, (high, low) = shifted - large, coefficients.LN2[x.dtype.bits]
    rest = fma(whole, -low, fma(whole, -high, x))
    rest = rest if extra is None else rest + extra
    # Taking the terms in pairs halves the chain of dependent steps, which is what a loop of these waits for.
    terms, square = coefficients.EXP[x.dtype.bits], rest * rest
    pairs = [polynomial(rest, terms[first : first + 2]) for first in range(0, len(terms), 2)]
    return bits_of(shifted), fma(square, polynomial(square, pairs), rest)


def exp(x: Scalar, extra: Scalar | None = None) -> Scalar:
    """`exp(x + extra)`, where `extra` holds bits of the argument that `x` has no room for."""
    # Computing an underflow is slow on some CPUs, and a masked softmax is full of them.
    vanishes = x < by_type(x, -104.0, -746.0)
    exponents, q = _reduced(at_most(select(vanishes, 0, x), by_type(x, 89.0, 710.0)), extra, 2 * exponent_bias(x))
    half = exponents >> 1  # Two factors reach the subnormal and the largest results.
    scale = with_exponent(half, x)
    return select(vanishes, 0, fma(q, scale, scale) * with_exponent(exponents - half, x))


def _expm1_in_range(x: Scalar) -> Scalar:
    exponent, q = _reduced(x, bias=exponent_bias(x) - 1)
    half_scale = with_exponent(exponent, x)
    return select(abs(x) < 2.0**-60, x, fma(q, half_scale, half_scale - 0.5) * 2)


def expm1(x: Scalar) -> Scalar:
    return _expm1_in_range(at_most(select(x < -40.0, -40.0, x), by_type(x, 89.0, 710.0)))


def tanh(x: Scalar) -> Scalar:
    grown = _expm1_in_range(at_most(abs(x), 20.0) * 2)
    return with_sign_of(grown / (grown + 2), x)


def _unless_huge(size: Scalar, usual: Scalar) -> Scalar:
    """`usual`, or `exp(size) / 2` where `exp(size)` itself is about to overflow."""

    def halved() -> list[Scalar]:
        root = exp(size * 0.5)
        return [root * 0.5 * root]

    return size.builder.branch(size > by_type(size, 88.0, 709.0), halved, lambda: [usual])[0]


def sinh(x: Scalar) -> Scalar:
    grown = expm1(abs(x))
    return with_sign_of(_unless_huge(abs(x), (grown + grown / (grown + 1)) * 0.5), x)


def cosh(x: Scalar) -> Scalar:
    grown = exp(abs(x))
    return _unless_huge(abs(x), fma(grown, 0.5, 0.5 / grown))


def erf(x: Scalar) -> Scalar:
    """A polynomial below 1, and `1 - polynomial**4` from there to where the result rounds to 1."""
    size = at_most(abs(x), coefficients.ERF_END[x.dtype.bits])
    near_zero = fma(size, polynomial(size * size, coefficients.ERF_NEAR[x.dtype.bits]), size)
    fourth_root = polynomial(size - 1, coefficients.ERF_FAR[x.dtype.bits])
    root = fourth_root * fourth_root
    return with_sign_of(select(size >= 1, fma(-root, root, 1.0), near_zero), x)
