"""The exact remainder of floats, for targets with no C library."""

from __future__ import annotations

import math

from ....ir.builder import Scalar
from .basics import bits_of, mantissa_bits, select, with_sign_of


def fmod(x: Scalar, y: Scalar) -> Scalar:
    """Long division: take away the largest doubling of the divisor that fits, which never rounds."""
    divisor, places = abs(y), mantissa_bits(x)
    is_defined = (abs(x) < math.inf) & (divisor > 0)
    digits = bits_of(select(divisor < 1, divisor * 2.0**places, divisor)) & ((1 << places) - 1)

    def step(carried: list[Scalar]) -> list[Scalar]:
        (rest,) = carried
        is_small = rest < 1  # Subnormals have no exponent to copy, so work on a multiple.
        large = select(is_small, rest * 2.0**places, rest)
        aligned = (((bits_of(large) >> places) << places) | digits).bitcast(x.dtype)
        part = select(aligned > large, aligned * 0.5, aligned)
        return [rest - select(is_small, part * 2.0**-places, part)]

    (rest,) = x.builder.loop_while([select(is_defined, abs(x), 0)], lambda now: is_defined & (now[0] >= divisor), step)
    return select(is_defined, with_sign_of(rest, x), math.nan)
