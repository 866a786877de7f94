"""The circular functions and their inverses."""

from __future__ import annotations

import math

from ....base.dtypes import DType
from ....ir.builder import Scalar
from . import coefficients
from .basics import (
    bits_of,
    exact_product,
    exact_sum,
    fma,
    nearest_multiple,
    polynomial,
    select,
    sign_is_set,
    sqrt,
    with_sign_of,
)

# Below this, a count of quarter turns times each 33-bit part of π/2 is exact in float64.
_LARGE_ANGLE = 2.0**20


def _quarter_turns(x: Scalar) -> tuple[Scalar, Scalar, Scalar | None]:
    """`(n, r, tail)` with `x == n * π/2 + r + tail` and `|r| <= π/4`. Only the last two bits of `n` count."""
    wide = x.astype(DType.float64)
    whole, turns = nearest_multiple(wide, 2 / math.pi)
    first, second, third, fourth = coefficients.HALF_PI
    is_large = (abs(x) >= _LARGE_ANGLE) & (abs(x) < math.inf)
    if x.dtype is DType.float32:

        def large() -> list[Scalar]:
            turns, rest, tail = _reduce_large(wide)
            return [turns, rest + tail]

        rest = fma(whole, -third, fma(whole, -second, fma(whole, -first, wide)))
        turns, rest = x.builder.branch(is_large, large, lambda: [turns, rest])
        return turns.astype(DType.int32), rest.astype(x.dtype), None
    rest, lost = exact_sum(fma(whole, -first, x), whole * -second)
    rest, tail = exact_sum(rest, whole * -third)
    tail = fma(whole, -fourth, lost + tail)
    turns, rest, tail = x.builder.branch(is_large, lambda: _reduce_large(x), lambda: [turns, rest, tail])
    return turns.astype(DType.int32), rest, tail


def _reduce_large(x: Scalar) -> list[Scalar]:
    """Payne and Hanek's method: multiply the mantissa by only those bits of 2/π that reach the result."""
    bits = bits_of(abs(x)).astype(DType.uint64)
    mantissa = (bits & (2**52 - 1)) | 2**52
    # x is mantissa * 2**(field - 1075). The table starts with 64 zeros, and two bits of whole turns are wanted.
    start = (bits >> 52) - (1075 - 64 + 2)
    word, shift = start >> 6, start & 63
    table = [x.builder.constant(entry, DType.uint64) for entry in coefficients.TWO_OVER_PI]
    words = table[:4]
    for first in range(1, len(table) - 3):
        words = [select(word == first, table[first + k], words[k]) for k in range(4)]
    window = [(words[k] << shift) | (words[k + 1] >> (64 - shift)) for k in range(3)]
    middle = mantissa * window[1]
    low = middle + _high_product(mantissa, window[2])
    high = mantissa * window[0] + _high_product(mantissa, window[1]) + (low < middle).astype(DType.uint64)
    turns = ((high + 2**61) >> 62).astype(DType.int64)
    leading = ((high << 2) | (low >> 62)).astype(DType.int64)
    pieces = [(leading >> 32, 2.0**-32), (leading & (2**32 - 1), 2.0**-64), ((low << 2) >> 11, 2.0**-117)]
    first, second, third = (piece.astype(DType.float64) * unit for piece, unit in pieces)
    fraction, fraction_low = exact_sum(first, second)
    rest, tail = exact_product(fraction, x.builder.constant(math.pi / 2, x.dtype))
    tail = fma(fraction_low + third, math.pi / 2, fma(fraction, coefficients.HALF_PI_LOW, tail))
    return [select(x < 0, -part, part) for part in (turns, rest, tail)]


def _high_product(a: Scalar, b: Scalar) -> Scalar:
    """The upper 64 bits of a 128-bit product."""
    low_bits = 2**32 - 1
    a_low, a_high, b_low, b_high = a & low_bits, a >> 32, b & low_bits, b >> 32
    first = a_high * b_low + ((a_low * b_low) >> 32)
    second = a_low * b_high + (first & low_bits)
    return a_high * b_high + (first >> 32) + (second >> 32)


def _sine_and_cosine(rest: Scalar, tail: Scalar | None) -> tuple[Scalar, Scalar]:
    square, bits = rest * rest, rest.dtype.bits
    odd, even = polynomial(square, coefficients.SIN[bits]), polynomial(square, coefficients.COS[bits])
    if tail is None:
        return fma(rest * square, odd, rest), fma(square, even, 1)
    return rest + fma(square, fma(rest, odd, tail * -0.5), tail), 1 + fma(square, even, -rest * tail)


def _sine_after(turns: Scalar, rest: Scalar, tail: Scalar | None) -> Scalar:
    sine, cosine = _sine_and_cosine(rest, tail)
    size = select((turns & 1) != 0, cosine, sine)
    return select((turns & 2) != 0, -size, size)


def sin(x: Scalar) -> Scalar:
    return select(x == 0, x, _sine_after(*_quarter_turns(x)))


def cos(x: Scalar) -> Scalar:
    turns, rest, tail = _quarter_turns(x)
    return _sine_after(turns + 1, rest, tail)


def tan(x: Scalar) -> Scalar:
    turns, rest, tail = _quarter_turns(x)
    sine, cosine = _sine_and_cosine(rest, tail)
    odd = (turns & 1) != 0
    return select(x == 0, x, select(odd, -cosine, sine) / select(odd, sine, cosine))


def atan2(y: Scalar, x: Scalar) -> Scalar:
    rise, run = abs(y), abs(x)
    steep = rise > run
    ratio = select(steep, run, rise) / select(steep, rise, run)
    ratio = select(rise == run, select(run == 0, 0, 1).astype(x.dtype), ratio)  # Also 0/0 and inf/inf.
    square = ratio * ratio
    angle = fma(ratio * square, polynomial(square, coefficients.ATAN[x.dtype.bits]), ratio)
    angle = select(steep, math.pi / 2 - angle, angle)
    return with_sign_of(select(sign_is_set(x), math.pi - angle, angle), y)


def atan(x: Scalar) -> Scalar:
    return atan2(x, x.builder.convert(1, x.dtype, x.lanes))


def asin(x: Scalar) -> Scalar:
    return atan2(x, sqrt((1 - x) * (1 + x)))


def acos(x: Scalar) -> Scalar:
    return atan2(sqrt((1 - x) * (1 + x)), x)
